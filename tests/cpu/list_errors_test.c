/* As errors_test.c, for lists of meshes and curves, key frames, surfaces and conversions. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/counted_heap.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>

/* These serve as four points of a mesh, or three spheres of a curve. */
static const float VERTICES[12] = {0, 0, 1, 1, 0, 1, 0, 1, 1, 1, 1, 1};
static const void *const FRAMES[3] = {VERTICES, VERTICES, VERTICES}, *const WITH_GAP[2] = {VERTICES, NULL};
static const uint32_t INDICES[7] = {0, 1, 2, 3, 4, 0xffffffffu, 0};
static const tbvh_mesh TRIANGLE = {VERTICES, 3, 0, NULL, 0, 1, 0, NULL, 0},
                       MOVING = {NULL, 3, 0, NULL, 0, 1, 0, FRAMES, 2};
static const tbvh_curves STRAND = {VERTICES, 3, 0, NULL, 2, false, 0, NULL, 0},
                         WAVING = {NULL, 3, 0, NULL, 2, false, 0, FRAMES, 2};

/* A list of one kind or the other. */
typedef struct list {
    const tbvh_mesh *meshes;
    const tbvh_curves *curves;
    size_t count;
} list;

static tbvh_status build(list l, const tbvh_options *options, tbvh_bvh **out) {
    return l.curves ? tbvh_build_curves(l.curves, l.count, options, out)
                    : tbvh_build_meshes(l.meshes, l.count, options, out);
}

static void expect_no_build(list l, tbvh_status expected) {
    counted_heap heap;
    tbvh_options options = options_for(0, 0);
    options.allocator = counted_heap_open(&heap);
    tbvh_bvh *bvh = stale();
    const tbvh_status status = build(l, &options, &bvh);
    CHECKF(status == expected && !bvh && counted_heap_is_clean(&heap), "status %d, expected %d", status, expected);
}

/* Builds the first list, and tries to refit its tree to the second. */
static void expect_refit(list built, list l, tbvh_status expected) {
    for (int layout = 0; layout < LAYOUTS; layout++) {
        const tbvh_options options = options_for(layout, 0);
        tbvh_bvh *bvh;
        REQUIRE(build(built, &options, &bvh) == TBVH_OK);
        const bytes before = saved(bvh);
        const tbvh_status status =
            l.curves ? tbvh_refit_curves(bvh, l.curves, l.count) : tbvh_refit_meshes(bvh, l.meshes, l.count);
        CHECKF(status == expected && (status == TBVH_OK || saves_as(bvh, before)), "status %d, expected %d", status,
               expected);
        free(before.data);
        tbvh_free(bvh);
    }
}

static void a_bad_mesh_spoils_its_list(void) {
    const struct {
        tbvh_mesh m;
        tbvh_status status;
    } cases[] = {{{NULL, 3, 0, NULL, 0, 1, 0, NULL, 0}, TBVH_ERROR_ARGUMENT},
                 {{VERTICES, 3, 14, NULL, 0, 1, 0, NULL, 0}, TBVH_ERROR_ARGUMENT},
                 {{VERTICES, 3, 0, NULL, 0, 1, 0, NULL, 2}, TBVH_ERROR_ARGUMENT},
                 {{VERTICES, 3, 0, NULL, 0, 1, 0, WITH_GAP, 2}, TBVH_ERROR_ARGUMENT},
                 {{NULL, 3, 0, NULL, 0, 1, 0, FRAMES, 1}, TBVH_ERROR_ARGUMENT},
                 {{VERTICES, 3, 0, INDICES + 1, 0, 1, 0, NULL, 0}, TBVH_ERROR_INDEX},
                 {{NULL, 2, 0, NULL, 0, 1, 0, FRAMES, 2}, TBVH_ERROR_INDEX},
                 {{NULL, 3, 0, NULL, 0, 1, 0, FRAMES, TBVH_MAX_KEY_FRAMES + 1}, TBVH_ERROR_KEY_FRAMES},
                 {{NULL, 3, 0, NULL, 0, 1, 0, FRAMES, SIZE_MAX}, TBVH_ERROR_KEY_FRAMES},
                 {{VERTICES, 3, 0, INDICES, 0, SIZE_MAX, 0, NULL, 0}, TBVH_ERROR_TOO_LARGE}};
    const tbvh_mesh good[2] = {MOVING, TRIANGLE};
    for (size_t i = 0; i < COUNT(cases); i++) {
        check_context("mesh %zu", i);
        const tbvh_mesh bad[2] = {MOVING, cases[i].m};
        const list before = {good, NULL, 2}, after = {bad, NULL, 2};
        tbvh_bvh *bvh = stale();
        CHECK(tbvh_check_mesh(&bad[1], NULL) == cases[i].status && tbvh_build(&bad[1], NULL, &bvh) == cases[i].status &&
              !bvh);
        expect_no_build(after, cases[i].status);
        expect_refit(before, after, cases[i].status);
    }
}

