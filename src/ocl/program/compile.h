/* ---- Compiling a program, once for each variant ---- */
#ifndef TOCLI_PROGRAM_COMPILE_H
#define TOCLI_PROGRAM_COMPILE_H

#include "../api.h"
#include "../base/basics.h"
#include "../base/memory.h"
#include "../base/text.h"
#include "../context/context.h"
#include "../context/errors.h"
#include "../context/executables.h"
#include "../settings/variant.h"
#include "log.h"
#include "source.h"

#define TOCLI_LANGUAGE_OPTION "-cl-std="
#define TOCLI_DEFAULT_OPTIONS TOCLI_LANGUAGE_OPTION "CL1.2"

static tocl_status tocli_compile(const tocl_program *program, tocli_executable *executable) {
    tocl_context *context = program->context;
    tocli_text source = tocli_new_text(&context->allocator);
    const int lines_before = tocli_compose(&source, program, executable);
    const char *text = tocli_string(&source);
    const bool composed = !source.failed;
    cl_int code = CL_SUCCESS;
    if (composed) executable->handle = clCreateProgramWithSource(context->info.context, 1, &text, NULL, &code);
    tocli_clear(&source);
    if (!composed) return TOCLI_OUT_OF_MEMORY(context);
    TOCLI_TRY(tocli_check(context, "clCreateProgramWithSource", code));

    const char *options = program->options.length > 0 ? program->options.data : TOCLI_DEFAULT_OPTIONS;
    code = clBuildProgram(executable->handle, 1, &context->info.device.id, options, NULL, NULL);
    if (code == CL_INVALID_BUILD_OPTIONS || code == CL_INVALID_COMPILER_OPTIONS) /* ROCm gives the second */
        return TOCLI_FAIL(context, TOCL_ERROR_BUILD, "the compiler does not take the options \"%.400s\"", options);
    /* NVIDIA gives CL_INVALID_BINARY when its assembler fails, as for a function that is called but not defined. */
    if (code == CL_BUILD_PROGRAM_FAILURE || code == CL_INVALID_BINARY)
        return tocli_report_log(program, executable->handle, lines_before);
    return tocli_check(context, "clBuildProgram", code);
}

static tocl_status tocli_new_executable(const tocl_program *program, const tocli_variant *variant, size_t group_size,
                                        tocli_executable **out) {
    TOCLI_ASSERT(group_size > 0 && group_size <= tocli_group_size_of(variant));
    tocl_context *context = program->context;
    tocli_executable *executable = TOCLI_NEW(&context->allocator, tocli_executable, 1);
    if (!executable) return TOCLI_OUT_OF_MEMORY(context);
    executable->variant = *variant;
    executable->group_size = group_size;
    const tocl_status status = tocli_compile(program, executable);
    if (status == TOCL_OK)
        *out = executable;
    else
        tocli_free_executables(&context->allocator, executable);
    return status;
}

/* Finds the executable among the program's, or compiles and adds it. Nothing compiled outlives its program. */
static tocl_status tocli_find_executable(tocl_program *program, const tocli_variant *variant, size_t group_size,
                                         tocli_executable **out) {
    TOCLI_ASSERT(variant->kernels != TOCLI_NO_KERNELS);
    for (*out = program->batch; *out; *out = (*out)->next)
        if ((*out)->group_size == group_size && tocli_same_variant(&(*out)->variant, variant)) return TOCL_OK;
    TOCLI_TRY(tocli_new_executable(program, variant, group_size, out));
    (*out)->next = program->batch;
    program->batch = *out;
    return TOCL_OK;
}

#endif
