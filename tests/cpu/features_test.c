/* Masks, culling, filters, refits and loading, crossed with each other and with each kind of geometry. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/device.h"
#include "tests/kit/expect.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/queries.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>

static const visibility VISIBILITIES[] = {
    {0, TBVH_CULL_NONE, NULL},
    {2, TBVH_CULL_NONE, NULL},
    {0, TBVH_CULL_BACK, NULL},
    {0x80000001u, TBVH_CULL_FRONT, NULL},
    {0, TBVH_CULL_NONE, WHOLE_CUT_OUT},
    {0x101, TBVH_CULL_BACK, WHOLE_CUT_OUT},
    {0, TBVH_CULL_NONE, PARTIAL_CUT_OUT},
    {0x103, TBVH_CULL_FRONT, PARTIAL_CUT_OUT},
};

enum { AS_BUILT = 0, REFITTED = 1, RELOADED = 2 };

static void check_each_visibility(int history) {
    for (int kind = 0; kind < SAMPLE_KINDS; kind++) {
        check_context("sample %d", kind);
        geometry *first = geometry_sample(kind, 300, 1), *second = geometry_sample(kind, 300, 2);
        query_set sets[COUNT(VISIBILITIES)];
        for (size_t i = 0; i < COUNT(VISIBILITIES); i++) {
            const size_t points = VISIBILITIES[i].alphas == PARTIAL_CUT_OUT ? 0 : 30;
            sets[i] =
                query_set_of_sample(history & REFITTED ? second : first, VISIBILITIES[i], history ? 100 : 300, points);
        }
        for (backend b = backends(first, EVERYWHERE); backend_next(&b);) {
            b.skip_packets = history != AS_BUILT;
            if (history & RELOADED) backend_reload(&b);
            if (history & REFITTED) backend_refit(&b, second);
            if (history == (REFITTED | RELOADED)) backend_reload(&b);
            for (size_t i = 0; i < COUNT(VISIBILITIES); i++) {
                check_answers(&b, &sets[i]);
                check_all_hits(&b, &sets[i]);
            }
        }
        for (size_t i = 0; i < COUNT(VISIBILITIES); i++) query_set_free(&sets[i]);
        geometry_free(first);
        geometry_free(second);
    }
}

static void visibility_in_built_trees(void) { check_each_visibility(AS_BUILT); }
static void visibility_in_refitted_trees(void) { check_each_visibility(REFITTED); }
static void visibility_in_loaded_trees(void) { check_each_visibility(RELOADED); }
static void visibility_in_trees_refitted_between_loads(void) { check_each_visibility(REFITTED | RELOADED); }

/* Stated outright, in case the oracle and the library both had the sides wrong. */
static void front_is_where_the_normal_points(void) {
    const visibility back = {0, TBVH_CULL_BACK, NULL}, front = {0, TBVH_CULL_FRONT, NULL};
    const tbvh_ray down = ray_along(xyz(0.25, 0.25, 2), xyz(0, 0, -1));
    geometry *g = geometry_of(mesh_stack(1)), *mirrored = geometry_instanced();
    geometry_add_instance(mirrored, geometry_add_mesh(mirrored, mesh_cube(1)), stretched(xyz(-1, 1, 1), xyz(0, 1, 0)),
                          0);
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        expect_miss(&b, stack_ray(), back);
        expect_hit(&b, stack_ray(), front, 1, 0, TBVH_NONE);
        expect_hit(&b, down, back, 1, 0, TBVH_NONE);
        expect_miss(&b, down, front);
    }
    for (backend b = backends(mirrored, EVERYWHERE); backend_next(&b);) expect_miss(&b, stack_ray(), back);
    geometry_free(g);
    geometry_free(mirrored);
}

