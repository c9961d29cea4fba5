/* ---- Single floats and integers ---- */
#ifndef TBVHI_BASE_SCALAR_H
#define TBVHI_BASE_SCALAR_H

#include "../../format.h"
#include "platform.h"

/* The value rounded to a float, so that it is not fused with what follows. */
TBVHI_INLINE float tbvhi_rounded(float value) {
    TBVHI_OPAQUE(value);
    return value;
}

TBVHI_INLINE uint32_t tbvhi_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

TBVHI_INLINE float tbvhi_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* These look at the bits, so that they still work under -ffast-math. */
#define TBVHI_INFINITY_BITS TBVHI_EXPONENT_MASK
TBVHI_INLINE uint32_t tbvhi_sign_bit(float value) { return tbvhi_bits(value) >> TBVHI_SIGN_SHIFT; }
TBVHI_INLINE uint32_t tbvhi_magnitude_bits(float value) { return tbvhi_bits(value) & TBVHI_MAGNITUDE_MASK; }
TBVHI_INLINE bool tbvhi_is_finite(float value) { return tbvhi_magnitude_bits(value) < TBVHI_INFINITY_BITS; }
TBVHI_INLINE bool tbvhi_is_nan(float value) { return tbvhi_magnitude_bits(value) > TBVHI_INFINITY_BITS; }

TBVHI_INLINE bool tbvhi_all_finite(const float *values, unsigned count) {
    bool finite = true;
    for (unsigned i = 0; i < count; i++) finite &= tbvhi_is_finite(values[i]);
    return finite;
}

/* With a NaN, the result is b. */
TBVHI_INLINE float tbvhi_minf(float a, float b) { return a < b ? a : b; }
TBVHI_INLINE float tbvhi_maxf(float a, float b) { return a > b ? a : b; }
TBVHI_INLINE double tbvhi_mind(double a, double b) { return a < b ? a : b; }
TBVHI_INLINE double tbvhi_maxd(double a, double b) { return a > b ? a : b; }
TBVHI_INLINE uint32_t tbvhi_minu(uint32_t a, uint32_t b) { return a < b ? a : b; }
TBVHI_INLINE uint32_t tbvhi_maxu(uint32_t a, uint32_t b) { return a > b ? a : b; }
TBVHI_INLINE uint32_t tbvhi_div_up(uint32_t a, uint32_t b) { return (a + b - 1) / b; }

/* A NaN becomes `lo`. */
TBVHI_INLINE double tbvhi_clamp(double value, double lo, double hi) {
    return value > lo ? (value < hi ? value : hi) : lo;
}

/* The nearest finite float. */
TBVHI_INLINE float tbvhi_saturate(double value) {
    return value > FLT_MAX ? FLT_MAX : value < -FLT_MAX ? -FLT_MAX : (float)value;
}

/* 2^64 over the golden ratio. Multiplying by it spreads the bits of a number, for a hash. */
#define TBVHI_GOLDEN_RATIO 0x9e3779b97f4a7c15u

#define TBVHI_STIR_ROTATION 31

/* One step of a hash. The checksum of saved files depends on it. */
TBVHI_INLINE uint64_t tbvhi_stir(uint64_t state, uint64_t value) {
    state = (state ^ value) * TBVHI_GOLDEN_RATIO;
    return state << TBVHI_STIR_ROTATION | state >> (64 - TBVHI_STIR_ROTATION);
}

#define TBVHI_COUNT(array) (sizeof(array) / sizeof *(array))

#endif
