/* tbvh_traverse against brute force. tests/package/traversal_test.sh runs the manual's examples of it. */
#define _GNU_SOURCE 1
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/counted_heap.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/oracle.h"
#include "tests/kit/parts.h"
#include "tests/kit/placement.h"
#include "tests/kit/trapping.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ITEMS = 8192, NEAREST = 5 };

/* A search for the items whose boxes come within `radius` of a point. */
typedef struct search {
    const geometry *geom;
    viewpoint view;
    vec center;
    double radius;
    tbvh_overlap found[MOST_ITEMS];
    size_t count, tests;
    float last_key;
    double nearest[NEAREST]; /* the least distances of first vertices, in order */
    tbvh_box instance_boxes[TBVH_MAX_LEVELS];
} search;

static float within_radius(void *user, const tbvh_box *box) {
    search *s = (search *)user;
    for (int axis = 0; axis < 3; axis++)
        CHECK(box->lo[axis] <= box->hi[axis] && isfinite(box->lo[axis]) && isfinite(box->hi[axis]));
    s->tests++;
    const double distance = distance_from_box(box, s->center);
    return distance <= s->radius ? (float)distance : -1;
}

static void check_transform(const tbvh_item *item, const matrix *expected, double margin) {
    affine given = scaled(1);
    if (item->transform) memcpy(given.m, item->transform, sizeof given.m);
    for (int i = 0; i < 4; i++) CHECK(length(sub(column(&given, i), expected->columns[i])) <= margin);
}

static void check_instance(search *s, const tbvh_item *item, const placement *where) {
    if (!CHECK(item->levels < where->levels && where->indices[item->levels] == item->prim)) return;
    for (unsigned level = item->levels + 1; level < where->levels; level++) CHECK(where->indices[level] == 0);
    for (unsigned level = 0; level <= item->levels; level++)
        CHECK(mask_sees(where->instances[level]->mask, s->view.visible.mask));
    CHECK(stats_of(item->bvh).levels > 0 ? item->levels + 1 < where->levels : item->levels + 1 == where->levels);
    if (item->levels + 1 == where->levels) check_transform(item, &where->to_world, placement_error(where, 1));
    s->instance_boxes[item->levels] = item->box;
}

/* The item's box, and those of the instances around it, must hold its vertices exactly. */
static void check_primitive(const search *s, const tbvh_item *item, const placement *where) {
    primitive p;
    REQUIRE(item->prim < object_prims(where->placed));
    find_primitive(s->geom, where->placed, item->prim, s->view.time, &p);
    const double margin = placement_error(where, primitive_reach(&p) + p.blend_error / ROUNDING);
    CHECK(placement_is_seen(where, s->view.visible.mask) && viewpoint_sees(&s->view, &p, item->prim, item->instance));
    CHECK(item->kind == (p.is_custom ? TBVH_KIND_SHAPES : p.is_round ? TBVH_KIND_CURVES : TBVH_KIND_TRIANGLES));
    CHECK(item->levels == (s->geom->instanced ? where->levels : 0) && stats_of(item->bvh).kind == item->kind);
    CHECK(!item->transform == !s->geom->instanced);
    check_transform(item, &where->to_world, placement_error(where, 1));
    p = primitive_in_world(p, where);
    for (int i = 0; i < (p.is_round ? 2 : 3); i++) {
        const double radius = p.is_round ? p.radii[i] : 0;
        for (unsigned side = 0; side < 6; side++)
            CHECK(distance_from_box(&item->box, add(p.corners[i], on_axis(side / 2, side % 2 ? radius : -radius))) <=
                  margin);
        if (p.is_custom) continue;
        const vec vertex = load(item->vertices[i]);
        CHECK(length(sub(vertex, p.corners[i])) <= margin && distance_from_box(&item->box, vertex) == 0);
        CHECK(i == 2 || fabs(item->radii[i] - radius) <= margin);
        for (unsigned level = 0; level < item->levels; level++)
            CHECK(distance_from_box(&s->instance_boxes[level], vertex) == 0);
    }
}

