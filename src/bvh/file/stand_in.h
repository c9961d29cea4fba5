/* ---- The empty tree that stands in for none ----
 *
 * A hidden instance need not have a tree, but release 1.0.0 loads only files in which every instance has one. So in a
 * file of version 1 those instances are marked by their `poses`, and share an empty tree that comes after the others.
 */
#ifndef TBVHI_FILE_STAND_IN_H
#define TBVHI_FILE_STAND_IN_H

#include "../api.h"
#include "../../format.h"
#include "../base/assertions.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../tree/node.h"
#include "../tree/block.h"
#include "../tree/tree.h"
#include "../tree/kind_instances.h"
#include "../tree/kinds.h"
#include "../tree/write.h"
#include "../tree/extents.h"

/* The size of an empty tree in the layout with the largest nodes. */
#define TBVHI_MAX_STAND_IN_BYTES 768u

static tbvhi_header tbvhi_stand_in_header(tbvh_layout layout) {
    tbvhi_header header;
    memset(&header, 0, sizeof header);
    header.format = (uint32_t)layout;
    header.kind = TBVH_KIND_TRIANGLES;
    header.node_count = header.slot_count = header.depth = 1;
    return header;
}

/* The size of the stand-in in the tree's file, or 0 if it needs none. */
static size_t tbvhi_stand_in_size(const tbvh_bvh *bvh) {
    const tbvhi_header header = tbvhi_stand_in_header(bvh->options.layout);
    for (uint32_t slot = 1; tbvhi_kinds[bvh->kind].has_blases && slot < bvh->block.header->slot_count; slot++)
        if (tbvhi_instance_at(bvh, slot)->blas == TBVH_NONE) return (size_t)tbvhi_block_size(&header);
    return 0;
}

/* `to` may have any alignment. */
static void tbvhi_write_stand_in(tbvh_layout layout, char *to) {
    tbvhi_header header = tbvhi_stand_in_header(layout);
    tbvhi_set_root(&header, tbvhi_bounds_empty(), 0);
    header.built_sah_cost = header.sah_cost;
    tbvhi_bounds boxes[TBVHI_MAX_WIDTH];
    uint32_t links[TBVHI_MAX_WIDTH];
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
        boxes[child] = tbvhi_bounds_empty();
        links[child] = TBVHI_NO_CHILD;
    }
    union {
        tbvhi_header header;
        tbvhi_f4 alignment;
        char bytes[TBVHI_MAX_STAND_IN_BYTES];
    } room;
    TBVHI_ASSERT(tbvhi_block_size(&header) <= sizeof room);
    tbvhi_block block;
    tbvhi_block_begin(room.bytes, &header, &block);
    (void)tbvhi_write_node(&block, 0, 0, boxes, links);
    memcpy(to, room.bytes, block.size);
}

/* Takes the stand-in from the instances of a scene that has been loaded and checked, and then from its list. */
static void tbvhi_drop_stand_in(tbvh_bvh *scene) {
    tbvhi_blas_list *blases = &scene->blases;
    bool was_used = false, is_used = false;
    for (uint32_t i = 0; i < scene->block.header->prim_count; i++) {
        tbvhi_instance_slot *slot = tbvhi_slot_of(scene, i);
        const bool has_last = blases->count > 0 && slot->blas == blases->count - 1;
        if (has_last && slot->poses && slot->mask == 0) {
            slot->blas = TBVH_NONE;
            slot->offset = 0;
            was_used = true;
        } else if (has_last) {
            is_used = true;
        }
        slot->poses = 0;
    }
    if (was_used && !is_used) tbvh_free(blases->trees[--blases->count]);
}

#endif
