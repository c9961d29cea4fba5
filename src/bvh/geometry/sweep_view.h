/* ---- A sweep as one tree sees it, for the tests in floats that rule boxes and triangles out ----
 *
 * Those tests measure from an anchor, which is the float nearest to the body's middle in the tree's own space. So their
 * rounding follows the length of the leg and the size of what they test, wherever the body is. They make up for it by a
 * margin on the radius, and the radius with that margin is their unit of length, which suits any scale. A triangle that
 * is too vast for the margin skips them. */
#ifndef TBVHI_GEOMETRY_SWEEP_VIEW_H
#define TBVHI_GEOMETRY_SWEEP_VIEW_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/vector3.h"
#include "../tree/kind_instances.h"
#include "sweep_gap.h"
#include "sweep_contact.h"
#include "sweep_search.h"

/* The margin, as a share of the distances from the anchor. */
#define TBVHI_SWEEP_MARGIN (2.0 * TBVHI_PAD)

/* It has this share of the radius besides, for the processor's estimates of roots, which have twelve bits. */
#define TBVHI_ROOT_MARGIN 0.001

/* The margin covers triangles as far from the anchor as a sum of the body's radius and reach, with these factors. */
#define TBVHI_COVERED_RADII 8192.0
#define TBVHI_COVERED_REACHES 16.0

/* This share of the radius is enough for most sweeps. They take it, and need not wait for the sum. */
#define TBVHI_USUAL_MARGIN 0.0035

/* Boxes are tested in fewer steps without the anchor, so each axis is padded by this share of its coordinate. */
#define TBVHI_BOX_PAD (6.0f * TBVHI_ROUNDING)

/* Any length counts as at least this, which keeps the view's factors within the range of floats. */
#define TBVHI_SMALLEST_LENGTH 1e-24

/* Far less than the margin squared. It keeps a divisor from being 0. */
#define TBVHI_SWEEP_TINY 1e-18f

/* Each array of four is a vector, whose last lane means nothing. */
typedef struct tbvhi_sweep_view {
    /* For boxes, each of the tree's axes is scaled so that the body's sphere fits in the unit ball. The core then moves
     * by `step` for each unit of travel. The body meets a plane at a travel of plane * scale - front, and has passed it
     * at plane * scale - back. */
    float scale[4], front[4], back[4], step[4], per_step[4];
    uint32_t near_row[3];
    /* For triangles, the columns take a step from the anchor to where the body's middle starts at 0 and moves along z.
     */
    float anchor[4], columns[4][4], half_axis[4];
    float covered; /* a triangle is vast if a corner is farther than this from the anchor along any axis */
    bool may_be_vast, is_capsule;
    float margin;
    double per_radius;
} tbvhi_sweep_view;

TBVHI_INLINE tbvhi_f4 tbvhi_f4_of(const double vector[3]) {
    return tbvhi_f4_set((float)vector[0], (float)vector[1], (float)vector[2], 0.0f);
}

/* A matrix times a vector. */
TBVHI_INLINE tbvhi_f4 tbvhi_f4_turn(const tbvhi_f4 columns[3], tbvhi_f4 vector) {
    const tbvhi_f4 lanes[3] = {tbvhi_f4_splat(tbvhi_f4_lane(vector, 0)), tbvhi_f4_splat(tbvhi_f4_lane(vector, 1)),
                               tbvhi_f4_splat(tbvhi_f4_lane(vector, 2))};
    return tbvhi_f4_dot(columns, lanes);
}

/* Gives the columns of the instance's inverse, with its rows scaled so that it lengthens no vector (Gershgorin).
 * Returns those scales. */
TBVHI_NOINLINE tbvhi_f4 tbvhi_shrink_inverse(const tbvhi_instance_slot *instance, tbvhi_f4 columns[4]) {
    double rows[3][3], scales[3], stretch = 1;
    for (unsigned axis = 0; axis < 3; axis++) {
        for (unsigned i = 0; i < 3; i++) rows[axis][i] = instance->inverse[axis][i];
        scales[axis] = 1 / sqrt(tbvhi_dot(rows[axis], rows[axis]));
        tbvhi_scale(rows[axis], scales[axis], rows[axis]);
    }
    for (unsigned axis = 0; axis < 3; axis++) stretch += fabs(tbvhi_dot(rows[axis], rows[(axis + 1) % 3]));
    const float shrink = (float)(1 / sqrt(stretch));
    for (unsigned axis = 0; axis < 4; axis++) columns[axis] = tbvhi_f4_scale(tbvhi_f4_of(rows[axis % 3]), shrink);
    tbvhi_f4_transpose(columns);
    return tbvhi_f4_scale(tbvhi_f4_of(scales), shrink);
}

