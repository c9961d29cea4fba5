/* A description of geometry, from which both the library's trees and the right answers are made. */
#ifndef GEOMETRY_H
#define GEOMETRY_H

#include "meshes.h"
#include "vectors.h"
#include "tiny_bvh.h"

enum { MAX_OBJECTS = 6, MAX_SPHERES = 128 };

/* A mesh, or custom shapes: a range of the geometry's spheres, with `first_sphere` as their tag. */
typedef struct object {
    mesh triangles;
    uint32_t first_sphere, sphere_count;
} object;

typedef struct instance_desc {
    unsigned object;
    affine transform;
    uint32_t mask;
} instance_desc;

/* Geometry that is not instanced has one object, and one instance of it with the identity transform. That lets the
 * oracle treat both cases alike. */
typedef struct geometry {
    object objects[MAX_OBJECTS];
    tbvh_sphere spheres[MAX_SPHERES];
    instance_desc *instances;
    unsigned object_count, sphere_count;
    size_t instance_count;
    bool instanced;
} geometry;

/* The geometry takes ownership of the meshes that it is given. */
geometry *geometry_of(mesh m);
geometry *geometry_of_spheres(unsigned count, rng seed);
geometry *geometry_instanced(void);
unsigned geometry_add_mesh(geometry *g, mesh m);
unsigned geometry_add_spheres(geometry *g, unsigned count, rng seed);
void geometry_add_instance(geometry *g, unsigned object, affine transform, uint32_t mask);
void geometry_free(geometry *g);

/* A sample of each kind of tree, in about [-8,8]^3, for tests that try a feature on all of them. The instances are
 * rotated, mirrored and masked, and those of meshes unevenly scaled. The tree of one seed can be refitted to the
 * geometry of any other. */
typedef enum { SAMPLE_MESH, SAMPLE_INSTANCES, SAMPLE_SHAPES, SAMPLE_MIXED, SAMPLE_KINDS } sample_kind;
geometry *geometry_sample(int kind, size_t prims, rng seed);

static inline const object *object_of_instance(const geometry *g, size_t i) {
    return &g->objects[g->instances[i].object];
}
static inline size_t object_prims(const object *o) { return o->triangles.count + o->sphere_count; }
static inline uint32_t instance_number(const geometry *g, size_t i) { return g->instanced ? (uint32_t)i : TBVH_NONE; }

/* A point on a random triangle, or on a random sphere, in world space. */
vec geometry_random_point(const geometry *g, rng *r);

/* Which primitives a query sees. */
typedef struct visibility {
    uint32_t mask;
    tbvh_cull cull;
    const float *alphas; /* ALPHA_COUNT entries for the cut-out filter, or NULL for no filter */
} visibility;

static const visibility EVERYTHING = {0, TBVH_CULL_NONE, NULL};

/* What travels beside a query's inputs, as in tbvh_query. Each array is NULL, or has an entry for each input. */
typedef struct per_input {
    float time;
    const float *times;
    const uint32_t *masks;
    const tbvh_hit *skips;
} per_input;

static const per_input ALL_ALIKE = {0, NULL, NULL, NULL};

static inline bool is_all_alike(per_input each) { return each.time == 0 && !each.times && !each.masks && !each.skips; }

#endif
