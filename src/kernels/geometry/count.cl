/* ---- Counting a ray's hits ----
 *
 * The loop is the careful walk of core/walk.cl, with other tests for the primitives. It stands apart so that it costs
 * the other queries nothing. */
#ifndef TBVHI_GEOMETRY_COUNT_CL
#define TBVHI_GEOMETRY_COUNT_CL

#include "../../format.h"
#include "../constants.cl"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "../dialect/instructions.cl"
#include "../core/vectors.cl"
#include "../core/wide.cl"
#include "../core/rules.cl"
#include "../core/layout_links.cl"
#include "../core/layout_cwbvh.cl"
#include "../core/rays.cl"
#include "../core/search.cl"
#include "../core/level.cl"
#include "../core/nesting.cl"
#include "crossing.cl"
#include "tally.cl"

/* Adds the hits of the primitive in a slot. `ray` is the caller's, so they are the same in every walk. */
TBVHI_INLINE void tbvhi_count_slot(const tbvhi_level *level, tbvhi_quads bvh, uint slot, const tbvh_ray *ray,
                                   const tbvh_query *query, tbvhi_tally *tally) {
    tbvh_hit hit = {0.0f, 0.0f, 0.0f, 0, 0};
#if TBVH_SHAPES
    if (level->kind == TBVHI_KIND_SHAPES) {
        const uint4 ids = tbvhi_load(bvh + (level->slots + slot * TBVHI_SHAPE_QUADS + TBVHI_SHAPE_IDS_QUAD));
        const uint tag = tbvhi_load(level->header + TBVHI_HEADER_TAG_QUAD).x, prim = ids.z, live = ids.w;
        if (live == 0 || tbvhi_is_skipped(query, prim, level->instance)) return;
        tbvh_ray rest = level->ray;
        for (rest.tmin = ray->tmin; tbvh_shape_intersect(query, tag, prim, &rest, &hit); rest.tmin = hit.t) {
            if (!(hit.t > rest.tmin && hit.t < ray->tmax)) break;
            hit.prim = prim;
            hit.instance = level->instance;
            if (tbvhi_passes_filter(query, ray, &hit)) tbvhi_add_to_tally(tally, &hit);
        }
        return;
    }
#endif
    if (tbvhi_cross_triangle(level, bvh, slot, ray, query->cull, &hit) && hit.t > ray->tmin && hit.t < ray->tmax &&
        !tbvhi_is_skipped(query, hit.prim, hit.instance) && tbvhi_accepts(level->header, query, ray, &hit))
        tbvhi_add_to_tally(tally, &hit);
}

/* How far a walk must look past a hit's t to find all that may be listed on this side of it. */
TBVHI_INLINE float tbvhi_margin_at(float t) { return tbvhi_mad(2.0f * TBVHI_COARSEST_CROSSING, fabs(t), FLT_MIN); }

/* Entering a tree from far away moves the origin towards it, and rounds it off the ray's line. The other queries test
 * their triangles from there too. A count tests them from the true origin, so this puts the box test back on the line.
 */
TBVHI_INLINE void tbvhi_stay_on_line(tbvhi_level *level) {
    const float t = level->shear.t_at_origin;
    if (t == 0.0f) return;
    const tbvhi_wide way = tbvhi_wide_scale(tbvhi_widen(tbvhi_vector(level->ray.dir)), tbvhi_splat(t));
    const tbvhi_wide back = tbvhi_wide_difference(tbvhi_vector(level->ray.origin), level->box_test.origin);
    level->box_test.offset -= tbvhi_narrow(tbvhi_wide_add(back, way)) * level->box_test.scale;
}

