/* Building the top level on the device. */
#ifndef SPEEDTEST_OPENCL_FRAME_INSTANCES_H
#define SPEEDTEST_OPENCL_FRAME_INSTANCES_H

#include "device.h"
#include <stddef.h>

/* Each size is a number of instances. */
void measure_top_levels(const device *d, const size_t *sizes, size_t size_count);

#endif
