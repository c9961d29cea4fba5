/* Sweeps of spheres and capsules against brute force, and their rules one by one. sliding_test.c has more. */
#define _GNU_SOURCE 1
#include "tests/kit/backends.h"
#include "tests/kit/callbacks.h"
#include "tests/kit/check.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/oracle.h"
#include "tests/kit/oracle_sweeps.h"
#include "tests/kit/parts.h"
#include "tests/kit/placement.h"
#include "tests/kit/trapping.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const float ALPHAS[ALPHA_COUNT] = {2, 0, 2, 2, 0, 2, 2, 2, 0, 2, 2, 2, 2, 0, 2, 2};

static bool cut_out(void *sweep, const tbvh_ray *ray, size_t index, const tbvh_hit *hit) {
    const float *origin = ((const tbvh_sweep *)sweep)[index].origin;
    return cut_out_accepts(ALPHAS[alpha_index(hit->prim, hit->instance)], origin, ray, hit);
}

/* It passes near a random primitive, and often starts in overlap. `scale` is that of the geometry. */
static tbvh_sweep random_sweep(const geometry *g, float time, double scale, rng *r) {
    const double radius = random_below(r, 8) ? scale * log_uniform(r, 1e-3, 2) : 0;
    const vec axis = random_point(r, random_below(r, 2) ? scale * log_uniform(r, 1e-2, 3) : 0);
    const vec near = geometry_random_point_at(g, time, r), target = add(near, random_point(r, 1.5 * radius));
    const vec way = random_below(r, 4) ? random_direction(r) : on_axis((unsigned)random_below(r, 3), 1);
    const double distance = scale * log_uniform(r, 0.1, 30), speed = scale * log_uniform(r, 0.1, 1000);
    const double tmax = random_below(r, 4) ? uniform(r, 0, 2) * distance / speed : INFINITY;
    return sweep_of(along(target, way, -distance), axis, radius, mul(way, speed), tmax);
}

/* All layouts and qualities must give the same t and depth, though they may break ties differently. */
static void check_sweeps(const geometry *g, size_t count, double scale, const geometry *built_from) {
    tree_set trees[LAYOUTS * QUALITIES];
    for (int i = 0; i < LAYOUTS * QUALITIES; i++) {
        tbvh_options options = options_for(i % LAYOUTS, i / LAYOUTS);
        if (i == LAYOUTS) options.isa = TBVH_ISA_PORTABLE;
        REQUIRE(tree_set_build(&trees[i], built_from, options) == TBVH_OK);
        if (built_from != g) REQUIRE(tree_set_refit(&trees[i], g) == TBVH_OK);
    }
    size_t on_the_way = 0, at_the_start = 0;
    rng r = 1;
    count *= number_from_environment("TIMES", 1);
    for (size_t i = 0; i < count; i++) {
        viewpoint v = {{i % 3 ? 0u : 2u, TBVH_CULL_NONE, i % 7 ? NULL : ALPHAS}, (float)(i % 11) / 10, NULL};
        tbvh_sweep sweep = random_sweep(g, v.time, scale, &r);
        tbvh_query query = query_on_threads(0);
        query.mask = v.visible.mask;
        query.time = v.time;
        query.filter = v.visible.alphas ? cut_out : NULL;
        query.user = &sweep;
        tbvh_contact contact, other;
        CHECK(tbvh_first_contact(trees[0].root, &sweep, &contact, &query) == TBVH_OK);
        const tbvh_hit skip = {0, 0, 0, contact.prim, contact.instance};
        if (i % 5 == 4) query.skips = v.skip = &skip;
        for (int k = 0; k < LAYOUTS * QUALITIES; k++) {
            CHECK(tbvh_first_contact(trees[k].root, &sweep, k ? &other : &contact, &query) == TBVH_OK);
            if (!k || !memcmp((void *)&other, (void *)&contact, sizeof other)) continue;
            const double margin = ROUNDING * (length(load(sweep.origin)) + length(load(contact.position)) + scale);
            CHECKF((other.t == contact.t || fabsf(other.t - contact.t) * length(load(sweep.dir)) <= margin) &&
                       fabsf(other.depth - contact.depth) <= margin,
                   "sweep %zu, tree %d", i, k);
            if (k % LAYOUTS == (int)(i % LAYOUTS)) oracle_check_contact(g, &sweep, v, &other);
        }
        oracle_check_contact(g, &sweep, v, &contact);
        if (contact.prim != TBVH_NONE) ++*(contact.t > 0 ? &on_the_way : &at_the_start);
    }
    CHECKF(on_the_way > count / 8 && at_the_start > count / 50 && on_the_way + at_the_start < count,
           "%zu and %zu of %zu", on_the_way, at_the_start, count);
    for (int i = 0; i < LAYOUTS * QUALITIES; i++) tree_set_free(&trees[i]);
}

