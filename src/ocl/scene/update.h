/* ---- Making a scene a copy of a tree or a scene of the CPU ---- */
#ifndef TOCLI_SCENE_UPDATE_H
#define TOCLI_SCENE_UPDATE_H

#include "../api.h"
#include "../../format.h"
#include "../../jobs.h"
#include "../base/basics.h"
#include "../context/buffers.h"
#include "../context/context.h"
#include "../context/errors.h"
#include "../context/queues.h"
#include "../context/staging.h"
#include "../traverse/queries.h"
#include "room.h"
#include "scene.h"
#include "traits.h"
#include "trees.h"

/* The entry that holds a revision, or the empty one where it would go. Revisions are already well mixed. */
static uint64_t *tocli_revision_entry(const tocl_scene *scene, uint64_t revision) {
    const size_t mask = 2 * scene->tree_capacity - 1;
    size_t at = (size_t)revision & mask;
    while (scene->revisions[at] != 0 && scene->revisions[at] != revision) at = (at + 1) & mask;
    return &scene->revisions[at];
}

/* The first segment, which is the top level or the only tree, is always copied. */
static bool tocli_holds_segment(const tocl_scene *scene, size_t index, const tbvh_segment *segment) {
    return index > 0 && *tocli_revision_entry(scene, segment->revision) != 0;
}

/* Notes which revisions the buffer holds, and returns the bytes that are left to copy. */
static size_t tocli_compare_segments(tocl_scene *scene, const tbvh_bvh *bvh, bool *keeps_any) {
    memset(scene->revisions, 0, 2 * scene->tree_capacity * sizeof *scene->revisions);
    for (size_t i = 0; i < scene->tree_count; i++)
        *tocli_revision_entry(scene, scene->trees[i].revision) = scene->trees[i].revision;
    size_t changed = 0;
    tbvh_segment segment;
    *keeps_any = false;
    for (size_t i = 0; tbvh_get_segment(bvh, i, &segment); i++) {
        const bool held = tocli_holds_segment(scene, i, &segment);
        *keeps_any |= held;
        changed += held ? 0 : segment.size;
    }
    return changed;
}

/* Notes the layout of the first segment, whether that is a top level, and what it is like. */
static void tocli_adopt_root(tocl_scene *scene, const tbvh_segment *root) {
    const tbvhi_block_header header = tocli_header_of(root);
    scene->layout = (tbvh_layout)(header.layout & TBVHI_LAYOUT_MASK);
    scene->instances = header.kind == TBVH_KIND_INSTANCES;
    scene->levels = tocli_levels_of(&header);
    scene->top_level_traits = scene->instances ? tocli_traits_of(&header) : 0;
    scene->top_level_size = root->size;
    if (scene->instances) scene->top_level_depth = tocli_max(scene->top_level_depth, header.depth);
}

/* Lists the trees of `bvh` as the scene's. The holes between them stay unused. */
static void tocli_adopt_segments(tocl_scene *scene, const tbvh_bvh *bvh, const tbvh_segment *root) {
    tocli_empty_scene(scene);
    tocli_adopt_root(scene, root);
    const size_t first = scene->instances ? 1 : 0;
    size_t trees_start = tbvh_device_size(bvh), used = 0;
    tbvh_segment segment;
    for (size_t i = first; tbvh_get_segment(bvh, i, &segment); i++)
        trees_start = tocli_min(trees_start, segment.offset);
    for (size_t i = first; tbvh_get_segment(bvh, i, &segment); i++) {
        tocli_tree tree = tocli_tree_of_segment(&segment, segment.offset - trees_start, segment.size);
        tree.revision = segment.revision;
        used = tocli_max(used, (size_t)tree.offset + segment.size);
        tocli_set_tree(scene, i - first, tree);
    }
    scene->trees_start = trees_start;
    tocli_reset_room(&scene->room, used);
    scene->root_is_current = true;
    scene->winding_is_current = false;
}

/* A blocking update reads the tree's own bytes, and any other a staged copy. *has_written tells whether any write was
 * accepted. */
