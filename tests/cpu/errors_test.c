/* Wrong arguments get the documented status, at once, and change nothing. */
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
#include <string.h>

static const float VERTICES[12] = {0, 0, 1, 1, 0, 1, 0, 1, 1, 1, 1, 1};
static const tbvh_mesh TRIANGLE = {VERTICES, 3, 0, NULL, 0, 1, 0, NULL, 0};

static void expect_build(const tbvh_mesh *m, const tbvh_options *options, tbvh_status expected) {
    tbvh_bvh *bvh = stale();
    const tbvh_status status = tbvh_build(m, options, &bvh);
    CHECKF(status == expected && !bvh == (expected != TBVH_OK), "status %d, expected %d", status, expected);
    if (status == TBVH_OK) tbvh_free(bvh);
}

static tbvh_bvh *triangle_in(int layout) {
    const tbvh_options options = options_for(layout, 0);
    tbvh_bvh *bvh;
    REQUIRE(tbvh_build(&TRIANGLE, &options, &bvh) == TBVH_OK);
    return bvh;
}

static tbvh_instance instance_of(tbvh_bvh *bvh, affine transform) { return instance_with(bvh, transform, 0); }

static void each_status_has_its_own_text(void) {
    for (int i = 0; i <= TBVH_ERROR_UNSUPPORTED + 1; i++) {
        REQUIRE(tbvh_status_text((tbvh_status)i));
        for (int k = 0; k < i; k++)
            CHECK(strcmp(tbvh_status_text((tbvh_status)i), tbvh_status_text((tbvh_status)k)) != 0);
    }
}

static void meshes_that_cannot_be(void) {
    const uint32_t indices[3] = {0, 1, 2};
    const tbvh_mesh wrong[] = {{NULL, 3, 0, NULL, 0, 1, 0, NULL, 0},
                               {VERTICES, 3, 8, NULL, 0, 1, 0, NULL, 0},
                               {VERTICES, 3, 14, NULL, 0, 1, 0, NULL, 0},
                               {VERTICES, 3, 0, indices, 1, 1, 0, NULL, 0},
                               {VERTICES, 3, 0, indices, 8, 1, 0, NULL, 0}};
    for (size_t i = 0; i < COUNT(wrong); i++) {
        check_context("mesh %zu", i);
        expect_build(&wrong[i], NULL, TBVH_ERROR_ARGUMENT);
        CHECK(tbvh_check_mesh(&wrong[i], NULL) == TBVH_ERROR_ARGUMENT);
    }
    const tbvh_mesh empty = {NULL, 0, 0, NULL, 0, 0, 0, NULL, 0};
    expect_build(&empty, NULL, TBVH_OK);
    expect_build(NULL, NULL, TBVH_ERROR_ARGUMENT);
    CHECK(tbvh_build(&TRIANGLE, NULL, NULL) == TBVH_ERROR_ARGUMENT);
    tbvh_free(NULL);
}

static void options_that_cannot_be(void) {
    counted_heap heap;
    tbvh_options wrong[] = {options_for(4, 0), options_for(0, 3), options_for(0, 0), options_for(0, 0),
                            options_for(0, 0)};
    wrong[2].isa = (tbvh_isa)(TBVH_ISA_AVX512 + 1);
    wrong[3].allocator.allocate = counted_heap_open(&heap).allocate;
    wrong[4].allocator.release = counted_heap_open(&heap).release;
    for (size_t i = 0; i < COUNT(wrong); i++) {
        check_context("options %zu", i);
        expect_build(&TRIANGLE, &wrong[i], TBVH_ERROR_ARGUMENT);
    }
    CHECK(tbvh_isa_available(TBVH_ISA_AUTO) && tbvh_isa_available(TBVH_ISA_PORTABLE));
    for (int isa = TBVH_ISA_AUTO; isa <= TBVH_ISA_AVX512; isa++) {
        tbvh_options options = options_for(0, 0);
        options.isa = (tbvh_isa)isa;
        expect_build(&TRIANGLE, &options, tbvh_isa_available(options.isa) ? TBVH_OK : TBVH_ERROR_ISA);
    }
    const tbvh_box box = {{0, 0, 0}, {1, 1, 1}};
    const tbvh_shapes shapes = {&box, 1, 0};
    tbvh_bvh *bvh = stale();
    CHECK(tbvh_build_shapes(&shapes, NULL, &bvh) == TBVH_ERROR_CALLBACK && !bvh);
}

