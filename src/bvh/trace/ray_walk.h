/* ---- One ray's visits to nodes and leaves ----
 *
 * An instruction set supplies four operations: a tbvhi_preparation, a tbvhi_node_test, a tbvhi_order_step and a
 * tbvhi_leaf_test. TBVHI_DEFINE_TRACES puts them together with the code here. */
#ifndef TBVHI_TRACE_RAY_WALK_H
#define TBVHI_TRACE_RAY_WALK_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/time.h"
#include "../tree/node.h"
#include "../tree/block.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "../tree/kind_shapes.h"
#include "../tree/kind_instances.h"
#include "walk.h"
#include "rules.h"
#include "dispatch.h"
#include "ray.h"
#include "anchor.h"
#include "triangle.h"
#include "curves.h"
#include "segment.h"

/* Returns a bit for each child that the ray enters, and every child's key. The far planes have a scale of their own, so
 * that the slabs can stand for a whole packet. `anchored` says which form of the test they are for. */
typedef unsigned tbvhi_node_test(const tbvhi_node *node, const tbvhi_slabs *slabs, const float *far_scale,
                                 bool anchored, uint32_t *keys);

/* Tests all the triangles of a leaf. tbvhi_lanes describes the result. */
typedef unsigned tbvhi_leaf_test(tbvhi_triangles leaf, const tbvhi_shear *shear, tbvhi_lanes *lanes);

/* The walk reaches this through a pointer that the compiler has been made to forget, so that it stays in memory. A load
 * copies a float to every lane at no cost, while a shuffle from a register would compete with the arithmetic. */
typedef struct tbvhi_prepared_ray {
    tbvhi_slabs slabs;
    tbvhi_shear shear;
} tbvhi_prepared_ray;

typedef struct tbvhi_ray_walk {
    tbvhi_prepared_ray *prepared;
    bool found;
    uint32_t *top, *bottom; /* of its part of the stack */
    tbvhi_stack *stack;
    const tbvh_bvh *bvh;
    const tbvh_ray *ray;
    const tbvhi_rules *rules;
    tbvh_hit *hit;
    const tbvhi_anchored_range *range; /* set only for an anchored ray */
    const tbvhi_curve_walk *curves;    /* set only in a tree of curves */
    tbvhi_moment moment;               /* not set in a plain tree */
} tbvhi_ray_walk;

/* The ray has been prepared. */
TBVHI_INLINE void tbvhi_start_ray_walk(tbvhi_ray_walk *walk, const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit,
                                       const tbvhi_rules *rules, tbvhi_prepared_ray *prepared, tbvhi_stack *stack) {
    prepared->shear.edges_once = rules && rules->edges_once;
    walk->prepared = prepared;
    TBVHI_FORGET(walk->prepared);
    walk->found = false;
    walk->top = walk->bottom = tbvhi_stack_start(stack);
    walk->stack = stack;
    walk->bvh = bvh;
    walk->ray = ray;
    walk->rules = rules;
    walk->hit = hit;
}

/* Asks the caller's function for the shape's hits, nearest first, until the filter accepts one. */
TBVHI_NOINLINE bool tbvhi_trace_shape(const tbvh_bvh *bvh, uint32_t slot, const tbvh_ray *ray, tbvh_hit *hit,
                                      const tbvhi_rules *rules) {
    const tbvhi_shape_slot *shape = tbvhi_shape_at(bvh, slot);
    const tbvh_shape_callbacks *callbacks = &bvh->options.shapes;
    tbvh_ray rest = *ray;
    rest.tmax = hit->prim == TBVH_NONE ? hit->t : nextafterf(hit->t, FLT_MAX); /* lets a tie through */
    while (shape->live && (!rules || tbvhi_is_seen(rules, bvh, shape->prim))) {
        tbvh_hit candidate = {0.0f, 0.0f, 0.0f, 0, 0};
        if (!callbacks->intersect(callbacks->user, bvh->block.header->tag, shape->prim, &rest, &candidate)) break;
        candidate.prim = shape->prim;
        candidate.instance = rules ? rules->instance : TBVH_NONE;
        if (!(candidate.t > rest.tmin) || !tbvhi_beats(&candidate, hit)) break;
        rest.tmin = candidate.t;
        if (rules && !tbvhi_passes_filter(rules, &candidate)) continue;
        *hit = candidate;
        return true;
    }
    return false;
}

