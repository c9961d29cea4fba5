/* ---- A sweep as one tree sees it, for the tests in floats that rule boxes and triangles out ----
 *
 * Those tests make up for all their rounding by one margin on the radius, and the radius with that margin is their unit
 * of length. So no number in them is above a million, at any scale. */
#ifndef TBVHI_GEOMETRY_SWEEP_VIEW_H
#define TBVHI_GEOMETRY_SWEEP_VIEW_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/vector3.h"
#include "../tree/kind_instances.h"
#include "sweep_gap.h"
#include "sweep_contact.h"
#include "sweep_search.h"

/* The margin, as a share of the coordinates and the travel. It also covers the least radius. */
#define TBVHI_SWEEP_MARGIN (2.0 * TBVHI_PAD)

/* Far less than the margin, even when squared. It keeps a divisor from being 0. */
#define TBVHI_SWEEP_TINY 1e-18f

typedef struct tbvhi_sweep_view {
    /* For boxes, each of the tree's axes is scaled so that the body's sphere fits in the unit ball, and mirrored so
     * that it moves up. The core then starts between `back` and `front`, and moves by `step` for each unit of travel.
     */
    float scale[3], front[3], back[3], step[3], per_step[3];
    uint32_t near_row[3];
    /* This takes a vertex to where the body's middle starts at 0 and moves along z. */
    float transform[3][4], half_axis[3];
    /* While the body is sunk, the triangles that it is leaving do not matter, and nor do those whose corners all have
     * dot products with `inward` above `surface`: they lie behind a support that it is leaving. */
    bool is_sunk, is_capsule;
    float inward[3], surface, margin;
    double per_radius;
} tbvhi_sweep_view;

/* No point of the box is farther from 0 than this. */
TBVHI_INLINE double tbvhi_reach_of_box(const tbvh_box *box) {
    double reach = 0;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) reach += tbvhi_maxf(tbvhi_maxf(-box->lo[axis], box->hi[axis]), 0.0f);
    return reach;
}

/* The rows of the instance's inverse, with lengths such that they lengthen no vector (Gershgorin). `scales` receives
 * what each was multiplied by. */
static void tbvhi_shrink_inverse(const tbvhi_instance_slot *instance, double rows[3][3], double scales[3]) {
    for (unsigned axis = 0; axis < 3; axis++) {
        for (unsigned i = 0; i < 3; i++) rows[axis][i] = instance->inverse[axis][i];
        scales[axis] = 1 / sqrt(tbvhi_dot(rows[axis], rows[axis]));
        tbvhi_scale(rows[axis], scales[axis], rows[axis]);
    }
    const double skew =
        fabs(tbvhi_dot(rows[0], rows[1])) + fabs(tbvhi_dot(rows[1], rows[2])) + fabs(tbvhi_dot(rows[2], rows[0]));
    const double shrink = 1 / sqrt(1 + skew);
    tbvhi_scale(scales, shrink, scales);
    for (unsigned axis = 0; axis < 3; axis++) tbvhi_scale(rows[axis], shrink, rows[axis]);
}

/* `middle` is that of the body, less the instance's translation. */
TBVHI_INLINE void tbvhi_view_boxes(tbvhi_sweep_view *view, const tbvhi_body *body, const tbvhi_instance_slot *instance,
                                   const double middle[3]) {
    double rows[3][3], scales[3];
    if (instance) tbvhi_shrink_inverse(instance, rows, scales);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const double step = instance ? tbvhi_dot(rows[axis], body->dir) : body->dir[axis];
        const double unit = copysign(view->per_radius, step);
        const double center = unit * (instance ? tbvhi_dot(rows[axis], middle) : middle[axis]);
        const double half = fabs(unit * (instance ? tbvhi_dot(rows[axis], body->axis) : body->axis[axis])) / 2;
        view->scale[axis] = (float)(instance ? unit * scales[axis] : unit);
        view->front[axis] = (float)(center + half);
        view->back[axis] = (float)(center - half);
        view->step[axis] = fabsf((float)step) + TBVHI_SWEEP_TINY;
        view->per_step[axis] = 1.0f / view->step[axis];
        view->near_row[axis] = 2 * axis + tbvhi_sign_bit(view->scale[axis]);
    }
}

/* The frame is a reflection that takes the direction to z or to -z, whichever is farther from it. Its last row is then
 * turned forward. */
TBVHI_INLINE void tbvhi_view_triangles(tbvhi_sweep_view *view, const tbvhi_sweep_search *search, const float *transform,
                                       const double middle[3]) {
    const tbvhi_body *body = &search->body;
    const double x = body->dir[0], y = body->dir[1], z = body->dir[2], side = copysign(1, z), bend = 1 / (1 + fabs(z));
    const double frame[3][3] = {{1 - x * x * bend, -x * y * bend, -side * x},
                                {-x * y * bend, 1 - y * y * bend, -side * y},
                                {x, y, x == 0 && y == 0 ? side : z}};
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        double row[3];
        tbvhi_scale(frame[axis], view->per_radius, row);
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++)
            view->transform[axis][i] =
                (float)(transform ? row[0] * transform[i] + row[1] * transform[4 + i] + row[2] * transform[8 + i]
                                  : row[i]);
        view->transform[axis][3] = (float)-tbvhi_dot(row, middle);
        view->half_axis[axis] = (float)(tbvhi_dot(row, body->axis) / 2);
    }

    /* A core that is nearly on a triangle needs them all, for the guard. */
    const tbvhi_gap *support = &search->supports[0].gap;
    view->is_sunk =
        search->goal == TBVHI_SEEK_CONTACT_WHILE_SUNK && support->distance * view->per_radius > view->margin;
    if (!view->is_sunk) return;
    for (unsigned axis = 0; axis < 3; axis++) view->inward[axis] = (float)-tbvhi_dot(frame[axis], support->normal);
    const double surface =
        tbvhi_dot(body->axis, support->normal) / 2 - tbvhi_dot(search->supports[0].foot, support->normal);
    view->surface = support->approach > 0 ? FLT_MAX : (float)(surface * view->per_radius) + view->margin;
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
    const double margin = TBVHI_SWEEP_MARGIN * (size + stretch * tbvhi_reach_of_box(bounds)) + FLT_MIN;
    view->per_radius = 1 / (body->radius + margin);
    view->margin = (float)(margin * view->per_radius);
    view->is_capsule = body->is_capsule;
    tbvhi_view_boxes(view, body, instance, middle);
    tbvhi_view_triangles(view, search, instance ? instance->transform : NULL, middle);
}

#endif
