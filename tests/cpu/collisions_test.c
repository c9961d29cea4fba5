/* Collisions and the distance between two trees, against brute force. */
#define _GNU_SOURCE 1
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/counted_heap.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/oracle_pairs.h"
#include "tests/kit/parts.h"
#include "tests/kit/trapping.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PAIRS = 1 << 16, TREES = LAYOUTS + 2 };

/* Each layout, and the first two again with splits. */
typedef struct model {
    geometry *geom;
    tree_set trees[TREES];
} model;

static model *model_of(geometry *g) {
    model *m = NEW(model, 1);
    m->geom = g;
    for (int i = 0; i < TREES; i++)
        REQUIRE(tree_set_build(&m->trees[i], g, options_for(i % LAYOUTS, i < LAYOUTS ? i % 2 : TBVH_QUALITY_HIGH)) ==
                TBVH_OK);
    return m;
}

static void model_free(model *m) {
    for (int i = 0; i < TREES; i++) tree_set_free(&m->trees[i]);
    geometry_free(m->geom);
    free(m);
}

typedef struct pair_list {
    tbvh_pair pairs[MOST_PAIRS];
    size_t count;
} pair_list;

static pair_list must, may, found;

static void append(pair_list *list, tbvh_pair pair) {
    REQUIRE(list->count < MOST_PAIRS);
    list->pairs[list->count++] = pair;
}

/* The oracle's lists are sorted and have no repeats, so being a part of one proves the same of `part`. */
static bool is_part_of(const pair_list *part, const pair_list *whole) {
    size_t matched = 0;
    for (size_t i = 0; i < whole->count && matched < part->count; i++)
        matched += !memcmp(&whole->pairs[i], &part->pairs[matched], sizeof(tbvh_pair));
    return matched == part->count;
}

static bool keeps_two_in_three(void *user, const tbvh_pair *pair) {
    (void)user;
    return (pair->first.prim + 2 * pair->second.prim + pair->first.instance) % 3 != 0;
}

/* Varies the mask, the time and the filter. The times keep a lattice exact. */
static tbvh_query query_number(size_t i) {
    tbvh_query query = query_on_threads(0);
    query.mask = i % 3 == 1 ? 2 : 0;
    query.time = (float)(i % 5) / 4;
    query.pair_filter = i % 4 == 2 ? keeps_two_in_three : NULL;
    return query;
}

static bool is_kept(const tbvh_query *query, tbvh_pair pair) {
    return !query->pair_filter || query->pair_filter(NULL, &pair);
}

/* Fills `must` and `may`. A NULL `second` is the first geometry against itself. */
static void solve(const geometry *first, const geometry *second, affine transform, const tbvh_query *query,
                  bool exact) {
    const triangle_list a = oracle_triangles(first, scaled(1), query);
    const triangle_list b = oracle_triangles(second ? second : first, transform, query);
    must.count = may.count = 0;
    for (const world_triangle *p = a.triangles; p < a.triangles + a.count; p++) {
        for (size_t k = second ? 0 : (size_t)(p - a.triangles) + 1; k < b.count; k++) {
            const world_triangle *q = &b.triangles[k];
            const tbvh_pair pair = {p->id, q->id};
            const double error = exact ? 0 : p->error + q->error;
            if (sphere_gap(p, q) > error || !is_kept(query, pair)) continue;
            const double gap = oracle_separation(p, q, !second && p->id.instance == q->id.instance);
            if (gap <= -error) append(&must, pair);
            if (gap <= error) append(&may, pair);
        }
    }
    free(a.triangles);
    free(b.triangles);
}

