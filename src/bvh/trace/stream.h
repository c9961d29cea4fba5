/* ---- Streams: several rays in flight ----
 *
 * A single ray waits for each node to arrive from memory, and for each mispredicted branch. Here rays take turns, one
 * visit at a time, and what a ray needs next is fetched while the others work. The rays wait in three lists: at a node,
 * at a leaf, or done. Each list has its own loop, so no branch depends on what a ray needs next. */
#ifndef TBVHI_TRACE_STREAM_H
#define TBVHI_TRACE_STREAM_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../tree/node.h"
#include "../tree/block.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "walk.h"
#include "rules.h"
#include "dispatch.h"
#include "ray.h"
#include "ray_walk.h"

/* The rays in flight. A word must have a bit for each. */
#define TBVHI_STREAM_WIDTH 24u
TBVHI_STATIC_ASSERT(stream_width, TBVHI_STREAM_WIDTH <= 32);

/* Addresses that are this far apart compete for one set of a first-level cache. */
#define TBVHI_CACHE_WAY 4096u

/* A ray's stack is mostly unused. It is padded to a whole way, so that the rays' other members lie side by side in the
 * cache. */
typedef struct tbvhi_stream_ray {
    TBVHI_ON_A_CACHE_LINE tbvhi_prepared_ray prepared;
    tbvhi_ray_walk walk;
    size_t index;
    uint32_t link;
    tbvh_hit hit;
    tbvhi_rules rules;
    tbvhi_stack stack;
    char padding[TBVHI_CACHE_WAY - sizeof(tbvhi_stack)];
} tbvhi_stream_ray;

/* The ends of the three lists. */
typedef struct tbvhi_stream_lists {
    tbvhi_stream_ray **at_node, **at_leaf, **done;
} tbvhi_stream_lists;

/* Moves rays to the lists for their next links, in a loop of its own: a store to an address that depends on a visit
 * would hold up the loads of the next visit. A list may be rewritten in place, as it is never written ahead of where it
 * is read. Each ray is stored in all three lists, and only its own list moves on. */
TBVHI_INLINE void tbvhi_move_to_lists(tbvhi_stream_lists *lists, tbvhi_stream_ray *const *rays,
                                      tbvhi_stream_ray *const *end) {
    uint32_t leaves = 0, finished = 0;
    for (tbvhi_stream_ray *const *ray = end; ray > rays; ray--) {
        leaves = 2 * leaves + tbvhi_is_leaf(ray[-1]->link);
        finished = 2 * finished + (ray[-1]->link == TBVHI_DONE);
    }
    for (; rays < end; rays++, leaves >>= 1, finished >>= 1) {
        *lists->at_node = *lists->at_leaf = *lists->done = *rays;
        lists->at_node += ~leaves & 1u;
        lists->at_leaf += (leaves ^ finished) & 1u;
        lists->done += finished & 1u;
    }
}

/* Fetches what a link leads to, or the root for TBVHI_DONE. Masks choose the offset, so there is no branch. */
TBVHI_INLINE void tbvhi_prefetch_link(const tbvhi_block *block, uint32_t link) {
    const size_t is_leaf = tbvhi_is_leaf(link), is_done = link == TBVHI_DONE, node = (size_t)link * sizeof(tbvhi_node);
    const size_t leaf = (size_t)(block->slots - block->nodes) +
                        (size_t)tbvhi_leaf_first(link) * TBVHI_CPU_TRIANGLE_WORDS * sizeof(float);
    tbvhi_prefetch_lines(block->nodes + ((node & (is_leaf - 1)) | (leaf & (is_done - is_leaf))));
}

