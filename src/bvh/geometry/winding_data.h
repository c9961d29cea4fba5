/* ---- A tree's winding data, which is made when it is first needed and dropped when the tree changes ----
 *
 * It has a node for each node of the tree's guide, with a multipole in place of each child's box. */
#ifndef TBVHI_GEOMETRY_WINDING_DATA_H
#define TBVHI_GEOMETRY_WINDING_DATA_H

#include "../api.h"
#include "../../format.h"
#include "../../winding_format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/atomic.h"
#include "../base/memory.h"
#include "../base/pool.h"
#include "../tree/block.h"
#include "../tree/kind_instances.h"
#include "../tree/kinds.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "../scene/handle.h"
#include "multipole.h"
#include "multipole_members.h"
#include "winding_guide.h"

/* Each row has one number for all the children. An empty child is infinitely far from every point. */
typedef struct tbvhi_winding_node {
    float center[3][TBVHI_MAX_WIDTH];
    float scale[TBVHI_MAX_WIDTH]; /* the inverse of the radius, or 0 if the multipole moves and so is never far */
    float terms[TBVHI_TERMS][TBVHI_MAX_WIDTH];
    uint32_t links[TBVHI_MAX_WIDTH]; /* a scene's leaves name its own slots */
    uint32_t any_mask[TBVHI_MAX_WIDTH], every_mask[TBVHI_MAX_WIDTH];
} tbvhi_winding_node;

/* One allocation holds this, the nodes, and the boxes and triangles of a guide that is gone. */
typedef struct tbvhi_winding {
    tbvhi_multipole whole;
    tbvhi_winding_node *nodes; /* NULL if the tree itself is refused */
    const tbvhi_node *boxes;   /* the guide's nodes, in a tree of triangles */
    const char *triangles;     /* the slots that the leaves lead to */
    uint32_t refused_masks;    /* a query with one of these bits would see curves, shapes or moving triangles */
} tbvhi_winding;

/* NULL if the tree has none now. */
TBVHI_INLINE const tbvhi_winding *tbvhi_winding_in(const tbvh_bvh *bvh) {
    return (const tbvhi_winding *)tbvhi_published((void **)&bvh->winding);
}

TBVHI_INLINE bool tbvhi_is_closed(const tbvh_bvh *bvh, const tbvhi_winding *data) {
    return bvh->kind == TBVH_KIND_TRIANGLES && data->whole.edges == 0;
}

TBVHI_NOINLINE void tbvhi_store_multipole(const tbvhi_multipole *multipole, tbvhi_winding_node *node, unsigned child) {
    const float scale = multipole->moves ? 0.0f : (float)(1 / tbvhi_maxd(multipole->radius, FLT_MIN));
    float terms[TBVHI_TERMS] = {0};
    if (multipole->any_mask) tbvhi_multipole_terms(multipole, scale, terms);
    for (unsigned axis = 0; axis < 3; axis++)
        node->center[axis][child] = multipole->any_mask ? (float)multipole->center[axis] : FLT_MAX;
    node->scale[child] = scale;
    for (unsigned term = 0; term < TBVHI_TERMS; term++) node->terms[term][child] = terms[term];
    node->any_mask[child] = multipole->any_mask;
    node->every_mask[child] = multipole->every_mask;
}

/* The nodes are filled in rounds, from those whose children are all leaves up to the root. */
typedef struct tbvhi_winding_job {
    const tbvh_bvh *bvh, *guide;
    tbvhi_winding_node *nodes;
    tbvhi_multipole *multipoles; /* of whole nodes */
    uint8_t *rounds, round;
} tbvhi_winding_job;

#define TBVHI_WINDING_CHUNK 128u

/* Gives the leaf's link in the winding data. */
static uint32_t tbvhi_multipole_of_leaf(const tbvhi_winding_job *job, uint32_t link, tbvhi_multipole *multipole) {
    if (link == TBVHI_NO_CHILD) return link;
    if (job->bvh->kind == TBVH_KIND_TRIANGLES) {
        tbvhi_multipole_of_triangles(job->bvh, tbvhi_cpu_triangles(job->guide->block.slots, link), multipole);
        return link;
    }
    uint32_t numbers[TBVHI_MAX_LEAF];
    tbvhi_kind_of(job->guide->block.header)->read_prims(job->guide, link, numbers);
    const tbvhi_instance_slot *slot = tbvhi_slot_of(job->bvh, numbers[0]);
    if (slot->mask)
        tbvhi_multipole_of_instance(slot, &tbvhi_winding_in(tbvhi_blas_of(job->bvh, slot))->whole, multipole);
    return tbvhi_leaf_link(job->bvh->slot_of_instance[numbers[0]], 1);
}

static void tbvhi_fill_winding_nodes(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_winding_job *job = (const tbvhi_winding_job *)context;
    for (uint32_t index = begin; index < end; index++) {
        if (job->rounds[index] != job->round) continue;
        tbvhi_node buffer;
        const tbvhi_node *guide = tbvhi_read_node(job->guide, index, &buffer);
        tbvhi_multipole parts[TBVHI_MAX_WIDTH];
        memset(parts, 0, sizeof parts);
        for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
            uint32_t link = guide->links[child];
            if (tbvhi_is_leaf(link))
                link = tbvhi_multipole_of_leaf(job, link, &parts[child]);
            else
                parts[child] = job->multipoles[link];
            job->nodes[index].links[child] = link;
            tbvhi_store_multipole(&parts[child], &job->nodes[index], child);
        }
        memset(&job->multipoles[index], 0, sizeof job->multipoles[index]);
        tbvhi_join_multipoles(parts, guide, &job->multipoles[index]);
    }
}

