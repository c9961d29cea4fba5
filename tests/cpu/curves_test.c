/* Round curves and spheres, against the oracle of oracle_curves.c. combinations_test.c has the other queries. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/expect.h"

#include "tests/kit/geometry.h"
#include "tests/kit/oracle.h"
#include "tests/kit/parts.h"
#include "tests/kit/placement.h"
#include "tests/kit/queries.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const tbvh_sphere SEGMENTS[][2] = {
    {{{0, 0, 0}, 1}, {{0, 0, 4}, 1}},              /* a cylinder */
    {{{-2, 1, 3}, 1.5f}, {{3, -1, -1}, 0.2f}},     /* a cone */
    {{{0, 3, 0}, 0}, {{0, -2, 0}, 3}},             /* from a point */
    {{{0, 0, 0}, 3}, {{1, 0.5f, 0}, 1}},           /* the end is swallowed */
    {{{0, 0, 1}, 0.5f}, {{0, 0, 0}, 2}},           /* the start is */
    {{{0, 0, 0}, 3}, {{2, 0, 0}, 1}},              /* and just touches from inside */
    {{{0, 0, 0}, 3}, {{2.001f, 0, 0}, 1}},         /* and just sticks out */
    {{{1, 2, 3}, 1}, {{1, 2, 3}, 1}},              /* no length */
    {{{1, 2, 3}, 1}, {{1, 2, 3}, 2}},              /* nor here */
    {{{1, 2, 3}, 2}, {{1.0001f, 2, 3.0001f}, 2}},  /* hardly any */
    {{{-4, -4, -4}, 0.004f}, {{4, 4, 4}, 0.001f}}, /* a hair */
};

static void check_everything(query_set q, backend_scope scope) {
    for (backend b = backends(q.geom, scope); backend_next(&b);) {
        if (object_prims(q.geom->objects) < 10 && b.options.quality != TBVH_QUALITY_DEFAULT) continue;
        b.skip_packets = true;
        check_answers(&b, &q);
        check_all_hits(&b, &q);
        check_surfaces(&b, &q);
    }
    query_set_free(&q);
}

/* The oracle rests on one closed form, so this compares that with the definition. */
static void the_oracle_agrees_with_many_spheres(void) {
    const int steps = 4000;
    rng r = 1;
    for (size_t i = 0; i < 20 * COUNT(SEGMENTS); i++) {
        const tbvh_sphere *ends = SEGMENTS[i / 20];
        geometry *g = geometry_of_part(part_of_strand(ends, 2));
        primitive segment;
        find_primitive(g, g->objects, 0, 0, &segment);
        const vec point = random_point(&r, 4);
        double least = INFINITY;
        for (int k = 0; k <= steps; k++) {
            const double share = (double)k / steps;
            least = fmin(least, length(sub(point, mix(load(ends[0].center), load(ends[1].center), share))) -
                                    (ends[0].radius * (1 - share) + ends[1].radius * share));
        }
        CHECKF(fabs(sphere_nearest_to(&segment, point).distance - least) < 1e-5, "segment %zu", i / 20);
        geometry_free(g);
    }
}

static void hits_on_a_cylinder_stated_outright(void) {
    const struct {
        vec origin, dir;
        tbvh_cull cull;
        double t, u, v; /* v means nothing at a pole */
    } cases[] = {{{0, 3, 1}, {0, -1, 0}, TBVH_CULL_NONE, 2, 0.25, 0.25},
                 {{0, 3, 1}, {0, -1, 0}, TBVH_CULL_BACK, 2, 0.25, 0.25},
                 {{0, 3, 1}, {0, -1, 0}, TBVH_CULL_FRONT, 4, 0.25, 0.75},
                 {{0, 0, 3}, {-2, 0, 0}, TBVH_CULL_NONE, 0.5, 0.75, 0.5},
                 {{0, 0, -3}, {0, 0, 1}, TBVH_CULL_NONE, 2, -1, NAN},
                 {{0, 0, 1}, {0, 0, 1}, TBVH_CULL_NONE, 4, 2, NAN},
                 {{0, 0, 4}, {0, 3, 4}, TBVH_CULL_NONE, 0.2, 1 + 4.0 / 7, 0.25}};
    const visibility fronts = {0, TBVH_CULL_BACK, NULL};
    geometry *g = geometry_of_part(part_of_strand(SEGMENTS[0], 2));
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        for (size_t i = 0; i < COUNT(cases); i++) {
            const tbvh_ray ray = ray_along(cases[i].origin, cases[i].dir);
            const visibility v = {0, cases[i].cull, NULL};
            tbvh_hit hit;
            b.skip_packets = i > 0;
            trace(&b, &ray, 1, v, &hit);
            CHECKF(fabs(hit.t - cases[i].t) < 1e-6 && fabs(hit.u - cases[i].u) < 1e-6 &&
                       !(fabs(hit.v - cases[i].v) > 1e-6),
                   "ray %zu: t = %g, u = %g, v = %g", i, hit.t, hit.u, hit.v);
        }
        expect_miss(&b, ray_along(xyz(0, 0, 2), xyz(1, 2, 3)), fronts);
        expect_miss(&b, ray_along(xyz(1.0001, 0, -3), xyz(0, 0, 1)), EVERYTHING);
    }
    geometry_free(g);
}

