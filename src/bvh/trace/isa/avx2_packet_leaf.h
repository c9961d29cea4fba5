/* ---- Testing a leaf's triangles against the groups of eight rays in a packet ---- */
#ifndef TBVHI_TRACE_ISA_AVX2_PACKET_LEAF_H
#define TBVHI_TRACE_ISA_AVX2_PACKET_LEAF_H

#include "../../base/platform.h"
#include "../../tree/node.h"
#include "../../tree/triangle_slots.h"
#include "../triangle.h"
#include "simd8.h"
#include "avx2_triangles.h"
#include "avx2_retest.h"
#include "avx2_leaves.h"

#ifdef TBVHI_AVX

/* A leaf, with what all the groups need of it. */
typedef struct tbvhi_packet_leaf_data {
    tbvhi_triangles triangles;
    const float *rows[3]; /* by axis, in the shear's order */
    float normals[3][TBVHI_MAX_LEAF], volumes[TBVHI_MAX_LEAF];
    float errors[TBVHI_MAX_LEAF], errors_by_distance[TBVHI_MAX_LEAF]; /* see tbvhi_bound_leaf_errors */
} tbvhi_packet_leaf_data;

/* A packet first uses a looser bound on the edge functions' error, which takes less work for each ray. Let r be the
 * first vertex's distance from the ray, and s the triangle's reach across it. In the terms of triangle.h, R^2 is at
 * most 5 r^2 + 4 s^2, and 2 R Z is at most k R^2 + Z^2 / k, where k is the triangle's depth over its size. So the
 * bound is errors + errors_by_distance * r^2. */
#define TBVHI_LOOSE_EDGE_ERROR (1.2f * TBVHI_AVX2_EDGE_ERROR)

TBVHI_AVX2 TBVHI_INLINE void tbvhi_bound_leaf_errors(tbvhi_packet_leaf_data *leaf, const float origins_z[2],
                                                     const tbvhi_avx2_plane *plane) {
    const __m256 *reach = plane->reach, x = _mm256_add_ps(reach[0], reach[2]), y = _mm256_add_ps(reach[1], reach[2]);
    const __m256 size = _mm256_add_ps(x, y), share = _mm256_set1_ps(TBVHI_LOOSE_EDGE_ERROR);
    const __m256 depth =
        _mm256_add_ps(reach[2], _mm256_max_ps(tbvhi_avx2_apart(plane->vertex[2], _mm256_set1_ps(origins_z[0])),
                                              tbvhi_avx2_apart(_mm256_set1_ps(origins_z[1]), plane->vertex[2])));
    /* The bound is share (R^2 + R Z), and Z^2 is at most 3 depth^2. */
    const __m256 by_square = _mm256_fmadd_ps(tbvhi_avx2_div(depth, _mm256_add_ps(size, size)), share, share);
    const __m256 by_depth = _mm256_fmadd_ps(size, _mm256_set1_ps(1.5f * TBVHI_LOOSE_EDGE_ERROR),
                                            _mm256_mul_ps(depth, _mm256_set1_ps(4.0f * TBVHI_AVX2_FAR_ERROR)));
    const __m256 by_reach = _mm256_mul_ps(_mm256_fmadd_ps(x, x, _mm256_mul_ps(y, y)), _mm256_set1_ps(4.0f));
    _mm256_storeu_ps(leaf->errors_by_distance, _mm256_mul_ps(by_square, _mm256_set1_ps(5.0f)));
    _mm256_storeu_ps(leaf->errors,
                     _mm256_fmadd_ps(by_square, by_reach,
                                     _mm256_fmadd_ps(by_depth, depth, _mm256_set1_ps(2.0f * TBVHI_LEAST_EDGE_ERROR))));
}

/* The rays' origins lie between the two `origins_z` on the main axis. */
TBVHI_AVX2 TBVHI_INLINE void tbvhi_open_packet_leaf(tbvhi_packet_leaf_data *leaf, tbvhi_triangles triangles,
                                                    const uint32_t axes[3], const float origins_z[2]) {
    __m256 vertices[3][3];
    leaf->triangles = triangles;
    tbvhi_find_rows(triangles, axes, leaf->rows);
    tbvhi_avx2_load_leaf(leaf->rows, triangles.count, vertices);
    const tbvhi_avx2_plane plane = tbvhi_avx2_find_plane(vertices);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) _mm256_storeu_ps(leaf->normals[axis], plane.normal[axis]);
    _mm256_storeu_ps(leaf->volumes, plane.volume);
    tbvhi_bound_leaf_errors(leaf, origins_z, &plane);
}

TBVHI_AVX2 TBVHI_INLINE void tbvhi_spread_triangle(const tbvhi_packet_leaf_data *leaf, size_t triangle,
                                                   __m256 vertices[3][3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        TBVHI_UNROLL
        for (size_t i = 0; i < 3; i++)
            vertices[axis][i] = _mm256_set1_ps(leaf->rows[axis][i * leaf->triangles.count + triangle]);
    }
}

TBVHI_AVX2 TBVHI_NOINLINE unsigned tbvhi_packet_retest_triangle(const tbvhi_packet_leaf_data *leaf, size_t triangle,
                                                                const tbvhi_avx2_shear *rays, tbvhi_findings findings,
                                                                unsigned mask) {
    __m256 vertices[3][3];
    tbvhi_spread_triangle(leaf, triangle, vertices);
    return tbvhi_avx2_retest(vertices, rays, findings, mask, false);
}

/* Tests a triangle against the rays of `mask`. tbvhi_lanes describes the result. The looser bound only sends more
 * lanes to the retest, so the result is that of single rays, to the bit. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_packet_test_triangle(const tbvhi_packet_leaf_data *leaf, size_t triangle,
                                                            const tbvhi_avx2_shear *rays, unsigned mask,
                                                            tbvhi_lanes *lanes) {
    __m256 vertices[3][3];
    tbvhi_spread_triangle(leaf, triangle, vertices);
    tbvhi_avx2_edges edges = tbvhi_avx2_find_edges(vertices, rays);
    edges.error =
        _mm256_fmadd_ps(_mm256_fmadd_ps(edges.x[0], edges.x[0], _mm256_mul_ps(edges.y[0], edges.y[0])),
                        _mm256_set1_ps(leaf->errors_by_distance[triangle]), _mm256_set1_ps(leaf->errors[triangle]));
    mask &= ~tbvhi_avx2_missed(&edges);
    if (!mask) return 0;
    tbvhi_avx2_plane plane;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        plane.vertex[axis] = vertices[axis][0];
        plane.normal[axis] = _mm256_set1_ps(leaf->normals[axis][triangle]);
    }
    plane.volume = _mm256_set1_ps(leaf->volumes[triangle]);
    const tbvhi_findings findings = tbvhi_avx2_meet_planes(&edges, &plane, rays, lanes);
    const unsigned bits = tbvhi_verdict(findings, mask);
    if (!TBVHI_RARELY(bits >> TBVHI_UNDECIDED_SHIFT)) return bits;
    return tbvhi_packet_retest_triangle(leaf, triangle, rays, findings, mask);
}

#endif

#endif
