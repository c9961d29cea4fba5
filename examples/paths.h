/* Path tracing on the CPU, for path_tracer.c and path_tracer_mpi.c. */
#ifndef EXAMPLES_PATHS_H
#define EXAMPLES_PATHS_H

#include "render_setup.h"
#include "support/camera.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <stddef.h>

typedef struct path_tracer {
    const render_setup *setup;
    const tbvh_bvh *bvh;
    lens optics;
} path_tracer;

/* Exits on failure. */
tbvh_bvh *build_tree(const scene *world, unsigned threads);

/* The sum of all samples of a pixel, counted row by row. It does not depend on who asks, or in which order. */
vec3 trace_pixel(const path_tracer *tracer, size_t pixel);

#endif
