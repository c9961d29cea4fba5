/* Winding numbers and signed distances, against the sum of all the triangles' solid angles. */
#define _GNU_SOURCE 1
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/counted_heap.h"
#include "tests/kit/device.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/oracle.h"
#include "tests/kit/parts.h"
#include "tests/kit/placement.h"
#include "tests/kit/queries.h"
#include "tests/kit/trapping.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { POINTS = 150 };

/* The answer is a NaN for a point that is on a triangle. */
typedef struct point_set {
    const geometry *geom;
    tbvh_sphere spheres[POINTS];
    float points[POINTS][3], times[POINTS];
    uint32_t masks[POINTS];
    double answers[POINTS];
} point_set;

static void set_point(point_set *set, size_t i, vec at) {
    set->spheres[i] = sphere_at(at, i % 5 ? INFINITY : 0.1);
    store(set->points[i], at);
    const viewpoint view = {{set->masks[i], TBVH_CULL_NONE, NULL}, set->times[i], NULL};
    set->answers[i] = oracle_winding(set->geom, load(set->points[i]), view);
}

/* Each layout has kernels of its own, so the device gets one unless all are asked for. */
static bool is_left_out(const backend *b) {
    return b->scene && !b->geom->general &&
           b->options.layout != (b->geom->instanced ? TBVH_LAYOUT_CWBVH : TBVH_LAYOUT_BVH4) &&
           !number_from_environment("ALL_LAYOUTS", 0);
}

/* Also checks that a signed distance is the closest point with that sign, and that single calls agree with batches. */
static void find_windings(const backend *b, const point_set *set, float accuracy, float windings[POINTS]) {
    const per_input each = {0, set->times, set->masks, NULL};
    query_data data = {set->geom, EVERYTHING, NULL, each};
    tbvh_query query = query_for(&data);
    query.winding_accuracy = accuracy;
    const tbvh_bvh *bvh = b->trees.root;
    tbvh_point points[POINTS], nearest;
    if (b->scene) {
        device_wind(b->scene, data, accuracy, set->points[0], set->spheres, POINTS, windings, points);
    } else {
        CHECK_TRAPPING(tbvh_winding_number_batch(bvh, set->points[0], POINTS, windings, &query) == TBVH_OK);
        CHECK_TRAPPING(tbvh_signed_distance_batch(bvh, set->spheres, POINTS, points, &query) == TBVH_OK);
    }
    for (size_t i = 0; i < POINTS; i++) {
        data.each = from_input(each, i);
        query = query_for(&data);
        query.winding_accuracy = accuracy;
        const bool is_inside = fabsf(windings[i]) > 0.5f;
        CHECK(!signbit(points[i].distance) == !is_inside);
        if (i % 7) continue;
        const viewpoint view = viewpoint_of(EVERYTHING, each, i);
        nearest = points[i];
        nearest.distance = fabsf(nearest.distance);
        oracle_check_point_from(set->geom, &set->spheres[i], view,
                                oracle_distance(set->geom, load(set->points[i]), view), &nearest);
        if (b->scene) continue;
        float winding;
        CHECK(tbvh_winding_number(bvh, set->points[i], &winding, &query) == TBVH_OK && winding == windings[i]);
        CHECK(tbvh_signed_distance(bvh, &set->spheres[i], &nearest, &query) == TBVH_OK &&
              same_bytes(&nearest, &points[i], sizeof nearest));
    }
}

/* Gives the root of the mean squared error. */
static double expect_windings(const backend *b, const point_set *set, float accuracy, double tolerance) {
    float windings[POINTS];
    find_windings(b, set, accuracy, windings);
    double squares = 0, answered = 0;
    for (size_t i = 0; i < POINTS; i++) {
        const double error = fabs(windings[i] - set->answers[i]);
        CHECK(isfinite(windings[i]));
        if (isnan(set->answers[i])) continue;
        CHECKF(error <= tolerance, "point %zu at accuracy %g has %g, not %g", i, accuracy, windings[i],
               set->answers[i]);
        squares += error * error;
        answered++;
    }
    CHECK(2 * answered > (double)POINTS);
    return sqrt(squares / answered);
}

