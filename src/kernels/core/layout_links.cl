/* ---- The 2-way and 4-way layouts, whose nodes hold a link to each child ----
 *
 * A layout gives the walk a cursor and the top of a stack, with the functions from tbvhi_begin to tbvhi_next_slot, and
 * tbvhi_visit_node. */

#if TBVH_LAYOUT != TBVH_LAYOUT_CWBVH

#define TBVHI_DONE 0xffffffffu

typedef uint tbvhi_cursor;

typedef uint *tbvhi_top;

#if TBVH_LAYOUT == TBVH_LAYOUT_BVH2
#define TBVHI_STACK_SIZE (TBVHI_MAX_DEPTH + 1)
#else
#define TBVHI_STACK_SIZE (3 * TBVHI_MAX_DEPTH + 1)
#endif

/* With keys on the stack, a pop skips entries that a hit has since put out of reach. For rays in the 2-way layout, the
 * traffic costs as much as that saves. */
TBVHI_INLINE bool tbvhi_keeps_keys(const int goal) {
    return goal == TBVHI_CLOSEST_POINT || ((goal == TBVHI_CLOSEST_HIT) & (TBVH_LAYOUT == TBVH_LAYOUT_BVH4));
}

TBVHI_INLINE void tbvhi_push(tbvhi_top *top, uint link, int key, const int goal) {
    if (tbvhi_keeps_keys(goal))
        *(uint2 *)*top = (uint2)(link, (uint)key);
    else
        **top = link;
    *top += tbvhi_keeps_keys(goal) ? 2 : 1;
}

TBVHI_INLINE uint tbvhi_pop(tbvhi_top *top, const tbvhi_probe *probe, const int goal) {
    if (!tbvhi_keeps_keys(goal)) return *--*top;
    uint2 entry;
    do entry = *(const uint2 *)(*top -= 2);
    while ((int)entry.y > probe->limit);
    return entry.x;
}

TBVHI_INLINE tbvhi_cursor tbvhi_begin(tbvhi_top *top, const int goal) {
    tbvhi_push(top, TBVHI_DONE, 0, goal);
    return 0;
}

TBVHI_INLINE tbvhi_cursor tbvhi_done(void) { return TBVHI_DONE; }
TBVHI_INLINE bool tbvhi_at_node(const tbvhi_cursor *cursor) { return (int)*cursor >= 0; }
TBVHI_INLINE bool tbvhi_at_slot(const tbvhi_cursor *cursor) { return (int)*cursor < -1; }
TBVHI_INLINE bool tbvhi_is_done(const tbvhi_cursor *cursor) { return *cursor == TBVHI_DONE; }
TBVHI_INLINE uint tbvhi_slot(const tbvhi_cursor *cursor) { return *cursor << 1 >> 4; }

/* One slot on and one fewer to go is 8 - 1. */
TBVHI_INLINE void tbvhi_next_slot(tbvhi_cursor *cursor, tbvhi_top *top, const tbvhi_probe *probe, const int goal) {
    if (*cursor & 7u)
        *cursor += 7;
    else
        *cursor = tbvhi_pop(top, probe, goal);
}

typedef struct tbvhi_child {
    uint link;
    int key;
    bool hit;
} tbvhi_child;

/* Three words hold two children: a centre and a link for each, and their half sizes, 16 bits each. */
TBVHI_INLINE void tbvhi_test_pair(tbvhi_words pair, const tbvhi_probe *probe, const int goal, tbvhi_child *a,
                                  tbvhi_child *b) {
    const uint4 first = tbvhi_load(pair), second = tbvhi_load(pair + 1), half_sizes = tbvhi_load(pair + 2);
    a->hit = tbvhi_test_centered(probe, as_float3(first.xyz), as_float3(half_sizes.xyz << 16), goal, &a->key);
    b->hit = tbvhi_test_centered(probe, as_float3(second.xyz), as_float3(half_sizes.xyz), goal, &b->key);
    a->link = first.w;
    b->link = second.w;
}

#if TBVH_LAYOUT == TBVH_LAYOUT_BVH2

TBVHI_INLINE void tbvhi_visit_node(tbvhi_cursor *cursor, tbvhi_top *top, tbvhi_words nodes, const tbvhi_probe *probe,
                                   const int goal) {
    tbvhi_child a, b;
    tbvhi_test_pair(nodes + (size_t)*cursor * 3, probe, goal, &a, &b);
    const bool b_first = !a.hit | (b.hit & (b.key < a.key));
    *cursor = b_first ? b.link : a.link;
    if (a.hit & b.hit) tbvhi_push(top, b_first ? a.link : b.link, max(a.key, b.key), goal);
    if (!(a.hit | b.hit)) *cursor = tbvhi_pop(top, probe, goal);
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

TBVHI_INLINE void tbvhi_visit_node(tbvhi_cursor *cursor, tbvhi_top *top, tbvhi_words nodes, const tbvhi_probe *probe,
                                   const int goal) {
    tbvhi_child children[4];
    const tbvhi_words node = nodes + (size_t)*cursor * 6;
    tbvhi_test_pair(node, probe, goal, &children[0], &children[1]);
    tbvhi_test_pair(node + 3, probe, goal, &children[2], &children[3]);
#pragma unroll
    for (int i = 0; i < 4; i++) children[i].key = children[i].hit ? children[i].key : TBVHI_MISSED;

    tbvhi_order_pair(&children[0], &children[1]);
    tbvhi_order_pair(&children[2], &children[3]);
    tbvhi_order_pair(&children[0], &children[2]);
    tbvhi_order_pair(&children[1], &children[3]);
    tbvhi_order_pair(&children[1], &children[2]);

#pragma unroll
    for (int i = 3; i > 0; i--)
        if (children[i].key != TBVHI_MISSED) tbvhi_push(top, children[i].link, children[i].key, goal);
    *cursor = children[0].link;
    if (children[0].key == TBVHI_MISSED) *cursor = tbvhi_pop(top, probe, goal);
}

#endif
#endif
