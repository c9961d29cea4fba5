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
#include "../scene/traits.h"
#include "../settings/variant.h"
#include "../traverse/queries.h"
#include "stack.h"

/* The arguments of a tbvh_*_batch kernel, those of a tbvh_*_each kernel, and the most that a further query adds. */
#define TOCLI_BATCH_KERNEL_ARGS 11
#define TOCLI_EACH_KERNEL_ARGS 15
#define TOCLI_MAX_OWN_ARGS 2

/* What stays the same over all the launches of one query. */
typedef struct tocli_dispatch {
    tocl_scene *scene;
    cl_command_queue queue;
    const tocli_query_spec *spec;
    tocl_query query;         /* its program is never NULL */
    bool reads[TOCLI_ARRAYS]; /* the arrays that were given and can change a result */
    int kernels;              /* as tocli_variant.kernels */
    tocli_batch_kernel batch;
    tocl_arg own_args[TOCLI_MAX_OWN_ARGS]; /* of a further query; those that it does not have are zero */
} tocli_dispatch;

static tocl_status tocli_check_indices(const tocl_scene *scene) {
    if (tocli_has_trait(scene->top_level_traits, TOCLI_LACKS_INDEX))
        return TOCLI_REFUSE(scene->context, "surfaces need an index of the instances: build the top level with "
                                            "tbvh_build_scene, and upload it");
    const uint32_t number = tocli_tree_with(scene, TOCLI_LACKS_INDEX);
    if (number == TBVH_NONE) return TOCL_OK;
    return TOCLI_REFUSE(scene->context, "surfaces need an index, and tree %u has none: build it with %s, and upload it",
                        (unsigned)number,
                        scene->trees[number].kind == TBVH_KIND_INSTANCES ? "tbvh_build_scene" : "tbvh_build_meshes");
}

/* Decides what the kernel reads beside its inputs. If that is nothing, a batch kernel does, which is a little faster.
 * The caller's own functions may look at the time even if nothing moves. */
static void tocli_choose_arrays(tocli_dispatch *dispatch) {
    const tocl_query *query = &dispatch->query;
    const bool walks = dispatch->spec != &tocli_surface_query;
    const bool time_matters =
        tocli_scene_has(dispatch->scene, TOCLI_HAS_MOTION) || query->program != &dispatch->scene->context->plain;
    bool *reads = dispatch->reads;
    reads[TOCLI_INPUTS] = true;
    reads[TOCLI_TIMES] = time_matters && (query->times || query->time_buffer);
    reads[TOCLI_MASKS] = walks && (query->masks || query->mask_buffer);
    reads[TOCLI_SKIPS] = walks && (query->skips || query->skip_buffer);
    const bool needs_more =
        reads[TOCLI_TIMES] || reads[TOCLI_MASKS] || reads[TOCLI_SKIPS] || (time_matters && query->time > 0);
    dispatch->kernels = walks && !needs_more ? TOCLI_BATCH_KERNELS : TOCLI_EACH_KERNELS;
    if (dispatch->spec->macro) dispatch->kernels = TOCLI_FURTHER_KERNEL + (int)(dispatch->spec - tocli_further_queries);
}

/* Checks a query, and fills in all of the dispatch but its kernel. That can take a compilation, so it is left until the
 * other arguments have been checked too. `spec` is NULL for an unknown kind of query. */
static tocl_status tocli_start_dispatch(tocl_scene *scene, const tocli_query_spec *spec, const tocl_query *query,
                                        tocli_dispatch *dispatch) {
    if (!scene) return TOCL_ERROR_ARGUMENT;
    tocl_context *context = scene->context;
    memset(dispatch, 0, sizeof *dispatch);
    dispatch->scene = scene;
    dispatch->queue = context->info.queue;
    dispatch->spec = spec;
    if (query) dispatch->query = *query;
    if (!dispatch->query.program || spec == &tocli_surface_query) dispatch->query.program = &context->plain;
    TOCLI_TRY(tocli_check_traceable(scene));
    if (!spec || (unsigned)dispatch->query.cull > TBVH_CULL_FRONT)
        return TOCLI_REFUSE(context, "the kind of query or its cull is unknown");
    if (dispatch->query.program->context != context)
        return TOCLI_REFUSE(context, "the program and the scene belong to different contexts");
    tocli_choose_arrays(dispatch);
    if (spec == &tocli_surface_query) return tocli_check_indices(scene);
    /* Floats cannot tell which of two segments has a hit near their joint, so it would count twice. */
    if (spec == &tocli_further_queries[TOCLI_COUNT_HITS] && tocli_scene_has(scene, TOCLI_HAS_CURVES))
        return TOCLI_REFUSE(context, "a device cannot count the hits of curves: use tbvh_count_hits_batch");
    if (tocli_scene_has(scene, TOCLI_HAS_SHAPES) && spec->kind != TOCL_QUERY_CLOSEST_POINT &&
        !dispatch->query.program->shapes)
        return TOCLI_REFUSE(context, "the scene has custom shapes: give the query a program that defines "
                                     "tbvh_shape_intersect, built with tocl_source.shapes");
    return TOCL_OK;
}

