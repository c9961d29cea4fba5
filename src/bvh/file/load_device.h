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
#include "../tree/block.h"
#include "../tree/tree.h"
#include "../tree/kind_instances.h"
#include "../tree/kinds.h"
#include "../tree/write.h"
#include "../scene/handle.h"
#include "../scene/blases.h"
#include "reader.h"

/* Counts the distinct trees, and checks that no two blocks overlap, so that their copies are no larger than the buffer.
 * Each slot's `blas` becomes the first instance that uses the same tree, or TBVH_NONE. `keys` has room for one key an
 * instance. */
static tbvh_status tbvhi_find_blases(tbvhi_reader *reader, const char *buffer, tbvh_bvh *scene, uint64_t *keys,
                                     uint32_t *blas_count) {
    uint32_t key_count = 0;
    for (uint32_t i = 0; i < scene->block.header->prim_count; i++) {
        tbvhi_instance_slot *slot = tbvhi_slot_of(scene, i);
        slot->blas = TBVH_NONE;
        slot->has_stand_in = slot->zero = 0;
        if (slot->offset != 0) keys[key_count++] = tbvhi_long_key(slot->offset, i);
    }
    tbvhi_sort_long_keys(keys, key_count);
    uint64_t taken = scene->block.size, first_key = 0;
    for (uint32_t i = 0; i < key_count; i++) {
        if (tbvhi_long_key_value(keys[i]) != tbvhi_long_key_value(first_key)) {
            first_key = keys[i];
            const uint64_t offset = (uint64_t)tbvhi_long_key_value(first_key) * TBVHI_QUAD_BYTES;
            if (offset < taken) return TBVH_ERROR_DAMAGED;
            if (offset > (size_t)(reader->end - buffer)) return TBVH_ERROR_TRUNCATED;
            reader->at = buffer + offset;
            tbvhi_header header;
            const tbvh_status status = tbvhi_peek_header(reader, &header);
            if (status != TBVH_OK) return status;
            taken = offset + tbvhi_size_by_header(&header);
            ++*blas_count;
        }
        tbvhi_slot_of(scene, tbvhi_long_key_index(keys[i]))->blas = tbvhi_long_key_index(first_key);
    }
    return TBVH_OK;
}

/* Reads each tree at its first instance, and makes each slot's `blas` an index of the scene's list. */
static tbvh_status tbvhi_gather_blases(tbvhi_reader *reader, const char *buffer, tbvh_bvh *scene) {
    const tbvh_allocator *allocator = &scene->options.allocator;
    const uint32_t count = scene->block.header->prim_count;
    uint32_t blas_count = 0;
    uint64_t *keys = TBVHI_NEW(allocator, uint64_t, count);
    tbvh_status status = keys ? tbvhi_find_blases(reader, buffer, scene, keys, &blas_count) : TBVH_ERROR_MEMORY;
    tbvhi_release(allocator, keys);
    if (status == TBVH_OK && !tbvhi_create_blas_list(allocator, blas_count, &scene->blases)) status = TBVH_ERROR_MEMORY;
    for (uint32_t i = 0; i < count && status == TBVH_OK; i++) {
        tbvhi_instance_slot *slot = tbvhi_slot_of(scene, i);
        if (slot->blas == i) {
            slot->blas = scene->blases.count;
            reader->at = buffer + (size_t)slot->offset * TBVHI_QUAD_BYTES;
            status = tbvhi_read_blas(reader, &scene->blases);
        } else if (slot->blas != TBVH_NONE) {
            slot->blas = tbvhi_slot_of(scene, slot->blas)->blas;
        }
    }
    return status;
}

/* The caller frees *out, whatever the status. */
static tbvh_status tbvhi_read_buffer(tbvhi_reader *reader, tbvh_bvh **out) {
    const char *buffer = reader->at;
    tbvh_status status = tbvhi_read_block(reader, out);
    if (status != TBVH_OK) return status;
    tbvh_bvh *bvh = *out;
    if (bvh->options.layout == TBVH_LAYOUT_CPU) return TBVH_ERROR_DAMAGED;
    if (tbvhi_kinds[bvh->kind].has_blases) {
        status = tbvhi_index_loaded_instances(bvh);
        if (status == TBVH_OK) status = tbvhi_gather_blases(reader, buffer, bvh);
        if (status == TBVH_OK) status = tbvhi_pack_loaded_blases(bvh);
        if (status == TBVH_OK) status = tbvhi_place_loaded_blases(bvh);
        if (status != TBVH_OK) return status;
    }
    return tbvhi_admit_block(&reader->pool, bvh);
}

TBVH_API tbvh_status tbvh_load_device(const void *data, size_t size, const tbvh_options *options, tbvh_bvh **out) {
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
    tbvh_bvh *bvh;
    status = tbvhi_read_buffer(&reader, &bvh);
    tbvhi_pool_close(&reader.pool);
    return tbvhi_return_or_free(bvh, status, out);
}

#endif
