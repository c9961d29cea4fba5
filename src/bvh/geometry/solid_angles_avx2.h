/* ---- The sums of solid_angles.h for eight multipoles or triangles at once, on AVX2. They need an even view. ---- */
#ifndef TBVHI_GEOMETRY_SOLID_ANGLES_AVX2_H
#define TBVHI_GEOMETRY_SOLID_ANGLES_AVX2_H

#include "../../winding_format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../tree/node.h"
#include "../tree/triangle_slots.h"
#include "../trace/isa/simd8.h"
#include "multipole.h"
#include "solid_angles.h"
#include "standpoint.h"
#include "winding_data.h"

#ifdef TBVHI_AVX

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_way_to(const tbvhi_viewpoint *view, size_t axis, const float *row) {
    const __m256 apart = tbvhi_avx2_rounded(_mm256_sub_ps(_mm256_loadu_ps(row), tbvhi_avx2_twice(&view->point[axis])));
    return _mm256_sub_ps(apart, tbvhi_avx2_twice(&view->rest[axis]));
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_term(const tbvhi_winding_node *node, unsigned term) {
    return _mm256_loadu_ps(node->terms[term]);
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_sum_terms(const tbvhi_winding_node *node, __m256 x, __m256 y, __m256 z) {
    const __m256 zz = _mm256_mul_ps(z, z), thrice = _mm256_mul_ps(zz, _mm256_set1_ps(3.0f));
    const __m256 third = _mm256_mul_ps(zz, _mm256_set1_ps(1.0f / 3));
    __m256 by_x = _mm256_fmadd_ps(tbvhi_avx2_term(node, TBVHI_XXX), _mm256_fmsub_ps(x, x, thrice),
                                  tbvhi_avx2_term(node, TBVHI_X));
    const __m256 by_y = _mm256_fmadd_ps(tbvhi_avx2_term(node, TBVHI_YYY), _mm256_fmsub_ps(y, y, thrice),
                                        tbvhi_avx2_term(node, TBVHI_Y));
    __m256 by_z =
        _mm256_fmadd_ps(tbvhi_avx2_term(node, TBVHI_XXZ), _mm256_fmsub_ps(x, x, third), tbvhi_avx2_term(node, TBVHI_Z));
    by_x =
        _mm256_fmadd_ps(_mm256_fmadd_ps(tbvhi_avx2_term(node, TBVHI_XYZ), z, tbvhi_avx2_term(node, TBVHI_XY)), y, by_x);
    by_z = _mm256_fmadd_ps(tbvhi_avx2_term(node, TBVHI_YYZ), _mm256_fmsub_ps(y, y, third), by_z);
    by_z =
        _mm256_fmadd_ps(tbvhi_avx2_term(node, TBVHI_XZ), x, _mm256_fmadd_ps(tbvhi_avx2_term(node, TBVHI_YZ), y, by_z));
    const __m256 by_xx = _mm256_fmadd_ps(tbvhi_avx2_term(node, TBVHI_XXY), y, tbvhi_avx2_term(node, TBVHI_XX));
    const __m256 by_yy = _mm256_fmadd_ps(tbvhi_avx2_term(node, TBVHI_XYY), x, tbvhi_avx2_term(node, TBVHI_YY));
    const __m256 squares =
        _mm256_fmadd_ps(by_xx, _mm256_fmsub_ps(x, x, zz), _mm256_mul_ps(by_yy, _mm256_fmsub_ps(y, y, zz)));
    return _mm256_add_ps(_mm256_fmadd_ps(by_x, x, squares), _mm256_fmadd_ps(by_y, y, _mm256_mul_ps(by_z, z)));
}

TBVHI_AVX2 TBVHI_STEP unsigned tbvhi_avx2_sum_far_multipoles(const tbvhi_viewpoint *view,
                                                             const tbvhi_winding_node *node,
                                                             const float limits[TBVHI_MAX_WIDTH], tbvhi_f4 *sum) {
    __m256 to_center[3];
    TBVHI_UNROLL
    for (size_t axis = 0; axis < 3; axis++)
        to_center[axis] =
            _mm256_mul_ps(tbvhi_avx2_way_to(view, axis, node->center[axis]), _mm256_loadu_ps(node->scale));
    const __m256 squared = tbvhi_avx2_dot(to_center, to_center),
                 inverse = tbvhi_avx2_div(_mm256_set1_ps(1.0f), squared);
    const __m256 is_far = _mm256_cmp_ps(_mm256_loadu_ps(limits), squared, _CMP_LT_OQ);
    const __m256 counts = _mm256_and_ps(is_far, _mm256_cmp_ps(_mm256_setzero_ps(), inverse, _CMP_LT_OQ));
    __m256 share = tbvhi_avx2_sum_terms(node, _mm256_mul_ps(to_center[0], inverse),
                                        _mm256_mul_ps(to_center[1], inverse), _mm256_mul_ps(to_center[2], inverse));
    share = _mm256_and_ps(counts, _mm256_mul_ps(share, _mm256_sqrt_ps(inverse)));
    *sum = _mm_add_ps(*sum, _mm_add_ps(_mm256_castps256_ps128(share), _mm256_extractf128_ps(share, 1)));
    return (unsigned)_mm256_movemask_ps(is_far);
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_angles(__m256 y, __m256 x) {
    const float pi = (float)(TBVHI_FULL_SOLID_ANGLE / 4);
    const __m256 height = tbvhi_avx2_abs(y), width = tbvhi_avx2_abs(x);
    const __m256 slope = tbvhi_avx2_div(_mm256_min_ps(height, width), _mm256_max_ps(height, width));
    __m256 angle = _mm256_set1_ps(tbvhi_arctangent[0]);
    TBVHI_UNROLL
    for (unsigned i = 1; i < TBVHI_COUNT(tbvhi_arctangent); i++)
        angle = _mm256_fmadd_ps(angle, _mm256_mul_ps(slope, slope), _mm256_set1_ps(tbvhi_arctangent[i]));
    angle = _mm256_mul_ps(angle, slope);
    /* A blend goes by the sign of its last operand. */
    angle = _mm256_blendv_ps(angle, _mm256_sub_ps(_mm256_set1_ps(pi / 2), angle), _mm256_sub_ps(width, height));
    angle = _mm256_blendv_ps(angle, _mm256_sub_ps(_mm256_set1_ps(pi), angle), x);
    return _mm256_blendv_ps(angle, tbvhi_avx2_negate(angle), y);
}

TBVHI_AVX2 TBVHI_STEP unsigned tbvhi_avx2_half_solid_angles(const tbvhi_viewpoint *view, tbvhi_triangles leaf,
                                                            float *angles) {
    __m256 corners[3][3], squared[3], lengths[3], normal[3];
    TBVHI_UNROLL
    for (size_t i = 0; i < 3; i++) {
        TBVHI_UNROLL
        for (size_t axis = 0; axis < 3; axis++)
            corners[i][axis] = tbvhi_avx2_way_to(view, axis, tbvhi_triangle_row(leaf, axis, i));
        squared[i] = tbvhi_avx2_dot(corners[i], corners[i]);
        lengths[i] = _mm256_sqrt_ps(squared[i]);
    }
    const __m256 size = _mm256_mul_ps(_mm256_mul_ps(lengths[0], lengths[1]), lengths[2]);
    __m256 cosine = size;
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const unsigned j = (i + 1) % 3, k = (i + 2) % 3;
        cosine = _mm256_fmadd_ps(tbvhi_avx2_dot(corners[j], corners[k]), lengths[i], cosine);
        normal[i] = _mm256_fmsub_ps(corners[1][j], corners[2][k], _mm256_mul_ps(corners[1][k], corners[2][j]));
    }
    const __m256 sine = tbvhi_avx2_dot(corners[0], normal);
    _mm256_storeu_ps(angles, tbvhi_avx2_angles(sine, cosine));
    const __m256 nearest = _mm256_min_ps(_mm256_min_ps(squared[0], squared[1]), squared[2]);
    const __m256 farthest = _mm256_max_ps(_mm256_max_ps(squared[0], squared[1]), squared[2]);
    return tbvhi_avx2_less(_mm256_mul_ps(size, _mm256_set1_ps(view->sure_share)),
                           _mm256_max_ps(tbvhi_avx2_abs(sine), cosine)) &
           tbvhi_avx2_less(_mm256_set1_ps(TBVHI_NEAREST_CORNER), nearest) &
           tbvhi_avx2_less(farthest, _mm256_set1_ps(TBVHI_FARTHEST_CORNER));
}

#endif

#endif
