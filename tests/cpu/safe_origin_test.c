/* A ray that leaves a safe origin neither hits the surface that it leaves nor starts far from it. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/device.h"
#include "tests/kit/expect.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/oracle.h"
#include "tests/kit/queries.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <stdlib.h>
#include <string.h>

enum { RAYS = 400 };

static safe_origin_call safe_origin_call_for(const backend *b, tbvh_hit hit, vec dir) {
    const mesh *m = &b->geom->objects[0].triangles;
    REQUIRE(hit.prim < m->count);
    safe_origin_call call;
    memset(&call, 0, sizeof call);
    memcpy(call.corners, m->floats + 9 * (size_t)hit.prim, sizeof call.corners);
    memcpy(call.transform, b->geom->instances[0].transform.m, sizeof call.transform);
    store(call.dir, dir);
    call.instanced = b->geom->instanced;
    call.hit = hit;
    return call;
}

/* Makes the calls on the backend's own processor, and gives the rays that start at their origins. */
static void leave_safely(const backend *b, safe_origin_call *calls, size_t count, tbvh_ray *rays) {
    if (b->scene) device_safe_origins(calls, count);
    for (size_t i = 0; i < count; i++) {
        safe_origin_call *d = &calls[i];
        if (!b->scene)
            tbvh_safe_origin(d->corners, d->corners + 3, d->corners + 6, d->instanced ? d->transform : NULL, &d->hit,
                             d->dir, d->origin);
        rays[i] = ray_along(load(d->origin), load(d->dir));
    }
}

/* The solid is convex, so a ray that leaves its outside hits nothing, and one that goes in hits it from behind. */
static void check_safe_origins(const backend *b, const affine *to_world, double size, rng *r) {
    const geometry *g = b->geom;
    const mesh *solid = &g->objects[0].triangles;
    const affine *transform = &g->instances[0].transform;
    tbvh_ray rays[RAYS];
    tbvh_hit hits[RAYS];
    safe_origin_call *calls = NEW(safe_origin_call, RAYS);
    for (int i = 0; i < RAYS; i++) {
        vec corners[3];
        mesh_corners(solid, random_below(r, solid->count), corners);
        for (int k = 0; k < 3; k++) corners[k] = apply(transform, corners[k]);
        const double u = uniform(r, 0.1, 0.8);
        rays[i] = ray_at(column(to_world, 3), barycentric(corners, u, uniform(r, 0.1, 0.9 - u)));
    }
    trace(b, rays, RAYS, EVERYTHING, hits);

    vec points[RAYS];
    for (int i = 0; i < RAYS; i++) {
        REQUIRE(hits[i].prim < solid->count);
        vec corners[3];
        mesh_corners(solid, hits[i].prim, corners);
        for (int k = 0; k < 3; k++) corners[k] = apply(transform, corners[k]);
        points[i] = barycentric(corners, hits[i].u, hits[i].v);
        vec outward = unit(cross(sub(corners[1], corners[0]), sub(corners[2], corners[0])));
        if (dot(outward, load(rays[i].dir)) < 0) outward = mul(outward, -1);
        const vec tangent = unit(cross(outward, random_direction(r)));
        const vec dir = along(tangent, outward, log_uniform(r, 1e-3, 10) * (i % 2 ? -1 : 1));
        calls[i] = safe_origin_call_for(b, hits[i], mul(dir, size));
    }
    leave_safely(b, calls, RAYS, rays);
    trace(b, rays, RAYS, EVERYTHING, hits);
    for (int i = 0; i < RAYS; i++) {
        const double gap = length(sub(load(calls[i].origin), points[i]));
        CHECKF(gap <= 16 * ROUNDING * (length(column(to_world, 3)) + 4 * size), "the origin moved by %g", gap);
        CHECKF(hits[i].prim != calls[i].hit.prim, "ray %d hit the triangle it left, at t = %g", i, hits[i].t);
        CHECKF((hits[i].prim != TBVH_NONE) == (i % 2), "ray %d started on the wrong side", i);
    }
    free(calls);
}

