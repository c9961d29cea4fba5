/* ---- A scene's list of BLASes: the distinct trees that its instances use ---- */
#ifndef TBVHI_SCENE_BLASES_H
#define TBVHI_SCENE_BLASES_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/memory.h"
#include "../base/atomic.h"
#include "../base/map.h"
#include "../tree/block.h"
#include "../tree/tree.h"
#include "../tree/kind_instances.h"
#include "../tree/kinds.h"
#include "../tree/extents.h"

static bool tbvhi_can_be_instanced(const tbvh_bvh *bvh, tbvh_layout layout, bool may_nest) {
    return bvh && (may_nest || !tbvhi_kinds[bvh->kind].has_blases) && bvh->options.layout == layout;
}

/* Makes an empty list with room for `capacity` trees. The caller releases it, even if this fails. */
static bool tbvhi_create_blas_list(const tbvh_allocator *allocator, uint32_t capacity, tbvhi_blas_list *blases) {
    memset(blases, 0, sizeof *blases);
    blases->trees = TBVHI_NEW(allocator, tbvh_bvh *, capacity);
    blases->offsets = TBVHI_NEW(allocator, size_t, (size_t)capacity + 1);
    blases->packed_offsets = TBVHI_NEW(allocator, size_t, (size_t)capacity + 1);
    return blases->trees && blases->offsets && blases->packed_offsets;
}

/* The size of the largest top level with that header's key frames and sections that so many instances can need. */
static uint64_t tbvhi_top_level_room(tbvhi_header header, uint32_t instance_count) {
    header.prim_count = instance_count;
    header.node_count = header.slot_count = instance_count + 1;
    return tbvhi_block_size(&header);
}

/* The bytes that a tree takes in a device's buffer. An inner scene gets as many as any update of it can need. */
static uint64_t tbvhi_room_for(const tbvh_bvh *tree) {
    const tbvhi_header *header = tree->block.header;
    const uint64_t room = tree->kind == TBVH_KIND_INSTANCES ? tbvhi_top_level_room(*header, header->prim_count) : 0;
    return room > tree->block.size ? room : tree->block.size;
}

/* Lays the BLASes out in a device's buffer, one after another. They start after the top level's room, so that no BLAS
 * has to be copied again when the instances move. */
static tbvh_status tbvhi_pack_blases(tbvhi_blas_list *blases, const tbvhi_header *top) {
    const bool on_device = tbvhi_layout_of(top) != TBVH_LAYOUT_CPU;
    uint64_t offset = on_device ? tbvhi_top_level_room(*top, top->prim_count) : 0;
    for (uint32_t i = 0; i <= blases->count; i++) {
        if (!tbvhi_is_addressable(offset)) return TBVH_ERROR_TOO_LARGE;
        blases->offsets[i] = blases->packed_offsets[i] = (size_t)offset;
        if (on_device && i < blases->count) offset += tbvhi_room_for(blases->trees[i]);
    }
    return TBVH_OK;
}

static bool tbvhi_same_blases(const tbvhi_blas_list *a, const tbvhi_blas_list *b) {
    return a->trees && a->count == b->count && a->offsets[0] == b->offsets[0] &&
           memcmp(a->trees, b->trees, a->count * sizeof(tbvh_bvh *)) == 0;
}

TBVHI_INLINE tbvh_bvh *tbvhi_tree_in(const tbvhi_map *trees, uint32_t index) {
    return (tbvh_bvh *)trees->entries[index].value;
}

/* Frees the trees of a map that owns them, and the map. */
static void tbvhi_free_trees(const tbvh_allocator *allocator, tbvhi_map *trees) {
    for (uint32_t i = 0; i < trees->count; i++) tbvh_free(tbvhi_tree_in(trees, i));
    tbvhi_release_map(allocator, trees);
}

/* Adds the trees of a list to a map from each tree to itself. An inner scene comes after its own trees. */
static bool tbvhi_map_all_trees(const tbvh_allocator *allocator, const tbvhi_blas_list *blases, tbvhi_map *trees) {
    for (uint32_t i = 0; i < blases->count; i++) {
        tbvh_bvh *tree = blases->trees[i];
        if (tbvhi_map_find(trees, tree) != TBVH_NONE) continue;
        if (!tbvhi_map_all_trees(allocator, &tree->blases, trees) ||
            tbvhi_map_add(allocator, trees, tree, tree) == TBVH_NONE)
            return false;
    }
    return true;
}

/* Makes the list an owner of the tree, and returns its index there. */
static uint32_t tbvhi_add_blas(tbvhi_blas_list *blases, tbvh_bvh *tree) {
    tbvhi_atomic_add(&tree->owners, 1);
    tbvhi_atomic_add(&tree->holders, 1);
    blases->trees[blases->count] = tree;
    return blases->count++;
}

/* Makes `blases` a list of the trees in `used`. Those of `old` come first, in their old order, so that they can keep
 * their offsets in the buffer of a device. Returns each entry's index in the list, in an array that the caller releases
 * like the list, or NULL if memory ran out. */
static uint32_t *tbvhi_order_blases(const tbvh_allocator *allocator, const tbvhi_blas_list *old, const tbvhi_map *used,
                                    tbvhi_blas_list *blases) {
    uint32_t *indices =
        tbvhi_create_blas_list(allocator, used->count, blases) ? TBVHI_NEW(allocator, uint32_t, used->count) : NULL;
    if (!indices) return NULL;
    memset(indices, 0xff, used->count * sizeof *indices);
    for (uint32_t i = 0; i < old->count; i++) {
        const uint32_t found = tbvhi_map_find(used, old->trees[i]);
        if (found != TBVH_NONE) indices[found] = tbvhi_add_blas(blases, tbvhi_tree_in(used, found));
    }
    for (uint32_t i = 0; i < used->count; i++)
        if (indices[i] == TBVH_NONE) indices[i] = tbvhi_add_blas(blases, tbvhi_tree_in(used, i));
    return indices;
}

/* Makes the list for a scene's new instances, and sets `blas` in their slots. The caller releases the list, whatever
 * the status. */
static tbvh_status tbvhi_collect_blases(const tbvh_bvh *scene, const tbvh_instance *instances,
                                        tbvhi_instance_slot *slots, uint32_t count, tbvhi_blas_list *blases) {
    const tbvh_allocator *allocator = &scene->options.allocator;
    tbvhi_map used = {NULL, NULL, 0, 0};
    bool allocated = true;
    for (uint32_t i = 0; i < count && allocated; i++) {
        tbvh_bvh *tree = instances[i].bvh;
        slots[i].blas = tree ? tbvhi_map_add(allocator, &used, tree, tree) : TBVH_NONE;
        allocated = !tree || slots[i].blas != TBVH_NONE;
    }
    const tbvhi_blas_list *old = scene->options.editable ? tbvhi_device_list(scene) : &scene->blases;
    uint32_t *indices = allocated ? tbvhi_order_blases(allocator, old, &used, blases) : NULL;
    for (uint32_t i = 0; i < count && indices; i++)
        if (slots[i].blas != TBVH_NONE) slots[i].blas = indices[slots[i].blas];
    tbvhi_release(allocator, indices);
    tbvhi_release_map(allocator, &used);
    return indices ? TBVH_OK : TBVH_ERROR_MEMORY;
}

#endif
