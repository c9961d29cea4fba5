/* ---- The traversal loop, for every layout and every query ----
 *
 * A GPU pays for each instruction and each register of this loop, so a ray first takes a quick walk, which handles only
 * what is usual. If that meets one of these, it leaves a note, and a careful walk goes over the tree again:
 *
 *     a slot without area, along which its neighbours may leave a crack
 *     a triangle that is tiny as the ray sees it, or edge on
 *     a ray that starts far behind its origin, or coordinates so large that they could overflow
 *
 * Like the goal, `careful` is always a constant. */
#ifndef TBVHI_CORE_WALK_CL
#define TBVHI_CORE_WALK_CL

#include "../../format.h"
#include "../constants.cl"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "../dialect/instructions.cl"
#include "rules.cl"
#include "motion.cl"
#include "boxes.cl"
#include "layout_links.cl"
#include "layout_cwbvh.cl"
#include "triangles.cl"
#include "shear.cl"
#include "rays.cl"
#include "shapes.cl"
#include "curves.cl"
#include "search.cl"
#include "points.cl"
#include "level.cl"
#include "nesting.cl"

/* Tests one primitive, and narrows the search if it is the best so far. */
TBVHI_INLINE bool tbvhi_test_slot(tbvhi_level *level, tbvhi_quads bvh, uint slot, const tbvh_ray *ray,
                                  const tbvh_query *query, const int goal, const bool careful, tbvh_hit *hit,
                                  tbvhi_search *search) {
    const bool is_shape = (TBVH_SHAPES || TBVH_SHAPE_POINTS) && level->kind == TBVHI_KIND_SHAPES;
    const uint offset =
        level->slots + slot * (is_shape ? TBVHI_SHAPE_QUADS : tbvhi_triangle_quads(&level->box_test.moment));
    const uint tag = is_shape ? tbvhi_load(level->header + TBVHI_HEADER_TAG_QUAD).x : 0;
#if TBVH_CURVES
    if (level->kind == TBVHI_KIND_CURVES) {
        const uint4 segment = tbvhi_load(bvh + (level->slots + slot * TBVHI_INDEXED_QUADS));
        if (goal == TBVHI_CLOSEST_POINT)
            return tbvhi_measure_segment(search, &level->box_test, segment, level->data, level->instance, query);
        if (!tbvhi_trace_segment(segment, level->header, level->data, &level->box_test.moment, &level->ray, ray,
                                 level->instance, query, goal, hit, level->shear.notes))
            return false;
    } else
#endif
        if (goal == TBVHI_CLOSEST_POINT) {
        if (is_shape) return tbvhi_measure_shape(search, &level->box_test, offset, tag, level->instance, query);
        return tbvhi_measure_triangle(search, &level->box_test, offset, level->data, level->instance, query);
    } else if (is_shape) {
        if (!tbvhi_trace_shape(bvh + offset, tag, level->ray, ray, level->instance, query, goal, hit,
                               level->shear.notes))
            return false;
    } else {
#if TBVH_MOTION
        tbvhi_hold_triangle(&level->shear, bvh + offset, level->slots, level->data, &level->box_test.moment);
#endif
        if (!tbvhi_trace_triangle(bvh, level->header, slot, &level->shear, ray, level->instance, query, goal, careful,
                                  hit))
            return false;
    }
    if (goal == TBVHI_CLOSEST_HIT && !(careful && tbvhi_runs_backward(&level->range)))
        tbvhi_shorten(&level->box_test, &level->range, hit->t);
    return true;
}

/* Walks on from the root, which `level` has entered. An instance's entries go on the same stack, above its scene's.
 *
 * Work-items that run in step pay for a primitive test whenever one of them needs it, so each turn of a quick walk
 * visits up to TBVH_NODE_STEPS nodes and then up to TBVH_PRIM_STEPS primitives. */
