/* ---- The device's copy of a tree ---- */
#ifndef TOCLI_SCENE_SCENE_H
#define TOCLI_SCENE_SCENE_H

#include "../api.h"
#include "../../traps.h"
#include "../base/basics.h"
#include "../base/memory.h"
#include "../context/buffers.h"
#include "../context/close.h"
#include "../context/context.h"
#include "../context/errors.h"
#include "../context/queues.h"
#include "../traverse/queries.h"

struct tocl_scene {
    tocl_context *context;
    tocli_buffer buffer;
    /* What the buffer holds, or NULL after a failed copy. These are only compared with the next update's: their `bytes`
     * may have been freed. */
    tbvh_segment *segments;
    size_t segment_count;
    tbvh_layout layout;
    bool instances, shapes;
};

/* Fills `segments`, copies those that the buffer does not hold yet, and waits. The first segment, which is the top
 * level or the only tree, is always copied. */
static tocl_status tocli_write_segments(tocl_scene *scene, const tbvh_bvh *bvh, tbvh_segment *segments, size_t count) {
    tocl_context *context = scene->context;
    const size_t size = tbvh_device_size(bvh);
    const size_t held = size <= scene->buffer.size ? scene->segment_count : 0; /* a buffer that grows is empty */
    TOCLI_TRY(tocli_reserve_buffer(context, &scene->buffer, size, CL_MEM_READ_ONLY));
    TOCLI_TRY(tocli_order_queue(context));
    for (size_t i = 0; i < count && tbvh_get_segment(bvh, i, &segments[i]); i++) {
        const tbvh_segment *segment = &segments[i];
        TOCLI_ASSERT(segment->offset + segment->size <= scene->buffer.size);
        const bool unchanged = i > 0 && i < held && segment->revision == scene->segments[i].revision;
        if (segment->size == 0 || unchanged) continue;
        TOCLI_TRY(TOCLI_CALL(context, clEnqueueWriteBuffer, context->info.queue, scene->buffer.handle, CL_FALSE,
                             segment->offset, segment->size, segment->bytes, 0, NULL, NULL));
    }
    return TOCLI_CALL(context, clFinish, context->info.queue);
}

static tocl_status tocli_update(tocl_scene *scene, const tbvh_bvh *bvh) {
    if (!scene) return TOCL_ERROR_ARGUMENT;
    tocl_context *context = scene->context;
    if (!bvh) return TOCLI_REFUSE(context, "the tree is NULL");
    tbvh_stats stats;
    tbvh_get_stats(bvh, &stats);
    if (!tocli_is_device_layout(stats.layout)) return TOCLI_FAIL_PLAIN(context, TOCL_ERROR_LAYOUT);
    const size_t count = tbvh_segment_count(bvh);
    tbvh_segment *segments = TOCLI_NEW(&context->allocator, tbvh_segment, count);
    if (!segments) return TOCLI_OUT_OF_MEMORY(context);

    const tocl_status status = tocli_write_segments(scene, bvh, segments, count);
    if (status != TOCL_OK) {
        clFinish(context->info.queue); /* the caller may free the tree next, so no copy may still be reading it */
        tocli_release(&context->allocator, segments);
        segments = NULL;
    }
    tocli_release(&context->allocator, scene->segments);
    scene->segments = segments;
    scene->segment_count = segments ? count : 0;
    scene->layout = stats.layout;
    scene->instances = stats.kind == TBVH_KIND_INSTANCES;
    scene->shapes = tbvh_has_shapes(bvh);
    return status;
}

TOCL_API tocl_status tocl_update(tocl_scene *scene, const tbvh_bvh *bvh) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_update(scene, bvh));
}

TOCL_API void tocl_free_scene(tocl_scene *scene) {
    if (!scene) return;
    tocl_context *context = scene->context;
    tbvhi_traps traps;
    tbvhi_mask_traps(&traps);
    tocli_free_buffer(&scene->buffer);
    tocli_release(&context->allocator, scene->segments);
    tocli_release(&context->allocator, scene);
    tocli_release_context(context);
    tbvhi_restore_traps(&traps);
}

TOCL_API tocl_status tocl_upload(tocl_context *context, const tbvh_bvh *bvh, tocl_scene **out) {
    if (out) *out = NULL;
    if (!context) return TOCL_ERROR_ARGUMENT;
    if (!out) return TOCLI_REFUSE_NULL_OUT(context);
    tocl_scene *scene = TOCLI_NEW(&context->allocator, tocl_scene, 1);
    if (!scene) return TOCLI_OUT_OF_MEMORY(context);
    scene->context = context;
    context->owners++;
    const tocl_status status = tocl_update(scene, bvh);
    if (status == TOCL_OK)
        *out = scene;
    else
        tocl_free_scene(scene);
    return status;
}

TOCL_API cl_mem tocl_scene_buffer(const tocl_scene *scene) {
    return scene && scene->segments ? scene->buffer.handle : NULL;
}

#endif
