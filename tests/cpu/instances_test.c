/* Instanced scenes: numbering, transforms, updates and ownership. features_test.c crosses them with the rest. */
#include "tests/kit/expect.h"

static world *world_of_one_triangle(void) {
    world *w = world_instanced();
    world_add_mesh(w, mesh_stack(1));
    return w;
}

static tbvh_ray ray_up(double x, double y) { return ray_along(xyz(x, y, 0), xyz(0, 0, 1)); }

static view masked(uint32_t mask) {
    const view v = {mask, TBVH_CULL_NONE, NULL};
    return v;
}

static void instance_distance_and_mask(void) {
    world *w = world_of_one_triangle();
    world_place(w, 0, moved(0, 0, 0), 1);
    world_place(w, 0, moved(5, 0, 0), 2);
    world_place(w, 0, stretched(xyz(-2, 0.5, 7), xyz(6, 0, 0)), 0x80000000u);
    world_place(w, 0, moved(0, 0, 9), 0);
    for (tracer t = tracers(w, EVERYWHERE); tracer_next(&t);) {
        expect_hit(&t, ray_up(0.25, 0.25), EVERYTHING, 1, 0, 0);
        expect_hit(&t, ray_up(0.25, 0.25), masked(6), 10, 0, 3);
        expect_hit(&t, ray_up(5.25, 0.25), EVERYTHING, 1, 0, 1);
        expect_miss(&t, ray_up(5.25, 0.25), masked(1));
        expect_miss(&t, ray_up(2.5, 0.25), EVERYTHING);
        tbvh_ray ray = ray_up(5.5, 0.125);
        expect_hit(&t, ray, masked(0x80000001u), 7, 0, 2);
        ray.tmax = 6.9f;
        expect_miss(&t, ray, masked(0x80000001u));
    }
    world_free(w);
}

static void thousands_in_one_place(void) {
    world *w = world_of_one_triangle();
    for (uint32_t i = 0; i < 5000; i++) world_place(w, 0, moved(0, 0, 0), i == 4321 ? 2 : 1);
    const tbvh_ray ray = stack_ray();
    for (tracer t = tracers(w, EVERYWHERE); tracer_next(&t);) {
        t.skip_packets = true;
        expect_hit(&t, ray, EVERYTHING, 1, 0, 0);
        expect_hit(&t, ray, masked(2), 1, 0, 4321);
        size_t count = 0;
        CHECK(tbvh_intersect_all(t.trees.root, &ray, NULL, 0, &count, NULL) == TBVH_OK && count == 5000);
    }
    world_free(w);
}

/* Other libraries pack both numbers into one word. These need 21 and 13 bits. */
static void a_million_instances_of_a_large_mesh(void) {
    world *w = world_instanced();
    world_add_mesh(w, mesh_grid(50));
    for (int y = 0; y < 1025; y++)
        for (int x = 0; x < 1024; x++) world_place(w, 0, moved(64 * x, 64 * y, 0), 0);
    for (tracer t = tracers_of_quality(w, TBVH_QUALITY_FAST); tracer_next(&t);) {
        expect_hit(&t, ray_up(64 * 1023 + 49.25, 64 * 1024 + 49.75), EVERYTHING, 1, 4999, 1025 * 1024 - 1);
        expect_hit(&t, ray_up(0.75, 64 * 512 + 0.25), EVERYTHING, 1, 0, 512 * 1024);
    }
    world_free(w);
}

/* A sheet at z = 1, modelled at a slant and turned flat again. The box around its turned box would be 16 thick. */
static void bounds_follow_a_turned_mesh(void) {
    const float c = 0.70710678f;
    const affine slant = {{1, 0, 0, 0, 0, c, -c, 0, 0, c, c, 0}}, back = {{1, 0, 0, 0, 0, c, c, 0, 0, -c, c, 0}};
    world *w = world_instanced();
    world_place(w, world_add_mesh(w, mesh_under(mesh_grid(16), slant)), back, 0);
    for (tracer t = tracers(w, EACH_LAYOUT); tracer_next(&t);) {
        const tbvh_box box = stats_of(t.trees.root).bounds;
        CHECK(box.lo[1] < 0 && box.hi[1] > 16 && box.lo[2] < 1 && box.hi[2] > 1);
        CHECKF(box.hi[2] - box.lo[2] < 10, "%g", box.hi[2] - box.lo[2]);
    }
    world_free(w);
}

/* Both levels are as deep as a builder will make them, and share the traversal's stack. */
static void deep_trees_in_a_deep_scene(void) {
    world *w = world_instanced();
    world_add_mesh(w, mesh_spiral(200, 1e-8, 1.1));
    for (int i = 0; i < 60; i++) world_place(w, 0, scaled(pow(1.4, i)), 0);
    ray_list list = NO_RAYS;
    add_ray(&list, ray_along(xyz(0, 0, 0), xyz(6.8, 0.8, 1)));
    add_ray(&list, ray_along(xyz(0, 0, 0), xyz(6.25, 0.25, 1)));
    add_ray(&list, ray_along(xyz(6.25e9, 0.25e9, 1e9), xyz(-6.25, -0.25, -1)));
    exam e = exam_of_rays(w, list, EVERYTHING);
    for (tracer t = tracers(w, EVERYWHERE); tracer_next(&t);) {
        t.skip_packets = true;
        sit_exam(&t, &e);
    }
    exam_free(&e);
    world_free(w);
}