static void expect_pairs(const tbvh_bvh *first, const tbvh_bvh *second, const float *transform, tbvh_query query) {
    CHECK(tbvh_collide(first, second, transform, found.pairs, MOST_PAIRS, &found.count, &query) == TBVH_OK);
    CHECKF(found.count <= may.count && is_part_of(&must, &found) && is_part_of(&found, &may),
           "found %zu, expected %zu to %zu", found.count, must.count, may.count);
    size_t count;
    CHECK(tbvh_collide(first, second, transform, NULL, 0, &count, &query) == TBVH_OK && count == found.count);
    const bool any = found.count > 0;
    query.stop_at_first = true;
    CHECK(tbvh_collide(first, second, transform, found.pairs, 1, &found.count, &query) == TBVH_OK);
    CHECK(found.count == any && is_part_of(&found, &may));
}

static bool counts_and_rejects(void *user, const tbvh_pair *pair) {
    (void)pair;
    ++*(size_t *)user;
    return false;
}

/* The trees have no splits, so a filter that rejects everything is shown each pair once. */
static void expect_distance_0_for_each_pair(const tbvh_bvh *first, const tbvh_bvh *second, affine transform) {
    size_t count, shown = 0;
    tbvh_point points[2];
    tbvh_query query = query_on_threads(0);
    CHECK(tbvh_collide(first, second, transform.m, NULL, 0, &count, NULL) == TBVH_OK);
    query.pair_filter = counts_and_rejects;
    query.user = &shown;
    CHECK(tbvh_closest_pair(first, second, transform.m, 0, points, &query) == TBVH_OK && points[0].prim == TBVH_NONE);
    CHECKF(shown == count, "%zu of %zu", shown, count);
}

/* Returns the number of pairs that had to be found. The turn picks the query, and the mix of layouts. */
static size_t check_pairs(const model *first, const model *second, affine transform, size_t turn, bool exact) {
    const tbvh_query query = query_number(turn);
    solve(first->geom, second ? second->geom : NULL, transform, &query, exact);
    for (size_t i = 0; i < TREES; i++)
        expect_pairs(first->trees[i].root, second ? second->trees[(i + turn) % TREES].root : NULL,
                     second ? transform.m : NULL, query);
    return must.count;
}

static void check_point(triangle_list list, const tbvh_point *point, bool exact) {
    size_t i = 0;
    while (i < list.count &&
           (list.triangles[i].id.prim != point->prim || list.triangles[i].id.instance != point->instance))
        i++;
    if (!CHECK(i < list.count)) return;
    const world_triangle *t = &list.triangles[i];
    const double error = (exact ? 0 : t->error) + 4 * FLT_EPSILON * (length(t->center) + t->radius);
    CHECK(point->u >= 0 && point->v >= 0 && point->u + point->v <= 1 + FLT_EPSILON);
    CHECK(length(sub(barycentric(t->corners, point->u, point->v), load(point->position))) <= error);
}

/* Returns the distance. */
static double check_distance(const model *first, const model *second, affine transform, size_t turn, bool exact) {
    tbvh_query query = query_number(turn);
    const triangle_list a = oracle_triangles(first->geom, scaled(1), &query);
    const triangle_list b = oracle_triangles(second->geom, transform, &query);
    double least = INFINITY, most = INFINITY;
    for (const world_triangle *p = a.triangles; p < a.triangles + a.count && most > 0; p++) {
        for (const world_triangle *q = b.triangles; q < b.triangles + b.count; q++) {
            const tbvh_pair pair = {p->id, q->id};
            const double error = exact ? 0 : p->error + q->error;
            if (sphere_gap(p, q) - error >= most || !is_kept(&query, pair)) continue;
            const double distance = oracle_triangle_distance(p, q);
            least = fmin(least, distance * (1 - FLT_EPSILON) - error);
            most = fmin(most, distance * (1 + 4e-6) + error);
        }
    }
    for (size_t i = 0; i < TREES; i++) {
        const tbvh_bvh *one = first->trees[i].root, *other = second->trees[(i + turn) % TREES].root;
        tbvh_point points[2];
        query.stop_at_first = false;
        CHECK(tbvh_closest_pair(one, other, transform.m, INFINITY, points, &query) == TBVH_OK);
        const float distance = points[0].distance;
        CHECKF(distance >= least && distance <= most, "%.9g is not from %.9g to %.9g", distance, least, most);
        if (most == INFINITY) continue;
        check_point(a, &points[0], exact);
        check_point(b, &points[1], exact);
        const vec from = load(points[0].position), to = load(points[1].position);
        CHECK(points[1].distance == distance);
        CHECK(fabs(length(sub(from, to)) - distance) <= 2 * FLT_EPSILON * (length(from) + length(to)) + 1e-12);
        query.stop_at_first = i % 2;
        CHECK(tbvh_closest_pair(one, other, transform.m, distance, points, &query) == TBVH_OK);
        CHECK(points[0].prim != TBVH_NONE && points[0].distance <= distance);
        if (least <= 0 || distance > 1e4) continue;
        CHECK(tbvh_closest_pair(one, other, transform.m, (float)(least * 0.999), points, &query) == TBVH_OK);
        CHECK(points[0].prim == TBVH_NONE && points[1].instance == TBVH_NONE &&
              points[1].distance == (float)(least * 0.999));
    }
    free(a.triangles);
    free(b.triangles);
    return most;
}

