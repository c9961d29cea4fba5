/* ---- A walk through two trees at once ----
 *
 * Each step has a branch of either tree. It opens the larger, and goes on with those of its children that are within
 * the search's limit of the other. Entering an instance makes a new pairing, and so does coming to branches that are
 * far smaller than the focus: the slack then follows what is being compared, whatever else the trees hold. */
#ifndef TBVHI_GEOMETRY_PAIR_WALK_H
#define TBVHI_GEOMETRY_PAIR_WALK_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "../tree/kind_instances.h"
#include "../tree/invert.h"
#include "../trace/rules.h"
#include "pairing.h"
#include "branches.h"
#include "heights.h"
#include "placed_leaf.h"
#include "leaf_pairs.h"

typedef struct tbvhi_pair_walk {
    tbvhi_pair_search *search;
    tbvhi_placed_leaf *leaves; /* the latest of each tree, which the next step often needs again */
    tbvhi_pairing pairing;
    tbvhi_branches focus[2]; /* each has one child */
    float least_size;        /* of two branches together, below which they get a pairing of their own */
} tbvhi_pair_walk;

/* Branches get their own pairing at this share of the focus, where the slack has grown to about 2% of their size. */
#define TBVHI_REFOCUS_SHARE 1e-4f

/* All the walks of a search share the two leaves, which hold for one pairing only. */
TBVHI_INLINE void tbvhi_forget_leaves(const tbvhi_pair_walk *walk) {
    walk->leaves[0].link = walk->leaves[1].link = TBVHI_DONE;
}

TBVHI_INLINE tbvhi_placed_leaf *tbvhi_leaf_of(const tbvhi_pair_walk *walk, unsigned own, uint32_t link) {
    if (walk->leaves[own].link != link) tbvhi_place_leaf(&walk->pairing, own, link, &walk->leaves[own]);
    return &walk->leaves[own];
}

