/* What is particular to winding numbers on a device. tests/cpu/winding_test.c checks the numbers themselves. */
#include "tests/kit/check.h"
#include "tests/kit/device.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/opencl.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static tocl_scene *upload_and_free(geometry *g) {
    tree_set set;
    REQUIRE(tree_set_build(&set, g, options_for(TBVH_LAYOUT_BVH4, 0)) == TBVH_OK);
    tocl_scene *scene = device_upload(set.root);
    tree_set_free(&set);
    geometry_free(g);
    return scene;
}

static bool is_refused(tocl_status status, const char *reason) {
    return status == TOCL_ERROR_ARGUMENT && strstr(tocl_last_error(device_context()), reason);
}

static void buffers_and_bad_points(void) {
    tocl_scene *scene = upload_and_free(geometry_of(mesh_cube(1)));
    const float points[] = {0, NAN, 0, 1, 2, 3, 3e38f, 0, -3e38f};
    const tbvh_sphere spheres[] = {{{0, 0, 0}, -1}, {{0, 0, 1}, 9}, {{0, 0, 0}, 2}, {{INFINITY, 0, 0}, 1}};
    float windings[] = {7, 7, 7, 7};
    tbvh_point found[COUNT(spheres)];
    memset(found, 0, sizeof found);
    cl_mem inputs[] = {device_buffer(points, sizeof points), device_buffer(spheres, sizeof spheres)};
    cl_mem results[] = {device_buffer(windings, sizeof windings), device_buffer(found, sizeof found)};
    CHECK(is_refused(tocl_enqueue_winding_number(scene, inputs[0], 4, results[0], NULL, NULL), "room for 3"));
    CHECK_TOCL(tocl_enqueue_winding_number(scene, inputs[0], 3, results[0], NULL, NULL));
    CHECK_TOCL(tocl_enqueue_signed_distance(scene, inputs[1], COUNT(spheres), results[1], NULL, NULL));
    device_collect(results[0], windings, sizeof windings);
    device_collect(results[1], found, sizeof found);
    CHECK(isnan(windings[0]) && windings[1] == 1 && windings[2] == 0 && windings[3] == 7);
    CHECK(isnan(found[0].distance) && fabsf(found[1].distance + 3) < 1e-5f && found[2].distance == -2 &&
          isnan(found[3].distance));
    clReleaseMemObject(inputs[0]);
    clReleaseMemObject(inputs[1]);
    tocl_free_scene(scene);
}

static void what_it_cannot_handle_is_refused(void) {
    const int kinds[] = {SAMPLE_MIXED, SAMPLE_CURVES, SAMPLE_DEFORMING, SAMPLE_MOVING_INSTANCES};
    const float center[3] = {0, 0, 0};
    float winding;
    for (size_t i = 0; i < COUNT(kinds); i++) {
        tocl_scene *scene = upload_and_free(geometry_sample(kinds[i], 50, 1));
        CHECK(is_refused(tocl_winding_number(scene, center, 1, &winding, NULL), "without curves"));
        tocl_free_scene(scene);
    }
    tocl_scene *scene = upload_and_free(geometry_of(mesh_cube(1)));
    const tbvh_hit skip = {0, 0, 0, 0, TBVH_NONE};
    tocl_query query;
    memset(&query, 0, sizeof query);
    query.winding_accuracy = 0.5f;
    CHECK(is_refused(tocl_winding_number(scene, center, 1, &winding, &query), "winding_accuracy"));
    query.skips = &skip;
    CHECK(is_refused(tocl_winding_number(scene, center, 1, &winding, &query), "skips"));
    CHECK(is_refused(tocl_winding_buffer(scene, NULL), "NULL"));
    tocl_free_scene(scene);
}

/* It is built for no instances, so it must not make up an answer for a scene. */
static void a_kernel_of_ones_own(void) {
    tocl_source source = plain_source();
    source.layout = TBVH_LAYOUT_BVH4;
    source.text = "__kernel void wind(__global const uint4 *data, __global float *out) {\n"
                  "    if (get_global_id(0) == 0) *out = tbvh_winding_number(data, (float3)(0.0f), INFINITY, 0);\n"
                  "}\n";
    tocl_program *program;
    REQUIRE(CHECK_TOCL(tocl_build(device_context(), &source, &program)));
    for (int instanced = 0; instanced < 2; instanced++) {
        tocl_scene *scene =
            upload_and_free(instanced ? geometry_sample(SAMPLE_INSTANCES, 50, 1) : geometry_of(mesh_square(1, 1)));
        float winding = 0;
        cl_mem data, result = device_buffer(&winding, sizeof winding);
        REQUIRE(CHECK_TOCL(tocl_winding_buffer(scene, &data)));
        const tocl_arg args[] = {TOCL_ARG(data), TOCL_ARG(result)};
        CHECK_TOCL(tocl_launch(program, "wind", 1, 0, args, COUNT(args), NULL));
        device_collect(result, &winding, sizeof winding);
        CHECK(instanced ? isnan(winding) : fabsf(winding - 1.0f / 6) < 1e-5f); /* one face of a cube */
        tocl_free_scene(scene);
    }
    tocl_free_program(program);
}

/* Only the top level changes, from a cube around the point to one beside it and then to two around it. */
static void the_data_follows_the_top_level(void) {
    tocl_scene *scene = device_create(TBVH_LAYOUT_CWBVH, true);
    uint32_t trees[MAX_OBJECTS];
    memset(trees, 0xff, sizeof trees);
    const float center[3] = {0, 0, 0}, expected[] = {1, 0, 2};
    float winding;
    CHECK(is_refused(tocl_winding_number(scene, center, 1, &winding, NULL), "empty"));
    for (size_t step = 0; step < COUNT(expected); step++) {
        geometry *g = geometry_instanced();
        geometry_add_mesh(g, mesh_cube(1));
        for (size_t i = 0; i <= step / 2; i++) geometry_add_instance(g, 0, moved(step == 1 ? 9 : 1, 0, 0), 0);
        device_build(scene, g, trees);
        CHECK(CHECK_TOCL(tocl_winding_number(scene, center, 1, &winding, NULL)) && winding == expected[step]);
        geometry_free(g);
    }
    tocl_free_scene(scene);
}

int main(void) {
    RUN(buffers_and_bad_points);
    RUN(what_it_cannot_handle_is_refused);
    RUN(a_kernel_of_ones_own);
    RUN(the_data_follows_the_top_level);
    return check_summary();
}
