/* ---- Lower bounds on the distance from a point to a tree's boxes ----
 *
 * From afar, all the boxes have much the same distance, and floats cannot tell them apart. So a box is measured from
 * the anchor, which is the point of the tree's bounds that is nearest to the query's centre. Its key is its squared
 * distance in the world, less the anchor's. While the tree's axes are at right angles in the world, whatever their
 * scales, that is the sum over the axes of gap * (weight * gap + slope). Under a shear they are not. Each box is then
 * bounded in the world, and measured as the boxes of the top level are.
 *
 * A key in the root's tree is called an excess. It serves to carry a limit from one tree to the next. */
#ifndef TBVHI_CORE_GAUGE_CL
#define TBVHI_CORE_GAUGE_CL

#include "../../format.h"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "vectors.cl"
#include "wide.cl"

/* The error of a length, as a share of itself. Division and roots may each be off by several roundings. */
#define TBVHI_LENGTH_ERROR 0x1p-19f

/* This is more than a key loses when its products underflow. */
#define TBVHI_LEAST_LIMIT 0x1p-122f

typedef struct tbvhi_gauge {
    float3 center; /* in the world */
    float3 anchor, weight, slope;
    float3 rows[3]; /* the transform, without its translation */
    float3 away;    /* from the centre to the anchor, in the world */
    float3 shift;   /* from the root's anchor to this one, in the world */
    float excess;   /* an upper bound on the anchor's excess */
    float lift;     /* the most by which a key can exceed the true value */
    bool sheared;
} tbvhi_gauge;

TBVHI_INLINE float3 tbvhi_times(const float3 rows[3], float3 v) {
    return (float3)(tbvhi_dot(rows[0], v), tbvhi_dot(rows[1], v), tbvhi_dot(rows[2], v));
}

/* A vector of the tree, in the world. */
TBVHI_INLINE float3 tbvhi_world_step(const tbvhi_gauge *gauge, float3 step) {
    return TBVH_INSTANCES ? tbvhi_times(gauge->rows, step) : step;
}

/* The half sizes of the box in the world around a box of the tree. */
TBVHI_INLINE float3 tbvhi_world_size(const tbvhi_gauge *gauge, float3 size) {
    const float3 rows[3] = {fabs(gauge->rows[0]), fabs(gauge->rows[1]), fabs(gauge->rows[2])};
    return TBVH_INSTANCES ? tbvhi_times(rows, size) : size;
}

/* From a point of the tree to the centre, in the world. */
TBVHI_INLINE float3 tbvhi_to_center(const tbvhi_gauge *gauge, float3 position) {
    return TBVH_INSTANCES ? tbvhi_world_step(gauge, gauge->anchor - position) - gauge->away : gauge->center - position;
}

/* The key for these gaps between a box and the anchor. fmax also turns a NaN into 0. */
TBVHI_INLINE float tbvhi_key_of_gaps(const tbvhi_gauge *gauge, float3 gaps) {
    gaps = fmax(gaps, 0.0f);
    if (!TBVH_INSTANCES) return tbvhi_dot(gaps, tbvhi_mad(tbvhi_splat(2.0f), fabs(gauge->away), gaps));
    return fmax(tbvhi_dot(gaps, tbvhi_mad(gaps, gauge->weight, gauge->slope)), 0.0f);
}

/* The key of a box whose middle is given from the anchor. It is widened a little, for the rounding of that middle. */
TBVHI_INLINE float tbvhi_key_of_centered(const tbvhi_gauge *gauge, float3 middle, float3 half_size) {
    if (TBVH_INSTANCES && gauge->sheared) {
        half_size = tbvhi_world_size(gauge, tbvhi_mad(fabs(middle), tbvhi_splat(TBVHI_KEY_ERROR), half_size));
        half_size = tbvhi_mad(fabs(gauge->shift), tbvhi_splat(TBVHI_KEY_ERROR), half_size);
        middle = tbvhi_world_step(gauge, middle) + gauge->shift;
    }
    return tbvhi_key_of_gaps(gauge, tbvhi_mad(half_size, tbvhi_splat(-1.0f - TBVHI_LENGTH_ERROR), fabs(middle)));
}

/* The key of a box whose corners are given from the anchor. */
TBVHI_INLINE float tbvhi_key_of_corners(const tbvhi_gauge *gauge, float3 lo, float3 hi) {
    if (TBVH_INSTANCES && gauge->sheared) return tbvhi_key_of_centered(gauge, 0.5f * (lo + hi), 0.5f * (hi - lo));
    return tbvhi_key_of_gaps(gauge, fmax(lo, -hi));
}

/* An upper bound on a point's squared distance, less the anchor's. The point is `step` from the anchor, and `terms` is
 * the sum of the magnitudes that were added to find that. */
TBVHI_INLINE float tbvhi_rise_to(const tbvhi_gauge *gauge, float3 step, float3 terms) {
    const float3 error = TBVHI_KEY_ERROR * tbvhi_world_size(gauge, terms);
    step = tbvhi_world_step(gauge, step);
    return tbvhi_dot(step, tbvhi_mad(tbvhi_splat(2.0f), gauge->away, step)) +
           tbvhi_dot(error, tbvhi_mad(tbvhi_splat(2.0f), fabs(step) + fabs(gauge->away), error));
}

/* A limit as an integer. It is never negative, as a pop would then run off the stack, and a NaN becomes infinity. */
TBVHI_INLINE int tbvhi_limit_of(float key) {
    const float limit = tbvhi_mad(key, 1.0f + TBVHI_KEY_ERROR, TBVHI_LEAST_LIMIT);
    if (limit < TBVHI_LEAST_LIMIT) return as_int(TBVHI_LEAST_LIMIT);
    return (int)(min(as_uint(limit), TBVHI_EXPONENT_MASK));
}

