/* ---- Saving ---- */
#ifndef TBVHI_FILE_SAVE_H
#define TBVHI_FILE_SAVE_H

#include "../api.h"
#include "../tree/block.h"
#include "../tree/tree.h"
#include "header.h"
#include "checksum.h"

TBVH_API size_t tbvh_save(const tbvh_bvh *bvh, void *buffer, size_t capacity) {
    if (!bvh) return 0;
    size_t size = sizeof(tbvhi_file_header) + bvh->block.size;
    for (uint32_t i = 0; i < bvh->blases.count; i++) size += bvh->blases.trees[i]->block.size;
    if (!buffer || capacity < size) return size;

    tbvhi_file_header header = {{0}, TBVHI_FILE_VERSION, bvh->blases.count, size, 0};
    memcpy(header.magic, tbvhi_magic, sizeof header.magic);
    memcpy(buffer, &header, sizeof header);
    char *at = (char *)buffer + sizeof header;
    for (uint32_t i = 0; i <= bvh->blases.count; i++) {
        const tbvhi_block *block = i < bvh->blases.count ? &bvh->blases.trees[i]->block : &bvh->block;
        memcpy(at, block->header, block->size);
        at += block->size;
    }
    header.checksum = tbvhi_checksum(NULL, buffer, size);
    memcpy(buffer, &header, sizeof header);
    return size;
}

#endif
