/* ---- The branches of two paired trees, and lower bounds on the distances between their boxes ----
 *
 * Gaps are taken along the normals of both trees' boxes and, for distances, along the line between the centres. */
#ifndef TBVHI_GEOMETRY_BRANCHES_H
#define TBVHI_GEOMETRY_BRANCHES_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "pairing.h"

/* Four boxes of one tree, measured from its anchor. A radius is half a side plus the slack of the centre. */
typedef struct tbvhi_four_boxes {
    tbvhi_f4 center[3], radius[3];
} tbvhi_four_boxes;

/* The gaps along the normals of the boxes `own`, less their slack. They are negative where the boxes overlap. */
TBVHI_INLINE void tbvhi_face_gaps(const tbvhi_ruler *ruler, const tbvhi_four_boxes *own, const tbvhi_four_boxes *other,
                                  tbvhi_f4 gaps[3]) {
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const tbvhi_f4 *steps = ruler->other_steps[i];
        const tbvhi_f4 center = tbvhi_f4_add(tbvhi_f4_dot(steps, other->center), ruler->other_anchor[i]);
        const tbvhi_f4 apart = tbvhi_f4_abs(tbvhi_f4_sub(center, tbvhi_f4_mul(ruler->own_step[i], own->center[i])));
        const tbvhi_f4 radii =
            tbvhi_f4_mad(tbvhi_f4_abs(ruler->own_step[i]), own->radius[i], tbvhi_spread(other->radius, steps));
        gaps[i] = tbvhi_f4_sub(apart, tbvhi_f4_mad(radii, tbvhi_f4_splat(1 + TBVHI_GAP_ERROR), ruler->face_slack[i]));
    }
}

TBVHI_INLINE tbvhi_f4 tbvhi_widest_gap(const tbvhi_f4 gaps[3]) {
    return tbvhi_f4_max(tbvhi_f4_max(gaps[0], gaps[1]), gaps[2]);
}

TBVHI_INLINE tbvhi_f4 tbvhi_squared_gap(const tbvhi_f4 gaps[3]) {
    const tbvhi_f4 zero = tbvhi_f4_splat(0.0f);
    const tbvhi_f4 open[3] = {tbvhi_f4_max(gaps[0], zero), tbvhi_f4_max(gaps[1], zero), tbvhi_f4_max(gaps[2], zero)};
    return tbvhi_f4_dot(open, open);
}

/* The slack of boxes along directions of the world. TBVHI_GAP_ERROR is ample enough for the larger of the centre and
 * the radius to stand in for their sum, which could overflow. */
TBVHI_INLINE tbvhi_f4 tbvhi_box_slack(const tbvhi_ruler *ruler, const tbvhi_four_boxes *boxes,
                                      const tbvhi_f4 directions[3]) {
    tbvhi_f4 reach[3], slack[3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++)
        reach[axis] = tbvhi_f4_max(tbvhi_f4_abs(boxes->center[axis]), boxes->radius[axis]);
    tbvhi_slack_within(ruler, reach, slack);
    return tbvhi_spread(slack, directions);
}

/* How far the boxes reach from their centres along directions of the world, with their slack. */
TBVHI_NOINLINE tbvhi_f4 tbvhi_radius_along(const tbvhi_ruler *ruler, const tbvhi_four_boxes *boxes,
                                           const tbvhi_f4 directions[3]) {
    const tbvhi_f4 steps[3] = {tbvhi_f4_dot(ruler->columns[0], directions), tbvhi_f4_dot(ruler->columns[1], directions),
                               tbvhi_f4_dot(ruler->columns[2], directions)};
    return tbvhi_f4_add(tbvhi_spread(boxes->radius, steps), tbvhi_box_slack(ruler, boxes, directions));
}

/* Lower bounds on the distances between boxes `a` and `b` of the two trees. Unless `measures` is set, they are only
 * good for telling whether the boxes are apart. No more is done once all are beyond `limit`. */