/* The body in floats. Its middle is measured from the anchor. */
typedef struct tbvhi_rough_body {
    tbvhi_f4 anchor, middle, half_axis, dir;
} tbvhi_rough_body;

TBVHI_INLINE void tbvhi_view_boxes(tbvhi_sweep_view *view, tbvhi_rough_body body, const tbvhi_instance_slot *instance) {
    const tbvhi_f4 zero = tbvhi_f4_splat(0.0f), one = tbvhi_f4_splat(1.0f);
    tbvhi_f4 scales = one, inverse[4];
    if (instance) {
        scales = tbvhi_shrink_inverse(instance, inverse);
        body.middle = tbvhi_f4_turn(inverse, body.middle);
        body.half_axis = tbvhi_f4_turn(inverse, body.half_axis);
        body.dir = tbvhi_f4_turn(inverse, body.dir);
    }
    const tbvhi_f4 step = tbvhi_f4_add(tbvhi_f4_abs(body.dir), tbvhi_f4_splat(TBVHI_ROUNDING));
    const tbvhi_f4 per_step = tbvhi_f4_div(one, step), unit = tbvhi_f4_scale(per_step, (float)view->per_radius);
    const tbvhi_f4 signed_unit = tbvhi_f4_if_less(body.dir, zero, tbvhi_f4_sub(zero, unit), unit);
    const tbvhi_f4 scale = tbvhi_f4_mul(signed_unit, scales);
    const tbvhi_f4 center = tbvhi_f4_mad(body.anchor, scale, tbvhi_f4_mul(body.middle, signed_unit));
    const tbvhi_f4 extent = tbvhi_f4_mad(tbvhi_f4_abs(center), tbvhi_f4_splat(TBVHI_BOX_PAD),
                                         tbvhi_f4_mad(tbvhi_f4_abs(body.half_axis), unit, per_step));
    tbvhi_f4_store(view->scale, scale);
    tbvhi_f4_store(view->front, tbvhi_f4_add(center, extent));
    tbvhi_f4_store(view->back, tbvhi_f4_sub(center, extent));
    tbvhi_f4_store(view->step, step);
    tbvhi_f4_store(view->per_step, per_step);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++)
        view->near_row[axis] = 2 * axis + (tbvhi_f4_less(body.dir, zero) >> axis & 1u);
}

/* Gives the columns of a mirror that takes the direction to z or to -z, whichever is farther from it, and then to z. */
TBVHI_INLINE void tbvhi_frame_along(tbvhi_f4 dir, tbvhi_f4 frame[3]) {
    const float side = copysignf(1.0f, tbvhi_f4_lane(dir, 2));
    const tbvhi_f4 normal = tbvhi_f4_add(dir, tbvhi_f4_set(0.0f, 0.0f, side, 0.0f));
    const tbvhi_f4 squares = tbvhi_f4_mul(normal, normal);
    const float bend = 2.0f / (tbvhi_f4_lane(squares, 0) + tbvhi_f4_lane(squares, 1) + tbvhi_f4_lane(squares, 2));
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const tbvhi_f4 unit = tbvhi_f4_set(i == 0 ? 1.0f : 0.0f, i == 1 ? 1.0f : 0.0f, i == 2 ? 1.0f : 0.0f, 0.0f);
        frame[i] = tbvhi_f4_mul(tbvhi_f4_sub(unit, tbvhi_f4_scale(normal, bend * tbvhi_f4_lane(normal, i))),
                                tbvhi_f4_set(1.0f, 1.0f, -side, 0.0f));
    }
}

TBVHI_INLINE void tbvhi_view_triangles(tbvhi_sweep_view *view, tbvhi_rough_body body, const float *transform) {
    const float unit = (float)view->per_radius;
    tbvhi_f4 frame[3];
    tbvhi_frame_along(body.dir, frame);
    tbvhi_f4_store(view->anchor, body.anchor);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const tbvhi_f4 column =
            transform ? tbvhi_f4_turn(frame, tbvhi_f4_set(transform[i], transform[4 + i], transform[8 + i], 0.0f))
                      : frame[i];
        tbvhi_f4_store(view->columns[i], tbvhi_f4_scale(column, unit));
    }
    tbvhi_f4_store(view->columns[3], tbvhi_f4_turn(frame, tbvhi_f4_scale(body.middle, -unit)));
    tbvhi_f4_store(view->half_axis, tbvhi_f4_turn(frame, tbvhi_f4_scale(body.half_axis, unit)));
}