static void bad_curves_spoil_their_list(void) {
    const char *misaligned = (const char *)VERTICES + 1;
    const struct {
        tbvh_curves c;
        tbvh_status status;
        size_t segment;
    } cases[] = {
        {{NULL, 3, 0, NULL, 2, false, 0, NULL, 0}, TBVH_ERROR_ARGUMENT, SIZE_MAX},
        {{misaligned, 2, 0, NULL, 1, false, 0, NULL, 0}, TBVH_ERROR_ARGUMENT, SIZE_MAX},
        {{VERTICES, 3, 12, NULL, 2, false, 0, NULL, 0}, TBVH_ERROR_ARGUMENT, SIZE_MAX},
        {{VERTICES, 2, 18, NULL, 1, false, 0, NULL, 0}, TBVH_ERROR_ARGUMENT, SIZE_MAX},
        {{VERTICES, 3, 0, NULL, 2, false, 0, WITH_GAP, 2}, TBVH_ERROR_ARGUMENT, SIZE_MAX},
        {{VERTICES, 3, 0, NULL, 2, false, 0, NULL, 2}, TBVH_ERROR_ARGUMENT, SIZE_MAX},
        {{VERTICES, 2, 0, NULL, 2, false, 0, NULL, 0}, TBVH_ERROR_INDEX, 1},
        {{VERTICES, 0, 0, NULL, 2, false, 0, NULL, 0}, TBVH_ERROR_INDEX, 0},
        {{VERTICES, 3, 0, INDICES + 1, 2, false, 0, NULL, 0}, TBVH_ERROR_INDEX, 1},
        {{VERTICES, 3, 0, INDICES + 2, 2, true, 0, NULL, 0}, TBVH_ERROR_INDEX, 1},
        {{VERTICES, 3, 0, INDICES + 5, 2, false, 0, NULL, 0}, TBVH_ERROR_INDEX, 0},
        {{NULL, 3, 0, NULL, 2, false, 0, FRAMES, TBVH_MAX_KEY_FRAMES + 1}, TBVH_ERROR_KEY_FRAMES, SIZE_MAX},
        {{VERTICES, 3, 0, INDICES, (size_t)TBVH_MAX_PRIMS + 1, false, 0, NULL, 0}, TBVH_ERROR_TOO_LARGE, SIZE_MAX}};
    const tbvh_curves good[2] = {WAVING, STRAND};
    size_t segment = 0;
    for (size_t i = 0; i < COUNT(cases); i++) {
        check_context("curves %zu", i);
        const tbvh_curves bad[2] = {WAVING, cases[i].c};
        const list before = {NULL, good, 2}, after = {NULL, bad, 2};
        segment = 99;
        CHECK(tbvh_check_curves(&bad[1], &segment) == cases[i].status && segment == cases[i].segment);
        expect_no_build(after, cases[i].status);
        expect_refit(before, after, cases[i].status);
    }
    CHECK(tbvh_check_curves(&STRAND, &segment) == TBVH_OK && segment == SIZE_MAX &&
          tbvh_check_curves(&WAVING, NULL) == TBVH_OK);
}

