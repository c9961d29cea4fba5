/* ---- Compiling a program's variants, and finding their kernels ---- */

static const char *const tocli_batch_names[] = {"tbvh_intersect_batch", "tbvh_occluded_batch",
                                                "tbvh_closest_point_batch"};

static tocl_status tocli_report_log(const tocl_program *program, cl_program handle, int lines_before) {
    tocl_context *context = program->context;
    cl_device_id device = context->info.device.id;
    const char *name = program->text.length > 0 ? tocli_string(&program->name) : "traverse.cl";
    tocli_set_error(context, "%.200s did not compile, and the compiler left no log", name);
    tocli_text log = tocli_new_text(&context->allocator);
    size_t size = 0;
    if (clGetProgramBuildInfo(handle, device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size) == CL_SUCCESS &&
        tocli_extend(&log, size) &&
        clGetProgramBuildInfo(handle, device, CL_PROGRAM_BUILD_LOG, size, log.data, NULL) == CL_SUCCESS)
        tocli_append_log(&context->long_error, log.data, name, lines_before);
    tocli_clear(&log);
    return TOCL_ERROR_BUILD;
}

static tocl_status tocli_compile(const tocl_program *program, tocli_variant *variant) {
    tocl_context *context = program->context;
    tocli_text source = tocli_new_text(&context->allocator);
    const int lines_before = tocli_compose(&source, program, variant);
    const char *text = tocli_string(&source);
    const bool composed = !source.failed;
    cl_int code = CL_SUCCESS;
    if (composed) variant->handle = clCreateProgramWithSource(context->info.context, 1, &text, NULL, &code);
    tocli_clear(&source);
    if (!composed) return TOCLI_FAIL_PLAIN(context, TOCL_ERROR_MEMORY);
    TOCLI_TRY(tocli_check(context, "clCreateProgramWithSource", code));

    const char *options = program->options.length > 0 ? program->options.data : "-cl-std=CL1.2";
    code = clBuildProgram(variant->handle, 1, &context->info.device.id, options, NULL, NULL);
    if (code == CL_INVALID_BUILD_OPTIONS)
        return TOCLI_FAIL(context, TOCL_ERROR_BUILD, "the compiler does not take the options \"%.400s\"", options);
    /* NVIDIA gives the second when its assembler fails, as for a function that is called but not defined. */
    if (code == CL_BUILD_PROGRAM_FAILURE || code == CL_INVALID_BINARY)
        return tocli_report_log(program, variant->handle, lines_before);
    return tocli_check(context, "clBuildProgram", code);
}

static tocl_status tocli_read_kernel_limits(tocl_context *context, tocli_kernel *kernel) {
    const tocl_device *device = &context->info.device;
    size_t required[3] = {0, 0, 0};
    cl_ulong local_memory = 0;
    TOCLI_TRY(TOCLI_CALL(context, clGetKernelInfo, kernel->handle, CL_KERNEL_NUM_ARGS, sizeof kernel->arg_count,
                         &kernel->arg_count, NULL));
    TOCLI_TRY(TOCLI_CALL(context, clGetKernelWorkGroupInfo, kernel->handle, device->id, CL_KERNEL_WORK_GROUP_SIZE,
                         sizeof kernel->max_group, &kernel->max_group, NULL));
    TOCLI_TRY(TOCLI_CALL(context, clGetKernelWorkGroupInfo, kernel->handle, device->id,
                         CL_KERNEL_COMPILE_WORK_GROUP_SIZE, sizeof required, required, NULL));
    TOCLI_TRY(TOCLI_CALL(context, clGetKernelWorkGroupInfo, kernel->handle, device->id, CL_KERNEL_LOCAL_MEM_SIZE,
                         sizeof local_memory, &local_memory, NULL));
    kernel->local_memory = local_memory;
    kernel->required_group = required[0];
    kernel->max_group = local_memory > context->local_memory ? 0 : tocli_min(kernel->max_group, device->max_group_size);
    return TOCL_OK;
}

