#include "kernel_time.h"
#include "device.h"
#include "speedtest/bench/timing.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "support/system.h"
#include "tiny_ocl.h"
#include <stdbool.h>
#include <stddef.h>

enum { TIMED_RUNS = 7, MAX_RUNS = 1 + TIMED_RUNS };

#define CLOCK_TOLERANCE 0.1      /* as a share of the time */
#define CLOCK_SLACK_SECONDS 5e-6 /* for the clocks' resolution */
#define LEAST_KERNEL_SHARE 0.001 /* of the host's wait */

/* Launches that follow each other without a wait, so that the device does not idle between them. */
typedef struct burst {
    double enqueued, finished; /* on the host's clock, from before the first launch and after the last */
    cl_ulong end;              /* of the last, on the device's */
    double seconds[MAX_RUNS], total_seconds;
} burst;

static cl_ulong event_time(cl_event event, cl_profiling_info which) {
    cl_ulong nanoseconds = 0;
    must_cl(clGetEventProfilingInfo(event, which, sizeof nanoseconds, &nanoseconds, NULL), "read an event's time");
    return nanoseconds;
}

static double seconds_between(cl_ulong from, cl_ulong to) { return to > from ? 1e-9 * (double)(to - from) : 0; }

static burst run_burst(enqueue_function *enqueue, void *job, size_t runs) {
    burst b = {seconds_now(), 0, 0, {0}, 0};
    cl_event done[MAX_RUNS];
    for (size_t i = 0; i < runs; i++) {
        const tocl_events events = {0, NULL, &done[i]};
        enqueue(job, &events);
    }
    must_cl(clWaitForEvents((cl_uint)runs, done), "run a kernel");
    b.finished = seconds_now();
    for (size_t i = 0; i < runs; i++) {
        b.end = event_time(done[i], CL_PROFILING_COMMAND_END);
        b.seconds[i] = seconds_between(event_time(done[i], CL_PROFILING_COMMAND_START), b.end);
        b.total_seconds += b.seconds[i];
        clReleaseEvent(done[i]);
    }
    return b;
}

static bool is_at_most(double seconds, double limit) {
    return seconds <= limit * (1 + CLOCK_TOLERANCE) + CLOCK_SLACK_SECONDS;
}

/* However busy the machine is, the timed launches fit in the host's wait for them, and that fits between the ends of
 * the launches before and after. They must also account for some of the wait. */
static bool events_are_credible(const burst *before, const burst *timed, const burst *after) {
    const double wait = timed->finished - timed->enqueued;
    return is_at_most(timed->total_seconds, wait) && is_at_most(wait, seconds_between(before->end, after->end)) &&
           timed->total_seconds > LEAST_KERNEL_SHARE * wait;
}

static double time_on_host(enqueue_function *enqueue, void *job, size_t runs) {
    double seconds[TIMED_RUNS];
    for (size_t i = 0; i < runs; i++) {
        const burst one = run_burst(enqueue, job, 1);
        seconds[i] = one.finished - one.enqueued;
    }
    return median(seconds, runs);
}

double kernel_time(const device *d, enqueue_function *enqueue, void *job) {
    const size_t runs = d->b->opts.quick ? 1 : TIMED_RUNS;
    const burst warm_up = run_burst(enqueue, job, 1);
    if (!reported_fact("device_clock")) {
        burst timed = run_burst(enqueue, job, 1 + runs); /* its first launch is the second warm-up */
        const burst after = run_burst(enqueue, job, 1);
        if (events_are_credible(&warm_up, &timed, &after)) return median(timed.seconds + 1, runs);
        report_fact("device_clock", NULL, "host");
    }
    results_note_once(
        "The driver's event times are not credible: kernels are timed on the host's clock, launch included.");
    return time_on_host(enqueue, job, runs);
}
