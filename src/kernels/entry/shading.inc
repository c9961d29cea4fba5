#include "../core/queries.cl"
#include "../core/safe_origin.cl"
#include "../core/locate.cl"
#include "../core/surface.cl"

/* ---- The queries that a shader calls ---- */

tbvh_query tbvh_default_query() {
    const tbvh_query query = {0, TBVH_CULL_NONE, 0, 0.0f, 0, 0, 0};
    return query;
}

bool tbvh_intersect(tbvh_ray ray, out tbvh_hit hit, tbvh_query query) { return tbvhi_intersect(0, ray, hit, query); }
bool tbvh_intersect(tbvh_ray ray, out tbvh_hit hit) { return tbvh_intersect(ray, hit, tbvh_default_query()); }

bool tbvh_occluded(tbvh_ray ray, tbvh_query query) { return tbvhi_occluded(0, ray, query); }
bool tbvh_occluded(tbvh_ray ray) { return tbvh_occluded(ray, tbvh_default_query()); }

bool tbvh_closest_point(tbvh_sphere sphere, out tbvh_point found, tbvh_query query) {
    return tbvhi_closest_point(0, sphere, found, query);
}

bool tbvh_closest_point(tbvh_sphere sphere, out tbvh_point found) {
    return tbvh_closest_point(sphere, found, tbvh_default_query());
}

bool tbvh_locate(tbvh_hit hit, out tbvh_location location) {
    tbvhi_trail trail;
    return tbvhi_locate(0, hit, location, trail);
}

bool tbvh_get_surface(tbvh_hit hit, out tbvh_surface surface, tbvh_query query) {
    return tbvhi_get_surface(0, hit, surface, query.time);
}

bool tbvh_get_surface(tbvh_hit hit, out tbvh_surface surface) { return tbvhi_get_surface(0, hit, surface, 0.0f); }

float3 tbvh_safe_origin(float3 v0, float3 v1, float3 v2, const float4 transform[3], tbvh_hit hit, float3 dir) {
    return tbvhi_safe_origin(v0, v1, v2, true, transform, hit, dir);
}

float3 tbvh_safe_origin(float3 v0, float3 v1, float3 v2, tbvh_hit hit, float3 dir) {
    const float4 zero = (float4)(0.0f, 0.0f, 0.0f, 0.0f), no_transform[3] = {zero, zero, zero};
    return tbvhi_safe_origin(v0, v1, v2, false, no_transform, hit, dir);
}
