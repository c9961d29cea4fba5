/* The tuner and the profile on a mock driver whose events have wrong times. */
#define _POSIX_C_SOURCE 200809L
#include "fixture.h"
#include "mock.h"
#include "mock_devices.h"
#include "mock_objects.h"
#include "tests/kit/check.h"
#include "tiny_ocl.h"

#include <math.h>
#include <string.h>

/* A right clock, one that stands still, one that is too slow and one that is too fast. */
static const double scales[] = {1, 0, 1 / 42.0, 3};

static void large_groups_are_faster(mock_variant *variant) {
    variant->ns_per_input = mock_define(variant->source, "TBVH_GROUP_SIZE") == 128 ? 500 : 1000;
}

static void check_tuning(bool uses_host_clock) {
    mock.adjust_variant = large_groups_are_faster;
    tocl_context *context = open_with(test_options());
    const tocl_workload workload = fixture_workload();
    tocl_tuning tuning;
    REQUIRE(tocl_tune(context, &workload, &tuning) == TOCL_OK);
    CHECK(setting_is(context, "TBVH_GROUP_SIZE", 128, TOCL_ORIGIN_TUNING));
    CHECKF(strstr(tuning.table, "| intersect |      1.0 | 1.000 |"), "%s", tuning.table);
    CHECK((strstr(tuning.table, "host's clock") != NULL) == uses_host_clock);
    close_mock(context);
}

static void the_tuner_falls_back_on_the_hosts_clock(void) {
    for (size_t i = 0; i < COUNT(scales); i++) {
        check_context("events scaled by %g", scales[i]);
        mock.event_scale = scales[i];
        check_tuning(i > 0);
    }
    mock.events_take_no_time = true;
    check_tuning(true);
}

/* Profiles two kernels of 1 ms and 3 ms. The host lets `late_ns` pass before it stops. */
static tocl_context *take_profile(cl_ulong late_ns, tocl_profile *profile) {
    tocl_options options = test_options();
    options.profiling = true;
    tocl_context *context = open_with(options);
    tocl_program *program = build_program(context, source_of(""));
    CHECK(tocl_start_profile(context) == TOCL_OK);
    CHECK(tocl_launch(program, "work", 1000000, 100, NULL, 0, NULL) == TOCL_OK);
    CHECK(tocl_launch(program, "work", 3000000, 100, NULL, 0, NULL) == TOCL_OK);
    CHECK(mock.waits == 0 && clFinish(tocl_get_info(context)->queue) == CL_SUCCESS);
    mock.clock += late_ns;
    REQUIRE(tocl_stop_profile(context, profile) == TOCL_OK && profile->kernel_count == 1);
    tocl_free_program(program);
    return context;
}

static bool is_near(double ms, double expected) { return fabs(ms - expected) <= 0.01 * expected; }

static void the_profile_is_corrected_by_the_hosts_clock(void) {
    for (size_t i = 0; i < COUNT(scales); i++) {
        check_context("events scaled by %g", scales[i]);
        mock.event_scale = scales[i];
        tocl_profile profile;
        tocl_context *context = take_profile(0, &profile);
        const tocl_kernel_times *work = profile.kernels;
        const double known = scales[i] > 0;
        CHECK(work->launches == 2 && is_near(profile.span_ms, 4));
        CHECK(is_near(work->total_ms, 4 * known) && is_near(work->min_ms, known) && is_near(work->max_ms, 3 * known));
        CHECK((strstr(profile.table, "host's clock") != NULL) == (i > 0));
        close_mock(context);
    }
}

static void a_late_host_does_not_discredit_the_events(void) {
    tocl_profile profile;
    tocl_context *context = take_profile(1000000000, &profile);
    CHECK(is_near(profile.span_ms, 4) && profile.table[0] == '|');
    close_mock(context);
}

int main(void) {
    start_mock();
    RUN(the_tuner_falls_back_on_the_hosts_clock);
    RUN(the_profile_is_corrected_by_the_hosts_clock);
    RUN(a_late_host_does_not_discredit_the_events);
    return finish_fixture();
}
