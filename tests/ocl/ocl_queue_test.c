/* What tiny_ocl.h asks of the driver for transfers, updates, launches and the profile, on the mock driver. */
#define _POSIX_C_SOURCE 200809L
#include "fixture.h"
#include "mock.h"
#include "mock_devices.h"
#include "mock_objects.h"
#include "mock_queues.h"
#include "tests/kit/check.h"
#include "tests/kit/counted_heap.h"
#include "tests/kit/files.h"
#include "tests/kit/meshes.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static tocl_context *open_chunked(size_t chunk_size) {
    tocl_options options = test_options();
    options.chunk_size = chunk_size;
    return open_with(options);
}

/* The arrays are exactly as long as the batch, so that the sanitizer sees a stray write. */
static void check_batches(tocl_scene *scene, size_t count) {
    tbvh_hit *hits = NEW(tbvh_hit, count);
    uint8_t *occluded = NEW(uint8_t, count);
    CHECK(tocl_intersect(scene, fixture.rays, count, hits, NULL) == TOCL_OK && hits_are_right(hits, count));
    CHECK(tocl_occluded(scene, fixture.rays, count, occluded, NULL) == TOCL_OK &&
          occlusions_are_right(occluded, count));
    free(hits);
    free(occluded);
}

static void chunks_overlap_through_reused_pinned_buffers(void) {
    static const size_t counts[] = {0, 1, 99, 100, 101, 400, 401, RAY_COUNT};
    tocl_context *context = open_chunked(100);
    tocl_scene *scene = upload(context, fixture.tree);
    mock.transfers_from_pageable = 0;
    for (size_t i = 0; i < COUNT(counts); i++) check_batches(scene, counts[i]);
    CHECK(mock.transfers_from_pageable == 0 && mock.most_under_way >= 6);
    mock.buffers_made = mock.compiles = 0;
    check_batches(scene, RAY_COUNT);
    CHECK(mock.buffers_made == 0 && mock.compiles == 0);
    tocl_close(context); /* before its scene */
    tocl_free_scene(scene);
    mock_restart();
}

static void batches_are_split_at_the_allocation_limit(void) {
    mock.devices[0].max_allocation = tbvh_device_size(fixture.tree);
    REQUIRE(mock.devices[0].max_allocation < sizeof fixture.rays / 2);
    tocl_context *context = open_chunked(0);
    tocl_scene *scene = upload(context, fixture.tree);
    check_batches(scene, RAY_COUNT);
    tocl_free_scene(scene);
    close_mock(context);

    mock.devices[0].max_allocation = tbvh_device_size(fixture.tree) - 1;
    context = open_chunked(0);
    CHECK_ERROR(context, tocl_upload(context, fixture.tree, &scene), TOCL_ERROR_DEVICE_MEMORY, "the device allows");
    close_mock(context);
}

static void pinned_arrays_are_not_staged(void) {
    tocl_context *context = open_chunked(0);
    tocl_scene *scene = upload(context, fixture.tree);
    void *rays = NULL, *hits = NULL;
    REQUIRE(tocl_allocate_pinned(context, sizeof fixture.rays, &rays) == TOCL_OK);
    REQUIRE(tocl_allocate_pinned(context, sizeof fixture.hits, &hits) == TOCL_OK);
    memcpy(rays, fixture.rays, sizeof fixture.rays);
    mock.buffers_made = 0;
    CHECK(tocl_intersect(scene, (tbvh_ray *)rays, RAY_COUNT, (tbvh_hit *)hits, NULL) == TOCL_OK);
    CHECK(hits_are_right((tbvh_hit *)hits, RAY_COUNT) && mock.buffers_made == 2);
    tocl_free_pinned(context, rays); /* the other is left to tocl_close */
    tocl_free_scene(scene);
    close_mock(context);
}

static void run_backwards(void *user, void (*work)(void *, unsigned), void *job, unsigned count) {
    *(unsigned *)user += count;
    while (count-- > 0) work(job, count);
}

