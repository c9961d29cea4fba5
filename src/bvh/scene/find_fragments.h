/* ---- Finding the fragments of a tree's split triangles, so that refits can keep the splits ----
 *
 * A slot's fragment is the part of its triangle that lies in its leaf's box. Finding it again after each refit would
 * let it grow, as a box is larger than what it holds. So the first refit finds the fragments, and the tree keeps them.
 */
#ifndef TBVHI_SCENE_FIND_FRAGMENTS_H
#define TBVHI_SCENE_FIND_FRAGMENTS_H

#include "../api.h"
#include "../../format.h"
#include "../../polygon.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../base/memory.h"
#include "../base/pool.h"
#include "../base/time.h"
#include "../tree/block.h"
#include "../tree/fragments.h"
#include "../tree/kinds.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"

/* The first pass counts the fragments of each chunk of nodes, and the second lists them. */
typedef struct tbvhi_fragment_search {
    const tbvh_bvh *bvh;
    tbvhi_fragments found; /* all 0 in the first pass */
    uint32_t chunk_length, places[TBVHI_MAX_CHUNKS];
} tbvhi_fragment_search;

/* Returns the place in the list after the leaf's fragments. */
static uint32_t tbvhi_search_leaf(const tbvhi_fragment_search *search, uint32_t link, tbvhi_bounds box,
                                  uint32_t place) {
    tbvhi_triangle_buffer buffer;
    const tbvhi_triangles leaf = tbvhi_read_triangles(search->bvh, link, tbvhi_moment_at(0.0f, 0), &buffer);
    for (uint32_t lane = 0; lane < leaf.count; lane++) {
        tbvhi_f4 vertices[3];
        for (size_t i = 0; i < 3; i++)
            vertices[i] = tbvhi_f4_set(tbvhi_triangle_row(leaf, 0, i)[lane], tbvhi_triangle_row(leaf, 1, i)[lane],
                                       tbvhi_triangle_row(leaf, 2, i)[lane], 0.0f);
        const tbvhi_bounds whole = tbvhi_triangle_bounds(vertices);
        /* The slot of a triangle that nothing finds has no coordinates, and so no size. */
        const bool is_cut = tbvhi_f4_less(whole.lo, whole.hi) &&
                            (tbvhi_f4_less(whole.lo, box.lo) | tbvhi_f4_less(box.hi, whole.hi)) & TBVHI_LANES_XYZ;
        if (search->found.of_slot) search->found.of_slot[tbvhi_leaf_first(link) + lane] = is_cut ? place : 0;
        if (search->found.of_slot && is_cut) {
            const tbvhi_polygon polygon = tbvhi_clip_to_box(vertices, box);
            tbvhi_pack_polygon(&polygon, &search->found.list[place]);
        }
        place += is_cut;
    }
    return place;
}

static void tbvhi_search_nodes(void *context, uint32_t begin, uint32_t end) {
    tbvhi_fragment_search *search = (tbvhi_fragment_search *)context;
    uint32_t place = search->places[begin / search->chunk_length];
    for (uint32_t index = begin; index < end; index++) {
        tbvhi_node buffer;
        const tbvhi_node *node = tbvhi_read_node(search->bvh, index, &buffer);
        for (unsigned child = 0; child < search->bvh->layout->width; child++)
            if (tbvhi_is_leaf(node->links[child]) && node->links[child] != TBVHI_NO_CHILD)
                place = tbvhi_search_leaf(search, node->links[child], tbvhi_child_bounds(node, child), place);
    }
    search->places[begin / search->chunk_length] = place;
}

#define TBVHI_WORDS_PER_FRAGMENT (sizeof(tbvhi_fragment) / sizeof(uint32_t))

/* False if memory ran out. */
static bool tbvhi_allocate_fragments(const tbvh_allocator *allocator, const tbvh_bvh *bvh, uint32_t count,
                                     tbvhi_fragments *fragments) {
    const size_t table_length = tbvhi_div_up(bvh->block.header->slot_count, TBVHI_WORDS_PER_FRAGMENT);
    tbvhi_fragment *both = TBVHI_NEW(allocator, tbvhi_fragment, table_length + count);
    if (!both) return false;
    fragments->of_slot = (uint32_t *)(void *)both;
    fragments->list = both + table_length;
    fragments->count = count;
    return true;
}

/* Gives the tree its fragments, if it has splits and lacks them. */
static tbvh_status tbvhi_find_fragments(tbvh_bvh *bvh, tbvhi_pool *pool) {
    const tbvhi_header *header = bvh->block.header;
    if (bvh->fragments.of_slot || !tbvhi_kind_of(header)->is_splittable || !tbvhi_has_splits(bvh)) return TBVH_OK;
    tbvhi_fragment_search search;
    memset(&search, 0, sizeof search);
    search.bvh = bvh;
    search.chunk_length = tbvhi_div_up(header->node_count, TBVHI_MAX_CHUNKS);
    tbvhi_parallel_for(pool, header->node_count, search.chunk_length, tbvhi_search_nodes, &search);
    uint32_t count = 1;
    for (unsigned chunk = 0; chunk < TBVHI_MAX_CHUNKS; chunk++) {
        const uint32_t in_chunk = search.places[chunk];
        search.places[chunk] = count;
        count += in_chunk;
    }
    if (!tbvhi_allocate_fragments(&bvh->options.allocator, bvh, count, &search.found)) return TBVH_ERROR_MEMORY;
    tbvhi_parallel_for(pool, header->node_count, search.chunk_length, tbvhi_search_nodes, &search);
    bvh->fragments = search.found;
    return TBVH_OK;
}

/* Gives a copy the tree's fragments, if it has any. They are still in the order of the tree's slots. */
static tbvh_status tbvhi_copy_fragments(const tbvh_bvh *bvh, tbvh_bvh *copy) {
    const tbvhi_fragments *from = &bvh->fragments;
    if (!from->of_slot) return TBVH_OK;
    if (!tbvhi_allocate_fragments(&copy->options.allocator, bvh, from->count, &copy->fragments))
        return TBVH_ERROR_MEMORY;
    memcpy(copy->fragments.of_slot, from->of_slot,
           (size_t)((const char *)(from->list + from->count) - (const char *)from->of_slot));
    return TBVH_OK;
}

#endif
