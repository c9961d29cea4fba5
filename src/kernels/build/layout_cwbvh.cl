/* ---- Writing and reading CWBVH nodes, as src/bvh/tree/layout_cwbvh.h does. layout_pairs.cl lists the names. ----
 *
 *     quad 0   the grid's origin; its exponents and the mask of inner children
 *     quad 1   the first inner child, the first slot, and the meta bytes
 *     then     six rows of eight bytes: the low planes in x, y and z, and the high ones */
#ifndef TBVHI_BUILD_LAYOUT_CWBVH_CL
#define TBVHI_BUILD_LAYOUT_CWBVH_CL

#include "../../format.h"
#include "../../building.h"
#include "../constants.cl"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "bounds.cl"
#include "links.cl"

#if TBVH_LAYOUT == TBVH_LAYOUT_CWBVH

#define TBVHI_NODE_QUADS TBVHI_CWBVH_QUADS
#define TBVHI_MAX_LEAF TBVHI_CWBVH_MAX_LEAF
#define TBVHI_PRIM_COST TBVHI_CWBVH_PRIM_COST

#define TBVHI_INNER_MASK_SHIFT 24

TBVHI_INLINE uint tbvhi_inner_mask(const uint *links) {
    uint mask = 0;
    TBVHI_EACH_CHILD(child) mask |= (uint)!tbvhi_is_leaf(links[child]) << child;
    return mask;
}

TBVHI_INLINE void tbvhi_write_links(__global uint4 *node, const uint *links) {
    uint first_node = 0, first_slot = 0, metas[2] = {0, 0};
    TBVHI_EACH_CHILD(child) {
        const uint link = links[child];
        uint count = 1, position = TBVHI_CWBVH_INNER + child;
        if (link == TBVHI_NO_CHILD) continue;
        if (tbvhi_is_leaf(link)) {
            if (!first_slot) first_slot = tbvhi_leaf_first(link);
            count = tbvhi_leaf_count(link);
            position = tbvhi_leaf_first(link) - first_slot;
        } else if (!first_node) {
            first_node = link;
        }
        metas[child / 4] |= (((1u << count) - 1) << TBVHI_CWBVH_POSITION_BITS | position) << child % 4 * 8;
    }
    node[0] = (uint4)(0, 0, 0, tbvhi_inner_mask(links) << TBVHI_INNER_MASK_SHIFT);
    node[1] = (uint4)(first_node, first_slot, metas[0], metas[1]);
}

TBVHI_INLINE uint tbvhi_read_link(__global const uint4 *node, uint child) {
    const uint inner_mask = node[0].w >> TBVHI_INNER_MASK_SHIFT;
    const uint4 quad = node[1];
    if (inner_mask >> child & 1) return quad.x + popcount(inner_mask & ((1u << child) - 1));
    const uint meta = (child < 4 ? quad.z : quad.w) >> child % 4 * 8 & UCHAR_MAX;
    const uint count = popcount(meta >> TBVHI_CWBVH_POSITION_BITS), position = meta % (1u << TBVHI_CWBVH_POSITION_BITS);
    return count ? tbvhi_leaf_link(quad.y + position, count) : TBVHI_NO_CHILD;
}

/* The grid is measured in quarters, since that of a box which spans all the floats is wider than the largest. */
TBVHI_INLINE void tbvhi_write_boxes(__global uint4 *node, const uint *links, const tbvhi_bounds *boxes) {
    tbvhi_bounds whole = tbvhi_no_bounds();
    TBVHI_EACH_CHILD(child) whole = tbvhi_union(whole, boxes[child]);
    if (tbvhi_is_empty(whole)) whole.lo = whole.hi = 0.0f;
    const float3 rounding = tbvhi_reach(whole) * TBVHI_DEVICE_MARGIN;
    const float3 margin =
        (0.5f * tbvhi_half_size(whole) + rounding) * (4 * TBVHI_GRID_MARGIN_SHARE) + rounding + FLT_MIN;
    const float3 origin = fmax(whole.lo - (margin + 0.5f * rounding), -FLT_MAX);
    const float3 quarter_span = 0.5f * tbvhi_half_size(tbvhi_make_bounds(origin, whole.hi)) + 0.25f * margin;
    const float3 least_cell = fmax(quarter_span * (4 * (1.0f + TBVHI_PAD) / TBVHI_GRID_CELLS), FLT_MIN);
    const uint3 exponents = (as_uint3(least_cell) + (1u << TBVHI_MANTISSA_BITS) - 1) >> TBVHI_MANTISSA_BITS;
    const float3 per_cell = as_float3(as_uint(0x1p127f) - (exponents << TBVHI_MANTISSA_BITS));

    uint3 lows[2] = {(uint3)(0), (uint3)(0)}, highs[2] = {(uint3)(0), (uint3)(0)};
    TBVHI_EACH_CHILD(child) {
        const float3 down = (boxes[child].lo * per_cell - origin * per_cell) - margin * per_cell;
        const float3 up = (boxes[child].hi * per_cell - origin * per_cell) + margin * per_cell + 1.0f;
        lows[child / 4] |= convert_uint3(clamp(down, 0.0f, TBVHI_GRID_CELLS)) << child % 4 * 8;
        highs[child / 4] |= convert_uint3(clamp(up, 0.0f, TBVHI_GRID_CELLS)) << child % 4 * 8;
    }
    node[0] = (uint4)(as_uint3(origin), exponents.x | exponents.y << 8 | exponents.z << 16 |
                                            tbvhi_inner_mask(links) << TBVHI_INNER_MASK_SHIFT);
    node[2] = (uint4)(lows[0].x, lows[1].x, lows[0].y, lows[1].y);
    node[3] = (uint4)(lows[0].z, lows[1].z, highs[0].x, highs[1].x);
    node[4] = (uint4)(highs[0].y, highs[1].y, highs[0].z, highs[1].z);
}

TBVHI_INLINE tbvhi_bounds tbvhi_read_box(__global const uint4 *node, uint child) {
    const uint4 grid = node[0];
    const float3 cell = as_float3(((uint3)(grid.w) >> (uint3)(0, 8, 16) & UCHAR_MAX) << TBVHI_MANTISSA_BITS);
    __global const uchar *planes = (__global const uchar *)(node + 2) + child;
    const float3 lo = (float3)(planes[0], planes[8], planes[16]), hi = (float3)(planes[24], planes[32], planes[40]);
    return tbvhi_make_bounds(fma(lo, cell, as_float3(grid.xyz)), fma(hi, cell, as_float3(grid.xyz)));
}

#endif

#endif
