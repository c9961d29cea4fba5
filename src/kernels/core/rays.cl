/* ---- Rays: preparing one, and testing it against a triangle or a shape ---- */
#ifndef TBVHI_CORE_RAYS_CL
#define TBVHI_CORE_RAYS_CL

#include "../../format.h"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/instructions.cl"
#include "vectors.cl"
#include "rules.cl"
#include "boxes.cl"

/* A ray prepared for the triangle test, in the sheared space of Woop, Benthin and Wald (2013), where it runs from 0
 * along z. `rows` says which of a triangle's three quads become x, y and z. */
typedef struct tbvhi_shear {
    float3 origin;
    float2 slope;
    float t_per_z;
    uint3 rows;
    float unit, start; /* to shorten the box test: its parameter is t * unit - start */
} tbvhi_shear;

static inline tbvh_ray tbvh_make_ray(float3 origin, float3 dir, float tmin, float tmax) {
    const tbvh_ray ray = {{origin.x, origin.y, origin.z}, tmin, {dir.x, dir.y, dir.z}, tmax};
    return ray;
}

TBVHI_INLINE void tbvhi_shorten(tbvhi_box_test *box_test, const tbvhi_shear *shear, float t) {
    box_test->limit = as_int(fmax(fma(t, shear->unit, -shear->start), FLT_MIN));
}

/* No component of a direction counts as less than this share of the largest in the box test. */
#define TBVHI_LEAST_SLOPE 0x1p-80f

/* A coordinate beyond this could overflow when divided by that slope, so the box test is scaled down. */
#define TBVHI_FAR_COORDINATE 0x1p35f
#define TBVHI_FAR_RESCALE 0x1p-93f

/* However low tmin is, the box test starts at most this many times the largest coordinate behind the origin. Nothing in
 * the tree is farther back than twice that coordinate. */
#define TBVHI_FARTHEST_BEHIND 2.5f

/* False if the ray can hit nothing. `t` is where it ends, and `magnitude` the tree's largest coordinate. */
TBVHI_INLINE bool tbvhi_prepare_ray(const tbvh_ray *ray, float t, float magnitude, tbvhi_box_test *box_test,
                                    tbvhi_shear *shear) {
    const float3 origin = tbvhi_vector(ray->origin), dir = tbvhi_vector(ray->dir);
    const float length = tbvhi_largest(fabs(dir)), reach = fmax(tbvhi_largest(fabs(origin)), magnitude);
    const float per_length = 1.0f / length;
    const float3 unit_dir = dir * per_length;
    const bool along_x = fabs(dir.x) == length, along_y = !along_x && fabs(dir.y) == length;
    shear->rows = along_x ? (uint3)(1, 2, 0) : along_y ? (uint3)(2, 0, 1) : (uint3)(0, 1, 2);
    shear->origin = along_x ? origin.yzx : along_y ? origin.zxy : origin;
    shear->t_per_z = copysign(per_length, along_x ? dir.x : along_y ? dir.y : dir.z);
    shear->slope = (along_x ? dir.yz : along_y ? dir.zx : dir.xy) * shear->t_per_z;

    const float rescale = reach > TBVHI_FAR_COORDINATE ? TBVHI_FAR_RESCALE : 1.0f;
    const float start = fmax(ray->tmin * length * rescale, -TBVHI_FARTHEST_BEHIND * rescale * reach);
    const float3 steps = copysign(fmax(fabs(unit_dir), TBVHI_LEAST_SLOPE), dir);
    box_test->scale =
        rescale * (float3)(tbvhi_reciprocal(steps.x), tbvhi_reciprocal(steps.y), tbvhi_reciprocal(steps.z));
    box_test->offset = fma(-origin, box_test->scale, (float3)(-start));
    box_test->slack = fma(2.0f * TBVHI_SLACK, fabs(start), TBVHI_UNDERFLOW);
    shear->unit = length * rescale * (1.0f + TBVHI_SLACK);
    shear->start = start - box_test->slack;
    tbvhi_shorten(box_test, shear, t);
    /* The sum is a NaN if the direction is zero, or if it or the origin is not finite. */
    return tbvhi_dot(origin * 0.0f, unit_dir) == 0.0f && ray->tmin < t;
}

/* The three edge functions of a sheared triangle, each opposite its vertex. They are that vertex's weight. */
TBVHI_INLINE float3 tbvhi_edges(float3 x, float3 y) {
    const float2 a = (float2)(x.x, y.x), b = (float2)(x.y, y.y), c = (float2)(x.z, y.z);
    return (float3)(tbvhi_edge(b, c), tbvhi_edge(c, a), tbvhi_edge(a, b));
}

