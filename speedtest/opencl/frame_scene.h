/* Building and refitting the scene on the device, and tracing the tree that the device built. */
#ifndef SPEEDTEST_OPENCL_FRAME_SCENE_H
#define SPEEDTEST_OPENCL_FRAME_SCENE_H

#include "device.h"

/* It does nothing if it has already run. */
void measure_frame_scene(const device *d);

#endif
