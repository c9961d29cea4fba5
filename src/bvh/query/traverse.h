/* ---- A traversal with the caller's test for boxes ----
 *
 * Keys and the limit are kept as the bits of floats that are not negative, which have the same order. */
#ifndef TBVHI_QUERY_TRAVERSE_H
#define TBVHI_QUERY_TRAVERSE_H

#include "../api.h"
#include "../api/traversal.h"
#include "../../format.h"
#include "../../traps.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/bounds.h"
#include "../base/time.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "../tree/kind_instances.h"
#include "../tree/invert.h"
#include "../trace/walk.h"
#include "../trace/rules.h"
#include "items.h"
#include "visited.h"

/* The key of a box that fails the test. It is above every limit. */
#define TBVHI_FAILED_KEY UINT32_MAX

/* What one call keeps from tree to tree. */
typedef struct tbvhi_traversal {
    tbvh_visitor visitor;
    tbvhi_rules rules;
    const tbvh_allocator *allocator;
    uint32_t limit;
    bool is_over;
    tbvh_status status;
    tbvhi_visited visited; /* open while the walk is in a tree with splits, which holds no other trees */
} tbvhi_traversal;

typedef struct tbvhi_visitor_walk {
    tbvhi_traversal *traversal;
    const tbvhi_instance_slot *instance; /* the one that the tree is seen through, as the world sees it, or NULL */
    tbvh_item shared;                    /* what the tree's items have in common */
    tbvhi_moment moment;
    bool has_repeats;
    uint32_t *top;
    tbvhi_stack stack;
} tbvhi_visitor_walk;

static uint32_t tbvhi_test_box(const tbvhi_traversal *traversal, const tbvh_box *box) {
    const float key = traversal->visitor.test(traversal->visitor.user, box);
    if (tbvhi_is_nan(key) || tbvhi_magnitude_bits(key) == 0) return 0;
    return tbvhi_sign_bit(key) ? TBVHI_FAILED_KEY : tbvhi_bits(key);
}

/* Shows the visitor an item whose box has this key, and returns whether to go on into it. */
TBVHI_NOINLINE bool tbvhi_show_item(tbvhi_traversal *traversal, tbvh_item *item, uint32_t key) {
    float limit = tbvhi_float(traversal->limit);
    item->key = tbvhi_float(key);
    const tbvh_visit answer = traversal->visitor.visit(traversal->visitor.user, item, &limit);
    const bool is_negative = tbvhi_sign_bit(limit) && tbvhi_magnitude_bits(limit) != 0 && !tbvhi_is_nan(limit);
    traversal->limit = tbvhi_minu(traversal->limit, tbvhi_magnitude_bits(limit));
    if ((unsigned)answer > TBVH_VISIT_STOP) traversal->status = TBVH_ERROR_ARGUMENT;
    traversal->is_over = (unsigned)answer >= TBVH_VISIT_STOP || is_negative;
    return answer == TBVH_VISIT_CONTINUE && !traversal->is_over && key <= traversal->limit;
}

/* A child's box in the world. A layout's rounding may take it past the tree's bounds, even to infinity, so it is cut
 * back to them. False if it is empty. */
TBVHI_NOINLINE bool tbvhi_child_in_world(const tbvhi_visitor_walk *walk, const tbvhi_node *node, unsigned child,
                                         tbvh_box *box) {
    const tbvhi_bounds bounds = tbvhi_bounds_intersection(
        tbvhi_child_bounds(node, child), tbvhi_bounds_from_box(&walk->shared.bvh->block.header->bounds));
    if (node->links[child] == TBVHI_NO_CHILD || tbvhi_bounds_is_empty(bounds)) return false;
    *box = tbvhi_box_in_world(tbvhi_bounds_to_box(bounds), walk->shared.transform);
    return true;
}

/* An instance has its box in its node, and not in its slot. So it waits on the stack as a leaf's link that holds the
 * numbers of the node and the child. */
