/* ---- Finding a program's kernels, and their limits ---- */
#ifndef TOCLI_PROGRAM_KERNELS_H
#define TOCLI_PROGRAM_KERNELS_H

#include "../api.h"
#include "../base/basics.h"
#include "../base/memory.h"
#include "../context/context.h"
#include "../context/errors.h"
#include "../context/executables.h"
#include "../settings/variant.h"
#include "../traverse/queries.h"
#include "compile.h"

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

/* Finds the kernel among those already used, or creates and adds it. */
static tocl_status tocli_find_kernel(tocl_context *context, tocli_executable *executable, const char *name,
                                     tocli_kernel **out) {
    for (*out = executable->kernels; *out; *out = (*out)->next)
        if (strcmp((*out)->name, name) == 0) return TOCL_OK;

    const size_t name_size = strlen(name) + 1;
    tocli_kernel *kernel = (tocli_kernel *)tocli_allocate(&context->allocator, 1, sizeof *kernel + name_size);
    if (!kernel) return TOCLI_OUT_OF_MEMORY(context);
    kernel->name = (char *)memcpy(kernel + 1, name, name_size);
    cl_int code = CL_SUCCESS;
    kernel->handle = clCreateKernel(executable->handle, name, &code);
    tocl_status status = tocli_check(context, "clCreateKernel", code);
    if (code == CL_INVALID_KERNEL_NAME) status = TOCLI_REFUSE(context, "the program has no kernel \"%.200s\"", name);
    if (status == TOCL_OK) status = tocli_read_kernel_limits(context, kernel);
    if (status != TOCL_OK) {
        tocli_free_kernel(&context->allocator, kernel);
        return status;
    }
    kernel->next = executable->kernels;
    *out = executable->kernels = kernel;
    return TOCL_OK;
}

typedef struct tocli_batch_kernel {
    tocli_kernel *kernel;
    size_t group_size; /* what it was compiled for, and must be launched with */
} tocli_batch_kernel;

/* The group size is compiled into a batch kernel, but only a compiled kernel can say how large a group it allows. So
 * this halves the size and compiles again until the kernel can run. */
static tocl_status tocli_find_batch_kernel(tocl_program *program, const tocli_variant *variant,
                                           const tocli_query_spec *spec, tocli_batch_kernel *out) {
    const char *name = variant->kernels == TOCLI_BATCH_KERNELS ? spec->batch_kernel : spec->each_kernel;
    for (out->group_size = tocli_group_size_of(variant); out->group_size > 0; out->group_size /= 2) {
        tocli_executable *executable = NULL;
        TOCLI_TRY(tocli_find_executable(program, variant, out->group_size, &executable));
        TOCLI_TRY(tocli_find_kernel(program->context, executable, name, &out->kernel));
        if (out->group_size <= out->kernel->max_group) return TOCL_OK;
    }
    return TOCLI_FAIL(program->context, TOCL_ERROR_BUILD, "%s needs more local memory than the device has", name);
}

#endif
