/* What was hit, and the origins for the rays that leave it. combinations_test.c checks the general samples' surfaces.
 */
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
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>

enum { WALKERS = 120, BOUNCES = 6 };

/* The index that the first call makes must outlast a refit, and leave the tree's own bytes alone. */
static void trees_without_an_index_get_one(void) {
    for (int kind = 0; kind < SAMPLE_KINDS; kind++) {
        check_context("sample %d", kind);
        geometry *first = geometry_sample(kind, 200, 1), *second = geometry_sample(kind, 200, 2);
        query_set before = query_set_of_sample(first, EVERYTHING, 100, 0),
                  after = query_set_of_sample(second, EVERYTHING, 100, 0);
        for (backend b = backends(first, EACH_LAYOUT); backend_next(&b);) {
            const bytes file = saved(b.trees.root);
            const size_t size = tbvh_device_size(b.trees.root);
            check_surfaces(&b, &before);
            CHECK(saves_as(b.trees.root, file) && tbvh_device_size(b.trees.root) == size);
            backend_refit(&b, second);
            check_surfaces(&b, &after);
            backend_reload(&b);
            check_surfaces(&b, &after);
            free(file.data);
        }
        query_set_free(&before);
        query_set_free(&after);
        geometry_free(first);
        geometry_free(second);
    }
}

/* The triangle is left out when the index is made, and comes back. */
static void the_index_finds_triangles_that_a_refit_brings_back(void) {
    geometry *broken = geometry_of(mesh_to_split()), *whole = geometry_of(mesh_to_split());
    for (size_t i = 0; i < broken->objects[0].triangles.count; i += 2) broken->objects[0].triangles.floats[9 * i] = NAN;
    query_set q = query_set_of_sample(whole, EVERYTHING, 200, 0);
    const tbvh_hit hit = {1, 0.25f, 0.25f, 1, TBVH_NONE};
    for (backend b = backends(broken, EACH_LAYOUT); backend_next(&b);) {
        tbvh_surface surface;
        CHECK(tbvh_get_surface(b.trees.root, &hit, &surface, NULL) == TBVH_OK);
        backend_refit(&b, whole);
        check_surfaces(&b, &q);
    }
    query_set_free(&q);
    geometry_free(broken);
    geometry_free(whole);
}

/* Stated outright, in case the oracle and the library both had the sides wrong. */
static void normals_point_out_of_a_mirrored_cube(void) {
    const tbvh_ray ray = ray_along(xyz(1, 2, 3), xyz(1, 0, 0));
    for (int mirrors = 0; mirrors <= 3; mirrors++) {
        check_context("%d mirrors", mirrors);
        geometry *g = geometry_instanced();
        unsigned placed = geometry_add_part(g, part_of_mesh(mesh_cube(1), 0));
        for (int level = 0; level < 3; level++) {
            if (level) placed = geometry_make_scene(g);
            geometry_add_instance(g, placed, stretched(xyz(level < mirrors ? -2 : 2, 1, 1), xyz(0, 0, 0)), 0);
        }
        for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); backend_next(&b);) {
            tbvh_hit hit;
            tbvh_surface s;
            trace(&b, &ray, 1, EVERYTHING, &hit);
            get_surfaces(&b, &hit, 1, ALL_ALIKE, &s);
            CHECK(length(sub(load(s.position), xyz(32, 2, 3))) < 1e-4 &&
                  length(sub(load(s.normal), xyz(1, 0, 0))) < 1e-6);
            CHECK(s.front_origin[0] > 32 && s.back_origin[0] < 32 && s.transform[0] == (mirrors % 2 ? -8 : 8));
        }
        geometry_free(g);
    }
}

/* The squares of these normals' lengths are beyond the range of a float. */
static void normals_of_tiny_and_huge_triangles(void) {
    const double scales[] = {1e-15, 1e-9, 1e9};
    for (size_t i = 0; i < COUNT(scales); i++) {
        check_context("scale %g", scales[i]);
        geometry *g = geometry_of_part(part_of_mesh(mesh_under(mesh_ball(2, 0.2), scaled(scales[i])), 0));
        query_set q = query_set_of_rays(g, mixed_rays(g, 100, 8 * scales[i], 1), EVERYTHING);
        for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); backend_next(&b);) check_surfaces(&b, &q);
        query_set_free(&q);
        geometry_free(g);
    }
}

