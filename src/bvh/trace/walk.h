/* ---- The traversal loop and its stack, which every query shares ---- */
#ifndef TBVHI_TRACE_WALK_H
#define TBVHI_TRACE_WALK_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../tree/node.h"

/* Seven siblings may wait at each level; a vector store may write eight entries from the top. */
#define TBVHI_STACK_SIZE ((TBVHI_MAX_WIDTH - 1) * TBVH_MAX_DEPTH + 2 * TBVHI_MAX_WIDTH)

/* Each entry is a link and a key, kept in two rows so that a vector store can push eight of either. A walk has one
 * pointer, `top`, for both:
 *
 *     links   | TBVHI_DONE | farthest | ... | nearest | top[0] ...
 *     keys    |            |          | ... |         | top[TBVHI_STACK_SIZE] ...
 *
 * A key is the bits of a child's distance. Its lowest bits may hold the child's index, as keys.h describes. */
typedef struct tbvhi_stack {
    uint32_t entries[2 * TBVHI_STACK_SIZE];
} tbvhi_stack;

TBVHI_INLINE uint32_t *tbvhi_stack_start(tbvhi_stack *stack) {
    stack->entries[0] = TBVHI_DONE;
    return stack->entries + 1;
}

TBVHI_INLINE uint32_t tbvhi_pop(uint32_t **top) { return *--*top; }

/* Whether a visit to a node can push all its children. The limit on depth sees to that. */
TBVHI_INLINE bool tbvhi_has_room(const tbvhi_stack *stack, const uint32_t *top) {
    return top > stack->entries && top + TBVHI_MAX_WIDTH <= stack->entries + TBVHI_STACK_SIZE;
}

TBVHI_INLINE void tbvhi_push(uint32_t **top, uint32_t link, uint32_t key) {
    (*top)[TBVHI_STACK_SIZE] = key;
    *(*top)++ = link;
}

/* Drops the entries from `bottom` up that are beyond `distance`. A walk does this whenever it finds something closer,
 * so that a pop needs no test. */
TBVHI_INLINE void tbvhi_cull_above(uint32_t *bottom, uint32_t **top, float distance) {
    const uint32_t limit = tbvhi_magnitude_bits(distance) | TBVHI_CHILD_MASK, *end = *top;
    uint32_t *kept = bottom;
    for (const uint32_t *entry = kept; entry < end; entry++) {
        const uint32_t key = entry[TBVHI_STACK_SIZE];
        kept[0] = entry[0];
        kept[TBVHI_STACK_SIZE] = key;
        kept += key <= limit;
    }
    *top = kept;
}

TBVHI_INLINE void tbvhi_cull_stack(tbvhi_stack *stack, uint32_t **top, float distance) {
    tbvhi_cull_above(stack->entries + 1, top, distance);
}

/* Pushes the children in `mask`, and returns the next link to visit. */
typedef uint32_t tbvhi_order_step(const uint32_t *links, const uint32_t *keys, unsigned mask, uint32_t **top);

TBVHI_STEP uint32_t tbvhi_order_as_stored(const uint32_t *links, const uint32_t *keys, unsigned mask, uint32_t **top) {
    if (!mask) return tbvhi_pop(top);
    unsigned child = tbvhi_lowest_bit(mask);
    while ((mask &= mask - 1) != 0) {
        tbvhi_push(top, links[child], keys[child]);
        child = tbvhi_lowest_bit(mask);
    }
    return links[child];
}

/* Visits the child with the lowest key first, by an insertion sort on the stack. */
TBVHI_STEP uint32_t tbvhi_order_by_insertion(const uint32_t *links, const uint32_t *keys, unsigned mask,
                                             uint32_t **top) {
    if (mask && !(mask & (mask - 1))) return links[tbvhi_lowest_bit(mask)];
    for (const uint32_t *first = *top; mask; mask &= mask - 1) {
        const unsigned child = tbvhi_lowest_bit(mask);
        uint32_t *at = (*top)++;
        for (; at > first && at[TBVHI_STACK_SIZE - 1] < keys[child]; at--) {
            at[0] = at[-1];
            at[TBVHI_STACK_SIZE] = at[TBVHI_STACK_SIZE - 1];
        }
        tbvhi_push(&at, links[child], keys[child]);
    }
    return tbvhi_pop(top);
}

/* Visits a node or a leaf, and returns the next link to visit. */
typedef uint32_t tbvhi_visit(void *state, uint32_t link);

/* The visits are constants at each call, so each query gets a loop of its own with them inlined. */
TBVHI_INLINE void tbvhi_walk(void *state, tbvhi_visit *visit_node, tbvhi_visit *visit_leaf) {
    for (uint32_t link = 0;; link = visit_leaf(state, link)) {
        while (!tbvhi_is_leaf(link)) link = visit_node(state, link);
        if (link == TBVHI_DONE) return;
    }
}

#endif
