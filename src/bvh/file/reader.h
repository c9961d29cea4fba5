/* ---- Reading blocks from outside: they are copied, and then checked before anything follows their links ---- */
#ifndef TBVHI_FILE_READER_H
#define TBVHI_FILE_READER_H

#include "../api.h"
#include "../base/memory.h"
#include "../base/pool.h"
#include "../tree/block.h"
#include "../tree/tree.h"
#include "../tree/kind_instances.h"
#include "../tree/kinds.h"
#include "../tree/write.h"
#include "../scene/handle.h"
#include "../scene/revision.h"
#include "../scene/blases.h"
#include "../scene/placement.h"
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

/* Gives the next block's header, if that is valid and the whole block is there. */
static tbvh_status tbvhi_peek_header(const tbvhi_reader *reader, tbvhi_header *header) {
    const size_t left = (size_t)(reader->end - reader->at);
    if (left < sizeof *header) return reader->if_short;
    memcpy(header, reader->at, sizeof *header);
    if (!tbvhi_header_is_valid(header)) return TBVH_ERROR_DAMAGED;
    return tbvhi_size_by_header(header) > left ? reader->if_short : TBVH_OK;
}

/* Copies the next block into a new tree, unchecked below its header. The caller frees *out, whatever the status. */
static tbvh_status tbvhi_read_block(tbvhi_reader *reader, tbvh_bvh **out) {
    tbvhi_header header;
    *out = NULL;
    tbvh_status status = tbvhi_peek_header(reader, &header);
    if (status != TBVH_OK) return status;
    const tbvh_kind kind = (tbvh_kind)header.kind;
    reader->options.layout = (tbvh_layout)header.layout;
    reader->options.quality = (tbvh_quality)header.quality;
    if (tbvhi_lacks_callbacks(kind, &reader->options)) return TBVH_ERROR_CALLBACK;

    tbvh_bvh *bvh = *out = tbvhi_create(&reader->options, kind);
    status =
        bvh ? tbvhi_block_create(&reader->options.allocator, &reader->pool, &header, &bvh->block) : TBVH_ERROR_MEMORY;
    if (status != TBVH_OK) return status;
    tbvhi_copying copying = {bvh->block.nodes, reader->at + sizeof header, bvh->block.size - sizeof header};
    tbvhi_parallel_for(&reader->pool, tbvhi_file_pieces(copying.size), 1, tbvhi_copy_pieces, &copying);
    tbvhi_clear_gaps(&bvh->block); /* a device may have left anything there */
    reader->at += bvh->block.size;
    return TBVH_OK;
}

/* Nothing may decode a block's nodes before it has been checked. */
static tbvh_status tbvhi_admit_block(tbvhi_pool *pool, tbvh_bvh *bvh) {
    const tbvh_status status = tbvhi_check_block(pool, bvh);
    if (status == TBVH_OK) tbvhi_revise(bvh);
    return status;
}

/* Reads and checks the next block as one more tree of the list, which has room for it. */
static tbvh_status tbvhi_read_blas(tbvhi_reader *reader, tbvhi_blas_list *blases) {
    tbvh_bvh **blas = &blases->trees[blases->count++];
    const tbvh_status status = tbvhi_read_block(reader, blas);
    if (status != TBVH_OK) return status;
    return tbvhi_kinds[(*blas)->kind].has_blases ? TBVH_ERROR_DAMAGED : tbvhi_admit_block(&reader->pool, *blas);
}

/* Makes scene->slot_of_instance, and checks that the scene holds each instance once. */
static tbvh_status tbvhi_index_loaded_instances(tbvh_bvh *scene) {
    const uint32_t count = scene->block.header->prim_count;
    scene->slot_of_instance = TBVHI_NEW(&scene->options.allocator, uint32_t, count);
    if (!scene->slot_of_instance) return TBVH_ERROR_MEMORY;
    memset(scene->slot_of_instance, 0, count * sizeof(uint32_t));
    for (uint32_t slot = 1; slot <= count; slot++) {
        const uint32_t instance = tbvhi_instance_at(scene, slot)->instance;
        if (instance >= count || scene->slot_of_instance[instance] != 0) return TBVH_ERROR_DAMAGED;
        scene->slot_of_instance[instance] = slot;
    }
    return TBVH_OK;
}

/* Checks that the BLASes suit their scene, and gives them the offsets that they have in a saved file's slots. */
static tbvh_status tbvhi_pack_loaded_blases(tbvh_bvh *scene) {
    for (uint32_t i = 0; i < scene->blases.count; i++)
        if (!tbvhi_can_be_instanced(scene->blases.trees[i], scene->options.layout)) return TBVH_ERROR_DAMAGED;
    return tbvhi_pack_blases(&scene->blases, scene->options.layout, scene->block.header->prim_count);
}

/* Gives the packed BLASes of a loaded scene their final offsets, in its slots too. */
static tbvh_status tbvhi_place_loaded_blases(tbvh_bvh *scene) {
    const tbvhi_blas_list none = {NULL, NULL, NULL, 0, 0};
    const uint32_t count = scene->block.header->prim_count;
    const tbvh_status status = tbvhi_place_blases(&scene->options, &none, count, &scene->blases);
    for (uint32_t i = 0; i < count && status == TBVH_OK; i++) {
        tbvhi_instance_slot *slot = tbvhi_slot_of(scene, i);
        slot->offset = tbvhi_blas_offset(&scene->blases, slot->blas);
    }
    return status;
}

#endif