/* Fills an empty tally with the nearest hits that have not been counted. False if the ray comes to a curve. */
TBVHI_INLINE bool tbvhi_list_hits(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *query, tbvhi_tally *tally,
                                  tbvhi_top memory) {
    const int goal = TBVHI_CLOSEST_HIT;
    tbvh_ray rest = *ray;
    const float start = tally->counted.t - tbvhi_margin_at(tally->counted.t);
    if (start > rest.tmin) rest.tmin = start;
    float end = ray->tmax;
    tbvhi_search no_search;
    tbvhi_level level;
    level.shear.notes = memory;
    if (!tbvhi_enter_root(&level, bvh, &rest, query, end, &no_search, goal, true)) return true;
    tbvhi_stay_on_line(&level);
    tbvhi_top top = memory + TBVHI_NOTE_WORDS;
    tbvhi_cursor cursor = tbvhi_begin(&top, goal), outside = cursor; /* the scene's, while in an instance */
#if TBVHI_LEVELS > 1
    tbvhi_note_scene(&level, bvh, &no_search, goal);
#else
    bool outside_backward = false;
#endif
    for (;; tbvhi_end_turn()) {
        while (tbvhi_at_node(&cursor))
            tbvhi_visit_node(&cursor, &top, level.header + TBVHI_HEADER_QUADS, &level.box_test, goal);
        const bool backward = tbvhi_runs_backward(&level.range);
        if (tbvhi_at_slot(&cursor)) {
            const uint slot = tbvhi_slot(&cursor);
            tbvhi_next_slot(&cursor, &top, &level.box_test, goal);
            if (TBVH_CURVES && level.kind == TBVHI_KIND_CURVES) return false;
            if (!TBVH_INSTANCES || level.kind != TBVHI_KIND_INSTANCES) {
                tbvhi_count_slot(&level, bvh, slot, ray, query, tally);
                if (!tbvhi_is_full(tally)) continue;
                const float last = tally->marks[TBVHI_TALLY_ROOM - 1].t;
                end = fmin(end, last + tbvhi_margin_at(last));
                if (!backward) tbvhi_shorten(&level.box_test, &level.range, end);
                continue;
            }
            const tbvhi_quads instance = bvh + (level.slots + slot * TBVHI_INSTANCE_QUADS);
            const uint4 ids = tbvhi_load(instance + TBVHI_INSTANCE_IDS_QUAD);
            if ((ids.y & (query->mask != 0 ? query->mask : ~0u)) == 0) continue;
            outside = cursor;
#if TBVHI_LEVELS > 1
            const bool entered =
                tbvhi_descend(&level, bvh, instance, ids, &outside, &rest, query, end, &no_search, goal, true);
#else
            outside_backward = backward;
            const bool entered = tbvhi_enter(&level, bvh, instance, ids, &rest, query, end, &no_search, goal, true);
#endif
            tbvhi_stay_on_line(&level);
            cursor = entered ? tbvhi_begin(&top, goal) : tbvhi_done();
        } else if (backward) {
            tbvhi_turn_round(&level.box_test, &level.range, end);
            cursor = tbvhi_begin(&top, goal);
        } else {
#if TBVHI_LEVELS > 1
            if (!tbvhi_ascend(&level, bvh, &cursor, &rest, query, end, &no_search, goal, true)) return true;
#else
            if (!TBVH_INSTANCES || level.instance == TBVH_NONE) return true;
            cursor = outside;
            (void)tbvhi_enter_root(&level, bvh, &rest, query, end, &no_search, goal, true);
            if (tbvhi_runs_backward(&level.range) && !outside_backward)
                tbvhi_turn_round(&level.box_test, &level.range, end);
#endif
            tbvhi_stay_on_line(&level);
        }
    }
}

TBVHI_INLINE uint tbvhi_count_hits(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *query) {
    TBVHI_DECLARE_MEMORY(memory, TBVHI_ENTRY_WORDS(TBVHI_CLOSEST_HIT));
    tbvhi_note_ray(memory, ray);
    tbvhi_mark marks[TBVHI_TALLY_ROOM];
    tbvhi_tally tally = {marks, 0, {-INFINITY, 0, 0}};
    for (uint before = 0;; before += TBVHI_TALLY_ROOM) {
        if (!tbvhi_list_hits(bvh, ray, query, &tally, memory)) return TBVH_NONE;
        if (!tbvhi_is_full(&tally)) return before + tally.count;
        tally.counted = marks[TBVHI_TALLY_ROOM - 1];
        tally.count = 0;
    }
}

#endif