/* The arrays are far shorter than they claim, so reading them before refusing would be seen. */
static void lists_that_add_up_to_too_much(void) {
    const size_t half = TBVH_MAX_PRIMS / 2 + 1, countless = SIZE_MAX / 2;
    const tbvh_mesh large = {VERTICES, 3, 0, INDICES, 0, half, 0, NULL, 0}, meshes[2] = {large, large};
    const tbvh_curves long_strand = {VERTICES, 3, 0, INDICES, half, false, 0, NULL, 0},
                      curves[2] = {long_strand, long_strand};
    const tbvh_mesh many_points = {NULL, countless, 0, INDICES, 0, 1, 0, FRAMES, 3};
    const tbvh_curves many_spheres = {VERTICES, countless, 0, NULL, 1, false, 0, NULL, 0};
    const list lists[] = {{meshes, NULL, 2},
                          {NULL, curves, 2},
                          {&many_points, NULL, 1},
                          {NULL, &many_spheres, 1},
                          {meshes, NULL, SIZE_MAX}};
    for (size_t i = 0; i < COUNT(lists); i++) {
        check_context("list %zu", i);
        expect_no_build(lists[i], TBVH_ERROR_TOO_LARGE);
    }
}

static void moving_parts_need_the_same_key_frames(void) {
    tbvh_mesh meshes[3] = {MOVING, TRIANGLE, MOVING};
    tbvh_curves curves[3] = {WAVING, STRAND, WAVING};
    meshes[2].key_frame_count = curves[2].key_frame_count = 3;
    const list lists[] = {{meshes, NULL, 3}, {NULL, curves, 3}};
    for (size_t i = 0; i < COUNT(lists); i++) expect_no_build(lists[i], TBVH_ERROR_KEY_FRAMES);
}

static void refits_need_a_list_like_the_first(void) {
    const tbvh_mesh none = {NULL, 0, 0, NULL, 0, 0, 0, NULL, 0}, four_points = {VERTICES, 4, 0, NULL, 0, 1, 0, NULL, 0};
    const tbvh_mesh three_frames = {NULL, 3, 0, NULL, 0, 1, 0, FRAMES, 3};
    const tbvh_mesh row[] = {none, TRIANGLE, none}, still[] = {TRIANGLE, TRIANGLE, four_points},
                    mixed[] = {MOVING, TRIANGLE, MOVING};
    const tbvh_mesh longer[] = {MOVING, four_points};
    const tbvh_curves shorter = {VERTICES, 3, 0, NULL, 1, false, 0, NULL, 0},
                      fewer_points = {VERTICES, 2, 0, NULL, 1, false, 0, NULL, 0};
    const list refused[][2] = {{{row, NULL, 2}, {row + 1, NULL, 2}},
                               {{row, NULL, 2}, {row, NULL, 3}},
                               {{row, NULL, 3}, {row, NULL, 2}},
                               {{&TRIANGLE, NULL, 1}, {&MOVING, NULL, 1}},
                               {{&MOVING, NULL, 1}, {&TRIANGLE, NULL, 1}},
                               {{&MOVING, NULL, 1}, {&three_frames, NULL, 1}},
                               {{mixed, NULL, 2}, {longer, NULL, 2}},
                               {{&TRIANGLE, NULL, 1}, {NULL, &shorter, 1}},
                               {{NULL, &shorter, 1}, {&TRIANGLE, NULL, 1}},
                               {{NULL, &STRAND, 1}, {NULL, &shorter, 1}},
                               {{NULL, &shorter, 1}, {NULL, &fewer_points, 1}},
                               {{NULL, &STRAND, 1}, {NULL, &WAVING, 1}}};
    const list allowed[][2] = {{{still, NULL, 2}, {still + 1, NULL, 2}}, {{mixed, NULL, 2}, {mixed + 1, NULL, 2}}};
    for (size_t i = 0; i < COUNT(refused); i++) {
        check_context("pair %zu", i);
        expect_refit(refused[i][0], refused[i][1], TBVH_ERROR_MISMATCH);
    }
    check_context("allowed");
    for (size_t i = 0; i < COUNT(allowed); i++) expect_refit(allowed[i][0], allowed[i][1], TBVH_OK);
}

