/* ---- The 2-way and 4-way layouts, whose nodes hold a link to each child ----
 *
 * The walk knows a layout through these names alone:
 *
 *     tbvhi_cursor                  what to visit next
 *     TBVHI_ENTRY_WORDS             the size of an entry of the stack, which is 1 or 2
 *     tbvhi_begin, tbvhi_done       a cursor at the root, and one at the end
 *     tbvhi_at_node, tbvhi_at_slot, tbvhi_is_done   where a cursor is
 *     tbvhi_visit_node              tests the node's children, and moves on
 *     tbvhi_slot, tbvhi_next_slot   the slot to test, and moving on from it
 *     tbvhi_pack_cursor, tbvhi_unpack_cursor   a cursor as a quad, of which TBVHI_CURSOR_WORDS count
 *
 * Here the cursor is a link. */
#ifndef TBVHI_CORE_LAYOUT_LINKS_CL
#define TBVHI_CORE_LAYOUT_LINKS_CL

#include "../../format.h"
#include "../constants.cl"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "rules.cl"
#include "motion.cl"
#include "boxes.cl"

#if TBVH_LAYOUT == TBVH_LAYOUT_BVH2 || TBVH_LAYOUT == TBVH_LAYOUT_BVH4

typedef uint tbvhi_cursor;

/* With keys on the stack, a pop skips entries that a hit has since put out of reach. For rays in the 2-way layout,
 * storing the keys costs as much as that saves. */
#define TBVHI_ENTRY_WORDS(goal) ((goal) == TBVHI_CLOSEST_POINT || TBVHI_CULLS_BY_KEY(goal) ? 2 : 1)

TBVHI_INLINE void tbvhi_push(tbvhi_top *top, uint link, int key, const int goal) {
    if (TBVHI_ENTRY_WORDS(goal) == 1)
        tbvhi_push_word(top, link);
    else
        tbvhi_push_pair(top, (uint2)(link, (uint)key));
}

TBVHI_INLINE uint tbvhi_pop(tbvhi_top *top, const tbvhi_box_test *box_test, const int goal) {
    if (TBVHI_ENTRY_WORDS(goal) == 1) return tbvhi_pop_word(top);
    uint2 entry;
    do entry = tbvhi_pop_pair(top);
    while ((int)entry.y > box_test->limit);
    return entry.x;
}

TBVHI_INLINE tbvhi_cursor tbvhi_begin(tbvhi_top *top, const int goal) {
    tbvhi_push(top, TBVHI_DONE, 0, goal);
    return 0;
}

TBVHI_INLINE tbvhi_cursor tbvhi_done(void) { return TBVHI_DONE; }

TBVHI_INLINE uint4 tbvhi_pack_cursor(const tbvhi_cursor *cursor) { return (uint4)(*cursor, 0, 0, 0); }
TBVHI_INLINE tbvhi_cursor tbvhi_unpack_cursor(uint4 words) { return words.x; }
#define TBVHI_CURSOR_WORDS 1

/* As an int, a link to a leaf is negative, and TBVHI_DONE is -1. */
TBVHI_INLINE bool tbvhi_at_node(const tbvhi_cursor *cursor) { return (int)*cursor >= 0; }
TBVHI_INLINE bool tbvhi_at_slot(const tbvhi_cursor *cursor) { return (int)*cursor < -1; }
TBVHI_INLINE bool tbvhi_is_done(const tbvhi_cursor *cursor) { return *cursor == TBVHI_DONE; }
TBVHI_INLINE uint tbvhi_slot(const tbvhi_cursor *cursor) { return *cursor << 1 >> (1 + TBVHI_LEAF_COUNT_BITS); }

/* One addition moves a leaf's link on by a slot and takes one off its count: 0x8000002a, for slots 5 to 7, becomes
 * 0x80000031, for slots 6 and 7. */
TBVHI_INLINE void tbvhi_next_slot(tbvhi_cursor *cursor, tbvhi_top *top, const tbvhi_box_test *box_test,
                                  const int goal) {
    if ((*cursor & TBVHI_LEAF_COUNT_MASK) != 0)
        *cursor += (1u << TBVHI_LEAF_COUNT_BITS) - 1;
    else
        *cursor = tbvhi_pop(top, box_test, goal);
}

typedef struct tbvhi_child {
    uint link;
    int key;
    bool hit;
} tbvhi_child;

#define TBVHI_LINKED_NODE_QUADS ((TBVH_LAYOUT == TBVH_LAYOUT_BVH4 ? 2 : 1) * TBVHI_PAIR_QUADS)

