/* What the parts of the speedtest share. Trees and rays are made when first asked for, and kept. */
#ifndef SPEEDTEST_BENCH_H
#define SPEEDTEST_BENCH_H

#include "options.h"
#include "peer.h"
#include "race.h"
#include "report.h"
#include "validate.h"

/* Declares `member`, and runs a statement for each bit of the set. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declared name cannot have them */
#define FOR_BITS(bit, set) for (unsigned bit = 0; (set) >> (bit); (bit)++)
#define FOR_EACH(member, set) FOR_BITS(member, set) if (has(set, member))

#define DEVICE_LAYOUTS (1u << TBVH_LAYOUT_BVH2 | 1u << TBVH_LAYOUT_BVH4 | 1u << TBVH_LAYOUT_CWBVH)

/* How many rays a processor needs to show its speed. */
typedef enum { SIZE_SMALL, SIZE_CPU, SIZE_GPU, SIZES } batch_size;

/* Geometry with a camera: the scene itself, or its crowd of instances. */
typedef struct stage {
    geometry world;
    camera view;
    float diagonal;
    tbvh_bvh *trees[LAYOUTS][QUALITIES];
    peer_tree *peer_trees[QUALITIES];
    batch rays[SIZES][RAY_SETS], points[SIZES][POINT_SETS];
} stage;

typedef struct bench {
    options opts;
    scene mesh;
    stage single, crowd;
    tbvh_instance *instances; /* the crowd's */
    const peer *rival;        /* may be NULL */
    validator checks;
} bench;

/* Loads the scene and picks its camera, once `opts` is set. */
void bench_open(bench *b);
void bench_close(bench *b);

tbvh_options bench_options(const bench *b, unsigned layout, unsigned quality);
tbvh_bvh *bench_tree(bench *b, stage *on, unsigned layout, unsigned quality);
peer_tree *bench_peer_tree(bench *b, stage *on, unsigned quality); /* NULL without a peer */

/* RAY_SETS and POINT_SETS batches, whose own answers have been validated. */
const batch *bench_rays(bench *b, stage *on, batch_size size);
const batch *bench_points(bench *b, batch_size size);

/* The scene's vertices under a gentle wave. The caller frees them. */
vec3 *bench_bend_vertices(const bench *b);

/* For work that is timed as a whole, such as a build. */
course bench_course(const bench *b);

/* Starts a row that says which tree it is about. */
void tree_row(unsigned layout, unsigned quality);

/* Validates the results, and adds the cells that tell how that went. */
void cells_of_validation(bench *b, const batch *set, const void *results, const char *source);

/* ---- crowd.c ---- */

enum { CROWD_SIZE = 10000 };

/* Sets up bench.crowd. */
void crowd_open(bench *b);

/* The crowd as instances of `tree`, turned a little further in each frame. Frame 0 is the one that is traced. */
void crowd_place(const bench *b, tbvh_bvh *tree, unsigned frame, tbvh_instance *instances);

/* ---- The parts ---- */

void report_machine(const bench *b);
void measure_builds(bench *b);
void measure_cpu(bench *b);
void measure_instances(bench *b);
void measure_refit(bench *b);
void measure_points(bench *b);
void write_picture(bench *b);

/* ---- The OpenCL device ---- */

typedef struct device device;

void device_list(void);

/* NULL if no part needs a device, or if there is none and the options do not insist on one. */
device *device_open(bench *b);
void device_measure(device *d);
void device_close(device *d);

#endif
