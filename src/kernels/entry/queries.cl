/* ---- The queries that a program's own kernels call ---- */
#ifndef TBVHI_ENTRY_QUERIES_CL
#define TBVHI_ENTRY_QUERIES_CL

#include "../api.cl"
#include "../core/vectors.cl"
#include "../core/rules.cl"
#include "../core/walk.cl"

static inline bool tbvh_intersect(__global const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit,
                                  const tbvh_query *query) {
    return tbvhi_walk(bvh, ray, query, TBVHI_CLOSEST_HIT, hit, 0);
}

static inline bool tbvh_occluded(__global const tbvh_bvh *bvh, const tbvh_ray *ray, const tbvh_query *query) {
    tbvh_hit hit;
    return tbvhi_walk(bvh, ray, query, TBVHI_ANY_HIT, &hit, 0);
}

static inline bool tbvh_closest_point(__global const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                      const tbvh_query *query) {
    float3 position = tbvhi_vector(sphere->center);
    const tbvh_ray around = tbvh_make_ray(position, (float3)(0.0f), 0.0f, sphere->radius);
    tbvh_hit hit;
    const bool found = tbvhi_walk(bvh, &around, query, TBVHI_CLOSEST_POINT, &hit, &position);
    const tbvh_point result = {{position.x, position.y, position.z}, hit.t, hit.u, hit.v, hit.prim, hit.instance};
    *point = result;
    return found;
}

#endif