static void sweeps_in_each_sample(void) {
    const int kinds[] = {SAMPLE_MESH,      SAMPLE_INSTANCES, SAMPLE_MESH_LIST,
                         SAMPLE_DEFORMING, SAMPLE_NESTED,    SAMPLE_MOVING_INSTANCES};
    for (size_t i = 0; i < COUNT(kinds); i++) {
        check_context("sample %d", kinds[i]);
        geometry *g = geometry_sample(kinds[i], 200, 1), *other = geometry_sample(kinds[i], 200, 2);
        check_sweeps(g, 250, 1, g);
        check_sweeps(g, 100, 1, other);
        geometry_free(g);
        geometry_free(other);
    }
}

static void sweeps_on_split_slivers(void) {
    geometry *g = geometry_of(mesh_to_split());
    check_sweeps(g, 150, 1, g);
    geometry_free(g);
}

/* The cube has ties, and edges that are parallel to the sweep. It is sheared, mirrored and unevenly scaled. */
static void sweeps_at_any_scale_and_place(void) {
    const double scales[] = {1, 1e-9, 1e9, 1e-20, 1e20, 1}, offsets[] = {0, 0, 0, 0, 0, 1e4};
    for (size_t i = 0; i < 2 * COUNT(scales); i++) {
        const double scale = scales[i / 2], offset = offsets[i / 2];
        check_context("scale %g, offset %g, instanced %zu", scale, offset, i % 2);
        const affine transform =
            affine_of(xyz(scale, 0, 0), xyz(scale * 2, scale, 0), xyz(0, 0, -scale / 3), xyz(offset, -offset, offset));
        mesh m = mesh_cube(2);
        mesh_absorb(&m, mesh_soup(40, i));
        geometry *g = i % 2 ? geometry_instanced() : geometry_of(mesh_under(m, transform));
        if (i % 2) geometry_add_instance(g, geometry_add_mesh(g, m), transform, 0);
        check_sweeps(g, 250, scale, g);
        geometry_free(g);
    }
}

/* Small triangles share their leaves with vast ones, and lie far from 0 or are brought back from there by an instance.
 */
static void sweeps_among_vast_and_distant_triangles(void) {
    const viewpoint in_full = viewpoint_of(EVERYTHING, ALL_ALIKE, 0);
    for (rng seed = 0; seed < 12 * number_from_environment("TIMES", 1); seed++) {
        rng r = seed;
        check_context("seed %u", (unsigned)seed);
        const vec place = on_axis((unsigned)random_below(&r, 3), seed % 3 ? 8192 : 0), up = unit(xyz(-2, -1, 4));
        const affine slope =
            affine_of(xyz(1, 0, 0.5), xyz(0, 1, 0.25), xyz(0, 0, 1), xyz(0, 0, 0)); /* which is exact */
        const double half = ldexp(1, 17 + (int)random_below(&r, 5));
        mesh m = mesh_soup(30, seed);
        mesh_add(&m, apply(&slope, xyz(-half, -half, 0)), apply(&slope, xyz(half, -half, 0)),
                 apply(&slope, xyz(0, half, 0)));
        mesh_absorb(&m, mesh_under(mesh_stack(1), moved(1e6, 0, 0)));
        m = mesh_under(m, moved(place.x, place.y, place.z));
        const vec shift = mul(place, seed % 4 == 1 ? -1 : 0);
        geometry *g = seed % 2 ? geometry_instanced() : geometry_of(m);
        if (seed % 2) geometry_add_instance(g, geometry_add_mesh(g, m), moved(shift.x, shift.y, shift.z), 0);
        for (backend b = backends(g, ON_THE_CPU); backend_next(&b);)
            for (int i = 0; i < 25; i++) {
                const vec target = add(add(place, shift), random_point(&r, 4)), way = random_direction(&r);
                const double distance = log_uniform(&r, 0.1, 1e4), radius = i % 5 ? log_uniform(&r, 1e-3, 1) : 0;
                const tbvh_sweep sweep = sweep_of(along(target, way, -distance), random_point(&r, i % 3 ? 0 : 1),
                                                  radius, mul(way, distance + 8), 2);
                tbvh_contact contact;
                CHECK(tbvh_first_contact(b.trees.root, &sweep, &contact, NULL) == TBVH_OK);
                oracle_check_contact(g, &sweep, in_full, &contact);

                /* The oracle allows a vast triangle much rounding, but this one has none. */
                const vec start = sub(load(sweep.origin), add(place, shift));
                const vec side = mul(up, copysign(1, dot(start, up)));
                const double room = dot(start, side) + fmin(dot(load(sweep.axis), side), 0) - sweep.radius;
                const double grain = FLT_EPSILON * (length(load(sweep.origin)) + distance + 16);
                CHECK(room < 0 || -contact.t * dot(load(sweep.dir), side) <= room + grain);
            }
        geometry_free(g);
    }
}

