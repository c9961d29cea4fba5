/* ---- A sweep's walk through a tree and its instances ---- */
#ifndef TBVHI_GEOMETRY_SWEEP_WALK_H
#define TBVHI_GEOMETRY_SWEEP_WALK_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/keys.h"
#include "../base/time.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "../tree/kind_instances.h"
#include "../tree/invert.h"
#include "../trace/walk.h"
#include "../trace/rules.h"
#include "../trace/ray_walk.h"
#include "../trace/dispatch.h"
#include "../trace/isa/simd8.h"
#include "../trace/isa/avx2_nodes.h"
#include "sweep_gap.h"
#include "sweep_contact.h"
#include "sweep_search.h"
#include "sweep_view.h"
#include "sweep_cull.h"
#include "sweep_avx2_nodes.h"
#include "sweep_avx2_leaves.h"

typedef struct tbvhi_sweep_walk {
    tbvhi_sweep_view view;
    tbvhi_sweep_search *search;
    const tbvh_bvh *bvh;
    const tbvhi_instance_slot *instance; /* that the tree is seen through, as the world sees it, or NULL */
    tbvhi_moment moment;
    float limit; /* the greatest bound that can still win */
    bool is_plain;
    uint32_t *top;
    tbvhi_stack stack;
} tbvhi_sweep_walk;

/* A bound is a travel from the leg's start, or else a negative depth (sweep_cull.h). */
TBVHI_INLINE float tbvhi_limit_in_view(const tbvhi_sweep_walk *walk) {
    const tbvhi_sweep_search *search = walk->search;
    const double travel = tbvhi_mind(search->to, search->most_travel) - search->from;
    return (float)((travel - search->least_depth) * walk->view.per_radius);
}

TBVHI_INLINE void tbvhi_follow_limit(tbvhi_sweep_walk *walk) {
    const float limit = tbvhi_limit_in_view(walk);
    if (limit < walk->limit) tbvhi_cull_stack(&walk->stack, &walk->top, limit + 1.0f);
    walk->limit = limit;
}

/* Offers the triangles in the order of their bounds, so that the first rules out most of the others. */
TBVHI_NOINLINE void tbvhi_offer_triangles(tbvhi_sweep_walk *walk, tbvhi_triangles leaf, unsigned waiting,
                                          const float *bounds, unsigned leaving) {
    const float *transform = walk->instance ? walk->instance->transform : NULL;
    const double shift = transform ? fabs((double)transform[3]) + fabsf(transform[7]) + fabsf(transform[11]) : 0;
    while (waiting) {
        uint32_t key = UINT32_MAX;
        for (unsigned lanes = waiting; lanes; lanes &= lanes - 1) {
            const unsigned candidate = tbvhi_lowest_bit(lanes);
            key = tbvhi_minu(key, tbvhi_key(fabsf(bounds[candidate] + 1.0f), candidate, TBVHI_LEAF_COUNT_BITS));
        }
        if (tbvhi_key_value(key, TBVHI_LEAF_COUNT_BITS) > tbvhi_limit_in_view(walk) + 1.0f) break;
        const uint32_t lane = tbvhi_key_index(key, TBVHI_LEAF_COUNT_BITS), prim = tbvhi_triangle_prim(leaf, lane);
        waiting &= ~(1u << lane);
        if ((leaving >> lane & 1u) && bounds[lane] > -walk->search->leaving_depth * walk->view.per_radius) continue;
        double vertices[3][3];
        if (tbvhi_world_triangle(leaf, lane, transform, vertices) && tbvhi_may_win(walk->search, vertices) &&
            tbvhi_is_seen(&walk->search->rules, walk->bvh, prim))
            tbvhi_offer_obstacle(walk->search, vertices, shift, prim);
    }
    tbvhi_follow_limit(walk);
}

static void tbvhi_sweep_tree(tbvhi_sweep_search *search, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance);

