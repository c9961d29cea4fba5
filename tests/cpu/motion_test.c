/* Key frames of vertices and of instances. combinations_test.c has the other queries, refits and loading. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/oracle.h"
#include "tests/kit/parts.h"
#include "tests/kit/placement.h"
#include "tests/kit/queries.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>

static const double DEGREE = 3.14159265358979323846 / 180;

static tbvh_hit hit_at(const backend *b, tbvh_ray ray, float time) {
    const per_input each = {0, &time, NULL, NULL};
    tbvh_hit hit;
    trace_each(b, &ray, 1, EVERYTHING, each, &hit);
    return hit;
}

static void expect_distance(const backend *b, tbvh_ray ray, float time, double distance) {
    const double t = hit_at(b, ray, time).t;
    CHECKF(t == distance || fabs(t - distance) < 1e-5, "at time %g, t = %.9g and not %g", time, t, distance);
}

/* Stated outright, for the vertices and for an instance. */
static void times_are_clamped_and_key_frames_evenly_spaced(void) {
    const float cases[][2] = {{0, 1},     {0.125f, 2}, {0.5f, 5},     {0.75f, 3.5f},  {1, 2},   {-1, 1},
                              {-0.0f, 1}, {9, 2},      {INFINITY, 2}, {-INFINITY, 1}, {NAN, 1}, {-NAN, 1}};
    const affine frames[] = {scaled(1), moved(0, 0, 4), moved(0, 0, 1)};
    part triangle = part_of_mesh(mesh_stack(1), 0);
    for (size_t k = 1; k < COUNT(frames); k++) part_add_key_frame(&triangle, frames[k], 0);
    geometry *geoms[] = {geometry_of_part(triangle), geometry_instanced()};
    geometry_add_moving_instance(geoms[1], geometry_add_mesh(geoms[1], mesh_stack(1)), frames, COUNT(frames), 0);
    for (size_t i = 0; i < COUNT(geoms); i++) {
        for (backend b = backends_of_quality(geoms[i], TBVH_QUALITY_DEFAULT); backend_next(&b);) {
            tbvh_instance first;
            for (size_t k = 0; k < COUNT(cases); k++) expect_distance(&b, stack_ray(), cases[k][0], cases[k][1]);
            if (!b.scene) expect_hit(&b, stack_ray(), EVERYTHING, 1, 0, instance_number(geoms[i], 0));
            if (i)
                CHECK(tbvh_get_instance(b.trees.root, 0, &first) &&
                      same_bytes(first.transform, frames[0].m, sizeof frames[0].m));
        }
        geometry_free(geoms[i]);
    }
}

/* `travel` is the way that the mesh goes from time 0 to time 1. */
static void check_watertight(geometry *g, const affine *to_world, vec travel) {
    enum { RAYS = 1200 };
    tbvh_ray rays[RAYS];
    tbvh_hit hits[RAYS];
    float times[RAYS];
    const per_input each = {0, times, NULL, NULL};
    rng r = 1;
    for (size_t i = 0; i < RAYS; i++) {
        times[i] = i % 4 ? (float)uniform(&r, 0, 1) : (float)random_below(&r, 17) / 16;
        const vec origin = along(apply(to_world, random_point(&r, 0.5)), travel, times[i]);
        rays[i] = ray_at(origin, geometry_seam_point_at(g, times[i], &r));
    }
    for (backend b = backends_of_quality(g, (tbvh_quality)(g->objects[0].parts[0].key_frame_count % QUALITIES));
         backend_next(&b);) {
        b.skip_packets = true;
        trace_each(&b, rays, RAYS, EVERYTHING, each, hits);
        size_t lost = 0, even = 0, count = 1;
        tbvh_query query = query_on_threads(0);
        for (size_t i = 0; i < RAYS; i++) {
            query.time = times[i];
            if (!b.scene && i % 4 < 2)
                CHECK(tbvh_intersect_all(b.trees.root, &rays[i], NULL, 0, &count, &query) == TBVH_OK);
            lost += hits[i].prim == TBVH_NONE;
            even += count % 2 == 0;
        }
        CHECKF(lost == 0 && even == 0, "%zu rays were lost, and %zu count even", lost, even);
    }
    geometry_free(g);
}

