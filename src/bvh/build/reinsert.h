/* ---- Parallel reinsertion (Meister and Bittner 2018) ----
 *
 * It works on a copy of the tree's largest nodes, where nearly all the gain is. In each round they look, all at once,
 * for the position at which they would shrink the tree's area the most. The moves are then made one by one, the best
 * first, leaving out those that an earlier one has disturbed. */
#ifndef TBVHI_BUILD_REINSERT_H
#define TBVHI_BUILD_REINSERT_H

#include "../api.h"
#include "../../format.h"
#include "../../building.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/keys.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../base/memory.h"
#include "../base/pool.h"
#include "../base/sort.h"
#include "../tree/node.h"
#include "presets.h"
#include "binary.h"
#include "builder.h"

/* Makes node `from` the sibling of node `to`, which is 0 if no move pays. */
typedef struct tbvhi_move {
    uint32_t from, to;
    float gain; /* the area saved */
} tbvhi_move;

/* The copy. A node whose children were not copied counts as a leaf, and its link is TBVHI_LEAF with an index into
 * `cut_links`. */
typedef struct tbvhi_reinsertion {
    tbvhi_binary_node *nodes;
    uint32_t *cut_links; /* the links that such nodes have in the tree */
    uint32_t *parents;   /* by pair, which is node / 2 */
    uint32_t *homes;     /* by pair: where it came from in the tree, and so where it goes back to */
    uint8_t *heights;    /* by node: no leaf is more levels below it */
    uint8_t *moved_in;   /* by node: the last round that changed it */
    tbvhi_move *moves;
    uint64_t *keys; /* for sorting the moves, and before that for the queue */
    uint32_t count;
} tbvhi_reinsertion;

/* To copy the largest nodes first, a rough order is enough. Nodes wait in linked lists, one for each class of area. The
 * class is the top bits of the float: its exponent, and two more. */
#define TBVHI_AREA_CLASS_SHIFT (TBVHI_MANTISSA_BITS - 2)
#define TBVHI_AREA_CLASSES ((TBVHI_MAGNITUDE_MASK >> TBVHI_AREA_CLASS_SHIFT) + 1)

typedef struct tbvhi_area_queue {
    uint32_t firsts[TBVHI_AREA_CLASSES];
    uint64_t *nexts;  /* by node */
    uint32_t largest; /* no class above this has a node */
} tbvhi_area_queue;

static void tbvhi_copy_in(tbvhi_reinsertion *work, tbvhi_area_queue *queue, uint32_t index,
                          const tbvhi_binary_node *node, uint32_t height) {
    work->nodes[index] = *node;
    work->nodes[index].link = TBVHI_LEAF | index;
    work->cut_links[index] = node->link;
    work->heights[index] = (uint8_t)(tbvhi_is_leaf(node->link) ? 0 : height);
    work->moved_in[index] = 0;
    if (tbvhi_is_leaf(node->link)) return;
    const uint32_t area_class = tbvhi_minu(
        tbvhi_magnitude_bits(tbvhi_bounds_area(tbvhi_binary_bounds(node))) >> TBVHI_AREA_CLASS_SHIFT, queue->largest);
    queue->nexts[index] = queue->firsts[area_class];
    queue->firsts[area_class] = index;
}

/* Copies up to `limit` nodes, the children of the largest first. As in the tree, node 1 is unused. */
static void tbvhi_copy_largest(tbvhi_reinsertion *work, const tbvhi_binary *tree, uint32_t limit) {
    tbvhi_area_queue queue;
    memset(queue.firsts, 0xff, sizeof queue.firsts);
    queue.nexts = work->keys;
    queue.largest = TBVHI_AREA_CLASSES - 1;
    tbvhi_copy_in(work, &queue, 0, &tree->nodes[0], tree->depth);
    for (work->count = TBVHI_FIRST_PAIR; work->count < limit; work->count += 2) {
        while (queue.largest > 0 && queue.firsts[queue.largest] == TBVH_NONE) queue.largest--;
        const uint32_t parent = queue.firsts[queue.largest], pair = work->count;
        if (parent == TBVH_NONE) return;
        queue.firsts[queue.largest] = (uint32_t)queue.nexts[parent];
        const uint32_t home = work->homes[pair / 2] = work->cut_links[parent];
        work->parents[pair / 2] = parent;
        work->nodes[parent].link = pair;
        for (uint32_t i = 0; i < 2; i++)
            tbvhi_copy_in(work, &queue, pair + i, &tree->nodes[home + i], work->heights[parent] - 1u);
    }
}

static void tbvhi_copy_back(const tbvhi_reinsertion *work, tbvhi_binary *tree) {
    for (uint32_t i = 0; i < work->count; i += i ? 1 : TBVHI_FIRST_PAIR) {
        tbvhi_binary_node node = work->nodes[i];
        node.link = tbvhi_is_leaf(node.link) ? work->cut_links[node.link & ~TBVHI_LEAF] : work->homes[node.link / 2];
        tree->nodes[i ? work->homes[i / 2] + i % 2 : 0] = node;
    }
}