/* Rounding is worst for a small body that closes in on a long edge at a shallow angle. */
static void sweeps_nearly_along_edges(void) {
    const viewpoint in_full = viewpoint_of(EVERYTHING, ALL_ALIKE, 0);
    geometry *g = geometry_of(mesh_soup(3, 1));
    for (backend b = backends(g, ON_THE_CPU); backend_next(&b);) {
        rng r = 1;
        for (size_t i = 0; i < 300 * number_from_environment("TIMES", 1); i++) {
            vec corners[3];
            mesh_corners(&g->objects[0].triangles, i / 3 % 3, corners);
            const vec edge = sub(corners[(i + 1) % 3], corners[i % 3]);
            const vec target = along(corners[i % 3], edge, uniform(&r, 0, 1));
            const vec dir = add(edge, random_point(&r, length(edge) * log_uniform(&r, 1e-6, 0.1)));
            const double radius = length(edge) * log_uniform(&r, 1e-8, 0.1);
            const tbvh_sweep sweep = sweep_of(sub(target, dir), mul(edge, i % 7 ? 0 : 0.1), radius, dir, 2);
            tbvh_contact contact;
            CHECK(tbvh_first_contact(b.trees.root, &sweep, &contact, NULL) == TBVH_OK && contact.t < 1.5f);
            oracle_check_contact(g, &sweep, in_full, &contact);
        }
    }
    geometry_free(g);
}