static vec lattice_point(rng *r, vec steps) {
    const vec p = random_point(r, 1);
    return xyz(floor(fabs(p.x) * steps.x), floor(fabs(p.y) * steps.y), floor(fabs(p.z) * steps.z));
}

/* Many of these triangles touch, share vertices, lie in one plane or have no area. */
static mesh lattice_mesh(size_t count, vec steps, vec spread, rng seed) {
    mesh m = mesh_empty();
    for (size_t i = 0; i < count; i++) {
        const vec at = lattice_point(&seed, spread), a = lattice_point(&seed, steps), b = lattice_point(&seed, steps);
        mesh_add(&m, add(at, a), add(at, b), add(at, lattice_point(&seed, steps)));
    }
    return m;
}

/* It may turn, mirror, shear and stretch. */
static affine lattice_transform(rng *r, double reach) {
    for (;;) {
        vec axes[3];
        for (int i = 0; i < 3; i++) axes[i] = sub(lattice_point(r, xyz(3, 3, 3)), xyz(1, 1, 1));
        if (dot(axes[0], cross(axes[1], axes[2])) != 0)
            return affine_of(axes[0], axes[1], axes[2], lattice_point(r, xyz(reach, reach, reach)));
    }
}

static void meshes_on_a_lattice(void) {
    const vec steps[] = {{3, 3, 3}, {5, 5, 1}, {2, 2, 2}, {4, 4, 2}, {6, 6, 6}};
    size_t pairs = 0, own_pairs = 0, apart = 0;
    rng r = 1;
    for (size_t i = 0; i < 2 * COUNT(steps); i++) {
        check_context("lattice %zu", i);
        const vec step = steps[i / 2], spread = mul(xyz(1, 1, step.z > 1), i % 2 ? 4 : 0);
        model *a = model_of(geometry_of(lattice_mesh(i % 2 ? 80 : 40, step, spread, i)));
        model *b = model_of(geometry_of(lattice_mesh(30, step, spread, i + 100)));
        own_pairs += check_pairs(a, NULL, scaled(1), i, true);
        pairs += check_pairs(a, b, scaled(1), i, true) + check_pairs(a, b, lattice_transform(&r, 3), i + 1, true);
        expect_distance_0_for_each_pair(a->trees[0].root, b->trees[1].root, lattice_transform(&r, 3));
        for (size_t k = 0; k < 6; k++) apart += check_distance(a, b, lattice_transform(&r, 12), i + k, true) > 0;
        model_free(a);
        model_free(b);
    }
    CHECKF(pairs > 2000 && own_pairs > 2000 && apart > 20 && apart < 55, "%zu %zu %zu", pairs, own_pairs, apart);
}

