/* ---- Winding numbers: a walk that sums the far multipoles of each node, and goes on into the near ones ---- */
#ifndef TBVHI_GEOMETRY_WINDING_H
#define TBVHI_GEOMETRY_WINDING_H

#include "../api.h"
#include "../../format.h"
#include "../../winding_format.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../tree/invert.h"
#include "../tree/kind_instances.h"
#include "../tree/meshes.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "../trace/rules.h"
#include "../trace/walk.h"
#include "../trace/dispatch.h"
#include "../trace/isa/simd8.h"
#include "closed.h"
#include "multipole.h"
#include "solid_angles.h"
#include "solid_angles_avx2.h"
#include "standpoint.h"
#include "winding_data.h"

/* The share of all directions for each unit of half a solid angle. */
#define TBVHI_PER_HALF_ANGLE (2 / TBVHI_FULL_SOLID_ANGLE)

/* What one query keeps from tree to tree. */
typedef struct tbvhi_winding_sum {
    double sum;
    tbvhi_rules rules;
    float accuracy;
    bool is_outdated; /* whether a tree has changed since the last update of a scene that holds it */
} tbvhi_winding_sum;

typedef struct tbvhi_winding_walk {
    tbvhi_viewpoint view;
    tbvhi_f4 sums;
    float limits[TBVHI_MAX_WIDTH]; /* all alike: the squared distance, in radii, beyond which a multipole is far */
    tbvhi_winding_sum *total;
    const tbvh_bvh *bvh;
    const tbvhi_winding *data;
    const tbvhi_standpoint *from;
    uint32_t *top;
    tbvhi_stack stack;
} tbvhi_winding_walk;

TBVHI_INLINE bool tbvhi_sees_whole(uint32_t mask, uint32_t any_mask, uint32_t every_mask) {
    return (mask & every_mask) || !(any_mask & ~mask);
}

/* Returns a bit for each child that the mask may see. One that it does not see whole is never far. */
TBVHI_NOINLINE unsigned tbvhi_mask_multipoles(const tbvhi_winding_node *node, uint32_t mask, float limit,
                                              float *limits) {
    unsigned seen = 0;
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
        const bool is_whole = tbvhi_sees_whole(mask, node->any_mask[child], node->every_mask[child]);
        limits[child] = is_whole ? limit : tbvhi_float(TBVHI_INFINITY_BITS);
        seen |= (mask & node->any_mask[child] ? 1u : 0u) << child;
    }
    return seen;
}

/* What an instruction set supplies: see solid_angles.h. */
typedef unsigned tbvhi_multipole_sum(const tbvhi_viewpoint *view, const tbvhi_winding_node *node, const float *limits,
                                     tbvhi_f4 *sum);
typedef unsigned tbvhi_leaf_angles(const tbvhi_viewpoint *view, tbvhi_triangles leaf, float *angles);

TBVHI_INLINE uint32_t tbvhi_wind_node(tbvhi_winding_walk *walk, uint32_t link, tbvhi_multipole_sum *sum_far) {
    const tbvhi_winding_node *node = &walk->data->nodes[link];
    const uint32_t mask = walk->total->rules.mask, keys[TBVHI_MAX_WIDTH] = {0};
    TBVHI_ASSERT(tbvhi_has_room(&walk->stack, walk->top));
    float limits[TBVHI_MAX_WIDTH];
    unsigned children = mask == ~0u ? TBVHI_ALL_CHILDREN : tbvhi_mask_multipoles(node, mask, walk->limits[0], limits);
    children &= ~sum_far(&walk->view, node, mask == ~0u ? walk->limits : limits, &walk->sums);
    return tbvhi_order_as_stored(node->links, keys, children, &walk->top);
}

/* Adds up the half angles that the mask sees, and works out again those that floats are not sure of. */
TBVHI_NOINLINE double tbvhi_sum_carefully(const tbvhi_winding_walk *walk, tbvhi_triangles leaf, const float *angles,
                                          unsigned sure) {
    const uint32_t mask = walk->total->rules.mask;
    double sum = 0, vertices[3][3];
    for (unsigned lane = 0; lane < leaf.count; lane++) {
        if (mask != ~0u && !tbvhi_mask_sees(walk->bvh->block.header, tbvhi_triangle_prim(leaf, lane), mask)) continue;
        if (sure >> lane & 1u)
            sum += angles[lane];
        else if (tbvhi_world_triangle(leaf, lane, NULL, vertices))
            sum += tbvhi_careful_half_angle(vertices, walk->from);
    }
    return sum;
}

TBVHI_NOINLINE void tbvhi_wind_tree(tbvhi_winding_sum *total, const tbvh_bvh *bvh, const tbvhi_standpoint *from);

TBVHI_NOINLINE void tbvhi_wind_instance(const tbvhi_winding_walk *walk, const tbvhi_instance_slot *slot) {
    const tbvhi_rules *rules = &walk->total->rules;
    tbvhi_instance_slot buffer;
    tbvhi_standpoint inner;
    if (!(slot->mask & rules->mask)) return;
    const tbvhi_instance_slot *placed = tbvhi_instance_in_world(walk->bvh, slot, NULL, rules->time, &buffer);
    if (tbvhi_stand_within(walk->from, placed->transform, &inner))
        tbvhi_wind_tree(walk->total, tbvhi_blas_of(walk->bvh, slot), &inner);
}

