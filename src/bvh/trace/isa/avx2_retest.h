/* ---- A second test on AVX2, for lanes that the first leaves undecided ----
 *
 * Some programs send all their rays through grid points, or from vertices. This decides the most common of those cases,
 * at a fraction of the cost of settling each triangle. */
#ifndef TBVHI_TRACE_ISA_AVX2_RETEST_H
#define TBVHI_TRACE_ISA_AVX2_RETEST_H

#include "../../../format.h"
#include "../../base/platform.h"
#include "../triangle.h"
#include "simd8.h"
#include "avx2_triangles.h"

#ifdef TBVHI_AVX

/* The lanes whose vertices all lie to one side of the ray. That rules out most triangles that it sees edge on. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_beside(const tbvhi_avx2_edges *edges) {
    __m256 dots[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++)
        dots[i] = _mm256_fmadd_ps(edges->x[0], edges->x[i], _mm256_mul_ps(edges->y[0], edges->y[i]));
    return tbvhi_avx2_less(edges->error, _mm256_min_ps(_mm256_min_ps(dots[0], dots[1]), dots[2]));
}

TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_all_zero(__m256 a, __m256 b, __m256 c) {
    const __m256 any_bits = tbvhi_avx2_abs(_mm256_or_ps(_mm256_or_ps(a, b), c));
    return tbvhi_avx2_signs(_mm256_cmpeq_epi32(_mm256_castps_si256(any_bits), _mm256_setzero_si256()));
}

/* The lanes with a vertex at the ray's origin. The ray meets their planes at t = 0 or lies in them. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_at_origin(const tbvhi_avx2_edges *edges) {
    const __m256 *x = edges->x, *y = edges->y, *z = edges->z;
    return tbvhi_avx2_all_zero(x[0], y[0], z[0]) | tbvhi_avx2_all_zero(x[1], y[1], z[1]) |
           tbvhi_avx2_all_zero(x[2], y[2], z[2]);
}

/* The lanes whose triangles share with the ray a plane along two axes. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_in_plane(const tbvhi_avx2_edges *edges, const tbvhi_avx2_shear *ray) {
    const __m256 *x = edges->x, *y = edges->y;
    return tbvhi_avx2_all_zero(x[0], x[1], _mm256_or_ps(x[2], ray->slope[0])) |
           tbvhi_avx2_all_zero(y[0], y[1], _mm256_or_ps(y[2], ray->slope[1]));
}

/* An edge function is off by at most this share of its two products, if each sheared coordinate counts with the size of
 * its shear added. That is 0 where a ray along an axis meets a vertex, or an edge that follows another axis. */
#define TBVHI_PRODUCT_ERROR (12.0f * TBVHI_ROUNDING)

/* The lanes where the ray is inside the triangle or on its border, by each edge function's own error. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_within(const tbvhi_avx2_edges *edges, const tbvhi_avx2_shear *ray) {
    __m256 x[3], y[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        x[i] = _mm256_add_ps(tbvhi_avx2_abs(edges->x[i]), tbvhi_avx2_abs(_mm256_mul_ps(ray->slope[0], edges->z[i])));
        y[i] = _mm256_add_ps(tbvhi_avx2_abs(edges->y[i]), tbvhi_avx2_abs(_mm256_mul_ps(ray->slope[1], edges->z[i])));
    }
    const __m256 area = _mm256_add_ps(_mm256_add_ps(edges->weights[0], edges->weights[1]), edges->weights[2]);
    const __m256 size = tbvhi_avx2_abs(area), sign = _mm256_xor_ps(area, size);
    __m256 within = _mm256_cmp_ps(_mm256_mul_ps(edges->error, _mm256_set1_ps(3.0f)), size, _CMP_LT_OQ);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const unsigned a = (i + 1) % 3, b = (i + 2) % 3;
        const __m256 error =
            _mm256_mul_ps(_mm256_fmadd_ps(x[a], y[b], _mm256_mul_ps(y[a], x[b])), _mm256_set1_ps(TBVHI_PRODUCT_ERROR));
        within = _mm256_and_ps(within, _mm256_cmp_ps(error, _mm256_xor_ps(edges->weights[i], sign), _CMP_LE_OQ));
    }
    return tbvhi_avx2_signs(_mm256_castps_si256(within));
}

/* Gives a new verdict on the lanes of `mask`. Only settling can count an edge once. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_retest(__m256 vertices[3][3], const tbvhi_avx2_shear *ray,
                                                   tbvhi_findings findings, unsigned mask, bool edges_once) {
    const tbvhi_avx2_edges edges = tbvhi_avx2_find_edges(vertices, ray);
    findings.inside = tbvhi_avx2_inside(&edges) | (edges_once ? 0 : tbvhi_avx2_within(&edges, ray));
    const unsigned bits = tbvhi_verdict(findings, mask & ~tbvhi_avx2_missed(&edges));
    if (!(bits >> TBVHI_UNDECIDED_SHIFT)) return bits;
    const unsigned only_ahead = ~tbvhi_avx2_signs(_mm256_castps_si256(ray->tmin));
    const unsigned missed =
        tbvhi_avx2_beside(&edges) | tbvhi_avx2_in_plane(&edges, ray) | (tbvhi_avx2_at_origin(&edges) & only_ahead);
    return bits & ~(missed << TBVHI_UNDECIDED_SHIFT);
}

#endif

#endif