static void a_bad_motion_is_named(void) {
    const affine mirror = stretched(xyz(-1, 1, 1), xyz(0, 0, 0));
    const affine frames[] = {scaled(1), scaled(2), scaled(0), scaled(1), mirror, moved(NAN, 0, 0), scaled(1)};
    const struct {
        tbvh_motion motion;
        tbvh_status status;
    } cases[] = {
        {{NULL, 2}, TBVH_ERROR_ARGUMENT},         {{frames[0].m, TBVH_MAX_KEY_FRAMES + 1}, TBVH_ERROR_KEY_FRAMES},
        {{frames[0].m, 3}, TBVH_ERROR_TRANSFORM}, {{frames[2].m, 2}, TBVH_ERROR_TRANSFORM},
        {{frames[3].m, 2}, TBVH_ERROR_TRANSFORM}, {{frames[5].m, 2}, TBVH_ERROR_TRANSFORM}};
    tbvh_bvh *triangle, *scene, *editable;
    tbvh_options options = options_for(0, 0);
    options.editable = true;
    REQUIRE(tbvh_build(&TRIANGLE, NULL, &triangle) == TBVH_OK);
    const tbvh_instance pair[2] = {instance_with(triangle, scaled(1), 0), instance_with(triangle, scaled(1), 0)};
    tbvh_motion motions[2] = {{NULL, 1}, {frames[0].m, 2}};
    REQUIRE(tbvh_build_scene(pair, motions, 2, NULL, &scene) == TBVH_OK);
    REQUIRE(tbvh_build_scene(pair, motions, 2, &options, &editable) == TBVH_OK);
    const bytes before = saved(scene);
    for (size_t i = 0; i < COUNT(cases); i++) {
        check_context("motion %zu", i);
        const tbvh_status expected = cases[i].status;
        tbvh_bvh *bvh = stale();
        size_t which = 0;
        motions[1] = cases[i].motion;
        CHECK(tbvh_build_scene(pair, motions, 2, NULL, &bvh) == expected && !bvh);
        CHECK(tbvh_check_scene(pair, motions, 2, TBVH_LAYOUT_CPU, &which) == expected && which == 1);
        CHECK(tbvh_update_scene(scene, pair, motions, 2) == expected && saves_as(scene, before));
        const bool is_hidden = expected == TBVH_ERROR_TRANSFORM;
        CHECK(tbvh_update_scene(editable, pair, motions, 2) == (is_hidden ? TBVH_OK : expected));
        CHECK(stats_of(editable).left_out == is_hidden);
    }
    free(before.data);
    tbvh_free(triangle);
    tbvh_free(scene);
    tbvh_free(editable);
}

static void null_pointers_and_wrong_kinds(void) {
    tbvh_bvh *triangle, *strand, *scene, *out = stale();
    REQUIRE(tbvh_build_meshes(&TRIANGLE, 1, NULL, &triangle) == TBVH_OK &&
            tbvh_build_curves(&STRAND, 1, NULL, &strand) == TBVH_OK);
    const tbvh_instance instance = instance_with(strand, scaled(1), 0);
    REQUIRE(tbvh_build_scene(&instance, NULL, 1, NULL, &scene) == TBVH_OK);
    const tbvh_options wrong = options_for(LAYOUTS, 0);
    const tbvh_hit hit = {1, 0, 0, 0, TBVH_NONE};
    tbvh_surface surface;
    const tbvh_status statuses[] = {
        tbvh_build_meshes(NULL, 1, NULL, &out),
        tbvh_build_meshes(&TRIANGLE, 1, NULL, NULL),
        tbvh_build_meshes(&TRIANGLE, 1, &wrong, &out),
        tbvh_refit_meshes(NULL, &TRIANGLE, 1),
        tbvh_refit_meshes(triangle, NULL, 1),
        tbvh_build_curves(NULL, 1, NULL, &out),
        tbvh_build_curves(&STRAND, 1, NULL, NULL),
        tbvh_build_curves(&STRAND, 1, &wrong, &out),
        tbvh_refit_curves(NULL, &STRAND, 1),
        tbvh_refit_curves(strand, NULL, 1),
        tbvh_check_curves(NULL, NULL),
        tbvh_build_scene(NULL, NULL, 1, NULL, &out),
        tbvh_build_scene(&instance, NULL, 1, NULL, NULL),
        tbvh_build_scene(&instance, NULL, 1, &wrong, &out),
        tbvh_update_scene(NULL, &instance, NULL, 1),
        tbvh_update_scene(scene, NULL, NULL, 1),
        tbvh_check_scene(NULL, NULL, 1, TBVH_LAYOUT_CPU, NULL),
        tbvh_convert(NULL, NULL, &out),
        tbvh_convert(triangle, NULL, NULL),
        tbvh_convert(triangle, &wrong, &out),
        tbvh_get_surface(NULL, &hit, &surface, NULL),
        tbvh_get_surface(triangle, NULL, &surface, NULL),
        tbvh_get_surface(triangle, &hit, NULL, NULL),
        tbvh_get_surface_batch(NULL, &hit, 1, &surface, NULL),
        tbvh_get_surface_batch(triangle, NULL, 1, &surface, NULL),
        tbvh_get_surface_batch(triangle, &hit, 1, NULL, NULL),
    };
    for (size_t i = 0; i < COUNT(statuses); i++) CHECKF(statuses[i] == TBVH_ERROR_ARGUMENT, "call %zu", i);
    CHECK(!out && tbvh_get_surface_batch(triangle, NULL, 0, NULL, NULL) == TBVH_OK);
    CHECK(tbvh_refit(strand, &TRIANGLE) == TBVH_ERROR_MISMATCH &&
          tbvh_refit_curves(scene, &STRAND, 1) == TBVH_ERROR_MISMATCH);
    CHECK(tbvh_refit_meshes(scene, &TRIANGLE, 1) == TBVH_ERROR_MISMATCH &&
          tbvh_update_scene(strand, NULL, NULL, 0) == TBVH_ERROR_MISMATCH);
    CHECK(tbvh_check_scene(&instance, NULL, 1, TBVH_LAYOUT_BVH2, NULL) == TBVH_ERROR_INSTANCE);
    CHECK(tbvh_build_scene(&instance, NULL, (size_t)TBVH_MAX_PRIMS + 1, NULL, &out) == TBVH_ERROR_TOO_LARGE);
    tbvh_free(triangle);
    tbvh_free(strand);
    tbvh_free(scene);
}

