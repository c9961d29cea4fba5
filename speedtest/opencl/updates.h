/* What an animation needs in each frame: a change to the tree on the host, and an update of the device's copy. */
#ifndef SPEEDTEST_OPENCL_UPDATES_H
#define SPEEDTEST_OPENCL_UPDATES_H

#include "device.h"

void measure_device_moves(const device *d);
void measure_device_refit(const device *d);

#endif
