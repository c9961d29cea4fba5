/* ---- Making a top level: a tree over the boxes of other trees ---- */
#ifndef TBVHI_SCENE_TOP_LEVEL_H
#define TBVHI_SCENE_TOP_LEVEL_H

#include "../api.h"
#include "../../format.h"
#include "../../building.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/atomic.h"
#include "../base/bounds.h"
#include "../base/memory.h"
#include "../base/pool.h"
#include "../tree/block.h"
#include "../tree/invert.h"
#include "../tree/kind_instances.h"
#include "../tree/pose.h"
#include "../tree/source.h"
#include "../tree/tree.h"
#include "blases.h"
#include "decompose.h"
#include "nesting.h"
#include "outline.h"
#include "sweep.h"
#include "residents.h"

#define TBVHI_OUTLINES_PER_CHUNK 256u
#define TBVHI_INSTANCES_PER_CHUNK 1024u

typedef struct tbvhi_blas_facts {
    tbvhi_outline outline;
    double speed; /* see tbvhi_outline_speed */
} tbvhi_blas_facts;

/* A new top level is made beside the scene, which stays as it was if that fails. */
typedef struct tbvhi_top_level {
    const tbvh_instance *instances;
    const tbvh_motion *motions;
    tbvhi_source source;
    tbvhi_instance_slot *slots;
    tbvhi_pose *poses;
    tbvh_box *boxes;
    tbvhi_blas_list blases, residents;
    tbvhi_blas_facts *facts;
    tbvhi_atomic has_hidden;
} tbvhi_top_level;

/* The motion of an instance, or NULL if it has none. */
TBVHI_INLINE const tbvh_motion *tbvhi_motion_of(const tbvh_motion *motions, size_t instance) {
    return motions && motions[instance].key_frame_count >= 2 ? &motions[instance] : NULL;
}

/* Gives each moving instance its place among the poses. */
static tbvh_status tbvhi_count_poses(tbvhi_top_level *top) {
    uint32_t *count = &top->source.header.data_count;
    for (uint32_t i = 0; i < top->source.count; i++) {
        const tbvh_motion *motion = tbvhi_motion_of(top->motions, i);
        top->slots[i].poses = motion ? *count << TBVHI_POSE_COUNT_BITS | (uint32_t)(motion->key_frame_count - 1) : 0;
        if (motion && (*count += (uint32_t)motion->key_frame_count) > TBVHI_MAX_POSES) return TBVH_ERROR_TOO_LARGE;
    }
    return TBVH_OK;
}

/* An instance whose poses cannot be made loses its motion, and is hidden for that. */
static void tbvhi_pose_instances(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_top_level *top = (const tbvhi_top_level *)context;
    for (uint32_t i = begin; i < end; i++) {
        tbvhi_instance_slot *slot = &top->slots[i];
        tbvhi_pose *poses = top->poses + tbvhi_first_pose(slot);
        if (!slot->poses || tbvhi_make_poses(&top->motions[i], poses)) continue;
        memset(poses, 0, tbvhi_pose_count(slot) * sizeof *poses);
        slot->poses = 0;
    }
}

/* A scene has key frames if any of its instances or trees has. */
static void tbvhi_choose_frames(tbvhi_top_level *top) {
    tbvhi_header *header = &top->source.header;
    uint32_t frames = header->data_count ? 2 : 0;
    for (uint32_t i = 0; i < top->blases.count; i++)
        frames = tbvhi_maxu(frames, top->blases.trees[i]->block.header->key_frames);
    for (uint32_t i = 0; i < top->source.count && header->data_count; i++)
        if (top->slots[i].poses) frames = tbvhi_maxu(frames, tbvhi_frames_wanted(top->poses, &top->slots[i]));
    header->key_frames = tbvhi_minu(frames, TBVHI_MAX_SCENE_FRAMES);
    if (frames) header->format |= TBVHI_HAS_MOTION;
}

static void tbvhi_outline_blases(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_top_level *top = (const tbvhi_top_level *)context;
    for (uint32_t i = begin; i < end; i++) {
        tbvhi_make_outline(top->blases.trees[i], 0.0f, &top->facts[i].outline);
        top->facts[i].speed = tbvhi_outline_speed(top->blases.trees[i]);
    }
}

/* `condition` is that of its first key frame. */
static void tbvhi_bound_moving_instance(const tbvhi_top_level *top, uint32_t index, double condition, tbvh_box *boxes) {
    const tbvhi_instance_slot *slot = &top->slots[index];
    for (uint32_t frame = 1; frame < tbvhi_pose_count(slot); frame++) {
        tbvhi_instance_slot later;
        double own;
        (void)tbvhi_invert(top->motions[index].transforms + 12 * (size_t)frame, &later, &own);
        condition = fmax(condition, own);
    }
    /* Between key frames, a rotation can triple the condition. So the slack is TBVHI_PAD, which is four times that of a
     * static instance. */
    const tbvhi_blas_facts *facts = &top->facts[slot->blas];
    tbvhi_mover mover = {
        top->instances[index].bvh, &facts->outline, slot, top->poses, condition * TBVHI_PAD, 0, 0, {0, 0, 0}};
    tbvhi_measure_motion(&mover, facts->speed);
    tbvhi_sweep_instance(&mover, top->source.header.key_frames, boxes);
}

