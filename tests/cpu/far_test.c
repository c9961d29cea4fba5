/* Scenes and rays that are far from 0 or from each other get right answers, for about the work of plain ones. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/expect.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/oracle.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>

enum { RAYS = 200 };

/* The nodes and primitives that a ray tests on average. */
static double mean_cost(const backend *b, ray_list list) {
    double sum = 0;
    for (size_t i = 0; i < list.count; i++) {
        tbvh_cost cost;
        tbvh_trace_cost(b->trees.root, &list.rays[i], &cost);
        sum += cost.nodes + cost.prims;
    }
    return sum / (double)list.count;
}

static void short_directions_beside_far_triangles(void) {
    const double lengths[] = {1e-11, 1e-18, 1e-30}, distances[] = {1e11, 1e30};
    for (size_t i = 0; i < COUNT(distances); i++) {
        mesh m = mesh_stack(1);
        mesh_absorb(&m, mesh_under(mesh_stack(1), stretched(xyz(distances[i] / 8, 1, 1), xyz(distances[i], 0, 0))));
        geometry *g = geometry_of(m);
        for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
            for (size_t k = 0; k < COUNT(lengths); k++) {
                check_context("a direction %g long, and a triangle %g away", lengths[k], distances[i]);
                const tbvh_ray ray = ray_along(xyz(0.25, 0.25, 0), xyz(0, 0, lengths[k]));
                expect_hit(&b, ray, EVERYTHING, 1 / (double)ray.dir[2], 0, TBVH_NONE);
            }
        }
        geometry_free(g);
    }
}

static void whole_lines_test_few_triangles(void) {
    mesh m = mesh_under(mesh_hills(64), scaled(1 / 16.0));
    mesh_absorb(&m, mesh_under(mesh_stack(1), moved(1e7, 0, 0)));
    geometry *g = geometry_of(m);
    ray_list list = NO_RAYS;
    rng r = 1;
    for (int i = 0; i < RAYS; i++) {
        tbvh_ray line =
            ray_along(add(xyz(2, 2, 0.3), random_point(&r, 1)), i % 2 ? random_direction(&r) : xyz(0, 0, 1));
        line.tmin = i % 3 ? -INFINITY : -1e6f;
        add_ray(&list, line);
    }
    for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);)
        CHECKF(mean_cost(&b, list) < 100, "%g tests", mean_cost(&b, list));
    check_each_backend(query_set_of_rays(g, list, EVERYTHING));
    geometry_free(g);
}

/* Hills with a few things on them, in about [-8,8]^3. Its triangles are about 1/2 wide. */
static mesh landscape(rng seed) {
    mesh m = mesh_under(mesh_hills(32), stretched(xyz(0.5, 0.5, 0.5), xyz(-8, -8, -4)));
    for (int i = 0; i < 4; i++) {
        const vec spot = random_point(&seed, 6);
        mesh_absorb(&m, mesh_under(i % 2 ? mesh_ball(4, 0.2) : mesh_cube(4),
                                   random_rotation(&seed, xyz(0.3, 0.3, 0.4), xyz(spot.x, spot.y, 1))));
    }
    return m;
}

/* One way to make the landscape harder. Lengths are in its own units. */
typedef struct variation {
    double scale, distance; /* of the landscape from 0 */
    double eye_distance;    /* of the rays' origins from it */
    double floor, stray;    /* the size of a floor under it, and the distance of a lone triangle; 0 = none */
    bool instanced;
    vec toward;
} variation;

static const variation PLAIN = {1, 0, 16, 0, 0, false, {1, 0, 0}};

/* Up to a distance of 1e6, floats keep about eight steps across a triangle. */
static variation random_variation(rng *r) {
    variation v = PLAIN;
    if (random_below(r, 2)) v.scale = log_uniform(r, 1e-8, 1e6);
    if (random_below(r, 2)) v.distance = log_uniform(r, 1e3, 1e6);
    if (random_below(r, 2)) v.eye_distance = log_uniform(r, 1e2, 1e6);
    if (random_below(r, 3) == 0) v.floor = log_uniform(r, 1e2, 1e6);
    if (random_below(r, 3) == 0) v.stray = log_uniform(r, 1e3, 1e7);
    v.toward = random_below(r, 2) ? random_direction(r) : PLAIN.toward;
    return v;
}

