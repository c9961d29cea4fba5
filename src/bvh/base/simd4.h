/* ---- Four floats: SSE2, NEON or plain C, chosen at compile time ----
 *
 * min and max return one of their operands; given a NaN, which one differs between processors. A comparison returns one
 * bit for each lane, with x lowest. Conversions take values that fit an int32_t. A function named like xyz0 or yzxw
 * returns those lanes. tbvhi_f4_if_less(a, b, x, y) is x in the lanes where a < b, and y in the others. */
#ifndef TBVHI_BASE_SIMD4_H
#define TBVHI_BASE_SIMD4_H

#include "../../format.h"
#include "platform.h"
#include "scalar.h"

/* What a comparison returns when it holds in the first three lanes, and in all four. */
#define TBVHI_LANES_XYZ 0x7u
#define TBVHI_LANES_XYZW 0xfu

#if defined(TBVHI_SSE2)

typedef __m128 tbvhi_f4;
TBVHI_INLINE tbvhi_f4 tbvhi_f4_set(float x, float y, float z, float w) { return _mm_setr_ps(x, y, z, w); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_add(tbvhi_f4 a, tbvhi_f4 b) { return _mm_add_ps(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_sub(tbvhi_f4 a, tbvhi_f4 b) { return _mm_sub_ps(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_mul(tbvhi_f4 a, tbvhi_f4 b) { return _mm_mul_ps(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_div(tbvhi_f4 a, tbvhi_f4 b) {
#ifdef TBVHI_ESTIMATES_DIVISION
    /* The operands are hidden too, or clang joins the four divisions into one again, and estimates that. */
    float quotients[4];
    TBVHI_UNROLL
    for (int i = 0; i < 4; i++) quotients[i] = tbvhi_rounded(tbvhi_rounded(a[i]) / tbvhi_rounded(b[i]));
    return _mm_setr_ps(quotients[0], quotients[1], quotients[2], quotients[3]);
#else
    return _mm_div_ps(a, b);
#endif
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_min(tbvhi_f4 a, tbvhi_f4 b) { return _mm_min_ps(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_max(tbvhi_f4 a, tbvhi_f4 b) { return _mm_max_ps(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_abs(tbvhi_f4 a) {
    return _mm_and_ps(a, _mm_castsi128_ps(_mm_set1_epi32((int)TBVHI_MAGNITUDE_MASK)));
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_xyz0(tbvhi_f4 a) {
    return _mm_and_ps(a, _mm_castsi128_ps(_mm_set_epi32(0, -1, -1, -1)));
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_yzxw(tbvhi_f4 a) { return _mm_shuffle_ps(a, a, _MM_SHUFFLE(3, 0, 2, 1)); }
TBVHI_INLINE unsigned tbvhi_f4_less(tbvhi_f4 a, tbvhi_f4 b) { return (unsigned)_mm_movemask_ps(_mm_cmplt_ps(a, b)); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_if_less(tbvhi_f4 a, tbvhi_f4 b, tbvhi_f4 x, tbvhi_f4 y) {
    const __m128 less = _mm_cmplt_ps(a, b);
    return _mm_or_ps(_mm_and_ps(less, x), _mm_andnot_ps(less, y));
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_sqrt(tbvhi_f4 a) { return _mm_sqrt_ps(a); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_load3(const float *p) {
    return _mm_movelh_ps(_mm_castsi128_ps(_mm_loadl_epi64((const __m128i *)(const void *)p)), _mm_load_ss(p + 2));
}
TBVHI_INLINE void tbvhi_f4_truncate(tbvhi_f4 a, uint32_t out[4]) {
    const __m128i integers = _mm_cvttps_epi32(a);
    memcpy(out, &integers, sizeof integers);
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_from_integers(const uint32_t in[4]) {
    return _mm_cvtepi32_ps(_mm_loadu_si128((const __m128i *)(const void *)in));
}
TBVHI_INLINE void tbvhi_add_integers(uint32_t sums[4], const uint32_t terms[4]) {
    const __m128i result = _mm_add_epi32(_mm_loadu_si128((const __m128i *)(const void *)sums),
                                         _mm_loadu_si128((const __m128i *)(const void *)terms));
    memcpy(sums, &result, sizeof result);
}
TBVHI_INLINE void tbvhi_f4_transpose(tbvhi_f4 rows[4]) { _MM_TRANSPOSE4_PS(rows[0], rows[1], rows[2], rows[3]); }

#elif defined(TBVHI_NEON)

typedef float32x4_t tbvhi_f4;
TBVHI_INLINE tbvhi_f4 tbvhi_f4_set(float x, float y, float z, float w) {
    return vsetq_lane_f32(w, vsetq_lane_f32(z, vsetq_lane_f32(y, vdupq_n_f32(x), 1), 2), 3);
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_add(tbvhi_f4 a, tbvhi_f4 b) { return vaddq_f32(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_sub(tbvhi_f4 a, tbvhi_f4 b) { return vsubq_f32(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_mul(tbvhi_f4 a, tbvhi_f4 b) { return vmulq_f32(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_div(tbvhi_f4 a, tbvhi_f4 b) { return vdivq_f32(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_min(tbvhi_f4 a, tbvhi_f4 b) { return vminnmq_f32(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_max(tbvhi_f4 a, tbvhi_f4 b) { return vmaxnmq_f32(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_abs(tbvhi_f4 a) { return vabsq_f32(a); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_xyz0(tbvhi_f4 a) { return vsetq_lane_f32(0.0f, a, 3); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_yzxw(tbvhi_f4 a) {
    return vcopyq_laneq_f32(vcopyq_laneq_f32(vextq_f32(a, a, 1), 2, a, 0), 3, a, 3);
}
TBVHI_INLINE unsigned tbvhi_f4_less(tbvhi_f4 a, tbvhi_f4 b) {
    static const uint32_t lane_bits[4] = {1, 2, 4, 8};
    return vaddvq_u32(vandq_u32(vcltq_f32(a, b), vld1q_u32(lane_bits)));
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_if_less(tbvhi_f4 a, tbvhi_f4 b, tbvhi_f4 x, tbvhi_f4 y) {
    return vbslq_f32(vcltq_f32(a, b), x, y);
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_sqrt(tbvhi_f4 a) { return vsqrtq_f32(a); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_load3(const float *p) {
    return vcombine_f32(vld1_f32(p), vld1_lane_f32(p + 2, vdup_n_f32(0.0f), 0));
}
TBVHI_INLINE void tbvhi_f4_truncate(tbvhi_f4 a, uint32_t out[4]) {
    vst1q_u32(out, vreinterpretq_u32_s32(vcvtq_s32_f32(a)));
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_from_integers(const uint32_t in[4]) { return vcvtq_f32_u32(vld1q_u32(in)); }
TBVHI_INLINE void tbvhi_add_integers(uint32_t sums[4], const uint32_t terms[4]) {
    vst1q_u32(sums, vaddq_u32(vld1q_u32(sums), vld1q_u32(terms)));
}
TBVHI_INLINE void tbvhi_f4_transpose(tbvhi_f4 rows[4]) {
    const float32x4x2_t even = vzipq_f32(rows[0], rows[2]), odd = vzipq_f32(rows[1], rows[3]);
    rows[0] = vzip1q_f32(even.val[0], odd.val[0]);
    rows[1] = vzip2q_f32(even.val[0], odd.val[0]);
    rows[2] = vzip1q_f32(even.val[1], odd.val[1]);
    rows[3] = vzip2q_f32(even.val[1], odd.val[1]);
}

#else

typedef struct tbvhi_f4 {
    float lane[4];
} tbvhi_f4;
TBVHI_INLINE tbvhi_f4 tbvhi_f4_set(float x, float y, float z, float w) {
    const tbvhi_f4 result = {{x, y, z, w}};
    return result;
}
#define TBVHI_LANEWISE(name, expression)                                                                               \
    static inline tbvhi_f4 name(tbvhi_f4 a, tbvhi_f4 b) {                                                              \
        for (unsigned i = 0; i < 4; i++) a.lane[i] = (expression);                                                     \
        return a;                                                                                                      \
    }
TBVHI_LANEWISE(tbvhi_f4_add, a.lane[i] + b.lane[i])
TBVHI_LANEWISE(tbvhi_f4_sub, a.lane[i] - b.lane[i])
TBVHI_LANEWISE(tbvhi_f4_mul, a.lane[i] * b.lane[i])
TBVHI_LANEWISE(tbvhi_f4_div, a.lane[i] / b.lane[i])
TBVHI_LANEWISE(tbvhi_f4_min, tbvhi_minf(a.lane[i], b.lane[i]))
TBVHI_LANEWISE(tbvhi_f4_max, tbvhi_maxf(a.lane[i], b.lane[i]))
TBVHI_INLINE tbvhi_f4 tbvhi_f4_abs(tbvhi_f4 a) {
    return tbvhi_f4_set(fabsf(a.lane[0]), fabsf(a.lane[1]), fabsf(a.lane[2]), fabsf(a.lane[3]));
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_xyz0(tbvhi_f4 a) { return tbvhi_f4_set(a.lane[0], a.lane[1], a.lane[2], 0.0f); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_yzxw(tbvhi_f4 a) { return tbvhi_f4_set(a.lane[1], a.lane[2], a.lane[0], a.lane[3]); }
TBVHI_INLINE unsigned tbvhi_f4_less(tbvhi_f4 a, tbvhi_f4 b) {
    unsigned bits = 0;
    for (unsigned i = 0; i < 4; i++) bits |= (a.lane[i] < b.lane[i] ? 1u : 0u) << i;
    return bits;
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_if_less(tbvhi_f4 a, tbvhi_f4 b, tbvhi_f4 x, tbvhi_f4 y) {
    for (unsigned i = 0; i < 4; i++) x.lane[i] = a.lane[i] < b.lane[i] ? x.lane[i] : y.lane[i];
    return x;
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_sqrt(tbvhi_f4 a) {
    return tbvhi_f4_set(sqrtf(a.lane[0]), sqrtf(a.lane[1]), sqrtf(a.lane[2]), sqrtf(a.lane[3]));
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_load3(const float *p) { return tbvhi_f4_set(p[0], p[1], p[2], 0.0f); }
TBVHI_INLINE void tbvhi_f4_truncate(tbvhi_f4 a, uint32_t out[4]) {
    for (unsigned i = 0; i < 4; i++) out[i] = (uint32_t)(int32_t)a.lane[i];
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_from_integers(const uint32_t in[4]) {
    return tbvhi_f4_set((float)in[0], (float)in[1], (float)in[2], (float)in[3]);
}
TBVHI_INLINE void tbvhi_add_integers(uint32_t sums[4], const uint32_t terms[4]) {
    for (unsigned i = 0; i < 4; i++) sums[i] += terms[i];
}
TBVHI_INLINE void tbvhi_f4_transpose(tbvhi_f4 rows[4]) {
    const tbvhi_f4 a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    for (unsigned i = 0; i < 4; i++) rows[i] = tbvhi_f4_set(a.lane[i], b.lane[i], c.lane[i], d.lane[i]);
}

#endif

TBVHI_INLINE tbvhi_f4 tbvhi_f4_splat(float value) { return tbvhi_f4_set(value, value, value, value); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_scale(tbvhi_f4 a, float factor) { return tbvhi_f4_mul(a, tbvhi_f4_splat(factor)); }

/* a b + c, and the dot products of four pairs of vectors that are given by axis. */
TBVHI_INLINE tbvhi_f4 tbvhi_f4_mad(tbvhi_f4 a, tbvhi_f4 b, tbvhi_f4 c) { return tbvhi_f4_add(tbvhi_f4_mul(a, b), c); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_dot(const tbvhi_f4 a[3], const tbvhi_f4 b[3]) {
    return tbvhi_f4_mad(a[0], b[0], tbvhi_f4_mad(a[1], b[1], tbvhi_f4_mul(a[2], b[2])));
}

TBVHI_INLINE void tbvhi_f4_cross(const tbvhi_f4 a[3], const tbvhi_f4 b[3], tbvhi_f4 cross[3]) {
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++)
        cross[i] =
            tbvhi_f4_sub(tbvhi_f4_mul(a[(i + 1) % 3], b[(i + 2) % 3]), tbvhi_f4_mul(a[(i + 2) % 3], b[(i + 1) % 3]));
}

TBVHI_INLINE tbvhi_f4 tbvhi_f4_load(const void *from) {
    tbvhi_f4 result;
    memcpy(&result, from, sizeof result);
    return result;
}

TBVHI_INLINE void tbvhi_f4_store(void *to, tbvhi_f4 a) { memcpy(to, &a, sizeof a); }

TBVHI_INLINE float tbvhi_f4_lane(tbvhi_f4 a, unsigned lane) {
    float lanes[4];
    tbvhi_f4_store(lanes, a);
    return lanes[lane];
}

TBVHI_INLINE tbvhi_f4 tbvhi_f4_clamp(tbvhi_f4 a, float lo, float hi) {
    return tbvhi_f4_min(tbvhi_f4_max(a, tbvhi_f4_splat(lo)), tbvhi_f4_splat(hi));
}

/* The largest of x, y and z, in those three lanes. */
TBVHI_INLINE tbvhi_f4 tbvhi_f4_largest(tbvhi_f4 a) {
    const tbvhi_f4 turned = tbvhi_f4_yzxw(a);
    return tbvhi_f4_max(tbvhi_f4_max(a, turned), tbvhi_f4_yzxw(turned));
}

/* As tbvhi_rounded. */
TBVHI_INLINE tbvhi_f4 tbvhi_f4_rounded(tbvhi_f4 a) {
    TBVHI_OPAQUE(a);
    return a;
}

#endif
