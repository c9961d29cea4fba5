/* ---- A sweep's bounds for eight boxes, with AVX2 and FMA. sweep_cull.h explains them. ---- */
#ifndef TBVHI_GEOMETRY_SWEEP_AVX2_NODES_H
#define TBVHI_GEOMETRY_SWEEP_AVX2_NODES_H

#include "../base/platform.h"
#include "../tree/node.h"
#include "../trace/isa/simd8.h"
#include "sweep_view.h"

#ifdef TBVHI_AVX

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_at_least_tiny(__m256 values) {
    return _mm256_max_ps(values, _mm256_set1_ps(TBVHI_SWEEP_TINY));
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_per(__m256 values) {
    return tbvhi_avx2_div(_mm256_set1_ps(1.0f), tbvhi_avx2_at_least_tiny(values));
}

/* A child that is missed gets a key of all ones, as tbvhi_avx2_order asks. A lone child needs no key. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_sweep_children(const tbvhi_sweep_view *view, const tbvhi_node *node,
                                                           float limit, uint32_t *keys) {
    const __m256 zero = _mm256_setzero_ps(), one = _mm256_set1_ps(1.0f);
    __m256 to_near[3], to_far[3], toward[3], step[3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const __m256 scale = _mm256_set1_ps(view->scale[axis]);
        to_near[axis] = _mm256_fmsub_ps(_mm256_loadu_ps(node->planes[view->near_row[axis]]), scale,
                                        _mm256_set1_ps(view->front[axis]));
        to_far[axis] = _mm256_fmsub_ps(_mm256_loadu_ps(node->planes[view->near_row[axis] ^ 1u]), scale,
                                       _mm256_set1_ps(view->back[axis]));
    }
    const __m256 enter = _mm256_max_ps(_mm256_max_ps(to_near[0], to_near[1]), _mm256_max_ps(to_near[2], zero));
    const __m256 leave = _mm256_min_ps(_mm256_min_ps(to_far[0], to_far[1]),
                                       _mm256_min_ps(to_far[2], _mm256_max_ps(_mm256_set1_ps(limit), zero)));
    __m256 missed = _mm256_cmp_ps(leave, enter, _CMP_LT_OQ);
    const unsigned lanes = (unsigned)_mm256_movemask_ps(missed) ^ TBVHI_ALL_CHILDREN;
    if (!(lanes & (lanes - 1))) return lanes;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const __m256 radius = _mm256_set1_ps(view->per_step[axis]);
        const __m256 level = _mm256_min_ps(_mm256_max_ps(enter, _mm256_add_ps(to_near[axis], radius)),
                                           _mm256_sub_ps(to_far[axis], radius));
        step[axis] = _mm256_set1_ps(view->step[axis]);
        toward[axis] = _mm256_mul_ps(_mm256_sub_ps(level, enter), step[axis]);
    }
    const __m256 squared = tbvhi_avx2_at_least_tiny(tbvhi_avx2_dot(toward, toward));
    const __m256 length = _mm256_mul_ps(squared, _mm256_rsqrt_ps(squared));
    const __m256 excess = _mm256_sub_ps(squared, length), gap = _mm256_sub_ps(length, one);
    const __m256 further = _mm256_mul_ps(excess, tbvhi_avx2_per(tbvhi_avx2_dot(toward, step)));
    const __m256 bound = _mm256_add_ps(enter, _mm256_blendv_ps(further, gap, excess));
    missed = _mm256_or_ps(missed, _mm256_cmp_ps(_mm256_set1_ps(limit), bound, _CMP_LT_OQ));
    tbvhi_avx2_store(keys, _mm256_castps_si256(_mm256_or_ps(tbvhi_avx2_abs(_mm256_add_ps(bound, one)), missed)));
    return (unsigned)_mm256_movemask_ps(missed) ^ TBVHI_ALL_CHILDREN;
}

#endif

#endif
