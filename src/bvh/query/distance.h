/* ---- Distances from a point, for closest points and for spheres ---- */
#ifndef TBVHI_QUERY_DISTANCE_H
#define TBVHI_QUERY_DISTANCE_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/vector3.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../tree/node.h"
#include "../tree/triangle_slots.h"

static bool tbvhi_sphere_is_usable(const tbvh_sphere *sphere) {
    return tbvhi_all_finite(sphere->center, 3) && !tbvhi_is_nan(sphere->radius) && sphere->radius >= 0.0f;
}

/* The point of a triangle nearest to `from`, as u and v; returns the squared distance. The edges are tried whenever the
 * foot of the perpendicular is not certainly inside, which also serves for slivers. */
static double tbvhi_nearest_on_triangle(double vertices[3][3], const double from[3], double *u, double *v) {
    double edges[3][3], to_point[3][3], normal[3], weights[3], across[3];
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_subtract(vertices[(i + 1) % 3], vertices[i], edges[i]);
        tbvhi_subtract(from, vertices[i], to_point[i]);
    }
    tbvhi_cross(edges[0], edges[1], normal);
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_cross(edges[i], to_point[i], across);
        weights[i] = tbvhi_dot(across, normal); /* of the vertex opposite edge i */
    }
    if (weights[0] > 0 && weights[1] > 0 && weights[2] > 0) {
        const double height = tbvhi_dot(to_point[0], normal), sum = weights[0] + weights[1] + weights[2];
        *u = weights[2] / sum;
        *v = weights[0] / sum;
        return height * height / tbvhi_dot(normal, normal);
    }
    double best = DBL_MAX;
    *u = *v = 0;
    for (unsigned i = 0; i < 3; i++) {
        if (weights[i] > 0) continue;
        const double along = tbvhi_dot(to_point[i], edges[i]), length = tbvhi_dot(edges[i], edges[i]);
        const double share = along <= 0 ? 0 : along >= length ? 1 : along / length;
        for (unsigned axis = 0; axis < 3; axis++) across[axis] = to_point[i][axis] - share * edges[i][axis];
        const double squared = tbvhi_dot(across, across);
        if (!(squared < best)) continue;
        best = squared;
        *u = i == 0 ? share : i == 1 ? 1 - share : 0;
        *v = i == 0 ? 0 : i == 1 ? share : 1 - share;
    }
    return best;
}

/* Adds one axis to the squared distances from a point to four boxes. */
TBVHI_INLINE tbvhi_f4 tbvhi_add_squared_gap(tbvhi_f4 sum, tbvhi_f4 lo, tbvhi_f4 hi, float center) {
    const tbvhi_f4 at = tbvhi_f4_splat(center);
    const tbvhi_f4 gap = tbvhi_f4_max(tbvhi_f4_max(tbvhi_f4_sub(lo, at), tbvhi_f4_sub(at, hi)), tbvhi_f4_splat(0.0f));
    return tbvhi_f4_add(sum, tbvhi_f4_mul(gap, gap));
}

/* Returns a bit for each child whose squared distance is within `limit`. Those distances become the keys. */
TBVHI_INLINE unsigned tbvhi_boxes_within(const tbvhi_node *node, const float center[3], float limit, uint32_t *keys) {
    unsigned beyond = 0;
    TBVHI_UNROLL
    for (unsigned first = 0; first < TBVHI_MAX_WIDTH; first += 4) {
        tbvhi_f4 squared = tbvhi_f4_splat(0.0f);
        TBVHI_UNROLL
        for (size_t axis = 0; axis < 3; axis++)
            squared = tbvhi_add_squared_gap(squared, tbvhi_f4_load(&node->planes[2 * axis][first]),
                                            tbvhi_f4_load(&node->planes[2 * axis + 1][first]), center[axis]);
        tbvhi_f4_store(keys + first, squared);
        beyond |= tbvhi_f4_less(tbvhi_f4_splat(limit), squared) << first;
    }
    return beyond ^ TBVHI_ALL_CHILDREN;
}

/* The squared distances to the boxes of a leaf's triangles. */
TBVHI_INLINE void tbvhi_triangle_gaps(tbvhi_triangles leaf, const float center[3], float *gaps) {
    for (unsigned first = 0; first < leaf.count; first += 4) {
        tbvhi_f4 squared = tbvhi_f4_splat(0.0f);
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            const tbvhi_f4 corners[3] = {tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 0) + first),
                                         tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 1) + first),
                                         tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 2) + first)};
            const tbvhi_bounds span = tbvhi_triangle_bounds(corners);
            squared = tbvhi_add_squared_gap(squared, span.lo, span.hi, center[axis]);
        }
        tbvhi_f4_store(gaps + first, squared);
    }
}

#endif
