/* Times a call that enqueues many commands, on the host's clock. */
#ifndef SPEEDTEST_OPENCL_WALL_TIME_H
#define SPEEDTEST_OPENCL_WALL_TIME_H

#include "device.h"

/* Medians of the seconds from the start of the call. */
typedef struct wall_time {
    double finished; /* until the queue is empty */
    double returned; /* until the call returns */
} wall_time;

/* The call starts on an empty queue, after warm-ups. `prepare` runs before each call, is not timed, and may be NULL. */
wall_time time_to_finish(const device *d, void (*call)(void *job), void (*prepare)(void *job), void *job);

void cells_of_wall_time(wall_time time);

#endif