TBVHI_INLINE void tbvhi_traverse(tbvhi_level *level, tbvhi_quads bvh, tbvhi_top top, const tbvh_ray *ray,
                                 const tbvh_query *query, const int goal, const bool careful, tbvh_hit *hit,
                                 tbvhi_search *search) {
    tbvhi_cursor cursor = tbvhi_begin(&top, goal), outside = cursor; /* the scene's, while in an instance */
#if TBVHI_LEVELS > 1
    tbvhi_note_scene(level, bvh, search, goal);
#else
    bool outside_backward = false;
#endif
    for (;;) {
#pragma unroll
        for (int step = 0; step < TBVH_NODE_STEPS; step++)
            if ((step == 0 || !careful) && tbvhi_at_node(&cursor))
                tbvhi_visit_node(&cursor, &top, level->header + TBVHI_HEADER_QUADS, &level->box_test, goal);
#if TBVHI_ANY_HIT_DESCENDS
        if (goal == TBVHI_ANY_HIT && tbvhi_at_node(&cursor)) continue;
#endif
#pragma unroll
        for (int step = 0; step < TBVH_PRIM_STEPS; step++) {
            if (!((step == 0 || !careful) && tbvhi_at_slot(&cursor))) continue;
            const uint slot = tbvhi_slot(&cursor);
            if (TBVH_INSTANCES && level->kind == TBVHI_KIND_INSTANCES) {
                const tbvhi_quads instance = bvh + (level->slots + slot * TBVHI_INSTANCE_QUADS);
                const uint4 ids = tbvhi_load(instance + TBVHI_INSTANCE_IDS_QUAD);
                tbvhi_next_slot(&cursor, &top, &level->box_test, goal);
                if ((ids.y & (query->mask != 0 ? query->mask : ~0u)) != 0) {
                    outside = cursor;
                    cursor = tbvhi_done();
#if TBVHI_LEVELS > 1
                    if (tbvhi_descend(level, bvh, instance, ids, &outside, ray, query, hit->t, search, goal, careful))
#else
                    outside_backward = careful && tbvhi_runs_backward(&level->range);
                    if (tbvhi_enter(level, bvh, instance, ids, ray, query, hit->t, search, goal, careful))
#endif
                        cursor = tbvhi_begin(&top, goal);
                }
            } else {
                const bool found = tbvhi_test_slot(level, bvh, slot, ray, query, goal, careful, hit, search);
                tbvhi_next_slot(&cursor, &top, &level->box_test, goal);
                if (found && goal == TBVHI_ANY_HIT) cursor = outside = tbvhi_done();
            }
        }
        if (tbvhi_is_done(&cursor)) {
            if ((careful || TBVHI_LEVELS > 1) && goal == TBVHI_ANY_HIT && hit->prim != TBVH_NONE) break;
            if (careful && tbvhi_runs_backward(&level->range)) {
                tbvhi_turn_round(&level->box_test, &level->range, hit->t);
                cursor = tbvhi_begin(&top, goal);
                continue;
            }
#if TBVHI_LEVELS > 1
            if (!tbvhi_ascend(level, bvh, &cursor, ray, query, hit->t, search, goal, careful)) break;
#else
            if (!TBVH_INSTANCES || level->instance == TBVH_NONE || (tbvhi_is_done(&outside) && !outside_backward))
                break;
            cursor = outside;
            (void)tbvhi_enter_root(level, bvh, ray, query, hit->t, search, goal, careful);
            if (careful && tbvhi_runs_backward(&level->range) && !outside_backward)
                tbvhi_turn_round(&level->box_test, &level->range, hit->t);
#endif
        }
        if (TBVH_INSTANCES) tbvhi_end_turn();
    }
}

/* A point's query and result are in `search`, which a ray leaves alone. `memory` holds the notes and the stack. */
TBVHI_INLINE bool tbvhi_walk(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *query, const int goal,
                             tbvh_hit *hit, tbvhi_search *search, tbvhi_top memory) {
    const tbvh_hit miss = {ray->tmax, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE};
    *hit = miss;
    tbvhi_level level;
    level.shear.notes = memory;
    if (goal != TBVHI_CLOSEST_POINT) {
        tbvhi_write_note(memory, TBVHI_NOTE_IN_DOUBT, 0);
        tbvhi_note_ray(memory, ray);
    }

    if (tbvhi_enter_root(&level, bvh, ray, query, hit->t, search, goal, false))
        tbvhi_traverse(&level, bvh, memory + TBVHI_NOTE_WORDS, ray, query, goal, false, hit, search);
    const bool finished = goal == TBVHI_CLOSEST_POINT || (goal == TBVHI_ANY_HIT && hit->prim != TBVH_NONE);
    if (!finished && tbvhi_read_note(memory, TBVHI_NOTE_IN_DOUBT) != 0) {
        /* Without instances, the level is still the root, so the ray need not stay in registers. */
        if (TBVH_INSTANCES) (void)tbvhi_enter_root(&level, bvh, ray, query, hit->t, search, goal, true);
        tbvhi_traverse(&level, bvh, memory + TBVHI_NOTE_WORDS, ray, query, goal, true, hit, search);
    }

    const bool found = hit->prim != TBVH_NONE;
    if (goal == TBVHI_CLOSEST_HIT) {
        hit->u = found ? as_float(tbvhi_read_note(memory, TBVHI_NOTE_U)) : 0.0f;
        hit->v = found ? as_float(tbvhi_read_note(memory, TBVHI_NOTE_V)) : 0.0f;
    }
    return found;
}

#endif