/* A node's round is one more than the last of its children, which come after it. */
static void tbvhi_plan_rounds(const tbvh_bvh *guide, uint8_t *rounds) {
    for (uint32_t index = guide->block.header->node_count; index-- > 0;) {
        tbvhi_node buffer;
        const uint32_t *links = tbvhi_read_node(guide, index, &buffer)->links;
        rounds[index] = 0;
        for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++)
            if (!tbvhi_is_leaf(links[child]))
                rounds[index] = (uint8_t)tbvhi_maxu(rounds[index], rounds[links[child]] + 1u);
    }
}

static bool tbvhi_fill_winding(const tbvh_bvh *bvh, const tbvh_bvh *guide, tbvhi_pool *pool, tbvhi_winding *winding) {
    const tbvh_allocator *allocator = &bvh->options.allocator;
    const uint32_t count = guide->block.header->node_count;
    tbvhi_winding_job job = {bvh, guide, winding->nodes, NULL, NULL, 0};
    job.multipoles = TBVHI_NEW(allocator, tbvhi_multipole, count);
    job.rounds = TBVHI_NEW(allocator, uint8_t, count);
    const bool has_memory = job.multipoles && job.rounds;
    if (has_memory) {
        tbvhi_plan_rounds(guide, job.rounds);
        for (; job.round <= job.rounds[0]; job.round++)
            tbvhi_parallel_for(pool, count, TBVHI_WINDING_CHUNK, tbvhi_fill_winding_nodes, &job);
        winding->whole = job.multipoles[0];
    }
    tbvhi_release(allocator, job.multipoles);
    tbvhi_release(allocator, job.rounds);
    return has_memory;
}

/* `guide` is NULL for a tree that is refused. The result is NULL if memory ran out. */
TBVHI_NOINLINE tbvhi_winding *tbvhi_allocate_winding(const tbvh_bvh *bvh, const tbvh_bvh *guide) {
    const tbvhi_block *block = guide ? &guide->block : NULL;
    const bool keeps_guide = guide && guide != bvh && bvh->kind == TBVH_KIND_TRIANGLES;
    const uint64_t first_node = tbvhi_align_section(sizeof(tbvhi_winding));
    const uint64_t end = first_node + (guide ? block->header->node_count * (uint64_t)sizeof(tbvhi_winding_node) : 0);
    const size_t kept = keeps_guide ? block->size - sizeof(tbvhi_header) : 0;
    char *bytes =
        end + kept <= SIZE_MAX / 2 ? tbvhi_allocate_lasting(&bvh->options.allocator, (size_t)end + kept) : NULL;
    if (!bytes) return NULL;
    tbvhi_winding *winding = (tbvhi_winding *)memset(bytes, 0, sizeof *winding);
    winding->nodes = guide ? (tbvhi_winding_node *)(void *)(bytes + first_node) : NULL;
    const char *boxes = keeps_guide ? (const char *)memcpy(bytes + end, block->nodes, kept) : bvh->block.nodes;
    winding->boxes = (const tbvhi_node *)(const void *)boxes;
    winding->triangles = keeps_guide ? boxes + (block->slots - block->nodes) : bvh->block.slots;
    return winding;
}

static tbvhi_winding *tbvhi_make_winding(const tbvh_bvh *bvh) {
    const tbvhi_header *header = bvh->block.header;
    const bool is_scene = bvh->kind == TBVH_KIND_INSTANCES;
    if (!is_scene && (bvh->kind != TBVH_KIND_TRIANGLES || header->key_frames)) {
        tbvhi_winding *refusal = tbvhi_allocate_winding(bvh, NULL);
        if (refusal) refusal->refused_masks = ~0u;
        return refusal;
    }
    tbvhi_pool pool;
    tbvhi_open_pool_for(&pool, &bvh->options, header->prim_count);
    const tbvh_bvh *guide = tbvhi_is_own_guide(bvh) ? bvh : tbvhi_build_guide(bvh, &pool);
    tbvhi_winding *winding = guide ? tbvhi_allocate_winding(bvh, guide) : NULL;
    if (winding && !tbvhi_fill_winding(bvh, guide, &pool, winding)) {
        tbvhi_release(&bvh->options.allocator, winding);
        winding = NULL;
    }
    if (guide != bvh) tbvh_free((tbvh_bvh *)guide);
    tbvhi_pool_close(&pool);
    for (uint32_t i = 0; winding && is_scene && i < header->prim_count; i++) {
        const tbvhi_instance_slot *slot = tbvhi_slot_of(bvh, i);
        if (slot->mask && tbvhi_winding_in(tbvhi_blas_of(bvh, slot))->refused_masks)
            winding->refused_masks |= slot->mask;
    }
    return winding;
}

/* Makes the data of the tree and of all the trees in it, unless it has some. NULL if memory ran out. Threads that ask
 * at once may each make it, and all but one drop theirs. */
TBVHI_NOINLINE const tbvhi_winding *tbvhi_winding_of(const tbvh_bvh *bvh) {
    if (tbvhi_winding_in(bvh)) return tbvhi_winding_in(bvh);
    for (uint32_t i = 0; i < bvh->blases.count; i++)
        if (!tbvhi_winding_of(bvh->blases.trees[i])) return NULL;
    tbvhi_winding *winding = tbvhi_make_winding(bvh);
    if (!tbvhi_publish((void **)&bvh->winding, winding)) tbvhi_release(&bvh->options.allocator, winding);
    return tbvhi_winding_in(bvh);
}

#endif
