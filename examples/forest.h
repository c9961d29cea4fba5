/* The two parts of forest.c's scene. Each frees its meshes once its trees are built. Lengths are in metres. */
#ifndef EXAMPLES_FOREST_H
#define EXAMPLES_FOREST_H

#include "support/vec3.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stdint.h>

/* Wooded hills. `count` trees make a grove, as many groves a forest, and as many forests the land. The middle grove has
 * a meadow on its summit, which is at the origin. */
tbvh_bvh *build_land(unsigned count);

/* A fox cub that sits at the origin, looks along z and wags its tail. */
tbvh_bvh *build_cub(unsigned hairs);

/* The reflectance at a hit. `path` starts at the instances of the part's own scene. */
vec3 land_color(const tbvh_location *where, const uint32_t *path);
vec3 cub_color(const tbvh_location *where, const uint32_t *path, float u);

/* An instance that is scaled, turned about the vertical and then moved. */
static inline tbvh_instance place(tbvh_bvh *bvh, float scale, float angle, vec3 at) {
    const float c = scale * cosf(angle), s = scale * sinf(angle);
    const tbvh_instance instance = {bvh, {c, 0, s, at.x, 0, scale, 0, at.y, -s, 0, c, at.z}, 0};
    return instance;
}

static inline tbvh_instance place_as_is(tbvh_bvh *bvh) { return place(bvh, 1, 0, v3(0, 0, 0)); }

/* A vertex of a curve. */
typedef struct bead {
    vec3 center;
    float radius;
} bead;

#endif