static void refit_of_the_same_mesh_keeps_its_cost(void) {
    const mesh meshes[] = {mesh_stack(16), mesh_ball(8, 0.2)};
    for (size_t i = 0; i < COUNT(meshes); i++) {
        geometry *g = geometry_of(meshes[i]);
        for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
            const tbvh_stats before = stats_of(b.trees.root);
            CHECK(before.sah_cost >= 1 && before.sah_cost == before.built_sah_cost);
            backend_refit(&b, g);
            const tbvh_stats after = stats_of(b.trees.root);
            CHECK(after.bytes == before.bytes && after.nodes == before.nodes &&
                  after.built_sah_cost == before.sah_cost);
            if (before.references == before.prims) CHECK(after.sah_cost >= (1 - 1e-5f) * before.sah_cost);
            CHECK(after.sah_cost <= (before.references == before.prims ? 1 + 1e-5f : 1.05f) * before.sah_cost);
        }
        geometry_free(g);
    }
}

static void statistics_show_when_to_rebuild(void) {
    geometry *g = geometry_of(mesh_soup(2000, 1)), *shuffled = geometry_of(mesh_soup(2000, 2));
    for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
        backend_refit(&b, shuffled);
        const tbvh_stats stats = stats_of(b.trees.root);
        CHECK(stats.sah_cost > 5 * stats.built_sah_cost);
    }
    geometry_free(g);
    geometry_free(shuffled);
}

static void device_copy_is_updated_in_place(void) {
    for (int kind = 0; kind < SAMPLE_KINDS; kind++) {
        geometry *first = geometry_sample(kind, 100, 1), *second = geometry_sample(kind, 100, 2);
        for (backend b = backends(first, EVERYWHERE); backend_next(&b);) {
            const size_t size = tbvh_device_size(b.trees.root);
            const void *buffer = b.scene ? device_storage(b.scene) : NULL;
            backend_refit(&b, second);
            CHECK(tbvh_device_size(b.trees.root) == size && (size == 0) == (b.options.layout == TBVH_LAYOUT_CPU));
            if (b.scene) CHECK(device_storage(b.scene) == buffer);
        }
        geometry_free(first);
        geometry_free(second);
    }
}

static void bad_spheres_find_no_point(void) {
    geometry *g = geometry_of(mesh_cube(2));
    const tbvh_sphere spheres[] = {{{NAN, 0, 0}, 9}, {{0, INFINITY, 0}, INFINITY}, {{0, 0, 0}, NAN},
                                   {{4, 0, 0}, -1},  {{0, 0, 0}, 3.99f},           {{0, 0, 1}, 3.01f}};
    const size_t last = COUNT(spheres) - 1;
    tbvh_point points[COUNT(spheres)];
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        find_points(&b, spheres, COUNT(spheres), EVERYTHING, points);
        for (size_t i = 0; i < last; i++)
            CHECKF(points[i].prim == TBVH_NONE && points[i].instance == TBVH_NONE, "%zu", i);
        CHECK(fabs(points[last].distance - 3.0) < 1e-5 &&
              length(sub(load(points[last].position), xyz(0, 0, 4))) < 1e-5);
    }
    geometry_free(g);
}

static void bad_shape_boxes_are_left_out(void) {
    geometry *g = geometry_of_spheres(20, 1), *whole = geometry_of_spheres(20, 1);
    g->spheres[0].radius = -g->spheres[0].radius;
    g->spheres[1].radius = INFINITY;
    g->spheres[2].center[1] = NAN;
    tbvh_ray ray = ray_along(load(g->spheres[0].center), xyz(0, 0, 1));
    ray.tmin = whole->spheres[0].radius * 0.999f;
    ray.tmax = whole->spheres[0].radius * 1.001f;
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        CHECK(stats_of(b.trees.root).left_out == 3 && tbvh_has_shapes(b.trees.root));
        expect_miss(&b, ray, EVERYTHING);
        backend_refit(&b, whole);
        expect_hit(&b, ray, EVERYTHING, whole->spheres[0].radius, 0, TBVH_NONE);
    }
    geometry_free(g);
    geometry_free(whole);
}

int main(void) {
    RUN(visibility_in_built_trees);
    RUN(visibility_in_refitted_trees);
    RUN(visibility_in_loaded_trees);
    RUN(visibility_in_trees_refitted_between_loads);
    RUN(front_is_where_the_normal_points);
    RUN(refit_of_the_same_mesh_keeps_its_cost);
    RUN(statistics_show_when_to_rebuild);
    RUN(device_copy_is_updated_in_place);
    RUN(bad_spheres_find_no_point);
    RUN(bad_shape_boxes_are_left_out);
    return check_summary();
}