static void scatter_points(point_set *set, const geometry *g, rng seed) {
    static const uint32_t masks[] = {0, 0, 1, 2, 0x80000100u, 0x40};
    set->geom = g;
    for (size_t i = 0; i < POINTS; i++) {
        set->masks[i] = masks[random_below(&seed, COUNT(masks))];
        set->times[i] = (float)uniform(&seed, 0, 1);
        const vec on_surface = geometry_random_point_at(g, set->times[i], &seed);
        set_point(set, i, along(on_surface, random_direction(&seed), log_uniform(&seed, 0.02, 30)));
    }
}

static void expect_each_accuracy(const backend *b, const point_set *set) {
    expect_windings(b, set, INFINITY, 2e-4);
    CHECK(expect_windings(b, set, 0, 0.03) < 0.004);
    CHECK(expect_windings(b, set, 6, 0.002) < 2e-4);
}

static void samples_before_and_after_a_refit(void) {
    const int kinds[] = {SAMPLE_MESH, SAMPLE_INSTANCES, SAMPLE_MESH_LIST, SAMPLE_NESTED};
    point_set before, after;
    for (size_t i = 0; i < COUNT(kinds); i++) {
        check_context("sample %d", kinds[i]);
        geometry *g = geometry_sample(kinds[i], 300, 1), *deformed = geometry_sample(kinds[i], 300, 2);
        scatter_points(&before, g, 1);
        scatter_points(&after, deformed, 2);
        for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
            if (is_left_out(&b)) continue;
            expect_each_accuracy(&b, &before);
            backend_refit(&b, deformed);
            expect_windings(&b, &after, 0, 0.03);
        }
        geometry_free(g);
        geometry_free(deformed);
    }
}

static void moving_instances_and_split_triangles(void) {
    geometry *geoms[] = {geometry_instanced(), geometry_of(mesh_to_split())};
    rng r = 1;
    geometry_add_mesh(geoms[0], mesh_ball(3, 0.2));
    geometry_add_mesh(geoms[0], mesh_hills(6));
    for (unsigned i = 0; i < 6; i++) {
        affine frames[2];
        for (size_t k = 0; k < COUNT(frames); k++)
            frames[k] = random_rotation(&r, xyz(1, 1 + i % 3, 1), random_point(&r, 9));
        geometry_add_moving_instance(geoms[0], i % 2, frames, i < 4 ? 2 : 1, 0);
    }
    point_set set;
    for (size_t i = 0; i < COUNT(geoms); i++) {
        scatter_points(&set, geoms[i], 1);
        for (backend b = backends(geoms[i], EACH_LAYOUT); backend_next(&b);) expect_windings(&b, &set, 4, 0.005);
        geometry_free(geoms[i]);
    }
}

/* Points within two steps of a float from vertices, edges and faces. Frees the geometry. */
static void expect_the_right_sides(geometry *g, double tolerance) {
    point_set set;
    memset(&set, 0, sizeof set);
    set.geom = g;
    rng r = 1;
    size_t inside = 0;
    for (size_t i = 0; i < POINTS; i++) {
        float at[3];
        store(at, i % 3 ? geometry_seam_point_at(g, 0, &r) : geometry_random_point(g, &r));
        for (int step = 0; step < 6; step++)
            if (random_below(&r, 3) && at[step % 3] != 0)
                at[step % 3] = nextafterf(at[step % 3], random_below(&r, 2) ? INFINITY : -INFINITY);
        set_point(&set, i, load(at));
        inside += fabs(set.answers[i]) > 0.5;
    }
    CHECK(inside > POINTS / 10 && inside < POINTS * 9 / 10);
    for (backend b = backends_of_quality(g, TBVH_QUALITY_HIGH); backend_next(&b);)
        if (!is_left_out(&b)) expect_windings(&b, &set, 0, tolerance);
    geometry_free(g);
}

