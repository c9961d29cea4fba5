/* ---- The trees of a scene of scenes in a device's buffer ----
 *
 * On a device, an instance names its tree by an offset that only the outermost scene can give. So that scene lists all
 * the distinct trees below it, its residents. An inner scene is there as its `top_level`: a tree that has just its
 * block, and so outlives its updates. Copies of those blocks with the right offsets are made when a segment is first
 * asked for, so that a scene which is only ever an inner one does not pay for them. */
#ifndef TBVHI_SCENE_RESIDENTS_H
#define TBVHI_SCENE_RESIDENTS_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/atomic.h"
#include "../base/map.h"
#include "../base/memory.h"
#include "../tree/block.h"
#include "../tree/kind_instances.h"
#include "../tree/tree.h"
#include "blases.h"
#include "handle.h"
#include "placement.h"

/* `inner_offsets` has an entry for each resident, which is 0 unless that is a top level. Then it is the index of this
 * many more, and after them the offset of each of its BLASes in quads. */
#define TBVHI_INNER_BLAS_COUNT 0u
#define TBVHI_INNER_COPY_START 1u /* in `copies`, in quads */
#define TBVHI_INNER_FIELDS 2u

/* Gives the tree that will own a new block of the scene, or NULL in the CPU layout, which needs none. */
static tbvh_status tbvhi_create_top_level(const tbvh_bvh *scene, tbvh_bvh **out) {
    const bool on_device = scene->options.layout != TBVH_LAYOUT_CPU;
    *out = on_device ? tbvhi_create(&scene->options, TBVH_KIND_INSTANCES) : NULL;
    return on_device && !*out ? TBVH_ERROR_MEMORY : TBVH_OK;
}

TBVHI_INLINE tbvh_bvh *tbvhi_resident_of(tbvh_bvh *tree) { return tree->top_level ? tree->top_level : tree; }

/* `trees` maps all the trees below a scene. `residents` maps their residents in the same order, and `indices` gives the
 * positions of those in the list. */
typedef struct tbvhi_directory {
    tbvhi_map trees, residents;
    uint32_t *indices;
} tbvhi_directory;

static size_t tbvhi_resident_offset(const tbvhi_directory *directory, const tbvhi_blas_list *residents,
                                    const tbvh_bvh *tree) {
    return residents->offsets[directory->indices[tbvhi_map_find(&directory->trees, tree)]];
}

/* Makes the list, whose trees have no offsets yet. */
static bool tbvhi_list_residents(const tbvh_allocator *allocator, const tbvhi_blas_list *old,
                                 const tbvhi_blas_list *blases, tbvhi_directory *directory,
                                 tbvhi_blas_list *residents) {
    bool allocated = tbvhi_map_all_trees(allocator, blases, &directory->trees);
    for (uint32_t i = 0; i < directory->trees.count && allocated; i++) {
        tbvh_bvh *resident = tbvhi_resident_of(tbvhi_tree_in(&directory->trees, i));
        allocated = tbvhi_map_add(allocator, &directory->residents, resident, resident) != TBVH_NONE;
    }
    if (allocated) directory->indices = tbvhi_order_blases(allocator, old, &directory->residents, residents);
    return directory->indices != NULL;
}

