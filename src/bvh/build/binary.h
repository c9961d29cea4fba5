/* ---- The binary tree, which every builder makes and the collapse takes ----
 *
 * Siblings are a pair of adjacent nodes, the first at an even index. The root is node 0 and has no sibling, so node 1
 * is unused. Which indices the pairs get depends on timing, so nothing may depend on their order. */
#ifndef TBVHI_BUILD_BINARY_H
#define TBVHI_BUILD_BINARY_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../base/atomic.h"

#define TBVHI_FIRST_PAIR 2u

typedef struct tbvhi_binary_node {
    float lo[3];
    uint32_t link; /* the first of two adjacent children, or TBVHI_LEAF and its first entry in `prims` */
    float hi[3];
    uint32_t count; /* of primitives; in an inner node only an estimate, for sharing out work */
} tbvhi_binary_node;

typedef struct tbvhi_binary {
    tbvhi_binary_node *nodes;
    uint32_t *prims;      /* the id of each reference */
    uint32_t capacity;    /* the most references */
    tbvhi_atomic claimed; /* nodes, from the first pair on */
    uint32_t depth;       /* no leaf is deeper than this, with the root at 0 */
} tbvhi_binary;

/* A subtree's nodes lie roughly in the order in which a pass reads them, so a pass prefetches this many nodes ahead.
 * The array has room for that. */
#define TBVHI_NODES_AHEAD 64u

/* A thread claims up to this many pairs at a time. That is seldom enough not to contend, and only the memory that the
 * tree needs is touched. */
#define TBVHI_PAIRS_PER_CLAIM 256u

/* The nodes that a subtree has claimed and not yet used. */
typedef struct tbvhi_node_run {
    uint32_t next, end;
    uint32_t spare; /* the pairs that it may still claim */
} tbvhi_node_run;

/* Returns the first node of a new pair. `run->spare` starts as the most pairs that the subtree can need, which is one
 * less than its references. No subtree claims more, so the tree stays within two nodes for each reference. */
TBVHI_INLINE uint32_t tbvhi_claim_pair(tbvhi_binary *tree, tbvhi_node_run *run) {
    if (run->next == run->end) {
        TBVHI_ASSERT(run->spare > 0);
        const uint32_t pairs = tbvhi_minu(run->spare, TBVHI_PAIRS_PER_CLAIM);
        run->spare -= pairs;
        run->next = TBVHI_FIRST_PAIR + tbvhi_atomic_add(&tree->claimed, 2 * pairs);
        run->end = run->next + 2 * pairs;
        TBVHI_ASSERT(run->end <= TBVHI_FIRST_PAIR + 2 * tree->capacity);
    }
    run->next += 2;
    return run->next - 2;
}

TBVHI_INLINE uint32_t tbvhi_claim_one_pair(tbvhi_binary *tree) {
    return TBVHI_FIRST_PAIR + tbvhi_atomic_add(&tree->claimed, 2);
}

/* The number of nodes, once the tree is built. */
TBVHI_INLINE size_t tbvhi_binary_size(const tbvhi_binary *tree) {
    return (size_t)tree->claimed.value + TBVHI_FIRST_PAIR;
}

TBVHI_INLINE tbvhi_bounds tbvhi_binary_bounds(const tbvhi_binary_node *node) {
    return tbvhi_bounds_make(tbvhi_f4_xyz0(tbvhi_f4_load(node)),
                             tbvhi_f4_xyz0(tbvhi_f4_load((const char *)node + offsetof(tbvhi_binary_node, hi))));
}

TBVHI_INLINE void tbvhi_set_binary(tbvhi_binary_node *node, tbvhi_bounds bounds, uint32_t link, uint32_t count) {
    tbvhi_f4_store(node, bounds.lo);
    tbvhi_f4_store((char *)node + offsetof(tbvhi_binary_node, hi), bounds.hi);
    node->link = link;
    node->count = count;
}

/* Whether a range at this depth must be split into equal halves. A worse split could leave too few levels below
 * TBVH_MAX_DEPTH to halve it down to single references. */
TBVHI_INLINE bool tbvhi_must_halve(uint32_t depth, uint32_t count) {
    return depth + tbvhi_highest_bit(count) + 2 > TBVH_MAX_DEPTH;
}

#endif