TBVHI_STATIC_ASSERT(a_link_can_name_a_child, TBVHI_CHILD_BITS == TBVHI_LEAF_COUNT_BITS);

TBVHI_STEP uint32_t tbvhi_traverse_node(void *state, uint32_t link) {
    tbvhi_visitor_walk *walk = (tbvhi_visitor_walk *)state;
    const tbvh_bvh *bvh = walk->shared.bvh;
    tbvhi_node buffer;
    TBVHI_ASSERT(tbvhi_has_room(&walk->stack, walk->top));
    const tbvhi_node *node = tbvhi_node_at(bvh, link, walk->moment, &buffer);
    uint32_t links[TBVHI_MAX_WIDTH], keys[TBVHI_MAX_WIDTH];
    unsigned passed = 0;
    for (unsigned child = 0; child < bvh->layout->width; child++) {
        tbvh_box box;
        if (!tbvhi_child_in_world(walk, node, child, &box)) continue;
        const bool is_instance = bvh->kind == TBVH_KIND_INSTANCES && tbvhi_is_leaf(node->links[child]);
        links[child] = is_instance ? TBVHI_LEAF | link << TBVHI_CHILD_BITS | child : node->links[child];
        keys[child] = tbvhi_test_box(walk->traversal, &box);
        passed |= (unsigned)(keys[child] <= walk->traversal->limit) << child;
    }
    return tbvhi_order_by_insertion(links, keys, passed, &walk->top);
}

TBVHI_NOINLINE void tbvhi_traverse_tree(tbvhi_traversal *traversal, const tbvh_bvh *bvh,
                                        const tbvhi_instance_slot *instance, unsigned levels);

/* The box in the node is loose around an instance that moves or is nested, and that of the instance's own tree is loose
 * under a rotation. Both hold it, so the item gets what they share. */
TBVHI_NOINLINE void tbvhi_traverse_instance(const tbvhi_visitor_walk *walk, uint32_t index, unsigned child) {
    tbvhi_traversal *traversal = walk->traversal;
    const tbvh_bvh *scene = walk->shared.bvh;
    tbvhi_node node_buffer;
    tbvhi_instance_slot slot_buffer;
    tbvh_item item = walk->shared;
    const tbvhi_node *node = tbvhi_node_at(scene, index, walk->moment, &node_buffer);
    const tbvhi_instance_slot *slot = tbvhi_instance_at(scene, tbvhi_leaf_first(node->links[child]));
    if (!(slot->mask & traversal->rules.mask) || !tbvhi_child_in_world(walk, node, child, &item.box)) return;
    const tbvhi_instance_slot *placed =
        tbvhi_instance_in_world(scene, slot, walk->instance, traversal->rules.time, &slot_buffer);
    item.prim = tbvhi_instance_number(slot);
    item.instance = placed->first_path;
    item.transform = placed->transform;
    item.bvh = tbvhi_blas_of(scene, slot);
    const tbvh_box own = tbvhi_box_in_world(item.bvh->block.header->bounds, item.transform);
    const tbvhi_bounds both = tbvhi_bounds_intersection(tbvhi_bounds_from_box(&item.box), tbvhi_bounds_from_box(&own));
    if (tbvhi_bounds_is_empty(both)) return;
    item.box = tbvhi_bounds_to_box(both);
    const uint32_t key = tbvhi_test_box(traversal, &item.box);
    if (key <= traversal->limit && tbvhi_show_item(traversal, &item, key))
        tbvhi_traverse_tree(traversal, item.bvh, placed, item.levels + 1);
}

/* Whether a primitive of a tree with splits is met for the first time. It ends the traversal if memory runs out. */
static bool tbvhi_is_first_visit(tbvhi_traversal *traversal, uint32_t prim) {
    if (tbvhi_reserve_visited(traversal->allocator, &traversal->visited))
        return tbvhi_add_visited(&traversal->visited, prim);
    traversal->status = TBVH_ERROR_MEMORY;
    traversal->is_over = true;
    return false;
}

