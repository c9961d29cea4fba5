/* What building and editing on the device ask of the driver, on the mock: order, memory, copies and compiles. */
#define _POSIX_C_SOURCE 200809L
#include "fixture.h"
#include "mock.h"
#include "mock_builds.h"
#include "mock_devices.h"
#include "mock_objects.h"
#include "mock_queues.h"
#include "tests/kit/check.h"
#include "tests/kit/counted_heap.h"
#include "tests/kit/meshes.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <string.h>

typedef enum { BUILD, BUILD_NONE, REFIT, REFIT_NONE, UPLOAD, TOP_LEVEL, UPDATE, CALLS } call_kind;

/* In this order, each call is valid after those before it. */
static tocl_status make_call(int call, tocl_scene *scene, cl_mem input, const tocl_events *events) {
    const tocl_geometry geometries[] = {triangles_in(input, 0, 5000), triangles_in(input, 1, 10),
                                        boxes_in(input, 7, 300)};
    const tocl_instances instances = instances_in(input, 3000);
    switch (call) {
    case BUILD: return tocl_enqueue_build_trees(scene, geometries, COUNT(geometries), events);
    case BUILD_NONE: return tocl_enqueue_build_trees(scene, NULL, 0, events);
    case REFIT: return tocl_enqueue_refit_trees(scene, geometries, COUNT(geometries), events);
    case REFIT_NONE: return tocl_enqueue_refit_trees(scene, NULL, 0, events);
    case UPLOAD: return tocl_enqueue_upload_tree(scene, 2, fixture.tree, events);
    case TOP_LEVEL: return tocl_enqueue_build_instances(scene, &instances, events);
    default: return tocl_enqueue_update(scene, fixture.tree, events);
    }
}

static cl_event marker_on(cl_command_queue queue) {
    cl_event event = NULL;
    REQUIRE(clEnqueueMarkerWithWaitList(queue, 0, NULL, &event) == CL_SUCCESS && clFlush(queue) == CL_SUCCESS);
    return event;
}

/* Whether running `later` would run `earlier`. */
static bool follows(const mock_object *later, const mock_object *earlier) {
    if (!later || later == earlier) return later != NULL;
    for (const mock_object *command = later; command && later->is_barrier; command = command->previous)
        if (command == earlier) return true;
    for (size_t i = 0; i < COUNT(later->after); i++)
        if (follows(later->after[i], earlier)) return true;
    return false;
}

/* Each command that touches memory must follow the earlier work and the kernels before it, and both the call's event
 * and later work must follow it. Kernels, and writes to the scene, must follow the wait list too. */
static void check_order(cl_mem scene, cl_event earlier, const cl_event waits[2], cl_event done, cl_event later) {
    for (mock_object *command = mock_live(later)->previous; command != mock_live(earlier);
         command = command->previous) {
        if (!command->kernel && !command->to) continue;
        CHECK(follows(command, mock_live(earlier)));
        if (command->kernel || mock_holds(mock_live(scene), command->to))
            CHECK(follows(command, mock_live(waits[0])) && follows(command, mock_live(waits[1])));
        CHECK(follows(mock_live(done), command) && follows(mock_live(later), command));
        for (const mock_object *before = command; before != mock_live(earlier); before = before->previous)
            if (before->kernel || (before->to && command->kernel)) CHECK(follows(command, before));
    }
    CHECK(follows(mock_live(done), mock_live(waits[0])) && follows(mock_live(done), mock_live(waits[1])));
}

