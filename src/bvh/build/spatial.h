/* ---- Spatial splits with unsplitting (Stich, Friedrich and Dietrich 2009) ----
 *
 * This is the only step of a builder that sees triangles. A plane meets a triangle in a segment, called a section here.
 * The slice between two planes is bounded by their sections, and by the middle vertex if that lies between them:
 *
 *            |   1   |
 *            | /   \ |
 *            +       +
 *          / | slice | \
 *        0 --+-------+-- 2
 *          from      to */
#ifndef TBVHI_BUILD_SPATIAL_H
#define TBVHI_BUILD_SPATIAL_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../base/exact.h"
#include "../tree/mesh.h"
#include "presets.h"
#include "refs.h"
#include "bins.h"

/* A triangle with its vertices in order along one axis. */
typedef struct tbvhi_slicer {
    tbvhi_f4 vertices[3];
    float at[3]; /* their coordinates on that axis */
    tbvhi_f4 padding;
    tbvhi_bounds limit; /* the reference's box, which earlier splits may have cut */
} tbvhi_slicer;

/* A slice has twice the usual padding, for the rounding in finding a cut along its edge. The cut's own coordinates are
 * rounded too, so each plane also moves by at least one step of a float. */
TBVHI_INLINE tbvhi_f4 tbvhi_slice_padding(const tbvhi_ref *ref) {
    return tbvhi_f4_max(tbvhi_f4_splat(2.0f * ref->padding),
                        tbvhi_f4_scale(tbvhi_bounds_reach(tbvhi_ref_bounds(ref)), 2.0f * TBVHI_ROUNDING));
}

TBVHI_INLINE tbvhi_slicer tbvhi_slicer_for(const tbvhi_ref *ref, const tbvhi_f4 vertices[3], unsigned axis) {
    const float at[3] = {tbvhi_f4_lane(vertices[0], axis), tbvhi_f4_lane(vertices[1], axis),
                         tbvhi_f4_lane(vertices[2], axis)};
    /* A vertex's rank is the number of vertices before it. after10 is 1 if vertex 1 comes after vertex 0. */
    const unsigned after10 = at[1] >= at[0], after20 = at[2] >= at[0], after21 = at[2] >= at[1];
    const unsigned ranks[3] = {2 - after10 - after20, 1 + after10 - after21, after20 + after21};
    tbvhi_slicer slicer;
    for (unsigned i = 0; i < 3; i++) {
        slicer.vertices[ranks[i]] = vertices[i];
        slicer.at[ranks[i]] = at[i];
    }
    slicer.padding = tbvhi_slice_padding(ref);
    slicer.limit = tbvhi_ref_bounds(ref);
    return slicer;
}

TBVHI_INLINE tbvhi_f4 tbvhi_cut_edge(const tbvhi_slicer *slicer, unsigned from, unsigned to, float position) {
    const float share = (position - slicer->at[from]) / tbvhi_maxf(slicer->at[to] - slicer->at[from], FLT_MIN);
    const tbvhi_f4 edge = tbvhi_f4_sub(slicer->vertices[to], slicer->vertices[from]);
    return tbvhi_f4_add(slicer->vertices[from], tbvhi_f4_scale(edge, tbvhi_minf(tbvhi_maxf(share, 0.0f), 1.0f)));
}

/* The box of the segment in which a plane cuts the triangle, or of the nearest vertex. */
TBVHI_INLINE tbvhi_bounds tbvhi_section(const tbvhi_slicer *slicer, float position) {
    const unsigned short_edge = position > slicer->at[1];
    const tbvhi_f4 a = tbvhi_cut_edge(slicer, 0, 2, position),
                   b = tbvhi_cut_edge(slicer, short_edge, short_edge + 1, position);
    return tbvhi_bounds_make(tbvhi_f4_min(a, b), tbvhi_f4_max(a, b));
}

TBVHI_INLINE tbvhi_bounds tbvhi_end_section(const tbvhi_slicer *slicer, unsigned vertex) {
    return tbvhi_bounds_make(slicer->vertices[vertex], slicer->vertices[vertex]);
}

/* The padded box of the reference's piece between two sections. */
TBVHI_INLINE tbvhi_bounds tbvhi_slice(const tbvhi_slicer *slicer, tbvhi_bounds from, float from_at, tbvhi_bounds to,
                                      float to_at) {
    const bool has_middle = (from_at <= slicer->at[1]) & (slicer->at[1] <= to_at);
    const tbvhi_f4 corners[2] = {from.lo, slicer->vertices[1]};
    const tbvhi_bounds piece = tbvhi_bounds_grow(tbvhi_bounds_union(from, to), corners[has_middle]);
    return tbvhi_bounds_intersection(
        tbvhi_bounds_make(tbvhi_f4_sub(piece.lo, slicer->padding), tbvhi_f4_add(piece.hi, slicer->padding)),
        slicer->limit);
}