static tocl_status tocli_write_segments(tocl_scene *scene, const tbvh_bvh *bvh, bool blocking, bool *has_written) {
    tocl_context *context = scene->context;
    if (blocking) TOCLI_TRY(tocli_order_queue(context));
    tbvh_segment segment;
    for (size_t i = 0; tbvh_get_segment(bvh, i, &segment); i++) {
        TOCLI_ASSERT(segment.offset + segment.size <= scene->buffer.size);
        if (tocli_holds_segment(scene, i, &segment)) continue;
        TOCLI_TRY(blocking
                      ? TOCLI_CALL(context, clEnqueueWriteBuffer, context->info.queue, scene->buffer.handle, CL_FALSE,
                                   segment.offset, segment.size, segment.bytes, 0, NULL, NULL)
                      : tocli_write_staged(context, scene->buffer.handle, segment.offset, segment.bytes, segment.size));
        *has_written = true;
    }
    return blocking ? TOCLI_CALL(context, clFinish, context->info.queue) : TOCL_OK;
}

static tocl_status tocli_update(tocl_scene *scene, const tbvh_bvh *bvh, bool blocking, const tocl_events *events) {
    tocl_context *context = scene->context;
    if (!bvh) return TOCLI_REFUSE(context, "the tree is NULL");
    tbvh_stats stats;
    tbvh_get_stats(bvh, &stats);
    if (!tocli_is_device_layout(stats.layout)) return TOCLI_FAIL_PLAIN(context, TOCL_ERROR_LAYOUT);
    tbvh_segment root; /* Only this first call for a segment can run out of memory. */
    if (!tbvh_get_segment(bvh, 0, &root)) return TOCLI_FAIL_PLAIN(context, TOCL_ERROR_MEMORY);
    TOCLI_TRY(tocli_reserve_trees(scene, tbvh_segment_count(bvh)));
    bool keeps_any;
    const size_t changed = tocli_compare_segments(scene, bvh, &keeps_any), size = tbvh_device_size(bvh);
    if (!blocking) TOCLI_TRY(tocli_reserve_staging(context, changed));
    TOCLI_TRY(tocli_begin_commands(context, events));

    bool is_lost = blocking;
    tocl_status status = TOCL_OK;
    if (blocking && !keeps_any) /* the old buffer goes first, so that the device need not hold both */
        status = tocli_reserve_buffer(context, &scene->buffer, size, CL_MEM_READ_WRITE);
    else if (size > scene->buffer.size)
        TOCLI_TRY(tocli_grow_scene(scene, scene->trees_start, size - tocli_min(size, (size_t)scene->trees_start)));
    if (status == TOCL_OK) status = tocli_write_segments(scene, bvh, blocking, &is_lost);
    /* The caller may free the tree next, so no copy may still be reading it. */
    if (status != TOCL_OK && blocking) clFinish(context->info.queue);
    if (status == TOCL_OK)
        tocli_adopt_segments(scene, bvh, &root);
    else if (is_lost)
        tocli_empty_scene(scene);
    return status;
}

TOCL_API tocl_status tocl_update(tocl_scene *scene, const tbvh_bvh *bvh) {
    if (!scene) return TOCL_ERROR_ARGUMENT;
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_drop_unused_buffer(scene, tocli_update(scene, bvh, true, NULL)));
}

TOCL_API tocl_status tocl_enqueue_update(tocl_scene *scene, const tbvh_bvh *bvh, const tocl_events *events) {
    tocli_clear_done(events);
    if (!scene) return TOCL_ERROR_ARGUMENT;
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_end_edit(scene, tocli_update(scene, bvh, false, events), events));
}

TOCL_API tocl_status tocl_upload(tocl_context *context, const tbvh_bvh *bvh, tocl_scene **out) {
    TOCLI_TRY(tocl_create_scene(context, NULL, out));
    const tocl_status status = tocl_update(*out, bvh);
    if (status == TOCL_OK) return TOCL_OK;
    tocl_free_scene(*out);
    *out = NULL;
    return status;
}

#endif
