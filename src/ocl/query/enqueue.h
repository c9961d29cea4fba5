/* ---- Queries on device buffers ---- */

#define TOCLI_MAX_LAUNCH ((size_t)1 << 31)

/* Bytes an entry, by kind of query. */
static const size_t tocli_input_sizes[] = {sizeof(tbvh_ray), sizeof(tbvh_ray), sizeof(tbvh_sphere)};
static const size_t tocli_result_sizes[] = {sizeof(tbvh_hit), sizeof(uint8_t), sizeof(tbvh_point)};

/* What stays the same over the launches of one query. */
typedef struct tocli_job {
    tocl_scene *scene;
    cl_command_queue queue;
    tocl_query query;
    tocli_batch batch;
} tocli_job;

/* Checks a query and fills in all of the job but its kernel. */
static tocl_status tocli_start_job(tocl_scene *scene, tocl_query_kind kind, const tocl_query *query, tocli_job *job) {
    if (!scene) return TOCL_ERROR_ARGUMENT;
    tocl_context *context = scene->context;
    memset(job, 0, sizeof *job);
    job->scene = scene;
    job->queue = context->info.queue;
    if (query) job->query = *query;
    if (!job->query.program) job->query.program = &context->plain;
    if (!scene->segments) return TOCLI_REFUSE(context, "the scene's last update failed: call tocl_update again");
    if (!tocli_is_kind(kind) || (unsigned)job->query.cull > TBVH_CULL_FRONT)
        return TOCLI_REFUSE(context, "the kind of query or its cull is unknown");
    if (job->query.program->context != context)
        return TOCLI_REFUSE(context, "the program and the scene belong to different contexts");
    if (scene->shapes && kind != TOCL_QUERY_CLOSEST_POINT && !job->query.program->shapes)
        return TOCLI_REFUSE(context, "the scene has custom shapes: give the query a program that defines "
                                     "tbvh_shape_intersect, built with tocl_source.shapes");
    return TOCL_OK;
}

static tocl_status tocli_choose_kernel(tocli_job *job, tocl_query_kind kind) {
    const tocl_scene *scene = job->scene;
    const tocli_config config = tocli_configure(scene->context, scene->layout, scene->instances, kind, true);
    return tocli_find_batch(job->query.program, &config, kind, &job->batch);
}

static tocl_status tocli_launch_job(const tocli_job *job, cl_mem inputs, cl_mem results, size_t first, size_t count,
                                    const tocl_events *events) {
    const cl_uint numbers[] = {(cl_uint)count, (cl_uint)first, job->query.mask, (cl_uint)job->query.cull};
    const cl_mem *buffers = job->query.buffers;
    const size_t mem = sizeof(cl_mem), number = sizeof(cl_uint);
    const tocl_arg args[] = {{mem, &job->scene->buffer.handle},
                             {mem, &inputs},
                             {mem, &results},
                             {number, &numbers[0]},
                             {number, &numbers[1]},
                             {number, &numbers[2]},
                             {number, &numbers[3]},
                             {mem, &buffers[0]},
                             {mem, &buffers[1]},
                             {mem, &buffers[2]},
                             {mem, &buffers[3]}};
    const tocli_batch *batch = &job->batch;

    TOCLI_TRY(tocli_set_args(job->scene->context, batch->kernel, args, TOCLI_COUNT(args)));
    return tocli_enqueue_kernel(job->scene->context, job->queue, batch->kernel, count, batch->group_size, events);
}

/* A kernel that runs past a buffer can take the driver down with it, and this check costs nanoseconds. */
static tocl_status tocli_check_buffer(tocl_context *context, const char *role, cl_mem buffer, size_t count,
                                      size_t entry_size) {
    size_t size = 0;
    if (!buffer) return TOCLI_REFUSE(context, "the buffer of %s is NULL", role);
    TOCLI_TRY(TOCLI_CALL(context, clGetMemObjectInfo, buffer, CL_MEM_SIZE, sizeof size, &size, NULL));
    const size_t room = size / entry_size;
    if (count <= room) return TOCL_OK;
    return TOCLI_REFUSE(context, "the buffer of %s has room for %.0f, not %.0f", role, (double)room, (double)count);
}

static tocl_status tocli_enqueue_query(tocl_scene *scene, tocl_query_kind kind, cl_mem inputs, size_t count,
                                       cl_mem results, const tocl_query *query, const tocl_events *events) {
    if (events && events->done) *events->done = NULL;
    tocli_job job;
    TOCLI_TRY(tocli_start_job(scene, kind, query, &job));
    tocl_context *context = scene->context;
    if (count == 0) return tocli_enqueue_nothing(context, events);
    if (count > TOCLI_MAX_LAUNCH) return TOCLI_REFUSE(context, "one launch takes at most 2^31 entries");
    TOCLI_TRY(tocli_check_buffer(context, "inputs", inputs, count, tocli_input_sizes[kind]));
    TOCLI_TRY(tocli_check_buffer(context, "results", results, count, tocli_result_sizes[kind]));
    if (inputs == results) return TOCLI_REFUSE(context, "the inputs and the results are the same buffer");
    TOCLI_TRY(tocli_choose_kernel(&job, kind));
    return tocli_launch_job(&job, inputs, results, 0, count, events);
}

TOCL_API tocl_status tocl_enqueue_intersect(tocl_scene *scene, cl_mem rays, size_t count, cl_mem hits,
                                            const tocl_query *query, const tocl_events *events) {
    return tocli_enqueue_query(scene, TOCL_QUERY_INTERSECT, rays, count, hits, query, events);
}

TOCL_API tocl_status tocl_enqueue_occluded(tocl_scene *scene, cl_mem rays, size_t count, cl_mem occluded,
                                           const tocl_query *query, const tocl_events *events) {
    return tocli_enqueue_query(scene, TOCL_QUERY_OCCLUDED, rays, count, occluded, query, events);
}

TOCL_API tocl_status tocl_enqueue_closest_point(tocl_scene *scene, cl_mem spheres, size_t count, cl_mem points,
                                                const tocl_query *query, const tocl_events *events) {
    return tocli_enqueue_query(scene, TOCL_QUERY_CLOSEST_POINT, spheres, count, points, query, events);
}

TOCL_API tocl_status tocl_prepare(tocl_scene *scene, tocl_query_kind kind, const tocl_query *query, cl_kernel *kernel) {
    if (kernel) *kernel = NULL;
    tocli_job job;
    TOCLI_TRY(tocli_start_job(scene, kind, query, &job));
    TOCLI_TRY(tocli_choose_kernel(&job, kind));
    if (kernel) *kernel = job.batch.kernel->handle;
    return TOCL_OK;
}
