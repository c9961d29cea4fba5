/* ---- A tree's header, and its table of meshes. docs/formats.md describes their bytes. ---- */
#ifndef TBVHI_CORE_HEADER_CL
#define TBVHI_CORE_HEADER_CL

#include "../../format.h"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"

/* Whether the program was built for the layout and the features in a header's first word. */
TBVHI_INLINE bool tbvhi_can_read(uint first_word) { return (first_word & ~TBVHI_FEATURES) == TBVH_LAYOUT; }

typedef struct tbvhi_sections {
    uint key_frames;          /* 0 without motion */
    uint data, meshes, index; /* in quads from the header, or 0 for one that is absent */
    uint paths;               /* 0 except in a scene of scenes */
    uint mesh_count, prim_count;
} tbvhi_sections;

/* A compiler drops the loads of the fields that are not read. */
TBVHI_INLINE tbvhi_sections tbvhi_sections_of(tbvhi_quads header) {
    const uint4 starts = tbvhi_load(header + TBVHI_HEADER_SECTIONS_QUAD);
    const uint4 counts = tbvhi_load(header + TBVHI_HEADER_COUNTS_QUAD);
    const uint prim_count = tbvhi_load_w(header + TBVHI_HEADER_TAG_QUAD);
    const tbvhi_sections sections = {starts.x, starts.y, starts.z, starts.w, counts.w, counts.z, prim_count};
    return sections;
}

/* The last mesh that starts at or before the primitive, which passes over empty ones. A mesh is a quad that begins with
 * its first primitive and its mask. */
TBVHI_INLINE uint tbvhi_find_mesh(tbvhi_quads meshes, uint count, uint prim) {
    uint first = 0;
    while (count > 1) {
        const uint before = count / 2;
        if (tbvhi_load(meshes + (first + before)).x <= prim) first += before;
        count -= before;
    }
    return first;
}

/* Whether the query's mask shares a bit with that of the primitive's mesh. No mesh has a mask of 0. */
TBVHI_INLINE bool tbvhi_sees_mesh(tbvhi_quads header, const tbvh_query *query, uint prim) {
    if (!TBVH_MESH_MASKS || query->mask == 0) return true;
    if ((tbvhi_load(header).x & TBVHI_HAS_MASKS) == 0) return true;
    const tbvhi_sections sections = tbvhi_sections_of(header);
    const tbvhi_quads meshes = header + sections.meshes;
    return (tbvhi_load(meshes + tbvhi_find_mesh(meshes, sections.mesh_count, prim)).y & query->mask) != 0;
}

#endif
