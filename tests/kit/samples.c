/* The samples of geometry.h. */
#include "check.h"
#include "geometry.h"
#include "meshes.h"
#include "parts.h"
#include "vectors.h"
#include "tiny_bvh.h"

static const uint32_t MASKS[] = {0, 1, 2, 3, 0x80000000u, 0x100, 1};

static unsigned at_most(size_t count, unsigned most) { return count < most ? (unsigned)count : most; }

static geometry *instanced_sample(bool with_spheres, size_t prims, rng seed) {
    geometry *g = geometry_instanced();
    geometry_add_mesh(g, mesh_soup(prims / 4 + 1, seed));
    geometry_add_mesh(g, mesh_ball(prims < 100 ? 1 : 3, uniform(&seed, 0, 0.3)));
    geometry_add_mesh(g, mesh_stack(1));
    for (unsigned i = 0; with_spheres && i < 2; i++)
        geometry_add_spheres(g, at_most(prims, MAX_SPHERES) / 8 + 1, seed + i);
    for (unsigned i = 0; i < 15; i++) {
        const unsigned chosen = i % g->object_count;
        vec scale = add(xyz(0.6, 0.6, 0.6), random_point(&seed, 0.45));
        if (g->objects[chosen].sphere_count) scale.y = scale.z = scale.x;
        if (i % 2) scale.x = -scale.x;
        const vec offset = random_point(&seed, 5);
        geometry_add_instance(g, chosen, random_rotation(&seed, scale, offset), MASKS[i % COUNT(MASKS)]);
    }
    return g;
}

/* The first mesh stays still, and the fourth is empty. */
static unsigned add_mesh_list(geometry *g, size_t prims, size_t key_frames, bool masked, rng seed) {
    const mesh meshes[] = {mesh_soup(prims / 4 + 1, seed), mesh_soup(prims / 2 + 1, seed + 10),
                           mesh_ball(prims < 100 ? 1 : 2, 0.2), mesh_empty(), mesh_slivers(prims / 20 + 1, seed)};
    part parts[COUNT(meshes)];
    for (size_t i = 0; i < COUNT(meshes); i++) {
        const uint32_t mask = masked ? MASKS[(i + seed) % COUNT(MASKS)] : 0;
        parts[i] = part_moving(part_of_mesh(meshes[i], mask), i ? key_frames : 1, 2, seed + i);
    }
    return geometry_add_parts(g, parts, COUNT(parts));
}

/* Thick strands, spheres that stay still, and thin strands. */
static unsigned add_curves(geometry *g, size_t prims, size_t key_frames, bool masked, rng seed) {
    part beads = part_of_hair(prims / 16 + 1, 1, 0.5, seed + 10);
    part parts[] = {part_of_hair(prims / 10 + 1, 4, 0.5, seed), part_of_spheres(beads.vertices, beads.vertex_count),
                    part_of_hair(prims / 6 + 1, 2, 0.02, seed + 20)};
    part_free(&beads);
    for (size_t i = 0; i < COUNT(parts); i++) {
        parts[i] = part_moving(parts[i], i == 1 ? 1 : key_frames, 2, seed + i);
        parts[i].mask = masked ? MASKS[(i + seed) % COUNT(MASKS)] : 0;
    }
    return geometry_add_parts(g, parts, COUNT(parts));
}

/* Every other instance is mirrored. Those of triangles alone may be scaled unevenly. */
static void add_instance(geometry *g, unsigned placed, size_t key_frames, bool evenly, rng *r) {
    const size_t i = g->instance_count;
    affine frames[5];
    REQUIRE(key_frames <= COUNT(frames));
    for (size_t k = 0; k < key_frames; k++) {
        vec scale = add(xyz(0.6, 0.6, 0.6), random_point(r, 0.25));
        if (evenly) scale.y = scale.z = scale.x;
        if (i % 2) scale.x = -scale.x;
        const vec offset = random_point(r, 4);
        frames[k] = random_rotation(r, scale, offset);
    }
    geometry_add_moving_instance(g, placed, frames, key_frames, i % 3 == 1 ? MASKS[(i + placed) % COUNT(MASKS)] : 0);
}

/* Three levels, with trees that are shared between them. */
static geometry *nested_sample(size_t prims, rng seed) {
    geometry *g = geometry_instanced();
    const unsigned first = add_mesh_list(g, prims / 8, 1, false, seed);
    const unsigned second = add_mesh_list(g, prims / 16, 1, false, seed + 1);
    unsigned inner = first;
    for (int level = 0; level < 3; level++) {
        if (level) inner = geometry_make_scene(g);
        for (int i = 0; i < 4; i++) add_instance(g, i == 1 || i == 2 ? inner : i ? first : second, 1, false, &seed);
    }
    return g;
}

static geometry *moving_instances_sample(size_t prims, rng seed) {
    const size_t key_frames[] = {2, 1, 3, 5, 2, 4, 1};
    geometry *g = geometry_instanced();
    add_mesh_list(g, prims / 8, 1, false, seed);
    add_mesh_list(g, prims / 8, 3, false, seed + 1);
    for (unsigned i = 0; i < COUNT(key_frames); i++) add_instance(g, i % 2, key_frames[i], false, &seed);
    return g;
}

static geometry *combined_sample(size_t prims, rng seed) {
    geometry *g = geometry_instanced();
    const unsigned still = add_mesh_list(g, prims / 16, 1, true, seed);
    const unsigned deforming = add_mesh_list(g, prims / 16, 2, true, seed + 1);
    const unsigned hair = add_curves(g, prims / 16, 1, true, seed),
                   waving = add_curves(g, prims / 16, 3, true, seed + 1);
    const unsigned shapes = geometry_add_spheres(g, at_most(prims / 32 + 1, MAX_SPHERES), seed);
    add_instance(g, deforming, 3, false, &seed);
    add_instance(g, waving, 1, true, &seed);
    add_instance(g, shapes, 2, true, &seed);
    const unsigned inner = geometry_make_scene(g);
    add_instance(g, still, 1, false, &seed);
    add_instance(g, inner, 4, true, &seed);
    add_instance(g, hair, 2, true, &seed);
    const unsigned middle = geometry_make_scene(g);
    add_instance(g, middle, 1, true, &seed);
    add_instance(g, waving, 5, true, &seed);
    add_instance(g, inner, 1, true, &seed);
    add_instance(g, middle, 2, true, &seed);
    return g;
}

static geometry *list_sample(unsigned (*add_list)(geometry *, size_t, size_t, bool, rng), size_t prims,
                             size_t key_frames, bool masked, rng seed) {
    geometry *g = geometry_instanced();
    add_list(g, prims, key_frames, masked, seed);
    return geometry_without_instancing(g);
}

geometry *geometry_sample(int kind, size_t prims, rng seed) {
    switch (kind) {
    case SAMPLE_MESH: return geometry_of(mesh_soup(prims, seed));
    case SAMPLE_SHAPES: return geometry_of_spheres(at_most(prims, MAX_SPHERES), seed);
    case SAMPLE_MESH_LIST: return list_sample(add_mesh_list, prims, 1, true, seed);
    case SAMPLE_DEFORMING: return list_sample(add_mesh_list, prims, 3, false, seed);
    case SAMPLE_CURVES: return list_sample(add_curves, prims, 1, false, seed);
    case SAMPLE_NESTED: return nested_sample(prims, seed);
    case SAMPLE_MOVING_INSTANCES: return moving_instances_sample(prims, seed);
    case SAMPLE_COMBINED: return combined_sample(prims, seed);
    default: return instanced_sample(kind == SAMPLE_MIXED, prims, seed);
    }
}
