/* ---- Lower bounds on how far a swept body travels before it touches boxes and triangles, on four lanes ----
 *
 * Each bound comes from a plane that parts the body from what it is tested against. Any plane gives a true bound, so
 * the rounding of its normal does not matter, and the plane at the nearest point gives a step of Newton's method. A
 * bound below 0 is the negative of the greatest depth at the start. All lengths are in the units of sweep_view.h. */
#ifndef TBVHI_GEOMETRY_SWEEP_CULL_H
#define TBVHI_GEOMETRY_SWEEP_CULL_H

#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../tree/node.h"
#include "../tree/triangle_slots.h"
#include "sweep_view.h"

/* A triangle's bound takes at most this many steps, and stops after one that is shorter than this. */
#define TBVHI_CULL_STEPS 4u
#define TBVHI_SHORT_STEP 0.1f

/* Returns a bit for each child whose bound is within `limit`. Its key is that bound plus 1, which is not negative.
 * The slabs treat the body as a cube, and one step from there rounds its corners off. */
TBVHI_INLINE unsigned tbvhi_sweep_children(const tbvhi_sweep_view *view, const tbvhi_node *node, float limit,
                                           uint32_t *keys) {
    const tbvhi_f4 zero = tbvhi_f4_splat(0.0f), one = tbvhi_f4_splat(1.0f);
    unsigned within = 0;
    for (unsigned first = 0; first < TBVHI_MAX_WIDTH; first += 4) {
        tbvhi_f4 to_near[3], to_far[3], toward[3], step[3];
        tbvhi_f4 enter = zero, leave = tbvhi_f4_splat(tbvhi_maxf(limit, 0.0f));
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            const tbvhi_f4 scale = tbvhi_f4_splat(view->scale[axis]);
            to_near[axis] = tbvhi_f4_mad(tbvhi_f4_load(&node->planes[view->near_row[axis]][first]), scale,
                                         tbvhi_f4_splat(-view->front[axis]));
            to_far[axis] = tbvhi_f4_mad(tbvhi_f4_load(&node->planes[view->near_row[axis] ^ 1u][first]), scale,
                                        tbvhi_f4_splat(-view->back[axis]));
            enter = tbvhi_f4_max(to_near[axis], enter);
            leave = tbvhi_f4_min(to_far[axis], leave);
        }
        const unsigned lanes = tbvhi_f4_less(leave, enter) ^ TBVHI_LANES_XYZW;
        if (!lanes) continue;
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            const tbvhi_f4 radius = tbvhi_f4_splat(view->per_step[axis]);
            const tbvhi_f4 level = tbvhi_f4_min(tbvhi_f4_max(enter, tbvhi_f4_add(to_near[axis], radius)),
                                                tbvhi_f4_sub(to_far[axis], radius));
            step[axis] = tbvhi_f4_splat(view->step[axis]);
            toward[axis] = tbvhi_f4_mul(tbvhi_f4_sub(level, enter), step[axis]);
        }
        const tbvhi_f4 length = tbvhi_f4_sqrt(tbvhi_f4_dot(toward, toward)), gap = tbvhi_f4_sub(length, one);
        const tbvhi_f4 approach = tbvhi_f4_max(tbvhi_f4_dot(toward, step), tbvhi_f4_splat(TBVHI_SWEEP_TINY));
        const tbvhi_f4 further = tbvhi_f4_div(tbvhi_f4_mul(gap, length), approach);
        const tbvhi_f4 bound = tbvhi_f4_add(enter, tbvhi_f4_if_less(zero, gap, further, gap));
        tbvhi_f4_store(keys + first, tbvhi_f4_abs(tbvhi_f4_add(bound, one)));
        within |= (lanes & ~tbvhi_f4_less(tbvhi_f4_splat(limit), bound)) << first;
    }
    return within;
}

/* Four triangles, as the view has them. All vectors are given by axis. */
typedef struct tbvhi_four_obstacles {
    tbvhi_f4 corners[3][3], edges[3][3], half_axis[3];
    tbvhi_f4 travel, gap; /* that the body can make without a touch, and what parts them if that is 0 */
} tbvhi_four_obstacles;

