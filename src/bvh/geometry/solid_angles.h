/* ---- The shares of all directions that far multipoles and near triangles cover, as a point sees them ---- */
#ifndef TBVHI_GEOMETRY_SOLID_ANGLES_H
#define TBVHI_GEOMETRY_SOLID_ANGLES_H

#include "../../format.h"
#include "../../winding_format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/vector3.h"
#include "../base/orientation.h"
#include "../tree/node.h"
#include "../tree/triangle_slots.h"
#include "multipole.h"
#include "standpoint.h"
#include "winding_data.h"

TBVHI_INLINE void tbvhi_warp(const tbvhi_viewpoint *view, tbvhi_f4 vector[3]) {
    const tbvhi_f4 given[3] = {vector[0], vector[1], vector[2]};
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) vector[axis] = tbvhi_f4_dot(view->warp[axis], given);
}

TBVHI_INLINE tbvhi_f4 tbvhi_term(const tbvhi_winding_node *node, unsigned term, unsigned first) {
    return tbvhi_f4_load(&node->terms[term][first]);
}

/* The polynomial of src/winding_format.h, for four children. */
TBVHI_INLINE tbvhi_f4 tbvhi_sum_terms(const tbvhi_winding_node *node, unsigned first, tbvhi_f4 x, tbvhi_f4 y,
                                      tbvhi_f4 z) {
    const tbvhi_f4 xx = tbvhi_f4_mul(x, x), yy = tbvhi_f4_mul(y, y), zz = tbvhi_f4_mul(z, z);
    const tbvhi_f4 thrice = tbvhi_f4_scale(zz, 3.0f), third = tbvhi_f4_scale(zz, 1.0f / 3);
    tbvhi_f4 by_x =
        tbvhi_f4_mad(tbvhi_term(node, TBVHI_XXX, first), tbvhi_f4_sub(xx, thrice), tbvhi_term(node, TBVHI_X, first));
    tbvhi_f4 by_y =
        tbvhi_f4_mad(tbvhi_term(node, TBVHI_YYY, first), tbvhi_f4_sub(yy, thrice), tbvhi_term(node, TBVHI_Y, first));
    tbvhi_f4 by_z =
        tbvhi_f4_mad(tbvhi_term(node, TBVHI_XXZ, first), tbvhi_f4_sub(xx, third), tbvhi_term(node, TBVHI_Z, first));
    by_x =
        tbvhi_f4_mad(tbvhi_f4_mad(tbvhi_term(node, TBVHI_XYZ, first), z, tbvhi_term(node, TBVHI_XY, first)), y, by_x);
    by_z = tbvhi_f4_mad(tbvhi_term(node, TBVHI_YYZ, first), tbvhi_f4_sub(yy, third), by_z);
    by_z = tbvhi_f4_mad(tbvhi_term(node, TBVHI_XZ, first), x, tbvhi_f4_mad(tbvhi_term(node, TBVHI_YZ, first), y, by_z));
    const tbvhi_f4 by_xx = tbvhi_f4_mad(tbvhi_term(node, TBVHI_XXY, first), y, tbvhi_term(node, TBVHI_XX, first));
    const tbvhi_f4 by_yy = tbvhi_f4_mad(tbvhi_term(node, TBVHI_XYY, first), x, tbvhi_term(node, TBVHI_YY, first));
    const tbvhi_f4 squares = tbvhi_f4_mad(by_xx, tbvhi_f4_sub(xx, zz), tbvhi_f4_mul(by_yy, tbvhi_f4_sub(yy, zz)));
    return tbvhi_f4_add(tbvhi_f4_mad(by_x, x, squares), tbvhi_f4_mad(by_y, y, tbvhi_f4_mul(by_z, z)));
}

