/* ---- Loading a file of version 1: the blocks of the BLASes, and then the tree's own ---- */
#ifndef TBVHI_FILE_LOAD_PLAIN_H
#define TBVHI_FILE_LOAD_PLAIN_H

#include "../api.h"
#include "../base/pool.h"
#include "../tree/kind_instances.h"
#include "../tree/kinds.h"
#include "../tree/tree.h"
#include "../scene/blases.h"
#include "../scene/handle.h"
#include "../scene/link.h"
#include "reader.h"
#include "stand_in.h"

static tbvh_status tbvhi_read_blases(tbvhi_reader *reader, uint32_t count, tbvhi_blas_list *blases) {
    tbvh_status status =
        tbvhi_create_blas_list(&reader->options.allocator, count, blases) ? TBVH_OK : TBVH_ERROR_MEMORY;
    while (status == TBVH_OK && blases->count < count) {
        tbvh_bvh *blas;
        status = tbvhi_read_block(reader, true, &blas);
        if (status == TBVH_OK)
            status = tbvhi_kinds[blas->kind].has_blases ? TBVH_ERROR_DAMAGED : tbvhi_admit_block(&reader->pool, blas);
        if (status == TBVH_OK) (void)tbvhi_add_blas(blases, blas);
        tbvh_free(blas);
    }
    return status;
}

/* Checks the file's last tree, whose BLASes are the trees before it. Its slots have the offsets of a packed list. */
static tbvh_status tbvhi_check_loaded(tbvhi_pool *pool, tbvh_bvh *bvh) {
    if (!tbvhi_kinds[bvh->kind].has_blases)
        return bvh->blases.count == 0 ? tbvhi_admit_block(pool, bvh) : TBVH_ERROR_DAMAGED;
    for (uint32_t i = 0; i < bvh->blases.count; i++)
        if (!tbvhi_can_be_instanced(bvh->blases.trees[i], bvh->options.layout, false)) return TBVH_ERROR_DAMAGED;
    for (uint32_t slot = 1; slot < bvh->block.header->slot_count; slot++)
        ((tbvhi_instance_slot *)(void *)bvh->block.slots)[slot].inner_paths = 0;
    tbvh_status status = tbvhi_index_instances(bvh);
    if (status == TBVH_OK) status = tbvhi_pack_blases(&bvh->blases, bvh->block.header);
    if (status == TBVH_OK) status = tbvhi_admit_block(pool, bvh);
    if (status != TBVH_OK) return status;
    tbvhi_drop_stand_in(bvh);
    return tbvhi_settle_scene(bvh);
}

static tbvh_status tbvhi_read_plain(tbvhi_reader *reader, uint32_t blas_count, tbvh_bvh **out) {
    tbvhi_blas_list blases;
    tbvh_bvh *bvh = NULL;
    tbvh_status status = tbvhi_read_blases(reader, blas_count, &blases);
    if (status == TBVH_OK) status = tbvhi_read_block(reader, true, &bvh);
    if (bvh)
        bvh->blases = blases;
    else
        tbvhi_release_blases(&reader->options.allocator, &blases);
    if (status == TBVH_OK)
        status = reader->at == reader->end ? tbvhi_check_loaded(&reader->pool, bvh) : TBVH_ERROR_DAMAGED;
    return tbvhi_return_or_free(bvh, status, out);
}

#endif
