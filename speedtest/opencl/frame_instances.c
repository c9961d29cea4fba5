#include "frame_instances.h"
#include "device.h"
#include "device_trees.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/blobs.h"
#include "speedtest/bench/options.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "support/macros.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"
#include "wall_time.h"
#include <stdbool.h>
#include <stddef.h>

typedef struct top_level_job {
    const device *d;
    tocl_scene *scene;
    const tocl_instances *instances;
} top_level_job;

static void enqueue_top_level(void *argument) {
    const top_level_job *job = (const top_level_job *)argument;
    must_tocl(job->d, tocl_enqueue_build_instances(job->scene, job->instances, NULL),
              "build a top level on the device");
}

static void measure_top_level(const device *d, blobs *source, const tocl_instances *instances, unsigned layout) {
    progress("Timing the top level of %.0f instances in %s", (double)instances->count, layout_names[layout]);
    top_level_job job = {d, device_new_scene(d, layout, true), instances};
    tbvh_bvh *tree = blobs_build(source, d->b, layout);
    must_tocl(d, tocl_enqueue_upload_tree(job.scene, 0, tree, NULL), "upload a tree");
    tbvh_free(tree);
    tocl_free_scratch(d->context);
    results_row();
    cell_id("layout", "layout", layout_names[layout]);
    cell_id_number("instances", "instances", instances->count);
    cells_of_wall_time(time_to_finish(d, enqueue_top_level, NULL, &job));
    cell_of_sah_cost(d, job.scene);
    cell_of_scratch(job.scene, instances->count);
    bench_tally_cells(device_check_scene(d, job.scene, &source->work, "a top level built on the device"));
    tocl_free_scene(job.scene);
}

void measure_top_levels(const device *d, const size_t *sizes, size_t size_count) {
    results_begin("frame_instances", "Building the top level on the OpenCL device");
    for (size_t i = 0; i < size_count; i++) {
        blobs source;
        blobs_open_instances(&source, d->b, sizes[i]);
        tocl_instances instances = ZERO;
        instances.count = sizes[i];
        instances.transforms.buffer = device_buffer_of(d, source.instances, sizes[i] * sizeof(tbvh_instance));
        instances.transforms.offset = offsetof(tbvh_instance, transform);
        instances.transforms.stride = sizeof(tbvh_instance);
        FOR_EACH(layout, d->layouts) measure_top_level(d, &source, &instances, layout);
        clReleaseMemObject(instances.transforms.buffer);
        blobs_close(&source, d->b);
    }
    results_end();
}
