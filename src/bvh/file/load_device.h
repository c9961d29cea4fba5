/* ---- Loading the bytes of a device's buffer ----
 *
 * A kernel finds an instance's tree by the offset in its slot, so only that is believed. The index beside it is
 * whatever the builder called the tree. */
#ifndef TBVHI_FILE_LOAD_DEVICE_H
#define TBVHI_FILE_LOAD_DEVICE_H

#include "../api.h"
#include "../../format.h"
#include "../base/keys.h"
#include "../base/memory.h"
#include "../base/pool.h"
#include "../base/sort.h"
#include "../base/map.h"
#include "../tree/kind_instances.h"
#include "../tree/tree.h"
#include "../scene/handle.h"
#include "../scene/blases.h"
#include "../scene/link.h"
#include "reader.h"

typedef struct tbvhi_buffer {
    tbvhi_reader *reader;
    const char *start;
    size_t unread;   /* the blocks' sizes may add up to no more than the buffer's, however they overlap */
    size_t top_size; /* of the first block */
    tbvhi_map trees; /* from their addresses in the buffer */
} tbvhi_buffer;

static tbvh_status tbvhi_read_tree_at(tbvhi_buffer *buffer, uint64_t offset, uint32_t level, uint32_t *index);

/* Reads the trees of a scene, and makes each slot's `blas` an index of the buffer's map. */
static tbvh_status tbvhi_read_inner_trees(tbvhi_buffer *buffer, tbvh_bvh *scene, uint32_t level) {
    tbvh_status status = level < TBVH_MAX_LEVELS ? tbvhi_index_instances(scene) : TBVH_ERROR_DAMAGED;
    for (uint32_t i = 0; i < scene->block.header->prim_count && status == TBVH_OK; i++) {
        tbvhi_instance_slot *slot = tbvhi_slot_of(scene, i);
        const uint64_t offset = (uint64_t)slot->offset * TBVHI_QUAD_BYTES;
        slot->blas = TBVH_NONE;
        if (offset > 0)
            status = offset < buffer->top_size ? TBVH_ERROR_DAMAGED
                                               : tbvhi_read_tree_at(buffer, offset, level + 1, &slot->blas);
    }
    return status;
}

/* Adds a tree to the map unless it is there, and gives its index. `level` counts the instances that lead to it. */
static tbvh_status tbvhi_read_tree_at(tbvhi_buffer *buffer, uint64_t offset, uint32_t level, uint32_t *index) {
    tbvhi_reader *reader = buffer->reader;
    if (offset > (size_t)(reader->end - buffer->start)) return TBVH_ERROR_TRUNCATED;
    const char *address = reader->at = buffer->start + offset;
    if ((*index = tbvhi_map_find(&buffer->trees, address)) != TBVH_NONE) return TBVH_OK;
    tbvh_bvh *bvh;
    tbvh_status status = tbvhi_read_block(reader, false, &bvh);
    if (status == TBVH_OK && (bvh->options.layout == TBVH_LAYOUT_CPU || bvh->block.size > buffer->unread))
        status = TBVH_ERROR_DAMAGED;
    if (status == TBVH_OK) {
        buffer->unread -= bvh->block.size;
        if (level == 0) buffer->top_size = bvh->block.size;
        if (bvh->kind == TBVH_KIND_INSTANCES) status = tbvhi_read_inner_trees(buffer, bvh, level);
    }
    if (status == TBVH_OK) status = tbvhi_admit_tree(&reader->pool, bvh, &buffer->trees);
    *index = buffer->trees.count;
    return tbvhi_keep_tree(&reader->options.allocator, &buffer->trees, address, bvh, status);
}

static tbvh_status tbvhi_check_apart(const tbvhi_buffer *buffer) {
    const tbvhi_map *trees = &buffer->trees;
    uint64_t *keys = TBVHI_NEW(&buffer->reader->options.allocator, uint64_t, trees->count), taken = 0;
    if (!keys) return TBVH_ERROR_MEMORY;
    for (uint32_t i = 0; i < trees->count; i++)
        keys[i] = tbvhi_long_key(
            (uint32_t)((size_t)((const char *)trees->entries[i].key - buffer->start) / TBVHI_QUAD_BYTES), i);
    tbvhi_sort_long_keys(keys, trees->count);
    bool apart = true;
    for (uint32_t i = 0; i < trees->count; i++) {
        const uint64_t offset = (uint64_t)tbvhi_long_key_value(keys[i]) * TBVHI_QUAD_BYTES;
        apart &= offset >= taken;
        taken = offset + tbvhi_tree_in(trees, tbvhi_long_key_index(keys[i]))->block.size;
    }
    tbvhi_release(&buffer->reader->options.allocator, keys);
    return apart ? TBVH_OK : TBVH_ERROR_DAMAGED;
}

TBVH_API tbvh_status tbvh_load_device_buffer(const void *data, size_t size, const tbvh_options *options,
                                             tbvh_bvh **out) {
    if (!out) return TBVH_ERROR_ARGUMENT;
    *out = NULL;
    tbvhi_reader reader;
    tbvh_status status = size > 0 && !data ? TBVH_ERROR_ARGUMENT : tbvhi_resolve_options(options, &reader.options);
    if (status != TBVH_OK) return status;
    if (size == 0) return TBVH_ERROR_TRUNCATED;
    reader.at = (const char *)data;
    reader.end = reader.at + size;
    reader.if_short = TBVH_ERROR_TRUNCATED;
    tbvhi_open_reader_pool(&reader, size);
    tbvhi_buffer buffer = {&reader, reader.at, size, 0, {NULL, NULL, 0, 0}};
    uint32_t index;
    status = tbvhi_read_tree_at(&buffer, 0, 0, &index);
    if (status == TBVH_OK) status = tbvhi_check_apart(&buffer);
    tbvhi_pool_close(&reader.pool);
    return tbvhi_return_last(&reader.options.allocator, &buffer.trees, status, out);
}

#endif
