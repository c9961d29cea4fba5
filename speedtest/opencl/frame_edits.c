#include "frame_edits.h"
#include "device.h"
#include "device_trees.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/blobs.h"
#include "speedtest/bench/options.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"
#include "wall_time.h"
#include <stdbool.h>
#include <stddef.h>

/* The last instance is taken away and added again. The camera sees it, so the rays show whether it arrived. */
typedef struct edit_job {
    const device *d;
    blobs *source;
    unsigned layout;
    size_t count;
    bool adds_tree;
    tbvh_bvh *on_host, *new_tree;
    tocl_scene *copy, *fresh_copy;
} edit_job;

static void add_on_host(void *argument) {
    const edit_job *job = (const edit_job *)argument;
    must(tbvh_update_instances(job->on_host, job->source->instances, job->count), "add an instance");
}

static void enqueue_update(void *argument) {
    const edit_job *job = (const edit_job *)argument;
    must_tocl(job->d, tocl_enqueue_update(job->copy, job->on_host, NULL), "update the device's copy");
}

/* A tree to add is built anew each time, so that the device cannot have it already. */
static void take_away(void *argument) {
    edit_job *job = (edit_job *)argument;
    tbvh_instance *instances = job->source->instances;
    must(tbvh_update_instances(job->on_host, instances, job->count - 1), "remove an instance");
    enqueue_update(job);
    tbvh_free(job->new_tree);
    job->new_tree = job->adds_tree ? blobs_build(job->source, job->d->b, job->layout) : NULL;
    instances[job->count - 1].bvh = job->adds_tree ? job->new_tree : instances[0].bvh;
}

static void take_away_and_add_on_host(void *job) {
    take_away(job);
    add_on_host(job);
}

static void upload_whole(void *argument) {
    edit_job *job = (edit_job *)argument;
    job->fresh_copy = device_upload(job->d, job->on_host);
}

static void free_fresh_copy(void *argument) {
    edit_job *job = (edit_job *)argument;
    tocl_free_scene(job->fresh_copy);
    job->fresh_copy = NULL;
}

static void measure_addition(edit_job *job, size_t tree_count, bool adds_tree) {
    const device *d = job->d;
    job->adds_tree = adds_tree;
    results_row();
    cell_id("layout", "layout", layout_names[job->layout]);
    cell_id("added", "added", adds_tree ? "tree" : "instance");
    cell_count("instances", "instances", job->count);
    cell_count("trees", "trees", tree_count);
    cell_number("host_ms", "host ms", 3, 1e3 * time_to_finish(d, add_on_host, take_away, job).returned);
    cells_of_wall_time(time_to_finish(d, enqueue_update, take_away_and_add_on_host, job));
    cell_number("upload_ms", "whole upload ms", 3,
                1e3 * time_to_finish(d, upload_whole, free_fresh_copy, job).finished);
    free_fresh_copy(job);
    bench_tally_cells(device_check_scene(d, job->copy, &job->source->work, "the device after an edit"));
}

static void measure_layout(const device *d, blobs *source, size_t tree_count, unsigned layout) {
    progress("Timing edits of %s", layout_names[layout]);
    edit_job job = {d, source, layout, source->work.world.instance_count, false, NULL, NULL, NULL, NULL};
    tbvh_instance *instances = source->instances;
    for (size_t i = 0; i < job.count; i++)
        instances[i].bvh = i < tree_count ? blobs_build(source, d->b, layout) : instances[i - tree_count].bvh;
    tbvh_options settings = bench_options(d->b, layout, TBVH_QUALITY_DEFAULT);
    settings.editable = true;
    must(tbvh_build_instances(instances, job.count, &settings, &job.on_host), "build the instances");
    for (size_t i = 0; i < tree_count; i++) tbvh_free(instances[i].bvh); /* the scene holds them from here on */
    job.copy = device_upload(d, job.on_host);
    measure_addition(&job, tree_count, false);
    measure_addition(&job, tree_count, true);
    tocl_free_scene(job.copy);
    tbvh_free(job.new_tree);
    tbvh_free(job.on_host);
}

void measure_edits(const device *d, size_t instance_count, size_t tree_count) {
    blobs source;
    blobs_open_instances(&source, d->b, instance_count);
    results_begin("frame_edits", "Adding to an editable scene, and updating the device");
    results_note("'host ms' is tbvh_update_instances, 'ms' tocl_enqueue_update, and 'whole upload ms' tocl_upload.");
    FOR_EACH(layout, d->layouts) measure_layout(d, &source, tree_count, layout);
    results_end();
    blobs_close(&source, d->b);
}
