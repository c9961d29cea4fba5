/* ---- Instanced scenes: a tree over the boxes of other trees ---- */
#ifndef TBVHI_SCENE_INSTANCES_H
#define TBVHI_SCENE_INSTANCES_H

#include "../api.h"
#include "../../format.h"
#include "../../building.h"
#include "../../traps.h"
#include "../base/bounds.h"
#include "../base/memory.h"
#include "../base/atomic.h"
#include "../base/pool.h"
#include "../tree/block.h"
#include "../tree/tree.h"
#include "../tree/source.h"
#include "../tree/kind_instances.h"
#include "../build/pipeline.h"
#include "handle.h"
#include "revision.h"
#include "outline.h"
#include "invert.h"
#include "blases.h"
#include "placement.h"

static bool tbvhi_is_invertible(const float transform[12]) {
    tbvhi_instance_slot slot;
    double condition;
    bool invertible;
    TBVHI_WITHOUT_TRAPS(invertible = tbvhi_invert(transform, &slot, &condition));
    return invertible;
}

TBVH_API tbvh_status tbvh_check_instances(const tbvh_instance *instances, size_t count, tbvh_layout layout,
                                          size_t *instance) {
    if (instance) *instance = SIZE_MAX;
    if (count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    if (count > 0 && !instances) return TBVH_ERROR_ARGUMENT;
    for (size_t i = 0; i < count; i++) {
        const bool has_tree = tbvhi_can_be_instanced(instances[i].bvh, layout);
        if (has_tree && tbvhi_is_invertible(instances[i].transform)) continue;
        if (instance) *instance = i;
        return has_tree ? TBVH_ERROR_TRANSFORM : TBVH_ERROR_INSTANCE;
    }
    return TBVH_OK;
}

#define TBVHI_OUTLINES_PER_CHUNK 256u
#define TBVHI_INSTANCES_PER_CHUNK 1024u

/* A new top level is made beside the scene, which stays as it was if that fails. */
typedef struct tbvhi_top_level {
    const tbvh_instance *instances;
    uint32_t count;
    tbvhi_instance_slot *slots;
    tbvh_box *boxes;
    tbvhi_blas_list blases;
    tbvhi_outline *outlines; /* of the BLASes */
    tbvhi_atomic has_hidden;
} tbvhi_top_level;

static void tbvhi_outline_blases(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_top_level *top = (const tbvhi_top_level *)context;
    for (uint32_t i = begin; i < end; i++) tbvhi_make_outline(top->blases.trees[i], &top->outlines[i]);
}

/* Leaves the instance nothing by which a query could reach or enter it. */
static void tbvhi_hide_instance(const tbvh_instance *instance, tbvhi_instance_slot *slot, tbvh_box *box) {
    memset(slot->inverse, 0, sizeof slot->inverse);
    memcpy(slot->transform, instance->transform, sizeof slot->transform);
    slot->min_scale = 0.0f;
    slot->mask = 0;
    *box = tbvhi_bounds_to_box(tbvhi_bounds_empty());
}

static void tbvhi_prepare_instances(void *context, uint32_t begin, uint32_t end) {
    tbvhi_top_level *top = (tbvhi_top_level *)context;
    bool has_hidden = false;
    for (uint32_t i = begin; i < end; i++) {
        const tbvh_instance *instance = &top->instances[i];
        tbvhi_instance_slot *slot = &top->slots[i];
        slot->instance = i;
        slot->given_mask = instance->mask;
        slot->offset = tbvhi_blas_offset(&top->blases, slot->blas);
        slot->has_stand_in = slot->zero = 0;
        double condition;
        if (instance->bvh && tbvhi_invert(instance->transform, slot, &condition)) {
            slot->mask = instance->mask ? instance->mask : ~0u;
            top->boxes[i] = tbvhi_instance_box(instance, &top->outlines[slot->blas], condition * TBVHI_TRANSFORM_ERROR);
        } else {
            tbvhi_hide_instance(instance, slot, &top->boxes[i]);
            has_hidden = true;
        }
    }
    if (has_hidden) tbvhi_atomic_set(&top->has_hidden, 1);
}

static tbvh_status tbvhi_build_top_level(tbvhi_top_level *top, const tbvh_bvh *scene, tbvhi_block *block) {
    tbvh_status status = tbvhi_collect_blases(scene, top->instances, top->slots, top->count, &top->blases);
    if (status == TBVH_OK) status = tbvhi_place_blases(&scene->options, &scene->blases, top->count, &top->blases);
    if (status != TBVH_OK) return status;
    top->outlines = TBVHI_NEW(&scene->options.allocator, tbvhi_outline, top->blases.count);
    if (!top->outlines) return TBVH_ERROR_MEMORY;
    tbvhi_source source;
    memset(&source, 0, sizeof source);
    source.kind = TBVH_KIND_INSTANCES;
    source.count = top->count;
    source.boxes = top->boxes;
    source.slots = top->slots;
    tbvhi_pool pool;
    tbvhi_open_pool_for(&pool, &scene->options, top->count);
    tbvhi_parallel_for(&pool, top->blases.count, TBVHI_OUTLINES_PER_CHUNK, tbvhi_outline_blases, top);
    tbvhi_parallel_for(&pool, top->count, TBVHI_INSTANCES_PER_CHUNK, tbvhi_prepare_instances, top);
    tbvhi_release(&scene->options.allocator, top->outlines);
    const bool is_refused = !scene->options.editable && tbvhi_atomic_get(&top->has_hidden);
    status = is_refused ? TBVH_ERROR_TRANSFORM : tbvhi_build_block(&scene->options, &pool, &source, block);
    tbvhi_pool_close(&pool);
    return status;
}

static void tbvhi_index_instances(tbvh_bvh *scene) {
    for (uint32_t slot = 1; slot < scene->block.header->slot_count; slot++)
        scene->slot_of_instance[tbvhi_instance_at(scene, slot)->instance] = slot;
}

TBVH_API tbvh_status tbvh_update_instances(tbvh_bvh *scene, const tbvh_instance *instances, size_t count) {
    if (!scene || (count > 0 && !instances)) return TBVH_ERROR_ARGUMENT;
    if (scene->kind != TBVH_KIND_INSTANCES) return TBVH_ERROR_MISMATCH;
    if (count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    for (size_t i = 0; i < count; i++) {
        if (tbvhi_can_be_instanced(instances[i].bvh, scene->options.layout)) continue;
        if (!scene->options.editable) return tbvh_check_instances(instances, count, scene->options.layout, NULL);
        if (instances[i].bvh) return TBVH_ERROR_INSTANCE;
    }

    const tbvh_allocator *allocator = &scene->options.allocator;
    tbvhi_top_level top = {instances, (uint32_t)count, NULL, NULL, {NULL, NULL, NULL, 0, 0}, NULL, {0}};
    tbvhi_block block = {NULL, NULL, NULL, 0};
    top.slots = TBVHI_NEW(allocator, tbvhi_instance_slot, count);
    top.boxes = TBVHI_NEW(allocator, tbvh_box, count);
    uint32_t *slot_of_instance = TBVHI_NEW(allocator, uint32_t, count);
    const tbvh_status status =
        top.slots && top.boxes && slot_of_instance ? tbvhi_build_top_level(&top, scene, &block) : TBVH_ERROR_MEMORY;
    tbvhi_release(allocator, top.slots);
    tbvhi_release(allocator, top.boxes);
    if (status != TBVH_OK) {
        tbvhi_release_blases(allocator, &top.blases);
        tbvhi_release(allocator, slot_of_instance);
        return status;
    }

    if (!scene->options.editable) scene->blases_revision += !tbvhi_same_blases(&scene->blases, &top.blases);
    tbvhi_release_blases(allocator, &scene->blases);
    tbvhi_release(allocator, scene->slot_of_instance);
    tbvhi_release(allocator, scene->block.header);
    scene->blases = top.blases;
    scene->slot_of_instance = slot_of_instance;
    scene->block = block;
    tbvhi_index_instances(scene);
    tbvhi_revise(scene);
    return TBVH_OK;
}

TBVH_API tbvh_status tbvh_build_instances(const tbvh_instance *instances, size_t count, const tbvh_options *options,
                                          tbvh_bvh **out) {
    if (!out) return TBVH_ERROR_ARGUMENT;
    *out = NULL;
    tbvh_options resolved;
    const tbvh_status status =
        count > TBVH_MAX_PRIMS ? TBVH_ERROR_TOO_LARGE : tbvhi_resolve_options(options, &resolved);
    if (status != TBVH_OK) return status;
    tbvh_bvh *scene = tbvhi_create(&resolved, TBVH_KIND_INSTANCES);
    return tbvhi_return_or_free(scene, scene ? tbvh_update_instances(scene, instances, count) : TBVH_ERROR_MEMORY, out);
}

TBVH_API bool tbvh_get_instance(const tbvh_bvh *scene, size_t index, tbvh_instance *instance) {
    if (scene->kind != TBVH_KIND_INSTANCES || index >= scene->block.header->prim_count) return false;
    const tbvhi_instance_slot *slot = tbvhi_slot_of(scene, (uint32_t)index);
    instance->bvh = slot->blas == TBVH_NONE ? NULL : scene->blases.trees[slot->blas];
    memcpy(instance->transform, slot->transform, sizeof instance->transform);
    instance->mask = slot->given_mask;
    return true;
}

#endif
