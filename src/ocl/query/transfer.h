/* ---- Queries on host arrays ----
 * The arrays cross in chunks over three queues, so that different chunks are in different stages at the same time:
 *
 *     upload queue     | 0 | 1 | 2 | 3 |
 *     kernel queue         | 0 | 1 | 2 | 3 |
 *     download queue           | 0 | 1 | 2 | 3 |     time -> */
#ifndef TOCLI_QUERY_TRANSFER_H
#define TOCLI_QUERY_TRANSFER_H

#include "../api.h"
#include "../base/basics.h"
#include "../base/copy.h"
#include "../context/buffers.h"
#include "../context/context.h"
#include "../context/errors.h"
#include "../context/queues.h"
#include "../scene/scene.h"
#include "../traverse/queries.h"
#include "dispatch.h"

typedef struct tocli_pipeline {
    tocli_dispatch dispatch; /* has the kernels' queue */
    cl_command_queue upload_queue, download_queue;
    const char *inputs;
    char *results;
    size_t input_size, result_size;   /* bytes an element */
    bool stage_inputs, stage_results; /* whether the host copies them through pinned memory */
} tocli_pipeline;

/* A chunk's buffers grow in powers of two, up to `max_count` elements, so that growing batches seldom allocate.
 */
static tocl_status tocli_reserve_chunk(tocl_context *context, const tocli_pipeline *pipeline, tocli_chunk *chunk,
                                       size_t max_count) {
    TOCLI_ASSERT(!chunk->downloaded && chunk->count > 0 && chunk->count <= max_count);
    size_t room = 1;
    while (room < chunk->count) room *= 2;
    room = tocli_min(room, max_count);
    TOCLI_TRY(tocli_reserve_buffer(context, &chunk->inputs, room * pipeline->input_size, CL_MEM_READ_ONLY));
    TOCLI_TRY(tocli_reserve_buffer(context, &chunk->results, room * pipeline->result_size, CL_MEM_READ_WRITE));
    if (pipeline->stage_inputs)
        TOCLI_TRY(tocli_pin(context, context->info.queue, &chunk->staged_inputs, room * pipeline->input_size));
    if (pipeline->stage_results)
        TOCLI_TRY(tocli_pin(context, context->info.queue, &chunk->staged_results, room * pipeline->result_size));
    return TOCL_OK;
}

/* Enqueues the upload, the kernel and the download, each waiting for the one before. Every queue is flushed, because
 * OpenCL lets a command wait for another queue's event only after that. */
static tocl_status tocli_enqueue_chunk(tocl_context *context, const tocli_pipeline *pipeline, tocli_chunk *chunk,
                                       cl_event *uploaded, cl_event *traced) {
    const size_t input_bytes = chunk->count * pipeline->input_size, result_bytes = chunk->count * pipeline->result_size;
    const char *from = pipeline->inputs + chunk->first * pipeline->input_size;
    char *to = pipeline->stage_results ? chunk->staged_results.memory
                                       : pipeline->results + chunk->first * pipeline->result_size;
    if (pipeline->stage_inputs) {
        tocli_copy_bytes(&context->tasks, chunk->staged_inputs.memory, from, input_bytes);
        from = chunk->staged_inputs.memory;
    }
    TOCLI_TRY(TOCLI_CALL(context, clEnqueueWriteBuffer, pipeline->upload_queue, chunk->inputs.handle, CL_FALSE, 0,
                         input_bytes, from, 0, NULL, uploaded));
    TOCLI_TRY(TOCLI_CALL(context, clFlush, pipeline->upload_queue));
    const tocl_events events = {1, uploaded, traced};
    TOCLI_TRY(tocli_launch_batch(&pipeline->dispatch, chunk->inputs.handle, chunk->results.handle, chunk->first,
                                 chunk->count, &events));
    TOCLI_TRY(TOCLI_CALL(context, clFlush, pipeline->dispatch.queue));
    TOCLI_TRY(TOCLI_CALL(context, clEnqueueReadBuffer, pipeline->download_queue, chunk->results.handle, CL_FALSE, 0,
                         result_bytes, to, 1, traced, &chunk->downloaded));
    return TOCLI_CALL(context, clFlush, pipeline->download_queue);
}

static void tocli_drop_event(cl_event *event) {
    if (*event) clReleaseEvent(*event);
    *event = NULL;
}

static tocl_status tocli_send_chunk(tocl_context *context, const tocli_pipeline *pipeline, tocli_chunk *chunk) {
    cl_event uploaded = NULL, traced = NULL;
    const tocl_status status = tocli_enqueue_chunk(context, pipeline, chunk, &uploaded, &traced);
    tocli_drop_event(&uploaded);
    tocli_drop_event(&traced);
    return status;
}

/* If the chunk is in flight, this waits for its results and hands them over, which frees its buffers. */
static tocl_status tocli_receive_chunk(tocl_context *context, const tocli_pipeline *pipeline, tocli_chunk *chunk) {
    if (!chunk->downloaded) return TOCL_OK;
    TOCLI_TRY(TOCLI_CALL(context, clWaitForEvents, 1, &chunk->downloaded));
    tocli_drop_event(&chunk->downloaded);
    if (pipeline->stage_results)
        tocli_copy_bytes(&context->tasks, pipeline->results + chunk->first * pipeline->result_size,
                         chunk->staged_results.memory, chunk->count * pipeline->result_size);
    return TOCL_OK;
}

