/* Closest points where distances tie once they are rounded: from afar, far from 0, and under uneven scales. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/oracle.h"
#include "tests/kit/queries.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SIDE = 12, POINTS = 60 };

#define DOUBLE_ROUNDING (32 * DBL_EPSILON)

static tbvh_point nearest_to(const backend *b, vec center, double radius) {
    const tbvh_sphere sphere = sphere_at(center, radius);
    tbvh_point point;
    find_points(b, &sphere, 1, EVERYTHING, &point);
    return point;
}

static void add_square(mesh *m, double lo, double hi, double z) {
    mesh_add(m, xyz(lo, lo, z), xyz(hi, lo, z), xyz(hi, hi, z));
    mesh_add(m, xyz(lo, lo, z), xyz(hi, hi, z), xyz(lo, hi, z));
}

static geometry *instance_of(mesh m, affine transform) {
    geometry *g = geometry_instanced();
    geometry_add_instance(g, geometry_add_mesh(g, m), transform, 0);
    return g;
}

/* The geometry is the unit square. Frees it. */
static void check_square(geometry *g) {
    const double heights[] = {10, -1e3, 1e6, 1e12};
    const vec feet[] = {{0.501, 0.501, 0}, {0.501, 0.5, 0}, {0.5, 0.501, 0}, {0.99999, 0.00001, 0}};
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);)
        for (size_t i = 0; i < COUNT(heights) * COUNT(feet); i++) {
            const vec foot = feet[i % COUNT(feet)];
            const double height = heights[i / COUNT(feet)];
            const tbvh_point point = nearest_to(&b, xyz(foot.x, foot.y, height), INFINITY);
            CHECKF(length(sub(load(point.position), foot)) <= ROUNDING, "(%.9g %.9g %.9g) from a height of %g",
                   point.position[0], point.position[1], point.position[2], height);
            CHECK(fabs(point.distance - fabs(height)) <= ROUNDING * fabs(height));
            CHECK(foot.x == foot.y || point.prim == (foot.x < foot.y));
        }
    geometry_free(g);
}

static void a_square_from_afar(void) {
    mesh unit_square = mesh_empty(), larger = mesh_empty();
    add_square(&unit_square, 0, 1, 0);
    check_square(geometry_of(unit_square));
    add_square(&larger, -2, 2, 8);
    check_square(instance_of(larger, stretched(xyz(0.25, 0.25, 0.125), xyz(0.5, 0.5, -1))));
}

/* From near, the floor's size must not blur its distance. From afar, the two distances round to the same float. */
static void a_rug_on_a_huge_floor(void) {
    mesh m = mesh_empty();
    add_square(&m, -1e5, 1e5, 0);
    add_square(&m, -1, 1, 1e-3);
    geometry *g = geometry_of(m);
    const double heights[] = {4e-4, 6e-4, 1.7, 1e3, 1e6, -1e-2, -1e6};
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);)
        for (size_t i = 0; i < COUNT(heights); i++) {
            const tbvh_point point = nearest_to(&b, xyz(0.3, 0.1, heights[i]), INFINITY);
            CHECKF(point.prim == (heights[i] > 5e-4 ? 2 : 0), "prim %d from %g", (int)point.prim, heights[i]);
        }
    geometry_free(g);
}

static void ties_go_to_the_lowest_triangle(void) {
    for (uint32_t reversed = 0; reversed < 2; reversed++) {
        mesh m = mesh_empty();
        add_square(&m, -3, 4, 1);
        add_square(&m, -1, 2, 1);
        add_square(&m, -5, 6, -1);
        geometry *g = geometry_of(reversed ? mesh_reversed(m) : m);
        for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
            CHECK(nearest_to(&b, xyz(0.3, 0.3, 0), INFINITY).prim == 0);
            CHECK(nearest_to(&b, xyz(0.7, 0.1, 0), INFINITY).prim == reversed);
        }
        geometry_free(g);
    }
}

/* The squared distance from c to p, less that to q, in a form that keeps its precision from afar. */
static double excess(vec p, vec q, vec c) { return dot(sub(p, q), add(sub(p, c), sub(q, c))); }