/* A closed mesh is counted exactly. As two open halves, or without the triangles that seal it and have no area, it
 * takes the solid angles, which must get the sides right too. */
static void closed_meshes_from_however_near(void) {
    rng r = 1;
    const affine transforms[] = {scaled(1),
                                 scaled(1e-9),
                                 scaled(1e9),
                                 moved(1e5, 0, -1e4),
                                 random_rotation(&r, xyz(3, 3, 3), xyz(100, 7, 0.3)),
                                 random_rotation(&r, xyz(-1, 0.02, 5), xyz(1, 2, 3))};
    for (size_t i = 0; i < COUNT(transforms); i++) {
        for (int form = 0; form < 4; form++) {
            check_context("transform %zu, form %d", i, form);
            const bool is_sealed = form == 3;
            mesh whole = is_sealed ? mesh_sealed_ball(3) : mesh_ball(3, 0.2), halves[2] = {mesh_empty(), mesh_empty()};
            if (form == 0 || is_sealed) {
                expect_the_right_sides(geometry_of(mesh_under(whole, transforms[i])), is_sealed ? 0.03 : 1e-4);
                continue;
            }
            for (size_t triangle = 0; triangle < whole.count; triangle++) {
                vec corners[3];
                mesh_corners(&whole, triangle, corners);
                mesh_add(&halves[triangle % (size_t)form], corners[0], corners[1], corners[2]);
            }
            geometry *g = geometry_instanced();
            for (int half = 0; half < form; half++)
                geometry_add_instance(g, geometry_add_mesh(g, halves[half]), transforms[i], 0);
            expect_the_right_sides(g, form == 1 ? 1e-4 : 0.03);
            mesh_free(&whole);
        }
    }
}

/* The rays from these points run through vertices, along edges and within faces. The inner cube overlaps the outer. */
static void points_on_a_lattice(void) {
    mesh cubes = mesh_cube(4);
    mesh_absorb(&cubes, mesh_under(mesh_cube(2), stretched(xyz(0.5, 0.5, 0.5), xyz(1, 1, 3))));
    geometry *g = geometry_of(cubes);
    point_set set;
    memset(&set, 0, sizeof set);
    set.geom = g;
    rng r = 1;
    for (size_t i = 0; i < POINTS; i++) {
        const vec at = random_point(&r, 5.4);
        set_point(&set, i, xyz(round(at.x), round(at.y), round(at.z) + 0.5));
    }
    for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); backend_next(&b);)
        if (!is_left_out(&b)) expect_windings(&b, &set, 0, 1e-9);
    geometry_free(g);
}

/* The two shifts together are no float. The cube's face ends up 0.003 beyond a float, and the next is 0.0078 on. */
static void nested_transforms_are_not_rounded_together(void) {
    geometry *g = geometry_instanced();
    geometry_add_instance(g, geometry_add_mesh(g, mesh_cube(1)), moved(0.003, 0, 0), 0);
    const unsigned inner = geometry_make_scene(g);
    geometry_add_instance(g, inner, moved(1e5, 0, 0), 0);
    const float points[] = {99996, 0, 1, 99996.0078f, 0, 1, 100004, 0, 1};
    for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
        float windings[3];
        CHECK(tbvh_winding_number_batch(b.trees.root, points, 3, windings, NULL) == TBVH_OK);
        CHECK(windings[0] == 0 && windings[1] == 1 && windings[2] == 1);
    }
    geometry_free(g);
}

static tbvh_bvh *tree_of(mesh m, const tbvh_options *options) {
    const tbvh_mesh view = mesh_view(&m);
    tbvh_bvh *bvh;
    REQUIRE(tbvh_build(&view, options, &bvh) == TBVH_OK);
    mesh_free(&m);
    return bvh;
}

