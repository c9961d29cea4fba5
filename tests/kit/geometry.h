/* A description of geometry, from which both the library's trees and the right answers are made. */
#ifndef WORLD_H
#define WORLD_H

#include "meshes.h"

#define FLOAT_SQRT sqrtf
#include "callbacks.h"

enum { MAX_OBJECTS = 6, MAX_SPHERES = 128 };

/* A mesh, or custom shapes: a run of the world's spheres, whose start is their tag. */
typedef struct object {
    mesh triangles;
    uint32_t first_sphere, sphere_count;
} object;

typedef struct placement {
    unsigned object;
    affine transform;
    uint32_t mask;
} placement;

/* Unless it is instanced, a world is its first object, placed once where it stands. */
typedef struct world {
    object objects[MAX_OBJECTS];
    tbvh_sphere spheres[MAX_SPHERES];
    placement *placements;
    unsigned object_count, sphere_count;
    size_t placement_count;
    bool instanced;
} world;

/* A world takes over the meshes that it is given. */
world *world_of(mesh m);
world *world_of_spheres(unsigned count, rng seed);
world *world_instanced(void);
unsigned world_add_mesh(world *w, mesh m);
unsigned world_add_spheres(world *w, unsigned count, rng seed);
void world_place(world *w, unsigned object, affine transform, uint32_t mask);
void world_free(world *w);

/* One world of each kind, in [-8,8]^3 or so, for tests that cross a feature with all of them. The instances are turned,
 * mirrored and masked, and those of meshes unevenly scaled. Any two seeds give worlds that can be refitted to each
 * other. */
typedef enum { SAMPLE_MESH, SAMPLE_INSTANCES, SAMPLE_SHAPES, SAMPLE_MIXED, SAMPLE_KINDS } sample_kind;
world *world_sample(int kind, size_t prims, rng seed);

static inline const object *placed_object(const world *w, size_t i) { return &w->objects[w->placements[i].object]; }
static inline size_t object_prims(const object *o) { return o->triangles.count + o->sphere_count; }
static inline uint32_t instance_number(const world *w, size_t i) { return w->instanced ? (uint32_t)i : TBVH_NONE; }

/* A point on a random triangle, or in a random sphere, in world space. */
vec world_random_point(const world *w, rng *r);

/* Which primitives a query sees. */
typedef struct view {
    uint32_t mask;
    tbvh_cull cull;
    const float *alphas; /* ALPHA_COUNT entries for the cut-out filter, or NULL for no filter */
} view;

static const view EVERYTHING = {0, TBVH_CULL_NONE, NULL};

#endif
