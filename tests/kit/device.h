/* The OpenCL side of a backend. It names no OpenCL type, so that no_device.c can stand in where there is no OpenCL, and
 * tests/shaders/device.c can put a shading language in its place. */
#ifndef DEVICE_H
#define DEVICE_H

#include "geometry.h"
#include "tiny_bvh.h"

struct tocl_context;
struct tocl_scene;

/* Opens the best device on first use and prints its name. Only a build without OpenCL gives NULL. */
struct tocl_context *device_context(void);

struct tocl_scene *device_upload(const tbvh_bvh *bvh); /* NULL if it is more than a shader can bind */
void device_update(struct tocl_scene *scene, const tbvh_bvh *bvh);
void device_free(struct tocl_scene *scene);
const void *device_storage(const struct tocl_scene *scene); /* its cl_mem, to compare */

/* Whether the five functions after this one may be called. */
bool device_can_build(void);

/* `trees` has the number of each object's tree in the scene, or TBVH_NONE. A build makes the trees that are missing and
 * notes their numbers. A refit first refits the others. Both end with the top level, if the geometry is instanced. */
struct tocl_scene *device_create(tbvh_layout layout, bool instanced);
void device_build(struct tocl_scene *scene, const geometry *g, uint32_t trees[MAX_OBJECTS]);
void device_refit(struct tocl_scene *scene, const geometry *g, uint32_t trees[MAX_OBJECTS]);
void device_build_mesh(struct tocl_scene *scene, uint32_t tree, tbvh_mesh m);

/* `tree` may be TBVH_NONE, for the whole scene. */
tbvh_bvh *device_download(struct tocl_scene *scene, uint32_t tree, const tbvh_options *options);

/* What a query sees, and what its filter and shapes read. `origins` has three floats for each input, and is needed with
 * a filter. */
typedef struct query_data {
    const geometry *geom;
    visibility visible;
    const float *origins;
    per_input each;
} query_data;

/* `occluded` may be NULL. */
void device_trace(struct tocl_scene *scene, query_data data, const tbvh_ray *rays, size_t count, tbvh_hit *hits,
                  uint8_t *occluded);
void device_find_points(struct tocl_scene *scene, query_data data, const tbvh_sphere *spheres, size_t count,
                        tbvh_point *points);

/* The winding numbers of the points, and the signed distances of the spheres. Shaders lack these. */
void device_wind(struct tocl_scene *scene, query_data data, float accuracy, const float *points,
                 const tbvh_sphere *spheres, size_t count, float *windings, tbvh_point *nearest);

/* Each of the scene's trees must have an index. Of the data, only the geometry and the times count. */
void device_get_surfaces(struct tocl_scene *scene, query_data data, const tbvh_hit *hits, size_t count,
                         tbvh_surface *surfaces);

/* The arguments and the result of tbvh_safe_origin; safe_origin.cl has the same struct. */
typedef struct safe_origin_call {
    float corners[9], transform[12], dir[3], origin[3];
    uint32_t instanced;
    tbvh_hit hit;
} safe_origin_call;

void device_safe_origins(safe_origin_call *calls, size_t count);

#endif
