/* ---- Links, and the node that every layout is encoded from and decoded to ---- */
#ifndef TBVHI_TREE_NODE_H
#define TBVHI_TREE_NODE_H

#include "../../format.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/simd4.h"
#include "../base/bounds.h"

#define TBVHI_MAX_WIDTH (1u << TBVHI_CHILD_BITS)
#define TBVHI_ALL_CHILDREN ((1u << TBVHI_MAX_WIDTH) - 1)
#define TBVHI_MAX_LEAF (1u << TBVHI_LEAF_COUNT_BITS)

/* A link has 28 bits for a slot. The last few slots are left out, so that no leaf has the link TBVHI_DONE. */
#define TBVHI_MAX_SLOTS 0x0ffffff0u

/* src/format.h draws a leaf's link. */
TBVHI_INLINE bool tbvhi_is_leaf(uint32_t link) { return link >= TBVHI_LEAF; }
TBVHI_INLINE uint32_t tbvhi_leaf_first(uint32_t link) { return (link & ~TBVHI_LEAF) >> TBVHI_LEAF_COUNT_BITS; }
TBVHI_INLINE uint32_t tbvhi_leaf_count(uint32_t link) { return (link & TBVHI_LEAF_COUNT_MASK) + 1; }

TBVHI_INLINE uint32_t tbvhi_leaf_link(uint32_t first, uint32_t count) {
    TBVHI_ASSERT(count >= 1 && count <= TBVHI_MAX_LEAF && first + count <= TBVHI_MAX_SLOTS);
    return TBVHI_LEAF | first << TBVHI_LEAF_COUNT_BITS | (count - 1);
}

/* TBVH_LAYOUT_CPU stores this node as it is. Each row has one plane of all the children: low x, high x, low y, high y,
 * low z and high z. An unused child has an empty box and the link TBVHI_NO_CHILD. */
typedef struct tbvhi_node {
    float planes[6][TBVHI_MAX_WIDTH];
    uint32_t links[TBVHI_MAX_WIDTH];
} tbvhi_node;

TBVHI_STATIC_ASSERT(node_size, sizeof(tbvhi_node) == 224);

TBVHI_INLINE tbvhi_bounds tbvhi_child_bounds(const tbvhi_node *node, unsigned child) {
    return tbvhi_bounds_make(
        tbvhi_f4_set(node->planes[0][child], node->planes[2][child], node->planes[4][child], 0.0f),
        tbvhi_f4_set(node->planes[1][child], node->planes[3][child], node->planes[5][child], 0.0f));
}

/* The spans on each axis of four children, from `first` on. */
TBVHI_INLINE void tbvhi_child_spans(const tbvhi_node *node, unsigned first, tbvhi_bounds spans[3]) {
    TBVHI_UNROLL
    for (size_t axis = 0; axis < 3; axis++)
        spans[axis] = tbvhi_bounds_make(tbvhi_f4_load(&node->planes[2 * axis][first]),
                                        tbvhi_f4_load(&node->planes[2 * axis + 1][first]));
}

/* Takes four boxes, for the children from `first` on. */
TBVHI_INLINE void tbvhi_set_child_bounds(tbvhi_node *node, unsigned first, const tbvhi_bounds *boxes) {
    tbvhi_f4 lo[4] = {boxes[0].lo, boxes[1].lo, boxes[2].lo, boxes[3].lo};
    tbvhi_f4 hi[4] = {boxes[0].hi, boxes[1].hi, boxes[2].hi, boxes[3].hi};
    tbvhi_f4_transpose(lo);
    tbvhi_f4_transpose(hi);
    tbvhi_f4_store(&node->planes[0][first], lo[0]);
    tbvhi_f4_store(&node->planes[1][first], hi[0]);
    tbvhi_f4_store(&node->planes[2][first], lo[1]);
    tbvhi_f4_store(&node->planes[3][first], hi[1]);
    tbvhi_f4_store(&node->planes[4][first], lo[2]);
    tbvhi_f4_store(&node->planes[5][first], hi[2]);
}

static void tbvhi_clear_node(tbvhi_node *node) {
    for (size_t row = 0; row < 6; row++) {
        const tbvhi_f4 plane = tbvhi_f4_splat(row & 1u ? -FLT_MAX : FLT_MAX);
        tbvhi_f4_store(&node->planes[row][0], plane);
        tbvhi_f4_store(&node->planes[row][4], plane);
    }
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) node->links[child] = TBVHI_NO_CHILD;
}

#endif
