/* ---- Lower bounds on the distance from a point to a tree's boxes ----
 *
 * From afar, all the boxes have much the same distance, and floats cannot tell them apart. So a box is measured from
 * the anchor, which is the point of the tree's bounds that is nearest to the query's centre:
 *
 *                  centre
 *                    |
 *         .------- anchor ------------.
 *         |          |---- gap ---[box]
 *         '-------- bounds -----------'
 *
 * A box's key is its squared distance in the world, less the anchor's. While the tree's axes are at right angles in the
 * world, whatever their scales, that is the sum over the axes of gap * (weight * gap + slope). Under a shear they are
 * not. Each box is then bounded in the world, and measured as the boxes of the top level are. */
#ifndef TBVHI_QUERY_GAUGE_H
#define TBVHI_QUERY_GAUGE_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/vector3.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../tree/node.h"
#include "../tree/triangle_slots.h"
#include "distance.h"

typedef struct tbvhi_gauge {
    tbvhi_f4 anchor[3], weight[3], slope[3]; /* by axis, in all lanes */
    tbvhi_spot zero;                         /* the point of the world whose key is 0 */
    double dip;                              /* how far a key can exceed the true value, through negative slopes */
    const float *shear;                      /* the transform if it shears, or else NULL */
    float shift[3];                          /* under a shear, the anchor in the world less `zero` */
} tbvhi_gauge;

static float tbvhi_clamp_to_box(const tbvh_box *box, unsigned axis, float value) {
    return tbvhi_minf(tbvhi_maxf(value, box->lo[axis]), box->hi[axis]);
}

static void tbvhi_gauge_root(tbvhi_gauge *gauge, const tbvh_box *bounds, const float center[3]) {
    for (unsigned axis = 0; axis < 3; axis++) {
        const float anchor = tbvhi_clamp_to_box(bounds, axis, center[axis]);
        gauge->anchor[axis] = tbvhi_f4_splat(anchor);
        gauge->weight[axis] = tbvhi_f4_splat(1.0f);
        gauge->slope[axis] = tbvhi_f4_splat(tbvhi_saturate(2 * fabs((double)anchor - center[axis])));
        gauge->zero.at[axis] = anchor;
        gauge->zero.error[axis] = 0;
    }
    gauge->dip = 0;
    gauge->shear = NULL;
}

/* Finds weights such that a step's squared length in the world is at least the weighted sum of its squares in the tree.
 * Each is its axis's squared scale, less a share for the cosines between the axes (Gershgorin). False under a shear. */
static bool tbvhi_weigh_axes(double axes[3][3], double weights[3]) {
    for (unsigned axis = 0; axis < 3; axis++) {
        weights[axis] = tbvhi_dot(axes[axis], axes[axis]);
        if (weights[axis] < 1 / TBVHI_MAX_WEIGHT || weights[axis] > TBVHI_MAX_WEIGHT) return false;
    }
    double squared_cosines = 0;
    for (unsigned axis = 0; axis < 3; axis++) {
        const double product = tbvhi_dot(axes[axis], axes[(axis + 1) % 3]);
        squared_cosines += product * product / (weights[axis] * weights[(axis + 1) % 3]);
    }
    const double skew = sqrt(2 * squared_cosines) + TBVHI_KEY_ERROR;
    for (unsigned axis = 0; axis < 3; axis++) weights[axis] *= 1 - skew;
    return skew < TBVHI_MAX_SKEW;
}

