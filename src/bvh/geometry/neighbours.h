/* ---- Ruling out neighbours within one mesh ----
 *
 * No gap separates triangles that share a vertex, and they are most of the pairs in a mesh. Seen along an axis, though,
 * the first lies in a strip between any of its edges and the opposite vertex. If the second is surely on one side of
 * that strip, except for vertices of both that are on its border there, the two have nothing else in common.
 *
 * This uses the floats of the mesh itself, so that shared vertices are equal and errors follow the triangles' sizes. */
#ifndef TBVHI_GEOMETRY_NEIGHBOURS_H
#define TBVHI_GEOMETRY_NEIGHBOURS_H

#include "../../format.h"
#include "../base/platform.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../tree/triangle_slots.h"
#include "placed_leaf.h"

/* Bounds on twice the area from one point to the next and on to a third, which is positive if that is to the left. */
TBVHI_INLINE tbvhi_bounds tbvhi_area_bounds(const tbvhi_f4 from[2], const tbvhi_f4 to[2], const tbvhi_f4 point[2]) {
    const tbvhi_f4 plus = tbvhi_f4_mul(tbvhi_f4_sub(to[0], from[0]), tbvhi_f4_sub(point[1], from[1]));
    const tbvhi_f4 minus = tbvhi_f4_mul(tbvhi_f4_sub(to[1], from[1]), tbvhi_f4_sub(point[0], from[0]));
    const tbvhi_f4 size = tbvhi_f4_add(tbvhi_f4_abs(plus), tbvhi_f4_abs(minus)), area = tbvhi_f4_sub(plus, minus);
    const tbvhi_f4 error = tbvhi_f4_mad(size, tbvhi_f4_splat(TBVHI_PAD), tbvhi_f4_splat(FLT_MIN));
    return tbvhi_bounds_make(tbvhi_f4_sub(area, error), tbvhi_f4_add(area, error));
}

TBVHI_INLINE unsigned tbvhi_equal_points(const tbvhi_f4 a[3], const tbvhi_f4 b[3]) {
    tbvhi_f4 most = tbvhi_f4_abs(tbvhi_f4_sub(a[0], b[0]));
    most = tbvhi_f4_max(most,
                        tbvhi_f4_max(tbvhi_f4_abs(tbvhi_f4_sub(a[1], b[1])), tbvhi_f4_abs(tbvhi_f4_sub(a[2], b[2]))));
    return tbvhi_f4_less(tbvhi_f4_splat(0.0f), most) ^ TBVHI_LANES_XYZW;
}

/* A bit for each of four triangles, from `first` on, that shares at most a vertex or an edge with the one in `lane`.
 * A pair that is in any doubt gets no bit. */
TBVHI_NOINLINE unsigned tbvhi_mere_neighbours(const tbvhi_placed_leaf *leaf, size_t lane, tbvhi_triangles others,
                                              size_t first) {
    float normal[3];
    for (unsigned axis = 0; axis < 3; axis++)
        normal[axis] = tbvhi_f4_lane(tbvhi_splat_lane(&leaf->fours[lane / 4].normal[axis], lane % 4), 0);
    /* The axes are put in such an order that the triangle faces the last, and runs anticlockwise. */
    unsigned facing = fabsf(normal[1]) > fabsf(normal[0]);
    facing = fabsf(normal[2]) > fabsf(normal[facing]) ? 2 : facing;
    const unsigned turn = 1 + (normal[facing] < 0.0f), axes[3] = {(facing + turn) % 3, (facing + 2 * turn) % 3, facing};
    tbvhi_f4 corners[3][3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 9; i++)
        corners[i / 3][i % 3] = tbvhi_f4_splat(tbvhi_triangle_row(leaf->triangles, axes[i % 3], i / 3)[lane]);
    const tbvhi_f4 zero = tbvhi_f4_splat(0.0f);
    const tbvhi_bounds whole = tbvhi_area_bounds(corners[0], corners[1], corners[2]);
    unsigned before_edge[3], past_corner[3];
    for (unsigned i = 0; i < 3; i++) before_edge[i] = past_corner[i] = tbvhi_f4_less(zero, whole.lo);
    for (unsigned vertex = 0; vertex < 3; vertex++) {
        tbvhi_f4 point[3];
        unsigned shared[3];
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) point[i] = tbvhi_f4_load(tbvhi_triangle_row(others, axes[i], vertex) + first);
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) shared[i] = tbvhi_equal_points(point, corners[i]);
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            const unsigned from = (i + 1) % 3, to = (i + 2) % 3;
            const tbvhi_bounds area = tbvhi_area_bounds(corners[from], corners[to], point);
            before_edge[i] &= tbvhi_f4_less(area.hi, zero) | shared[from] | shared[to];
            past_corner[i] &= tbvhi_f4_less(whole.hi, area.lo) | shared[i];
        }
    }
    return before_edge[0] | before_edge[1] | before_edge[2] | past_corner[0] | past_corner[1] | past_corner[2];
}

#endif
