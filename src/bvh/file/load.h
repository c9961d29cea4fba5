/* ---- Loading a saved file ---- */
#ifndef TBVHI_FILE_LOAD_H
#define TBVHI_FILE_LOAD_H

#include "../api.h"
#include "../base/pool.h"
#include "../tree/block.h"
#include "../tree/tree.h"
#include "../tree/kinds.h"
#include "../scene/handle.h"
#include "../scene/revision.h"
#include "../scene/blases.h"
#include "header.h"
#include "checksum.h"
#include "check.h"
#include "reader.h"
#include "stand_in.h"

static tbvh_status tbvhi_read_file_header(const void *data, size_t size, tbvhi_file_header *header) {
    if (size > 0 && memcmp(data, tbvhi_magic, size < sizeof tbvhi_magic ? size : sizeof tbvhi_magic) != 0)
        return TBVH_ERROR_NOT_A_TREE;
    if (size < sizeof *header) return TBVH_ERROR_TRUNCATED;
    memcpy(header, data, sizeof *header);
    if (header->version > TBVHI_FILE_VERSION) return TBVH_ERROR_NEWER;
    if (header->size > size) return TBVH_ERROR_TRUNCATED;
    const bool valid = header->version > 0 && header->size >= sizeof *header &&
                       header->blas_count <= header->size / sizeof(tbvhi_header);
    return valid ? TBVH_OK : TBVH_ERROR_DAMAGED;
}

static tbvh_status tbvhi_read_blases(tbvhi_reader *reader, uint32_t count, tbvhi_blas_list *blases) {
    tbvh_status status =
        tbvhi_create_blas_list(&reader->options.allocator, count, blases) ? TBVH_OK : TBVH_ERROR_MEMORY;
    while (status == TBVH_OK && blases->count < count) status = tbvhi_read_blas(reader, blases);
    return status;
}

/* Checks the file's last tree, whose BLASes are the trees before it. */
static tbvh_status tbvhi_check_loaded(tbvhi_pool *pool, tbvh_bvh *bvh) {
    if (!tbvhi_kinds[bvh->kind].has_blases)
        return bvh->blases.count == 0 ? tbvhi_admit_block(pool, bvh) : TBVH_ERROR_DAMAGED;
    tbvh_status status = tbvhi_index_loaded_instances(bvh);
    if (status == TBVH_OK) status = tbvhi_pack_loaded_blases(bvh);
    if (status == TBVH_OK) status = tbvhi_check_block(pool, bvh);
    if (status != TBVH_OK) return status;
    tbvhi_drop_stand_in(bvh);
    status = tbvhi_place_loaded_blases(bvh);
    if (status == TBVH_OK) tbvhi_revise(bvh);
    return status;
}

static tbvh_status tbvhi_read_trees(tbvhi_reader *reader, uint32_t blas_count, tbvh_bvh **out) {
    tbvhi_blas_list blases;
    tbvh_bvh *bvh = NULL;
    tbvh_status status = tbvhi_read_blases(reader, blas_count, &blases);
    if (status == TBVH_OK) status = tbvhi_read_block(reader, &bvh);
    if (bvh)
        bvh->blases = blases;
    else
        tbvhi_release_blases(&reader->options.allocator, &blases);
    if (status == TBVH_OK)
        status = reader->at == reader->end ? tbvhi_check_loaded(&reader->pool, bvh) : TBVH_ERROR_DAMAGED;
    return tbvhi_return_or_free(bvh, status, out);
}

TBVH_API tbvh_status tbvh_load(const void *data, size_t size, const tbvh_options *options, tbvh_bvh **out) {
    if (!out) return TBVH_ERROR_ARGUMENT;
    *out = NULL;
    tbvhi_reader reader;
    tbvhi_file_header header;
    tbvh_status status = size > 0 && !data ? TBVH_ERROR_ARGUMENT : tbvhi_resolve_options(options, &reader.options);
    if (status == TBVH_OK) status = tbvhi_read_file_header(data, size, &header);
    if (status != TBVH_OK) return status;
    size = (size_t)header.size;
    reader.at = (const char *)data + sizeof header;
    reader.end = (const char *)data + size;
    reader.if_short = TBVH_ERROR_DAMAGED; /* the file is as long as it says */
    tbvhi_open_reader_pool(&reader, size);
    status = header.checksum == tbvhi_checksum(&reader.pool, data, size)
                 ? tbvhi_read_trees(&reader, header.blas_count, out)
                 : TBVH_ERROR_DAMAGED;
    tbvhi_pool_close(&reader.pool);
    return status;
}

#endif
