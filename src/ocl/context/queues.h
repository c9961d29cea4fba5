/* ---- Command queues ---- */
#ifndef TOCLI_CONTEXT_QUEUES_H
#define TOCLI_CONTEXT_QUEUES_H

#include "../api.h"
#include "../base/basics.h"
#include "context.h"
#include "errors.h"

/* If the user included OpenCL 2.0 headers first, they deprecate the only call that makes a queue in OpenCL 1.2. */
#ifdef __GNUC__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#elif defined(_MSC_VER)
#pragma warning(push)
#pragma warning(disable : 4996)
#endif
static tocl_status tocli_new_queue(tocl_context *context, cl_command_queue_properties properties,
                                   cl_command_queue *queue) {
    cl_int code = CL_SUCCESS;
    *queue = clCreateCommandQueue(context->info.context, context->info.device.id, properties, &code);
    return tocli_check(context, "clCreateCommandQueue", code);
}
#ifdef __GNUC__
#pragma GCC diagnostic pop
#elif defined(_MSC_VER)
#pragma warning(pop)
#endif

static void tocli_close_queue(cl_command_queue queue) {
    if (!queue) return;
    clFinish(queue);
    clReleaseCommandQueue(queue);
}

/* Makes later commands wait for all earlier ones, which an out-of-order queue does not do by itself. */
static tocl_status tocli_order_queue(tocl_context *context) {
    if (!(context->queue_properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)) return TOCL_OK;
    return TOCLI_CALL(context, clEnqueueBarrierWithWaitList, context->info.queue, 0, NULL, NULL);
}

/* A call that fails gives no event. */
static void tocli_clear_done(const tocl_events *events) {
    if (events && events->done) *events->done = NULL;
}

/* OpenCL 1.2 refuses a launch of no work-items. A marker stands in for it, so that the caller's `done` event still
 * follows those in the wait list. */
static tocl_status tocli_enqueue_nothing(tocl_context *context, const tocl_events *events) {
    if (!events || (!events->done && events->wait_count == 0)) return TOCL_OK;
    cl_event done = NULL;
    TOCLI_TRY(TOCLI_CALL(context, clEnqueueMarkerWithWaitList, context->info.queue, events->wait_count,
                         events->wait_count ? events->wait_list : NULL, &done));
    if (events->done)
        *events->done = done;
    else
        clReleaseEvent(done);
    return TOCL_OK;
}

/* These two go around the commands of a call that has several, each of which follows tocli_order_queue. */
static tocl_status tocli_begin_commands(tocl_context *context, const tocl_events *events) {
    if (!events || events->wait_count == 0) return TOCL_OK;
    return TOCLI_CALL(context, clEnqueueBarrierWithWaitList, context->info.queue, events->wait_count, events->wait_list,
                      NULL);
}

static tocl_status tocli_end_commands(tocl_context *context, const tocl_events *events) {
    const tocl_events after_all = {0, NULL, events ? events->done : NULL};
    TOCLI_TRY(tocli_order_queue(context));
    return tocli_enqueue_nothing(context, &after_all);
}

#endif