static void a_bad_index_names_its_triangle(void) {
    const uint32_t wide[9] = {0, 1, 2, 1, 2, 4, 0xffffffffu, 0, 0};
    const uint16_t narrow[9] = {0, 1, 2, 1, 2, 3, 0xffff, 0, 0};
    const tbvh_mesh wrong[] = {{VERTICES, 2, 0, NULL, 0, 3, 0, NULL, 0},
                               {VERTICES, 4, 0, wide, 0, 3, 0, NULL, 0},
                               {VERTICES, 4, 0, narrow, 2, 3, 0, NULL, 0}};
    geometry *g = geometry_of(mesh_stack(3));
    for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
        const bytes before = saved(b.trees.root);
        for (size_t i = 0; i < COUNT(wrong); i++) {
            size_t triangle = 99;
            expect_build(&wrong[i], &b.options, TBVH_ERROR_INDEX);
            CHECK(tbvh_check_mesh(&wrong[i], &triangle) == TBVH_ERROR_INDEX && triangle == i);
            CHECK(tbvh_refit(b.trees.root, &wrong[i]) == TBVH_ERROR_INDEX && saves_as(b.trees.root, before));
        }
        free(before.data);
    }
    size_t triangle = 0;
    CHECK(tbvh_check_mesh(&TRIANGLE, &triangle) == TBVH_OK && triangle == SIZE_MAX);
    geometry_free(g);
}

/* The arrays are far shorter than they claim, so reading them before refusing would be seen. */
static void too_many_are_refused_at_once(void) {
    const size_t counts[] = {(size_t)TBVH_MAX_PRIMS + 1, UINT32_MAX, SIZE_MAX / 3 + 2, SIZE_MAX / 2 + 2, SIZE_MAX};
    geometry *g = geometry_of_spheres(1, 1);
    tbvh_bvh *bvh, *triangle = triangle_in(0);
    const tbvh_instance instance = instance_of(triangle, scaled(1));
    const tbvh_box box = {{0, 0, 0}, {1, 1, 1}};
    counted_heap heap;
    tree_set set;
    tbvh_options options = tree_set_begin(&set, g, options_for(0, 0));
    options.allocator = counted_heap_open(&heap);
    for (size_t i = 0; i < COUNT(counts); i++) {
        const tbvh_mesh m = {VERTICES, 3, 0, VERTICES, 0, counts[i], 0, NULL, 0};
        const tbvh_shapes shapes = {&box, counts[i], 0};
        expect_build(&m, &options, TBVH_ERROR_TOO_LARGE);
        CHECK(tbvh_check_mesh(&m, NULL) == TBVH_ERROR_TOO_LARGE);
        CHECK(tbvh_build_shapes(&shapes, &options, &bvh) == TBVH_ERROR_TOO_LARGE);
        CHECK(tbvh_build_instances(&instance, counts[i], &options, &bvh) == TBVH_ERROR_TOO_LARGE);
    }
    CHECK(heap.calls == 0);
    tbvh_free(triangle);
    geometry_free(g);
}

