/* ---- Opening a context ---- */
#ifndef TOCLI_CONTEXT_OPEN_H
#define TOCLI_CONTEXT_OPEN_H

#include "../api.h"
#include "../base/basics.h"
#include "../base/memory.h"
#include "../base/status.h"
#include "../base/system.h"
#include "../base/text.h"
#include "../device/choose.h"
#include "../device/describe.h"
#include "../settings/file.h"
#include "../settings/table.h"
#include "close.h"
#include "context.h"
#include "errors.h"
#include "queues.h"
#include "resolve.h"

#define TOCLI_DEFAULT_CHUNK_SIZE ((size_t)1 << 18)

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
    if (options->context && options->context != handle)
        return TOCLI_REFUSE(context, "the queue belongs to another context than the one given");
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

/* Chooses a device, and makes a queue on it. */
static tocl_status tocli_open_device(tocl_context *context, const tocl_options *options) {
    tocli_text wanted = tocli_new_text(&context->allocator);
    if (options->device && *options->device)
        tocli_append(&wanted, options->device);
    else if (!options->context)
        tocli_append_variable(&wanted, "TINY_OCL_DEVICE");
    const tocl_status status =
        wanted.failed ? TOCL_ERROR_MEMORY
                      : tocli_choose_device(options->context, tocli_string(&wanted), &context->info.device);
    if (status == TOCL_ERROR_NO_MATCH)
        tocli_set_error(context, "\"%.200s\": %s", tocli_string(&wanted), tocl_status_text(status));
    tocli_clear(&wanted);
    TOCLI_TRY(status);
    TOCLI_TRY(options->context ? tocli_adopt_context(context, options->context) : tocli_new_context(context));
    context->queue_properties = options->profiling ? CL_QUEUE_PROFILING_ENABLE : 0;
    return tocli_new_queue(context, context->queue_properties, &context->info.queue);
}

/* Asks for what the kernels depend on and tocl_device does not hold. */
static tocl_status tocli_read_abilities(tocl_context *context) {
    cl_device_id id = context->info.device.id;
    cl_device_fp_config floats = 0;
    TOCLI_TRY(TOCLI_CALL(context, clGetDeviceInfo, id, CL_DEVICE_SINGLE_FP_CONFIG, sizeof floats, &floats, NULL));
    context->has_fma = (floats & CL_FP_FMA) != 0;
    return TOCLI_CALL(context, clGetDeviceInfo, id, CL_DEVICE_LOCAL_MEM_SIZE, sizeof context->local_memory,
                      &context->local_memory, NULL);
}

/* Fills in a zeroed context. All that tocli_release_context needs is set before the first step that can fail. */
static tocl_status tocli_start_context(tocl_context *context, const tocl_options *options) {
    context->owners = 1;
    context->allocator = options->allocator;
    context->tasks = options->tasks;
    context->chunk_size = options->chunk_size ? options->chunk_size : TOCLI_DEFAULT_CHUNK_SIZE;
    context->long_error = context->tuning_file = context->tuning_table = context->profile_table =
        tocli_new_text(&context->allocator);
    context->profiler.allocator = &context->allocator;
    context->plain.context = context;
    for (size_t i = 0; i < TOCLI_SETTINGS; i++) context->overrides[i] = TOCLI_UNSET;

    TOCLI_TRY(options->queue ? tocli_adopt_queue(context, options) : tocli_open_device(context, options));
    TOCLI_TRY(tocli_read_abilities(context));
    tocli_find_tuning_file(&context->tuning_file, options->tuning_file);
    context->info.tuning_file = tocli_string(&context->tuning_file);
    return context->tuning_file.failed ? TOCL_ERROR_MEMORY : tocli_load_tuning(context, TOCLI_UNSET);
}

static tocl_status tocli_give_message(tocl_status status, const char *text, char *message, size_t capacity) {
    if (message) snprintf(message, capacity, "%s", *text || status == TOCL_OK ? text : tocl_status_text(status));
    return status;
}

static tocl_status tocli_open(const tocl_options *options, tocl_context **out, char *message, size_t capacity) {
    tocl_options defaults;
    memset(&defaults, 0, sizeof defaults);
    if (!options) options = &defaults;
    if (!out) return tocli_give_message(TOCL_ERROR_ARGUMENT, "the place for the result is NULL", message, capacity);
    *out = NULL;
    if (!options->allocator.allocate != !options->allocator.release)
        return tocli_give_message(TOCL_ERROR_ARGUMENT, "the allocator has only one of its functions", message,
                                  capacity);
    tocl_context *context = TOCLI_NEW(&options->allocator, tocl_context, 1);
    if (!context) return tocli_give_message(TOCL_ERROR_MEMORY, "", message, capacity);
    const tocl_status status = tocli_start_context(context, options);
    tocli_give_message(status, tocl_last_error(context), message, capacity);
    if (status == TOCL_OK)
        *out = context;
    else
        tocli_release_context(context);
    return status;
}

TOCL_API tocl_status tocl_open_with_message(const tocl_options *options, tocl_context **out, char *message,
                                            size_t capacity) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_open(options, out, message, capacity));
}

TOCL_API tocl_status tocl_open(const tocl_options *options, tocl_context **out) {
    return tocl_open_with_message(options, out, NULL, 0);
}

TOCL_API const tocl_info *tocl_get_info(const tocl_context *context) { return context ? &context->info : NULL; }

#endif
