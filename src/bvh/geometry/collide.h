/* ---- The pairs of triangles that have a point in common ---- */
#ifndef TBVHI_GEOMETRY_COLLIDE_H
#define TBVHI_GEOMETRY_COLLIDE_H

#include "../api.h"
#include "../api/collisions.h"
#include "../../traps.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/sort.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "../trace/rules.h"
#include "../query/results.h"
#include "triangles_meet.h"
#include "pairing.h"
#include "branches.h"
#include "placed_leaf.h"
#include "leaf_pairs.h"
#include "pair_walk.h"

#define TBVHI_CLEAN_TREE_BITS 8

typedef struct tbvhi_collisions {
    tbvhi_pair_search search; /* first, so that the judge can cast it */
    tbvhi_results pairs;
    tbvh_pair first_pairs[TBVHI_FIRST_ROOM];
    size_t contacts; /* before the filter */
    /* Trees that do not touch themselves, by a hash of their addresses. Their other instances need no test. */
    const tbvh_bvh *clean_trees[1u << TBVHI_CLEAN_TREE_BITS];
} tbvhi_collisions;

TBVHI_INLINE uint64_t tbvhi_rank_of(tbvh_overlap triangle) { return tbvhi_tie_rank(triangle.instance, triangle.prim); }

static int tbvhi_compare_pairs(const void *a, const void *b) {
    const tbvh_pair *p = (const tbvh_pair *)a, *q = (const tbvh_pair *)b;
    const bool same_first = tbvhi_rank_of(p->first) == tbvhi_rank_of(q->first);
    const uint64_t x = tbvhi_rank_of(same_first ? p->second : p->first),
                   y = tbvhi_rank_of(same_first ? q->second : q->first);
    return (x > y) - (x < y);
}

/* A list that cannot grow is only a counter. */
TBVHI_INLINE bool tbvhi_ran_out(const tbvhi_results *pairs) { return pairs->grows_from && pairs->count > pairs->room; }

static void tbvhi_judge_collision(tbvhi_pair_search *search, tbvh_pair pair, double triangles[2][3][3]) {
    tbvhi_collisions *found = (tbvhi_collisions *)search;
    const bool is_one_mesh = search->is_one_tree && pair.first.instance == pair.second.instance;
    if (is_one_mesh && pair.first.prim == pair.second.prim) return; /* two pieces of a split triangle */
    if (!(is_one_mesh ? tbvhi_neighbours_meet(triangles) : tbvhi_triangles_meet(triangles))) return;
    found->contacts++;
    if (search->is_one_tree && tbvhi_rank_of(pair.second) < tbvhi_rank_of(pair.first)) {
        const tbvh_pair turned = {pair.second, pair.first};
        pair = turned;
    }
    if (!tbvhi_passes_pair_filter(search, &pair)) return;
    tbvhi_add_result(&found->pairs, &pair, sizeof pair);
    search->is_done = tbvhi_ran_out(&found->pairs) || (search->query && search->query->stop_at_first);
}

TBVHI_NOINLINE void tbvhi_collide_branch(const tbvhi_pair_walk *walk, uint32_t link);

/* No transform changes whether a tree touches itself, so it is tested in its own space. */
TBVHI_NOINLINE void tbvhi_collide_tree(tbvhi_collisions *found, tbvhi_placed_leaf leaves[2], const tbvh_bvh *bvh,
                                       uint32_t instance) {
    const tbvh_bvh **clean = &found->clean_trees[(uintptr_t)bvh * TBVHI_GOLDEN_RATIO >> (64 - TBVHI_CLEAN_TREE_BITS)];
    if (*clean == bvh) return;
    const size_t contacts = found->contacts;
    tbvhi_pair_walk walk;
    walk.search = &found->search;
    walk.leaves = leaves;
    if (tbvhi_begin_walk(&walk, bvh, bvh, NULL, instance)) tbvhi_collide_branch(&walk, 0);
    tbvhi_forget_leaves(&walk);
    if (found->contacts == contacts) *clean = bvh;
}

/* As tbvhi_collide_branch, in a pairing of the branch with itself. */
TBVHI_NOINLINE void tbvhi_collide_anew(const tbvhi_pair_walk *outer, tbvhi_branch branch) {
    tbvhi_pair_walk walk;
    tbvhi_branch both[2] = {branch, branch};
    tbvhi_inherit_walk(&walk, outer);
    if (tbvhi_focus_walk(&walk, both)) tbvhi_collide_branch(&walk, tbvhi_branch_link(branch));
    tbvhi_forget_leaves(outer);
}

