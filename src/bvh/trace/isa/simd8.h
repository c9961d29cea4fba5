/* ---- Eight lanes: small helpers over AVX2 ---- */
#ifndef TBVHI_TRACE_ISA_SIMD8_H
#define TBVHI_TRACE_ISA_SIMD8_H

#include "../../../format.h"
#include "../../base/platform.h"
#include "../../base/scalar.h"

#ifdef TBVHI_AVX
#define TBVHI_AVX2 TBVHI_TARGET("avx2,fma,bmi,bmi2,popcnt")
#define TBVHI_AVX512 TBVHI_TARGET("avx2,fma,bmi,bmi2,popcnt,avx512f,avx512vl,avx512dq")

TBVHI_AVX2 TBVHI_INLINE __m256i tbvhi_avx2_load(const uint32_t *from) {
    return _mm256_loadu_si256((const __m256i *)(const void *)from);
}
/* Four 64-bit numbers or pointers. */
TBVHI_AVX2 TBVHI_INLINE __m256i tbvhi_avx2_load_wide(const void *from) {
    return _mm256_loadu_si256((const __m256i *)from);
}
TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_store(uint32_t *to, __m256i value) {
    _mm256_storeu_si256((__m256i *)(void *)to, value);
}

/* One lane of vectors that lie in memory. `word` is a float or an integer. */
TBVHI_INLINE float tbvhi_read_lane(const __m256 *vectors, size_t lane) {
    float value;
    memcpy(&value, (const char *)vectors + lane * sizeof value, sizeof value);
    return value;
}

TBVHI_INLINE void tbvhi_write_lane(void *vectors, size_t lane, const void *word) {
    memcpy((char *)vectors + lane * sizeof(uint32_t), word, sizeof(uint32_t));
}

/* The top bit of each lane. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_signs(__m256i value) {
    return (unsigned)_mm256_movemask_ps(_mm256_castsi256_ps(value));
}

/* As tbvhi_rounded. */
TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_rounded(__m256 value) {
    TBVHI_OPAQUE(value);
    return value;
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_div(__m256 a, __m256 b) {
#ifdef TBVHI_ESTIMATES_DIVISION
    __asm__("vdivps {%1, %0, %0|%0, %0, %1}" : "+x"(a) : "x"(b));
    return a;
#else
    return _mm256_div_ps(a, b);
#endif
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_abs(__m256 values) {
    return _mm256_and_ps(values, _mm256_castsi256_ps(_mm256_set1_epi32((int)TBVHI_MAGNITUDE_MASK)));
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_negate(__m256 values) {
    return _mm256_xor_ps(values, _mm256_castsi256_ps(_mm256_set1_epi32(INT32_MIN)));
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_dot(const __m256 a[3], const __m256 b[3]) {
    return _mm256_fmadd_ps(a[2], b[2], _mm256_fmadd_ps(a[1], b[1], _mm256_mul_ps(a[0], b[0])));
}

/* The four lanes, in both halves. */
TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_twice(const __m128 *four) { return _mm256_broadcast_ps(four); }

/* A bit for each lane in which a < b, and neither is a NaN. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_less(__m256 a, __m256 b) {
    return (unsigned)_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LT_OQ));
}

/* A bit for each lane in which two comparisons both held. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_both(__m256 a, __m256 b) {
    return (unsigned)_mm256_movemask_ps(_mm256_and_ps(a, b));
}

TBVHI_AVX2 TBVHI_INLINE __m256i tbvhi_avx2_lane_indices(void) { return _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7); }

TBVHI_AVX2 TBVHI_INLINE float tbvhi_avx2_highest(__m256 values) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_max_ss(half, _mm_movehdup_ps(half)));
}

TBVHI_AVX2 TBVHI_INLINE float tbvhi_avx2_lowest(__m256 values) {
    return -tbvhi_avx2_highest(_mm256_sub_ps(_mm256_setzero_ps(), values));
}

/* All ones where a value is neither zero, denormal, infinite nor a NaN. The sum wraps round for the last two. */
TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_is_normal(__m256 values) {
    const int least = (int)tbvhi_bits(FLT_MIN);
    const __m256i raised = _mm256_add_epi32(_mm256_castps_si256(tbvhi_avx2_abs(values)), _mm256_set1_epi32(least));
    return _mm256_castsi256_ps(_mm256_cmpgt_epi32(raised, _mm256_set1_epi32(2 * least - 1)));
}

/* All ones where the magnitude is above the float with these bits, or is a NaN. */
TBVHI_AVX2 TBVHI_INLINE __m256i tbvhi_avx2_exceeds(__m256 values, __m256i bits) {
    return _mm256_cmpgt_epi32(_mm256_castps_si256(tbvhi_avx2_abs(values)), bits);
}

#endif

#endif
