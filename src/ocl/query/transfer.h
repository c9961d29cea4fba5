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

#define TOCLI_COPY_THREADS 16u
#define TOCLI_BYTES_FOR_POOL ((size_t)1 << 21)

typedef struct tocli_pipeline {
    tocli_dispatch dispatch; /* has the kernels' queue */
    cl_command_queue upload_queue, download_queue;
    const char *arrays[TOCLI_ARRAYS];
    char *results;
    bool stage_arrays[TOCLI_ARRAYS], stage_results; /* whether the host copies them through pinned memory */
    tbvh_tasks tasks;                               /* for those copies */
} tocli_pipeline;

/* A chunk's buffers grow in powers of two, up to `max_count` elements, so that growing batches seldom allocate.
 */
static tocl_status tocli_reserve_chunk(tocl_context *context, const tocli_pipeline *pipeline, tocli_chunk *chunk,
                                       size_t max_count) {
    TOCLI_ASSERT(!chunk->downloaded && chunk->count > 0 && chunk->count <= max_count);
    const tocli_query_spec *spec = pipeline->dispatch.spec;
    size_t room = 1;
    while (room < chunk->count) room *= 2;
    room = tocli_min(room, max_count);
    for (size_t i = 0; i < TOCLI_ARRAYS; i++) {
        if (!pipeline->dispatch.reads[i]) continue;
        const size_t size = room * tocli_element_size(spec, i);
        TOCLI_TRY(tocli_reserve_buffer(context, &chunk->arrays[i], size, CL_MEM_READ_ONLY));
        if (pipeline->stage_arrays[i])
            TOCLI_TRY(tocli_pin(context, context->info.queue, &chunk->staged_arrays[i], size));
    }
    TOCLI_TRY(tocli_reserve_buffer(context, &chunk->results, room * spec->result_size, CL_MEM_READ_WRITE));
    if (pipeline->stage_results)
        TOCLI_TRY(tocli_pin(context, context->info.queue, &chunk->staged_results, room * spec->result_size));
    return TOCL_OK;
}

static tocl_status tocli_upload_array(tocl_context *context, const tocli_pipeline *pipeline, const tocli_chunk *chunk,
                                      size_t array, cl_event *uploaded) {
    const size_t element_size = tocli_element_size(pipeline->dispatch.spec, array), size = chunk->count * element_size;
    const tocl_query *query = &pipeline->dispatch.query;
    char *staged = chunk->staged_arrays[array].memory;
    const char *from = staged;
    if (array == TOCLI_INPUTS && query->write_inputs)
        query->write_inputs(query->user, chunk->first, chunk->count, staged);
    else if (pipeline->stage_arrays[array])
        tocli_copy_bytes(&pipeline->tasks, staged, pipeline->arrays[array] + chunk->first * element_size, size);
    else
        from = pipeline->arrays[array] + chunk->first * element_size;
    return TOCLI_CALL(context, clEnqueueWriteBuffer, pipeline->upload_queue, chunk->arrays[array].handle, CL_FALSE, 0,
                      size, from, 0, NULL, uploaded);
}

/* Enqueues the uploads, the kernel and the download, each waiting for those before. Every queue is flushed, because
 * OpenCL lets a command wait for another queue's event only after that. */
static tocl_status tocli_enqueue_chunk(tocl_context *context, const tocli_pipeline *pipeline, tocli_chunk *chunk,
                                       cl_event uploaded[TOCLI_ARRAYS], cl_event *traced) {
    cl_mem arrays[TOCLI_ARRAYS] = {NULL};
    tocl_events events = {0, uploaded, traced};
    for (size_t i = 0; i < TOCLI_ARRAYS; i++) {
        if (!pipeline->dispatch.reads[i]) continue;
        TOCLI_TRY(tocli_upload_array(context, pipeline, chunk, i, &uploaded[events.wait_count++]));
        arrays[i] = chunk->arrays[i].handle;
    }
    TOCLI_TRY(TOCLI_CALL(context, clFlush, pipeline->upload_queue));
    TOCLI_TRY(
        tocli_launch_batch(&pipeline->dispatch, arrays, chunk->results.handle, chunk->first, chunk->count, &events));
    TOCLI_TRY(TOCLI_CALL(context, clFlush, pipeline->dispatch.queue));
    const size_t result_size = pipeline->dispatch.spec->result_size;
    char *to = pipeline->stage_results ? chunk->staged_results.memory : pipeline->results + chunk->first * result_size;
    TOCLI_TRY(TOCLI_CALL(context, clEnqueueReadBuffer, pipeline->download_queue, chunk->results.handle, CL_FALSE, 0,
                         chunk->count * result_size, to, 1, traced, &chunk->downloaded));
    return TOCLI_CALL(context, clFlush, pipeline->download_queue);
}

