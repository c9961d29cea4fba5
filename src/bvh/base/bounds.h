/* ---- Axis-aligned boxes. Their w lanes mean nothing. ---- */
#ifndef TBVHI_BASE_BOUNDS_H
#define TBVHI_BASE_BOUNDS_H

#include "../api.h"
#include "../../format.h"
#include "../../building.h"
#include "platform.h"
#include "scalar.h"
#include "simd4.h"

typedef struct tbvhi_bounds {
    tbvhi_f4 lo, hi;
} tbvhi_bounds;

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_make(tbvhi_f4 lo, tbvhi_f4 hi) {
    const tbvhi_bounds bounds = {lo, hi};
    return bounds;
}

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_empty(void) {
    return tbvhi_bounds_make(tbvhi_f4_splat(FLT_MAX), tbvhi_f4_splat(-FLT_MAX));
}

TBVHI_INLINE bool tbvhi_bounds_is_empty(tbvhi_bounds a) { return (tbvhi_f4_less(a.hi, a.lo) & TBVHI_LANES_XYZ) != 0; }

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_union(tbvhi_bounds a, tbvhi_bounds b) {
    return tbvhi_bounds_make(tbvhi_f4_min(a.lo, b.lo), tbvhi_f4_max(a.hi, b.hi));
}

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_grow(tbvhi_bounds a, tbvhi_f4 point) {
    return tbvhi_bounds_union(a, tbvhi_bounds_make(point, point));
}

TBVHI_INLINE tbvhi_bounds tbvhi_triangle_bounds(const tbvhi_f4 vertices[3]) {
    return tbvhi_bounds_grow(tbvhi_bounds_grow(tbvhi_bounds_make(vertices[0], vertices[0]), vertices[1]), vertices[2]);
}

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_intersection(tbvhi_bounds a, tbvhi_bounds b) {
    return tbvhi_bounds_make(tbvhi_f4_max(a.lo, b.lo), tbvhi_f4_min(a.hi, b.hi));
}

TBVHI_INLINE tbvhi_f4 tbvhi_bounds_size(tbvhi_bounds a) {
    return tbvhi_f4_clamp(tbvhi_f4_sub(a.hi, a.lo), 0.0f, FLT_MAX);
}

/* The areas of the three faces that meet at a corner. */
TBVHI_INLINE tbvhi_f4 tbvhi_bounds_faces(tbvhi_bounds a) {
    const tbvhi_f4 size = tbvhi_f4_xyz0(tbvhi_bounds_size(a));
    return tbvhi_f4_mul(size, tbvhi_f4_yzxw(size));
}

TBVHI_INLINE float tbvhi_sum_faces(tbvhi_f4 faces) {
    return tbvhi_minf(tbvhi_f4_lane(faces, 0) + tbvhi_f4_lane(faces, 1) + tbvhi_f4_lane(faces, 2), TBVHI_MAX_AREA);
}

/* Half the surface area. */
TBVHI_INLINE float tbvhi_bounds_area(tbvhi_bounds a) { return tbvhi_sum_faces(tbvhi_bounds_faces(a)); }

/* Half the surface area in double precision, which needs no cap. The statistics use it. */
TBVHI_INLINE double tbvhi_bounds_double_area(tbvhi_bounds a) {
    float size[4];
    tbvhi_f4_store(size, tbvhi_bounds_size(a));
    return ((double)size[0] + size[1]) * size[2] + (double)size[0] * size[1];
}

/* The builders' centroid is the centre divided by two, so that the difference of two centroids cannot overflow. An
 * empty box has its centroid at 0. */
TBVHI_INLINE tbvhi_f4 tbvhi_bounds_centroid(tbvhi_bounds a) {
    return tbvhi_f4_rounded(tbvhi_f4_add(tbvhi_f4_rounded(tbvhi_f4_scale(a.lo, 0.25f)), tbvhi_f4_scale(a.hi, 0.25f)));
}

/* The largest coordinate on each axis, without its sign. */
TBVHI_INLINE tbvhi_f4 tbvhi_bounds_reach(tbvhi_bounds a) {
    return tbvhi_f4_max(tbvhi_f4_abs(a.lo), tbvhi_f4_abs(a.hi));
}

/* The largest of those, in the x, y and z lanes. */
TBVHI_INLINE tbvhi_f4 tbvhi_bounds_magnitude(tbvhi_bounds a) { return tbvhi_f4_largest(tbvhi_bounds_reach(a)); }

/* How far each plane of a primitive's box is moved outward, in the x, y and z lanes. The queries here need only a box
 * that holds its primitive. The padding is for triangle tests that round, as in shaders and earlier versions: they move
 * a triangle by a few roundings of its longest side. Far from 0, the padding is too small to change a float. What is
 * lost then is at most one rounding of the plane itself, which the layouts for devices add on that axis alone.
 *
 * The padding is never 0, so no plane is -0. A minimum of 0 and -0 would depend on the order of its operands, and so on
 * how threads shared the work. */
TBVHI_INLINE tbvhi_f4 tbvhi_bounds_padding(tbvhi_bounds a) {
    const tbvhi_f4 by_place = tbvhi_f4_scale(tbvhi_bounds_magnitude(a), TBVHI_PAD);
    const tbvhi_f4 by_size = tbvhi_f4_scale(tbvhi_f4_largest(tbvhi_f4_sub(a.hi, a.lo)), TBVHI_MOST_PADDING);
    return tbvhi_f4_max(tbvhi_f4_min(by_place, by_size), tbvhi_f4_splat(FLT_MIN));
}

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_widen(tbvhi_bounds a, tbvhi_f4 by) {
    return tbvhi_bounds_make(tbvhi_f4_max(tbvhi_f4_sub(a.lo, by), tbvhi_f4_splat(-FLT_MAX)),
                             tbvhi_f4_min(tbvhi_f4_add(a.hi, by), tbvhi_f4_splat(FLT_MAX)));
}

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_padded(tbvhi_bounds a) { return tbvhi_bounds_widen(a, tbvhi_bounds_padding(a)); }

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_from_box(const tbvh_box *box) {
    return tbvhi_bounds_make(tbvhi_f4_load3(box->lo), tbvhi_f4_load3(box->hi));
}

TBVHI_INLINE tbvh_box tbvhi_bounds_to_box(tbvhi_bounds a) {
    tbvh_box box;
    memcpy(box.lo, &a.lo, sizeof box.lo);
    memcpy(box.hi, &a.hi, sizeof box.hi);
    return box;
}

/* Whether a box from the caller is finite and not inverted. */
static bool tbvhi_box_is_usable(const tbvh_box *box) {
    return tbvhi_all_finite(box->lo, 3) && tbvhi_all_finite(box->hi, 3) &&
           !tbvhi_bounds_is_empty(tbvhi_bounds_from_box(box));
}

#endif