static vec foot_on_triangle(const geometry *g, size_t instance, size_t prim, vec center) {
    vec corners[3];
    mesh_corners(&object_of_instance(g, instance)->triangles, prim, corners);
    for (int i = 0; i < 3; i++) corners[i] = apply(&g->instances[instance].transform, corners[i]);
    const vec ab = sub(corners[1], corners[0]), ac = sub(corners[2], corners[0]), from = sub(center, corners[0]);
    const vec normal = cross(ab, ac);
    const double u = dot(from, cross(ac, normal)) / dot(normal, normal);
    const double v = dot(from, cross(normal, ab)) / dot(normal, normal);
    if (u > 0 && v > 0 && u + v < 1) return along(along(corners[0], ab, u), ac, v);
    vec best = corners[0];
    for (int i = 0; i < 3; i++) {
        const vec edge = sub(corners[(i + 1) % 3], corners[i]);
        const vec foot =
            along(corners[i], edge, fmax(0, fmin(1, dot(sub(center, corners[i]), edge) / dot(edge, edge))));
        if (excess(foot, best, center) < 0) best = foot;
    }
    return best;
}

static vec foot_on_geometry(const geometry *g, vec center) {
    vec best = foot_on_triangle(g, 0, 0, center);
    for (size_t i = 0; i < g->instance_count; i++)
        for (size_t prim = 0; prim < object_of_instance(g, i)->triangles.count; prim++) {
            const vec foot = foot_on_triangle(g, i, prim, center);
            if (excess(foot, best, center) < 0) best = foot;
        }
    return best;
}

/* `size` is that of the geometry. A device's position may also be off by a few roundings of the distance. Another
 * triangle's foot will do if a step of that length would make up for the difference, or if doubles cannot show it. */
static void check_position(const backend *b, vec center, vec best, double size, const tbvh_point *point) {
    if (!CHECK(point->prim != TBVH_NONE)) return;
    const double distance = length(sub(best, center)), blur = ROUNDING * (size + (b->scene ? distance : 0));
    const double margin = blur + FLT_EPSILON * length(best);
    const double tie = blur * blur + DOUBLE_ROUNDING * (size + length(best)) * distance;
    const vec own = foot_on_triangle(b->geom, b->geom->instanced ? point->instance : 0, point->prim, center);
    CHECKF(length(sub(load(point->position), own)) <= margin &&
               (length(sub(own, best)) <= margin || excess(own, best, center) <= tie),
           "from %g away, the point is off by %g, where %g is allowed", distance,
           length(sub(load(point->position), best)), margin);
    CHECKF(fabs(point->distance - distance) <= ROUNDING * (size + distance), "distance %.9g, not %.9g", point->distance,
           distance);
}

/* The centres are from 1e-3 to 1e5 sizes away, half of them along `up`. Each query is asked again with the distance
 * that it gave as its radius, and with a little less. Frees the geometry. */
static void check_positions(geometry *g, vec up, double size, rng *r) {
    tbvh_sphere spheres[POINTS], again[POINTS];
    tbvh_point points[POINTS], repeated[POINTS];
    vec feet[POINTS];
    for (size_t i = 0; i < POINTS; i++) {
        const vec target = geometry_random_point(g, r), dir = i % 2 ? up : random_direction(r);
        spheres[i] = sphere_at(along(target, dir, size * log_uniform(r, 1e-3, 1e5)), INFINITY);
    }
    for (size_t i = 0; i < POINTS; i++) feet[i] = foot_on_geometry(g, load(spheres[i].center));
    const tbvh_quality quality = (tbvh_quality)random_below(r, QUALITIES);
    for (backend b = backends_of_quality(g, quality); backend_next(&b);) {
        const float slack = b.scene ? (float)(ROUNDING * size) : 0.0f; /* a device's distance may be this short */
        find_points(&b, spheres, POINTS, EVERYTHING, points);
        for (size_t i = 0; i < POINTS; i++) {
            check_position(&b, load(spheres[i].center), feet[i], size, &points[i]);
            again[i] = spheres[i];
            again[i].radius = i % 3 ? points[i].distance + slack : points[i].distance * 0.999f;
        }
        find_points(&b, again, POINTS, EVERYTHING, repeated);
        for (size_t i = 0; i < POINTS; i++)
            CHECKF(i % 3 || points[i].distance == 0 ? repeated[i].prim != TBVH_NONE : repeated[i].prim == TBVH_NONE,
                   "prim %d within %.9g, at a distance of %.9g", (int)repeated[i].prim, again[i].radius,
                   points[i].distance);
    }
    geometry_free(g);
}