/* `inner` are the rules for the scene's trees, of which this sets the path. `moves` is false if no instance does. */
TBVHI_INLINE bool tbvhi_trace_instance(const tbvhi_ray_walk *walk, uint32_t slot, tbvhi_rules *inner, bool moves,
                                       bool any_hit) {
    const tbvhi_instance_slot *instance = tbvhi_instance_at(walk->bvh, slot);
    if (!(instance->mask & inner->mask)) return false;
    const tbvh_bvh *blas = tbvhi_blas_of(walk->bvh, instance);
    tbvh_ray local;
    float inverse[3][4];
    moves = moves && instance->poses;
    if (moves) tbvhi_inverse_when(walk->bvh, instance, inner->time, inverse);
    tbvhi_to_object(moves ? (const void *)inverse : instance->inverse, walk->ray, &local);
    inner->instance = tbvhi_extend_path(walk->rules ? walk->rules->instance : TBVH_NONE, instance);
    return (inner->cost ? tbvhi_counting_trace(blas) : blas->trace[any_hit])(blas, &local, walk->hit, inner);
}

TBVHI_INLINE tbvhi_rules tbvhi_inner_rules(const tbvhi_ray_walk *walk) {
    return walk->rules ? *walk->rules : tbvhi_rules_for(NULL, walk->ray, 0);
}

/* Tests a leaf of any kind but triangles. */
TBVHI_NOINLINE bool tbvhi_trace_other(const tbvhi_ray_walk *walk, uint32_t link, bool any_hit) {
    tbvhi_rules inner = tbvhi_inner_rules(walk);
    switch (walk->bvh->kind) {
    case TBVH_KIND_TRIANGLES: break;
    case TBVH_KIND_SHAPES:
        return tbvhi_trace_shape(walk->bvh, tbvhi_leaf_first(link), walk->ray, walk->hit, walk->rules);
    case TBVH_KIND_INSTANCES: return tbvhi_trace_instance(walk, tbvhi_leaf_first(link), &inner, true, any_hit);
    case TBVH_KIND_CURVES: return tbvhi_trace_segments(walk->curves, link, any_hit, walk->hit, tbvhi_test_segments);
    }
    return false;
}

/* A ray that needs any hit visits the farthest child first, because near its origin it mostly meets the boxes of the
 * surface that it leaves. Its keys are inverted to that end. Its first hit ends the walk, so they are never compared
 * with a distance. */
TBVHI_INLINE unsigned tbvhi_test_children(const tbvhi_slabs *slabs, const tbvhi_node *node, bool anchored, bool any_hit,
                                          tbvhi_node_test *test, uint32_t *keys) {
    const unsigned mask = TBVHI_RARELY(anchored) ? test(node, slabs, slabs->scale, true, keys)
                                                 : test(node, slabs, slabs->scale, false, keys);
    if (any_hit)
        for (unsigned i = 0; i < TBVHI_MAX_WIDTH; i++) keys[i] ^= TBVHI_MAGNITUDE_MASK;
    return mask;
}

/* Any hit will do, and a leaf is the quickest way to one. A stream gains less from this than it pays. The keys keep
 * their signs, which mark the children that were missed. */
TBVHI_INLINE void tbvhi_put_leaves_first(const tbvhi_node *node, uint32_t *keys) {
    for (unsigned i = 0; i < TBVHI_MAX_WIDTH; i++)
        keys[i] = (keys[i] & ~TBVHI_MAGNITUDE_MASK) |
                  ((keys[i] & TBVHI_MAGNITUDE_MASK) | (~node->links[i] & TBVHI_LEAF)) >> 1;
}

/* Fetches a child in a plain tree. Only the one that was pushed last is worth it: the one that is visited first is
 * needed at once, and the others are often culled. */
