/* Fails each allocation and each OpenCL call in turn. A call that reports the failure must work when it is made again,
 * the results must be right either way, and nothing may leak. */
#define _POSIX_C_SOURCE 200809L
#include "faults.h"
#include "fixture.h"
#include "mock.h"
#include "mock_devices.h"
#include "mock_objects.h"
#include "tests/kit/check.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BATCH 5 /* three chunks */

static char tuning_file[] = "/tmp/tiny_ocl_XXXXXX";

static void open_and_adopt(void) {
    tocl_device device;
    size_t count = 0;
    RETRY(NULL, tocl_list_devices(&device, 1, &count));
    CHECK(count == 1 && strcmp(device.name, "Mock 9000") == 0);
    tocl_options options = test_options();
    options.device = "mock";
    tocl_context *owner = open_retrying(options);
    options.context = tocl_get_info(owner)->context;
    tocl_close(open_retrying(options));
    options.queue = tocl_get_info(owner)->queue;
    tocl_close(open_retrying(options));
    tocl_close(owner);
}

static void upload_and_trace(void) {
    tocl_context *context = open_retrying(test_options());
    tocl_scene *scene = NULL;
    void *hits = NULL;
    uint8_t occluded[BATCH];
    const tbvh_sphere sphere = sphere_at(xyz(0, 0, 9), INFINITY);
    tbvh_point point, expected;
    RETRY(context, tocl_upload(context, fixture.tree, &scene));
    RETRY(context, tocl_update(scene, fixture.tree));
    RETRY(context, tocl_allocate_pinned(context, BATCH * sizeof(tbvh_hit), &hits));
    RETRY(context, tocl_intersect(scene, fixture.rays, BATCH, (tbvh_hit *)hits, NULL));
    RETRY(context, tocl_occluded(scene, fixture.rays, BATCH, occluded, NULL));
    RETRY(context, tocl_closest_point(scene, &sphere, 1, &point, NULL));
    cl_mem winding = NULL;
    RETRY(context, tocl_winding_buffer(scene, &winding));
    CHECK(winding != NULL);
    CHECK(hits_are_right((tbvh_hit *)hits, BATCH) && occlusions_are_right(occluded, BATCH));
    CHECK(tbvh_closest_point(fixture.tree, &sphere, &expected, NULL) && point.prim == expected.prim);
    tocl_free_scene(scene);
    tocl_close(context);
}

static void launch_and_profile(void) {
    tocl_context *context = open_retrying(test_options());
    tocl_scene *scene = NULL;
    cl_mem rays = NULL, hits = NULL;
    cl_event done = NULL;
    const tocl_events events = {0, NULL, &done};
    tocl_source source = source_of("__kernel void shade(void) {}");
    ZEROED(tocl_query, query);
    source.options = "-DX";
    WITHOUT_FAULTS(rays = new_buffer(context, fixture.rays, sizeof fixture.rays));
    WITHOUT_FAULTS(hits = new_buffer(context, NULL, sizeof fixture.hits));
    RETRY(context, tocl_upload(context, fixture.tree, &scene));
    RETRY(context, tocl_build(context, &source, &query.program));
    RETRY(context, tocl_start_profile(context));
    RETRY(context, tocl_launch(query.program, "shade", 0, 0, NULL, 0, &events));
    clReleaseEvent(done);
    RETRY(context, tocl_launch(query.program, "shade", 1, 0, NULL, 0, NULL));
    RETRY(context, tocl_enqueue_intersect(scene, rays, BATCH, hits, &query, &events));
    RETRY(context, tocl_profile_event(context, "again", done));
    mock.clock += 1000000; /* so late that the profile doubts the events, and measures their clock */
    tocl_profile profile;
    const tocl_status status = tocl_stop_profile(context, &profile);
    if (status == TOCL_OK)
        CHECK(profile.kernel_count == 3 && strstr(profile.table, "shade"));
    else
        note_failure(context, status);
    WITHOUT_FAULTS(clWaitForEvents(1, &done));
    CHECK(hits_are_right((const tbvh_hit *)mock_live(hits)->bytes, BATCH));
    clReleaseEvent(done);
    clReleaseMemObject(rays);
    clReleaseMemObject(hits);
    tocl_free_program(query.program);
    tocl_free_scene(scene);
    tocl_close(context);
}

static void refuses_all(mock_variant *variant) { variant->log = "line 1: no"; }

static void report_errors(void) {
    mock.adjust_variant = refuses_all;
    tocl_context *context = open_retrying(test_options());
    const tocl_source source = source_of("wrong");
    tocl_program *program = NULL;
    CHECK(tocl_build(context, &source, &program) != TOCL_OK && !program && *tocl_last_error(context));
    CHECK_REFUSED(context, tocl_override(context, "NONESUCH", 1), "NONESUCH");
    tocl_close(context);
}

static void tune_and_store(void) {
    const tocl_ray_set set = {TOCL_QUERY_INTERSECT, fixture.rays, 1};
    tocl_options options = test_options();
    tocl_workload workload = fixture_workload();
    tocl_tuning tuning;
    options.tuning_file = tuning_file;
    workload.sets = &set;
    workload.set_count = 1;
    tocl_context *context = open_retrying(options);
    tocl_setting setting;
    RETRY(context, tocl_override(context, "ISAMD", 1));
    /* Every call that the tuner makes is failed in turn, so it is left just one setting to try. */
    for (size_t i = 1; tocl_get_setting(context, TBVH_LAYOUT_BVH2, TOCL_QUERY_INTERSECT, i, &setting); i++)
        if (strcmp(setting.name, "SIMD_AABBTEST") != 0) tocl_override(context, setting.name, setting.value);
    RETRY(context, tocl_tune(context, &workload, &tuning));
    CHECK(tuning.stored || failing_allocation);
    CHECK(setting_of(context, TBVH_LAYOUT_BVH2, TOCL_QUERY_INTERSECT, "SIMD_AABBTEST").origin == TOCL_ORIGIN_TUNING);
    tocl_close(context);
}

static void opening_survives_faults(void) { fail_each_in_turn(open_and_adopt); }
static void tracing_survives_faults(void) { fail_each_in_turn(upload_and_trace); }
static void launching_survives_faults(void) { fail_each_in_turn(launch_and_profile); }
static void reporting_survives_faults(void) { fail_each_in_turn(report_errors); }

static void tuning_survives_faults(void) {
    char lock[sizeof tuning_file + 5];
    REQUIRE(close(mkstemp(tuning_file)) == 0);
    fail_each_in_turn(tune_and_store);
    snprintf(lock, sizeof lock, "%s.lock", tuning_file);
    CHECK(remove(tuning_file) == 0 && remove(lock) == 0);
}

int main(void) {
    start_mock();
    RUN(opening_survives_faults);
    RUN(tracing_survives_faults);
    RUN(launching_survives_faults);
    RUN(reporting_survives_faults);
    RUN(tuning_survives_faults);
    return finish_fixture();
}