/* By turns: even, uneven, rotated, rotated and uneven, and sheared by an uneven scale after a rotation. */
enum { PLACEMENTS = 5 };

static affine transform_for(size_t turn, double scale, vec offset, rng *r) {
    const vec even = xyz(scale, scale, scale), uneven = xyz(scale, -0.3 * scale, 0.02 * scale);
    if (turn % PLACEMENTS < 2) return stretched(turn % PLACEMENTS ? uneven : even, offset);
    affine transform = random_rotation(r, turn % PLACEMENTS == 3 ? uneven : even, offset);
    for (int i = 0; i < 3 && turn % PLACEMENTS == 4; i++) transform.m[i] *= 0.1f;
    return transform;
}

static vec up_under(const affine *transform) { return unit(cross(column(transform, 0), column(transform, 1))); }

static void planes_and_hills_however_placed(void) {
    const double scales[] = {1, 1, 1e-12, 1e12}, offsets[] = {0, 1e4, 3, 0};
    rng r = number_from_environment("SEED", 1);
    for (size_t turn = 0; turn < 2 * COUNT(scales) * PLACEMENTS; turn++) {
        const size_t which = turn / PLACEMENTS % COUNT(scales);
        const bool flat = turn < COUNT(scales) * PLACEMENTS;
        const double scale = scales[which], size = (double)SIDE * scale;
        const affine transform = transform_for(turn, scale, random_point(&r, offsets[which] * scale), &r);
        const vec up = up_under(&transform);
        check_context("turn %zu, baked", turn);
        check_positions(geometry_of(mesh_under(flat ? mesh_grid(SIDE) : mesh_hills(SIDE), transform)), up, size, &r);
        check_context("turn %zu, instanced", turn);
        check_positions(instance_of(flat ? mesh_grid(SIDE) : mesh_hills(SIDE), transform), up, size, &r);
    }
}

/* A limit must carry over from one instance to the next, whose boxes are measured from another point. */
static void tiles_that_are_instances(void) {
    rng r = number_from_environment("SEED", 1);
    for (size_t turn = 0; turn < PLACEMENTS; turn++) {
        check_context("turn %zu", turn);
        const affine whole = transform_for(turn, 1, xyz(0, 0, 0), &r);
        geometry *g = geometry_instanced();
        const unsigned tile = geometry_add_mesh(g, mesh_grid(SIDE / 3));
        const vec across = column(&whole, 0), down = column(&whole, 1), up = column(&whole, 2);
        for (int x = 0; x < SIDE; x += SIDE / 3)
            for (int y = 0; y < SIDE; y += SIDE / 3)
                geometry_add_instance(g, tile, affine_of(across, down, up, apply(&whole, xyz(x, y, 0))), 0);
        check_positions(g, up_under(&whole), SIDE, &r);
    }
}

static void slivers_and_soups(void) {
    rng r = number_from_environment("SEED", 1);
    check_positions(geometry_of(mesh_slivers(100, r)), xyz(0, 0, 1), SIDE, &r);
    check_positions(geometry_of(mesh_soup(200, r)), xyz(0, 0, 1), SIDE, &r);
    geometry *g = geometry_instanced();
    const unsigned soup = geometry_add_mesh(g, mesh_soup(30, r));
    for (size_t turn = 0; turn < (size_t)2 * PLACEMENTS; turn++)
        geometry_add_instance(g, soup, transform_for(turn, 1, random_point(&r, 4), &r), 0);
    check_positions(g, xyz(0, 0, 1), SIDE, &r);
}

static void corners_are_at_no_distance(void) {
    geometry *g = geometry_of(mesh_soup(POINTS / 3, 1));
    tbvh_sphere spheres[POINTS];
    tbvh_point points[POINTS];
    for (size_t i = 0; i < POINTS; i++) spheres[i] = sphere_at(load(g->objects[0].triangles.floats + 3 * i), 0);
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        find_points(&b, spheres, POINTS, EVERYTHING, points);
        for (size_t i = 0; i < POINTS; i++)
            CHECK(points[i].prim != TBVH_NONE && length(sub(load(points[i].position), load(spheres[i].center))) == 0);
    }
    geometry_free(g);
}