TBVHI_INLINE void tbvhi_prefetch_child(const tbvh_bvh *bvh, uint32_t link) {
    if (tbvhi_is_leaf(link))
        tbvhi_prefetch_lines((const char *)tbvhi_cpu_triangles(bvh->block.slots, link).rows);
    else
        tbvhi_prefetch_lines((const char *)tbvhi_cpu_node(bvh, link));
}

/* From here on, `general` is a constant. It is false in the code for ordinary rays through plain trees, and true in the
 * code for any ray through any tree. */

TBVHI_INLINE uint32_t tbvhi_trace_node(tbvhi_ray_walk *walk, uint32_t link, bool general, bool any_hit,
                                       tbvhi_node_test *test, tbvhi_order_step *order) {
    tbvhi_node buffer;
    uint32_t keys[TBVHI_MAX_WIDTH];
    const tbvhi_node *node =
        general ? tbvhi_node_at(walk->bvh, link, walk->moment, &buffer) : tbvhi_cpu_node(walk->bvh, link);
    TBVHI_ASSERT(tbvhi_has_room(walk->stack, walk->top));
    if (general && walk->rules && walk->rules->cost) walk->rules->cost->nodes++;
    const tbvhi_slabs *slabs = &walk->prepared->slabs;
    const unsigned mask = tbvhi_test_children(slabs, node, general && slabs->is_anchored, any_hit, test, keys);
    if (any_hit) tbvhi_put_leaves_first(node, keys);
    const uint32_t *top = walk->top, next = order(node->links, keys, mask, &walk->top);
    if (!general && walk->top > top) tbvhi_prefetch_child(walk->bvh, walk->top[-1]);
    return next;
}

/* Only the triangles in the lanes of `mask` count. */
TBVHI_INLINE bool tbvhi_trace_triangles(const tbvhi_ray_walk *walk, tbvhi_triangles leaf, unsigned mask, bool any_hit,
                                        tbvhi_leaf_test *test) {
    tbvhi_lanes lanes;
    const tbvhi_shear *shear = &walk->prepared->shear;
    bool closer = false;
    for (unsigned bits = test(leaf, shear, &lanes) & (mask | mask << TBVHI_UNDECIDED_SHIFT);
         bits && !(any_hit && closer); bits &= bits - 1) {
        const unsigned bit = tbvhi_lowest_bit(bits);
        const tbvhi_tested tested = {leaf, bit % TBVHI_UNDECIDED_SHIFT, walk->ray, shear->axes};
        closer |= tbvhi_offer_triangle(&lanes, bit, tested, walk->bvh, walk->rules, walk->hit);
    }
    return closer;
}

/* Narrows the search if a leaf had a closer hit, and returns the next link to visit. */
TBVHI_INLINE uint32_t tbvhi_leave_leaf(tbvhi_ray_walk *walk, bool closer, bool general, bool any_hit) {
    if (closer) {
        walk->found = true;
        if (any_hit) return TBVHI_DONE;
        walk->prepared->shear.t = walk->hit->t;
        if (general && walk->prepared->slabs.is_anchored)
            (void)tbvhi_limit_anchored(&walk->prepared->slabs, walk->range, walk->ray->tmin, walk->hit->t);
        else
            tbvhi_shorten(&walk->prepared->slabs, walk->hit->t);
        tbvhi_cull_above(walk->bottom, &walk->top, walk->prepared->slabs.to);
    }
    return tbvhi_pop(&walk->top);
}

TBVHI_INLINE uint32_t tbvhi_trace_leaf(tbvhi_ray_walk *walk, uint32_t link, bool general, bool any_hit,
                                       tbvhi_leaf_test *test) {
    const tbvh_bvh *bvh = walk->bvh;
    TBVHI_ASSERT(tbvhi_leaf_first(link) + tbvhi_leaf_count(link) <= bvh->block.header->slot_count);
    if (general && walk->rules && walk->rules->cost) walk->rules->cost->prims += tbvhi_leaf_count(link);
    if (general && bvh->kind != TBVH_KIND_TRIANGLES)
        return tbvhi_leave_leaf(walk, tbvhi_trace_other(walk, link, any_hit), general, any_hit);
    tbvhi_triangle_buffer buffer;
    const tbvhi_triangles leaf =
        general ? tbvhi_read_triangles(bvh, link, walk->moment, &buffer) : tbvhi_cpu_triangles(bvh->block.slots, link);
    return tbvhi_leave_leaf(walk, tbvhi_trace_triangles(walk, leaf, ~0u, any_hit, test), general, any_hit);
}