/* Two levels of instances of a masked mesh and of one that deforms, in which triangles lose their area on the way. */
static geometry *lattice_scene(rng seed) {
    geometry *g = geometry_instanced();
    const vec steps = xyz(3, 3, 2);
    part parts[] = {part_of_mesh(lattice_mesh(6, steps, steps, seed), 1),
                    part_of_mesh(lattice_mesh(6, steps, steps, seed + 1), 2)};
    part moving = part_of_mesh(lattice_mesh(8, steps, steps, seed + 2), 0);
    part_add_key_frame(&moving, stretched(xyz(-1, 1, 1), xyz(2, 0, 0)), 0);
    const unsigned still = geometry_add_parts(g, parts, 2), deforming = geometry_add_part(g, moving);
    for (uint32_t i = 0; i < 3; i++) geometry_add_instance(g, i ? still : deforming, lattice_transform(&seed, 2), i);
    const unsigned inner = geometry_make_scene(g);
    for (uint32_t i = 0; i < 4; i++)
        geometry_add_instance(g, i < 2 ? inner : still, i < 2 ? lattice_transform(&seed, 2) : scaled(1), i);
    return g;
}

static void scenes_on_a_lattice(void) {
    size_t pairs = 0;
    rng r = 2;
    for (size_t i = 0; i < 10; i++) {
        check_context("scene %zu", i);
        model *a = model_of(lattice_scene(i)), *b = model_of(lattice_scene(i + 100));
        pairs += check_pairs(a, NULL, scaled(1), i, true) + check_pairs(a, b, lattice_transform(&r, 3), i, true);
        check_distance(a, b, lattice_transform(&r, 30), i, true);
        model_free(a);
        model_free(b);
    }
    CHECKF(pairs > 500, "%zu", pairs);
}

/* An affine map changes no contact. These keep a lattice exact in doubles, but not its volumes. */
static void contacts_survive_any_scale_and_place(void) {
    const double scales[] = {1, ldexp(1, -30), ldexp(1, 30), ldexp(1, -100), ldexp(1, 100)}, remote = 1 << 20;
    const tbvh_query query = query_on_threads(0);
    const vec steps = xyz(3, 3, 2);
    geometry *lattice = geometry_of(lattice_mesh(30, steps, steps, 1));
    rng r = 3;
    for (size_t i = 0; i < 4 * COUNT(scales); i++) {
        check_context("map %zu", i);
        const double scale = scales[i / 4], in_mesh = i % 2 ? scale : 1, by_instance = scale / in_mesh;
        affine map = random_rotation(&r, xyz(1, 0.5, -3), random_point(&r, i % 4 < 2 ? 1 : remote));
        for (int k = 0; k < 12; k++)
            map.m[k] = (float)(round(map.m[k] * remote) / remote * (k % 4 == 3 ? scale : by_instance));
        const affine own = stretched(mul(xyz(1, 1, 1), in_mesh), mul(xyz(1, -1, 1), i % 3 ? 0 : remote * in_mesh));
        geometry *g = geometry_instanced();
        geometry_add_instance(g, geometry_add_mesh(g, mesh_under(lattice_mesh(30, steps, steps, 1), own)), map, 0);
        tree_set set;
        REQUIRE(tree_set_build(&set, g, options_for((int)(i % LAYOUTS), (int)(i % QUALITIES))) == TBVH_OK);
        for (int is_alone = 0; is_alone < 2; is_alone++) {
            solve(lattice, is_alone ? NULL : lattice, scaled(1), &query, true);
            for (size_t k = 0; k < must.count; k++) {
                must.pairs[k].first.instance = 0;
                must.pairs[k].second.instance = is_alone ? 0 : TBVH_NONE;
                may.pairs[k] = must.pairs[k];
            }
            expect_pairs(set.root, is_alone ? NULL : set.objects[0], is_alone ? NULL : map.m, query);
        }
        tree_set_free(&set);
        geometry_free(g);
    }
    geometry_free(lattice);
}

