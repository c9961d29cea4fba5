/* What the parts of the speedtest share. Trees and rays are made when first asked for, and kept. */
#ifndef SPEEDTEST_BENCH_BENCH_H
#define SPEEDTEST_BENCH_BENCH_H

#include "batch.h"
#include "options.h"
#include "geometry.h"
#include "peer.h"
#include "support/camera.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "timing.h"
#include "tiny_bvh.h"
#include "validate.h"
#include <stddef.h>

/* How many rays a processor needs to show its speed. */
typedef enum { SIZE_SMALL, SIZE_CPU, SIZE_GPU, SIZES } batch_size;

/* Geometry with its camera, trees and queries: the scene itself, the grid of its instances, or one of blobs.h or
 * recipes.h. */
typedef struct workload {
    const char *name;      /* NULL unless it comes from a recipe */
    const char *peer_form; /* how the peer holds it, if there is a choice; else NULL */
    geometry world;
    camera view;
    float diagonal;
    tbvh_bvh *trees[LAYOUTS][QUALITIES];
    peer_tree *peer_trees[QUALITIES];
    batch rays[SIZES][RAY_SETS], points[SIZES][POINT_SETS];
} workload;

typedef struct bench {
    options opts;
    scene mesh;
    workload plain, instanced;
    tbvh_instance *instances; /* those of `instanced` */
    const peer_library *peer; /* may be NULL */
    tbvh_pool *pool;          /* the tasks of every tree and of the device's context, as the peer has its own */
    validator checks;
} bench;

/* Loads the scene and picks its camera, once `opts` is set. */
void bench_open(bench *b);
void bench_close(bench *b);

/* Frees a workload's trees and queries, but not its geometry. */
void bench_close_workload(const bench *b, workload *s);

tbvh_options bench_options(const bench *b, unsigned layout, unsigned quality);
tbvh_bvh *bench_tree(bench *b, workload *work, unsigned layout, unsigned quality);
peer_tree *bench_peer_tree(bench *b, workload *work, unsigned quality); /* NULL without a peer */

/* The layouts of --layout, or if that was not given, only the CPU's own. */
unsigned bench_cpu_layouts(const bench *b);

/* The device layouts are slow on the CPU, so they get fewer queries. */
batch_size bench_cpu_size(unsigned layout);

/* These return RAY_SETS and POINT_SETS batches, whose own answers have been validated. */
const batch *bench_rays(bench *b, workload *work, batch_size size);
const batch *bench_points(bench *b, batch_size size);

/* The mesh's vertices under a gentle wave. The caller frees them. */
vec3 *bench_bend_vertices(const scene *mesh);

/* The schedule for work that is timed as a whole, such as a build. */
schedule bench_schedule(const bench *b);

/* Starts a row that says which tree it is about. */
void bench_tree_row(unsigned layout, unsigned quality);

/* The same with a workload's `name` and `peer_form`, either of which may be NULL. */
void bench_workload_row(const char *name, const char *peer_form, unsigned layout, unsigned quality);

/* Adds the cells that tell how a validation went. */
void bench_tally_cells(tally found);

/* Validates the results, and adds those cells. */
void bench_validate(bench *b, const batch *set, const void *results, const char *source);

/* Adds a line to the table with the size of each set, and the share of its rays that hit. */
void bench_note_sets(const char *heading, const batch *sets, size_t count);

#endif
