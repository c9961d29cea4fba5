#include "queries.h"
#include "device.h"
#include "kernel_time.h"
#include "resident.h"
#include "speedtest/bench/batch.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/generated.h"
#include "speedtest/bench/options.h"
#include "speedtest/bench/recipes.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"
#include "updates.h"
#include <stddef.h>

static void cells_of_batch(const device *d, tocl_scene *tree, const batch *set) {
    resident_batch r = resident_open(d, tree, set);
    double seconds = kernel_time(d, resident_enqueue, &r);
    cell_id("set", "set", set->name);
    cell_count("count", NULL, set->count);
    cell_number("speed", set->rays ? "MRay/s" : "MPoint/s", 2, 1e-6 * (double)set->count / seconds);
    cell_number("kernel_ms", "kernel ms", 3, 1e3 * seconds);
    cell_number("upload_ms", "up ms", 2, 1e3 * r.upload_seconds);
    cell_number("download_ms", "down ms", 2, 1e3 * resident_download(&r));
    bench_validate(d->b, set, r.results, "the device");
    resident_close(&r);
}

static void measure_batches(const device *d, workload *work, unsigned layouts, const batch *sets, size_t set_count) {
    if (!work->name) bench_note_sets("Sets", sets, set_count);
    results_note_once(
        "The speed is that of the kernel alone. The inputs take 'up ms' to copy, and the results 'down ms'.");
    results_note_once("chosen by: marks the layout that tocl_best_layout gives, by default or from the tuner.");
    FOR_EACH(quality, d->b->opts.qualities) FOR_EACH(layout, layouts) {
        const tbvh_bvh *original = bench_tree(d->b, work, layout, quality);
        tocl_scene *tree = device_upload(d, original);
        for (const batch *set = sets; set < sets + set_count && set->count; set++) {
            progress("Timing %s, %s, %s on the device", layout_names[layout], quality_names[quality], set->name);
            bench_workload_row(work->name, NULL, layout, quality);
            cells_of_batch(d, tree, set);
            if (work->name) cell_number("megabytes", "MB", 2, 1e-6 * (double)tbvh_device_size(original));
            cell_text("chosen", "chosen by", device_chooser(d, layout, (tocl_query_kind)set->kind));
        }
        tocl_free_scene(tree);
    }
}

void measure_device_rays(const device *d) {
    results_begin("device", "Rays on the OpenCL device");
    measure_batches(d, &d->b->plain, d->layouts, bench_rays(d->b, &d->b->plain, d->size), RAY_SETS);
    results_end();
}

void measure_device_points(const device *d) {
    results_begin("device_points", "Closest points on the OpenCL device");
    measure_batches(d, &d->b->plain, device_layouts_for(d, TOCL_QUERY_CLOSEST_POINT), bench_points(d->b, d->size),
                    POINT_SETS);
    results_end();
}

void measure_device_instances(const device *d) {
    bench *b = d->b;
    unsigned layouts = device_layouts_for(d, TOCL_QUERY_INTERSECT);
    results_begin("device_instances", "Rays on the OpenCL device, through 10,000 instances of the scene");
    measure_batches(d, &b->instanced, layouts, bench_rays(b, &b->instanced, d->size), RAY_SETS);
    results_end();
    measure_device_moves(d);
}

static void measure_recipes(const device *d, const char *part, const char *key, const char *title) {
    results_begin(key, title);
    FOR_EACH(i, recipes_of(d->b, part)) {
        generated made;
        recipe_make(&recipes[i], d->b, &made);
        measure_batches(d, &made.work, d->layouts, bench_rays(d->b, &made.work, d->size), RAY_SETS);
        generated_close(&made, d->b);
    }
    results_end();
}

void measure_device_curves(const device *d) {
    measure_recipes(d, "curves", "device_curves", "Rays on the OpenCL device, through curves");
}

void measure_device_motion(const device *d) {
    measure_recipes(d, "motion", "device_motion", "Rays on the OpenCL device, each at a time of its own");
}

void measure_device_scenes(const device *d) {
    measure_recipes(d, "scenes", "device_scenes",
                    "Rays on the OpenCL device, through many meshes and nested instances");
}
