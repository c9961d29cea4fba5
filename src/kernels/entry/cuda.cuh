#include "queries.cl"

} /* namespace */
} /* namespace tbvhi */

/* ---- The same queries, outside the namespace ---- */

TBVHI_DEVICE tbvh_ray tbvh_make_ray(float3 origin, float3 dir, float tmin, float tmax) {
    return tbvhi::tbvh_make_ray(origin, dir, tmin, tmax);
}

TBVHI_DEVICE bool tbvh_intersect(const uint4 *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_device_query *query) {
    return tbvhi::tbvh_intersect(bvh, ray, hit, query);
}

TBVHI_DEVICE bool tbvh_occluded(const uint4 *bvh, const tbvh_ray *ray, const tbvh_device_query *query) {
    return tbvhi::tbvh_occluded(bvh, ray, query);
}

TBVHI_DEVICE bool tbvh_closest_point(const uint4 *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                     const tbvh_device_query *query) {
    return tbvhi::tbvh_closest_point(bvh, sphere, point, query);
}

TBVHI_DEVICE bool tbvh_locate(const uint4 *bvh, const tbvh_hit *hit, tbvh_location *location) {
    return tbvhi::tbvh_locate(bvh, hit, location);
}

TBVHI_DEVICE bool tbvh_get_surface(const uint4 *bvh, const tbvh_hit *hit, tbvh_surface *surface,
                                   const tbvh_device_query *query) {
    return tbvhi::tbvh_get_surface(bvh, hit, surface, query);
}

TBVHI_DEVICE float3 tbvh_safe_origin(float3 v0, float3 v1, float3 v2, const float *transform, const tbvh_hit *hit,
                                     float3 dir) {
    return tbvhi::tbvh_safe_origin(v0, v1, v2, transform, hit, dir);
}

/* In tiny_bvh.h these are the values of enums, which host code needs with their types. */
#ifdef TINY_BVH_H
#undef TBVH_LAYOUT_BVH2
#undef TBVH_LAYOUT_BVH4
#undef TBVH_LAYOUT_CWBVH
#undef TBVH_CULL_NONE
#undef TBVH_CULL_BACK
#undef TBVH_CULL_FRONT
#endif