/* The search for the best move of one node, which has this box and area. */
typedef struct tbvhi_search {
    tbvhi_bounds box;
    float area;
    uint32_t steps_left;
    tbvhi_move *best;
} tbvhi_search;

/* Tries each position in a subtree, by branch and bound. `gain` is the area saved by taking the node out, less what the
 * nodes above this subtree would grow by taking it in. */
TBVHI_INLINE void tbvhi_search_below(const tbvhi_binary_node *nodes, tbvhi_search *search, uint32_t root, float gain) {
    struct {
        uint32_t node;
        float gain;
    } stack[TBVH_MAX_DEPTH + 2];
    stack[0].node = root;
    stack[0].gain = gain;
    for (unsigned size = 1; size > 0 && search->steps_left > 0;) {
        size--;
        if (stack[size].gain - search->area <= search->best->gain) continue;
        search->steps_left--;
        const uint32_t index = stack[size].node, link = nodes[index].link;
        const tbvhi_bounds box = tbvhi_binary_bounds(&nodes[index]);
        const float gain_here = stack[size].gain - tbvhi_bounds_area(tbvhi_bounds_union(box, search->box));
        if (gain_here > search->best->gain) {
            search->best->gain = gain_here;
            search->best->to = index;
        }
        const float gain_below = gain_here + tbvhi_bounds_area(box);
        if (tbvhi_is_leaf(link) || gain_below - search->area <= search->best->gain) continue;
        TBVHI_ASSERT(size <= TBVH_MAX_DEPTH);
        for (uint32_t child = link; child < link + 2; child++) {
            stack[size].node = child;
            stack[size++].gain = gain_below;
        }
    }
}

TBVHI_INLINE uint32_t tbvhi_sibling(uint32_t node) { return node ^ 1u; }

/* Climbs from the node, shrinking each ancestor as if the node were gone, and searches the subtree beside each. */
static void tbvhi_find_move(const tbvhi_reinsertion *work, tbvhi_move *move) {
    const tbvhi_binary_node *nodes = work->nodes;
    const tbvhi_bounds box = tbvhi_binary_bounds(&nodes[move->from]);
    tbvhi_search search = {box, tbvhi_bounds_area(box), TBVHI_SEARCH_STEPS, move};
    const uint32_t parent = work->parents[move->from / 2];
    float gain = tbvhi_bounds_area(tbvhi_binary_bounds(&nodes[parent]));
    tbvhi_bounds shrunk = tbvhi_bounds_empty();
    move->to = 0;
    move->gain = gain * TBVHI_LEAST_MOVE_GAIN;
    for (uint32_t at = move->from; at != 0;) {
        tbvhi_search_below(nodes, &search, tbvhi_sibling(at), gain);
        shrunk = tbvhi_bounds_union(shrunk, tbvhi_binary_bounds(&nodes[tbvhi_sibling(at)]));
        at = work->parents[at / 2];
        if (at != parent) gain += tbvhi_bounds_area(tbvhi_binary_bounds(&nodes[at])) - tbvhi_bounds_area(shrunk);
    }
}

static void tbvhi_find_moves(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_reinsertion *work = (const tbvhi_reinsertion *)context;
    for (uint32_t i = begin; i < end; i++) {
        work->moves[i].from = TBVHI_FIRST_PAIR + i;
        tbvhi_find_move(work, &work->moves[i]);
    }
}

/* Earlier moves may have put the target inside the moving subtree, or too deep for it. */
static bool tbvhi_move_is_safe(const tbvhi_reinsertion *work, const tbvhi_move *move) {
    uint32_t depth = 1 + tbvhi_maxu(work->heights[move->from], work->heights[move->to]);
    for (uint32_t at = move->to; at != 0; at = work->parents[at / 2], depth++)
        if (at == move->from) return false;
    return depth <= TBVH_MAX_DEPTH;
}

static void tbvhi_copy_binary_node(const tbvhi_reinsertion *work, uint32_t to, uint32_t from) {
    work->nodes[to] = work->nodes[from];
    work->heights[to] = work->heights[from];
    if (!tbvhi_is_leaf(work->nodes[to].link)) work->parents[work->nodes[to].link / 2] = to;
}

/* Refits an inner node, and its ancestors for as long as that changes a box or a height. */
static void tbvhi_refit_upward(const tbvhi_reinsertion *work, uint32_t index) {
    for (bool first = true;; index = work->parents[index / 2], first = false) {
        tbvhi_binary_node *node = &work->nodes[index];
        const tbvhi_binary_node *pair = &work->nodes[node->link];
        const tbvhi_bounds before = tbvhi_binary_bounds(node);
        const tbvhi_bounds after = tbvhi_bounds_union(tbvhi_binary_bounds(pair), tbvhi_binary_bounds(pair + 1));
        const uint32_t height = 1 + tbvhi_maxu(work->heights[node->link], work->heights[node->link + 1]);
        const bool same = height == work->heights[index] &&
                          !(tbvhi_f4_less(before.lo, after.lo) | tbvhi_f4_less(after.lo, before.lo) |
                            tbvhi_f4_less(before.hi, after.hi) | tbvhi_f4_less(after.hi, before.hi));
        tbvhi_set_binary(node, after, node->link, pair[0].count + pair[1].count);
        work->heights[index] = (uint8_t)height;
        if (index == 0 || (same && !first)) return;
    }
}

