/* The sets of queries that are timed, each with the answers that single calls on the CPU give. */
#ifndef SPEEDTEST_BENCH_BATCH_H
#define SPEEDTEST_BENCH_BATCH_H

#include "oracle.h"
#include "support/camera.h"
#include "tiny_bvh.h"
#include <stddef.h>

typedef enum { QUERY_INTERSECT, QUERY_OCCLUDED, QUERY_POINT, QUERY_KINDS } query_kind;
enum { SET_PRIMARY, SET_DIFFUSE, SET_OCCLUSION, RAY_SETS };
enum { SET_NEAR, SET_VOLUME, POINT_SETS };
enum { TILE = 8, TILE_RAYS = TILE * TILE };

typedef struct batch {
    const char *name;
    query_kind kind;
    geometry world;
    size_t count;
    tbvh_ray *rays;       /* NULL for QUERY_POINT */
    tbvh_hit *hits;       /* the rays' closest hits, also for QUERY_OCCLUDED */
    tbvh_sphere *spheres; /* NULL unless it is QUERY_POINT */
    tbvh_point *points;   /* the spheres' closest points */
} batch;

/* The geometry, its tree in TBVH_LAYOUT_CPU, and the threads to work with. */
typedef struct batch_source {
    geometry world;
    const tbvh_bvh *tree;
    unsigned threads;
} batch_source;

/* The primary, diffuse and occlusion rays for an image of whole tiles. `diagonal` is that of the geometry's bounds. */
void batch_make_rays(const batch_source *source, const camera *view, float diagonal, unsigned width, unsigned height,
                     batch sets[RAY_SETS]);

/* Points near the surface, and points anywhere in the bounds, with no limit on the radius. */
void batch_make_points(const batch_source *source, size_t count, batch sets[POINT_SETS]);

void batch_free(batch *sets, size_t count);

const void *batch_inputs(const batch *set);
size_t batch_input_size(const batch *set);
size_t batch_result_size(const batch *set);

/* Room for the results, filled with bytes that no query writes. The caller frees it. */
void *batch_new_results(const batch *set);

/* The share of the rays that hit. */
double batch_hit_share(const batch *set);

#endif
