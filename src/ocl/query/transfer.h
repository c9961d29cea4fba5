/* ---- Queries on host arrays: a pipeline of chunks over three queues ---- */

#define TOCLI_COPY_BLOCK ((size_t)1 << 19) /* bytes that are worth a task */

typedef struct tocli_copy {
    char *to;
    const char *from;
    size_t size;
} tocli_copy;

static void tocli_copy_block(void *job, unsigned index) {
    const tocli_copy *copy = (const tocli_copy *)job;
    const size_t offset = index * TOCLI_COPY_BLOCK;
    memcpy(copy->to + offset, copy->from + offset, tocli_min(TOCLI_COPY_BLOCK, copy->size - offset));
}

static void tocli_copy_bytes(const tbvh_tasks *tasks, char *to, const char *from, size_t size) {
    tocli_copy copy = {to, from, size};
    if (tasks->run && size > TOCLI_COPY_BLOCK)
        tasks->run(tasks->user, tocli_copy_block, &copy, (unsigned)((size - 1) / TOCLI_COPY_BLOCK + 1));
    else
        memcpy(to, from, size);
}

typedef struct tocli_stream {
    tocli_job job;
    cl_command_queue upload_queue, download_queue;
    const char *inputs;
    char *results;
    size_t input_size, result_size;
    bool stage_inputs, stage_results;
} tocli_stream;

/* A slot grows in powers of two, so that batches of rising size do not allocate each time. */
static tocl_status tocli_reserve_slot(tocl_context *context, const tocli_stream *stream, tocli_slot *slot,
                                      size_t chunk) {
    size_t room = 1;
    while (room < slot->count) room *= 2;
    room = tocli_min(room, chunk);
    TOCLI_TRY(tocli_reserve_buffer(context, &slot->inputs, room * stream->input_size, CL_MEM_READ_ONLY));
    TOCLI_TRY(tocli_reserve_buffer(context, &slot->results, room * stream->result_size, CL_MEM_READ_WRITE));
    if (stream->stage_inputs) TOCLI_TRY(tocli_pin(context, &slot->staged_inputs, room * stream->input_size));
    if (stream->stage_results) TOCLI_TRY(tocli_pin(context, &slot->staged_results, room * stream->result_size));
    return TOCL_OK;
}

/* A queue has to be flushed before another can wait for one of its events. */
static tocl_status tocli_enqueue_chunk(tocl_context *context, const tocli_stream *stream, tocli_slot *slot,
                                       cl_event *uploaded, cl_event *traced) {
    const size_t input_bytes = slot->count * stream->input_size, result_bytes = slot->count * stream->result_size;
    const char *from = stream->inputs + slot->first * stream->input_size;
    char *to =
        stream->stage_results ? slot->staged_results.memory : stream->results + slot->first * stream->result_size;
    if (stream->stage_inputs) {
        tocli_copy_bytes(&context->tasks, slot->staged_inputs.memory, from, input_bytes);
        from = slot->staged_inputs.memory;
    }
    TOCLI_TRY(TOCLI_CALL(context, clEnqueueWriteBuffer, stream->upload_queue, slot->inputs.handle, CL_FALSE, 0,
                         input_bytes, from, 0, NULL, uploaded));
    TOCLI_TRY(TOCLI_CALL(context, clFlush, stream->upload_queue));
    const tocl_events events = {1, uploaded, traced};
    TOCLI_TRY(
        tocli_launch_job(&stream->job, slot->inputs.handle, slot->results.handle, slot->first, slot->count, &events));
    TOCLI_TRY(TOCLI_CALL(context, clFlush, stream->job.queue));
    TOCLI_TRY(TOCLI_CALL(context, clEnqueueReadBuffer, stream->download_queue, slot->results.handle, CL_FALSE, 0,
                         result_bytes, to, 1, traced, &slot->downloaded));
    return TOCLI_CALL(context, clFlush, stream->download_queue);
}

static void tocli_drop_event(cl_event *event) {
    if (*event) clReleaseEvent(*event);
    *event = NULL;
}

static tocl_status tocli_send_chunk(tocl_context *context, const tocli_stream *stream, tocli_slot *slot) {
    cl_event uploaded = NULL, traced = NULL;
    const tocl_status status = tocli_enqueue_chunk(context, stream, slot, &uploaded, &traced);
    tocli_drop_event(&uploaded);
    tocli_drop_event(&traced);
    return status;
}

