/* The few kinds of surface that the built-in hall is made of. */
#ifndef SUPPORT_SHAPES_H
#define SUPPORT_SHAPES_H

#include "loader.h"

/* Adds to a scene, in the present material. Once memory has run out, it adds nothing more. */
typedef struct modeller {
    scene *out;
    size_t capacity; /* in vertices, and in triangles */
    uint8_t paint;
    bool failed;
    uint64_t seed;
} modeller;

/* Adds the triangles of a grid of columns x rows cells, and returns its (columns + 1) x (rows + 1) vertices, row by
 * row, for the caller to fill in before it adds anything else. NULL if memory has run out. */
vec3 *add_grid(modeller *m, unsigned columns, unsigned rows);

/* The corners go round the edge. */
void add_quad(modeller *m, vec3 a, vec3 b, vec3 c, vec3 d);
void add_box(modeller *m, vec3 lo, vec3 hi);

/* A box that stands on `base`. */
void add_block(modeller *m, vec3 base, float width, float height, float depth);

/* An outline turned about the vertical through `base`. */
typedef struct lathe {
    const float (*outline)[2]; /* radius and height */
    unsigned points, sides;
    unsigned smoothing; /* rows to each span of a spline through the outline; 1 = straight lines */
    unsigned flutes;
    float flute_depth, twist; /* as a share of the radius, and in turns from bottom to top */
} lathe;

void add_lathe(modeller *m, const lathe *shape, vec3 base, float scale);
void add_ball(modeller *m, vec3 center, float radius, unsigned sides);

/* A round tube along at least two points. */
void add_tube(modeller *m, const vec3 *path, unsigned points, float radius, unsigned sides);

/* A pointed leaf that leaves `root` along `dir`, as long as that is, and bends down by `droop` times its length. */
void add_leaf(modeller *m, vec3 root, vec3 dir, float width, float droop, unsigned segments);

#endif