/* `local` is the centre in the instance's space, and `top` the gauge of the top level. */
static void tbvhi_gauge_instance(tbvhi_gauge *gauge, const tbvhi_gauge *top, const tbvh_box *bounds,
                                 const float transform[12], const double center[3], const float local[3]) {
    float anchor[3];
    double axes[3][3], weights[3], away[3];
    for (unsigned axis = 0; axis < 3; axis++) {
        anchor[axis] = tbvhi_clamp_to_box(bounds, axis, local[axis]);
        for (unsigned i = 0; i < 3; i++) axes[axis][i] = transform[4 * i + axis];
    }
    const tbvhi_spot placed = tbvhi_spot_in_world(transform, anchor);
    *gauge = *top;
    for (unsigned axis = 0; axis < 3; axis++) gauge->anchor[axis] = tbvhi_f4_splat(anchor[axis]);
    if (!tbvhi_weigh_axes(axes, weights)) {
        gauge->shear = transform;
        for (unsigned axis = 0; axis < 3; axis++)
            gauge->shift[axis] = tbvhi_saturate(placed.at[axis] - top->zero.at[axis]);
        return;
    }
    gauge->zero = placed;
    tbvhi_subtract(placed.at, center, away);
    for (unsigned axis = 0; axis < 3; axis++) {
        /* Rounding leaves the anchor a little beside the nearest point, so a step may also lead downhill. */
        const double rise = tbvhi_dot(axes[axis], away);
        const bool only_uphill = rise > 0 ? anchor[axis] <= bounds->lo[axis] : anchor[axis] >= bounds->hi[axis];
        gauge->weight[axis] = tbvhi_f4_splat((float)weights[axis]);
        gauge->slope[axis] = tbvhi_f4_splat(tbvhi_saturate(only_uphill ? 2 * fabs(rise) : -2 * fabs(rise)));
        if (!only_uphill) gauge->dip += rise * rise / weights[axis];
    }
}

/* The key beyond which a box has nothing within `radius` of the centre, even once its distance is rounded. */
static double tbvhi_key_of_radius(const tbvhi_gauge *gauge, const double center[3], double radius) {
    double away[3];
    tbvhi_subtract(gauge->zero.at, center, away);
    const double error = gauge->zero.error[0] + gauge->zero.error[1] + gauge->zero.error[2];
    const double reach = radius * (1.0 + FLT_EPSILON) + error;
    return reach * reach - tbvhi_dot(away, away) + gauge->dip;
}

/* The key beyond which a box has nothing as near as `spot`. */
static double tbvhi_key_of_spot(const tbvhi_gauge *gauge, const double center[3], const tbvhi_spot *spot) {
    double doubt;
    const double excess = tbvhi_excess(spot, &gauge->zero, center, &doubt);
    return excess + doubt + gauge->dip;
}

/* How far four boxes lie above the anchor and below it, by axis. Both are negative for a box around the anchor. */
typedef struct tbvhi_gaps {
    tbvhi_f4 above[3], below[3];
} tbvhi_gaps;

/* Lowers a gap by more than rounding can have raised it. */
TBVHI_INLINE tbvhi_f4 tbvhi_understate(tbvhi_f4 gap) {
    return tbvhi_f4_sub(gap, tbvhi_f4_scale(tbvhi_f4_abs(gap), TBVHI_KEY_ERROR));
}

/* The gaps between `zero` and the boxes in the world around four sheared boxes. */
TBVHI_INLINE tbvhi_gaps tbvhi_gaps_in_world(const tbvhi_gauge *gauge, const tbvhi_gaps *gaps) {
    tbvhi_gaps world;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        world.above[axis] = tbvhi_understate(tbvhi_f4_splat(gauge->shift[axis]));
        world.below[axis] = tbvhi_understate(tbvhi_f4_splat(-gauge->shift[axis]));
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            const float factor = gauge->shear[4 * axis + i];
            const tbvhi_f4 above = tbvhi_understate(gaps->above[i]), below = tbvhi_understate(gaps->below[i]);
            world.above[axis] =
                tbvhi_f4_add(world.above[axis], tbvhi_f4_scale(factor > 0 ? above : below, fabsf(factor)));
            world.below[axis] =
                tbvhi_f4_add(world.below[axis], tbvhi_f4_scale(factor > 0 ? below : above, fabsf(factor)));
        }
    }
    return world;
}

/* The keys of four boxes, given as their spans on each axis. None is negative or a NaN. */
TBVHI_INLINE tbvhi_f4 tbvhi_box_keys(const tbvhi_gauge *gauge, const tbvhi_bounds spans[3]) {
    const tbvhi_f4 zero = tbvhi_f4_splat(0.0f);
    tbvhi_gaps gaps;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        gaps.above[axis] = tbvhi_f4_sub(spans[axis].lo, gauge->anchor[axis]);
        gaps.below[axis] = tbvhi_f4_sub(gauge->anchor[axis], spans[axis].hi);
    }
    if (TBVHI_RARELY(gauge->shear)) gaps = tbvhi_gaps_in_world(gauge, &gaps);
    tbvhi_f4 terms[3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const tbvhi_f4 gap = tbvhi_f4_max(tbvhi_f4_max(gaps.above[axis], gaps.below[axis]), zero);
        terms[axis] = tbvhi_f4_mul(gap, tbvhi_f4_add(tbvhi_f4_mul(gap, gauge->weight[axis]), gauge->slope[axis]));
    }
    return tbvhi_f4_max(tbvhi_f4_add(tbvhi_f4_add(terms[0], terms[1]), terms[2]), zero);
}

