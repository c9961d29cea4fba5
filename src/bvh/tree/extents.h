/* ---- Where the parts of a block lie, which follows from the counts in its header ---- */
#ifndef TBVHI_TREE_EXTENTS_H
#define TBVHI_TREE_EXTENTS_H

#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "block.h"
#include "kinds.h"
#include "meshes.h"

/* Bytes from the header. The data starts where the last gap ends. */
typedef struct tbvhi_extents {
    uint64_t slots, data, meshes, index, end;
} tbvhi_extents;

TBVHI_INLINE uint64_t tbvhi_data_size(const tbvhi_header *header) {
    return (uint64_t)header->data_count * tbvhi_kind_of(header)->record_size;
}
TBVHI_INLINE uint64_t tbvhi_meshes_size(const tbvhi_header *header) {
    return (uint64_t)header->mesh_count * sizeof(tbvhi_mesh_entry);
}

static tbvhi_extents tbvhi_extents_of(const tbvhi_header *header) {
    tbvhi_extents at;
    at.slots = tbvhi_align_section(sizeof *header + tbvhi_nodes_size(header));
    at.data =
        tbvhi_align_section(at.slots + (uint64_t)header->slot_count * tbvhi_slot_size(header) + TBVHI_BLOCK_TAIL_BYTES);
    at.meshes = at.data + tbvhi_align_section(tbvhi_data_size(header));
    at.index = at.meshes + tbvhi_align_section(tbvhi_meshes_size(header));
    at.end =
        at.index + (header->index_offset ? tbvhi_align_section((uint64_t)header->prim_count * sizeof(uint32_t)) : 0);
    return at;
}

static uint64_t tbvhi_block_size(const tbvhi_header *header) { return tbvhi_extents_of(header).end; }

static void tbvhi_set_offsets(tbvhi_header *header) {
    const tbvhi_extents at = tbvhi_extents_of(header);
    header->slot_offset = (uint32_t)(at.slots / TBVHI_QUAD_BYTES);
    header->data_offset = header->data_count ? (uint32_t)(at.data / TBVHI_QUAD_BYTES) : 0;
    header->mesh_offset = header->mesh_count ? (uint32_t)(at.meshes / TBVHI_QUAD_BYTES) : 0;
    header->index_offset = header->index_offset ? (uint32_t)(at.index / TBVHI_QUAD_BYTES) : 0;
}

static void tbvhi_clear_gaps(const tbvhi_block *block) {
    const tbvhi_header *header = block->header;
    const tbvhi_extents at = tbvhi_extents_of(header);
    const uint64_t gaps[][2] = {
        {sizeof *header + tbvhi_nodes_size(header), at.slots},
        {at.slots + (uint64_t)header->slot_count * tbvhi_slot_size(header), at.data},
        {at.data + tbvhi_data_size(header), at.meshes},
        {at.meshes + tbvhi_meshes_size(header), at.index},
        {header->index_offset ? at.index + (uint64_t)header->prim_count * sizeof(uint32_t) : at.end, at.end}};
    for (size_t i = 0; i < TBVHI_COUNT(gaps); i++)
        memset((char *)block->header + gaps[i][0], 0, (size_t)(gaps[i][1] - gaps[i][0]));
}

#endif
