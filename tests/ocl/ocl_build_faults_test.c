/* The calls that build and edit on the device, with each allocation, each OpenCL call and each buffer failing in turn.
 */
#define _POSIX_C_SOURCE 200809L
#include "faults.h"
#include "fixture.h"
#include "mock.h"
#include "mock_builds.h"
#include "mock_devices.h"
#include "mock_objects.h"
#include "tests/kit/check.h"
#include "tests/kit/files.h"
#include "tests/kit/meshes.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <stdlib.h>
#include <string.h>

enum { UPLOADED = 1, TREES = 4, RAYS = 3, LARGEST = 1500 };
typedef enum { UPLOAD, BUILD, TOP_LEVEL, REFIT, LARGER_TOP_LEVEL, UPDATE, STEPS } step_kind;

/* A tree that is larger than the fixture's, and a scene of both that is larger than all that the steps build. */
static tbvh_bvh *large_tree, *large_scene;

/* The uploaded tree is never written again, so its bytes show whether growing kept them. */
static tocl_status take_step(int step, tocl_scene *scene, cl_mem input, const tocl_events *events) {
    const tocl_geometry geometries[] = {triangles_in(input, 0, 300), triangles_in(input, 3, 5)};
    const tocl_instances instances = instances_in(input, step == TOP_LEVEL ? 5 : (size_t)LARGEST);
    switch (step) {
    case UPLOAD: return tocl_enqueue_upload_tree(scene, UPLOADED, fixture.tree, events);
    case BUILD: return tocl_enqueue_build_trees(scene, geometries, COUNT(geometries), events);
    case REFIT: return tocl_enqueue_refit_trees(scene, geometries, COUNT(geometries), events);
    case UPDATE: return tocl_enqueue_update(scene, large_scene, events);
    default: return tocl_enqueue_build_instances(scene, &instances, events);
    }
}

static bool answers_queries(tocl_scene *scene) {
    tbvh_hit hits[RAYS];
    return tocl_intersect(scene, fixture.rays, RAYS, hits, NULL) == TOCL_OK && hits_are_right(hits, RAYS);
}

static void check_step(tocl_context *context, int step, const tocl_scene *scene) {
    run_queue(context);
    CHECKF(step == UPDATE ? holds_segments(scene, large_scene)
                          : holds_tree(scene, tocl_tree_offset(scene, UPLOADED), fixture.tree),
           "step %d lost a tree", step);
}

static cl_mem new_small_input(tocl_context *context) {
    return new_buffer(context, NULL, (size_t)LARGEST * TRANSFORM_SIZE);
}

static void build_and_edit(void) {
    const tocl_scene_options options = {TBVH_LAYOUT_BVH2, true, 0};
    tocl_context *context = open_retrying(test_options());
    tocl_scene *scene = NULL;
    cl_mem input = NULL;
    WITHOUT_FAULTS(input = new_small_input(context));
    RETRY(context, tocl_create_scene(context, &options, &scene));
    for (int step = 0; step < STEPS; step++) {
        cl_event done = NULL;
        const tocl_events events = {0, NULL, &done};
        tocl_status status = take_step(step, scene, input, &events);
        if (status != TOCL_OK) {
            check_reported(context, status);
            CHECK(!done);
            if (!tocl_scene_buffer(scene))
                CHECK(tocl_prepare(scene, TOCL_QUERY_INTERSECT, NULL, NULL) == TOCL_ERROR_ARGUMENT);
            if (tocl_tree_offset(scene, TOCL_WHOLE_SCENE) == 0) CHECK(tocl_scene_buffer(scene));
            status = take_step(step, scene, input, &events);
            REQUIRE(CHECKF(status == TOCL_OK, "step %d: %s", step, tocl_last_error(context)));
        }
        clReleaseEvent(done);
        check_step(context, step, scene);
    }
    CHECK(mock.transfers_from_pageable == 0);
    RETRY(context, tocl_prepare(scene, TOCL_QUERY_INTERSECT, NULL, NULL));
    clReleaseMemObject(input);
    tocl_free_scene(scene);
    tocl_close(context);
}