/* Each of a cube's twelve triangles covers a twelfth of the directions from its centre. */
static void no_hole_passes_for_closed(void) {
    const float center[3] = {0, 0, 0};
    for (unsigned kept = 0; kept < 1u << 12; kept++) {
        mesh m = mesh_cube(1);
        for (size_t i = 0; i < m.count; i++)
            if (!(kept >> i & 1)) m.floats[9 * i] = NAN;
        tbvh_bvh *bvh = tree_of(m, NULL);
        tbvh_query query = query_on_threads(0);
        query.winding_accuracy = INFINITY;
        float winding;
        CHECK(tbvh_winding_number(bvh, center, &winding, &query) == TBVH_OK);
        CHECKF(fabs(winding - __builtin_popcount(kept) / 12.0) < 1e-5, "triangles %x give %.7f", kept, winding);
        tbvh_free(bvh);
    }
}

static void threads_change_nothing(void) {
    enum { MANY = 5000 };
    float *points = NEW(float, 3 * (size_t)MANY), *windings = NEW(float, 2 * (size_t)MANY);
    rng r = 1;
    for (size_t i = 0; i < MANY; i++) store(points + 3 * i, random_point(&r, 80));
    for (size_t i = 0; i < 2; i++) {
        tbvh_options options = options_for(0, 0);
        const tbvh_query query = query_on_threads(options.threads = i ? 3 : 1);
        tbvh_bvh *bvh = tree_of(mesh_hills(80), &options);
        CHECK(tbvh_winding_number_batch(bvh, points, MANY, windings + i * MANY, &query) == TBVH_OK);
        tbvh_free(bvh);
    }
    CHECK(windings[0] != 0 && same_bytes(windings, windings + MANY, MANY * sizeof *windings));
    free(points);
    free(windings);
}

static bool accept_all(void *user, const tbvh_ray *ray, size_t index, const tbvh_hit *candidate) {
    (void)user, (void)ray, (void)index, (void)candidate;
    return true;
}

static void bad_input(void) {
    tbvh_bvh *bvh = tree_of(mesh_cube(1), NULL);
    const float points[] = {0, NAN, 0, 0, 0, 0, INFINITY, 0, 0, 3e38f, -3e38f, 0};
    float windings[4];
    CHECK_TRAPPING(tbvh_winding_number_batch(bvh, points, 4, windings, NULL) == TBVH_ERROR_VALUE);
    CHECK(isnan(windings[0]) && windings[1] == 1 && isnan(windings[2]) && windings[3] == 0);
    const tbvh_sphere spheres[] = {{{0, 0, 0}, -1}, {{0, 0, 0}, NAN}, {{0, 0, 0}, 1}, {{9, 0, 0}, 1}};
    tbvh_point found[4];
    CHECK(tbvh_signed_distance_batch(bvh, spheres, 4, found, NULL) == TBVH_ERROR_VALUE);
    CHECK(isnan(found[0].distance) && isnan(found[1].distance) && found[2].distance == -1 && found[3].distance == 1);
    CHECK(tbvh_winding_number_batch(bvh, NULL, 0, NULL, NULL) == TBVH_OK);
    CHECK(tbvh_winding_number(NULL, points, windings, NULL) == TBVH_ERROR_ARGUMENT);
    CHECK(tbvh_winding_number(bvh, NULL, windings, NULL) == TBVH_ERROR_ARGUMENT);
    CHECK(tbvh_signed_distance(bvh, spheres, NULL, NULL) == TBVH_ERROR_ARGUMENT);
    const tbvh_hit skip = {0, 0, 0, 0, TBVH_NONE};
    for (int i = 0; i < 5; i++) {
        const float accuracies[] = {0.5f, -2, NAN, 0, 0};
        tbvh_query query = query_on_threads(0);
        query.winding_accuracy = accuracies[i];
        query.filter = i == 3 ? accept_all : NULL;
        query.skips = i == 4 ? &skip : NULL;
        CHECK(tbvh_winding_number(bvh, points + 3, windings, &query) ==
              (i < 3 ? TBVH_ERROR_ARGUMENT : TBVH_ERROR_UNSUPPORTED));
    }
    tbvh_free(bvh);
}

