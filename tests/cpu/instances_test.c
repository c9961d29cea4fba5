/* Instanced scenes: numbering, transforms, updates and ownership. features_test.c crosses them with the rest. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>

static geometry *geometry_of_one_triangle(void) {
    geometry *g = geometry_instanced();
    geometry_add_mesh(g, mesh_stack(1));
    return g;
}

static tbvh_ray ray_up(double x, double y) { return ray_along(xyz(x, y, 0), xyz(0, 0, 1)); }

static visibility masked(uint32_t mask) {
    const visibility v = {mask, TBVH_CULL_NONE, NULL};
    return v;
}

static void instance_distance_and_mask(void) {
    geometry *g = geometry_of_one_triangle();
    geometry_add_instance(g, 0, moved(0, 0, 0), 1);
    geometry_add_instance(g, 0, moved(5, 0, 0), 2);
    geometry_add_instance(g, 0, stretched(xyz(-2, 0.5, 7), xyz(6, 0, 0)), 0x80000000u);
    geometry_add_instance(g, 0, moved(0, 0, 9), 0);
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        expect_hit(&b, ray_up(0.25, 0.25), EVERYTHING, 1, 0, 0);
        expect_hit(&b, ray_up(0.25, 0.25), masked(6), 10, 0, 3);
        expect_hit(&b, ray_up(5.25, 0.25), EVERYTHING, 1, 0, 1);
        expect_miss(&b, ray_up(5.25, 0.25), masked(1));
        expect_miss(&b, ray_up(2.5, 0.25), EVERYTHING);
        tbvh_ray ray = ray_up(5.5, 0.125);
        expect_hit(&b, ray, masked(0x80000001u), 7, 0, 2);
        ray.tmax = 6.9f;
        expect_miss(&b, ray, masked(0x80000001u));
    }
    geometry_free(g);
}

static void thousands_that_coincide(void) {
    geometry *g = geometry_of_one_triangle();
    for (uint32_t i = 0; i < 5000; i++) geometry_add_instance(g, 0, moved(0, 0, 0), i == 4321 ? 2 : 1);
    const tbvh_ray ray = stack_ray();
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        b.skip_packets = true;
        expect_hit(&b, ray, EVERYTHING, 1, 0, 0);
        expect_hit(&b, ray, masked(2), 1, 0, 4321);
        size_t count = 0;
        CHECK(tbvh_intersect_all(b.trees.root, &ray, NULL, 0, &count, NULL) == TBVH_OK && count == 5000);
    }
    geometry_free(g);
}

/* The instance's number needs 21 bits and the primitive's 13, so this fails if the two are packed into one word. */
static void a_million_instances_of_a_large_mesh(void) {
    geometry *g = geometry_instanced();
    geometry_add_mesh(g, mesh_grid(50));
    for (int y = 0; y < 1025; y++)
        for (int x = 0; x < 1024; x++) geometry_add_instance(g, 0, moved(64 * x, 64 * y, 0), 0);
    for (backend b = backends_of_quality(g, TBVH_QUALITY_FAST); backend_next(&b);) {
        expect_hit(&b, ray_up(64 * 1023 + 49.25, 64 * 1024 + 49.75), EVERYTHING, 1, 4999, 1025 * 1024 - 1);
        expect_hit(&b, ray_up(0.75, 64 * 512 + 0.25), EVERYTHING, 1, 0, 512 * 1024);
    }
    geometry_free(g);
}

/* A sheet at z = 1, modelled at a slant and turned flat again. The box around its turned box would be 16 thick. */
static void bounds_follow_a_turned_mesh(void) {
    const float c = 0.70710678f;
    const affine slant = {{1, 0, 0, 0, 0, c, -c, 0, 0, c, c, 0}}, back = {{1, 0, 0, 0, 0, c, c, 0, 0, -c, c, 0}};
    geometry *g = geometry_instanced();
    geometry_add_instance(g, geometry_add_mesh(g, mesh_under(mesh_grid(16), slant)), back, 0);
    for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
        const tbvh_box box = stats_of(b.trees.root).bounds;
        CHECK(box.lo[1] < 0 && box.hi[1] > 16 && box.lo[2] < 1 && box.hi[2] > 1);
        CHECKF(box.hi[2] - box.lo[2] < 10, "%g", box.hi[2] - box.lo[2]);
    }
    geometry_free(g);
}

/* Both levels are as deep as a builder will make them, and share the traversal's stack. */
static void deep_trees_in_a_deep_scene(void) {
    geometry *g = geometry_instanced();
    geometry_add_mesh(g, mesh_spiral(200, 1e-8, 1.1));
    for (int i = 0; i < 60; i++) geometry_add_instance(g, 0, scaled(pow(1.4, i)), 0);
    ray_list list = NO_RAYS;
    add_ray(&list, ray_along(xyz(0, 0, 0), xyz(6.8, 0.8, 1)));
    add_ray(&list, ray_along(xyz(0, 0, 0), xyz(6.25, 0.25, 1)));
    add_ray(&list, ray_along(xyz(6.25e9, 0.25e9, 1e9), xyz(-6.25, -0.25, -1)));
    query_set q = query_set_of_rays(g, list, EVERYTHING);
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        b.skip_packets = true;
        check_answers(&b, &q);
    }
    query_set_free(&q);
    geometry_free(g);
}

