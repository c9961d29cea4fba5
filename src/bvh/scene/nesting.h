/* ---- Scenes of scenes: their levels, and the numbers of their paths ----
 *
 * A scene's `most_levels` is above that of each scene in it, and does not change while another holds it. So no walk
 * passes TBVH_MAX_LEVELS, and no scene holds itself, whatever updates are still to come. */
#ifndef TBVHI_SCENE_NESTING_H
#define TBVHI_SCENE_NESTING_H

#include "../api.h"
#include "../../format.h"
#include "../base/scalar.h"
#include "../base/atomic.h"
#include "../tree/block.h"
#include "../tree/kind_instances.h"
#include "../tree/tree.h"

/* A kernel compares two paths as signed numbers. */
#define TBVHI_MAX_PATHS 0x7fffffffu

/* The `levels` of a header whose scene has these BLASes. */
static uint32_t tbvhi_levels_above(const tbvhi_blas_list *blases) {
    uint32_t inner = 0;
    for (uint32_t i = 0; i < blases->count; i++) inner = tbvhi_maxu(inner, blases->trees[i]->most_levels);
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

/* Called when a scene has a new block and a new list of BLASes. */
static void tbvhi_note_contents(tbvh_bvh *scene) {
    if (!tbvhi_atomic_get(&scene->holders)) scene->most_levels = tbvhi_levels(scene);
    scene->holds_shapes = scene->holds_splits = false;
    bool only_triangles = true;
    for (uint32_t i = 0; i < scene->blases.count; i++) {
        scene->holds_shapes |= tbvh_has_shapes(scene->blases.trees[i]);
        scene->holds_splits |= tbvhi_has_splits(scene->blases.trees[i]);
        only_triangles &= tbvhi_sees_only_triangles(scene->blases.trees[i], ~0u);
    }
    scene->mask_of_other_kinds = 0;
    for (uint32_t i = 0; i < scene->block.header->prim_count && !only_triangles; i++) {
        const tbvhi_instance_slot *slot = tbvhi_slot_of(scene, i);
        if (slot->mask && slot->blas != TBVH_NONE && !tbvhi_sees_only_triangles(tbvhi_blas_of(scene, slot), ~0u))
            scene->mask_of_other_kinds |= slot->mask;
    }
}

#endif
