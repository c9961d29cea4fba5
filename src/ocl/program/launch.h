/* ---- Launching kernels ---- */
#ifndef TOCLI_PROGRAM_LAUNCH_H
#define TOCLI_PROGRAM_LAUNCH_H

#include "../api.h"
#include "../base/basics.h"
#include "../base/status.h"
#include "../context/context.h"
#include "../context/errors.h"
#include "../context/executables.h"
#include "../context/queues.h"
#include "../device/profiler.h"
#include "kernels.h"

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

/* Every kernel is launched here. Only launches on the context's queue are profiled, which leaves out the tuner's. */
static tocl_status tocli_enqueue_kernel(tocl_context *context, cl_command_queue queue, const tocli_kernel *kernel,
                                        size_t items, size_t group_size, const tocl_events *events) {
    TOCLI_ASSERT(items > 0 && group_size > 0);
    const size_t global_size = (items + group_size - 1) / group_size * group_size;
    const cl_uint wait_count = events ? events->wait_count : 0;
    const bool profiled = context->profiler.running && queue == context->info.queue;
    const bool event_wanted = events && events->done;
    cl_event done = NULL;
    if (profiled && !tocli_reserve_launch(&context->profiler, kernel->name)) return TOCLI_OUT_OF_MEMORY(context);
    TOCLI_TRY(TOCLI_CALL(context, clEnqueueNDRangeKernel, queue, kernel->handle, 1, NULL, &global_size, &group_size,
                         wait_count, wait_count ? events->wait_list : NULL, profiled || event_wanted ? &done : NULL));
    if (event_wanted) *events->done = done;
    if (!profiled) return TOCL_OK;
    /* The caller and the profiler will each release the event. The kernel is on its way, so a failure here is left for
     * tocl_stop_profile to report. */
    const cl_int code = event_wanted ? clRetainEvent(done) : CL_SUCCESS;
    if (code == CL_SUCCESS)
        tocli_record_launch(&context->profiler, done);
    else
        context->profiler.error = code;
    return TOCL_OK;
}

/* A __local argument has a size and no value. A null buffer may be passed in the same way, with the size of a cl_mem,
 * so arguments of that size are not counted. */
static bool tocli_is_local_arg(const tocl_arg *arg) { return !arg->value && arg->size != sizeof(cl_mem); }

/* Whether the kernel's own local memory and that of its arguments fit the device together. */
static bool tocli_fits_local_memory(const tocl_context *context, const tocli_kernel *kernel, const tocl_arg *args,
                                    size_t count) {
    if (kernel->max_group == 0) return false;
    TOCLI_ASSERT(kernel->local_memory <= context->local_memory);
    cl_ulong room = context->local_memory - kernel->local_memory;
    for (size_t i = 0; args && i < count; i++) {
        if (!tocli_is_local_arg(&args[i])) continue;
        if (args[i].size > room) return false;
        room -= args[i].size;
    }
    return true;
}

/* Halving, rather than taking the kernel's limit, keeps the size a divisor of TBVH_GROUP_SIZE. A count that is a
 * multiple of that setting is then never rounded up. */
static size_t tocli_default_group_size(const tocl_program *program, const tocli_kernel *kernel) {
    if (kernel->required_group) return kernel->required_group;
    size_t size = program->own->group_size;
    while (size > kernel->max_group) size /= 2;
    return size;
}

static tocl_status tocli_launch_by_name(tocl_program *program, const char *kernel, size_t count, size_t group_size,
                                        const tocl_arg *args, size_t arg_count, const tocl_events *events) {
    tocli_clear_done(events);
    if (!program) return TOCL_ERROR_ARGUMENT;
    tocl_context *context = program->context;
    if (!kernel) return TOCLI_REFUSE(context, "the kernel's name is NULL");
    tocli_kernel *found = NULL;
    TOCLI_TRY(tocli_find_kernel(context, program->own, kernel, &found));
    if (!tocli_fits_local_memory(context, found, args, arg_count))
        return TOCLI_REFUSE(context, "%.200s needs more local memory than the device has", kernel);
    if (group_size == 0) group_size = tocli_default_group_size(program, found);
    if (found->required_group && group_size != found->required_group)
        return TOCLI_REFUSE(context, "%.200s requires groups of %.0f", kernel, (double)found->required_group);
    /* A size that the kernel requires is left for the driver to accept or refuse, as the limit it reports is low.
     */
    if (!found->required_group && group_size > found->max_group)
        return TOCLI_REFUSE(context, "%.200s allows groups of at most %.0f on this device", kernel,
                            (double)found->max_group);
    if (count > SIZE_MAX - group_size) return TOCLI_REFUSE(context, "%.0f work-items are too many", (double)count);
    TOCLI_TRY(tocli_set_args(context, found, args, arg_count));
    if (count == 0) return tocli_enqueue_nothing(context, events);
    return tocli_enqueue_kernel(context, context->info.queue, found, count, group_size, events);
}

TOCL_API tocl_status tocl_launch(tocl_program *program, const char *kernel, size_t count, size_t group_size,
                                 const tocl_arg *args, size_t arg_count, const tocl_events *events) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_launch_by_name(program, kernel, count, group_size, args, arg_count, events));
}

#endif
