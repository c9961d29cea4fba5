/* tiny_ocl.h on a real driver, in a program that traps all floating-point exceptions before the driver starts. */
#define _GNU_SOURCE 1
#include "fixture.h"
#include "tests/kit/check.h"
#include "tests/kit/trapping.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

static void a_device_runs_with_traps(void) {
    static tbvh_hit hits[RAY_COUNT];
    tocl_options options = test_options();
    options.profiling = true;
    tocl_context *context = NULL;
    tocl_scene *scene = NULL;
    tocl_profile profile;
    size_t count;
    CHECK_TRAPPING(tocl_list_devices(NULL, 0, &count) == TOCL_OK && tocl_open(&options, &context) == TOCL_OK);
    CHECK_TRAPPING(tocl_upload(context, fixture.tree, &scene) == TOCL_OK && tocl_start_profile(context) == TOCL_OK);
    CHECK_TRAPPING(tocl_intersect(scene, fixture.rays, RAY_COUNT, hits, NULL) == TOCL_OK);
    CHECK(hits_are_right(hits, RAY_COUNT));
    CHECK_TRAPPING(tocl_stop_profile(context, &profile) == TOCL_OK && profile.kernel_count == 1);
    /* The message has the count as a double, which rounds it. */
    CHECK_TRAPPING(tocl_intersect(scene, fixture.rays, SIZE_MAX, hits, NULL) == TOCL_ERROR_ARGUMENT);
    tocl_free_scene(scene);
    CHECK_TRAPPING((tocl_close(context), true));
}

static void a_device_builds_with_traps(void) {
    static tbvh_hit hits[RAY_COUNT];
    const tocl_scene_options scene_options = {TBVH_LAYOUT_BVH2, true, 0};
    const affine identity = scaled(1);
    tocl_context *context = open_with(test_options());
    tocl_scene *scene = NULL;
    tbvh_bvh *copy = NULL;
    tbvh_stats stats;
    ZEROED(tocl_geometry, ball);
    ZEROED(tocl_geometry, empty);
    ZEROED(tocl_instances, instances);
    ball.count = fixture.ball.count;
    ball.vertex_count = 3 * ball.count;
    ball.vertices.buffer = new_buffer(context, fixture.ball.floats, 9 * sizeof(float) * ball.count);
    empty.tree = 1;
    instances.count = 1;
    instances.transforms.buffer = new_buffer(context, identity.m, sizeof identity.m);
    CHECK_TRAPPING(tocl_memory_needed(TBVH_LAYOUT_CWBVH, TBVH_KIND_TRIANGLES, 12345677).scratch > 0);
    CHECK_TRAPPING(tocl_create_scene(context, &scene_options, &scene) == TOCL_OK);
    CHECK_TRAPPING(tocl_enqueue_build_trees(scene, &ball, 1, NULL) == TOCL_OK);
    CHECK_TRAPPING(tocl_enqueue_build_trees(scene, &empty, 1, NULL) == TOCL_OK);
    CHECK_TRAPPING(tocl_enqueue_upload_tree(scene, 2, fixture.tree, NULL) == TOCL_OK);
    CHECK_TRAPPING(tocl_enqueue_refit_trees(scene, &ball, 1, NULL) == TOCL_OK);
    CHECK_TRAPPING(tocl_read_stats(scene, 0, &stats) == TOCL_OK && tocl_read_stats(scene, 1, &stats) == TOCL_OK);
    CHECK_TRAPPING(tocl_remove_tree(scene, 1) == TOCL_OK);
    CHECK_TRAPPING(tocl_enqueue_build_instances(scene, &instances, NULL) == TOCL_OK);
    CHECK_TRAPPING(tocl_download(scene, TOCL_WHOLE_SCENE, NULL, &copy) == TOCL_OK);
    CHECK_TRAPPING(tocl_enqueue_update(scene, copy, NULL) == TOCL_OK);
    CHECK_TRAPPING(tocl_intersect(scene, fixture.rays, RAY_COUNT, hits, NULL) == TOCL_OK);
    CHECK(hits_are_right(hits, RAY_COUNT));
    ball.vertices.offset = SIZE_MAX - 3;
    CHECK_TRAPPING(tocl_enqueue_build_trees(scene, &ball, 1, NULL) == TOCL_ERROR_ARGUMENT);
    CHECK_TRAPPING((tocl_free_scratch(context), tocl_memory_held(scene).scratch == 0));
    clReleaseMemObject(ball.vertices.buffer);
    clReleaseMemObject(instances.transforms.buffer);
    tbvh_free(copy);
    tocl_free_scene(scene);
    tocl_close(context);
}

int main(void) {
    make_fixture();
    RUN(a_device_runs_with_traps);
    RUN(a_device_builds_with_traps);
    return finish_fixture();
}