/* These make the cone's quadratic lose its leading term, or nearly: along the axis, and along a line of the cone. */
static void add_lengthwise_rays(ray_list *list, const tbvh_sphere ends[2], rng seed) {
    const vec start = load(ends[0].center), axis = sub(load(ends[1].center), start);
    const double growth = (double)ends[1].radius - ends[0].radius, reach = fmaxf(ends[0].radius, ends[1].radius);
    const double slope = length(axis) > fabs(growth) ? growth / sqrt(dot(axis, axis) - growth * growth) : 0;
    const double tilts[] = {0, 1e-7, 1e-4, slope, slope * (1 + 1e-5)};
    for (size_t i = 0; i < 200 && length(axis) > 0; i++) {
        const vec across = unit(cross(axis, random_direction(&seed)));
        const vec dir = mul(unit(along(unit(axis), across, tilts[i % COUNT(tilts)])), i % 2 ? 1 : -1);
        const vec through = along(along(start, axis, 0.5), random_direction(&seed), i % 3 ? reach : 0);
        add_ray(list, ray_along(along(through, dir, i % 7 ? -20 : 0), dir));
    }
}

/* A pointed tip is where the cone's two roots meet. These pass through it into the cone, or out of it. */
static void add_rays_through_start(ray_list *list, const tbvh_sphere ends[2], rng seed) {
    for (size_t i = 0; i < 100; i++) {
        const vec step = add(sub(load(ends[1].center), load(ends[0].center)), random_point(&seed, 1));
        const vec exact = mul(xyz(round(8 * step.x), round(8 * step.y), round(8 * step.z)), i % 2 ? 0.125 : -0.125);
        if (length(exact) > 0)
            add_ray(list, ray_at(along(load(ends[0].center), exact, i % 4 < 2 ? 0.5 : 3), load(ends[0].center)));
    }
}

static void segments_of_every_shape(void) {
    for (size_t i = 0; i < COUNT(SEGMENTS); i++) {
        check_context("segment %zu", i);
        geometry *g = geometry_of_part(part_of_strand(SEGMENTS[i], 2));
        ray_list list = mixed_rays(g, 250, 8, i);
        add_lengthwise_rays(&list, SEGMENTS[i], i);
        add_rays_through_start(&list, SEGMENTS[i], i);
        query_set q = query_set_of_rays(g, list, EVERYTHING);
        query_set_add_points(&q, 40, 8, i);
        check_everything(q, EVERYWHERE);
        geometry_free(g);
    }
}

/* In each case the radius is some tens of times what rounding can move the ray by. */
static void thin_far_tiny_and_huge_hair(void) {
    const struct {
        double radius, reach, scale, offset, speed;
    } cases[] = {{2e-4, 1, 1, 0, 1},   {2e-3, 100, 1, 0, 1}, {0.2, 1e4, 1, 0, 1},   {0.1, 8, 1, 1e4, 1},
                 {0.1, 8, 1e-9, 0, 1}, {0.1, 8, 1e9, 0, 1},  {0.1, 8, 1, 0, 1e-18}, {0.1, 8, 1, 0, 1e18}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        check_context("case %zu", i);
        const double scale = cases[i].scale, reach = cases[i].reach * scale;
        const part hair = part_of_hair(10, 4, cases[i].radius, i);
        geometry *g =
            geometry_of_part(part_under(hair, stretched(xyz(scale, scale, scale), xyz(cases[i].offset, 0, 0))));
        const ray_list list = mixed_rays(g, 250, reach, i);
        for (tbvh_ray *ray = list.rays; ray < list.rays + list.count; ray++) {
            store(ray->dir, mul(load(ray->dir), cases[i].speed));
            ray->tmin = (float)(ray->tmin / cases[i].speed);
            ray->tmax = (float)(ray->tmax / cases[i].speed);
        }
        query_set q = query_set_of_rays(g, list, EVERYTHING);
        query_set_add_points(&q, 30, reach, i);
        check_everything(q, EVERYWHERE);
        geometry_free(g);
    }
}

