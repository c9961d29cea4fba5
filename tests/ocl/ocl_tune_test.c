/* The tuner's decisions, on a mock driver whose kernels take the time that each test gives them. */
#define _GNU_SOURCE 1
#include "fixture.h"
#include "mock.h"
#include "mock_devices.h"
#include "mock_objects.h"
#include "tests/kit/check.h"
#include "tests/kit/trapping.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <locale.h>
#include <string.h>

static bool is(const mock_variant *variant, const char *name, int value) {
    return mock_define(variant->source, name) == value;
}

static const char *tune(tocl_context *context, tocl_workload workload) {
    tocl_tuning tuning;
    tocl_status status;
    CHECK_TRAPPING((status = tocl_tune(context, &workload, &tuning), !tuning.stored));
    CHECKF(status == TOCL_OK, "%s", tocl_last_error(context));
    return tuning.table;
}

static void varied_speeds(mock_variant *variant) {
    const bool occlusion = strstr(variant->kernel, "occluded");
    variant->ns_per_input = 100;
    if (is(variant, "TBVH_GROUP_SIZE", 128)) variant->ns_per_input *= 0.8;
    if (is(variant, "TBVH_GROUP_SIZE", 256)) variant->ns_per_input *= 0.9;
    if (is(variant, "SIMD_AABBTEST", 1)) variant->ns_per_input *= occlusion ? 1.1 : 0.9;
    if (is(variant, "USE_VLOAD_VSTORE", 0)) variant->ns_per_input *= 0.99;
    if (is(variant, "TBVH_LAYOUT", TBVH_LAYOUT_CWBVH)) variant->ns_per_input *= occlusion ? 0.5 : 0.995;
}

static void count_steps(void *user, unsigned done, unsigned total) {
    unsigned *steps = (unsigned *)user;
    CHECK(done == ++steps[0] && done <= total);
    steps[1] = total;
}

static void gains_are_combined_for_each_layout_and_query(void) {
    unsigned steps[2] = {0, 0};
    mock.adjust_variant = varied_speeds;
    tocl_context *context = open_with(test_options());
    tocl_workload workload = fixture_workload();
    workload.trees[0] = NULL;
    workload.mesh = &fixture.view;
    workload.progress = count_steps;
    workload.user = steps;
    const char *table = tune(context, workload);
    CHECKF(strstr(table, "| BVH4   | intersect |     13.9 | 1.389 |     0.0 | TBVH_GROUP_SIZE=128 SIMD_AABBTEST=1 |"),
           "%s", table);
    CHECK(steps[0] > 0 && steps[0] == steps[1]);
    CHECKF(mock.compiles <= 40, "%u compiles would take too long on a GPU", (unsigned)mock.compiles);

    CHECK(setting_is(context, "TBVH_GROUP_SIZE", 128, TOCL_ORIGIN_TUNING));
    CHECK(setting_is(context, "SIMD_AABBTEST", 1, TOCL_ORIGIN_TUNING));
    CHECK(setting_is(context, "USE_VLOAD_VSTORE", 1, TOCL_ORIGIN_TUNING));
    CHECK(setting_of(context, TBVH_LAYOUT_BVH2, TOCL_QUERY_OCCLUDED, "SIMD_AABBTEST").value == 0);
    tocl_origin origin = TOCL_ORIGIN_DEFAULT;
    CHECK(tocl_best_layout(context, TOCL_QUERY_OCCLUDED, &origin) == TBVH_LAYOUT_CWBVH && origin == TOCL_ORIGIN_TUNING);
    CHECK(tocl_best_layout(context, TOCL_QUERY_INTERSECT, NULL) == TBVH_LAYOUT_BVH2);

    tbvh_hit hit;
    tocl_scene *scene = upload(context, fixture.tree);
    CHECK(tocl_intersect(scene, fixture.rays, 1, &hit, NULL) == TOCL_OK && mock.last_group == 128);
    CHECK(tocl_override(context, "TBVH_GROUP_SIZE", 32) == TOCL_OK);
    CHECK(tocl_intersect(scene, fixture.rays, 1, &hit, NULL) == TOCL_OK && mock.last_group == 32);
    tocl_free_scene(scene);
    close_mock(context);
}