/* The triangle is (0,0,1), (1,0,1), (0,1,1). */
static void each_rule_has_its_answer(void) {
    const float inf = INFINITY;
    const struct {
        tbvh_sweep sweep;
        bool stops;
        float t, depth, normal[3], u, v;
    } cases[] = {
        /* The face from both sides, an edge and a vertex; a sweep that ends at the contact, and one before it. */
        {{{0.25f, 0.5f, 4}, 1, {0, 0, -4}, inf, {0}}, true, 0.5f, 0, {0, 0, 1}, 0.25f, 0.5f},
        {{{0.25f, 0.5f, -4}, 1, {0, 0, 1}, inf, {0}}, true, 4, 0, {0, 0, -1}, 0.25f, 0.5f},
        {{{0.5f, -3, 9}, 5, {0, 0, -1}, inf, {0}}, true, 4, 0, {0, -0.6f, 0.8f}, 0.5f, 0},
        {{{5, 0, 1}, 1, {-1, 0, 0}, inf, {0}}, true, 3, 0, {1, 0, 0}, 1, 0},
        {{{0.25f, 0.5f, 4}, 1, {0, 0, -1}, 2, {0}}, true, 2, 0, {0, 0, 1}, 0.25f, 0.5f},
        {{{0.25f, 0.5f, 4}, 1, {0, 0, -1}, 1.99f, {0}}, false, 1.99f, 0, {0}, 0, 0},
        /* A capsule's far end on the face, and its side on an edge and on a vertex. */
        {{{3.25f, 0.5f, 6}, 1, {0, 0, -1}, inf, {-3, 0, -2}}, true, 2, 0, {0, 0, 1}, 0.25f, 0.5f},
        {{{0.5f, -3, -5}, 1, {0, 1, 0}, inf, {0, 0, 9}}, true, 2, 0, {0, -1, 0}, 0.5f, 0},
        {{{-9, 4, 1}, 1, {0, -1, 0}, inf, {20, 0, 0}}, true, 2, 0, {0, 1, 0}, 0, 1},
        /* In contact: in, along and away. Then a graze. */
        {{{0.25f, 0.5f, 2}, 1, {1, 0, -1e-3f}, 1e-20f, {0}}, true, 0, 0, {0, 0, 1}, 0.25f, 0.5f},
        {{{0.25f, 0.5f, 2}, 1, {1, 0, 0}, 9, {0}}, false, 9, 0, {0}, 0, 0},
        {{{0.25f, 0.5f, 2}, 1, {0, 0, 1}, 9, {0}}, false, 9, 0, {0}, 0, 0},
        {{{-5, 0.5f, 2}, 1, {1, 0, 0}, 9, {0}}, false, 9, 0, {0}, 0, 0},
        /* In overlap: in, along, away and at rest. */
        {{{0.25f, 0.5f, 1.25f}, 1, {1, 0, -1}, 9, {0}}, true, 0, 0.75f, {0, 0, 1}, 0.25f, 0.5f},
        {{{0.25f, 0.5f, 1.25f}, 1, {1, 0, 0}, 9, {0}}, false, 9, 0.75f, {0, 0, 1}, 0.25f, 0.5f},
        {{{0.25f, 0.5f, 0.75f}, 1, {0, 0, -1}, 9, {0}}, false, 9, 0.75f, {0, 0, -1}, 0.25f, 0.5f},
        {{{0.25f, 0.5f, 1.25f}, 1, {0, 0, 0}, 9, {0}}, false, 9, 0.75f, {0, 0, 1}, 0.25f, 0.5f},
        /* A core on the triangle leaves by the front, and one that pierces it by the shorter way. */
        {{{0.25f, 0.5f, 1}, 1, {0, 0, -1}, 9, {0}}, true, 0, 1, {0, 0, 1}, 0.25f, 0.5f},
        {{{0.25f, 0.5f, 1}, 1, {0, 0, 1}, 9, {0}}, false, 9, 1, {0, 0, 1}, 0.25f, 0.5f},
        {{{0.25f, 0.5f, -3}, 1, {1, 0, 0}, 9, {0, 0, 5}}, true, 0, 2, {0, 0, -1}, 0.25f, 0.5f},
        {{{0.25f, 0.5f, -3}, 1, {0, 0, -1}, 9, {0, 0, 5}}, false, 9, 2, {0, 0, -1}, 0.25f, 0.5f},
    };
    geometry *g = geometry_of(mesh_stack(1));
    for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);)
        for (size_t i = 0; i < COUNT(cases); i++) {
            check_context("case %zu", i);
            tbvh_contact c;
            CHECK_TRAPPING(tbvh_first_contact(b.trees.root, &cases[i].sweep, &c, NULL) == TBVH_OK);
            CHECK(c.prim == (cases[i].stops ? 0 : TBVH_NONE) && c.instance == TBVH_NONE);
            CHECKF(fabsf(c.t - cases[i].t) <= ROUNDING * c.t && c.depth == cases[i].depth, "%g, %g", c.t, c.depth);
            CHECK(length(sub(load(c.normal), load(cases[i].normal))) <= ROUNDING);
            CHECK(fabsf(c.u - cases[i].u) <= ROUNDING && fabsf(c.v - cases[i].v) <= ROUNDING);
        }
    geometry_free(g);
}

/* The triangle shrinks to a segment of the x axis, and opens again. */
static void a_moving_triangle_stops_bodies_while_it_has_no_area(void) {
    part p = part_of_mesh(mesh_stack(1), 0);
    part_add_key_frame(&p, stretched(xyz(1, -1, 1), xyz(0, 0, 0)), 0);
    geometry *g = geometry_of_part(p);
    const tbvh_sweep sweep = {{0.5f, 0, 4}, 1, {0, 0, -1}, 9, {0}};
    tbvh_query query = query_on_threads(0);
    query.time = 0.5f;
    for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
        tbvh_contact c;
        CHECK(tbvh_first_contact(b.trees.root, &sweep, &c, &query) == TBVH_OK);
        CHECK(c.prim == 0 && fabsf(c.t - 2) <= ROUNDING && c.normal[2] == 1);
    }
    geometry_free(g);
}

static void batches_match_single_sweeps(void) {
    enum { SWEEPS = 4500, BAD = 3000 };
    static tbvh_sweep sweeps[SWEEPS];
    static tbvh_contact contacts[SWEEPS];
    static float times[SWEEPS];
    static uint32_t masks[SWEEPS];
    geometry *g = geometry_sample(SAMPLE_MOVING_INSTANCES, 50, 1);
    tree_set trees;
    REQUIRE(tree_set_build(&trees, g, options_for(0, 0)) == TBVH_OK);
    rng r = 1;
    for (size_t i = 0; i < SWEEPS; i++) {
        times[i] = (float)uniform(&r, 0, 1);
        masks[i] = (uint32_t)i % 4;
        sweeps[i] = random_sweep(g, times[i], 1, &r);
    }
    sweeps[BAD].radius = -1;
    tbvh_query query = query_on_threads(2);
    query.times = times;
    query.masks = masks;
    query.filter = cut_out;
    query.user = sweeps;
    CHECK_TRAPPING(tbvh_first_contact_batch(trees.root, sweeps, SWEEPS, contacts, &query) == TBVH_ERROR_VALUE);
    for (size_t i = 0; i < SWEEPS; i++) {
        tbvh_contact single;
        query.times = times + i;
        query.masks = masks + i;
        query.user = sweeps + i;
        CHECK(tbvh_first_contact(trees.root, sweeps + i, &single, &query) == (i == BAD ? TBVH_ERROR_VALUE : TBVH_OK));
        CHECK(!memcmp((void *)&single, (void *)&contacts[i], sizeof single));
    }
    tree_set_free(&trees);
    geometry_free(g);
}