/* Returns the number of allocations that the context and a query make. A pool of its own is one of them. */
static size_t allocations_to_trace(tocl_options options, size_t count) {
    counted_heap heap;
    options.allocator = counted_heap_open(&heap);
    tocl_context *context = open_with(options);
    tocl_scene *scene = upload(context, fixture.tree);
    tbvh_ray *rays = NEW(tbvh_ray, count);
    tbvh_hit *hits = NEW(tbvh_hit, count);
    for (size_t i = 0; i < count; i++) rays[i] = fixture.rays[i % RAY_COUNT];
    CHECK(tocl_intersect(scene, rays, count, hits, NULL) == TOCL_OK);
    for (size_t i = 0; i < count; i += RAY_COUNT) CHECK(hits_are_right(hits + i, RAY_COUNT));
    free(rays);
    free(hits);
    tocl_free_scene(scene);
    close_mock(context);
    CHECK(counted_heap_is_clean(&heap));
    return heap.calls;
}

static void threads_share_large_copies(void) {
    const size_t many = (((size_t)2 << 20) / sizeof fixture.rays + 1) * RAY_COUNT;
    unsigned tasks_run = 0;
    tocl_options options = test_options();
    const size_t without_pool = allocations_to_trace(options, RAY_COUNT);
    CHECK(allocations_to_trace(options, many) == without_pool + 1);
    options.tasks.run = run_backwards;
    options.tasks.user = &tasks_run;
    CHECK(allocations_to_trace(options, many) == without_pool && tasks_run >= 4);
}

typedef struct callback_data {
    size_t written, read;
    tbvh_hit hits[RAY_COUNT];
} callback_data;

static void write_rays(void *user, size_t first, size_t count, void *inputs) {
    callback_data *data = (callback_data *)user;
    CHECK(first == data->written);
    memcpy(inputs, fixture.rays + first, count * sizeof(tbvh_ray));
    data->written += count;
}

static void read_hits(void *user, size_t first, size_t count, const void *results) {
    callback_data *data = (callback_data *)user;
    CHECK(first == data->read);
    memcpy(data->hits + first, results, count * sizeof(tbvh_hit));
    data->read += count;
}

static void callbacks_take_the_place_of_arrays(void) {
    static callback_data data;
    tocl_context *context = open_chunked(300);
    tocl_scene *scene = upload(context, fixture.tree);
    ZEROED(tocl_query, query);
    query.user = &data;
    for (int which = 1; which < 4; which++) {
        const bool writes = which & 1, reads = which & 2;
        memset(&data, 0, sizeof data);
        query.write_inputs = writes ? write_rays : NULL;
        query.read_results = reads ? read_hits : NULL;
        CHECK(tocl_intersect(scene, writes ? NULL : fixture.rays, RAY_COUNT, reads ? NULL : data.hits, &query) ==
              TOCL_OK);
        CHECK(hits_are_right(data.hits, RAY_COUNT));
        CHECK(data.written == (writes ? RAY_COUNT : 0) && data.read == (reads ? RAY_COUNT : 0));
    }
    CHECK_REFUSED(context, tocl_enqueue_intersect(scene, NULL, 1, NULL, &query, NULL), "write_inputs");
    tocl_free_scene(scene);
    close_mock(context);
}

static void out_of_order_queues_keep_blocking_calls_in_order(void) {
    tocl_context *owner = open_chunked(0);
    const tocl_info *info = tocl_get_info(owner);
    tocl_options options = test_options();
    cl_int code = CL_SUCCESS;
    options.chunk_size = 300;
    options.queue = clCreateCommandQueue(info->context, info->device.id, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, &code);
    tocl_context *context = open_with(options);
    tocl_scene *scene = upload(context, fixture.tree);
    cl_event earlier = NULL;
    REQUIRE(clEnqueueMarkerWithWaitList(options.queue, 0, NULL, &earlier) == CL_SUCCESS);
    check_batches(scene, 200);
    CHECK(mock_live(earlier)->complete);
    check_batches(scene, RAY_COUNT);
    clReleaseEvent(earlier);
    clReleaseCommandQueue(options.queue);
    tocl_free_scene(scene);
    tocl_close(context);
    close_mock(owner);
}

