/* ---- Two trees in one space, and what it takes to measure the gaps between them in floats ----
 *
 * The gap between two things along any direction is at most their distance. So the directions need no precision, and
 * any affine transform will do. Only the rounding of the gaps must be allowed for, which is each thing's slack. That
 * is kept for each axis, so that the width of a floor does not blur its height.
 *
 * A pairing is made for one box of each tree, its focus. To keep gaps precise far from 0, each tree is measured from an
 * anchor in its focus. To keep their powers in range, the world is scaled to a fixed size. */
#ifndef TBVHI_GEOMETRY_PAIRING_H
#define TBVHI_GEOMETRY_PAIRING_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/time.h"
#include "../base/vector3.h"
#include "../tree/tree.h"
#include "../query/gauge.h"

/* A tree in the world, which is the space of the query's first tree. */
typedef struct tbvhi_placed_tree {
    const tbvh_bvh *bvh;
    double columns[4][3]; /* of its transform: three axes and the translation */
    uint32_t instance;    /* the path to it, or TBVH_NONE */
    tbvhi_moment moment;
} tbvhi_placed_tree;

/* A point if `w` is 1, and a direction if it is 0. There is one copy of this code, so that a vertex comes out alike in
 * all its triangles. */
TBVHI_NOINLINE void tbvhi_place(const tbvhi_placed_tree *tree, double x, double y, double z, double w, double out[3]) {
    for (unsigned axis = 0; axis < 3; axis++)
        out[axis] = tree->columns[0][axis] * x + tree->columns[1][axis] * y + tree->columns[2][axis] * z +
                    tree->columns[3][axis] * w;
}

/* Places `bvh` within `outer`, by a transform that may be NULL. */
TBVHI_NOINLINE tbvhi_placed_tree tbvhi_place_tree(const tbvhi_placed_tree *outer, const tbvh_bvh *bvh,
                                                  const float *transform, float time) {
    tbvhi_placed_tree tree = *outer;
    tree.bvh = bvh;
    tree.moment = tbvhi_moment_of(bvh, time);
    for (unsigned i = 0; i < 4 && transform; i++)
        tbvhi_place(outer, transform[i], transform[4 + i], transform[8 + i], i == 3, tree.columns[i]);
    return tree;
}

/* What measures one of the two trees. Each number is in all lanes. */
typedef struct tbvhi_ruler {
    tbvhi_f4 anchor[3];
    tbvhi_f4 columns[4][3]; /* from the anchor into the scaled world, whose 0 is the first tree's anchor */
    /* Along each normal of this tree's boxes: the step of its own axis, those of the other tree's three axes, and the
     * way to the other's anchor. */
    tbvhi_f4 own_step[3], other_steps[3][3], other_anchor[3];
    tbvhi_f4 face_slack[3]; /* along each of those normals, besides the share of the boxes' own coordinates */
    /* Along each axis of the world: the slack for each unit of the three coordinates, and that of the anchor itself. */
    tbvhi_f4 slack_rates[3][3], least_slack[3];
    tbvhi_f4 lengths[3]; /* of the axes */
} tbvhi_ruler;

typedef struct tbvhi_pairing {
    tbvhi_placed_tree trees[2];
    tbvhi_ruler rulers[2];
    double scale; /* from the world's lengths to gaps */
} tbvhi_pairing;

/* What both have in focus is scaled to at most this size, whose fourth power fits in a float. */
#define TBVHI_PAIRING_SIZE 1e9
/* A focus counts as this large at least, so that its scaled axes fit in floats. */
#define TBVHI_LEAST_FOCUS_SIZE 1e-20
/* No float overflows by being measured from an anchor within this of 0. */
#define TBVHI_FARTHEST_ANCHOR 1e30f
/* Rounding changes a gap by less than this share of the coordinates that went into it. */
#define TBVHI_GAP_ERROR (2 * TBVHI_PAD)
/* The same for a vertex that is placed in doubles. */
#define TBVHI_PLACING_ERROR (16 * DBL_EPSILON)
/* The terms of a squared length that underflow add up to less than this. */
#define TBVHI_GAP_UNDERFLOW (16 * FLT_MIN)

