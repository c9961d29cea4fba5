/* Kernels that call all of traverse.cuh, for vendors.py to compile under HIP. They are never run. */
#include "shaders/traverse.cuh"

#define KERNEL extern "C" __global__ __launch_bounds__(64) void

static __device__ unsigned item() { return blockIdx.x * blockDim.x + threadIdx.x; }

KERNEL intersect(const uint4 *bvh, const tbvh_ray *rays, tbvh_hit *hits, tbvh_device_query query) {
    const tbvh_ray ray = rays[item()];
    tbvh_hit hit;
    tbvh_intersect(bvh, &ray, &hit, &query);
    hits[item()] = hit;
}

KERNEL occluded(const uint4 *bvh, const tbvh_ray *rays, bool *results, tbvh_device_query query) {
    const tbvh_ray ray = rays[item()];
    results[item()] = tbvh_occluded(bvh, &ray, &query);
}

KERNEL closest_point(const uint4 *bvh, const tbvh_sphere *spheres, tbvh_point *points, tbvh_device_query query) {
    const tbvh_sphere sphere = spheres[item()];
    tbvh_point point;
    tbvh_closest_point(bvh, &sphere, &point, &query);
    points[item()] = point;
}

KERNEL safe_origin(const float3 *vertices, const float *transform, const tbvh_hit *hits, float3 dir, tbvh_ray *rays) {
    const tbvh_hit hit = hits[item()];
    const float3 *triangle = vertices + 3 * hit.prim;
    const float3 origin = tbvh_safe_origin(triangle[0], triangle[1], triangle[2], transform, &hit, dir);
    rays[item()] = tbvh_make_ray(origin, dir, 0, hit.t);
}

KERNEL get_surface(const uint4 *bvh, const tbvh_hit *hits, tbvh_surface *surfaces, tbvh_device_query query) {
    const tbvh_hit hit = hits[item()];
    tbvh_surface surface;
    tbvh_get_surface(bvh, &hit, &surface, &query);
    surfaces[item()] = surface;
}

/* The callbacks read their answers from the query's buffers, so that the compiler cannot foresee them. */
#if TBVH_FILTER
static __device__ bool tbvh_filter(const tbvh_device_query *query, const tbvh_ray *ray, const tbvh_hit *candidate) {
    return candidate->u * ray->dir[0] < ((const float *)query->buffers[0])[candidate->prim];
}
#endif

#if TBVH_SHAPES
static __device__ bool tbvh_shape_intersect(const tbvh_device_query *query, unsigned tag, unsigned prim,
                                            const tbvh_ray *ray, tbvh_hit *hit) {
    *hit = ((const tbvh_hit *)query->buffers[1])[tag + prim];
    return hit->t < ray->tmax;
}
#endif

#if TBVH_SHAPE_POINTS
static __device__ bool tbvh_shape_closest_point(const tbvh_device_query *query, unsigned tag, unsigned prim,
                                                float3 from, tbvh_point *point) {
    *point = ((const tbvh_point *)query->buffers[2])[tag + prim];
    return point->position[0] != from.x;
}
#endif