/* Gives the anchor for a point of the world, and leaves in `point` the step from there. Returns the stretch. */
TBVHI_NOINLINE double tbvhi_anchor_in_instance(const tbvhi_instance_slot *instance, double point[3], float anchor[3]) {
    double stretch = 0;
    for (size_t axis = 0; axis < 3; axis++) point[axis] -= instance->transform[4 * axis + 3];
    for (size_t axis = 0; axis < 3; axis++) {
        const float *row = instance->inverse[axis];
        anchor[axis] = tbvhi_rounded(tbvhi_saturate(row[0] * point[0] + row[1] * point[1] + row[2] * point[2]));
    }
    for (size_t axis = 0; axis < 3; axis++)
        for (size_t i = 0; i < 3; i++) {
            point[axis] -= (double)instance->transform[4 * axis + i] * anchor[i];
            stretch += fabsf(instance->transform[4 * axis + i]);
        }
    return stretch;
}

TBVHI_INLINE float tbvhi_largest_of_three(tbvhi_f4 vector) {
    return tbvhi_f4_lane(tbvhi_f4_largest(tbvhi_f4_abs(vector)), 0);
}

/* `instance` may be NULL. */
TBVHI_INLINE void tbvhi_set_view(tbvhi_sweep_view *view, const tbvhi_sweep_search *search, const tbvh_box *bounds,
                                 const tbvhi_instance_slot *instance) {
    const tbvhi_body *body = &search->body;
    double middle[3];
    double stretch = 2; /* the most that a step is longer in the world than its largest coordinate in the tree */
    float anchor[3];
    tbvhi_add_scaled(body->origin, body->axis, 0.5, middle);
    if (search->from > 0) tbvhi_add_scaled(middle, body->dir, search->from, middle);
    if (instance) {
        stretch = tbvhi_anchor_in_instance(instance, middle, anchor);
    } else {
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            anchor[axis] = tbvhi_rounded(tbvhi_saturate(middle[axis]));
            middle[axis] -= anchor[axis];
        }
    }
    const tbvhi_rough_body rough = {tbvhi_f4_load3(anchor), tbvhi_f4_of(middle),
                                    tbvhi_f4_scale(tbvhi_f4_of(body->axis), 0.5f), tbvhi_f4_of(body->dir)};

    /* The slack is for the rounding of the anchor. The body stays within `reach` of it. */
    const double end = tbvhi_mind(search->to, search->most_travel);
    const double radius = tbvhi_radius_after(body, end) + TBVHI_NEAR_ENOUGH * tbvhi_grain_after(body, end);
    const double slack = fabs(middle[0]) + fabs(middle[1]) + fabs(middle[2]) +
                         stretch * (TBVHI_ROUNDING * tbvhi_largest_of_three(rough.anchor) + TBVHI_SMALLEST_LENGTH);
    const double reach = tbvhi_maxd(end - search->from, 0) + body->length + radius + slack + TBVHI_SMALLEST_LENGTH;
    const double covered = TBVHI_COVERED_RADII * radius + TBVHI_COVERED_REACHES * reach;
    const double tree =
        stretch * tbvhi_largest_of_three(tbvhi_f4_max(tbvhi_f4_sub(rough.anchor, tbvhi_f4_load3(bounds->lo)),
                                                      tbvhi_f4_sub(tbvhi_f4_load3(bounds->hi), rough.anchor)));
    const double margin = TBVHI_SWEEP_MARGIN * (reach + tbvhi_mind(tree, covered)) + TBVHI_ROOT_MARGIN * radius;
    double unit = body->radius * (1 + TBVHI_USUAL_MARGIN);
    if (TBVHI_RARELY(unit < radius + margin)) {
        unit = radius + margin;
        TBVHI_KEEP_BRANCH();
    }
    view->per_radius = 1 / unit;
    view->margin = (float)(1 - radius * view->per_radius);
    view->may_be_vast = tree > covered;
    if (view->may_be_vast) view->covered = tbvhi_saturate(covered / stretch);
    view->is_capsule = body->is_capsule;
    tbvhi_view_boxes(view, rough, instance);
    tbvhi_view_triangles(view, rough, instance ? instance->transform : NULL);
}

#endif