/* Returns the bytes that the update copied. */
static size_t check_update(tocl_scene *scene, const tbvh_bvh *bvh) {
    tbvh_segment segment;
    mock.bytes_written = 0;
    CHECK(tocl_update(scene, bvh) == TOCL_OK);
    for (size_t i = 0; tbvh_get_segment(bvh, i, &segment); i++)
        CHECK(same_bytes(mock_range(tocl_scene_buffer(scene), segment.offset, segment.size), segment.bytes,
                         segment.size));
    return mock.bytes_written;
}

static void updates_copy_only_what_changed(void) {
    const tbvh_options options = options_for(TBVH_LAYOUT_BVH2);
    mesh cube = mesh_cube(3);
    tbvh_bvh *bending = build_tree(&cube, TBVH_LAYOUT_BVH2), *top = NULL;
    tbvh_instance instances[50];
    for (size_t i = 0; i < COUNT(instances); i++) {
        instances[i].bvh = i % 2 ? bending : fixture.tree;
        instances[i].mask = 0;
        memcpy(instances[i].transform, moved(10.0 * (double)i, 0, 0).m, sizeof instances[i].transform);
    }
    REQUIRE(tbvh_build_instances(instances, 4, &options, &top) == TBVH_OK);
    tocl_context *context = open_chunked(0);
    tocl_scene *scene = upload(context, top);
    cl_mem buffer = tocl_scene_buffer(scene);
    tbvh_segment top_level;

    instances[0].transform[7] = 3;
    REQUIRE(tbvh_update_instances(top, instances, 4) == TBVH_OK && tbvh_get_segment(top, 0, &top_level));
    CHECK(check_update(scene, top) == top_level.size);

    cube = mesh_under(cube, scaled(2));
    const tbvh_mesh bent = mesh_view(&cube);
    REQUIRE(tbvh_refit(bending, &bent) == TBVH_OK && tbvh_update_instances(top, instances, 4) == TBVH_OK);
    CHECK(check_update(scene, top) == top_level.size + tbvh_device_size(bending));
    CHECK(tocl_scene_buffer(scene) == buffer);

    REQUIRE(tbvh_update_instances(top, instances, COUNT(instances)) == TBVH_OK);
    check_update(scene, top);
    REQUIRE(tbvh_update_instances(top, instances + 1, 2) == TBVH_OK); /* the trees swap their order */
    check_update(scene, top);
    check_update(scene, fixture.tree);
    check_update(scene, bending);
    tbvh_free(top);
    tbvh_free(bending);
    mesh_free(&cube);
    tocl_free_scene(scene);
    close_mock(context);
}

/* An allocator whose addresses recur, once `used` is set back. */
static struct frame_arena {
    char bytes[1 << 20];
    size_t used;
} arena;

static void *take_from_arena(void *user, size_t size) {
    (void)user;
    REQUIRE(size <= sizeof arena.bytes - arena.used);
    arena.used += size;
    return arena.bytes + arena.used - size;
}

static void leave_in_arena(void *user, void *memory, size_t size) {
    (void)user;
    (void)memory;
    (void)size;
}

typedef enum { BUILT, REFITTED, LOADED, WAYS } way_to_make;

/* The cubes of all frames have the same size in bytes. */
static tbvh_bvh *cube_of_frame(int frame, way_to_make way, const tbvh_options *options) {
    mesh rest = mesh_cube(1), posed = mesh_under(mesh_cube(1), scaled(1 << frame));
    const tbvh_mesh at_rest = mesh_view(&rest), in_pose = mesh_view(&posed);
    tbvh_bvh *bvh = NULL;
    REQUIRE(tbvh_build(way == REFITTED ? &at_rest : &in_pose, options, &bvh) == TBVH_OK);
    if (way == REFITTED) REQUIRE(tbvh_refit(bvh, &in_pose) == TBVH_OK);
    if (way == LOADED) {
        char file[4096];
        const size_t size = tbvh_save(bvh, file, sizeof file);
        tbvh_free(bvh);
        REQUIRE(size <= sizeof file && tbvh_load(file, size, options, &bvh) == TBVH_OK);
    }
    mesh_free(&rest);
    mesh_free(&posed);
    return bvh;
}

