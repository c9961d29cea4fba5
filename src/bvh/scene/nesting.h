/* ---- Scenes of scenes: the numbers of their paths, and their trees in a device's buffer ----
 *
 * The CPU walks the inner scenes themselves. On a device, an instance names its tree by an offset that only the
 * outermost scene can give. So that scene lists all the distinct trees below it, its residents, with a copy of its own
 * in place of each inner top level. */
#ifndef TBVHI_SCENE_NESTING_H
#define TBVHI_SCENE_NESTING_H

#include "../api.h"
#include "../../format.h"
#include "../base/scalar.h"
#include "../base/atomic.h"
#include "../base/map.h"
#include "../base/memory.h"
#include "../tree/block.h"
#include "../tree/kind_instances.h"
#include "../tree/tree.h"
#include "../tree/write.h"
#include "blases.h"
#include "handle.h"
#include "placement.h"
#include "revision.h"

/* A kernel compares two paths as signed numbers. */
#define TBVHI_MAX_PATHS 0x7fffffffu

/* The `levels` of a header whose scene has these BLASes. */
static uint32_t tbvhi_levels_above(const tbvhi_blas_list *blases) {
    uint32_t inner = 0;
    for (uint32_t i = 0; i < blases->count; i++) inner = tbvhi_maxu(inner, tbvhi_levels(blases->trees[i]));
    return inner ? inner + 1 : 0;
}

/* Sets the paths in the header and in the slots, of which instance i has slots[order[i]], or slots[i] without `order`.
 */
static tbvh_status tbvhi_number_paths(tbvhi_header *header, const tbvhi_blas_list *blases, tbvhi_instance_slot *slots,
                                      const uint32_t *order) {
    header->levels = tbvhi_levels_above(blases);
    header->format = (header->format & ~TBVHI_HAS_SCENES) | (header->levels ? TBVHI_HAS_SCENES : 0);
    uint64_t paths = 0;
    for (uint32_t i = 0; i < header->prim_count; i++) {
        tbvhi_instance_slot *slot = &slots[order ? order[i] : i];
        slot->first_path = (uint32_t)paths;
        slot->inner_paths = (uint32_t)paths - i;
        paths += header->levels && slot->blas != TBVH_NONE ? tbvhi_path_count(blases->trees[slot->blas]) : 1;
    }
    header->path_count = header->levels ? (uint32_t)paths : 0;
    return header->levels > TBVH_MAX_LEVELS || paths > TBVHI_MAX_PATHS ? TBVH_ERROR_NESTING : TBVH_OK;
}

/* `trees` maps all the trees, and `indices` gives each of its entries' positions among the residents. */
typedef struct tbvhi_directory {
    tbvhi_map trees;
    uint32_t *indices;
    const tbvhi_blas_list *residents;
} tbvhi_directory;

static size_t tbvhi_resident_offset(const tbvhi_directory *directory, const tbvh_bvh *tree) {
    return directory->residents->offsets[directory->indices[tbvhi_map_find(&directory->trees, tree)]];
}

/* Returns a top level without trees, whose instances have the offsets of the directory. NULL if memory ran out. */
static tbvh_bvh *tbvhi_copy_top_level(const tbvh_options *options, const tbvh_bvh *scene,
                                      const tbvhi_directory *directory) {
    tbvh_bvh *copy = tbvhi_create(options, TBVH_KIND_INSTANCES);
    char *bytes = copy ? tbvhi_allocate_lasting(&options->allocator, scene->block.size) : NULL;
    if (!bytes) {
        tbvh_free(copy);
        return NULL;
    }
    tbvhi_block_begin(bytes, scene->block.header, &copy->block);
    memcpy(bytes, scene->block.header, scene->block.size);
    tbvhi_instance_slot *slots = (tbvhi_instance_slot *)(void *)copy->block.slots;
    for (uint32_t i = 1; i < scene->block.header->slot_count; i++)
        if (slots[i].blas != TBVH_NONE)
            slots[i].offset =
                (uint32_t)(tbvhi_resident_offset(directory, tbvhi_blas_of(scene, &slots[i])) / TBVHI_QUAD_BYTES);
    tbvhi_revise(copy);
    return copy;
}

static tbvh_status tbvhi_copy_inner_scenes(const tbvh_options *options, const tbvhi_directory *directory,
                                           tbvhi_blas_list *residents) {
    for (uint32_t i = 0; i < residents->count; i++) {
        tbvh_bvh *inner = residents->trees[i];
        if (inner->kind != TBVH_KIND_INSTANCES) continue;
        tbvh_bvh *copy = tbvhi_copy_top_level(options, inner, directory);
        if (!copy) return TBVH_ERROR_MEMORY;
        tbvhi_atomic_set(&copy->holders, 1);
        residents->trees[i] = copy;
        tbvhi_atomic_decrement(&inner->holders);
        tbvh_free(inner);
    }
    return TBVH_OK;
}

static tbvh_status tbvhi_pack_and_place(const tbvh_options *options, const tbvhi_blas_list *old,
                                        const tbvhi_header *top, tbvhi_blas_list *list) {
    const tbvh_status status = tbvhi_pack_blases(list, top);
    return status == TBVH_OK ? tbvhi_place_blases(options, old, top, list) : status;
}

/* Gives the BLASes of a new top level their offsets, and makes its residents if it needs them. `old` is the device's
 * list that they replace. The caller releases `residents`, which starts as all zeros, whatever the status. */
static tbvh_status tbvhi_lay_out_trees(const tbvh_options *options, const tbvhi_blas_list *old, const tbvhi_header *top,
                                       tbvhi_blas_list *blases, tbvhi_blas_list *residents) {
    if (!top->levels || options->layout == TBVH_LAYOUT_CPU) return tbvhi_pack_and_place(options, old, top, blases);
    const tbvh_allocator *allocator = &options->allocator;
    tbvhi_directory directory = {{NULL, NULL, 0, 0}, NULL, residents};
    const tbvhi_blas_list none = {NULL, NULL, NULL, 0, 0};
    if (!options->editable) old = &none; /* Its order then follows from the instances alone. */
    if (tbvhi_map_all_trees(allocator, blases, &directory.trees))
        directory.indices = tbvhi_order_blases(allocator, old, &directory.trees, residents);
    tbvh_status status = directory.indices ? tbvhi_pack_and_place(options, old, top, residents) : TBVH_ERROR_MEMORY;
    if (status == TBVH_OK) status = tbvhi_copy_inner_scenes(options, &directory, residents);
    for (uint32_t i = 0; i < blases->count && status == TBVH_OK; i++)
        blases->offsets[i] = tbvhi_resident_offset(&directory, blases->trees[i]);
    tbvhi_release(allocator, directory.indices);
    tbvhi_release_map(allocator, &directory.trees);
    return status;
}

#endif
