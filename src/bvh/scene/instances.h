/* ---- The calls that build, update and check scenes ---- */
#ifndef TBVHI_SCENE_INSTANCES_H
#define TBVHI_SCENE_INSTANCES_H

#include "../api.h"
#include "../../traps.h"
#include "../base/platform.h"
#include "../base/atomic.h"
#include "../base/memory.h"
#include "../base/pool.h"
#include "../tree/block.h"
#include "../tree/invert.h"
#include "../tree/kind_instances.h"
#include "../tree/pose.h"
#include "../tree/source.h"
#include "../tree/tree.h"
#include "../build/pipeline.h"
#include "blases.h"
#include "decompose.h"
#include "fit.h"
#include "handle.h"
#include "nesting.h"
#include "revision.h"
#include "top_level.h"
#include "residents.h"

/* What one of those calls was given. `is_general` is set by the calls that allow motion and inner scenes. */
typedef struct tbvhi_instances {
    const tbvh_instance *instances;
    const tbvh_motion *motions;
    size_t count;
    bool is_general;
} tbvhi_instances;

static bool tbvhi_has_inverse(const tbvh_instance *instance, const tbvh_motion *motion) {
    tbvhi_pose poses[TBVH_MAX_KEY_FRAMES];
    tbvhi_instance_slot slot;
    double condition;
    bool valid;
    TBVHI_WITHOUT_TRAPS(valid = motion ? tbvhi_make_poses(motion, poses)
                                       : tbvhi_invert(instance->transform, &slot, &condition));
    return valid;
}

/* Checks all of an instance but its transforms. */
TBVHI_INLINE tbvh_status tbvhi_check_instance(const tbvhi_instances *given, size_t index, tbvh_layout layout,
                                              bool needs_tree) {
    const tbvh_bvh *tree = given->instances[index].bvh;
    const tbvh_motion *motion = tbvhi_motion_of(given->motions, index);
    if ((tree || needs_tree) && !tbvhi_can_be_instanced(tree, layout, given->is_general)) return TBVH_ERROR_INSTANCE;
    if (motion && motion->key_frame_count > TBVH_MAX_KEY_FRAMES) return TBVH_ERROR_KEY_FRAMES;
    return motion && !motion->transforms ? TBVH_ERROR_ARGUMENT : TBVH_OK;
}

