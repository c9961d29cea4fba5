/* What tests expect of a tracer's answers. */
#ifndef EXPECT_H
#define EXPECT_H

#include "backends.h"

#include <stdlib.h>
#include <string.h>

typedef struct ray_list {
    tbvh_ray *rays; /* for free() */
    size_t count;
} ray_list;

static const ray_list NO_RAYS = {NULL, 0};
void add_ray(ray_list *list, tbvh_ray ray);

/* One 8x8 camera tile for each 256 rays, then rays of every sort through the geometry. They start within `reach` of
 * their targets, except for a few that come from a thousand times as far. */
ray_list mixed_rays(const world *w, size_t count, double reach, rng seed);

/* Rays from `origin` at each corner, and at a point on each edge, of each triangle of a mesh under `transform`. */
ray_list seam_rays(const mesh *m, const affine *transform, vec origin);

/* The ray hits this primitive at t, to within rounding. */
void expect_hit(const tracer *t, tbvh_ray ray, view v, double distance, uint32_t prim, uint32_t instance);
void expect_miss(const tracer *t, tbvh_ray ray, view v);
void expect_all_to_hit(const tracer *t, ray_list list);

/* Queries with their brute-force answers, worked out once for all tracers. */
typedef struct exam {
    const world *geometry;
    view visible;
    ray_list list;
    ray_oracle oracle;
    tbvh_sphere *spheres;
    double *distances;
    size_t sphere_count;
} exam;

/* Takes over the rays, of which a tenth must be certain to hit. */
exam exam_of_rays(const world *w, ray_list list, view v);

/* Adds closest-point queries on, near and far from the geometry, with and without a radius. */
void exam_add_points(exam *e, size_t count, double reach, rng seed);

/* Mixed rays and points for a world of the samples' size. */
exam exam_of_sample(const world *w, view v, size_t ray_count, size_t point_count);

void sit_exam(const tracer *t, const exam *e);
void sit_exam_of_all_hits(const tracer *t, const exam *e); /* does nothing on a device */
void exam_free(exam *e);

/* Every tracer sits the exam, which is then freed. */
void examine_all(exam e);

/* Tables for view.alphas: one that cuts triangles partly away, and one that keeps or drops them whole. */
extern const float PARTIAL_CUT_OUT[ALPHA_COUNT], WHOLE_CUT_OUT[ALPHA_COUNT];

#endif
