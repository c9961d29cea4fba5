/* Queries on the device. */
#ifndef SPEEDTEST_OPENCL_QUERIES_H
#define SPEEDTEST_OPENCL_QUERIES_H

#include "device.h"

void measure_device_rays(const device *d);
void measure_device_points(const device *d);

/* Also times moving the instances. */
void measure_device_instances(const device *d);

/* The generated workloads, in each layout. */
void measure_device_curves(const device *d);
void measure_device_motion(const device *d);
void measure_device_scenes(const device *d);

#endif
