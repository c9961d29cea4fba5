/* A description of geometry, from which both the library's trees and the right answers are made. */
#ifndef GEOMETRY_H
#define GEOMETRY_H

#include "meshes.h"
#include "parts.h"
#include "vectors.h"
#include "tiny_bvh.h"

enum { MAX_OBJECTS = 6, MAX_SCENES = TBVH_MAX_LEVELS, MAX_TREES = MAX_OBJECTS + MAX_SCENES, MAX_SPHERES = 128 };

typedef struct instance_desc {
    unsigned object;
    affine transform;
    uint32_t mask;
    affine *key_frames; /* if it moves */
    size_t key_frame_count;
} instance_desc;

/* One of these: a mesh for tbvh_build; custom shapes, which are a range of the geometry's spheres with `first_sphere`
 * as their tag; a list of meshes or curves; or an inner scene. */
typedef struct object {
    mesh triangles;
    uint32_t first_sphere, sphere_count;
    part *parts;
    size_t part_count, part_prims;
    instance_desc *instances;
    size_t instance_count, paths;
} object;

/* Geometry that is not instanced has one object, and one instance of it with the identity transform. That lets the
 * oracle treat both cases alike. */
typedef struct geometry {
    object objects[MAX_TREES]; /* the inner scenes start at MAX_OBJECTS */
    tbvh_sphere spheres[MAX_SPHERES];
    instance_desc *instances;
    unsigned object_count, scene_count, sphere_count;
    size_t instance_count;
    bool instanced;
    bool general; /* whether it has lists, inner scenes or motion; its scenes then come from tbvh_build_scene */
} geometry;

/* The geometry takes ownership of the meshes and parts that it is given. */
geometry *geometry_of(mesh m);
geometry *geometry_of_spheres(unsigned count, rng seed);
geometry *geometry_instanced(void);
unsigned geometry_add_mesh(geometry *g, mesh m);
unsigned geometry_add_spheres(geometry *g, unsigned count, rng seed);
void geometry_add_instance(geometry *g, unsigned object, affine transform, uint32_t mask);
void geometry_free(geometry *g);

geometry *geometry_of_parts(const part *parts, size_t count);
static inline geometry *geometry_of_part(part p) { return geometry_of_parts(&p, 1); }
unsigned geometry_add_parts(geometry *g, const part *parts, size_t count);
static inline unsigned geometry_add_part(geometry *g, part p) { return geometry_add_parts(g, &p, 1); }

/* With one key frame, the instance stays still. */
void geometry_add_moving_instance(geometry *g, unsigned object, const affine *key_frames, size_t count, uint32_t mask);

/* Moves the instances so far into an inner scene, and gives that object's number. */
unsigned geometry_make_scene(geometry *g);

/* Makes the first object the whole geometry. */
geometry *geometry_without_instancing(geometry *g);

/* A sample of each kind of tree, in about [-8,8]^3, for tests that try a feature on all of them. The instances are
 * rotated, mirrored and masked, and those of meshes unevenly scaled. The tree of one seed can be refitted to the
 * geometry of any other. The kinds from SAMPLE_KINDS on are general, and the last has every feature. */
typedef enum {
    SAMPLE_MESH,
    SAMPLE_INSTANCES,
    SAMPLE_SHAPES,
    SAMPLE_MIXED,
    SAMPLE_KINDS,
    SAMPLE_MESH_LIST = SAMPLE_KINDS,
    SAMPLE_DEFORMING,
    SAMPLE_CURVES,
    SAMPLE_NESTED,
    SAMPLE_MOVING_INSTANCES,
    SAMPLE_COMBINED,
    ALL_SAMPLE_KINDS
} sample_kind;
geometry *geometry_sample(int kind, size_t prims, rng seed);

static inline const object *object_of_instance(const geometry *g, size_t i) {
    return &g->objects[g->instances[i].object];
}
static inline size_t object_prims(const object *o) { return o->triangles.count + o->sphere_count + o->part_prims; }
static inline size_t object_paths(const object *o) { return o->instances ? o->paths : 1; }
size_t geometry_paths(const geometry *g);

static inline bool has_key_frames(const object *o) {
    for (size_t i = 0; i < o->part_count; i++)
        if (o->parts[i].key_frame_count > 1) return true;
    return false;
}

static inline uint32_t instance_number(const geometry *g, size_t i) { return g->instanced ? (uint32_t)i : TBVH_NONE; }

/* A point on a random primitive, in world space at time 0. */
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

static inline float time_of(per_input each, size_t i) { return each.times ? each.times[i] : each.time; }

/* Drops the entries of the first inputs. */
static inline per_input from_input(per_input each, size_t first) {
    if (each.times) each.times += first;
    if (each.masks) each.masks += first;
    if (each.skips) each.skips += first;
    return each;
}

static inline bool is_all_alike(per_input each) { return each.time == 0 && !each.times && !each.masks && !each.skips; }

#endif
