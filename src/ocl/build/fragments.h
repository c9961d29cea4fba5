/* ---- Room for the fragments of split triangles, with which a refit keeps the splits of an uploaded tree ----
 *
 * A scene's fragments lie in a second buffer, in the order of its slots. A tree's start where they would if the trees
 * before it held nothing but slots, so the buffer needs no list of its free room. */
#ifndef TOCLI_BUILD_FRAGMENTS_H
#define TOCLI_BUILD_FRAGMENTS_H

#include "../api.h"
#include "../../format.h"
#include "../../jobs.h"
#include "../base/basics.h"
#include "../context/buffers.h"
#include "../context/context.h"
#include "../context/errors.h"
#include "../context/queues.h"
#include "../scene/scene.h"

#define TOCLI_TRIANGLE_BYTES ((size_t)TBVHI_TRIANGLE_QUADS * TBVHI_QUAD_BYTES)

/* The next refit of each tree finds its fragments again, from its boxes as they then are. */
static void tocli_drop_fragments(tocl_scene *scene) {
    tocli_free_buffer(&scene->fragments);
    for (size_t i = 0; i < scene->tree_count; i++) scene->trees[i].has_fragments = false;
}

/* Makes the buffer as large as the scene's needs, and keeps what it holds. */
static tocl_status tocli_reserve_fragments(tocl_scene *scene) {
    tocl_context *context = scene->context;
    const size_t size = scene->buffer.size / TOCLI_TRIANGLE_BYTES * TBVHI_FRAGMENT_BYTES;
    if (size <= scene->fragments.size) return TOCL_OK;
    tocli_buffer grown = {NULL, 0};
    TOCLI_TRY(tocli_order_queue(context));
    TOCLI_TRY(tocli_reserve_buffer(context, &grown, size, CL_MEM_READ_WRITE));
    const tocl_status status =
        scene->fragments.handle ? TOCLI_CALL(context, clEnqueueCopyBuffer, context->info.queue, scene->fragments.handle,
                                             grown.handle, 0, 0, scene->fragments.size, 0, NULL, NULL)
                                : TOCL_OK;
    tocli_free_buffer(status == TOCL_OK ? &scene->fragments : &grown);
    if (status == TOCL_OK) scene->fragments = grown;
    return status;
}

/* Tells a refit's job where its tree's fragments are. Those of a damaged tree cannot be found, as its boxes may not
 * fit its slots, so its triangles are taken whole. */
static tocl_status tocli_plan_fragments(tocl_scene *scene, const tocli_tree *tree, tbvhi_job *job) {
    if (tree->references == tree->prims) return TOCL_OK;
    TOCLI_TRY(tocli_reserve_fragments(scene));
    if (tree->is_damaged && !tree->has_fragments) return TOCL_OK;
    job->fragments = (unsigned)(tree->offset / TOCLI_TRIANGLE_BYTES) + 1;
    job->lacks_fragments = !tree->has_fragments;
    return TOCL_OK;
}

#endif