static tbvh_visit check_and_note(void *user, const tbvh_item *item, float *limit) {
    search *s = (search *)user;
    placement where;
    const size_t path = s->geom->instanced ? item->instance : 0;
    REQUIRE(path < geometry_paths(s->geom) && s->count < MOST_ITEMS);
    find_placement(s->geom, path, s->view.time, &where);
    const double distance = distance_from_box(&item->box, s->center);
    CHECK(item->instance == where.number && distance <= s->radius && item->key == (float)distance && isinf(*limit));
    if (item->kind == TBVH_KIND_INSTANCES) {
        check_instance(s, item, &where);
    } else {
        check_primitive(s, item, &where);
        const tbvh_overlap found = {item->prim, item->instance};
        s->found[s->count++] = found;
    }
    return TBVH_VISIT_CONTINUE;
}

static void keep_if_near(double nearest[NEAREST], double distance) {
    for (int i = 0; i < NEAREST; i++) {
        const double displaced = fmax(nearest[i], distance);
        nearest[i] = fmin(nearest[i], distance);
        distance = displaced;
    }
}

static tbvh_visit keep_nearest(void *user, const tbvh_item *item, float *limit) {
    search *s = (search *)user;
    CHECK(item->key <= *limit);
    if (item->kind == TBVH_KIND_INSTANCES || item->kind == TBVH_KIND_SHAPES) return TBVH_VISIT_CONTINUE;
    keep_if_near(s->nearest, length(sub(load(item->vertices[0]), s->center)));
    *limit = (float)s->nearest[NEAREST - 1];
    return TBVH_VISIT_SKIP;
}

static tbvh_status run(const tbvh_bvh *bvh, search *s, tbvh_visit (*visit)(void *, const tbvh_item *, float *)) {
    const tbvh_visitor visitor = {within_radius, visit, s};
    tbvh_query query = query_on_threads(0);
    query.mask = s->view.visible.mask;
    query.time = s->view.time;
    query.skips = s->view.skip;
    s->count = s->tests = 0;
    for (int i = 0; i < NEAREST; i++) s->nearest[i] = INFINITY;
    return tbvh_traverse(bvh, &visitor, &query);
}

static search *search_in(const geometry *g, vec center, double radius) {
    static search s;
    const viewpoint plain = {EVERYTHING, 0, NULL};
    s.geom = g;
    s.view = plain;
    s.center = center;
    s.radius = radius;
    return &s;
}

static int by_instance_and_prim(const void *a, const void *b) {
    const tbvh_overlap *x = (const tbvh_overlap *)a, *y = (const tbvh_overlap *)b;
    if (x->instance != y->instance) return x->instance < y->instance ? -1 : 1;
    return (x->prim > y->prim) - (x->prim < y->prim);
}

/* Whatever touches the sphere must be visited, and nothing twice. */
static void check_search(const tbvh_bvh *bvh, search *s, const tbvh_overlap *must, size_t must_count) {
    CHECK(run(bvh, s, check_and_note) == TBVH_OK);
    qsort(s->found, s->count, sizeof *s->found, by_instance_and_prim);
    for (size_t i = 1; i < s->count; i++) CHECK(by_instance_and_prim(&s->found[i - 1], &s->found[i]) != 0);
    for (size_t i = 0; i < must_count; i++)
        CHECKF(bsearch(&must[i], s->found, s->count, sizeof *s->found, by_instance_and_prim),
               "prim %u of instance %u was not visited", must[i].prim, must[i].instance);
}

/* Gives the least distances of the first vertices of what a search sees, and returns how far they may be off. */
static double nearest_by_brute_force(const search *s, double nearest[NEAREST]) {
    double margin = 0;
    for (int i = 0; i < NEAREST; i++) nearest[i] = INFINITY;
    for (size_t path = 0; path < geometry_paths(s->geom); path++) {
        placement where;
        find_placement(s->geom, path, s->view.time, &where);
        for (uint32_t prim = 0; prim < object_prims(where.placed); prim++) {
            primitive p;
            find_primitive(s->geom, where.placed, prim, s->view.time, &p);
            if (p.is_custom || !placement_is_seen(&where, s->view.visible.mask) ||
                !viewpoint_sees(&s->view, &p, prim, where.number))
                continue;
            margin = fmax(margin, placement_error(&where, primitive_reach(&p) + p.blend_error / ROUNDING));
            keep_if_near(nearest, length(sub(place(&where.to_world, p.corners[0]), s->center)));
        }
    }
    return margin;
}