static void curves_under_uneven_and_mirrored_scales(void) {
    geometry *g = geometry_instanced();
    geometry_add_part(g, part_of_hair(6, 3, 0.6, 1));
    rng r = 1;
    for (int i = 0; i < 4; i++)
        geometry_add_instance(g, 0, random_rotation(&r, xyz(i % 2 ? -1.5 : 1.5, 0.3, 1), xyz(i, 0, 0)), 0);
    const visibility fronts = {0, TBVH_CULL_BACK, NULL};
    check_everything(query_set_of_sample(g, fronts, 250, 0), RARELY_ON_DEVICE);
    geometry_free(g);
}

/* ---- Joints ---- */

enum { JOINTS = 3 };

static const tbvh_sphere STRANDS[][JOINTS + 2] = {
    {{{0, 0, 0}, 1}, {{3, 0, 0}, 1}, {{6, 0, 0}, 1}, {{9, 0, 0}, 1}, {{12, 0, 0}, 1}},             /* straight */
    {{{0, 0, 0}, 1}, {{3, 2, 1}, 0.8f}, {{6, 4, 2}, 0.6f}, {{9, 6, 3}, 0.4f}, {{12, 8, 4}, 0.2f}}, /* one cone */
    {{{0, 0, 0}, 0.5f},
     {{3, 1e-3f, 0}, 0.5f},
     {{6, 0, 1e-5f}, 0.5f},
     {{9, 0.03f, 0}, 0.5f},
     {{12, 0, 0}, 0.5f}},                                                                            /* nearly */
    {{{0, 0, 0}, 0.3f}, {{4, 4, 0}, 1}, {{8, 0, 1}, 0.2f}, {{9, 6, -3}, 0.9f}, {{14, 2, 0}, 0.6f}},  /* a zigzag */
    {{{0, 0, 0}, 0.5f}, {{4, 0, 0}, 0.5f}, {{1, 0, 0}, 0.5f}, {{1, 0, 0}, 0.5f}, {{1, 5, 0}, 0.5f}}, /* folded back */
    {{{0, 0, 0}, 0.5f}, {{4, 0, 0}, 0.3f}, {{4.5f, 0, 0}, 2}, {{5, 0.5f, 0}, 0.3f}, {{9, 2, 0}, 0.5f}}, /* a bead */
};
enum { STRANDS_WITHOUT_OVERLAP = 4 };

/* A direction from the joint to where one of its cones touches its sphere, or to anywhere on that. */
static vec towards_seam(const tbvh_sphere *joint, rng *r) {
    const tbvh_sphere *other = random_below(r, 2) ? joint + 1 : joint - 1;
    const vec axis = sub(load(other->center), load(joint->center)), any = random_direction(r);
    const double sine = ((double)joint->radius - other->radius) / length(axis);
    if (!(fabs(sine) < 1) || random_below(r, 4) == 0) return any;
    return along(mul(unit(axis), sine), unit(cross(axis, any)), sqrt(1 - sine * sine));
}

