/* The tests' filter and custom shape. The CPU and the device both run this text, so it is valid C, OpenCL C and
 * CUDA. tests/shaders/callbacks.shader says the same in GLSL and HLSL. */
#ifndef CALLBACKS_H
#define CALLBACKS_H

#if defined(__OPENCL_C_VERSION__)
#define FLOAT_SQRT sqrt
#define ANYWHERE static inline
#elif defined(__CUDACC__)
#define FLOAT_SQRT sqrtf
#define ANYWHERE static __device__ inline
#else
#include "tiny_bvh.h"

#include <math.h>
#define FLOAT_SQRT sqrtf
#define ANYWHERE static inline
#endif

#define ALPHA_COUNT 16

/* A cut-out: each primitive is solid only where u is below its entry in a table. */
ANYWHERE unsigned alpha_index(unsigned prim, unsigned instance) { return (prim + 5 * instance) % ALPHA_COUNT; }

/* The caller looks up `origin` by the index that the library gave the filter. So if the library passes a wrong index,
 * or a ray in object space, the origins differ and the test loses its hits. */
ANYWHERE bool cut_out_accepts(float alpha, const float origin[3], const tbvh_ray *ray, const tbvh_hit *hit) {
    return hit->u < alpha && ray->origin[0] == origin[0] && ray->origin[1] == origin[1] && ray->origin[2] == origin[2];
}

ANYWHERE float dot3(const float a[3], const float b[3]) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

/* A ray enters at u = 1 and leaves at u = 0, so that a cut-out can reject the entry and make the library ask again. */
ANYWHERE bool sphere_intersect(tbvh_sphere sphere, const tbvh_ray *ray, tbvh_hit *hit) {
    float gap[3];
    for (int i = 0; i < 3; i++) gap[i] = sphere.center[i] - ray->origin[i];
    const float speed2 = dot3(ray->dir, ray->dir), middle = dot3(gap, ray->dir) / speed2;
    for (int i = 0; i < 3; i++) gap[i] -= middle * ray->dir[i];
    const float reach2 = (sphere.radius * sphere.radius - dot3(gap, gap)) / speed2;
    if (!(reach2 > 0)) return false;
    const float reach = FLOAT_SQRT(reach2);
    /* `volatile` makes x87 round to a float, so that this equals the tmin with which the library asks again. */
    const volatile float entry = middle - reach;
    const bool enters = entry > ray->tmin;
    hit->t = enters ? entry : middle + reach;
    hit->u = enters ? 1.0f : 0.0f;
    hit->v = 0.5f;
    return hit->t > ray->tmin && hit->t < ray->tmax;
}

ANYWHERE bool sphere_closest_point(tbvh_sphere sphere, const float from[3], tbvh_point *point) {
    float away[3];
    for (int i = 0; i < 3; i++) away[i] = from[i] - sphere.center[i];
    const float scale = sphere.radius / FLOAT_SQRT(dot3(away, away));
    for (int i = 0; i < 3; i++) point->position[i] = sphere.center[i] + scale * away[i];
    point->u = 0;
    point->v = 0.5f;
    return true;
}

#endif