/* The seed gives the landscape, its turn and the rays, so that every variation has the same. */
static geometry *make_scene(variation v, rng seed, ray_list *list) {
    const vec scale = mul(xyz(1, 1, 1), v.scale), offset = mul(v.toward, v.distance * v.scale);
    const bool turned = random_below(&seed, 2);
    const affine to_world = turned ? random_rotation(&seed, scale, offset) : stretched(scale, offset);
    mesh m = landscape(seed);
    if (v.floor > 0) mesh_absorb(&m, mesh_square(v.floor, -5));
    if (v.stray > 0) mesh_absorb(&m, mesh_under(mesh_stack(1), moved(v.stray, 0, 0)));
    for (int i = 0; i < RAYS; i++) {
        const vec target = random_point(&seed, 4), back = unit(add(xyz(0, 0, 1.5), random_point(&seed, 1)));
        const vec spot = xyz(target.x, target.y, -1);
        add_ray(list, ray_at(apply(&to_world, along(spot, back, v.eye_distance)), apply(&to_world, spot)));
    }
    if (!v.instanced) return geometry_of(mesh_under(m, to_world));
    geometry *g = geometry_instanced();
    geometry_add_instance(g, geometry_add_mesh(g, m), to_world, 0);
    return g;
}

/* From far away, the oracle is certain of few hits. But every ray aims well inside the hills, and must hit. */
static void check_variation(variation v, rng seed, tbvh_quality quality) {
    variation plain = PLAIN;
    plain.instanced = v.instanced;
    ray_list plain_rays = NO_RAYS, rays = NO_RAYS;
    geometry *plain_scene = make_scene(plain, seed, &plain_rays), *g = make_scene(v, seed, &rays);
    backend other = backends(plain_scene, EACH_LAYOUT);
    for (backend b = backends(g, EACH_LAYOUT); backend_next(&other) + backend_next(&b);) {
        const double ratio = mean_cost(&b, rays) / mean_cost(&other, plain_rays);
        CHECKF(ratio < 3, "%g times the work", ratio);
    }

    query_set q = {g, EVERYTHING, rays, ray_oracle_solve(g, rays.rays, rays.count, EVERYTHING), NULL, NULL, 0};
    for (backend b = backends_of_quality(g, quality); backend_next(&b);) {
        expect_all_to_hit(&b, rays);
        check_answers(&b, &q);
        check_all_hits(&b, &q);
    }
    query_set_free(&q);
    free(plain_rays.rays);
    geometry_free(plain_scene);
    geometry_free(g);
}

static void moved_turned_scaled_and_mixed(void) {
    const size_t count = number_from_environment("VARIATIONS", 12);
    for (size_t i = 0; i < count; i++) {
        rng r = i;
        (void)random_bits(&r);
        variation v = random_variation(&r);
        v.instanced = i % 4 == 3;
        check_context("variation %zu: scale %g, distance %g, eye %g, floor %g, stray %g", i, v.scale, v.distance,
                      v.eye_distance, v.floor, v.stray);
        check_variation(v, r, (tbvh_quality)(i % QUALITIES));
    }
}

/* Small instances keep small boxes at map coordinates. */
static void far_instances_stay_apart(void) {
    enum { SIDE = 16 };
    double costs[2] = {0, 0};
    for (int is_far = 0; is_far < 2; is_far++) {
        const vec corner = mul(xyz(5e5, 5e6, 0), is_far);
        geometry *g = geometry_instanced();
        const unsigned ball = geometry_add_mesh(g, mesh_ball(2, 0));
        ray_list list = NO_RAYS;
        rng r = 2;
        for (int x = 0; x < SIDE; x++) {
            for (int y = 0; y < SIDE; y++) {
                const vec spot = add(corner, xyz(3 * x, 3 * y, 0));
                geometry_add_instance(g, ball, random_rotation(&r, xyz(0.25, 0.25, 0.25), spot), 0);
                add_ray(&list, ray_at(add(spot, xyz(1, 1, 9)), spot));
            }
        }
        for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); backend_next(&b);) {
            expect_all_to_hit(&b, list);
            costs[is_far] += mean_cost(&b, list);
        }
        free(list.rays);
        geometry_free(g);
    }
    CHECKF(costs[1] <= 1.5 * costs[0], "%g times the work", costs[1] / costs[0]);
}

int main(void) {
    RUN(short_directions_beside_far_triangles);
    RUN(whole_lines_test_few_triangles);
    RUN(moved_turned_scaled_and_mixed);
    RUN(far_instances_stay_apart);
    return check_summary();
}