static void closed_meshes_are_watertight_at_any_time(void) {
    const size_t key_frames[] = {2, 3, 7, TBVH_MAX_KEY_FRAMES};
    const affine places[] = {scaled(1), scaled(1e-9), scaled(1e9), moved(1e5, 1e5, 1e5)};
    for (size_t i = 0; i < 2 * COUNT(places); i++) {
        const size_t count = key_frames[(i + i / 4) % COUNT(key_frames)];
        check_context("case %zu, with %zu key frames", i, count);
        const part ball = part_tumbling(i < COUNT(places) ? mesh_ball(3, 0.15) : mesh_sealed_ball(2), count, i);
        check_watertight(geometry_of_part(part_under(ball, places[i % COUNT(places)])), &places[i % COUNT(places)],
                         xyz(0, 0, 0));
    }
}

/* Its triangles without area have none in any key frame, though rounding gives them some in between. */
static void a_sealed_mesh_is_watertight_on_a_long_way(void) {
    const affine identity = scaled(1);
    const vec travels[] = {{0, 0, 0}, {1, 0, 0}, {3000, -1000, 8}};
    for (size_t i = 0; i < COUNT(travels); i++) {
        check_context("travel %zu", i);
        part ball = part_of_mesh(mesh_sealed_ball(2), 0);
        part_add_key_frame(&ball, stretched(xyz(1, 1, 1), travels[i]), 0);
        check_watertight(geometry_of_part(ball), &identity, travels[i]);
    }
}

static void a_turning_instance_is_watertight(void) {
    const affine identity = scaled(1);
    affine frames[4];
    rng r = 1;
    for (size_t k = 0; k < COUNT(frames); k++)
        frames[k] = random_rotation(&r, xyz(-2, 1, 0.5 + (double)k), xyz(100.0 * (double)k, 0, 0));
    geometry *g = geometry_instanced();
    geometry_add_moving_instance(g, geometry_add_part(g, part_tumbling(mesh_ball(3, 0.15), 3, 1)), frames,
                                 COUNT(frames), 0);
    check_watertight(g, &identity, xyz(300, 0, 0));
}

static affine turned_by(double degrees, double mirror) {
    const double c = cos(degrees * DEGREE), s = sin(degrees * DEGREE);
    return affine_of(xyz(c, s, 0), xyz(-s, c, 0), xyz(0, 0, mirror), xyz(0, 0, 0));
}

/* A cube at the end of a long arm stays 99 from the axis, where blended matrices would pull it in. */
static void rotations_keep_their_size_and_go_the_short_way(void) {
    const double cases[][2] = {{90, 90}, {179, 179}, {270, -90}, {0.01, 0.01}, {360, 0}, {180, 180}};
    for (size_t i = 0; i < 2 * COUNT(cases); i++) {
        const double *angles = cases[i / 2], mirror = i % 2 ? -1 : 1;
        check_context("%g degrees, z times %g", angles[0], mirror);
        const affine frames[] = {turned_by(30, mirror), turned_by(30 + angles[0], mirror)};
        geometry *g = geometry_instanced();
        geometry_add_mesh(g, mesh_under(mesh_cube(1), stretched(xyz(0.25, 0.25, 0.25), xyz(100, 0, 0))));
        geometry_add_moving_instance(g, 0, frames, COUNT(frames), 0);
        for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); backend_next(&b);) {
            b.skip_packets = true;
            for (int step = 0; step <= 16; step++) {
                double nearest = INFINITY;
                for (int way = 1; way >= (angles[0] == 180 ? -1 : 1); way -= 2) { /* a half turn may go either way */
                    const affine expected = turned_by(30 + way * angles[1] * step / 16, 1);
                    nearest =
                        fmin(nearest, hit_at(&b, ray_along(xyz(0, 0, 0.3), column(&expected, 0)), (float)step / 16).t);
                }
                CHECKF(fabs(nearest - 99) < 1e-3, "at step %d the cube is %g away", step, nearest);
            }
        }
        geometry_free(g);
    }
}

/* Each object is far from its own origin, so its arcs bulge far out of the boxes of its key frames. */
static void instances_differ_in_their_key_frames(void) {
    const size_t counts[] = {2, 3, 1, 4, 7, 2, 30, TBVH_MAX_KEY_FRAMES};
    geometry *g = geometry_instanced();
    geometry_add_part(g, part_of_mesh(mesh_under(mesh_cube(1), stretched(xyz(0.1, 0.1, 0.1), xyz(6, 1, 0))), 0));
    geometry_add_part(g, part_moving(part_of_mesh(mesh_under(mesh_cube(1), scaled(0.1)), 0), 6, 5, 1));
    rng r = 1;
    for (unsigned i = 0; i < 2 * COUNT(counts); i++) {
        affine frames[TBVH_MAX_KEY_FRAMES];
        for (size_t k = 0; k < counts[i / 2]; k++) {
            const vec scale = add(xyz(i % 3 ? 1 : -1, 1, 1), random_point(&r, 0.5)), offset = random_point(&r, 3);
            const affine a = random_rotation(&r, scale, offset);
            frames[k] = affine_of(column(&a, 0), along(column(&a, 1), column(&a, 0), uniform(&r, -0.5, 0.5)),
                                  column(&a, 2), offset);
        }
        geometry_add_moving_instance(g, i % 2, frames, counts[i / 2], 0);
    }
    query_set q = query_set_varied(g, EVERYTHING, VARY_TIMES, 500, 60);
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        b.skip_packets = true;
        check_answers(&b, &q);
        check_surfaces(&b, &q);
    }
    query_set_free(&q);
    geometry_free(g);
}