static void read_back(void) {
    tocl_context *context = open_retrying(test_options());
    tocl_scene *scene = NULL;
    tbvh_bvh *tree = NULL, *whole = NULL;
    tbvh_stats stats;
    tbvh_options options = options_for(TBVH_LAYOUT_BVH2);
    options.allocator.allocate = allocate;
    options.allocator.release = release;
    RETRY(context, tocl_upload(context, large_scene, &scene));
    RETRY(context, tocl_read_stats(scene, 0, &stats));
    RETRY(context, tocl_download(scene, 1, &options, &tree));
    RETRY(context, tocl_download(scene, TOCL_WHOLE_SCENE, &options, &whole));
    CHECK(stats.prims == fixture.ball.count && holds_tree(scene, tocl_tree_offset(scene, 1), tree));
    CHECK(holds_segments(scene, whole));
    RETRY(context, tocl_remove_tree(scene, 0));
    tocl_free_scratch(context);
    tbvh_free(tree);
    tbvh_free(whole);
    tocl_free_scene(scene);
    tocl_close(context);
}

static void building_survives_faults(void) { fail_each_in_turn(build_and_edit); }
static void reading_back_survives_faults(void) { fail_each_in_turn(read_back); }

/* All that a caller can see of a scene. */
typedef struct scene_state {
    size_t offsets[TREES];
    bool answers;
    bytes content;
} scene_state;

static scene_state state_of(tocl_context *context, tocl_scene *scene) {
    ZEROED(scene_state, state);
    run_queue(context);
    for (uint32_t i = 0; i < TREES; i++) state.offsets[i] = tocl_tree_offset(scene, i);
    state.answers = answers_queries(scene);
    if (!tocl_scene_buffer(scene)) return state;
    const mock_object *buffer = mock_live(tocl_scene_buffer(scene));
    const bytes content = {(unsigned char *)buffer->bytes, buffer->size};
    bytes_append(&state.content, content);
    return state;
}

/* The scene's buffer may have grown before another one was refused. */
static void check_unchanged(scene_state before, scene_state after) {
    CHECK(same_bytes(before.offsets, after.offsets, sizeof before.offsets) && before.answers == after.answers);
    CHECK((before.content.size == 0) == (after.content.size == 0) && before.content.size <= after.content.size);
    for (size_t i = 0; i < before.content.size && i < after.content.size; i++)
        if (!CHECKF(before.content.data[i] == after.content.data[i], "byte %zu has changed", i)) break;
    free(after.content.data);
}

/* Returns whether the failing step made that many buffers. Without its scratch memory, a refit has to allocate too. */
static bool run_out_of_memory(int failing_step, size_t turn, bool lazily) {
    check_context("step %d, buffer %zu%s", failing_step, turn, lazily ? ", lazily" : "");
    tocl_context *context = open_with(test_options());
    tocl_scene *scene = new_scene(context, TBVH_LAYOUT_BVH2, true);
    cl_mem input = new_small_input(context);
    for (int step = 0; step < failing_step; step++) CHECK_OK(context, take_step(step, scene, input, NULL));
    tocl_free_scratch(context);
    const scene_state before = state_of(context, scene);
    mock.failing_buffer = mock.buffers_made + turn;
    mock.allocates_lazily = lazily;
    const tocl_status status = take_step(failing_step, scene, input, NULL);
    const bool ran_out = mock.buffers_made >= mock.failing_buffer;
    mock.failing_buffer = 0;
    if (status != TOCL_OK) {
        CHECKF(ran_out && status == TOCL_ERROR_DEVICE_MEMORY, "%s", tocl_last_error(context));
        check_unchanged(before, state_of(context, scene));
    }
    for (int step = failing_step + (status == TOCL_OK); step < STEPS; step++) {
        CHECK_OK(context, take_step(step, scene, input, NULL));
        check_step(context, step, scene);
    }
    CHECK(answers_queries(scene));
    free(before.content.data);
    clReleaseMemObject(input);
    tocl_free_scene(scene);
    close_mock(context);
    return ran_out;
}

static void a_full_device_leaves_the_scene_as_it_was(void) {
    for (int i = 0; i < 2 * STEPS; i++) {
        size_t turn = 1;
        while (run_out_of_memory(i / 2, turn, i % 2)) turn++;
        CHECK(turn > 1);
    }
}

