/* ---- Instances as a kind of primitive. kinds.h describes these functions. ---- */
#ifndef TBVHI_TREE_KIND_INSTANCES_H
#define TBVHI_TREE_KIND_INSTANCES_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "node.h"
#include "block.h"
#include "tree.h"
#include "source.h"
#include "children.h"

typedef struct tbvhi_instance_slot {
    float inverse[3][4]; /* object = inverse * (world - translation), with the translation last in each row */
    uint32_t instance;
    uint32_t mask;   /* 0 in slot 0 and in a hidden instance, so that no query enters them */
    uint32_t offset; /* of the BLAS in the device's buffer, in quads; 0 if there is none */
    uint32_t blas;   /* its index in the scene's list, or TBVH_NONE in a hidden instance that has none */
    float transform[12];
    float min_scale; /* a lower bound on the factor by which a length changes, for the kernels of release 1.0.0 */
    uint32_t given_mask;
    uint32_t has_stand_in; /* 0 except in a saved file; see file/stand_in.h */
    uint32_t zero;
} tbvhi_instance_slot;

TBVHI_STATIC_ASSERT(instance_size, sizeof(tbvhi_instance_slot) == (size_t)TBVHI_INSTANCE_QUADS * TBVHI_QUAD_BYTES);
TBVHI_STATIC_ASSERT(instance_ids, TBVHI_QUAD_OF(tbvhi_instance_slot, instance) == TBVHI_INSTANCE_IDS_QUAD);
TBVHI_STATIC_ASSERT(instance_rows, TBVHI_QUAD_OF(tbvhi_instance_slot, transform) == TBVHI_INSTANCE_TRANSFORM_QUAD);
TBVHI_STATIC_ASSERT(instance_scale, TBVHI_QUAD_OF(tbvhi_instance_slot, min_scale) == TBVHI_INSTANCE_SCALE_QUAD);

TBVHI_INLINE const tbvhi_instance_slot *tbvhi_instance_at(const tbvh_bvh *scene, uint32_t slot) {
    TBVHI_ASSERT(scene->kind == TBVH_KIND_INSTANCES && slot < scene->block.header->slot_count);
    return (const tbvhi_instance_slot *)(const void *)scene->block.slots + slot;
}

/* The slot of the caller's instance number `index`. */
TBVHI_INLINE tbvhi_instance_slot *tbvhi_slot_of(const tbvh_bvh *scene, uint32_t index) {
    TBVHI_ASSERT(scene->kind == TBVH_KIND_INSTANCES && index < scene->block.header->prim_count);
    return (tbvhi_instance_slot *)(void *)scene->block.slots + scene->slot_of_instance[index];
}

/* What a slot's `offset` must be, given its `blas`. */
TBVHI_INLINE uint32_t tbvhi_blas_offset(const tbvhi_blas_list *blases, uint32_t blas) {
    return blas == TBVH_NONE ? 0 : (uint32_t)(blases->offsets[blas] / TBVHI_QUAD_BYTES);
}

TBVHI_INLINE const tbvh_bvh *tbvhi_blas_of(const tbvh_bvh *scene, const tbvhi_instance_slot *instance) {
    TBVHI_ASSERT(instance->blas < scene->blases.count);
    return scene->blases.trees[instance->blas];
}

/* A top level is always rebuilt, never refitted. */
static void tbvhi_write_instances(const tbvhi_block *block, const tbvhi_source *source, tbvhi_children *children,
                                  bool fit_boxes) {
    TBVHI_ASSERT(!fit_boxes);
    (void)fit_boxes;
    const tbvhi_instance_slot *given = (const tbvhi_instance_slot *)source->slots;
    tbvhi_instance_slot *slots = (tbvhi_instance_slot *)(void *)block->slots + tbvhi_first_slot(children);
    for (uint32_t i = 0; i < children->prim_count; i++) slots[i] = given[children->prims[i]];
}

/* The CPU finds the BLAS by its index, and a kernel by its offset, so the two must agree. */
static bool tbvhi_instance_is_valid(const tbvh_bvh *scene, uint32_t link) {
    const tbvhi_instance_slot *slot = tbvhi_instance_at(scene, tbvhi_leaf_first(link));
    const bool blas_is_valid = slot->blas == TBVH_NONE ? slot->mask == 0 : slot->blas < scene->blases.count;
    return blas_is_valid && slot->offset == tbvhi_blas_offset(&scene->blases, slot->blas);
}

#endif
