/* ---- Opening and closing ---- */

#define TOCLI_DEFAULT_CHUNK ((size_t)1 << 18)

/* OpenCL 2.0 headers, if the user included them first, deprecate the only call that OpenCL 1.2 has for this. */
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

static tocl_status tocli_adopt_context(tocl_context *context, cl_context handle) {
    TOCLI_TRY(TOCLI_CALL(context, clRetainContext, handle));
    context->info.context = handle;
    return TOCL_OK;
}

static tocl_status tocli_adopt_queue(tocl_context *context, const tocl_options *options) {
    cl_command_queue queue = options->queue;
    cl_context handle = NULL;
    cl_device_id id = NULL;
    TOCLI_TRY(TOCLI_CALL(context, clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &handle, NULL));
    TOCLI_TRY(TOCLI_CALL(context, clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), &id, NULL));
    TOCLI_TRY(TOCLI_CALL(context, clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES, sizeof context->queue_properties,
                         &context->queue_properties, NULL));
    if (options->context && options->context != handle) return TOCL_ERROR_ARGUMENT;
    if (!tocli_describe(id, &context->info.device)) return TOCL_ERROR_NO_DEVICE;
    TOCLI_TRY(tocli_adopt_context(context, handle));
    TOCLI_TRY(TOCLI_CALL(context, clRetainCommandQueue, queue));
    context->info.queue = queue;
    return TOCL_OK;
}

static tocl_status tocli_new_context(tocl_context *context) {
    cl_platform_id platform = NULL;
    if (!tocli_platform_of(context->info.device.id, &platform)) return TOCL_ERROR_OPENCL;
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform, 0};
    cl_int code = CL_SUCCESS;
    context->info.context = clCreateContext(properties, 1, &context->info.device.id, NULL, NULL, &code);
    return tocli_check(context, "clCreateContext", code);
}

static tocl_status tocli_open_device(tocl_context *context, const tocl_options *options) {
    tocli_text wanted = tocli_new_text(&context->allocator);
    if (options->device && *options->device)
        tocli_append(&wanted, options->device);
    else if (!options->context)
        tocli_append_variable(&wanted, "TINY_OCL_DEVICE");
    const tocl_status status =
        wanted.failed ? TOCL_ERROR_MEMORY
                      : tocli_choose_device(options->context, tocli_string(&wanted), &context->info.device);
    tocli_clear(&wanted);
    TOCLI_TRY(status);
    TOCLI_TRY(options->context ? tocli_adopt_context(context, options->context) : tocli_new_context(context));
    context->queue_properties = options->profiling ? CL_QUEUE_PROFILING_ENABLE : 0;
    return tocli_new_queue(context, context->queue_properties, &context->info.queue);
}

static tocl_status tocli_start_context(tocl_context *context, const tocl_options *options) {
    context->owners = 1;
    context->allocator = options->allocator;
    context->tasks = options->tasks;
    context->chunk_size = options->chunk_size ? options->chunk_size : TOCLI_DEFAULT_CHUNK;
    context->long_error = context->tuning_file = context->tuning_table = context->profiler.table =
        tocli_new_text(&context->allocator);
    context->plain.context = context;
    for (size_t i = 0; i < TOCLI_SWITCHES; i++) context->overrides[i] = TOCLI_UNSET;

    TOCLI_TRY(options->queue ? tocli_adopt_queue(context, options) : tocli_open_device(context, options));
    TOCLI_TRY(TOCLI_CALL(context, clGetDeviceInfo, context->info.device.id, CL_DEVICE_LOCAL_MEM_SIZE,
                         sizeof context->local_memory, &context->local_memory, NULL));
    tocli_find_store(&context->tuning_file, options->tuning_file);
    context->info.tuning_file = tocli_string(&context->tuning_file);
    return context->tuning_file.failed ? TOCL_ERROR_MEMORY : tocli_load_tuning(context, TOCLI_UNSET);
}

static void tocli_close_queue(cl_command_queue queue) {
    if (!queue) return;
    clFinish(queue);
    clReleaseCommandQueue(queue);
}

/* Gives up one owner's share. */
static void tocli_leave_context(tocl_context *context) {
    if (--context->owners > 0) return;
    for (size_t i = 0; i < TOCLI_SLOTS; i++) {
        tocli_free_buffer(&context->slots[i].inputs);
        tocli_free_buffer(&context->slots[i].results);
        tocli_unpin(context, &context->slots[i].staged_inputs);
        tocli_unpin(context, &context->slots[i].staged_results);
    }
    while (context->pinned) tocl_free_pinned(context, context->pinned->memory);
    tocli_close_queue(context->upload_queue);
    tocli_close_queue(context->download_queue);
    tocli_close_queue(context->info.queue);
    tocli_reset_profiler(context);
    tocli_free_variants(context, context->plain.variants);
    if (context->info.context) clReleaseContext(context->info.context);
    tocli_clear(&context->long_error);
    tocli_clear(&context->tuning_file);
    tocli_clear(&context->tuning_table);
    const tbvh_allocator allocator = context->allocator;
    tocli_release(&allocator, context);
}

TOCL_API tocl_status tocl_open(const tocl_options *options, tocl_context **out) {
    tocl_options defaults;
    memset(&defaults, 0, sizeof defaults);
    if (!options) options = &defaults;
    if (out) *out = NULL;
    if (!out || !options->allocator.allocate != !options->allocator.release) return TOCL_ERROR_ARGUMENT;
    tocl_context *context = TOCLI_NEW(&options->allocator, tocl_context, 1);
    if (!context) return TOCL_ERROR_MEMORY;
    const tocl_status status = tocli_start_context(context, options);
    if (status == TOCL_OK)
        *out = context;
    else
        tocli_leave_context(context);
    return status;
}

TOCL_API void tocl_close(tocl_context *context) {
    if (!context) return;
    if (context->owners > 1) clFinish(context->info.queue);
    tocli_leave_context(context);
}

TOCL_API const tocl_info *tocl_get_info(const tocl_context *context) { return context ? &context->info : NULL; }