static void a_bad_instance_is_named(void) {
    for (int layout = 0; layout < LAYOUTS; layout++) {
        const tbvh_options options = options_for(layout, 0);
        tbvh_bvh *scene, *triangle = triangle_in(layout), *foreign = triangle_in((layout + 1) % LAYOUTS);
        tbvh_instance pair[2] = {instance_of(triangle, scaled(1e-12)), instance_of(triangle, scaled(1e12))};
        REQUIRE(tbvh_build_instances(pair, 2, &options, &scene) == TBVH_OK);
        const bytes before = saved(scene);
        const tbvh_instance wrong[] = {
            instance_of(NULL, scaled(1)),
            instance_of(scene, scaled(1)),
            instance_of(foreign, scaled(1)),
            instance_of(triangle, scaled(0)),
            instance_of(triangle, stretched(xyz(1, 0, 1), xyz(0, 0, 0))),
            instance_of(triangle, affine_of(xyz(1, 2, 3), xyz(4, 5, 6), xyz(7, 8, 9), xyz(0, 0, 0))),
            instance_of(triangle, moved(0, NAN, 0)),
            instance_of(triangle, scaled(INFINITY)),
        };
        for (size_t i = 0; i < COUNT(wrong); i++) {
            check_context("layout %d, instance %zu", layout, i);
            const tbvh_status expected = i < 3 ? TBVH_ERROR_INSTANCE : TBVH_ERROR_TRANSFORM;
            tbvh_bvh *bvh = stale();
            size_t which = 0;
            pair[1] = wrong[i];
            CHECK(tbvh_build_instances(pair, 2, &options, &bvh) == expected && !bvh);
            CHECK(tbvh_check_instances(pair, 2, options.layout, &which) == expected && which == 1);
            CHECK(tbvh_update_instances(scene, pair, 2) == expected && saves_as(scene, before));
        }
        free(before.data);
        tbvh_free(scene);
        tbvh_free(triangle);
        tbvh_free(foreign);
    }
}

static void refits_need_the_same_kind_and_number(void) {
    const tbvh_box box = {{0, 0, 0}, {1, 1, 1}};
    const tbvh_shapes shapes = {&box, 1, 0};
    for (int kind = 0; kind < SAMPLE_KINDS; kind++) {
        geometry *g = geometry_sample(kind, 2, 1);
        for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
            CHECK(tbvh_refit(b.trees.root, &TRIANGLE) == TBVH_ERROR_MISMATCH);
            CHECK(tbvh_refit_shapes(b.trees.root, &shapes) == TBVH_ERROR_MISMATCH);
            CHECK(tbvh_update_instances(b.trees.root, NULL, 0) == (g->instanced ? TBVH_OK : TBVH_ERROR_MISMATCH));
        }
        geometry_free(g);
    }
    tbvh_bvh *triangle = triangle_in(0);
    CHECK(tbvh_refit_shapes(triangle, &shapes) == TBVH_ERROR_MISMATCH);
    tbvh_free(triangle);
}

static void null_pointers_in_queries(void) {
    tbvh_bvh *bvh = triangle_in(0);
    const tbvh_ray ray = stack_ray();
    const tbvh_sphere sphere = {{0, 0, 0}, 9};
    tbvh_hit hit;
    size_t count;
    const tbvh_status statuses[] = {
        tbvh_intersect_batch(NULL, &ray, 1, &hit, NULL),
        tbvh_intersect_batch(bvh, NULL, 1, &hit, NULL),
        tbvh_intersect_batch(bvh, &ray, 1, NULL, NULL),
        tbvh_occluded_batch(bvh, &ray, 1, NULL, NULL),
        tbvh_closest_point_batch(bvh, &sphere, 1, NULL, NULL),
        tbvh_intersect_all(bvh, &ray, NULL, 1, &count, NULL),
        tbvh_intersect_all(bvh, &ray, &hit, 1, NULL, NULL),
        tbvh_overlap_box(bvh, NULL, NULL, 0, &count, NULL),
        tbvh_overlap_sphere(bvh, &sphere, NULL, 1, &count, NULL),
        tbvh_refit(NULL, &TRIANGLE),
        tbvh_refit(bvh, NULL),
    };
    for (size_t i = 0; i < COUNT(statuses); i++) CHECKF(statuses[i] == TBVH_ERROR_ARGUMENT, "call %zu", i);
    CHECK(tbvh_intersect_batch(bvh, NULL, 0, NULL, NULL) == TBVH_OK);
    tbvh_free(bvh);
}

int main(void) {
    RUN(each_status_has_its_own_text);
    RUN(meshes_that_cannot_be);
    RUN(options_that_cannot_be);
    RUN(a_bad_index_names_its_triangle);
    RUN(too_many_are_refused_at_once);
    RUN(a_bad_instance_is_named);
    RUN(refits_need_the_same_kind_and_number);
    RUN(null_pointers_in_queries);
    return check_summary();
}