/* Leaves the instance nothing by which a query could enter it. */
static void tbvhi_hide_instance(const float transform[12], tbvhi_instance_slot *slot) {
    memset(slot->inverse, 0, sizeof slot->inverse);
    memcpy(slot->transform, transform, sizeof slot->transform);
    slot->min_scale = 0.0f;
    slot->mask = slot->poses = 0;
}

static void tbvhi_prepare_instances(void *context, uint32_t begin, uint32_t end) {
    tbvhi_top_level *top = (tbvhi_top_level *)context;
    const uint32_t frames = tbvhi_frame_count(&top->source.header);
    bool has_hidden = false;
    for (uint32_t i = begin; i < end; i++) {
        const tbvh_instance *instance = &top->instances[i];
        const tbvh_motion *motion = tbvhi_motion_of(top->motions, i);
        const float *transform = motion ? motion->transforms : instance->transform;
        tbvhi_instance_slot *slot = &top->slots[i];
        tbvh_box *boxes = top->boxes + (size_t)i * frames;
        slot->given_mask = instance->mask;
        slot->mask = instance->mask ? instance->mask : ~0u;
        slot->offset = tbvhi_blas_offset(&top->blases, slot->blas);
        double condition;
        uint32_t done = 1;
        if (!instance->bvh || (motion && !slot->poses) || !tbvhi_invert(transform, slot, &condition)) {
            tbvhi_hide_instance(transform, slot);
            boxes[0] = tbvhi_bounds_to_box(tbvhi_bounds_empty());
            has_hidden = true;
        } else if (frames > 1 && (motion || instance->bvh->block.header->key_frames)) {
            tbvhi_bound_moving_instance(top, i, condition, boxes);
            done = frames;
        } else {
            boxes[0] = tbvhi_instance_box(instance->bvh, transform, &top->facts[slot->blas].outline,
                                          condition * TBVHI_TRANSFORM_ERROR);
        }
        for (; done < frames; done++) boxes[done] = boxes[0];
    }
    if (has_hidden) tbvhi_atomic_set(&top->has_hidden, 1);
}

/* Completes the source's header, and the lists of trees. */
static tbvh_status tbvhi_plan_top_level(tbvhi_top_level *top, const tbvh_bvh *scene, tbvhi_pool *pool) {
    const tbvh_allocator *allocator = &scene->options.allocator;
    tbvhi_header *header = &top->source.header;
    top->source.slots = top->slots = TBVHI_NEW(allocator, tbvhi_instance_slot, top->source.count);
    tbvh_status status = top->slots
                             ? tbvhi_collect_blases(scene, top->instances, top->slots, top->source.count, &top->blases)
                             : TBVH_ERROR_MEMORY;
    if (status == TBVH_OK) status = tbvhi_number_paths(header, &top->blases, top->slots, NULL);
    if (status == TBVH_OK) status = tbvhi_count_poses(top);
    if (status != TBVH_OK) return status;
    if (header->data_count) {
        top->source.data = top->poses = TBVHI_NEW(allocator, tbvhi_pose, header->data_count);
        if (!top->poses) return TBVH_ERROR_MEMORY;
        tbvhi_parallel_for(pool, top->source.count, TBVHI_INSTANCES_PER_CHUNK, tbvhi_pose_instances, top);
    }
    tbvhi_choose_frames(top);
    return tbvhi_lay_out_trees(&scene->options, tbvhi_device_list(scene), header, &top->blases, &top->residents);
}

/* Completes the source. The caller releases what `top` then holds, whatever the status. */
static tbvh_status tbvhi_prepare_top_level(tbvhi_top_level *top, const tbvh_bvh *scene, tbvhi_pool *pool) {
    const tbvh_allocator *allocator = &scene->options.allocator;
    const tbvh_status status = tbvhi_plan_top_level(top, scene, pool);
    if (status != TBVH_OK) return status;
    top->source.boxes = top->boxes = (tbvh_box *)tbvhi_allocate(
        allocator, top->source.count, tbvhi_frame_count(&top->source.header) * sizeof(tbvh_box));
    top->facts = TBVHI_NEW(allocator, tbvhi_blas_facts, top->blases.count);
    if (top->boxes && top->facts) {
        tbvhi_parallel_for(pool, top->blases.count, TBVHI_OUTLINES_PER_CHUNK, tbvhi_outline_blases, top);
        tbvhi_parallel_for(pool, top->source.count, TBVHI_INSTANCES_PER_CHUNK, tbvhi_prepare_instances, top);
    }
    tbvhi_release(allocator, top->facts);
    if (!top->boxes || !top->facts) return TBVH_ERROR_MEMORY;
    return !scene->options.editable && tbvhi_atomic_get(&top->has_hidden) ? TBVH_ERROR_TRANSFORM : TBVH_OK;
}

#endif