static void shapes_deep_in_a_scene_need_their_callbacks(void) {
    geometry *g = geometry_sample(SAMPLE_COMBINED, 20, 1);
    tree_set set;
    REQUIRE(tree_set_build(&set, g, options_for(0, 0)) == TBVH_OK);
    const bytes file = saved(set.root);
    tbvh_bvh *converted = stale(), *loaded = stale();
    CHECK(tbvh_convert(set.root, NULL, &converted) == TBVH_ERROR_CALLBACK && !converted);
    CHECK(tbvh_load(file.data, file.size, NULL, &loaded) == TBVH_ERROR_CALLBACK && !loaded);
    free(file.data);
    tree_set_free(&set);
    geometry_free(g);
}

static void a_refit_may_share_more_vertices_but_not_fewer(void) {
    const float first[4] = {0, 0, 0, 1}, second[4] = {0, 0, 5, 1};
    const tbvh_curves one = {first, 1, 0, NULL, 1, true, 0, NULL, 0}, other = {second, 1, 0, NULL, 1, true, 0, NULL, 0};
    const tbvh_curves shared[2] = {other, other}, apart[2] = {one, other};
    const tbvh_ray ray = {{0, 0, -2}, 0, {0, 0, 1}, INFINITY};
    tbvh_bvh *tree;
    tbvh_hit hit;
    REQUIRE(tbvh_build_curves(apart, 2, NULL, &tree) == TBVH_OK);
    CHECK(tbvh_refit_curves(tree, shared, 2) == TBVH_OK && tbvh_intersect(tree, &ray, &hit) && hit.t == 6);
    tbvh_free(tree);
    REQUIRE(tbvh_build_curves(shared, 2, NULL, &tree) == TBVH_OK);
    CHECK(tbvh_refit_curves(tree, apart, 2) == TBVH_ERROR_MISMATCH);
    tbvh_free(tree);
}

int main(void) {
    RUN(a_bad_mesh_spoils_its_list);
    RUN(bad_curves_spoil_their_list);
    RUN(lists_that_add_up_to_too_much);
    RUN(moving_parts_need_the_same_key_frames);
    RUN(refits_need_a_list_like_the_first);
    RUN(a_refit_may_share_more_vertices_but_not_fewer);
    RUN(a_bad_motion_is_named);
    RUN(null_pointers_and_wrong_kinds);
    RUN(shapes_deep_in_a_scene_need_their_callbacks);
    return check_summary();
}
