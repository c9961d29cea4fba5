/* ---- The three walks, each with the stack that it needs ---- */
#ifndef TBVHI_CORE_QUERIES_CL
#define TBVHI_CORE_QUERIES_CL

#include "../constants.cl"
#include "../api.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "vectors.cl"
#include "rules.cl"
#include "layout_links.cl"
#include "layout_cwbvh.cl"
#include "search.cl"
#include "walk.cl"

TBVHI_INLINE bool tbvhi_intersect(tbvhi_quads bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_query *query) {
    TBVHI_DECLARE_MEMORY(memory, TBVHI_ENTRY_WORDS(TBVHI_CLOSEST_HIT));
    tbvhi_search no_search;
    return tbvhi_walk(bvh, ray, query, TBVHI_CLOSEST_HIT, hit, &no_search, memory);
}

TBVHI_INLINE bool tbvhi_occluded(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *query) {
    TBVHI_DECLARE_MEMORY(memory, TBVHI_ENTRY_WORDS(TBVHI_ANY_HIT));
    tbvhi_search no_search;
    tbvh_hit hit;
    return tbvhi_walk(bvh, ray, query, TBVHI_ANY_HIT, &hit, &no_search, memory);
}

TBVHI_INLINE bool tbvhi_closest_point(tbvhi_quads bvh, const tbvh_sphere *sphere, tbvh_point *found,
                                      const tbvh_query *query) {
    TBVHI_DECLARE_MEMORY(memory, TBVHI_ENTRY_WORDS(TBVHI_CLOSEST_POINT));
    tbvhi_search search = tbvhi_begin_search(bvh, tbvhi_vector(sphere->center), sphere->radius);
    const tbvh_ray no_ray = tbvh_make_ray(tbvhi_splat(0.0f), tbvhi_splat(0.0f), 0.0f, 0.0f);
    tbvh_hit hit;
    (void)tbvhi_walk(bvh, &no_ray, query, TBVHI_CLOSEST_POINT, &hit, &search, memory);
    hit = search.best.hit;
    const float3 position = tbvhi_world_position(&search, &search.best);
    const tbvh_point result = {{position.x, position.y, position.z}, hit.t, hit.u, hit.v, hit.prim, hit.instance};
    *found = result;
    return hit.prim != TBVH_NONE;
}

#endif
