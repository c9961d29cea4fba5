/* ---- Winding numbers and signed distances, whose data the host makes from a download of the scene ---- */
#ifndef TOCLI_QUERY_WINDING_H
#define TOCLI_QUERY_WINDING_H

#include "../api.h"
#include "../base/basics.h"
#include "../base/memory.h"
#include "../context/buffers.h"
#include "../context/context.h"
#include "../context/errors.h"
#include "../context/queues.h"
#include "../program/launch.h"
#include "../scene/download.h"
#include "../scene/scene.h"
#include "../scene/traits.h"
#include "../traverse/queries.h"
#include "dispatch.h"
#include "enqueue.h"
#include "transfer.h"

static tocl_status tocli_export_winding(tocl_context *context, const tbvh_bvh *bvh, char *bytes, size_t *size) {
    const tbvh_status status = tbvh_export_winding(bvh, bytes, *size, size);
    if (status == TBVH_OK) return TOCL_OK;
    if (status == TBVH_ERROR_MEMORY) return TOCLI_OUT_OF_MEMORY(context);
    return TOCLI_REFUSE(context, "the winding data could not be made: %s", tbvh_status_text(status));
}

static tocl_status tocli_upload_winding(tocl_scene *scene, const tbvh_bvh *bvh) {
    tocl_context *context = scene->context;
    size_t size = 0;
    TOCLI_TRY(tocli_export_winding(context, bvh, NULL, &size));
    TOCLI_TRY(tocli_reserve_buffer(context, &scene->winding, size, CL_MEM_READ_ONLY));
    char *bytes = TOCLI_NEW(&context->allocator, char, size);
    if (!bytes) return TOCLI_OUT_OF_MEMORY(context);
    tocl_status status = tocli_export_winding(context, bvh, bytes, &size);
    if (status == TOCL_OK)
        status = TOCLI_CALL(context, clEnqueueWriteBuffer, context->info.queue, scene->winding.handle, CL_TRUE, 0, size,
                            bytes, 0, NULL, NULL);
    tocli_release(&context->allocator, bytes);
    return status;
}

/* The download waits for all earlier work, so no kernel still reads the old data. */
static tocl_status tocli_update_winding(tocl_scene *scene) {
    tocl_context *context = scene->context;
    TOCLI_TRY(tocli_check_traceable(scene));
    if (scene->winding_is_current) return TOCL_OK;
    if (tocli_scene_has(scene, TOCLI_HAS_SHAPES) || tocli_scene_has(scene, TOCLI_HAS_CURVES) ||
        tocli_scene_has(scene, TOCLI_HAS_MOTION))
        return TOCLI_REFUSE(context, "winding numbers need a scene without curves, custom shapes and key frames");
    tbvh_options options;
    memset(&options, 0, sizeof options);
    options.allocator = context->allocator;
    options.tasks = context->tasks;
    tbvh_bvh *bvh = NULL;
    TOCLI_TRY(tocli_download(scene, TOCL_WHOLE_SCENE, &options, &bvh));
    const tocl_status status = tocli_upload_winding(scene, bvh);
    tbvh_free(bvh);
    scene->winding_is_current = status == TOCL_OK;
    return status;
}

static tocl_status tocli_winding_buffer(tocl_scene *scene, cl_mem *out) {
    if (out) *out = NULL;
    if (!scene) return TOCL_ERROR_ARGUMENT;
    if (!out) return TOCLI_REFUSE_NULL_OUT(scene->context);
    TOCLI_TRY(tocli_update_winding(scene));
    *out = scene->winding.handle;
    return TOCL_OK;
}

TOCL_API tocl_status tocl_winding_buffer(tocl_scene *scene, cl_mem *out) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_winding_buffer(scene, out));
}

/* `row` is one of tocli_further_queries. */
static tocl_status tocli_start_winding(tocl_scene *scene, int row, const tocl_query *query, tocli_dispatch *dispatch) {
    TOCLI_TRY(tocli_start_dispatch(scene, &tocli_further_queries[row], query, dispatch));
    query = &dispatch->query;
    if (query->program->filter || dispatch->reads[TOCLI_SKIPS])
        return TOCLI_REFUSE(scene->context, "winding numbers take neither a filter nor skips");
    if (!(query->winding_accuracy == 0 || query->winding_accuracy >= 1))
        return TOCLI_REFUSE(scene->context, "winding_accuracy must be 0 or at least 1");
    TOCLI_TRY(tocli_update_winding(scene));
    const tocl_arg args[] = {TOCL_ARG(scene->winding.handle), TOCL_ARG(query->winding_accuracy)};
    memcpy(dispatch->own_args, args, sizeof args);
    return TOCL_OK;
}

static tocl_status tocli_wind_arrays(tocl_scene *scene, int row, const void *inputs, size_t count, void *results,
                                     const tocl_query *query) {
    tocli_dispatch dispatch;
    TOCLI_TRY(tocli_start_winding(scene, row, query, &dispatch));
    return tocli_dispatch_arrays(&dispatch, inputs, count, results);
}

static tocl_status tocli_wind_buffers(tocl_scene *scene, int row, cl_mem inputs, size_t count, cl_mem results,
                                      const tocl_query *query, const tocl_events *events) {
    tocli_clear_done(events);
    tocli_dispatch dispatch;
    TOCLI_TRY(tocli_start_winding(scene, row, query, &dispatch));
    return tocli_dispatch_buffers(&dispatch, inputs, count, results, events);
}

TOCL_API tocl_status tocl_winding_number(tocl_scene *scene, const float *points, size_t count, float *windings,
                                         const tocl_query *query) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_wind_arrays(scene, TOCLI_WINDING_NUMBER, points, count, windings, query));
}

TOCL_API tocl_status tocl_signed_distance(tocl_scene *scene, const tbvh_sphere *spheres, size_t count,
                                          tbvh_point *points, const tocl_query *query) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_wind_arrays(scene, TOCLI_SIGNED_DISTANCE, spheres, count, points, query));
}

TOCL_API tocl_status tocl_enqueue_winding_number(tocl_scene *scene, cl_mem points, size_t count, cl_mem windings,
                                                 const tocl_query *query, const tocl_events *events) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_wind_buffers(scene, TOCLI_WINDING_NUMBER, points, count, windings, query, events));
}

TOCL_API tocl_status tocl_enqueue_signed_distance(tocl_scene *scene, cl_mem spheres, size_t count, cl_mem points,
                                                  const tocl_query *query, const tocl_events *events) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_wind_buffers(scene, TOCLI_SIGNED_DISTANCE, spheres, count, points, query, events));
}

#endif
