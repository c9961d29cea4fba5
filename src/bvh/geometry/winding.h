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
#include "../base/vector3.h"
#include "../tree/invert.h"
#include "../tree/kind_instances.h"
#include "../tree/meshes.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "../trace/rules.h"
#include "../trace/walk.h"
#include "closed.h"
#include "multipole.h"
#include "solid_angles.h"
#include "winding_data.h"

/* What one query keeps from tree to tree. */
typedef struct tbvhi_winding_sum {
    double point[3], sum;
    tbvhi_rules rules;
    float accuracy;
    bool is_outdated; /* whether a tree has changed since the last update of a scene that holds it */
} tbvhi_winding_sum;

typedef struct tbvhi_winding_walk {
    tbvhi_viewpoint view;
    tbvhi_f4 far_sum;
    float limits[TBVHI_MAX_WIDTH]; /* all alike: the squared distance, in radii, beyond which a multipole is far */
    tbvhi_winding_sum *total;
    const tbvh_bvh *bvh;
    const tbvhi_winding *data;
    const tbvhi_instance_slot *instance; /* that the tree is seen through, as the world sees it, or NULL */
    bool is_mirrored;
    uint32_t *top;
    tbvhi_stack stack;
} tbvhi_winding_walk;

TBVHI_INLINE bool tbvhi_sees_whole(uint32_t mask, uint32_t any_mask, uint32_t every_mask) {
    return (mask & every_mask) || !(any_mask & ~mask);
}

/* Returns a bit for each child that the mask may see. One that it does not see whole is never far. */
static unsigned tbvhi_mask_multipoles(const tbvhi_winding_node *node, uint32_t mask, float limit, float *limits) {
    unsigned seen = 0;
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
        const bool is_whole = tbvhi_sees_whole(mask, node->any_mask[child], node->every_mask[child]);
        limits[child] = is_whole ? limit : tbvhi_float(TBVHI_INFINITY_BITS);
        seen |= (mask & node->any_mask[child] ? 1u : 0u) << child;
    }
    return seen;
}

TBVHI_STEP uint32_t tbvhi_winding_node_step(void *state, uint32_t link) {
    tbvhi_winding_walk *walk = (tbvhi_winding_walk *)state;
    const tbvhi_winding_node *node = &walk->data->nodes[link];
    const uint32_t mask = walk->total->rules.mask, keys[TBVHI_MAX_WIDTH] = {0};
    TBVHI_ASSERT(tbvhi_has_room(&walk->stack, walk->top));
    float limits[TBVHI_MAX_WIDTH];
    unsigned children = mask == ~0u ? TBVHI_ALL_CHILDREN : tbvhi_mask_multipoles(node, mask, walk->limits[0], limits);
    children &= ~tbvhi_sum_far_multipoles(&walk->view, node, mask == ~0u ? walk->limits : limits, &walk->far_sum);
    return tbvhi_order_as_stored(node->links, keys, children, &walk->top);
}

/* What floats are not sure of is worked out in the world, where the point is exact. */
static void tbvhi_wind_triangles(const tbvhi_winding_walk *walk, tbvhi_triangles leaf) {
    float angles[TBVHI_MAX_LEAF];
    unsigned sure = 0;
    for (unsigned first = 0; first < leaf.count; first += 4)
        sure |= tbvhi_half_solid_angles(&walk->view, leaf, first, angles) << first;
    const uint32_t mask = walk->total->rules.mask;
    double sum = 0, vertices[3][3];
    for (unsigned lane = 0; lane < leaf.count; lane++) {
        if (mask != ~0u && !tbvhi_mask_sees(walk->bvh->block.header, tbvhi_triangle_prim(leaf, lane), mask)) continue;
        if (sure >> lane & 1u)
            sum += angles[lane];
        else if (tbvhi_world_triangle(leaf, lane, walk->instance ? walk->instance->transform : NULL, vertices))
            sum += (walk->is_mirrored ? -1 : 1) * tbvhi_careful_half_angle(vertices, walk->total->point);
    }
    walk->total->sum += sum * (2 / TBVHI_FULL_SOLID_ANGLE);
}

static void tbvhi_wind_tree(tbvhi_winding_sum *total, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance);

static void tbvhi_wind_instance(const tbvhi_winding_walk *walk, const tbvhi_instance_slot *slot) {
    const tbvhi_rules *rules = &walk->total->rules;
    tbvhi_instance_slot buffer;
    if (slot->mask & rules->mask)
        tbvhi_wind_tree(walk->total, tbvhi_blas_of(walk->bvh, slot),
                        tbvhi_instance_in_world(walk->bvh, slot, walk->instance, rules->time, &buffer));
}