/* Its faces meet at angles that rounding cannot turn into hollows. */
static mesh octahedron(void) {
    mesh m = mesh_empty();
    for (int i = 0; i < 8; i++)
        mesh_add(&m, xyz(i & 1 ? 4 : -4, 0, 0), xyz(0, i & 2 ? 4 : -4, 0), xyz(0, 0, i & 4 ? 4 : -4));
    return m;
}

static void check_at_many_scales(bool instanced) {
    const struct { double size, distance; } cases[] = {{1, 0}, {1e-9, 0}, {1e-4, 0.01}, {1, 1e3}, {1e5, 1e6}, {1e9, 0}};
    rng r = 1;
    for (size_t i = 0; i < 2 * COUNT(cases); i++) {
        const double size = cases[i / 2].size, distance = cases[i / 2].distance;
        check_context("size %g at %g, %s", size, distance, i % 2 ? "turned" : "straight");
        const vec scale = mul(xyz(i % 4 == 1 ? -1 : 1, 0.5, 0.2), size), offset = mul(xyz(0.6, -0.8, 0.01), distance);
        const affine to_world = i % 2 ? random_rotation(&r, scale, offset) : stretched(scale, offset);
        geometry *g = instanced ? geometry_instanced() : geometry_of(mesh_under(octahedron(), to_world));
        if (instanced) geometry_add_instance(g, geometry_add_mesh(g, octahedron()), to_world, 0);
        for (backend b = backends_of_quality(g, (tbvh_quality)(i % QUALITIES)); backend_next(&b);)
            check_safe_origins(&b, &to_world, size, &r);
        geometry_free(g);
    }
}

static void leaving_a_mesh(void) { check_at_many_scales(false); }
static void leaving_an_instance(void) { check_at_many_scales(true); }

/* Each ray hits the inside of a cube, and then leaves in any direction back into it. */
static void check_bounces(const backend *b, tbvh_ray *rays, rng *r) {
    const mesh *cube = &b->geom->objects[0].triangles;
    const affine *transform = &b->geom->instances[0].transform;
    tbvh_hit hits[RAYS];
    safe_origin_call *calls = NEW(safe_origin_call, RAYS);
    trace(b, rays, RAYS, EVERYTHING, hits);
    for (int i = 0; i < RAYS; i++) {
        REQUIRE(hits[i].prim < cube->count);
        vec corners[3];
        mesh_corners(cube, hits[i].prim, corners);
        for (int k = 0; k < 3; k++) corners[k] = apply(transform, corners[k]);
        const vec outward = unit(cross(sub(corners[1], corners[0]), sub(corners[2], corners[0])));
        calls[i] = safe_origin_call_for(b, hits[i], along(random_direction(r), outward, -1.01));
    }
    leave_safely(b, calls, RAYS, rays);
    const ray_list list = {rays, RAYS};
    expect_all_to_hit(b, list);
    free(calls);
}

/* The rays hit an edge or a corner, or pass a few roundings from one. */
static void check_corner_bounces(const backend *b, const affine *to_world, rng *r) {
    const mesh *cube = &b->geom->objects[0].triangles;
    tbvh_ray rays[RAYS];
    for (int i = 0; i < RAYS; i++) {
        const vec seam =
            apply(&b->geom->instances[0].transform, mesh_seam_point(cube, random_below(r, cube->count), r));
        const double blur = ROUNDING * length(seam) * (i % 4);
        rays[i] = ray_at(apply(to_world, random_point(r, 3)), add(seam, random_point(r, blur)));
    }
    check_bounces(b, rays, r);
}

static void no_bounce_escapes_through_a_corner(void) {
    const double distances[] = {0, 1e2, 1e3, 1e4};
    rng r = 2;
    for (size_t i = 0; i < 4 * COUNT(distances); i++) {
        const bool turned = i % 2, instanced = i / 2 % 2;
        const vec scale = xyz(0.5, 0.5, 0.5), offset = mul(xyz(1, 1, 1), distances[i / 4]);
        check_context("at %g, turned %d, instanced %d", offset.x, turned, instanced);
        const affine to_world = turned ? random_rotation(&r, scale, offset) : stretched(scale, offset);
        geometry *g = instanced ? geometry_instanced() : geometry_of(mesh_under(mesh_cube(1), to_world));
        if (instanced) geometry_add_instance(g, geometry_add_mesh(g, mesh_cube(1)), to_world, 0);
        for (backend b = backends(g, EVERYWHERE); backend_next(&b);) check_corner_bounces(&b, &to_world, &r);
        geometry_free(g);
    }
}

