/* ---- Whether a triangle has any area, decided exactly and without doubles ---- */
#ifndef TBVHI_BUILD_AREA_CL
#define TBVHI_BUILD_AREA_CL

#include "../../format.h"
#include "../dialect/opencl.cl"
#include "task.cl"

/* A finite float is its mantissa times two to the power of its exponent, times a constant. */
TBVHI_INLINE int tbvhi_exponent(uint bits) {
    return max((int)((bits & TBVHI_EXPONENT_MASK) >> TBVHI_MANTISSA_BITS), 1);
}

TBVHI_INLINE long tbvhi_mantissa(uint bits) {
    const int size = (int)(bits & TBVHI_MAGNITUDE_MASK) - ((tbvhi_exponent(bits) - 1) << TBVHI_MANTISSA_BITS);
    return bits >> TBVHI_SIGN_SHIFT ? -size : size;
}

/* Whether three points in a plane lie on one line. Twice their area is a sum of six products, which are added as
 * integers from the lowest exponent up. A bit that is left below the next term can never cancel. */
TBVHI_INLINE bool tbvhi_is_collinear(uint3 x, uint3 y) {
    long sum = 0;
    for (int exponent = 0; exponent != INT_MAX;) {
        int next = INT_MAX;
#pragma unroll 1
        for (int corner = 0; corner < 3; corner++, x = x.yzx, y = y.yzx) {
            const int plus = tbvhi_exponent(x.x) + tbvhi_exponent(y.y),
                      minus = tbvhi_exponent(x.y) + tbvhi_exponent(y.x);
            if (plus == exponent) sum += tbvhi_mantissa(x.x) * tbvhi_mantissa(y.y);
            if (minus == exponent) sum -= tbvhi_mantissa(x.y) * tbvhi_mantissa(y.x);
            if (plus > exponent) next = min(next, plus);
            if (minus > exponent) next = min(next, minus);
        }
        const int shift = min(next - exponent, 62); /* the sum is far below 2^62 */
        if (sum & ((1L << shift) - 1)) return false;
        sum >>= shift;
        exponent = next;
    }
    return true;
}

/* Nearly every triangle has a normal that is clearly larger than its rounding error. A device that flushes denormal
 * numbers may lose a few FLT_MIN of each difference, which the other factor of a product magnifies. */
TBVHI_INLINE bool tbvhi_has_area(float3 v0, float3 v1, float3 v2) {
    const float3 a = v1 - v0, b = v2 - v0, plus = a * b.yzx, minus = b * a.yzx;
    const float3 sizes = fabs(a) + fabs(b), flushed = (1.0f + sizes + sizes.yzx) * (4 * FLT_MIN);
    if (any((fabs(plus) + fabs(minus)) * TBVHI_PAD + flushed < fabs(plus - minus))) return true;
    uint3 first = as_uint3(v0), second = as_uint3(v1), third = as_uint3(v2);
#pragma unroll 1
    for (int plane = 0; plane < 3; plane++, first = first.yzx, second = second.yzx, third = third.yzx)
        if (!tbvhi_is_collinear((uint3)(first.x, second.x, third.x), (uint3)(first.y, second.y, third.y))) return true;
    return false;
}

#endif