static void tbvhi_traverse_primitives(const tbvhi_visitor_walk *walk, uint32_t link) {
    tbvhi_traversal *traversal = walk->traversal;
    tbvh_item items[TBVHI_MAX_LEAF];
    uint32_t keys[TBVHI_MAX_LEAF];
    const unsigned count = tbvhi_read_items(&walk->shared, link, walk->moment, items);
    for (unsigned i = 0; i < count; i++) {
        const bool is_seen = tbvhi_is_seen(&traversal->rules, walk->shared.bvh, items[i].prim);
        keys[i] = is_seen ? tbvhi_test_box(traversal, &items[i].box) : TBVHI_FAILED_KEY;
    }
    for (unsigned left = count; left > 0 && !traversal->is_over; left--) {
        unsigned lowest = 0;
        for (unsigned i = 1; i < count; i++) lowest = keys[i] < keys[lowest] ? i : lowest;
        if (keys[lowest] > traversal->limit) return;
        if (!walk->has_repeats || tbvhi_is_first_visit(traversal, items[lowest].prim))
            (void)tbvhi_show_item(traversal, &items[lowest], keys[lowest]);
        keys[lowest] = TBVHI_FAILED_KEY;
    }
}

TBVHI_STEP uint32_t tbvhi_traverse_leaf(void *state, uint32_t link) {
    tbvhi_visitor_walk *walk = (tbvhi_visitor_walk *)state;
    const tbvhi_traversal *traversal = walk->traversal;
    const uint32_t limit = traversal->limit;
    if (walk->shared.kind == TBVH_KIND_INSTANCES)
        tbvhi_traverse_instance(walk, tbvhi_leaf_first(link), link & TBVHI_CHILD_MASK);
    else
        tbvhi_traverse_primitives(walk, link);
    if (traversal->is_over) return TBVHI_DONE;
    if (traversal->limit < limit) tbvhi_cull_stack(&walk->stack, &walk->top, tbvhi_float(traversal->limit));
    return tbvhi_pop(&walk->top);
}

TBVHI_NOINLINE void tbvhi_traverse_tree(tbvhi_traversal *traversal, const tbvh_bvh *bvh,
                                        const tbvhi_instance_slot *instance, unsigned levels) {
    tbvhi_visitor_walk walk;
    walk.traversal = traversal;
    walk.instance = instance;
    memset(&walk.shared, 0, sizeof walk.shared);
    walk.shared.kind = bvh->kind;
    walk.shared.instance = traversal->rules.instance = instance ? instance->first_path : TBVH_NONE;
    walk.shared.levels = levels;
    walk.shared.transform = instance ? instance->transform : NULL;
    walk.shared.bvh = bvh;
    walk.moment = tbvhi_moment_of(bvh, traversal->rules.time);
    walk.has_repeats = bvh->kind != TBVH_KIND_INSTANCES && tbvhi_has_splits(bvh);
    walk.top = tbvhi_stack_start(&walk.stack);
    if (walk.has_repeats) tbvhi_open_visited(&traversal->visited);
    tbvhi_walk(&walk, tbvhi_traverse_node, tbvhi_traverse_leaf);
    if (walk.has_repeats) tbvhi_close_visited(traversal->allocator, &traversal->visited);
}

TBVH_API tbvh_status tbvh_traverse(const tbvh_bvh *bvh, const tbvh_visitor *visitor, const tbvh_query *query) {
    if (!bvh || !visitor || !visitor->test || !visitor->visit) return TBVH_ERROR_ARGUMENT;
    tbvhi_traps traps;
    tbvhi_mask_traps(&traps);
    tbvhi_traversal traversal;
    traversal.visitor = *visitor;
    traversal.rules = tbvhi_rules_for(query, NULL, 0);
    traversal.allocator = &bvh->options.allocator;
    traversal.limit = TBVHI_INFINITY_BITS;
    traversal.is_over = false;
    traversal.status = TBVH_OK;
    tbvhi_traverse_tree(&traversal, bvh, NULL, 0);
    tbvhi_restore_traps(&traps);
    return traversal.status;
}

#endif
