/* ---- A search for pairs of triangles, and the pairs that two leaves give it ---- */
#ifndef TBVHI_GEOMETRY_LEAF_PAIRS_H
#define TBVHI_GEOMETRY_LEAF_PAIRS_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/keys.h"
#include "../base/exact.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "../trace/rules.h"
#include "pairing.h"
#include "placed_leaf.h"
#include "neighbours.h"

typedef struct tbvhi_pair_search tbvhi_pair_search;

/* Judges two triangles, which are given in the world. */
typedef void tbvhi_pair_judge(tbvhi_pair_search *search, tbvh_pair pair, double triangles[2][3][3]);

struct tbvhi_pair_search {
    tbvhi_pair_judge *judge;
    double limit;     /* the distance beyond which no pair is wanted */
    bool measures;    /* whether that can be above 0 */
    bool is_one_tree; /* whether a tree is searched against itself */
    bool is_done;
    double way[3]; /* the direction between the nearest points so far, or 0 */
    const tbvh_query *query;
    tbvhi_rules rules;
};

static bool tbvhi_passes_pair_filter(const tbvhi_pair_search *search, const tbvh_pair *pair) {
    const tbvh_query *query = search->query;
    return !query || !query->pair_filter || query->pair_filter(query->user, pair);
}

TBVHI_INLINE float tbvhi_gap_limit(const tbvhi_pair_search *search, const tbvhi_pairing *pairing) {
    return (float)tbvhi_mind(search->limit * pairing->scale, FLT_MAX);
}

/* Places a triangle in doubles, once, and returns whether the query sees it. A build has zeroed the static triangles
 * that have no area, so one test finds both those and the moving ones. */
TBVHI_NOINLINE bool tbvhi_place_exactly(const tbvhi_pair_search *search, const tbvhi_placed_tree *tree,
                                        tbvhi_placed_leaf *leaf, unsigned lane) {
    if (leaf->placed >> lane & 1u) return leaf->seen >> lane & 1u;
    tbvhi_f4 vertices[3];
    for (unsigned vertex = 0; vertex < 3; vertex++) {
        const float x = tbvhi_triangle_row(leaf->triangles, 0, vertex)[lane],
                    y = tbvhi_triangle_row(leaf->triangles, 1, vertex)[lane],
                    z = tbvhi_triangle_row(leaf->triangles, 2, vertex)[lane];
        vertices[vertex] = tbvhi_f4_set(x, y, z, 0.0f);
        tbvhi_place(tree, x, y, z, 1, leaf->exact[lane][vertex]);
    }
    const bool seen = tbvhi_has_area(vertices) &&
                      tbvhi_is_seen(&search->rules, tree->bvh, tbvhi_triangle_prim(leaf->triangles, lane));
    leaf->placed |= 1u << lane;
    leaf->seen |= (unsigned)seen << lane;
    return seen;
}

/* The key of two triangles is their gap, above the two lanes. */
#define TBVHI_LANE_PAIR_BITS (2 * TBVHI_LEAF_COUNT_BITS)

/* Gives the keys of the pairs that floats cannot rule out, and returns their number. A leaf against itself gives each
 * pair one way round. */
TBVHI_NOINLINE unsigned tbvhi_pairs_within(tbvhi_placed_leaf *const leaves[2], bool is_one_mesh, bool is_one_leaf,
                                           float limit, bool measures, uint32_t *keys) {
    unsigned count = 0;
    for (unsigned lane = 0; lane < leaves[0]->triangles.count; lane++) {
        const unsigned others = (1u << (is_one_leaf ? lane : leaves[1]->triangles.count)) - 1;
        tbvhi_four_triangles one;
        tbvhi_splat_box(&leaves[0]->fours[lane / 4], lane % 4, &one);
        for (unsigned first = 0; others >> first; first += 4) {
            const tbvhi_four_triangles *four = &leaves[1]->fours[first / 4];
            tbvhi_f4 gap = tbvhi_gaps_along_axes(&one, four);
            unsigned within = (others >> first) & (tbvhi_f4_less(tbvhi_f4_splat(limit), gap) ^ TBVHI_LANES_XYZW);
            if (within && is_one_mesh) within &= ~tbvhi_mere_neighbours(leaves[0], lane, leaves[1]->triangles, first);
            if (!within) continue;
            tbvhi_splat_rest(&leaves[0]->fours[lane / 4], lane % 4, &one);
            gap = tbvhi_f4_max(gap, tbvhi_gaps_along_normals(&one, four));
            if (measures && (within & ~tbvhi_f4_less(tbvhi_f4_splat(limit), gap)))
                gap = tbvhi_f4_max(gap, tbvhi_gaps_head_on(&one, four));
            for (within &= ~tbvhi_f4_less(tbvhi_f4_splat(limit), gap); within; within &= within - 1) {
                const unsigned other = tbvhi_lowest_bit(within);
                keys[count++] = tbvhi_key(tbvhi_maxf(tbvhi_f4_lane(gap, other), 0.0f),
                                          lane * TBVHI_MAX_LEAF + first + other, TBVHI_LANE_PAIR_BITS);
            }
        }
    }
    return count;
}

/* Gives the judge the pairs of two leaves. A search that measures takes the nearest first. */
TBVHI_NOINLINE void tbvhi_pair_leaves(tbvhi_pair_search *search, const tbvhi_pairing *pairing,
                                      tbvhi_placed_leaf *const leaves[2], bool is_one_leaf) {
    uint32_t keys[TBVHI_MAX_LEAF * TBVHI_MAX_LEAF];
    const bool is_one_mesh = search->is_one_tree && pairing->trees[0].instance == pairing->trees[1].instance;
    unsigned count =
        tbvhi_pairs_within(leaves, is_one_mesh, is_one_leaf, tbvhi_gap_limit(search, pairing), search->measures, keys);
    while (count > 0 && !search->is_done) {
        unsigned next = 0;
        for (unsigned i = 1; i < count && search->measures; i++) next = keys[i] < keys[next] ? i : next;
        if (tbvhi_key_value(keys[next], TBVHI_LANE_PAIR_BITS) > tbvhi_gap_limit(search, pairing)) return;
        const unsigned lanes = tbvhi_key_index(keys[next], TBVHI_LANE_PAIR_BITS);
        const unsigned first = lanes / TBVHI_MAX_LEAF, second = lanes % TBVHI_MAX_LEAF;
        keys[next] = keys[--count];
        if (!tbvhi_place_exactly(search, &pairing->trees[0], leaves[0], first) ||
            !tbvhi_place_exactly(search, &pairing->trees[1], leaves[1], second))
            continue;
        const tbvh_pair pair = {{tbvhi_triangle_prim(leaves[0]->triangles, first), pairing->trees[0].instance},
                                {tbvhi_triangle_prim(leaves[1]->triangles, second), pairing->trees[1].instance}};
        double triangles[2][3][3];
        memcpy(triangles[0], leaves[0]->exact[first], sizeof triangles[0]);
        memcpy(triangles[1], leaves[1]->exact[second], sizeof triangles[1]);
        search->judge(search, pair, triangles);
    }
}

#endif
