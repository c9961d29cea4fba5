/* What the OpenCL examples share. All of it exits on failure. */
#ifndef EXAMPLES_OPENCL_H
#define EXAMPLES_OPENCL_H

#include "support/macros.h"
#include "tiny_ocl.h"
#include <stddef.h>

tocl_context *open_context(const tocl_options *options);

enum { MAX_DEVICES = 64 };

/* The same for each device of a list in options->device, such as "gpu,cpu" or "all". Returns their number. */
size_t open_contexts(const tocl_options *options, tocl_context *contexts[MAX_DEVICES]);

/* The message names the device. Any thread may call these. */
void check_ocl(const tocl_context *context, tocl_status status);
void check_cl(const tocl_context *context, cl_int code, const char *action);

/* The buffer is read-only if it has `contents`, which may be NULL. */
cl_mem new_buffer(const tocl_context *context, size_t count, size_t size, const void *contents);

/* Compiles kernels that trace scenes like `traced`. The file is read from the folder of the executable, so it can be
 * edited without compiling that again. */
tocl_program *build_kernels(tocl_context *context, const char *executable, const char *file_name, const char *defines,
                            const tocl_scene *traced);

/* `owner` points to a struct with a `context` and a `program`. The kernel's arguments come last, as TOCL_ARGs. */
#define LAUNCH(owner, kernel, count, ...)                                                                              \
    do {                                                                                                               \
        const tocl_arg args[] = {__VA_ARGS__};                                                                         \
        check_ocl((owner)->context, tocl_launch((owner)->program, kernel, count, 0, args, COUNT(args), NULL));         \
    } while (0)

#endif
