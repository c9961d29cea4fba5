/* ---- A safe origin for secondary rays, as in tiny_bvh.h. src/format.h describes its distances. ---- */
#ifndef TBVHI_CORE_SAFE_ORIGIN_CL
#define TBVHI_CORE_SAFE_ORIGIN_CL

#include "../../format.h"
#include "../api.cl"
#include "../dialect/opencl.cl"
#include "vectors.cl"

/* What it costs to take a world point into an instance's space, and back. `apart` is the point less the translation. */
TBVHI_INLINE float3 tbvhi_object_error(const float4 rows[3], float3 apart) {
    float3 columns[3] = {(float3)(rows[0].x, rows[1].x, rows[2].x), (float3)(rows[0].y, rows[1].y, rows[2].y),
                         (float3)(rows[0].z, rows[1].z, rows[2].z)};
    for (int i = 0; i < 3; i++) columns[i] *= tbvhi_normalizer(tbvhi_largest(fabs(columns[i])));
    float3 error = tbvhi_splat(0.0f);
    for (int i = 0; i < 3; i++) {
        const float3 inverse_row = tbvhi_cross(columns[(i + 1) % 3], columns[(i + 2) % 3]);
        const float determinant = fmax(fabs(tbvhi_dot(inverse_row, columns[i])), FLT_MIN);
        error += fabs(columns[i]) * (tbvhi_dot(fabs(inverse_row), fabs(apart)) / determinant);
    }
    return TBVHI_SAFE_OBJECT * error;
}

/* The move that takes a point of the triangle away from each edge that it is too near. It first goes straight in from
 * those edges, and then, for what that lacks in a corner, towards the opposite vertices. In a triangle that is too
 * narrow for the clearance, the middle half is the aim. The edges must be about 1 long. */
TBVHI_INLINE float3 tbvhi_clear_edges(float3 first, float3 second, float u, float v, float clearance) {
    const float3 edges[3] = {first - second, second, -first};
    const float3 sides = (float3)(tbvhi_length(edges[0]), tbvhi_length(edges[1]), tbvhi_length(edges[2]));
    const float area = fmax(tbvhi_length(tbvhi_cross(first, second)), FLT_MIN), outline = sides.x + sides.y + sides.z;
    clearance = fmin(clearance, area / outline / 2.0f);
    const float3 least = clearance / area * sides;
    const float3 pushes = fmax(least - (float3)(1.0f - u - v, u, v), 0.0f) / fmax(sides * sides, FLT_MIN);
    const float3 push = pushes.x * edges[0] + pushes.y * edges[1] + pushes.z * edges[2];
    const float2 straight = (float2)(tbvhi_dot(push, edges[1]), tbvhi_dot(push, edges[2]));
    u += straight.x;
    v += straight.y;

    const float3 shortfalls = fmax(least - (float3)(1.0f - u - v, u, v), 0.0f);
    const float sum = shortfalls.x + shortfalls.y + shortfalls.z;
    const float3 move = (shortfalls.y - sum * u) * first + (shortfalls.z - sum * v) * second;
    return straight.x * first + straight.y * second +
           move * fmin((TBVHI_SAFE_LONGEST_MOVE * clearance) / tbvhi_length(move), 1.0f);
}

/* A point of a triangle, on its way from the triangle's own space to the world. */
typedef struct tbvhi_spot {
    float3 position, first, second; /* the last two are the edges from the first vertex */
    float3 error;                   /* what the instances so far cost on each axis */
    float extent;                   /* in the triangle's own space */
} tbvhi_spot;

TBVHI_INLINE tbvhi_spot tbvhi_spot_on(float3 v0, float3 v1, float3 v2, const tbvh_hit *hit) {
    const float3 first = v1 - v0, second = v2 - v0;
    const tbvhi_spot spot = {v0 + tbvhi_mad(tbvhi_splat(hit->u), first, hit->v * second), first, second,
                             tbvhi_splat(0.0f), tbvhi_largest(fmax(fabs(first), fabs(second)))};
    return spot;
}

/* Takes it out of an instance, and replaces its error by that of this instance. */
TBVHI_INLINE void tbvhi_transform_spot(const float4 rows[3], tbvhi_spot *spot) {
    spot->error = tbvhi_object_error(rows, tbvhi_transform(rows, spot->position, 0.0f));
    spot->position = tbvhi_transform(rows, spot->position, 1.0f);
    spot->first = tbvhi_transform(rows, spot->first, 0.0f);
    spot->second = tbvhi_transform(rows, spot->second, 0.0f);
}

/* The spot is in the world. `rows` is the whole transform that took it there, and counts only `in_instance`. */
TBVHI_INLINE float3 tbvhi_leave_spot(const tbvhi_spot *spot, bool in_instance, const float4 rows[3],
                                     const tbvh_hit *hit, float3 dir) {
    const float3 position = spot->position, first = spot->first, second = spot->second;
    const float3 error = spot->error + TBVHI_SAFE_POINT * fabs(position);
    const float3 normal = tbvhi_normal(first, second);
    const float longest = tbvhi_largest(fmax(fabs(first), fabs(second)));
    const float rescale = tbvhi_normalizer(longest), size = tbvhi_length(normal);
    if (!(size > 0.0f)) return position;

    /* How far rounding in the triangle's own space can move its plane. */
    const float3 rise =
        fabs(in_instance ? normal.x * rows[0].xyz + normal.y * rows[1].xyz + normal.z * rows[2].xyz : normal);
    const float tilt = fmin(rise.x, rise.y) + fmin(fmax(rise.x, rise.y), rise.z);
    const float blur = TBVHI_SAFE_TILT * spot->extent * tilt / size;
    const float step = (tbvhi_dot(fabs(normal), error) / size + blur + TBVHI_SAFE_LONGEST * longest) / size;
    const float largest_error = fmax(fmax(tbvhi_largest(error), blur), TBVHI_ROUNDING * longest);
    const float3 move = tbvhi_clear_edges(first * rescale, second * rescale, hit->u, hit->v,
                                          TBVHI_SAFE_CLEARANCE * largest_error * rescale);
    return position + tbvhi_mad(tbvhi_splat(tbvhi_dot(normal, dir) < 0.0f ? -step : step), normal, move / rescale);
}

/* `rows` is the transform of the triangle's instance, and counts only if it has one. */
TBVHI_INLINE float3 tbvhi_safe_origin(float3 v0, float3 v1, float3 v2, bool in_instance, const float4 rows[3],
                                      const tbvh_hit *hit, float3 dir) {
    tbvhi_spot spot = tbvhi_spot_on(v0, v1, v2, hit);
    if (in_instance) tbvhi_transform_spot(rows, &spot);
    return tbvhi_leave_spot(&spot, in_instance, rows, hit, dir);
}

#endif
