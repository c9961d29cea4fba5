/* ---- Closest points ----
 *
 * Boxes are measured in the tree's own space, as lower bounds. Primitives are measured in the world, so that an
 * unevenly scaled instance gives the true nearest point. */
#ifndef TBVHI_CORE_POINTS_CL
#define TBVHI_CORE_POINTS_CL

#include "../../format.h"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "vectors.cl"
#include "rules.cl"
#include "boxes.cl"

/* How the space of the tree that a walk is in relates to the world. */
typedef struct tbvhi_point_space {
    float4 transform[3];
    float min_scale; /* no length in the world is less than this times its length in the tree */
    float slack;     /* how far rounding may have moved the centre in the tree's space */
} tbvhi_point_space;

TBVHI_INLINE void tbvhi_narrow(tbvhi_box_test *box_test, const tbvhi_point_space *space, float distance) {
    const float reach = (distance / space->min_scale + space->slack) * (1.0f + TBVHI_SLACK);
    /* fmin turns a NaN into infinity. A NaN could have a negative key, and a pop would then run off the stack. */
    box_test->limit = as_int(fmin(fma(reach, reach, FLT_MIN), INFINITY));
}

/* `instance` is the slot of the instance that the tree is seen through, or null. */
TBVHI_INLINE void tbvhi_prepare_point(float3 center, float distance, tbvhi_quads instance, tbvhi_box_test *box_test,
                                      tbvhi_point_space *space) {
    box_test->offset = center;
    space->min_scale = 1.0f;
    space->slack = 0.0f;
    if (instance) {
        float4 inverse[3];
        tbvhi_load_rows(instance, inverse);
        tbvhi_load_rows(instance + TBVHI_INSTANCE_TRANSFORM_QUAD, space->transform);
        const float3 apart = fabs(center - (float3)(inverse[0].w, inverse[1].w, inverse[2].w));
        box_test->offset = tbvhi_to_object(inverse, center, true);
        space->min_scale = as_float(tbvhi_load(instance + TBVHI_INSTANCE_SCALE_QUAD).x);
        space->slack = TBVHI_PAD * tbvhi_dot(fabs(inverse[0].xyz) + fabs(inverse[1].xyz) + fabs(inverse[2].xyz), apart);
    }
    tbvhi_narrow(box_test, space, distance);
}

/* Keeps the point of the edge from a to b if it is nearer to 0 than `best`, which holds u, v and a squared distance. */
TBVHI_INLINE float3 tbvhi_try_edge(float3 best, float3 a, float3 b, float2 a_uv, float2 b_uv) {
    const float3 edge = b - a;
    const float share = clamp(-tbvhi_dot(a, edge) / fmax(tbvhi_dot(edge, edge), FLT_MIN), 0.0f, 1.0f);
    const float3 point = fma((float3)(share), edge, a);
    const float squared = tbvhi_dot(point, point);
    return squared < best.z ? (float3)(a_uv + share * (b_uv - a_uv), squared) : best;
}

/* Returns u and v of the triangle's point nearest to 0, and its distance. */
TBVHI_INLINE float3 tbvhi_nearest_on_triangle(float3 a, float3 b, float3 c) {
    const float rescale = tbvhi_normalizer(tbvhi_largest(fmax(fmax(fabs(a), fabs(b)), fabs(c))));
    a *= rescale;
    b *= rescale;
    c *= rescale;
    const float3 first = b - a, second = c - a;
    float3 normal = tbvhi_cross(first, second);
    normal *= tbvhi_normalizer(tbvhi_largest(fabs(normal)));
    const float3 weights = (float3)(tbvhi_dot(tbvhi_cross(b, c - b), normal), tbvhi_dot(tbvhi_cross(second, a), normal),
                                    tbvhi_dot(tbvhi_cross(a, first), normal));
    float3 best = (float3)(0.0f, 0.0f, INFINITY);
    if (weights.x > 0.0f && weights.y > 0.0f && weights.z > 0.0f) {
        const float height = tbvhi_dot(a, normal);
        best = (float3)(weights.yz / (weights.x + weights.y + weights.z), height * height / tbvhi_dot(normal, normal));
    } else {
        best = tbvhi_try_edge(best, a, b, (float2)(0.0f, 0.0f), (float2)(1.0f, 0.0f));
        best = tbvhi_try_edge(best, b, c, (float2)(1.0f, 0.0f), (float2)(0.0f, 1.0f));
        best = tbvhi_try_edge(best, c, a, (float2)(0.0f, 1.0f), (float2)(0.0f, 0.0f));
    }
    return (float3)(best.xy, sqrt(best.z) / rescale);
}