/* Each frame has a new top level, over the fixture's tree and a new cube. */
static void a_new_tree_at_an_old_address_is_copied(void) {
    tbvh_options options = options_for(TBVH_LAYOUT_BVH2);
    options.allocator.allocate = take_from_arena;
    options.allocator.release = leave_in_arena;
    tocl_context *context = open_chunked(0);
    tocl_scene *scene = upload(context, fixture.tree);
    for (int frame = 0; frame < 3 * WAYS; frame++) {
        check_context("frame %d", frame);
        arena.used = 0;
        tbvh_bvh *cube = cube_of_frame(frame, (way_to_make)(frame / 3), &options), *top = NULL;
        const tbvh_instance instances[] = {{fixture.tree, {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0}, 0},
                                           {cube, {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0}, 0}};
        tbvh_segment top_level;
        REQUIRE(tbvh_build_instances(instances, 2, &options, &top) == TBVH_OK && tbvh_get_segment(top, 0, &top_level));
        const size_t copied = check_update(scene, top);
        CHECK(frame == 0 || copied == top_level.size + tbvh_device_size(cube));
        tbvh_free(top);
        tbvh_free(cube);
    }
    tocl_free_scene(scene);
    close_mock(context);
}

static void buffer_queries_only_launch(void) {
    tocl_context *context = open_chunked(0);
    tocl_scene *scene = upload(context, fixture.tree);
    cl_mem rays = new_buffer(context, fixture.rays, sizeof fixture.rays),
           hits = new_buffer(context, NULL, sizeof fixture.hits);
    CHECK(tocl_override(context, "TBVH_NODE_STEPS", 3) == TOCL_OK);
    CHECK(tocl_prepare(scene, TOCL_QUERY_INTERSECT, NULL, NULL) == TOCL_OK);
    mock.waits = mock.compiles = mock.buffers_made = mock.bytes_written = 0;
    cl_event traced = NULL, after_nothing = NULL;
    const tocl_events first = {0, NULL, &traced}, second = {1, &traced, &after_nothing};
    CHECK(tocl_enqueue_intersect(scene, rays, RAY_COUNT, hits, NULL, &first) == TOCL_OK);
    CHECK(tocl_enqueue_intersect(scene, NULL, 0, NULL, NULL, &second) == TOCL_OK);
    CHECK(mock.waits + mock.compiles + mock.buffers_made + mock.bytes_written + mock.launches == 0);
    CHECK(clWaitForEvents(1, &after_nothing) == CL_SUCCESS);
    CHECK(hits_are_right((const tbvh_hit *)mock_live(hits)->bytes, RAY_COUNT));

    CHECK_REFUSED(context, tocl_enqueue_intersect(scene, rays, RAY_COUNT + 1, hits, NULL, NULL), "inputs has room");
    CHECK_REFUSED(context, tocl_enqueue_closest_point(scene, rays, RAY_COUNT, hits, NULL, NULL), "results has room");
    CHECK_REFUSED(context, tocl_enqueue_occluded(scene, rays, 1, NULL, NULL, NULL), "NULL");
    CHECK_REFUSED(context, tocl_enqueue_intersect(scene, rays, 1, rays, NULL, NULL), "same buffer");
    clReleaseEvent(traced);
    clReleaseEvent(after_nothing);
    clReleaseMemObject(rays);
    clReleaseMemObject(hits);
    tocl_free_scene(scene);
    close_mock(context);
}