/* Even rays come from outside and reach a seam at t = 1, on their way in. Odd ones leave through it. */
static void no_ray_slips_through_a_joint(void) {
    for (size_t i = 0; i < 2 * COUNT(STRANDS); i++) {
        check_context("strand %zu, %s", i / 2, i % 2 ? "far from 0" : "near 0");
        const part strand = part_under(part_of_strand(STRANDS[i / 2], JOINTS + 2), moved(i % 2 ? 1000.3 : 0, 0, 0));
        geometry *g = geometry_of_part(strand);
        ray_list list = NO_RAYS;
        rng r = i;
        for (size_t k = 0; k < 900; k++) {
            const tbvh_sphere *joint = &strand.vertices[1 + k % JOINTS];
            const vec normal = towards_seam(joint, &r), seam = along(load(joint->center), normal, joint->radius);
            const vec dir = along(normal, random_direction(&r), k % 4 < 2 ? 0 : 0.7);
            add_ray(&list, ray_at(along(seam, dir, k % 2 ? -joint->radius / 4 : 40), seam));
        }
        tbvh_hit *hits = NEW(tbvh_hit, list.count);
        for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); backend_next(&b);) {
            b.skip_packets = true;
            trace(&b, list.rays, list.count, EVERYTHING, hits);
            for (size_t k = 0; k < list.count; k++)
                CHECKF(k % 2 ? hits[k].prim != TBVH_NONE && hits[k].t > 0.9f : hits[k].t < 1.0001f,
                       "ray %zu ends at %g", k, hits[k].t);
        }
        free(hits);
        free(list.rays);
        geometry_free(g);
    }
}

static void joined_segments_show_only_their_outside(void) {
    for (size_t i = 0; i < COUNT(STRANDS); i++) {
        check_context("strand %zu", i);
        geometry *g = geometry_of_part(part_of_strand(STRANDS[i], JOINTS + 2));
        check_everything(query_set_of_sample(g, EVERYTHING, 250, 20), EVERYWHERE);
        geometry_free(g);
    }
}

/* Only a ray that meets a seam to within rounding may count it twice, and few do. */
static void crossings_of_a_strand_are_odd_from_inside(void) {
    for (size_t i = 0; i < STRANDS_WITHOUT_OVERLAP; i++) {
        check_context("strand %zu", i);
        geometry *g = geometry_of_part(part_of_strand(STRANDS[i], JOINTS + 2));
        const ray_list list = mixed_rays(g, 250, 8, 1);
        rng r = 1;
        for (size_t k = 0; k < list.count; k++) {
            const vec inside = geometry_random_point(g, &r), dir = random_direction(&r);
            list.rays[k] = ray_along(along(inside, dir, k % 2 ? 0 : -30), dir);
        }
        list.rays[0] = ray_at(xyz(-5, 0, 0), xyz(0, 0, 0));
        for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
            size_t count = 0, wrong = 0;
            for (size_t k = 0; k < list.count; k++) {
                CHECK(tbvh_intersect_all(b.trees.root, &list.rays[k], NULL, 0, &count, NULL) == TBVH_OK && count > 0);
                wrong += count % 2 != k % 2;
                if (k == 0) CHECKF(count == 2, "%zu crossings along the strand", count);
            }
            CHECKF(wrong <= 1, "%zu rays count wrongly", wrong);
        }
        free(list.rays);
        geometry_free(g);
    }
}

/* The segments meet at one point but at different vertices, or in the wrong order, or in different entries. */
static void only_consecutive_segments_are_joined(void) {
    const tbvh_sphere doubled[] = {{{0, 0, 0}, 1}, {{3, 0, 0}, 1}, {{3, 0, 0}, 1}, {{6, 0, 0}, 1}};
    part apart = part_of_strand(doubled, 4), backwards = part_of_strand(STRANDS[0], 3);
    const part halves[] = {part_of_strand(doubled, 2), part_of_strand(doubled + 2, 2)};
    apart.indices[1] = 2;
    apart.count = 2;
    backwards.indices[0] = 1;
    backwards.indices[1] = 0;
    geometry *geoms[] = {geometry_of_part(apart), geometry_of_part(backwards), geometry_of_parts(halves, 2)};
    const tbvh_ray ray = ray_along(xyz(-5, 0.3, 0), xyz(1, 0, 0));
    for (size_t i = 0; i < COUNT(geoms); i++) {
        for (backend b = backends(geoms[i], EACH_LAYOUT); backend_next(&b);) {
            size_t count = 0;
            CHECKF(tbvh_intersect_all(b.trees.root, &ray, NULL, 0, &count, NULL) == TBVH_OK && count == 4,
                   "case %zu: %zu", i, count);
        }
        geometry_free(geoms[i]);
    }
}

/* ---- Bad numbers and bad trees ---- */

