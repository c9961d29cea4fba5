/* ---- Reading blocks from outside: they are copied, and then checked before anything follows their links ---- */
#ifndef TBVHI_FILE_READER_H
#define TBVHI_FILE_READER_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/copy.h"
#include "../base/pool.h"
#include "../base/map.h"
#include "../tree/block.h"
#include "../tree/kinds.h"
#include "../tree/write.h"
#include "../tree/extents.h"
#include "../tree/index.h"
#include "../tree/tree.h"
#include "../scene/handle.h"
#include "../scene/revision.h"
#include "../scene/link.h"
#include "checksum.h"
#include "check.h"

typedef struct tbvhi_reader {
    const char *at, *end;
    tbvh_options options;
    tbvhi_pool pool;
    tbvh_status if_short; /* the error for a block that passes the end */
} tbvhi_reader;

/* A thread is worth starting for two pieces of the data. */
static void tbvhi_open_reader_pool(tbvhi_reader *reader, size_t size) {
    tbvhi_pool_open(&reader->pool, &reader->options.tasks, reader->options.threads, size / (2 * TBVHI_FILE_PIECE));
}

TBVHI_INLINE size_t tbvhi_bytes_left(const tbvhi_reader *reader) { return (size_t)(reader->end - reader->at); }

/* Gives the header that comes next, if it is valid. Version 1 ignores the words that later versions use. */
static tbvh_status tbvhi_peek_header(const tbvhi_reader *reader, bool is_plain, tbvhi_header *header) {
    memset(header, 0, sizeof *header);
    if (tbvhi_bytes_left(reader) < sizeof *header) return reader->if_short;
    memcpy(header, reader->at, is_plain ? offsetof(tbvhi_header, key_frames) : sizeof *header);
    return tbvhi_header_is_valid(header) ? TBVH_OK : TBVH_ERROR_DAMAGED;
}

/* Makes a tree whose block has that header and is otherwise empty. The caller frees *out, whatever the status. */
static tbvh_status tbvhi_create_for(tbvhi_reader *reader, const tbvhi_header *header, tbvh_bvh **out) {
    const tbvh_kind kind = (tbvh_kind)header->kind;
    reader->options.layout = tbvhi_layout_of(header);
    reader->options.quality = (tbvh_quality)header->quality;
    if (tbvhi_lacks_callbacks(kind, &reader->options)) return TBVH_ERROR_CALLBACK;
    *out = tbvhi_create(&reader->options, kind);
    return *out ? tbvhi_block_create(&reader->options.allocator, &reader->pool, header, &(*out)->block)
                : TBVH_ERROR_MEMORY;
}

/* Copies the next block into a new tree, unchecked below its header. The caller frees *out, whatever the status. */
static tbvh_status tbvhi_read_block(tbvhi_reader *reader, bool is_plain, tbvh_bvh **out) {
    tbvhi_header header;
    *out = NULL;
    tbvh_status status = tbvhi_peek_header(reader, is_plain, &header);
    if (status == TBVH_OK)
        status = tbvhi_block_size(&header) > tbvhi_bytes_left(reader) ? reader->if_short
                                                                      : tbvhi_create_for(reader, &header, out);
    if (status != TBVH_OK) return status;
    tbvhi_copy_bytes(&reader->pool, (*out)->block.nodes, reader->at + sizeof header,
                     (*out)->block.size - sizeof header);
    reader->at += (*out)->block.size;
    return TBVH_OK;
}

/* Nothing may decode a block's nodes before it has been checked. The index is not believed, but made again. */
static tbvh_status tbvhi_admit_block(tbvhi_pool *pool, tbvh_bvh *bvh) {
    const tbvhi_header *header = bvh->block.header;
    const tbvh_status status = tbvhi_check_block(pool, bvh);
    if (status != TBVH_OK) return status;
    tbvhi_clear_gaps(&bvh->block); /* a device may have left anything there */
    if (header->index_offset) tbvhi_fill_index(bvh, (uint32_t *)tbvhi_section_at(header, header->index_offset));
    tbvhi_revise(bvh);
    return TBVH_OK;
}

/* The same for any tree. A scene must be one that tbvhi_link_scene can take. */
static tbvh_status tbvhi_admit_tree(tbvhi_pool *pool, tbvh_bvh *bvh, const tbvhi_map *trees) {
    const tbvh_status status = bvh->kind == TBVH_KIND_INSTANCES ? tbvhi_link_scene(bvh, trees) : TBVH_OK;
    if (status == TBVH_ERROR_NESTING) return TBVH_ERROR_DAMAGED;
    return status == TBVH_OK ? tbvhi_admit_block(pool, bvh) : status;
}

#endif
