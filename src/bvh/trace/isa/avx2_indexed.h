/* ---- Gathering eight moving triangles or segments, and ruling segments out, on AVX2 ---- */
#ifndef TBVHI_TRACE_ISA_AVX2_INDEXED_H
#define TBVHI_TRACE_ISA_AVX2_INDEXED_H

#include "../../base/platform.h"
#include "../../base/scalar.h"
#include "../../base/simd4.h"
#include "../../tree/indexed_slots.h"
#include "../../tree/node.h"
#include "../../tree/triangle_slots.h"
#include "avx2_triangles.h"
#include "simd8.h"
#include "../curves.h"
#include "../segment.h"

#ifdef TBVHI_AVX

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_two_vertices(const tbvhi_vertex *low, const tbvhi_vertex *high) {
    return _mm256_insertf128_ps(_mm256_castps128_ps256(tbvhi_f4_load(low)), tbvhi_f4_load(high), 1);
}

/* Gives the x, y, z and radii of eight vertices, with the roundings of tbvhi_blend. */
TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_gather(const tbvhi_vertex *const eight[8], bool blends, float share,
                                               __m256 rows[4]) {
    __m256 pairs[4];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 4; i++) {
        pairs[i] = tbvhi_avx2_two_vertices(eight[i], eight[i + 4]);
        if (!blends) continue;
        const __m256 next = tbvhi_avx2_two_vertices(eight[i] + 1, eight[i + 4] + 1);
        pairs[i] =
            _mm256_add_ps(tbvhi_avx2_rounded(_mm256_mul_ps(pairs[i], _mm256_set1_ps(tbvhi_rounded(1.0f - share)))),
                          tbvhi_avx2_rounded(_mm256_mul_ps(next, _mm256_set1_ps(share))));
    }
    const __m256 xy01 = _mm256_unpacklo_ps(pairs[0], pairs[1]), xy23 = _mm256_unpacklo_ps(pairs[2], pairs[3]);
    const __m256 zw01 = _mm256_unpackhi_ps(pairs[0], pairs[1]), zw23 = _mm256_unpackhi_ps(pairs[2], pairs[3]);
    rows[0] = _mm256_shuffle_ps(xy01, xy23, _MM_SHUFFLE(1, 0, 1, 0));
    rows[1] = _mm256_shuffle_ps(xy01, xy23, _MM_SHUFFLE(3, 2, 3, 2));
    rows[2] = _mm256_shuffle_ps(zw01, zw23, _MM_SHUFFLE(1, 0, 1, 0));
    rows[3] = _mm256_shuffle_ps(zw01, zw23, _MM_SHUFFLE(3, 2, 3, 2));
}

/* Makes a leaf of eight triangles, in which the last of the `count` fills the spare lanes. */
TBVHI_AVX2 TBVHI_INLINE tbvhi_triangles tbvhi_avx2_blend_triangles(const tbvhi_vertices *vertices,
                                                                   const tbvhi_moving_triangle *slots, uint32_t count,
                                                                   tbvhi_triangle_buffer *buffer) {
    const tbvhi_moving_triangle *triangles[TBVHI_MAX_LEAF];
    TBVHI_UNROLL
    for (uint32_t i = 0; i < TBVHI_MAX_LEAF; i++) {
        triangles[i] = slots + tbvhi_minu(i, count - 1);
        buffer->rows[TBVHI_COORDINATE_ROWS * TBVHI_MAX_LEAF + i] = tbvhi_float(triangles[i]->prim);
    }
    TBVHI_UNROLL
    for (size_t corner = 0; corner < 3; corner++) {
        const tbvhi_vertex *eight[TBVHI_MAX_LEAF];
        __m256 rows[4];
        TBVHI_UNROLL
        for (unsigned i = 0; i < TBVHI_MAX_LEAF; i++)
            eight[i] = vertices->first + triangles[i]->vertices[corner] * vertices->frames;
        tbvhi_avx2_gather(eight, true, vertices->share, rows);
        TBVHI_UNROLL
        for (size_t axis = 0; axis < 3; axis++)
            _mm256_storeu_ps(buffer->rows + (3 * axis + corner) * TBVHI_MAX_LEAF, rows[axis]);
    }
    const tbvhi_triangles leaf = {buffer->rows, TBVHI_MAX_LEAF};
    return leaf;
}

TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_from_ray(const tbvhi_curve_walk *walk, __m256 rows[4]) {
    __m256 apart[3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++)
        apart[axis] = tbvhi_avx2_apart(rows[axis], _mm256_set1_ps(walk->ray->origin[axis]));
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const float *axis = walk->space.rough_axes[i];
        const __m256 spread[3] = {_mm256_set1_ps(axis[0]), _mm256_set1_ps(axis[1]), _mm256_set1_ps(axis[2])};
        rows[i] = tbvhi_avx2_dot(apart, spread);
    }
}

/* As tbvhi_test_segments. */
TBVHI_AVX2 TBVHI_STEP unsigned tbvhi_avx2_test_segments(const tbvhi_curve_walk *walk, const tbvhi_segment *segments,
                                                        uint32_t count, float t) {
    const tbvhi_vertices *vertices = &walk->vertices;
    const tbvhi_vertex *starts[TBVHI_MAX_LEAF], *ends[TBVHI_MAX_LEAF];
    TBVHI_UNROLL
    for (uint32_t i = 0; i < TBVHI_MAX_LEAF; i++) {
        const tbvhi_segment *segment = &segments[tbvhi_minu(i, count - 1)];
        starts[i] = vertices->first + segment->vertex * vertices->frames;
        ends[i] = vertices->first + tbvhi_last_vertex(segment) * vertices->frames;
    }
    __m256 a[4], b[4], size = _mm256_setzero_ps();
    if (vertices->blends) {
        tbvhi_avx2_gather(starts, true, vertices->share, a);
        tbvhi_avx2_gather(ends, true, vertices->share, b);
    } else {
        tbvhi_avx2_gather(starts, false, 0.0f, a);
        tbvhi_avx2_gather(ends, false, 0.0f, b);
    }
    tbvhi_avx2_from_ray(walk, a);
    tbvhi_avx2_from_ray(walk, b);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 4; i++)
        size = _mm256_add_ps(size, _mm256_max_ps(tbvhi_avx2_abs(a[i]), tbvhi_avx2_abs(b[i])));
    const __m256 dx = _mm256_sub_ps(a[0], b[0]), dy = _mm256_sub_ps(a[1], b[1]);
    const __m256 length2 = _mm256_fmadd_ps(dx, dx, _mm256_fmadd_ps(dy, dy, _mm256_set1_ps(FLT_MIN)));
    const __m256 unclamped = tbvhi_avx2_div(_mm256_fmadd_ps(a[0], dx, _mm256_mul_ps(a[1], dy)), length2);
    const __m256 s = _mm256_min_ps(_mm256_max_ps(unclamped, _mm256_setzero_ps()), _mm256_set1_ps(1.0f));
    const __m256 x = _mm256_fnmadd_ps(s, dx, a[0]), y = _mm256_fnmadd_ps(s, dy, a[1]);
    const __m256 reach =
        _mm256_add_ps(_mm256_max_ps(a[3], b[3]),
                      _mm256_fmadd_ps(size, _mm256_set1_ps(TBVHI_ROUGH_ERROR), _mm256_set1_ps(TBVHI_LEAST_REACH)));
    const unsigned beside = tbvhi_avx2_less(_mm256_mul_ps(reach, reach), _mm256_fmadd_ps(x, x, _mm256_mul_ps(y, y)));
    const unsigned beyond =
        tbvhi_avx2_less(_mm256_set1_ps(t * walk->space.depth_per_t), _mm256_sub_ps(_mm256_min_ps(a[2], b[2]), reach));
    return ((1u << count) - 1) & ~((beside | beyond) & tbvhi_avx2_less(size, _mm256_set1_ps(1.0f / TBVHI_LEAST_REACH)));
}

#endif

#endif
