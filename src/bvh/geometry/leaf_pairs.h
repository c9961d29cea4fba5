/* ---- A search for pairs of triangles, and the pairs that two leaves give it ---- */
#ifndef TBVHI_GEOMETRY_LEAF_PAIRS_H
#define TBVHI_GEOMETRY_LEAF_PAIRS_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../base/exact.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "../trace/rules.h"
#include "pairing.h"

typedef struct tbvhi_pair_search tbvhi_pair_search;

/* Judges two triangles, which are given in the world. */
typedef void tbvhi_pair_judge(tbvhi_pair_search *search, tbvh_pair pair, double triangles[2][3][3]);

struct tbvhi_pair_search {
    tbvhi_pair_judge *judge;
    double limit;  /* the distance beyond which no pair is wanted */
    bool measures; /* whether that can be above 0 */
    bool is_done;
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

/* A leaf's triangles in the scaled world, with one in each column. */
typedef struct tbvhi_placed_leaf {
    uint32_t link;
    tbvhi_triangles triangles;
    tbvhi_triangle_buffer buffer;
    float vertices[3][3][TBVHI_MAX_LEAF], lo[3][TBVHI_MAX_LEAF],
        hi[3][TBVHI_MAX_LEAF]; /* the boxes include the slack */
    float slack[TBVHI_MAX_LEAF];
    /* A bit for each triangle that has been placed in doubles, and for each of those that the query sees. */
    unsigned placed, seen;
    double exact[TBVHI_MAX_LEAF][3][3];
} tbvhi_placed_leaf;

TBVHI_NOINLINE void tbvhi_place_leaf(const tbvhi_pairing *pairing, unsigned own, uint32_t link,
                                     tbvhi_placed_leaf *leaf) {
    const tbvhi_ruler *ruler = &pairing->rulers[own];
    leaf->link = link;
    leaf->triangles = tbvhi_read_triangles(pairing->trees[own].bvh, link, pairing->trees[own].moment, &leaf->buffer);
    leaf->placed = leaf->seen = 0;
    for (size_t first = 0; first < leaf->triangles.count; first += 4) {
        tbvhi_f4 reach[3] = {tbvhi_f4_splat(0.0f), tbvhi_f4_splat(0.0f), tbvhi_f4_splat(0.0f)}, world[3][3];
        for (unsigned vertex = 0; vertex < 3; vertex++) {
            tbvhi_f4 point[3];
            TBVHI_UNROLL
            for (unsigned axis = 0; axis < 3; axis++) {
                const float *row = tbvhi_triangle_row(leaf->triangles, axis, vertex);
                point[axis] = tbvhi_f4_rounded(tbvhi_f4_sub(tbvhi_f4_load(row + first), ruler->anchor[axis]));
                reach[axis] = tbvhi_f4_max(reach[axis], tbvhi_f4_abs(point[axis]));
            }
            tbvhi_to_scaled_world(ruler, point, world[vertex]);
        }
        const tbvhi_f4 slack = tbvhi_slack_within(ruler, reach);
        tbvhi_f4_store(leaf->slack + first, slack);
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            const tbvhi_f4 corners[3] = {world[0][axis], world[1][axis], world[2][axis]};
            const tbvhi_bounds span = tbvhi_triangle_bounds(corners);
            tbvhi_f4_store(leaf->lo[axis] + first, tbvhi_f4_sub(span.lo, slack));
            tbvhi_f4_store(leaf->hi[axis] + first, tbvhi_f4_add(span.hi, slack));
            TBVHI_UNROLL
            for (unsigned vertex = 0; vertex < 3; vertex++)
                tbvhi_f4_store(leaf->vertices[vertex][axis] + first, corners[vertex]);
        }
    }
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

/* The gaps between one triangle of `a` and four of `b`, along the lines between their centroids. */
TBVHI_INLINE tbvhi_f4 tbvhi_triangle_gaps(const tbvhi_placed_leaf *a, unsigned lane, const tbvhi_placed_leaf *b,
                                          unsigned first) {
    tbvhi_f4 one[3][3], four[3][3], from[3], to[3], directions[3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        TBVHI_UNROLL
        for (unsigned vertex = 0; vertex < 3; vertex++) {
            one[vertex][axis] = tbvhi_f4_splat(a->vertices[vertex][axis][lane]);
            four[vertex][axis] = tbvhi_f4_load(b->vertices[vertex][axis] + first);
        }
        from[axis] = tbvhi_f4_add(tbvhi_f4_add(one[0][axis], one[1][axis]), one[2][axis]);
        to[axis] = tbvhi_f4_add(tbvhi_f4_add(four[0][axis], four[1][axis]), four[2][axis]);
    }
    (void)tbvhi_directions(from, to, directions);
    tbvhi_f4 end = tbvhi_f4_splat(-FLT_MAX), start = tbvhi_f4_splat(FLT_MAX);
    TBVHI_UNROLL
    for (unsigned vertex = 0; vertex < 3; vertex++) {
        end = tbvhi_f4_max(end, tbvhi_f4_dot(one[vertex], directions));
        start = tbvhi_f4_min(start, tbvhi_f4_dot(four[vertex], directions));
    }
    const tbvhi_f4 slack = tbvhi_f4_add(tbvhi_f4_splat(a->slack[lane]), tbvhi_f4_load(b->slack + first));
    return tbvhi_f4_sub(tbvhi_f4_sub(start, end), slack);
}

/* A bit for each triangle of `b` that may be within `limit` of one triangle of `a`. */
TBVHI_INLINE unsigned tbvhi_lanes_within(const tbvhi_placed_leaf *a, unsigned lane, const tbvhi_placed_leaf *b,
                                             float limit, bool measures) {
    unsigned beyond = 0;
    for (unsigned first = 0; first < b->triangles.count; first += 4) {
        tbvhi_f4 gaps[3];
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++)
            gaps[axis] =
                tbvhi_f4_max(tbvhi_f4_sub(tbvhi_f4_load(b->lo[axis] + first), tbvhi_f4_splat(a->hi[axis][lane])),
                             tbvhi_f4_sub(tbvhi_f4_splat(a->lo[axis][lane]), tbvhi_f4_load(b->hi[axis] + first)));
        tbvhi_f4 gap = tbvhi_widest_gap(gaps);
        if (measures) gap = tbvhi_f4_max(gap, tbvhi_triangle_gaps(a, lane, b, first));
        beyond |= tbvhi_f4_less(tbvhi_f4_splat(limit), gap) << first;
    }
    return ~beyond & ((1u << b->triangles.count) - 1);
}

