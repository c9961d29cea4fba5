/* ---- Two trees in one space, and what it takes to measure the gaps between them in floats ----
 *
 * The gap between two things along any direction is at most their distance. So the directions need no precision, and
 * any affine transform will do. Only the rounding of the gaps must be allowed for, which is each thing's slack.
 *
 * To keep gaps precise far from 0, each tree is measured from an anchor in its bounds. To keep their powers in range,
 * the world is scaled to a fixed size. */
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
    tbvhi_f4 slack_rates[3], least_slack;
    tbvhi_f4 most_slack; /* that of the whole tree */
    float lengths[3];    /* of the axes */
} tbvhi_ruler;

typedef struct tbvhi_pairing {
    tbvhi_placed_tree trees[2];
    tbvhi_ruler rulers[2];
    double scale; /* from the world's lengths to gaps */
} tbvhi_pairing;

/* Both trees together are scaled to at most this size, whose fourth power fits in a float. */
#define TBVHI_PAIRING_SIZE 1e9
/* A tree counts as this large at least, so that its scaled axes fit in floats. */
#define TBVHI_LEAST_TREE_SIZE 1e-20
/* Rounding changes a gap by less than this share of the coordinates that went into it. */
#define TBVHI_GAP_ERROR (2 * TBVHI_PAD)
/* The same for a vertex that is placed in doubles. */
#define TBVHI_PLACING_ERROR (16 * DBL_EPSILON)
/* The terms of a gap that underflow add up to less than this. */
#define TBVHI_GAP_UNDERFLOW (16 * FLT_MIN)

TBVHI_INLINE double tbvhi_length_of(const double vector[3]) { return sqrt(tbvhi_dot(vector, vector)); }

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

/* `apart` leads from the first tree's anchor to the second's. */
static void tbvhi_make_ruler(tbvhi_pairing *pairing, unsigned own, const double apart[3]) {
    const tbvhi_placed_tree *tree = &pairing->trees[own], *other = &pairing->trees[!own];
    tbvhi_ruler *ruler = &pairing->rulers[own];
    double normals[3][3];
    tbvhi_box_normals(tree, normals);
    for (unsigned i = 0; i < 3; i++) {
        const double *axis = tree->columns[i], length = tbvhi_length_of(axis);
        /* An axis is taken to lie flat in the other two faces, and the slack makes up for what it does not. */
        const double tilt = fabs(tbvhi_dot(normals[(i + 1) % 3], axis)) + fabs(tbvhi_dot(normals[(i + 2) % 3], axis));
        ruler->lengths[i] = tbvhi_saturate(length * pairing->scale);
        ruler->slack_rates[i] = tbvhi_scaled_lanes(pairing, TBVHI_GAP_ERROR * length + tilt + FLT_MIN / pairing->scale);
        ruler->own_step[i] = tbvhi_scaled_lanes(pairing, tbvhi_dot(normals[i], axis));
        ruler->other_anchor[i] = tbvhi_scaled_lanes(pairing, tbvhi_dot(normals[i], apart) * (own ? -1 : 1));
        ruler->columns[3][i] = tbvhi_scaled_lanes(pairing, own ? apart[i] : 0);
        for (unsigned k = 0; k < 3; k++) {
            ruler->columns[i][k] = tbvhi_scaled_lanes(pairing, axis[k]);
            ruler->other_steps[i][k] = tbvhi_scaled_lanes(pairing, tbvhi_dot(normals[i], other->columns[k]));
        }
    }
}

/* The slack of what lies within `reach` of the anchor on each axis. */
TBVHI_INLINE tbvhi_f4 tbvhi_slack_within(const tbvhi_ruler *ruler, const tbvhi_f4 reach[3]) {
    return tbvhi_f4_add(tbvhi_f4_dot(ruler->slack_rates, reach), ruler->least_slack);
}

/* Completes a pairing that has its trees. An anchor is the point of the bounds that is nearest to 0, so no coordinate
 * grows by being measured from it. */
TBVHI_NOINLINE void tbvhi_pair_up(tbvhi_pairing *pairing) {
    double anchors[2][3], apart[3], size = 0, doubt = 0;
    tbvhi_f4 reach[2][3];
    for (unsigned own = 0; own < 2; own++) {
        const tbvhi_placed_tree *tree = &pairing->trees[own];
        const tbvh_box *bounds = &tree->bvh->block.header->bounds;
        float anchor[3];
        for (unsigned i = 0; i < 3; i++) {
            const double length = tbvhi_length_of(tree->columns[i]);
            anchor[i] = tbvhi_clamp_to_box(bounds, i, 0.0f);
            pairing->rulers[own].anchor[i] = tbvhi_f4_splat(anchor[i]);
            reach[own][i] = tbvhi_f4_splat(tbvhi_maxf(bounds->hi[i] - anchor[i], anchor[i] - bounds->lo[i]));
            size += length * tbvhi_maxd((double)bounds->hi[i] - bounds->lo[i], TBVHI_LEAST_TREE_SIZE);
            doubt += length * (TBVHI_PLACING_ERROR * fabsf(anchor[i]) + 2 * FLT_MIN);
        }
        doubt += TBVHI_PLACING_ERROR * tbvhi_length_of(tree->columns[3]);
        tbvhi_place(tree, anchor[0], anchor[1], anchor[2], 1, anchors[own]);
    }
    tbvhi_subtract(anchors[1], anchors[0], apart);
    const double distance = tbvhi_length_of(apart);
    pairing->scale = TBVHI_PAIRING_SIZE / (size + distance + doubt);
    for (unsigned own = 0; own < 2; own++) {
        tbvhi_ruler *ruler = &pairing->rulers[own];
        tbvhi_make_ruler(pairing, own, apart);
        /* Either tree could bear the slack that the two have together. */
        ruler->least_slack =
            own ? tbvhi_scaled_lanes(pairing, TBVHI_GAP_ERROR * distance + doubt) : tbvhi_f4_splat(TBVHI_GAP_UNDERFLOW);
        ruler->most_slack = tbvhi_slack_within(ruler, reach[own]);
    }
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
