#include "frame.h"
#include "device.h"
#include "frame_edits.h"
#include "frame_instances.h"
#include "frame_meshes.h"
#include "frame_scene.h"
#include "speedtest/bench/bench.h"
#include "support/macros.h"
#include <stddef.h>

typedef struct frame_sizes {
    size_t instances[2];    /* of each top level; the scene that is edited has the first number */
    size_t edited_trees;    /* in that scene */
    size_t small_meshes;    /* in one call */
    size_t large_meshes[2]; /* in blobs: 256 are 1.5 million triangles */
} frame_sizes;

static const frame_sizes full = {{10000, 1000000}, 100, 1000, {256, 2560}};
static const frame_sizes reduced = {{200, 2000}, 3, 6, {1, 10}};

void measure_frame(const device *d) {
    const frame_sizes *sizes = d->size == SIZE_GPU && !d->b->opts.quick ? &full : &reduced;
    measure_frame_scene(d);
    measure_top_levels(d, sizes->instances, COUNT(sizes->instances));
    measure_many_meshes(d, sizes->small_meshes);
    measure_large_meshes(d, sizes->large_meshes, COUNT(sizes->large_meshes));
    measure_edits(d, sizes->instances[0], sizes->edited_trees);
}