/* Starts the batch's next ordinary ray, and traces the others before it one by one. False if none is left. */
TBVHI_INLINE bool tbvhi_stream_refill(tbvhi_stream_ray *ray, const tbvhi_batch *batch, size_t *next, size_t end,
                                      bool any_hit) {
    while (*next < end) {
        const tbvh_ray *given = &batch->rays[ray->index = (*next)++];
        tbvhi_set_miss(&ray->hit, given);
        if (batch->query) ray->rules = tbvhi_rules_for(batch->query, given, ray->index);
        const tbvhi_rules *rules = batch->query ? &ray->rules : NULL;
        if (!TBVHI_RARELY(!tbvhi_ray_is_ordinary(given, given->tmax, batch->bvh->near_limit))) {
            ray->link = 0;
            tbvhi_start_ray_walk(&ray->walk, batch->bvh, given, &ray->hit, rules, &ray->prepared, &ray->stack);
            return true;
        }
        (void)batch->bvh->isa->general[any_hit](batch->bvh, given, &ray->hit, rules);
        tbvhi_store_result(batch, ray->index, &ray->hit, any_hit);
    }
    return false;
}

/* `order` should have no branches, and must end in a pop: the next link is read from the stack. */
TBVHI_INLINE void tbvhi_stream(const tbvhi_batch *batch, size_t next, size_t end, bool any_hit,
                               tbvhi_node_test *test_node, tbvhi_order_step *order, tbvhi_leaf_test *test_leaf) {
    const tbvhi_block block = batch->bvh->block;
    tbvhi_stream_ray rays[TBVHI_STREAM_WIDTH];
    tbvhi_stream_ray *at_node[TBVHI_STREAM_WIDTH + 1], *at_leaf[TBVHI_STREAM_WIDTH + 1], *done[TBVHI_STREAM_WIDTH + 1];
    tbvhi_stream_lists lists = {at_node, at_leaf, done};
    for (unsigned i = 0; i < TBVHI_STREAM_WIDTH && tbvhi_stream_refill(&rays[i], batch, &next, end, any_hit); i++)
        *lists.at_node++ = &rays[i];

    while (lists.at_node > at_node || lists.at_leaf > at_leaf) {
        tbvhi_stream_ray **const nodes_end = lists.at_node;
        for (tbvhi_stream_ray **ray = at_node; ray < nodes_end; ray++)
            (void)tbvhi_trace_node(&(*ray)->walk, (*ray)->link, false, any_hit, test_node, order);
        for (tbvhi_stream_ray **ray = at_node; ray < nodes_end; ray++)
            tbvhi_prefetch_link(&block, (*ray)->link = *(*ray)->walk.top);
        lists.at_node = at_node;
        tbvhi_move_to_lists(&lists, at_node, nodes_end);

        tbvhi_stream_ray **const leaves_end = lists.at_leaf;
        for (tbvhi_stream_ray **ray = at_leaf; ray < leaves_end; ray++)
            tbvhi_prefetch_link(&block, (*ray)->link =
                                            tbvhi_trace_leaf(&(*ray)->walk, (*ray)->link, false, any_hit, test_leaf));
        lists.at_leaf = at_leaf;
        tbvhi_move_to_lists(&lists, at_leaf, leaves_end);

        while (lists.done > done) {
            tbvhi_stream_ray *ray = *--lists.done;
            tbvhi_store_result(batch, ray->index, &ray->hit, any_hit);
            if (tbvhi_stream_refill(ray, batch, &next, end, any_hit)) *lists.at_node++ = ray;
        }
    }
}

/* Defines the tbvhi_stream_functions `isa`_stream_closest and _stream_any. */
#define TBVHI_DEFINE_STREAMS(isa, target, test_node, order, test_leaf)                                                 \
    target TBVHI_FLATTEN static void isa##_stream_closest(const tbvhi_batch *batch, size_t begin, size_t end) {        \
        tbvhi_stream(batch, begin, end, false, test_node, order, test_leaf);                                           \
    }                                                                                                                  \
    target TBVHI_FLATTEN static void isa##_stream_any(const tbvhi_batch *batch, size_t begin, size_t end) {            \
        tbvhi_stream(batch, begin, end, true, test_node, order, test_leaf);                                            \
    }

#endif
