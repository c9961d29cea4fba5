/* ---- The boxes of the fragments of split triangles, which src/polygon.h describes ---- */
#ifndef TBVHI_TREE_FRAGMENTS_H
#define TBVHI_TREE_FRAGMENTS_H

#include "../../format.h"
#include "../../polygon.h"
#include "../base/platform.h"
#include "../base/simd4.h"
#include "../base/bounds.h"

/* What a tree with splits keeps from its first refit on. Both arrays lie in the allocation of `of_slot`. */
typedef struct tbvhi_fragments {
    uint32_t *of_slot; /* an index into the list, or 0 if the slot holds all of its triangle */
    tbvhi_fragment *list;
    uint32_t count;
} tbvhi_fragments;

/* A finite triangle, prepared for bounding its fragments. */
typedef struct tbvhi_carving {
    tbvhi_f4 vertex, edges[2], margin, padding;
    tbvhi_bounds whole;
    bool is_too_large;
} tbvhi_carving;

TBVHI_INLINE tbvhi_carving tbvhi_start_carving(const tbvhi_f4 vertices[3]) {
    tbvhi_carving carving;
    carving.whole = tbvhi_triangle_bounds(vertices);
    carving.padding = tbvhi_bounds_padding(carving.whole);
    carving.vertex = vertices[0];
    carving.edges[0] = tbvhi_f4_sub(vertices[1], vertices[0]);
    carving.edges[1] = tbvhi_f4_sub(vertices[2], vertices[0]);
    /* A corner's coordinates are rounded as the vertex is added, so each plane also moves by a step of a float. The
     * last term is for products that underflow. */
    const tbvhi_f4 reach = tbvhi_bounds_reach(carving.whole);
    const tbvhi_f4 edges = tbvhi_f4_add(tbvhi_f4_abs(carving.edges[0]), tbvhi_f4_abs(carving.edges[1]));
    carving.margin =
        tbvhi_f4_add(tbvhi_f4_scale(edges, TBVHI_FRAGMENT_MARGIN),
                     tbvhi_f4_mad(reach, tbvhi_f4_splat(2.0f * TBVHI_ROUNDING), tbvhi_f4_splat(2.0f * FLT_MIN)));
    carving.is_too_large = tbvhi_f4_less(tbvhi_f4_splat(TBVHI_MOST_CLIPPED_SIZE), reach) != 0;
    return carving;
}

TBVHI_INLINE tbvhi_f4 tbvhi_corner_offset(const tbvhi_carving *carving, float u, float v) {
    return tbvhi_f4_add(tbvhi_f4_scale(carving->edges[0], u), tbvhi_f4_scale(carving->edges[1], v));
}

/* The box around corners that lie within `offsets` of the first vertex. It has the padding of the whole triangle. */
TBVHI_INLINE tbvhi_bounds tbvhi_finish_carving(const tbvhi_carving *carving, tbvhi_bounds offsets) {
    const tbvhi_bounds part =
        tbvhi_bounds_make(tbvhi_f4_add(carving->vertex, tbvhi_f4_sub(offsets.lo, carving->margin)),
                          tbvhi_f4_add(carving->vertex, tbvhi_f4_add(offsets.hi, carving->margin)));
    return tbvhi_bounds_widen(TBVHI_RARELY(carving->is_too_large) ? carving->whole
                                                                  : tbvhi_bounds_intersection(part, carving->whole),
                              carving->padding);
}

TBVHI_INLINE tbvhi_bounds tbvhi_polygon_bounds(const tbvhi_carving *carving, const tbvhi_polygon *polygon) {
    tbvhi_bounds offsets = tbvhi_bounds_empty();
    if (polygon->count == 0) return offsets;
    for (unsigned i = 0; i < polygon->count; i++)
        offsets = tbvhi_bounds_grow(offsets, tbvhi_corner_offset(carving, polygon->u[i], polygon->v[i]));
    return tbvhi_finish_carving(carving, offsets);
}

TBVHI_INLINE tbvhi_bounds tbvhi_fragment_bounds(const tbvhi_f4 vertices[3], const tbvhi_fragment *fragment) {
    tbvhi_bounds offsets = tbvhi_bounds_empty();
    if (fragment->corners[0] == TBVHI_NO_CORNER) return offsets;
    const tbvhi_carving carving = tbvhi_start_carving(vertices);
    for (unsigned i = 0; i < TBVHI_MAX_CORNERS; i++) {
        const unsigned corner = fragment->corners[i];
        offsets = tbvhi_bounds_grow(offsets, tbvhi_corner_offset(&carving, (float)(corner & TBVHI_CORNER_STEPS),
                                                                 (float)(corner >> TBVHI_CORNER_BITS)));
    }
    const float step = 1.0f / (float)TBVHI_CORNER_STEPS;
    return tbvhi_finish_carving(&carving,
                                tbvhi_bounds_make(tbvhi_f4_scale(offsets.lo, step), tbvhi_f4_scale(offsets.hi, step)));
}

/* Keeps the part of a triangle's polygon that lies above a plane across an axis if `side` is 1, or below it if -1. */
TBVHI_INLINE void tbvhi_clip_at(tbvhi_polygon *polygon, const tbvhi_f4 vertices[3], unsigned axis, float plane,
                                float side) {
    tbvhi_clip_polygon(polygon, side * (tbvhi_f4_lane(vertices[0], axis) - plane),
                       side * (tbvhi_f4_lane(vertices[1], axis) - plane),
                       side * (tbvhi_f4_lane(vertices[2], axis) - plane));
}

/* The part of a triangle that lies in a box. */
static tbvhi_polygon tbvhi_clip_to_box(const tbvhi_f4 vertices[3], tbvhi_bounds box) {
    tbvhi_polygon polygon;
    tbvhi_whole_triangle(&polygon);
    for (unsigned axis = 0; axis < 3; axis++) {
        tbvhi_clip_at(&polygon, vertices, axis, tbvhi_f4_lane(box.lo, axis), 1.0f);
        tbvhi_clip_at(&polygon, vertices, axis, tbvhi_f4_lane(box.hi, axis), -1.0f);
    }
    return polygon;
}

#endif