/* Loads a box that is stored as six floats. */
TBVHI_INLINE void tbvhi_load_box(tbvhi_quads quads, float3 *lo, float3 *hi) {
    const uint4 first = tbvhi_load(quads), second = tbvhi_load(quads + 1);
    *lo = as_float3(first.xyz);
    *hi = as_float3((uint3)(first.w, second.x, second.y));
}

TBVHI_INLINE float3 tbvhi_clamp_to_box(tbvhi_quads box, float3 position) {
    float3 lo, hi;
    tbvhi_load_box(box, &lo, &hi);
    return fmin(fmax(position, lo), hi);
}

TBVHI_INLINE void tbvhi_gauge_root(tbvhi_gauge *gauge, tbvhi_quads header, float3 center) {
    gauge->center = center;
    gauge->anchor = tbvhi_clamp_to_box(header + TBVHI_HEADER_BOUNDS_QUAD, center);
    gauge->away = gauge->anchor - center;
    gauge->weight = tbvhi_splat(1.0f);
    gauge->slope = 2.0f * fabs(gauge->away);
    gauge->rows[0] = (float3)(1.0f, 0.0f, 0.0f);
    gauge->rows[1] = (float3)(0.0f, 1.0f, 0.0f);
    gauge->rows[2] = (float3)(0.0f, 0.0f, 1.0f);
    gauge->shift = tbvhi_splat(0.0f);
    gauge->excess = gauge->lift = 0.0f;
    gauge->sheared = false;
}

/* Finds weights such that a step's squared length in the world is at least the weighted sum of its squares in the tree.
 * Each is its axis's squared scale, less a share for the cosines between the axes (Gershgorin). False under a shear. */
TBVHI_INLINE bool tbvhi_weigh_axes(const float3 rows[3], float3 *weights) {
    const float3 squares = tbvhi_mad(rows[0], rows[0], tbvhi_mad(rows[1], rows[1], rows[2] * rows[2]));
    const float3 products = tbvhi_mad(rows[0], rows[0].yzx, tbvhi_mad(rows[1], rows[1].yzx, rows[2] * rows[2].yzx));
    const float3 cosines = fabs(products) * rsqrt(squares * squares.yzx);
    const float skew = cosines.x + cosines.y + cosines.z + 2.0f * TBVHI_KEY_ERROR;
    *weights = squares * (1.0f - skew);
    return skew < TBVHI_MAX_SKEW && -tbvhi_largest(-squares) > 1.0f / TBVHI_MAX_WEIGHT &&
           tbvhi_largest(squares) < TBVHI_MAX_WEIGHT;
}

/* The least that the distance rises with a step along one axis, from an anchor between lo and hi. */
TBVHI_INLINE float tbvhi_least_rise(float rise, float anchor, float lo, float hi) {
    const bool only_uphill = rise > 0.0f ? anchor <= lo : anchor >= hi;
    return only_uphill ? fabs(rise) : -fabs(rise);
}

/* Turns the root's gauge into that of an instance with this transform, whose tree has this header and sees the centre
 * at `local_center`. Returns what must be added to an excess to make it a key. */
TBVHI_INLINE float tbvhi_gauge_instance(tbvhi_gauge *gauge, const float4 rows[3], tbvhi_quads header,
                                        float3 local_center) {
    float3 lo, hi, weights;
    tbvhi_load_box(header + TBVHI_HEADER_BOUNDS_QUAD, &lo, &hi);
    const float3 anchor = fmin(fmax(local_center, lo), hi);
    const tbvhi_wide placed = tbvhi_wide_transform(rows, tbvhi_widen(anchor));
    const float3 shift = (placed.high - gauge->anchor) + placed.low, away = (placed.high - gauge->center) + placed.low;
    const float excess = tbvhi_dot(shift, tbvhi_mad(tbvhi_splat(2.0f), gauge->away, shift));
    const float error = TBVHI_KEY_ERROR * tbvhi_dot(fabs(shift), fabs(shift) + gauge->slope);
    gauge->anchor = anchor;
    gauge->away = away;
    gauge->shift = shift;
    gauge->rows[0] = rows[0].xyz;
    gauge->rows[1] = rows[1].xyz;
    gauge->rows[2] = rows[2].xyz;
    gauge->excess = gauge->lift = excess + error;
    gauge->sheared = !tbvhi_weigh_axes(gauge->rows, &weights);
    if (gauge->sheared) return 0.0f;

    /* Rounding leaves the anchor a little beside the nearest point, so a step may also lead downhill. */
    const float3 x = rows[0].xyz * away.x, y = rows[1].xyz * away.y, z = rows[2].xyz * away.z, rise = x + y + z;
    const float3 least =
        (float3)(tbvhi_least_rise(rise.x, anchor.x, lo.x, hi.x), tbvhi_least_rise(rise.y, anchor.y, lo.y, hi.y),
                 tbvhi_least_rise(rise.z, anchor.z, lo.z, hi.z)) -
        TBVHI_KEY_ERROR * (fabs(x) + fabs(y) + fabs(z));
    const float3 downhill = fmin(least, 0.0f);
    gauge->weight = weights;
    gauge->slope = 2.0f * fmin(least, FLT_MAX / 2.0f);
    gauge->lift = tbvhi_dot(downhill, downhill / weights);
    return gauge->lift + (error - excess);
}

#endif
