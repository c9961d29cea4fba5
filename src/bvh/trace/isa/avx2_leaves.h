/* ---- Testing a leaf against a ray, on AVX2 ---- */
#ifndef TBVHI_TRACE_ISA_AVX2_LEAVES_H
#define TBVHI_TRACE_ISA_AVX2_LEAVES_H

#include "../../base/platform.h"
#include "../../tree/triangle_slots.h"
#include "../ray.h"
#include "../triangle.h"
#include "simd8.h"
#include "avx2_triangles.h"
#include "avx2_retest.h"

#ifdef TBVHI_AVX

TBVHI_INLINE void tbvhi_find_rows(tbvhi_triangles leaf, const uint32_t axes[3], const float *rows[3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) rows[axis] = tbvhi_triangle_row(leaf, axes[axis], 0);
}

/* `rows` are the leaf's, by axis. Each call really loads them, as there are too few registers to keep them. */
TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_load_leaf(const float *rows[3], size_t count, __m256 vertices[3][3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        TBVHI_FORGET(rows[axis]);
        TBVHI_UNROLL
        for (size_t i = 0; i < 3; i++) vertices[axis][i] = _mm256_loadu_ps(rows[axis] + i * count);
    }
}

TBVHI_AVX2 TBVHI_INLINE tbvhi_avx2_shear tbvhi_avx2_spread_ray(const tbvhi_shear *shear) {
    const tbvhi_avx2_shear ray = {
        {_mm256_set1_ps(shear->origin[0]), _mm256_set1_ps(shear->origin[1]), _mm256_set1_ps(shear->origin[2])},
        {_mm256_set1_ps(shear->slope[0]), _mm256_set1_ps(shear->slope[1])},
        _mm256_set1_ps(shear->dir_z),
        _mm256_set1_ps(shear->tmin),
        _mm256_set1_ps(shear->t)};
    return ray;
}

TBVHI_AVX2 TBVHI_NOINLINE unsigned tbvhi_avx2_retest_leaf(tbvhi_triangles leaf, const tbvhi_shear *shear,
                                                          tbvhi_findings findings, unsigned mask) {
    const tbvhi_avx2_shear ray = tbvhi_avx2_spread_ray(shear);
    const float *rows[3];
    __m256 vertices[3][3];
    tbvhi_find_rows(leaf, shear->axes, rows);
    tbvhi_avx2_load_leaf(rows, leaf.count, vertices);
    return tbvhi_avx2_retest(vertices, &ray, findings, mask, shear->edges_once);
}

TBVHI_AVX2 TBVHI_STEP unsigned tbvhi_avx2_test_leaf(tbvhi_triangles leaf, const tbvhi_shear *shear,
                                                    tbvhi_lanes *lanes) {
    const tbvhi_avx2_shear ray = tbvhi_avx2_spread_ray(shear);
    const float *rows[3];
    __m256 vertices[3][3];
    tbvhi_find_rows(leaf, shear->axes, rows);
    tbvhi_avx2_load_leaf(rows, leaf.count, vertices);
    const tbvhi_avx2_edges edges = tbvhi_avx2_find_edges(vertices, &ray);
    const unsigned mask = ((1u << leaf.count) - 1) & ~tbvhi_avx2_missed(&edges);
    if (!mask) return 0;
    tbvhi_avx2_load_leaf(rows, leaf.count, vertices);
    const tbvhi_avx2_plane plane = tbvhi_avx2_find_plane(vertices);
    const tbvhi_findings findings = tbvhi_avx2_meet_planes(&edges, &plane, &ray, lanes);
    const unsigned bits = tbvhi_verdict(findings, mask);
    if (!TBVHI_RARELY(bits >> TBVHI_UNDECIDED_SHIFT)) return bits;
    return tbvhi_avx2_retest_leaf(leaf, shear, findings, mask);
}

#endif

#endif
