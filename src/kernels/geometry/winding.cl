/* ---- Winding numbers: a walk without a stack, which passes over the records below each far multipole ---- */
#ifndef TBVHI_GEOMETRY_WINDING_CL
#define TBVHI_GEOMETRY_WINDING_CL

#include "../../format.h"
#include "../../winding_format.h"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../core/vectors.cl"
#include "closed.cl"
#include "solid_angles.cl"
#include "viewpoint.cl"

TBVHI_INLINE bool tbvhi_sees_whole(uint mask, uint any_mask, uint every_mask) {
    return (mask & every_mask) != 0 || (any_mask & ~mask) == 0;
}

/* Adds up one tree's records from *at on. If it comes to an instance that must be entered, it returns true with *at on
 * the instance's placement. */
TBVHI_INLINE bool tbvhi_wind_records(tbvhi_quads data, uint *at, uint end, const tbvhi_viewpoint *view, float accuracy,
                                     uint mask, float *sum) {
    while (*at < end) {
        uint members = 0;
        while (*at < end && members == 0) {
            const uint4 links = tbvhi_load(data + *at + TBVHI_RECORD_LINKS);
            const bool is_done = (mask & links.z) == 0 || (tbvhi_sees_whole(mask, links.z, links.w) &&
                                                           tbvhi_add_if_far(view, data + *at, accuracy, sum));
            *at = is_done ? links.x : *at + TBVHI_RECORD_QUADS;
            members = is_done ? 0 : links.y;
        }
        if (TBVH_INSTANCES && members == TBVHI_ONE_INSTANCE) {
            if ((mask & tbvhi_load(data + *at).y) != 0) return true;
            *at += TBVHI_PLACEMENT_QUADS;
            continue;
        }
        for (; members > 0; members--, *at += TBVHI_TRIANGLE_QUADS)
            if ((mask & tbvhi_load_w(data + *at)) != 0) *sum += tbvhi_share_of_triangle(view, data + *at);
    }
    return false;
}

/* Of the levels above the present tree, it keeps only the instances, and follows them from the world at each change. */
TBVHI_INLINE float tbvhi_winding_number(tbvhi_quads data, float3 point, float accuracy, uint mask) {
    const uint4 header = tbvhi_load(data);
    if (header.x != TBVHI_WINDING_FORMAT || header.z > TBVHI_LEVELS || !tbvhi_is_finite(point)) return NAN;
    uint path[TBVHI_LEVELS + 1], at = header.y + 1;
    int level = 0;
    float sum = 0.0f;
    for (;;) {
        tbvhi_viewpoint view = tbvhi_view_from(point);
        for (int i = 0; TBVH_INSTANCES && i < level; i++) tbvhi_view_through(&view, data + path[i]);
        const uint4 tree = tbvhi_load(data + (level > 0 ? tbvhi_load(data + path[level - 1]).x : header.y));
        if (tree.y != 0 && tbvhi_sees_whole(mask, tree.z, tree.w)) {
            sum += (float)tbvhi_count_turns(data, at, tree.x, &view);
        } else if (tbvhi_wind_records(data, &at, tree.x, &view, accuracy, mask, &sum)) {
            path[level++] = at;
            at = tbvhi_load(data + at).x + 1;
            continue;
        }
        if (level == 0) return sum;
        at = path[--level] + TBVHI_PLACEMENT_QUADS;
    }
}

#endif
