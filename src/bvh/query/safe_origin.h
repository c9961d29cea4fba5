/* ---- A safe origin for secondary rays. src/format.h describes its distances. ---- */
#ifndef TBVHI_QUERY_SAFE_ORIGIN_H
#define TBVHI_QUERY_SAFE_ORIGIN_H

#include "../api.h"
#include "../../format.h"
#include "../../traps.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/vector3.h"
#include "../base/transform.h"

/* Adds to `error` what it costs to take a world point into an instance's space, and back, so many times. */
static void tbvhi_add_object_error(const float transform[12], const double point[3], double times, double error[3]) {
    double columns[3][3];
    for (unsigned i = 0; i < 9; i++) columns[i % 3][i / 3] = transform[i / 3 * 4 + i % 3];
    for (unsigned i = 0; i < 3; i++) {
        double inverse_row[3], terms = 0;
        tbvhi_cross(columns[(i + 1) % 3], columns[(i + 2) % 3], inverse_row);
        const double determinant = fabs(tbvhi_dot(inverse_row, columns[i]));
        for (unsigned axis = 0; axis < 3; axis++)
            terms += fabs(inverse_row[axis] * (point[axis] - transform[4 * axis + 3]));
        for (unsigned axis = 0; axis < 3 && determinant > 0; axis++)
            error[axis] += times * TBVHI_SAFE_OBJECT * fabs(columns[i][axis]) * terms / determinant;
    }
}

/* How far rounding in the triangle's own space can move its plane, times the length of the world's `normal`. */
static double tbvhi_plane_error(const float v0[3], const float v1[3], const float v2[3], const float *transform,
                                const double normal[3]) {
    double extent = 0, rises = 0, steepest = 0;
    for (unsigned i = 0; i < 3; i++) {
        const double rise =
            fabs(transform ? normal[0] * transform[i] + normal[1] * transform[4 + i] + normal[2] * transform[8 + i]
                           : normal[i]);
        extent = tbvhi_maxd(extent, tbvhi_maxd(fabs((double)v1[i] - v0[i]), fabs((double)v2[i] - v0[i])));
        rises += tbvhi_mind(rise, steepest);
        steepest = tbvhi_maxd(rise, steepest);
    }
    return TBVHI_SAFE_TILT * extent * rises;
}

/* A triangle in its own space and in the world. `error` is what its instances add on each axis. */
typedef struct tbvhi_placed_triangle {
    const float *vertices[3], *transform;
    double corners[3][3], error[3];
} tbvhi_placed_triangle;

/* Moves a point of the triangle away from each edge that it is too near. It first goes straight in from those edges,
 * and then, for what that lacks in a corner, towards the opposite vertices. `area` is twice the triangle's. In a
 * triangle that is too narrow for the clearance, the middle half is the aim. */
static void tbvhi_clear_edges(const tbvhi_placed_triangle *triangle, const double given[3], double area,
                              double clearance, double point[3]) {
    const double(*corners)[3] = triangle->corners;
    double edges[3][3], sides[3], least[3], weights[3] = {given[0], given[1], given[2]}, outline = 0;
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_subtract(corners[(i + 1) % 3], corners[(i + 2) % 3], edges[i]);
        outline += sides[i] = sqrt(tbvhi_dot(edges[i], edges[i]));
    }
    clearance = tbvhi_mind(clearance, area / outline / 2);
    for (unsigned i = 0; i < 3; i++) {
        least[i] = clearance * sides[i] / area;
        for (unsigned k = 0; k < 3 && given[i] < least[i]; k++)
            weights[k] += (least[i] - given[i]) * tbvhi_dot(edges[i], edges[k]) / (sides[i] * sides[i]);
    }
    for (unsigned axis = 0; axis < 3; axis++)
        point[axis] += (weights[2] - given[2]) * edges[1][axis] - (weights[1] - given[1]) * edges[2][axis];

    double move[3] = {0, 0, 0};
    for (unsigned i = 0; i < 3; i++)
        for (unsigned axis = 0; axis < 3 && weights[i] < least[i]; axis++)
            move[axis] += (least[i] - weights[i]) * (corners[i][axis] - point[axis]);
    const double length = sqrt(tbvhi_dot(move, move)), longest = TBVHI_SAFE_LONGEST_MOVE * clearance;
    for (unsigned axis = 0; axis < 3; axis++)
        point[axis] += length > longest ? move[axis] * longest / length : move[axis];
}