TBVHI_NOINLINE void tbvhi_sweep_through_instance(tbvhi_sweep_walk *walk, uint32_t link) {
    const tbvhi_instance_slot *slot = tbvhi_instance_at(walk->bvh, tbvhi_leaf_first(link));
    const tbvhi_rules *rules = &walk->search->rules;
    tbvhi_instance_slot buffer;
    if (!(slot->mask & rules->mask)) return;
    tbvhi_sweep_tree(walk->search, tbvhi_blas_of(walk->bvh, slot),
                     tbvhi_instance_in_world(walk->bvh, slot, walk->instance, rules->time, &buffer));
    tbvhi_follow_limit(walk);
}

/* Defines `name`, which walks a tree with one instruction set. Curves and shapes were refused before the walk. */
#define TBVHI_DEFINE_SWEEP(name, target, test_children, order, test_triangles)                                         \
    target TBVHI_STEP uint32_t name##_node(void *state, uint32_t link) {                                               \
        tbvhi_sweep_walk *walk = (tbvhi_sweep_walk *)state;                                                            \
        tbvhi_node buffer;                                                                                             \
        uint32_t keys[TBVHI_MAX_WIDTH];                                                                                \
        TBVHI_ASSERT(tbvhi_has_room(&walk->stack, walk->top));                                                         \
        const tbvhi_node *node =                                                                                       \
            walk->is_plain ? tbvhi_cpu_node(walk->bvh, link) : tbvhi_node_at(walk->bvh, link, walk->moment, &buffer);  \
        return order(node->links, keys, test_children(&walk->view, node, walk->limit, keys), &walk->top);              \
    }                                                                                                                  \
    target TBVHI_STEP uint32_t name##_leaf(void *state, uint32_t link) {                                               \
        tbvhi_sweep_walk *walk = (tbvhi_sweep_walk *)state;                                                            \
        if (walk->bvh->kind == TBVH_KIND_INSTANCES) tbvhi_sweep_through_instance(walk, link);                          \
        if (walk->bvh->kind != TBVH_KIND_TRIANGLES) return tbvhi_pop(&walk->top);                                      \
        tbvhi_triangle_buffer buffer;                                                                                  \
        float bounds[TBVHI_MAX_LEAF];                                                                                  \
        const tbvhi_triangles leaf = walk->is_plain ? tbvhi_cpu_triangles(walk->bvh->block.slots, link)                \
                                                    : tbvhi_read_triangles(walk->bvh, link, walk->moment, &buffer);    \
        unsigned leaving, within = test_triangles(&walk->view, leaf, walk->limit, bounds, &leaving);                   \
        if (walk->view.may_be_vast) within |= tbvhi_vast_triangles(&walk->view, leaf, bounds);                         \
        if (within) tbvhi_offer_triangles(walk, leaf, within, bounds, leaving);                                        \
        return tbvhi_pop(&walk->top);                                                                                  \
    }                                                                                                                  \
    target TBVHI_FLATTEN TBVHI_NOINLINE void name(tbvhi_sweep_walk *walk) {                                            \
        tbvhi_walk(walk, name##_node, name##_leaf);                                                                    \
    }

TBVHI_DEFINE_SWEEP(tbvhi_simd4_sweep, TBVHI_ANY_TARGET, tbvhi_sweep_children, tbvhi_order_by_insertion,
                   tbvhi_sweep_triangles)
#ifdef TBVHI_AVX
TBVHI_DEFINE_SWEEP(tbvhi_avx2_sweep, TBVHI_AVX2, tbvhi_avx2_sweep_children, tbvhi_avx2_order,
                   tbvhi_avx2_sweep_triangles)
#endif

static void tbvhi_sweep_tree(tbvhi_sweep_search *search, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance) {
    tbvhi_sweep_walk walk;
    tbvhi_set_view(&walk.view, search, &bvh->block.header->bounds, instance);
    walk.search = search;
    walk.bvh = bvh;
    walk.instance = instance;
    walk.moment = tbvhi_moment_of(bvh, search->rules.time);
    walk.limit = tbvhi_limit_in_view(&walk);
    walk.is_plain = tbvhi_is_plain(bvh);
    walk.top = tbvhi_stack_start(&walk.stack);
    search->rules.instance = instance ? instance->first_path : TBVH_NONE;
#ifdef TBVHI_AVX
    if (tbvhi_has_avx2(bvh)) {
        tbvhi_avx2_sweep(&walk);
        return;
    }
#endif
    tbvhi_simd4_sweep(&walk);
}

#endif
