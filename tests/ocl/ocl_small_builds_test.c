/* Builds on the device that are small enough for Oclgrind, whose race check needs more than one tile of each kernel. */
#include "building.h"
#include "tests/kit/check.h"
#include "tests/kit/device.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/opencl.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* The first object is uploaded. The others, which are meshes and shapes, are built in one call. */
static void a_scene_is_built_and_refitted(void) {
    geometry *first = geometry_sample(SAMPLE_MIXED, 60, 1), *second = geometry_sample(SAMPLE_MIXED, 60, 2);
    query_set before = query_set_of_sample(first, EVERYTHING, 32, 4);
    query_set after = query_set_of_sample(second, EVERYTHING, 32, 4);
    FOR_EACH_LAYOUT(layout) {
        uint32_t trees[MAX_OBJECTS] = {0, TBVH_NONE, TBVH_NONE, TBVH_NONE, TBVH_NONE, TBVH_NONE};
        tocl_scene *scene = device_create(layout, true);
        upload_tree(scene, 0, &first->objects[0].triangles, layout, TBVH_QUALITY_HIGH);
        device_build(scene, first, trees);
        check_scene(scene, &before);
        device_refit(scene, second, trees);
        check_scene(scene, &after);
        for (unsigned i = 0; !second->objects[i].sphere_count; i++)
            check_tree(scene, trees[i], &second->objects[i].triangles);
        tbvh_free(downloaded(scene, TOCL_WHOLE_SCENE));
        tocl_free_scene(scene);
    }
    query_set_free(&before);
    query_set_free(&after);
    geometry_free(first);
    geometry_free(second);
}

/* One run writes its trees to the folder in WRITE_TREES, and another compares its own with those in COMPARE_TREES. */
static void compare_between_runs(tocl_scene *scene, uint32_t tree, size_t total, bool refitted) {
    const char *written = getenv("WRITE_TREES"), *folder = written ? written : getenv("COMPARE_TREES");
    if (!folder) return;
    const int layout = (int)device_stats(scene, tree).layout;
    char path[1024];
    snprintf(path, sizeof path, "%s/%d_%u_%zu_%d.bvh", folder, layout, tree, total, refitted);
    const bytes file = written ? saved_from(scene, tree) : read_file(path);
    if (written)
        write_file(path, file);
    else
        CHECKF(device_saves_as(scene, tree, file), "the tree differs from %s", path);
    free(file.data);
}

/* With groups of 256, the middle mesh takes two merges, three rounds of clustering, reinsertion, and two passes of a
 * refit. Smaller groups need fewer TRIANGLES for as many merges and passes. The meshes are windows on one buffer. */
static void meshes_of_several_tiles(void) {
    const size_t counts[] = {5, number_from_environment("TRIANGLES", 4200), 260}, total = counts[1] + COUNT(counts);
    mesh poses[] = {mesh_soup(total, 1), mesh_soup(total, 2)};
    for (size_t i = 0; i < total; i += 100) poses[0].floats[9 * i] = NAN;
    FOR_EACH_LAYOUT(layout) {
        tocl_scene *scene = device_create(layout, true);
        for (int refits = 0; refits < 2; refits++) {
            const tocl_geometry shared = device_mesh(0, mesh_view(&poses[refits]));
            tocl_geometry inputs[COUNT(counts)];
            for (uint32_t i = 0; i < COUNT(counts); i++) inputs[i] = window_on(shared, i, counts[i]);
            CHECK_TOCL(
                (refits ? tocl_enqueue_refit_trees : tocl_enqueue_build_trees)(scene, inputs, COUNT(inputs), NULL));
            device_release(&shared);
            for (uint32_t i = 0; i < COUNT(counts); i++) {
                check_window(scene, &poses[refits], &inputs[i]);
                compare_between_runs(scene, i, total, refits);
            }
        }
        tocl_free_scene(scene);
    }
    mesh_free(&poses[0]);
    mesh_free(&poses[1]);
}

/* Oclgrind sees a read past the end of either buffer. */
static void indices_stay_inside_their_buffers(void) {
    const float vertices[4][4] = {{0, 0, 1}, {1, 0, 1}, {1, 1, 1}, {0, 1, 1}};
    const uint16_t indices[] = {0, 1, 4, 0xffff, 1, 2, 0, 2, 3};
    const tbvh_mesh view = {
        vertices, COUNT(vertices), sizeof *vertices, indices, sizeof *indices, COUNT(indices) / 3, 0, NULL, 0};
    tocl_scene *scene = device_create(TBVH_LAYOUT_BVH2, false);
    device_build_mesh(scene, 0, view);
    CHECK(device_stats(scene, 0).left_out == 2);
    tocl_free_scene(scene);
}

int main(void) {
    RUN(a_scene_is_built_and_refitted);
    RUN(meshes_of_several_tiles);
    RUN(indices_stay_inside_their_buffers);
    return check_summary();
}
