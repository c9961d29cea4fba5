/* ---- From a hit's two numbers to its instances, its mesh and its slot ---- */
#ifndef TBVHI_CORE_LOCATE_CL
#define TBVHI_CORE_LOCATE_CL

#include "../../format.h"
#include "../constants.cl"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "header.cl"

/* The way to a hit, in quads from the start of the buffer. trees[i] is the scene with the slot instances[i], and the
 * tree after the last scene holds the primitive. */
typedef struct tbvhi_trail {
    uint trees[TBVH_LEVELS + 1], instances[TBVH_LEVELS];
} tbvhi_trail;

/* Where a primitive's slot starts, in quads from its tree's header. The tree must have an index. */
TBVHI_INLINE uint tbvhi_find_slot(tbvhi_quads header, uint prim, uint slot_quads) {
    const uint4 links = tbvhi_load(header + (tbvhi_sections_of(header).index + prim / 4));
    const uint2 pair = (prim & 2u) != 0 ? links.zw : links.xy;
    const uint link = (prim & 1u) != 0 ? pair.y : pair.x;
    return tbvhi_load(header).z + ((link & ~TBVHI_LEAF) >> TBVHI_LEAF_COUNT_BITS) * slot_quads;
}

/* The last instance of a scene of scenes whose first path is not after `path`. */
TBVHI_INLINE uint tbvhi_find_instance(tbvhi_quads scene, uint count, uint path) {
    uint first = 0;
    while (count > 1) {
        const uint before = count / 2, slot = tbvhi_find_slot(scene, first + before, TBVHI_INSTANCE_QUADS);
        if (tbvhi_load(scene + (slot + TBVHI_INSTANCE_IDS_QUAD)).x <= path) first += before;
        count -= before;
    }
    return first;
}

TBVHI_INLINE void tbvhi_clear_location(tbvh_location *location) {
    location->mesh = location->prim = TBVH_NONE;
    location->levels = 0;
    for (int i = 0; i < TBVH_MAX_LEVELS; i++) location->path[i] = TBVH_NONE;
}

/* Fills in the location's path and the trail. False if the number names no path, or a scene lacks its index. */
TBVHI_INLINE bool tbvhi_follow_path(tbvhi_quads bvh, uint path, tbvh_location *location, tbvhi_trail *trail) {
    uint tree = 0;
    trail->trees[0] = 0;
    for (uint depth = 0;; depth++) {
        const uint4 first = tbvhi_load(bvh + tree);
        if (!tbvhi_can_read(first.x)) return false;
        if (first.y != TBVHI_KIND_INSTANCES) return path == (depth == 0 ? TBVH_NONE : 0u);
        const tbvhi_sections sections = tbvhi_sections_of(bvh + tree);
        const bool has_scenes = (first.x & TBVHI_HAS_SCENES) != 0;
        if (depth == TBVHI_LEVELS || sections.index == 0) return false;
        if (path >= (has_scenes ? sections.paths : sections.prim_count)) return false;
        uint own = path;
        if (has_scenes) own = tbvhi_find_instance(bvh + tree, sections.prim_count, path);
        const uint slot = tree + tbvhi_find_slot(bvh + tree, own, TBVHI_INSTANCE_QUADS);
        const uint4 ids = tbvhi_load(bvh + (slot + TBVHI_INSTANCE_IDS_QUAD));
        if (ids.y == 0) return false; /* It is hidden. */
        path -= ids.x;
        tree = ids.z;
        location->path[depth] = own;
        location->levels = depth + 1;
        trail->instances[depth] = slot;
        trail->trees[depth + 1] = tree;
    }
    return false;
}

TBVHI_INLINE bool tbvhi_locate(tbvhi_quads bvh, const tbvh_hit *hit, tbvh_location *location, tbvhi_trail *trail) {
    tbvhi_clear_location(location);
    if (tbvhi_follow_path(bvh, hit->instance, location, trail)) {
        const tbvhi_quads header = bvh + trail->trees[location->levels];
        const tbvhi_sections sections = tbvhi_sections_of(header);
        location->mesh = tbvhi_find_mesh(header + sections.meshes, sections.mesh_count, hit->prim);
        location->prim = hit->prim;
        if (sections.mesh_count != 0) location->prim -= tbvhi_load(header + (sections.meshes + location->mesh)).x;
        if (hit->prim < sections.prim_count) return true;
    }
    tbvhi_clear_location(location);
    return false;
}

#endif
