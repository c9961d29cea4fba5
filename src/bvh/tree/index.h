/* ---- The index, which leads from a primitive's number to a leaf that holds it ----
 *
 * Refits move no primitive, so it is made once. A tree without that section gets one beside its block when it is first
 * needed. */
#ifndef TBVHI_TREE_INDEX_H
#define TBVHI_TREE_INDEX_H

#include "../api.h"
#include "../../format.h"
#include "../base/atomic.h"
#include "../base/memory.h"
#include "block.h"
#include "kinds.h"
#include "node.h"
#include "tree.h"

static void tbvhi_fill_index(const tbvh_bvh *bvh, uint32_t *index) {
    const tbvhi_header *header = bvh->block.header;
    const tbvhi_kind *kind = tbvhi_kind_of(header);
    uint32_t prims[TBVHI_MAX_LEAF];
    for (uint32_t prim = 0; prim < header->prim_count; prim++) index[prim] = TBVHI_NO_CHILD;
    if (!tbvhi_is_plain(bvh)) {
        for (uint32_t slot = 1; slot < header->slot_count; slot++) {
            kind->read_prims(bvh, tbvhi_leaf_link(slot, 1), prims);
            index[prims[0]] = tbvhi_leaf_link(slot, 1);
        }
        return;
    }
    /* These slots can only be read as whole leaves. */
    for (uint32_t node = 0; node < header->node_count; node++) {
        for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
            const uint32_t link = tbvhi_cpu_node(bvh, node)->links[child];
            if (!tbvhi_is_leaf(link) || link == TBVHI_NO_CHILD) continue;
            kind->read_prims(bvh, link, prims);
            for (uint32_t i = 0; i < tbvhi_leaf_count(link); i++) index[prims[i]] = link;
        }
    }
}

/* NULL if memory ran out. Threads that ask at once may each make an index, and all but one drop theirs. */
static const uint32_t *tbvhi_index_of(const tbvh_bvh *bvh) {
    const tbvhi_header *header = bvh->block.header;
    if (header->index_offset) return (const uint32_t *)tbvhi_section_at(header, header->index_offset);
    void **shared = (void **)&bvh->index;
    if (!tbvhi_published(shared)) {
        uint32_t *index = TBVHI_NEW(&bvh->options.allocator, uint32_t, header->prim_count);
        if (index) tbvhi_fill_index(bvh, index);
        if (!tbvhi_publish(shared, index)) tbvhi_release(&bvh->options.allocator, index);
    }
    return (const uint32_t *)tbvhi_published(shared);
}

#endif
