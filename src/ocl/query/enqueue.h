/* ---- Queries on device buffers ---- */
#ifndef TOCLI_QUERY_ENQUEUE_H
#define TOCLI_QUERY_ENQUEUE_H

#include "../api.h"
#include "../base/basics.h"
#include "../context/context.h"
#include "../context/errors.h"
#include "../context/queues.h"
#include "../program/launch.h"
#include "../scene/scene.h"
#include "../traverse/queries.h"
#include "dispatch.h"

/* Every launch checks its buffers, because a kernel that runs past the end of one can crash the driver. */
static tocl_status tocli_check_buffer(tocl_context *context, const char *role, cl_mem buffer, size_t count,
                                      size_t element_size) {
    size_t size = 0;
    if (!buffer) return TOCLI_REFUSE(context, "the buffer of %s is NULL", role);
    TOCLI_TRY(TOCLI_CALL(context, clGetMemObjectInfo, buffer, CL_MEM_SIZE, sizeof size, &size, NULL));
    const size_t room = size / element_size;
    if (count <= room) return TOCL_OK;
    return TOCLI_REFUSE(context, "the buffer of %s has room for %.0f, not %.0f", role, (double)room, (double)count);
}

static tocl_status tocli_dispatch_buffers(tocli_dispatch *dispatch, cl_mem inputs, size_t count, cl_mem results,
                                          const tocl_events *events) {
    tocl_context *context = dispatch->scene->context;
    const tocli_query_spec *spec = dispatch->spec;
    const tocl_query *query = &dispatch->query;
    if (query->times || query->masks || query->skips)
        return TOCLI_REFUSE(context, "a query on buffers takes time_buffer, mask_buffer and skip_buffer, and not the "
                                     "host's times, masks or skips");
    if (query->write_inputs || query->read_results)
        return TOCLI_REFUSE(context, "a query on buffers takes neither write_inputs nor read_results");
    if (count == 0) return tocli_enqueue_nothing(context, events);
    if (count > TOCLI_MAX_BATCH) return TOCLI_REFUSE(context, "one launch takes at most 2^31 entries");
    cl_mem arrays[TOCLI_ARRAYS] = {inputs, query->time_buffer, query->mask_buffer, query->skip_buffer};
    for (size_t i = 0; i < TOCLI_ARRAYS; i++)
        if (arrays[i] || i == TOCLI_INPUTS)
            TOCLI_TRY(tocli_check_buffer(context, tocli_array_names[i], arrays[i], count, tocli_element_size(spec, i)));
    TOCLI_TRY(tocli_check_buffer(context, "results", results, count, spec->result_size));
    for (size_t i = 0; i < TOCLI_ARRAYS; i++) {
        if (arrays[i] == results)
            return TOCLI_REFUSE(context, "the %s and the results are the same buffer", tocli_array_names[i]);
        if (!dispatch->reads[i]) arrays[i] = NULL;
    }
    TOCLI_TRY(tocli_choose_kernel(dispatch));
    return tocli_launch_batch(dispatch, arrays, results, 0, count, events);
}

static tocl_status tocli_enqueue_query(tocl_scene *scene, const tocli_query_spec *spec, cl_mem inputs, size_t count,
                                       cl_mem results, const tocl_query *query, const tocl_events *events) {
    tocli_clear_done(events);
    tocli_dispatch dispatch;
    TOCLI_TRY(tocli_start_dispatch(scene, spec, query, &dispatch));
    return tocli_dispatch_buffers(&dispatch, inputs, count, results, events);
}

TOCL_API tocl_status tocl_enqueue_intersect(tocl_scene *scene, cl_mem rays, size_t count, cl_mem hits,
                                            const tocl_query *query, const tocl_events *events) {
    TOCLI_RETURN_WITHOUT_TRAPS(
        tocli_enqueue_query(scene, &tocli_queries[TOCL_QUERY_INTERSECT], rays, count, hits, query, events));
}

TOCL_API tocl_status tocl_enqueue_occluded(tocl_scene *scene, cl_mem rays, size_t count, cl_mem occluded,
                                           const tocl_query *query, const tocl_events *events) {
    TOCLI_RETURN_WITHOUT_TRAPS(
        tocli_enqueue_query(scene, &tocli_queries[TOCL_QUERY_OCCLUDED], rays, count, occluded, query, events));
}

TOCL_API tocl_status tocl_enqueue_closest_point(tocl_scene *scene, cl_mem spheres, size_t count, cl_mem points,
                                                const tocl_query *query, const tocl_events *events) {
    TOCLI_RETURN_WITHOUT_TRAPS(
        tocli_enqueue_query(scene, &tocli_queries[TOCL_QUERY_CLOSEST_POINT], spheres, count, points, query, events));
}

TOCL_API tocl_status tocl_enqueue_count_hits(tocl_scene *scene, cl_mem rays, size_t count, cl_mem counts,
                                             const tocl_query *query, const tocl_events *events) {
    TOCLI_RETURN_WITHOUT_TRAPS(
        tocli_enqueue_query(scene, &tocli_further_queries[TOCLI_COUNT_HITS], rays, count, counts, query, events));
}

TOCL_API tocl_status tocl_enqueue_get_surface(tocl_scene *scene, cl_mem hits, size_t count, cl_mem surfaces,
                                              const tocl_query *query, const tocl_events *events) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_enqueue_query(scene, &tocli_surface_query, hits, count, surfaces, query, events));
}

#endif
