#include "geometry.h"

#include "check.h"

#include <stdlib.h>

world *world_instanced(void) {
    world *w = NEW(world, 1);
    w->instanced = true;
    return w;
}

static world *standing_alone(world *w) {
    w->instanced = false;
    world_place(w, 0, scaled(1), 0);
    return w;
}

world *world_of(mesh m) {
    world *w = world_instanced();
    world_add_mesh(w, m);
    return standing_alone(w);
}

world *world_of_spheres(unsigned count, rng seed) {
    world *w = world_instanced();
    world_add_spheres(w, count, seed);
    return standing_alone(w);
}

unsigned world_add_mesh(world *w, mesh m) {
    REQUIRE(w->object_count < MAX_OBJECTS);
    w->objects[w->object_count].triangles = m;
    return w->object_count++;
}

unsigned world_add_spheres(world *w, unsigned count, rng seed) {
    REQUIRE(w->object_count < MAX_OBJECTS && w->sphere_count + count <= MAX_SPHERES);
    w->objects[w->object_count].first_sphere = w->sphere_count;
    w->objects[w->object_count].sphere_count = count;
    for (unsigned i = 0; i < count; i++) {
        const vec center = random_point(&seed, 4);
        w->spheres[w->sphere_count++] = sphere_at(center, log_uniform(&seed, 0.1, 1));
    }
    return w->object_count++;
}

void world_place(world *w, unsigned object, affine transform, uint32_t mask) {
    const size_t count = w->placement_count++;
    if ((count & (count + 1)) == 0) {
        placement *grown = (placement *)realloc(w->placements, (2 * count + 1) * sizeof(placement));
        REQUIRE(grown);
        w->placements = grown;
    }
    const placement p = {object, transform, mask};
    w->placements[count] = p;
}

void world_free(world *w) {
    for (unsigned i = 0; i < w->object_count; i++) mesh_free(&w->objects[i].triangles);
    free(w->placements);
    free(w);
}

world *world_sample(int kind, size_t prims, rng seed) {
    const unsigned spheres = prims < MAX_SPHERES ? (unsigned)prims : (unsigned)MAX_SPHERES;
    if (kind == SAMPLE_MESH) return world_of(mesh_soup(prims, seed));
    if (kind == SAMPLE_SHAPES) return world_of_spheres(spheres, seed);
    world *w = world_instanced();
    world_add_mesh(w, mesh_soup(prims / 4 + 1, seed));
    world_add_mesh(w, mesh_ball(prims < 100 ? 1 : 3, uniform(&seed, 0, 0.3)));
    world_add_mesh(w, mesh_stack(1));
    for (unsigned i = 0; kind == SAMPLE_MIXED && i < 2; i++) world_add_spheres(w, spheres / 8 + 1, seed + i);
    const uint32_t masks[] = {0, 1, 2, 3, 0x80000000u, 0x100, 1};
    for (unsigned i = 0; i < 15; i++) {
        const unsigned chosen = i % w->object_count;
        vec scale = add(xyz(0.6, 0.6, 0.6), random_point(&seed, 0.45));
        if (w->objects[chosen].sphere_count) scale.y = scale.z = scale.x;
        if (i % 2) scale.x = -scale.x;
        const vec offset = random_point(&seed, 5);
        world_place(w, chosen, random_turn(&seed, scale, offset), masks[i % COUNT(masks)]);
    }
    return w;
}

vec world_random_point(const world *w, rng *r) {
    const size_t i = random_below(r, w->placement_count);
    const object *o = placed_object(w, i);
    const size_t prim = random_below(r, object_prims(o));
    const affine *transform = &w->placements[i].transform;
    if (o->sphere_count) {
        const tbvh_sphere *sphere = &w->spheres[o->first_sphere + prim];
        return apply(transform, along(load(sphere->center), random_direction(r), sphere->radius));
    }
    vec corners[3];
    mesh_corners(&o->triangles, prim, corners);
    const double u = uniform(r, 0, 1);
    return apply(transform, barycentric(corners, u, uniform(r, 0, 1 - u)));
}
