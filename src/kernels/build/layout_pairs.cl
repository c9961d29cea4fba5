/* ---- Writing and reading the nodes of BVH2 and BVH4, as src/bvh/tree/layout_pairs.h does ----
 *
 * The builder knows a layout through these names alone. Each array has TBVHI_WIDTH children.
 *
 *     TBVHI_NODE_QUADS, TBVHI_MAX_LEAF     the size of a node, and the most triangles in a leaf
 *     TBVHI_PRIM_COST                      what testing a primitive costs, in visits to a node
 *     tbvhi_write_links, tbvhi_read_link   a node's structure
 *     tbvhi_write_boxes, tbvhi_read_box    its boxes, which may come out larger than they went in */
#ifndef TBVHI_BUILD_LAYOUT_PAIRS_CL
#define TBVHI_BUILD_LAYOUT_PAIRS_CL

#include "../../format.h"
#include "../../building.h"
#include "../constants.cl"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "bounds.cl"
#include "links.cl"

#if TBVH_LAYOUT == TBVH_LAYOUT_BVH2 || TBVH_LAYOUT == TBVH_LAYOUT_BVH4

#define TBVHI_NODE_QUADS (TBVHI_WIDTH / 2 * TBVHI_PAIR_QUADS)
#define TBVHI_MAX_LEAF (1u << TBVHI_LEAF_COUNT_BITS)
#define TBVHI_PRIM_COST (TBVH_LAYOUT == TBVH_LAYOUT_BVH2 ? TBVHI_BVH2_PRIM_COST : TBVHI_BVH4_PRIM_COST)

/* The quad with a child's centre and link. */
TBVHI_INLINE uint tbvhi_child_quad(uint child) { return child / 2 * TBVHI_PAIR_QUADS + child % 2; }

TBVHI_INLINE void tbvhi_write_links(__global uint4 *node, const uint *links) {
    TBVHI_EACH_CHILD(child) node[tbvhi_child_quad(child)] = (uint4)(0, 0, 0, links[child]);
}

TBVHI_INLINE uint tbvhi_read_link(__global const uint4 *node, uint child) { return node[tbvhi_child_quad(child)].w; }

/* The top 16 bits of half sizes that hold the box around its centre, if they have `low_bits` below them. The least
 * normal float makes up for a difference that was flushed to zero. */
TBVHI_INLINE uint3 tbvhi_round_half_sizes(tbvhi_bounds box, uint3 low_bits) {
    if (tbvhi_is_empty(box)) return (uint3)(TBVHI_EMPTY_HALF_SIZE);
    const float3 center = tbvhi_center(box), half_size = fmax(box.hi - center, center - box.lo);
    const float3 widened = (half_size + tbvhi_reach(box) * TBVHI_DEVICE_MARGIN + FLT_MIN) * (1.0f + TBVHI_PAD);
    const uint round_up = (1u << TBVHI_HALF_SIZE_BITS) - 1;
    return min((as_uint3(widened) + round_up - low_bits) >> TBVHI_HALF_SIZE_BITS, (uint3)(TBVHI_LARGEST_HALF_SIZE));
}

TBVHI_INLINE void tbvhi_write_boxes(__global uint4 *node, const uint *links, const tbvhi_bounds *boxes) {
#pragma unroll
    for (uint first = 0; first < TBVHI_WIDTH; first += 2, node += TBVHI_PAIR_QUADS) {
        const uint3 low = tbvhi_round_half_sizes(boxes[first], (uint3)(0));
        node[0] = (uint4)(as_uint3(tbvhi_center(boxes[first])), links[first]);
        node[1] = (uint4)(as_uint3(tbvhi_center(boxes[first + 1])), links[first + 1]);
        node[2] = (uint4)(tbvhi_round_half_sizes(boxes[first + 1], low) << TBVHI_HALF_SIZE_BITS | low, 0);
    }
}

TBVHI_INLINE tbvhi_bounds tbvhi_read_box(__global const uint4 *node, uint child) {
    const float3 center = as_float3(node[tbvhi_child_quad(child)].xyz);
    const uint3 words = node[child / 2 * TBVHI_PAIR_QUADS + 2].xyz;
    const float3 half_size = as_float3(child % 2 ? words : words << TBVHI_HALF_SIZE_BITS);
    return tbvhi_make_bounds(center - half_size, center + half_size);
}

#endif

#endif