/* A lattice whose steps are as little as a float's last bit, in one tree with a stray triangle or on a huge floor. */
static void small_things_beside_large_or_distant_ones(void) {
    const vec places[] = {{0, 0, 0}, {1 << 17, 1 << 17, 0}, {-(1 << 19), 1 << 23, 0}}, steps = xyz(3, 3, 3);
    size_t pairs = 0, apart = 0;
    rng r = 8;
    for (size_t i = 0; i < 2 * COUNT(places); i++) {
        check_context("scene %zu", i);
        const vec at = places[i / 2];
        mesh m = mesh_under(lattice_mesh(80, steps, xyz(6, 6, 3), i), stretched(xyz(1, 1, 1), at));
        mesh_absorb(&m, i % 2 ? mesh_square(1 << 24, 0) : mesh_under(mesh_stack(1), moved(0, 0, -1e6)));
        model *a = model_of(geometry_of(m)), *b = model_of(geometry_of(lattice_mesh(30, steps, steps, i + 100)));
        pairs += check_pairs(a, NULL, scaled(1), 0, true) + check_pairs(a, a, moved(1, -1, 1), i, true);
        for (size_t k = 0; k < 4; k++) {
            affine map = lattice_transform(&r, 4);
            map.m[3] += (float)at.x;
            map.m[7] += (float)at.y;
            map.m[11] += (float)(4 * k);
            pairs += check_pairs(a, b, map, i + k, true);
            apart += check_distance(a, b, map, i + k, true) > 0;
        }
        model_free(a);
        model_free(b);
    }
    CHECKF(pairs > 2000 && apart > 6, "%zu %zu", pairs, apart);
}

/* The rim of a fan goes round a square, in a plane that is level or slanted. Each step back folds it onto itself. */
static void fans_that_fold(void) {
    enum { HALF_SIDE = 4, RIM = 8 * HALF_SIDE };
    rng r = 9;
    for (size_t i = 0; i < 8; i++) {
        check_context("fan %zu", i);
        vec rim[RIM];
        for (int k = 0; k < RIM; k++)
            rim[k] = k < RIM / 4 ? xyz(HALF_SIDE, k - HALF_SIDE, 0) : cross(xyz(0, 0, 1), rim[k - RIM / 4]);
        if (i % 2) rim[3 * i] = rim[3 * i + 3];
        mesh fan = mesh_empty();
        for (int k = 0; k < RIM; k++) mesh_add(&fan, xyz(0, 0, i % 4 == 2), rim[k], rim[(k + 1) % RIM]);
        model *m = model_of(geometry_of(mesh_under(fan, i < 2 ? scaled(1) : lattice_transform(&r, 3))));
        CHECK((check_pairs(m, NULL, scaled(1), 0, true) > 0) == (i % 2 == 1));
        model_free(m);
    }
}

static void samples_against_each_other(void) {
    const int kinds[] = {SAMPLE_MESH,      SAMPLE_INSTANCES, SAMPLE_MESH_LIST,
                         SAMPLE_DEFORMING, SAMPLE_NESTED,    SAMPLE_MOVING_INSTANCES};
    model *samples[COUNT(kinds)];
    for (size_t i = 0; i < COUNT(kinds); i++) samples[i] = model_of(geometry_sample(kinds[i], 80, i));
    size_t pairs = 0, apart = 0;
    rng r = 4;
    for (size_t i = 0; i < COUNT(kinds) * COUNT(kinds); i++) {
        check_context("samples %zu and %zu", i / COUNT(kinds), i % COUNT(kinds));
        const model *a = samples[i / COUNT(kinds)], *b = samples[i % COUNT(kinds)];
        const vec scale = i % 2 ? xyz(1, 1, 1) : xyz(-0.5, 1, 2), close_by = random_point(&r, 2);
        const vec away = mul(random_direction(&r), log_uniform(&r, 8, 40));
        pairs += check_pairs(a, b, random_rotation(&r, scale, close_by), i + i / COUNT(kinds), false);
        apart += check_distance(a, b, random_rotation(&r, scale, away), i + i / COUNT(kinds), false) > 0.01;
        if (a == b) pairs += check_pairs(a, NULL, scaled(1), i, false);
    }
    CHECKF(pairs > 1000 && apart > 20, "%zu %zu", pairs, apart);
    for (size_t i = 0; i < COUNT(kinds); i++) model_free(samples[i]);
}

