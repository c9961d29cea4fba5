/* ---- Whether a primitive touches a box or a sphere. It is judged in the world, in doubles. ---- */
#ifndef TBVHI_QUERY_REGION_H
#define TBVHI_QUERY_REGION_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/cone.h"
#include "../base/transform.h"
#include "../base/vector3.h"
#include "distance.h"

/* The points within `radius` of a box: a sphere if the box is a point. */
typedef struct tbvhi_region {
    double lo[3], hi[3], radius;
    bool is_sphere;
} tbvhi_region;

/* Whether the triangle and the box project on `axis` without touching. */
static bool tbvhi_separates(const double axis[3], double vertices[3][3], const tbvhi_region *region) {
    bool all_below = true, all_above = true;
    for (unsigned vertex = 0; vertex < 3; vertex++) {
        double least = 0, most = 0;
        for (unsigned i = 0; i < 3; i++) {
            const double to_lo = axis[i] * (region->lo[i] - vertices[vertex][i]),
                         to_hi = axis[i] * (region->hi[i] - vertices[vertex][i]);
            least += axis[i] > 0 ? to_lo : to_hi;
            most += axis[i] > 0 ? to_hi : to_lo;
        }
        all_below &= least > 0;
        all_above &= most < 0;
    }
    return all_below || all_above;
}

TBVHI_INLINE bool tbvhi_region_holds(const tbvhi_region *region, const double point[3]) {
    double gaps[3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++)
        gaps[axis] = point[axis] - tbvhi_mind(tbvhi_maxd(point[axis], region->lo[axis]), region->hi[axis]);
    return tbvhi_dot(gaps, gaps) <= region->radius * region->radius;
}

/* In a long list, most triangles have a corner in the region. The others are tested against a box on the thirteen
 * separating axes of Akenine-Moeller (2001). */
static bool tbvhi_triangle_touches(double vertices[3][3], const tbvhi_region *region) {
    double edges[3][3], axis[3], u, v;
    for (unsigned i = 0; i < 3; i++)
        if (tbvhi_region_holds(region, vertices[i])) return true;
    if (region->is_sphere)
        return tbvhi_nearest_on_triangle(vertices, region->lo, &u, &v) <= region->radius * region->radius;
    for (unsigned i = 0; i < 3; i++) tbvhi_subtract(vertices[(i + 1) % 3], vertices[i], edges[i]);
    for (unsigned i = 0; i < 3; i++) {
        const double side[3] = {i == 0 ? 1.0 : 0.0, i == 1 ? 1.0 : 0.0, i == 2 ? 1.0 : 0.0};
        if (tbvhi_separates(side, vertices, region)) return false;
        for (unsigned edge = 0; edge < 3; edge++) {
            tbvhi_cross(side, edges[edge], axis);
            if (tbvhi_separates(axis, vertices, region)) return false;
        }
    }
    tbvhi_cross(edges[0], edges[1], axis);
    return !tbvhi_separates(axis, vertices, region);
}

static bool tbvhi_box_touches(const tbvh_box *box, const tbvhi_region *region) {
    double gaps[3];
    for (unsigned axis = 0; axis < 3; axis++)
        gaps[axis] = fmax(fmax(box->lo[axis] - region->hi[axis], region->lo[axis] - box->hi[axis]), 0);
    return tbvhi_dot(gaps, gaps) <= region->radius * region->radius;
}

/* How far the cone's sphere at s is from the region, or below 0 if they overlap. */
static double tbvhi_sphere_gap(const tbvhi_cone *cone, double s, const tbvhi_region *region) {
    double center[3], gaps[3];
    const double radius = tbvhi_sphere_at(cone, s, center);
    for (unsigned axis = 0; axis < 3; axis++)
        gaps[axis] = center[axis] - tbvhi_clamp(center[axis], region->lo[axis], region->hi[axis]);
    return sqrt(tbvhi_dot(gaps, gaps)) - radius - region->radius;
}

/* Each step keeps two thirds of the range, so this many narrow it to less than a float can tell. */
#define TBVHI_GAP_STEPS 48u

/* The gap is convex in s, so a ternary search finds its least. The radii grow as the transform's longest direction
 * does. */
static bool tbvhi_cone_touches(tbvhi_cone cone, const float *transform, const tbvhi_region *region) {
    const double stretch = tbvhi_most_stretch(transform);
    tbvhi_apply(transform, cone.start, 1, cone.start);
    tbvhi_apply(transform, cone.along, 0, cone.along);
    cone.radius *= stretch;
    cone.growth *= stretch;
    const double steepest = sqrt(tbvhi_dot(cone.along, cone.along)) + fabs(cone.growth);
    double from = 0, to = 1;
    for (unsigned step = 0; step < TBVHI_GAP_STEPS; step++) {
        const double third = (to - from) / 3, first = tbvhi_sphere_gap(&cone, from + third, region),
                     second = tbvhi_sphere_gap(&cone, to - third, region);
        if (first <= 0 || second <= 0) return true;
        if (fmin(first, second) > steepest * third) return false;
        if (first < second)
            to -= third;
        else
            from += third;
    }
    return true;
}

#endif
