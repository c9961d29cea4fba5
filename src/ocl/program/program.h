/* ---- The caller's programs, and launching kernels ---- */

static tocl_status tocli_check_source(tocl_context *context, const tocl_source *source) {
    static const char *const leaky[] = {"-cl-fast-relaxed-math", "-cl-unsafe-math-optimizations",
                                        "-cl-finite-math-only"};
    if (!source || !source->text) return TOCLI_REFUSE(context, "the source or its text is NULL");
    if ((unsigned)source->layout >= TOCLI_LAYOUTS || !tocli_is_kind(source->kind))
        return TOCLI_REFUSE(context, "the source has an unknown layout or kind of query");
    for (size_t i = 0; source->options && i < TOCLI_COUNT(leaky); i++)
        if (strstr(source->options, leaky[i]))
            return TOCLI_REFUSE(context, "%s would let rays leak: use native_ functions in your own code", leaky[i]);
    return TOCL_OK;
}

static tocl_status tocli_start_program(tocl_program *program, const tocl_source *source) {
    tocl_context *context = program->context;
    const bool byte_order_mark = strncmp(source->text, "\xef\xbb\xbf", 3) == 0; /* legal only at the very start */
    program->text = program->name = program->options = tocli_new_text(&context->allocator);
    tocli_append(&program->text, source->text + (byte_order_mark ? 3 : 0));
    tocli_append(&program->name, source->name ? source->name : "source.cl");
    if (source->options)
        tocli_appendf(&program->options, "%s%s", strstr(source->options, "-cl-std=") ? "" : "-cl-std=CL1.2 ",
                      source->options);
    if (program->text.failed || program->name.failed || program->options.failed)
        return TOCLI_FAIL_PLAIN(context, TOCL_ERROR_MEMORY);
    program->filter = source->filter;
    program->shapes = source->shapes;
    program->shape_points = source->shape_points;

    tbvh_layout layout = source->scene ? source->scene->layout : source->layout;
    program->has_layout = layout != TBVH_LAYOUT_CPU;
    if (!program->has_layout) layout = TBVH_LAYOUT_BVH2; /* any will do */
    const bool instances = source->scene ? source->scene->instances : source->instances;
    tocli_config config = tocli_configure(context, layout, instances, source->kind, true);
    config.batch_kernels = 0;
    return tocli_new_variant(program, &config, (size_t)config.values[TOCLI_GROUP_SIZE], &program->own);
}

TOCL_API void tocl_free_program(tocl_program *program) {
    if (!program) return;
    tocl_context *context = program->context;
    tocli_free_variants(context, program->own);
    tocli_free_variants(context, program->variants);
    tocli_clear(&program->text);
    tocli_clear(&program->name);
    tocli_clear(&program->options);
    tocli_release(&context->allocator, program);
    tocli_leave_context(context);
}

TOCL_API tocl_status tocl_build(tocl_context *context, const tocl_source *source, tocl_program **out) {
    if (out) *out = NULL;
    if (!context) return TOCL_ERROR_ARGUMENT;
    if (!out) return TOCLI_REFUSE(context, "the place for the result is NULL");
    TOCLI_TRY(tocli_check_source(context, source));
    tocl_program *program = TOCLI_NEW(&context->allocator, tocl_program, 1);
    if (!program) return TOCLI_FAIL_PLAIN(context, TOCL_ERROR_MEMORY);
    program->context = context;
    context->owners++;
    const tocl_status status = tocli_start_program(program, source);
    if (status == TOCL_OK)
        *out = program;
    else
        tocl_free_program(program);
    return status;
}

TOCL_API cl_program tocl_program_handle(const tocl_program *program) { return program ? program->own->handle : NULL; }

static tocl_status tocli_set_args(tocl_context *context, const tocli_kernel *kernel, const tocl_arg *args,
                                  size_t count) {
    if (count != kernel->arg_count || (count > 0 && !args))
        return TOCLI_REFUSE(context, "%.200s takes %u arguments, not %.0f", kernel->name, (unsigned)kernel->arg_count,
                            args ? (double)count : 0);
    for (cl_uint i = 0; i < count; i++) {
        const cl_int code = clSetKernelArg(kernel->handle, i, args[i].size, args[i].value);
        if (code == CL_INVALID_ARG_SIZE || code == CL_INVALID_ARG_VALUE || code == CL_INVALID_MEM_OBJECT)
            return TOCLI_REFUSE(context, "argument %u of %.200s, counting from 0, does not fit its type (%s)",
                                (unsigned)i, kernel->name, tocli_code_name(code));
        TOCLI_TRY(tocli_check(context, "clSetKernelArg", code));
    }
    return TOCL_OK;
}