/* `unit` is about an eighth of the geometry's size. The first search takes in everything. */
static void check_searches(const geometry *g, const geometry *built_from, size_t count, double unit) {
    tree_set trees[LAYOUTS * QUALITIES];
    for (int i = 0; i < LAYOUTS * QUALITIES; i++) {
        REQUIRE(tree_set_build(&trees[i], built_from, options_for(i % LAYOUTS, i / LAYOUTS)) == TBVH_OK);
        if (built_from != g) REQUIRE(tree_set_refit(&trees[i], g) == TBVH_OK);
    }
    static tbvh_overlap must[MOST_ITEMS];
    size_t certain = 0;
    rng r = 1;
    for (size_t i = 0; i < count; i++) {
        viewpoint v = {{i % 3 == 2 ? 2u : 0u, TBVH_CULL_NONE, NULL}, (float)((i + 3) % 11) / 10, NULL};
        const double radius = unit * (i ? log_uniform(&r, 0.001, 1) : 100);
        const vec target = geometry_random_point_at(g, v.time, &r);
        const tbvh_sphere sphere = sphere_at(add(target, random_point(&r, radius / 2)), radius);
        const region shape = {NULL, &sphere};
        tbvh_hit skip = {0, 0, 0, TBVH_NONE, TBVH_NONE};
        if (i % 5 == 4 && oracle_overlap(g, shape, v, -1, must)) {
            skip.prim = must[0].prim;
            skip.instance = must[0].instance;
            v.skip = &skip;
        }
        const size_t must_count = oracle_overlap(g, shape, v, -1, must);
        certain += must_count > 0;
        search *s = search_in(g, load(sphere.center), sphere.radius);
        s->view = v;
        double nearest[NEAREST];
        const double margin = nearest_by_brute_force(s, nearest);
        for (int k = 0; k < LAYOUTS * QUALITIES; k++) {
            s->radius = sphere.radius;
            check_search(trees[k].root, s, must, must_count);
            s->radius = INFINITY;
            CHECK(run(trees[k].root, s, keep_nearest) == TBVH_OK);
            for (int n = 0; n < NEAREST; n++)
                CHECKF(s->nearest[n] == nearest[n] || fabs(s->nearest[n] - nearest[n]) <= margin,
                       "search %zu, tree %d: distance %d is %g, not %g", i, k, n, s->nearest[n], nearest[n]);
        }
    }
    CHECK(certain > count / 4);
    for (int i = 0; i < LAYOUTS * QUALITIES; i++) tree_set_free(&trees[i]);
}

static void searches_in_each_sample(void) {
    for (int kind = 0; kind < ALL_SAMPLE_KINDS; kind++) {
        check_context("sample %d", kind);
        geometry *g = geometry_sample(kind, 100, 1), *other = geometry_sample(kind, 100, 2);
        check_searches(g, g, 20, 1);
        if (kind % 3 == 0) check_searches(g, other, 5, 1);
        geometry_free(g);
        geometry_free(other);
    }
}

static void searches_at_any_scale_and_far_from_zero(void) {
    const struct { double scale, offset; } places[] = {{1e-9, 0}, {1e9, 0}, {1, 1e4}};
    rng r = 1;
    for (size_t i = 0; i < COUNT(places); i++) {
        check_context("place %zu", i);
        geometry *g = geometry_sample(SAMPLE_INSTANCES, 40, 1);
        const vec scale = mul(xyz(1, -2, 0.5), places[i].scale);
        geometry_add_instance(g, geometry_make_scene(g), random_rotation(&r, scale, xyz(places[i].offset, 0, 0)), 0);
        check_searches(g, g, 20, places[i].scale);
        geometry_free(g);
    }
}

