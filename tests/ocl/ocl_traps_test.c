/* tiny_ocl.h on a real driver, in a program that traps all floating-point exceptions before the driver starts. */
#define _GNU_SOURCE 1
#include "fixture.h"
#include "tests/kit/check.h"
#include "tests/kit/trapping.h"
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

int main(void) {
    make_fixture();
    RUN(a_device_runs_with_traps);
    return finish_fixture();
}
