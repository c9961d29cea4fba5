/* ---- The binary tree, and the plan for collapsing it ----
 *
 * As two clusters merge, their node learns its least cost as one child of a wide node, as two, and so on. That is the
 * method of src/bvh/build/collapse.h, which has a drawing. */
#ifndef TBVHI_BUILD_BINARY_CL
#define TBVHI_BUILD_BINARY_CL

#include "../../format.h"
#include "../../building.h"
#include "../../jobs.h"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "task.cl"
#include "bounds.cl"
#include "prims.cl"
#include "links.cl"
#include "layout_pairs.cl"
#include "layout_cwbvh.cl"

/* A subtree is named by a node's index, or by TBVHI_LEAF plus a primitive's place in Morton order. A node's index is
 * the first such place of its right side, which no other node has. That leaves node 0, whose `left` names the root. */
typedef struct tbvhi_binary_node {
    uint left, right, prims;
    uint nodes[TBVHI_WIDTH - 1]; /* the wide nodes that it takes as at most i + 1 children; nodes[0] is 0 for a leaf */
    float cost[TBVHI_WIDTH - 1]; /* its least cost as that many */
    uint shares;                 /* for each number of children, the left side's share, or 0 if it stays whole */
    tbvhi_stored_bounds box;     /* with its first place in Morton order, and its height */
} tbvhi_binary_node;

typedef char tbvhi_binary_node_fits[sizeof(tbvhi_binary_node) == TBVHI_BINARY_BYTES(TBVHI_WIDTH) ? 1 : -1];

TBVHI_INLINE __global tbvhi_binary_node *tbvhi_binary_tree(const tbvhi_task *task) {
    return TBVHI_SCRATCH(task, tbvhi_binary_node, TBVHI_SCRATCH_BINARY, 0);
}

TBVHI_INLINE uint tbvhi_sorted_prim(const tbvhi_task *task, uint subtree) {
    return TBVHI_SCRATCH(task, uint, TBVHI_SCRATCH_SORTED, 0)[subtree & ~TBVHI_LEAF];
}

TBVHI_INLINE tbvhi_bounds tbvhi_subtree_bounds(const tbvhi_task *task, uint subtree) {
    return tbvhi_bounds_of(tbvhi_is_leaf(subtree) ? tbvhi_boxes(task)[tbvhi_sorted_prim(task, subtree)]
                                                  : tbvhi_binary_tree(task)[subtree].box);
}

TBVHI_INLINE uint tbvhi_subtree_height(const tbvhi_task *task, uint subtree) {
    return tbvhi_is_leaf(subtree) ? 0 : tbvhi_binary_tree(task)[subtree].box.hi.w;
}

TBVHI_INLINE uint tbvhi_first_place(const tbvhi_task *task, uint subtree) {
    return tbvhi_is_leaf(subtree) ? subtree & ~TBVHI_LEAF : tbvhi_binary_tree(task)[subtree].box.lo.w;
}

TBVHI_INLINE uint tbvhi_left_share(__global const tbvhi_binary_node *node, uint children) {
    return TBVHI_WIDTH == 2 ? 1 : node->shares >> TBVHI_CHILD_BITS * children & TBVHI_CHILD_MASK;
}

/* A primitive has no node in memory, so it gets that of a leaf. */
TBVHI_INLINE tbvhi_binary_node tbvhi_node_of(__global const tbvhi_binary_node *tree, uint subtree, tbvhi_bounds box) {
    if (!tbvhi_is_leaf(subtree)) return tree[subtree];
    tbvhi_binary_node leaf;
    leaf.prims = 1;
    leaf.box = tbvhi_store_bounds(box, subtree & ~TBVHI_LEAF, 0);
#pragma unroll
    for (uint i = 0; i < TBVHI_WIDTH - 1; i++) {
        leaf.nodes[i] = 0;
        leaf.cost[i] = tbvhi_area(box) * TBVHI_PRIM_COST;
    }
    return leaf;
}

/* The cheapest way to make at most some number of children from a node's two sides. */
typedef struct tbvhi_division {
    float cost;
    uint nodes, left_share;
} tbvhi_division;

TBVHI_INLINE tbvhi_division tbvhi_divide(const tbvhi_binary_node *left, const tbvhi_binary_node *right,
                                         const uint children) {
    tbvhi_division best = {0.0f, 0, 0};
#pragma unroll
    for (uint share = 1; share < TBVHI_WIDTH; share++) {
        if (share >= children) continue;
        const tbvhi_division division = {left->cost[share - 1] + right->cost[children - share - 1],
                                         left->nodes[share - 1] + right->nodes[children - share - 1], share};
        if (share == 1 || division.cost < best.cost) best = division;
    }
    return best;
}

/* Makes the parent of two subtrees. The root is never a leaf. */
TBVHI_INLINE tbvhi_binary_node tbvhi_join(const tbvhi_task *task, uint left_subtree, tbvhi_bounds left_box,
                                          uint right_subtree, tbvhi_bounds right_box) {
    __global const tbvhi_binary_node *tree = tbvhi_binary_tree(task);
    const tbvhi_binary_node left = tbvhi_node_of(tree, left_subtree, left_box);
    const tbvhi_binary_node right = tbvhi_node_of(tree, right_subtree, right_box);
    const tbvhi_bounds box = tbvhi_union(left_box, right_box);
    tbvhi_binary_node node;
    node.left = left_subtree;
    node.right = right_subtree;
    node.prims = left.prims + right.prims;
    node.box = tbvhi_store_bounds(box, left.box.lo.w, max(left.box.hi.w, right.box.hi.w) + 1);
    const tbvhi_division widest = tbvhi_divide(&left, &right, TBVHI_WIDTH);
    const float area = tbvhi_area(box), as_node = area + widest.cost;
    const float as_leaf = area * TBVHI_PRIM_COST * (float)node.prims;
    const bool is_leaf = task->job->kind == TBVHI_KIND_TRIANGLES && node.prims <= TBVHI_MAX_LEAF &&
                         node.prims < task->job->prims && as_leaf <= as_node;
    node.cost[0] = is_leaf ? as_leaf : as_node;
    node.nodes[0] = is_leaf ? 0 : 1 + widest.nodes;
    node.shares = widest.left_share << TBVHI_CHILD_BITS * TBVHI_WIDTH;
#pragma unroll
    for (uint children = 2; children < TBVHI_WIDTH; children++) {
        /* At equal cost, a leaf stays whole and a node is dissolved. */
        const tbvhi_division division = tbvhi_divide(&left, &right, children);
        const bool divide = is_leaf ? division.cost < as_leaf * TBVHI_LEAF_DIVISION_RATIO : division.cost <= as_node;
        node.cost[children - 1] = divide ? division.cost : node.cost[0];
        node.nodes[children - 1] = divide ? division.nodes : node.nodes[0];
        node.shares |= (divide ? division.left_share : 0) << TBVHI_CHILD_BITS * children;
    }
    return node;
}

#endif
