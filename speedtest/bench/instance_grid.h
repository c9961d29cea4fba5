/* The instanced scene: copies of a mesh on a jittered grid, each with its own size and rotation. */
#ifndef SPEEDTEST_BENCH_INSTANCE_GRID_H
#define SPEEDTEST_BENCH_INSTANCE_GRID_H

#include "support/camera.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <stdint.h>

enum { GRID_INSTANCES = 10000 };

/* A transform of random size and rotation that puts the middle of the mesh at `position`. */
void pose_at_random(const scene *mesh, vec3 position, unsigned frame, uint64_t *seed, float transform[12]);

/* Fills GRID_INSTANCES instances of `tree`, the mesh's. They turn a little further in each frame. */
void grid_instances(const scene *mesh, tbvh_bvh *tree, unsigned frame, tbvh_instance *instances);

float grid_diagonal(const scene *mesh);

/* It looks at the middle of the grid from just outside it. */
camera grid_camera(const scene *mesh);

#endif
