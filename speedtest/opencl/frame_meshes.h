/* How building on the device copes with many meshes and with large ones. Sizes are numbers of blobs. */
#ifndef SPEEDTEST_OPENCL_FRAME_MESHES_H
#define SPEEDTEST_OPENCL_FRAME_MESHES_H

#include "device.h"
#include <stddef.h>

/* One call for `count` trees, against one for a single tree of the same triangles. */
void measure_many_meshes(const device *d, size_t count);

/* The time for each triangle in meshes of several sizes. */
void measure_large_meshes(const device *d, const size_t *sizes, size_t size_count);

#endif
