#include "frame_scene.h"
#include "device.h"
#include "device_trees.h"
#include "kernel_time.h"
#include "resident.h"
#include "speedtest/bench/batch.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/options.h"
#include "speedtest/bench/validate.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "support/macros.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"
#include "wall_time.h"
#include <stdbool.h>
#include <stdlib.h>

static void start_row(const device_trees *trees, unsigned layout, const char *operation, wall_time time) {
    results_row();
    cell_id("layout", "layout", layout_names[layout]);
    cell_id("operation", "operation", operation);
    cells_of_wall_time(time);
    cell_of_sah_cost(trees->mesh->d, trees->scene);
}

/* The caller closes the tree. */
static device_trees measure_build(const device_mesh *mesh, unsigned layout) {
    const device *d = mesh->d;
    device_trees built = device_trees_open(mesh, device_new_scene(d, layout, false), 1);
    tocl_free_scratch(d->context);
    start_row(&built, layout, "build", device_trees_time_build(&built));
    tbvh_stats on_cpu;
    tbvh_get_stats(bench_tree(d->b, mesh->work, layout, TBVH_QUALITY_DEFAULT), &on_cpu);
    cell_number("default_sah_cost", "default SAH", 2, on_cpu.sah_cost);
    cell_of_scratch(built.scene, on_cpu.prims);
    bench_tally_cells(device_trees_check(&built, "a build on the device"));
    return built;
}

static tocl_scene *upload_bent_tree(const device *d, unsigned layout) {
    const tbvh_options settings = bench_options(d->b, layout, TBVH_QUALITY_DEFAULT);
    vec3 *bent = bench_bend_vertices(&d->b->mesh);
    tbvh_mesh mesh = scene_mesh(&d->b->mesh);
    mesh.vertices = bent;
    tbvh_bvh *tree;
    must(tbvh_build(&mesh, &settings, &tree), "build");
    tocl_scene *copy = device_upload(d, tree);
    tbvh_free(tree);
    free(bent);
    return copy;
}

static void measure_refit_of(const device_mesh *mesh, unsigned layout, bool uploaded) {
    const device *d = mesh->d;
    tocl_scene *scene = uploaded ? upload_bent_tree(d, layout) : device_new_scene(d, layout, false);
    device_trees trees = device_trees_open(mesh, scene, 1);
    if (!uploaded) device_trees_build_bent(&trees);
    start_row(&trees, layout, uploaded ? "refit uploaded" : "refit", device_trees_time_refit(&trees));
    bench_tally_cells(device_trees_check(&trees, uploaded ? "a refit of an uploaded tree" : "a refit on the device"));
    device_trees_close(&trees);
}

/* In MRay/s. The check of the results is added to `found`. */
static double measure_speed(const device *d, tocl_scene *scene, const batch *set, const char *source, tally *found) {
    resident_batch r = resident_open(d, scene, set);
    const double seconds = kernel_time(d, resident_enqueue, &r);
    resident_download(&r);
    add_tally(found, validate_results(&d->b->checks, set, r.results, source));
    resident_close(&r);
    return 1e-6 * (double)set->count / seconds;
}

static void measure_rays(const device *d, tocl_scene *built, unsigned layout, const batch *sets) {
    tocl_scene *uploaded = device_upload(d, bench_tree(d->b, &d->b->plain, layout, TBVH_QUALITY_DEFAULT));
    for (const batch *set = sets; set < sets + RAY_SETS && set->count; set++) {
        progress("Timing %s, %s on the device", layout_names[layout], set->name);
        tally found = {0, 0, 0, 0};
        const double speed = measure_speed(d, built, set, "a build on the device", &found);
        const double default_speed = measure_speed(d, uploaded, set, "the device", &found);
        results_row();
        cell_id("layout", "layout", layout_names[layout]);
        cell_id("set", "set", set->name);
        cell_count("count", NULL, set->count);
        cell_number("speed", "MRay/s", 2, speed);
        cell_number("default_speed", "default MRay/s", 2, default_speed);
        cell_number("speed_over_default", "vs default", 3, speed / default_speed);
        bench_tally_cells(found);
    }
    tocl_free_scene(uploaded);
}

void measure_frame_scene(const device *d) {
    if (results_table("frame")->row_count) return;
    const device_mesh mesh = device_mesh_open(d, &d->b->plain);
    device_trees built[LAYOUTS] = {ZERO};
    results_begin("frame", "Building and refitting on the OpenCL device");
    results_note("'refit' is of the device's own tree, and 'refit uploaded' of the CPU's default tree.");
    FOR_EACH(layout, d->layouts) {
        progress("Timing the build and refit of %s on the device", layout_names[layout]);
        built[layout] = measure_build(&mesh, layout);
        measure_refit_of(&mesh, layout, false);
        measure_refit_of(&mesh, layout, true);
    }
    results_end();

    const batch *sets = bench_rays(d->b, &d->b->plain, d->size);
    results_begin("frame_rays", "Rays through the tree that the device built");
    bench_note_sets("Sets", sets, RAY_SETS);
    results_note("vs default: the speed over that through the CPU's default tree; higher is better.");
    FOR_EACH(layout, d->layouts) {
        measure_rays(d, built[layout].scene, layout, sets);
        device_trees_close(&built[layout]);
    }
    results_end();
    device_mesh_close(&mesh);
}