static void tight_kernels(mock_variant *variant) {
    if (strstr(variant->kernel, "intersect")) variant->max_group = 40;
    if (strstr(variant->kernel, "occluded"))
        variant->local_memory = (cl_ulong)mock_define(variant->source, "TBVH_GROUP_SIZE") * 2048;
    if (strstr(variant->kernel, "point")) variant->local_memory = MOCK_LOCAL_MEMORY + 1;
}

static void groups_shrink_to_what_the_kernel_allows(void) {
    mock.adjust_variant = tight_kernels;
    tocl_context *context = open_chunked(0);
    tocl_scene *scene = upload(context, fixture.tree);
    check_batches(scene, 100);
    CHECK(mock.last_group == 16);
    CHECK_ERROR(context, tocl_prepare(scene, TOCL_QUERY_CLOSEST_POINT, NULL, NULL), TOCL_ERROR_BUILD, "local memory");
    tocl_program *program = build_program(context, source_of(""));
    CHECK(tocl_launch(program, "intersect", 64, 0, NULL, 0, NULL) == TOCL_OK && mock.last_group == 32);
    CHECK_REFUSED(context, tocl_launch(program, "point", 64, 0, NULL, 0, NULL), "local memory");
    tocl_free_program(program);
    tocl_free_scene(scene);
    close_mock(context);
}

/* A compiler that ignores #line. */
static void counts_from_the_top(mock_variant *variant) {
    static char log[200];
    int line = 1;
    for (const char *c = variant->source, *end = strstr(c, "mistake here"); c < end; c++) line += *c == '\n';
    snprintf(log, sizeof log, "<kernel>:%d:1: error: unknown\n<kernel>:20:3: note: declared\n", line);
    variant->log = log;
}

static void logs_have_the_users_lines_on_any_compiler(void) {
    mock.adjust_variant = counts_from_the_top;
    tocl_context *context = open_chunked(0);
    tocl_source source = source_of("\n\nmistake here\n");
    tocl_program *program = NULL;
    source.name = "C:\\\"100%s\"\n.cl";
    CHECK_ERROR(context, tocl_build(context, &source, &program), TOCL_ERROR_BUILD,
                "C:\\\"100%s\"\n.cl:3:1: error: unknown\n<kernel>:20:3: note");
    CHECK(strstr(mock.last_source, "#line 1 \"C:\\\\\\042100%s\\042_.cl\"\n"));
    close_mock(context);
}

static void keeps_the_escapes(mock_variant *variant) {
    variant->log = "Compilation started\nC:\\\\my\\\\a.cl:3:1: error: unknown\n";
}

static void logs_have_the_users_name_without_escapes(void) {
    mock.adjust_variant = keeps_the_escapes;
    tocl_context *context = open_chunked(0);
    tocl_source source = source_of("mistake");
    tocl_program *program = NULL;
    source.name = "C:\\my\\a.cl";
    CHECK_ERROR(context, tocl_build(context, &source, &program), TOCL_ERROR_BUILD, "started\nC:\\my\\a.cl:3:1: error");
    close_mock(context);
}

static void a_bad_option_is_a_build_error_under_either_code(void) {
    static const cl_int codes[] = {CL_INVALID_BUILD_OPTIONS, CL_INVALID_COMPILER_OPTIONS};
    tocl_context *context = open_chunked(0);
    tocl_source source = source_of("");
    tocl_program *program = NULL;
    source.options = "-nonesuch";
    for (size_t i = 0; i < COUNT(codes); i++) {
        mock.build_code = codes[i];
        CHECK_ERROR(context, tocl_build(context, &source, &program), TOCL_ERROR_BUILD, "-nonesuch");
    }
    close_mock(context);
}

