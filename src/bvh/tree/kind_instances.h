/* ---- Instances as a kind of primitive. kinds.h describes these functions. ---- */
#ifndef TBVHI_TREE_KIND_INSTANCES_H
#define TBVHI_TREE_KIND_INSTANCES_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/bounds.h"
#include "../base/time.h"
#include "node.h"
#include "block.h"
#include "tree.h"
#include "source.h"
#include "children.h"
#include "pose.h"

typedef struct tbvhi_instance_slot {
    float inverse[3][4]; /* object = inverse * (world - translation), with the translation last in each row */
    uint32_t first_path; /* what it adds to tbvh_hit.instance */
    uint32_t mask;       /* 0 in slot 0 and in a hidden instance, so that no query enters them */
    uint32_t offset;     /* of the BLAS in the device's buffer, in quads; 0 if there is none */
    uint32_t blas;       /* its index in the scene's list, or TBVH_NONE in a hidden instance that has none */
    float transform[12];
    float min_scale; /* a lower bound on the factor by which a length changes, for the kernels of release 1.0.0 */
    uint32_t given_mask;
    uint32_t poses;       /* 0 unless it moves: see src/format.h. file/stand_in.h has another use for it. */
    uint32_t inner_paths; /* first_path less the caller's number for the instance */
} tbvhi_instance_slot;

TBVHI_STATIC_ASSERT(instance_size, sizeof(tbvhi_instance_slot) == (size_t)TBVHI_INSTANCE_QUADS * TBVHI_QUAD_BYTES);
TBVHI_STATIC_ASSERT(instance_ids, TBVHI_QUAD_OF(tbvhi_instance_slot, first_path) == TBVHI_INSTANCE_IDS_QUAD);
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

TBVHI_INLINE uint32_t tbvhi_instance_number(const tbvhi_instance_slot *slot) {
    return slot->first_path - slot->inner_paths;
}

/* A hit's `instance` inside this instance, given that outside it. */
TBVHI_INLINE uint32_t tbvhi_extend_path(uint32_t path, const tbvhi_instance_slot *slot) {
    return (path == TBVH_NONE ? 0 : path) + slot->first_path;
}

TBVHI_INLINE uint32_t tbvhi_first_pose(const tbvhi_instance_slot *slot) { return slot->poses >> TBVHI_POSE_COUNT_BITS; }
TBVHI_INLINE uint32_t tbvhi_pose_count(const tbvhi_instance_slot *slot) {
    return slot->poses % (1u << TBVHI_POSE_COUNT_BITS) + 1;
}

/* The instance must move. `poses` are all those of its scene. */
TBVHI_INLINE tbvhi_pose tbvhi_pose_at(const tbvhi_pose *poses, const tbvhi_instance_slot *slot, float time) {
    const tbvhi_moment moment = tbvhi_moment_at(time, tbvhi_pose_count(slot));
    return tbvhi_blend_poses(poses + tbvhi_first_pose(slot) + moment.frame, moment.share);
}

TBVHI_INLINE const tbvhi_pose *tbvhi_poses_of(const tbvh_bvh *scene) {
    return (const tbvhi_pose *)tbvhi_section_at(scene->block.header, scene->block.header->data_offset);
}

TBVHI_NOINLINE void tbvhi_inverse_when(const tbvh_bvh *scene, const tbvhi_instance_slot *slot, float time,
                                       float inverse[3][4]) {
    const tbvhi_pose pose = tbvhi_pose_at(tbvhi_poses_of(scene), slot, time);
    tbvhi_pose_inverse(&pose, inverse);
}

/* Gives the slot with its two matrices as they are at a time. */
static tbvhi_instance_slot tbvhi_instance_when(const tbvh_bvh *scene, const tbvhi_instance_slot *slot, float time) {
    tbvhi_instance_slot placed = *slot;
    if (!slot->poses) return placed;
    const tbvhi_pose pose = tbvhi_pose_at(tbvhi_poses_of(scene), slot, time);
    tbvhi_pose_transform(&pose, placed.transform);
    tbvhi_inverse_when(scene, slot, time, placed.inverse);
    return placed;
}

/* A source has the box of each instance in each key frame, side by side. */
static void tbvhi_bound_instances(const tbvhi_source *source, uint32_t first, uint32_t count, tbvhi_bounds *bounds) {
    const size_t frames = tbvhi_frame_count(&source->header);
    const tbvhi_moment middle = tbvhi_moment_at(TBVHI_MIDDLE_TIME, source->header.key_frames);
    for (uint32_t i = 0; i < count; i++) {
        const tbvh_box *box = &source->boxes[(first + i) * frames + middle.frame];
        bounds[i] = tbvhi_box_is_usable(box) ? tbvhi_bounds_from_box(box) : tbvhi_bounds_empty();
        if (frames == 1 || tbvhi_bounds_is_empty(bounds[i])) continue;
        const tbvhi_bounds next = tbvhi_bounds_from_box(box + 1);
        bounds[i] = tbvhi_bounds_make(tbvhi_blend(bounds[i].lo, next.lo, middle.share),
                                      tbvhi_blend(bounds[i].hi, next.hi, middle.share));
    }
}

/* A fit leaves the slots as they are, and takes the boxes of one key frame. */
static void tbvhi_write_instances(const tbvhi_block *block, const tbvhi_source *source, tbvhi_children *children,
                                  bool fit_boxes) {
    const tbvhi_instance_slot *given = (const tbvhi_instance_slot *)source->slots;
    tbvhi_instance_slot *slots = (tbvhi_instance_slot *)(void *)block->slots + tbvhi_first_slot(children);
    for (uint32_t i = 0; i < children->prim_count && !fit_boxes; i++) slots[i] = given[children->prims[i]];
    for (uint32_t i = 0; i < children->prim_count && fit_boxes; i++) {
        const tbvh_box *box = &source->boxes[(size_t)children->prims[i] * block->header->key_frames + source->frame];
        if (tbvhi_box_is_usable(box))
            children->boxes[children->leaf_of[i]] =
                tbvhi_bounds_padded(tbvhi_allow_for_blending(tbvhi_bounds_from_box(box)));
    }
}

static void tbvhi_read_instance_prims(const tbvh_bvh *scene, uint32_t link, uint32_t *prims) {
    prims[0] = tbvhi_instance_number(tbvhi_instance_at(scene, tbvhi_leaf_first(link)));
}

/* The CPU finds the BLAS by its index, and a kernel by its offset, so the two must agree. */
static bool tbvhi_instance_is_valid(const tbvh_bvh *scene, uint32_t link) {
    const tbvhi_instance_slot *slot = tbvhi_instance_at(scene, tbvhi_leaf_first(link));
    const bool blas_is_valid = slot->blas == TBVH_NONE ? slot->mask == 0 : slot->blas < scene->blases.count;
    const uint32_t pose_count = scene->block.header->data_count;
    const bool poses_are_valid =
        !pose_count || !slot->poses ||
        (tbvhi_pose_count(slot) >= 2 && tbvhi_first_pose(slot) + tbvhi_pose_count(slot) <= pose_count);
    return blas_is_valid && poses_are_valid && slot->offset == tbvhi_blas_offset(&scene->blases, slot->blas);
}

#endif
