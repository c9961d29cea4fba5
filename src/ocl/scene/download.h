/* ---- Reading a tree back from the device ---- */
#ifndef TOCLI_SCENE_DOWNLOAD_H
#define TOCLI_SCENE_DOWNLOAD_H

#include "../api.h"
#include "../../jobs.h"
#include "../base/basics.h"
#include "../base/memory.h"
#include "../context/context.h"
#include "../context/errors.h"
#include "../context/queues.h"
#include "blocks.h"
#include "room.h"
#include "scene.h"
#include "traits.h"
#include "trees.h"

static tocl_status tocli_read_scene(const tocl_scene *scene, uint32_t number, void *bytes, size_t size) {
    tocl_context *context = scene->context;
    TOCLI_TRY(tocli_order_queue(context));
    return TOCLI_CALL(context, clEnqueueReadBuffer, context->info.queue, scene->buffer.handle, CL_TRUE,
                      tocl_tree_offset(scene, number), size, bytes, 0, NULL, NULL);
}

/* Only a tree from the CPU can have key frames or sections, and the host knows the size of those. */
static uint64_t tocli_size_of_tree(const tocl_scene *scene, uint32_t number, const tbvhi_block_header *header) {
    const bool is_whole = number == TOCL_WHOLE_SCENE;
    const uint64_t size =
        is_whole && scene->instances ? scene->top_level_size : scene->trees[is_whole ? 0 : number].size;
    if (size > 0) return size;
    return tocli_block_size(scene->layout, (tbvh_kind)header->kind, header->node_count, header->slot_count);
}

static tocl_status tocli_read_stats(tocl_scene *scene, uint32_t number, tbvh_stats *stats) {
    if (!scene) return TOCL_ERROR_ARGUMENT;
    if (!stats) return TOCLI_REFUSE_NULL_OUT(scene->context);
    memset(stats, 0, sizeof *stats);
    const tocli_tree *tree = tocli_find_tree(scene, number);
    if (number == TOCL_WHOLE_SCENE) TOCLI_TRY(tocli_check_traceable(scene));
    if (number != TOCL_WHOLE_SCENE && !tree) return tocli_refuse_missing_tree(scene, number);
    if (tree && tree->is_damaged) return tocli_check_undamaged(scene);
    tbvhi_block_header header;
    TOCLI_TRY(tocli_read_scene(scene, number, &header, sizeof header));
    stats->kind = (tbvh_kind)header.kind;
    stats->layout = scene->layout;
    stats->quality = (tbvh_quality)header.quality;
    stats->prims = header.prim_count;
    stats->left_out = header.left_out;
    stats->references = header.slot_count - 1;
    stats->nodes = header.node_count;
    stats->bytes = (size_t)tocli_size_of_tree(scene, number, &header);
    stats->depth = header.depth;
    stats->sah_cost = header.sah_cost;
    stats->built_sah_cost = header.built_sah_cost;
    memcpy(stats->bounds.lo, header.lo, sizeof header.lo);
    memcpy(stats->bounds.hi, header.hi, sizeof header.hi);
    stats->slowdown = header.built_local_cost > 0 ? header.local_cost / header.built_local_cost
                      : header.built_sah_cost > 0 ? header.sah_cost / header.built_sah_cost
                                                  : 1.0f;
    stats->without_area = header.without_area;
    stats->meshes = header.mesh_offset == 0 && stats->kind == TBVH_KIND_TRIANGLES ? 1 : header.mesh_count;
    stats->levels = tocli_levels_of(&header);
    stats->moves = header.key_frames > 0;
    return TOCL_OK;
}

TOCL_API tocl_status tocl_read_stats(tocl_scene *scene, uint32_t tree, tbvh_stats *stats) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_read_stats(scene, tree, stats));
}

static tocl_status tocli_load(tocl_context *context, const void *bytes, size_t size, const tbvh_options *options,
                              tbvh_bvh **out) {
    const tbvh_status status = tbvh_load_device_buffer(bytes, size, options, out);
    if (status == TBVH_OK) return TOCL_OK;
    if (status == TBVH_ERROR_MEMORY) return TOCLI_OUT_OF_MEMORY(context);
    const bool is_callers = status == TBVH_ERROR_ARGUMENT || status == TBVH_ERROR_ISA || status == TBVH_ERROR_CALLBACK;
    return TOCLI_FAIL(context, is_callers ? TOCL_ERROR_ARGUMENT : TOCL_ERROR_OPENCL,
                      "the device's tree did not load: %s", tbvh_status_text(status));
}

static tocl_status tocli_download(tocl_scene *scene, uint32_t number, const tbvh_options *options, tbvh_bvh **out) {
    if (out) *out = NULL;
    if (!scene) return TOCL_ERROR_ARGUMENT;
    tocl_context *context = scene->context;
    if (!out) return TOCLI_REFUSE_NULL_OUT(context);
    tbvh_stats stats;
    TOCLI_TRY(tocli_read_stats(scene, number, &stats));
    const bool with_trees = number == TOCL_WHOLE_SCENE && scene->instances;
    if (stats.kind == TBVH_KIND_INSTANCES && !with_trees)
        return TOCLI_REFUSE(context, "tree %u is an inner scene: download TOCL_WHOLE_SCENE, and use tbvh_get_instance",
                            (unsigned)number);
    const uint64_t size = with_trees ? scene->trees_start + tocli_used_room(&scene->room) : stats.bytes;
    char *bytes = TOCLI_NEW(&context->allocator, char, (size_t)size);
    if (!bytes) return TOCLI_OUT_OF_MEMORY(context);
    tocl_status status = tocli_read_scene(scene, number, bytes, (size_t)size);
    if (status == TOCL_OK) status = tocli_load(context, bytes, (size_t)size, options, out);
    tocli_release(&context->allocator, bytes);
    return status;
}

TOCL_API tocl_status tocl_download(tocl_scene *scene, uint32_t tree, const tbvh_options *options, tbvh_bvh **out) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_download(scene, tree, options, out));
}

#endif
