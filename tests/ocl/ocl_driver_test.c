/* tiny_ocl.h on a real driver, with few compiles. */
#include "fixture.h"
#include "tests/kit/check.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <string.h>

static tocl_context *context;
static tocl_scene *scene;

static void read_buffer(cl_mem buffer, void *data, size_t size) {
    CHECK(clEnqueueReadBuffer(tocl_get_info(context)->queue, buffer, CL_TRUE, 0, size, data, 0, NULL, NULL) ==
          CL_SUCCESS);
}

static void host_arrays_cross_in_chunks(void) {
    static tbvh_hit hits[RAY_COUNT];
    CHECK(tocl_intersect(scene, fixture.rays, RAY_COUNT, hits, NULL) == TOCL_OK && hits_are_right(hits, RAY_COUNT));

    void *pinned = NULL;
    REQUIRE(tocl_allocate_pinned(context, sizeof fixture.rays + sizeof fixture.hits, &pinned) == TOCL_OK);
    tbvh_ray *rays = (tbvh_ray *)memcpy(pinned, fixture.rays, sizeof fixture.rays);
    tbvh_hit *pinned_hits = (tbvh_hit *)(rays + RAY_COUNT);
    CHECK(tocl_intersect(scene, rays, RAY_COUNT, pinned_hits, NULL) == TOCL_OK);
    CHECK(hits_are_right(pinned_hits, RAY_COUNT));
    tocl_free_pinned(context, pinned);
}

static void an_adopted_out_of_order_queue_works(void) {
    static tbvh_hit hits[RAY_COUNT];
    tocl_context *adopter = adopt_out_of_order(context, 200);
    tocl_scene *copy = upload(adopter, fixture.tree);
    CHECK(tocl_intersect(copy, fixture.rays, RAY_COUNT, hits, NULL) == TOCL_OK && hits_are_right(hits, RAY_COUNT));
    tocl_free_scene(copy);
    tocl_close(adopter);
}

static void own_kernels_trace_and_are_profiled(void) {
    static tbvh_hit hits[RAY_COUNT];
    tocl_source source =
        source_of("\xef\xbb\xbf__kernel void trace(__global const tbvh_bvh *bvh, __global const tbvh_ray *rays,\n"
                  "                    __global tbvh_hit *hits, uint count) {\n"
                  "    if (get_global_id(0) >= count) return;\n"
                  "    const tbvh_ray ray = rays[get_global_id(0)];\n"
                  "    tbvh_hit hit;\n"
                  "    tbvh_intersect(bvh, &ray, &hit, 0);\n"
                  "    hits[get_global_id(0)] = hit;\n"
                  "}\n"
                  "__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void measure(__global uint *size) {\n"
                  "    if (get_global_id(0) == 0) *size = get_global_size(0);\n"
                  "} // no line end");
    source.options = "-DGROUP=8";
    source.scene = scene;
    tocl_program *program = build_program(context, source);
    cl_mem bvh = tocl_scene_buffer(scene), rays = new_buffer(context, fixture.rays, sizeof fixture.rays);
    cl_mem results = new_buffer(context, NULL, sizeof hits);
    cl_uint count = RAY_COUNT;
    const tocl_arg args[] = {TOCL_ARG(bvh), TOCL_ARG(rays), TOCL_ARG(results), TOCL_ARG(count)};

    CHECK(tocl_start_profile(context) == TOCL_OK);
    for (int i = 0; i < 3; i++) CHECK(tocl_launch(program, "trace", count, 0, args, 4, NULL) == TOCL_OK);
    read_buffer(results, hits, sizeof hits);
    CHECK(hits_are_right(hits, RAY_COUNT));
    CHECK(tocl_launch(program, "measure", 9, 0, &args[2], 1, NULL) == TOCL_OK);
    read_buffer(results, &count, sizeof count);
    CHECK(count == 16);
    tocl_profile profile;
    REQUIRE(tocl_stop_profile(context, &profile) == TOCL_OK && profile.kernel_count == 2);
    CHECK(profile.kernels[0].launches + profile.kernels[1].launches == 4 && strstr(profile.table, "| trace "));

    CHECK_REFUSED(context, tocl_launch(program, "shade", 1, 0, args, 4, NULL), "no kernel \"shade\"");
    CHECK_REFUSED(context, tocl_launch(program, "trace", 1, 0, args, 3, NULL), "takes 4 arguments, not 3");
    CHECK_REFUSED(context, tocl_launch(program, "trace", 1, 1 << 20, args, 4, NULL), "at most");
    CHECK_REFUSED(context, tocl_launch(program, "measure", 1, 4, args, 1, NULL), "groups of 8");
    const char wrong_size[2] = ""; /* for a buffer, as not every driver checks the size of a scalar */
    const tocl_arg wrong[] = {args[0], args[1], TOCL_ARG(wrong_size), args[3]};
    CHECK_REFUSED(context, tocl_launch(program, "trace", 1, 0, wrong, 4, NULL), "argument 2 of trace");
    clReleaseMemObject(rays);
    clReleaseMemObject(results);
    tocl_free_program(program);
}

