/* A ray that leaves a safe origin neither hits the surface that it leaves nor starts far from it. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/device.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/oracle.h"
#include "tests/kit/queries.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <stdlib.h>
#include <string.h>

enum { RAYS = 400 };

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
        safe_origin_call *d = &calls[i];
        REQUIRE(hits[i].prim < solid->count);
        vec corners[3];
        mesh_corners(solid, hits[i].prim, corners);
        for (int k = 0; k < 3; k++) corners[k] = apply(transform, corners[k]);
        points[i] = barycentric(corners, hits[i].u, hits[i].v);
        vec outward = unit(cross(sub(corners[1], corners[0]), sub(corners[2], corners[0])));
        if (dot(outward, load(rays[i].dir)) < 0) outward = mul(outward, -1);
        const vec tangent = unit(cross(outward, random_direction(r)));
        store(d->dir, mul(along(tangent, outward, log_uniform(r, 1e-3, 10) * (i % 2 ? -1 : 1)), size));
        memcpy(d->corners, solid->floats + 9 * (size_t)hits[i].prim, sizeof d->corners);
        memcpy(d->transform, transform->m, sizeof d->transform);
        d->instanced = g->instanced;
        d->hit = hits[i];
        if (!b->scene)
            tbvh_safe_origin(d->corners, d->corners + 3, d->corners + 6, d->instanced ? d->transform : NULL, &d->hit,
                             d->dir, d->origin);
    }
    if (b->scene) device_safe_origins(calls, RAYS);

    for (int i = 0; i < RAYS; i++) rays[i] = ray_along(load(calls[i].origin), load(calls[i].dir));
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

int main(void) {
    RUN(leaving_a_mesh);
    RUN(leaving_an_instance);
    return check_summary();
}
