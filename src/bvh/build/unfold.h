/* ---- A binary tree from a finished tree of any layout ----
 *
 * Clustering joins the children of each node, and the primitives of each leaf. That keeps all that the first build
 * found out, spatial splits included, and sorts nothing. */
#ifndef TBVHI_BUILD_UNFOLD_H
#define TBVHI_BUILD_UNFOLD_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/simd4.h"
#include "../base/atomic.h"
#include "../base/bounds.h"
#include "../base/memory.h"
#include "../base/pool.h"
#include "../base/pages.h"
#include "../tree/kinds.h"
#include "../tree/node.h"
#include "../tree/source.h"
#include "../tree/top.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "binary.h"
#include "builder.h"
#include "cluster.h"
#include "refs.h"
#include "sah.h"

typedef struct tbvhi_subtree {
    tbvhi_bounds bounds;
    uint32_t link, count; /* as in a binary node */
    uint32_t depth;       /* as in tbvhi_clusters */
} tbvhi_subtree;

typedef struct tbvhi_unfolder {
    const tbvh_bvh *bvh;
    tbvhi_builder *builder;
    tbvhi_tree_top top;
    tbvhi_subtree subtrees[TBVHI_MAX_TOP_NODES];
} tbvhi_unfolder;

TBVHI_INLINE tbvhi_subtree tbvhi_join_subtrees(tbvhi_binary *tree, tbvhi_node_run *run, tbvhi_clusters *clusters,
                                               uint32_t count) {
    tbvhi_join_clusters(tree, run, clusters, count);
    const tbvhi_subtree joined = {clusters->boxes[0], clusters->links[0], clusters->counts[0], clusters->depths[0]};
    return joined;
}

/* The source has a kind that is one to a leaf in the order of its numbers, and the others in that of their slots. */
TBVHI_INLINE uint32_t tbvhi_first_in_source(const tbvh_bvh *bvh, uint32_t link) {
    const tbvhi_kind *kind = tbvhi_kind_of(bvh->block.header);
    uint32_t prims[TBVHI_MAX_LEAF];
    if (kind->max_leaf > 1) return tbvhi_leaf_first(link) - 1;
    kind->read_prims(bvh, link, prims);
    return prims[0];
}

/* `box` is the leaf's, which may cut a split triangle. It also stands in for that of a triangle without area, whose
 * coordinates are gone, but which kernels must still visit. */
static tbvhi_subtree tbvhi_unfold_leaf(const tbvhi_unfolder *unfolder, tbvhi_node_run *run, uint32_t link,
                                       tbvhi_bounds box) {
    const tbvhi_source *source = unfolder->builder->source;
    const tbvhi_kind *kind = tbvhi_kind_of(&source->header);
    tbvhi_binary *tree = &unfolder->builder->tree;
    const uint32_t count = tbvhi_leaf_count(link), first = tbvhi_first_in_source(unfolder->bvh, link),
                   entry = tbvhi_leaf_first(link) - 1;
    tbvhi_clusters clusters;
    kind->bound(source, first, count, clusters.boxes);
    for (uint32_t i = 0; i < count; i++) {
        const tbvhi_bounds own = clusters.boxes[i];
        if (!tbvhi_bounds_is_empty(own)) clusters.boxes[i] = tbvhi_bounds_padded(own);
        if (kind->is_splittable) {
            const bool is_gone = tbvhi_f4_lane(tbvhi_bounds_magnitude(own), 0) == 0.0f;
            const tbvhi_bounds piece = is_gone ? box : tbvhi_bounds_intersection(clusters.boxes[i], box);
            clusters.boxes[i] = tbvhi_bounds_is_empty(piece) ? tbvhi_bounds_empty() : piece;
        }
        clusters.links[i] = TBVHI_LEAF | (entry + i);
        clusters.counts[i] = 1;
        clusters.depths[i] = 0;
        tree->prims[entry + i] = first + i;
    }
    return tbvhi_join_subtrees(tree, run, &clusters, count);
}

/* `inner` holds the subtrees of the inner children, or is NULL to have them made first. */
static tbvhi_subtree tbvhi_unfold_node(const tbvhi_unfolder *unfolder, tbvhi_node_run *run, uint32_t index,
                                       const tbvhi_subtree *inner) {
    tbvhi_node buffer;
    const tbvhi_node *node = tbvhi_read_node(unfolder->bvh, index, &buffer);

    tbvhi_clusters clusters;
    uint32_t count = 0;
    for (unsigned i = 0; i < unfolder->bvh->layout->width; i++) {
        const uint32_t link = node->links[i];
        if (link == TBVHI_NO_CHILD) continue;
        const tbvhi_subtree child = tbvhi_is_leaf(link)
                                        ? tbvhi_unfold_leaf(unfolder, run, link, tbvhi_child_bounds(node, i))
                                    : inner ? *inner++
                                            : tbvhi_unfold_node(unfolder, run, link, NULL);
        clusters.boxes[count] = child.bounds;
        clusters.links[count] = child.link;
        clusters.counts[count] = child.count;
        clusters.depths[count] = child.depth;
        count += child.count > 0;
    }
    const tbvhi_subtree empty = {tbvhi_bounds_empty(), TBVHI_LEAF, 0, 0};
    return count ? tbvhi_join_subtrees(&unfolder->builder->tree, run, &clusters, count) : empty;
}