/* The first and the last bin that a reference spans on each axis. Its box is first shrunk by half as much again as
 * a slice is padded, so that a wall that ends on a plane is not cut there. */
TBVHI_INLINE void tbvhi_bin_span(const tbvhi_binning *binning, const tbvhi_ref *ref, uint32_t first[4],
                                 uint32_t last[4]) {
    const tbvhi_bounds box = tbvhi_ref_bounds(ref);
    const tbvhi_f4 inset = tbvhi_f4_scale(tbvhi_slice_padding(ref), 1.5f), lo = tbvhi_f4_add(box.lo, inset);
    const tbvhi_f4 hi = tbvhi_f4_max(tbvhi_f4_sub(box.hi, inset), lo);
    const float last_bin = (float)(binning->count - 1);
    tbvhi_f4_truncate(tbvhi_f4_clamp(tbvhi_bin_position(binning, lo), 0.0f, last_bin), first);
    tbvhi_f4_truncate(tbvhi_f4_clamp(tbvhi_bin_position(binning, hi), 0.0f, last_bin), last);
}

/* The same, and if it spans several bins on any axis, its triangle's vertices. A run is never cut, and lies in its
 * middle bins. So does a triangle without area: its slots have no coordinates, so a refit could not find its fragments.
 */
TBVHI_INLINE void tbvhi_span_to_cut(const tbvhi_binning *binning, const tbvh_mesh *mesh, const tbvhi_ref *ref,
                                    uint32_t first[4], uint32_t last[4], tbvhi_f4 vertices[3]) {
    tbvhi_bin_span(binning, ref, first, last);
    if (((first[0] ^ last[0]) | (first[1] ^ last[1]) | (first[2] ^ last[2])) == 0) return;
    if (tbvhi_run_length(ref->id) == 1) {
        tbvhi_load_triangle(mesh, tbvhi_ref_prim(ref), vertices);
        if (tbvhi_has_area(vertices)) return;
    }
    for (unsigned axis = 0; axis < 3; axis++) first[axis] = last[axis] = (first[axis] + last[axis]) / 2;
}

TBVHI_INLINE float tbvhi_bin_plane(const tbvhi_binning *binning, unsigned axis, uint32_t bin) {
    return tbvhi_f4_lane(binning->origin, axis) + (float)bin / tbvhi_f4_lane(binning->scale, axis);
}

TBVHI_INLINE void tbvhi_bin_slices(tbvhi_bins *bins, const tbvhi_slicer *slicer, unsigned axis, const float *planes,
                                   uint32_t first, uint32_t last) {
    tbvhi_bounds from = tbvhi_end_section(slicer, 0);
    float from_at = -FLT_MAX;
    for (uint32_t bin = first; bin < last; bin++) {
        const tbvhi_bounds to = tbvhi_section(slicer, planes[bin + 1]);
        bins->boxes[bin][axis] =
            tbvhi_bounds_union(bins->boxes[bin][axis], tbvhi_slice(slicer, from, from_at, to, planes[bin + 1]));
        from = to;
        from_at = planes[bin + 1];
    }
    bins->boxes[last][axis] = tbvhi_bounds_union(
        bins->boxes[last][axis], tbvhi_slice(slicer, from, from_at, tbvhi_end_section(slicer, 2), FLT_MAX));
}

static void tbvhi_bin_pieces(tbvhi_bins *bins, tbvhi_binning binning, const tbvh_mesh *mesh, const tbvhi_ref *refs,
                             uint32_t count) {
    float planes[3][TBVHI_SPATIAL_BINS];
    for (unsigned axis = 0; axis < 3; axis++)
        for (uint32_t bin = 0; bin < binning.count; bin++) planes[axis][bin] = tbvhi_bin_plane(&binning, axis, bin);
    tbvhi_clear_bins(bins, binning.count);
    tbvhi_f4 vertices[3] = {binning.origin, binning.origin, binning.origin};
    for (const tbvhi_ref *ref = refs; ref < refs + count; ref++) {
        uint32_t first[4], last[4];
        tbvhi_span_to_cut(&binning, mesh, ref, first, last, vertices);
        for (unsigned axis = 0; axis < 3; axis++) {
            bins->enters[first[axis]][axis]++;
            bins->exits[last[axis]][axis]++;
            if (first[axis] == last[axis]) {
                bins->boxes[first[axis]][axis] =
                    tbvhi_bounds_union(bins->boxes[first[axis]][axis], tbvhi_ref_bounds(ref));
                continue;
            }
            const tbvhi_slicer slicer = tbvhi_slicer_for(ref, vertices, axis);
            tbvhi_bin_slices(bins, &slicer, axis, planes[axis], first[axis], last[axis]);
        }
    }
}

