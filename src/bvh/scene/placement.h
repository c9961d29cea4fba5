/* ---- Where the BLASes of an editable scene lie in a device's buffer ----
 *
 *     | top level | spare | tree 0 | hole | tree 3 | tree 1 | hole ... |
 *     0                   top_room                                     offsets[count]
 *
 * A tree stays where it is, unless the top level's room grows over it. The others go into the first hole that holds
 * them. Holes are not stored: they are whatever the trees that stay leave free. */
#ifndef TBVHI_SCENE_PLACEMENT_H
#define TBVHI_SCENE_PLACEMENT_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/keys.h"
#include "../base/memory.h"
#include "../base/sort.h"
#include "../tree/block.h"
#include "../tree/tree.h"
#include "blases.h"

/* The top level's room and the buffer grow by at least one part in this many. */
#define TBVHI_GROWTH_SHARE 2u

/* The top level gets room for this many instances besides, so that a small one seldom grows. */
#define TBVHI_SPARE_INSTANCES 64u

/* No BLAS has this offset, as the top level is there. */
#define TBVHI_UNPLACED 0u

/* The holes in order of their starts. `longest` is a binary heap in shape: entry `leaves + i` is the length of hole i,
 * and entry k below `leaves` is the larger of entries 2k and 2k + 1. So a search from entry 1 finds the first hole of
 * any length in a logarithmic time. */
typedef struct tbvhi_holes {
    uint64_t *starts, *longest;
    size_t leaves; /* a power of two */
} tbvhi_holes;

static void tbvhi_set_hole(tbvhi_holes *holes, size_t hole, uint64_t start, uint64_t length) {
    holes->starts[hole] = start;
    size_t entry = holes->leaves + hole;
    for (holes->longest[entry] = length; entry > 1; entry /= 2) {
        const uint64_t own = holes->longest[entry], sibling = holes->longest[entry ^ 1];
        holes->longest[entry / 2] = own > sibling ? own : sibling;
    }
}

/* There is a hole before each tree that has an offset, and one without end after them all. `keys` has room for one key
 * a tree. */
static void tbvhi_find_holes(const tbvhi_blas_list *blases, uint64_t *keys, tbvhi_holes *holes) {
    uint32_t placed = 0;
    for (uint32_t i = 0; i < blases->count; i++)
        if (blases->offsets[i] != TBVHI_UNPLACED)
            keys[placed++] = tbvhi_long_key((uint32_t)(blases->offsets[i] / TBVHI_QUAD_BYTES), i);
    tbvhi_sort_long_keys(keys, placed);
    memset(holes->longest, 0, 2 * holes->leaves * sizeof *holes->longest);
    uint64_t start = blases->top_room;
    for (uint32_t hole = 0; hole < placed; hole++) {
        const uint32_t i = tbvhi_long_key_index(keys[hole]);
        tbvhi_set_hole(holes, hole, start, blases->offsets[i] - start);
        start = blases->offsets[i] + blases->trees[i]->block.size;
    }
    tbvhi_set_hole(holes, placed, start, UINT64_MAX - start);
}

/* Takes `size` bytes from the start of the first hole that has them, and returns their offset. */
static uint64_t tbvhi_take_from_holes(tbvhi_holes *holes, uint64_t size) {
    size_t entry = 1;
    while (entry < holes->leaves) entry = 2 * entry + (holes->longest[2 * entry] < size);
    const uint64_t start = holes->starts[entry - holes->leaves];
    tbvhi_set_hole(holes, entry - holes->leaves, start + size, holes->longest[entry] - size);
    return start;
}

/* Gives an offset to each tree that has none. */
static tbvh_status tbvhi_fill_holes(const tbvh_allocator *allocator, tbvhi_blas_list *blases) {
    tbvhi_holes holes = {NULL, NULL, (size_t)2 << tbvhi_highest_bit(blases->count | 1u)};
    holes.starts = TBVHI_NEW(allocator, uint64_t, holes.leaves);
    holes.longest = TBVHI_NEW(allocator, uint64_t, 2 * holes.leaves);
    uint64_t *keys = TBVHI_NEW(allocator, uint64_t, blases->count);
    tbvh_status status = holes.starts && holes.longest && keys ? TBVH_OK : TBVH_ERROR_MEMORY;
    if (status == TBVH_OK) tbvhi_find_holes(blases, keys, &holes);
    for (uint32_t i = 0; i < blases->count && status == TBVH_OK; i++) {
        if (blases->offsets[i] != TBVHI_UNPLACED) continue;
        const uint64_t size = blases->trees[i]->block.size, offset = tbvhi_take_from_holes(&holes, size);
        if (!tbvhi_is_addressable(offset + size)) status = TBVH_ERROR_TOO_LARGE;
        blases->offsets[i] = (size_t)offset;
    }
    tbvhi_release(allocator, holes.starts);
    tbvhi_release(allocator, holes.longest);
    tbvhi_release(allocator, keys);
    return status;
}

/* The new size of something that has `size` bytes. It becomes `ample` if it must grow and that can be addressed. */
static size_t tbvhi_grown(size_t size, uint64_t needed, uint64_t ample) {
    if (needed <= size) return size;
    return (size_t)(ample > needed && tbvhi_is_addressable(ample) ? ample : needed);
}

/* Leaves their old offsets to the trees that can stay, and returns how many those are. The trees that were in the old
 * list come first in the new one, in the same order. */
static uint32_t tbvhi_keep_offsets(const tbvhi_blas_list *old, tbvhi_blas_list *blases) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < blases->count; i++) blases->offsets[i] = TBVHI_UNPLACED;
    for (uint32_t i = 0, next = 0; i < old->count && next < blases->count; i++) {
        if (old->trees[i] != blases->trees[next]) continue;
        if (old->offsets[i] >= blases->top_room) {
            blases->offsets[next] = old->offsets[i];
            kept++;
        }
        next++;
    }
    return kept;
}

/* Moves the trees of a list that has been packed, if its scene is editable. `old` is the list that it replaces, which
 * is all zeros in a new scene. */
static tbvh_status tbvhi_place_blases(const tbvh_options *options, const tbvhi_blas_list *old, const tbvhi_header *top,
                                      tbvhi_blas_list *blases) {
    if (!options->editable || options->layout == TBVH_LAYOUT_CPU) return TBVH_OK;
    const uint32_t instance_count = top->prim_count;
    const uint32_t ample_count = instance_count + instance_count / TBVHI_GROWTH_SHARE + TBVHI_SPARE_INSTANCES;
    blases->top_room =
        tbvhi_grown(old->top_room, tbvhi_top_level_room(*top, instance_count), tbvhi_top_level_room(*top, ample_count));
    if (tbvhi_keep_offsets(old, blases) < blases->count) {
        const tbvh_status status = tbvhi_fill_holes(&options->allocator, blases);
        if (status != TBVH_OK) return status;
    }
    size_t end = blases->top_room;
    for (uint32_t i = 0; i < blases->count; i++) {
        const size_t tree_end = blases->offsets[i] + blases->trees[i]->block.size;
        end = tree_end > end ? tree_end : end;
    }
    const size_t size = old->offsets ? old->offsets[old->count] : 0;
    blases->offsets[blases->count] =
        tbvhi_grown(size, end, tbvhi_align_section((uint64_t)size + size / TBVHI_GROWTH_SHARE));
    return TBVH_OK;
}

#endif