/* The context is cold, so these calls compile, allocate and pin as well. */
static void calls_keep_their_order_and_never_wait(void) {
    for (int out_of_order = 0; out_of_order < 2; out_of_order++) {
        tocl_context *owner = open_with(test_options());
        const tocl_info *info = tocl_get_info(owner);
        tocl_options options = test_options();
        cl_int code = CL_SUCCESS;
        options.queue = clCreateCommandQueue(info->context, info->device.id,
                                             out_of_order ? CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE : 0, &code);
        tocl_context *context = open_with(options);
        tocl_scene *scene = new_scene(context, TBVH_LAYOUT_BVH2, true);
        cl_mem input = new_input(context);
        cl_event first = marker_on(options.queue);
        mock.waits = 0;
        for (int call = 0; call < CALLS; call++) {
            check_context("call %d, %s", call, out_of_order ? "out of order" : "in order");
            cl_event used[] = {marker_on(info->queue), marker_on(info->queue), marker_on(options.queue), NULL, NULL};
            const tocl_events events = {2, used, &used[3]};
            REQUIRE(CHECK_OK(context, make_call(call, scene, input, &events)));
            used[4] = marker_on(options.queue);
            CHECK(mock.waits == 0 && mock.transfers_from_pageable == 0 && !mock_live(first)->complete);
            check_order(tocl_scene_buffer(scene), used[2], used, used[3], used[4]);
            for (size_t i = 0; i < COUNT(used); i++) clReleaseEvent(used[i]);
        }
        tocl_free_scratch(context);
        CHECK(mock.waits == 0 && !mock_live(first)->complete);
        clReleaseEvent(first);
        clReleaseMemObject(input);
        clReleaseCommandQueue(options.queue);
        tocl_free_scene(scene);
        tocl_close(context);
        close_mock(owner);
    }
}

/* The host runs ahead of the device by all the warm frames. */
static void warm_frames_only_launch(void) {
    static const int frame[] = {BUILD, REFIT, TOP_LEVEL};
    counted_heap heap;
    tocl_options options = test_options();
    options.allocator = counted_heap_open(&heap);
    tocl_context *context = open_with(options);
    tocl_scene *scene = new_scene(context, TBVH_LAYOUT_CWBVH, true);
    cl_mem input = new_input(context);
    for (int i = 0; i < 20; i++) {
        if (i == 2) heap.calls = mock.buffers_made = mock.compiles = mock.bytes_written = mock.bytes_read = 0;
        for (size_t k = 0; k < COUNT(frame); k++) CHECK_OK(context, make_call(frame[k], scene, input, NULL));
        if (i < 2) run_queue(context);
    }
    CHECKF(heap.calls == 0 && mock.buffers_made == 0 && mock.compiles == 0,
           "%zu allocations, %zu buffers, %zu compiles", heap.calls, mock.buffers_made, mock.compiles);
    CHECKF(mock.bytes_written + mock.bytes_read == 0, "%zu bytes crossed", mock.bytes_written + mock.bytes_read);

    const size_t held = heap.bytes;
    tocl_free_scratch(context);
    CHECK(tocl_memory_held(scene).scratch == 0 && heap.bytes <= held);
    CHECK_OK(context, make_call(REFIT, scene, input, NULL));
    CHECK(tocl_memory_held(scene).scratch > 0 && mock.bytes_written > 0);
    clReleaseMemObject(input);
    tocl_free_scene(scene);
    close_mock(context);
    CHECK(counted_heap_is_clean(&heap));
}

/* The device allows no buffer that is larger than the figures, except that small things must fit. Those are a call's
 * descriptors and a top level's first room. */
static void check_memory_suffices(tbvh_layout layout, tbvh_kind kind, size_t count) {
    enum { LEAST_LIMIT = 1 << 18 };
    check_context("layout %d, kind %d, count %zu", (int)layout, (int)kind, count);
    const tocl_memory needed = tocl_memory_needed(layout, kind, count);
    const uint64_t scratch = needed.scratch + (kind == TBVH_KIND_INSTANCES ? 1024 : 0);
    const uint64_t larger = needed.scene > scratch ? needed.scene : scratch;
    const uint64_t limit = larger > LEAST_LIMIT ? larger : (uint64_t)LEAST_LIMIT;
    mock.devices[0].max_allocation = limit;
    tocl_context *context = open_with(test_options());
    mock.devices[0].max_allocation = mock_gpu().max_allocation;
    cl_mem input = new_input(context);
    tocl_scene *scene = new_scene(context, layout, kind == TBVH_KIND_INSTANCES);
    const tocl_geometry geometry = (kind == TBVH_KIND_SHAPES ? boxes_in : triangles_in)(input, 0, count);
    if (kind == TBVH_KIND_INSTANCES) {
        CHECK_OK(context, build_top_level(scene, input, count));
    } else {
        CHECK_OK(context, tocl_enqueue_build_trees(scene, &geometry, 1, NULL));
        CHECK_OK(context, tocl_enqueue_refit_trees(scene, &geometry, 1, NULL));
    }
    const tocl_memory held = tocl_memory_held(scene);
    CHECK(held.scene == mock_live(tocl_scene_buffer(scene))->size && held.scratch <= limit);
    if (count == INPUT_ELEMENTS) CHECK(held.scene <= 2 * needed.scene && held.scratch <= 2 * scratch);
    clReleaseMemObject(input);
    tocl_free_scene(scene);
    close_mock(context);
}

