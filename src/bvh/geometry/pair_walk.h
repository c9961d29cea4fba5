/* ---- A walk through two trees at once ----
 *
 * Each step has a branch of either tree. It opens the larger, and goes on with those of its children that are within
 * the search's limit of the other. Entering an instance makes a new pairing. */
#ifndef TBVHI_GEOMETRY_PAIR_WALK_H
#define TBVHI_GEOMETRY_PAIR_WALK_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "../tree/kind_instances.h"
#include "../tree/invert.h"
#include "../trace/rules.h"
#include "pairing.h"
#include "leaf_pairs.h"

typedef struct tbvhi_pair_walk {
    tbvhi_pair_search *search;
    tbvhi_placed_leaf *leaves; /* the latest of each tree, which the next step often needs again */
    tbvhi_pairing pairing;
} tbvhi_pair_walk;

/* A node's children, as in tbvhi_four_boxes. */
typedef struct tbvhi_branches {
    float center[3][TBVHI_MAX_WIDTH], radius[3][TBVHI_MAX_WIDTH];
    uint32_t links[TBVHI_MAX_WIDTH];
    unsigned used; /* a bit for each that holds anything */
} tbvhi_branches;

typedef struct tbvhi_branch {
    const tbvhi_branches *among;
    unsigned child;
} tbvhi_branch;

TBVHI_INLINE tbvhi_branch tbvhi_branch_of(const tbvhi_branches *among, unsigned child) {
    const tbvhi_branch branch = {among, child};
    return branch;
}

TBVHI_INLINE uint32_t tbvhi_branch_link(tbvhi_branch branch) { return branch.among->links[branch.child]; }

static void tbvhi_measure_children(const tbvhi_ruler *ruler, const tbvhi_node *node, unsigned width,
                                   tbvhi_branches *children) {
    memcpy(children->links, node->links, sizeof node->links);
    children->used = 0;
    for (unsigned first = 0; first < width; first += 4) {
        unsigned empty = 0;
        TBVHI_UNROLL
        for (size_t axis = 0; axis < 3; axis++) {
            const tbvhi_f4 low = tbvhi_f4_load(&node->planes[2 * axis][first]),
                           high = tbvhi_f4_load(&node->planes[2 * axis + 1][first]);
            const tbvhi_f4 lo = tbvhi_f4_rounded(tbvhi_f4_scale(tbvhi_f4_sub(low, ruler->anchor[axis]), 0.5f)),
                           hi = tbvhi_f4_rounded(tbvhi_f4_scale(tbvhi_f4_sub(high, ruler->anchor[axis]), 0.5f));
            tbvhi_f4_store(children->center[axis] + first, tbvhi_f4_add(hi, lo));
            tbvhi_f4_store(children->radius[axis] + first, tbvhi_f4_sub(hi, lo));
            if (axis == 0) empty = tbvhi_f4_less(high, low);
        }
        children->used |= (empty ^ TBVHI_LANES_XYZW) << first;
    }
}

TBVHI_NOINLINE void tbvhi_open_branch(const tbvhi_pairing *pairing, unsigned own, uint32_t link,
                                      tbvhi_branches *children) {
    const tbvhi_placed_tree *tree = &pairing->trees[own];
    tbvhi_node buffer;
    tbvhi_measure_children(&pairing->rulers[own], tbvhi_node_at(tree->bvh, link, tree->moment, &buffer),
                           tree->bvh->layout->width, children);
}

/* Makes a tree's root the only child. */
TBVHI_NOINLINE void tbvhi_root_branch(const tbvhi_pairing *pairing, unsigned own, tbvhi_branches *root) {
    const tbvhi_bounds bounds = tbvhi_bounds_from_box(&pairing->trees[own].bvh->block.header->bounds);
    const tbvhi_bounds boxes[4] = {bounds, bounds, bounds, bounds};
    tbvhi_node node;
    memset(node.links, 0, sizeof node.links);
    tbvhi_set_child_bounds(&node, 0, boxes);
    tbvhi_measure_children(&pairing->rulers[own], &node, 1, root);
}

/* Gives the gaps from the children in tree `own` to a branch of the other tree, and returns a bit for each child that
 * is within the limit. */
