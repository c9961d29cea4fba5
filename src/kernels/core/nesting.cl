/* ---- Instances within instances ----
 *
 * With one level of instances, a walk keeps its place in the top level in registers. With more, it has notes on each
 * scene that it is in. */
#ifndef TBVHI_CORE_NESTING_CL
#define TBVHI_CORE_NESTING_CL

#include "../../format.h"
#include "../constants.cl"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "vectors.cl"
#include "rules.cl"
#include "layout_links.cl"
#include "layout_cwbvh.cl"
#include "rays.cl"
#include "search.cl"
#include "level.cl"

#if TBVHI_LEVELS > 1

/* The words of a scene's notes. The first two are written as the walk leaves for an instance, and the rest as it enters
 * the scene. */
#define TBVHI_SCENE_CURSOR 0
#define TBVHI_SCENE_BACKWARD 4
#define TBVHI_SCENE_OFFSET 5
#define TBVHI_SCENE_INSTANCE 6
#define TBVHI_SCENE_ORIGIN 7 /* of the ray, or the query's centre, in the scene's space */
#define TBVHI_SCENE_DIR 10
#define TBVHI_SCENE_ROWS 10 /* in place of that, for a point */

/* The first word for the scene at the level's depth. The scenes take the place of the ray. */
TBVHI_INLINE int tbvhi_scene_notes(const tbvhi_level *level) {
    return TBVHI_NOTE_RAY + (int)level->depth * TBVHI_SCENE_WORDS;
}

/* These move the first `count` lanes. */
TBVHI_INLINE void tbvhi_write_notes(tbvhi_top notes, int first, uint4 words, const int count) {
    tbvhi_write_note(notes, first, words.x);
    if (count > 1) tbvhi_write_note(notes, first + 1, words.y);
    if (count > 2) tbvhi_write_note(notes, first + 2, words.z);
    if (count > 3) tbvhi_write_note(notes, first + 3, words.w);
}

TBVHI_INLINE uint4 tbvhi_read_notes(tbvhi_top notes, int first, const int count) {
    return (uint4)(tbvhi_read_note(notes, first), count > 1 ? tbvhi_read_note(notes, first + 1) : 0u,
                   count > 2 ? tbvhi_read_note(notes, first + 2) : 0u,
                   count > 3 ? tbvhi_read_note(notes, first + 3) : 0u);
}

TBVHI_INLINE void tbvhi_note_vector(tbvhi_top notes, int first, float3 v) {
    tbvhi_write_notes(notes, first, (uint4)(as_uint(v.x), as_uint(v.y), as_uint(v.z), 0), 3);
}

TBVHI_INLINE float3 tbvhi_recall_vector(tbvhi_top notes, int first) {
    return as_float3(tbvhi_read_notes(notes, first, 3).xyz);
}

/* Notes how the query sees the tree that the level has entered, if that is a scene. */
TBVHI_INLINE void tbvhi_note_scene(const tbvhi_level *level, tbvhi_quads bvh, const tbvhi_search *search,
                                   const int goal) {
    if (level->kind != TBVHI_KIND_INSTANCES) return;
    const tbvhi_top notes = level->shear.notes;
    const int first = tbvhi_scene_notes(level);
    tbvhi_write_note(notes, first + TBVHI_SCENE_OFFSET, (uint)(level->header - bvh));
    tbvhi_write_note(notes, first + TBVHI_SCENE_INSTANCE, level->instance);
    if (goal == TBVHI_CLOSEST_POINT) {
        tbvhi_note_vector(notes, first + TBVHI_SCENE_ORIGIN, search->local_center);
#pragma unroll
        for (int i = 0; i < 3; i++)
            tbvhi_write_notes(notes, first + TBVHI_SCENE_ROWS + 4 * i, as_uint4(search->rows[i]), 4);
    } else {
        tbvhi_note_vector(notes, first + TBVHI_SCENE_ORIGIN, tbvhi_vector(level->ray.origin));
        tbvhi_note_vector(notes, first + TBVHI_SCENE_DIR, tbvhi_vector(level->ray.dir));
    }
}

