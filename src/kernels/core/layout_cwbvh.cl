/* ---- CWBVH (Ylitie, Karras and Laine 2017) ----
 *
 * Siblings are not sorted, and wait on the stack as one group. They are visited in the order of the ray's octant.
 * layout_links.cl describes what the walk needs from a layout. */
#ifndef TBVHI_CORE_LAYOUT_CWBVH_CL
#define TBVHI_CORE_LAYOUT_CWBVH_CL

#include "../../format.h"
#include "../constants.cl"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "../dialect/instructions.cl"
#include "rules.cl"
#include "vectors.cl"
#include "motion.cl"
#include "boxes.cl"

#if TBVH_LAYOUT == TBVH_LAYOUT_CWBVH

/* A group of slots is a node's first slot, and a bit for each slot still to test. A group of nodes is a node's first
 * inner child, and this word:
 *
 *      31        24             10     8  7          0
 *     [  to visit  ]    ...    [ order  ][ inner mask ]
 *
 * The highest bit is visited first, and bit 24 + i stands for child i XOR order. A ray has one order for all nodes,
 * from its octant. A point chooses an order at each node, which starts with the nearest child, and keeps it in the
 * word. */
typedef struct tbvhi_cursor {
    uint2 nodes, slots;
} tbvhi_cursor;

#define TBVHI_ENTRY_WORDS(goal) 2

#define TBVHI_SLOT_BITS ((1u << TBVHI_CWBVH_INNER) - 1)
#define TBVHI_ORDER_SHIFT 8

TBVHI_INLINE bool tbvhi_has_nodes(uint2 group) { return group.y > TBVHI_SLOT_BITS; }

/* A group with no inner mask leads to its first node in any order, here the root. An empty group marks the bottom of
 * the stack. */
TBVHI_INLINE tbvhi_cursor tbvhi_begin(tbvhi_top *top, const int goal) {
    (void)goal;
    const tbvhi_cursor root = {(uint2)(0, 1u << 31), (uint2)(0, 0)};
    tbvhi_push_pair(top, (uint2)(0, 0));
    return root;
}

TBVHI_INLINE tbvhi_cursor tbvhi_done(void) {
    const tbvhi_cursor done = {(uint2)(0, 0), (uint2)(0, 0)};
    return done;
}

TBVHI_INLINE uint4 tbvhi_pack_cursor(const tbvhi_cursor *cursor) {
    return (uint4)(cursor->nodes.x, cursor->nodes.y, cursor->slots.x, cursor->slots.y);
}

TBVHI_INLINE tbvhi_cursor tbvhi_unpack_cursor(uint4 words) {
    const tbvhi_cursor cursor = {words.xy, words.zw};
    return cursor;
}
#define TBVHI_CURSOR_WORDS 4

TBVHI_INLINE bool tbvhi_at_slot(const tbvhi_cursor *cursor) { return cursor->slots.y != 0; }
TBVHI_INLINE bool tbvhi_at_node(const tbvhi_cursor *cursor) {
    return !tbvhi_at_slot(cursor) && tbvhi_has_nodes(cursor->nodes);
}
TBVHI_INLINE bool tbvhi_is_done(const tbvhi_cursor *cursor) { return (cursor->nodes.y | cursor->slots.y) == 0; }
TBVHI_INLINE uint tbvhi_slot(const tbvhi_cursor *cursor) {
    return cursor->slots.x + tbvhi_highest_bit(cursor->slots.y);
}

TBVHI_INLINE void tbvhi_next_slot(tbvhi_cursor *cursor, tbvhi_top *top, const tbvhi_box_test *box_test,
                                  const int goal) {
    (void)top, (void)box_test, (void)goal;
    cursor->slots.y ^= 1u << tbvhi_highest_bit(cursor->slots.y);
}

/* A node's quads hold the fields below, with two words, of four children each, for each row of planes.
 *
 *     grid      origin x     origin y     origin z     exponents, inner mask
 *     links     first node   first slot   meta bytes   meta bytes
 *     lows      low x        low x        low y        low y
 *     mixed     low z        low z        high x       high x
 *     highs     high y       high y       high z       high z */