TBVHI_INLINE tbvhi_f4 tbvhi_box_gaps(const tbvhi_ruler *a_ruler, const tbvhi_four_boxes *a, const tbvhi_ruler *b_ruler,
                                     const tbvhi_four_boxes *b, float limit, bool measures) {
    tbvhi_f4 a_gaps[3], b_gaps[3];
    tbvhi_face_gaps(a_ruler, a, b, a_gaps);
    tbvhi_face_gaps(b_ruler, b, a, b_gaps);
    tbvhi_f4 gap = tbvhi_f4_max(tbvhi_widest_gap(a_gaps), tbvhi_widest_gap(b_gaps));
    if (measures && tbvhi_f4_less(tbvhi_f4_splat(limit), gap) != TBVHI_LANES_XYZW) {
        tbvhi_f4 from[3], to[3], directions[3];
        tbvhi_to_scaled_world(a_ruler, a->center, from);
        tbvhi_to_scaled_world(b_ruler, b->center, to);
        const tbvhi_f4 apart = tbvhi_directions(from, to, directions);
        const tbvhi_f4 radii =
            tbvhi_f4_add(tbvhi_radius_along(a_ruler, a, directions), tbvhi_radius_along(b_ruler, b, directions));
        const tbvhi_f4 diagonal = tbvhi_f4_sqrt(tbvhi_f4_max(tbvhi_squared_gap(a_gaps), tbvhi_squared_gap(b_gaps)));
        gap = tbvhi_f4_if_less(tbvhi_f4_splat(0.0f), diagonal, diagonal, gap);
        gap = tbvhi_f4_max(gap, tbvhi_f4_sub(apart, radii));
    }
    return gap;
}

/* A node's children, as in tbvhi_four_boxes. */
typedef struct tbvhi_branches {
    float center[3][TBVHI_MAX_WIDTH], radius[3][TBVHI_MAX_WIDTH];
    float size[TBVHI_MAX_WIDTH]; /* the sum of the radii in the scaled world */
    unsigned used;               /* a bit for each that holds anything */
    const tbvhi_node *node;
    tbvhi_node buffer;
} tbvhi_branches;

typedef struct tbvhi_branch {
    const tbvhi_branches *among;
    unsigned child;
} tbvhi_branch;

TBVHI_INLINE tbvhi_branch tbvhi_branch_of(const tbvhi_branches *among, unsigned child) {
    const tbvhi_branch branch = {among, child};
    return branch;
}

TBVHI_INLINE uint32_t tbvhi_branch_link(tbvhi_branch branch) { return branch.among->node->links[branch.child]; }

/* The branch's box as its tree has it. */
TBVHI_NOINLINE tbvh_box tbvhi_focus_on(tbvhi_branch branch) {
    tbvh_box box;
    for (size_t axis = 0; axis < 3; axis++) {
        box.lo[axis] = branch.among->node->planes[2 * axis][branch.child];
        box.hi[axis] = branch.among->node->planes[2 * axis + 1][branch.child];
    }
    return box;
}

/* The branch's box in all lanes. */
TBVHI_INLINE tbvhi_four_boxes tbvhi_branch_box(tbvhi_branch branch) {
    tbvhi_four_boxes box;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        box.center[axis] = tbvhi_f4_splat(branch.among->center[axis][branch.child]);
        box.radius[axis] = tbvhi_f4_splat(branch.among->radius[axis][branch.child]);
    }
    return box;
}

TBVHI_INLINE float tbvhi_branch_size(tbvhi_branch branch) { return branch.among->size[branch.child]; }

TBVHI_INLINE float tbvhi_size_of_both(const tbvhi_branch branches[2]) {
    return tbvhi_branch_size(branches[0]) + tbvhi_branch_size(branches[1]);
}

