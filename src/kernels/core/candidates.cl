/* ---- Which of two points is nearer to the query's centre ----
 *
 * Their distances nearly always tell. Two that are too close for floats to order are compared in wide numbers. */
#ifndef TBVHI_CORE_CANDIDATES_CL
#define TBVHI_CORE_CANDIDATES_CL

#include "../../format.h"
#include "../constants.cl"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "vectors.cl"
#include "wide.cl"
#include "rules.cl"

/* The error of u and v, as a share of themselves, when the centre is near. */
#define TBVHI_FOOT_BLUR (2.0f * TBVHI_ROUNDING)

/* A static triangle in at most one static instance can be loaded again for the rare close comparison. In a program
 * for more than that, a candidate holds its place in the world. */
#if TBVH_CURVES || TBVH_MOTION || TBVHI_LEVELS > 1
#define TBVHI_HOLDS_PLACE 1
#else
#define TBVHI_HOLDS_PLACE 0
#endif

typedef struct tbvhi_candidate {
    tbvh_hit hit;        /* t is the distance */
    float error;         /* of the distance */
    float3 position;     /* in its tree's space */
    uint slot, instance; /* its own slot and its instance's, in quads from the start of the buffer. A shape's is 0. */
#if TBVHI_HOLDS_PLACE
    float3 in_world;  /* `position`, transformed */
    tbvhi_wide place; /* the same, as it follows from u and v */
    float3 blur;
#endif
} tbvhi_candidate;

TBVHI_INLINE tbvhi_candidate tbvhi_make_candidate(tbvh_hit hit, float error, float3 position, uint slot,
                                                  uint instance) {
#if TBVHI_HOLDS_PLACE
    const tbvhi_candidate candidate = {
        hit, error, position, slot, instance, position, tbvhi_widen(position), tbvhi_splat(0.0f)};
#else
    const tbvhi_candidate candidate = {hit, error, position, slot, instance};
#endif
    return candidate;
}

/* One coordinate of a candidate, in every lane. `blur` is how far the rounding of u and v may have moved it. */
typedef struct tbvhi_coordinate {
    tbvhi_wide value;
    float blur;
} tbvhi_coordinate;

TBVHI_INLINE float3 tbvhi_spread_axis(float3 v, uint axis) { return axis == 0 ? v.xxx : axis == 1 ? v.yyy : v.zzz; }

#if TBVHI_HOLDS_PLACE

TBVHI_INLINE tbvhi_coordinate tbvhi_world_coordinate(tbvhi_quads bvh, const tbvhi_candidate *candidate, uint axis) {
    (void)bvh;
    const tbvhi_coordinate coordinate = {
        tbvhi_make_wide(tbvhi_spread_axis(candidate->place.high, axis), tbvhi_spread_axis(candidate->place.low, axis)),
        tbvhi_spread_axis(candidate->blur, axis).x};
    return coordinate;
}

#else

/* Rounding takes a position off its triangle, which changes its distance by more than a long step along the triangle
 * would. So this finds it again from u and v. */
TBVHI_INLINE tbvhi_coordinate tbvhi_local_coordinate(tbvhi_quads bvh, const tbvhi_candidate *candidate, uint axis) {
    if (TBVH_SHAPE_POINTS && candidate->slot == 0) {
        const tbvhi_coordinate given = {tbvhi_widen(tbvhi_spread_axis(candidate->position, axis)), 0.0f};
        return given;
    }
    const float3 corners = as_float3(tbvhi_load(bvh + candidate->slot + axis).xyz);
    const tbvhi_wide to_b =
        tbvhi_wide_scale(tbvhi_wide_difference(corners.yyy, corners.xxx), tbvhi_splat(candidate->hit.u));
    const tbvhi_wide to_c =
        tbvhi_wide_scale(tbvhi_wide_difference(corners.zzz, corners.xxx), tbvhi_splat(candidate->hit.v));
    const tbvhi_coordinate coordinate = {tbvhi_wide_add(tbvhi_wide_add(tbvhi_widen(corners.xxx), to_b), to_c),
                                         TBVHI_FOOT_BLUR * (fabs(to_b.high.x) + fabs(to_c.high.x))};
    return coordinate;
}

