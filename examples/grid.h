/* A mesh that samples a surface on a square grid. The surface can move while the triangles stay the same. */
#ifndef EXAMPLES_GRID_H
#define EXAMPLES_GRID_H

#include "support/macros.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stddef.h>
#include <stdint.h>

enum { GRID_CELLS = 64, GRID_SIDE = GRID_CELLS + 1, GRID_TRIANGLES = 2 * GRID_CELLS * GRID_CELLS };

/* A renderer's own vertex. The library reads the position at its start, and steps over the rest. */
typedef struct vertex {
    float position[3], s, t;
} vertex;

typedef struct grid {
    vertex vertices[GRID_SIDE * GRID_SIDE];
    uint16_t triangles[GRID_TRIANGLES][3];
} grid;

/* s and t run from 0 to 1. */
typedef vec3 surface_function(float s, float t, float time);

/* The result points into the grid. */
static inline tbvh_mesh grid_sample(grid *g, surface_function *surface, float time) {
    size_t count = 0;
    for (unsigned i = 0; i < GRID_SIDE * GRID_SIDE; i++) {
        const unsigned column = i % GRID_SIDE, row = i / GRID_SIDE;
        vertex *v = &g->vertices[i];
        v->s = (float)column / (float)GRID_CELLS;
        v->t = (float)row / (float)GRID_CELLS;
        v3_store(v->position, surface(v->s, v->t, time));
        if (column == GRID_CELLS || row == GRID_CELLS) continue;
        const unsigned corners[4] = {i, i + 1, i + 1 + GRID_SIDE, i + GRID_SIDE};
        for (unsigned half = 0; half < 2; half++, count++)
            for (unsigned k = 0; k < 3; k++) g->triangles[count][k] = (uint16_t)corners[k ? k + half : 0];
    }
    tbvh_mesh mesh = ZERO;
    mesh.vertices = g->vertices;
    mesh.vertex_count = (size_t)GRID_SIDE * GRID_SIDE;
    mesh.vertex_stride = sizeof(vertex);
    mesh.indices = g->triangles;
    mesh.index_size = sizeof(uint16_t);
    mesh.triangle_count = count;
    return mesh;
}

/* Converts turns to radians. 0 and 1 give exactly the same angle, so that the seam of a mesh is closed. */
static inline float grid_angle(float turns) { return 2 * PI * (turns - floorf(turns)); }

#endif