TBVHI_INLINE uint32_t tbvhi_wind_leaf(tbvhi_winding_walk *walk, uint32_t link, tbvhi_leaf_angles *find_angles) {
    if (walk->bvh->kind == TBVH_KIND_INSTANCES) {
        tbvhi_wind_instance(walk, tbvhi_instance_at(walk->bvh, tbvhi_leaf_first(link)));
        return tbvhi_pop(&walk->top);
    }
    const tbvhi_triangles leaf = tbvhi_cpu_triangles(walk->data->triangles, link);
    float angles[TBVHI_MAX_LEAF] = {0};
    const unsigned sure = find_angles(&walk->view, leaf, angles);
    if (walk->total->rules.mask != ~0u || tbvhi_lowest_bit(~sure) < leaf.count) {
        walk->total->sum += tbvhi_sum_carefully(walk, leaf, angles, sure) * TBVHI_PER_HALF_ANGLE;
    } else {
        const tbvhi_f4 zero = tbvhi_f4_splat(0.0f), count = tbvhi_f4_splat((float)leaf.count);
        const tbvhi_f4 low = tbvhi_f4_if_less(tbvhi_f4_set(0, 1, 2, 3), count, tbvhi_f4_load(angles), zero);
        const tbvhi_f4 high = tbvhi_f4_if_less(tbvhi_f4_set(4, 5, 6, 7), count, tbvhi_f4_load(angles + 4), zero);
        walk->sums = tbvhi_f4_mad(tbvhi_f4_add(low, high), tbvhi_f4_splat((float)TBVHI_PER_HALF_ANGLE), walk->sums);
    }
    return tbvhi_pop(&walk->top);
}

#define TBVHI_DEFINE_WINDING(name, target, sum_far, find_angles)                                                       \
    target TBVHI_STEP uint32_t name##_node(void *walk, uint32_t link) {                                                \
        return tbvhi_wind_node((tbvhi_winding_walk *)walk, link, sum_far);                                             \
    }                                                                                                                  \
    target TBVHI_STEP uint32_t name##_leaf(void *walk, uint32_t link) {                                                \
        return tbvhi_wind_leaf((tbvhi_winding_walk *)walk, link, find_angles);                                         \
    }                                                                                                                  \
    target TBVHI_FLATTEN static void name(tbvhi_winding_walk *walk) { tbvhi_walk(walk, name##_node, name##_leaf); }

TBVHI_DEFINE_WINDING(tbvhi_sum_tree, , tbvhi_sum_far_multipoles, tbvhi_half_solid_angles)
#ifdef TBVHI_AVX
TBVHI_DEFINE_WINDING(tbvhi_avx2_sum_tree, TBVHI_AVX2, tbvhi_avx2_sum_far_multipoles, tbvhi_avx2_half_solid_angles)
#endif

TBVHI_NOINLINE void tbvhi_wind_tree(tbvhi_winding_sum *total, const tbvh_bvh *bvh, const tbvhi_standpoint *from) {
    tbvhi_winding_walk walk;
    walk.total = total;
    walk.bvh = bvh;
    walk.data = tbvhi_winding_in(bvh);
    if (!walk.data || !walk.data->nodes) {
        total->is_outdated = true;
        return;
    }
    const tbvhi_multipole *whole = &walk.data->whole;
    if (tbvhi_is_closed(bvh, walk.data) && tbvhi_sees_whole(total->rules.mask, whole->any_mask, whole->every_mask)) {
        total->sum += (double)tbvhi_count_turns(walk.data->boxes, walk.data->triangles, from->point);
        return;
    }
    walk.from = from;
    tbvhi_view_from(from, &walk.view);
    const float accuracy = total->accuracy * (walk.view.is_even ? 1.0f : TBVHI_UNEVEN_ACCURACY);
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) walk.limits[child] = accuracy * accuracy;
    walk.sums = tbvhi_f4_splat(0.0f);
    walk.top = tbvhi_stack_start(&walk.stack);
    void (*sum_tree)(tbvhi_winding_walk *) = tbvhi_sum_tree;
#ifdef TBVHI_AVX
    if (tbvhi_has_avx2(bvh) && walk.view.is_even) sum_tree = tbvhi_avx2_sum_tree;
#endif
    sum_tree(&walk);
    for (unsigned lane = 0; lane < 4; lane++) total->sum += tbvhi_f4_lane(walk.sums, lane);
}

/* The tree has its data, and the point is finite. */
static tbvh_status tbvhi_winding_number(const tbvh_bvh *bvh, const float point[3], float *winding,
                                        const tbvh_query *query, size_t index) {
    const float accuracy = query && query->winding_accuracy != 0 ? query->winding_accuracy : TBVHI_WINDING_ACCURACY;
    tbvhi_winding_sum total = {0, tbvhi_rules_for(query, NULL, index), accuracy, false};
    const tbvhi_standpoint from = tbvhi_stand_at(point);
    tbvhi_wind_tree(&total, bvh, &from);
    *winding = (float)total.sum;
    return total.is_outdated ? TBVH_ERROR_MISMATCH : TBVH_OK;
}

#endif