static tbvh_status tbvhi_note_inner_offsets(const tbvh_allocator *allocator, const tbvhi_directory *directory,
                                            tbvhi_blas_list *residents) {
    size_t length = residents->count;
    for (uint32_t i = 0; i < residents->count; i++)
        length += TBVHI_INNER_FIELDS + tbvhi_tree_in(&directory->trees, i)->blases.count;
    uint32_t *entries = residents->inner_offsets = TBVHI_NEW(allocator, uint32_t, length);
    if (!entries) return TBVH_ERROR_MEMORY;
    uint32_t next = residents->count, copied = 0;
    for (uint32_t i = 0; i < residents->count; i++) {
        const tbvh_bvh *tree = tbvhi_tree_in(&directory->trees, i);
        entries[directory->indices[i]] = tree->top_level ? next : 0;
        if (!tree->top_level) continue;
        entries[next + TBVHI_INNER_BLAS_COUNT] = tree->blases.count;
        entries[next + TBVHI_INNER_COPY_START] = copied;
        next += TBVHI_INNER_FIELDS;
        copied += (uint32_t)(tree->block.size / TBVHI_QUAD_BYTES);
        for (uint32_t blas = 0; blas < tree->blases.count; blas++)
            entries[next++] =
                (uint32_t)(tbvhi_resident_offset(directory, residents, tree->blases.trees[blas]) / TBVHI_QUAD_BYTES);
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
    const tbvhi_blas_list none = {NULL, NULL, NULL, 0, 0, NULL, NULL};
    if (!options->editable) old = &none; /* Its order then follows from the instances alone. */
    tbvhi_directory directory = {{NULL, NULL, 0, 0}, {NULL, NULL, 0, 0}, NULL};
    tbvh_status status = tbvhi_list_residents(allocator, old, blases, &directory, residents)
                             ? tbvhi_pack_and_place(options, old, top, residents)
                             : TBVH_ERROR_MEMORY;
    if (status == TBVH_OK) status = tbvhi_note_inner_offsets(allocator, &directory, residents);
    for (uint32_t i = 0; i < blases->count && status == TBVH_OK; i++)
        blases->offsets[i] = tbvhi_resident_offset(&directory, residents, blases->trees[i]);
    tbvhi_release(allocator, directory.indices);
    tbvhi_release_map(allocator, &directory.trees);
    tbvhi_release_map(allocator, &directory.residents);
    return status;
}

/* The entries of a resident that is a top level, or NULL for any other tree of any list. */
TBVHI_INLINE const uint32_t *tbvhi_inner_entries(const tbvhi_blas_list *list, size_t index) {
    return list->inner_offsets && list->inner_offsets[index] ? list->inner_offsets + list->inner_offsets[index] : NULL;
}

static void tbvhi_copy_top_level(const tbvh_bvh *top_level, const uint32_t *entries, char *copies) {
    const tbvhi_header *header = top_level->block.header;
    char *copy = copies + (size_t)entries[TBVHI_INNER_COPY_START] * TBVHI_QUAD_BYTES;
    memcpy(copy, header, top_level->block.size);
    tbvhi_instance_slot *slots = (tbvhi_instance_slot *)(void *)(copy + (size_t)header->slot_offset * TBVHI_QUAD_BYTES);
    for (uint32_t i = 1; i < header->slot_count; i++)
        if (slots[i].blas != TBVH_NONE) slots[i].offset = entries[TBVHI_INNER_FIELDS + slots[i].blas];
}

/* The copies of a scene that has residents, or NULL if memory ran out. Threads that ask at once may each make them, and
 * all but one drop theirs. */
static const char *tbvhi_inner_copies(const tbvh_bvh *scene) {
    const tbvhi_blas_list *residents = &scene->residents;
    void **shared = (void **)&residents->copies;
    if (!tbvhi_published(shared)) {
        size_t size = 0;
        for (uint32_t i = 0; i < residents->count; i++)
            size += tbvhi_inner_entries(residents, i) ? residents->trees[i]->block.size : 0;
        char *copies = tbvhi_allocate_lasting(&scene->options.allocator, size);
        for (uint32_t i = 0; i < residents->count && copies; i++)
            if (tbvhi_inner_entries(residents, i))
                tbvhi_copy_top_level(residents->trees[i], tbvhi_inner_entries(residents, i), copies);
        if (!tbvhi_publish(shared, copies)) tbvhi_release(&scene->options.allocator, copies);
    }
    return (const char *)tbvhi_published(shared);
}

/* Turns the segment of an inner top level into that of its copy, whose revision also follows the offsets in it. */
static void tbvhi_use_copy(const char *copies, const uint32_t *entries, tbvh_segment *segment) {
    segment->bytes = copies + (size_t)entries[TBVHI_INNER_COPY_START] * TBVHI_QUAD_BYTES;
    for (uint32_t i = 0; i < entries[TBVHI_INNER_BLAS_COUNT]; i++)
        segment->revision = tbvhi_stir(segment->revision, entries[TBVHI_INNER_FIELDS + i]);
}

#endif
