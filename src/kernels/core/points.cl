/* ---- Closest points ----
 *
 * Primitives are measured in the world, so that an unevenly scaled instance gives the true nearest point. */
#ifndef TBVHI_CORE_POINTS_CL
#define TBVHI_CORE_POINTS_CL

#include "../../format.h"
#include "../constants.cl"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "../dialect/instructions.cl"
#include "vectors.cl"
#include "wide.cl"
#include "rules.cl"
#include "motion.cl"
#include "segments.cl"
#include "gauge.cl"
#include "boxes.cl"
#include "foot.cl"
#include "candidates.cl"
#include "search.cl"

/* This share of a squared distance is far more than its rounding. */
#define TBVHI_CLEAR_MARGIN 0x1p-17f

/* Whether all three corners lie clearly farther than `reach` in the direction of the first, which rules out most of the
 * triangles that their boxes let through. Overflow and underflow make it false. */
TBVHI_INLINE bool tbvhi_is_beyond(const tbvhi_gauge *gauge, float3 a, float3 b, float3 c, float reach) {
    a = tbvhi_to_center(gauge, a);
    b = tbvhi_to_center(gauge, b);
    c = tbvhi_to_center(gauge, c);
    const float squared = tbvhi_dot(a, a), least = fmin(squared, fmin(tbvhi_dot(a, b), tbvhi_dot(a, c)));
    const float margin = tbvhi_mad(TBVHI_CLEAR_MARGIN, squared + tbvhi_dot(b, b) + tbvhi_dot(c, c), TBVHI_LEAST_LIMIT);
    return least > tbvhi_mad(reach, sqrt(squared), margin);
}

/* A triangle's own box is not padded as its leaf's is, and from afar that rules out most of a plane's triangles. */
TBVHI_INLINE bool tbvhi_is_box_within(const tbvhi_box_test *box_test, float3 a, float3 b, float3 c) {
    const float3 lo = fmin(fmin(a, b), c), size = fmax(fmax(a, b), c) - lo;
    const float3 middle = tbvhi_mad(tbvhi_splat(0.5f), size, lo - box_test->gauge.anchor);
    return as_int(tbvhi_key_of_centered(&box_test->gauge, middle, 0.5f * size)) <= box_test->limit;
}

/* `slot` is in quads from the start of the buffer. */
TBVHI_INLINE bool tbvhi_measure_triangle(tbvhi_search *search, tbvhi_box_test *box_test, uint slot, tbvhi_quads data,
                                         uint instance, const tbvh_query *query) {
    const tbvhi_gauge *gauge = &box_test->gauge;
    uint4 rows[3];
    tbvhi_load_triangle(search->bvh + slot, data, &box_test->moment, rows);
    const uint4 x = rows[0], y = rows[1], z = rows[2];
    const uint3 any_bits = x.xyz | y.xyz | z.xyz;
    if ((any_bits.x | any_bits.y | any_bits.z) == 0) return false;
    const float3 a = as_float3((uint3)(x.x, y.x, z.x)), b = as_float3((uint3)(x.y, y.y, z.y)),
                 c = as_float3((uint3)(x.z, y.z, z.z));
    if (tbvhi_is_beyond(gauge, a, b, c, search->best.hit.t + search->best.error)) return false;

    /* The radius is a limit on the rounded distance, which may be less than that of the box. */
    if (search->best.hit.prim != TBVH_NONE && !tbvhi_is_box_within(box_test, a, b, c)) return false;
#if TBVH_MOTION
    if (tbvhi_has_motion(&box_test->moment) && tbvhi_is_collapsed(rows)) return false;
#endif
    const tbvhi_foot foot = tbvhi_find_foot(gauge, a, b, c);

    /* Only the error along `apart` changes the distance, so a floor's width does not blur the height above it. */
    const float3 to_corner = foot.corner - gauge->anchor, terms = fabs(to_corner) + foot.terms;
    const float3 errors = TBVHI_KEY_ERROR * (tbvhi_world_size(gauge, terms) + fabs(gauge->away));
    const float length = sqrt(tbvhi_dot(foot.apart, foot.apart));
    const float error = tbvhi_dot(fabs(foot.apart), errors) * tbvhi_reciprocal(length + FLT_MIN);
    const tbvh_hit hit = {length / foot.rescale, foot.u, foot.v, x.w, instance};
    tbvhi_candidate candidate = tbvhi_make_candidate(hit, error, foot.corner + foot.offset, slot, search->instance);
#if TBVHI_HOLDS_PLACE
    const tbvhi_wide to_b = tbvhi_wide_scale(tbvhi_wide_difference(b, a), tbvhi_splat(foot.u));
    const tbvhi_wide to_c = tbvhi_wide_scale(tbvhi_wide_difference(c, a), tbvhi_splat(foot.v));
    tbvhi_hold_place(search, gauge, tbvhi_wide_add(tbvhi_wide_add(tbvhi_widen(a), to_b), to_c),
                     TBVHI_FOOT_BLUR * (fabs(to_b.high) + fabs(to_c.high)), &candidate);
#endif
    const float rise = tbvhi_rise_to(gauge, to_corner + foot.offset, terms);
    return tbvhi_offer_point(search, box_test, &candidate, rise, query);
}

