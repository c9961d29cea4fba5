/* The oracle: ray and point queries in double precision and without a tree. It says what a correct single-precision
 * answer may be, as a ray within rounding of an edge may hit or miss, and t has a range. */
#ifndef SPEEDTEST_BENCH_ORACLE_H
#define SPEEDTEST_BENCH_ORACLE_H

#include "support/scene.h"
#include "geometry.h"
#include "precise.h"
#include "tiny_bvh.h"
#include <stdbool.h>
#include <stddef.h>

/* Whether the ray may hit that primitive at that t, u and v, or for a miss, whether it is written as one. `latest`
 * receives the largest t that the same hit could have been given. */
bool oracle_allows_hit(const geometry *world, const tbvh_ray *ray, float time, const tbvh_hit *hit, double *latest);

/* Tests every primitive. A ray along an edge that two triangles share must hit one of them. */
ray_truth oracle_trace(const geometry *world, const tbvh_ray *ray, float time);

typedef struct count_truth {
    size_t least, most;
} count_truth;

/* How many triangles of a still mesh without instances the ray may cross. */
count_truth oracle_count_hits(const geometry *world, const tbvh_ray *ray);

/* The point that a hit's u and v name. The hit must name a primitive. A triangle without area has the normal 0. */
surface_truth oracle_surface(const geometry *world, const tbvh_ray *ray, float time, const tbvh_hit *hit);

/* Whether the point lies on its triangle, with that u, v and distance. `slack` receives the rounding allowed for it. */
bool oracle_allows_point(const scene *mesh, const tbvh_sphere *sphere, const tbvh_point *point, double *slack);

/* Tests every triangle, and returns the largest distance that the closest point may be given. */
double oracle_distance(const scene *mesh, const tbvh_sphere *sphere);

#endif
