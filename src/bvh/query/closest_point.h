/* ---- The closest point: a walk that takes boxes in the order of their keys, which are lower bounds in floats ---- */
#ifndef TBVHI_QUERY_CLOSEST_POINT_H
#define TBVHI_QUERY_CLOSEST_POINT_H

#include "../api.h"
#include "../../format.h"
#include "../../traps.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/time.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "../tree/kind_shapes.h"
#include "../tree/kind_instances.h"
#include "../tree/indexed_slots.h"
#include "../tree/invert.h"
#include "../trace/walk.h"
#include "../trace/rules.h"
#include "../trace/dispatch.h"
#include "../trace/isa/simd8.h"
#include "../trace/isa/avx2_nodes.h"
#include "batch.h"
#include "distance.h"
#include "gauge.h"
#include "gauge_avx2.h"
#include "nearest.h"

static void tbvhi_point_to_object(const tbvhi_instance_slot *instance, const double world[3], float local[3]) {
    for (unsigned axis = 0; axis < 3; axis++) {
        double sum = 0;
        for (unsigned i = 0; i < 3; i++) sum += instance->inverse[axis][i] * (world[i] - instance->inverse[i][3]);
        local[axis] = tbvhi_saturate(sum);
    }
}

TBVHI_STEP uint32_t tbvhi_nearest_node(void *state, uint32_t link) {
    tbvhi_point_walk *walk = (tbvhi_point_walk *)state;
    tbvhi_node buffer;
    uint32_t keys[TBVHI_MAX_WIDTH];
    TBVHI_ASSERT(tbvhi_has_room(&walk->stack, walk->top));
    const tbvhi_node *node = tbvhi_node_at(walk->bvh, link, walk->moment, &buffer);
    const unsigned within = tbvhi_children_within(&walk->gauge, node, walk->limit, keys);
    return tbvhi_order_by_insertion(node->links, keys, within, &walk->top);
}

static void tbvhi_find_nearest(tbvhi_point_walk *walk);

static void tbvhi_measure_instance(tbvhi_point_walk *top, const tbvhi_instance_slot *slot) {
    tbvhi_nearest *nearest = top->nearest;
    if (!(slot->mask & nearest->rules.mask)) return;
    tbvhi_instance_slot buffer;
    tbvhi_point_walk walk;
    walk.nearest = nearest;
    walk.bvh = tbvhi_blas_of(top->bvh, slot);
    walk.instance = tbvhi_instance_in_world(top->bvh, slot, top->instance, nearest->rules.time, &buffer);
    walk.transform = walk.instance->transform;
    tbvhi_point_to_object(walk.instance, nearest->center, walk.center);
    tbvhi_gauge_instance(&walk.gauge, nearest->root_gauge, &walk.bvh->block.header->bounds, walk.transform,
                         nearest->center, walk.center);
    nearest->rules.instance = walk.instance->first_path;
    tbvhi_find_nearest(&walk);
    (void)tbvhi_update_limit(top);
}

TBVHI_STEP uint32_t tbvhi_nearest_leaf(void *state, uint32_t link) {
    tbvhi_point_walk *walk = (tbvhi_point_walk *)state;
    const tbvh_bvh *bvh = walk->bvh;
    const float limit = walk->limit;
    switch (bvh->kind) {
    case TBVH_KIND_TRIANGLES: {
        tbvhi_triangle_buffer buffer;
        float keys[TBVHI_MAX_LEAF];
        const tbvhi_triangles leaf = tbvhi_read_triangles(bvh, link, walk->moment, &buffer);
        tbvhi_measure_triangles(walk, leaf, keys, tbvhi_triangles_within(&walk->gauge, leaf, limit, keys));
        break;
    }
    case TBVH_KIND_CURVES:
        for (uint32_t i = 0; i < tbvhi_leaf_count(link); i++)
            tbvhi_measure_segment(walk, tbvhi_segments(bvh, link) + i);
        break;
    case TBVH_KIND_SHAPES: tbvhi_measure_shape(walk, tbvhi_shape_at(bvh, tbvhi_leaf_first(link))); break;
    case TBVH_KIND_INSTANCES: tbvhi_measure_instance(walk, tbvhi_instance_at(bvh, tbvhi_leaf_first(link))); break;
    }
    if (walk->limit < limit) tbvhi_cull_stack(&walk->stack, &walk->top, walk->limit);
    return tbvhi_pop(&walk->top);
}

#ifdef TBVHI_AVX