/* Gives the children's keys, and returns a bit for each that is within `limit`. */
TBVHI_INLINE unsigned tbvhi_children_within(const tbvhi_gauge *gauge, const tbvhi_node *node, float limit,
                                            uint32_t *keys) {
    unsigned beyond = 0;
    TBVHI_UNROLL
    for (unsigned first = 0; first < TBVHI_MAX_WIDTH; first += 4) {
        tbvhi_bounds spans[3];
        tbvhi_child_spans(node, first, spans);
        const tbvhi_f4 four = tbvhi_box_keys(gauge, spans);
        tbvhi_f4_store(keys + first, four);
        beyond |= tbvhi_f4_less(tbvhi_f4_splat(limit), four) << first;
    }
    return beyond ^ TBVHI_ALL_CHILDREN;
}

/* The box of a slanted triangle is much nearer than the triangle. But a key, less the squared distance from the
 * centroid, is a linear function on it, and so is least at a corner. This gives that bound for four triangles. It may
 * be a NaN. */
TBVHI_INLINE tbvhi_f4 tbvhi_corner_keys(const tbvhi_gauge *gauge, tbvhi_triangles leaf, unsigned first) {
    const tbvhi_f4 zero = tbvhi_f4_splat(0.0f);
    tbvhi_f4 keys[3] = {zero, zero, zero}, spreads[3] = {zero, zero, zero};
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        tbvhi_f4 steps[3];
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++)
            steps[i] = tbvhi_f4_rounded(
                tbvhi_f4_sub(tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, i) + first), gauge->anchor[axis]));
        const tbvhi_f4 centroid =
            tbvhi_f4_rounded(tbvhi_f4_scale(tbvhi_f4_add(tbvhi_f4_add(steps[0], steps[1]), steps[2]), 1.0f / 3));
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            const tbvhi_f4 gap = tbvhi_f4_abs(steps[i]), outward = tbvhi_f4_sub(steps[i], centroid);
            keys[i] = tbvhi_f4_mad(gap, tbvhi_f4_mad(gap, gauge->weight[axis], gauge->slope[axis]), keys[i]);
            spreads[i] = tbvhi_f4_mad(outward, tbvhi_f4_mul(outward, gauge->weight[axis]), spreads[i]);
        }
    }
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++)
        keys[i] = tbvhi_f4_sub(tbvhi_f4_scale(tbvhi_f4_min(keys[i], tbvhi_f4_splat(FLT_MAX)), 1 - TBVHI_PAD),
                               tbvhi_f4_scale(spreads[i], 1 + TBVHI_PAD));
    return tbvhi_f4_min(tbvhi_f4_min(keys[0], keys[1]), keys[2]);
}

/* Gives the keys of a leaf's triangles, and returns a bit for each that is within `limit`. */
TBVHI_INLINE unsigned tbvhi_triangles_within(const tbvhi_gauge *gauge, tbvhi_triangles leaf, float limit, float *keys) {
    unsigned within = (1u << leaf.count) - 1;
    for (unsigned first = 0; first < leaf.count; first += 4) {
        tbvhi_bounds spans[3];
        tbvhi_triangle_spans(leaf, first, spans);
        tbvhi_f4 four = tbvhi_box_keys(gauge, spans);
        if (!gauge->shear) {
            const tbvhi_f4 by_corners = tbvhi_corner_keys(gauge, leaf, first);
            four = tbvhi_f4_if_less(four, by_corners, by_corners, four);
        }
        tbvhi_f4_store(keys + first, four);
        within &= ~(tbvhi_f4_less(tbvhi_f4_splat(limit), four) << first);
    }
    return within;
}

#endif