TBVHI_NOINLINE unsigned tbvhi_branches_within(const tbvhi_pair_walk *walk, unsigned own, const tbvhi_branches *children,
                                              tbvhi_branch other, float gaps[TBVHI_MAX_WIDTH]) {
    const tbvhi_ruler *rulers = walk->pairing.rulers;
    const tbvhi_f4 limit = tbvhi_f4_splat(tbvhi_gap_limit(walk->search, &walk->pairing));
    unsigned beyond = 0;
    for (unsigned first = 0; children->used >> first; first += 4) {
        tbvhi_four_boxes four, one;
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            four.center[axis] = tbvhi_f4_load(children->center[axis] + first);
            four.radius[axis] = tbvhi_f4_load(children->radius[axis] + first);
            one.center[axis] = tbvhi_f4_splat(other.among->center[axis][other.child]);
            one.radius[axis] = tbvhi_f4_splat(other.among->radius[axis][other.child]);
        }
        const tbvhi_f4 gap = tbvhi_box_gaps(&rulers[own], &four, &rulers[!own], &one, walk->search->measures);
        tbvhi_f4_store(gaps + first, gap);
        beyond |= tbvhi_f4_less(limit, gap) << first;
    }
    return children->used & ~beyond;
}

/* Negative for a leaf of triangles, which cannot be opened. */
TBVHI_INLINE float tbvhi_branch_size(const tbvhi_pairing *pairing, unsigned own, tbvhi_branch branch) {
    if (tbvhi_is_leaf(tbvhi_branch_link(branch)) && pairing->trees[own].bvh->kind != TBVH_KIND_INSTANCES) return -1.0f;
    float size = 0.0f;
    for (unsigned axis = 0; axis < 3; axis++)
        size += pairing->rulers[own].lengths[axis] * branch.among->radius[axis][branch.child];
    return tbvhi_float(tbvhi_minu(tbvhi_magnitude_bits(size), tbvhi_bits(FLT_MAX))); /* even of a forged box */
}

static void tbvhi_visit_leaves(const tbvhi_pair_walk *walk, uint32_t first, uint32_t second, bool is_one_leaf) {
    if (walk->leaves[0].link != first) tbvhi_place_leaf(&walk->pairing, 0, first, &walk->leaves[0]);
    if (walk->leaves[1].link != second) tbvhi_place_leaf(&walk->pairing, 1, second, &walk->leaves[1]);
    tbvhi_pair_leaves(walk->search, &walk->pairing, walk->leaves, is_one_leaf);
}

/* Replaces a scene by the tree of its instance in a leaf. False if the query does not see that. */
TBVHI_NOINLINE bool tbvhi_enter_instance(const tbvhi_rules *rules, tbvhi_placed_tree *tree, uint32_t link) {
    const tbvhi_instance_slot *slot = tbvhi_instance_at(tree->bvh, tbvhi_leaf_first(link));
    if (!(slot->mask & rules->mask)) return false;
    const tbvhi_instance_slot now = tbvhi_instance_when(tree->bvh, slot, rules->time);
    *tree = tbvhi_place_tree(tree, tbvhi_blas_of(tree->bvh, slot), now.transform, rules->time);
    tree->instance = tbvhi_extend_path(tree->instance, slot);
    return tree->bvh->kind == TBVH_KIND_TRIANGLES || tree->bvh->kind == TBVH_KIND_INSTANCES;
}

/* Completes a walk whose pairing has its trees. */
static void tbvhi_start_pair_walk(tbvhi_pair_walk *walk) {
    walk->leaves[0].link = walk->leaves[1].link = TBVHI_DONE;
    tbvhi_pair_up(&walk->pairing);
}

static void tbvhi_visit_branches(const tbvhi_pair_walk *walk, unsigned own, tbvhi_branch branch, tbvhi_branch other);

TBVHI_NOINLINE void tbvhi_visit_instance(const tbvhi_pair_walk *outer, unsigned own, uint32_t link,
                                         tbvhi_branch other) {
    tbvhi_pair_walk walk;
    walk.search = outer->search;
    walk.leaves = outer->leaves;
    memcpy(walk.pairing.trees, outer->pairing.trees, sizeof walk.pairing.trees);
    if (!tbvhi_enter_instance(&walk.search->rules, &walk.pairing.trees[own], link)) return;
    tbvhi_start_pair_walk(&walk);
    tbvhi_branches root;
    tbvhi_root_branch(&walk.pairing, own, &root);
    if (root.used) tbvhi_visit_branches(&walk, own, tbvhi_branch_of(&root, 0), other);
}

/* Visits those of the children in `mask` that are within the limit of `other`. A search that measures takes the nearest
 * first, as each may lower the limit. */
static void tbvhi_visit_children(const tbvhi_pair_walk *walk, unsigned own, const tbvhi_branches *children,
                                 unsigned mask, tbvhi_branch other) {
    const tbvhi_pair_search *search = walk->search;
    float gaps[TBVHI_MAX_WIDTH];
    mask &= tbvhi_branches_within(walk, own, children, other, gaps);
    while (mask && !search->is_done) {
        unsigned child = tbvhi_lowest_bit(mask);
        if (search->measures) {
            for (unsigned rest = mask & (mask - 1); rest; rest &= rest - 1)
                child = gaps[tbvhi_lowest_bit(rest)] < gaps[child] ? tbvhi_lowest_bit(rest) : child;
            if (gaps[child] > tbvhi_gap_limit(search, &walk->pairing)) return;
        }
        mask ^= 1u << child;
        tbvhi_visit_branches(walk, own, tbvhi_branch_of(children, child), other);
    }
}