static void tocli_drop_event(cl_event *event) {
    if (*event) clReleaseEvent(*event);
    *event = NULL;
}

static tocl_status tocli_send_chunk(tocl_context *context, const tocli_pipeline *pipeline, tocli_chunk *chunk) {
    cl_event uploaded[TOCLI_ARRAYS] = {NULL}, traced = NULL;
    const tocl_status status = tocli_enqueue_chunk(context, pipeline, chunk, uploaded, &traced);
    for (size_t i = 0; i < TOCLI_ARRAYS; i++) tocli_drop_event(&uploaded[i]);
    tocli_drop_event(&traced);
    return status;
}

/* If the chunk is in flight, this waits for its results and hands them over, which frees its buffers. */
static tocl_status tocli_receive_chunk(tocl_context *context, const tocli_pipeline *pipeline, tocli_chunk *chunk) {
    if (!chunk->downloaded) return TOCL_OK;
    TOCLI_TRY(TOCLI_CALL(context, clWaitForEvents, 1, &chunk->downloaded));
    tocli_drop_event(&chunk->downloaded);
    const size_t result_size = pipeline->dispatch.spec->result_size;
    const tocl_query *query = &pipeline->dispatch.query;
    if (query->read_results)
        query->read_results(query->user, chunk->first, chunk->count, chunk->staged_results.memory);
    else if (pipeline->stage_results)
        tocli_copy_bytes(&pipeline->tasks, pipeline->results + chunk->first * result_size, chunk->staged_results.memory,
                         chunk->count * result_size);
    return TOCL_OK;
}

/* A chunk of surfaces has fewer elements, so that it takes no more memory than one of rays. */
static size_t tocli_chunk_size(const tocl_context *context, const tocli_query_spec *spec) {
    const size_t rays = tocli_min(context->chunk_size, tocli_max_launch(context));
    return tocli_max(rays * sizeof(tbvh_ray) / tocli_largest_element(spec), 1);
}

