/* The sets of queries that are timed, each with the answers that single calls on the CPU give. */
#ifndef SPEEDTEST_BENCH_BATCH_H
#define SPEEDTEST_BENCH_BATCH_H

#include "geometry.h"
#include "support/camera.h"
#include "support/macros.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <stdbool.h>
#include <stddef.h>

typedef enum { QUERY_INTERSECT, QUERY_OCCLUDED, QUERY_POINT, QUERY_KINDS } query_kind;
enum { SET_PRIMARY, SET_DIFFUSE, SET_OCCLUSION, RAY_SETS };
enum { SET_NEAR, SET_VOLUME, POINT_SETS };
enum { TILE = 8, TILE_RAYS = TILE * TILE };
enum { UNWRITTEN_BYTE = 0xee }; /* no valid flag, and as a word no valid primitive */

typedef struct batch {
    const char *name;
    query_kind kind;
    geometry world;
    size_t count;
    tbvh_ray *rays;       /* NULL for QUERY_POINT */
    tbvh_hit *hits;       /* the rays' closest hits, also for QUERY_OCCLUDED */
    float *times;         /* one for each ray; NULL unless something moves */
    tbvh_sphere *spheres; /* NULL unless it is QUERY_POINT */
    tbvh_point *points;   /* the spheres' closest points */
} batch;

/* The geometry, its tree in TBVH_LAYOUT_CPU, and the threads to work with. */
typedef struct batch_source {
    geometry world;
    const tbvh_bvh *tree;
    unsigned threads;
} batch_source;

/* The primary, diffuse and occlusion rays for an image of whole tiles. `diagonal` is that of the geometry's bounds.
 * If the geometry moves, each pixel's rays have a random time. */
void batch_make_rays(const batch_source *source, const camera *view, float diagonal, unsigned width, unsigned height,
                     batch sets[RAY_SETS]);

/* Points near the surface, and points anywhere in the bounds, with no limit on the radius. */
void batch_make_points(const batch_source *source, size_t count, batch sets[POINT_SETS]);

/* A new batch of closest-hit queries: those of the rays that hit. */
batch batch_of_hits(const batch *set);

/* The unit normal at hit i, on the side that its ray came from. */
vec3 batch_facing_normal(const batch *set, size_t i);

void batch_free(batch *sets, size_t count);

static inline float batch_time(const batch *set, size_t i) { return set->times ? set->times[i] : 0; }

/* The single call for ray i, at its time. */
static inline void batch_intersect(const batch *set, size_t i, const tbvh_bvh *tree, tbvh_hit *hit) {
    if (!set->times) {
        tbvh_intersect(tree, &set->rays[i], hit);
        return;
    }
    tbvh_query query = ZERO;
    query.time = set->times[i];
    tbvh_intersect_with(tree, &set->rays[i], hit, &query);
}

static inline bool batch_occluded(const batch *set, size_t i, const tbvh_bvh *tree) {
    if (!set->times) return tbvh_occluded(tree, &set->rays[i]);
    tbvh_query query = ZERO;
    query.time = set->times[i];
    return tbvh_occluded_with(tree, &set->rays[i], &query);
}

const void *batch_inputs(const batch *set);
size_t batch_input_size(const batch *set);
size_t batch_result_size(const batch *set);

/* Room for the results, filled with bytes that no query writes. The caller frees it. */
void *batch_new_results(const batch *set);

/* The share of the rays that hit. */
double batch_hit_share(const batch *set);

#endif
