#include "forms.h"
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
#include "support/scene.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"
#include <stdbool.h>
#include <stddef.h>

/* A tree as it was built, and its speed on each set of rays. */
typedef struct original {
    const device *d;
    unsigned layout, quality;
    const batch *sets;
    double speeds[RAY_SETS];
} original;

/* In MRay/s. The scene is the mesh alone, or its one instance. */
static double measure_speed(const device *d, tocl_scene *scene, const batch *set, bool is_instance, tally *found) {
    resident_batch r = resident_open(d, scene, set);
    const double seconds = kernel_time(d, resident_enqueue, &r);
    resident_download(&r);
    if (is_instance && set->kind == QUERY_INTERSECT)
        device_join_hits((tbvh_hit *)r.results, set->count, d->b->mesh.triangle_count);
    *found = validate_results(&d->b->checks, set, r.results, "the device");
    resident_close(&r);
    return 1e-6 * (double)set->count / seconds;
}

static void measure_form(const original *tree, const char *form, tocl_scene *scene, bool is_instance) {
    for (unsigned i = 0; i < RAY_SETS && tree->sets[i].count; i++) {
        progress("Timing %s, %s, %s on the device", layout_names[tree->layout], form, tree->sets[i].name);
        tally found;
        const double speed = measure_speed(tree->d, scene, &tree->sets[i], is_instance, &found);
        bench_tree_row(tree->layout, tree->quality);
        cell_id("form", "form", form);
        cell_id("set", "set", tree->sets[i].name);
        cell_number("speed", "MRay/s", 2, speed);
        cell_number("built_speed", "as built", 2, tree->speeds[i]);
        cell_number("speed_over_built", "ratio", 3, speed / tree->speeds[i]);
        bench_tally_cells(found);
    }
}

static void measure_and_free(const original *tree, const char *form, tbvh_bvh *changed, bool is_instance) {
    tocl_scene *scene = device_upload(tree->d, changed);
    measure_form(tree, form, scene, is_instance);
    tocl_free_scene(scene);
    tbvh_free(changed);
}

static void measure_tree(const device_mesh *mesh, unsigned layout, unsigned quality) {
    const device *d = mesh->d;
    const tbvh_options settings = bench_options(d->b, layout, quality);
    tbvh_bvh *built = bench_tree(d->b, mesh->work, layout, quality), *changed;
    original tree = {d, layout, quality, bench_rays(d->b, mesh->work, d->size), {0, 0, 0}};
    device_trees uploaded = device_trees_open(mesh, device_upload(d, built), 1);
    tally found;
    for (unsigned i = 0; i < RAY_SETS && tree.sets[i].count; i++)
        tree.speeds[i] = measure_speed(d, uploaded.scene, &tree.sets[i], false, &found);

    const tbvh_instance unmoved = {built, {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0}, 0};
    must(tbvh_build_instances(&unmoved, 1, &settings, &changed), "build an instance");
    measure_and_free(&tree, "one instance", changed, true);

    const tbvh_mesh same = scene_mesh(&d->b->mesh);
    must(tbvh_convert(built, &settings, &changed), "copy a tree");
    must(tbvh_refit(changed, &same), "refit");
    measure_and_free(&tree, "refit", changed, false);

    (void)device_trees_time_refit(&uploaded);
    measure_form(&tree, "device's refit", uploaded.scene, false);
    device_trees_close(&uploaded);
}

void measure_device_forms(const device *d) {
    const device_mesh mesh = device_mesh_open(d, &d->b->plain);
    results_begin("device_forms", "Rays on the device, through the tree as an instance, and after a refit in place");
    results_note("ratio: the speed over that through the tree as it was built; higher is better.");
    FOR_EACH(quality, d->b->opts.qualities)
    FOR_EACH(layout, device_layouts_for(d, TOCL_QUERY_INTERSECT)) measure_tree(&mesh, layout, quality);
    results_end();
    device_mesh_close(&mesh);
}