/* The same two steps for a plain tree that is not sheared. */
TBVHI_AVX2 TBVHI_STEP uint32_t tbvhi_avx2_nearest_node(void *state, uint32_t link) {
    tbvhi_point_walk *walk = (tbvhi_point_walk *)state;
    uint32_t keys[TBVHI_MAX_WIDTH];
    TBVHI_ASSERT(tbvhi_has_room(&walk->stack, walk->top));
    const tbvhi_node *node = tbvhi_cpu_node(walk->bvh, link);
    const unsigned within = tbvhi_avx2_children_within(&walk->gauge, node, walk->limit, keys);
    return tbvhi_avx2_order_all(node->links, keys, within, &walk->top);
}

TBVHI_AVX2 TBVHI_STEP uint32_t tbvhi_avx2_nearest_leaf(void *state, uint32_t link) {
    tbvhi_point_walk *walk = (tbvhi_point_walk *)state;
    const float limit = walk->limit;
    float keys[TBVHI_MAX_LEAF];
    const tbvhi_triangles leaf = tbvhi_cpu_triangles(walk->bvh->block.slots, link);
    const unsigned within = tbvhi_avx2_triangles_within(&walk->gauge, leaf, limit, keys);
    if (within) tbvhi_measure_triangles(walk, leaf, keys, within);
    if (walk->limit < limit) tbvhi_cull_stack(&walk->stack, &walk->top, walk->limit);
    return tbvhi_pop(&walk->top);
}

TBVHI_AVX2 TBVHI_FLATTEN static void tbvhi_avx2_find_nearest(tbvhi_point_walk *walk) {
    tbvhi_walk(walk, tbvhi_avx2_nearest_node, tbvhi_avx2_nearest_leaf);
}

#endif

/* Searches the tree of a walk that has all but its moment, its limit and its stack. */
static void tbvhi_find_nearest(tbvhi_point_walk *walk) {
    walk->moment = tbvhi_moment_of(walk->bvh, walk->nearest->rules.time);
    walk->top = tbvhi_stack_start(&walk->stack);
    if (!tbvhi_update_limit(walk)) return;
#ifdef TBVHI_AVX
    if (tbvhi_has_avx2(walk->bvh) && tbvhi_is_plain(walk->bvh) && !walk->gauge.shear) {
        tbvhi_avx2_find_nearest(walk);
        return;
    }
#endif
    tbvhi_walk(walk, tbvhi_nearest_node, tbvhi_nearest_leaf);
}

static bool tbvhi_closest_point(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                const tbvh_query *query, size_t index) {
    const tbvh_sphere within = *sphere;
    const tbvh_point none = {
        {within.center[0], within.center[1], within.center[2]}, within.radius, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE};
    *point = none;
    if (!tbvhi_sphere_is_usable(&within)) return false;
    tbvhi_nearest nearest;
    tbvhi_point_walk walk;
    for (unsigned axis = 0; axis < 3; axis++) nearest.center[axis] = walk.center[axis] = within.center[axis];
    nearest.radius = within.radius;
    nearest.point = point;
    nearest.rules = tbvhi_rules_for(query, NULL, index);
    walk.nearest = &nearest;
    walk.bvh = bvh;
    walk.instance = NULL;
    walk.transform = NULL;
    nearest.root_gauge = &walk.gauge;
    tbvhi_gauge_root(&walk.gauge, &bvh->block.header->bounds, within.center);
    tbvhi_find_nearest(&walk);
    return point->prim != TBVH_NONE;
}

TBVH_API bool tbvh_closest_point(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                 const tbvh_query *query) {
    bool found;
    TBVHI_WITHOUT_TRAPS(found = tbvhi_closest_point(bvh, sphere, point, query, 0));
    return found;
}

typedef struct tbvhi_point_batch {
    const tbvh_bvh *bvh;
    const tbvh_sphere *spheres;
    tbvh_point *points;
    const tbvh_query *query;
} tbvhi_point_batch;

static void tbvhi_closest_point_chunk(const void *context, size_t begin, size_t end) {
    const tbvhi_point_batch *batch = (const tbvhi_point_batch *)context;
    for (size_t i = begin; i < end; i++)
        (void)tbvhi_closest_point(batch->bvh, &batch->spheres[i], &batch->points[i], batch->query, i);
}

TBVH_API tbvh_status tbvh_closest_point_batch(const tbvh_bvh *bvh, const tbvh_sphere *spheres, size_t count,
                                              tbvh_point *points, const tbvh_query *query) {
    const tbvhi_point_batch batch = {bvh, spheres, points, query};
    const tbvhi_batch_job job = {tbvhi_closest_point_chunk, &batch, count, TBVHI_SLOW_INPUTS_PER_THREAD};
    return tbvhi_run_batch(bvh, spheres, points, query, job);
}

#endif
