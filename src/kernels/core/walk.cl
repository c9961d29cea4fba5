/* ---- The traversal loop, for every layout and every query ---- */
#ifndef TBVHI_CORE_WALK_CL
#define TBVHI_CORE_WALK_CL

#include "../../format.h"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "vectors.cl"
#include "rules.cl"
#include "boxes.cl"
#include "layout_links.cl"
#include "layout_cwbvh.cl"
#include "triangles.cl"
#include "rays.cl"
#include "points.cl"

/* Where a walk is: in the top level or a lone tree, or in the tree of an instance. */
typedef struct tbvhi_level {
    tbvhi_quads header;
    uint slots; /* in quads from the start of the buffer */
    uint kind, instance;
    tbvh_ray ray; /* in this tree's space */
    tbvhi_box_test box_test;
    tbvhi_range range;
    tbvhi_shear shear;
} tbvhi_level;

/* Enters the tree of the instance in a slot, or the root if `instance` is null. `ids` is the slot's quad of numbers:
 * the instance's own, its mask, and the offset of its tree. False if nothing can be found in the tree. */
TBVHI_INLINE bool tbvhi_enter(tbvhi_level *level, tbvhi_quads bvh, tbvhi_quads instance, uint4 ids, const tbvh_ray *ray,
                              float t, tbvhi_search *search, const int goal) {
    level->header = instance ? bvh + ids.z : bvh;
    const uint4 header = tbvhi_load(level->header); /* layout, kind, offset of the slots, largest coordinate */
    level->slots = (instance ? ids.z : 0) + header.z;
    level->kind = header.y;
    level->instance = instance ? ids.x : TBVH_NONE;
    level->ray = *ray;
    const bool has_shapes = goal == TBVHI_CLOSEST_POINT ? TBVH_SHAPE_POINTS : TBVH_SHAPES;
    const bool known = header.x == TBVH_LAYOUT && (header.y == TBVHI_KIND_TRIANGLES ||
                                                   (header.y == TBVHI_KIND_SHAPES ? has_shapes : TBVH_INSTANCES));
    if (goal == TBVHI_CLOSEST_POINT)
        return tbvhi_prepare_point(search, instance, level->header, &level->box_test) & known;
    if (instance) {
        float4 inverse[3];
        tbvhi_load_rows(instance, inverse);
        level->ray = tbvh_make_ray(tbvhi_to_object(inverse, tbvhi_vector(ray->origin), true),
                                   tbvhi_to_object(inverse, tbvhi_vector(ray->dir), false), ray->tmin, ray->tmax);
    }
    return tbvhi_prepare_ray(&level->ray, t, level->header, as_float(header.w), &level->box_test, &level->range,
                             &level->shear) &
           known;
}

/* Tests one triangle or shape, and narrows the search if it is the best so far. */
TBVHI_INLINE bool tbvhi_test_slot(tbvhi_level *level, tbvhi_quads bvh, uint slot, const tbvh_ray *ray,
                                  const tbvh_query *query, const int goal, tbvh_hit *hit, tbvhi_search *search) {
    const bool is_shape = (TBVH_SHAPES || TBVH_SHAPE_POINTS) && level->kind == TBVHI_KIND_SHAPES;
    const uint offset = level->slots + slot * (is_shape ? TBVHI_SHAPE_QUADS : TBVHI_TRIANGLE_QUADS);
    const uint tag = is_shape ? tbvhi_load(level->header + TBVHI_HEADER_TAG_QUAD).x : 0;
    if (goal == TBVHI_CLOSEST_POINT)
        return is_shape ? tbvhi_measure_shape(search, &level->box_test, offset, tag, level->instance, query)
                        : tbvhi_measure_triangle(search, &level->box_test, offset, level->instance, query);
    if (is_shape ? !tbvhi_trace_shape(bvh + offset, tag, level->ray, ray, level->instance, query, goal, hit)
                 : !tbvhi_trace_triangle(bvh, offset, &level->shear, ray, level->instance, query, goal, hit))
        return false;
    tbvhi_shorten(&level->box_test, &level->range, hit->t);
    return true;
}