static void the_memory_needed_is_enough(void) {
    const size_t counts[] = {0, 1, 4097, 20000, INPUT_ELEMENTS};
    for (int layout = TBVH_LAYOUT_BVH2; layout <= TBVH_LAYOUT_CWBVH; layout++) {
        for (int kind = TBVH_KIND_TRIANGLES; kind <= TBVH_KIND_INSTANCES; kind++)
            for (size_t i = 0; i < COUNT(counts); i++)
                check_memory_suffices((tbvh_layout)layout, (tbvh_kind)kind, counts[i]);
        for (size_t count = 25000; count <= TBVH_MAX_PRIMS; count *= 10) {
            const tocl_memory needed = tocl_memory_needed((tbvh_layout)layout, TBVH_KIND_TRIANGLES, count);
            CHECKF(needed.scratch > 0 && needed.scratch / count < 200, "%g bytes a triangle",
                   (double)needed.scratch / (double)count);
        }
    }
}

static void only_programs_that_build_compile_the_build_kernels(void) {
    tocl_context *context = open_with(test_options());
    tocl_scene *scene = new_scene(context, TBVH_LAYOUT_BVH2, false),
               *other = new_scene(context, TBVH_LAYOUT_BVH2, true);
    cl_mem input = new_input(context);
    tbvh_stats stats;
    tbvh_bvh *copy = NULL;
    CHECK_OK(context, tocl_enqueue_update(scene, fixture.tree, NULL));
    CHECK_OK(context, tocl_enqueue_upload_tree(scene, 0, fixture.tree, NULL));
    CHECK_OK(context, tocl_read_stats(scene, 0, &stats));
    CHECK_OK(context, tocl_download(scene, TOCL_WHOLE_SCENE, NULL, &copy));
    CHECK(stats.prims == fixture.ball.count && holds_tree(scene, 0, copy) && mock.compiles == 0);
    CHECK_OK(context, tocl_prepare(scene, TOCL_QUERY_INTERSECT, NULL, NULL));
    const char *tracing_source = mock.last_source;
    CHECK(mock.compiles == 1 && tocl_memory_held(scene).scratch == 0);

    CHECK_OK(context, build_triangles(scene, input, 0, 10));
    for (int call = 0; call < CALLS; call++) CHECK_OK(context, make_call(call, other, input, NULL));
    CHECK(mock.compiles == 2);
    for (const mock_object *object = mock.objects; object; object = object->next)
        if (object->kernel && mock_is_build(object->kernel)) CHECK(!strstr(tracing_source, object->kernel->bytes));
    tbvh_free(copy);
    clReleaseMemObject(input);
    tocl_free_scene(scene);
    tocl_free_scene(other);
    close_mock(context);
}

static void one_tight_kernel(mock_variant *variant) {
    if (strstr(variant->kernel, "fit")) variant->max_group = 40;
}

/* The mock refuses a launch whose group is too large. */
static void groups_shrink_to_what_the_device_allows(void) {
    const size_t limits[] = {1, 16, 100, 128, 1024};
    for (size_t i = 0; i < COUNT(limits); i++) {
        check_context("groups of %zu", limits[i]);
        mock.devices[0].max_group = limits[i];
        if (i + 1 == COUNT(limits)) mock.adjust_variant = one_tight_kernel;
        tocl_context *context = open_with(test_options());
        tocl_scene *scene = new_scene(context, TBVH_LAYOUT_BVH2, true);
        cl_mem input = new_input(context);
        for (int call = 0; call < CALLS; call++) CHECK_OK(context, make_call(call, scene, input, NULL));
        CHECK(mock.last_group > 0 && mock.last_group <= (mock.adjust_variant ? 40 : limits[i]));
        clReleaseMemObject(input);
        tocl_free_scene(scene);
        close_mock(context);
    }
}

enum { NUMBERS = 16 };