TBVHI_INLINE bool tbvhi_signs_differ(float3 v) {
    return (fmin(fmin(v.x, v.y), v.z) < 0.0f) & (tbvhi_largest(v) > 0.0f);
}

/* Edge functions are trusted if their sum is between these. Outside, a product may have left the floats' range. */
#define TBVHI_LEAST_SURE_SUM 0x1p-90f
#define TBVHI_LARGEST_SURE_SUM 0x1p120f

/* A power of two that brings the products of extreme coordinates back in range. It changes no sign. */
TBVHI_INLINE float tbvhi_edge_rescale(float largest) {
    const float large = 0x1p50f, scale_down = 0x1p-70f, small = 0x1p-20f, scale_up = 0x1p75f;
    return largest > large ? scale_down : largest < small ? scale_up : 1.0f;
}

/* Makes the triangle the hit, if it is hit, beats *hit and meets the query. `ray` is in the world. */
TBVHI_INLINE bool tbvhi_trace_triangle(tbvhi_quads bvh, uint triangle, const tbvhi_shear *shear, const tbvh_ray *ray,
                                       uint instance, const tbvh_query *query, const int goal, tbvh_hit *hit) {
    const uint4 x_row = tbvhi_load(bvh + (triangle + shear->rows.x)),
                y_row = tbvhi_load(bvh + (triangle + shear->rows.y)),
                z_row = tbvhi_load(bvh + (triangle + shear->rows.z));
    const float3 z = as_float3(z_row.xyz) - shear->origin.z;
    const float3 x = fma((float3)(-shear->slope.x), z, as_float3(x_row.xyz) - shear->origin.x);
    const float3 y = fma((float3)(-shear->slope.y), z, as_float3(y_row.xyz) - shear->origin.y);
    float3 weights = tbvhi_edges(x, y);
    if (tbvhi_signs_differ(weights)) return false;
    float sum = weights.x + weights.y + weights.z;

    if (!(fabs(sum) > TBVHI_LEAST_SURE_SUM && fabs(sum) < TBVHI_LARGEST_SURE_SUM)) {
        const float rescale = tbvhi_edge_rescale(fmax(tbvhi_largest(fabs(x)), tbvhi_largest(fabs(y))));
        weights = tbvhi_edges(x * rescale, y * rescale);
        sum = weights.x + weights.y + weights.z;
        if (tbvhi_signs_differ(weights) || !(fabs(sum) >= FLT_MIN)) return false;
    }
    const float per_sum = tbvhi_reciprocal(sum), u = weights.y * per_sum, v = weights.z * per_sum;
    const tbvh_hit candidate = {fma(u, z.y - z.x, fma(v, z.z - z.x, z.x)) * shear->t_per_z, u, v, z_row.w, instance};
    const uint side = (as_uint(sum) ^ as_uint(shear->t_per_z)) >> TBVHI_SIGN_SHIFT ? TBVH_CULL_FRONT : TBVH_CULL_BACK;
    if (!((candidate.t > ray->tmin) & tbvhi_beats(&candidate, hit, goal) & (side != query->cull)) ||
        !tbvhi_passes_filter(query, ray, &candidate))
        return false;
    *hit = candidate;
    return true;
}

/* Asks the program's function for the shape's hits, nearest first, until the filter accepts one. `local_ray` is `ray`
 * in the shape's space. */
TBVHI_INLINE bool tbvhi_trace_shape(tbvhi_quads shape, uint tag, tbvh_ray local_ray, const tbvh_ray *ray, uint instance,
                                    const tbvh_query *query, const int goal, tbvh_hit *hit) {
#if TBVH_SHAPES
    const uint4 ids = tbvhi_load(shape + TBVHI_SHAPE_IDS_QUAD);
    const uint prim = ids.z, live = ids.w;
    local_ray.tmax = hit->prim == TBVH_NONE ? hit->t : nextafter(hit->t, FLT_MAX); /* lets a tie through */
    for (tbvh_hit candidate = {0.0f, 0.0f, 0.0f, 0, 0}; live; local_ray.tmin = candidate.t) {
        if (!tbvh_shape_intersect(query, tag, prim, &local_ray, &candidate)) break;
        candidate.prim = prim;
        candidate.instance = instance;
        if (!(candidate.t > local_ray.tmin) || !tbvhi_beats(&candidate, hit, goal)) break;
        if (!tbvhi_passes_filter(query, ray, &candidate)) continue;
        *hit = candidate;
        return true;
    }
#else
    (void)shape, (void)tag, (void)local_ray, (void)ray, (void)instance, (void)query, (void)goal, (void)hit;
#endif
    return false;
}

#endif
