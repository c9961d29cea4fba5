/* ---- Vectors of three doubles ---- */
#ifndef TBVHI_BASE_VECTOR3_H
#define TBVHI_BASE_VECTOR3_H

#include "platform.h"

TBVHI_INLINE double tbvhi_dot(const double a[3], const double b[3]) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

TBVHI_INLINE void tbvhi_cross(const double a[3], const double b[3], double out[3]) {
    out[0] = a[1] * b[2] - a[2] * b[1];
    out[1] = a[2] * b[0] - a[0] * b[2];
    out[2] = a[0] * b[1] - a[1] * b[0];
}

TBVHI_INLINE void tbvhi_subtract(const double a[3], const double b[3], double out[3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) out[axis] = a[axis] - b[axis];
}

TBVHI_INLINE void tbvhi_scale(const double a[3], double factor, double out[3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) out[axis] = a[axis] * factor;
}

/* a + factor b. `out` may be either. */
TBVHI_INLINE void tbvhi_add_scaled(const double a[3], const double b[3], double factor, double out[3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) out[axis] = a[axis] + factor * b[axis];
}

TBVHI_INLINE void tbvhi_normalize(double vector[3]) {
    const double length = sqrt(tbvhi_dot(vector, vector));
    if (length > 0) tbvhi_scale(vector, 1 / length, vector);
}

#endif
