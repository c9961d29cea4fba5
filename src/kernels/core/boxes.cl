/* ---- Box tests ----
 *
 * A test gives each child a key, and the child with the lowest is visited first. The key is the bits of the box's
 * distance. For any hit it is negated, so that the farthest comes first: most such rays start on a surface, whose own
 * boxes are the nearest and the least likely to block them. */
#ifndef TBVHI_CORE_BOXES_CL
#define TBVHI_CORE_BOXES_CL

#include "../../format.h"
#include "../constants.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/instructions.cl"
#include "vectors.cl"
#include "rules.cl"
#include "motion.cl"
#include "gauge.cl"

/* The key that comes after all others. */
#define TBVHI_MISSED INT_MAX

/* A ray or a point, prepared for the box test. `limit` is the key beyond which nothing can win.
 *
 * A ray meets a plane at plane * scale + offset, in a parameter that is 0 a little before tmin. Each slab ends `slack`
 * floats later, which covers the rounding errors that grow along the ray. The boxes' padding covers the rest. A point
 * has only the limit and the gauge, which gives the keys. */
typedef struct tbvhi_box_test {
    float3 origin, scale, offset;
    uint slack;
    int limit;
    tbvhi_gauge gauge;
    tbvhi_moment moment; /* among the key frames of the tree that the walk is in */
} tbvhi_box_test;

/* The boxes allow for one rounding of the origin's coordinates, which a fused multiply-add keeps to. Without one, the
 * origin is not part of the offset, and is taken from each plane first. */
TBVHI_INLINE float3 tbvhi_ray_planes(const tbvhi_box_test *box_test, float3 planes) {
    return TBVH_USE_FMA ? planes : planes - box_test->origin;
}

/* A ray often starts in two boxes at once, or enters them together. So its key also has this share of the distance at
 * which it leaves, except where a hit culls the stack by its keys. */
#define TBVHI_EXIT_SHARE 0.25f
#define TBVHI_CULLS_BY_KEY(goal) (TBVH_LAYOUT == TBVH_LAYOUT_BVH4 && (goal) == TBVHI_CLOSEST_HIT)

/* Whether a ray is inside all three slabs at once. It compares the floats' bits as integers, whose minima and maxima
 * take three operands on recent GPUs. That order is wrong only among negative distances, where it errs towards a hit
 * and so loses no ray. */
TBVHI_INLINE bool tbvhi_clip(const tbvhi_box_test *box_test, float3 enters, float3 exits, const int goal, int *key) {
    const int enter = max(max(max(as_int(enters.x), as_int(enters.y)), as_int(enters.z)), 0);
    const int last = min(min(as_int(exits.x), as_int(exits.y)), as_int(exits.z));
    const int leave = min((int)((uint)last + box_test->slack), box_test->limit);
    int rank = enter;
    if (!TBVHI_CULLS_BY_KEY(goal)) rank = as_int(tbvhi_mad(as_float(leave), TBVHI_EXIT_SHARE, as_float(enter)));
    *key = goal == TBVHI_ANY_HIT ? (int)(0u - (uint)rank) : rank;
    return enter <= leave;
}

TBVHI_INLINE bool tbvhi_key_within(const tbvhi_box_test *box_test, float value, int *key) {
    *key = as_int(value);
    return *key <= box_test->limit;
}

/* A moving box's centre, size or origin. Unlike a vertex, it may be rounded in any way. */
TBVHI_INLINE float3 tbvhi_blend_box(const tbvhi_box_test *box_test, float3 earlier, uint3 later) {
    const float share = box_test->moment.share;
    return tbvhi_mad(as_float3(later), tbvhi_splat(share), earlier * (1.0f - share));
}

/* Tests a box of BVH2 or BVH4. An empty one has negative half sizes. */
TBVHI_INLINE bool tbvhi_test_centered(const tbvhi_box_test *box_test, float3 center, float3 half_size, const int goal,
                                      int *key) {
    if (goal == TBVHI_CLOSEST_POINT)
        return tbvhi_key_within(box_test,
                                tbvhi_key_of_centered(&box_test->gauge, center - box_test->gauge.anchor, half_size),
                                key) &&
               half_size.x >= 0.0f;
    center = tbvhi_ray_planes(box_test, center);
#if SIMD_AABBTEST
    const float3 middle = tbvhi_mad(center, box_test->scale, box_test->offset), rate = fabs(box_test->scale);
    return tbvhi_clip(box_test, tbvhi_mad(-half_size, rate, middle), tbvhi_mad(half_size, rate, middle), goal, key);
#else
    const float x = tbvhi_mad(center.x, box_test->scale.x, box_test->offset.x), x_rate = fabs(box_test->scale.x);
    const float y = tbvhi_mad(center.y, box_test->scale.y, box_test->offset.y), y_rate = fabs(box_test->scale.y);
    const float z = tbvhi_mad(center.z, box_test->scale.z, box_test->offset.z), z_rate = fabs(box_test->scale.z);
    return tbvhi_clip(box_test,
                      (float3)(tbvhi_mad(-half_size.x, x_rate, x), tbvhi_mad(-half_size.y, y_rate, y),
                               tbvhi_mad(-half_size.z, z_rate, z)),
                      (float3)(tbvhi_mad(half_size.x, x_rate, x), tbvhi_mad(half_size.y, y_rate, y),
                               tbvhi_mad(half_size.z, z_rate, z)),
                      goal, key);
#endif
}

/* A CWBVH node's grid. With a plane's biased byte, byte * step + base is where a ray meets that plane, or how far it
 * lies from a point's anchor. */
