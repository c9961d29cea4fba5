/* ---- The queries that a program's own kernels call ---- */
#ifndef TBVHI_ENTRY_QUERIES_CL
#define TBVHI_ENTRY_QUERIES_CL

#include "../constants.cl"
#include "../api.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "../core/queries.cl"
#include "../core/safe_origin.cl"
#include "../core/locate.cl"
#include "../core/surface.cl"

TBVHI_INLINE tbvh_query tbvhi_or_defaults(const tbvh_query *given) {
    const tbvh_query defaults = {0, TBVH_CULL_NONE, 0, {0, 0, 0, 0}, 0.0f, 0, 0, 0};
    return given ? *given : defaults;
}

TBVHI_PUBLIC bool tbvh_intersect(tbvhi_quads bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_query *given) {
    const tbvh_query query = tbvhi_or_defaults(given);
    return tbvhi_intersect(bvh, ray, hit, &query);
}

TBVHI_PUBLIC bool tbvh_occluded(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *given) {
    const tbvh_query query = tbvhi_or_defaults(given);
    return tbvhi_occluded(bvh, ray, &query);
}

TBVHI_PUBLIC bool tbvh_closest_point(tbvhi_quads bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                     const tbvh_query *given) {
    const tbvh_query query = tbvhi_or_defaults(given);
    return tbvhi_closest_point(bvh, sphere, point, &query);
}

TBVHI_PUBLIC bool tbvh_locate(tbvhi_quads bvh, const tbvh_hit *hit, tbvh_location *location) {
    tbvhi_trail trail;
    return tbvhi_locate(bvh, hit, location, &trail);
}

TBVHI_PUBLIC bool tbvh_get_surface(tbvhi_quads bvh, const tbvh_hit *hit, tbvh_surface *surface,
                                   const tbvh_query *given) {
    return tbvhi_get_surface(bvh, hit, surface, given ? given->time : 0.0f);
}

TBVHI_PUBLIC float3 tbvh_safe_origin(float3 v0, float3 v1, float3 v2, const float *transform, const tbvh_hit *hit,
                                     float3 dir) {
    float4 rows[3];
    for (int i = 0; i < 3; i++)
        rows[i] = transform
                      ? (float4)(transform[4 * i], transform[4 * i + 1], transform[4 * i + 2], transform[4 * i + 3])
                      : (float4)(0.0f, 0.0f, 0.0f, 0.0f);
    return tbvhi_safe_origin(v0, v1, v2, transform != 0, rows, hit, dir);
}

#endif