static void tbvhi_unfold_loop(void *context, uint32_t begin, uint32_t end) {
    tbvhi_unfolder *unfolder = (tbvhi_unfolder *)context;
    tbvhi_node_run run = {0, 0, UINT32_MAX};
    for (uint32_t i = unfolder->top.opened + begin; i < unfolder->top.opened + end; i++)
        unfolder->subtrees[i] = tbvhi_unfold_node(unfolder, &run, unfolder->top.nodes[i], NULL);
}

static void tbvhi_gather_refs(tbvhi_builder *builder, uint32_t index) {
    const tbvhi_binary_node *node = &builder->tree.nodes[index];
    const uint32_t entry = node->link & ~TBVHI_LEAF;
    if (tbvhi_is_leaf(node->link)) {
        tbvhi_set_ref(&builder->refs[entry], tbvhi_binary_bounds(node), builder->tree.prims[entry] | TBVHI_ID_TAG,
                      0.0f);
        return;
    }
    tbvhi_gather_refs(builder, node->link);
    tbvhi_gather_refs(builder, node->link + 1);
}

/* A very deep tree can unfold past the limit on depth. The SAH builder then starts afresh from its leaves. */
static tbvh_status tbvhi_rebuild_binary(tbvhi_builder *builder) {
    const uint32_t count = builder->tree.capacity = builder->ref_count = builder->source->count;
    builder->refs = TBVHI_NEW(builder->allocator, tbvhi_ref, count);
    builder->scratch = TBVHI_NEW(builder->allocator, tbvhi_ref, count);
    tbvh_status status = TBVH_ERROR_MEMORY;
    if (builder->refs && builder->scratch) {
        tbvhi_gather_refs(builder, 0);
        builder->centroids = tbvhi_centroid_bounds(builder->refs, count);
        tbvhi_atomic_set(&builder->tree.claimed, 0);
        status = tbvhi_build_sah(builder);
    }
    tbvhi_release(builder->allocator, builder->refs);
    tbvhi_release(builder->allocator, builder->scratch);
    return status;
}

/* The builder's source holds the primitives of `bvh`. The caller releases builder->tree, whatever the status. */
static tbvh_status tbvhi_unfold(tbvhi_builder *builder, const tbvh_bvh *bvh) {
    tbvhi_unfolder unfolder;
    unfolder.bvh = bvh;
    unfolder.builder = builder;
    const tbvhi_tree_top *top = &unfolder.top;
    tbvhi_open_top(bvh, &unfolder.top);

    /* Each task, and the top, may leave most of its last claim unused. */
    tbvhi_binary *tree = &builder->tree;
    const uint32_t count = builder->source->count, tasks = top->count - top->opened;
    tree->capacity = count + (tasks + 1) * TBVHI_PAIRS_PER_CLAIM;
    tree->nodes = TBVHI_NEW(builder->allocator, tbvhi_binary_node,
                            TBVHI_FIRST_PAIR + 2 * (size_t)tree->capacity + TBVHI_NODES_AHEAD);
    tree->prims = TBVHI_NEW(builder->allocator, uint32_t, (size_t)count + TBVHI_MAX_LEAF);
    if (!tree->nodes || !tree->prims) return TBVH_ERROR_MEMORY;
    const tbvhi_fresh_arrays fresh = {{tree->nodes, tree->prims},
                                      {2 * sizeof *tree->nodes * count, sizeof *tree->prims * count}};
    tbvhi_touch_pages(builder->pool, fresh);

    tbvhi_parallel_for(builder->pool, tasks, 1, tbvhi_unfold_loop, &unfolder);
    tbvhi_node_run run = {0, 0, UINT32_MAX};
    for (uint32_t i = top->opened; i-- > 0;)
        unfolder.subtrees[i] =
            tbvhi_unfold_node(&unfolder, &run, top->nodes[i], unfolder.subtrees + top->first_child[i]);
    const tbvhi_subtree root = unfolder.subtrees[0];
    tbvhi_set_binary(&tree->nodes[0], root.bounds, root.link, root.count);
    builder->bounds = root.bounds;
    return root.depth <= TBVH_MAX_DEPTH ? TBVH_OK : tbvhi_rebuild_binary(builder);
}

#endif