static void empty_scenes_and_empty_meshes(void) {
    world *w = world_of_one_triangle();
    world_add_mesh(w, mesh_empty());
    for (int count = 0; count < 3; count++) {
        if (count) world_place(w, count == 1, scaled(1), 0);
        for (tracer t = tracers(w, EVERYWHERE); tracer_next(&t);) {
            tracer_reload(&t);
            if (count < 2)
                expect_miss(&t, stack_ray(), EVERYTHING);
            else
                expect_hit(&t, stack_ray(), EVERYTHING, 1, 0, 1);
        }
    }
    world_free(w);
}

static void updates_move_add_and_remove_instances(void) {
    world *steps[4];
    exam exams[COUNT(steps)];
    rng r = 1;
    for (size_t i = 0; i < COUNT(steps); i++) steps[i] = world_sample(SAMPLE_INSTANCES, 100, 1);
    for (size_t i = 0; i < steps[1]->placement_count; i++) steps[1]->placements[i].transform.m[3] += (float)i;
    steps[2]->placement_count = 2;
    for (unsigned i = 0; i < 100; i++) world_place(steps[3], 2 - i % 3, random_turn(&r, xyz(1, 2, 1), xyz(i, 0, 0)), 0);
    for (size_t i = 0; i < COUNT(steps); i++) exams[i] = exam_of_sample(steps[i], EVERYTHING, 100, 20);
    for (tracer t = tracers(steps[0], EVERYWHERE); tracer_next(&t);) {
        for (size_t i = 1; i <= COUNT(steps); i++) {
            tracer_update(&t, steps[i % COUNT(steps)]);
            sit_exam(&t, &exams[i % COUNT(steps)]);
        }
    }
    for (size_t i = 0; i < COUNT(steps); i++) {
        exam_free(&exams[i]);
        world_free(steps[i]);
    }
}

/* A bit for each segment whose revision differs from the one given, which it then replaces. */
static unsigned changed_segments(const tbvh_bvh *scene, uint64_t revisions[4]) {
    unsigned changed = 0;
    size_t end = 0;
    tbvh_segment segment;
    for (size_t i = 0; i < 4 && CHECK(tbvh_get_segment(scene, i, &segment)); i++) {
        CHECK(segment.offset >= end && segment.offset % 16 == 0);
        end = segment.offset + segment.size;
        changed |= (unsigned)(segment.revision != revisions[i]) << i;
        revisions[i] = segment.revision;
    }
    CHECK(end <= tbvh_device_size(scene) && tbvh_segment_count(scene) == 4 && !tbvh_get_segment(scene, 4, &segment));
    return changed;
}

static void only_what_changed_needs_copying(void) {
    world *w = world_sample(SAMPLE_INSTANCES, 100, 1), *other = world_sample(SAMPLE_INSTANCES, 100, 2);
    const tbvh_mesh deformed = mesh_view(&other->objects[1].triangles);
    for (tracer t = tracers(w, EACH_LAYOUT); tracer_next(&t);) {
        if (t.options.layout == TBVH_LAYOUT_CPU) continue;
        uint64_t revisions[4] = {0, 0, 0, 0};
        changed_segments(t.trees.root, revisions);
        tracer_update(&t, other);
        CHECK(changed_segments(t.trees.root, revisions) == 1);
        CHECK(tbvh_refit(t.trees.objects[1], &deformed) == TBVH_OK);
        tracer_update(&t, other);
        const unsigned changed = changed_segments(t.trees.root, revisions);
        CHECK(changed == 3 || changed == 5 || changed == 9);
    }
    world_free(w);
    world_free(other);
}

static void scene_keeps_its_trees_alive(void) {
    world *w = world_sample(SAMPLE_MIXED, 100, 1);
    exam e = exam_of_sample(w, EVERYTHING, 100, 10);
    for (tracer t = tracers(w, EACH_LAYOUT); tracer_next(&t);) {
        for (unsigned i = 0; i < w->object_count; i++) tbvh_free(t.trees.objects[i]);
        t.trees.lent = true;
        tracer_update(&t, w); /* the scene must take its new hold on each tree before it lets go of the old one */
        sit_exam(&t, &e);
        tbvh_instance instance;
        for (size_t i = 0; i < w->placement_count && CHECK(tbvh_get_instance(t.trees.root, i, &instance)); i++) {
            const placement *p = &w->placements[i];
            CHECK(instance.bvh == t.trees.objects[p->object] && instance.mask == p->mask);
            CHECK(same_bytes(instance.transform, p->transform.m, sizeof instance.transform));
        }
        CHECK(!tbvh_get_instance(t.trees.root, w->placement_count, &instance));
        CHECK(!tbvh_get_instance(t.trees.objects[0], 0, &instance));
        CHECK(tbvh_has_shapes(t.trees.root) && !tbvh_has_shapes(t.trees.objects[0]));
    }
    exam_free(&e);
    world_free(w);
}

int main(void) {
    RUN(instance_distance_and_mask);
    RUN(thousands_in_one_place);
    RUN(a_million_instances_of_a_large_mesh);
    RUN(bounds_follow_a_turned_mesh);
    RUN(deep_trees_in_a_deep_scene);
    RUN(empty_scenes_and_empty_meshes);
    RUN(updates_move_add_and_remove_instances);
    RUN(only_what_changed_needs_copying);
    RUN(scene_keeps_its_trees_alive);
    return check_summary();
}