/* The walk keeps the best point as a hit whose t is the distance, with its position beside it. */
TBVHI_INLINE bool tbvhi_offer_point(const tbvh_hit *candidate, float3 position, float3 center, const tbvh_query *query,
                                    tbvh_hit *best, float3 *best_position) {
    const bool first_at_radius = best->prim == TBVH_NONE && candidate->t == best->t;
    if (!first_at_radius && !tbvhi_beats(candidate, best, TBVHI_CLOSEST_POINT)) return false;
    const tbvh_ray ray = tbvh_make_ray(center, position - center, 0.0f, FLT_MAX);
    const tbvh_hit shown = {1.0f, candidate->u, candidate->v, candidate->prim, candidate->instance};
    if (!tbvhi_passes_filter(query, &ray, &shown)) return false;
    *best = *candidate;
    *best_position = position;
    return true;
}

TBVHI_INLINE float3 tbvhi_to_world(const tbvhi_point_space *space, uint instance, float3 point) {
    return TBVH_INSTANCES && instance != TBVH_NONE ? tbvhi_transform(space->transform, point, 1.0f) : point;
}

TBVHI_INLINE bool tbvhi_measure_triangle(tbvhi_quads triangle, const tbvhi_point_space *space, float3 center,
                                         uint instance, const tbvh_query *query, tbvh_hit *best,
                                         float3 *best_position) {
    const uint4 x = tbvhi_load(triangle), y = tbvhi_load(triangle + 1), z = tbvhi_load(triangle + 2);
    const uint3 any_bits = x.xyz | y.xyz | z.xyz;
    if (!(any_bits.x | any_bits.y | any_bits.z)) return false;
    const float3 a = tbvhi_to_world(space, instance, as_float3((uint3)(x.x, y.x, z.x)));
    const float3 b = tbvhi_to_world(space, instance, as_float3((uint3)(x.y, y.y, z.y)));
    const float3 c = tbvhi_to_world(space, instance, as_float3((uint3)(x.z, y.z, z.z)));
    const float3 nearest = tbvhi_nearest_on_triangle(a - center, b - center, c - center);
    const tbvh_hit candidate = {nearest.z, nearest.x, nearest.y, x.w, instance};
    return tbvhi_offer_point(&candidate, fma((float3)(nearest.x), b - a, fma((float3)(nearest.y), c - a, a)), center,
                             query, best, best_position);
}

TBVHI_INLINE bool tbvhi_measure_shape(tbvhi_quads shape, uint tag, const tbvhi_point_space *space, float3 center,
                                      float3 local_center, uint instance, const tbvh_query *query, tbvh_hit *best,
                                      float3 *best_position) {
#if TBVH_SHAPE_POINTS
    const uint4 ids = tbvhi_load(shape + TBVHI_SHAPE_IDS_QUAD);
    const uint prim = ids.z, live = ids.w;
    tbvh_point point = {{0.0f, 0.0f, 0.0f}, 0.0f, 0.0f, 0.0f, 0, 0};
    if (!live || !tbvh_shape_closest_point(query, tag, prim, local_center, &point)) return false;
    const float3 position = tbvhi_to_world(space, instance, tbvhi_vector(point.position));
    const tbvh_hit candidate = {distance(position, center), point.u, point.v, prim, instance};
    return tbvhi_offer_point(&candidate, position, center, query, best, best_position);
#else
    (void)shape, (void)tag, (void)space, (void)center, (void)local_center, (void)instance, (void)query, (void)best,
        (void)best_position;
    return false;
#endif
}

#endif
