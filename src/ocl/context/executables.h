/* ---- What a context and its programs keep of each compilation ----
 * A program is a text. It is compiled once for each variant that is used, which gives an executable with kernels. */
#ifndef TOCLI_CONTEXT_EXECUTABLES_H
#define TOCLI_CONTEXT_EXECUTABLES_H

#include "../api.h"
#include "../base/memory.h"
#include "../base/text.h"
#include "../settings/variant.h"

typedef struct tocli_kernel {
    struct tocli_kernel *next;
    cl_kernel handle;
    char *name; /* stored just after the struct, in the same allocation */
    cl_uint arg_count;
    cl_ulong local_memory; /* bytes, not counting its __local arguments */
    size_t required_group; /* its reqd_work_group_size, or 0 */
    size_t max_group;      /* 0 if it needs more local memory than the device has */
    bool is_kept;          /* whether it was there before the latest tuning, which then must not release it */
} tocli_kernel;

typedef struct tocli_executable {
    struct tocli_executable *next;
    tocli_variant variant;
    size_t group_size; /* the variant's, or less if a kernel could not run with that */
    cl_program handle;
    tocli_kernel *kernels; /* a list of those used so far */
} tocli_executable;

struct tocl_program {
    tocl_context *context;
    tocli_text text, name, options;
    bool filter, shapes, shape_points;
    bool has_layout;         /* whether the caller said what the text's own kernels trace */
    tocli_executable *own;   /* for the text's own kernels */
    tocli_executable *batch; /* a list, for the batch kernels; each is compiled when a query first needs it */
};

/* The kernels of src/kernels/build/. The first three are in the order of tbvh_kind. */
typedef enum {
    TOCLI_STEP_TRIANGLES,
    TOCLI_STEP_SHAPES,
    TOCLI_STEP_INSTANCES,
    TOCLI_STEP_OUTLINE,
    TOCLI_STEP_SORT_TILES,
    TOCLI_STEP_MERGE_RUNS,
    TOCLI_STEP_CLUSTER,
    TOCLI_STEP_REINSERT,
    TOCLI_STEP_LINK,
    TOCLI_STEP_FIT,
    TOCLI_STEPS
} tocli_step;

/* Those kernels, compiled for one layout. */
typedef struct tocli_builder {
    tocli_executable *executable; /* NULL until the first build or refit */
    tocli_kernel *kernels[TOCLI_STEPS];
} tocli_builder;

static void tocli_free_kernel(const tbvh_allocator *allocator, tocli_kernel *kernel) {
    if (kernel->handle) clReleaseKernel(kernel->handle);
    tocli_release(allocator, kernel);
}

/* Frees a whole list. */
static void tocli_free_executables(const tbvh_allocator *allocator, tocli_executable *executable) {
    while (executable) {
        tocli_executable *next = executable->next;
        while (executable->kernels) {
            tocli_kernel *kernel = executable->kernels;
            executable->kernels = kernel->next;
            tocli_free_kernel(allocator, kernel);
        }
        if (executable->handle) clReleaseProgram(executable->handle);
        tocli_release(allocator, executable);
        executable = next;
    }
}

#endif
