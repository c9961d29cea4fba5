#include "instance_grid.h"
#include "support/camera.h"
#include "support/random.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stddef.h>
#include <stdint.h>

enum { ACROSS = 25, LAYERS = GRID_INSTANCES / (ACROSS * ACROSS) };

#define JITTER 0.25f /* in cells */
#define MIN_SCALE 0.6f
#define MAX_SCALE 1.2f
#define RADIANS_PER_FRAME 0.05f

/* A cell is as wide as the mesh's diagonal. */
static float cell_size(const scene *mesh) { return v3_length(v3_sub(mesh->hi, mesh->lo)); }

static vec3 grid_extent(const scene *mesh) { return v3_scale(v3(ACROSS, LAYERS, ACROSS), cell_size(mesh)); }

void pose_at_random(const scene *mesh, vec3 position, unsigned frame, uint64_t *seed, float transform[12]) {
    vec3 center = v3_mix(mesh->lo, mesh->hi, 0.5f), axis = random_direction(seed);
    float angle = random_between(seed, 0, 2 * PI) + RADIANS_PER_FRAME * (float)frame;
    float scale = random_between(seed, MIN_SCALE, MAX_SCALE), offset[3];
    v3_store(offset, position);
    for (size_t k = 0; k < 3; k++) {
        float unit[3] = {0, 0, 0}, *out = transform + 4 * k;
        unit[k] = scale;
        v3_store(out, v3_rotate(v3_load(unit), axis, angle));
        out[3] = offset[k] - v3_dot(v3_load(out), center);
    }
}

void grid_instances(const scene *mesh, tbvh_bvh *tree, unsigned frame, tbvh_instance *instances) {
    uint64_t seed = 1;
    for (size_t i = 0; i < GRID_INSTANCES; i++) {
        size_t column = i % ACROSS, row = i / ACROSS % ACROSS, layer = i / ACROSS / ACROSS;
        vec3 cell = v3((float)column, (float)layer, (float)row);
        vec3 position = v3_scale(v3_step(cell, random_direction(&seed), JITTER), cell_size(mesh));
        pose_at_random(mesh, position, frame, &seed, instances[i].transform);
        instances[i].bvh = tree;
        instances[i].mask = 0;
    }
}

float grid_diagonal(const scene *mesh) { return v3_length(grid_extent(mesh)); }

camera grid_camera(const scene *mesh) {
    vec3 extent = grid_extent(mesh);
    camera view = {v3_mul(extent, v3(0.8f, 0.8f, 1.25f)), v3_scale(extent, 0.5f), {0, 1, 0}, 50};
    return view;
}