typedef struct tbvhi_node {
    uint4 grid, links, lows, mixed, highs;
} tbvhi_node;

TBVHI_INLINE tbvhi_node tbvhi_load_node(tbvhi_quads quads) {
    const tbvhi_node node = {tbvhi_load(quads), tbvhi_load(quads + 1), tbvhi_load(quads + 2), tbvhi_load(quads + 3),
                             tbvhi_load(quads + 4)};
    return node;
}

TBVHI_INLINE float3 tbvhi_cell_of(const tbvhi_node *node) {
    const uint3 exponents = (uint3)(node->grid.w << TBVHI_MANTISSA_BITS, node->grid.w << (TBVHI_MANTISSA_BITS - 8),
                                    node->grid.w << (TBVHI_MANTISSA_BITS - 16));
    return as_float3(exponents & TBVHI_EXPONENT_MASK);
}

/* The planes of the four children from `first` on, which is 0 or 4. */
TBVHI_INLINE tbvhi_planes tbvhi_planes_of(const tbvhi_node *node, const tbvhi_box_test *box_test, const uint first,
                                          const int goal) {
    if (first == 0)
        return tbvhi_face_planes(box_test, (uint3)(node->lows.x, node->lows.z, node->mixed.x),
                                 (uint3)(node->mixed.z, node->highs.x, node->highs.z), goal);
    return tbvhi_face_planes(box_test, (uint3)(node->lows.y, node->lows.w, node->mixed.y),
                             (uint3)(node->mixed.w, node->highs.y, node->highs.w), goal);
}

/* Multiplying a byte by this puts it in all four bytes of a word. */
#define TBVHI_EACH_BYTE 0x01010101u

/* Tests four children, and returns the bits of those that are hit: a leaf's slots in the low 24, and an inner child at
 * its position XOR `order`. For a point it also keeps the key of the nearest child, with that child's index in its low
 * bits. */
TBVHI_INLINE uint tbvhi_test_four(const tbvhi_box_test *box_test, const tbvhi_grid *grid, const tbvhi_node *node,
                                  const tbvhi_drift *drift, uint order, const uint first, const int goal,
                                  int *nearest) {
    const uint meta = first == 0 ? node->links.z : node->links.w;
    const tbvhi_planes planes = tbvhi_planes_of(node, box_test, first, goal);
    /* Four meta bytes are decoded at once. Only an inner child's position, 24 or more, has both bits 3 and 4. */
    const uint is_inner = meta >> 3 & meta >> 4 & TBVHI_EACH_BYTE;
    const uint positions = meta ^ is_inner * order;
    const uint unary = meta >> TBVHI_CWBVH_POSITION_BITS & (255u >> TBVHI_CWBVH_POSITION_BITS) * TBVHI_EACH_BYTE;
    uint bits = 0;
#pragma unroll
    for (uint child = 0; child < 4; child++) {
        int key;
        bool hit;
        if (TBVH_MOTION && drift->moves)
            hit = tbvhi_test_drifting(box_test, grid, &planes, drift, child, goal, &key);
        else
            hit = tbvhi_test_quantized(box_test, grid, &planes, child, goal, &key);
        if (hit) bits |= tbvhi_shift_left(unary >> 8 * child & 255u, positions >> 8 * child);
        if (goal == TBVHI_CLOSEST_POINT)
            *nearest = min(*nearest, (key & ~(int)TBVHI_CHILD_MASK) | (int)(first + child));
    }
    return bits;
}