/* Adds to *sum the children whose squared distances, in radii, are above their `limits`, and returns a bit for each. */
TBVHI_STEP unsigned tbvhi_sum_far_multipoles(const tbvhi_viewpoint *view, const tbvhi_winding_node *node,
                                             const float limits[TBVHI_MAX_WIDTH], tbvhi_f4 *sum) {
    const tbvhi_f4 zero = tbvhi_f4_splat(0.0f);
    unsigned far_children = 0;
    for (unsigned first = 0; first < TBVHI_MAX_WIDTH; first += 4) {
        tbvhi_f4 to_center[3], dipole[3], share = zero;
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            const tbvhi_f4 apart =
                tbvhi_f4_rounded(tbvhi_f4_sub(tbvhi_f4_load(&node->center[axis][first]), view->point[axis]));
            to_center[axis] = tbvhi_f4_mul(tbvhi_f4_sub(apart, view->rest[axis]), tbvhi_f4_load(&node->scale[first]));
            dipole[axis] = tbvhi_term(node, TBVHI_X + axis, first);
        }
        if (TBVHI_RARELY(!view->is_even)) {
            share = tbvhi_f4_mul(tbvhi_f4_dot(dipole, to_center), view->volume);
            tbvhi_warp(view, to_center);
        }
        const tbvhi_f4 squared = tbvhi_f4_dot(to_center, to_center), limit = tbvhi_f4_load(limits + first);
        const tbvhi_f4 inverse = tbvhi_f4_div(tbvhi_f4_splat(1.0f), squared);
        share = !view->is_even
                    ? tbvhi_f4_mul(share, inverse)
                    : tbvhi_sum_terms(node, first, tbvhi_f4_mul(to_center[0], inverse),
                                      tbvhi_f4_mul(to_center[1], inverse), tbvhi_f4_mul(to_center[2], inverse));
        /* At a distance that overflows, the share is a NaN and counts as 0. */
        share = tbvhi_f4_if_less(zero, inverse, tbvhi_f4_mul(share, tbvhi_f4_sqrt(inverse)), zero);
        *sum = tbvhi_f4_add(*sum, tbvhi_f4_if_less(limit, squared, share, zero));
        far_children |= tbvhi_f4_less(limit, squared) << first;
    }
    return far_children;
}

/* The odd powers' factors in a fit to the arctangent from 0 to 1, whose relative error is below 5e-6. */
static const float tbvhi_arctangent[] = {-0.01348076f, 0.05747811f,  -0.12123988f,
                                         0.19563628f,  -0.33299466f, 0.99999563f};

/* atan2, for vectors that are not 0. */
TBVHI_INLINE tbvhi_f4 tbvhi_angles(tbvhi_f4 y, tbvhi_f4 x) {
    const tbvhi_f4 zero = tbvhi_f4_splat(0.0f), pi = tbvhi_f4_splat((float)(TBVHI_FULL_SOLID_ANGLE / 4));
    const tbvhi_f4 height = tbvhi_f4_abs(y), width = tbvhi_f4_abs(x);
    const tbvhi_f4 slope = tbvhi_f4_div(tbvhi_f4_min(height, width), tbvhi_f4_max(height, width));
    tbvhi_f4 angle = tbvhi_f4_splat(tbvhi_arctangent[0]);
    TBVHI_UNROLL
    for (unsigned i = 1; i < TBVHI_COUNT(tbvhi_arctangent); i++)
        angle = tbvhi_f4_mad(angle, tbvhi_f4_mul(slope, slope), tbvhi_f4_splat(tbvhi_arctangent[i]));
    angle = tbvhi_f4_mul(angle, slope);
    angle = tbvhi_f4_if_less(width, height, tbvhi_f4_sub(tbvhi_f4_scale(pi, 0.5f), angle), angle);
    angle = tbvhi_f4_if_less(x, zero, tbvhi_f4_sub(pi, angle), angle);
    return tbvhi_f4_if_less(y, zero, tbvhi_f4_sub(zero, angle), angle);
}

