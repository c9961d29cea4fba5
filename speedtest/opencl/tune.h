/* Runs the tuner on the scene's rays, and reports what it chose. */
#ifndef SPEEDTEST_OPENCL_TUNE_H
#define SPEEDTEST_OPENCL_TUNE_H

#include "device.h"

void tune_device(const device *d);

#endif