/* As tbvhi_test_four, for all of a node. If that `moves`, which is a constant, `later` is its next key frame. */
TBVHI_INLINE uint tbvhi_test_eight(const tbvhi_box_test *box_test, const tbvhi_node *node, const tbvhi_node *later,
                                   const bool moves, uint order, const int goal, int *nearest) {
    float3 origin = as_float3(node->grid.xyz), cell = tbvhi_cell_of(node);
    tbvhi_drift drift;
    drift.moves = moves;
    if (moves) {
        origin = tbvhi_blend_box(box_test, origin, later->grid.xyz);
        cell *= 1.0f - box_test->moment.share;
        drift.step = tbvhi_enter_grid(box_test, origin, tbvhi_cell_of(later) * box_test->moment.share, goal).step;
        drift.planes = tbvhi_planes_of(later, box_test, 0, goal);
    }
    const tbvhi_grid grid = tbvhi_enter_grid(box_test, origin, cell, goal);
    const uint bits = tbvhi_test_four(box_test, &grid, node, &drift, order, 0, goal, nearest);
    tbvhi_keep_order();
    if (moves) drift.planes = tbvhi_planes_of(later, box_test, 4, goal);
    return bits | tbvhi_test_four(box_test, &grid, node, &drift, order, 4, goal, nearest);
}

/* Moves bit 24 + i to bit 24 + (i XOR order), by swapping neighbouring bits, then pairs, then fours. */
TBVHI_INLINE uint tbvhi_reorder(uint bits, uint order) {
    if ((order & 1u) != 0) bits = (bits & 0x55000000u) << 1 | (bits >> 1 & 0x55000000u);
    if ((order & 2u) != 0) bits = (bits & 0x33000000u) << 2 | (bits >> 2 & 0x33000000u);
    if ((order & 4u) != 0) bits = (bits & 0x0f000000u) << 4 | (bits >> 4 & 0x0f000000u);
    return bits;
}

TBVHI_INLINE void tbvhi_visit_node(tbvhi_cursor *cursor, tbvhi_top *top, tbvhi_quads nodes,
                                   const tbvhi_box_test *box_test, const int goal) {
    const uint3 signs = as_uint3(box_test->scale) >> TBVHI_SIGN_SHIFT;
    uint order = goal == TBVHI_CLOSEST_POINT
                     ? cursor->nodes.y >> TBVHI_ORDER_SHIFT & TBVHI_CHILD_MASK
                     : (signs.x | signs.y << 1 | signs.z << 2) ^ (goal == TBVHI_ANY_HIT ? 0u : TBVHI_CHILD_MASK);
    const uint bit = tbvhi_highest_bit(cursor->nodes.y), child = (bit - TBVHI_CWBVH_INNER) ^ order;
    const uint inner_before = popcount(cursor->nodes.y & ~(~0u << child));
    const uint record = tbvhi_record_of(&box_test->moment, cursor->nodes.x + inner_before);
    const tbvhi_quads quads = nodes + (size_t)record * TBVHI_CWBVH_QUADS;
    const tbvhi_node node = tbvhi_load_node(quads);
    cursor->nodes.y ^= 1u << bit;

    int nearest = TBVHI_MISSED;
    if (goal == TBVHI_CLOSEST_POINT) order = 0;
    uint bits;
#if TBVH_MOTION
    if (tbvhi_has_motion(&box_test->moment)) {
        const tbvhi_node later = tbvhi_load_node(quads + TBVHI_CWBVH_QUADS);
        bits = tbvhi_test_eight(box_test, &node, &later, true, order, goal, &nearest);
    } else
#endif
        bits = tbvhi_test_eight(box_test, &node, &node, false, order, goal, &nearest);
    uint children = bits & ~TBVHI_SLOT_BITS;
    if (goal == TBVHI_CLOSEST_POINT && children != 0) {
        order = ((uint)nearest & TBVHI_CHILD_MASK) ^ TBVHI_CHILD_MASK;
        children = tbvhi_reorder(children, order) | order << TBVHI_ORDER_SHIFT;
    }

    cursor->slots = (uint2)(node.links.y, bits & TBVHI_SLOT_BITS);
    if (children != 0) {
        if (tbvhi_has_nodes(cursor->nodes)) tbvhi_push_pair(top, cursor->nodes);
        const uint inner_mask = node.grid.w >> 24;
        cursor->nodes = (uint2)(node.links.x, children | inner_mask);
    } else if (!tbvhi_has_nodes(cursor->nodes)) {
        cursor->nodes = tbvhi_pop_pair(top);
    }
}

#endif

#endif