#define TBVHI_GOES_LEFT 1u
#define TBVHI_GOES_RIGHT 2u

/* Returns the sides that a reference goes to, and gives its box on each. One that crosses the plane stays whole, on one
 * side, if that is cheaper. Each is judged against the plane's boxes as they were binned, so references can be judged
 * in any order and on any thread. */
TBVHI_INLINE unsigned tbvhi_cut_ref(const tbvhi_binning *binning, const tbvhi_plane *plane, const tbvh_mesh *mesh,
                                    const tbvhi_ref *ref, tbvhi_bounds pieces[2]) {
    uint32_t first[4], last[4];
    tbvhi_bin_span(binning, ref, first, last);
    const tbvhi_bounds whole = pieces[0] = pieces[1] = tbvhi_ref_bounds(ref);
    if (last[plane->axis] < plane->bin) return TBVHI_GOES_LEFT;
    if (first[plane->axis] >= plane->bin) return TBVHI_GOES_RIGHT;
    tbvhi_f4 vertices[3] = {whole.lo, whole.lo, whole.lo};
    tbvhi_span_to_cut(binning, mesh, ref, first, last, vertices);
    if (first[plane->axis] == last[plane->axis])
        return last[plane->axis] < plane->bin ? TBVHI_GOES_LEFT : TBVHI_GOES_RIGHT;

    float areas[2], extra_cost[2];
    for (unsigned side = 0; side < 2; side++) areas[side] = tbvhi_bounds_area(plane->boxes[side]);
    for (unsigned side = 0; side < 2; side++) {
        const float growth = tbvhi_bounds_area(tbvhi_bounds_union(plane->boxes[side], whole)) - areas[side];
        extra_cost[side] = growth * (float)plane->counts[side] - areas[1 - side];
    }
    if (tbvhi_minf(extra_cost[0], extra_cost[1]) < 0.0f)
        return extra_cost[0] <= extra_cost[1] ? TBVHI_GOES_LEFT : TBVHI_GOES_RIGHT;

    const float position = tbvhi_bin_plane(binning, plane->axis, plane->bin);
    const tbvhi_slicer slicer = tbvhi_slicer_for(ref, vertices, plane->axis);
    const tbvhi_bounds section = tbvhi_section(&slicer, position);
    const tbvhi_bounds left = tbvhi_slice(&slicer, tbvhi_end_section(&slicer, 0), -FLT_MAX, section, position);
    const tbvhi_bounds right = tbvhi_slice(&slicer, section, position, tbvhi_end_section(&slicer, 2), FLT_MAX);
    if (tbvhi_bounds_is_empty(left)) return TBVHI_GOES_RIGHT;
    if (tbvhi_bounds_is_empty(right)) return TBVHI_GOES_LEFT;
    pieces[0] = left;
    pieces[1] = right;
    return TBVHI_GOES_LEFT | TBVHI_GOES_RIGHT;
}

/* Counts and bounds the references of each side, and copies them there if `to` is given. It is never inlined, so the
 * pass that counts and the pass that copies run the same machine code and cannot round differently. */
TBVHI_NOINLINE void tbvhi_cut_refs(tbvhi_binning binning, const tbvhi_plane *plane, const tbvh_mesh *mesh,
                                   const tbvhi_ref *refs, uint32_t count, tbvhi_ref *const *to, uint32_t counts[2],
                                   tbvhi_bounds boxes[2]) {
    counts[0] = counts[1] = 0;
    boxes[0] = boxes[1] = tbvhi_bounds_empty();
    for (const tbvhi_ref *ref = refs; ref < refs + count; ref++) {
        tbvhi_bounds pieces[2];
        for (unsigned sides = tbvhi_cut_ref(&binning, plane, mesh, ref, pieces); sides; sides &= sides - 1) {
            const unsigned side = sides & TBVHI_GOES_LEFT ? 0 : 1;
            if (to) tbvhi_set_ref(&to[side][counts[side]], pieces[side], ref->id, ref->padding);
            boxes[side] = tbvhi_bounds_union(boxes[side], pieces[side]);
            counts[side]++;
        }
    }
}

#endif