static tocl_status tocli_run_pipeline(tocl_context *context, tocli_pipeline *pipeline, size_t count) {
    const size_t max_launch = tocli_max_launch(context);
    const size_t chunk_size = tocli_min(context->chunk_size, max_launch > 0 ? max_launch : 1);
    /* A single chunk has nothing to overlap with, and comes back sooner if it stays on one queue. */
    pipeline->upload_queue = pipeline->download_queue = context->info.queue;
    if (count > chunk_size) {
        if (!context->upload_queue) TOCLI_TRY(tocli_new_queue(context, 0, &context->upload_queue));
        if (!context->download_queue) TOCLI_TRY(tocli_new_queue(context, 0, &context->download_queue));
        pipeline->upload_queue = context->upload_queue;
        pipeline->download_queue = context->download_queue;
    }
    TOCLI_TRY(tocli_order_queue(context)); /* the caller's earlier commands may be filling tocl_query.buffers */

    /* The chunks form a ring. Sending one first receives the oldest, whose buffers it takes over. */
    size_t sent = 0;
    for (size_t first = 0; first < count; sent++) {
        tocli_chunk *chunk = &context->chunks[sent % TOCLI_CHUNKS_IN_FLIGHT];
        TOCLI_TRY(tocli_receive_chunk(context, pipeline, chunk));
        chunk->first = first;
        chunk->count = tocli_min(chunk_size, count - first);
        first += chunk->count;
        TOCLI_TRY(tocli_reserve_chunk(context, pipeline, chunk, chunk_size));
        TOCLI_TRY(tocli_send_chunk(context, pipeline, chunk));
    }
    for (size_t i = 0; i < TOCLI_CHUNKS_IN_FLIGHT; i++)
        TOCLI_TRY(tocli_receive_chunk(context, pipeline, &context->chunks[(sent + i) % TOCLI_CHUNKS_IN_FLIGHT]));
    return TOCL_OK;
}

/* After a failure this waits for all that is in flight, because the caller may free the arrays next. */
static void tocli_drain_pipeline(tocl_context *context) {
    if (context->upload_queue) clFinish(context->upload_queue);
    clFinish(context->info.queue);
    if (context->download_queue) clFinish(context->download_queue);
    for (size_t i = 0; i < TOCLI_CHUNKS_IN_FLIGHT; i++) tocli_drop_event(&context->chunks[i].downloaded);
}

static tocl_status tocli_query_arrays(tocl_scene *scene, tocl_query_kind query_kind, const void *inputs, size_t count,
                                      void *results, const tocl_query *query) {
    tocli_pipeline pipeline;
    TOCLI_TRY(tocli_start_dispatch(scene, query_kind, query, &pipeline.dispatch));
    tocl_context *context = scene->context;
    if (count == 0) return TOCL_OK;
    if (!inputs || !results) return TOCLI_REFUSE(context, "the array of inputs or of results is NULL");
    if (count > SIZE_MAX / TOCLI_LARGEST_ELEMENT)
        return TOCLI_REFUSE(context, "no array has %.0f entries", (double)count);
    TOCLI_TRY(tocli_choose_kernel(&pipeline.dispatch));
    pipeline.inputs = (const char *)inputs;
    pipeline.results = (char *)results;
    pipeline.input_size = tocli_queries[query_kind].input_size;
    pipeline.result_size = tocli_queries[query_kind].result_size;
    TOCLI_ASSERT(pipeline.input_size <= TOCLI_LARGEST_ELEMENT && pipeline.result_size <= TOCLI_LARGEST_ELEMENT);
    /* Drivers make the host wait for a transfer whose memory is not pinned, and then the stages could not overlap. */
    pipeline.stage_inputs = !context->info.device.shared_memory && !tocli_is_pinned(context, inputs);
    pipeline.stage_results = !context->info.device.shared_memory && !tocli_is_pinned(context, results);
    const tocl_status status = tocli_run_pipeline(context, &pipeline, count);
    if (status != TOCL_OK) tocli_drain_pipeline(context);
    return status;
}

TOCL_API tocl_status tocl_intersect(tocl_scene *scene, const tbvh_ray *rays, size_t count, tbvh_hit *hits,
                                    const tocl_query *query) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_query_arrays(scene, TOCL_QUERY_INTERSECT, rays, count, hits, query));
}

TOCL_API tocl_status tocl_occluded(tocl_scene *scene, const tbvh_ray *rays, size_t count, uint8_t *occluded,
                                   const tocl_query *query) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_query_arrays(scene, TOCL_QUERY_OCCLUDED, rays, count, occluded, query));
}

TOCL_API tocl_status tocl_closest_point(tocl_scene *scene, const tbvh_sphere *spheres, size_t count, tbvh_point *points,
                                        const tocl_query *query) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_query_arrays(scene, TOCL_QUERY_CLOSEST_POINT, spheres, count, points, query));
}

#endif