/* Gives half the solid angles of four of a leaf's triangles, and returns a bit for each that floats are sure of. */
TBVHI_INLINE unsigned tbvhi_four_half_angles(const tbvhi_viewpoint *view, tbvhi_triangles leaf, unsigned first,
                                             float *angles) {
    tbvhi_f4 corners[3][3], squared[3], lengths[3], normal[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            const tbvhi_f4 apart =
                tbvhi_f4_sub(tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, i) + first), view->point[axis]);
            corners[i][axis] = tbvhi_f4_sub(tbvhi_f4_rounded(apart), view->rest[axis]);
        }
        if (TBVHI_RARELY(!view->is_even)) tbvhi_warp(view, corners[i]);
        squared[i] = tbvhi_f4_dot(corners[i], corners[i]);
        lengths[i] = tbvhi_f4_sqrt(squared[i]);
    }
    const tbvhi_f4 size = tbvhi_f4_mul(tbvhi_f4_mul(lengths[0], lengths[1]), lengths[2]);
    tbvhi_f4 cosine = size;
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++)
        cosine = tbvhi_f4_mad(tbvhi_f4_dot(corners[(i + 1) % 3], corners[(i + 2) % 3]), lengths[i], cosine);
    tbvhi_f4_cross(corners[1], corners[2], normal);
    const tbvhi_f4 sine = tbvhi_f4_dot(corners[0], normal);
    tbvhi_f4_store(angles + first, tbvhi_angles(sine, cosine));
    const tbvhi_f4 nearest = tbvhi_f4_min(tbvhi_f4_min(squared[0], squared[1]), squared[2]);
    const tbvhi_f4 farthest = tbvhi_f4_max(tbvhi_f4_max(squared[0], squared[1]), squared[2]);
    return tbvhi_f4_less(tbvhi_f4_scale(size, view->sure_share), tbvhi_f4_max(tbvhi_f4_abs(sine), cosine)) &
           tbvhi_f4_less(tbvhi_f4_splat(TBVHI_NEAREST_CORNER), nearest) &
           tbvhi_f4_less(farthest, tbvhi_f4_splat(TBVHI_FARTHEST_CORNER));
}

/* The same for the whole leaf. */
TBVHI_STEP unsigned tbvhi_half_solid_angles(const tbvhi_viewpoint *view, tbvhi_triangles leaf, float *angles) {
    unsigned sure = 0;
    for (unsigned first = 0; first < leaf.count; first += 4)
        sure |= tbvhi_four_half_angles(view, leaf, first, angles) << first;
    return sure;
}

/* Half a triangle's solid angle, from however near. The point and each edge span a plane, whose normal is known as
 * precisely as a float. The solid angle is a full turn less the angles between those normals (Girard). */
TBVHI_NOINLINE double tbvhi_careful_half_angle(double vertices[3][3], const tbvhi_standpoint *from) {
    const double *point = from->point;
    const double volume = tbvhi_volume(vertices[0], vertices[1], vertices[2], point, 1);
    if (volume == 0) return 0;
    double normals[3][3], across[3], angle = TBVHI_FULL_SOLID_ANGLE / 2;
    for (unsigned i = 0; i < 3; i++) {
        double own[3];
        for (unsigned axis = 0; axis < 3; axis++)
            own[axis] = tbvhi_area(point, vertices[i], vertices[(i + 1) % 3], axis, TBVHI_ROUNDING);
        for (unsigned axis = 0; axis < 3; axis++) {
            tbvhi_cross(from->warp[(axis + 1) % 3], from->warp[(axis + 2) % 3],
                        across); /* normals go by the cofactors */
            normals[i][axis] = tbvhi_dot(across, own);
        }
        tbvhi_normalize(normals[i]);
    }
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_cross(normals[i], normals[(i + 1) % 3], across);
        angle -= atan2(sqrt(tbvhi_dot(across, across)), tbvhi_dot(normals[i], normals[(i + 1) % 3]));
    }
    return volume < 0 ? angle / 2 : -angle / 2;
}

#endif