/* Rays come down from `eye_height` to a floor through 0, and leave it again from below `most_height`. */
static void check_floor(const backend *b, vec up, double eye_height, double most_height, rng *r) {
    tbvh_ray rays[RAYS];
    tbvh_hit hits[RAYS];
    safe_origin_call *calls = NEW(safe_origin_call, RAYS);
    for (int i = 0; i < RAYS; i++) rays[i] = ray_along(mul(up, eye_height), along(random_point(r, 1), up, -2));
    trace(b, rays, RAYS, EVERYTHING, hits);
    for (int i = 0; i < RAYS; i++) calls[i] = safe_origin_call_for(b, hits[i], along(random_direction(r), up, 1.01));
    leave_safely(b, calls, RAYS, rays);
    trace(b, rays, RAYS, EVERYTHING, hits);
    for (int i = 0; i < RAYS; i++) {
        const double height = dot(load(rays[i].origin), up);
        CHECKF(height > 0 && height < most_height && is_miss(&rays[i], &hits[i]), "ray %d starts %g high", i, height);
    }
    free(calls);
}

/* A floor that lies along two axes of its own space is left by a step that its width does not change. */
static void leaving_a_huge_floor(void) {
    rng r = 3;
    for (int instanced = 0; instanced < 2; instanced++) {
        const affine to_world = instanced ? random_rotation(&r, xyz(1, 1, 1), xyz(0, 0, 0)) : scaled(1);
        geometry *g = instanced ? geometry_instanced() : geometry_of(mesh_square(1e5, 0));
        if (instanced) geometry_add_instance(g, geometry_add_mesh(g, mesh_square(1e5, 0)), to_world, 0);
        for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); backend_next(&b);)
            check_floor(&b, column(&to_world, 2), 1, 1e-5, &r);
        geometry_free(g);
    }
}

/* The walls of a long tube are slivers. The rays hit its long edges, away from its ends. */
static void check_tube(affine to_world) {
    rng r = 4;
    geometry *g = geometry_of(mesh_under(mesh_cube(1), to_world));
    tbvh_ray rays[RAYS];
    for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); backend_next(&b);) {
        for (int i = 0; i < RAYS; i++) {
            const double z = uniform(&r, -3.5, 3.5);
            rays[i] = ray_at(apply(&to_world, xyz(0, 0, z)), apply(&to_world, xyz(i & 1 ? 4 : -4, i & 2 ? 4 : -4, z)));
        }
        check_bounces(&b, rays, &r);
    }
    geometry_free(g);
}

static void no_bounce_escapes_from_a_long_tube(void) {
    rng r = 4;
    check_tube(stretched(xyz(1, 1, 1000), xyz(0, 0, 0)));
    check_tube(affine_of(xyz(1, 1, 0), xyz(-1, 1, 0), xyz(0, 0, 1000), xyz(0, 0, 0)));
    check_tube(random_rotation(&r, xyz(1, 1, 1000), xyz(0, 0, 0)));
}

static void leaving_floors_of_any_size(void) {
    const double halves[] = {1e-25, 1e-15, 1e-12, 1e15, 1e25};
    rng r = 5;
    for (size_t k = 0; k < COUNT(halves); k++) {
        check_context("half %g", halves[k]);
        geometry *g = geometry_of(mesh_square(halves[k], 0));
        for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); backend_next(&b);)
            check_floor(&b, xyz(0, 0, 1), halves[k] / 4, 1e-10 * halves[k], &r);
        geometry_free(g);
    }
}

int main(void) {
    RUN(leaving_a_mesh);
    RUN(leaving_an_instance);
    RUN(no_bounce_escapes_through_a_corner);
    RUN(no_bounce_escapes_from_a_long_tube);
    RUN(leaving_a_huge_floor);
    RUN(leaving_floors_of_any_size);
    return check_summary();
}