/* Work-items that run in step pay for a primitive test whenever one of them needs it, so each turn of the loop visits
 * up to TBVH_NODE_STEPS nodes and then up to TBVH_PRIM_STEPS primitives. A point's query and result are in `search`,
 * which is null for a ray. */
TBVHI_INLINE bool tbvhi_walk(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *given, const int goal,
                             tbvh_hit *hit, tbvhi_search *search) {
    const tbvh_query defaults = {0, TBVH_CULL_NONE, 0, {0, 0, 0, 0}};
    const tbvh_query query = given ? *given : defaults;
    const tbvh_hit miss = {ray->tmax, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE};
    *hit = miss;
    tbvhi_level level;
    if (!tbvhi_enter(&level, bvh, 0, (uint4)(0), ray, hit->t, search, goal)) return false;

    /* An instance's entries go on the same stack, above the top level's. Meanwhile `outside` keeps the top level's
     * cursor. */
    uint2 stack[(1 + TBVH_INSTANCES) * TBVHI_STACK_SIZE];
    tbvhi_top top = (tbvhi_top)stack;
    tbvhi_cursor cursor = tbvhi_begin(&top, goal), outside = cursor;
    bool outside_backward = false;
    for (;;) {
#pragma unroll
        for (int step = 0; step < TBVH_NODE_STEPS; step++)
            if (tbvhi_at_node(&cursor))
                tbvhi_visit_node(&cursor, &top, level.header + TBVHI_HEADER_QUADS, &level.box_test, goal);
#pragma unroll
        for (int step = 0; step < TBVH_PRIM_STEPS; step++) {
            if (!tbvhi_at_slot(&cursor)) continue;
            const uint slot = tbvhi_slot(&cursor);
            if (TBVH_INSTANCES && level.kind == TBVHI_KIND_INSTANCES) {
                const tbvhi_quads instance = bvh + (level.slots + slot * TBVHI_INSTANCE_QUADS);
                const uint4 ids = tbvhi_load(instance + TBVHI_INSTANCE_IDS_QUAD);
                tbvhi_next_slot(&cursor, &top, &level.box_test, goal);
                if (ids.y & (query.mask ? query.mask : ~0u)) {
                    outside = cursor;
                    outside_backward = goal != TBVHI_CLOSEST_POINT && level.range.backward;
                    cursor = tbvhi_enter(&level, bvh, instance, ids, ray, hit->t, search, goal)
                                 ? tbvhi_begin(&top, goal)
                                 : tbvhi_done();
                }
            } else {
                const bool found = tbvhi_test_slot(&level, bvh, slot, ray, &query, goal, hit, search);
                tbvhi_next_slot(&cursor, &top, &level.box_test, goal);
                if (found && goal == TBVHI_ANY_HIT) cursor = tbvhi_done();
            }
        }
        if (!tbvhi_is_done(&cursor)) continue;
        if (goal == TBVHI_ANY_HIT && hit->prim != TBVH_NONE) break;
        if (goal != TBVHI_CLOSEST_POINT && level.range.backward) {
            tbvhi_turn_round(&level.box_test, &level.range, hit->t);
            cursor = tbvhi_begin(&top, goal);
            continue;
        }
        if (!TBVH_INSTANCES || level.instance == TBVH_NONE || (tbvhi_is_done(&outside) && !outside_backward)) break;
        cursor = outside;
        (void)tbvhi_enter(&level, bvh, 0, (uint4)(0), ray, hit->t, search, goal);
        if (goal != TBVHI_CLOSEST_POINT && level.range.backward && !outside_backward)
            tbvhi_turn_round(&level.box_test, &level.range, hit->t);
    }
    return hit->prim != TBVH_NONE;
}

#endif