#if TBVH_CURVES

/* The point is found in the segment's own space. It is taken from the nearer end, so that segments that share a sphere
 * get the same bits for it. */
TBVHI_INLINE bool tbvhi_measure_segment(tbvhi_search *search, tbvhi_box_test *box_test, uint4 slot, tbvhi_quads data,
                                        uint instance, const tbvh_query *query) {
    if (slot.x == 0) return false;
    const tbvhi_gauge *gauge = &box_test->gauge;
    const tbvhi_segment segment = tbvhi_load_segment(slot, data, &box_test->moment);
    const float4 span = segment.end - segment.start;
    const float share = tbvhi_nearest_share(span, search->local_center - segment.start.xyz);
    const float4 end = share > 0.5f ? segment.end : segment.start, along = span * (share > 0.5f ? share - 1.0f : share);
    const float3 outward = (search->local_center - end.xyz) - along.xyz;
    const float radius = end.w + along.w;
    const float3 offset = along.xyz + radius * tbvhi_unit(outward), to_end = end.xyz - gauge->anchor;
    const float3 terms = fabs(to_end) + fabs(along.xyz) + radius;
    const float error = TBVHI_KEY_ERROR * tbvhi_length(tbvhi_world_size(gauge, terms) + fabs(gauge->away));
    tbvh_hit hit = {tbvhi_length(tbvhi_world_step(gauge, to_end + offset) + gauge->away), share, 0.0f, slot.y,
                    instance};
    tbvhi_candidate candidate = tbvhi_make_candidate(hit, error, end.xyz + offset, 0, search->instance);
    tbvhi_hold_place(search, gauge, tbvhi_wide_add(tbvhi_widen(end.xyz), tbvhi_widen(offset)), tbvhi_splat(0.0f),
                     &candidate);
    float rise = tbvhi_rise_to(gauge, to_end + offset, terms);
    if (tbvhi_length(outward) <= radius) {
        /* The centre is inside. The search goes on as far as rounding may take it from there in another instance, which
         * could win the tie. */
        const float blur = TBVHI_LENGTH_ERROR * as_float(tbvhi_load_w(search->bvh));
        hit.t = 0.0f;
        candidate = tbvhi_make_candidate(hit, 0.0f, search->center, 0, 0);
        rise = TBVH_INSTANCES ? blur * blur : 0.0f;
    }
    return tbvhi_offer_point(search, box_test, &candidate, rise, query);
}

#endif

/* Rounding in the shape's function can leave its point just outside the box, where a search would not look for it. */
TBVHI_INLINE bool tbvhi_measure_shape(tbvhi_search *search, tbvhi_box_test *box_test, uint slot, uint tag,
                                      uint instance, const tbvh_query *query) {
#if TBVH_SHAPE_POINTS
    const tbvhi_gauge *gauge = &box_test->gauge;
    const uint4 ids = tbvhi_load(search->bvh + slot + TBVHI_SHAPE_IDS_QUAD);
    const uint prim = ids.z, live = ids.w;
    tbvh_point given = {{0.0f, 0.0f, 0.0f}, 0.0f, 0.0f, 0.0f, 0, 0};
    if (live == 0) return false;
    if (!tbvh_shape_closest_point(query, tag, prim, search->local_center, &given)) return false;
    if (!tbvhi_is_finite(tbvhi_vector(given.position))) return false;
    const float3 position = tbvhi_clamp_to_box(search->bvh + slot, tbvhi_vector(given.position));
    const float3 step = position - gauge->anchor;
    const float error = TBVHI_KEY_ERROR * tbvhi_length(tbvhi_world_size(gauge, fabs(step)) + fabs(gauge->away));
    const tbvh_hit hit = {tbvhi_length(tbvhi_to_center(gauge, position)), given.u, given.v, prim, instance};
    tbvhi_candidate candidate = tbvhi_make_candidate(hit, error, position, 0, search->instance);
    tbvhi_hold_place(search, gauge, tbvhi_widen(position), tbvhi_splat(0.0f), &candidate);
    return tbvhi_offer_point(search, box_test, &candidate, tbvhi_rise_to(gauge, step, fabs(step)), query);
#else
    (void)search, (void)box_test, (void)slot, (void)tag, (void)instance, (void)query;
    return false;
#endif
}

#endif