static void tbvhi_visit_leaves(const tbvhi_pair_walk *walk, uint32_t first, uint32_t second, bool is_one_leaf) {
    tbvhi_placed_leaf *const leaves[2] = {tbvhi_leaf_of(walk, 0, first), tbvhi_leaf_of(walk, 1, second)};
    tbvhi_pair_leaves(walk->search, &walk->pairing, leaves, is_one_leaf);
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

/* Completes a walk that has its search, its leaves and its trees. A branch with a NULL `among` is its tree's
 * root. They are replaced by the same branches as this walk measures them. False if either is empty. */
TBVHI_NOINLINE bool tbvhi_focus_walk(tbvhi_pair_walk *walk, tbvhi_branch branches[2]) {
    tbvh_box boxes[2];
    for (unsigned own = 0; own < 2; own++)
        boxes[own] =
            branches[own].among ? tbvhi_focus_on(branches[own]) : walk->pairing.trees[own].bvh->block.header->bounds;
    tbvhi_forget_leaves(walk);
    tbvhi_pair_up(&walk->pairing, boxes);
    for (unsigned own = 0; own < 2; own++) {
        const uint32_t link = branches[own].among ? tbvhi_branch_link(branches[own]) : 0;
        tbvhi_lone_branch(&walk->pairing.rulers[own], &boxes[own], link, &walk->focus[own]);
        branches[own] = tbvhi_branch_of(&walk->focus[own], 0);
    }
    walk->least_size = TBVHI_REFOCUS_SHARE * tbvhi_size_of_both(branches);
    return walk->focus[0].used && walk->focus[1].used;
}

TBVHI_INLINE void tbvhi_inherit_walk(tbvhi_pair_walk *walk, const tbvhi_pair_walk *outer) {
    walk->search = outer->search;
    walk->leaves = outer->leaves;
    memcpy(walk->pairing.trees, outer->pairing.trees, sizeof walk->pairing.trees);
}

TBVHI_NOINLINE void tbvhi_visit_branches(const tbvhi_pair_walk *walk, const tbvhi_branch branches[2]);

/* Goes on in a pairing of these branches. That of the tree `entered` is an instance, unless this is TBVH_NONE. */
TBVHI_NOINLINE void tbvhi_visit_anew(const tbvhi_pair_walk *outer, const tbvhi_branch branches[2], uint32_t entered) {
    tbvhi_pair_walk walk;
    tbvhi_branch inner[2] = {branches[0], branches[1]};
    tbvhi_inherit_walk(&walk, outer);
    if (entered != TBVH_NONE) {
        if (!tbvhi_enter_instance(&walk.search->rules, &walk.pairing.trees[entered], tbvhi_branch_link(inner[entered])))
            return;
        inner[entered].among = NULL;
    }
    if (tbvhi_focus_walk(&walk, inner)) tbvhi_visit_branches(&walk, inner);
    tbvhi_forget_leaves(outer);
}

/* Visits those of the children in `mask` that are within the limit of `other`. A search that measures takes the nearest
 * first, as each may lower the limit. */
TBVHI_NOINLINE void tbvhi_visit_children(const tbvhi_pair_walk *walk, unsigned own, const tbvhi_branches *children,
                                         unsigned mask, tbvhi_branch other) {
    const tbvhi_pair_search *search = walk->search;
    const tbvhi_pairing *pairing = &walk->pairing;
    float gaps[TBVHI_MAX_WIDTH];
    mask &=
        tbvhi_branches_within(pairing, own, children, other, tbvhi_gap_limit(search, pairing), search->measures, gaps);
    while (mask && !search->is_done) {
        const unsigned child = search->measures ? tbvhi_least_of(gaps, mask) : tbvhi_lowest_bit(mask);
        if (search->measures && gaps[child] > tbvhi_gap_limit(search, pairing)) return;
        mask ^= 1u << child;
        const tbvhi_branch branch = tbvhi_branch_of(children, child);
        const tbvhi_branch branches[2] = {own ? other : branch, own ? branch : other};
        if (tbvhi_size_of_both(branches) < walk->least_size)
            tbvhi_visit_anew(walk, branches, TBVH_NONE);
        else
            tbvhi_visit_branches(walk, branches);
    }
}

TBVHI_INLINE bool tbvhi_holds_triangles(const tbvhi_pairing *pairing, unsigned own, uint32_t link) {
    return tbvhi_is_leaf(link) && pairing->trees[own].bvh->kind == TBVH_KIND_TRIANGLES;
}

TBVHI_NOINLINE void tbvhi_visit_branches(const tbvhi_pair_walk *walk, const tbvhi_branch branches[2]) {
    const tbvhi_pair_search *search = walk->search;
    const tbvhi_pairing *pairing = &walk->pairing;
    const uint32_t links[2] = {tbvhi_branch_link(branches[0]), tbvhi_branch_link(branches[1])};
    if (search->measures && tbvhi_heights_rule_out(pairing, branches, tbvhi_gap_limit(search, pairing), search->way))
        return;
    unsigned own = tbvhi_branch_size(branches[1]) > tbvhi_branch_size(branches[0]);
    if (tbvhi_holds_triangles(pairing, own, links[own])) {
        own = !own;
        if (tbvhi_holds_triangles(pairing, own, links[own])) {
            tbvhi_visit_leaves(walk, links[0], links[1], false);
            return;
        }
        /* The larger cannot be opened. Its box may hold much of the other tree that its planes miss. */
        if (tbvhi_planes_rule_out(tbvhi_leaf_of(walk, !own, links[!own]), &pairing->rulers[own], branches[own],
                                  tbvhi_gap_limit(search, pairing)))
            return;
    }
    if (tbvhi_is_leaf(links[own])) {
        tbvhi_visit_anew(walk, branches, own);
        return;
    }
    tbvhi_branches children;
    tbvhi_open_branch(pairing, own, links[own], &children);
    tbvhi_visit_children(walk, own, &children, TBVHI_ALL_CHILDREN, branches[!own]);
}

/* Checks the arguments, and completes a search that has its judge, its limit, `measures` and `is_one_tree`. */
static tbvh_status tbvhi_begin_search(tbvhi_pair_search *search, const tbvh_bvh *first, const tbvh_bvh *second,
                                      const float *transform, const tbvh_query *query) {
    tbvhi_instance_slot slot;
    double condition;
    search->is_done = false;
    memset(search->way, 0, sizeof search->way);
    search->query = query;
    search->rules = tbvhi_rules_for(query, NULL, 0);
    if (transform && !tbvhi_invert(transform, &slot, &condition)) return TBVH_ERROR_TRANSFORM;
    const bool is_supported = tbvhi_sees_only_triangles(first, search->rules.mask) &&
                              tbvhi_sees_only_triangles(second, search->rules.mask) && !(query && query->skips);
    return is_supported ? TBVH_OK : TBVH_ERROR_UNSUPPORTED;
}

/* Starts a walk in the space of the first tree. `instance` is the path to both. False if either is empty. */
TBVHI_NOINLINE bool tbvhi_begin_walk(tbvhi_pair_walk *walk, const tbvh_bvh *first, const tbvh_bvh *second,
                                     const float *transform, uint32_t instance) {
    const tbvhi_placed_tree world = {NULL, {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}, {0, 0, 0}}, instance, {0, 0.0f}};
    walk->pairing.trees[0] = tbvhi_place_tree(&world, first, NULL, walk->search->rules.time);
    walk->pairing.trees[1] = tbvhi_place_tree(&world, second, transform, walk->search->rules.time);
    tbvhi_branch roots[2] = {{NULL, 0}, {NULL, 0}};
    return tbvhi_focus_walk(walk, roots);
}

static void tbvhi_search_two_trees(tbvhi_pair_search *search, const tbvh_bvh *first, const tbvh_bvh *second,
                                   const float *transform) {
    tbvhi_placed_leaf leaves[2];
    tbvhi_pair_walk walk;
    walk.search = search;
    walk.leaves = leaves;
    if (tbvhi_begin_walk(&walk, first, second, transform, TBVH_NONE))
        tbvhi_visit_children(&walk, 0, &walk.focus[0], 1, tbvhi_branch_of(&walk.focus[1], 0));
}

#endif
