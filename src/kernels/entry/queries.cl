/* ---- The queries that a program's own kernels call ---- */
#ifndef TBVHI_ENTRY_QUERIES_CL
#define TBVHI_ENTRY_QUERIES_CL

#include "../api.cl"
#include "../core/vectors.cl"
#include "../core/rules.cl"
#include "../core/points.cl"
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
    tbvhi_search search = tbvhi_begin_search(bvh, tbvhi_vector(sphere->center), sphere->radius);
    const tbvh_ray unused = tbvh_make_ray((float3)(0.0f), (float3)(0.0f), 0.0f, 0.0f);
    tbvh_hit hit;
    (void)tbvhi_walk(bvh, &unused, query, TBVHI_CLOSEST_POINT, &hit, &search);
    hit = search.best.hit;
    const float3 position = tbvhi_world_position(&search, &search.best);
    const tbvh_point result = {{position.x, position.y, position.z}, hit.t, hit.u, hit.v, hit.prim, hit.instance};
    *point = result;
    return hit.prim != TBVH_NONE;
}

#endif