/* Moves node F to be beside node T. F itself stays where it is stored, and the others are copied round it: its sibling
 * S replaces their parent P, T goes where S was, and where T was there is now the parent of F and T.
 *
 *          A          B                  A          B
 *         / \        / \                / \        / \
 *        P   .      T   .      =>      S   .     new  .
 *       / \                                      / \
 *      F   S                                    F   T
 *
 * Nothing is done if an earlier move of this round touched F, S, P, T or B. */
static void tbvhi_make_move(const tbvhi_reinsertion *work, const tbvhi_move *move, uint8_t round) {
    const uint32_t sibling = tbvhi_sibling(move->from), parent = work->parents[move->from / 2];
    const uint32_t touched[5] = {move->from, sibling, parent, move->to, work->parents[move->to / 2]};
    for (unsigned i = 0; i < 5; i++)
        if (work->moved_in[touched[i]] == round) return;
    if (move->to == sibling || move->to == parent || !tbvhi_move_is_safe(work, move)) return;
    for (unsigned i = 0; i < 5; i++) work->moved_in[touched[i]] = round;
    tbvhi_copy_binary_node(work, parent, sibling);
    tbvhi_copy_binary_node(work, sibling, move->to);
    work->nodes[move->to].link = move->from & ~1u;
    work->parents[move->from / 2] = move->to;
    tbvhi_refit_upward(work, move->to);
    if (parent != 0) tbvhi_refit_upward(work, work->parents[parent / 2]);
}

#define TBVHI_SEARCHES_PER_CHUNK 8u

/* Tries to move the first `count` nodes after the root. The gains are sorted by the top 30 of their 31 bits. */
static void tbvhi_reinsertion_round(tbvhi_reinsertion *work, tbvhi_pool *pool, uint32_t count, uint8_t round) {
    tbvhi_parallel_for(pool, count, TBVHI_SEARCHES_PER_CHUNK, tbvhi_find_moves, work);
    uint64_t *unsorted = work->keys, *sorted = work->keys + count;
    uint32_t useful = 0, offsets[TBVHI_RADIX];
    for (uint32_t i = 0; i < count; i++)
        if (work->moves[i].to != 0)
            unsorted[useful++] = tbvhi_long_key(tbvhi_magnitude_bits(work->moves[i].gain) >> 1, i);
    tbvhi_radix_sort(NULL, unsorted, sorted, useful, 3 * TBVHI_RADIX_BITS, offsets);
    while (useful > 0) tbvhi_make_move(work, &work->moves[tbvhi_long_key_index(sorted[--useful])], round);
}

/* Moves near the root disturb each other the most, so the first rounds take few nodes and each takes half as many
 * again, until the full rounds take the whole copy. */
static tbvh_status tbvhi_reinsert(tbvhi_builder *builder) {
    const tbvhi_quality_preset *quality = builder->quality;
    if (builder->source->count < quality->reinsert_from) return TBVH_OK;
    const tbvh_allocator *allocator = builder->allocator;
    uint32_t limit = builder->source->count / quality->prims_per_node + quality->extra_nodes;
    limit += limit % 2;
    tbvhi_reinsertion work;
    work.nodes = TBVHI_NEW(allocator, tbvhi_binary_node, limit);
    work.cut_links = TBVHI_NEW(allocator, uint32_t, (size_t)2 * limit);
    work.heights = TBVHI_NEW(allocator, uint8_t, (size_t)2 * limit);
    work.moves = TBVHI_NEW(allocator, tbvhi_move, limit);
    work.keys = TBVHI_NEW(allocator, uint64_t, (size_t)2 * limit);
    const bool allocated = work.nodes && work.cut_links && work.heights && work.moves && work.keys;
    if (allocated) {
        work.parents = work.cut_links + limit;
        work.homes = work.parents + limit / 2;
        work.moved_in = work.heights + limit;
        tbvhi_copy_largest(&work, &builder->tree, limit);
        uint8_t round = 1;
        for (uint32_t count = TBVHI_FIRST_ROUND_NODES; count < work.count - TBVHI_FIRST_PAIR; count += count / 2)
            tbvhi_reinsertion_round(&work, builder->pool, count, round++);
        for (unsigned i = 0; i < quality->full_rounds; i++)
            tbvhi_reinsertion_round(&work, builder->pool, work.count - TBVHI_FIRST_PAIR, round++);
        tbvhi_copy_back(&work, &builder->tree);
    }
    tbvhi_release(allocator, work.nodes);
    tbvhi_release(allocator, work.cut_links);
    tbvhi_release(allocator, work.heights);
    tbvhi_release(allocator, work.moves);
    tbvhi_release(allocator, work.keys);
    return allocated ? TBVH_OK : TBVH_ERROR_MEMORY;
}

#endif
