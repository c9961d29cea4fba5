/* Every way in which the library can answer a query, so that each case is written once:
 *
 *     for (tracer t = tracers(w, EVERYWHERE); tracer_next(&t);) trace(&t, rays, count, EVERYTHING, hits);
 *
 * visits each quality with each layout and instruction set on the CPU, and with each device layout through OpenCL.
 * TRACERS=text in the environment keeps those whose names contain the text, such as "device" or "CWBVH". */
#ifndef TRACERS_H
#define TRACERS_H

#include "check.h"
#include "device.h"
#include "tree_set.h"
#include "oracle.h"

enum { LAYOUTS = 4, QUALITIES = 3 };
extern const char *const QUALITY_NAMES[QUALITIES];

/* EACH_LAYOUT is the CPU without the choice of instruction sets, for what does not depend on them. */
typedef enum { EVERYWHERE, ON_THE_CPU, EACH_LAYOUT } tracer_scope;

typedef struct tracer {
    const world *geometry; /* what the trees hold now */
    tbvh_options options;
    forest trees;
    struct tocl_scene *scene; /* NULL on the CPU */
    char name[64];
    const char *way;   /* the name without the quality */
    bool skip_packets; /* for worlds in which each ray is very slow */

    const world *original;
    const tbvh_mesh *input;
    tracer_scope scope;
    size_t position, end;
    bool changed;
} tracer;

tracer tracers(const world *w, tracer_scope scope);
tracer tracers_of_quality(const world *w, tbvh_quality quality);
tracer tracers_of_input(const world *w,
                        const tbvh_mesh *input); /* builds from `input`, which must equal the world's mesh */
bool tracer_next(tracer *t);

/* Each keeps the device's copy up to date. The world is borrowed, and has the objects of the original. */
void tracer_refit(tracer *t, const world *deformed);
void tracer_update(tracer *t, const world *rearranged);
void tracer_load(tracer *t, bytes content);
void tracer_reload(tracer *t);

tbvh_stats stats_of(const tbvh_bvh *bvh);
tbvh_query query_for(query_data *data);

/* Both give the tracer's answers, and check that its other ways of asking agree to the bit and write nothing beside
 * their results: single and batched, threaded, as packets, and closest hit against occlusion. */
void trace(const tracer *t, const tbvh_ray *rays, size_t count, view v, tbvh_hit *hits);
void find_points(const tracer *t, const tbvh_sphere *spheres, size_t count, view v, tbvh_point *points);

#endif