/* One coordinate of one corner of four triangles, measured from the anchor. */
TBVHI_INLINE tbvhi_f4 tbvhi_row_in_view(const tbvhi_sweep_view *view, const float *row, unsigned axis) {
    return tbvhi_f4_sub(tbvhi_f4_load(row), tbvhi_f4_splat(view->anchor[axis]));
}

/* Takes away the bounds of the vast triangles, and returns a bit for each. */
TBVHI_NOINLINE unsigned tbvhi_vast_triangles(const tbvhi_sweep_view *view, tbvhi_triangles leaf, float *bounds) {
    unsigned vast = 0;
    for (unsigned first = 0; first < leaf.count; first += 4) {
        tbvhi_f4 farthest = tbvhi_f4_splat(0.0f);
        for (unsigned axis = 0; axis < 3; axis++) {
            TBVHI_UNROLL
            for (unsigned i = 0; i < 3; i++)
                farthest = tbvhi_f4_max(
                    farthest, tbvhi_f4_abs(tbvhi_row_in_view(view, tbvhi_triangle_row(leaf, axis, i) + first, axis)));
        }
        vast |= tbvhi_f4_less(tbvhi_f4_splat(view->covered), farthest) << first;
    }
    vast &= (1u << leaf.count) - 1;
    for (unsigned lanes = vast; lanes; lanes &= lanes - 1) bounds[tbvhi_lowest_bit(lanes)] = -1.0f;
    return vast;
}

TBVHI_INLINE void tbvhi_load_obstacles(const tbvhi_sweep_view *view, tbvhi_triangles leaf, unsigned first,
                                       tbvhi_four_obstacles *four) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            four->corners[i][axis] = tbvhi_f4_splat(view->columns[3][axis]);
            TBVHI_UNROLL
            for (unsigned k = 0; k < 3; k++)
                four->corners[i][axis] =
                    tbvhi_f4_mad(tbvhi_row_in_view(view, tbvhi_triangle_row(leaf, k, i) + first, k),
                                 tbvhi_f4_splat(view->columns[k][axis]), four->corners[i][axis]);
        }
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++)
            four->edges[i][axis] = tbvhi_f4_sub(four->corners[i][axis], four->corners[(i + 1) % 3][axis]);
        four->half_axis[axis] = tbvhi_f4_splat(view->half_axis[axis]);
    }
    four->travel = tbvhi_f4_splat(0.0f);
    four->gap = tbvhi_f4_splat(-1.0f);
}

/* The least dot product of a direction with each triangle's corners. */
TBVHI_INLINE tbvhi_f4 tbvhi_least_along(const tbvhi_four_obstacles *four, const tbvhi_f4 way[3]) {
    return tbvhi_f4_min(tbvhi_f4_min(tbvhi_f4_dot(way, four->corners[0]), tbvhi_f4_dot(way, four->corners[1])),
                        tbvhi_f4_dot(way, four->corners[2]));
}

/* Lets the body travel on while a plane parts it from the triangle, and returns that step. `toward` is the plane's
 * normal, from the body to the triangle. */
TBVHI_INLINE tbvhi_f4 tbvhi_travel_to_plane(tbvhi_four_obstacles *four, const tbvhi_f4 toward[3]) {
    const tbvhi_f4 tiny = tbvhi_f4_splat(TBVHI_SWEEP_TINY);
    const tbvhi_f4 length = tbvhi_f4_sqrt(tbvhi_f4_add(tbvhi_f4_dot(toward, toward), tiny));
    const tbvhi_f4 core = tbvhi_f4_mad(toward[2], four->travel, tbvhi_f4_abs(tbvhi_f4_dot(toward, four->half_axis)));
    const tbvhi_f4 gap = tbvhi_f4_sub(tbvhi_f4_sub(tbvhi_least_along(four, toward), core), length);
    const tbvhi_f4 step = tbvhi_f4_div(tbvhi_f4_max(gap, tbvhi_f4_splat(0.0f)), tbvhi_f4_max(toward[2], tiny));
    four->travel = tbvhi_f4_add(four->travel, step);
    four->gap = tbvhi_f4_max(four->gap, tbvhi_f4_div(gap, length));
    return step;
}