/* Finds the kernel that has the settings in force, and the features and a stack for the scene as it is now. A shape's
 * function keeps the full stack, as it may query a tree of its own. */
static tocl_status tocli_choose_kernel(tocli_dispatch *dispatch) {
    const tocl_scene *scene = dispatch->scene;
    tocli_variant variant = tocli_resolve_variant(scene->context, scene->layout, tocli_features_of_scene(scene),
                                                  dispatch->spec->kind, TOCLI_WITH_TUNING);
    variant.kernels = dispatch->kernels;
    tocl_program *program = dispatch->query.program;
    if (!program->shapes && !program->shape_points) variant.stack_depth = tocli_stack_depth(scene);
    return tocli_find_batch_kernel(program, &variant, dispatch->spec, &dispatch->batch);
}

/* Launches the kernel on the first `count` elements of the buffers. `first` is their index in the whole batch, which
 * the user's functions see in tbvh_query.index. An array that the kernel is not to read must be NULL. */
static tocl_status tocli_launch_batch(const tocli_dispatch *dispatch, const cl_mem arrays[TOCLI_ARRAYS], cl_mem results,
                                      size_t first, size_t count, const tocl_events *events) {
    TOCLI_ASSERT(dispatch->batch.kernel && count <= TOCLI_MAX_BATCH);
    tocl_context *context = dispatch->scene->context;
    const tocl_query *query = &dispatch->query;
    const cl_uint count_arg = (cl_uint)count, first_arg = (cl_uint)first;
    const cl_uint mask = query->mask, cull = (cl_uint)query->cull;
    /* As traverse.cl describes them. The batch kernels stop before the time. */
    const tocl_arg args[] = {TOCL_ARG(dispatch->scene->buffer.handle),
                             TOCL_ARG(arrays[TOCLI_INPUTS]),
                             TOCL_ARG(results),
                             TOCL_ARG(count_arg),
                             TOCL_ARG(first_arg),
                             TOCL_ARG(mask),
                             TOCL_ARG(cull),
                             TOCL_ARG(query->buffers[0]),
                             TOCL_ARG(query->buffers[1]),
                             TOCL_ARG(query->buffers[2]),
                             TOCL_ARG(query->buffers[3]),
                             TOCL_ARG(query->time),
                             TOCL_ARG(arrays[TOCLI_TIMES]),
                             TOCL_ARG(arrays[TOCLI_MASKS]),
                             TOCL_ARG(arrays[TOCLI_SKIPS]),
                             dispatch->own_args[0],
                             dispatch->own_args[1]};
    size_t arg_count = dispatch->kernels == TOCLI_BATCH_KERNELS ? TOCLI_BATCH_KERNEL_ARGS : TOCLI_EACH_KERNEL_ARGS;
    for (size_t i = 0; i < TOCLI_MAX_OWN_ARGS; i++) arg_count += dispatch->own_args[i].size > 0;
    const tocli_batch_kernel *batch = &dispatch->batch;
    TOCLI_TRY(tocli_set_args(context, batch->kernel, args, arg_count));
    return tocli_enqueue_kernel(context, dispatch->queue, batch->kernel, count, batch->group_size, events);
}

static tocl_status tocli_prepare(tocl_scene *scene, tocl_query_kind kind, const tocl_query *query, cl_kernel *kernel) {
    if (kernel) *kernel = NULL;
    tocli_dispatch dispatch;
    TOCLI_TRY(tocli_start_dispatch(scene, tocli_is_query_kind(kind) ? &tocli_queries[kind] : NULL, query, &dispatch));
    if (kernel) tocli_keep_full_stack(scene); /* the caller may launch it on any scene with the same features */
    TOCLI_TRY(tocli_choose_kernel(&dispatch));
    if (kernel) *kernel = dispatch.batch.kernel->handle;
    return TOCL_OK;
}

TOCL_API tocl_status tocl_prepare(tocl_scene *scene, tocl_query_kind kind, const tocl_query *query, cl_kernel *kernel) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_prepare(scene, kind, query, kernel));
}

#endif
