/* What is traced, in a form from which this library, the peer and the oracle each make their own. */
#ifndef SPEEDTEST_BENCH_GEOMETRY_H
#define SPEEDTEST_BENCH_GEOMETRY_H

#include "pose.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <stddef.h>

enum { MAX_KEY_FRAMES = 5, NESTED_LEVELS = 3 };

/* Instances of the mesh, or of the level before. */
typedef struct instance_level {
    const tbvh_instance *instances;
    size_t count;
} instance_level;

/* Curves, a mesh, or if instance_count is not 0, the mesh's instances, which may only be rotated, scaled uniformly and
 * moved. What does not apply is zero. */
typedef struct geometry {
    const scene *mesh;
    const tbvh_instance *instances;
    size_t instance_count;
    const tbvh_curves *curves; /* its vertices are of the type tbvh_sphere, and it has indices */
    const tbvh_mesh *pieces;   /* the mesh's triangles in order, in several meshes with vertices of their own */
    size_t piece_count;
    unsigned key_frames;
    const vec3 *frames[MAX_KEY_FRAMES]; /* in place of the mesh's vertices, which its bounds then enclose */
    const pose *poses;                  /* in place of the transforms: all the key frames of each instance in turn */
    const instance_level *levels;       /* NESTED_LEVELS, the innermost first; `instances` then has one for each path */
} geometry;

/* The triangles of the mesh, or the segments. */
size_t geometry_prim_count(const geometry *world);

/* The caller frees the tree. Instances count only if there are `poses` or `levels`. */
tbvh_bvh *geometry_build(const geometry *world, const tbvh_options *settings);

/* What tbvh_locate must give for a hit or a miss. */
tbvh_location geometry_location(const geometry *world, const tbvh_hit *hit);

#endif