static void empty_scenes_and_empty_meshes(void) {
    geometry *g = geometry_of_one_triangle();
    geometry_add_mesh(g, mesh_empty());
    for (int count = 0; count < 3; count++) {
        if (count) geometry_add_instance(g, count == 1, scaled(1), 0);
        for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
            backend_reload(&b);
            if (count < 2)
                expect_miss(&b, stack_ray(), EVERYTHING);
            else
                expect_hit(&b, stack_ray(), EVERYTHING, 1, 0, 1);
        }
    }
    geometry_free(g);
}

static void updates_move_add_and_remove_instances(void) {
    geometry *steps[4];
    query_set sets[COUNT(steps)];
    rng r = 1;
    for (size_t i = 0; i < COUNT(steps); i++) steps[i] = geometry_sample(SAMPLE_INSTANCES, 100, 1);
    for (size_t i = 0; i < steps[1]->instance_count; i++) steps[1]->instances[i].transform.m[3] += (float)i;
    steps[2]->instance_count = 2;
    for (unsigned i = 0; i < 100; i++)
        geometry_add_instance(steps[3], 2 - i % 3, random_rotation(&r, xyz(1, 2, 1), xyz(i, 0, 0)), 0);
    for (size_t i = 0; i < COUNT(steps); i++) sets[i] = query_set_of_sample(steps[i], EVERYTHING, 100, 20);
    for (backend b = backends(steps[0], EVERYWHERE); backend_next(&b);) {
        for (size_t i = 1; i <= COUNT(steps); i++) {
            backend_update(&b, steps[i % COUNT(steps)]);
            check_answers(&b, &sets[i % COUNT(steps)]);
        }
    }
    for (size_t i = 0; i < COUNT(steps); i++) {
        query_set_free(&sets[i]);
        geometry_free(steps[i]);
    }
}

/* Returns a bit for each segment whose revision differs from that in `revisions`, and stores the new ones there. */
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
    geometry *g = geometry_sample(SAMPLE_INSTANCES, 100, 1), *other = geometry_sample(SAMPLE_INSTANCES, 100, 2);
    const tbvh_mesh deformed = mesh_view(&other->objects[1].triangles);
    for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
        if (b.options.layout == TBVH_LAYOUT_CPU) continue;
        uint64_t revisions[4] = {0, 0, 0, 0};
        changed_segments(b.trees.root, revisions);
        backend_update(&b, other);
        CHECK(changed_segments(b.trees.root, revisions) == 1);
        CHECK(tbvh_refit(b.trees.objects[1], &deformed) == TBVH_OK);
        backend_update(&b, other);
        const unsigned changed = changed_segments(b.trees.root, revisions);
        CHECK(changed == 3 || changed == 5 || changed == 9);
    }
    geometry_free(g);
    geometry_free(other);
}

static void scene_keeps_its_trees_alive(void) {
    geometry *g = geometry_sample(SAMPLE_MIXED, 100, 1);
    query_set q = query_set_of_sample(g, EVERYTHING, 100, 10);
    for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
        for (unsigned i = 0; i < g->object_count; i++) tbvh_free(b.trees.objects[i]);
        b.trees.root_owns_objects = true;
        backend_update(&b, g); /* the scene must take its new hold on each tree before it lets go of the old one */
        check_answers(&b, &q);
        tbvh_instance instance;
        for (size_t i = 0; i < g->instance_count && CHECK(tbvh_get_instance(b.trees.root, i, &instance)); i++) {
            const instance_desc *p = &g->instances[i];
            CHECK(instance.bvh == b.trees.objects[p->object] && instance.mask == p->mask);
            CHECK(same_bytes(instance.transform, p->transform.m, sizeof instance.transform));
        }
        CHECK(!tbvh_get_instance(b.trees.root, g->instance_count, &instance));
        CHECK(!tbvh_get_instance(b.trees.objects[0], 0, &instance));
        CHECK(tbvh_has_shapes(b.trees.root) && !tbvh_has_shapes(b.trees.objects[0]));
    }
    query_set_free(&q);
    geometry_free(g);
}

int main(void) {
    RUN(instance_distance_and_mask);
    RUN(thousands_that_coincide);
    RUN(a_million_instances_of_a_large_mesh);
    RUN(bounds_follow_a_turned_mesh);
    RUN(deep_trees_in_a_deep_scene);
    RUN(empty_scenes_and_empty_meshes);
    RUN(updates_move_add_and_remove_instances);
    RUN(only_what_changed_needs_copying);
    RUN(scene_keeps_its_trees_alive);
    return check_summary();
}
