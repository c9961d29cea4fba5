/* ---- The keys of gauge.h for eight boxes or triangles at once, on AVX2. None of these takes a shear. ---- */
#ifndef TBVHI_QUERY_GAUGE_AVX2_H
#define TBVHI_QUERY_GAUGE_AVX2_H

#include "../../format.h"
#include "../base/platform.h"
#include "../tree/node.h"
#include "../tree/triangle_slots.h"
#include "../trace/isa/simd8.h"
#include "gauge.h"

#ifdef TBVHI_AVX

/* Adds one axis's term to the keys. */
TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_add_gap(const tbvhi_gauge *gauge, size_t axis, __m256 gap, __m256 keys) {
    const __m256 rate =
        _mm256_fmadd_ps(gap, tbvhi_avx2_twice(&gauge->weight[axis]), tbvhi_avx2_twice(&gauge->slope[axis]));
    return _mm256_fmadd_ps(gap, rate, keys);
}

/* A child beyond the limit gets a key of all ones, as tbvhi_avx2_order asks. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_children_within(const tbvhi_gauge *gauge, const tbvhi_node *node,
                                                            float limit, uint32_t *keys) {
    const __m256 zero = _mm256_setzero_ps();
    __m256 sum = zero;
    TBVHI_UNROLL
    for (size_t axis = 0; axis < 3; axis++) {
        const __m256 anchor = tbvhi_avx2_twice(&gauge->anchor[axis]);
        const __m256 above = _mm256_sub_ps(_mm256_loadu_ps(node->planes[2 * axis]), anchor);
        const __m256 below = _mm256_sub_ps(anchor, _mm256_loadu_ps(node->planes[2 * axis + 1]));
        sum = tbvhi_avx2_add_gap(gauge, axis, _mm256_max_ps(_mm256_max_ps(above, below), zero), sum);
    }
    sum = _mm256_max_ps(sum, zero);
    const __m256 beyond = _mm256_cmp_ps(_mm256_set1_ps(limit), sum, _CMP_LT_OQ);
    tbvhi_avx2_store(keys, _mm256_castps_si256(_mm256_or_ps(sum, beyond)));
    return (unsigned)_mm256_movemask_ps(beyond) ^ TBVHI_ALL_CHILDREN;
}

TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_triangles_within(const tbvhi_gauge *gauge, tbvhi_triangles leaf,
                                                             float limit, float *keys) {
    const __m256 zero = _mm256_setzero_ps();
    __m256 by_box = zero, corners[3] = {zero, zero, zero}, spreads[3] = {zero, zero, zero};
    TBVHI_UNROLL
    for (size_t axis = 0; axis < 3; axis++) {
        __m256 steps[3];
        TBVHI_UNROLL
        for (size_t i = 0; i < 3; i++)
            steps[i] = tbvhi_avx2_rounded(_mm256_sub_ps(_mm256_loadu_ps(tbvhi_triangle_row(leaf, axis, i)),
                                                        tbvhi_avx2_twice(&gauge->anchor[axis])));
        const __m256 above = _mm256_min_ps(_mm256_min_ps(steps[0], steps[1]), steps[2]);
        const __m256 below = tbvhi_avx2_negate(_mm256_max_ps(_mm256_max_ps(steps[0], steps[1]), steps[2]));
        by_box = tbvhi_avx2_add_gap(gauge, axis, _mm256_max_ps(_mm256_max_ps(above, below), zero), by_box);
        const __m256 centroid = tbvhi_avx2_rounded(
            _mm256_mul_ps(_mm256_add_ps(_mm256_add_ps(steps[0], steps[1]), steps[2]), _mm256_set1_ps(1.0f / 3)));
        TBVHI_UNROLL
        for (size_t i = 0; i < 3; i++) {
            const __m256 outward = _mm256_sub_ps(steps[i], centroid);
            corners[i] = tbvhi_avx2_add_gap(gauge, axis, tbvhi_avx2_abs(steps[i]), corners[i]);
            spreads[i] =
                _mm256_fmadd_ps(outward, _mm256_mul_ps(outward, tbvhi_avx2_twice(&gauge->weight[axis])), spreads[i]);
        }
    }
    TBVHI_UNROLL
    for (size_t i = 0; i < 3; i++)
        corners[i] = _mm256_fmsub_ps(_mm256_min_ps(corners[i], _mm256_set1_ps(FLT_MAX)), _mm256_set1_ps(1 - TBVHI_PAD),
                                     _mm256_mul_ps(spreads[i], _mm256_set1_ps(1 + TBVHI_PAD)));
    /* Given a NaN, a maximum is its second operand. */
    const __m256 by_corners = _mm256_min_ps(_mm256_min_ps(corners[0], corners[1]), corners[2]);
    const __m256 eight = _mm256_max_ps(by_corners, _mm256_max_ps(by_box, zero));
    _mm256_storeu_ps(keys, eight);
    return ((1u << leaf.count) - 1) & ~tbvhi_avx2_less(_mm256_set1_ps(limit), eight);
}

#endif

#endif
