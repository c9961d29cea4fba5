/* ---- Loading: the blocks are copied, and then checked before anything follows their links ---- */
#ifndef TBVHI_FILE_LOAD_H
#define TBVHI_FILE_LOAD_H

#include "../api.h"
#include "../base/memory.h"
#include "../base/pool.h"
#include "../tree/block.h"
#include "../tree/tree.h"
#include "../tree/kinds.h"
#include "../tree/write.h"
#include "../scene/handle.h"
#include "../scene/revision.h"
#include "../scene/blases.h"
#include "../scene/instances.h"
#include "header.h"
#include "checksum.h"
#include "check.h"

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

typedef struct tbvhi_reader {
    const char *at, *end;
    tbvh_options options;
    tbvhi_pool pool;
} tbvhi_reader;

typedef struct tbvhi_copying {
    char *to;
    const char *from;
    size_t size;
} tbvhi_copying;

static void tbvhi_copy_pieces(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_copying *copying = (const tbvhi_copying *)context;
    const size_t start = begin * TBVHI_FILE_PIECE, stop = end * TBVHI_FILE_PIECE;
    memcpy(copying->to + start, copying->from + start, (stop < copying->size ? stop : copying->size) - start);
}

/* Copies the next block into a new tree, unchecked below its header. The caller frees *out, whatever the status. */
static tbvh_status tbvhi_read_block(tbvhi_reader *reader, tbvh_bvh **out) {
    tbvhi_header header;
    *out = NULL;
    if ((size_t)(reader->end - reader->at) < sizeof header) return TBVH_ERROR_DAMAGED;
    memcpy(&header, reader->at, sizeof header);
    if (!tbvhi_header_is_valid(&header)) return TBVH_ERROR_DAMAGED;
    const tbvh_kind kind = (tbvh_kind)header.kind;
    reader->options.layout = (tbvh_layout)header.layout;
    reader->options.quality = (tbvh_quality)header.quality;
    if (tbvhi_block_size(reader->options.layout, kind, header.node_count, header.slot_count) >
        (size_t)(reader->end - reader->at))
        return TBVH_ERROR_DAMAGED;
    if (tbvhi_lacks_callbacks(kind, &reader->options)) return TBVH_ERROR_CALLBACK;

    tbvh_bvh *bvh = *out = tbvhi_create(&reader->options, kind);
    const tbvh_status status =
        bvh ? tbvhi_block_create(&reader->options.allocator, &reader->pool, &header, &bvh->block) : TBVH_ERROR_MEMORY;
    if (status != TBVH_OK) return status;
    tbvhi_copying copying = {bvh->block.nodes, reader->at + sizeof header, bvh->block.size - sizeof header};
    tbvhi_parallel_for(&reader->pool, tbvhi_file_pieces(copying.size), 1, tbvhi_copy_pieces, &copying);
    reader->at += bvh->block.size;
    return TBVH_OK;
}

/* Nothing may decode a block's nodes before it has been checked. */
static tbvh_status tbvhi_admit_block(tbvhi_pool *pool, tbvh_bvh *bvh) {
    const tbvh_status status = tbvhi_check_block(pool, bvh);
    if (status == TBVH_OK) tbvhi_revise(bvh);
    return status;
}

static tbvh_status tbvhi_read_blases(tbvhi_reader *reader, uint32_t count, tbvhi_blas_list *blases) {
    tbvh_status status =
        tbvhi_create_blas_list(&reader->options.allocator, count, blases) ? TBVH_OK : TBVH_ERROR_MEMORY;
    while (status == TBVH_OK && blases->count < count) {
        tbvh_bvh **blas = &blases->trees[blases->count++];
        status = tbvhi_read_block(reader, blas);
        if (status == TBVH_OK)
            status =
                tbvhi_kinds[(*blas)->kind].has_blases ? TBVH_ERROR_DAMAGED : tbvhi_admit_block(&reader->pool, *blas);
    }
    return status;
}

/* Checks the file's last tree, whose BLASes are the trees before it. A scene must hold each instance once. */
static tbvh_status tbvhi_check_loaded(tbvhi_pool *pool, tbvh_bvh *bvh) {
    if (!tbvhi_kinds[bvh->kind].has_blases)
        return bvh->blases.count == 0 ? tbvhi_admit_block(pool, bvh) : TBVH_ERROR_DAMAGED;
    const uint32_t count = bvh->block.header->prim_count;
    for (uint32_t i = 0; i < bvh->blases.count; i++)
        if (!tbvhi_can_be_instanced(bvh->blases.trees[i], bvh->options.layout)) return TBVH_ERROR_DAMAGED;
    tbvh_status status = tbvhi_set_blas_offsets(&bvh->blases, bvh->options.layout, count);
    if (status == TBVH_OK) status = tbvhi_admit_block(pool, bvh);
    if (status != TBVH_OK) return status;
    bvh->slot_of_instance = TBVHI_NEW(&bvh->options.allocator, uint32_t, count);
    if (!bvh->slot_of_instance) return TBVH_ERROR_MEMORY;
    memset(bvh->slot_of_instance, 0, count * sizeof(uint32_t));
    tbvhi_index_instances(bvh);
    for (uint32_t i = 0; i < count; i++)
        if (bvh->slot_of_instance[i] == 0) return TBVH_ERROR_DAMAGED;
    return TBVH_OK;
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
    /* A thread is worth starting for two pieces of the file. */
    tbvhi_pool_open(&reader.pool, &reader.options.tasks, reader.options.threads, size / (2 * TBVHI_FILE_PIECE));
    status = header.checksum == tbvhi_checksum(&reader.pool, data, size)
                 ? tbvhi_read_trees(&reader, header.blas_count, out)
                 : TBVH_ERROR_DAMAGED;
    tbvhi_pool_close(&reader.pool);
    return status;
}

#endif