static tocl_status tocli_run_pipeline(tocl_context *context, tocli_pipeline *pipeline, size_t count) {
    const size_t chunk_size = tocli_chunk_size(context, pipeline->dispatch.spec);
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

/* Drivers make the host wait for a transfer whose memory is not pinned, and then the stages could not overlap. */
static bool tocli_needs_staging(const tocl_context *context, const void *memory) {
    return !context->info.device.shared_memory && !tocli_is_pinned(context, memory);
}

/* One thread copies several times more slowly than a fast bus transfers. */
static tocl_status tocli_choose_tasks(tocl_context *context, tocli_pipeline *pipeline, size_t count) {
    const size_t bytes = count * tocli_largest_element(pipeline->dispatch.spec);
    const tocl_query *query = &pipeline->dispatch.query;
    const bool copies = (pipeline->stage_arrays[TOCLI_INPUTS] && !query->write_inputs) ||
                        (pipeline->stage_results && !query->read_results);
    if (copies && bytes >= TOCLI_BYTES_FOR_POOL && !context->tasks.run && !context->copy_pool &&
        tbvh_create_pool(TOCLI_COPY_THREADS, &context->allocator, &context->copy_pool) != TBVH_OK)
        return TOCLI_OUT_OF_MEMORY(context);
    pipeline->tasks = context->copy_pool ? tbvh_pool_tasks(context->copy_pool) : context->tasks;
    return TOCL_OK;
}

static tocl_status tocli_dispatch_arrays(const tocli_dispatch *dispatch, const void *inputs, size_t count,
                                         void *results) {
    tocl_context *context = dispatch->scene->context;
    const tocl_query *query = &dispatch->query;
    if (query->time_buffer || query->mask_buffer || query->skip_buffer)
        return TOCLI_REFUSE(context, "a query on host arrays takes times, masks and skips, and not time_buffer, "
                                     "mask_buffer or skip_buffer");
    if (count == 0) return TOCL_OK;
    if ((!inputs && !query->write_inputs) || (!results && !query->read_results))
        return TOCLI_REFUSE(context, "the array of inputs or of results is NULL");
    if (results && query->skips == results)
        return TOCLI_REFUSE(context, "the skips and the results are the same array");
    if (count > SIZE_MAX / tocli_largest_element(dispatch->spec))
        return TOCLI_REFUSE(context, "no array has %.0f entries", (double)count);
    tocli_pipeline pipeline;
    pipeline.dispatch = *dispatch;
    TOCLI_TRY(tocli_choose_kernel(&pipeline.dispatch));
    const void *const arrays[TOCLI_ARRAYS] = {inputs, query->times, query->masks, query->skips};
    for (size_t i = 0; i < TOCLI_ARRAYS; i++) {
        pipeline.arrays[i] = (const char *)arrays[i];
        pipeline.stage_arrays[i] =
            (i == TOCLI_INPUTS && query->write_inputs) || tocli_needs_staging(context, arrays[i]);
    }
    pipeline.results = (char *)results;
    pipeline.stage_results = query->read_results || tocli_needs_staging(context, results);
    TOCLI_TRY(tocli_choose_tasks(context, &pipeline, count));
    const tocl_status status = tocli_run_pipeline(context, &pipeline, count);
    if (status != TOCL_OK) tocli_drain_pipeline(context);
    return status;
}

static tocl_status tocli_query_arrays(tocl_scene *scene, const tocli_query_spec *spec, const void *inputs, size_t count,
                                      void *results, const tocl_query *query) {
    tocli_dispatch dispatch;
    TOCLI_TRY(tocli_start_dispatch(scene, spec, query, &dispatch));
    return tocli_dispatch_arrays(&dispatch, inputs, count, results);
}

TOCL_API tocl_status tocl_intersect(tocl_scene *scene, const tbvh_ray *rays, size_t count, tbvh_hit *hits,
                                    const tocl_query *query) {
    TOCLI_RETURN_WITHOUT_TRAPS(
        tocli_query_arrays(scene, &tocli_queries[TOCL_QUERY_INTERSECT], rays, count, hits, query));
}

TOCL_API tocl_status tocl_occluded(tocl_scene *scene, const tbvh_ray *rays, size_t count, uint8_t *occluded,
                                   const tocl_query *query) {
    TOCLI_RETURN_WITHOUT_TRAPS(
        tocli_query_arrays(scene, &tocli_queries[TOCL_QUERY_OCCLUDED], rays, count, occluded, query));
}

TOCL_API tocl_status tocl_closest_point(tocl_scene *scene, const tbvh_sphere *spheres, size_t count, tbvh_point *points,
                                        const tocl_query *query) {
    TOCLI_RETURN_WITHOUT_TRAPS(
        tocli_query_arrays(scene, &tocli_queries[TOCL_QUERY_CLOSEST_POINT], spheres, count, points, query));
}

TOCL_API tocl_status tocl_count_hits(tocl_scene *scene, const tbvh_ray *rays, size_t count, uint32_t *counts,
                                     const tocl_query *query) {
    TOCLI_RETURN_WITHOUT_TRAPS(
        tocli_query_arrays(scene, &tocli_further_queries[TOCLI_COUNT_HITS], rays, count, counts, query));
}

TOCL_API tocl_status tocl_get_surface(tocl_scene *scene, const tbvh_hit *hits, size_t count, tbvh_surface *surfaces,
                                      const tocl_query *query) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_query_arrays(scene, &tocli_surface_query, hits, count, surfaces, query));
}

#endif