static void other_kinds_are_refused_unless_masked(void) {
    const int kinds[] = {SAMPLE_SHAPES, SAMPLE_MIXED, SAMPLE_DEFORMING, SAMPLE_CURVES, SAMPLE_COMBINED};
    const float center[3] = {0, 0, 0};
    for (size_t i = 0; i < COUNT(kinds); i++) {
        geometry *g = geometry_sample(kinds[i], 100, 1);
        tree_set set;
        REQUIRE(tree_set_build(&set, g, options_for(0, 0)) == TBVH_OK);
        tbvh_bvh *cube = tree_of(mesh_cube(1), NULL), *scene;
        const tbvh_instance instances[] = {instance_with(set.root, scaled(1), 1), instance_with(cube, scaled(1), 2)};
        REQUIRE(tbvh_build_scene(instances, NULL, 2, NULL, &scene) == TBVH_OK);
        tbvh_query query = query_on_threads(0);
        query.mask = 2;
        float winding;
        size_t size;
        CHECK(tbvh_winding_number(set.root, center, &winding, NULL) == TBVH_ERROR_UNSUPPORTED);
        CHECK(tbvh_winding_number(scene, center, &winding, NULL) == TBVH_ERROR_UNSUPPORTED);
        CHECK(tbvh_winding_number(scene, center, &winding, &query) == TBVH_OK && winding == 1);
        CHECK(tbvh_export_winding(scene, NULL, 0, &size) == TBVH_ERROR_UNSUPPORTED && size == 0);
        tbvh_free(scene);
        tbvh_free(cube);
        tree_set_free(&set);
        geometry_free(g);
    }
}

static void data_comes_on_request_and_survives_failures(void) {
    geometry *g = geometry_sample(SAMPLE_NESTED, 100, 1);
    for (int layout = 0; layout < 2; layout++) {
        counted_heap heap;
        tbvh_options options = options_for(layout, 0);
        options.allocator = counted_heap_open(&heap);
        tbvh_status status = TBVH_ERROR_MEMORY;
        for (size_t failing = 1; status != TBVH_OK; failing++) {
            tree_set set;
            REQUIRE(tree_set_build(&set, g, options) == TBVH_OK);
            const size_t built = heap.bytes;
            heap.failing_call = heap.calls + failing;
            size_t size, again;
            status = tbvh_export_winding(set.root, NULL, 0, &size);
            heap.failing_call = 0;
            REQUIRE(status == TBVH_OK ? failing > 5 : status == TBVH_ERROR_MEMORY);
            CHECK(tbvh_export_winding(set.root, NULL, 0, &size) == TBVH_OK && heap.bytes > built);
            char *data = NEW(char, size);
            CHECK(tbvh_export_winding(set.root, data, size - 1, &again) == TBVH_OK && again == size && data[0] == 0);
            CHECK(tbvh_export_winding(set.root, data, size, &again) == TBVH_OK && data[0] != 0);
            free(data);
            tree_set_free(&set);
            CHECK(counted_heap_is_clean(&heap));
        }
    }
    geometry_free(g);
}

int main(void) {
    RUN(samples_before_and_after_a_refit);
    RUN(moving_instances_and_split_triangles);
    RUN(closed_meshes_from_however_near);
    RUN(points_on_a_lattice);
    RUN(nested_transforms_are_not_rounded_together);
    RUN(no_hole_passes_for_closed);
    RUN(threads_change_nothing);
    RUN(bad_input);
    RUN(other_kinds_are_refused_unless_masked);
    RUN(data_comes_on_request_and_survives_failures);
    return check_summary();
}
