/* ---- The closest point ----
 *
 * Boxes are measured in the tree's own space and in floats, as lower bounds. Triangles are measured in the world and in
 * doubles, so that an unevenly scaled instance gives the true nearest point. */
#ifndef TBVHI_QUERY_CLOSEST_POINT_H
#define TBVHI_QUERY_CLOSEST_POINT_H

#include "../api.h"
#include "../../format.h"
#include "../../traps.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/keys.h"
#include "../base/vector3.h"
#include "../base/bounds.h"
#include "../base/transform.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "../tree/kind_shapes.h"
#include "../tree/kind_instances.h"
#include "../trace/walk.h"
#include "../trace/rules.h"
#include "batch.h"
#include "distance.h"

/* A world point in an instance's space, and how far rounding may have moved it there on any axis. */
static float tbvhi_point_to_object(const tbvhi_instance_slot *instance, const double world[3], float local[3]) {
    double error = 0;
    for (unsigned axis = 0; axis < 3; axis++) {
        double sum = 0;
        for (unsigned i = 0; i < 3; i++) {
            const double term = instance->inverse[axis][i] * (world[i] - instance->inverse[i][3]);
            sum += term;
            error += fabs(term);
        }
        local[axis] = tbvhi_saturate(sum);
    }
    return tbvhi_saturate(error * TBVHI_TRANSFORM_ERROR);
}

/* What one query keeps from tree to tree. */
typedef struct tbvhi_nearest {
    double center[3];
    tbvh_point *point;
    tbvhi_rules rules;
} tbvhi_nearest;

typedef struct tbvhi_point_walk {
    tbvhi_nearest *nearest;
    const tbvh_bvh *bvh;
    const float *transform;
    float center[3]; /* in the tree's space */
    float slack;     /* how far rounding may have moved it there */
    float min_scale; /* the instance's, or 1 */
    float limit;     /* the squared distance in that space beyond which nothing can win */
    uint32_t *top;
    tbvhi_stack stack;
} tbvhi_point_walk;

static void tbvhi_update_limit(tbvhi_point_walk *walk) {
    const float reach = (walk->nearest->point->distance / walk->min_scale + 2.0f * walk->slack) * (1.0f + TBVHI_PAD);
    walk->limit = reach * reach + FLT_MIN;
}

TBVHI_STEP uint32_t tbvhi_nearest_node(void *state, uint32_t link) {
    tbvhi_point_walk *walk = (tbvhi_point_walk *)state;
    tbvhi_node buffer;
    uint32_t keys[TBVHI_MAX_WIDTH];
    TBVHI_ASSERT(tbvhi_has_room(&walk->stack, walk->top));
    const tbvhi_node *node = tbvhi_read_node(walk->bvh, link, &buffer);
    return tbvhi_order_by_insertion(node->links, keys, tbvhi_boxes_within(node, walk->center, walk->limit, keys),
                                    &walk->top);
}

/* Takes a candidate whose u, v and prim are set, if it is the nearest so far and the filter agrees. */
static void tbvhi_offer_point(tbvhi_point_walk *walk, tbvh_point candidate, const double position[3], double squared) {
    tbvhi_nearest *nearest = walk->nearest;
    tbvh_point *best = nearest->point;
    candidate.distance = (float)sqrt(squared);
    candidate.instance = nearest->rules.instance;
    if (!(candidate.distance <= best->distance) ||
        (candidate.distance == best->distance &&
         tbvhi_tie_rank(candidate.instance, candidate.prim) >= tbvhi_tie_rank(best->instance, best->prim)))
        return;
    tbvh_ray ray = {{0.0f, 0.0f, 0.0f}, 0.0f, {0.0f, 0.0f, 0.0f}, FLT_MAX};
    for (unsigned axis = 0; axis < 3; axis++) {
        candidate.position[axis] = (float)position[axis];
        ray.origin[axis] = (float)nearest->center[axis];
        ray.dir[axis] = (float)(position[axis] - nearest->center[axis]);
    }
    const tbvh_hit shown = {1.0f, candidate.u, candidate.v, candidate.prim, candidate.instance};
    tbvhi_rules rules = nearest->rules;
    rules.world_ray = &ray;
    if (!tbvhi_passes_filter(&rules, &shown)) return;
    *best = candidate;
    tbvhi_update_limit(walk);
}