static void split_triangles_come_once(void) {
    model *m = model_of(geometry_of(mesh_to_split()));
    const tbvh_stats stats = stats_of(m->trees[LAYOUTS].root);
    rng r = 5;
    CHECK(stats.references > stats.prims);
    CHECK(check_pairs(m, NULL, scaled(1), 0, false) > 0);
    CHECK(check_pairs(m, m, random_rotation(&r, xyz(1, 1, 1), xyz(0, 0, 0)), 0, false) > 0);
    model_free(m);
}

static void distances_at_any_scale_and_from_afar(void) {
    const double scales[] = {1, 1e-9, 1e9, 1e-25, 1e25}, distances[] = {7.9, 8.3, 12, 1e3, 1e7};
    rng r = 6;
    for (size_t i = 0; i < COUNT(scales); i++) {
        model *m = model_of(geometry_of(mesh_under(mesh_ball(3, 0.1), scaled(scales[i]))));
        for (size_t k = 0; k < COUNT(distances); k++) {
            check_context("scale %g, distance %g", scales[i], distances[k]);
            const vec away = mul(random_direction(&r), scales[i] * distances[k]);
            check_distance(m, m, random_rotation(&r, xyz(1, 1, 1), away), 0, true);
        }
        model_free(m);
    }
}

/* Deep trees of smooth surfaces are where heights rule out whole branches. The second mesh has an outlier. */
static void smooth_surfaces_that_nearly_touch(void) {
    mesh hills = mesh_under(mesh_hills(16), stretched(xyz(0.5, 0.5, 0.1), xyz(-4, -4, -0.5)));
    mesh_absorb(&hills, mesh_under(mesh_square(1, 0), stretched(xyz(1e37, 1e37, 1), xyz(0, 0, -3e38))));
    model *models[] = {model_of(geometry_of(mesh_ball(8, 0.05))), model_of(geometry_of(hills))};
    rng r = 7;
    for (size_t i = 0; i < 24; i++) {
        check_context("pose %zu", i);
        const vec away = mul(i % 4 == 3 ? xyz(0, 0, 0.55) : random_direction(&r), 8 + log_uniform(&r, 0.03, 30));
        check_distance(models[i % 4 == 3], models[0], random_rotation(&r, xyz(1, i % 3 ? 1 : -0.7, 1), away), i, true);
    }
    for (size_t i = 0; i < COUNT(models); i++) model_free(models[i]);
}

static void a_closed_mesh_does_not_cross_itself(void) {
    const mesh meshes[] = {mesh_cube(6), mesh_ball(8, 0.2), mesh_hills(12)};
    for (size_t i = 0; i < COUNT(meshes); i++) {
        model *m = model_of(geometry_of(meshes[i]));
        must.count = may.count = 0;
        for (size_t k = 0; k < TREES; k++) expect_pairs(m->trees[k].root, NULL, NULL, query_on_threads(0));
        model_free(m);
    }
}

/* Instances of a clean mesh are tested within themselves only once, and the others each time, whatever the filter said.
 */
static void instances_that_repeat(void) {
    geometry *g = geometry_instanced();
    const unsigned clean = geometry_add_mesh(g, mesh_cube(1)), doubled = geometry_add_mesh(g, mesh_identical(2));
    for (unsigned i = 0; i < 12; i++) geometry_add_instance(g, i % 2 ? doubled : clean, moved(3.0 * i, 0, 0), 0);
    model *m = model_of(g);
    CHECK(check_pairs(m, NULL, scaled(1), 0, true) > 6 && check_pairs(m, NULL, scaled(1), 2, true) > 4);
    model_free(m);
}

