/* ---- Splitting the triangles with the emptiest boxes before a build (Karras and Aila 2013) ----
 *
 * A triangle is cut on the coarsest plane of one grid that crosses it, and so on, so that the cuts of neighbours line
 * up and a builder can part them there. */
#ifndef TBVHI_BUILD_PRESPLIT_H
#define TBVHI_BUILD_PRESPLIT_H

#include "../api.h"
#include "../../building.h"
#include "../../polygon.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../base/exact.h"
#include "../tree/fragments.h"
#include "../tree/mesh.h"
#include "presets.h"
#include "refs.h"

/* Twice the areas of the triangle's shadows on the three planes of the axes. No box around it has a smaller area than
 * half of this, and that of a right triangle along two axes is equal to it. */
TBVHI_INLINE float tbvhi_shadow_area(const tbvhi_f4 vertices[3]) {
    const tbvhi_f4 a = tbvhi_f4_sub(vertices[1], vertices[0]), b = tbvhi_f4_sub(vertices[2], vertices[0]);
    return tbvhi_sum_faces(
        tbvhi_f4_abs(tbvhi_f4_sub(tbvhi_f4_mul(a, tbvhi_f4_yzxw(b)), tbvhi_f4_mul(b, tbvhi_f4_yzxw(a)))));
}

/* The cuts that a reference gets: `rate` for each unit of the root of its box's wasted area. That is the area beyond
 * its shadows, and its smallest face, which tells a thick box from a flat one. A triangle without area gets none, as
 * spatial.h explains. */
TBVHI_INLINE uint32_t tbvhi_cuts_for(const tbvh_mesh *mesh, const tbvhi_ref *ref, float rate, tbvhi_f4 vertices[3]) {
    const tbvhi_f4 faces = tbvhi_bounds_faces(tbvhi_ref_bounds(ref));
    const float area = tbvhi_sum_faces(faces);
    if (!(2.0f * area * rate * rate > 1.0f && area < TBVHI_MAX_AREA) || tbvhi_run_length(ref->id) > 1) return 0;
    tbvhi_load_triangle(mesh, tbvhi_ref_prim(ref), vertices);
    const float smallest_face =
        tbvhi_minf(tbvhi_minf(tbvhi_f4_lane(faces, 0), tbvhi_f4_lane(faces, 1)), tbvhi_f4_lane(faces, 2));
    const float waste = area - tbvhi_shadow_area(vertices) + smallest_face;
    const uint32_t cuts = (uint32_t)tbvhi_clamp(sqrtf(tbvhi_maxf(waste, 0.0f)) * rate, 0, TBVHI_MOST_CUTS);
    return cuts && tbvhi_has_area(vertices) ? cuts : 0;
}

/* The grid is a cube with this many cells along each side. */
#define TBVHI_CUTTING_CELLS 1073741824.0f

/* A cut stays this share of a fragment's length from its ends. */
#define TBVHI_CUTTING_INSET 0.2f

typedef struct tbvhi_cutter {
    tbvhi_f4 vertices[3];
    tbvhi_carving carving;
    tbvhi_bounds grid;
    uint32_t id;
    tbvhi_ref *next;
} tbvhi_cutter;

/* The coarsest plane of the grid between `from` and `to`, which lie within it. */
TBVHI_INLINE float tbvhi_coarsest_plane(tbvhi_bounds grid, unsigned axis, float from, float to) {
    const double start = tbvhi_f4_lane(grid.lo, axis);
    const double cell = (double)tbvhi_f4_lane(tbvhi_f4_largest(tbvhi_bounds_size(grid)), 0) / TBVHI_CUTTING_CELLS;
    const uint32_t first = (uint32_t)tbvhi_clamp((from - start) / cell, 0, TBVHI_CUTTING_CELLS),
                   last = (uint32_t)tbvhi_clamp((to - start) / cell, 0, TBVHI_CUTTING_CELLS);
    if (first >= last) return 0.5f * from + 0.5f * to;
    const unsigned level = tbvhi_highest_bit(first ^ last);
    return tbvhi_saturate(start + (last >> level << level) * cell);
}

/* Makes `count` references of a polygon, whose box is given. */
static void tbvhi_cut_polygon(tbvhi_cutter *cutter, const tbvhi_polygon *polygon, tbvhi_bounds box, uint32_t count) {
    if (count == 1) {
        tbvhi_set_ref(cutter->next++, box, cutter->id, tbvhi_f4_lane(cutter->carving.padding, 0));
        return;
    }
    float size[4], widths[2];
    tbvhi_f4_store(size, tbvhi_bounds_size(box));
    const unsigned axis = size[0] > size[1] ? (size[0] > size[2] ? 0 : 2) : (size[1] > size[2] ? 1 : 2);
    const float inset = TBVHI_CUTTING_INSET * size[axis];
    const float plane = tbvhi_coarsest_plane(cutter->grid, axis, tbvhi_f4_lane(box.lo, axis) + inset,
                                             tbvhi_f4_lane(box.hi, axis) - inset);
    tbvhi_polygon sides[2] = {*polygon, *polygon};
    tbvhi_bounds boxes[2];
    for (unsigned side = 0; side < 2; side++) {
        tbvhi_clip_at(&sides[side], cutter->vertices, axis, plane, side ? 1.0f : -1.0f);
        if (sides[side].count == 0) sides[side] = *polygon; /* Only a box of a few floats can be so far off. */
        boxes[side] = tbvhi_polygon_bounds(&cutter->carving, &sides[side]);
        widths[side] = sqrtf(tbvhi_bounds_area(boxes[side]));
    }
    /* Neither side gets less than the inset's share, which bounds the depth of the recursion. */
    const double share =
        tbvhi_clamp(widths[0] / (widths[0] + widths[1]), TBVHI_CUTTING_INSET, 1.0f - TBVHI_CUTTING_INSET);
    const uint32_t left = (uint32_t)tbvhi_clamp(count * share + 0.5, 1, count - 1);
    tbvhi_cut_polygon(cutter, &sides[0], boxes[0], left);
    tbvhi_cut_polygon(cutter, &sides[1], boxes[1], count - left);
}

/* Writes one reference more than there are cuts. `grid` holds all the triangles. */
static void tbvhi_presplit(const tbvhi_ref *ref, const tbvhi_f4 vertices[3], uint32_t cuts, tbvhi_bounds grid,
                           tbvhi_ref *to) {
    tbvhi_cutter cutter = {{vertices[0], vertices[1], vertices[2]}, tbvhi_start_carving(vertices), grid, ref->id, to};
    tbvhi_polygon whole;
    tbvhi_whole_triangle(&whole);
    tbvhi_cut_polygon(&cutter, &whole, tbvhi_ref_bounds(ref), cuts + 1);
}

#endif
