/* ---- The solid of a curve's segment: a cone with a sphere at each end ----
 *
 * It is the union of the spheres that lie between those two. The one at s has its centre at start + s * along, and the
 * radius radius + s * growth. */
#ifndef TBVHI_BASE_CONE_H
#define TBVHI_BASE_CONE_H

#include "../api.h"
#include "platform.h"
#include "scalar.h"
#include "simd4.h"
#include "vector3.h"

typedef struct tbvhi_cone {
    double start[3], along[3];
    double radius, growth;
} tbvhi_cone;

/* Each end is x, y, z and a radius. */
TBVHI_INLINE tbvhi_cone tbvhi_cone_between(tbvhi_f4 first, tbvhi_f4 second) {
    float a[4], b[4];
    tbvhi_f4_store(a, first);
    tbvhi_f4_store(b, second);
    const tbvhi_cone cone = {
        {a[0], a[1], a[2]}, {(double)b[0] - a[0], (double)b[1] - a[1], (double)b[2] - a[2]}, a[3], (double)b[3] - a[3]};
    return cone;
}

/* Gives the centre of the sphere at s, and returns its radius. */
TBVHI_INLINE double tbvhi_sphere_at(const tbvhi_cone *cone, double s, double center[3]) {
    for (unsigned axis = 0; axis < 3; axis++) center[axis] = cone->start[axis] + s * cone->along[axis];
    return cone->radius + s * cone->growth;
}

/* The s of the sphere whose surface is nearest to a point outside, or that holds a point inside most deeply. */
static double tbvhi_nearest_sphere(const tbvhi_cone *cone, const double point[3]) {
    const double length2 = tbvhi_dot(cone->along, cone->along), slant2 = length2 - cone->growth * cone->growth;
    if (!(slant2 > 0)) return cone->growth > 0 ? 1 : 0; /* One end holds the other. */
    double apart[3], across[3];
    tbvhi_subtract(point, cone->start, apart);
    tbvhi_cross(apart, cone->along, across);
    const double lean = cone->growth * sqrt(tbvhi_dot(across, across) / slant2);
    return tbvhi_clamp((tbvhi_dot(apart, cone->along) + lean) / length2, 0, 1);
}

/* Whether a point lies more than `depth` below the surface. */
TBVHI_INLINE bool tbvhi_cone_holds(const tbvhi_cone *cone, const double point[3], double depth) {
    double center[3], apart[3];
    const double reach = tbvhi_sphere_at(cone, tbvhi_nearest_sphere(cone, point), center) - depth;
    tbvhi_subtract(point, center, apart);
    return reach > 0 && tbvhi_dot(apart, apart) < reach * reach;
}

/* A hit's u and v name a point of the surface. They measure angles as the way round a square that stands on its corner,
 * which a shader can undo to the last bits, as it cannot a sine. docs/formats.md has the formulas. */
typedef struct tbvhi_cone_frame {
    double axis[3], first[3], second[3];
    double rim; /* the latitude at which the cone meets its spheres */
} tbvhi_cone_frame;

/* A latitude runs from -1 at the start's pole to 1 at the end's. The arguments are the parts of a direction. */
TBVHI_INLINE double tbvhi_latitude(double along, double across) { return along / (fabs(along) + across + DBL_MIN); }

/* The two directions across the axis are those of Duff et al., "Building an orthonormal basis, revisited", 2017. */
TBVHI_INLINE void tbvhi_complete_basis(const double axis[3], double first[3], double second[3]) {
    const double sign = axis[2] < 0 ? -1 : 1, factor = -1 / (sign + axis[2]), mixed = axis[0] * axis[1] * factor;
    first[0] = 1 + sign * axis[0] * axis[0] * factor;
    first[1] = sign * mixed;
    first[2] = -sign * axis[0];
    second[0] = mixed;
    second[1] = sign + axis[1] * axis[1] * factor;
    second[2] = -axis[1];
}

TBVHI_INLINE tbvhi_cone_frame tbvhi_frame_of(const tbvhi_cone *cone) {
    tbvhi_cone_frame frame = {{0, 0, 1}, {0, 0, 0}, {0, 0, 0}, cone->growth > 0 ? -1.0 : 1.0};
    const double length2 = tbvhi_dot(cone->along, cone->along), slant2 = length2 - cone->growth * cone->growth;
    if (length2 > 0) tbvhi_scale(cone->along, 1 / sqrt(length2), frame.axis);
    if (slant2 > 0) frame.rim = tbvhi_latitude(-cone->growth, sqrt(slant2));
    tbvhi_complete_basis(frame.axis, frame.first, frame.second);
    return frame;
}

/* The u and v of the point that lies in the direction `outward` from the centre of the sphere at s. */
TBVHI_INLINE void tbvhi_name_point(const tbvhi_cone *cone, double s, const double outward[3], tbvh_hit *hit) {
    const tbvhi_cone_frame frame = tbvhi_frame_of(cone);
    const double x = tbvhi_dot(outward, frame.first), y = tbvhi_dot(outward, frame.second), size = fabs(x) + fabs(y);
    const double turn = size > 0 ? x / size : 1;
    hit->v = (float)((y >= 0 ? 1 - turn : 3 + turn) / 4);
    if (s <= 0 || s >= 1) {
        const double past_rim = tbvhi_latitude(tbvhi_dot(outward, frame.axis), sqrt(x * x + y * y)) - frame.rim;
        s += s <= 0 ? tbvhi_clamp(past_rim, -2, 0) : tbvhi_clamp(past_rim, 0, 2);
    }
    hit->u = (float)s;
}

/* The reverse: gives the normal, of length 1, and returns s. */
static double tbvhi_named_point(const tbvhi_cone *cone, const tbvh_hit *hit, double normal[3]) {
    const tbvhi_cone_frame frame = tbvhi_frame_of(cone);
    const double s = tbvhi_clamp(hit->u, 0, 1), latitude = tbvhi_clamp(frame.rim + (hit->u - s), -1, 1);
    const double v = tbvhi_clamp(hit->v, 0, 1), x = fabs(4 * v - 2) - 1, y = v <= 0.5 ? 1 - fabs(x) : fabs(x) - 1;
    const double across = (1 - fabs(latitude)) / sqrt(x * x + y * y);
    for (unsigned i = 0; i < 3; i++)
        normal[i] = latitude * frame.axis[i] + across * (x * frame.first[i] + y * frame.second[i]);
    tbvhi_normalize(normal);
    return s;
}

#endif