/* Long strands that cross, so that a build cuts them into pieces. */
static part crossing_strands(void) {
    tbvh_sphere vertices[300];
    rng r = 1;
    for (size_t i = 0; i < COUNT(vertices); i++) vertices[i] = sphere_at(random_point(&r, 4), 0.01);
    return part_of_strand(vertices, COUNT(vertices));
}

static void split_primitives_come_once(void) {
    geometry *g = geometry_instanced();
    const unsigned objects[] = {geometry_add_mesh(g, mesh_to_split()), geometry_add_part(g, crossing_strands())};
    for (unsigned i = 0; i < 4; i++) geometry_add_instance(g, objects[i % 2], moved(i, 0, 0), 0);
    tree_set trees;
    REQUIRE(tree_set_build(&trees, g, options_for(0, TBVH_QUALITY_HIGH)) == TBVH_OK);
    for (int i = 0; i < 2; i++) CHECK(stats_of(trees.objects[i]).references > stats_of(trees.objects[i]).prims);
    tree_set_free(&trees);
    check_searches(g, g, 6, 1);
    geometry_free(g);
}

/* A visitor that notes each item, and then gives the same answer and limit each time. */
static struct {
    tbvh_visit answer;
    float limit;
} reply;

static tbvh_visit note_and_reply(void *user, const tbvh_item *item, float *limit) {
    search *s = (search *)user;
    const tbvh_overlap found = {item->prim, item->instance};
    s->found[s->count++ % MOST_ITEMS] = found;
    s->last_key = item->key;
    *limit = s->count == 1 ? reply.limit : INFINITY;
    return reply.answer;
}

static size_t visits_with(const tbvh_bvh *bvh, search *s, tbvh_visit answer, float limit) {
    reply.answer = answer;
    reply.limit = limit;
    CHECK(run(bvh, s, note_and_reply) == TBVH_OK);
    return s->count;
}

/* The layers lie at z = 1, 4, 7 and so on, so their boxes do not overlap and depth first is nearest first. */
static void order_limit_and_stop(void) {
    enum { LAYERS = 1000 };
    geometry *g = geometry_of(mesh_stack(LAYERS));
    for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
        const tbvh_bvh *bvh = b.trees.root;
        search *s = search_in(g, xyz(0, 0, 3 * LAYERS), INFINITY);
        CHECK(visits_with(bvh, s, TBVH_VISIT_CONTINUE, NAN) == LAYERS && s->tests > LAYERS);
        for (uint32_t i = 0; i < LAYERS && b.options.quality != TBVH_QUALITY_FAST; i++)
            CHECK(s->found[i].prim == LAYERS - 1 - i);
        CHECK(visits_with(bvh, s, TBVH_VISIT_STOP, INFINITY) == 1);
        CHECK(visits_with(bvh, s, TBVH_VISIT_CONTINUE, -5) == 1);
        CHECK(visits_with(bvh, s, TBVH_VISIT_CONTINUE, 9) == 3);
        CHECK(visits_with(bvh, s, TBVH_VISIT_CONTINUE, s->last_key) == 3 && s->tests < LAYERS / 10);
        CHECK(visits_with(bvh, s, TBVH_VISIT_CONTINUE, nextafterf(s->last_key, 0)) == 2);
    }
    geometry_free(g);
}

static void stopping_at_instances(void) {
    enum { SIDE = 30 };
    geometry *g = geometry_instanced();
    const unsigned cube = geometry_add_mesh(g, mesh_cube(1)), nothing = geometry_add_mesh(g, mesh_empty());
    for (int x = 0; x < SIDE; x++)
        for (int y = 0; y < SIDE; y++) geometry_add_instance(g, cube, moved(20 * x, 20 * y, 0), x % 2 ? 1 : 2);
    geometry_add_instance(g, nothing, moved(100, 100, 0), 0);
    for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
        search *s = search_in(g, xyz(100, 100, 0), 30); /* reaches three cubes by three */
        CHECK(visits_with(b.trees.root, s, TBVH_VISIT_SKIP, INFINITY) == 9 && s->tests < SIDE * SIDE / 4);
        CHECK(visits_with(b.trees.root, s, TBVH_VISIT_CONTINUE, INFINITY) > 90);
        CHECK(visits_with(b.trees.root, s, TBVH_VISIT_STOP, INFINITY) == 1);
        s->view.visible.mask = 1;
        CHECK(visits_with(b.trees.root, s, TBVH_VISIT_SKIP, INFINITY) == 3);
    }
    geometry_free(g);
}

