/* ---- CWBVH (Ylitie, Karras and Laine 2017): siblings wait as one group, in the order of the ray's octant ---- */

#if TBVH_LAYOUT == TBVH_LAYOUT_CWBVH

/* A group of nodes is the first inner child, and a word with a bit for each one left to visit in its top byte, the
 * order in bits 8 to 10 and the node's inner mask in its low byte. A group of slots is the first slot, and a bit for
 * each to test. */
typedef struct tbvhi_cursor {
    uint2 nodes, slots;
} tbvhi_cursor;

typedef uint2 *tbvhi_top;
#define TBVHI_STACK_SIZE (TBVHI_MAX_DEPTH + 1)

TBVHI_INLINE bool tbvhi_has_nodes(uint2 group) { return group.y > 0x00ffffffu; }

TBVHI_INLINE tbvhi_cursor tbvhi_begin(tbvhi_top *top, const int goal) {
    (void)goal;
    const tbvhi_cursor root = {(uint2)(0, 0x80000000u), (uint2)(0)};
    *(*top)++ = (uint2)(0);
    return root;
}

TBVHI_INLINE tbvhi_cursor tbvhi_done(void) {
    const tbvhi_cursor done = {(uint2)(0), (uint2)(0)};
    return done;
}

TBVHI_INLINE bool tbvhi_at_slot(const tbvhi_cursor *cursor) { return cursor->slots.y != 0; }
TBVHI_INLINE bool tbvhi_at_node(const tbvhi_cursor *cursor) {
    return !tbvhi_at_slot(cursor) && tbvhi_has_nodes(cursor->nodes);
}
TBVHI_INLINE bool tbvhi_is_done(const tbvhi_cursor *cursor) { return (cursor->nodes.y | cursor->slots.y) == 0; }
TBVHI_INLINE uint tbvhi_slot(const tbvhi_cursor *cursor) { return cursor->slots.x + 31 - clz(cursor->slots.y); }

TBVHI_INLINE void tbvhi_next_slot(tbvhi_cursor *cursor, tbvhi_top *top, const tbvhi_probe *probe, const int goal) {
    (void)top, (void)probe, (void)goal;
    cursor->slots.y ^= 1u << (31 - clz(cursor->slots.y));
}

/* Tests four children, and returns their bits: a leaf's in the low 24, an inner child's at 24 + its place. A point also
 * keeps the nearest, as its key with its place in the low bits. */
TBVHI_INLINE uint tbvhi_test_four(const tbvhi_probe *probe, const tbvhi_grid *grid, uint3 lo, uint3 hi, uint meta,
                                  uint order, const uint first, const int goal, int *nearest) {
    const tbvhi_planes planes = tbvhi_face_planes(probe, lo, hi, goal);
    const uint positions = meta ^ (meta >> 3 & meta >> 4 & 0x01010101u) * order, unary = meta >> 5 & 0x07070707u;
    uint bits = 0;
#pragma unroll
    for (uint child = 0; child < 4; child++) {
        int key;
        const bool hit = tbvhi_test_quantized(probe, grid, &planes, child, goal, &key);
        if (hit) bits |= tbvhi_shift_left(unary >> 8 * child & 255u, positions >> 8 * child);
        if (goal == TBVHI_CLOSEST_POINT) *nearest = min(*nearest, (key & ~7) | (int)(first + child));
    }
    return bits;
}

/* Moves each bit of the top byte from its place to that place XOR `order`. */
TBVHI_INLINE uint tbvhi_reorder(uint bits, uint order) {
    if (order & 1u) bits = (bits & 0x55000000u) << 1 | (bits >> 1 & 0x55000000u);
    if (order & 2u) bits = (bits & 0x33000000u) << 2 | (bits >> 2 & 0x33000000u);
    if (order & 4u) bits = (bits & 0x0f000000u) << 4 | (bits >> 4 & 0x0f000000u);
    return bits;
}

TBVHI_INLINE void tbvhi_visit_node(tbvhi_cursor *cursor, tbvhi_top *top, tbvhi_words nodes, const tbvhi_probe *probe,
                                   const int goal) {
    const uint3 signs = as_uint3(probe->scale) >> 31;
    uint order = goal == TBVHI_CLOSEST_POINT
                     ? cursor->nodes.y >> 8 & 7u
                     : (signs.x | signs.y << 1 | signs.z << 2) ^ (goal == TBVHI_ANY_HIT ? 0u : 7u);
    const uint bit = 31 - clz(cursor->nodes.y), place = (bit - 24) ^ order;
    const tbvhi_words node =
        nodes + (size_t)(cursor->nodes.x + popcount(cursor->nodes.y & ~(0xffffffffu << place))) * 5;
    const uint4 word0 = tbvhi_load(node), word1 = tbvhi_load(node + 1), word2 = tbvhi_load(node + 2),
                word3 = tbvhi_load(node + 3), word4 = tbvhi_load(node + 4);
    cursor->nodes.y ^= 1u << bit;

    const float3 cell = as_float3((uint3)(word0.w << 23, word0.w << 15, word0.w << 7) & 0x7f800000u);
    const tbvhi_grid grid = tbvhi_enter_grid(probe, as_float3(word0.xyz), cell, goal);
    int nearest = TBVHI_MISSED;
    if (goal == TBVHI_CLOSEST_POINT) order = 0;
    const uint bits = tbvhi_test_four(probe, &grid, (uint3)(word2.xz, word3.x), (uint3)(word3.z, word4.xz), word1.z,
                                      order, 0, goal, &nearest) |
                      tbvhi_test_four(probe, &grid, (uint3)(word2.yw, word3.y), (uint3)(word3.w, word4.yw), word1.w,
                                      order, 4, goal, &nearest);
    uint children = bits & 0xff000000u;
    if (goal == TBVHI_CLOSEST_POINT && children) {
        order = ((uint)nearest & 7u) ^ 7u;
        children = tbvhi_reorder(children, order) | order << 8;
    }

    cursor->slots = (uint2)(word1.y, bits & 0x00ffffffu);
    if (children) {
        if (tbvhi_has_nodes(cursor->nodes)) *(*top)++ = cursor->nodes;
        cursor->nodes = (uint2)(word1.x, children | word0.w >> 24);
    } else if (!tbvhi_has_nodes(cursor->nodes)) {
        cursor->nodes = *--*top;
    }
}

#endif