TBVHI_NOINLINE double tbvhi_length_of(const double vector[3]) { return sqrt(tbvhi_dot(vector, vector)); }

/* The normals of a tree's boxes. Under a shear they are shortened, so that gaps along them still add up by Pythagoras
 * to no more than the distance (Gershgorin). */
static void tbvhi_box_normals(const tbvhi_placed_tree *tree, double normals[3][3]) {
    double cosines = 0;
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_cross(tree->columns[(i + 1) % 3], tree->columns[(i + 2) % 3], normals[i]);
        tbvhi_normalize(normals[i]);
    }
    for (unsigned i = 0; i < 3; i++) cosines += fabs(tbvhi_dot(normals[i], normals[(i + 1) % 3]));
    for (unsigned i = 0; i < 3; i++) tbvhi_scale(normals[i], 1 / sqrt(1 + cosines), normals[i]);
}

TBVHI_NOINLINE tbvhi_f4 tbvhi_scaled_lanes(const tbvhi_pairing *pairing, double length) {
    return tbvhi_f4_splat(tbvhi_saturate(length * pairing->scale));
}

/* `apart` leads from the first tree's anchor to the second's. The focus is within `reach` of this tree's anchor, and
 * `doubt` is what doubles may have lost. */
TBVHI_NOINLINE void tbvhi_make_ruler(tbvhi_pairing *pairing, unsigned own, const double apart[3], const double reach[3],
                                     double doubt) {
    const tbvhi_placed_tree *tree = &pairing->trees[own], *other = &pairing->trees[!own];
    tbvhi_ruler *ruler = &pairing->rulers[own];
    double normals[3][3];
    tbvhi_box_normals(tree, normals);
    for (unsigned i = 0; i < 3; i++) {
        const double *axis = tree->columns[i], shift = own ? apart[i] : 0, across = tbvhi_dot(normals[i], apart);
        /* The other two axes are taken to lie flat in this face, and the slack makes up for what they do not. */
        double tilt = 0;
        for (unsigned k = 0; k < 3; k++) {
            const double step = tbvhi_dot(normals[i], tree->columns[k]);
            if (k == i)
                ruler->own_step[i] = tbvhi_scaled_lanes(pairing, step);
            else
                tilt += fabs(step) * reach[k];
            ruler->columns[i][k] = tbvhi_scaled_lanes(pairing, axis[k]);
            ruler->other_steps[i][k] = tbvhi_scaled_lanes(pairing, tbvhi_dot(normals[i], other->columns[k]));
            ruler->slack_rates[k][i] = tbvhi_scaled_lanes(pairing, TBVHI_GAP_ERROR * fabs(axis[k]));
        }
        ruler->lengths[i] = tbvhi_scaled_lanes(pairing, tbvhi_length_of(axis));
        ruler->other_anchor[i] = tbvhi_scaled_lanes(pairing, own ? -across : across);
        ruler->columns[3][i] = tbvhi_scaled_lanes(pairing, shift);
        ruler->face_slack[i] = tbvhi_scaled_lanes(pairing, TBVHI_GAP_ERROR * fabs(across) + 2 * tilt + doubt);
        ruler->least_slack[i] = tbvhi_scaled_lanes(pairing, TBVHI_GAP_ERROR * fabs(shift) + doubt);
    }
}

/* Completes a pairing that has its trees. An anchor is the point of the focus that is nearest to 0, so no coordinate in
 * there grows by being measured from it. */