static void batches_write_exactly_their_entries(void) {
    const size_t counts[] = {0, 1, 63, 65, 5001};
    const tbvh_hit kinds[] = {
        {4, 0.25f, 0.25f, 1, TBVH_NONE}, {1, 0, 0, TBVH_NONE, TBVH_NONE}, {1, 0, 0, 3, TBVH_NONE}, {1, 0, 0, 0, 0}};
    const tbvh_ray ray = stack_ray();
    tbvh_hit *hits = NEW(tbvh_hit, counts[COUNT(counts) - 1]);
    tbvh_surface *surfaces = NEW(tbvh_surface, counts[COUNT(counts) - 1]);
    for (size_t i = 0; i < counts[COUNT(counts) - 1]; i++) hits[i] = kinds[i % COUNT(kinds)];
    geometry *g = geometry_of_part(part_of_mesh(mesh_stack(3), 0));
    for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); backend_next(&b);) {
        for (size_t k = 0; k < COUNT(counts); k++) {
            get_surfaces(&b, hits, counts[k], ALL_ALIKE, surfaces);
            for (size_t i = 0; i < counts[k]; i++)
                oracle_check_surface(g, &ray, 0, &kinds[i % COUNT(kinds) != 0], &surfaces[i]);
        }
    }
    free(hits);
    free(surfaces);
    geometry_free(g);
}

/* ---- Bounces ---- */

/* A closed shape, and a point of its own space that is inside it at all times. */
typedef struct room {
    geometry *geom;
    vec inside;
    bool moves, is_convex, is_round;
} room;

/* A third of the directions nearly graze the surface. */
static vec direction_off(vec normal, rng *r) {
    const vec tangent = unit(cross(normal, random_direction(r)));
    return along(tangent, normal, random_below(r, 3) ? log_uniform(r, 0.1, 10) : 0.02);
}

static void bounce_inside(const backend *b, const room *in) {
    tbvh_ray rays[WALKERS], leaving[WALKERS];
    tbvh_hit hits[WALKERS], outside[WALKERS];
    tbvh_surface surfaces[WALKERS];
    uint32_t last[WALKERS];
    float times[WALKERS];
    const per_input each = {0, in->moves ? times : NULL, NULL, NULL};
    rng r = 1;
    for (size_t i = 0; i < WALKERS; i++) {
        placement where;
        times[i] = in->moves ? (float)uniform(&r, 0, 1) : 0;
        find_placement(in->geom, 0, times[i], &where);
        rays[i] = ray_along(place(&where.to_world, in->inside), random_direction(&r));
        last[i] = TBVH_NONE;
    }
    for (int bounce = 0; bounce < BOUNCES; bounce++) {
        trace_each(b, rays, WALKERS, EVERYTHING, each, hits);
        get_surfaces(b, hits, WALKERS, each, surfaces);
        for (size_t i = 0; i < WALKERS; i++) {
            const vec normal = load(surfaces[i].normal);
            if (!CHECKF(hits[i].prim != TBVH_NONE, "ray %zu escapes in bounce %d", i, bounce)) return;
            CHECKF(dot(normal, load(rays[i].dir)) > 0, "ray %zu meets the outside in bounce %d", i, bounce);
            CHECKF(in->is_round || hits[i].prim != last[i], "ray %zu hits its own triangle in bounce %d", i, bounce);
            last[i] = hits[i].prim;
            rays[i] = ray_along(load(surfaces[i].back_origin), direction_off(mul(normal, -1), &r));
            leaving[i] = ray_along(load(surfaces[i].front_origin), direction_off(normal, &r));
        }
        if (!in->is_convex) continue;
        trace_each(b, leaving, WALKERS, EVERYTHING, each, outside);
        for (size_t i = 0; i < WALKERS; i++)
            CHECKF(outside[i].prim == TBVH_NONE, "ray %zu hits what it leaves, at %g", i, outside[i].t);
    }
}