static void curves_with_many_key_frames(void) {
    const size_t counts[] = {2, 6, TBVH_MAX_KEY_FRAMES};
    for (size_t i = 0; i < COUNT(counts); i++) {
        check_context("%zu key frames", counts[i]);
        geometry *g = geometry_of_part(part_moving(part_of_hair(8, 3, 0.3, i), counts[i], 10, i));
        query_set q = query_set_varied(g, EVERYTHING, VARY_TIMES, 200, 30);
        for (backend b = backends(g, RARELY_ON_DEVICE); backend_next(&b);) {
            if (b.options.quality != (tbvh_quality)i) continue;
            check_answers(&b, &q);
            check_all_hits(&b, &q);
            check_surfaces(&b, &q);
            check_lists(&b);
        }
        query_set_free(&q);
        geometry_free(g);
    }
}

/* The first triangle is not finite in the last key frame, and the second is a point in the first. */
static void a_triangle_is_judged_by_all_its_key_frames(void) {
    part layers = part_of_mesh(mesh_stack(3), 0);
    for (int k = 0; k < 2; k++) part_add_key_frame(&layers, scaled(1), 0);
    layers.vertices[2 * layers.vertex_count].center[1] = INFINITY;
    layers.vertices[4] = layers.vertices[5] = layers.vertices[3];
    geometry *g = geometry_of_part(layers);
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        b.skip_packets = true;
        CHECK(stats_of(b.trees.root).left_out == 1);
        expect_distance(&b, stack_ray(), 0, 7);
        expect_distance(&b, stack_ray(), 0.2f, 7);
        expect_distance(&b, stack_ray(), 0.4f, 4);
        expect_distance(&b, stack_ray(), 1, 4);
    }
    geometry_free(g);
}

static void an_update_starts_and_stops_motion(void) {
    const affine frames[] = {moved(0, 0, 1), moved(0, 0, 3), moved(0, 0, 9)};
    geometry *geoms[COUNT(frames)];
    for (size_t i = 0; i < COUNT(geoms); i++) {
        geoms[i] = geometry_instanced();
        geometry_add_moving_instance(geoms[i], geometry_add_part(geoms[i], part_of_mesh(mesh_stack(1), 0)), frames,
                                     i + 1, 0);
    }
    for (backend b = backends_of_quality(geoms[0], TBVH_QUALITY_DEFAULT); backend_next(&b);) {
        backend_update(&b, geoms[2]);
        expect_distance(&b, stack_ray(), 0.75f, 7);
        backend_update(&b, geoms[1]);
        expect_distance(&b, stack_ray(), 0.75f, 3.5);
        CHECK(stats_of(b.trees.root).moves);
        backend_update(&b, geoms[0]);
        expect_hit(&b, stack_ray(), EVERYTHING, 2, 0, 0);
        CHECK(!stats_of(b.trees.root).moves);
    }
    for (size_t i = 0; i < COUNT(geoms); i++) geometry_free(geoms[i]);
}

/* ---- Large motion ---- */

enum { SWARM = 1000 };
typedef enum { OF_TRIANGLES, OF_HAIRS, OF_INSTANCES, SWARM_KINDS } swarm_kind;

