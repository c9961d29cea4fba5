/* A threaded path tracer. One tree serves every thread, and each traces a path at a time: see paths.c. */
#include "cli.h"
#include "paths.h"
#include "render_setup.h"
#include "support/flags.h"
#include "support/macros.h"
#include "support/scene.h"
#include "support/system.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <stdlib.h>

enum { PIXELS_PER_CHUNK = 256 };

typedef struct frame {
    path_tracer tracer;
    size_t pixels;
    vec3 *sums;
} frame;

static void render_pixels(void *job, size_t begin, size_t end, unsigned worker) {
    const frame *f = (const frame *)job;
    if (worker == 0) show_progress(begin, f->pixels);
    for (size_t pixel = begin; pixel < end; pixel++) f->sums[pixel] = trace_pixel(&f->tracer, pixel);
}

int main(int argc, char **argv) {
    unsigned threads = processor_count();
    const flag flags[] = {flag_number("--threads", "for building and rendering", &threads, 1, MAX_THREADS)};
    render_setup setup;
    setup_open(argc, argv, "Path traces a scene file, or the built-in hall, on the CPU.", flags, COUNT(flags), &setup);

    tbvh_bvh *bvh = build_tree(&setup.world, threads);
    const size_t pixels = (size_t)setup.width * setup.height;
    frame f = {{&setup, bvh, setup_lens(&setup, bvh)}, pixels, NEW(vec3, pixels)};
    const double start = seconds_now();
    parallel_for(threads, pixels, PIXELS_PER_CHUNK, render_pixels, &f);
    show_progress(pixels, pixels);
    setup_save(&setup, f.sums, seconds_now() - start);

    free(f.sums);
    tbvh_free(bvh);
    scene_free(&setup.world);
    return 0;
}
