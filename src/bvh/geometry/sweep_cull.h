/* ---- Lower bounds on how far a swept body travels before it touches boxes and triangles ----
 *
 * These are in floats, and make up for all their rounding by one margin on the radius. */
#ifndef TBVHI_GEOMETRY_SWEEP_CULL_H
#define TBVHI_GEOMETRY_SWEEP_CULL_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/vector3.h"
#include "../base/simd4.h"
#include "../tree/node.h"
#include "../tree/kind_instances.h"
#include "../tree/triangle_slots.h"
#include "sweep_gap.h"

/* The margin, as a share of the coordinates and the travel. It also covers the least radius. */
#define TBVHI_SWEEP_MARGIN (2.0 * TBVHI_PAD)

/* A sweep as one tree sees it. */
typedef struct tbvhi_sweep_view {
    /* For boxes, in the tree's space: the leading and trailing corners of the body's box, and 1 over its velocity. */
    float front[3], back[3], per_step[3];
    uint32_t near_row[3];
    /* For triangles, in the world, from the middle of the body and in units of its radius with the margin. */
    const float *transform; /* or NULL */
    float shift[3], half_axis[3], dir[3], radius, per_radius;
} tbvhi_sweep_view;

TBVHI_INLINE double tbvhi_sum_of_sizes(const double vector[3]) {
    return fabs(vector[0]) + fabs(vector[1]) + fabs(vector[2]);
}

/* `instance` may be NULL, `reach` is the sum of the largest coordinates of the tree's bounds, and `limit` the most that
 * the body travels. */
TBVHI_INLINE void tbvhi_set_view(tbvhi_sweep_view *view, const tbvhi_body *body, const tbvhi_instance_slot *instance,
                                 double reach, double limit) {
    double middle[3], stretch = instance ? 0 : 1;
    tbvhi_add_scaled(body->origin, body->axis, 0.5, middle);
    double size = tbvhi_sum_of_sizes(middle) + body->axis_length + body->radius + limit;
    for (size_t axis = 0; axis < 3 && instance; axis++) {
        const float *row = instance->transform + 4 * axis;
        stretch += tbvhi_maxf(tbvhi_maxf(fabsf(row[0]), fabsf(row[1])), fabsf(row[2]));
        size += fabsf(row[3]);
        middle[axis] -= row[3];
    }
    const double radius = body->radius + TBVHI_SWEEP_MARGIN * (size + stretch * reach) + FLT_MIN;
    view->transform = instance ? instance->transform : NULL;
    view->radius = tbvhi_saturate(radius);
    view->per_radius = (float)(1 / radius);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        double center = middle[axis], step = body->dir[axis], extent = radius + fabs(body->axis[axis]) / 2;
        if (instance) {
            const double row[3] = {instance->inverse[axis][0], instance->inverse[axis][1], instance->inverse[axis][2]};
            center = tbvhi_dot(row, middle);
            step = tbvhi_dot(row, body->dir);
            extent = radius * sqrt(tbvhi_dot(row, row)) + fabs(tbvhi_dot(row, body->axis)) / 2;
        }
        view->front[axis] = tbvhi_saturate(center + copysign(extent, step));
        view->back[axis] = tbvhi_saturate(center - copysign(extent, step));
        view->per_step[axis] = (float)copysign(1 / tbvhi_maxd(fabs(step), FLT_MIN), step);
        view->near_row[axis] = 2 * axis + tbvhi_sign_bit(view->per_step[axis]);
        view->shift[axis] = tbvhi_saturate(-middle[axis]);
        view->half_axis[axis] = (float)(body->axis[axis] / 2) * view->per_radius;
        view->dir[axis] = (float)body->dir[axis];
    }
}

/* Gives the travel to each child, and returns a bit for each that is within `limit`. */
TBVHI_INLINE unsigned tbvhi_sweep_children(const tbvhi_sweep_view *view, const tbvhi_node *node, float limit,
                                           uint32_t *keys) {
    unsigned missed = 0;
    TBVHI_UNROLL
    for (unsigned first = 0; first < TBVHI_MAX_WIDTH; first += 4) {
        tbvhi_f4 enter = tbvhi_f4_splat(0.0f), leave = tbvhi_f4_splat(limit);
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            const tbvhi_f4 to_near = tbvhi_f4_sub(tbvhi_f4_load(&node->planes[view->near_row[axis]][first]),
                                                  tbvhi_f4_splat(view->front[axis]));
            const tbvhi_f4 to_far = tbvhi_f4_sub(tbvhi_f4_load(&node->planes[view->near_row[axis] ^ 1u][first]),
                                                 tbvhi_f4_splat(view->back[axis]));
            enter = tbvhi_f4_max(tbvhi_f4_scale(to_near, view->per_step[axis]), enter);
            leave = tbvhi_f4_min(tbvhi_f4_scale(to_far, view->per_step[axis]), leave);
        }
        tbvhi_f4_store(keys + first, tbvhi_f4_abs(enter));
        missed |= tbvhi_f4_less(leave, enter) << first;
    }
    return missed ^ TBVHI_ALL_CHILDREN;
}

/* Four triangles and the body, in the units of the view. All vectors are given by axis. */
typedef struct tbvhi_four_obstacles {
    tbvhi_f4 corners[3][3], edges[3][3], dir[3], half_axis[3];
    tbvhi_f4 travel; /* that the body can make without a touch */
} tbvhi_four_obstacles;

/* Far less than the margin, in those units. It keeps a divisor from being 0. */
#define TBVHI_SWEEP_TINY 1e-18f

