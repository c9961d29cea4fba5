/* ---- A sweep as one tree sees it, for the tests in floats that rule boxes and triangles out ----
 *
 * Those tests make up for all their rounding by one margin on the radius, and the radius with that margin is their unit
 * of length. So no length in them is above a million, at any scale. */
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
#include "sweep_search.h"

/* The margin, as a share of the coordinates and the travel. It also covers the least radius. */
#define TBVHI_SWEEP_MARGIN (2.0 * TBVHI_PAD)

/* It has this share of the radius besides, for the processor's estimates of roots, which have twelve bits. */
#define TBVHI_ROOT_MARGIN 0.001

/* A smaller tree gets the margin of one of this size, which keeps the view's factors within the range of floats. */
#define TBVHI_SMALLEST_TREE 1e-24

/* Far less than the margin squared. It keeps a divisor from being 0. */
#define TBVHI_SWEEP_TINY 1e-18f

/* Each array of four is a vector, whose last lane means nothing. */
typedef struct tbvhi_sweep_view {
    /* For boxes, each of the tree's axes is scaled so that the body's sphere fits in the unit ball. The core then moves
     * by `step` for each unit of travel. The body meets a plane at a travel of plane * scale - front, and has passed it
     * at plane * scale - back. */
    float scale[4], front[4], back[4], step[4], per_step[4];
    uint32_t near_row[3];
    /* For triangles, these take a vertex to where the body's middle starts at 0 and moves along z. */
    float columns[4][4], half_axis[4];
    /* While the body is sunk, the triangles that it is leaving do not matter. Nor do those behind a support that it is
     * leaving, whose corners all have dot products with `inward` above `surface`. */
    bool is_sunk, is_capsule;
    float inward[4], surface, margin;
    double per_radius;
} tbvhi_sweep_view;

/* No point of the box is farther from 0 than this. */
TBVHI_INLINE double tbvhi_reach_of_box(const tbvh_box *box) {
    double reach = 0;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) reach += tbvhi_maxf(fabsf(box->lo[axis]), fabsf(box->hi[axis]));
    return box->lo[0] > box->hi[0] ? 0 : reach;
}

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
static tbvhi_f4 tbvhi_shrink_inverse(const tbvhi_instance_slot *instance, tbvhi_f4 columns[4]) {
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

/* The body in floats. Its middle is measured from the instance's translation. */
typedef struct tbvhi_rough_body {
    tbvhi_f4 middle, half_axis, dir;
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
    const tbvhi_f4 center = tbvhi_f4_mul(body.middle, signed_unit);
    const tbvhi_f4 extent = tbvhi_f4_mad(tbvhi_f4_abs(body.half_axis), unit, per_step);
    tbvhi_f4_store(view->scale, tbvhi_f4_mul(signed_unit, scales));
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

TBVHI_INLINE void tbvhi_view_triangles(tbvhi_sweep_view *view, tbvhi_rough_body body, const float *transform,
                                       const tbvhi_f4 frame[3]) {
    const float unit = (float)view->per_radius;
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

/* `instance` may be NULL. */
TBVHI_INLINE void tbvhi_set_view(tbvhi_sweep_view *view, const tbvhi_sweep_search *search, const tbvh_box *bounds,
                                 const tbvhi_instance_slot *instance) {
    const tbvhi_body *body = &search->body;
    double middle[3], stretch = instance ? 0 : 1, size = body->size + tbvhi_maxd(search->limit, 0);
    tbvhi_add_scaled(body->origin, body->axis, 0.5, middle);
    for (size_t axis = 0; axis < 3 && instance; axis++) {
        const float *row = instance->transform + 4 * axis;
        stretch += tbvhi_maxf(tbvhi_maxf(fabsf(row[0]), fabsf(row[1])), fabsf(row[2]));
        size += fabsf(row[3]);
        middle[axis] -= row[3];
    }
    size += stretch * (tbvhi_reach_of_box(bounds) + TBVHI_SMALLEST_TREE) + TBVHI_SMALLEST_TREE;
    const double margin = TBVHI_SWEEP_MARGIN * size + TBVHI_ROOT_MARGIN * body->radius;
    view->per_radius = 1 / (body->radius + margin);
    view->margin = (float)(margin * view->per_radius);
    view->is_capsule = body->is_capsule;

    const tbvhi_rough_body rough = {tbvhi_f4_of(middle), tbvhi_f4_scale(tbvhi_f4_of(body->axis), 0.5f),
                                    tbvhi_f4_of(body->dir)};
    tbvhi_f4 frame[3];
    tbvhi_view_boxes(view, rough, instance);
    tbvhi_frame_along(rough.dir, frame);
    tbvhi_view_triangles(view, rough, instance ? instance->transform : NULL, frame);

    /* A core that is nearly on a triangle needs them all, for the guard. */
    const tbvhi_gap *support = &search->supports[0].gap;
    view->is_sunk = search->goal == TBVHI_SEEK_CONTACT_WHILE_SUNK && support->distance > margin;
    if (!view->is_sunk) return;
    const double height =
        tbvhi_dot(body->axis, support->normal) / 2 - tbvhi_dot(search->supports[0].foot, support->normal);
    tbvhi_f4_store(view->inward, tbvhi_f4_turn(frame, tbvhi_f4_scale(tbvhi_f4_of(support->normal), -1.0f)));
    view->surface = support->approach > 0 ? FLT_MAX : (float)(height * view->per_radius) + view->margin;
}

#endif