/* Gives the judge the pairs that floats cannot rule out. A leaf against itself gives each pair one way round. */
TBVHI_NOINLINE void tbvhi_pair_leaves(tbvhi_pair_search *search, const tbvhi_pairing *pairing,
                                      tbvhi_placed_leaf leaves[2], bool is_one_leaf) {
    for (unsigned lane = 0; lane < leaves[0].triangles.count; lane++) {
        unsigned within =
            tbvhi_lanes_within(&leaves[0], lane, &leaves[1], tbvhi_gap_limit(search, pairing), search->measures);
        if (is_one_leaf) within &= (1u << lane) - 1;
        if (!within || !tbvhi_place_exactly(search, &pairing->trees[0], &leaves[0], lane)) continue;
        for (; within && !search->is_done; within &= within - 1) {
            const unsigned other = tbvhi_lowest_bit(within);
            if (!tbvhi_place_exactly(search, &pairing->trees[1], &leaves[1], other)) continue;
            const tbvh_pair pair = {{tbvhi_triangle_prim(leaves[0].triangles, lane), pairing->trees[0].instance},
                                    {tbvhi_triangle_prim(leaves[1].triangles, other), pairing->trees[1].instance}};
            double triangles[2][3][3];
            memcpy(triangles[0], leaves[0].exact[lane], sizeof triangles[0]);
            memcpy(triangles[1], leaves[1].exact[other], sizeof triangles[1]);
            search->judge(search, pair, triangles);
        }
    }
}

#endif
