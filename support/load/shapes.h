/* The few kinds of surface that the built-in hall is made of. */
#ifndef SUPPORT_LOAD_SHAPES_H
#define SUPPORT_LOAD_SHAPES_H

#include "support/scene.h"
#include "support/vec3.h"
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Adds triangles to a scene, each with the material at `material_index`. Once memory has run out, it adds nothing more.
 */
typedef struct mesh_builder {
    scene *out;
    size_t capacity; /* in vertices, and in triangles */
    uint8_t material_index;
    bool failed;
    uint64_t seed;
} mesh_builder;

/* Adds the triangles of a grid of columns x rows cells, and returns its (columns + 1) x (rows + 1) vertices, row by
 * row, for the caller to fill in before it adds anything else. NULL if memory has run out. */
vec3 *add_grid(mesh_builder *m, unsigned columns, unsigned rows);

/* The corners are given in order round the edge. */
void add_quad(mesh_builder *m, vec3 a, vec3 b, vec3 c, vec3 d);
void add_box(mesh_builder *m, vec3 lo, vec3 hi);

/* `base` is the centre of the box's bottom face. */
void add_standing_box(mesh_builder *m, vec3 base, float width, float height, float depth);

/* A surface of revolution: an outline turned about the vertical through `base`. */
typedef struct lathe {
    const float (*outline)[2]; /* radius and height */
    unsigned points, sides;
    unsigned smoothing;       /* rows to each span of a spline through the outline; 1 = straight lines */
    unsigned flutes;          /* vertical grooves, as on a column */
    float flute_depth, twist; /* as a share of the radius, and in turns from bottom to top */
} lathe;

void add_lathe(mesh_builder *m, const lathe *shape, vec3 base, float scale);
void add_sphere(mesh_builder *m, vec3 center, float radius, unsigned sides);

/* A round tube along at least two points. */
void add_tube(mesh_builder *m, const vec3 *path, unsigned points, float radius, unsigned sides);

/* A pointed leaf from `root` to `root + dir`, whose tip then bends down by `droop` times its length. */
void add_leaf(mesh_builder *m, vec3 root, vec3 dir, float width, float droop, unsigned segments);

#endif
