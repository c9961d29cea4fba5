/* ---- A safe origin for secondary rays ---- */
#ifndef TBVHI_QUERY_SAFE_ORIGIN_H
#define TBVHI_QUERY_SAFE_ORIGIN_H

#include "../api.h"
#include "../../format.h"
#include "../../traps.h"
#include "../base/vector3.h"
#include "../base/transform.h"

/* The origin must clear the triangle as the next ray's test will see it. That test moves each vertex, on each axis, by
 * a few roundings of its distance from the origin, and its shear adds a few roundings of the triangle's longest side.
 * The origin itself is rounded, and an instance rounds it again in its own space. `error` sums the sizes that are
 * rounded on each axis, and the offset is TBVHI_PAD times their share along the normal. */
static void tbvhi_safe_origin(const float v0[3], const float v1[3], const float v2[3], const float *transform,
                              const tbvh_hit *hit, const float dir[3], float origin[3]) {
    const double towards[3] = {dir[0], dir[1], dir[2]};
    double corners[3][3], first[3], second[3], normal[3], point[3], error[3];
    tbvhi_to_world(transform, v0, corners[0]);
    tbvhi_to_world(transform, v1, corners[1]);
    tbvhi_to_world(transform, v2, corners[2]);
    tbvhi_subtract(corners[1], corners[0], first);
    tbvhi_subtract(corners[2], corners[0], second);
    tbvhi_cross(first, second, normal);

    double size = 0;
    for (unsigned axis = 0; axis < 3; axis++)
        size = fmax(size, fmax(fabs((double)v1[axis] - v0[axis]), fabs((double)v2[axis] - v0[axis])));
    for (unsigned axis = 0; axis < 3; axis++) {
        point[axis] = corners[0][axis] + hit->u * first[axis] + hit->v * second[axis];
        error[axis] = fabs(point[axis]) / 2 + size;
    }
    if (transform) {
        double reach = 0; /* of the point in the object */
        for (unsigned i = 0; i < 3; i++) reach = fmax(reach, fabsf(v0[i]) + size);
        for (size_t axis = 0; axis < 3; axis++) {
            const float *row = transform + 4 * axis;
            error[axis] = fabs(point[axis]) / 2 + fabs(point[axis] - row[3]) +
                          ((double)fabsf(row[0]) + fabsf(row[1]) + fabsf(row[2])) * (size + reach / 2);
        }
    }

    const double squared = tbvhi_dot(normal, normal);
    const double along =
        TBVHI_PAD * (fabs(normal[0]) * error[0] + fabs(normal[1]) * error[1] + fabs(normal[2]) * error[2]);
    const double step = squared > 0 ? (tbvhi_dot(normal, towards) < 0 ? -along : along) / squared : 0;
    for (unsigned axis = 0; axis < 3; axis++) origin[axis] = (float)(point[axis] + step * normal[axis]);
}

TBVH_API void tbvh_safe_origin(const float v0[3], const float v1[3], const float v2[3], const float *transform,
                               const tbvh_hit *hit, const float dir[3], float origin[3]) {
    TBVHI_WITHOUT_TRAPS(tbvhi_safe_origin(v0, v1, v2, transform, hit, dir, origin));
}

#endif