static void only_splits_allocate_and_that_may_fail(void) {
    mesh m = mesh_to_split();
    mesh_absorb(&m, mesh_under(mesh_grid(100), moved(0, 0, 20)));
    geometry *g = geometry_of(m);
    for (int quality = 0; quality < QUALITIES; quality++) {
        counted_heap heap;
        tbvh_options options = options_for(quality, quality);
        options.allocator = counted_heap_open(&heap);
        tree_set trees;
        REQUIRE(tree_set_build(&trees, g, options) == TBVH_OK);
        search *s = search_in(g, xyz(0, 0, 0), INFINITY);
        heap.calls = 0;
        CHECK(visits_with(trees.root, s, TBVH_VISIT_CONTINUE, INFINITY) == m.count);
        const size_t allocations = heap.calls, held = heap.bytes;
        CHECK(quality == TBVH_QUALITY_HIGH ? allocations >= 2 : allocations == 0);
        for (heap.failing_call = 1; heap.failing_call <= allocations; heap.failing_call++) {
            heap.calls = 0;
            CHECK(run(trees.root, s, note_and_reply) == TBVH_ERROR_MEMORY && s->count < m.count && heap.bytes == held);
        }
        tree_set_free(&trees);
        CHECK(counted_heap_is_clean(&heap));
    }
    geometry_free(g);
}

static float same_key(void *user, const tbvh_box *box) {
    (void)box;
    return (float)((const search *)user)->radius;
}

static void odd_keys_and_bad_arguments(void) {
    const struct {
        float key;
        size_t visits;
    } cases[] = {{NAN, 20}, {-0.0f, 20}, {INFINITY, 20}, {-INFINITY, 0}, {-1e-30f, 0}};
    mesh m = mesh_stack(20);
    mesh_add(&m, xyz(0, 0, 0), xyz(1, 1, 1), xyz(2, 2, 2));
    mesh_add(&m, xyz(0, 0, 0), xyz(1, NAN, 1), xyz(2, 0, 2));
    geometry *g = geometry_of(m);
    for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
        search *s = search_in(g, xyz(0, 0, 0), INFINITY);
        const tbvh_visitor visitor = {same_key, note_and_reply, s};
        const tbvh_visitor without_test = {NULL, note_and_reply, s}, without_visit = {same_key, NULL, s};
        CHECK(visits_with(b.trees.root, s, TBVH_VISIT_CONTINUE, INFINITY) == 20);
        for (size_t i = 0; i < COUNT(cases); i++) {
            s->radius = cases[i].key;
            s->count = 0;
            CHECK_TRAPPING(tbvh_traverse(b.trees.root, &visitor, NULL) == TBVH_OK && s->count == cases[i].visits);
        }
        CHECK(tbvh_traverse(NULL, &visitor, NULL) == TBVH_ERROR_ARGUMENT);
        CHECK(tbvh_traverse(b.trees.root, NULL, NULL) == TBVH_ERROR_ARGUMENT);
        CHECK(tbvh_traverse(b.trees.root, &without_test, NULL) == TBVH_ERROR_ARGUMENT);
        CHECK(tbvh_traverse(b.trees.root, &without_visit, NULL) == TBVH_ERROR_ARGUMENT);
        s->radius = INFINITY;
        reply.answer = (tbvh_visit)3;
        CHECK(run(b.trees.root, s, note_and_reply) == TBVH_ERROR_ARGUMENT && s->count == 1);
    }
    geometry_free(g);
}

int main(void) {
    RUN(searches_in_each_sample);
    RUN(searches_at_any_scale_and_far_from_zero);
    RUN(split_primitives_come_once);
    RUN(order_limit_and_stop);
    RUN(stopping_at_instances);
    RUN(only_splits_allocate_and_that_may_fail);
    RUN(odd_keys_and_bad_arguments);
    return check_summary();
}
