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
    __m256 x[3], y[3]; /* the sheared vertices */
    __m256 corner[3];  /* the first vertex less the origin, not sheared */
    __m256 weights[3]; /* the edge function opposite each vertex */
    __m256 outside;    /* how far the ray is outside the triangle by those, or below 0 how far inside */
    __m256 error;      /* how far rounding can have moved them; see triangle.h */
} tbvhi_avx2_edges;

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_dot(const __m256 a[3], const __m256 b[3]) {
    return _mm256_fmadd_ps(a[2], b[2], _mm256_fmadd_ps(a[1], b[1], _mm256_mul_ps(a[0], b[0])));
}

/* `vertices` is by axis. */
TBVHI_AVX2 TBVHI_INLINE tbvhi_avx2_edges tbvhi_avx2_find_edges(__m256 vertices[3][3], const tbvhi_avx2_shear *ray) {
    tbvhi_avx2_edges edges;
    __m256 z[3], *x = edges.x, *y = edges.y, *w = edges.weights;
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        __m256 apart[3];
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            apart[axis] = tbvhi_avx2_rounded(_mm256_sub_ps(vertices[axis][i], ray->origin[axis]));
            if (i == 0) edges.corner[axis] = apart[axis];
        }
        x[i] = _mm256_fnmadd_ps(ray->slope[0], apart[2], apart[0]);
        y[i] = _mm256_fnmadd_ps(ray->slope[1], apart[2], apart[1]);
        z[i] = apart[2];
    }
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const unsigned a = (i + 1) % 3, b = (i + 2) % 3;
        w[i] = _mm256_fmsub_ps(x[a], y[b], _mm256_mul_ps(y[a], x[b]));
    }
    edges.outside = _mm256_min_ps(tbvhi_avx2_negate(_mm256_min_ps(_mm256_min_ps(w[0], w[1]), w[2])),
                                  _mm256_max_ps(_mm256_max_ps(w[0], w[1]), w[2]));
    edges.error = _mm256_fmadd_ps(_mm256_add_ps(tbvhi_avx2_dot(x, x), tbvhi_avx2_dot(y, y)),
                                  _mm256_set1_ps(TBVHI_EDGE_ERROR_ACROSS),
                                  _mm256_fmadd_ps(tbvhi_avx2_dot(z, z), _mm256_set1_ps(TBVHI_EDGE_ERROR_ALONG),
                                                  _mm256_set1_ps(TBVHI_LEAST_EDGE_ERROR)));
    return edges;
}

/* The lanes that the ray certainly misses. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_missed(const tbvhi_avx2_edges *edges) {
    return tbvhi_avx2_less(edges->error, edges->outside);
}

/* The lanes whose vertices all lie to one side of the ray. That rules out most triangles that it sees edge on. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_beside(const tbvhi_avx2_edges *edges) {
    __m256 dots[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++)
        dots[i] = _mm256_fmadd_ps(edges->x[0], edges->x[i], _mm256_mul_ps(edges->y[0], edges->y[i]));
    return tbvhi_avx2_less(edges->error, _mm256_min_ps(_mm256_min_ps(dots[0], dots[1]), dots[2]));
}

/* A triangle's normal, and the volume of the box that its first two edges reach. */
typedef struct tbvhi_avx2_plane {
    __m256 normal[3], volume;
} tbvhi_avx2_plane;

TBVHI_AVX2 TBVHI_INLINE tbvhi_avx2_plane tbvhi_avx2_find_plane(__m256 vertices[3][3]) {
    __m256 first[3], second[3], reach[3];
    tbvhi_avx2_plane plane;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        first[axis] = tbvhi_avx2_rounded(_mm256_sub_ps(vertices[axis][1], vertices[axis][0]));
        second[axis] = tbvhi_avx2_rounded(_mm256_sub_ps(vertices[axis][2], vertices[axis][0]));
        reach[axis] = _mm256_max_ps(tbvhi_avx2_abs(first[axis]), tbvhi_avx2_abs(second[axis]));
    }
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const unsigned a = (axis + 1) % 3, b = (axis + 2) % 3;
        plane.normal[axis] = _mm256_fmsub_ps(first[a], second[b], _mm256_mul_ps(first[b], second[a]));
    }
    plane.volume = _mm256_mul_ps(_mm256_mul_ps(reach[0], reach[1]), reach[2]);
    return plane;
}

