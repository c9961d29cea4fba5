/* ---- The box test for far rays, and for rays that start behind their origin ----
 *
 * Far from 0, one rounding of the origin is as large as the boxes. And from far away, so is one rounding of the
 * distance. So such a ray measures each plane from an anchor: the point where it starts, or where it enters
 * the tree's bounds. It meets a plane at
 *
 *     s = (plane * TBVHI_ANCHOR_SCALE - anchor + offset) * scale
 *
 * where the offset is what rounding took from the anchor, give or take a slack. That takes two more operations a plane.
 *
 * A whole line through a wide tree would have its anchor far from the origin, around which the detail is likely to be.
 * It is anchored at the origin instead, and walks the tree twice: first backward, and then forward. */
#ifndef TBVHI_TRACE_ANCHOR_H
#define TBVHI_TRACE_ANCHOR_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "ray.h"

/* How t becomes s, which is t * unit - shift. `size` is the longest side of the tree, in the units of s. */
typedef struct tbvhi_anchored_range {
    double unit, shift, size;
} tbvhi_anchored_range;

/* This share of the coordinates, 2^-40, covers the rounding of the offset and of the doubles that it comes from. */
#define TBVHI_ANCHOR_SLACK (1.0 / 1099511627776.0)

/* No two points are farther apart than this, in the units of s. */
#define TBVHI_FARTHEST_ANCHORED (4.0 * FLT_MAX * TBVHI_ANCHOR_SCALE)

/* An end of the ray in s, moved by its slack to the given `side`, which is 1 or -1. Most of TBVHI_END_SLACK is for
 * triangles that are larger than their distance, so a tree that is far away needs less. */
TBVHI_INLINE float tbvhi_anchored_end(const tbvhi_anchored_range *range, float t, double side) {
    const double unlimited = t * range->unit;
    const double along =
        fabs(unlimited) < TBVHI_FARTHEST_ANCHORED ? unlimited : copysign(TBVHI_FARTHEST_ANCHORED, unlimited);
    const double nearby = fabs(along) < range->size ? fabs(along) : range->size;
    return (float)(along - range->shift + side * (fabs(along) * TBVHI_PAD + nearby * TBVHI_END_SLACK + FLT_MIN));
}

/* Limits the box test to the part of the ray between tmin and t. False if none of that is on this walk. */
TBVHI_INLINE bool tbvhi_limit_anchored(tbvhi_slabs *slabs, const tbvhi_anchored_range *range, float tmin, float t) {
    const bool backward = range->unit < 0;
    slabs->from = tbvhi_maxf(tbvhi_anchored_end(range, backward ? t : tmin, -1), 0.0f);
    slabs->to = tbvhi_anchored_end(range, backward ? tmin : t, 1);
    return slabs->from <= slabs->to;
}

/* Clamps t to the part of the ray that is within the tree's bounds. The main axis comes last, so that even a ray that
 * misses them ends up level with the tree. */
TBVHI_INLINE double tbvhi_level_with(const tbvh_box *bounds, const tbvh_ray *ray, double t) {
    uint32_t axes[3];
    tbvhi_set_axes(axes, tbvhi_main_axis(ray->dir));
    for (unsigned i = 0; i < 3; i++) {
        const uint32_t axis = axes[i];
        if (ray->dir[axis] == 0.0f) continue;
        const double per_length = 1.0 / ray->dir[axis];
        const double a = ((double)bounds->lo[axis] - ray->origin[axis]) * per_length,
                     b = ((double)bounds->hi[axis] - ray->origin[axis]) * per_length;
        const double first = a < b ? a : b, last = a < b ? b : a;
        t = t < first ? first : t > last ? last : t;
    }
    return t;
}

/* The t of a ray's anchor, and the way that it walks from there first: 1 for forward, and -1 for backward. */
typedef struct tbvhi_route {
    double anchor;
    int first_way;
} tbvhi_route;

TBVHI_INLINE tbvhi_route tbvhi_one_way(double anchor) {
    const tbvhi_route route = {anchor, 1};
    return route;
}

/* The anchor comes before tmin by the slack of the ray's ends. */
TBVHI_INLINE tbvhi_route tbvhi_plan_route(const tbvh_box *bounds, const tbvh_ray *ray, float near_limit) {
    const double start =
        tbvhi_level_with(bounds, ray, ray->tmin * (ray->tmin < 0.0f ? 1.0 + TBVHI_END_SLACK : 1.0 - TBVHI_END_SLACK));
    if (ray->tmin >= 0.0f) return tbvhi_one_way(start);
    const tbvhi_route both_ways = {tbvhi_level_with(bounds, ray, 0), -1};
    const double behind = (both_ways.anchor - start) * tbvhi_float(tbvhi_largest_magnitude_bits(ray->dir));
    return behind <= near_limit ? tbvhi_one_way(start) : both_ways;
}

/* Anchors a usable ray at its point with t = `moved`, to walk one way from there. */
TBVHI_INLINE void tbvhi_anchor_ray(const tbvh_ray *ray, double moved, float way, const tbvh_box *bounds,
                                   tbvhi_slabs *slabs, tbvhi_anchored_range *range) {
    const float dir[3] = {way * ray->dir[0], way * ray->dir[1], way * ray->dir[2]};
    double size = 0;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const double step = moved * ray->dir[axis], side = (double)bounds->hi[axis] - bounds->lo[axis];
        const double anchor = (ray->origin[axis] + step) * TBVHI_ANCHOR_SCALE;
        const double slack =
            copysign((fabsf(ray->origin[axis]) + fabs(step)) * TBVHI_ANCHOR_SLACK + FLT_MIN, dir[axis]);
        slabs->anchor[axis] = tbvhi_rounded((float)anchor);
        slabs->near_offset[axis] = (float)(slabs->anchor[axis] - anchor - slack);
        slabs->far_offset[axis] = (float)(slabs->anchor[axis] - anchor + slack);
        slabs->scale[axis] = copysignf(slabs->scale[axis], dir[axis]);
        size = side > size ? side : size;
    }
    tbvhi_set_rows(slabs, dir);
    slabs->is_anchored = true;
    range->unit = (double)way * slabs->unit * TBVHI_ANCHOR_SCALE;
    range->shift = moved * range->unit;
    range->size = size * TBVHI_ANCHOR_SCALE;
}

#endif