/* `branch` is of the tree `own`. */
static void tbvhi_visit_branches(const tbvhi_pair_walk *walk, unsigned own, tbvhi_branch branch, tbvhi_branch other) {
    const tbvhi_branch branches[2] = {own ? other : branch, own ? branch : other};
    const float sizes[2] = {tbvhi_branch_size(&walk->pairing, 0, branches[0]),
                            tbvhi_branch_size(&walk->pairing, 1, branches[1])};
    const unsigned larger = sizes[1] > sizes[0];
    const uint32_t link = tbvhi_branch_link(branches[larger]);
    if (sizes[larger] < 0.0f) {
        tbvhi_visit_leaves(walk, tbvhi_branch_link(branches[0]), tbvhi_branch_link(branches[1]), false);
    } else if (tbvhi_is_leaf(link)) {
        tbvhi_visit_instance(walk, larger, link, branches[!larger]);
    } else {
        tbvhi_branches children;
        tbvhi_open_branch(&walk->pairing, larger, link, &children);
        tbvhi_visit_children(walk, larger, &children, TBVHI_ALL_CHILDREN, branches[!larger]);
    }
}

static void tbvhi_visit_itself(const tbvhi_pair_walk *walk, uint32_t link);

TBVHI_NOINLINE void tbvhi_visit_instance_itself(const tbvhi_pair_walk *outer, uint32_t link) {
    tbvhi_pair_walk walk = *outer;
    if (!tbvhi_enter_instance(&walk.search->rules, &walk.pairing.trees[0], link)) return;
    walk.pairing.trees[1] = walk.pairing.trees[0];
    tbvhi_start_pair_walk(&walk);
    tbvhi_visit_itself(&walk, 0);
}

/* Finds the pairs within one branch of a tree that is paired with itself. */
static void tbvhi_visit_itself(const tbvhi_pair_walk *walk, uint32_t link) {
    if (!tbvhi_is_leaf(link)) {
        tbvhi_branches children;
        tbvhi_open_branch(&walk->pairing, 0, link, &children);
        for (unsigned rest = children.used; rest && !walk->search->is_done; rest &= rest - 1) {
            const unsigned child = tbvhi_lowest_bit(rest);
            tbvhi_visit_itself(walk, children.links[child]);
            tbvhi_visit_children(walk, 0, &children, rest & (rest - 1), tbvhi_branch_of(&children, child));
        }
    } else if (walk->pairing.trees[0].bvh->kind == TBVH_KIND_INSTANCES) {
        tbvhi_visit_instance_itself(walk, link);
    } else {
        tbvhi_visit_leaves(walk, link, link, true);
    }
}

/* Runs a search that has its judge, its limit and `measures`. A NULL `second` pairs the first tree with itself. */
static tbvh_status tbvhi_search_pairs(tbvhi_pair_search *search, const tbvh_bvh *first, const tbvh_bvh *second,
                                      const float *transform, const tbvh_query *query) {
    const tbvhi_placed_tree world = {NULL, {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}, {0, 0, 0}}, TBVH_NONE, {0, 0.0f}};
    const tbvhi_rules rules = tbvhi_rules_for(query, NULL, 0);
    tbvhi_instance_slot slot;
    double condition;
    if (transform && !tbvhi_invert(transform, &slot, &condition)) return TBVH_ERROR_TRANSFORM;
    if ((query && query->skips) || !tbvhi_sees_only_triangles(first, rules.mask) ||
        (second && !tbvhi_sees_only_triangles(second, rules.mask)))
        return TBVH_ERROR_UNSUPPORTED;
    search->is_done = false;
    search->query = query;
    search->rules = rules;
    tbvhi_placed_leaf leaves[2];
    tbvhi_pair_walk walk;
    walk.search = search;
    walk.leaves = leaves;
    walk.pairing.trees[0] = tbvhi_place_tree(&world, first, NULL, rules.time);
    walk.pairing.trees[1] = tbvhi_place_tree(&world, second ? second : first, transform, rules.time);
    tbvhi_start_pair_walk(&walk);
    tbvhi_branches roots[2];
    for (unsigned own = 0; own < 2; own++) tbvhi_root_branch(&walk.pairing, own, &roots[own]);
    if (!second)
        tbvhi_visit_itself(&walk, 0);
    else if (roots[1].used)
        tbvhi_visit_children(&walk, 0, &roots[0], 1, tbvhi_branch_of(&roots[1], 0));
    return TBVH_OK;
}

#endif
