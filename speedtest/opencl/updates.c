#include "updates.h"
#include "device.h"
#include "resident.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/instance_grid.h"
#include "speedtest/bench/options.h"
#include "speedtest/bench/timing.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"
#include <stdlib.h>

/* A tree on the host, its copy on the device, and a change that alternates between frame 1 and the workload's own
 * state, frame 0. */
typedef struct animation {
    const device *d;
    workload *work;
    tbvh_bvh *tree;
    tocl_scene *copy;
    unsigned frame;
    tbvh_instance *instances[2];
    tbvh_mesh meshes[2];
} animation;

static void change_tree(void *job, size_t begin, size_t end) {
    animation *a = (animation *)job;
    (void)begin, (void)end;
    a->frame ^= 1;
    if (a->instances[0])
        must(tbvh_update_instances(a->tree, a->instances[a->frame], GRID_INSTANCES), "move the instances");
    else
        must(tbvh_refit(a->tree, &a->meshes[a->frame]), "refit");
}

static void update_copy(void *job, size_t begin, size_t end) {
    const animation *a = (const animation *)job;
    (void)begin, (void)end;
    must_tocl(a->d, tocl_update(a->copy, a->tree), "update the device's copy");
}

/* The tree starts in frame 1 and ends in frame 0, so the workload's rays show whether the updates arrived. */
static void measure_animation(animation *a, const char *change) {
    bench *b = a->d->b;
    a->frame = 1;
    a->copy = device_upload(a->d, a->tree);
    timed_work on_host = {change_tree, NULL, a}, to_device = {update_copy, NULL, a};
    timing time = time_pair(on_host, to_device, bench_schedule(b));
    if (a->frame == 1) {
        change_tree(a, 0, 1);
        update_copy(a, 0, 1);
    }
    cell_number("host_ms", change, 3, 1e3 * time.seconds);
    cell_number("update_ms", "upload ms", 3, 1e3 * time.other_seconds);
    resident_batch r = resident_open(a->d, a->copy, bench_rays(b, a->work, SIZE_SMALL));
    resident_enqueue(&r, NULL);
    resident_download(&r);
    bench_validate(b, r.set, r.results, "the device after an update");
    resident_close(&r);
    tocl_free_scene(a->copy);
    tbvh_free(a->tree);
}

static animation make_animation(const device *d, workload *work) {
    animation a = {d, work, NULL, NULL, 0, {NULL, NULL}, {scene_mesh(&d->b->mesh), scene_mesh(&d->b->mesh)}};
    return a;
}

void measure_device_moves(const device *d) {
    bench *b = d->b;
    unsigned layouts = device_layouts_for(d, TOCL_QUERY_INTERSECT);
    animation a = make_animation(d, &b->instanced);
    for (unsigned i = 0; i < 2; i++) a.instances[i] = (tbvh_instance *)allocate(GRID_INSTANCES, sizeof(tbvh_instance));
    results_begin("device_moves", "Moving all 10,000 instances, and updating the device");
    FOR_EACH(quality, b->opts.qualities) FOR_EACH(layout, layouts) {
        tbvh_options settings = bench_options(b, layout, quality);
        for (unsigned i = 0; i < 2; i++)
            grid_instances(&b->mesh, bench_tree(b, &b->plain, layout, quality), i, a.instances[i]);
        must(tbvh_build_instances(a.instances[1], GRID_INSTANCES, &settings, &a.tree), "build the instances");
        bench_tree_row(layout, quality);
        measure_animation(&a, "rebuild ms");
    }
    results_end();
    for (unsigned i = 0; i < 2; i++) free(a.instances[i]);
}

void measure_device_refit(const device *d) {
    bench *b = d->b;
    animation a = make_animation(d, &b->plain);
    vec3 *bent = bench_bend_vertices(&b->mesh);
    a.meshes[1].vertices = bent;
    results_begin("device_refit", "Refitting, and updating the device");
    FOR_EACH(quality, b->opts.qualities) FOR_EACH(layout, device_layouts_for(d, TOCL_QUERY_INTERSECT)) {
        tbvh_options settings = bench_options(b, layout, quality);
        must(tbvh_build(&a.meshes[1], &settings, &a.tree), "build");
        bench_tree_row(layout, quality);
        measure_animation(&a, "refit ms");
    }
    results_end();
    free(bent);
}