/* Puts the query back into the space of the scene at the level's depth. */
TBVHI_INLINE void tbvhi_recall_space(tbvhi_level *level, const tbvh_ray *ray, tbvhi_search *search, const int goal) {
    const tbvhi_top notes = level->shear.notes;
    const int first = tbvhi_scene_notes(level);
    const float3 origin = tbvhi_recall_vector(notes, first + TBVHI_SCENE_ORIGIN);
    if (goal == TBVHI_CLOSEST_POINT) {
        search->local_center = origin;
#pragma unroll
        for (int i = 0; i < 3; i++)
            search->rows[i] = as_float4(tbvhi_read_notes(notes, first + TBVHI_SCENE_ROWS + 4 * i, 4));
    } else {
        level->ray = tbvh_make_ray(origin, tbvhi_recall_vector(notes, first + TBVHI_SCENE_DIR), ray->tmin, ray->tmax);
    }
}

/* As tbvhi_enter, for an instance of any scene. `cursor` is where the walk goes on in that scene afterwards. */
TBVHI_INLINE bool tbvhi_descend(tbvhi_level *level, tbvhi_quads bvh, tbvhi_quads instance, uint4 ids,
                                const tbvhi_cursor *cursor, const tbvh_ray *ray, const tbvh_query *query, float t,
                                tbvhi_search *search, const int goal, const bool careful) {
    const int first = tbvhi_scene_notes(level);
    tbvhi_write_notes(level->shear.notes, first + TBVHI_SCENE_CURSOR, tbvhi_pack_cursor(cursor), TBVHI_CURSOR_WORDS);
    if (careful)
        tbvhi_write_note(level->shear.notes, first + TBVHI_SCENE_BACKWARD,
                         tbvhi_runs_backward(&level->range) ? 1u : 0u);
    tbvhi_recall_space(level, ray, search, goal);
    const tbvhi_quads scene = level->header;
    level->instance = level->depth == 0 ? ids.x : level->instance + ids.x;
    level->depth++;
    tbvhi_open(level, bvh + ids.z, ids.z, query);
    const bool known = tbvhi_knows(level, goal);
    bool usable;
    if (goal == TBVHI_CLOSEST_POINT) {
        usable = tbvhi_both(
            tbvhi_prepare_point(search, true, scene, instance, query->time, level->header, &level->box_test), known);
    } else {
        tbvhi_transform_ray(level, scene, instance, query->time);
        usable = tbvhi_prepare_level(level, known ? t : -INFINITY, careful);
    }
    if (usable) tbvhi_note_scene(level, bvh, search, goal);
    return usable;
}

/* Returns to the innermost scene that has more to visit, and gives its cursor. False if there is none. */
TBVHI_INLINE bool tbvhi_ascend(tbvhi_level *level, tbvhi_quads bvh, tbvhi_cursor *cursor, const tbvh_ray *ray,
                               const tbvh_query *query, float t, tbvhi_search *search, const int goal,
                               const bool careful) {
    const tbvhi_top notes = level->shear.notes;
    bool backward = false;
    while (level->depth > 0 && tbvhi_is_done(cursor) && !backward) {
        level->depth--;
        *cursor = tbvhi_unpack_cursor(
            tbvhi_read_notes(notes, tbvhi_scene_notes(level) + TBVHI_SCENE_CURSOR, TBVHI_CURSOR_WORDS));
        backward = careful && tbvhi_read_note(notes, tbvhi_scene_notes(level) + TBVHI_SCENE_BACKWARD) != 0;
    }
    if (tbvhi_is_done(cursor) && !backward) return false;
    const uint offset = tbvhi_read_note(notes, tbvhi_scene_notes(level) + TBVHI_SCENE_OFFSET);
    level->instance = tbvhi_read_note(notes, tbvhi_scene_notes(level) + TBVHI_SCENE_INSTANCE);
    tbvhi_recall_space(level, ray, search, goal);
    tbvhi_open(level, bvh + offset, offset, query);
    if (goal == TBVHI_CLOSEST_POINT) {
        (void)tbvhi_prepare_point(search, level->depth != 0, 0, 0, 0.0f, level->header, &level->box_test);
        return true;
    }
    (void)tbvhi_prepare_level(level, t, careful);
    if (careful && tbvhi_runs_backward(&level->range) && !backward)
        tbvhi_turn_round(&level->box_test, &level->range, t);
    return true;
}

#endif

#endif
