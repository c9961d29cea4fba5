/* ---- The branches of two paired trees, and lower bounds on the distances between their boxes ----
 *
 * Gaps are taken along the normals of both trees' boxes and, for distances, along the line between the centres. */
#ifndef TBVHI_GEOMETRY_BRANCHES_H
#define TBVHI_GEOMETRY_BRANCHES_H

#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "pairing.h"

/* Four boxes of one tree, measured from its anchor. A radius is half a side. */
typedef struct tbvhi_four_boxes {
    tbvhi_f4 center[3], radius[3];
} tbvhi_four_boxes;

TBVHI_INLINE tbvhi_f4 tbvhi_box_slack(const tbvhi_ruler *ruler, const tbvhi_four_boxes *boxes) {
    tbvhi_f4 reach[3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++)
        reach[axis] = tbvhi_f4_add(tbvhi_f4_abs(boxes->center[axis]), boxes->radius[axis]);
    return tbvhi_slack_within(ruler, reach);
}

/* The gaps along the normals of the boxes `own`. They are negative where the boxes overlap. */
TBVHI_INLINE void tbvhi_face_gaps(const tbvhi_ruler *ruler, const tbvhi_four_boxes *own, const tbvhi_four_boxes *other,
                                  tbvhi_f4 gaps[3]) {
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const tbvhi_f4 *steps = ruler->other_steps[i];
        const tbvhi_f4 spreads[3] = {tbvhi_f4_abs(steps[0]), tbvhi_f4_abs(steps[1]), tbvhi_f4_abs(steps[2])};
        const tbvhi_f4 center = tbvhi_f4_add(tbvhi_f4_dot(steps, other->center), ruler->other_anchor[i]);
        const tbvhi_f4 apart = tbvhi_f4_abs(tbvhi_f4_sub(center, tbvhi_f4_mul(ruler->own_step[i], own->center[i])));
        gaps[i] = tbvhi_f4_sub(apart, tbvhi_f4_mad(tbvhi_f4_abs(ruler->own_step[i]), own->radius[i],
                                                   tbvhi_f4_dot(spreads, other->radius)));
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

/* How far the boxes reach from their centres along directions of the world. */
TBVHI_INLINE tbvhi_f4 tbvhi_radius_along(const tbvhi_ruler *ruler, const tbvhi_four_boxes *boxes,
                                         const tbvhi_f4 directions[3]) {
    const tbvhi_f4 spreads[3] = {tbvhi_f4_abs(tbvhi_f4_dot(ruler->columns[0], directions)),
                                 tbvhi_f4_abs(tbvhi_f4_dot(ruler->columns[1], directions)),
                                 tbvhi_f4_abs(tbvhi_f4_dot(ruler->columns[2], directions))};
    return tbvhi_f4_dot(spreads, boxes->radius);
}

/* Lower bounds on the distances between boxes `a` and `b` of the two trees. Unless `measures` is set, they are only
 * good for telling whether the boxes are apart. */
TBVHI_INLINE tbvhi_f4 tbvhi_box_gaps(const tbvhi_ruler *a_ruler, const tbvhi_four_boxes *a, const tbvhi_ruler *b_ruler,
                                     const tbvhi_four_boxes *b, bool measures) {
    tbvhi_f4 a_gaps[3], b_gaps[3];
    tbvhi_face_gaps(a_ruler, a, b, a_gaps);
    tbvhi_face_gaps(b_ruler, b, a, b_gaps);
    tbvhi_f4 gap = tbvhi_f4_max(tbvhi_widest_gap(a_gaps), tbvhi_widest_gap(b_gaps));
    if (measures) {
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
    return tbvhi_f4_sub(gap, tbvhi_f4_add(tbvhi_box_slack(a_ruler, a), tbvhi_box_slack(b_ruler, b)));
}

/* A node's children, as in tbvhi_four_boxes. */
typedef struct tbvhi_branches {
    float center[3][TBVHI_MAX_WIDTH], radius[3][TBVHI_MAX_WIDTH];
    uint32_t links[TBVHI_MAX_WIDTH];
    unsigned used; /* a bit for each that holds anything */
} tbvhi_branches;

typedef struct tbvhi_branch {
    const tbvhi_branches *among;
    unsigned child;
} tbvhi_branch;

TBVHI_INLINE tbvhi_branch tbvhi_branch_of(const tbvhi_branches *among, unsigned child) {
    const tbvhi_branch branch = {among, child};
    return branch;
}

TBVHI_INLINE uint32_t tbvhi_branch_link(tbvhi_branch branch) { return branch.among->links[branch.child]; }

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

/* The sum of the box's radii in the scaled world. */
TBVHI_INLINE float tbvhi_branch_size(const tbvhi_ruler *ruler, tbvhi_branch branch) {
    const float(*radius)[TBVHI_MAX_WIDTH] = branch.among->radius;
    return ruler->lengths[0] * radius[0][branch.child] + ruler->lengths[1] * radius[1][branch.child] +
           ruler->lengths[2] * radius[2][branch.child];
}

TBVHI_NOINLINE void tbvhi_measure_children(const tbvhi_ruler *ruler, const tbvhi_node *node, unsigned width,
                                           tbvhi_branches *children) {
    memcpy(children->links, node->links, sizeof node->links);
    children->used = 0;
    for (unsigned first = 0; first < width; first += 4) {
        TBVHI_UNROLL
        for (size_t axis = 0; axis < 3; axis++) {
            /* Halving first keeps the widest boxes finite. */
            const tbvhi_f4 lo = tbvhi_f4_rounded(
                tbvhi_f4_scale(tbvhi_from_anchor(ruler->anchor[axis], &node->planes[2 * axis][first]), 0.5f));
            const tbvhi_f4 hi =
                tbvhi_f4_scale(tbvhi_from_anchor(ruler->anchor[axis], &node->planes[2 * axis + 1][first]), 0.5f);
            tbvhi_f4_store(children->center[axis] + first, tbvhi_f4_add(hi, lo));
            tbvhi_f4_store(children->radius[axis] + first, tbvhi_f4_sub(hi, lo));
        }
        const unsigned empty =
            tbvhi_f4_less(tbvhi_f4_load(&node->planes[1][first]), tbvhi_f4_load(&node->planes[0][first]));
        children->used |= (empty ^ TBVHI_LANES_XYZW) << first;
    }
}

TBVHI_NOINLINE void tbvhi_open_branch(const tbvhi_pairing *pairing, unsigned own, uint32_t link,
                                      tbvhi_branches *children) {
    const tbvhi_placed_tree *tree = &pairing->trees[own];
    tbvhi_node buffer;
    tbvhi_measure_children(&pairing->rulers[own], tbvhi_node_at(tree->bvh, link, tree->moment, &buffer),
                           tree->bvh->layout->width, children);
}

/* Makes a tree's root the only child. */
TBVHI_NOINLINE void tbvhi_root_branch(const tbvhi_pairing *pairing, unsigned own, tbvhi_branches *root) {
    const tbvhi_bounds bounds = tbvhi_bounds_from_box(&pairing->trees[own].bvh->block.header->bounds);
    const tbvhi_bounds boxes[4] = {bounds, bounds, bounds, bounds};
    tbvhi_node node;
    memset(node.links, 0, sizeof node.links);
    tbvhi_set_child_bounds(&node, 0, boxes);
    tbvhi_measure_children(&pairing->rulers[own], &node, 1, root);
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
        const tbvhi_f4 gap = tbvhi_box_gaps(&pairing->rulers[own], &four, &pairing->rulers[!own], &one, measures);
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