static void the_profile_adds_up_without_waiting(void) {
    tocl_options options = test_options();
    options.profiling = true;
    tocl_context *context = open_with(options);
    tocl_program *program = build_program(context, source_of(""));
    tocl_profile profile;
    CHECK_REFUSED(context, tocl_stop_profile(context, &profile), "tocl_start_profile");
    CHECK(tocl_launch(program, "before", 64, 64, NULL, 0, NULL) == TOCL_OK);
    CHECK(tocl_start_profile(context) == TOCL_OK);
    for (size_t i = 0; i < 1000; i++) {
        CHECK(tocl_launch(program, "small", 1000, 100, NULL, 0, NULL) == TOCL_OK);
        CHECK(tocl_launch(program, "large", i % 2 ? 2000 : 4000, 100, NULL, 0, NULL) == TOCL_OK);
        if (i == 700) CHECK(mock.waits == 0 && clFinish(tocl_get_info(context)->queue) == CL_SUCCESS);
    }
    REQUIRE(tocl_stop_profile(context, &profile) == TOCL_OK && profile.kernel_count == 2);
    const tocl_kernel_times *large = &profile.kernels[0];
    CHECK(strcmp(large->name, "large") == 0 && large->launches == 1000);
    CHECK(fabs(large->total_ms - 3) + fabs(large->min_ms - 0.002) + fabs(large->max_ms - 0.004) < 1e-9);
    CHECK(fabs(profile.idle_ms - 1999e-6 * MOCK_GAP_NS) + fabs(profile.span_ms - profile.idle_ms - 4) < 1e-9);
    CHECKF(strstr(profile.table, "|     1000 |      3.000 |    60.0 |    0.0030 |    0.0020 |    0.0040 |"), "%s",
           profile.table);
    tocl_free_program(program);
    close_mock(context);
}

static void bad_arguments_are_explained(void) {
    tocl_context *context = open_chunked(0), *other = open_chunked(0);
    tocl_scene *scene = NULL;
    tbvh_bvh *for_cpu = build_tree(&fixture.ball, TBVH_LAYOUT_CPU);
    CHECK_ERROR(context, tocl_upload(context, for_cpu, &scene), TOCL_ERROR_LAYOUT, "TBVH_LAYOUT_CPU");
    CHECK_REFUSED(context, tocl_upload(context, NULL, &scene), "NULL");
    CHECK_REFUSED(context, tocl_start_profile(context), "profiling");
    tbvh_free(for_cpu);

    tbvh_hit hit;
    ZEROED(tocl_query, query);
    tocl_source source = source_of("");
    source.options = "-DX=1 -cl-fast-relaxed-math";
    CHECK_REFUSED(context, tocl_build(context, &source, &query.program), "leak");
    query.program = build_program(other, source_of(""));
    scene = upload(context, fixture.tree);
    CHECK_REFUSED(context, tocl_intersect(scene, fixture.rays, 1, &hit, &query), "different contexts");
    CHECK_REFUSED(context, tocl_intersect(scene, NULL, 1, &hit, NULL), "NULL");
    CHECK(tocl_intersect(NULL, fixture.rays, 1, &hit, NULL) == TOCL_ERROR_ARGUMENT);
    tocl_free_program(query.program);
    tocl_free_scene(scene);
    tocl_close(other);
    close_mock(context);
}

int main(void) {
    start_mock();
    RUN(chunks_overlap_through_reused_pinned_buffers);
    RUN(batches_are_split_at_the_allocation_limit);
    RUN(pinned_arrays_are_not_staged);
    RUN(threads_share_large_copies);
    RUN(callbacks_take_the_place_of_arrays);
    RUN(out_of_order_queues_keep_blocking_calls_in_order);
    RUN(updates_copy_only_what_changed);
    RUN(a_new_tree_at_an_old_address_is_copied);
    RUN(buffer_queries_only_launch);
    RUN(groups_shrink_to_what_the_kernel_allows);
    RUN(logs_have_the_users_lines_on_any_compiler);
    RUN(logs_have_the_users_name_without_escapes);
    RUN(a_bad_option_is_a_build_error_under_either_code);
    RUN(the_profile_adds_up_without_waiting);
    RUN(bad_arguments_are_explained);
    return finish_fixture();
}
