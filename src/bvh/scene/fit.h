/* ---- Fitting a tree's boxes to its primitives, from the leaves up and one key frame at a time ---- */
#ifndef TBVHI_SCENE_FIT_H
#define TBVHI_SCENE_FIT_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/bounds.h"
#include "../base/pool.h"
#include "../tree/block.h"
#include "../tree/children.h"
#include "../tree/index.h"
#include "../tree/kinds.h"
#include "../tree/node.h"
#include "../tree/source.h"
#include "../tree/top.h"
#include "../tree/tree.h"
#include "../tree/write.h"
#include "slowdown.h"

/* What a subtree adds up to. */
typedef struct tbvhi_fit {
    tbvhi_bounds bounds;
    tbvhi_subtree_cost cost, stored_cost; /* with the new boxes, and in the first refit with the old ones */
    uint32_t slots;
    tbvhi_unfound unfound;
} tbvhi_fit;

typedef struct tbvhi_refitter {
    const tbvh_bvh *bvh;
    const tbvhi_source *source;
    tbvhi_tree_top top;
    tbvhi_fit fits[TBVHI_MAX_TOP_NODES];
    bool is_first; /* whether the tree's local cost is yet to be measured */
} tbvhi_refitter;

TBVHI_NOINLINE void tbvhi_refit_leaves(const tbvhi_refitter *refitter, const uint32_t *links,
                                       tbvhi_children *children) {
    const tbvhi_kind *kind = tbvhi_kind_of(refitter->bvh->block.header);
    children->prim_count = 0;
    memcpy(children->links, links, sizeof children->links);
    TBVHI_UNROLL
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) children->boxes[child] = tbvhi_bounds_empty();
    for (unsigned child = 0; child < refitter->bvh->layout->width; child++) {
        if (!tbvhi_is_leaf(links[child]) || links[child] == TBVHI_NO_CHILD) continue;
        kind->read_prims(refitter->bvh, links[child], children->prims + children->prim_count);
        tbvhi_add_leaf(children, child, links[child]);
    }
    tbvhi_write_leaves(&refitter->bvh->block, refitter->source, children, true);
}

TBVHI_INLINE void tbvhi_add_fit(tbvhi_fit *sum, const tbvhi_fit *child) {
    tbvhi_add_subtree_cost(&sum->cost, child->cost);
    tbvhi_add_subtree_cost(&sum->stored_cost, child->stored_cost);
    sum->slots += child->slots;
    tbvhi_add_unfound(&sum->unfound, child->unfound);
}

/* `fitted` holds the inner children's fits, or is NULL to have them refitted first. */
static void tbvhi_refit_node(const tbvhi_refitter *refitter, uint32_t index, const tbvhi_fit *fitted, tbvhi_fit *out) {
    const tbvh_bvh *bvh = refitter->bvh;
    tbvhi_node buffer;
    const tbvhi_node *node = tbvhi_read_node(bvh, index, &buffer);
    tbvhi_children children;
    tbvhi_refit_leaves(refitter, node->links, &children);
    tbvhi_fit fit = {tbvhi_bounds_empty(), {0, 0}, {0, 0}, children.prim_count, children.unfound};
    for (unsigned child = 0; child < bvh->layout->width; child++) {
        if (!tbvhi_is_leaf(children.links[child])) {
            tbvhi_fit fresh;
            if (!fitted) tbvhi_refit_node(refitter, children.links[child], NULL, &fresh);
            const tbvhi_fit *inner = fitted ? fitted++ : &fresh;
            tbvhi_add_fit(&fit, inner);
            children.boxes[child] = inner->bounds;
        }
        fit.bounds = tbvhi_bounds_union(fit.bounds, children.boxes[child]);
    }
    if (refitter->is_first) fit.stored_cost = tbvhi_stored_cost(fit.stored_cost, node, bvh->layout->width, fit.slots);
    const double node_cost =
        tbvhi_write_node(&bvh->block, index, refitter->source->frame, children.boxes, children.links);
    tbvhi_add_node_cost(&fit.cost, node_cost, fit.bounds, fit.slots);
    *out = fit;
}

static void tbvhi_refit_listed(tbvhi_refitter *refitter, uint32_t i) {
    tbvhi_refit_node(refitter, refitter->top.nodes[i],
                     i < refitter->top.opened ? refitter->fits + refitter->top.first_child[i] : NULL,
                     &refitter->fits[i]);
}

static void tbvhi_refit_loop(void *context, uint32_t begin, uint32_t end) {
    tbvhi_refitter *refitter = (tbvhi_refitter *)context;
    for (uint32_t i = refitter->top.opened + begin; i < refitter->top.opened + end; i++)
        tbvhi_refit_listed(refitter, i);
}

/* Returns the root's fit. Over several key frames, its bounds hold them all, and its costs are their mean. */
static tbvhi_fit tbvhi_fit_frames(const tbvh_bvh *bvh, tbvhi_pool *pool, tbvhi_source source, bool is_first) {
    tbvhi_refitter refitter;
    source.fragments = bvh->fragments;
    refitter.bvh = bvh;
    refitter.source = &source;
    refitter.is_first = is_first;
    tbvhi_open_top(bvh, &refitter.top);
    const uint32_t frames = tbvhi_frame_count(bvh->block.header);
    tbvhi_bounds bounds = tbvhi_bounds_empty();
    double sah_cost = 0, local_cost = 0;
    for (source.frame = 0; source.frame < frames; source.frame++) {
        tbvhi_parallel_for(pool, refitter.top.count - refitter.top.opened, 1, tbvhi_refit_loop, &refitter);
        for (uint32_t i = refitter.top.opened; i-- > 0;) tbvhi_refit_listed(&refitter, i);
        bounds = tbvhi_bounds_union(bounds, refitter.fits[0].bounds);
        sah_cost += tbvhi_sah_cost(refitter.fits[0].bounds, refitter.fits[0].cost.areas) / frames;
        local_cost += refitter.fits[0].cost.local / frames;
    }
    tbvhi_fit root = refitter.fits[0];
    root.bounds = bounds;
    root.cost.local = local_cost;
    if (frames > 1) root.cost.areas = (sah_cost - 1) * tbvhi_bounds_double_area(bounds);
    return root;
}

/* Gives a block that has just been encoded the boxes of its key frames, and its index. */
static void tbvhi_complete_block(const tbvh_bvh *bvh, tbvhi_pool *pool, const tbvhi_source *source) {
    tbvhi_header *header = bvh->block.header;
    if (header->index_offset) tbvhi_fill_index(bvh, (uint32_t *)tbvhi_section_at(header, header->index_offset));
    if (!header->key_frames) return;
    const tbvhi_fit root = tbvhi_fit_frames(bvh, pool, *source, false);
    tbvhi_set_root(header, root.bounds, root.cost.areas);
    header->built_sah_cost = header->sah_cost;
    header->local_cost = header->built_local_cost = tbvhi_saturate(root.cost.local / tbvhi_maxu(root.slots, 1));
}

#endif
