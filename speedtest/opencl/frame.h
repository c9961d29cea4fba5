/* All that a frame of a moving scene may ask of the device: builds, refits, top levels and edits. */
#ifndef SPEEDTEST_OPENCL_FRAME_H
#define SPEEDTEST_OPENCL_FRAME_H

#include "device.h"

void measure_frame(const device *d);

#endif
