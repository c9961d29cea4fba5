/* The oracle: ray and point queries in double precision and without a tree. It says what a correct single-precision
 * answer may be, as a ray within rounding of an edge may hit or miss, and t has a range. */
#ifndef SPEEDTEST_BENCH_ORACLE_H
#define SPEEDTEST_BENCH_ORACLE_H

#include "support/scene.h"
#include "tiny_bvh.h"
#include <stdbool.h>
#include <stddef.h>

/* A mesh, or if instance_count is not 0, its instances, which may only be rotated, scaled uniformly and moved. */
typedef struct geometry {
    const scene *mesh;
    const tbvh_instance *instances;
    size_t instance_count;
} geometry;

/* Whether the ray may hit that triangle at that t, u and v, or for a miss, whether it is written as one. `latest`
 * receives the largest t that the same hit could have been given. */
bool oracle_allows_hit(const geometry *world, const tbvh_ray *ray, const tbvh_hit *hit, double *latest);

typedef struct ray_truth {
    bool may_hit;
    double must_hit_by; /* INFINITY if the ray may miss */
} ray_truth;

/* Tests every triangle. A ray along an edge that two triangles share must hit one of them. */
ray_truth oracle_trace(const geometry *world, const tbvh_ray *ray);

/* Whether the point lies on its triangle, with that u, v and distance. `slack` receives the rounding allowed for it. */
bool oracle_allows_point(const scene *mesh, const tbvh_sphere *sphere, const tbvh_point *point, double *slack);

/* Tests every triangle, and returns the largest distance that the closest point may be given. */
double oracle_distance(const scene *mesh, const tbvh_sphere *sphere);

#endif
