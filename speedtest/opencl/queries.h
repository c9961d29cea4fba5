/* Queries on the device. */
#ifndef SPEEDTEST_OPENCL_QUERIES_H
#define SPEEDTEST_OPENCL_QUERIES_H

#include "device.h"

void measure_device_rays(const device *d);
void measure_device_points(const device *d);

/* Also times moving the instances. */
void measure_device_instances(const device *d);

#endif
