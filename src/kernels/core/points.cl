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
#include "rules.cl"
#include "gauge.cl"
#include "boxes.cl"
#include "foot.cl"
#include "candidates.cl"

/* This share of a squared distance is far more than its rounding. */
#define TBVHI_CLEAR_MARGIN 0x1p-17f

/* What one query keeps from tree to tree. */
typedef struct tbvhi_search {
    tbvhi_quads bvh;
    float radius;
    float excess; /* beyond which nothing can win */
    tbvhi_candidate best;
    float3 center, local_center; /* in the world, and in the space of the instance that the walk is in */
    uint instance;               /* that instance's slot, or 0 */
} tbvhi_search;

TBVHI_INLINE tbvhi_search tbvhi_begin_search(tbvhi_quads bvh, float3 center, float radius) {
    const float3 away = tbvhi_clamp_to_box(bvh + TBVHI_HEADER_BOUNDS_QUAD, center) - center;
    const float reach = radius * (1.0f + 2.0f * TBVHI_LENGTH_ERROR);
    const tbvhi_candidate none = {{radius, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE}, 0.0f, center, 0, 0};
    const tbvhi_search search = {bvh, radius, reach * reach - tbvhi_dot(away, away), none, center, center, 0};
    return search;
}

/* `instance` is the slot of the instance that the tree is seen through, or null. False if nothing in it can win. */
TBVHI_INLINE bool tbvhi_prepare_point(tbvhi_search *search, tbvhi_quads instance, tbvhi_quads header,
                                      tbvhi_box_test *box_test) {
    float key = search->excess;
    search->instance = instance != 0 ? (uint)(instance - search->bvh) : 0;
    search->local_center = search->center;
    tbvhi_gauge_root(&box_test->gauge, search->bvh, search->center);
    if (instance != 0) {
        float4 inverse[3];
        tbvhi_load_rows(instance, inverse);
        search->local_center = tbvhi_to_object(inverse, search->center, true);
        key += tbvhi_gauge_instance(&box_test->gauge, instance, header, search->local_center);
    }
    box_test->limit = tbvhi_limit_of(key);
    return !(key < -TBVHI_LEAST_LIMIT) && tbvhi_is_finite(search->center) && search->radius >= 0.0f;
}

TBVHI_INLINE float3 tbvhi_world_position(const tbvhi_search *search, const tbvhi_candidate *candidate) {
    if (!TBVH_INSTANCES || candidate->instance == 0) return candidate->position;
    float4 rows[3];
    tbvhi_load_rows(search->bvh + candidate->instance + TBVHI_INSTANCE_TRANSFORM_QUAD, rows);
    return tbvhi_transform(rows, candidate->position, 1.0f);
}

/* Takes the candidate and narrows the search, if it is the nearest so far and the filter agrees. `rise` is what
 * tbvhi_rise_to gives for it. */
TBVHI_INLINE bool tbvhi_offer_point(tbvhi_search *search, tbvhi_box_test *box_test, const tbvhi_candidate *candidate,
                                    float rise, const tbvh_query *query) {
    if (!(candidate->hit.t <= search->radius)) return false;
    if (!tbvhi_is_nearer(search->bvh, search->center, candidate, &search->best)) return false;
    const tbvh_ray ray =
        tbvh_make_ray(search->center, tbvhi_world_position(search, candidate) - search->center, 0.0f, FLT_MAX);
    tbvh_hit shown = candidate->hit;
    shown.t = 1.0f;
    if (!tbvhi_passes_filter(query, &ray, &shown)) return false;
    search->best = *candidate;
    search->excess = rise + box_test->gauge.excess;
    box_test->limit = tbvhi_limit_of(rise + box_test->gauge.lift);
    return true;
}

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
TBVHI_INLINE bool tbvhi_measure_triangle(tbvhi_search *search, tbvhi_box_test *box_test, uint slot, uint instance,
                                         const tbvh_query *query) {
    const tbvhi_gauge *gauge = &box_test->gauge;
    const tbvhi_quads quads = search->bvh + slot;
    const uint4 x = tbvhi_load(quads), y = tbvhi_load(quads + 1), z = tbvhi_load(quads + 2);
    const uint3 any_bits = x.xyz | y.xyz | z.xyz;
    if ((any_bits.x | any_bits.y | any_bits.z) == 0) return false;
    const float3 a = as_float3((uint3)(x.x, y.x, z.x)), b = as_float3((uint3)(x.y, y.y, z.y)),
                 c = as_float3((uint3)(x.z, y.z, z.z));
    if (tbvhi_is_beyond(gauge, a, b, c, search->best.hit.t + search->best.error)) return false;

    /* The radius is a limit on the rounded distance, which may be less than that of the box. */
    if (search->best.hit.prim != TBVH_NONE && !tbvhi_is_box_within(box_test, a, b, c)) return false;
    const tbvhi_foot foot = tbvhi_find_foot(gauge, a, b, c);

    /* Only the error along `apart` changes the distance, so a floor's width does not blur the height above it. */
    const float3 to_corner = foot.corner - gauge->anchor, terms = fabs(to_corner) + foot.terms;
    const float3 errors = TBVHI_KEY_ERROR * (tbvhi_world_size(gauge, terms) + fabs(gauge->away));
    const float length = sqrt(tbvhi_dot(foot.apart, foot.apart));
    const float error = tbvhi_dot(fabs(foot.apart), errors) * tbvhi_reciprocal(length + FLT_MIN);
    const tbvh_hit hit = {length / foot.rescale, foot.u, foot.v, x.w, instance};
    const tbvhi_candidate candidate = {hit, error, foot.corner + foot.offset, slot, search->instance};
    const float rise = tbvhi_rise_to(gauge, to_corner + foot.offset, terms);
    return tbvhi_offer_point(search, box_test, &candidate, rise, query);
}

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
    const tbvhi_candidate candidate = {hit, error, position, 0, search->instance};
    return tbvhi_offer_point(search, box_test, &candidate, tbvhi_rise_to(gauge, step, fabs(step)), query);
#else
    (void)search, (void)box_test, (void)slot, (void)tag, (void)instance, (void)query;
    return false;
#endif
}

#endif