/* A bad vertex takes both its segments out, and the strand is then closed on either side of the gap. */
static void bad_segments_are_left_out(void) {
    const tbvh_sphere bad[] = {
        {{6, NAN, 0}, 1}, {{6, 0, -INFINITY}, 1}, {{6, 0, 0}, -1}, {{6, 0, 0}, NAN}, {{6, 0, 0}, INFINITY}};
    const tbvh_ray forwards = ray_along(xyz(6, 0, 0), xyz(1, 0, 0)), backwards = ray_along(xyz(6, 0, 0), xyz(-1, 0, 0));
    geometry *whole = geometry_of_part(part_of_strand(STRANDS[0], JOINTS + 2));
    for (size_t i = 0; i < COUNT(bad); i++) {
        check_context("vertex %zu", i);
        geometry *g = geometry_of_part(part_of_strand(STRANDS[0], JOINTS + 2));
        g->objects[0].parts[0].vertices[2] = bad[i];
        for (backend b = backends_of_quality(g, (tbvh_quality)(i % QUALITIES)); backend_next(&b);) {
            b.skip_packets = true;
            for (int round = 0; round < 2; round++) {
                CHECK(stats_of(b.trees.root).left_out == 2);
                expect_hit(&b, forwards, EVERYTHING, 2, 3, TBVH_NONE);
                expect_hit(&b, backwards, EVERYTHING, 2, 0, TBVH_NONE);
                backend_refit(&b, whole);
                expect_hit(&b, forwards, EVERYTHING, 7, 3, TBVH_NONE);
                backend_refit(&b, g);
                backend_reload(&b);
            }
        }
        geometry_free(g);
    }
    geometry_free(whole);
}

static void bad_rays_and_curves_without_width_give_no_hit(void) {
    const tbvh_sphere line[] = {{{0, 0, 9}, 0}, {{4, 0, 9}, 0}};
    const part parts[] = {part_of_strand(SEGMENTS[0], 2), part_of_strand(line, 2), part_of_spheres(line, 2)};
    const tbvh_ray rays[] = {ray_along(xyz(2, -1, 9), xyz(0, 1, 0)),
                             ray_along(xyz(-1, 0, 9), xyz(1, 0, 0)),
                             ray_along(xyz(0, 0, 1), xyz(0, 0, 0)),
                             ray_along(xyz(0, NAN, 1), xyz(1, 0, 0)),
                             ray_along(xyz(0, 0, 1), xyz(1, NAN, 0)),
                             ray_along(xyz(0, 0, 1), xyz(INFINITY, 0, 0)),
                             ray_along(xyz(-INFINITY, 0, 1), xyz(1, 0, 0)),
                             {{0, 0, 1}, NAN, {1, 0, 0}, 9},
                             {{0, 0, 1}, 0, {1, 0, 0}, 1}};
    geometry *g = geometry_of_parts(parts, COUNT(parts));
    for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); backend_next(&b);)
        for (size_t i = 0; i < COUNT(rays); i++) expect_miss(&b, rays[i], EVERYTHING);
    geometry_free(g);
}

static bool crosses_box(const tbvh_ray *ray, const tbvh_sphere ends[2]) {
    double enter = ray->tmin, leave = ray->tmax;
    for (int axis = 0; axis < 3; axis++) {
        const double a = (ends[0].center[axis] - ray->origin[axis]) / ray->dir[axis];
        const double b = (ends[1].center[axis] - ray->origin[axis]) / ray->dir[axis];
        enter = fmax(enter, fmin(a, b));
        leave = fmin(leave, fmax(a, b));
    }
    return enter <= leave;
}