TBVHI_STEP uint32_t tbvhi_winding_leaf_step(void *state, uint32_t link) {
    tbvhi_winding_walk *walk = (tbvhi_winding_walk *)state;
    if (walk->bvh->kind == TBVH_KIND_INSTANCES)
        tbvhi_wind_instance(walk, tbvhi_instance_at(walk->bvh, tbvhi_leaf_first(link)));
    else
        tbvhi_wind_triangles(walk, tbvhi_cpu_triangles(walk->data->triangles, link));
    return tbvhi_pop(&walk->top);
}

/* Takes the point into an instance's space in doubles, so that it stays on its side of every triangle. False if the
 * transforms on the path have no inverse together. */
static bool tbvhi_view_from_instance(tbvhi_winding_walk *walk, double local[3]) {
    const float *transform = walk->instance->transform;
    const tbvhi_linear_map map = tbvhi_linear_map_of(transform);
    if (!(map.volume > 0)) return false;
    for (unsigned axis = 0; axis < 3; axis++) {
        local[axis] = 0;
        for (size_t i = 0; i < 3; i++)
            local[axis] += map.normals[i][axis] * (walk->total->point[i] - transform[4 * i + 3]);
        local[axis] /= fabs(map.determinant);
    }
    tbvhi_viewpoint *view = &walk->view;
    walk->is_mirrored = map.determinant < 0;
    view->is_even = map.is_even;
    if (map.is_even) return true;
    for (unsigned i = 0; i < 9; i++)
        view->warp[i / 3][i % 3] = tbvhi_f4_splat((float)(map.rows[i / 3][i % 3] * map.shrink));
    view->volume = tbvhi_f4_splat((float)map.volume);
    view->sure_share += tbvhi_saturate(TBVHI_SQUEEZED_SOLID_ANGLE / map.volume);
    return true;
}

static void tbvhi_wind_tree(tbvhi_winding_sum *total, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance) {
    tbvhi_winding_walk walk;
    walk.total = total;
    walk.bvh = bvh;
    walk.data = tbvhi_winding_in(bvh);
    if (!walk.data || !walk.data->nodes) {
        total->is_outdated = true;
        return;
    }
    walk.instance = instance;
    walk.is_mirrored = false;
    walk.view.is_even = true;
    walk.view.sure_share = TBVHI_SURE_SOLID_ANGLE;
    double local[3] = {total->point[0], total->point[1], total->point[2]};
    if (instance && !tbvhi_view_from_instance(&walk, local)) return;
    const tbvhi_multipole *whole = &walk.data->whole;
    if (tbvhi_is_closed(bvh, walk.data) && tbvhi_sees_whole(total->rules.mask, whole->any_mask, whole->every_mask)) {
        total->sum += (double)tbvhi_count_turns(walk.data->boxes, walk.data->triangles, local);
        return;
    }
    for (unsigned axis = 0; axis < 3; axis++) {
        const float rounded = tbvhi_rounded(tbvhi_saturate(local[axis]));
        walk.view.point[axis] = tbvhi_f4_splat(rounded);
        walk.view.rest[axis] = tbvhi_f4_splat(tbvhi_saturate(local[axis] - rounded));
    }
    const float accuracy = total->accuracy * (walk.view.is_even ? 1.0f : TBVHI_UNEVEN_ACCURACY);
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) walk.limits[child] = accuracy * accuracy;
    walk.far_sum = tbvhi_f4_splat(0.0f);
    walk.top = tbvhi_stack_start(&walk.stack);
    tbvhi_walk(&walk, tbvhi_winding_node_step, tbvhi_winding_leaf_step);
    for (unsigned lane = 0; lane < 4; lane++) total->sum += tbvhi_f4_lane(walk.far_sum, lane);
}

/* The tree has its data, and the point is finite. */
static tbvh_status tbvhi_winding_number(const tbvh_bvh *bvh, const float point[3], float *winding,
                                        const tbvh_query *query, size_t index) {
    const float accuracy = query && query->winding_accuracy != 0 ? query->winding_accuracy : TBVHI_WINDING_ACCURACY;
    tbvhi_winding_sum total = {{point[0], point[1], point[2]}, 0, tbvhi_rules_for(query, NULL, index), accuracy, false};
    tbvhi_wind_tree(&total, bvh, NULL);
    *winding = (float)total.sum;
    return total.is_outdated ? TBVH_ERROR_MISMATCH : TBVH_OK;
}

#endif