/* Finds the pairs within one branch: those within each child, and those between two children. */
TBVHI_NOINLINE void tbvhi_collide_branch(const tbvhi_pair_walk *walk, uint32_t link) {
    tbvhi_placed_tree tree = walk->pairing.trees[0];
    if (!tbvhi_is_leaf(link)) {
        tbvhi_branches children;
        tbvhi_open_branch(&walk->pairing, 0, link, &children);
        for (unsigned rest = children.used; rest && !walk->search->is_done; rest &= rest - 1) {
            const tbvhi_branch child = tbvhi_branch_of(&children, tbvhi_lowest_bit(rest));
            if (2 * tbvhi_branch_size(child) < walk->least_size)
                tbvhi_collide_anew(walk, child);
            else
                tbvhi_collide_branch(walk, tbvhi_branch_link(child));
            tbvhi_visit_children(walk, 0, &children, rest & (rest - 1), child);
        }
    } else if (tree.bvh->kind == TBVH_KIND_TRIANGLES) {
        tbvhi_visit_leaves(walk, link, link, true);
    } else if (tbvhi_enter_instance(&walk->search->rules, &tree, link)) {
        tbvhi_collide_tree((tbvhi_collisions *)walk->search, walk->leaves, tree.bvh, tree.instance);
    }
}

static tbvh_status tbvhi_find_collisions(tbvhi_collisions *found, const tbvh_bvh *first, const tbvh_bvh *second,
                                         const float *transform, const tbvh_query *query) {
    const tbvh_status status = tbvhi_begin_search(&found->search, first, second ? second : first, transform, query);
    if (status != TBVH_OK) return status;
    if (second) {
        tbvhi_search_two_trees(&found->search, first, second, transform);
    } else {
        tbvhi_placed_leaf leaves[2];
        memset((void *)found->clean_trees, 0, sizeof found->clean_trees);
        tbvhi_collide_tree(found, leaves, first, TBVH_NONE);
    }
    return tbvhi_ran_out(&found->pairs) ? TBVH_ERROR_MEMORY : TBVH_OK;
}

/* A tbvhi_result_sort. */
static size_t tbvhi_sort_pairs(void *results, size_t count) {
    tbvh_pair *pairs = (tbvh_pair *)results;
    size_t kept = 0;
    tbvhi_sort(pairs, count, sizeof *pairs, tbvhi_compare_pairs);
    for (size_t i = 0; i < count; i++)
        if (kept == 0 || tbvhi_compare_pairs(&pairs[kept - 1], &pairs[i]) != 0) pairs[kept++] = pairs[i];
    return kept;
}

TBVH_API tbvh_status tbvh_collide(const tbvh_bvh *first, const tbvh_bvh *second, const float *transform,
                                  tbvh_pair *pairs, size_t capacity, size_t *count, const tbvh_query *query) {
    if (count) *count = 0;
    if (!first || !count || (capacity > 0 && !pairs) || (transform && !second)) return TBVH_ERROR_ARGUMENT;
    tbvhi_collisions found;
    found.search.judge = tbvhi_judge_collision;
    found.search.limit = 0;
    found.search.measures = false;
    found.search.is_one_tree = !second;
    /* Without splits no pair comes twice, so their number needs no list. */
    const bool only_counts = capacity == 0 && !tbvhi_has_splits(first) && !(second && tbvhi_has_splits(second));
    const tbvhi_results counter = {NULL, 0, 0, NULL, NULL, false};
    const tbvhi_results list = {(char *)found.first_pairs, 0,    TBVHI_FIRST_ROOM, &first->options.allocator,
                                tbvhi_sort_pairs,          false};
    found.pairs = only_counts ? counter : list;
    found.contacts = 0;
    tbvh_status status;
    TBVHI_WITHOUT_TRAPS(status = tbvhi_find_collisions(&found, first, second, transform, query));
    if (status == TBVH_OK)
        *count = only_counts ? found.pairs.count : tbvhi_sort_pairs(found.pairs.items, found.pairs.count);
    if (capacity > 0) memcpy(pairs, found.pairs.items, (*count < capacity ? *count : capacity) * sizeof *pairs);
    tbvhi_release_results(&first->options.allocator, &found.pairs);
    return status;
}

#endif