static void bad_input_and_other_kinds_are_refused(void) {
    geometry *g = geometry_instanced();
    geometry_add_instance(g, geometry_add_mesh(g, mesh_stack(1)), scaled(1), 1);
    geometry_add_instance(g, geometry_add_spheres(g, 3, 1), scaled(1), 2);
    geometry_add_instance(g, geometry_add_part(g, part_of_hair(2, 2, 0.1, 1)), scaled(1), 4);
    geometry_add_instance(g, geometry_add_mesh(g, mesh_empty()), scaled(1), 1);
    tree_set trees;
    REQUIRE(tree_set_build(&trees, g, options_for(0, 0)) == TBVH_OK);
    const tbvh_sweep good = {{0.25f, 0.25f, 3}, 1, {0, 0, -1}, 9, {0, 0, 1}};
    tbvh_query query = query_on_threads(0);
    tbvh_contact c;
    for (query.mask = 0; query.mask < 8; query.mask++) {
        const tbvh_status expected = query.mask == 1 ? TBVH_OK : TBVH_ERROR_UNSUPPORTED;
        CHECK(tbvh_first_contact(trees.root, &good, &c, &query) == expected && (c.t == 1) == (query.mask == 1));
        CHECK(tbvh_first_contact_batch(trees.root, &good, 1, &c, &query) == expected);
    }
    CHECK(tbvh_first_contact(trees.objects[1], &good, &c, NULL) == TBVH_ERROR_UNSUPPORTED);
    CHECK(tbvh_first_contact(trees.objects[2], &good, &c, NULL) == TBVH_ERROR_UNSUPPORTED);
    CHECK(tbvh_first_contact(trees.objects[3], &good, &c, NULL) == TBVH_OK && c.prim == TBVH_NONE);

    const tbvh_bvh *triangle = trees.objects[0];
    const float values[] = {NAN, -INFINITY, INFINITY, -1, FLT_MAX, -FLT_MAX, 1e-44f};
    for (size_t i = 0; i < COUNT(values) * sizeof good / sizeof(float); i++) {
        tbvh_sweep odd = good;
        memcpy((char *)&odd + i / COUNT(values) * sizeof(float), &values[i % COUNT(values)], sizeof(float));
        const bool is_bad =
            (!isfinite(values[i % COUNT(values)]) && odd.tmax != INFINITY) || odd.radius < 0 || odd.tmax < 0;
        CHECKF(tbvh_first_contact(triangle, &odd, &c, NULL) == (is_bad ? TBVH_ERROR_VALUE : TBVH_OK), "%zu", i);
        CHECK(is_bad ? c.prim == TBVH_NONE : c.t >= 0 && isfinite(length(load(c.normal)) + c.depth + c.u + c.v));
    }
    CHECK(tbvh_first_contact(NULL, &good, &c, NULL) == TBVH_ERROR_ARGUMENT);
    CHECK(tbvh_first_contact(triangle, NULL, &c, NULL) == TBVH_ERROR_ARGUMENT);
    CHECK(tbvh_first_contact(triangle, &good, NULL, NULL) == TBVH_ERROR_ARGUMENT);
    CHECK(tbvh_first_contact_batch(triangle, NULL, 1, &c, NULL) == TBVH_ERROR_ARGUMENT);
    CHECK(tbvh_first_contact_batch(triangle, NULL, 0, NULL, NULL) == TBVH_OK);
    tree_set_free(&trees);
    geometry_free(g);
}

int main(void) {
    RUN(sweeps_in_each_sample);
    RUN(sweeps_on_split_slivers);
    RUN(sweeps_at_any_scale_and_place);
    RUN(sweeps_among_vast_and_distant_triangles);
    RUN(sweeps_nearly_along_edges);
    RUN(each_rule_has_its_answer);
    RUN(a_moving_triangle_stops_bodies_while_it_has_no_area);
    RUN(batches_match_single_sweeps);
    RUN(bad_input_and_other_kinds_are_refused);
    return check_summary();
}