static void check_apart(const tocl_scene *scene, const size_t sizes[NUMBERS]) {
    for (uint32_t i = 0; i < NUMBERS; i++) {
        const size_t start = tocl_tree_offset(scene, i), end = start + sizes[i];
        if (!sizes[i]) continue;
        CHECK(start % 16 == 0 && end <= tocl_memory_held(scene).scene);
        for (uint32_t k = 0; k < NUMBERS; k++) CHECK(k == i || tocl_tree_offset(scene, k) - start >= sizes[i]);
    }
}

/* Tree 0 stays, while the others come and go. */
static void room_is_reused_and_grows_geometrically(void) {
    tocl_context *context = open_with(test_options());
    tocl_scene *scene = new_scene(context, TBVH_LAYOUT_BVH2, true);
    cl_mem input = new_input(context);
    size_t sizes[NUMBERS] = {tbvh_device_size(fixture.tree)}, most_used = 0, growths = 0;
    CHECK_OK(context, build_top_level(scene, input, 100));
    CHECK_OK(context, tocl_enqueue_upload_tree(scene, 0, fixture.tree, NULL));
    const size_t kept_offset = tocl_tree_offset(scene, 0);
    rng r = 1;
    for (int cycle = 0; cycle < 300; cycle++) {
        const uint32_t tree = 1 + (uint32_t)random_below(&r, NUMBERS - 1);
        const size_t count = (size_t)log_uniform(&r, 10, 2000), offset = tocl_tree_offset(scene, tree);
        const size_t size = (size_t)tocl_memory_needed(TBVH_LAYOUT_BVH2, TBVH_KIND_TRIANGLES, count).scene;
        const uint64_t held = tocl_memory_held(scene).scene;
        const bool removes = sizes[tree] && cycle % 3 == 0;
        CHECK_OK(context, removes ? tocl_remove_tree(scene, tree) : build_triangles(scene, input, tree, count));
        if (!removes && size <= sizes[tree]) CHECK(tocl_tree_offset(scene, tree) == offset);
        sizes[tree] = removes ? 0 : size;
        growths += tocl_memory_held(scene).scene != held;
        size_t used = 0;
        for (size_t i = 0; i < NUMBERS; i++) used += sizes[i];
        if (used > most_used) most_used = used;
        check_apart(scene, sizes);
        if (cycle % 30 == 0) run_queue(context);
    }
    CHECK_OK(context, build_top_level(scene, input, 100));
    run_queue(context);
    CHECK(tocl_tree_offset(scene, 0) == kept_offset && holds_tree(scene, kept_offset, fixture.tree));
    const double share = (double)tocl_memory_held(scene).scene / (double)most_used;
    CHECKF(share < 4 && growths < 16, "%g times the room, after growing %zu times", share, growths);

    CHECK_OK(context, build_top_level(scene, input, 50000));
    run_queue(context);
    check_apart(scene, sizes);
    CHECK(holds_tree(scene, tocl_tree_offset(scene, 0), fixture.tree));
    clReleaseMemObject(input);
    tocl_free_scene(scene);
    close_mock(context);
}

static void trees_stay_while_the_top_level_has_room(void) {
    const tocl_scene_options options = {TBVH_LAYOUT_BVH2, true, 30000};
    tocl_context *context = open_with(test_options());
    tocl_scene *scene = NULL;
    cl_mem input = new_input(context);
    REQUIRE(tocl_create_scene(context, &options, &scene) == TOCL_OK);
    CHECK_OK(context, tocl_enqueue_upload_tree(scene, 0, fixture.tree, NULL));
    const size_t offset = tocl_tree_offset(scene, 0);
    cl_mem buffer = tocl_scene_buffer(scene);
    for (size_t count = 3; count <= options.instance_room; count *= 10) {
        CHECK_OK(context, build_top_level(scene, input, count));
        CHECK(tocl_tree_offset(scene, 0) == offset && tocl_scene_buffer(scene) == buffer);
    }
    clReleaseMemObject(input);
    tocl_free_scene(scene);
    close_mock(context);
}