static size_t count_live(bool kernels) {
    size_t count = 0;
    for (const mock_object *object = mock.objects; object; object = object->next)
        count += object->references > 0 && (kernels ? object->is_kernel : object->is_program);
    return count;
}

static void one_trial_kernel_at_a_time(mock_variant *variant) {
    varied_speeds(variant);
    CHECK(count_live(true) <= 2); /* with the one that the test has borrowed */
}

static void losers_are_released_and_lent_kernels_are_not(void) {
    tocl_context *context = open_with(test_options());
    tocl_scene *lender = upload(context, fixture.tree), *scene = upload(context, fixture.tree);
    cl_kernel lent = NULL;
    CHECK(tocl_prepare(lender, TOCL_QUERY_INTERSECT, NULL, &lent) == TOCL_OK);
    mock.adjust_variant = one_trial_kernel_at_a_time;
    for (int i = 0; i < 2; i++) {
        tune(context, fixture_workload());
        CHECK(mock_live(lent) && count_live(true) == 1 && count_live(false) == 3); /* and a winner for each query */
    }
    mock.adjust_variant = NULL;
    mock.compiles = 0;
    CHECK(tocl_prepare(scene, TOCL_QUERY_INTERSECT, NULL, NULL) == TOCL_OK);
    CHECK(tocl_prepare(scene, TOCL_QUERY_OCCLUDED, NULL, NULL) == TOCL_OK && mock.compiles == 0);
    tocl_free_scene(lender);
    tocl_free_scene(scene);
    close_mock(context);
}

static void noisy_speeds(mock_variant *variant) {
    varied_speeds(variant);
    variant->jitter = 0.5;
}

static void a_gain_within_the_noise_keeps_the_default(void) {
    mock.adjust_variant = noisy_speeds;
    tocl_context *context = open_with(test_options());
    tune(context, fixture_workload());
    CHECK(setting_is(context, "TBVH_GROUP_SIZE", 64, TOCL_ORIGIN_TUNING));
    tocl_origin origin = TOCL_ORIGIN_TUNING;
    tocl_best_layout(context, TOCL_QUERY_INTERSECT, &origin);
    CHECK(origin == TOCL_ORIGIN_DEFAULT); /* one layout is no comparison */
    close_mock(context);
}

static void fast_but_broken(mock_variant *variant) {
    variant->wrong = is(variant, "SIMD_AABBTEST", 1);
    variant->idle = is(variant, "USE_VLOAD_VSTORE", 0);
    variant->log = is(variant, "TBVH_GROUP_SIZE", 32) ? "no" : NULL;
    variant->max_group = 128;
    variant->ns_per_input = variant->wrong || variant->idle ? 1 : 100;
}

static void broken_variants_are_rejected(void) {
    mock.adjust_variant = fast_but_broken;
    tocl_context *context = open_with(test_options());
    const char *table = tune(context, fixture_workload());
    CHECK(strstr(table, "SIMD_AABBTEST=1 (rejected: wrong hits)"));
    CHECK(strstr(table, "USE_VLOAD_VSTORE=0 (rejected: wrong hits)"));
    CHECK(strstr(table, "TBVH_GROUP_SIZE=32 (rejected: does not compile)"));
    CHECK(strstr(table, "TBVH_GROUP_SIZE=256 (rejected: too large for the kernel)"));
    for (int query_kind = 0; query_kind < 2; query_kind++) {
        CHECK(setting_of(context, TBVH_LAYOUT_BVH2, (tocl_query_kind)query_kind, "SIMD_AABBTEST").value == 0);
        CHECK(setting_of(context, TBVH_LAYOUT_BVH2, (tocl_query_kind)query_kind, "USE_VLOAD_VSTORE").value == 1);
    }
    close_mock(context);
}

