/* ---- Custom shapes as a kind of primitive. kinds.h describes these functions. ---- */
#ifndef TBVHI_TREE_KIND_SHAPES_H
#define TBVHI_TREE_KIND_SHAPES_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/bounds.h"
#include "node.h"
#include "block.h"
#include "source.h"
#include "children.h"
#include "tree.h"

typedef struct tbvhi_shape_slot {
    tbvh_box box;
    uint32_t prim;
    uint32_t live; /* 0 if the shape is left out */
} tbvhi_shape_slot;

TBVHI_STATIC_ASSERT(shape_size, sizeof(tbvhi_shape_slot) == (size_t)TBVHI_SHAPE_QUADS * TBVHI_QUAD_BYTES);
TBVHI_STATIC_ASSERT(shape_ids, TBVHI_QUAD_OF(tbvhi_shape_slot, prim) == TBVHI_SHAPE_IDS_QUAD);

TBVHI_INLINE const tbvhi_shape_slot *tbvhi_shape_at(const tbvh_bvh *bvh, uint32_t slot) {
    TBVHI_ASSERT(bvh->kind == TBVH_KIND_SHAPES && slot < bvh->block.header->slot_count);
    return (const tbvhi_shape_slot *)(const void *)bvh->block.slots + slot;
}

static tbvh_status tbvhi_shape_source(const tbvh_shapes *shapes, tbvhi_source *source) {
    memset(source, 0, sizeof *source);
    if (!shapes) return TBVH_ERROR_ARGUMENT;
    if (shapes->count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    tbvhi_start_source(source, TBVH_KIND_SHAPES, (uint32_t)shapes->count);
    source->boxes = shapes->boxes;
    source->header.tag = shapes->tag;
    return shapes->count > 0 && !shapes->boxes ? TBVH_ERROR_ARGUMENT : TBVH_OK;
}

static void tbvhi_bound_shapes(const tbvhi_source *source, uint32_t first, uint32_t count, tbvhi_bounds *bounds) {
    const tbvh_box *boxes = source->boxes + first;
    for (uint32_t i = 0; i < count; i++)
        bounds[i] = tbvhi_box_is_usable(&boxes[i]) ? tbvhi_bounds_from_box(&boxes[i]) : tbvhi_bounds_empty();
}

static void tbvhi_write_shapes(const tbvhi_block *block, const tbvhi_source *source, tbvhi_children *children,
                               bool fit_boxes) {
    tbvhi_shape_slot *slots = (tbvhi_shape_slot *)(void *)block->slots + tbvhi_first_slot(children);
    memset(slots, 0, children->prim_count * sizeof *slots);
    for (uint32_t i = 0; i < children->prim_count; i++) {
        const tbvh_box *box = &source->boxes[children->prims[i]];
        slots[i].prim = children->prims[i];
        slots[i].live = tbvhi_box_is_usable(box);
        children->unfound.left_out += !slots[i].live;
        if (!slots[i].live) continue;
        slots[i].box = *box;
        if (fit_boxes) children->boxes[children->leaf_of[i]] = tbvhi_bounds_padded(tbvhi_bounds_from_box(box));
    }
}

static void tbvhi_read_shape_prims(const tbvh_bvh *bvh, uint32_t link, uint32_t *prims) {
    prims[0] = tbvhi_shape_at(bvh, tbvhi_leaf_first(link))->prim;
}

static bool tbvhi_shape_is_valid(const tbvh_bvh *bvh, uint32_t link) {
    return tbvhi_shape_at(bvh, tbvhi_leaf_first(link))->prim < bvh->block.header->prim_count;
}

#endif
