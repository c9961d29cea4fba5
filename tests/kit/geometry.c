#include "geometry.h"

#include "check.h"
#include "meshes.h"
#include "vectors.h"
#include "tiny_bvh.h"

#include <stdlib.h>

geometry *geometry_instanced(void) {
    geometry *g = NEW(geometry, 1);
    g->instanced = true;
    return g;
}

static geometry *without_instancing(geometry *g) {
    g->instanced = false;
    geometry_add_instance(g, 0, scaled(1), 0);
    return g;
}

geometry *geometry_of(mesh m) {
    geometry *g = geometry_instanced();
    geometry_add_mesh(g, m);
    return without_instancing(g);
}

geometry *geometry_of_spheres(unsigned count, rng seed) {
    geometry *g = geometry_instanced();
    geometry_add_spheres(g, count, seed);
    return without_instancing(g);
}

unsigned geometry_add_mesh(geometry *g, mesh m) {
    REQUIRE(g->object_count < MAX_OBJECTS);
    g->objects[g->object_count].triangles = m;
    return g->object_count++;
}

unsigned geometry_add_spheres(geometry *g, unsigned count, rng seed) {
    REQUIRE(g->object_count < MAX_OBJECTS && g->sphere_count + count <= MAX_SPHERES);
    g->objects[g->object_count].first_sphere = g->sphere_count;
    g->objects[g->object_count].sphere_count = count;
    for (unsigned i = 0; i < count; i++) {
        const vec center = random_point(&seed, 4);
        g->spheres[g->sphere_count++] = sphere_at(center, log_uniform(&seed, 0.1, 1));
    }
    return g->object_count++;
}

void geometry_add_instance(geometry *g, unsigned object, affine transform, uint32_t mask) {
    const size_t count = g->instance_count++;
    /* The capacities are 0, 1, 3, 7, ..., so the array is full when its count is one less than a power of two. */
    if ((count & (count + 1)) == 0) {
        instance_desc *grown = (instance_desc *)realloc(g->instances, (2 * count + 1) * sizeof(instance_desc));
        REQUIRE(grown);
        g->instances = grown;
    }
    const instance_desc p = {object, transform, mask};
    g->instances[count] = p;
}

void geometry_free(geometry *g) {
    for (unsigned i = 0; i < g->object_count; i++) mesh_free(&g->objects[i].triangles);
    free(g->instances);
    free(g);
}

geometry *geometry_sample(int kind, size_t prims, rng seed) {
    const unsigned spheres = prims < MAX_SPHERES ? (unsigned)prims : (unsigned)MAX_SPHERES;
    if (kind == SAMPLE_MESH) return geometry_of(mesh_soup(prims, seed));
    if (kind == SAMPLE_SHAPES) return geometry_of_spheres(spheres, seed);
    geometry *g = geometry_instanced();
    geometry_add_mesh(g, mesh_soup(prims / 4 + 1, seed));
    geometry_add_mesh(g, mesh_ball(prims < 100 ? 1 : 3, uniform(&seed, 0, 0.3)));
    geometry_add_mesh(g, mesh_stack(1));
    for (unsigned i = 0; kind == SAMPLE_MIXED && i < 2; i++) geometry_add_spheres(g, spheres / 8 + 1, seed + i);
    const uint32_t masks[] = {0, 1, 2, 3, 0x80000000u, 0x100, 1};
    for (unsigned i = 0; i < 15; i++) {
        const unsigned chosen = i % g->object_count;
        vec scale = add(xyz(0.6, 0.6, 0.6), random_point(&seed, 0.45));
        if (g->objects[chosen].sphere_count) scale.y = scale.z = scale.x;
        if (i % 2) scale.x = -scale.x;
        const vec offset = random_point(&seed, 5);
        geometry_add_instance(g, chosen, random_rotation(&seed, scale, offset), masks[i % COUNT(masks)]);
    }
    return g;
}

vec geometry_random_point(const geometry *g, rng *r) {
    const size_t i = random_below(r, g->instance_count);
    const object *o = object_of_instance(g, i);
    const size_t prim = random_below(r, object_prims(o));
    const affine *transform = &g->instances[i].transform;
    if (o->sphere_count) {
        const tbvh_sphere *sphere = &g->spheres[o->first_sphere + prim];
        return apply(transform, along(load(sphere->center), random_direction(r), sphere->radius));
    }
    vec corners[3];
    mesh_corners(&o->triangles, prim, corners);
    const double u = uniform(r, 0, 1);
    return apply(transform, barycentric(corners, u, uniform(r, 0, 1 - u)));
}
