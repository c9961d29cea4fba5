/* Bad arguments of the calls that build on the device are refused with a reason, before anything is enqueued. */
#define _POSIX_C_SOURCE 200809L
#include "fixture.h"
#include "mock.h"
#include "mock_builds.h"
#include "mock_objects.h"
#include "tests/kit/check.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <string.h>

enum { ELEMENTS = 10 };

static tocl_context *context;
static tocl_scene *scene;
static cl_mem input;
static const mock_object *last_command;

static void note_last_command(void) { last_command = mock_live(tocl_get_info(context)->queue)->last; }

/* The scene has triangles as its trees 0 and 1, and a top level. */
static void begin(void) {
    context = open_with(test_options());
    scene = new_scene(context, TBVH_LAYOUT_BVH2, true);
    input = new_input(context);
    for (uint32_t tree = 0; tree < 2; tree++) CHECK_OK(context, build_triangles(scene, input, tree, ELEMENTS));
    CHECK_OK(context, build_top_level(scene, input, ELEMENTS));
    note_last_command();
}

static void check_untouched(void) {
    CHECK(mock_live(tocl_get_info(context)->queue)->last == last_command);
    CHECK_OK(context, tocl_prepare(scene, TOCL_QUERY_INTERSECT, NULL, NULL));
}

static void end(void) {
    check_untouched();
    clReleaseMemObject(input);
    tocl_free_scene(scene);
    close_mock(context);
}

/* The bad one comes second, so the first must not have been begun. */
static void check_refused(tocl_geometry bad, const char *text) {
    check_context("expecting \"%s\"", text);
    const tocl_geometry both[] = {triangles_in(input, 0, ELEMENTS), bad};
    cl_event done = (cl_event)&done;
    const tocl_events events = {0, NULL, &done};
    CHECK_REFUSED(context, tocl_enqueue_build_trees(scene, both, 2, &events), text);
    CHECK(!done);
    CHECK_REFUSED(context, tocl_enqueue_refit_trees(scene, both, 2, NULL), text);
    check_untouched();
}

#define CHECK_BAD(good, field, value, text)                                                                            \
    do {                                                                                                               \
        tocl_geometry bad = good;                                                                                      \
        bad.field = value;                                                                                             \
        check_refused(bad, text);                                                                                      \
    } while (0)

static void bad_geometries(void) {
    begin();
    const size_t size = mock_live(input)->size;
    tocl_geometry indexed = triangles_in(input, 1, ELEMENTS);
    const tocl_geometry plain = indexed, boxes = boxes_in(input, 1, ELEMENTS);
    indexed.indices.buffer = input;
    CHECK_BAD(plain, tree, 0, "twice");
    CHECK_BAD(plain, tree, TOCL_MAX_TREES, "number");
    CHECK_BAD(plain, tree, TOCL_WHOLE_SCENE, "number");
    CHECK_BAD(plain, count, (size_t)TBVH_MAX_PRIMS + 1, "TBVH_MAX_PRIMS");
    CHECK_BAD(plain, vertices.buffer, NULL, "vertices");
    CHECK_BAD(plain, vertices.offset, 2, "vertices");
    CHECK_BAD(plain, vertices.offset, size - (size_t)ELEMENTS * TRIANGLE_SIZE + 4, "vertices");
    CHECK_BAD(plain, vertices.offset, SIZE_MAX - 3, "vertices");
    CHECK_BAD(plain, vertices.stride, 8, "vertices");
    CHECK_BAD(plain, vertices.stride, 14, "vertices");
    CHECK_BAD(plain, vertices.stride, SIZE_MAX / 2 + 1, "vertices");
    CHECK_BAD(indexed, vertex_count, 0, "vertex_count");
    CHECK_BAD(indexed, vertex_count, size / 12 + 1, "vertices");
    CHECK_BAD(indexed, vertex_count, SIZE_MAX / 12 + 2, "vertices");
    CHECK_BAD(indexed, index_size, 3, "2 or 4");
    CHECK_BAD(indexed, indices.offset, 2, "indices");
    CHECK_BAD(indexed, indices.offset, size - (size_t)ELEMENTS * 12 + 4, "indices");
    CHECK_BAD(indexed, indices.stride, 8, "indices");
    indexed.index_size = 2;
    CHECK_BAD(indexed, indices.offset, 1, "indices");
    CHECK_BAD(indexed, indices.stride, 7, "indices");
    CHECK_BAD(indexed, indices.offset, size - (size_t)ELEMENTS * 6 + 2, "indices");
    CHECK_BAD(boxes, boxes.stride, 20, "boxes");
    CHECK_BAD(boxes, boxes.offset, size - ELEMENTS * sizeof(tbvh_box) + 4, "boxes");
    CHECK_REFUSED(context, tocl_enqueue_build_trees(scene, NULL, 1, NULL), "NULL");
    CHECK_REFUSED(context, tocl_enqueue_refit_trees(scene, NULL, 1, NULL), "NULL");
    end();
}