typedef enum { CUBE, BALL, CONE, STRAND, SHAPES } room_shape;
typedef enum { AS_IT_IS, DEFORMING, NESTED, TURNING, ALL_THREE } room_form;

static part shape_at(room_shape shape, vec at) {
    const tbvh_sphere strand[] = {sphere_at(at, 3), sphere_at(add(at, xyz(5, 4, 2)), 1.5),
                                  sphere_at(add(at, xyz(9, -2, 5)), 2.5)};
    if (shape == CUBE) return part_of_mesh(mesh_under(mesh_cube(1), stretched(xyz(1, 0.7, 1.3), at)), 0);
    return shape == BALL ? part_of_spheres(strand, 1) : part_of_strand(strand, shape == CONE ? 2 : 3);
}

static room room_of(room_shape shape, room_form form, double distance, rng *r) {
    const bool instanced = form >= NESTED;
    const vec at = mul(xyz(1, -0.6, 0.3), instanced ? distance / 10 : distance);
    room in = {geometry_instanced(), at, form != AS_IT_IS && form != NESTED, shape != STRAND, shape != CUBE};
    part p = shape_at(shape, at);
    if (form == DEFORMING || form == ALL_THREE) part_add_key_frame(&p, moved(0.9, -0.3, 0.7), 0);
    unsigned placed = geometry_add_part(in.geom, p);
    if (!instanced) geometry_without_instancing(in.geom);
    for (int level = 0; instanced && level < (form == TURNING ? 1 : 3); level++) {
        affine frames[3];
        for (size_t k = 0; k < COUNT(frames); k++) {
            const vec offset = random_point(r, distance / 3);
            frames[k] = random_rotation(r, xyz(level == 1 ? 1.2 : -1.2, 0.9, 1), offset);
        }
        if (level) placed = geometry_make_scene(in.geom);
        geometry_add_moving_instance(in.geom, placed, frames, form == NESTED || level == 1 ? 1 : COUNT(frames), 0);
    }
    return in;
}

/* Three levels of moving instances round so much that their rooms stay nearer. */
static void bounce_in_each_room(room_form form) {
    const double distances[] = {0, 100, form == ALL_THREE ? 1000 : 1e4};
    rng r = 1;
    for (int shape = 0; shape < SHAPES; shape++) {
        for (size_t i = 0; i < COUNT(distances); i++) {
            check_context("shape %d at %g", shape, distances[i]);
            const room in = room_of((room_shape)shape, form, distances[i], &r);
            const bool is_common = form == AS_IT_IS || (shape == CUBE && form != ALL_THREE);
            for (backend b = backends(in.geom, is_common ? EVERYWHERE : RARELY_ON_DEVICE); backend_next(&b);) {
                b.skip_packets = true;
                if (b.options.quality == TBVH_QUALITY_DEFAULT) bounce_inside(&b, &in);
            }
            geometry_free(in.geom);
        }
    }
}

static void bounces_stay_on_their_side(void) { bounce_in_each_room(AS_IT_IS); }
static void bounces_in_deforming_shapes(void) { bounce_in_each_room(DEFORMING); }
static void bounces_in_nested_instances(void) { bounce_in_each_room(NESTED); }
static void bounces_in_moving_instances(void) { bounce_in_each_room(TURNING); }
static void bounces_in_nested_motion(void) { bounce_in_each_room(ALL_THREE); }

int main(void) {
    RUN(trees_without_an_index_get_one);
    RUN(the_index_finds_triangles_that_a_refit_brings_back);
    RUN(normals_point_out_of_a_mirrored_cube);
    RUN(normals_of_tiny_and_huge_triangles);
    RUN(batches_write_exactly_their_entries);
    RUN(bounces_stay_on_their_side);
    RUN(bounces_in_deforming_shapes);
    RUN(bounces_in_nested_instances);
    RUN(bounces_in_moving_instances);
    RUN(bounces_in_nested_motion);
    return check_summary();
}
