/* What tests expect of a backend's answers. */
#ifndef EXPECT_H
#define EXPECT_H

#include "backends.h"
#include "callbacks.h"
#include "geometry.h"
#include "meshes.h"
#include "oracle.h"
#include "vectors.h"
#include "tiny_bvh.h"

typedef struct ray_list {
    tbvh_ray *rays; /* for free() */
    size_t count;
} ray_list;

static const ray_list NO_RAYS = {NULL, 0};
void add_ray(ray_list *list, tbvh_ray ray);

/* One 8x8 camera tile for each 256 rays, then rays of every sort through the geometry. They start within `reach` of
 * their targets, except for a few that come from a thousand times as far. */
ray_list mixed_rays(const geometry *g, size_t count, double reach, rng seed);

/* Rays from `origin` at each corner, and at a point on each edge, of each triangle of a mesh under `transform`. */
ray_list seam_rays(const mesh *m, const affine *transform, vec origin);

/* The ray hits this primitive at t, to within rounding. */
void expect_hit(const backend *b, tbvh_ray ray, visibility v, double distance, uint32_t prim, uint32_t instance);
void expect_miss(const backend *b, tbvh_ray ray, visibility v);
void expect_all_to_hit(const backend *b, ray_list list);

/* Queries with their brute-force answers, worked out once for all backends. */
typedef struct query_set {
    const geometry *geom;
    visibility visible;
    ray_list list;
    ray_oracle oracle;
    tbvh_sphere *spheres;
    double *distances;
    size_t sphere_count;
} query_set;

/* Takes ownership of the rays. At least a tenth of them must be certain to hit, or the test would prove little. */
query_set query_set_of_rays(const geometry *g, ray_list list, visibility v);

/* Adds closest-point queries on, near and far from the geometry, with and without a radius. */
void query_set_add_points(query_set *q, size_t count, double reach, rng seed);

/* Mixed rays and points for geometry of the samples' size. */
query_set query_set_of_sample(const geometry *g, visibility v, size_t ray_count, size_t point_count);

/* The same, where each input has a time, a mask or a skip of its own. Some times are outside 0 to 1, and half the skips
 * name what the ray would hit first. */
enum { VARY_TIMES = 1, VARY_MASKS = 2, VARY_SKIPS = 4, VARY_ALL = 7 };
query_set query_set_varied(const geometry *g, visibility v, unsigned varied, size_t ray_count, size_t point_count);

/* The same for a scene in which the odd instances are hidden. It changes their masks, to hide them from the oracle. The
 * queries aim at them too, and have no mask. */
query_set query_set_of_even_instances(geometry *g, size_t ray_count, size_t point_count);

/* Compares the backend's closest hits and closest points with the oracle's. */
void check_answers(const backend *b, const query_set *q);

/* The same for tbvh_intersect_all. It does nothing on a device, which lacks that query. */
void check_all_hits(const backend *b, const query_set *q);

/* The same for the surfaces of the closest hits. It does nothing on a device whose trees lack an index. */
void check_surfaces(const backend *b, const query_set *q);

void query_set_free(query_set *q);

/* Calls check_answers for every backend, and frees the set. */
void check_each_backend(query_set q);

/* Tables for visibility.alphas: one that cuts triangles partly away, and one that keeps or drops them whole. */
extern const float PARTIAL_CUT_OUT[ALPHA_COUNT], WHOLE_CUT_OUT[ALPHA_COUNT];

#endif