/* Doubles cannot hold the small triangle's shape beside its translation, so it becomes a segment or a point. */
static void a_collapsed_triangle_still_collides(void) {
    const double tiny = 1e-30;
    const struct {
        vec scale, at;
        size_t count;
    } cases[] = {{{tiny, tiny, tiny}, {0.25, 0.25, 1}, 1}, {{tiny, tiny, tiny}, {0.75, 0.75, 1}, 0},
                 {{tiny, tiny, tiny}, {0.5, 0.5, 1}, 1},   {{-1, tiny, tiny}, {1.5, 0.5, 1}, 1},
                 {{-1, tiny, tiny}, {1.75, 0.5, 1}, 0},    {{-1, tiny, tiny}, {1, 0.5, 1.5}, 0}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        model *large = model_of(geometry_of(mesh_stack(1)));
        model *little = model_of(geometry_of(mesh_under(mesh_stack(1), stretched(cases[i].scale, xyz(0, 0, 0)))));
        const affine move = stretched(xyz(1, 1, 1), cases[i].at);
        size_t count;
        CHECK(tbvh_collide(large->trees[0].root, little->trees[0].root, move.m, NULL, 0, &count, NULL) == TBVH_OK);
        CHECKF(count == cases[i].count, "case %zu", i);
        model_free(large);
        model_free(little);
    }
}

/* Checks that both calls give this status, and find nothing. */
static void expect_nothing(const tbvh_bvh *first, const tbvh_bvh *second, const float *transform,
                           const tbvh_query *query, tbvh_status status) {
    tbvh_point points[2];
    size_t count = 1;
    CHECK_TRAPPING(tbvh_collide(first, second, transform, NULL, 0, &count, query) == status);
    CHECK_TRAPPING(tbvh_closest_pair(first, second, transform, INFINITY, points, query) == status);
    CHECK(count == 0 && points[0].prim == TBVH_NONE && points[1].prim == TBVH_NONE);
}

static void bad_input_and_empty_trees(void) {
    model *m = model_of(geometry_of(mesh_cube(1))), *empty = model_of(geometry_of(mesh_empty()));
    const tbvh_bvh *cube = m->trees[0].root;
    const affine bad[] = {scaled(0), moved(NAN, 0, 0), moved(0, INFINITY, 0), stretched(xyz(1, 0, 1), xyz(0, 0, 0))};
    const tbvh_hit skip = {0, 0, 0, 0, TBVH_NONE};
    tbvh_query query = query_on_threads(0);
    query.skips = &skip;
    tbvh_point points[2];
    size_t count;
    for (size_t i = 0; i < COUNT(bad); i++) expect_nothing(cube, cube, bad[i].m, NULL, TBVH_ERROR_TRANSFORM);
    expect_nothing(NULL, cube, NULL, NULL, TBVH_ERROR_ARGUMENT);
    expect_nothing(cube, NULL, scaled(1).m, NULL, TBVH_ERROR_ARGUMENT);
    expect_nothing(cube, cube, NULL, &query, TBVH_ERROR_UNSUPPORTED);
    CHECK(tbvh_collide(cube, cube, NULL, NULL, 1, &count, NULL) == TBVH_ERROR_ARGUMENT);
    CHECK(tbvh_collide(cube, cube, NULL, NULL, 0, NULL, NULL) == TBVH_ERROR_ARGUMENT);
    CHECK(tbvh_closest_pair(cube, cube, NULL, 1, NULL, NULL) == TBVH_ERROR_ARGUMENT);
    CHECK_TRAPPING(tbvh_closest_pair(cube, cube, NULL, NAN, points, NULL) == TBVH_ERROR_VALUE);
    CHECK_TRAPPING(tbvh_closest_pair(cube, cube, NULL, -1, points, NULL) == TBVH_ERROR_VALUE);
    for (size_t i = 0; i < LAYOUTS; i++) {
        expect_nothing(cube, empty->trees[i].root, NULL, NULL, TBVH_OK);
        expect_nothing(empty->trees[i].root, cube, NULL, NULL, TBVH_OK);
        CHECK(tbvh_collide(empty->trees[i].root, NULL, NULL, NULL, 0, &count, NULL) == TBVH_OK && count == 0);
    }
    model_free(m);
    model_free(empty);
}

