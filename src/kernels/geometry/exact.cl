/* ---- Exact arithmetic, for decisions that rounding must not change ----
 *
 * A float is an integer times a power of two, and so is a product of three. Such products are added up in one integer
 * that is wide enough for them all (Kulisch's long accumulator). That needs no doubles, and it reads only the floats'
 * bits, so a device that flushes denormals gets the same result. */
#ifndef TBVHI_GEOMETRY_EXACT_CL
#define TBVHI_GEOMETRY_EXACT_CL

#include "../../format.h"
#include "../dialect/opencl.cl"

/* A digit is as wide as a float's significand. It is kept in a long, so the carries can wait until the end. */
#define TBVHI_DIGIT_BITS (TBVHI_MANTISSA_BITS + 1)
#define TBVHI_DIGIT_BASE (1L << TBVHI_DIGIT_BITS)

/* Every float is a multiple of 2^-149 and less than 2^128, so 36 products of three need 837 bits and a sign. */
#define TBVHI_LEAST_EXPONENT (-149)
#define TBVHI_DIGITS 35

/* The size of the float with these bits is its significand, shifted left by its shift, times 2^TBVHI_LEAST_EXPONENT. */
TBVHI_INLINE uint tbvhi_shift_of(uint bits) { return max((bits & TBVHI_EXPONENT_MASK) >> TBVHI_MANTISSA_BITS, 1u) - 1; }

TBVHI_INLINE long tbvhi_significand_of(uint bits) {
    return (bits & TBVHI_MAGNITUDE_MASK) - (tbvhi_shift_of(bits) << TBVHI_MANTISSA_BITS);
}

/* Adds the product of the three floats with these bits, or subtracts it. */
TBVHI_INLINE void tbvhi_add_product(long digits[TBVHI_DIGITS], uint a, uint b, uint c, bool subtract) {
    const uint shift = tbvhi_shift_of(a) + tbvhi_shift_of(b) + tbvhi_shift_of(c), first = shift / TBVHI_DIGIT_BITS;
    const long sign = ((a ^ b ^ c) > TBVHI_MAGNITUDE_MASK) != subtract ? -1 : 1;
    const long left = tbvhi_significand_of(a) * tbvhi_significand_of(b), right = tbvhi_significand_of(c)
                                                                                 << shift % TBVHI_DIGIT_BITS;
    const long left_low = sign * (left & (TBVHI_DIGIT_BASE - 1)), left_high = sign * (left >> TBVHI_DIGIT_BITS);
    const long right_low = right & (TBVHI_DIGIT_BASE - 1), right_high = right >> TBVHI_DIGIT_BITS;
    digits[first] += left_low * right_low;
    digits[first + 1] += left_low * right_high + left_high * right_low;
    digits[first + 2] += left_high * right_high;
}

/* The carries leave each digit within half the base of 0, so the highest that is not 0 outweighs all the others. */
TBVHI_INLINE float tbvhi_total(const long digits[TBVHI_DIGITS], int *exponent) {
    float total = 0.0f;
    int highest = 0;
    long carry = 0;
#pragma unroll 1
    for (int i = 0; i < TBVHI_DIGITS; i++) {
        const long sum = digits[i] + carry;
        carry = (sum + TBVHI_DIGIT_BASE / 2) >> TBVHI_DIGIT_BITS;
        const int digit = (int)(sum - carry * TBVHI_DIGIT_BASE);
        if (digit == 0) continue;
        total = (float)digit + (i == highest + 1 ? total / TBVHI_DIGIT_BASE : 0.0f);
        highest = i;
    }
    total = frexp(total, exponent);
    if (total != 0.0f) *exponent += highest * TBVHI_DIGIT_BITS + 3 * TBVHI_LEAST_EXPONENT;
    return total;
}

/* Adds the normal (b - a) x (c - a), dotted with to - from. */
TBVHI_INLINE void tbvhi_add_triple_product(long digits[TBVHI_DIGITS], float3 a, float3 b, float3 c, float3 from,
                                           float3 to) {
    /* The normal is a x b + b x c + c x a. The corners and the axes take turns, which keeps the code small. */
    uint3 first = as_uint3(a), second = as_uint3(b), third = as_uint3(c), start = as_uint3(from), end = as_uint3(to);
#pragma unroll 1
    for (int corner = 0; corner < 3; corner++) {
#pragma unroll 1
        for (int axis = 0; axis < 3; axis++) {
#pragma unroll 1
            for (int term = 0; term < 4; term++) {
                const bool swapped = term % 2 != 0, at_start = term >= 2;
                tbvhi_add_product(digits, swapped ? first.y : first.x, swapped ? second.x : second.y,
                                  at_start ? start.z : end.z, swapped != at_start);
            }
            first = first.yzx;
            second = second.yzx;
            start = start.yzx;
            end = end.yzx;
        }
        const uint3 done = first;
        first = second;
        second = third;
        third = done;
    }
}

/* That product is the result times 2^*exponent. For any finite floats the sign is exact, and the value is off by at
 * most three roundings. As with frexp, the result's size is from 1/2 up to 1, or both numbers are 0. This is slow, so
 * it is for what floats have left in doubt. */
static inline float tbvhi_exact_triple_product(float3 a, float3 b, float3 c, float3 from, float3 to, int *exponent) {
    long digits[TBVHI_DIGITS] = {0};
    tbvhi_add_triple_product(digits, a, b, c, from, to);
    return tbvhi_total(digits, exponent);
}

#endif