/* Decides the lanes of `mask`, which are those that were not missed. tbvhi_lanes describes the result. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_meet_planes(const tbvhi_avx2_edges *edges, const tbvhi_avx2_plane *plane,
                                                        const tbvhi_avx2_shear *ray, unsigned mask,
                                                        tbvhi_lanes *lanes) {
    const __m256 *w = edges->weights, *normal = plane->normal;
    const __m256 height = tbvhi_avx2_dot(normal, edges->corner);
    const __m256 area = _mm256_fmadd_ps(normal[1], ray->slope[1], _mm256_fmadd_ps(normal[0], ray->slope[0], normal[2]));
    const __m256 depth = tbvhi_avx2_div(height, area), t = tbvhi_avx2_div(depth, ray->dir_z);
    const __m256 per_area = tbvhi_avx2_div(_mm256_set1_ps(1.0f), area);
    _mm256_storeu_ps(lanes->t, t);
    _mm256_storeu_ps(lanes->u, _mm256_mul_ps(w[1], per_area));
    _mm256_storeu_ps(lanes->v, _mm256_mul_ps(w[2], per_area));
    const __m256 facing = _mm256_xor_ps(area, ray->dir_z);
    _mm256_storeu_ps(lanes->facing, facing);

    const __m256 behind = _mm256_andnot_ps(ray->tmin, _mm256_xor_ps(height, facing));
    const __m256 share =
        _mm256_blendv_ps(_mm256_set1_ps(TBVHI_LEAST_HEIGHT), _mm256_set1_ps(TBVHI_LEAST_SIGNED_HEIGHT), behind);
    const __m256 least_height = _mm256_fmadd_ps(
        plane->volume, share, _mm256_fmadd_ps(height, _mm256_setzero_ps(), _mm256_set1_ps(TBVHI_LEAST_EDGE_ERROR)));
    const unsigned sure = tbvhi_avx2_both(_mm256_cmp_ps(edges->error, tbvhi_avx2_negate(edges->outside), _CMP_LT_OQ),
                                          _mm256_cmp_ps(least_height, tbvhi_avx2_abs(height), _CMP_LT_OQ));
    const unsigned hits =
        mask & sure & tbvhi_avx2_both(_mm256_cmp_ps(t, ray->tmin, _CMP_GT_OQ), _mm256_cmp_ps(t, ray->t, _CMP_LE_OQ));
    mask &= ~sure;
    if (!TBVHI_RARELY(mask)) return hits;
    return hits | (mask & ~tbvhi_avx2_beside(edges)) << TBVHI_UNDECIDED_SHIFT;
}

TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_load_leaf(tbvhi_triangles leaf, const uint32_t axes[3], __m256 vertices[3][3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const float *row = tbvhi_triangle_row(leaf, axes[axis], 0);
        TBVHI_FORGET(row);
        TBVHI_UNROLL
        for (size_t i = 0; i < 3; i++) vertices[axis][i] = _mm256_loadu_ps(row + i * leaf.count);
    }
}

TBVHI_AVX2 TBVHI_STEP unsigned tbvhi_avx2_test_leaf(tbvhi_triangles leaf, const tbvhi_shear *shear,
                                                    tbvhi_lanes *lanes) {
    const tbvhi_avx2_shear ray = {
        {_mm256_set1_ps(shear->origin[0]), _mm256_set1_ps(shear->origin[1]), _mm256_set1_ps(shear->origin[2])},
        {_mm256_set1_ps(shear->slope[0]), _mm256_set1_ps(shear->slope[1])},
        _mm256_set1_ps(shear->dir_z),
        _mm256_set1_ps(shear->tmin),
        _mm256_set1_ps(shear->t)};
    __m256 vertices[3][3];
    tbvhi_avx2_load_leaf(leaf, shear->axes, vertices);
    const tbvhi_avx2_edges edges = tbvhi_avx2_find_edges(vertices, &ray);
    const unsigned mask = ((1u << leaf.count) - 1) & ~tbvhi_avx2_missed(&edges);
    if (!mask) return 0;
    const tbvhi_avx2_plane plane = tbvhi_avx2_find_plane(vertices);
    return tbvhi_avx2_meet_planes(&edges, &plane, &ray, mask, lanes);
}

#endif

#endif
