/* Adding to an editable scene on the host, and bringing the device's copy up to date. */
#ifndef SPEEDTEST_OPENCL_FRAME_EDITS_H
#define SPEEDTEST_OPENCL_FRAME_EDITS_H

#include "device.h"
#include <stddef.h>

/* The scene has more instances than trees. */
void measure_edits(const device *d, size_t instance_count, size_t tree_count);

#endif
