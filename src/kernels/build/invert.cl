/* ---- Inverting an instance's transform, as src/bvh/scene/invert.h does, but without doubles ---- */
#ifndef TBVHI_BUILD_INVERT_CL
#define TBVHI_BUILD_INVERT_CL

#include "../../format.h"
#include "../../building.h"
#include "../dialect/opencl.cl"
#include "../core/vectors.cl"
#include "../core/wide.cl"
#include "task.cl"

TBVHI_INLINE tbvhi_wide tbvhi_wide_cross(float3 a, float3 b) {
    return tbvhi_wide_subtract(tbvhi_wide_scale(tbvhi_widen(a.yzx), b.zxy),
                               tbvhi_wide_scale(tbvhi_widen(a.zxy), b.yzx));
}

/* The sum of the three components, in each of them. */
TBVHI_INLINE tbvhi_wide tbvhi_wide_total(tbvhi_wide a) {
    return tbvhi_wide_add(
        tbvhi_wide_add(tbvhi_make_wide(a.high.xxx, a.low.xxx), tbvhi_make_wide(a.high.yyy, a.low.yyy)),
        tbvhi_make_wide(a.high.zzz, a.low.zzz));
}

/* A second step divides the remainder, so the quotient is off by hardly more than its rounding. */
TBVHI_INLINE float3 tbvhi_wide_divide(tbvhi_wide a, tbvhi_wide b) {
    const float per_b = 1.0f / (b.high.x + b.low.x);
    const float3 quotient = (a.high + a.low) * per_b;
    const tbvhi_wide remainder = tbvhi_wide_subtract(a, tbvhi_wide_scale(b, quotient));
    return fma(remainder.high + remainder.low, (float3)(per_b), quotient);
}

/* Gives the rows of the inverse, and returns the condition number, which is infinite if there is no inverse. Each
 * column is first scaled by a power of two, so that the determinant stays in range. */
TBVHI_INLINE float tbvhi_invert(const float4 *rows, float3 *inverse) {
    float3 columns[3] = {(float3)(rows[0].x, rows[1].x, rows[2].x), (float3)(rows[0].y, rows[1].y, rows[2].y),
                         (float3)(rows[0].z, rows[1].z, rows[2].z)};
    float scales[3];
    bool finite = true;
#pragma unroll
    for (int i = 0; i < 3; i++) {
        scales[i] = tbvhi_normalizer(tbvhi_largest(fabs(columns[i])));
        columns[i] *= scales[i];
    }
    const tbvhi_wide determinant =
        tbvhi_wide_total(tbvhi_wide_scale(tbvhi_wide_cross(columns[1], columns[2]), columns[0]));
    float3 errors = 0.0f;
#pragma unroll
    for (int i = 0; i < 3; i++) {
        const float3 row = tbvhi_wide_divide(tbvhi_wide_cross(columns[(i + 1) % 3], columns[(i + 2) % 3]), determinant);
        errors += fabs(columns[i]) * tbvhi_sum_of_sizes(row);
        inverse[i] = row * scales[i];
        finite &= all(isfinite(rows[i])) && all(isfinite(inverse[i]));
    }
    return finite ? tbvhi_largest(errors) : INFINITY;
}

/* A lower bound on the factor by which the transform changes a length. The inverse stretches one by at most the root of
 * the largest row sum of its Gram matrix. */
TBVHI_INLINE float tbvhi_min_scale(const float3 *inverse) {
    const float scale =
        tbvhi_normalizer(tbvhi_largest(fmax(fmax(fabs(inverse[0]), fabs(inverse[1])), fabs(inverse[2]))));
    const float3 x = inverse[0] * scale, y = inverse[1] * scale, z = inverse[2] * scale;
    const float3 squares = (float3)(tbvhi_dot(x, x), tbvhi_dot(y, y), tbvhi_dot(z, z));
    const float3 products = fabs((float3)(tbvhi_dot(x, y), tbvhi_dot(y, z), tbvhi_dot(z, x)));
    return TBVHI_MIN_SCALE_MARGIN * scale * rsqrt(tbvhi_largest(squares + products + products.zxy));
}

#endif