static void the_log_has_the_users_name_and_line(void) {
    tocl_source source = source_of("// one\n// two\n__kernel void f(void) { misspelt = 1; }\n");
    tocl_program *program = NULL;
    source.name = "my \"shaders\".cl";
    CHECK_ERROR(context, tocl_build(context, &source, &program), TOCL_ERROR_BUILD, "my \"shaders\".cl:3:");
    CHECK(!program && strstr(tocl_last_error(context), "misspelt"));
}

static void forgotten_fields_of_a_source_are_named(void) {
    tocl_source source = source_of(
        "bool tbvh_filter(const tbvh_query *q, const tbvh_ray *r, const tbvh_hit *h) { return true; }\n"
        "bool tbvh_shape_intersect(const tbvh_query *q, uint t, uint p, const tbvh_ray *r, tbvh_hit *h) { return 0; }\n"
        "bool tbvh_shape_closest_point(const tbvh_query *q, uint t, uint p, float3 f, tbvh_point *o) { return 0; }\n"
        "bool shadow(__global const tbvh_bvh *bvh, tbvh_ray ray) { return tbvh_occluded(bvh, &ray, 0); }\n");
    static const char *const remedies[] = {"tbvh_filter_needs_tocl_source_filter", "intersect_needs_tocl_source_shapes",
                                           "point_needs_tocl_source_shape_points", "occluded_needs_tocl_source_scene"};
    tocl_program *program = NULL;
    CHECK(tocl_build(context, &source, &program) == TOCL_ERROR_BUILD);
    for (size_t i = 0; i < COUNT(remedies); i++)
        CHECKF(strstr(tocl_last_error(context), remedies[i]), "%s", tocl_last_error(context));
    source.filter = source.shapes = source.shape_points = true;
    source.layout = TBVH_LAYOUT_BVH4;
    tocl_free_program(build_program(context, source));
}

static void local_arguments_must_fit_the_device(void) {
    tocl_program *program =
        build_program(context, source_of("__kernel void add(__local uint *a, __local uint *b, __global uint *sum) {\n"
                                         "    *a = 3, *b = 4, *sum = *a + *b;\n"
                                         "}\n"));
    cl_ulong room = 0;
    cl_uint sum = 0;
    cl_mem result = new_buffer(context, NULL, sizeof sum);
    clGetDeviceInfo(tocl_get_info(context)->device.id, CL_DEVICE_LOCAL_MEM_SIZE, sizeof room, &room, NULL);
    tocl_arg args[] = {{(size_t)room / 2, NULL}, {(size_t)room / 2 + 16, NULL}, TOCL_ARG(result)};
    CHECK_REFUSED(context, tocl_launch(program, "add", 1, 1, args, 3, NULL), "local memory");
    args[1].size = 16;
    CHECK(tocl_launch(program, "add", 1, 1, args, 3, NULL) == TOCL_OK);
    read_buffer(result, &sum, sizeof sum);
    CHECK(sum == 7);
    clReleaseMemObject(result);
    tocl_free_program(program);
}

static void the_tuner_accepts_the_real_kernels(void) {
    tocl_workload workload = fixture_workload();
    tocl_setting setting;
    tocl_tuning tuning;
    for (size_t i = 1; tocl_get_setting(context, TBVH_LAYOUT_BVH2, TOCL_QUERY_INTERSECT, i, &setting); i++)
        if (strcmp(setting.name, "USE_VLOAD_VSTORE") != 0) tocl_override(context, setting.name, setting.value);
    CHECKF(tocl_tune(context, &workload, &tuning) == TOCL_OK, "%s", tocl_last_error(context));
    CHECKF(!strstr(tuning.table, "rejected") && strstr(tuning.table, "occluded"), "%s", tuning.table);
    CHECK(setting_of(context, TBVH_LAYOUT_BVH2, TOCL_QUERY_OCCLUDED, "USE_VLOAD_VSTORE").origin == TOCL_ORIGIN_TUNING);
}

int main(void) {
    tocl_options options = test_options();
    options.chunk_size = 200;
    options.profiling = true;
    make_fixture();
    context = open_with(options);
    scene = upload(context, fixture.tree);
    RUN(host_arrays_cross_in_chunks);
    RUN(an_adopted_out_of_order_queue_works);
    RUN(own_kernels_trace_and_are_profiled);
    RUN(the_log_has_the_users_name_and_line);
    RUN(forgotten_fields_of_a_source_are_named);
    RUN(local_arguments_must_fit_the_device);
    RUN(the_tuner_accepts_the_real_kernels);
    tocl_free_scene(scene);
    tocl_close(context);
    return finish_fixture();
}
