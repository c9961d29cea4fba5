/* Shows why USE_VLOAD_VSTORE wins or loses, by timing the same reads through vload and through typed pointers. */
#ifndef SPEEDTEST_OPENCL_LOADS_H
#define SPEEDTEST_OPENCL_LOADS_H

#include "device.h"

void measure_loads(const device *d);

#endif
