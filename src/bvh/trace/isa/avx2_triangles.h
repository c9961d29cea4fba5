/* ---- Testing eight triangles against a ray, or a triangle against eight rays, on AVX2 with FMA ----
 *
 * The edge functions give the hit, and its u and v. The equation of the triangle's plane gives t. All axes are in the
 * order of the shear. */
#ifndef TBVHI_TRACE_ISA_AVX2_TRIANGLES_H
#define TBVHI_TRACE_ISA_AVX2_TRIANGLES_H

#include "../../../format.h"
#include "../../base/platform.h"
#include "../../tree/triangle_slots.h"
#include "../ray.h"
#include "../triangle.h"
#include "simd8.h"

#ifdef TBVHI_AVX

/* The members of tbvhi_shear, for eight rays or one ray eight times. */
typedef struct tbvhi_avx2_shear {
    __m256 origin[3], slope[2];
    __m256 dir_z, tmin, t;
} tbvhi_avx2_shear;

typedef struct tbvhi_avx2_edges {
    __m256 x[3], y[3], z[3]; /* the sheared vertices */
    __m256 weights[3];       /* the edge function opposite each vertex */
    __m256 outside;          /* how far the ray is outside the triangle by those, or below 0 how far inside */
    __m256 error;            /* how far rounding can have moved them; see triangle.h */
} tbvhi_avx2_edges;

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_apart(__m256 to, __m256 from) {
    return tbvhi_avx2_rounded(_mm256_sub_ps(to, from));
}

/* With S^2 = R^2 + Z^2, the edge functions' error in triangle.h is below 6.8 roundings of R S. Averaging the bits of
 * two floats gives the root of their product to within 8%. FAR_ERROR times S^2 covers the product of two coordinates'
 * errors, and makes the bound infinite if a square overflows. */
#define TBVHI_AVX2_EDGE_ERROR (7.5f * TBVHI_ROUNDING)
#define TBVHI_AVX2_FAR_ERROR (32.0f * TBVHI_ROUNDING * TBVHI_ROUNDING)

/* `vertices` is by axis. */
TBVHI_AVX2 TBVHI_INLINE tbvhi_avx2_edges tbvhi_avx2_find_edges(__m256 vertices[3][3], const tbvhi_avx2_shear *ray) {
    tbvhi_avx2_edges edges;
    __m256 *x = edges.x, *y = edges.y, *z = edges.z, *w = edges.weights;
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        z[i] = tbvhi_avx2_apart(vertices[2][i], ray->origin[2]);
        x[i] = _mm256_fnmadd_ps(ray->slope[0], z[i], tbvhi_avx2_apart(vertices[0][i], ray->origin[0]));
        y[i] = _mm256_fnmadd_ps(ray->slope[1], z[i], tbvhi_avx2_apart(vertices[1][i], ray->origin[1]));
    }
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const unsigned a = (i + 1) % 3, b = (i + 2) % 3;
        w[i] = _mm256_fmsub_ps(x[a], y[b], _mm256_mul_ps(y[a], x[b]));
    }
    edges.outside = _mm256_min_ps(tbvhi_avx2_negate(_mm256_min_ps(_mm256_min_ps(w[0], w[1]), w[2])),
                                  _mm256_max_ps(_mm256_max_ps(w[0], w[1]), w[2]));
    const __m256 across = _mm256_add_ps(tbvhi_avx2_dot(x, x), tbvhi_avx2_dot(y, y));
    const __m256 apart = _mm256_add_ps(across, tbvhi_avx2_dot(z, z));
    const __m256 mean = _mm256_castsi256_ps(_mm256_avg_epu16(_mm256_castps_si256(across), _mm256_castps_si256(apart)));
    edges.error = _mm256_fmadd_ps(
        mean, _mm256_set1_ps(TBVHI_AVX2_EDGE_ERROR),
        _mm256_fmadd_ps(apart, _mm256_set1_ps(TBVHI_AVX2_FAR_ERROR), _mm256_set1_ps(TBVHI_LEAST_EDGE_ERROR)));
    return edges;
}

