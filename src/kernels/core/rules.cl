/* ---- What a query looks for, which candidates it accepts, and which of them wins ---- */
#ifndef TBVHI_CORE_RULES_CL
#define TBVHI_CORE_RULES_CL

#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "header.cl"

/* The goal of a walk. It is always a constant, so that each query gets a loop of its own. */
#define TBVHI_CLOSEST_HIT 0
#define TBVHI_ANY_HIT 1
#define TBVHI_CLOSEST_POINT 2

/* Ties go to the lower numbers, so that the order of the visits does not show. As an int, TBVH_NONE is the lowest of
 * all, so a miss wins a tie at tmax. */
TBVHI_INLINE bool tbvhi_wins_tie(uint instance, uint prim, uint best_instance, uint best_prim) {
    return TBVH_INSTANCES && instance != best_instance ? (int)instance < (int)best_instance
                                                       : (int)prim < (int)best_prim;
}

TBVHI_INLINE bool tbvhi_beats(const tbvh_hit *candidate, const tbvh_hit *best, const int goal) {
    const bool wins_tie = goal != TBVHI_ANY_HIT && candidate->t == best->t &&
                          tbvhi_wins_tie(candidate->instance, candidate->prim, best->instance, best->prim);
    return tbvhi_either(candidate->t < best->t, wins_tie);
}

/* It has no branch, so a query that is known to skip nothing leaves no trace of it in the code. */
TBVHI_INLINE bool tbvhi_is_skipped(const tbvh_query *query, uint prim, uint instance) {
    return tbvhi_both(query->skip != 0, tbvhi_both(prim == query->skip_prim, instance == query->skip_instance));
}

TBVHI_INLINE bool tbvhi_passes_filter(const tbvh_query *query, const tbvh_ray *ray, const tbvh_hit *candidate) {
#if TBVH_FILTER
    return tbvh_filter(query, ray, candidate);
#else
    (void)query, (void)ray, (void)candidate;
    return true;
#endif
}

/* The last test of a candidate that would win, since finding its mesh takes a search. `header` is that of its tree. */
TBVHI_INLINE bool tbvhi_accepts(tbvhi_quads header, const tbvh_query *query, const tbvh_ray *ray,
                                const tbvh_hit *candidate) {
    if (!tbvhi_sees_mesh(header, query, candidate->prim)) return false;
    return tbvhi_passes_filter(query, ray, candidate);
}

/* A ray's walk writes these notes seldom, and reads them only at its end. They are not worth registers, so they lie in
 * the words below its stack. */
#define TBVHI_NOTE_U 0 /* of the best hit */
#define TBVHI_NOTE_V 1
#define TBVHI_NOTE_IN_DOUBT 2 /* whether anything is left to a careful walk: see walk.cl */
#define TBVHI_NOTE_RAY 3      /* the world's origin and direction, with TBVHI_RAY_IN_NOTES */

TBVHI_INLINE void tbvhi_note_ray(tbvhi_top notes, const tbvh_ray *ray) {
#if TBVHI_RAY_IN_NOTES
    for (int axis = 0; axis < 3; axis++) {
        tbvhi_write_note(notes, TBVHI_NOTE_RAY + axis, as_uint(ray->origin[axis]));
        tbvhi_write_note(notes, TBVHI_NOTE_RAY + 3 + axis, as_uint(ray->dir[axis]));
    }
#else
    (void)notes, (void)ray;
#endif
}

/* A copy of the ray that tbvhi_note_ray was given. */
TBVHI_INLINE tbvh_ray tbvhi_recall_ray(tbvhi_top notes, const tbvh_ray *ray) {
    tbvh_ray copy = *ray;
#if TBVHI_RAY_IN_NOTES
    for (int axis = 0; axis < 3; axis++) {
        copy.origin[axis] = as_float(tbvhi_read_note(notes, TBVHI_NOTE_RAY + axis));
        copy.dir[axis] = as_float(tbvhi_read_note(notes, TBVHI_NOTE_RAY + 3 + axis));
    }
#else
    (void)notes;
#endif
    return copy;
}

/* For any hit, it only matters that there is one. */
TBVHI_INLINE void tbvhi_keep(const tbvh_hit *candidate, const int goal, tbvh_hit *best, tbvhi_top notes) {
    best->prim = candidate->prim;
    if (goal == TBVHI_ANY_HIT) return;
    *best = *candidate;
    tbvhi_write_note(notes, TBVHI_NOTE_U, as_uint(candidate->u));
    tbvhi_write_note(notes, TBVHI_NOTE_V, as_uint(candidate->v));
}

#endif
