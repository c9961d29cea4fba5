/* ---- A tree's statistics, its instances, and its bytes for a device ---- */
#ifndef TBVHI_SCENE_INSPECT_H
#define TBVHI_SCENE_INSPECT_H

#include "../api.h"
#include "../../traps.h"
#include "../tree/block.h"
#include "../tree/tree.h"
#include "../tree/kinds.h"
#include "../tree/kind_instances.h"
#include "../tree/pose.h"
#include "revision.h"
#include "slowdown.h"
#include "residents.h"

TBVH_API void tbvh_get_stats(const tbvh_bvh *bvh, tbvh_stats *stats) {
    const tbvhi_header *header = bvh->block.header;
    memset(stats, 0, sizeof *stats);
    stats->kind = bvh->kind;
    stats->layout = bvh->options.layout;
    stats->quality = bvh->options.quality;
    stats->isa = bvh->isa->name;
    stats->prims = header->prim_count;
    stats->left_out = header->left_out;
    stats->references = header->slot_count - 1;
    stats->nodes = header->node_count;
    stats->bytes = bvh->block.size;
    stats->depth = header->depth;
    stats->sah_cost = header->sah_cost;
    stats->built_sah_cost = header->built_sah_cost;
    stats->bounds = header->bounds;
    TBVHI_WITHOUT_TRAPS(stats->slowdown = tbvhi_slowdown(header));
    stats->without_area = header->without_area;
    stats->meshes = header->index_offset ? header->mesh_count : bvh->kind == TBVH_KIND_TRIANGLES;
    stats->levels = tbvhi_levels(bvh);
    stats->moves = header->key_frames != 0;
}

TBVH_API bool tbvh_get_instance(const tbvh_bvh *scene, size_t index, tbvh_instance *instance) {
    if (scene->kind != TBVH_KIND_INSTANCES || index >= scene->block.header->prim_count) return false;
    const tbvhi_instance_slot *slot = tbvhi_slot_of(scene, (uint32_t)index);
    instance->bvh = slot->blas == TBVH_NONE ? NULL : scene->blases.trees[slot->blas];
    memcpy(instance->transform, slot->transform, sizeof instance->transform);
    instance->mask = slot->given_mask;
    return true;
}

TBVH_API size_t tbvh_get_motion(const tbvh_bvh *scene, size_t index, float *transforms, size_t capacity) {
    if (scene->kind != TBVH_KIND_INSTANCES || index >= scene->block.header->prim_count) return 0;
    const tbvhi_instance_slot *slot = tbvhi_slot_of(scene, (uint32_t)index);
    const size_t count = slot->poses ? tbvhi_pose_count(slot) : 0;
    for (size_t i = 0; i < count && i < capacity; i++)
        TBVHI_WITHOUT_TRAPS(
            tbvhi_pose_transform(tbvhi_poses_of(scene) + tbvhi_first_pose(slot) + i, transforms + 12 * i));
    return count;
}

TBVH_API size_t tbvh_device_size(const tbvh_bvh *bvh) {
    if (bvh->options.layout == TBVH_LAYOUT_CPU) return 0;
    const tbvhi_blas_list *list = tbvhi_device_list(bvh);
    return tbvhi_kinds[bvh->kind].has_blases ? list->offsets[list->count] : bvh->block.size;
}

TBVH_API size_t tbvh_segment_count(const tbvh_bvh *bvh) {
    return bvh->options.layout == TBVH_LAYOUT_CPU ? 0 : (size_t)tbvhi_device_list(bvh)->count + 1;
}

TBVH_API bool tbvh_get_segment(const tbvh_bvh *bvh, size_t index, tbvh_segment *segment) {
    if (index >= tbvh_segment_count(bvh)) return false;
    const char *copies = bvh->residents.trees ? tbvhi_inner_copies(bvh) : NULL;
    if (bvh->residents.trees && !copies) return false;
    const tbvh_bvh *tree = index == 0 ? bvh : tbvhi_device_list(bvh)->trees[index - 1];
    segment->bytes = tree->block.header;
    segment->size = tree->block.size;
    segment->offset = index == 0 ? 0 : tbvhi_device_list(bvh)->offsets[index - 1];
    segment->revision = tbvhi_segment_revision(bvh, tree, segment->offset);
    const uint32_t *entries = copies && index > 0 ? tbvhi_inner_entries(&bvh->residents, index - 1) : NULL;
    if (entries) tbvhi_use_copy(copies, entries, segment);
    return true;
}

TBVH_API bool tbvh_has_shapes(const tbvh_bvh *bvh) {
    return tbvhi_kinds[bvh->kind].needs_callbacks || bvh->holds_shapes;
}

#endif
