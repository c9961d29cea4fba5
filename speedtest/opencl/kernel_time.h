/* Times a kernel by its events, or on the host's clock if those are not credible. */
#ifndef SPEEDTEST_OPENCL_KERNEL_TIME_H
#define SPEEDTEST_OPENCL_KERNEL_TIME_H

#include "device.h"
#include "tiny_ocl.h"

typedef void enqueue_function(void *job, const tocl_events *events);

/* The seconds of the one command that `enqueue` launches: the median of seven after two warm-ups. A table must be open,
 * which gets a note if the host's clock was used. */
double kernel_time(const device *d, enqueue_function *enqueue, void *job);

#endif
