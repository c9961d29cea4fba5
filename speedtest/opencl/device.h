/* The OpenCL device, and the calls on it that the measurements share. */
#ifndef SPEEDTEST_OPENCL_DEVICE_H
#define SPEEDTEST_OPENCL_DEVICE_H

#include "speedtest/bench/bench.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"
#include <stddef.h>

typedef struct device {
    bench *b;
    tocl_context *context;
    const tocl_info *info;
    batch_size size;
    unsigned layouts; /* those of the options that a device can trace */
} device;

/* Reports all the devices as a table. */
void device_list(void);

/* NULL if the run uses no device, or if it can do without one and there is none. */
device *device_open(bench *b);
void device_close(device *d);

/* The layouts of --layout, or if that was not given, only the best for the query: each layout costs a compilation. */
unsigned device_layouts_for(const device *d, tocl_query_kind kind);

/* "tuner" or "default" if that chose the layout as the best for the query, and otherwise "". */
const char *device_chooser(const device *d, unsigned layout, tocl_query_kind kind);

/* These fail if need be. */
void must_tocl(const device *d, tocl_status status, const char *action);
void must_cl(cl_int error, const char *action);
cl_mem device_buffer(const device *d, size_t size);
cl_mem device_buffer_of(const device *d, const void *contents, size_t size);
tocl_scene *device_upload(const device *d, const tbvh_bvh *tree);

/* Blocking copies, which return their seconds. */
double device_write(const device *d, cl_mem to, const void *from, size_t size);
double device_read(const device *d, cl_mem from, void *to, size_t size);

#endif
