/* ---- Measuring the device's clock against the host's ---- */
#ifndef TOCLI_CONTEXT_CLOCK_RATE_H
#define TOCLI_CONTEXT_CLOCK_RATE_H

#include "../api.h"
#include "../base/basics.h"
#include "../base/system.h"
#include "../device/clock.h"
#include "buffers.h"
#include "context.h"
#include "errors.h"
#include "queues.h"

#define TOCLI_CLOCK_SAMPLES 64
#define TOCLI_MAX_NS_PER_TICK 1000 /* a slower clock is taken to stand still */

/* Times the first and the last of a run of tiny writes. */
static tocl_status tocli_sample_clocks(tocl_context *context, cl_command_queue queue, tocli_buffer *buffer,
                                       tocli_timing *first, tocli_timing *last) {
    const cl_uint word = 0;
    TOCLI_TRY(tocli_reserve_buffer(context, buffer, sizeof word, CL_MEM_READ_WRITE));
    for (size_t i = 0; i < TOCLI_CLOCK_SAMPLES; i++) {
        tocli_timing *timing = i == 0 ? first : last;
        cl_event done = NULL;
        timing->enqueued = tocli_host_time();
        TOCLI_TRY(TOCLI_CALL(context, clEnqueueWriteBuffer, queue, buffer->handle, CL_TRUE, 0, sizeof word, &word, 0,
                             NULL, &done));
        TOCLI_TRY(tocli_check(context, "timing a write", tocli_finish_timing(done, timing)));
    }
    return TOCL_OK;
}

/* Gives the true nanoseconds in one that an event reports: exactly 1 if the clocks agree, and 0 if the device's does
 * not run. It has a queue of its own, so that it waits for none of the caller's commands. */
static tocl_status tocli_measure_clock_rate(tocl_context *context, double *ns_per_tick) {
    cl_command_queue queue = NULL;
    tocli_buffer buffer = {NULL, 0};
    tocli_timing first = {0, 0, 0, 0}, last = first;
    TOCLI_TRY(tocli_new_queue(context, CL_QUEUE_PROFILING_ENABLE, &queue));
    const tocl_status status = tocli_sample_clocks(context, queue, &buffer, &first, &last);
    tocli_close_queue(queue);
    tocli_free_buffer(&buffer);
    TOCLI_TRY(status);
    const double ticks = tocli_device_interval(&first, &last), ns = (double)(last.finished - first.finished);
    const bool runs = ns > 0 && ns < ticks * TOCLI_MAX_NS_PER_TICK;
    *ns_per_tick = tocli_clocks_agree(&first, &last) ? 1 : runs ? ns / ticks : 0;
    return TOCL_OK;
}

#endif