TBVHI_INLINE void tbvhi_point_on(double corners[3][3], const tbvh_hit *hit, double point[3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++)
        point[axis] = corners[0][axis] + hit->u * (corners[1][axis] - corners[0][axis]) +
                      hit->v * (corners[2][axis] - corners[0][axis]);
}

/* A point of a surface, from which rays may leave by `step` to its front, or by that much the other way to its back. */
typedef struct tbvhi_footing {
    double point[3], step[3];
} tbvhi_footing;

/* The step is along (v1 - v0) x (v2 - v0) of the corners. */
static tbvhi_footing tbvhi_footing_on(tbvhi_placed_triangle *triangle, const tbvh_hit *hit) {
    const double weights[3] = {1.0 - hit->u - hit->v, hit->u, hit->v};
    double first[3], second[3], normal[3], error[3], longest = 0;
    tbvhi_footing footing = {{0, 0, 0}, {0, 0, 0}};
    tbvhi_subtract(triangle->corners[1], triangle->corners[0], first);
    tbvhi_subtract(triangle->corners[2], triangle->corners[0], second);
    tbvhi_cross(first, second, normal);
    tbvhi_point_on(triangle->corners, hit, footing.point);
    for (unsigned axis = 0; axis < 3; axis++) {
        error[axis] = TBVHI_SAFE_POINT * fabs(footing.point[axis]) + triangle->error[axis];
        longest = tbvhi_maxd(longest, tbvhi_maxd(fabs(first[axis]), fabs(second[axis])));
    }
    const double area = sqrt(tbvhi_dot(normal, normal));
    if (!(area > 0)) return footing;
    const double sizes[3] = {fabs(normal[0]), fabs(normal[1]), fabs(normal[2])};
    const double blur = tbvhi_plane_error(triangle->vertices[0], triangle->vertices[1], triangle->vertices[2],
                                          triangle->transform, normal) /
                        area;
    const double height = tbvhi_dot(sizes, error) / area + blur + TBVHI_SAFE_LONGEST * longest;
    const double largest_error = tbvhi_maxd(tbvhi_maxd(error[0], error[1]), tbvhi_maxd(error[2], blur));
    tbvhi_scale(normal, height / area, footing.step);
    /* No side is four times `longest`, so most points are seen at once to be clear. */
    const double clearance = TBVHI_SAFE_CLEARANCE * tbvhi_maxd(largest_error, TBVHI_ROUNDING * longest),
                 least = 4 * longest * clearance / area;
    if (weights[0] < least || weights[1] < least || weights[2] < least)
        tbvhi_clear_edges(triangle, weights, area, clearance, footing.point);
    return footing;
}

/* `side` is 1 or -1. */
TBVHI_INLINE void tbvhi_step_off(const tbvhi_footing *footing, double side, float origin[3]) {
    for (unsigned axis = 0; axis < 3; axis++) origin[axis] = (float)(footing->point[axis] + side * footing->step[axis]);
}

static void tbvhi_safe_origin(const float v0[3], const float v1[3], const float v2[3], const float *transform,
                              const tbvh_hit *hit, const float dir[3], float origin[3]) {
    const double towards[3] = {dir[0], dir[1], dir[2]};
    tbvhi_placed_triangle triangle = {{v0, v1, v2}, transform, {{0, 0, 0}, {0, 0, 0}, {0, 0, 0}}, {0, 0, 0}};
    double point[3];
    for (unsigned i = 0; i < 3; i++) tbvhi_to_world(transform, triangle.vertices[i], triangle.corners[i]);
    tbvhi_point_on(triangle.corners, hit, point);
    if (transform) tbvhi_add_object_error(transform, point, 1, triangle.error);
    const tbvhi_footing footing = tbvhi_footing_on(&triangle, hit);
    tbvhi_step_off(&footing, tbvhi_dot(footing.step, towards) < 0 ? -1 : 1, origin);
}

TBVH_API void tbvh_safe_origin(const float v0[3], const float v1[3], const float v2[3], const float *transform,
                               const tbvh_hit *hit, const float dir[3], float origin[3]) {
    TBVHI_WITHOUT_TRAPS(tbvhi_safe_origin(v0, v1, v2, transform, hit, dir, origin));
}

#endif
