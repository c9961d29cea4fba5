/* ---- Checking a query and launching its batch kernel ---- */
#ifndef TOCLI_QUERY_DISPATCH_H
#define TOCLI_QUERY_DISPATCH_H

#include "../api.h"
#include "../base/basics.h"
#include "../context/context.h"
#include "../context/errors.h"
#include "../context/executables.h"
#include "../context/resolve.h"
#include "../program/kernels.h"
#include "../program/launch.h"
#include "../scene/scene.h"
#include "../settings/variant.h"
#include "../traverse/queries.h"
#include "stack.h"

/* What stays the same over all the launches of one query. */
typedef struct tocli_dispatch {
    tocl_scene *scene;
    cl_command_queue queue;
    tocl_query_kind query_kind;
    tocl_query query; /* its program is never NULL */
    tocli_batch_kernel batch;
} tocli_dispatch;

/* Checks a query, and fills in all of the dispatch but its kernel. That can take a compilation, so it is left until the
 * other arguments have been checked too. */
static tocl_status tocli_start_dispatch(tocl_scene *scene, tocl_query_kind query_kind, const tocl_query *query,
                                        tocli_dispatch *dispatch) {
    if (!scene) return TOCL_ERROR_ARGUMENT;
    tocl_context *context = scene->context;
    memset(dispatch, 0, sizeof *dispatch);
    dispatch->scene = scene;
    dispatch->queue = context->info.queue;
    dispatch->query_kind = query_kind;
    if (query) dispatch->query = *query;
    if (!dispatch->query.program) dispatch->query.program = &context->plain;
    TOCLI_TRY(tocli_check_traceable(scene));
    if (!tocli_is_query_kind(query_kind) || (unsigned)dispatch->query.cull > TBVH_CULL_FRONT)
        return TOCLI_REFUSE(context, "the kind of query or its cull is unknown");
    if (dispatch->query.program->context != context)
        return TOCLI_REFUSE(context, "the program and the scene belong to different contexts");
    if (scene->shape_trees > 0 && query_kind != TOCL_QUERY_CLOSEST_POINT && !dispatch->query.program->shapes)
        return TOCLI_REFUSE(context, "the scene has custom shapes: give the query a program that defines "
                                     "tbvh_shape_intersect, built with tocl_source.shapes");
    return TOCL_OK;
}

/* Finds the kernel that has the settings in force, and a stack for the scene as it is now. A shape's function keeps the
 * full stack, as it may query a tree of its own. */
static tocl_status tocli_choose_kernel(tocli_dispatch *dispatch) {
    const tocl_scene *scene = dispatch->scene;
    tocli_variant variant =
        tocli_resolve_variant(scene->context, scene->layout, scene->instances, dispatch->query_kind, TOCLI_WITH_TUNING);
    tocl_program *program = dispatch->query.program;
    if (!program->shapes && !program->shape_points) variant.stack_depth = tocli_stack_depth(scene);
    return tocli_find_batch_kernel(program, &variant, dispatch->query_kind, &dispatch->batch);
}

/* Launches the kernel on the first `count` elements of the buffers. `first` is their index in the whole batch, which
 * the user's functions see in tbvh_query.index. */
static tocl_status tocli_launch_batch(const tocli_dispatch *dispatch, cl_mem inputs, cl_mem results, size_t first,
                                      size_t count, const tocl_events *events) {
    TOCLI_ASSERT(dispatch->batch.kernel && count <= TOCLI_MAX_BATCH);
    tocl_context *context = dispatch->scene->context;
    const tocl_query *query = &dispatch->query;
    const cl_uint count_arg = (cl_uint)count, first_arg = (cl_uint)first;
    const cl_uint mask = query->mask, cull = (cl_uint)query->cull;
    /* All batch kernels take these arguments, as traverse.cl describes. */
    const tocl_arg args[] = {TOCL_ARG(dispatch->scene->buffer.handle),
                             TOCL_ARG(inputs),
                             TOCL_ARG(results),
                             TOCL_ARG(count_arg),
                             TOCL_ARG(first_arg),
                             TOCL_ARG(mask),
                             TOCL_ARG(cull),
                             TOCL_ARG(query->buffers[0]),
                             TOCL_ARG(query->buffers[1]),
                             TOCL_ARG(query->buffers[2]),
                             TOCL_ARG(query->buffers[3])};
    const tocli_batch_kernel *batch = &dispatch->batch;
    TOCLI_TRY(tocli_set_args(context, batch->kernel, args, TOCLI_COUNT(args)));
    return tocli_enqueue_kernel(context, dispatch->queue, batch->kernel, count, batch->group_size, events);
}

static tocl_status tocli_prepare(tocl_scene *scene, tocl_query_kind kind, const tocl_query *query, cl_kernel *kernel) {
    if (kernel) *kernel = NULL;
    tocli_dispatch dispatch;
    TOCLI_TRY(tocli_start_dispatch(scene, kind, query, &dispatch));
    if (kernel) tocli_keep_full_stack(scene); /* the caller may launch it on any scene */
    TOCLI_TRY(tocli_choose_kernel(&dispatch));
    if (kernel) *kernel = dispatch.batch.kernel->handle;
    return TOCL_OK;
}

TOCL_API tocl_status tocl_prepare(tocl_scene *scene, tocl_query_kind kind, const tocl_query *query, cl_kernel *kernel) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_prepare(scene, kind, query, kernel));
}

#endif