static void tocli_free_kernel(tocl_context *context, tocli_kernel *kernel) {
    if (kernel->handle) clReleaseKernel(kernel->handle);
    tocli_release(&context->allocator, kernel);
}

static tocl_status tocli_find_kernel(tocl_context *context, tocli_variant *variant, const char *name,
                                     tocli_kernel **out) {
    for (*out = variant->kernels; *out; *out = (*out)->next)
        if (strcmp((*out)->name, name) == 0) return TOCL_OK;

    const size_t name_size = strlen(name) + 1;
    tocli_kernel *kernel = (tocli_kernel *)tocli_allocate(&context->allocator, 1, sizeof *kernel + name_size);
    if (!kernel) return TOCLI_FAIL_PLAIN(context, TOCL_ERROR_MEMORY);
    kernel->name = (char *)memcpy(kernel + 1, name, name_size);
    cl_int code = CL_SUCCESS;
    kernel->handle = clCreateKernel(variant->handle, name, &code);
    tocl_status status = tocli_check(context, "clCreateKernel", code);
    if (code == CL_INVALID_KERNEL_NAME) status = TOCLI_REFUSE(context, "the program has no kernel \"%.200s\"", name);
    if (status == TOCL_OK) status = tocli_read_kernel_limits(context, kernel);
    if (status != TOCL_OK) {
        tocli_free_kernel(context, kernel);
        return status;
    }
    kernel->next = variant->kernels;
    *out = variant->kernels = kernel;
    return TOCL_OK;
}

static void tocli_free_variants(tocl_context *context, tocli_variant *variant) {
    while (variant) {
        tocli_variant *next = variant->next;
        while (variant->kernels) {
            tocli_kernel *kernel = variant->kernels;
            variant->kernels = kernel->next;
            tocli_free_kernel(context, kernel);
        }
        if (variant->handle) clReleaseProgram(variant->handle);
        tocli_release(&context->allocator, variant);
        variant = next;
    }
}

static tocl_status tocli_new_variant(const tocl_program *program, const tocli_config *config, size_t group_size,
                                     tocli_variant **out) {
    tocli_variant *variant = TOCLI_NEW(&program->context->allocator, tocli_variant, 1);
    if (!variant) return TOCLI_FAIL_PLAIN(program->context, TOCL_ERROR_MEMORY);
    variant->config = *config;
    variant->group_size = group_size;
    const tocl_status status = tocli_compile(program, variant);
    if (status == TOCL_OK)
        *out = variant;
    else
        tocli_free_variants(program->context, variant);
    return status;
}

static tocl_status tocli_find_variant(tocl_program *program, const tocli_config *config, size_t group_size,
                                      tocli_variant **out) {
    for (*out = program->variants; *out; *out = (*out)->next)
        if ((*out)->group_size == group_size && memcmp(&(*out)->config, config, sizeof *config) == 0) return TOCL_OK;
    TOCLI_TRY(tocli_new_variant(program, config, group_size, out));
    (*out)->next = program->variants;
    program->variants = *out;
    return TOCL_OK;
}

/* A batch kernel, and the shape of its launch. */
typedef struct tocli_batch {
    tocli_kernel *kernel;
    size_t group_size;
} tocli_batch;

/* What group a kernel can run with is known only once it is compiled, and the group size is compiled into it. */
static tocl_status tocli_find_batch(tocl_program *program, const tocli_config *config, tocl_query_kind kind,
                                    tocli_batch *batch) {
    for (batch->group_size = (size_t)config->values[TOCLI_GROUP_SIZE]; batch->group_size > 0; batch->group_size /= 2) {
        tocli_variant *variant = NULL;
        TOCLI_TRY(tocli_find_variant(program, config, batch->group_size, &variant));
        TOCLI_TRY(tocli_find_kernel(program->context, variant, tocli_batch_names[kind], &batch->kernel));
        if (batch->group_size <= batch->kernel->max_group) return TOCL_OK;
    }
    return TOCLI_FAIL(program->context, TOCL_ERROR_BUILD, "%s needs more local memory than the device has",
                      tocli_batch_names[kind]);
}