static void a_tree_beyond_the_largest_buffer_leaves_the_scene_as_it_was(void) {
    mock.devices[0].max_allocation = (cl_ulong)INPUT_ELEMENTS * TRANSFORM_SIZE;
    tocl_context *context = open_with(test_options());
    tocl_scene *scene = upload(context, large_scene);
    cl_mem input = new_input(context);
    const scene_state before = state_of(context, scene);
    CHECK_ERROR(context, build_triangles(scene, input, 0, INPUT_ELEMENTS), TOCL_ERROR_DEVICE_MEMORY, "device allows");
    CHECK_ERROR(context, build_top_level(scene, input, INPUT_ELEMENTS), TOCL_ERROR_DEVICE_MEMORY, "device allows");
    check_unchanged(before, state_of(context, scene));
    CHECK(before.answers);
    free(before.content.data);
    clReleaseMemObject(input);
    tocl_free_scene(scene);
    close_mock(context);
}

static void a_buffer_that_cannot_grow_by_half_grows_by_what_is_needed(void) {
    tocl_context *context = open_with(test_options());
    tocl_scene *scene = upload(context, large_scene);
    cl_mem input = new_small_input(context);
    CHECK_OK(context, build_triangles(scene, input, 1, 100)); /* makes the other buffers, and fits the old room */
    const uint64_t before = tocl_memory_held(scene).scene;
    mock.failing_buffer = mock.buffers_made + 1;
    CHECK_OK(context, build_triangles(scene, input, 2, 100));
    mock.failing_buffer = 0;
    CHECK(tocl_memory_held(scene).scene ==
          before + tocl_memory_needed(TBVH_LAYOUT_BVH2, TBVH_KIND_TRIANGLES, 100).scene);
    clReleaseMemObject(input);
    tocl_free_scene(scene);
    close_mock(context);
}

static void a_refit_without_room_for_fragments_leaves_the_scene_as_it_was(void) {
    mesh m = mesh_drawn_ball(6);
    tbvh_bvh *split = build_tree(&m, TBVH_LAYOUT_BVH2);
    tocl_context *context = open_with(test_options());
    tocl_scene *scene = upload(context, split);
    cl_mem input = new_small_input(context);
    const tocl_geometry moved = triangles_in(input, 0, m.count);
    const uint64_t held = tocl_memory_held(scene).scene;
    mock.failing_buffer = mock.buffers_made + 1;
    CHECK(tocl_enqueue_refit_trees(scene, &moved, 1, NULL) == TOCL_ERROR_DEVICE_MEMORY);
    mock.failing_buffer = 0;
    run_queue(context);
    CHECK(holds_tree(scene, 0, split) && tocl_memory_held(scene).scene == held);
    CHECK_OK(context, tocl_enqueue_refit_trees(scene, &moved, 1, NULL));
    CHECK(tocl_memory_held(scene).scene > held);
    clReleaseMemObject(input);
    tocl_free_scene(scene);
    close_mock(context);
    tbvh_free(split);
    mesh_free(&m);
}

int main(void) {
    start_mock();
    mesh m = mesh_soup(10000, 1);
    large_tree = build_tree(&m, TBVH_LAYOUT_BVH2);
    const tbvh_options options = options_for(TBVH_LAYOUT_BVH2);
    const tbvh_instance instances[] = {{fixture.tree, {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0}, 0},
                                       {large_tree, {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0}, 0}};
    REQUIRE(tbvh_build_instances(instances, COUNT(instances), &options, &large_scene) == TBVH_OK);
    RUN(building_survives_faults);
    RUN(reading_back_survives_faults);
    RUN(a_full_device_leaves_the_scene_as_it_was);
    RUN(a_tree_beyond_the_largest_buffer_leaves_the_scene_as_it_was);
    RUN(a_buffer_that_cannot_grow_by_half_grows_by_what_is_needed);
    RUN(a_refit_without_room_for_fragments_leaves_the_scene_as_it_was);
    tbvh_free(large_scene);
    tbvh_free(large_tree);
    mesh_free(&m);
    return finish_fixture();
}