/* The body of a tbvhi_trace_function. */
TBVHI_INLINE bool tbvhi_trace_ray(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvhi_rules *rules,
                                  bool general, bool any_hit, tbvhi_preparation *prepare, tbvhi_visit *visit_node,
                                  tbvhi_visit *visit_leaf) {
    tbvhi_prepared_ray prepared;
    const bool ordinary = prepare(ray, hit->t, bvh->near_limit, &prepared.slabs, &prepared.shear);
    if (TBVHI_RARELY(!ordinary)) {
        if (!general) return bvh->isa->general[any_hit](bvh, ray, hit, rules);
        if (!tbvhi_ray_is_usable(ray, hit->t)) return false;
        tbvhi_prepare_shear(ray, hit->t, &prepared.shear);
        tbvhi_prepare_slabs(ray, hit->t, &prepared.slabs);
    }
    tbvhi_stack stack;
    tbvhi_anchored_range range;
    tbvhi_ray_walk walk;
    tbvhi_start_ray_walk(&walk, bvh, ray, hit, rules, &prepared, &stack);
    const tbvh_box *bounds = &bvh->block.header->bounds;
    const tbvhi_route route = ordinary ? tbvhi_one_way(0) : tbvhi_plan_route(bounds, ray, bvh->near_limit);
    walk.range = &range;
    tbvhi_curve_walk curves;
    walk.curves = &curves;
    if (general) walk.moment = tbvhi_moment_of(bvh, rules ? rules->time : 0.0f);
    if (general && bvh->kind == TBVH_KIND_CURVES) tbvhi_start_curve_walk(&curves, bvh, ray, rules, walk.moment);
    for (int way = route.first_way; way <= 1 && !(any_hit && walk.found); way += 2) {
        if (!ordinary) {
            tbvhi_anchor_ray(ray, route.anchor, (float)way, bounds, &prepared.slabs, &range);
            if (!tbvhi_limit_anchored(&prepared.slabs, &range, ray->tmin, hit->t)) continue;
            walk.top = tbvhi_stack_start(&stack);
        }
        tbvhi_walk(&walk, visit_node, visit_leaf);
    }
    return walk.found;
}

/* Defines the tbvhi_trace_function `name`, compiled for `target`. */
#define TBVHI_DEFINE_TRACE(name, target, general, any_hit, prepare, test_node, order, test_leaf)                       \
    target TBVHI_STEP uint32_t name##_node(void *walk, uint32_t link) {                                                \
        return tbvhi_trace_node((tbvhi_ray_walk *)walk, link, general, any_hit, test_node, order);                     \
    }                                                                                                                  \
    target TBVHI_STEP uint32_t name##_leaf(void *walk, uint32_t link) {                                                \
        return tbvhi_trace_leaf((tbvhi_ray_walk *)walk, link, general, any_hit, test_leaf);                            \
    }                                                                                                                  \
    target TBVHI_FLATTEN static bool name(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit,                     \
                                          const tbvhi_rules *rules) {                                                  \
        return tbvhi_trace_ray(bvh, ray, hit, rules, general, any_hit, prepare, name##_node, name##_leaf);             \
    }

/* Defines `isa`_closest, _any, _general_closest and _general_any. */
#define TBVHI_DEFINE_TRACES(isa, target, prepare, test_node, order, test_leaf)                                         \
    TBVHI_DEFINE_TRACE(isa##_closest, target, false, false, prepare, test_node, order, test_leaf)                      \
    TBVHI_DEFINE_TRACE(isa##_any, target, false, true, prepare, test_node, order, test_leaf)                           \
    TBVHI_DEFINE_TRACE(isa##_general_closest, target, true, false, prepare, test_node, order, test_leaf)               \
    TBVHI_DEFINE_TRACE(isa##_general_any, target, true, true, prepare, test_node, order, test_leaf)

/* The `target` of code that needs no more than the compiler's default instructions. */
#define TBVHI_ANY_TARGET

#endif
