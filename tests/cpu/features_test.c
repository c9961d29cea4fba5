/* Masks, culling, filters, refits and loading, crossed with each other and with each kind of world. */
#include "tests/kit/expect.h"

static const view VIEWS[] = {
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

static void cross_views_with(int history) {
    for (int kind = 0; kind < SAMPLE_KINDS; kind++) {
        check_context("sample %d", kind);
        world *first = world_sample(kind, 300, 1), *second = world_sample(kind, 300, 2);
        exam exams[COUNT(VIEWS)];
        for (size_t i = 0; i < COUNT(VIEWS); i++) {
            const size_t points = VIEWS[i].alphas == PARTIAL_CUT_OUT ? 0 : 30;
            exams[i] = exam_of_sample(history & REFITTED ? second : first, VIEWS[i], history ? 100 : 300, points);
        }
        for (tracer t = tracers(first, EVERYWHERE); tracer_next(&t);) {
            t.skip_packets = history != AS_BUILT;
            if (history & RELOADED) tracer_reload(&t);
            if (history & REFITTED) tracer_refit(&t, second);
            if (history == (REFITTED | RELOADED)) tracer_reload(&t);
            for (size_t i = 0; i < COUNT(VIEWS); i++) {
                sit_exam(&t, &exams[i]);
                sit_exam_of_all_hits(&t, &exams[i]);
            }
        }
        for (size_t i = 0; i < COUNT(VIEWS); i++) exam_free(&exams[i]);
        world_free(first);
        world_free(second);
    }
}

static void views_of_built_trees(void) { cross_views_with(AS_BUILT); }
static void views_of_refitted_trees(void) { cross_views_with(REFITTED); }
static void views_of_loaded_trees(void) { cross_views_with(RELOADED); }
static void views_of_trees_refitted_between_loads(void) { cross_views_with(REFITTED | RELOADED); }

/* Stated outright, in case the oracle and the library both had the sides wrong. */
static void front_is_where_the_normal_points(void) {
    const view back = {0, TBVH_CULL_BACK, NULL}, front = {0, TBVH_CULL_FRONT, NULL};
    const tbvh_ray down = ray_along(xyz(0.25, 0.25, 2), xyz(0, 0, -1));
    world *w = world_of(mesh_stack(1)), *mirrored = world_instanced();
    world_place(mirrored, world_add_mesh(mirrored, mesh_cube(1)), stretched(xyz(-1, 1, 1), xyz(0, 1, 0)), 0);
    for (tracer t = tracers(w, EVERYWHERE); tracer_next(&t);) {
        expect_miss(&t, stack_ray(), back);
        expect_hit(&t, stack_ray(), front, 1, 0, TBVH_NONE);
        expect_hit(&t, down, back, 1, 0, TBVH_NONE);
        expect_miss(&t, down, front);
    }
    for (tracer t = tracers(mirrored, EVERYWHERE); tracer_next(&t);) expect_miss(&t, stack_ray(), back);
    world_free(w);
    world_free(mirrored);
}

static void refit_of_the_same_mesh_keeps_its_cost(void) {
    const mesh meshes[] = {mesh_stack(16), mesh_ball(8, 0.2)};
    for (size_t i = 0; i < COUNT(meshes); i++) {
        world *w = world_of(meshes[i]);
        for (tracer t = tracers(w, EACH_LAYOUT); tracer_next(&t);) {
            const tbvh_stats before = stats_of(t.trees.root);
            CHECK(before.sah_cost >= 1 && before.sah_cost == before.built_sah_cost);
            tracer_refit(&t, w);
            const tbvh_stats after = stats_of(t.trees.root);
            CHECK(after.bytes == before.bytes && after.nodes == before.nodes &&
                  after.built_sah_cost == before.sah_cost);
            if (before.references == before.prims)
                CHECK(fabsf(after.sah_cost - before.sah_cost) <= 1e-5f * before.sah_cost);
        }
        world_free(w);
    }
}

static void statistics_show_when_to_rebuild(void) {
    world *w = world_of(mesh_soup(2000, 1)), *shuffled = world_of(mesh_soup(2000, 2));
    for (tracer t = tracers(w, EACH_LAYOUT); tracer_next(&t);) {
        tracer_refit(&t, shuffled);
        const tbvh_stats stats = stats_of(t.trees.root);
        CHECK(stats.sah_cost > 5 * stats.built_sah_cost);
    }
    world_free(w);
    world_free(shuffled);
}

static void device_copy_is_updated_in_place(void) {
    for (int kind = 0; kind < SAMPLE_KINDS; kind++) {
        world *first = world_sample(kind, 100, 1), *second = world_sample(kind, 100, 2);
        for (tracer t = tracers(first, EVERYWHERE); tracer_next(&t);) {
            const size_t size = tbvh_device_size(t.trees.root);
            const void *buffer = t.scene ? device_storage(t.scene) : NULL;
            tracer_refit(&t, second);
            CHECK(tbvh_device_size(t.trees.root) == size && (size == 0) == (t.options.layout == TBVH_LAYOUT_CPU));
            if (t.scene) CHECK(device_storage(t.scene) == buffer);
        }
        world_free(first);
        world_free(second);
    }
}

static void bad_spheres_find_no_point(void) {
    world *w = world_of(mesh_cube(2));
    const tbvh_sphere spheres[] = {{{NAN, 0, 0}, 9}, {{0, INFINITY, 0}, INFINITY}, {{0, 0, 0}, NAN},
                                   {{4, 0, 0}, -1},  {{0, 0, 0}, 3.99f},           {{0, 0, 1}, 3.01f}};
    const size_t last = COUNT(spheres) - 1;
    tbvh_point points[COUNT(spheres)];
    for (tracer t = tracers(w, EVERYWHERE); tracer_next(&t);) {
        find_points(&t, spheres, COUNT(spheres), EVERYTHING, points);
        for (size_t i = 0; i < last; i++)
            CHECKF(points[i].prim == TBVH_NONE && points[i].instance == TBVH_NONE, "%zu", i);
        CHECK(fabs(points[last].distance - 3.0) < 1e-5 &&
              length(sub(load(points[last].position), xyz(0, 0, 4))) < 1e-5);
    }
    world_free(w);
}

static void bad_shape_boxes_are_left_out(void) {
    world *w = world_of_spheres(20, 1), *whole = world_of_spheres(20, 1);
    w->spheres[0].radius = -w->spheres[0].radius;
    w->spheres[1].radius = INFINITY;
    w->spheres[2].center[1] = NAN;
    tbvh_ray ray = ray_along(load(w->spheres[0].center), xyz(0, 0, 1));
    ray.tmin = whole->spheres[0].radius * 0.999f;
    ray.tmax = whole->spheres[0].radius * 1.001f;
    for (tracer t = tracers(w, EVERYWHERE); tracer_next(&t);) {
        CHECK(stats_of(t.trees.root).left_out == 3 && tbvh_has_shapes(t.trees.root));
        expect_miss(&t, ray, EVERYTHING);
        tracer_refit(&t, whole);
        expect_hit(&t, ray, EVERYTHING, whole->spheres[0].radius, 0, TBVH_NONE);
    }
    world_free(w);
    world_free(whole);
}

int main(void) {
    RUN(views_of_built_trees);
    RUN(views_of_refitted_trees);
    RUN(views_of_loaded_trees);
    RUN(views_of_trees_refitted_between_loads);
    RUN(front_is_where_the_normal_points);
    RUN(refit_of_the_same_mesh_keeps_its_cost);
    RUN(statistics_show_when_to_rebuild);
    RUN(device_copy_is_updated_in_place);
    RUN(bad_spheres_find_no_point);
    RUN(bad_shape_boxes_are_left_out);
    return check_summary();
}
