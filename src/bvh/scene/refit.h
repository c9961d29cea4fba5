/* ---- Refitting: new vertices in the same slots, and new boxes from the leaves up ---- */
#ifndef TBVHI_SCENE_REFIT_H
#define TBVHI_SCENE_REFIT_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/bounds.h"
#include "../base/pool.h"
#include "../tree/node.h"
#include "../tree/block.h"
#include "../tree/tree.h"
#include "../tree/source.h"
#include "../tree/children.h"
#include "../tree/kind_triangles.h"
#include "../tree/kind_shapes.h"
#include "../tree/kinds.h"
#include "../tree/write.h"
#include "handle.h"
#include "revision.h"
#include "slowdown.h"

#define TBVHI_MAX_REFIT_TASKS 256u
#define TBVHI_PRIMS_PER_REFIT_TASK 512u

/* A refit does less for each primitive than a build, so it needs this many times as many to be worth a thread. */
#define TBVHI_REFIT_THREAD_FACTOR 4u

/* What a subtree adds up to. */
typedef struct tbvhi_fit {
    tbvhi_bounds bounds;
    tbvhi_subtree_cost cost, stored_cost; /* with the new boxes, and in the first refit with the old ones */
    uint32_t slots;
    tbvhi_unfound unfound;
} tbvhi_fit;

/* The nodes at the top of the tree, breadth first. The first `opened` have their inner children in the list; the rest
 * are the roots of the tasks. */
typedef struct tbvhi_refitter {
    const tbvh_bvh *bvh;
    const tbvhi_source *source;
    uint32_t nodes[TBVHI_MAX_REFIT_TASKS], first_child[TBVHI_MAX_REFIT_TASKS];
    tbvhi_fit fits[TBVHI_MAX_REFIT_TASKS];
    uint32_t count, opened;
    bool is_first; /* whether the tree's local cost is yet to be measured */
} tbvhi_refitter;

TBVHI_NOINLINE void tbvhi_refit_leaves(const tbvhi_refitter *refitter, const uint32_t *links,
                                       tbvhi_children *children) {
    const tbvhi_kind *kind = &tbvhi_kinds[refitter->bvh->kind];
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
    const double node_cost = tbvhi_write_node(&bvh->block, index, children.boxes, children.links);
    tbvhi_add_node_cost(&fit.cost, node_cost, fit.bounds, fit.slots);
    *out = fit;
}

static void tbvhi_refit_listed(tbvhi_refitter *refitter, uint32_t i) {
    tbvhi_refit_node(refitter, refitter->nodes[i],
                     i < refitter->opened ? refitter->fits + refitter->first_child[i] : NULL, &refitter->fits[i]);
}

/* Lists the top of the tree, until there are enough tasks. */
static void tbvhi_open_top(tbvhi_refitter *refitter) {
    const uint32_t wanted =
        tbvhi_minu(refitter->source->count / TBVHI_PRIMS_PER_REFIT_TASK, TBVHI_MAX_REFIT_TASKS - TBVHI_MAX_WIDTH);
    refitter->nodes[0] = 0;
    refitter->count = 1;
    for (refitter->opened = 0; refitter->opened < refitter->count && refitter->count < wanted; refitter->opened++) {
        tbvhi_node buffer;
        const uint32_t *links = tbvhi_read_node(refitter->bvh, refitter->nodes[refitter->opened], &buffer)->links;
        refitter->first_child[refitter->opened] = refitter->count;
        for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++)
            if (!tbvhi_is_leaf(links[child])) refitter->nodes[refitter->count++] = links[child];
    }
}

static void tbvhi_refit_loop(void *context, uint32_t begin, uint32_t end) {
    tbvhi_refitter *refitter = (tbvhi_refitter *)context;
    for (uint32_t i = refitter->opened + begin; i < refitter->opened + end; i++) tbvhi_refit_listed(refitter, i);
}

/* `status` is that of making `source`. */
static tbvh_status tbvhi_refit(tbvh_bvh *bvh, const tbvhi_source *source, tbvh_status status) {
    if (!bvh) return TBVH_ERROR_ARGUMENT;
    if (status != TBVH_OK) return status;
    tbvhi_header *header = bvh->block.header;
    if (source->kind != bvh->kind || source->count != header->prim_count) return TBVH_ERROR_MISMATCH;
    tbvhi_pool pool;
    tbvhi_open_pool_for(&pool, &bvh->options, source->count / TBVHI_REFIT_THREAD_FACTOR);
    status = tbvhi_check_source(&pool, source);
    if (status == TBVH_OK) {
        tbvhi_refitter refitter;
        refitter.bvh = bvh;
        refitter.source = source;
        refitter.is_first = !tbvhi_knows_local_cost(header);
        tbvhi_open_top(&refitter);
        tbvhi_parallel_for(&pool, refitter.count - refitter.opened, 1, tbvhi_refit_loop, &refitter);
        for (uint32_t i = refitter.opened; i-- > 0;) tbvhi_refit_listed(&refitter, i);
        const tbvhi_fit *root = &refitter.fits[0];
        tbvhi_set_local_cost(header, root->cost, root->stored_cost);
        tbvhi_set_root(header, root->bounds, root->cost.areas);
        const tbvhi_unfound unfound = tbvhi_count_once(&pool, header, source, root->unfound);
        header->left_out = unfound.left_out;
        header->without_area = unfound.without_area;
        header->tag = source->tag;
        tbvhi_revise(bvh);
    }
    tbvhi_pool_close(&pool);
    return status;
}

TBVH_API tbvh_status tbvh_refit(tbvh_bvh *bvh, const tbvh_mesh *mesh) {
    tbvhi_source source;
    const tbvh_status status = tbvhi_mesh_source(mesh, &source);
    return tbvhi_refit(bvh, &source, status);
}

TBVH_API tbvh_status tbvh_refit_shapes(tbvh_bvh *bvh, const tbvh_shapes *shapes) {
    tbvhi_source source;
    const tbvh_status status = tbvhi_shape_source(shapes, &source);
    return tbvhi_refit(bvh, &source, status);
}

#endif
