/* ---- A scene's list of BLASes: the distinct trees that its instances use ---- */
#ifndef TBVHI_SCENE_BLASES_H
#define TBVHI_SCENE_BLASES_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/memory.h"
#include "../base/atomic.h"
#include "../tree/block.h"
#include "../tree/tree.h"
#include "../tree/kind_instances.h"
#include "../tree/kinds.h"
#include "../tree/write.h"

static bool tbvhi_can_be_instanced(const tbvh_bvh *bvh, tbvh_layout layout) {
    return bvh && !tbvhi_kinds[bvh->kind].has_blases && bvh->options.layout == layout;
}

/* Makes an empty list with room for `capacity` trees. The caller releases it, even if this fails. */
static bool tbvhi_create_blas_list(const tbvh_allocator *allocator, uint32_t capacity, tbvhi_blas_list *blases) {
    blases->count = 0;
    blases->top_room = 0;
    blases->trees = TBVHI_NEW(allocator, tbvh_bvh *, capacity);
    blases->offsets = TBVHI_NEW(allocator, size_t, (size_t)capacity + 1);
    blases->packed_offsets = TBVHI_NEW(allocator, size_t, (size_t)capacity + 1);
    return blases->trees && blases->offsets && blases->packed_offsets;
}

/* The size of the largest top level that so many instances can need. */
static uint64_t tbvhi_top_level_room(tbvh_layout layout, uint32_t instance_count) {
    return tbvhi_block_size(layout, TBVH_KIND_INSTANCES, instance_count + 1, instance_count + 1);
}

/* Lays the BLASes out in a device's buffer, one after another. They start after the top level's room, so that no BLAS
 * has to be copied again when the instances move. */
static tbvh_status tbvhi_pack_blases(tbvhi_blas_list *blases, tbvh_layout layout, uint32_t instance_count) {
    const bool on_device = layout != TBVH_LAYOUT_CPU;
    uint64_t offset = on_device ? tbvhi_top_level_room(layout, instance_count) : 0;
    for (uint32_t i = 0; i <= blases->count; i++) {
        if (!tbvhi_is_addressable(offset)) return TBVH_ERROR_TOO_LARGE;
        blases->offsets[i] = blases->packed_offsets[i] = (size_t)offset;
        if (on_device && i < blases->count) offset += blases->trees[i]->block.size;
    }
    return TBVH_OK;
}

static bool tbvhi_same_blases(const tbvhi_blas_list *a, const tbvhi_blas_list *b) {
    return a->trees && a->count == b->count && a->offsets[0] == b->offsets[0] &&
           memcmp(a->trees, b->trees, a->count * sizeof(tbvh_bvh *)) == 0;
}

/* A set of trees: their list, and a hash table of indices into it, with linear probing. */
typedef struct tbvhi_tree_set {
    tbvh_bvh **trees;
    uint32_t count;
    uint32_t *table, mask; /* the table has mask + 1 entries, at least twice as many as there can be trees */
} tbvhi_tree_set;

/* The entry that holds the tree's index, or the empty one where it would go. */
static uint32_t *tbvhi_tree_entry(const tbvhi_tree_set *set, const tbvh_bvh *tree) {
    uint32_t at = (uint32_t)((uint64_t)(uintptr_t)tree * TBVHI_GOLDEN_RATIO >> 32) & set->mask;
    while (set->table[at] != TBVH_NONE && set->trees[set->table[at]] != tree) at = (at + 1) & set->mask;
    return &set->table[at];
}

/* Adds a tree if it is new, and returns its index. */
static uint32_t tbvhi_add_to_set(tbvhi_tree_set *set, tbvh_bvh *tree) {
    uint32_t *entry = tbvhi_tree_entry(set, tree);
    if (*entry == TBVH_NONE) {
        *entry = set->count;
        set->trees[set->count++] = tree;
    }
    return *entry;
}

/* Makes the list an owner of the tree, and returns its index there. */
static uint32_t tbvhi_add_blas(tbvhi_blas_list *blases, tbvh_bvh *tree) {
    tbvhi_atomic_add(&tree->owners, 1);
    blases->trees[blases->count] = tree;
    return blases->count++;
}

/* Makes `blases` a list of the trees in `used`, and turns each slot's `blas` from an index of the set into one of the
 * list. The trees that the scene already has come first in the list, in their old order, so that they can keep
 * their offsets in the buffer of a device. */
static bool tbvhi_order_blases(const tbvh_bvh *scene, const tbvhi_tree_set *used, tbvhi_instance_slot *slots,
                               uint32_t count, tbvhi_blas_list *blases) {
    const tbvh_allocator *allocator = &scene->options.allocator;
    uint32_t *indices = TBVHI_NEW(allocator, uint32_t, used->count);
    const bool allocated = tbvhi_create_blas_list(allocator, used->count, blases) && indices;
    if (allocated) {
        memset(indices, 0xff, used->count * sizeof *indices);
        for (uint32_t i = 0; i < scene->blases.count; i++) {
            const uint32_t found = *tbvhi_tree_entry(used, scene->blases.trees[i]);
            if (found != TBVH_NONE) indices[found] = tbvhi_add_blas(blases, used->trees[found]);
        }
        for (uint32_t i = 0; i < used->count; i++)
            if (indices[i] == TBVH_NONE) indices[i] = tbvhi_add_blas(blases, used->trees[i]);
        for (uint32_t i = 0; i < count; i++)
            if (slots[i].blas != TBVH_NONE) slots[i].blas = indices[slots[i].blas];
    }
    tbvhi_release(allocator, indices);
    return allocated;
}

/* Makes the list for a scene's new instances, and sets `blas` in their slots. The caller releases the list, whatever
 * the status. */
static tbvh_status tbvhi_collect_blases(const tbvh_bvh *scene, const tbvh_instance *instances,
                                        tbvhi_instance_slot *slots, uint32_t count, tbvhi_blas_list *blases) {
    const tbvh_allocator *allocator = &scene->options.allocator;
    tbvhi_tree_set used = {NULL, 0, NULL, (4u << tbvhi_highest_bit(count | 1u)) - 1};
    used.table = TBVHI_NEW(allocator, uint32_t, (size_t)used.mask + 1);
    used.trees = TBVHI_NEW(allocator, tbvh_bvh *, count);
    bool allocated = used.table && used.trees;
    if (allocated) {
        memset(used.table, 0xff, ((size_t)used.mask + 1) * sizeof *used.table);
        for (uint32_t i = 0; i < count; i++)
            slots[i].blas = instances[i].bvh ? tbvhi_add_to_set(&used, instances[i].bvh) : TBVH_NONE;
        allocated = tbvhi_order_blases(scene, &used, slots, count, blases);
    }
    tbvhi_release(allocator, used.table);
    tbvhi_release(allocator, used.trees);
    return allocated ? tbvhi_pack_blases(blases, scene->options.layout, count) : TBVH_ERROR_MEMORY;
}

#endif
