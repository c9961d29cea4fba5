/* Meshes that make builders deep, large or slow. Each backend's build also checks the depth and the split budget. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/expect.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/queries.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>

static void vertical_rays_visit_few_nodes(void) {
    geometry *g = geometry_of(mesh_hills(256));
    ray_list list = NO_RAYS;
    rng r = 1;
    for (int i = 0; i < 48; i++) {
        const vec p = add(xyz(128, 128, 0), random_point(&r, 126));
        const vec origin = xyz(i % 2 ? round(p.x) : p.x, i % 3 ? p.y : round(p.y), i % 4 < 2 ? 20 : -20);
        add_ray(&list, ray_along(origin, xyz(i % 5 ? 0 : -0.0, 0, -origin.z)));
    }
    query_set q = query_set_of_rays(g, list, EVERYTHING);
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        check_answers(&b, &q);
        expect_all_to_hit(&b, list);
        for (size_t i = 0; i < list.count; i++) {
            tbvh_cost cost;
            tbvh_trace_cost(b.trees.root, &list.rays[i], &cost);
            /* A ray at a vertex follows up to four paths of 17 levels. A slab test that gets 0 x infinity wrong would
             * visit a whole row of the grid. */
            CHECKF(cost.nodes > 0 && cost.nodes <= 100 && cost.prims > 0 && cost.prims <= 100, "%u nodes, %u prims",
                   cost.nodes, cost.prims);
        }
    }
    query_set_free(&q);
    geometry_free(g);
}

static void identical_triangles(void) {
    for (size_t count = 100; count <= 100000; count *= 1000) {
        geometry *g = geometry_of(mesh_identical(count));
        tbvh_hit *hits = NEW(tbvh_hit, count);
        const tbvh_ray ray = stack_ray();
        for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
            b.skip_packets = count > 100;
            expect_hit(&b, ray, EVERYTHING, 1, 0, TBVH_NONE);
            if (b.scene) continue;
            size_t found = 0;
            CHECK(tbvh_intersect_all(b.trees.root, &ray, hits, count, &found, NULL) == TBVH_OK && found == count);
            bool *seen = NEW(bool, count);
            for (size_t i = 0; i < found && i < count; i++)
                if (CHECK(hits[i].t == 1 && hits[i].prim < count && !seen[hits[i].prim])) seen[hits[i].prim] = true;
            free(seen);
        }
        free(hits);
        geometry_free(g);
    }
}

/* The last ray runs through every box, which fills the traversal's stack as far as it can be filled. */
static void expect_each_of_spiral(mesh m) {
    geometry *g = geometry_of(m);
    ray_list list = NO_RAYS;
    for (size_t i = 0; i < m.count; i++) {
        vec corners[3];
        mesh_corners(&m, i, corners);
        const vec target = barycentric(corners, 0.25, 0.25);
        add_ray(&list, ray_at(xyz(target.x, target.y, target.z * 0.95), target));
    }
    add_ray(&list, ray_along(xyz(0, 0, 0), xyz(6.8, 0.8, 1)));
    tbvh_hit *hits = NEW(tbvh_hit, list.count);
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        trace(&b, list.rays, list.count, EVERYTHING, hits);
        for (size_t i = 0; i < m.count; i++)
            CHECKF(hits[i].prim == i && fabs(hits[i].t - 1.0) < 1e-4, "ray %zu: prim %d at %g", i, (int)hits[i].prim,
                   hits[i].t);
        CHECK(hits[m.count].prim == TBVH_NONE);
    }
    free(hits);
    free(list.rays);
    geometry_free(g);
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
    geometry *g = geometry_of(m), *cluster = geometry_of(mesh_under(mesh_soup(100, 2), scaled(1e-7)));
    query_set sets[2] = {query_set_of_sample(g, EVERYTHING, 600, 100),
                         query_set_of_rays(g, mixed_rays(cluster, 300, 1e-6, 3), EVERYTHING)};
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        const tbvh_stats stats = stats_of(b.trees.root);
        CHECK(stats.references > stats.prims || b.options.quality != TBVH_QUALITY_HIGH);
        for (int i = 0; i < 2; i++) {
            check_answers(&b, &sets[i]);
            check_all_hits(&b, &sets[i]);
        }
        backend_refit(&b, g);
        check_answers(&b, &sets[0]);
    }
    for (int i = 0; i < 2; i++) query_set_free(&sets[i]);
    geometry_free(g);
    geometry_free(cluster);
}

static void many_nested_triangles_and_slivers(void) {
    const mesh meshes[] = {mesh_nested(2000), mesh_slivers(2000, 4)};
    for (size_t i = 0; i < COUNT(meshes); i++) {
        check_context("mesh %zu", i);
        geometry *g = geometry_of(meshes[i]);
        query_set q = query_set_of_sample(g, EVERYTHING, 40, 10);
        for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
            b.skip_packets = true;
            check_answers(&b, &q);
        }
        query_set_free(&q);
        geometry_free(g);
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
