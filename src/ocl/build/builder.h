/* ---- Compiling the build kernels, when a layout first needs them ---- */
#ifndef TOCLI_BUILD_BUILDER_H
#define TOCLI_BUILD_BUILDER_H

#include "../api.h"
#include "../base/basics.h"
#include "../base/text.h"
#include "../context/context.h"
#include "../context/errors.h"
#include "../context/executables.h"
#include "../context/resolve.h"
#include "../program/compile.h"
#include "../program/kernels.h"
#include "../settings/table.h"
#include "../settings/variant.h"

static const char *const tocli_build_lines[] = {
    "", /* @embed src/kernels/build/build.cl */
};

/* In the order of tocli_step. */
static const char *const tocli_step_names[TOCLI_STEPS] = {
    "tbvhi_triangles",  "tbvhi_shapes",         "tbvhi_instances", "tbvhi_outline", "tbvhi_sort_tiles",
    "tbvhi_merge_runs", "tbvhi_cluster_chunks", "tbvhi_reinsert",  "tbvhi_link",    "tbvhi_fit"};

#define TOCLI_BUILD_GROUP_SIZE 256u

/* A CPU's compiler has to turn a group into loops between its barriers. PoCL 3.1 gets that wrong for these kernels, in
 * ways that change with the size and the processor. A group of one needs no such loops. */
static size_t tocli_largest_build_group(const tocl_device *device) {
    const bool is_cpu = (device->type & (CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU)) == CL_DEVICE_TYPE_CPU;
    size_t size = is_cpu ? 1 : TOCLI_BUILD_GROUP_SIZE;
    while (size > device->max_group_size) size /= 2;
    return size;
}

/* Compiles for one group size. The builder gets no executable if a kernel cannot run with that. */
static tocl_status tocli_try_builder(const tocl_program *program, tbvh_layout layout, size_t group_size,
                                     tocli_builder *builder) {
    tocl_context *context = program->context;
    tocli_variant variant =
        tocli_resolve_variant(context, layout, tocli_no_features, TOCL_QUERY_INTERSECT, TOCLI_WITHOUT_TUNING);
    variant.kernels = TOCLI_NO_KERNELS;
    variant.values[TOCLI_GROUP_SIZE_SETTING] = (int)group_size;
    variant.values[TOCLI_FMA_SETTING] = 1; /* so that a tree does not depend on how it will be traced */
    tocli_executable *executable = NULL;
    TOCLI_TRY(tocli_new_executable(program, &variant, group_size, &executable));
    tocl_status status = TOCL_OK;
    bool fits = true;
    for (size_t step = 0; fits && step < TOCLI_STEPS; step++) {
        status = tocli_find_kernel(context, executable, tocli_step_names[step], &builder->kernels[step]);
        fits = status == TOCL_OK && group_size <= builder->kernels[step]->max_group;
    }
    if (fits)
        builder->executable = executable;
    else
        tocli_free_executables(&context->allocator, executable);
    return status;
}

static tocl_status tocli_find_builder(tocl_context *context, tbvh_layout layout, const tocli_builder **out) {
    tocli_builder *builder = &context->builders[layout];
    *out = builder;
    if (builder->executable) return TOCL_OK;
    tocl_program program = context->plain;
    program.has_layout = true;
    program.text = program.name = tocli_new_text(&context->allocator);
    for (size_t i = 0; i < TOCLI_COUNT(tocli_build_lines); i++) tocli_append(&program.text, tocli_build_lines[i]);
    tocli_append(&program.name, "build.cl");
    tocl_status status = program.text.failed || program.name.failed ? TOCLI_OUT_OF_MEMORY(context) : TOCL_OK;
    for (size_t size = tocli_largest_build_group(&context->info.device);
         status == TOCL_OK && !builder->executable && size > 0; size /= 2)
        status = tocli_try_builder(&program, layout, size, builder);
    tocli_clear(&program.text);
    tocli_clear(&program.name);
    if (status != TOCL_OK || builder->executable) return status;
    return TOCLI_FAIL(context, TOCL_ERROR_BUILD, "the build kernels need more local memory than the device has");
}

#endif