TBVHI_NOINLINE void tbvhi_pair_up(tbvhi_pairing *pairing, const tbvh_box focus[2]) {
    double anchors[2][3], reach[2][3], apart[3], size = 0, doubt = 0, all_reach = 0;
    for (unsigned own = 0; own < 2; own++) {
        const tbvhi_placed_tree *tree = &pairing->trees[own];
        /* A triangle that was split reaches beyond its box. */
        const tbvh_box *extent = tbvhi_has_splits(tree->bvh) ? &tree->bvh->block.header->bounds : &focus[own];
        float anchor[3];
        for (unsigned i = 0; i < 3; i++) {
            const double length = tbvhi_length_of(tree->columns[i]);
            const float nearest = tbvhi_clamp_to_box(&focus[own], i, 0.0f);
            anchor[i] = tbvhi_clamp_to_box(extent, i, fabsf(nearest) < TBVHI_FARTHEST_ANCHOR ? nearest : 0.0f);
            pairing->rulers[own].anchor[i] = tbvhi_f4_splat(anchor[i]);
            reach[own][i] = tbvhi_maxd((double)extent->hi[i] - extent->lo[i], TBVHI_LEAST_FOCUS_SIZE);
            all_reach += reach[own][i];
            size += length * reach[own][i];
            doubt += length * (TBVHI_PLACING_ERROR * fabsf(anchor[i]) + 2 * FLT_MIN);
        }
        doubt += TBVHI_PLACING_ERROR * tbvhi_length_of(tree->columns[3]);
        tbvhi_place(tree, anchor[0], anchor[1], anchor[2], 1, anchors[own]);
    }
    tbvhi_subtract(anchors[1], anchors[0], apart);
    size += tbvhi_length_of(apart) + doubt;
    pairing->scale = TBVHI_PAIRING_SIZE / size;
    /* A step that underflows is wrong by less than FLT_MIN for each unit of a coordinate. */
    doubt += TBVHI_PLACING_ERROR * size + FLT_MIN * all_reach / pairing->scale;
    for (unsigned own = 0; own < 2; own++) tbvhi_make_ruler(pairing, own, apart, reach[own], doubt);
}

/* The slack along each axis of the world, of what lies within `reach` of the anchor on each axis of the tree. */
TBVHI_INLINE void tbvhi_slack_within(const tbvhi_ruler *ruler, const tbvhi_f4 reach[3], tbvhi_f4 slack[3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++)
        slack[axis] = tbvhi_f4_add(tbvhi_f4_dot(ruler->slack_rates[axis], reach), ruler->least_slack[axis]);
}

/* How far a box with these radii reaches along a direction, given the step that each of its axes makes in it. */
TBVHI_INLINE tbvhi_f4 tbvhi_spread(const tbvhi_f4 radii[3], const tbvhi_f4 steps[3]) {
    const tbvhi_f4 sizes[3] = {tbvhi_f4_abs(steps[0]), tbvhi_f4_abs(steps[1]), tbvhi_f4_abs(steps[2])};
    return tbvhi_f4_dot(radii, sizes);
}

/* Four coordinates on one axis, measured from the anchor's. */
TBVHI_INLINE tbvhi_f4 tbvhi_from_anchor(tbvhi_f4 anchor, const float *coordinates) {
    return tbvhi_f4_rounded(tbvhi_f4_sub(tbvhi_f4_load(coordinates), anchor));
}

/* Takes four points, which are measured from the anchor, into the scaled world. */
TBVHI_INLINE void tbvhi_to_scaled_world(const tbvhi_ruler *ruler, const tbvhi_f4 points[3], tbvhi_f4 out[3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const tbvhi_f4 row[3] = {ruler->columns[0][axis], ruler->columns[1][axis], ruler->columns[2][axis]};
        out[axis] = tbvhi_f4_add(tbvhi_f4_dot(row, points), ruler->columns[3][axis]);
    }
}

/* Gives four vectors the length 1, or less if they are tiny, and returns the factors that did it. */
TBVHI_INLINE tbvhi_f4 tbvhi_to_directions(tbvhi_f4 vectors[3]) {
    const tbvhi_f4 squared = tbvhi_f4_add(tbvhi_f4_dot(vectors, vectors), tbvhi_f4_splat(TBVHI_GAP_UNDERFLOW));
    const tbvhi_f4 factor = tbvhi_f4_div(tbvhi_f4_splat(1.0f), tbvhi_f4_sqrt(squared));
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) vectors[axis] = tbvhi_f4_mul(vectors[axis], factor);
    return factor;
}

/* Gives the directions from four points to four others, and returns how far those are along them. */
TBVHI_INLINE tbvhi_f4 tbvhi_directions(const tbvhi_f4 from[3], const tbvhi_f4 to[3], tbvhi_f4 directions[3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) directions[axis] = tbvhi_f4_sub(to[axis], from[axis]);
    const tbvhi_f4 squared = tbvhi_f4_dot(directions, directions);
    return tbvhi_f4_mul(squared, tbvhi_to_directions(directions));
}

#endif
