/* ---- Testing a ray against a triangle ----
 *
 * The test works in the sheared space of Woop, Benthin and Wald (2013), and takes t from the equation of the triangle's
 * plane. It decides only what its rounding cannot have changed, and leaves the few other triangles to settle.cl. */
#ifndef TBVHI_CORE_TRIANGLES_CL
#define TBVHI_CORE_TRIANGLES_CL

#include "../../format.h"
#include "../api.cl"
#include "../dialect/opencl.cl"
#include "../dialect/instructions.cl"
#include "vectors.cl"
#include "rules.cl"
#include "settle.cl"

/* A ray prepared for the triangle test. `rows` says which of a triangle's three quads become x, y and z, and the ray
 * runs along (slope.x, slope.y, 1). Its origin may have been moved along it, by `moved` in z. */
typedef struct tbvhi_shear {
    float3 origin;
    float2 slope;
    float moved, t_per_z;
    uint3 rows;
} tbvhi_shear;

/* Rounding moves an edge function by at most this share of the triangle's width times its distance. */
#define TBVHI_EDGE_ERROR (12.0f * TBVHI_ROUNDING)

/* A product that is smaller than this may have lost terms to underflow. */
#define TBVHI_LEAST_SURE_PRODUCT 0x1p-100f

/* Makes the triangle the hit, if it is hit, beats *hit and meets the query. `ray` is in the world. */
TBVHI_INLINE bool tbvhi_trace_triangle(tbvhi_quads bvh, uint triangle, const tbvhi_shear *shear, const tbvh_ray *ray,
                                       uint instance, const tbvh_query *query, const int goal, tbvh_hit *hit) {
    const uint4 x_row = tbvhi_load(bvh + (triangle + shear->rows.x)),
                y_row = tbvhi_load(bvh + (triangle + shear->rows.y)),
                z_row = tbvhi_load(bvh + (triangle + shear->rows.z));
    const float3 vertices[3] = {as_float3((uint3)(x_row.x, y_row.x, z_row.x)),
                                as_float3((uint3)(x_row.y, y_row.y, z_row.y)),
                                as_float3((uint3)(x_row.z, y_row.z, z_row.z))};
    const float3 corner = vertices[0] - shear->origin, first = vertices[1] - vertices[0],
                 second = vertices[2] - vertices[0];
    const float2 a = tbvhi_sheared(corner, shear->slope), b = tbvhi_sheared(first, shear->slope),
                 c = tbvhi_sheared(second, shear->slope);
    const float per_area = tbvhi_reciprocal(fma(b.x, c.y, -b.y * c.x));
    tbvhi_crossing crossing;
    crossing.u = fma(a.y, c.x, -a.x * c.y) * per_area;
    crossing.v = fma(a.x, b.y, -a.y * b.x) * per_area;
    const float inside = fmin(fmin(crossing.u, crossing.v), 1.0f - crossing.u - crossing.v);
    const float width = fabs(b.x) + fabs(b.y) + fabs(c.x) + fabs(c.y);
    const float distance = width + fabs(corner.z) + fabs(first.z) + fabs(second.z);
    const float error =
        fma(width, distance, TBVHI_LEAST_SURE_PRODUCT / TBVHI_EDGE_ERROR) * fabs(per_area) * TBVHI_EDGE_ERROR;
    if (inside < -error) return false;

    const float3 normal = fma(first.yzx, second.zxy, -first.zxy * second.yzx), reach = fmax(fabs(first), fabs(second));
    const float height = tbvhi_dot(normal, corner);
    crossing.area = fma(normal.x, shear->slope.x, fma(normal.y, shear->slope.y, normal.z));
    crossing.depth = height * tbvhi_reciprocal(crossing.area);
    float t = (crossing.depth + shear->moved) * shear->t_per_z;
    const float share = ((t < 0.0f) & (ray->tmin >= 0.0f)) ? TBVHI_LEAST_SIGNED_HEIGHT : TBVHI_LEAST_HEIGHT;
    const float least_height = fma(reach.x * reach.y * reach.z, share, TBVHI_LEAST_SURE_PRODUCT);
    if (!((inside > error) & (fabs(height) > least_height) & (fabs(height) < FLT_MAX))) {
        if (!tbvhi_settle(vertices, shear->origin, shear->slope, &crossing)) return false;
        t = (crossing.depth + shear->moved) * shear->t_per_z;
    }

    const tbvh_hit candidate = {t, crossing.u, crossing.v, z_row.w, instance};
    const uint side =
        (as_uint(crossing.area) ^ as_uint(shear->t_per_z)) >> TBVHI_SIGN_SHIFT ? TBVH_CULL_FRONT : TBVH_CULL_BACK;
    if (!((candidate.t > ray->tmin) & tbvhi_beats(&candidate, hit, goal) & (side != query->cull)) ||
        !tbvhi_passes_filter(query, ray, &candidate))
        return false;
    *hit = candidate;
    return true;
}

#endif
