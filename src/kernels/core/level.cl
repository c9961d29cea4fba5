/* ---- Entering a tree ---- */
#ifndef TBVHI_CORE_LEVEL_CL
#define TBVHI_CORE_LEVEL_CL

#include "../../format.h"
#include "../constants.cl"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "vectors.cl"
#include "header.cl"
#include "rules.cl"
#include "motion.cl"
#include "instances.cl"
#include "boxes.cl"
#include "shear.cl"
#include "rays.cl"
#include "search.cl"

/* Where a walk is: in the top level or a lone tree, or in the tree of an instance. */
typedef struct tbvhi_level {
    tbvhi_quads header, data;
    uint slots; /* in quads from the start of the buffer */
    uint format, kind, instance;
    uint depth;     /* the number of instances around the tree, if they can nest */
    uint magnitude; /* the bits of the tree's largest coordinate */
    tbvh_ray ray;   /* in this tree's space */
    tbvhi_box_test box_test;
    tbvhi_range range;
    tbvhi_shear shear;
} tbvhi_level;

/* Reads the header of the tree that starts `offset` quads into the buffer. */
TBVHI_INLINE void tbvhi_open(tbvhi_level *level, tbvhi_quads header, uint offset, const tbvh_query *query) {
    const uint4 first = tbvhi_load(header); /* layout, kind, offset of the slots, largest coordinate */
    level->header = level->data = header;
    level->slots = offset + first.z;
    level->format = first.x;
    level->kind = first.y;
    level->magnitude = first.w;
    uint key_frames = 0;
    if (TBVH_CURVES || TBVH_MOTION) {
        const tbvhi_sections sections = tbvhi_sections_of(header);
        level->data = header + sections.data;
        key_frames = sections.key_frames;
    }
    level->box_test.moment = tbvhi_moment_at(query->time, key_frames);
}

/* Whether the program was built for the tree that is open. */
TBVHI_INLINE bool tbvhi_knows(const tbvhi_level *level, const int goal) {
    const bool has_shapes = goal == TBVHI_CLOSEST_POINT ? TBVH_SHAPE_POINTS : TBVH_SHAPES;
    bool has_kind =
        level->kind == TBVHI_KIND_TRIANGLES || (level->kind == TBVHI_KIND_SHAPES ? has_shapes : TBVH_INSTANCES);
    if (TBVH_CURVES && level->kind == TBVHI_KIND_CURVES) has_kind = true;

#if TBVHI_LEVELS > 1
    /* This does not read the scene's own count of levels, on which NVIDIA's OpenGL compiler crashes here. */
    if (level->kind == TBVHI_KIND_INSTANCES) has_kind = level->depth < TBVHI_LEVELS;
#endif

    return tbvhi_both(tbvhi_can_read(level->format), has_kind);
}

/* Takes the level's ray from the space of a scene into that of the instance in one of its slots. */
TBVHI_INLINE void tbvhi_transform_ray(tbvhi_level *level, tbvhi_quads scene, tbvhi_quads instance, float time) {
    float4 rows[3];
    float4 inverse[3];
    (void)tbvhi_load_matrices(scene, instance, time, rows, inverse);
    level->ray =
        tbvh_make_ray(tbvhi_to_object(inverse, tbvhi_vector(level->ray.origin), true),
                      tbvhi_to_object(inverse, tbvhi_vector(level->ray.dir), false), level->ray.tmin, level->ray.tmax);
}

/* Prepares the level's ray, which ends at t, for the tree that is open. False if it can hit nothing there. */
TBVHI_INLINE bool tbvhi_prepare_level(tbvhi_level *level, float t, const bool careful) {
    const bool usable = tbvhi_prepare_ray(&level->ray, t, level->header, as_float(level->magnitude), careful,
                                          &level->box_test, &level->range, &level->shear);
    level->shear.rows += level->slots;
    return usable;
}

/* Enters the tree of the instance in a slot of the root, or the root if `instance` is null. `ids` is the slot's quad of
 * numbers: that of its first path, its mask, and the offset of its tree. False if nothing can be found in the tree. */
TBVHI_INLINE bool tbvhi_enter(tbvhi_level *level, tbvhi_quads bvh, tbvhi_quads instance, uint4 ids, const tbvh_ray *ray,
                              const tbvh_query *query, float t, tbvhi_search *search, const int goal,
                              const bool careful) {
    level->depth = 0;
    tbvhi_open(level, instance != 0 ? bvh + ids.z : bvh, instance != 0 ? ids.z : 0, query);
    level->instance = instance != 0 ? ids.x : TBVH_NONE;
    const bool known = tbvhi_knows(level, goal);
    if (goal == TBVHI_CLOSEST_POINT) {
        tbvhi_view_root(search);
        return tbvhi_both(
            tbvhi_prepare_point(search, instance != 0, bvh, instance, query->time, level->header, &level->box_test),
            known);
    }
    level->ray = tbvhi_recall_ray(level->shear.notes, ray);
    if (instance != 0) tbvhi_transform_ray(level, bvh, instance, query->time);
    return tbvhi_prepare_level(level, known ? t : -INFINITY, careful);
}

TBVHI_INLINE bool tbvhi_enter_root(tbvhi_level *level, tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *query,
                                   float t, tbvhi_search *search, const int goal, const bool careful) {
    return tbvhi_enter(level, bvh, 0, (uint4)(0, 0, 0, 0), ray, query, t, search, goal, careful);
}

#endif