/* The mock makes its copies late, so it would show pinned memory that is reused too soon. */
static void trees_may_be_freed_before_they_cross(void) {
    enum { TREES = 12 };
    tocl_context *context = open_with(test_options());
    tocl_scene *scene = new_scene(context, TBVH_LAYOUT_BVH2, true), *singles[TREES];
    for (int pass = 0; pass < 2; pass++) {
        for (uint32_t i = 0; i < TREES; i++) {
            mesh m = mesh_soup(1 + i % 5 * i * 100, i);
            tbvh_bvh *bvh = build_tree(&m, TBVH_LAYOUT_BVH2);
            if (pass == 0) {
                singles[i] = new_scene(context, TBVH_LAYOUT_CWBVH, true);
                CHECK_OK(context, tocl_enqueue_update(singles[i], bvh, NULL));
                CHECK_OK(context, tocl_enqueue_upload_tree(scene, i, bvh, NULL));
            } else {
                CHECK(holds_tree(singles[i], 0, bvh) && holds_tree(scene, tocl_tree_offset(scene, i), bvh));
                tocl_free_scene(singles[i]);
            }
            tbvh_free(bvh);
            mesh_free(&m);
        }
        run_queue(context);
    }
    tocl_free_scene(scene);
    close_mock(context);
}

/* Returns the bytes that crossed, besides those of the top level. */
static size_t bytes_of_update(tocl_context *context, tocl_scene *scene, const tbvh_bvh *top) {
    tbvh_segment top_level;
    mock.bytes_written = 0;
    CHECK_OK(context, tocl_enqueue_update(scene, top, NULL));
    run_queue(context);
    REQUIRE(tbvh_get_segment(top, 0, &top_level));
    CHECK(holds_segments(scene, top) && mock.bytes_written >= top_level.size);
    return mock.bytes_written - top_level.size;
}

/* Each instance has a tree of its own. They are added at the front, and then removed from there. */
static void edits_copy_only_the_top_level_and_what_is_new(void) {
    enum { TREES = 12 };
    counted_heap heap;
    tocl_options options = test_options();
    options.allocator = counted_heap_open(&heap);
    tbvh_options editable = options_for(TBVH_LAYOUT_BVH2);
    editable.editable = true;
    tbvh_instance instances[TREES];
    for (size_t i = 0; i < TREES; i++) {
        mesh m = mesh_soup(50 + 100 * (TREES - i), i);
        instances[i].bvh = build_tree(&m, TBVH_LAYOUT_BVH2);
        instances[i].mask = 0;
        memcpy(instances[i].transform, moved(10.0 * (double)i, 0, 0).m, sizeof instances[i].transform);
        mesh_free(&m);
    }
    tbvh_bvh *top = NULL;
    tbvh_instance same[TREES]; /* so that the top level has its room from the start */
    for (size_t i = 0; i < TREES; i++) same[i] = instances[TREES - 1];
    REQUIRE(tbvh_build_instances(same, TREES, &editable, &top) == TBVH_OK);
    tocl_context *context = open_with(options);
    tocl_scene *scene = upload(context, top);
    for (size_t count = 2; count <= TREES; count++) {
        check_context("growing to %zu", count);
        REQUIRE(tbvh_update_instances(top, instances + TREES - count, count) == TBVH_OK);
        CHECK(bytes_of_update(context, scene, top) == tbvh_device_size(instances[TREES - count].bvh));
    }
    heap.calls = mock.buffers_made = mock.waits = 0;
    for (size_t count = TREES; count > 0; count--) {
        check_context("shrinking to %zu", count);
        REQUIRE(tbvh_update_instances(top, instances + TREES - count, count) == TBVH_OK);
        CHECK(bytes_of_update(context, scene, top) == 0);
    }
    CHECKF(heap.calls + mock.buffers_made + mock.waits == 0, "%zu allocations, %zu buffers, %zu waits", heap.calls,
           mock.buffers_made, mock.waits);
    for (size_t i = 0; i < TREES; i++) tbvh_free(instances[i].bvh);
    tbvh_free(top);
    tocl_free_scene(scene);
    close_mock(context);
}

int main(void) {
    start_mock();
    RUN(calls_keep_their_order_and_never_wait);
    RUN(warm_frames_only_launch);
    RUN(the_memory_needed_is_enough);
    RUN(only_programs_that_build_compile_the_build_kernels);
    RUN(groups_shrink_to_what_the_device_allows);
    RUN(room_is_reused_and_grows_geometrically);
    RUN(trees_stay_while_the_top_level_has_room);
    RUN(trees_may_be_freed_before_they_cross);
    RUN(edits_copy_only_the_top_level_and_what_is_new);
    return finish_fixture();
}