static void curves_and_shapes_are_refused_unless_masked(void) {
    geometry *g = geometry_instanced();
    geometry_add_instance(g, geometry_add_mesh(g, mesh_cube(1)), scaled(1), 2);
    geometry_add_instance(g, geometry_add_spheres(g, 8, 1), scaled(1), 1);
    geometry_add_instance(g, geometry_add_part(g, part_of_hair(4, 2, 0.5, 1)), scaled(1), 4);
    model *m = model_of(g);
    const tree_set *set = &m->trees[0];
    tbvh_query query = query_on_threads(0);
    for (unsigned i = 1; i < 3; i++) {
        query.mask = g->instances[i].mask;
        expect_nothing(set->root, set->objects[0], NULL, &query, TBVH_ERROR_UNSUPPORTED);
        expect_nothing(set->objects[0], set->root, NULL, &query, TBVH_ERROR_UNSUPPORTED);
        expect_nothing(set->objects[0], set->objects[i], NULL, NULL, TBVH_ERROR_UNSUPPORTED);
    }
    CHECK(query_number(1).mask == 2 && check_pairs(m, m, moved(1, 1, 1), 1, true) > 0);
    model_free(m);
}

static void short_lists_and_failing_allocations(void) {
    enum { LAYERS = 30, FEW = 3 };
    counted_heap heap;
    tbvh_options options = options_for(0, 0);
    options.allocator = counted_heap_open(&heap);
    geometry *g = geometry_of(mesh_identical(LAYERS));
    tree_set set;
    REQUIRE(tree_set_build(&set, g, options) == TBVH_OK);
    const size_t bytes = heap.bytes;
    tbvh_pair pairs[FEW];
    size_t count, failures = 0;
    for (;; failures++) {
        heap.failing_call = heap.calls + failures + 1;
        const tbvh_status status = tbvh_collide(set.root, NULL, NULL, pairs, FEW, &count, NULL);
        CHECK(heap.bytes == bytes);
        if (status == TBVH_OK || !CHECK(status == TBVH_ERROR_MEMORY && count == 0)) break;
    }
    CHECK(failures == 2 && count == LAYERS * (LAYERS - 1) / 2);
    for (uint32_t i = 0; i < FEW; i++) CHECK(pairs[i].first.prim == 0 && pairs[i].second.prim == i + 1);
    const size_t calls = heap.calls;
    CHECK(tbvh_collide(set.root, set.root, NULL, NULL, 0, &count, NULL) == TBVH_OK);
    CHECK(count == (size_t)LAYERS * LAYERS && heap.calls == calls);
    tree_set_free(&set);
    geometry_free(g);
    CHECK(counted_heap_is_clean(&heap));
}

int main(void) {
    RUN(meshes_on_a_lattice);
    RUN(scenes_on_a_lattice);
    RUN(contacts_survive_any_scale_and_place);
    RUN(small_things_beside_large_or_distant_ones);
    RUN(fans_that_fold);
    RUN(samples_against_each_other);
    RUN(split_triangles_come_once);
    RUN(distances_at_any_scale_and_from_afar);
    RUN(smooth_surfaces_that_nearly_touch);
    RUN(a_closed_mesh_does_not_cross_itself);
    RUN(instances_that_repeat);
    RUN(a_collapsed_triangle_still_collides);
    RUN(bad_input_and_empty_trees);
    RUN(curves_and_shapes_are_refused_unless_masked);
    RUN(short_lists_and_failing_allocations);
    return check_summary();
}