TBVHI_INLINE void tbvhi_load_obstacles(const tbvhi_sweep_view *view, tbvhi_triangles leaf, unsigned first,
                                       tbvhi_four_obstacles *four) {
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_f4 local[3];
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++)
            local[axis] = tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, i) + first);
        TBVHI_UNROLL
        for (size_t axis = 0; axis < 3; axis++) {
            tbvhi_f4 turned = local[axis];
            if (view->transform) {
                const float *row = view->transform + 4 * axis;
                const tbvhi_f4 factors[3] = {tbvhi_f4_splat(row[0]), tbvhi_f4_splat(row[1]), tbvhi_f4_splat(row[2])};
                turned = tbvhi_f4_dot(factors, local);
            }
            four->corners[i][axis] =
                tbvhi_f4_scale(tbvhi_f4_add(turned, tbvhi_f4_splat(view->shift[axis])), view->per_radius);
        }
    }
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++)
            four->edges[i][axis] = tbvhi_f4_sub(four->corners[(i + 1) % 3][axis], four->corners[i][axis]);
        four->dir[axis] = tbvhi_f4_splat(view->dir[axis]);
        four->half_axis[axis] = tbvhi_f4_splat(view->half_axis[axis]);
    }
    four->travel = tbvhi_f4_splat(0.0f);
}

/* Lets the body travel on for as long as a plane parts it from the triangle. `toward` is the plane's normal, from the
 * body to the triangle. The bound holds for any direction at all, so that direction's own rounding does not matter. */
TBVHI_INLINE void tbvhi_travel_to_plane(tbvhi_four_obstacles *four, const tbvhi_f4 toward[3]) {
    const tbvhi_f4 tiny = tbvhi_f4_splat(TBVHI_SWEEP_TINY), approach = tbvhi_f4_dot(toward, four->dir);
    const tbvhi_f4 nearest =
        tbvhi_f4_min(tbvhi_f4_min(tbvhi_f4_dot(toward, four->corners[0]), tbvhi_f4_dot(toward, four->corners[1])),
                     tbvhi_f4_dot(toward, four->corners[2]));
    const tbvhi_f4 extent = tbvhi_f4_add(tbvhi_f4_sqrt(tbvhi_f4_add(tbvhi_f4_dot(toward, toward), tiny)),
                                         tbvhi_f4_abs(tbvhi_f4_dot(toward, four->half_axis)));
    const tbvhi_f4 gap = tbvhi_f4_sub(nearest, tbvhi_f4_mad(approach, four->travel, extent));
    four->travel =
        tbvhi_f4_add(four->travel, tbvhi_f4_div(tbvhi_f4_max(gap, tbvhi_f4_splat(0.0f)), tbvhi_f4_max(approach, tiny)));
}

TBVHI_INLINE void tbvhi_toward_face(const tbvhi_four_obstacles *four, tbvhi_f4 toward[3]) {
    const tbvhi_f4 zero = tbvhi_f4_splat(0.0f);
    tbvhi_f4_cross(four->edges[0], four->edges[1], toward);
    const tbvhi_f4 side =
        tbvhi_f4_if_less(tbvhi_f4_dot(toward, four->corners[0]), zero, tbvhi_f4_splat(-1.0f), tbvhi_f4_splat(1.0f));
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) toward[axis] = tbvhi_f4_mul(toward[axis], side);
}

/* The step from the body's middle to the nearest point of any edge. */
TBVHI_INLINE void tbvhi_toward_edges(const tbvhi_four_obstacles *four, tbvhi_f4 toward[3]) {
    tbvhi_f4 least = tbvhi_f4_splat(FLT_MAX);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const tbvhi_f4 *edge = four->edges[i];
        tbvhi_f4 step[3];
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++)
            step[axis] = tbvhi_f4_sub(four->corners[i][axis], tbvhi_f4_mul(four->dir[axis], four->travel));
        const tbvhi_f4 squared = tbvhi_f4_add(tbvhi_f4_dot(edge, edge), tbvhi_f4_splat(TBVHI_SWEEP_TINY));
        const tbvhi_f4 back = tbvhi_f4_clamp(tbvhi_f4_div(tbvhi_f4_dot(step, edge), squared), -1.0f, 0.0f);
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) step[axis] = tbvhi_f4_sub(step[axis], tbvhi_f4_mul(edge[axis], back));
        const tbvhi_f4 length = tbvhi_f4_dot(step, step);
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++)
            toward[axis] = i == 0 ? step[axis] : tbvhi_f4_if_less(length, least, step[axis], toward[axis]);
        least = tbvhi_f4_min(length, least);
    }
}

/* Gives the travel to each triangle, and returns a bit for each that is within `limit`. */
TBVHI_INLINE unsigned tbvhi_sweep_triangles(const tbvhi_sweep_view *view, tbvhi_triangles leaf, float limit,
                                            float *travels) {
    const tbvhi_f4 farthest = tbvhi_f4_splat(limit * view->per_radius);
    unsigned within = 0;
    for (unsigned first = 0; first < leaf.count; first += 4) {
        tbvhi_four_obstacles four;
        tbvhi_f4 toward[3];
        tbvhi_load_obstacles(view, leaf, first, &four);
        tbvhi_toward_face(&four, toward);
        tbvhi_travel_to_plane(&four, toward);
        unsigned lanes = ((1u << leaf.count) - 1) >> first & TBVHI_LANES_XYZW & ~tbvhi_f4_less(farthest, four.travel);
        if (!lanes) continue;
        tbvhi_toward_edges(&four, toward);
        tbvhi_travel_to_plane(&four, toward);
        lanes &= ~tbvhi_f4_less(farthest, four.travel);
        tbvhi_f4_store(travels + first, tbvhi_f4_abs(tbvhi_f4_scale(four.travel, view->radius)));
        within |= lanes << first;
    }
    return within;
}

#endif
