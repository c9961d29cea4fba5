/* For tests that run kernels of their own on the backends' device. */
#ifndef OPENCL_H
#define OPENCL_H

#include "tiny_ocl.h"

/* Checks that a call succeeded, and shows the context's message if not. */
#define CHECK_TOCL(call) device_check(call, __FILE__, __LINE__)
bool device_check(tocl_status status, const char *file, int line);

/* A copy of the data on the device, or NULL for no data. */
cl_mem device_buffer(const void *data, size_t size);

/* Waits for the queue, copies the buffer back and releases it. */
void device_collect(cl_mem buffer, void *data, size_t size);

/* Compiles a file with the other fields of `source`. If that has a filter, callbacks.h is put before the file. */
tocl_program *device_program(const char *path, tocl_source source);
tocl_source plain_source(void);

#endif