/* Triangles are measured in the order of their boxes' distances, so that the first rules out most of the others. */
static void tbvhi_measure_triangles(tbvhi_point_walk *walk, uint32_t link) {
    tbvhi_triangle_buffer buffer;
    float gaps[TBVHI_MAX_LEAF];
    const tbvhi_triangles leaf = tbvhi_read_triangles(walk->bvh, link, &buffer);
    tbvhi_triangle_gaps(leaf, walk->center, gaps);
    for (uint32_t waiting = (1u << leaf.count) - 1; waiting;) {
        uint32_t key = UINT32_MAX;
        for (uint32_t lanes = waiting; lanes; lanes &= lanes - 1) {
            const unsigned candidate = tbvhi_lowest_bit(lanes);
            key = tbvhi_minu(key, tbvhi_key(fabsf(gaps[candidate]), candidate, TBVHI_LEAF_COUNT_BITS));
        }
        if (tbvhi_key_value(key, TBVHI_LEAF_COUNT_BITS) > walk->limit) return;
        const uint32_t lane = tbvhi_key_index(key, TBVHI_LEAF_COUNT_BITS);
        waiting &= ~(1u << lane);
        double vertices[3][3], position[3], u, v;
        if (!tbvhi_world_triangle(leaf, lane, walk->transform, vertices)) continue;
        const double squared = tbvhi_nearest_on_triangle(vertices, walk->nearest->center, &u, &v);
        const double reach = walk->nearest->point->distance * (1.0 + TBVHI_PAD);
        if (squared > reach * reach) continue;
        for (unsigned axis = 0; axis < 3; axis++)
            position[axis] = vertices[0][axis] + u * (vertices[1][axis] - vertices[0][axis]) +
                             v * (vertices[2][axis] - vertices[0][axis]);
        const tbvh_point candidate = {{0.0f, 0.0f, 0.0f}, 0.0f, (float)u, (float)v, tbvhi_triangle_prim(leaf, lane), 0};
        tbvhi_offer_point(walk, candidate, position, squared);
    }
}

static void tbvhi_measure_shape(tbvhi_point_walk *walk, const tbvhi_shape_slot *shape) {
    const tbvh_shape_callbacks *callbacks = &walk->bvh->options.shapes;
    tbvh_point candidate;
    memset(&candidate, 0, sizeof candidate);
    if (!shape->live || !callbacks->closest_point ||
        !callbacks->closest_point(callbacks->user, walk->bvh->block.header->tag, shape->prim, walk->center, &candidate))
        return;
    double position[3], apart[3];
    tbvhi_to_world(walk->transform, candidate.position, position);
    tbvhi_subtract(position, walk->nearest->center, apart);
    candidate.prim = shape->prim;
    tbvhi_offer_point(walk, candidate, position, tbvhi_dot(apart, apart));
}

static void tbvhi_find_nearest(tbvhi_nearest *nearest, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance);

static void tbvhi_measure_instance(tbvhi_point_walk *walk, const tbvhi_instance_slot *instance) {
    if (instance->mask & walk->nearest->rules.query.mask)
        tbvhi_find_nearest(walk->nearest, tbvhi_blas_of(walk->bvh, instance), instance);
    tbvhi_update_limit(walk);
}

TBVHI_STEP uint32_t tbvhi_nearest_leaf(void *state, uint32_t link) {
    tbvhi_point_walk *walk = (tbvhi_point_walk *)state;
    const tbvh_bvh *bvh = walk->bvh;
    const float limit = walk->limit;
    switch (bvh->kind) {
    case TBVH_KIND_TRIANGLES: tbvhi_measure_triangles(walk, link); break;
    case TBVH_KIND_SHAPES: tbvhi_measure_shape(walk, tbvhi_shape_at(bvh, tbvhi_leaf_first(link))); break;
    case TBVH_KIND_INSTANCES: tbvhi_measure_instance(walk, tbvhi_instance_at(bvh, tbvhi_leaf_first(link))); break;
    }
    if (walk->limit < limit) tbvhi_cull_stack(&walk->stack, &walk->top, walk->limit);
    return tbvhi_pop(&walk->top);
}

/* Searches one tree. `instance` is the one that it is seen through, or NULL. */
static void tbvhi_find_nearest(tbvhi_nearest *nearest, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance) {
    tbvhi_point_walk walk;
    walk.nearest = nearest;
    walk.bvh = bvh;
    walk.transform = instance ? instance->transform : NULL;
    walk.min_scale = instance ? instance->min_scale : 1.0f;
    for (unsigned axis = 0; axis < 3; axis++) walk.center[axis] = (float)nearest->center[axis];
    walk.slack = instance ? tbvhi_point_to_object(instance, nearest->center, walk.center) : 0.0f;
    walk.top = tbvhi_stack_start(&walk.stack);
    nearest->rules.instance = instance ? instance->instance : TBVH_NONE;
    tbvhi_update_limit(&walk);
    tbvhi_walk(&walk, tbvhi_nearest_node, tbvhi_nearest_leaf);
}

static bool tbvhi_closest_point(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                const tbvh_query *query, size_t index) {
    const tbvh_sphere within = *sphere;
    const tbvh_point none = {
        {within.center[0], within.center[1], within.center[2]}, within.radius, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE};
    *point = none;
    if (!tbvhi_sphere_is_usable(&within)) return false;
    tbvhi_nearest nearest = {
        {within.center[0], within.center[1], within.center[2]}, point, tbvhi_rules_for(query, NULL, index)};
    tbvhi_find_nearest(&nearest, bvh, NULL);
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
    const tbvhi_batch_job job = {tbvhi_closest_point_chunk, &batch, count};
    return tbvhi_run_batch(bvh, spheres, points, query, job);
}

#endif
