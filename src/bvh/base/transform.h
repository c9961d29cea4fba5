/* ---- Points and boxes under a transform, which is three rows of four as in tbvh_instance ---- */
#ifndef TBVHI_BASE_TRANSFORM_H
#define TBVHI_BASE_TRANSFORM_H

#include "../api.h"
#include "../../format.h"
#include "platform.h"
#include "scalar.h"

/* `transform` may be NULL, for the identity. */
TBVHI_INLINE void tbvhi_to_world(const float *transform, const float point[3], double out[3]) {
    TBVHI_UNROLL
    for (size_t axis = 0; axis < 3; axis++) {
        out[axis] = point[axis];
        if (!transform) continue;
        const float *row = transform + 4 * axis;
        out[axis] = (double)row[0] * point[0] + (double)row[1] * point[1] + (double)row[2] * point[2] + row[3];
    }
}

/* The same for doubles: a point if `w` is 1, and a direction if it is 0. `out` may be `in`. */
static void tbvhi_apply(const float *transform, const double in[3], double w, double out[3]) {
    const double x = in[0], y = in[1], z = in[2];
    for (size_t axis = 0; axis < 3; axis++) {
        const float *row = transform ? transform + 4 * axis : NULL;
        out[axis] = row ? row[0] * x + row[1] * y + row[2] * z + row[3] * w : in[axis];
    }
}

/* No length grows by more than this factor (Gershgorin). It is exact for a rotation with an even scale. */
static double tbvhi_most_stretch(const float *transform) {
    double squared = transform ? 0 : 1;
    for (size_t row = 0; row < 3 && transform; row++) {
        double products[3] = {transform[4 * row], transform[4 * row + 1], transform[4 * row + 2]};
        tbvhi_apply(transform, products, 0, products);
        squared = fmax(squared, fabs(products[0]) + fabs(products[1]) + fabs(products[2]));
    }
    return sqrt(squared);
}

/* The box in the world around a box in the object. It is widened all round by `slack` times its coordinates
 * before the translation. A ray has that taken off first, so it adds only the rounding of the box itself. */
static tbvh_box tbvhi_world_box(const tbvh_box *box, const float transform[12], double slack) {
    if (box->lo[0] > box->hi[0]) return *box;
    tbvh_box world;
    for (size_t axis = 0; axis < 3; axis++) {
        const float *row = transform + 4 * axis;
        double center = 0, radius = 0;
        for (unsigned i = 0; i < 3; i++) {
            center += row[i] * 0.5 * ((double)box->lo[i] + box->hi[i]);
            radius += fabsf(row[i]) * 0.5 * ((double)box->hi[i] - box->lo[i]);
        }
        radius += slack * (fabs(center) + radius);
        center += row[3];
        if (slack > 0) radius += TBVHI_ROUNDING * fabs(center);
        world.lo[axis] = tbvhi_saturate(center - radius);
        world.hi[axis] = tbvhi_saturate(center + radius);
    }
    return world;
}

/* The transform that applies `inner` and then `outer`. `out` may be either. */
static void tbvhi_compose(const float outer[12], const float inner[12], float out[12]) {
    float product[12];
    for (size_t i = 0; i < 12; i++) {
        const float *row = outer + i / 4 * 4, *column = inner + i % 4;
        product[i] = tbvhi_saturate((double)row[0] * column[0] + (double)row[1] * column[4] +
                                    (double)row[2] * column[8] + (i % 4 == 3 ? row[3] : 0.0f));
    }
    memcpy(out, product, sizeof product);
}

#endif