/* A pair is three quads: a centre and a link for each child, and then the half sizes of both. */
TBVHI_INLINE void tbvhi_test_pair(tbvhi_quads pair, const tbvhi_box_test *box_test, const int goal, tbvhi_child *a,
                                  tbvhi_child *b) {
    const uint4 first = tbvhi_load(pair), second = tbvhi_load(pair + 1), half_sizes = tbvhi_load(pair + 2);
#if TBVH_MOTION
    float3 a_center = as_float3(first.xyz), a_size = as_float3(half_sizes.xyz << TBVHI_HALF_SIZE_BITS);
    float3 b_center = as_float3(second.xyz), b_size = as_float3(half_sizes.xyz);
    if (tbvhi_has_motion(&box_test->moment)) {
        const tbvhi_quads later = pair + TBVHI_LINKED_NODE_QUADS;
        const uint3 later_sizes = tbvhi_load(later + 2).xyz;
        a_center = tbvhi_blend_box(box_test, a_center, tbvhi_load(later).xyz);
        b_center = tbvhi_blend_box(box_test, b_center, tbvhi_load(later + 1).xyz);
        a_size = tbvhi_blend_box(box_test, a_size, later_sizes << TBVHI_HALF_SIZE_BITS);
        b_size = tbvhi_blend_box(box_test, b_size, later_sizes);
    }
    a->hit = tbvhi_test_centered(box_test, a_center, a_size, goal, &a->key);
    b->hit = tbvhi_test_centered(box_test, b_center, b_size, goal, &b->key);
#else
    a->hit = tbvhi_test_centered(box_test, as_float3(first.xyz), as_float3(half_sizes.xyz << TBVHI_HALF_SIZE_BITS),
                                 goal, &a->key);
    b->hit = tbvhi_test_centered(box_test, as_float3(second.xyz), as_float3(half_sizes.xyz), goal, &b->key);
#endif
    a->link = first.w;
    b->link = second.w;
}

#if TBVH_LAYOUT == TBVH_LAYOUT_BVH2

TBVHI_INLINE void tbvhi_visit_node(tbvhi_cursor *cursor, tbvhi_top *top, tbvhi_quads nodes,
                                   const tbvhi_box_test *box_test, const int goal) {
    tbvhi_child a, b;
    const uint record = tbvhi_record_of(&box_test->moment, *cursor);
    tbvhi_test_pair(nodes + (size_t)record * TBVHI_LINKED_NODE_QUADS, box_test, goal, &a, &b);
    const bool b_first = tbvhi_either(!a.hit, tbvhi_both(b.hit, b.key < a.key));
    *cursor = b_first ? b.link : a.link;
    if (tbvhi_both(a.hit, b.hit)) tbvhi_push(top, b_first ? a.link : b.link, max(a.key, b.key), goal);
    if (!tbvhi_either(a.hit, b.hit)) *cursor = tbvhi_pop(top, box_test, goal);
}

#else

TBVHI_INLINE void tbvhi_order_pair(tbvhi_child *a, tbvhi_child *b) {
    const tbvhi_child first = *a, second = *b;
    const bool swap = second.key < first.key;
    a->key = min(first.key, second.key);
    b->key = max(first.key, second.key);
    a->link = swap ? second.link : first.link;
    b->link = swap ? first.link : second.link;
}

TBVHI_INLINE void tbvhi_visit_node(tbvhi_cursor *cursor, tbvhi_top *top, tbvhi_quads nodes,
                                   const tbvhi_box_test *box_test, const int goal) {
    tbvhi_child children[4];
    const uint record = tbvhi_record_of(&box_test->moment, *cursor);
    const tbvhi_quads node = nodes + (size_t)record * TBVHI_LINKED_NODE_QUADS;
    tbvhi_test_pair(node, box_test, goal, &children[0], &children[1]);
    tbvhi_test_pair(node + TBVHI_PAIR_QUADS, box_test, goal, &children[2], &children[3]);
#pragma unroll
    for (int i = 0; i < 4; i++) children[i].key = children[i].hit ? children[i].key : TBVHI_MISSED;

    /* A sorting network puts the lowest key first. */
    tbvhi_order_pair(&children[0], &children[1]);
    tbvhi_order_pair(&children[2], &children[3]);
    tbvhi_order_pair(&children[0], &children[2]);
    tbvhi_order_pair(&children[1], &children[3]);
    tbvhi_order_pair(&children[1], &children[2]);

#pragma unroll
    for (int i = 3; i > 0; i--)
        if (children[i].key != TBVHI_MISSED) tbvhi_push(top, children[i].link, children[i].key, goal);
    *cursor = children[0].link;
    if (children[0].key == TBVHI_MISSED) *cursor = tbvhi_pop(top, box_test, goal);
}

#endif
#endif

#endif
