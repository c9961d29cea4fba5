/* For tests that make calls and run kernels of their own on the backends' device. */
#ifndef OPENCL_H
#define OPENCL_H

#include "device.h"
#include "geometry.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

/* Checks that a call succeeded, and shows the context's message if not. */
#define CHECK_TOCL(call) device_check(call, __FILE__, __LINE__)
bool device_check(tocl_status status, const char *file, int line);

/* A copy of the data on the device, or NULL for no data. */
cl_mem device_buffer(const void *data, size_t size);

/* Waits for the queue, copies the buffer back and releases it. */
void device_collect(cl_mem buffer, void *data, size_t size);

/* Copies for a build or a refit, in buffers that end with their arrays. device_release releases those. */
tocl_geometry device_mesh(uint32_t tree, tbvh_mesh m);
tocl_geometry device_object(uint32_t tree, const geometry *g, const object *o);
void device_release(const tocl_geometry *input);

/* The instances, with the tree of each object's number, as structs in one buffer that the caller releases. */
tocl_instances device_instances(const geometry *g, const uint32_t trees[MAX_OBJECTS]);
void device_build_top_level(tocl_scene *scene, const geometry *g, const uint32_t trees[MAX_OBJECTS]);

void device_count_hits(tocl_scene *scene, query_data data, const tbvh_ray *rays, size_t count, uint32_t *counts);

/* Compiles a file with the other fields of `source`. If that has a filter, callbacks.h is put before the file. */
tocl_program *device_program(const char *path, tocl_source source);
tocl_source plain_source(void);

#endif