/* OpenCL 1.2 has no empty launch, but the caller's events must still form their chain. */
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

/* Every kernel is launched here. The tuner's, on a queue of its own, stay out of the profile. */
static tocl_status tocli_enqueue_kernel(tocl_context *context, cl_command_queue queue, const tocli_kernel *kernel,
                                        size_t items, size_t group_size, const tocl_events *events) {
    const size_t global_size = (items + group_size - 1) / group_size * group_size;
    const cl_uint wait_count = events ? events->wait_count : 0;
    const bool timed = context->profiler.running && queue == context->info.queue;
    const bool wanted = events && events->done;
    cl_event done = NULL;
    if (timed) TOCLI_TRY(tocli_reserve_record(context, kernel->name));
    TOCLI_TRY(TOCLI_CALL(context, clEnqueueNDRangeKernel, queue, kernel->handle, 1, NULL, &global_size, &group_size,
                         wait_count, wait_count ? events->wait_list : NULL, timed || wanted ? &done : NULL));
    if (wanted) *events->done = done;
    if (!timed) return TOCL_OK;
    const cl_int code = wanted ? clRetainEvent(done) : CL_SUCCESS;
    if (code == CL_SUCCESS)
        tocli_record_launch(&context->profiler, done);
    else
        context->profiler.error = code;
    return TOCL_OK;
}

/* The kernel's own local memory and that of its __local arguments, which have a size and no value. So has a null
 * buffer, which takes none. */
static bool tocli_fits_local_memory(const tocl_context *context, const tocli_kernel *kernel, const tocl_arg *args,
                                    size_t count) {
    if (kernel->max_group == 0) return false;
    cl_ulong room = context->local_memory - kernel->local_memory;
    for (size_t i = 0; args && i < count; i++) {
        if (args[i].value || args[i].size == sizeof(cl_mem)) continue;
        if (args[i].size > room) return false;
        room -= args[i].size;
    }
    return true;
}

TOCL_API tocl_status tocl_launch(tocl_program *program, const char *kernel, size_t count, size_t group_size,
                                 const tocl_arg *args, size_t arg_count, const tocl_events *events) {
    if (events && events->done) *events->done = NULL;
    if (!program) return TOCL_ERROR_ARGUMENT;
    tocl_context *context = program->context;
    if (!kernel) return TOCLI_REFUSE(context, "the kernel's name is NULL");
    tocli_kernel *found = NULL;
    TOCLI_TRY(tocli_find_kernel(context, program->own, kernel, &found));
    if (!tocli_fits_local_memory(context, found, args, arg_count))
        return TOCLI_REFUSE(context, "%.200s needs more local memory than the device has", kernel);
    if (group_size == 0) group_size = found->required_group;
    if (group_size == 0) /* it stays a power of two, so that a count that is a multiple of the setting fits exactly */
        for (group_size = program->own->group_size; group_size > found->max_group;) group_size /= 2;
    if (found->required_group && group_size != found->required_group)
        return TOCLI_REFUSE(context, "%.200s requires groups of %.0f", kernel, (double)found->required_group);
    /* For a kernel that names its size the launch decides, since drivers report cautious limits. */
    if (!found->required_group && group_size > found->max_group)
        return TOCLI_REFUSE(context, "%.200s allows groups of at most %.0f on this device", kernel,
                            (double)found->max_group);
    if (count > SIZE_MAX - group_size) return TOCLI_REFUSE(context, "%.0f work-items are too many", (double)count);
    TOCLI_TRY(tocli_set_args(context, found, args, arg_count));
    if (count == 0) return tocli_enqueue_nothing(context, events);
    return tocli_enqueue_kernel(context, context->info.queue, found, count, group_size, events);
}
