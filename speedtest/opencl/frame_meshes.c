#include "frame_meshes.h"
#include "device.h"
#include "device_trees.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/blobs.h"
#include "speedtest/bench/options.h"
#include "speedtest/bench/validate.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "tiny_ocl.h"
#include "wall_time.h"
#include <stdbool.h>
#include <stddef.h>

static void compare(device_trees *many, device_trees *one, unsigned layout, const char *operation,
                    wall_time (*time_operation)(device_trees *trees)) {
    progress("Timing the %s of many meshes in %s", operation, layout_names[layout]);
    const wall_time time = time_operation(many), time_of_one = time_operation(one);
    results_row();
    cell_id("layout", "layout", layout_names[layout]);
    cell_id("operation", "operation", operation);
    cell_count("meshes", "meshes", many->count);
    cell_count("triangles", "triangles in each", BLOB_TRIANGLES);
    cells_of_wall_time(time);
    cell_number("one_mesh_ms", "one mesh ms", 3, 1e3 * time_of_one.finished);
    cell_number("speed_over_one_mesh", "vs one", 3, time_of_one.finished / time.finished);
    tally found = device_trees_check(many, "many meshes in one call");
    add_tally(&found, device_trees_check(one, "one mesh of many blobs"));
    bench_tally_cells(found);
}

void measure_many_meshes(const device *d, size_t count) {
    blobs source;
    blobs_open_mesh(&source, count);
    const device_mesh mesh = device_mesh_open(d, &source.work);
    results_begin("frame_meshes", "Many small meshes in one call on the OpenCL device");
    results_note("vs one: 'one mesh ms', for one mesh of the same triangles, over 'ms'; higher is better.");
    FOR_EACH(layout, d->layouts) {
        device_trees many = device_trees_open(&mesh, device_new_scene(d, layout, true), count);
        device_trees one = device_trees_open(&mesh, device_new_scene(d, layout, false), 1);
        compare(&many, &one, layout, "build", device_trees_time_build);
        device_trees_build_bent(&many);
        device_trees_build_bent(&one);
        compare(&many, &one, layout, "refit", device_trees_time_refit);
        device_trees_close(&many);
        device_trees_close(&one);
    }
    results_end();
    device_mesh_close(&mesh);
    blobs_close(&source, d->b);
}

static void measure_large_build(const device_mesh *mesh, unsigned layout) {
    const size_t triangles = mesh->work->world.mesh->triangle_count;
    progress("Timing the build of %.0f triangles in %s", (double)triangles, layout_names[layout]);
    device_trees built = device_trees_open(mesh, device_new_scene(mesh->d, layout, false), 1);
    tocl_free_scratch(mesh->d->context);
    const wall_time time = device_trees_time_build(&built);
    results_row();
    cell_id("layout", "layout", layout_names[layout]);
    cell_id_number("triangles", "triangles", triangles);
    cells_of_wall_time(time);
    cell_number("ns_per_triangle", "ns/tri", 3, 1e9 * time.finished / (double)triangles);
    cell_of_scratch(built.scene, triangles);
    bench_tally_cells(device_trees_check(&built, "a large build on the device"));
    device_trees_close(&built);
}

void measure_large_meshes(const device *d, const size_t *sizes, size_t size_count) {
    results_begin("frame_sizes", "Builds of growing size on the OpenCL device");
    for (size_t i = 0; i < size_count; i++) {
        blobs source;
        blobs_open_mesh(&source, sizes[i]);
        const device_mesh mesh = device_mesh_open(d, &source.work);
        FOR_EACH(layout, d->layouts) measure_large_build(&mesh, layout);
        device_mesh_close(&mesh);
        blobs_close(&source, d->b);
    }
    results_end();
}
