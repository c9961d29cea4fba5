/* Trees that the device builds and refits from its own memory, and the check of a scene that the device has written. */
#ifndef SPEEDTEST_OPENCL_DEVICE_TREES_H
#define SPEEDTEST_OPENCL_DEVICE_TREES_H

#include "device.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/validate.h"
#include "tiny_ocl.h"
#include "wall_time.h"
#include <stdbool.h>
#include <stddef.h>

/* A workload's mesh on the device. A tree is built on the bent vertices before it is refitted to the true ones, so
 * that the workload's rays show whether the refit worked. */
typedef struct device_mesh {
    const device *d;
    workload *work;
    cl_mem vertices, bent_vertices, indices;
} device_mesh;

device_mesh device_mesh_open(const device *d, workload *work);
void device_mesh_close(const device_mesh *mesh);

/* A scene that holds the mesh in `count` trees of equal size. If there are several, each has one instance. */
typedef struct device_trees {
    const device_mesh *mesh;
    tocl_scene *scene;
    tocl_geometry *geometries;
    size_t count;
} device_trees;

/* It takes over `scene`, which must be instanced if `count` is more than 1. */
device_trees device_trees_open(const device_mesh *mesh, tocl_scene *scene, size_t count);
void device_trees_close(const device_trees *trees);

/* Each times one call for all the trees, and leaves them on the true vertices. */
wall_time device_trees_time_build(device_trees *trees);
wall_time device_trees_time_refit(device_trees *trees);

void device_trees_build_bent(device_trees *trees);

/* Adds the cell of the scratch memory that the context holds, for each of so many primitives. */
void cell_of_scratch(const tocl_scene *scene, size_t prims);

/* Adds the cell of the SAH cost of a scene's top level or only tree. */
void cell_of_sah_cost(const device *d, tocl_scene *scene);

tocl_scene *device_new_scene(const device *d, unsigned layout, bool instances);

/* Makes hits in the instances that are the pieces of a mesh into hits in the whole. A hit outside any piece keeps its
 * instance, and so is found wrong. */
void device_join_hits(tbvh_hit *hits, size_t count, size_t piece_triangles);

/* Both fail unless the scene comes back through tocl_download, and then validate some of the workload's rays in it. */
tally device_check_scene(const device *d, tocl_scene *scene, workload *work, const char *source);
tally device_trees_check(const device_trees *trees, const char *source);

#endif