typedef struct tbvhi_grid {
    float3 step, near_base, far_base;
} tbvhi_grid;

TBVHI_INLINE tbvhi_grid tbvhi_enter_grid(const tbvhi_box_test *box_test, float3 origin, float3 cell, const int goal) {
    tbvhi_grid grid;
    if (goal == TBVHI_CLOSEST_POINT) {
        grid.step = cell;
        grid.near_base = grid.far_base = origin - box_test->gauge.anchor;
        return grid;
    }
    const float3 base = tbvhi_mad(tbvhi_ray_planes(box_test, origin), box_test->scale, box_test->offset);
    grid.step = cell * box_test->scale;
    grid.near_base = tbvhi_mad(grid.step, tbvhi_splat(-TBVHI_NEAR_BIAS), base);
    grid.far_base = tbvhi_mad(grid.step, tbvhi_splat(-TBVHI_FAR_BIAS), base);
    return grid;
}

/* Four children's planes, a byte each. For a point, the low ones are the near ones. */
typedef struct tbvhi_planes {
    uint3 near_bytes, far_bytes;
} tbvhi_planes;

TBVHI_INLINE tbvhi_planes tbvhi_face_planes(const tbvhi_box_test *box_test, uint3 lo, uint3 hi, const int goal) {
    const bool is_ray = goal != TBVHI_CLOSEST_POINT;
    const bool flip_x = is_ray && as_int(box_test->scale.x) < 0, flip_y = is_ray && as_int(box_test->scale.y) < 0,
               flip_z = is_ray && as_int(box_test->scale.z) < 0;
    const tbvhi_planes planes = {(uint3)(flip_x ? hi.x : lo.x, flip_y ? hi.y : lo.y, flip_z ? hi.z : lo.z),
                                 (uint3)(flip_x ? lo.x : hi.x, flip_y ? lo.y : hi.y, flip_z ? lo.z : hi.z)};
    return planes;
}

TBVHI_INLINE float3 tbvhi_near_bytes(const tbvhi_planes *planes, const uint child) {
    return (float3)(tbvhi_near_byte(planes->near_bytes.x, child), tbvhi_near_byte(planes->near_bytes.y, child),
                    tbvhi_near_byte(planes->near_bytes.z, child));
}

TBVHI_INLINE float3 tbvhi_far_bytes(const tbvhi_planes *planes, const uint child) {
    return (float3)(tbvhi_far_byte(planes->far_bytes.x, child), tbvhi_far_byte(planes->far_bytes.y, child),
                    tbvhi_far_byte(planes->far_bytes.z, child));
}

/* In a moving node, the grid has the blend of two origins and the earlier key frame's share of its cells. This is what
 * the later one adds to four children's planes. */
typedef struct tbvhi_drift {
    bool moves;
    float3 step;
    tbvhi_planes planes;
} tbvhi_drift;

TBVHI_INLINE bool tbvhi_test_drifting(const tbvhi_box_test *box_test, const tbvhi_grid *grid,
                                      const tbvhi_planes *planes, const tbvhi_drift *drift, const uint child,
                                      const int goal, int *key) {
    const bool is_point = goal == TBVHI_CLOSEST_POINT; /* whose bases have no bias */
    float3 first = tbvhi_near_bytes(planes, child), last = tbvhi_far_bytes(planes, child);
    first = tbvhi_mad(is_point ? first - TBVHI_NEAR_BIAS : first, grid->step, grid->near_base);
    last = tbvhi_mad(is_point ? last - TBVHI_FAR_BIAS : last, grid->step, grid->far_base);
    first = tbvhi_mad(tbvhi_near_bytes(&drift->planes, child) - TBVHI_NEAR_BIAS, drift->step, first);
    last = tbvhi_mad(tbvhi_far_bytes(&drift->planes, child) - TBVHI_FAR_BIAS, drift->step, last);
    if (is_point) return tbvhi_key_within(box_test, tbvhi_key_of_corners(&box_test->gauge, first, last), key);
    return tbvhi_clip(box_test, first, last, goal, key);
}

/* Tests the box of one of four children that stand still. */
TBVHI_INLINE bool tbvhi_test_quantized(const tbvhi_box_test *box_test, const tbvhi_grid *grid,
                                       const tbvhi_planes *planes, const uint child, const int goal, int *key) {
    const float3 first = tbvhi_near_bytes(planes, child), last = tbvhi_far_bytes(planes, child);
    if (goal == TBVHI_CLOSEST_POINT)
        return tbvhi_key_within(box_test,
                                tbvhi_key_of_corners(&box_test->gauge,
                                                     tbvhi_mad(first - TBVHI_NEAR_BIAS, grid->step, grid->near_base),
                                                     tbvhi_mad(last - TBVHI_FAR_BIAS, grid->step, grid->far_base)),
                                key);
#if SIMD_AABBTEST
    return tbvhi_clip(box_test, tbvhi_mad(first, grid->step, grid->near_base),
                      tbvhi_mad(last, grid->step, grid->far_base), goal, key);
#else
    return tbvhi_clip(box_test,
                      (float3)(tbvhi_mad(first.x, grid->step.x, grid->near_base.x),
                               tbvhi_mad(first.y, grid->step.y, grid->near_base.y),
                               tbvhi_mad(first.z, grid->step.z, grid->near_base.z)),
                      (float3)(tbvhi_mad(last.x, grid->step.x, grid->far_base.x),
                               tbvhi_mad(last.y, grid->step.y, grid->far_base.y),
                               tbvhi_mad(last.z, grid->step.z, grid->far_base.z)),
                      goal, key);
#endif
}

#endif
