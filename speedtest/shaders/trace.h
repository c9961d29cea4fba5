/* Times one batch of rays, in OpenCL or in the open language, with the rays and the tree on the device. */
#ifndef SPEEDTEST_SHADERS_TRACE_H
#define SPEEDTEST_SHADERS_TRACE_H

#include "speedtest/bench/batch.h"
#include "speedtest/opencl/device.h"
#include "support/compute/compute.h"
#include "tiny_ocl.h"
#include <stdbool.h>

/* The results are as batch_new_results lays them out, and the caller frees them. */
typedef struct traced {
    double seconds;
    void *results;
} traced;

traced trace_in_opencl(const device *d, tocl_scene *tree, const batch *set);
traced trace_in_shader(compute_program *program, compute_buffer *tree, const batch *set, bool quick);

#endif