/* Waits for the slot's chunk, if it has one, and so frees the slot. */
static tocl_status tocli_receive_chunk(tocl_context *context, const tocli_stream *stream, tocli_slot *slot) {
    if (!slot->downloaded) return TOCL_OK;
    TOCLI_TRY(TOCLI_CALL(context, clWaitForEvents, 1, &slot->downloaded));
    tocli_drop_event(&slot->downloaded);
    if (stream->stage_results)
        tocli_copy_bytes(&context->tasks, stream->results + slot->first * stream->result_size,
                         slot->staged_results.memory, slot->count * stream->result_size);
    return TOCL_OK;
}

static tocl_status tocli_run_stream(tocl_context *context, tocli_stream *stream, size_t count) {
    /* A ray is as large as any entry. */
    const size_t fitting = tocli_min(tocli_max_allocation(context) / sizeof(tbvh_ray), TOCLI_MAX_LAUNCH);
    const size_t chunk = tocli_min(context->chunk_size, fitting > 0 ? fitting : 1);
    stream->upload_queue = stream->download_queue = context->info.queue;
    if (count > chunk) { /* one chunk has nothing to overlap with, and is back sooner from one queue */
        if (!context->upload_queue) TOCLI_TRY(tocli_new_queue(context, 0, &context->upload_queue));
        if (!context->download_queue) TOCLI_TRY(tocli_new_queue(context, 0, &context->download_queue));
        stream->upload_queue = context->upload_queue;
        stream->download_queue = context->download_queue;
    }
    TOCLI_TRY(tocli_order_queue(context)); /* the caller may be filling the query's buffers */

    size_t turn = 0;
    for (size_t first = 0; first < count; turn++) {
        tocli_slot *slot = &context->slots[turn % TOCLI_SLOTS];
        TOCLI_TRY(tocli_receive_chunk(context, stream, slot));
        slot->first = first;
        slot->count = tocli_min(chunk, count - first);
        first += slot->count;
        TOCLI_TRY(tocli_reserve_slot(context, stream, slot, chunk));
        TOCLI_TRY(tocli_send_chunk(context, stream, slot));
    }
    for (size_t i = 0; i < TOCLI_SLOTS; i++)
        TOCLI_TRY(tocli_receive_chunk(context, stream, &context->slots[(turn + i) % TOCLI_SLOTS]));
    return TOCL_OK;
}

/* After a failure, no transfer may go on using the caller's arrays. */
static void tocli_abandon_stream(tocl_context *context) {
    if (context->upload_queue) clFinish(context->upload_queue);
    clFinish(context->info.queue);
    if (context->download_queue) clFinish(context->download_queue);
    for (size_t i = 0; i < TOCLI_SLOTS; i++) tocli_drop_event(&context->slots[i].downloaded);
}

static tocl_status tocli_query_arrays(tocl_scene *scene, tocl_query_kind kind, const void *inputs, size_t count,
                                      void *results, const tocl_query *query) {
    tocli_stream stream;
    TOCLI_TRY(tocli_start_job(scene, kind, query, &stream.job));
    tocl_context *context = scene->context;
    if (count == 0) return TOCL_OK;
    if (!inputs || !results) return TOCLI_REFUSE(context, "the array of inputs or of results is NULL");
    if (count > SIZE_MAX / sizeof(tbvh_ray)) return TOCLI_REFUSE(context, "no array has %.0f entries", (double)count);
    TOCLI_TRY(tocli_choose_kernel(&stream.job, kind));
    stream.inputs = (const char *)inputs;
    stream.results = (char *)results;
    stream.input_size = tocli_input_sizes[kind];
    stream.result_size = tocli_result_sizes[kind];
    /* Drivers make a transfer with pageable memory wait, which would stop the overlap. */
    stream.stage_inputs = !context->info.device.shared_memory && !tocli_is_pinned(context, inputs);
    stream.stage_results = !context->info.device.shared_memory && !tocli_is_pinned(context, results);
    const tocl_status status = tocli_run_stream(context, &stream, count);
    if (status != TOCL_OK) tocli_abandon_stream(context);
    return status;
}

TOCL_API tocl_status tocl_intersect(tocl_scene *scene, const tbvh_ray *rays, size_t count, tbvh_hit *hits,
                                    const tocl_query *query) {
    return tocli_query_arrays(scene, TOCL_QUERY_INTERSECT, rays, count, hits, query);
}

TOCL_API tocl_status tocl_occluded(tocl_scene *scene, const tbvh_ray *rays, size_t count, uint8_t *occluded,
                                   const tocl_query *query) {
    return tocli_query_arrays(scene, TOCL_QUERY_OCCLUDED, rays, count, occluded, query);
}

TOCL_API tocl_status tocl_closest_point(tocl_scene *scene, const tbvh_sphere *spheres, size_t count, tbvh_point *points,
                                        const tocl_query *query) {
    return tocli_query_arrays(scene, TOCL_QUERY_CLOSEST_POINT, spheres, count, points, query);
}
