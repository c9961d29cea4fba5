/* What tiny_ocl.h costs: its launches against raw OpenCL calls, and its host arrays against bare copies. */
#ifndef SPEEDTEST_OPENCL_OVERHEAD_H
#define SPEEDTEST_OPENCL_OVERHEAD_H

#include "device.h"

void measure_overhead(const device *d);

#endif