static tbvh_status tbvhi_check_instances(const tbvhi_instances *given, tbvh_layout layout, size_t *instance) {
    if (instance) *instance = SIZE_MAX;
    if (given->count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    if (given->count > 0 && !given->instances) return TBVH_ERROR_ARGUMENT;
    uint64_t paths = 0;
    for (size_t i = 0; i < given->count; i++) {
        const tbvh_bvh *tree = given->instances[i].bvh;
        tbvh_status status = tbvhi_check_instance(given, i, layout, true);
        if (status == TBVH_OK && !tbvhi_has_inverse(&given->instances[i], tbvhi_motion_of(given->motions, i)))
            status = TBVH_ERROR_TRANSFORM;
        if (status == TBVH_OK &&
            (tree->most_levels == TBVH_MAX_LEVELS || (paths += tbvhi_path_count(tree)) > TBVHI_MAX_PATHS))
            status = TBVH_ERROR_NESTING;
        if (status == TBVH_OK) continue;
        if (instance) *instance = i;
        return status;
    }
    return TBVH_OK;
}

static tbvh_status tbvhi_check_update(tbvh_bvh *scene, const tbvhi_instances *given) {
    if (!scene || (given->count > 0 && !given->instances)) return TBVH_ERROR_ARGUMENT;
    if (scene->kind != TBVH_KIND_INSTANCES) return TBVH_ERROR_MISMATCH;
    if (given->count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    const tbvh_options *options = &scene->options;
    const uint32_t most_levels = tbvhi_atomic_get(&scene->holders) ? scene->most_levels : TBVH_MAX_LEVELS;
    for (size_t i = 0; i < given->count; i++) {
        const tbvh_bvh *tree = given->instances[i].bvh;
        const tbvh_status status = tbvhi_check_instance(given, i, options->layout, !options->editable);
        if (status != TBVH_OK) return options->editable ? status : tbvhi_check_instances(given, options->layout, NULL);
        if (tree && (tree == scene || tree->most_levels >= most_levels)) return TBVH_ERROR_NESTING;
    }
    return TBVH_OK;
}

/* Whether a device needs all the segments again. Among residents, each update of an inner scene is a new tree, so there
 * only the size counts. */
static bool tbvhi_buffer_changes(const tbvh_bvh *scene, const tbvhi_top_level *top) {
    const tbvhi_blas_list *old = tbvhi_device_list(scene), *now = &top->residents;
    if (scene->options.editable) return false;
    return old->trees && now->trees ? old->offsets[old->count] != now->offsets[now->count]
                                    : !tbvhi_same_blases(old, &top->blases);
}

/* Gives the scene its new top level, and leaves its old lists in `top`. */
static void tbvhi_replace_top_level(tbvh_bvh *scene, tbvhi_top_level *top, tbvhi_block block, tbvh_bvh *owner,
                                    uint32_t *slot_of_instance) {
    const tbvhi_blas_list blases = scene->blases, residents = scene->residents;
    scene->blases_revision += tbvhi_buffer_changes(scene, top);
    scene->blases = top->blases;
    scene->residents = top->residents;
    top->blases = blases;
    top->residents = residents;
    tbvhi_release(&scene->options.allocator, scene->slot_of_instance);
    tbvhi_release_block(scene);
    scene->block = block;
    scene->top_level = owner;
    if (owner) owner->block = block;
    scene->slot_of_instance = slot_of_instance;
    for (uint32_t slot = 1; slot < block.header->slot_count; slot++)
        slot_of_instance[tbvhi_instance_number(tbvhi_instance_at(scene, slot))] = slot;
    tbvhi_note_contents(scene);
}

static tbvh_status tbvhi_update(tbvh_bvh *scene, const tbvhi_instances *given) {
    tbvh_status status = tbvhi_check_update(scene, given);
    if (status != TBVH_OK) return status;
    const tbvh_allocator *allocator = &scene->options.allocator;
    tbvhi_top_level top;
    memset(&top, 0, sizeof top);
    top.instances = given->instances;
    top.motions = given->motions;
    tbvhi_start_source(&top.source, TBVH_KIND_INSTANCES, (uint32_t)given->count);
    top.source.header.format = (uint32_t)scene->options.layout;
    top.source.header.index_offset = scene->block.header ? scene->block.header->index_offset : given->is_general;

    tbvhi_pool pool;
    tbvhi_block block = {NULL, NULL, NULL, 0};
    tbvhi_open_pool_for(&pool, &scene->options, top.source.count);
    uint32_t *slot_of_instance = TBVHI_NEW(allocator, uint32_t, given->count);
    status = slot_of_instance ? tbvhi_prepare_top_level(&top, scene, &pool) : TBVH_ERROR_MEMORY;
    tbvh_bvh *owner = NULL;
    if (status == TBVH_OK) status = tbvhi_create_top_level(scene, &owner);
    if (status == TBVH_OK) status = tbvhi_build_block(&scene->options, &pool, &top.source, &block);
    if (status == TBVH_OK) {
        tbvhi_replace_top_level(scene, &top, block, owner, slot_of_instance);
        tbvhi_complete_block(scene, &pool, &top.source);
        tbvhi_revise(scene);
    } else {
        tbvhi_release(allocator, slot_of_instance);
        tbvh_free(owner);
    }
    tbvhi_pool_close(&pool);
    tbvhi_release(allocator, top.slots);
    tbvhi_release(allocator, top.poses);
    tbvhi_release(allocator, top.boxes);
    tbvhi_release_blases(allocator, &top.blases);
    tbvhi_release_blases(allocator, &top.residents);
    return status;
}

static tbvh_status tbvhi_build_scene(const tbvhi_instances *given, const tbvh_options *options, tbvh_bvh **out) {
    if (!out) return TBVH_ERROR_ARGUMENT;
    *out = NULL;
    tbvh_options resolved;
    const tbvh_status status =
        given->count > TBVH_MAX_PRIMS ? TBVH_ERROR_TOO_LARGE : tbvhi_resolve_options(options, &resolved);
    if (status != TBVH_OK) return status;
    tbvh_bvh *scene = tbvhi_create(&resolved, TBVH_KIND_INSTANCES);
    return tbvhi_return_or_free(scene, scene ? tbvhi_update(scene, given) : TBVH_ERROR_MEMORY, out);
}

TBVH_API tbvh_status tbvh_build_instances(const tbvh_instance *instances, size_t count, const tbvh_options *options,
                                          tbvh_bvh **out) {
    const tbvhi_instances given = {instances, NULL, count, false};
    return tbvhi_build_scene(&given, options, out);
}

TBVH_API tbvh_status tbvh_update_instances(tbvh_bvh *scene, const tbvh_instance *instances, size_t count) {
    const tbvhi_instances given = {instances, NULL, count, false};
    return tbvhi_update(scene, &given);
}

TBVH_API tbvh_status tbvh_check_instances(const tbvh_instance *instances, size_t count, tbvh_layout layout,
                                          size_t *instance) {
    const tbvhi_instances given = {instances, NULL, count, false};
    return tbvhi_check_instances(&given, layout, instance);
}

TBVH_API tbvh_status tbvh_build_scene(const tbvh_instance *instances, const tbvh_motion *motions, size_t count,
                                      const tbvh_options *options, tbvh_bvh **out) {
    const tbvhi_instances given = {instances, motions, count, true};
    return tbvhi_build_scene(&given, options, out);
}

TBVH_API tbvh_status tbvh_update_scene(tbvh_bvh *scene, const tbvh_instance *instances, const tbvh_motion *motions,
                                       size_t count) {
    const tbvhi_instances given = {instances, motions, count, true};
    return tbvhi_update(scene, &given);
}

TBVH_API tbvh_status tbvh_check_scene(const tbvh_instance *instances, const tbvh_motion *motions, size_t count,
                                      tbvh_layout layout, size_t *instance) {
    const tbvhi_instances given = {instances, motions, count, true};
    return tbvhi_check_instances(&given, layout, instance);
}

#endif