/* Small things that go together, there and back and away again, by hundreds of times their size. */
static geometry *swarm(swarm_kind kind, size_t key_frames) {
    const vec steps[] = {{0, 0, 0}, {30, 20, 25}, {-5, 0, 3}, {10, -40, 0}};
    geometry *g = geometry_instanced();
    const mesh speck = mesh_under(mesh_ball(1, 0), scaled(0.03));
    geometry_add_part(g, part_of_mesh(speck, 0));
    mesh specks = mesh_empty();
    const part hairs = part_of_hair(SWARM, 1, 1, 1);
    rng r = 1;
    for (size_t i = 0; i < SWARM; i++) {
        const vec at = random_point(&r, 4), tip = add(at, random_point(&r, 0.2));
        affine frames[COUNT(steps)];
        for (size_t k = 0; k < key_frames; k++) frames[k] = stretched(xyz(1, 1, 1), add(at, steps[k]));
        geometry_add_moving_instance(g, 0, frames, key_frames, 0);
        mesh_add(&specks, at, tip, add(at, random_point(&r, 0.2)));
        hairs.vertices[2 * i] = sphere_at(at, 0.03);
        hairs.vertices[2 * i + 1] = sphere_at(tip, 0.03);
    }
    part parts[] = {part_of_mesh(specks, 0), hairs};
    for (int i = 0; i < 2; i++) {
        for (size_t k = 1; k < key_frames; k++) part_add_key_frame(&parts[i], stretched(xyz(1, 1, 1), steps[k]), 0);
        if (i != (int)kind) part_free(&parts[i]);
    }
    if (kind == OF_INSTANCES) return g;
    geometry_free(g);
    return geometry_of_part(parts[kind]);
}

static size_t total_cost(const tbvh_bvh *bvh, ray_list list) {
    size_t total = 0;
    for (size_t i = 0; i < list.count; i++) {
        tbvh_cost cost;
        tbvh_trace_cost(bvh, &list.rays[i], &cost);
        total += cost.nodes + cost.prims;
    }
    return total;
}

/* Boxes swept over the whole way would all overlap, and a ray would test most of the swarm. */
static void large_motion_costs_little_more_than_none(void) {
    for (int kind = 0; kind < SWARM_KINDS; kind++) {
        geometry *still = swarm((swarm_kind)kind, 1);
        const ray_list list = mixed_rays(still, 200, 8, 1);
        for (size_t key_frames = 2; key_frames <= 4; key_frames += 2) {
            check_context("swarm %d, %zu key frames", kind, key_frames);
            geometry *moving = swarm((swarm_kind)kind, key_frames);
            backend a = backends(still, EACH_LAYOUT), b = backends(moving, EACH_LAYOUT);
            while (backend_next(&a) + backend_next(&b)) {
                const size_t before = total_cost(a.trees.root, list), after = total_cost(b.trees.root, list);
                CHECKF(after < 2 * before, "the cost rises from %zu to %zu", before, after);
            }
            geometry_free(moving);
        }
        free(list.rays);
        geometry_free(still);
    }
}

static void a_scene_gives_its_key_frames_back(void) {
    const float given[3][12] = {{2, 0, 0, 1, 0, 3, 0, 2, 0, 0, -1, 3},
                                {0, -3, 1, 4, 2, 0, 0, 5, 0, 0, -1, 6},
                                {0, 1, 0, 7, 1, 0, 0, 8, 0, 0, 1, 9}};
    const tbvh_motion motions[2] = {{NULL, 0}, {given[0], 3}};
    const tbvh_options options = options_for(0, 0);
    tbvh_bvh *tree, *scene;
    REQUIRE(tbvh_build_meshes(NULL, 0, &options, &tree) == TBVH_OK);
    const tbvh_instance instances[2] = {instance_with(tree, scaled(1), 0), instance_with(tree, scaled(1), 0)};
    REQUIRE(tbvh_build_scene(instances, motions, 2, &options, &scene) == TBVH_OK);
    float found[3][12] = {{0}};
    CHECK(tbvh_get_motion(scene, 0, found[0], 3) == 0 && tbvh_get_motion(scene, 2, found[0], 3) == 0);
    CHECK(tbvh_get_motion(tree, 0, found[0], 3) == 0 && tbvh_get_motion(scene, 1, NULL, 0) == 3);
    CHECK(tbvh_get_motion(scene, 1, found[0], 2) == 3 && found[2][3] == 0);
    CHECK(tbvh_get_motion(scene, 1, found[0], 3) == 3);
    for (int i = 0; i < 3 * 12; i++) CHECK(fabsf(found[i / 12][i % 12] - given[i / 12][i % 12]) < 2e-6f);
    tbvh_free(scene);
    tbvh_free(tree);
}

int main(void) {
    RUN(times_are_clamped_and_key_frames_evenly_spaced);
    RUN(closed_meshes_are_watertight_at_any_time);
    RUN(a_sealed_mesh_is_watertight_on_a_long_way);
    RUN(a_turning_instance_is_watertight);
    RUN(rotations_keep_their_size_and_go_the_short_way);
    RUN(instances_differ_in_their_key_frames);
    RUN(a_scene_gives_its_key_frames_back);
    RUN(curves_with_many_key_frames);
    RUN(a_triangle_is_judged_by_all_its_key_frames);
    RUN(an_update_starts_and_stops_motion);
    RUN(large_motion_costs_little_more_than_none);
    return check_summary();
}
