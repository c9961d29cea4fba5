/* The queries beyond rays, on the OpenCL device. */
#ifndef SPEEDTEST_OPENCL_GEOMETRY_H
#define SPEEDTEST_OPENCL_GEOMETRY_H

#include "device.h"

void measure_device_geometry(const device *d);

#endif
