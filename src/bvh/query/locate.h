/* ---- From a hit's two numbers to its instances, its mesh and its primitive ---- */
#ifndef TBVHI_QUERY_LOCATE_H
#define TBVHI_QUERY_LOCATE_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../tree/block.h"
#include "../tree/kind_instances.h"
#include "../tree/meshes.h"
#include "../tree/tree.h"

/* The instances on a hit's path, the outermost first, and the tree that they lead to. */
typedef struct tbvhi_path {
    const tbvh_bvh *scenes[TBVH_MAX_LEVELS], *tree;
    const tbvhi_instance_slot *slots[TBVH_MAX_LEVELS];
    uint32_t levels;
} tbvhi_path;

/* The last instance whose paths start at or before this one. Inner scenes are often alike, so a division is tried
 * first. */
TBVHI_INLINE const tbvhi_instance_slot *tbvhi_instance_of_path(const tbvh_bvh *scene, uint32_t path) {
    const tbvhi_header *header = scene->block.header;
    uint32_t first = 0, count = header->prim_count;
    if (path >= (header->levels ? header->path_count : count)) return NULL;
    if (!header->levels) return tbvhi_slot_of(scene, path);
    const uint32_t guess = (uint32_t)((uint64_t)path * count / header->path_count);
    if (tbvhi_slot_of(scene, guess)->first_path <= path &&
        (guess + 1 == count || path < tbvhi_slot_of(scene, guess + 1)->first_path))
        return tbvhi_slot_of(scene, guess);
    for (; count > 1; count -= count / 2)
        first += tbvhi_slot_of(scene, first + count / 2)->first_path <= path ? count / 2 : 0;
    return tbvhi_slot_of(scene, first);
}

/* False if the hit names nothing. */
static bool tbvhi_follow_path(const tbvh_bvh *bvh, const tbvh_hit *hit, tbvhi_path *path) {
    uint32_t rest = hit->instance;
    for (path->levels = 0; bvh->kind == TBVH_KIND_INSTANCES; path->levels++) {
        const tbvhi_instance_slot *slot = tbvhi_instance_of_path(bvh, rest);
        if (!slot || !slot->mask) return false;
        TBVHI_ASSERT(path->levels < TBVH_MAX_LEVELS);
        path->scenes[path->levels] = bvh;
        path->slots[path->levels] = slot;
        rest -= slot->first_path;
        bvh = tbvhi_blas_of(bvh, slot);
    }
    path->tree = bvh;
    return rest == (path->levels ? 0 : TBVH_NONE) && hit->prim < bvh->block.header->prim_count;
}

static bool tbvhi_locate(const tbvh_bvh *bvh, const tbvh_hit *hit, tbvhi_path *path, tbvh_location *location) {
    const bool found = tbvhi_follow_path(bvh, hit, path);
    memset(location, 0xff, sizeof *location);
    location->levels = found ? path->levels : 0;
    if (!found) return false;
    for (uint32_t level = 0; level < path->levels; level++)
        location->path[level] = tbvhi_instance_number(path->slots[level]);
    const tbvhi_header *header = path->tree->block.header;
    location->mesh = tbvhi_find_mesh(tbvhi_mesh_table(header), header->mesh_count, hit->prim);
    location->prim = hit->prim - (header->mesh_count ? tbvhi_mesh_table(header)[location->mesh].first_prim : 0);
    return true;
}

TBVH_API bool tbvh_locate(const tbvh_bvh *bvh, const tbvh_hit *hit, tbvh_location *location) {
    tbvhi_path path;
    return tbvhi_locate(bvh, hit, &path, location);
}

#endif
