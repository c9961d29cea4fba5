/* ---- Giving its trees to a top level that was loaded or converted ---- */
#ifndef TBVHI_SCENE_LINK_H
#define TBVHI_SCENE_LINK_H

#include "../api.h"
#include "../base/map.h"
#include "../base/memory.h"
#include "../tree/block.h"
#include "../tree/kind_instances.h"
#include "../tree/tree.h"
#include "blases.h"
#include "nesting.h"
#include "residents.h"

/* Makes scene->slot_of_instance, and checks that the scene holds each instance once. */
static tbvh_status tbvhi_index_instances(tbvh_bvh *scene) {
    const uint32_t count = scene->block.header->prim_count;
    scene->slot_of_instance = TBVHI_NEW(&scene->options.allocator, uint32_t, count);
    if (!scene->slot_of_instance) return TBVH_ERROR_MEMORY;
    memset(scene->slot_of_instance, 0, count * sizeof(uint32_t));
    for (uint32_t slot = 1; slot <= count; slot++) {
        const uint32_t instance = tbvhi_instance_number(tbvhi_instance_at(scene, slot));
        if (instance >= count || scene->slot_of_instance[instance] != 0) return TBVH_ERROR_DAMAGED;
        scene->slot_of_instance[instance] = slot;
    }
    return TBVH_OK;
}

/* Numbers the paths of a scene that has its list of BLASes, and gives them their offsets, in its slots too. */
static tbvh_status tbvhi_settle_scene(tbvh_bvh *scene) {
    const tbvhi_blas_list none = {NULL, NULL, NULL, 0, 0, NULL, NULL};
    tbvhi_header *header = scene->block.header;
    tbvh_status status = tbvhi_number_paths(header, &scene->blases, (tbvhi_instance_slot *)(void *)scene->block.slots,
                                            scene->slot_of_instance);
    if (status == TBVH_OK)
        status = tbvhi_lay_out_trees(&scene->options, &none, header, &scene->blases, &scene->residents);
    for (uint32_t i = 0; i < header->prim_count && status == TBVH_OK; i++) {
        tbvhi_instance_slot *slot = tbvhi_slot_of(scene, i);
        slot->offset = tbvhi_blas_offset(&scene->blases, slot->blas);
        if (!header->data_count) slot->poses = 0;
    }
    if (status == TBVH_OK) status = tbvhi_create_top_level(scene, &scene->top_level);
    if (scene->top_level) {
        scene->top_level->block = scene->block;
        scene->top_level->revision = scene->revision;
    }
    tbvhi_note_contents(scene);
    return status;
}

/* The scene has been indexed, and each slot's `blas` is TBVH_NONE or an index of `trees`. It gets a list of those that
 * it uses, in the order of their first use. */
static tbvh_status tbvhi_link_scene(tbvh_bvh *scene, const tbvhi_map *trees) {
    const tbvh_allocator *allocator = &scene->options.allocator;
    tbvhi_map used = {NULL, NULL, 0, 0};
    tbvh_status status = TBVH_OK;
    for (uint32_t i = 0; i < scene->block.header->prim_count && status == TBVH_OK; i++) {
        tbvhi_instance_slot *slot = tbvhi_slot_of(scene, i);
        if (slot->blas == TBVH_NONE) continue;
        tbvh_bvh *tree = slot->blas < trees->count ? tbvhi_tree_in(trees, slot->blas) : NULL;
        if (!tbvhi_can_be_instanced(tree, scene->options.layout, true))
            status = TBVH_ERROR_DAMAGED;
        else if ((slot->blas = tbvhi_map_add(allocator, &used, tree, tree)) == TBVH_NONE)
            status = TBVH_ERROR_MEMORY;
    }
    if (status == TBVH_OK && !tbvhi_create_blas_list(allocator, used.count, &scene->blases)) status = TBVH_ERROR_MEMORY;
    for (uint32_t i = 0; i < used.count && status == TBVH_OK; i++)
        (void)tbvhi_add_blas(&scene->blases, tbvhi_tree_in(&used, i));
    tbvhi_release_map(allocator, &used);
    return status == TBVH_OK ? tbvhi_settle_scene(scene) : status;
}

/* Gives a map that owns its trees a new one, or frees that if making it failed. */
static tbvh_status tbvhi_keep_tree(const tbvh_allocator *allocator, tbvhi_map *trees, const void *key, tbvh_bvh *tree,
                                   tbvh_status status) {
    if (status == TBVH_OK && tbvhi_map_add(allocator, trees, key, tree) == TBVH_NONE) status = TBVH_ERROR_MEMORY;
    if (status != TBVH_OK) tbvh_free(tree);
    return status;
}

/* Hands the caller the last tree of such a map, which is the outermost, and gives up the rest. */
static tbvh_status tbvhi_return_last(const tbvh_allocator *allocator, tbvhi_map *trees, tbvh_status status,
                                     tbvh_bvh **out) {
    if (status == TBVH_OK) *out = tbvhi_tree_in(trees, --trees->count);
    tbvhi_free_trees(allocator, trees);
    return status;
}

#endif