/* A tree of whole segments would test every one whose box the ray crosses before its hit. */
static void long_diagonal_hairs_do_not_ruin_the_tree(void) {
    enum { HAIRS = 1000, RAYS = 60 };
    const part hair = part_of_hair(HAIRS, 1, 1, 1);
    rng r = 1;
    for (size_t i = 0; i < HAIRS; i++) {
        const vec middle = random_point(&r, 4), half = add(xyz(4, 4, 4), random_point(&r, 0.2));
        hair.vertices[2 * i] = sphere_at(sub(middle, half), 0.003);
        hair.vertices[2 * i + 1] = sphere_at(add(middle, half), 0.002);
    }
    geometry *g = geometry_of_part(hair);
    ray_list list = NO_RAYS;
    for (size_t i = 0; i < RAYS; i++) {
        const vec target = geometry_random_point(g, &r);
        add_ray(&list, ray_at(along(target, random_direction(&r), 20), target));
    }
    query_set q = query_set_of_rays(g, list, EVERYTHING);
    query_set_add_points(&q, 10, 8, 1);
    for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
        size_t tested = 0, crossed = 0;
        for (size_t i = 0; i < RAYS; i++) {
            tbvh_ray ray = list.rays[i];
            tbvh_hit hit;
            tbvh_cost cost;
            tbvh_trace_cost(b.trees.root, &ray, &cost);
            tbvh_intersect(b.trees.root, &ray, &hit);
            ray.tmax = hit.t;
            tested += cost.prims;
            for (size_t k = 0; k < HAIRS; k++) crossed += crosses_box(&ray, &hair.vertices[2 * k]);
        }
        CHECKF(2 * tested < crossed, "%zu tests, where whole boxes need %zu", tested, crossed);
        b.skip_packets = true;
        check_answers(&b, &q);
        check_all_hits(&b, &q);
        check_lists(&b);
    }
    query_set_free(&q);
    geometry_free(g);
}

static void the_ring_of_a_straight_joint_counts_once(void) {
    const float points[3][4] = {{0, 0, 0, 0.25f}, {1, 0, 0, 0.25f}, {2, 0, 0, 0.25f}};
    const tbvh_curves wire = {points, 3, 0, NULL, 2, false, 0, NULL, 0};
    const tbvh_ray ray = {{1, 0, -1}, 0, {0, 0, 1}, INFINITY};
    tbvh_bvh *tree;
    tbvh_hit hits[4];
    size_t count;
    REQUIRE(tbvh_build_curves(&wire, 1, NULL, &tree) == TBVH_OK);
    CHECK(tbvh_intersect_all(tree, &ray, hits, COUNT(hits), &count, NULL) == TBVH_OK);
    CHECK(count == 2 && hits[0].t == 0.75f && hits[1].t == 1.25f);
    tbvh_free(tree);
}

static void pieces_follow_the_crowding_and_not_the_bounds(void) {
    enum { HAIRS = 2000 };
    static float points[HAIRS + 1][2][4];
    static uint32_t starts[HAIRS + 1];
    rng r = 1;
    for (uint32_t i = 0; i <= HAIRS; i++) {
        const vec root = i < HAIRS ? random_point(&r, 0.3) : xyz(100, 100, 100);
        for (int end = 0; end < 2; end++) {
            const float point[4] = {(float)root.x + (float)end, (float)root.y + (float)end, (float)root.z + (float)end,
                                    1e-3f};
            memcpy(points[i][end], point, sizeof point);
        }
        starts[i] = 2 * i;
    }
    size_t references[2];
    for (size_t with_stray = 0; with_stray < 2; with_stray++) {
        const tbvh_curves hair = {points, 2 * COUNT(points), 0, starts, HAIRS + with_stray, false, 0, NULL, 0};
        tbvh_bvh *tree;
        REQUIRE(tbvh_build_curves(&hair, 1, NULL, &tree) == TBVH_OK);
        references[with_stray] = stats_of(tree).references;
        tbvh_free(tree);
    }
    CHECKF(references[0] > (size_t)4 * HAIRS && references[1] > references[0] / 2, "%zu and %zu references",
           references[0], references[1]);
}

int main(void) {
    RUN(the_oracle_agrees_with_many_spheres);
    RUN(hits_on_a_cylinder_stated_outright);
    RUN(segments_of_every_shape);
    RUN(thin_far_tiny_and_huge_hair);
    RUN(curves_under_uneven_and_mirrored_scales);
    RUN(no_ray_slips_through_a_joint);
    RUN(joined_segments_show_only_their_outside);
    RUN(crossings_of_a_strand_are_odd_from_inside);
    RUN(the_ring_of_a_straight_joint_counts_once);
    RUN(pieces_follow_the_crowding_and_not_the_bounds);
    RUN(only_consecutive_segments_are_joined);
    RUN(bad_segments_are_left_out);
    RUN(bad_rays_and_curves_without_width_give_no_hit);
    RUN(long_diagonal_hairs_do_not_ruin_the_tree);
    return check_summary();
}