static void refits_must_match_their_trees(void) {
    begin();
    const tocl_geometry missing = triangles_in(input, 2, ELEMENTS), fewer = triangles_in(input, 1, ELEMENTS - 1);
    const tocl_geometry boxes = boxes_in(input, 1, ELEMENTS);
    CHECK_REFUSED(context, tocl_enqueue_refit_trees(scene, &missing, 1, NULL), "no tree 2");
    CHECK_REFUSED(context, tocl_enqueue_refit_trees(scene, &fewer, 1, NULL), "tree 1");
    CHECK_REFUSED(context, tocl_enqueue_refit_trees(scene, &boxes, 1, NULL), "tree 1");
    end();
}

static void bad_instances(void) {
    begin();
    const char *const names[] = {"transforms", "trees", "masks"};
    for (size_t i = 0; i < 3 * COUNT(names); i++) {
        tocl_instances bad = instances_in(input, ELEMENTS);
        tocl_array *array = i / 3 == 0 ? &bad.transforms : i / 3 == 1 ? &bad.trees : &bad.masks;
        const size_t element_size = i / 3 ? sizeof(uint32_t) : (size_t)TRANSFORM_SIZE;
        if (i % 3 == 0) array->offset = 2;
        if (i % 3 == 1) array->offset = mock_live(input)->size - ELEMENTS * element_size + 4;
        if (i % 3 == 2) array->stride = i / 3 ? 6 : element_size - 4;
        CHECK_REFUSED(context, tocl_enqueue_build_instances(scene, &bad, NULL), names[i / 3]);
    }
    CHECK_REFUSED(context, build_top_level(scene, NULL, 1), "transforms");
    CHECK_REFUSED(context, build_top_level(scene, input, (size_t)TBVH_MAX_PRIMS + 1), "TBVH_MAX_PRIMS");
    CHECK_REFUSED(context, tocl_enqueue_build_instances(scene, NULL, NULL), "NULL");
    end();
}

static void bad_trees(void) {
    begin();
    const tbvh_options options = options_for(TBVH_LAYOUT_BVH2);
    tbvh_bvh *for_cpu = build_tree(&fixture.ball, TBVH_LAYOUT_CPU), *wide = build_tree(&fixture.ball, TBVH_LAYOUT_BVH4);
    tbvh_bvh *instanced = NULL, *copy = fixture.tree;
    tbvh_stats stats;
    REQUIRE(tbvh_build_instances(NULL, 0, &options, &instanced) == TBVH_OK);
    CHECK_ERROR(context, tocl_enqueue_update(scene, for_cpu, NULL), TOCL_ERROR_LAYOUT, "TBVH_LAYOUT_CPU");
    CHECK_ERROR(context, tocl_enqueue_upload_tree(scene, 0, for_cpu, NULL), TOCL_ERROR_LAYOUT, "TBVH_LAYOUT_CPU");
    CHECK_REFUSED(context, tocl_enqueue_update(scene, NULL, NULL), "NULL");
    CHECK_REFUSED(context, tocl_enqueue_upload_tree(scene, 0, NULL, NULL), "NULL");
    CHECK_REFUSED(context, tocl_enqueue_upload_tree(scene, 0, wide, NULL), "layout");
    CHECK_REFUSED(context, tocl_enqueue_upload_tree(scene, 0, instanced, NULL), "instance");
    CHECK_REFUSED(context, tocl_enqueue_upload_tree(scene, TOCL_MAX_TREES, fixture.tree, NULL), "number");
    CHECK_REFUSED(context, tocl_remove_tree(scene, 2), "no tree 2");
    CHECK_REFUSED(context, tocl_read_stats(scene, 2, &stats), "no tree 2");
    CHECK_REFUSED(context, tocl_read_stats(scene, 0, NULL), "NULL");
    CHECK_REFUSED(context, tocl_download(scene, 0, NULL, NULL), "NULL");
    CHECK_REFUSED(context, tocl_download(scene, 2, NULL, &copy), "no tree 2");
    CHECK(!copy && tocl_tree_offset(scene, 2) == SIZE_MAX && tocl_tree_offset(scene, TOCL_MAX_TREES) == SIZE_MAX);
    tbvh_free(for_cpu);
    tbvh_free(wide);
    tbvh_free(instanced);
    end();
}