TBVHI_INLINE tbvhi_coordinate tbvhi_world_coordinate(tbvhi_quads bvh, const tbvhi_candidate *candidate, uint axis) {
    if (!TBVH_INSTANCES || candidate->instance == 0) return tbvhi_local_coordinate(bvh, candidate, axis);
    const float4 row = as_float4(tbvhi_load(bvh + candidate->instance + TBVHI_INSTANCE_TRANSFORM_QUAD + axis));
    tbvhi_coordinate sum = {tbvhi_widen(row.www), 0.0f};
#pragma unroll 1
    for (uint i = 0; i < 3; i++) {
        const tbvhi_coordinate term = tbvhi_local_coordinate(bvh, candidate, i);
        const float3 factor = tbvhi_spread_axis(row.xyz, i);
        sum.value = tbvhi_wide_add(sum.value, tbvhi_wide_scale(term.value, factor));
        sum.blur = tbvhi_mad(fabs(factor.x), term.blur, sum.blur);
    }
    return sum;
}

#endif

/* Negative if the first is nearer, positive if it is farther, and 0 for a tie. The squared distances from c to p and to
 * q differ by (p - q) . (p + q - 2c), and an axis on which the two agree adds no error to that. The axes are taken in
 * turn, so that this rare path needs no more registers than the common one. */
TBVHI_INLINE float tbvhi_compare_closely(tbvhi_quads bvh, float3 center, const tbvhi_candidate *first,
                                         const tbvhi_candidate *second) {
    const float rescale = tbvhi_normalizer(second->hit.t + second->error);
    tbvhi_wide excess = tbvhi_widen(tbvhi_splat(0.0f));
    float doubt = 0.0f;
#pragma unroll 1
    for (uint axis = 0; axis < 3; axis++) {
        const tbvhi_coordinate p = tbvhi_world_coordinate(bvh, first, axis),
                               q = tbvhi_world_coordinate(bvh, second, axis);
        const tbvhi_wide twice_center = tbvhi_widen(2.0f * tbvhi_spread_axis(center, axis));
        const tbvhi_wide step = tbvhi_wide_scale(tbvhi_wide_subtract(p.value, q.value), tbvhi_splat(rescale));
        const tbvhi_wide sum =
            tbvhi_wide_scale(tbvhi_wide_subtract(tbvhi_wide_add(p.value, q.value), twice_center), tbvhi_splat(rescale));
        if (step.high.x == -step.low.x) continue;
        excess = tbvhi_wide_add(excess, tbvhi_wide_scale(step, sum.high));
        excess.low = tbvhi_mad(step.high + step.low, sum.low, excess.low);
        const float blur = (p.blur + q.blur) * rescale, size = fabs(p.value.high.x) * rescale + fabs(step.high.x);
        doubt += tbvhi_mad(blur, blur, TBVHI_WIDE_ERROR * size * fabs(sum.high.x));
    }
    const float farther = excess.high.x + excess.low.x;
    return fabs(farther) > doubt ? farther : 0.0f;
}

/* Triangles that meet at the foot agree on it to the bit, so the commonest ties need no wide numbers. */
TBVHI_INLINE bool tbvhi_is_nearer(tbvhi_quads bvh, float3 center, const tbvhi_candidate *candidate,
                                  const tbvhi_candidate *best) {
    if (best->hit.prim == TBVH_NONE) return true;
    float farther = candidate->hit.t - best->hit.t;
    if (fabs(farther) > candidate->error + best->error) return farther < 0.0f;
    bool same = candidate->instance == best->instance && tbvhi_same(candidate->position, best->position);
    /* One slot of an inner scene serves many paths. */
    if (TBVHI_LEVELS > 1 && candidate->instance != 0) same = same && candidate->hit.instance == best->hit.instance;
    farther = 0.0f;
    if (!same) farther = tbvhi_compare_closely(bvh, center, candidate, best);
    return farther < 0.0f || (farther == 0.0f && tbvhi_wins_tie(candidate->hit.instance, candidate->hit.prim,
                                                                best->hit.instance, best->hit.prim));
}

#endif
