/* ---- A leaf's triangles in the scaled world of a pairing, and lower bounds on the distances to them ---- */
#ifndef TBVHI_GEOMETRY_PLACED_LEAF_H
#define TBVHI_GEOMETRY_PLACED_LEAF_H

#include "../base/platform.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../tree/node.h"
#include "../tree/triangle_slots.h"
#include "pairing.h"
#include "branches.h"

/* Four triangles. A tbvhi_bounds here is a span in each lane, and includes the slack. */
typedef struct tbvhi_four_triangles {
    tbvhi_f4 vertices[3][3], normal[3], slack[3];
    tbvhi_bounds box[3], slab; /* along the axes, and along the normal */
} tbvhi_four_triangles;

typedef struct tbvhi_placed_leaf {
    tbvhi_four_triangles fours[TBVHI_MAX_LEAF / 4];
    tbvhi_triangles triangles;
    double exact[TBVHI_MAX_LEAF][3][3];
    unsigned placed, seen; /* a bit for each triangle that is in `exact`, and for each of those that the query sees */
    uint32_t link;
    tbvhi_triangle_buffer buffer;
} tbvhi_placed_leaf;

TBVHI_INLINE tbvhi_bounds tbvhi_span_of(tbvhi_f4 a, tbvhi_f4 b, tbvhi_f4 c, tbvhi_f4 slack) {
    const tbvhi_f4 values[3] = {a, b, c};
    const tbvhi_bounds span = tbvhi_triangle_bounds(values);
    return tbvhi_bounds_make(tbvhi_f4_sub(span.lo, slack), tbvhi_f4_add(span.hi, slack));
}

TBVHI_NOINLINE tbvhi_bounds tbvhi_span_along(const tbvhi_four_triangles *four, const tbvhi_f4 directions[3]) {
    return tbvhi_span_of(tbvhi_f4_dot(four->vertices[0], directions), tbvhi_f4_dot(four->vertices[1], directions),
                         tbvhi_f4_dot(four->vertices[2], directions), tbvhi_spread(four->slack, directions));
}

TBVHI_INLINE tbvhi_f4 tbvhi_gap_between(tbvhi_bounds a, tbvhi_bounds b) {
    return tbvhi_f4_max(tbvhi_f4_sub(a.lo, b.hi), tbvhi_f4_sub(b.lo, a.hi));
}

/* Completes four triangles that have their vertices and their slack. */
TBVHI_INLINE void tbvhi_bound_four(tbvhi_four_triangles *four) {
    tbvhi_f4 first[3], second[3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const tbvhi_f4 a = four->vertices[0][axis], b = four->vertices[1][axis], c = four->vertices[2][axis];
        four->box[axis] = tbvhi_span_of(a, b, c, four->slack[axis]);
        first[axis] = tbvhi_f4_sub(b, a);
        second[axis] = tbvhi_f4_sub(c, a);
    }
    tbvhi_f4_cross(first, second, four->normal);
    (void)tbvhi_to_directions(four->normal);
    four->slab = tbvhi_span_along(four, four->normal);
}

TBVHI_NOINLINE void tbvhi_place_leaf(const tbvhi_pairing *pairing, unsigned own, uint32_t link,
                                     tbvhi_placed_leaf *leaf) {
    const tbvhi_ruler *ruler = &pairing->rulers[own];
    leaf->link = link;
    leaf->triangles = tbvhi_read_triangles(pairing->trees[own].bvh, link, pairing->trees[own].moment, &leaf->buffer);
    leaf->placed = leaf->seen = 0;
    for (size_t first = 0; first < leaf->triangles.count; first += 4) {
        tbvhi_four_triangles *four = &leaf->fours[first / 4];
        tbvhi_f4 reach[3] = {tbvhi_f4_splat(0.0f), tbvhi_f4_splat(0.0f), tbvhi_f4_splat(0.0f)};
        TBVHI_UNROLL
        for (unsigned vertex = 0; vertex < 3; vertex++) {
            tbvhi_f4 point[3];
            TBVHI_UNROLL
            for (unsigned axis = 0; axis < 3; axis++) {
                point[axis] =
                    tbvhi_from_anchor(ruler->anchor[axis], tbvhi_triangle_row(leaf->triangles, axis, vertex) + first);
                reach[axis] = tbvhi_f4_max(reach[axis], tbvhi_f4_abs(point[axis]));
            }
            tbvhi_to_scaled_world(ruler, point, four->vertices[vertex]);
        }
        tbvhi_slack_within(ruler, reach, four->slack);
        tbvhi_bound_four(four);
    }
}

