/* tbvh_intersect_all at seams, where it must count one crossing once. features_test.c compares it with brute force. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/expect.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>

static size_t count_hits(const backend *b, tbvh_ray ray) {
    size_t count = SIZE_MAX;
    CHECK(tbvh_intersect_all(b->trees.root, &ray, NULL, 0, &count, NULL) == TBVH_OK);
    return count;
}

static void a_shared_edge_or_vertex_counts_once(void) {
    geometry *g = geometry_of(mesh_grid(8));
    const vec dirs[] = {{0, 0, 1}, {0, 0, -1}, {1, 0, 1}, {1, 1, 0.5}, {-0.3, 0.7, -1}};
    for (backend b = backends(g, ON_THE_CPU); backend_next(&b);) {
        for (int x = 1; x < 16; x++) {
            for (int y = 1; y < 16; y++) {
                const vec target = xyz(x / 2.0, y / 2.0, 1);
                for (size_t i = 0; i < COUNT(dirs); i++)
                    CHECKF(count_hits(&b, ray_at(sub(target, dirs[i]), target)) == 1, "(%g, %g), direction %zu",
                           target.x, target.y, i);
            }
        }
    }
    geometry_free(g);
}

/* From outside, rays at seams also touch the silhouette and run along faces. */
static void check_parity(const geometry *g) {
    const vec origins[] = {{0, 0, 0}, {0.1, 0.2, 0.3}, {9, 1.7, -3}, {4, 4, 12}, {0, 0, -8}};
    const affine *transform = &g->instances[0].transform;
    for (size_t i = 0; i < COUNT(origins); i++) {
        const ray_list list = seam_rays(&g->objects[0].triangles, transform, apply(transform, origins[i]));
        for (backend b = backends(g, ON_THE_CPU); backend_next(&b);)
            for (size_t k = 0; k < list.count; k++)
                CHECKF(count_hits(&b, list.rays[k]) % 2 == (i < 2), "origin %zu, ray %zu", i, k);
        free(list.rays);
    }
}

static void parity_tells_inside_from_outside(void) {
    rng r = 1;
    geometry *geoms[] = {geometry_of(mesh_cube(4)), geometry_of(mesh_ball(4, 0.3)), geometry_instanced()};
    geometry_add_instance(geoms[2], geometry_add_mesh(geoms[2], mesh_cube(2)),
                          random_rotation(&r, xyz(-1, 2, 3), xyz(50, 0, 0)), 0);
    for (size_t i = 0; i < COUNT(geoms); i++) {
        check_context("geometry %zu", i);
        check_parity(geoms[i]);
        geometry_free(geoms[i]);
    }
}

static void capacity_keeps_the_nearest(void) {
    const size_t layers = 300, capacities[] = {1, 2, 127, 128, 129, 299, 300, 301};
    geometry *g = geometry_of(mesh_reversed(mesh_stack(layers)));
    const tbvh_ray ray = stack_ray();
    for (backend b = backends(g, ON_THE_CPU); backend_next(&b);) {
        for (size_t i = 0; i < COUNT(capacities); i++) {
            tbvh_hit *hits = NEW(tbvh_hit, capacities[i]);
            size_t count = 0;
            CHECK(tbvh_intersect_all(b.trees.root, &ray, hits, capacities[i], &count, NULL) == TBVH_OK &&
                  count == layers);
            for (size_t k = 0; k < capacities[i]; k++)
                CHECK(k < layers ? hits[k].prim == layers - 1 - k && fabs(hits[k].t - (double)(1 + 3 * k)) < 1e-3
                                 : hits[k].t == 0);
            free(hits);
        }
        CHECK(count_hits(&b, ray_along(xyz(0.25, 0.25, 0), xyz(0, 0, 0))) == 0);
        CHECK(count_hits(&b, ray_along(xyz(0.25, NAN, 0), xyz(0, 0, 1))) == 0);
    }
    geometry_free(g);
}

int main(void) {
    RUN(a_shared_edge_or_vertex_counts_once);
    RUN(parity_tells_inside_from_outside);
    RUN(capacity_keeps_the_nearest);
    return check_summary();
}