TBVHI_INLINE void tbvhi_toward_face(const tbvhi_four_obstacles *four, tbvhi_f4 toward[3]) {
    tbvhi_f4_cross(four->edges[0], four->edges[1], toward);
    const tbvhi_f4 side = tbvhi_f4_if_less(tbvhi_f4_dot(toward, four->corners[0]), tbvhi_f4_splat(0.0f),
                                           tbvhi_f4_splat(-1.0f), tbvhi_f4_splat(1.0f));
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) toward[axis] = tbvhi_f4_mul(toward[axis], side);
}

/* Shortens `step` as far as a multiple of `along` can, from `least` times it up to once. */
TBVHI_INLINE void tbvhi_shorten_step(tbvhi_f4 step[3], const tbvhi_f4 along[3], float least) {
    const tbvhi_f4 squared = tbvhi_f4_add(tbvhi_f4_dot(along, along), tbvhi_f4_splat(TBVHI_SWEEP_TINY));
    const tbvhi_f4 share = tbvhi_f4_clamp(tbvhi_f4_div(tbvhi_f4_dot(step, along), squared), least, 1.0f);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) step[axis] = tbvhi_f4_sub(step[axis], tbvhi_f4_mul(along[axis], share));
}

/* The shortest step from the core to any edge. A capsule's is only nearly that. */
TBVHI_INLINE void tbvhi_toward_edges(const tbvhi_four_obstacles *four, bool is_capsule, tbvhi_f4 toward[3]) {
    tbvhi_f4 least = tbvhi_f4_splat(FLT_MAX);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_f4 step[3] = {four->corners[i][0], four->corners[i][1], tbvhi_f4_sub(four->corners[i][2], four->travel)};
        tbvhi_shorten_step(step, four->edges[i], 0.0f);
        if (is_capsule) tbvhi_shorten_step(step, four->half_axis, -1.0f);
        const tbvhi_f4 squared = tbvhi_f4_dot(step, step);
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++)
            toward[axis] = i == 0 ? step[axis] : tbvhi_f4_if_less(squared, least, step[axis], toward[axis]);
        least = tbvhi_f4_min(squared, least);
    }
}

/* Gives the triangles' bounds, and returns a bit for each that is within `limit`. `leaving` may get bits for
 * those that the body is surely leaving, but that is left to the doubles here. */
TBVHI_INLINE unsigned tbvhi_sweep_triangles(const tbvhi_sweep_view *view, tbvhi_triangles leaf, float limit,
                                            float *bounds, unsigned *leaving) {
    unsigned within = *leaving = 0;
    for (unsigned first = 0; first < leaf.count; first += 4) {
        tbvhi_four_obstacles four;
        tbvhi_f4 toward[3];
        tbvhi_load_obstacles(view, leaf, first, &four);
        unsigned lanes = ((1u << leaf.count) - 1) >> first & TBVHI_LANES_XYZW;
        tbvhi_toward_face(&four, toward);
        for (unsigned steps = 0;; steps++) {
            const tbvhi_f4 step = tbvhi_travel_to_plane(&four, toward);
            const tbvhi_f4 bound = tbvhi_f4_if_less(tbvhi_f4_splat(0.0f), four.travel, four.travel, four.gap);
            tbvhi_f4_store(bounds + first, bound);
            lanes &= ~tbvhi_f4_less(tbvhi_f4_splat(limit), bound);
            const unsigned unsettled = steps ? lanes & tbvhi_f4_less(tbvhi_f4_splat(TBVHI_SHORT_STEP), step) : lanes;
            if (!unsettled || steps == TBVHI_CULL_STEPS) break;
            tbvhi_toward_edges(&four, view->is_capsule, toward);
        }
        within |= lanes << first;
    }
    return within;
}

#endif