/* The lanes that the ray certainly misses. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_missed(const tbvhi_avx2_edges *edges) {
    return tbvhi_avx2_less(edges->error, edges->outside);
}

TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_inside(const tbvhi_avx2_edges *edges) {
    return tbvhi_avx2_less(edges->error, tbvhi_avx2_negate(edges->outside));
}

/* A triangle's first vertex, its normal, how far its first two edges reach on each axis, and the volume of that box. */
typedef struct tbvhi_avx2_plane {
    __m256 vertex[3], normal[3], reach[3], volume;
} tbvhi_avx2_plane;

TBVHI_AVX2 TBVHI_INLINE tbvhi_avx2_plane tbvhi_avx2_find_plane(__m256 vertices[3][3]) {
    __m256 first[3], second[3];
    tbvhi_avx2_plane plane;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        first[axis] = tbvhi_avx2_apart(vertices[axis][1], vertices[axis][0]);
        second[axis] = tbvhi_avx2_apart(vertices[axis][2], vertices[axis][0]);
        plane.vertex[axis] = vertices[axis][0];
        plane.reach[axis] = _mm256_max_ps(tbvhi_avx2_abs(first[axis]), tbvhi_avx2_abs(second[axis]));
    }
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const unsigned a = (axis + 1) % 3, b = (axis + 2) % 3;
        plane.normal[axis] = _mm256_fmsub_ps(first[a], second[b], _mm256_mul_ps(first[b], second[a]));
    }
    plane.volume = _mm256_mul_ps(_mm256_mul_ps(plane.reach[0], plane.reach[1]), plane.reach[2]);
    return plane;
}

/* Fills in the lanes as if all were hit. */
TBVHI_AVX2 TBVHI_INLINE tbvhi_findings tbvhi_avx2_meet_planes(const tbvhi_avx2_edges *edges,
                                                              const tbvhi_avx2_plane *plane,
                                                              const tbvhi_avx2_shear *ray, tbvhi_lanes *lanes) {
    const __m256 *w = edges->weights, *normal = plane->normal;
    const __m256 corner[3] = {tbvhi_avx2_apart(plane->vertex[0], ray->origin[0]),
                              tbvhi_avx2_apart(plane->vertex[1], ray->origin[1]),
                              tbvhi_avx2_apart(plane->vertex[2], ray->origin[2])};
    const __m256 height = tbvhi_avx2_dot(normal, corner);
    const __m256 area = _mm256_fmadd_ps(normal[1], ray->slope[1], _mm256_fmadd_ps(normal[0], ray->slope[0], normal[2]));
    /* How fast the ray gains height. Where that leaves the range of normal floats, t is not trusted. */
    const __m256 rate = _mm256_mul_ps(area, ray->dir_z), t = tbvhi_avx2_div(height, rate);
    const __m256 per_area = tbvhi_avx2_div(_mm256_set1_ps(1.0f), area);
    _mm256_storeu_ps(lanes->t, t);
    _mm256_storeu_ps(lanes->u, _mm256_mul_ps(w[1], per_area));
    _mm256_storeu_ps(lanes->v, _mm256_mul_ps(w[2], per_area));
    _mm256_storeu_ps(lanes->facing, rate);

    const __m256 behind = _mm256_andnot_ps(ray->tmin, _mm256_xor_ps(height, rate));
    const __m256 share =
        _mm256_blendv_ps(_mm256_set1_ps(TBVHI_LEAST_HEIGHT), _mm256_set1_ps(TBVHI_LEAST_SIGNED_HEIGHT), behind);
    const __m256 least_height = _mm256_fmadd_ps(
        plane->volume, share, _mm256_fmadd_ps(height, _mm256_setzero_ps(), _mm256_set1_ps(TBVHI_LEAST_EDGE_ERROR)));
    const tbvhi_findings findings = {
        tbvhi_avx2_inside(edges),
        tbvhi_avx2_both(_mm256_cmp_ps(least_height, tbvhi_avx2_abs(height), _CMP_LT_OQ), tbvhi_avx2_is_normal(rate)),
        tbvhi_avx2_both(_mm256_cmp_ps(t, ray->tmin, _CMP_GT_OQ), _mm256_cmp_ps(t, ray->t, _CMP_LE_OQ))};
    return findings;
}

#endif

#endif
