/* @replaces api.cl */
#ifdef __HIPCC__
#include <hip/hip_runtime.h>
#endif

/* ---- Types: the first six are those of tiny_bvh.h, which NVRTC cannot read. ------------------------------------ */

#if !defined(__CUDACC_RTC__) && defined(__has_include)
#if __has_include("tiny_bvh.h")
#include "../../tiny_bvh.h"
#endif
#endif

#ifndef TINY_BVH_H
struct tbvh_ray {
    float origin[3], tmin, dir[3], tmax;
};

struct tbvh_hit {
    float t, u, v;
    unsigned prim, instance;
};

struct tbvh_sphere {
    float center[3], radius;
};

struct tbvh_point {
    float position[3], distance, u, v;
    unsigned prim, instance;
};

struct tbvh_location {
    unsigned mesh, prim, levels;
    unsigned path[8]; /* TBVH_MAX_LEVELS */
};

struct tbvh_surface {
    tbvh_location location;
    float position[3];
    float normal[3];
    float front_origin[3];
    float back_origin[3];
    float vertices[3][3];
    float transform[12];
};
#endif

/* Zero means the default, and a null pointer all defaults. Later versions may add fields at the end. */
struct tbvh_device_query {
    unsigned mask;          /* 0 = all bits */
    unsigned cull;          /* TBVH_CULL_NONE, TBVH_CULL_BACK or TBVH_CULL_FRONT */
    unsigned index;         /* for the program's own functions */
    const void *buffers[4]; /* for the program's own functions */
    float time;             /* at which moving things are seen, from 0 to 1 */
    unsigned skip;          /* unless this is 0, the query passes over the primitive with the next two numbers */
    unsigned skip_prim, skip_instance;
};

/* ---- Functions for your kernels: each does what its namesake in tiny_bvh.h does. -------------------------------- */

#define TBVHI_DEVICE static __device__ __forceinline__

TBVHI_DEVICE tbvh_ray tbvh_make_ray(float3 origin, float3 dir, float tmin, float tmax);
TBVHI_DEVICE bool tbvh_intersect(const uint4 *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_device_query *query);
TBVHI_DEVICE bool tbvh_occluded(const uint4 *bvh, const tbvh_ray *ray, const tbvh_device_query *query);
TBVHI_DEVICE bool tbvh_closest_point(const uint4 *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                     const tbvh_device_query *query);
/* These two are false for a miss, for numbers that name nothing, and if they need an index that is not there. A scene
 * has one if it comes from tbvh_build_scene. tbvh_get_surface also needs that of the triangles, which tbvh_build_meshes
 * makes and tbvh_build does not. Of the query, it reads only the time. */
TBVHI_DEVICE bool tbvh_locate(const uint4 *bvh, const tbvh_hit *hit, tbvh_location *location);
TBVHI_DEVICE bool tbvh_get_surface(const uint4 *bvh, const tbvh_hit *hit, tbvh_surface *surface,
                                   const tbvh_device_query *query);
/* `transform` is 12 floats, or null. */
TBVHI_DEVICE float3 tbvh_safe_origin(float3 v0, float3 v1, float3 v2, const float *transform, const tbvh_hit *hit,
                                     float3 dir);

/* ---- Functions that your program defines, after this file, if it sets their macro. -------------------------------
 * Their contracts are those of tbvh_query.filter and tbvh_shape_callbacks in tiny_bvh.h. `query` is never null. */

#if defined(TBVH_FILTER) && TBVH_FILTER
static __device__ bool tbvh_filter(const tbvh_device_query *query, const tbvh_ray *ray, const tbvh_hit *candidate);
#endif
#if defined(TBVH_SHAPES) && TBVH_SHAPES
static __device__ bool tbvh_shape_intersect(const tbvh_device_query *query, unsigned tag, unsigned prim,
                                            const tbvh_ray *ray, tbvh_hit *hit);
#endif
#if defined(TBVH_SHAPE_POINTS) && TBVH_SHAPE_POINTS
static __device__ bool tbvh_shape_closest_point(const tbvh_device_query *query, unsigned tag, unsigned prim,
                                                float3 from, tbvh_point *point);
#endif
