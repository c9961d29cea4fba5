/* ---- A safe origin for secondary rays. src/format.h describes its distances. ---- */
#ifndef TBVHI_QUERY_SAFE_ORIGIN_H
#define TBVHI_QUERY_SAFE_ORIGIN_H

#include "../api.h"
#include "../../format.h"
#include "../../traps.h"
#include "../base/vector3.h"
#include "../base/transform.h"

/* Adds to `error` what it costs to take a world point into an instance's space, and back. */
static void tbvhi_add_object_error(const float transform[12], const double point[3], double error[3]) {
    double columns[3][3];
    for (unsigned i = 0; i < 9; i++) columns[i % 3][i / 3] = transform[i / 3 * 4 + i % 3];
    for (unsigned i = 0; i < 3; i++) {
        double inverse_row[3], terms = 0;
        tbvhi_cross(columns[(i + 1) % 3], columns[(i + 2) % 3], inverse_row);
        const double determinant = fabs(tbvhi_dot(inverse_row, columns[i]));
        for (unsigned axis = 0; axis < 3; axis++)
            terms += fabs(inverse_row[axis] * (point[axis] - transform[4 * axis + 3]));
        for (unsigned axis = 0; axis < 3 && determinant > 0; axis++)
            error[axis] += TBVHI_SAFE_OBJECT * fabs(columns[i][axis]) * terms / determinant;
    }
}

/* Moves a point of the triangle away from each edge that it is too near, towards the opposite vertex. `area` is twice
 * the triangle's. In a triangle that is too narrow for the clearance, the middle half is the aim. */
static void tbvhi_clear_edges(double corners[3][3], const double weights[3], double area, double clearance,
                              double point[3]) {
    double sides[3], outline = 0, move[3] = {0, 0, 0};
    for (unsigned i = 0; i < 3; i++) {
        double edge[3];
        tbvhi_subtract(corners[(i + 1) % 3], corners[(i + 2) % 3], edge);
        outline += sides[i] = sqrt(tbvhi_dot(edge, edge));
    }
    clearance = fmin(clearance, area / outline / 2);
    for (unsigned i = 0; i < 3; i++) {
        const double shortfall = clearance * sides[i] / area + TBVHI_SAFE_WEIGHT - weights[i];
        for (unsigned axis = 0; axis < 3 && shortfall > 0; axis++)
            move[axis] += shortfall * (corners[i][axis] - point[axis]);
    }
    const double length = sqrt(tbvhi_dot(move, move)),
                 longest = TBVHI_SAFE_LONGEST_MOVE * clearance + TBVHI_SAFE_WEIGHT * outline;
    for (unsigned axis = 0; axis < 3; axis++)
        point[axis] += length > longest ? move[axis] * longest / length : move[axis];
}

static void tbvhi_safe_origin(const float v0[3], const float v1[3], const float v2[3], const float *transform,
                              const tbvh_hit *hit, const float dir[3], float origin[3]) {
    const double towards[3] = {dir[0], dir[1], dir[2]}, weights[3] = {1.0 - hit->u - hit->v, hit->u, hit->v};
    double corners[3][3], first[3], second[3], normal[3], point[3], error[3], longest = 0;
    tbvhi_to_world(transform, v0, corners[0]);
    tbvhi_to_world(transform, v1, corners[1]);
    tbvhi_to_world(transform, v2, corners[2]);
    tbvhi_subtract(corners[1], corners[0], first);
    tbvhi_subtract(corners[2], corners[0], second);
    tbvhi_cross(first, second, normal);
    for (unsigned axis = 0; axis < 3; axis++) {
        const double extent = fmax(fabs(first[axis]), fabs(second[axis]));
        point[axis] = corners[0][axis] + weights[1] * first[axis] + weights[2] * second[axis];
        error[axis] = TBVHI_SAFE_POINT * fabs(point[axis]) + TBVHI_SAFE_SIDE * extent;
        longest = fmax(longest, extent);
    }
    if (transform) tbvhi_add_object_error(transform, point, error);

    const double area = sqrt(tbvhi_dot(normal, normal));
    double step = 0;
    if (area > 0) {
        const double sizes[3] = {fabs(normal[0]), fabs(normal[1]), fabs(normal[2])};
        const double height = tbvhi_dot(sizes, error) / area + TBVHI_SAFE_LONGEST * longest;
        step = (tbvhi_dot(normal, towards) < 0 ? -height : height) / area;
        tbvhi_clear_edges(corners, weights, area, TBVHI_SAFE_CLEARANCE * fmax(fmax(error[0], error[1]), error[2]),
                          point);
    }
    for (unsigned axis = 0; axis < 3; axis++) origin[axis] = (float)(point[axis] + step * normal[axis]);
}

TBVH_API void tbvh_safe_origin(const float v0[3], const float v1[3], const float v2[3], const float *transform,
                               const tbvh_hit *hit, const float dir[3], float origin[3]) {
    TBVHI_WITHOUT_TRAPS(tbvhi_safe_origin(v0, v1, v2, transform, hit, dir, origin));
}

#endif
