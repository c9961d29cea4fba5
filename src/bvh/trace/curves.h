/* ---- Testing a leaf of segments against a ray ----
 *
 * Floats rule out the segments whose axes pass the ray at more than their larger radius. segment.h decides the rest. */
#ifndef TBVHI_TRACE_CURVES_H
#define TBVHI_TRACE_CURVES_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../tree/indexed_slots.h"
#include "../tree/node.h"
#include "segment.h"

/* No rough coordinate in the ray's space is off by more than this share of its point's distance from the origin. */
#define TBVHI_ROUGH_ERROR (16.0f * TBVHI_ROUNDING)
/* Below this distance, squares underflow. */
#define TBVHI_LEAST_REACH 1e-18f

/* Returns a bit for each segment of a leaf that the ray may hit before `t`. */
typedef unsigned tbvhi_curve_test(const tbvhi_curve_walk *walk, const tbvhi_segment *segments, uint32_t count, float t);

/* Takes four vertices, and leaves their x, y and z in the ray's space and their radii. */
TBVHI_INLINE void tbvhi_four_from_ray(const tbvhi_curve_walk *walk, tbvhi_f4 four[4]) {
    tbvhi_f4 apart[3];
    tbvhi_f4_transpose(four);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++)
        apart[axis] = tbvhi_f4_rounded(tbvhi_f4_sub(four[axis], tbvhi_f4_splat(walk->ray->origin[axis])));
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const float *axis = walk->space.rough_axes[i];
        four[i] = tbvhi_f4_add(tbvhi_f4_add(tbvhi_f4_scale(apart[0], axis[0]), tbvhi_f4_scale(apart[1], axis[1])),
                               tbvhi_f4_scale(apart[2], axis[2]));
    }
}

TBVHI_INLINE tbvhi_f4 tbvhi_f4_dot2(tbvhi_f4 ax, tbvhi_f4 ay, tbvhi_f4 bx, tbvhi_f4 by) {
    return tbvhi_f4_add(tbvhi_f4_mul(ax, bx), tbvhi_f4_mul(ay, by));
}

TBVHI_STEP unsigned tbvhi_test_segments(const tbvhi_curve_walk *walk, const tbvhi_segment *segments, uint32_t count,
                                        float t) {
    unsigned missed = 0;
    for (uint32_t first = 0; first < count; first += 4) {
        tbvhi_f4 a[4], b[4], size = tbvhi_f4_splat(0.0f);
        TBVHI_UNROLL
        for (uint32_t i = 0; i < 4; i++) {
            const tbvhi_segment *segment = &segments[tbvhi_minu(first + i, count - 1)];
            a[i] = tbvhi_vertex_at(&walk->vertices, segment->vertex);
            b[i] = tbvhi_vertex_at(&walk->vertices, tbvhi_last_vertex(segment));
        }
        tbvhi_four_from_ray(walk, a);
        tbvhi_four_from_ray(walk, b);
        TBVHI_UNROLL
        for (unsigned i = 0; i < 4; i++)
            size = tbvhi_f4_add(size, tbvhi_f4_max(tbvhi_f4_abs(a[i]), tbvhi_f4_abs(b[i])));
        const tbvhi_f4 dx = tbvhi_f4_sub(b[0], a[0]), dy = tbvhi_f4_sub(b[1], a[1]);
        const tbvhi_f4 length2 = tbvhi_f4_add(tbvhi_f4_dot2(dx, dy, dx, dy), tbvhi_f4_splat(FLT_MIN));
        const tbvhi_f4 back = tbvhi_f4_clamp(tbvhi_f4_div(tbvhi_f4_dot2(a[0], a[1], dx, dy), length2), -1.0f, 0.0f);
        const tbvhi_f4 x = tbvhi_f4_sub(a[0], tbvhi_f4_mul(back, dx)), y = tbvhi_f4_sub(a[1], tbvhi_f4_mul(back, dy));
        const tbvhi_f4 reach =
            tbvhi_f4_add(tbvhi_f4_max(a[3], b[3]),
                         tbvhi_f4_add(tbvhi_f4_scale(size, TBVHI_ROUGH_ERROR), tbvhi_f4_splat(TBVHI_LEAST_REACH)));
        const unsigned beside = tbvhi_f4_less(tbvhi_f4_mul(reach, reach), tbvhi_f4_dot2(x, y, x, y));
        const unsigned beyond =
            tbvhi_f4_less(tbvhi_f4_splat(t * walk->space.depth_per_t), tbvhi_f4_sub(tbvhi_f4_min(a[2], b[2]), reach));
        missed |= ((beside | beyond) & tbvhi_f4_less(size, tbvhi_f4_splat(1.0f / TBVHI_LEAST_REACH))) << first;
    }
    return ((1u << count) - 1) & ~missed;
}

TBVHI_INLINE bool tbvhi_trace_segments(const tbvhi_curve_walk *walk, uint32_t link, bool any_hit, tbvh_hit *hit,
                                       tbvhi_curve_test *test) {
    const tbvhi_segment *segments = tbvhi_segments(walk->bvh, link);
    bool closer = false;
    for (unsigned bits = test(walk, segments, tbvhi_leaf_count(link), hit->t); bits && !(any_hit && closer);
         bits &= bits - 1)
        closer |= tbvhi_offer_segment(walk, &segments[tbvhi_lowest_bit(bits)], hit);
    return closer;
}

#endif