static void bad_scenes(void) {
    begin();
    int past_the_last = TBVH_LAYOUT_CWBVH + 1; /* C++ refuses the cast of a constant */
    const tocl_scene_options unknown = {(tbvh_layout)past_the_last, false, 0};
    const tocl_scene_options too_large = {TBVH_LAYOUT_BVH2, true, (size_t)TBVH_MAX_PRIMS + 1};
    tocl_scene *single = scene;
    tbvh_stats stats;
    tbvh_bvh *copy = NULL;
    CHECK_REFUSED(context, tocl_create_scene(context, &unknown, &single), "layout");
    CHECK_REFUSED(context, tocl_create_scene(context, &too_large, &single), "instance_room");
    CHECK_REFUSED(context, tocl_create_scene(context, NULL, NULL), "NULL");
    REQUIRE(!single && tocl_create_scene(context, NULL, &single) == TOCL_OK);
    CHECK_REFUSED(context, tocl_prepare(single, TOCL_QUERY_INTERSECT, NULL, NULL), "build it");
    CHECK(tocl_read_stats(single, TOCL_WHOLE_SCENE, &stats) == TOCL_ERROR_ARGUMENT);
    CHECK(tocl_download(single, TOCL_WHOLE_SCENE, NULL, &copy) == TOCL_ERROR_ARGUMENT);
    CHECK_REFUSED(context, build_triangles(single, input, 1, ELEMENTS), "only tree 0");
    CHECK_REFUSED(context, tocl_enqueue_upload_tree(single, 1, fixture.tree, NULL), "only tree 0");
    CHECK_REFUSED(context, build_top_level(single, input, ELEMENTS), "instances");
    tocl_free_scene(single);

    CHECK(tocl_create_scene(NULL, NULL, &single) == TOCL_ERROR_ARGUMENT && !single);
    const tocl_status statuses[] = {build_triangles(NULL, input, 0, 1),
                                    build_top_level(NULL, input, 1),
                                    tocl_enqueue_refit_trees(NULL, NULL, 0, NULL),
                                    tocl_enqueue_update(NULL, fixture.tree, NULL),
                                    tocl_enqueue_upload_tree(NULL, 0, fixture.tree, NULL),
                                    tocl_remove_tree(NULL, 0),
                                    tocl_read_stats(NULL, 0, &stats),
                                    tocl_download(NULL, 0, NULL, &copy)};
    for (size_t i = 0; i < COUNT(statuses); i++) CHECKF(statuses[i] == TOCL_ERROR_ARGUMENT, "call %zu", i);
    tocl_free_scratch(NULL);
    const tocl_memory nothing[] = {tocl_memory_held(NULL), tocl_memory_needed(TBVH_LAYOUT_CPU, TBVH_KIND_SHAPES, 1),
                                   tocl_memory_needed(TBVH_LAYOUT_BVH2, (tbvh_kind)(TBVH_KIND_INSTANCES + 1), 1),
                                   tocl_memory_needed(TBVH_LAYOUT_BVH2, TBVH_KIND_SHAPES, (size_t)TBVH_MAX_PRIMS + 1)};
    for (size_t i = 0; i < COUNT(nothing); i++) CHECKF(nothing[i].scene == 0 && nothing[i].scratch == 0, "call %zu", i);
    CHECK(tocl_tree_offset(NULL, 0) == SIZE_MAX);
    end();
}

static void shapes_need_a_program_only_while_the_scene_has_them(void) {
    begin();
    const tocl_geometry boxes = boxes_in(input, 2, ELEMENTS);
    CHECK_OK(context, tocl_enqueue_build_trees(scene, &boxes, 1, NULL));
    CHECK_OK(context, build_top_level(scene, input, ELEMENTS));
    CHECK_REFUSED(context, tocl_prepare(scene, TOCL_QUERY_INTERSECT, NULL, NULL), "custom shapes");
    CHECK_OK(context, tocl_remove_tree(scene, 2));
    CHECK_REFUSED(context, tocl_prepare(scene, TOCL_QUERY_INTERSECT, NULL, NULL), "tocl_enqueue_build_instances");
    CHECK_OK(context, build_top_level(scene, input, ELEMENTS));
    note_last_command();
    end();
}

int main(void) {
    start_mock();
    RUN(bad_geometries);
    RUN(refits_must_match_their_trees);
    RUN(bad_instances);
    RUN(bad_trees);
    RUN(bad_scenes);
    RUN(shapes_need_a_program_only_while_the_scene_has_them);
    return finish_fixture();
}
