/* ---- The table of the meshes, or sets of curves, that share a tree ---- */
#ifndef TBVHI_TREE_MESHES_H
#define TBVHI_TREE_MESHES_H

#include "../../format.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "block.h"

typedef struct tbvhi_mesh_entry {
    uint32_t first_prim;
    uint32_t mask;         /* never 0 */
    uint32_t first_vertex; /* in the data, or 0 if the tree has none */
    uint32_t zero;
} tbvhi_mesh_entry;
TBVHI_STATIC_ASSERT(mesh_entry_size, sizeof(tbvhi_mesh_entry) == TBVHI_QUAD_BYTES);

TBVHI_INLINE const tbvhi_mesh_entry *tbvhi_mesh_table(const tbvhi_header *header) {
    return (const tbvhi_mesh_entry *)tbvhi_section_at(header, header->mesh_offset);
}

/* The mesh that holds a primitive: the last that starts at or before it, as the others there are empty. */
TBVHI_INLINE uint32_t tbvhi_find_mesh(const tbvhi_mesh_entry *meshes, uint32_t count, uint32_t prim) {
    uint32_t first = 0;
    for (; count > 1; count -= count / 2) first += meshes[first + count / 2].first_prim <= prim ? count / 2 : 0;
    return first;
}

TBVHI_INLINE bool tbvhi_mask_sees(const tbvhi_header *header, uint32_t prim, uint32_t mask) {
    if (!(header->format & TBVHI_HAS_MASKS)) return true;
    const tbvhi_mesh_entry *meshes = tbvhi_mesh_table(header);
    return (meshes[tbvhi_find_mesh(meshes, header->mesh_count, prim)].mask & mask) != 0;
}

#endif