static void broken_ptx(mock_variant *variant) { variant->idle = is(variant, "TBVH_USE_PTX", 1); }

static void a_broken_default_is_replaced_unless_it_is_forced(void) {
    mock.adjust_variant = broken_ptx;
    tocl_context *context = open_with(test_options());
    const tocl_workload workload = fixture_workload();
    CHECK(tocl_override(context, "TBVH_USE_PTX", 1) == TOCL_OK);
    CHECK_ERROR(context, tocl_tune(context, &workload, NULL), TOCL_ERROR_WRONG_HITS, "wrong hits");
    CHECK(setting_is(context, "SIMD_AABBTEST", 0, TOCL_ORIGIN_DEFAULT));
    CHECK(tocl_override(context, "TBVH_USE_PTX", TOCL_NO_OVERRIDE) == TOCL_OK);
    tune(context, workload);
    CHECK(setting_is(context, "TBVH_USE_PTX", 0, TOCL_ORIGIN_TUNING));
    close_mock(context);
}

static void overridden_settings_are_not_tuned(void) {
    mock.adjust_variant = varied_speeds;
    tocl_context *context = open_with(test_options());
    CHECK(tocl_override(context, "TBVH_GROUP_SIZE", 32) == TOCL_OK);
    CHECK(!strstr(tune(context, fixture_workload()), "TBVH_GROUP_SIZE=128"));
    CHECK(tocl_override(context, "TBVH_GROUP_SIZE", TOCL_NO_OVERRIDE) == TOCL_OK);
    CHECK(setting_is(context, "TBVH_GROUP_SIZE", 64, TOCL_ORIGIN_DEFAULT));
    close_mock(context);
}

static void faster_without_fma(mock_variant *variant) {
    variant->ns_per_input = is(variant, "TBVH_USE_FMA", 0) ? 10 : 100;
}

static void the_use_of_fma_is_not_tuned(void) {
    mock.adjust_variant = faster_without_fma;
    tocl_context *context = open_with(test_options());
    CHECK(!strstr(tune(context, fixture_workload()), "TBVH_USE_FMA=0"));
    CHECK(setting_is(context, "TBVH_USE_FMA", 1, TOCL_ORIGIN_DEFAULT));
    close_mock(context);
}

static void bad_workloads_are_explained(void) {
    tocl_context *context = open_with(test_options());
    tocl_workload workload = fixture_workload();
    CHECK_REFUSED(context, tocl_tune(context, NULL, NULL), "no rays");
    workload.mesh = &fixture.view;
    CHECK_REFUSED(context, tocl_tune(context, &workload, NULL), "either");
    workload.mesh = NULL;
    workload.trees[2] = fixture.tree;
    CHECK_REFUSED(context, tocl_tune(context, &workload, NULL), "repeats a layout");
    const tocl_ray_set points = {TOCL_QUERY_CLOSEST_POINT, fixture.rays, 1};
    workload.sets = &points;
    workload.set_count = 1;
    CHECK_REFUSED(context, tocl_tune(context, &workload, NULL), "ray set 0");
    close_mock(context);
}

int main(void) {
    setlocale(LC_NUMERIC, "de_DE.UTF-8"); /* a decimal comma, where that locale is installed */
    start_mock();
    RUN(gains_are_combined_for_each_layout_and_query);
    RUN(losers_are_released_and_lent_kernels_are_not);
    RUN(a_gain_within_the_noise_keeps_the_default);
    RUN(broken_variants_are_rejected);
    RUN(a_broken_default_is_replaced_unless_it_is_forced);
    RUN(overridden_settings_are_not_tuned);
    RUN(the_use_of_fma_is_not_tuned);
    RUN(bad_workloads_are_explained);
    return finish_fixture();
}