/* Whether a branch of the other tree is more than `limit` from the plane of each triangle. */
TBVHI_NOINLINE bool tbvhi_planes_rule_out(const tbvhi_placed_leaf *leaf, const tbvhi_ruler *ruler, tbvhi_branch branch,
                                          float limit) {
    const tbvhi_four_boxes box = tbvhi_branch_box(branch);
    tbvhi_f4 center[3];
    tbvhi_to_scaled_world(ruler, box.center, center);
    unsigned within = (1u << leaf->triangles.count) - 1;
    for (unsigned first = 0; first < leaf->triangles.count; first += 4) {
        const tbvhi_four_triangles *four = &leaf->fours[first / 4];
        const tbvhi_f4 middle = tbvhi_f4_dot(center, four->normal);
        const tbvhi_f4 radius = tbvhi_radius_along(ruler, &box, four->normal);
        const tbvhi_f4 gap = tbvhi_f4_sub(tbvhi_gap_between(tbvhi_bounds_make(middle, middle), four->slab), radius);
        within &= ~(tbvhi_f4_less(tbvhi_f4_splat(limit), gap) << first);
    }
    return !within;
}

TBVHI_INLINE tbvhi_f4 tbvhi_splat_lane(const tbvhi_f4 *values, size_t lane) {
    float value;
    memcpy(&value, (const char *)values + lane * sizeof value, sizeof value);
    return tbvhi_f4_splat(value);
}

TBVHI_INLINE tbvhi_bounds tbvhi_splat_span(const tbvhi_bounds *spans, size_t lane) {
    return tbvhi_bounds_make(tbvhi_splat_lane(&spans->lo, lane), tbvhi_splat_lane(&spans->hi, lane));
}

/* Each of these two puts a part of one triangle in all lanes. Most triangles need only the first. */
TBVHI_INLINE void tbvhi_splat_box(const tbvhi_four_triangles *four, size_t lane, tbvhi_four_triangles *one) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) one->box[axis] = tbvhi_splat_span(&four->box[axis], lane);
}

TBVHI_INLINE void tbvhi_splat_rest(const tbvhi_four_triangles *four, size_t lane, tbvhi_four_triangles *one) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) one->vertices[i][axis] = tbvhi_splat_lane(&four->vertices[i][axis], lane);
        one->normal[axis] = tbvhi_splat_lane(&four->normal[axis], lane);
        one->slack[axis] = tbvhi_splat_lane(&four->slack[axis], lane);
    }
    one->slab = tbvhi_splat_span(&four->slab, lane);
}

TBVHI_INLINE tbvhi_f4 tbvhi_gaps_along_axes(const tbvhi_four_triangles *a, const tbvhi_four_triangles *b) {
    const tbvhi_f4 gaps[3] = {tbvhi_gap_between(a->box[0], b->box[0]), tbvhi_gap_between(a->box[1], b->box[1]),
                              tbvhi_gap_between(a->box[2], b->box[2])};
    return tbvhi_widest_gap(gaps);
}

TBVHI_INLINE tbvhi_f4 tbvhi_gaps_along_normals(const tbvhi_four_triangles *a, const tbvhi_four_triangles *b) {
    return tbvhi_f4_max(tbvhi_gap_between(a->slab, tbvhi_span_along(b, a->normal)),
                        tbvhi_gap_between(b->slab, tbvhi_span_along(a, b->normal)));
}

/* Along the lines between the centres of the triangles' boxes. */
TBVHI_INLINE tbvhi_f4 tbvhi_gaps_head_on(const tbvhi_four_triangles *a, const tbvhi_four_triangles *b) {
    tbvhi_f4 from[3], to[3], directions[3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        from[axis] = tbvhi_f4_add(a->box[axis].lo, a->box[axis].hi);
        to[axis] = tbvhi_f4_add(b->box[axis].lo, b->box[axis].hi);
    }
    (void)tbvhi_directions(from, to, directions);
    return tbvhi_f4_sub(tbvhi_span_along(b, directions).lo, tbvhi_span_along(a, directions).hi);
}

#endif