/* The work of a search shows in how many shapes it asks about. These are the points of a terrain of unit width. */
enum { DOTS_A_SIDE = 100, DOTS = DOTS_A_SIDE * DOTS_A_SIDE };

typedef struct dots {
    tbvh_box boxes[DOTS];
    size_t asked;
} dots;

static bool miss_dot(void *user, uint32_t tag, uint32_t prim, const tbvh_ray *ray, tbvh_hit *hit) {
    (void)user, (void)tag, (void)prim, (void)ray, (void)hit;
    return false;
}

static bool nearest_on_dot(void *user, uint32_t tag, uint32_t prim, const float from[3], tbvh_point *point) {
    dots *terrain = (dots *)user;
    (void)tag, (void)from;
    terrain->asked++;
    memcpy(point->position, terrain->boxes[prim].lo, sizeof point->position);
    return true;
}

/* The mean number of dots that a search asks about, from `lift` above the terrain's middle, give or take 0.2. */
static double dots_asked(int layout, double height, affine transform, bool baked, double lift) {
    dots *terrain = NEW(dots, 1);
    for (int i = 0; i < DOTS; i++) {
        const int row = i / DOTS_A_SIDE;
        const double x = (i % DOTS_A_SIDE) / (double)DOTS_A_SIDE, y = row / (double)DOTS_A_SIDE;
        const vec at = xyz(x, y, height * sin(12 * x) * cos(8 * y));
        terrain->boxes[i] = box_around(baked ? apply(&transform, at) : at, xyz(0, 0, 0));
    }
    tbvh_options options = options_for(layout, TBVH_QUALITY_DEFAULT);
    const tbvh_shape_callbacks callbacks = {miss_dot, nearest_on_dot, terrain};
    options.shapes = callbacks;
    const tbvh_shapes shapes = {terrain->boxes, DOTS, 0};
    tbvh_instance instance = {NULL, {0}, 0};
    tbvh_bvh *scene = NULL;
    memcpy(instance.transform, transform.m, sizeof transform.m);
    REQUIRE(tbvh_build_shapes(&shapes, &options, &instance.bvh) == TBVH_OK);
    REQUIRE(tbvh_build_instances(&instance, 1, &options, &scene) == TBVH_OK);
    rng r = 1;
    const vec above = along(apply(&transform, xyz(0.5, 0.5, 0)), up_under(&transform), lift);
    for (size_t i = 0; i < POINTS; i++) {
        const tbvh_sphere sphere = sphere_at(add(above, random_point(&r, 0.2)), INFINITY);
        tbvh_point point;
        CHECK(tbvh_closest_point(baked ? instance.bvh : scene, &sphere, &point, NULL));
    }
    const double asked = (double)terrain->asked / (double)POINTS;
    tbvh_free(scene);
    tbvh_free(instance.bvh);
    free(terrain);
    return asked;
}

static void searches_stay_narrow(void) {
    rng r = 1;
    for (int layout = 0; layout < LAYOUTS; layout++) {
        for (size_t turn = 0; turn < PLACEMENTS; turn++) {
            check_context("layout %d, turn %zu", layout, turn);
            const affine transform = transform_for(turn, 1, xyz(0, 0, 0), &r);
            const double baked = dots_asked(layout, 0.1, transform, true, 0);
            const double instanced = dots_asked(layout, 0.1, transform, false, 0);
            CHECKF(instanced <= 3 * baked, "%g dots through an instance, and %g baked", instanced, baked);
        }
        const double flat = dots_asked(layout, 0, scaled(1), true, 100);
        const double tilted = dots_asked(layout, 0, transform_for(2, 1, xyz(0, 0, 0), &r), false, 100);
        CHECKF(flat <= 10 && tilted <= 10, "%g and %g dots from afar", flat, tilted);
    }
}

int main(void) {
    RUN(a_square_from_afar);
    RUN(a_rug_on_a_huge_floor);
    RUN(ties_go_to_the_lowest_triangle);
    RUN(planes_and_hills_however_placed);
    RUN(tiles_that_are_instances);
    RUN(slivers_and_soups);
    RUN(corners_are_at_no_distance);
    RUN(searches_stay_narrow);
    return check_summary();
}
