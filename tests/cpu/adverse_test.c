/* Meshes that make builders deep, large or slow. Each tracer's build also checks the depth and the split budget. */
#include "tests/kit/expect.h"

static void vertical_rays_visit_few_nodes(void) {
    world *w = world_of(mesh_hills(256));
    ray_list list = NO_RAYS;
    rng r = 1;
    for (int i = 0; i < 48; i++) {
        const vec p = add(xyz(128, 128, 0), random_point(&r, 126));
        const vec origin = xyz(i % 2 ? round(p.x) : p.x, i % 3 ? p.y : round(p.y), i % 4 < 2 ? 20 : -20);
        add_ray(&list, ray_along(origin, xyz(i % 5 ? 0 : -0.0, 0, -origin.z)));
    }
    exam e = exam_of_rays(w, list, EVERYTHING);
    for (tracer t = tracers(w, EVERYWHERE); tracer_next(&t);) {
        sit_exam(&t, &e);
        expect_all_to_hit(&t, list);
        for (size_t i = 0; i < list.count; i++) {
            tbvh_cost cost;
            tbvh_trace_cost(t.trees.root, &list.rays[i], &cost);
            /* Four paths of 17 levels can meet at a vertex. A slab test that fails on 0 x infinity visits a whole row.
             */
            CHECKF(cost.nodes > 0 && cost.nodes <= 100 && cost.prims > 0 && cost.prims <= 100, "%u nodes, %u prims",
                   cost.nodes, cost.prims);
        }
    }
    exam_free(&e);
    world_free(w);
}

static void identical_triangles(void) {
    for (size_t count = 100; count <= 100000; count *= 1000) {
        world *w = world_of(mesh_identical(count));
        tbvh_hit *hits = NEW(tbvh_hit, count);
        const tbvh_ray ray = stack_ray();
        for (tracer t = tracers(w, EVERYWHERE); tracer_next(&t);) {
            t.skip_packets = count > 100;
            expect_hit(&t, ray, EVERYTHING, 1, 0, TBVH_NONE);
            if (t.scene) continue;
            size_t found = 0;
            CHECK(tbvh_intersect_all(t.trees.root, &ray, hits, count, &found, NULL) == TBVH_OK && found == count);
            bool *seen = NEW(bool, count);
            for (size_t i = 0; i < found && i < count; i++)
                if (CHECK(hits[i].t == 1 && hits[i].prim < count && !seen[hits[i].prim])) seen[hits[i].prim] = true;
            free(seen);
        }
        free(hits);
        world_free(w);
    }
}

/* The last ray runs through every box, which fills the traversal's stack as far as it can be filled. */
static void expect_each_of_spiral(mesh m) {
    world *w = world_of(m);
    ray_list list = NO_RAYS;
    for (size_t i = 0; i < m.count; i++) {
        vec corners[3];
        mesh_corners(&m, i, corners);
        const vec target = barycentric(corners, 0.25, 0.25);
        add_ray(&list, ray_at(xyz(target.x, target.y, target.z * 0.95), target));
    }
    add_ray(&list, ray_along(xyz(0, 0, 0), xyz(6.8, 0.8, 1)));
    tbvh_hit *hits = NEW(tbvh_hit, list.count);
    for (tracer t = tracers(w, EVERYWHERE); tracer_next(&t);) {
        trace(&t, list.rays, list.count, EVERYTHING, hits);
        for (size_t i = 0; i < m.count; i++)
            CHECKF(hits[i].prim == i && fabs(hits[i].t - 1.0) < 1e-4, "ray %zu: prim %d at %g", i, (int)hits[i].prim,
                   hits[i].t);
        CHECK(hits[m.count].prim == TBVH_NONE);
    }
    free(hits);
    free(list.rays);
    world_free(w);
}

static void growing_triangles_in_both_orders(void) {
    const double first_sizes[] = {1e-16, 1};
    for (size_t i = 0; i < COUNT(first_sizes); i++) {
        check_context("from %g", first_sizes[i]);
        expect_each_of_spiral(mesh_spiral(400, first_sizes[i], 1.2));
        expect_each_of_spiral(mesh_reversed(mesh_spiral(400, first_sizes[i], 1.2)));
    }
    check_context("doubling");
    expect_each_of_spiral(mesh_spiral(100, 1e-15, 2));
}

static void slivers_across_a_tiny_cluster(void) {
    mesh m = mesh_to_split();
    mesh_absorb(&m, mesh_under(mesh_soup(100, 2), scaled(1e-7)));
    world *w = world_of(m), *cluster = world_of(mesh_under(mesh_soup(100, 2), scaled(1e-7)));
    exam exams[2] = {exam_of_sample(w, EVERYTHING, 600, 100),
                     exam_of_rays(w, mixed_rays(cluster, 300, 1e-6, 3), EVERYTHING)};
    for (tracer t = tracers(w, EVERYWHERE); tracer_next(&t);) {
        const tbvh_stats stats = stats_of(t.trees.root);
        CHECK((stats.references > stats.prims) == (t.options.quality == TBVH_QUALITY_HIGH));
        for (int i = 0; i < 2; i++) {
            sit_exam(&t, &exams[i]);
            sit_exam_of_all_hits(&t, &exams[i]);
        }
        tracer_refit(&t, w);
        sit_exam(&t, &exams[0]);
    }
    for (int i = 0; i < 2; i++) exam_free(&exams[i]);
    world_free(w);
    world_free(cluster);
}

static void many_nested_triangles_and_slivers(void) {
    const mesh meshes[] = {mesh_nested(2000), mesh_slivers(2000, 4)};
    for (size_t i = 0; i < COUNT(meshes); i++) {
        check_context("mesh %zu", i);
        world *w = world_of(meshes[i]);
        exam e = exam_of_sample(w, EVERYTHING, 40, 10);
        for (tracer t = tracers(w, EVERYWHERE); tracer_next(&t);) {
            t.skip_packets = true;
            sit_exam(&t, &e);
        }
        exam_free(&e);
        world_free(w);
    }
}

int main(void) {
    RUN(vertical_rays_visit_few_nodes);
    RUN(identical_triangles);
    RUN(growing_triangles_in_both_orders);
    RUN(slivers_across_a_tiny_cluster);
    RUN(many_nested_triangles_and_slivers);
    return check_summary();
}
