/* Builds on the device that are small enough for Oclgrind, whose race check needs more than one tile of each kernel. */
#include "building.h"
#include "tests/kit/check.h"
#include "tests/kit/device.h"
#include "tests/kit/expect.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/opencl.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <math.h>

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

/* Smaller groups have smaller tiles. */
static void a_mesh_of_several_tiles(void) {
    const size_t count = tocl_get_info(device_context())->device.max_group_size > 32 ? 4000 : 600;
    FOR_EACH_LAYOUT(layout) {
        mesh first = mesh_soup(count, 1), second = mesh_soup(count, 2);
        for (size_t i = 0; i < count; i += 100) first.floats[9 * i] = NAN;
        tocl_scene *scene = built_on_device(&first, layout);
        check_tree(scene, 0, &first);
        refit_on_device(scene, 0, &second);
        check_tree(scene, 0, &second);
        tocl_free_scene(scene);
        mesh_free(&first);
        mesh_free(&second);
    }
}

/* Oclgrind sees a read past the end of either buffer. */
static void indices_stay_inside_their_buffers(void) {
    const float vertices[4][4] = {{0, 0, 1}, {1, 0, 1}, {1, 1, 1}, {0, 1, 1}};
    const uint16_t indices[] = {0, 1, 4, 0xffff, 1, 2, 0, 2, 3};
    const tbvh_mesh view = {vertices, COUNT(vertices), sizeof *vertices, indices, sizeof *indices, COUNT(indices) / 3};
    tocl_scene *scene = device_create(TBVH_LAYOUT_BVH2, false);
    device_build_mesh(scene, 0, view);
    CHECK(device_stats(scene, 0).left_out == 2);
    tocl_free_scene(scene);
}

int main(void) {
    RUN(a_scene_is_built_and_refitted);
    RUN(a_mesh_of_several_tiles);
    RUN(indices_stay_inside_their_buffers);
    return check_summary();
}
