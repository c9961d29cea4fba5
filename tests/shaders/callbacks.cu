/* The filter and the spheres of tests/kit/callbacks.h, in CUDA. The query's first buffer has the extras. */

static __device__ const float *extras_of(const tbvh_device_query *query) { return (const float *)query->buffers[0]; }

static __device__ tbvh_sphere sphere_of(const tbvh_device_query *query, unsigned index) {
    const float *stored = extras_of(query) + EXTRAS_SPHERES + 4 * index;
    const tbvh_sphere sphere = {{stored[0], stored[1], stored[2]}, stored[3]};
    return sphere;
}

__device__ bool tbvh_filter(const tbvh_device_query *query, const tbvh_ray *ray, const tbvh_hit *candidate) {
    const float *extras = extras_of(query);
    if (extras[EXTRAS_HAS_FILTER] == 0) return true;
    const float alpha = extras[EXTRAS_ALPHAS + alpha_index(candidate->prim, candidate->instance)];
    return cut_out_accepts(alpha, extras + EXTRAS_ORIGINS + 3 * query->index, ray, candidate);
}

__device__ bool tbvh_shape_intersect(const tbvh_device_query *query, unsigned tag, unsigned prim, const tbvh_ray *ray,
                                     tbvh_hit *hit) {
    return sphere_intersect(sphere_of(query, tag + prim), ray, hit);
}

__device__ bool tbvh_shape_closest_point(const tbvh_device_query *query, unsigned tag, unsigned prim, float3 from,
                                         tbvh_point *point) {
    const float coordinates[3] = {from.x, from.y, from.z};
    return sphere_closest_point(sphere_of(query, tag + prim), coordinates, point);
}