TBVHI_NOINLINE void tbvhi_measure_children(const tbvhi_ruler *ruler, const tbvhi_node *node, unsigned width,
                                           tbvhi_branches *children) {
    children->node = node;
    children->used = 0;
    for (unsigned first = 0; first < width; first += 4) {
        tbvhi_f4 radius[3];
        TBVHI_UNROLL
        for (size_t axis = 0; axis < 3; axis++) {
            /* Halving first keeps the widest boxes finite. */
            const tbvhi_f4 lo = tbvhi_f4_rounded(
                tbvhi_f4_scale(tbvhi_from_anchor(ruler->anchor[axis], &node->planes[2 * axis][first]), 0.5f));
            const tbvhi_f4 hi =
                tbvhi_f4_scale(tbvhi_from_anchor(ruler->anchor[axis], &node->planes[2 * axis + 1][first]), 0.5f);
            const tbvhi_f4 center = tbvhi_f4_add(hi, lo), slack = tbvhi_f4_scale(tbvhi_f4_abs(center), TBVHI_GAP_ERROR);
            tbvhi_f4_store(children->center[axis] + first, center);
            radius[axis] = tbvhi_f4_add(tbvhi_f4_rounded(tbvhi_f4_sub(hi, lo)), slack);
            tbvhi_f4_store(children->radius[axis] + first, radius[axis]);
        }
        tbvhi_f4_store(children->size + first, tbvhi_f4_dot(radius, ruler->lengths));
        const unsigned empty =
            tbvhi_f4_less(tbvhi_f4_load(&node->planes[1][first]), tbvhi_f4_load(&node->planes[0][first]));
        children->used |= (empty ^ TBVHI_LANES_XYZW) << first;
    }
}

TBVHI_NOINLINE void tbvhi_open_branch(const tbvhi_pairing *pairing, unsigned own, uint32_t link,
                                      tbvhi_branches *children) {
    const tbvhi_placed_tree *tree = &pairing->trees[own];
    tbvhi_measure_children(&pairing->rulers[own], tbvhi_node_at(tree->bvh, link, tree->moment, &children->buffer),
                           tree->bvh->layout->width, children);
}

/* Makes a branch the only child. */
TBVHI_NOINLINE void tbvhi_lone_branch(const tbvhi_ruler *ruler, const tbvh_box *box, uint32_t link,
                                      tbvhi_branches *lone) {
    for (size_t axis = 0; axis < 3; axis++) {
        tbvhi_f4_store(lone->buffer.planes[2 * axis], tbvhi_f4_splat(box->lo[axis]));
        tbvhi_f4_store(lone->buffer.planes[2 * axis + 1], tbvhi_f4_splat(box->hi[axis]));
    }
    lone->buffer.links[0] = link;
    tbvhi_measure_children(ruler, &lone->buffer, 1, lone);
    lone->used &= 1u;
}

/* Gives the gaps from the children in tree `own` to a branch of the other tree, and returns a bit for each child that
 * is within the limit. */
TBVHI_NOINLINE unsigned tbvhi_branches_within(const tbvhi_pairing *pairing, unsigned own,
                                              const tbvhi_branches *children, tbvhi_branch other, float limit,
                                              bool measures, float *gaps) {
    const tbvhi_four_boxes one = tbvhi_branch_box(other);
    unsigned beyond = 0;
    for (unsigned first = 0; children->used >> first; first += 4) {
        tbvhi_four_boxes four;
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            four.center[axis] = tbvhi_f4_load(children->center[axis] + first);
            four.radius[axis] = tbvhi_f4_load(children->radius[axis] + first);
        }
        const tbvhi_f4 gap =
            tbvhi_box_gaps(&pairing->rulers[own], &four, &pairing->rulers[!own], &one, limit, measures);
        tbvhi_f4_store(gaps + first, gap);
        beyond |= tbvhi_f4_less(tbvhi_f4_splat(limit), gap) << first;
    }
    return children->used & ~beyond;
}

/* The index of the least of the values in `mask`, which is not 0. */
TBVHI_INLINE unsigned tbvhi_least_of(const float *values, unsigned mask) {
    unsigned least = tbvhi_lowest_bit(mask);
    for (float value = values[least]; (mask &= mask - 1) != 0;) {
        const unsigned next = tbvhi_lowest_bit(mask);
        least += (next - least) * (values[next] < value); /* a branch would be mispredicted */
        value = tbvhi_minf(values[next], value);
    }
    return least;
}

#endif
