/* ---- The times of events, and whether to believe them ----
 * Some versions of rusticl give every command the same times, and Apple's driver is reported to count in units of 42
 * nanoseconds. A command's own time is no test of that, because the host's also includes the wait for the device. But
 * however busy the machine is, the time from the end of one command to that of a later one has two bounds:
 *
 *     host      enqueued .. finished               enqueued .. finished
 *                           |<--------- least ---->|
 *               |<--------------------- most ----------------->| */
#ifndef TOCLI_DEVICE_CLOCK_H
#define TOCLI_DEVICE_CLOCK_H

#include "../api.h"
#include "../base/system.h"

#define TOCLI_CLOCK_TOLERANCE 0.1 /* as a share of the time */
#define TOCLI_CLOCK_SLACK_NS 5000 /* for the clocks' resolution */

/* A command that the host has waited for. All four are nanoseconds. */
typedef struct tocli_timing {
    int64_t enqueued, finished; /* on the host's clock, from before the command and after it */
    cl_ulong start, end;        /* on the device's */
} tocli_timing;

/* Gives the start and the end of a complete command, in nanoseconds. The end is never before the start. */
static cl_int tocli_event_times(cl_event event, cl_ulong *start, cl_ulong *end) {
    cl_int code = clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof *start, start, NULL);
    if (code == CL_SUCCESS) code = clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof *end, end, NULL);
    if (code == CL_SUCCESS && *end < *start) *end = *start;
    return code;
}

/* Waits for a command, releases its event, and fills in all but timing->enqueued. */
static cl_int tocli_finish_timing(cl_event event, tocli_timing *timing) {
    cl_int code = clWaitForEvents(1, &event);
    timing->finished = tocli_host_time();
    if (code == CL_SUCCESS) code = tocli_event_times(event, &timing->start, &timing->end);
    clReleaseEvent(event);
    return code;
}

static bool tocli_time_is_between(double ns, int64_t least, int64_t most) {
    return ns >= (double)least * (1 - TOCLI_CLOCK_TOLERANCE) - TOCLI_CLOCK_SLACK_NS &&
           ns <= (double)most * (1 + TOCLI_CLOCK_TOLERANCE) + TOCLI_CLOCK_SLACK_NS;
}

static double tocli_device_interval(const tocli_timing *first, const tocli_timing *last) {
    return last->end > first->end ? (double)(last->end - first->end) : 0;
}

static bool tocli_clocks_agree(const tocli_timing *first, const tocli_timing *last) {
    return tocli_time_is_between(tocli_device_interval(first, last), last->enqueued - first->finished,
                                 last->finished - first->enqueued);
}

#endif
