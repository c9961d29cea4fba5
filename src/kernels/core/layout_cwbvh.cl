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

/* Multiplying a byte by this puts it in all four bytes of a word. */
#define TBVHI_EACH_BYTE 0x01010101u

/* Tests four children, and returns the bits of those that are hit: a leaf's slots in the low 24, and an inner child at
 * its position XOR `order`. For a point it also keeps the key of the nearest child, with that child's index in its low
 * bits. */
TBVHI_INLINE uint tbvhi_test_four(const tbvhi_box_test *box_test, const tbvhi_grid *grid, uint3 lo, uint3 hi, uint meta,
                                  uint order, const uint first, const int goal, int *nearest) {
    const tbvhi_planes planes = tbvhi_face_planes(box_test, lo, hi, goal);
    /* Four meta bytes are decoded at once. Only an inner child's position, 24 or more, has both bits 3 and 4. */
    const uint is_inner = meta >> 3 & meta >> 4 & TBVHI_EACH_BYTE;
    const uint positions = meta ^ is_inner * order;
    const uint unary = meta >> TBVHI_CWBVH_POSITION_BITS & (255u >> TBVHI_CWBVH_POSITION_BITS) * TBVHI_EACH_BYTE;
    uint bits = 0;
#pragma unroll
    for (uint child = 0; child < 4; child++) {
        int key;
        const bool hit = tbvhi_test_quantized(box_test, grid, &planes, child, goal, &key);
        if (hit) bits |= tbvhi_shift_left(unary >> 8 * child & 255u, positions >> 8 * child);
        if (goal == TBVHI_CLOSEST_POINT)
            *nearest = min(*nearest, (key & ~(int)TBVHI_CHILD_MASK) | (int)(first + child));
    }
    return bits;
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
    const tbvhi_quads node = nodes + (size_t)(cursor->nodes.x + inner_before) * TBVHI_CWBVH_QUADS;
    /* The quads hold the fields below, with two words, of four children each, for each row of planes.
     *
     *     quad0   origin x     origin y     origin z     exponents, inner mask
     *     quad1   first node   first slot   meta bytes   meta bytes
     *     quad2   low x        low x        low y        low y
     *     quad3   low z        low z        high x       high x
     *     quad4   high y       high y       high z       high z */
    const uint4 quad0 = tbvhi_load(node), quad1 = tbvhi_load(node + 1), quad2 = tbvhi_load(node + 2),
                quad3 = tbvhi_load(node + 3), quad4 = tbvhi_load(node + 4);
    cursor->nodes.y ^= 1u << bit;

    const uint3 exponents = (uint3)(quad0.w << TBVHI_MANTISSA_BITS, quad0.w << (TBVHI_MANTISSA_BITS - 8),
                                    quad0.w << (TBVHI_MANTISSA_BITS - 16));
    const float3 cell = as_float3(exponents & TBVHI_EXPONENT_MASK);
    const tbvhi_grid grid = tbvhi_enter_grid(box_test, as_float3(quad0.xyz), cell, goal);
    int nearest = TBVHI_MISSED;
    if (goal == TBVHI_CLOSEST_POINT) order = 0;
    uint bits = tbvhi_test_four(box_test, &grid, (uint3)(quad2.x, quad2.z, quad3.x), (uint3)(quad3.z, quad4.x, quad4.z),
                                quad1.z, order, 0, goal, &nearest);
    tbvhi_keep_order();
    bits |= tbvhi_test_four(box_test, &grid, (uint3)(quad2.y, quad2.w, quad3.y), (uint3)(quad3.w, quad4.y, quad4.w),
                            quad1.w, order, 4, goal, &nearest);
    uint children = bits & ~TBVHI_SLOT_BITS;
    if (goal == TBVHI_CLOSEST_POINT && children != 0) {
        order = ((uint)nearest & TBVHI_CHILD_MASK) ^ TBVHI_CHILD_MASK;
        children = tbvhi_reorder(children, order) | order << TBVHI_ORDER_SHIFT;
    }

    cursor->slots = (uint2)(quad1.y, bits & TBVHI_SLOT_BITS);
    if (children != 0) {
        if (tbvhi_has_nodes(cursor->nodes)) tbvhi_push_pair(top, cursor->nodes);
        const uint inner_mask = quad0.w >> 24;
        cursor->nodes = (uint2)(quad1.x, children | inner_mask);
    } else if (!tbvhi_has_nodes(cursor->nodes)) {
        cursor->nodes = tbvhi_pop_pair(top);
    }
}

#endif

#endif
