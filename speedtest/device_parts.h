/* Runs what needs the OpenCL device. A build without OpenCL has these functions too, and finds no device. */
#ifndef SPEEDTEST_DEVICE_PARTS_H
#define SPEEDTEST_DEVICE_PARTS_H

#include "bench/bench.h"

struct device;

void list_devices(void);

/* NULL if the run goes on without one. */
struct device *open_device(bench *b);

/* Tunes if asked to, runs the chosen parts, and closes the device. */
void run_device_parts(struct device *d);

#endif
