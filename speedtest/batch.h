/* The sets of queries that are timed, each with the answers that single calls on the CPU give. */
#ifndef SPEEDTEST_BATCH_H
#define SPEEDTEST_BATCH_H

#include "exact.h"

typedef enum { QUERY_INTERSECT, QUERY_OCCLUDED, QUERY_POINT, QUERY_KINDS } query_kind;
enum { SET_PRIMARY, SET_DIFFUSE, SET_OCCLUSION, RAY_SETS };
enum { POINT_SETS = 2, TILE = 8, TILE_RAYS = TILE * TILE };

typedef struct batch {
    const char *name;
    query_kind kind;
    geometry world;
    size_t count;
    tbvh_ray *rays;       /* for the two kinds of ray query, */
    tbvh_hit *hits;       /* with their closest hits */
    tbvh_sphere *spheres; /* for QUERY_POINT, */
    tbvh_point *points;   /* with their closest points */
} batch;

/* The geometry, its tree in TBVH_LAYOUT_CPU, and the threads to work with. */
typedef struct batch_source {
    geometry world;
    const tbvh_bvh *reference;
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
