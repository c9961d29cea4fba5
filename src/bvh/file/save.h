/* ---- Saving ---- */
#ifndef TBVHI_FILE_SAVE_H
#define TBVHI_FILE_SAVE_H

#include "../api.h"
#include "../../format.h"
#include "../../traps.h"
#include "../tree/block.h"
#include "../tree/tree.h"
#include "../tree/kind_instances.h"
#include "../tree/kinds.h"
#include "header.h"
#include "checksum.h"
#include "stand_in.h"

/* Returns the end of the copy. */
static char *tbvhi_save_block(const tbvhi_block *block, char *to) {
    memcpy(to, block->header, block->size);
    return to + block->size;
}

/* In `copy`, which holds the scene's block, makes the slots name their trees as a loader expects. */
static void tbvhi_save_instances(const tbvh_bvh *scene, char *copy) {
    char *slots = copy + (size_t)scene->block.header->slot_offset * TBVHI_QUAD_BYTES;
    for (uint32_t i = 1; i < scene->block.header->slot_count; i++) {
        tbvhi_instance_slot slot;
        memcpy(&slot, tbvhi_instance_at(scene, i), sizeof slot);
        slot.has_stand_in = slot.blas == TBVH_NONE;
        if (slot.has_stand_in) slot.blas = scene->blases.count;
        slot.offset = (uint32_t)(scene->blases.packed_offsets[slot.blas] / TBVHI_QUAD_BYTES);
        memcpy(slots + i * sizeof slot, &slot, sizeof slot);
    }
}

TBVH_API size_t tbvh_save(const tbvh_bvh *bvh, void *buffer, size_t capacity) {
    if (!bvh) return 0;
    const size_t stand_in_size = tbvhi_stand_in_size(bvh);
    size_t size = sizeof(tbvhi_file_header) + stand_in_size + bvh->block.size;
    for (uint32_t i = 0; i < bvh->blases.count; i++) size += bvh->blases.trees[i]->block.size;
    if (!buffer || capacity < size) return size;

    tbvhi_file_header header = {{0}, TBVHI_FILE_VERSION, bvh->blases.count + (stand_in_size > 0), size, 0};
    memcpy(header.magic, tbvhi_magic, sizeof header.magic);
    memcpy(buffer, &header, sizeof header);
    char *at = (char *)buffer + sizeof header;
    for (uint32_t i = 0; i < bvh->blases.count; i++) at = tbvhi_save_block(&bvh->blases.trees[i]->block, at);
    if (stand_in_size > 0) TBVHI_WITHOUT_TRAPS(tbvhi_write_stand_in(bvh->options.layout, at));
    at += stand_in_size;
    (void)tbvhi_save_block(&bvh->block, at);
    if (tbvhi_kinds[bvh->kind].has_blases) tbvhi_save_instances(bvh, at);
    header.checksum = tbvhi_checksum(NULL, buffer, size);
    memcpy(buffer, &header, sizeof header);
    return size;
}

#endif
