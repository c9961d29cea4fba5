/* ---- How far from 0 a ray may start and still take the ordinary box test ----
 *
 * That test blurs each box by a few roundings of the ray's origin and of its distance. The blur costs little while it
 * is small beside the tree's typical box. Beyond the limit, rays take the test of trace/anchor.h. The limit changes no
 * result. */
#ifndef TBVHI_SCENE_NEAR_LIMIT_H
#define TBVHI_SCENE_NEAR_LIMIT_H

#include "../api.h"
#include "../../format.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../tree/node.h"
#include "../tree/tree.h"

#define TBVHI_SAMPLED_NODES 16u

/* The limit, in typical boxes. */
#define TBVHI_NEAR_BOXES 131072.0f

/* An origin beyond this could overflow when multiplied by TBVHI_LARGEST_SCALE. */
#define TBVHI_LARGEST_NEAR_LIMIT 1e13f

/* About the geometric mean of the boxes' longest sides, since the bits of a float grow about as its logarithm. Most
 * nodes are near the leaves, so a few that are evenly spaced will do. */
static float tbvhi_typical_box(const tbvh_bvh *bvh) {
    const uint32_t nodes = bvh->block.header->node_count, step = tbvhi_div_up(nodes, TBVHI_SAMPLED_NODES);
    uint64_t bits = 0;
    uint32_t boxes = 0;
    for (uint32_t index = step / 2; index < nodes; index += step) {
        tbvhi_node buffer;
        const tbvhi_node *node = tbvhi_read_node(bvh, index, &buffer);
        for (unsigned child = 0; child < bvh->layout->width; child++) {
            const float side = tbvhi_f4_lane(tbvhi_f4_largest(tbvhi_bounds_size(tbvhi_child_bounds(node, child))), 0);
            if (node->links[child] == TBVHI_NO_CHILD || !(side > 0.0f)) continue;
            bits += tbvhi_bits(side);
            boxes++;
        }
    }
    return boxes ? tbvhi_float((uint32_t)(bits / boxes)) : FLT_MAX;
}

/* If the whole tree lies beyond the limit, no ray is near both it and 0, and the limit is 0. So it is for a moving tree
 * whose planes could overflow before they are blended. */
static float tbvhi_near_limit(const tbvh_bvh *bvh) {
    if (bvh->block.header->key_frames && !(bvh->block.header->magnitude < TBVHI_LARGEST_NEAR_LIMIT)) return 0.0f;
    const float limit = tbvhi_minf(tbvhi_typical_box(bvh) * TBVHI_NEAR_BOXES, TBVHI_LARGEST_NEAR_LIMIT);
    const tbvhi_bounds near_zero = tbvhi_bounds_make(tbvhi_f4_splat(-limit), tbvhi_f4_splat(limit));
    const tbvhi_bounds bounds = tbvhi_bounds_from_box(&bvh->block.header->bounds);
    return tbvhi_bounds_is_empty(tbvhi_bounds_intersection(bounds, near_zero)) ? 0.0f : limit;
}

#endif
