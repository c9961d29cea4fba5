/* ---- A sweep's bounds for eight triangles, with AVX2 and FMA ----
 *
 * sweep_cull.h explains what the two files share. This one also meets a sphere with edges in closed form, and finds the
 * triangles that the body is leaving. */
#ifndef TBVHI_GEOMETRY_SWEEP_AVX2_LEAVES_H
#define TBVHI_GEOMETRY_SWEEP_AVX2_LEAVES_H

#include "../base/platform.h"
#include "../tree/triangle_slots.h"
#include "../trace/isa/simd8.h"
#include "sweep_view.h"
#include "sweep_cull.h"
#include "sweep_avx2_nodes.h"

#ifdef TBVHI_AVX

/* The quotient, clamped to between `least` and 1. */
TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_share(__m256 part, __m256 whole, float least) {
    return _mm256_min_ps(_mm256_max_ps(_mm256_mul_ps(part, tbvhi_avx2_per(whole)), _mm256_set1_ps(least)),
                         _mm256_set1_ps(1.0f));
}

typedef struct tbvhi_eight_obstacles {
    __m256 corners[3][3], edges[3][3], half_axis[3], travel, gap;
    __m256 nearest; /* the least dot product of the last plane's normal with a step from the core to the triangle */
} tbvhi_eight_obstacles;

TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_load_obstacles(const tbvhi_sweep_view *view, tbvhi_triangles leaf,
                                                       tbvhi_eight_obstacles *eight) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            eight->corners[i][axis] = _mm256_set1_ps(view->columns[3][axis]);
            TBVHI_UNROLL
            for (unsigned k = 0; k < 3; k++)
                eight->corners[i][axis] = _mm256_fmadd_ps(
                    _mm256_sub_ps(_mm256_loadu_ps(tbvhi_triangle_row(leaf, k, i)), _mm256_set1_ps(view->anchor[k])),
                    _mm256_set1_ps(view->columns[k][axis]), eight->corners[i][axis]);
        }
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++)
            eight->edges[i][axis] = _mm256_sub_ps(eight->corners[i][axis], eight->corners[(i + 1) % 3][axis]);
        eight->half_axis[axis] = _mm256_set1_ps(view->half_axis[axis]);
    }
    eight->travel = _mm256_setzero_ps();
    eight->gap = _mm256_set1_ps(-1.0f);
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_least_along(const tbvhi_eight_obstacles *eight, const __m256 way[3]) {
    return _mm256_min_ps(_mm256_min_ps(tbvhi_avx2_dot(way, eight->corners[0]), tbvhi_avx2_dot(way, eight->corners[1])),
                         tbvhi_avx2_dot(way, eight->corners[2]));
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_travel_to_plane(tbvhi_eight_obstacles *eight, bool is_capsule,
                                                          const __m256 toward[3]) {
    eight->nearest = _mm256_fnmadd_ps(toward[2], eight->travel, tbvhi_avx2_least_along(eight, toward));
    if (is_capsule)
        eight->nearest = _mm256_sub_ps(eight->nearest, tbvhi_avx2_abs(tbvhi_avx2_dot(toward, eight->half_axis)));
    const __m256 squared = tbvhi_avx2_at_least_tiny(tbvhi_avx2_dot(toward, toward));
    const __m256 per_length = _mm256_rsqrt_ps(squared);
    const __m256 gap = _mm256_fnmadd_ps(squared, per_length, eight->nearest);
    const __m256 step = _mm256_mul_ps(_mm256_max_ps(gap, _mm256_setzero_ps()), tbvhi_avx2_per(toward[2]));
    eight->travel = _mm256_add_ps(eight->travel, step);
    eight->gap = _mm256_max_ps(eight->gap, _mm256_mul_ps(gap, per_length));
    return step;
}

TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_toward_face(const tbvhi_eight_obstacles *eight, __m256 toward[3]) {
    const __m256 *a = eight->edges[0], *b = eight->edges[1];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++)
        toward[i] = _mm256_fmsub_ps(a[(i + 1) % 3], b[(i + 2) % 3], _mm256_mul_ps(a[(i + 2) % 3], b[(i + 1) % 3]));
    const __m256 height = tbvhi_avx2_dot(toward, eight->corners[0]);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) toward[i] = _mm256_blendv_ps(toward[i], tbvhi_avx2_negate(toward[i]), height);
}

TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_shorten_step(__m256 step[3], const __m256 along[3], float least) {
    const __m256 share = tbvhi_avx2_share(tbvhi_avx2_dot(step, along), tbvhi_avx2_dot(along, along), least);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) step[axis] = _mm256_fnmadd_ps(along[axis], share, step[axis]);
}

TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_toward_edges(const tbvhi_eight_obstacles *eight, bool is_capsule,
                                                     __m256 toward[3]) {
    __m256 least = _mm256_set1_ps(FLT_MAX);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const __m256 *corner = eight->corners[i];
        __m256 step[3] = {corner[0], corner[1], _mm256_sub_ps(corner[2], eight->travel)};
        tbvhi_avx2_shorten_step(step, eight->edges[i], 0.0f);
        if (is_capsule) tbvhi_avx2_shorten_step(step, eight->half_axis, -1.0f);
        const __m256 squared = tbvhi_avx2_dot(step, step), is_less = _mm256_cmp_ps(squared, least, _CMP_LT_OQ);
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++)
            toward[axis] = i == 0 ? step[axis] : _mm256_blendv_ps(toward[axis], step[axis], is_less);
        least = _mm256_min_ps(squared, least);
    }
}

/* Lets a sphere travel on to its first edge, unless its line meets the face. On an edge's line, it first meets the
 * point that is nearest to the z axis, moved towards the sphere by a part of the chord. Of the edge, it then meets the
 * point that is nearest to that one. Rounding moves the point by less than the margin, but that may be out of the
 * sphere's outline if the edge is nearly along z. */
TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_travel_to_edges(tbvhi_eight_obstacles *eight, const __m256 normal[3],
                                                        float margin) {
    const __m256 zero = _mm256_setzero_ps(), one = _mm256_set1_ps(1.0f), slack = _mm256_set1_ps(2 * margin);
    const __m256 per_length = tbvhi_avx2_per(_mm256_sqrt_ps(tbvhi_avx2_dot(normal, normal)));
    const __m256 forward = _mm256_blendv_ps(per_length, tbvhi_avx2_negate(per_length), normal[2]);
    const __m256 face_x = _mm256_mul_ps(normal[0], forward), face_y = _mm256_mul_ps(normal[1], forward);
    __m256 first = _mm256_set1_ps(FLT_MAX), sides[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const __m256 *start = eight->corners[i], *edge = eight->edges[i];
        const __m256 across = _mm256_fmadd_ps(edge[0], edge[0], _mm256_mul_ps(edge[1], edge[1]));
        const __m256 moment = _mm256_fmsub_ps(start[0], edge[1], _mm256_mul_ps(start[1], edge[0]));
        const __m256 chord = _mm256_max_ps(_mm256_fnmadd_ps(moment, moment, across), zero);
        const __m256 whole = _mm256_fmadd_ps(edge[2], edge[2], across);
        const __m256 per_root = _mm256_rsqrt_ps(_mm256_fmadd_ps(chord, whole, _mm256_set1_ps(FLT_MIN)));
        const __m256 to_axis = _mm256_fmadd_ps(start[0], edge[0], _mm256_mul_ps(start[1], edge[1]));
        const __m256 share =
            tbvhi_avx2_share(_mm256_fmadd_ps(_mm256_mul_ps(chord, edge[2]), per_root, to_axis), across, 0.0f);
        const __m256 x = _mm256_fnmadd_ps(share, edge[0], start[0]), y = _mm256_fnmadd_ps(share, edge[1], start[1]);
        const __m256 room = _mm256_fnmadd_ps(x, x, _mm256_fnmadd_ps(y, y, one));
        const __m256 travel =
            _mm256_sub_ps(_mm256_fnmadd_ps(share, edge[2], start[2]), _mm256_sqrt_ps(_mm256_max_ps(room, zero)));
        first = _mm256_blendv_ps(_mm256_min_ps(travel, first), first, _mm256_add_ps(room, slack));
        sides[i] = _mm256_fnmadd_ps(face_x, edge[1], _mm256_fmadd_ps(face_y, edge[0], moment));
    }
    const __m256 outside = _mm256_or_ps(_mm256_xor_ps(sides[0], sides[1]), _mm256_xor_ps(sides[0], sides[2]));
    eight->travel = _mm256_blendv_ps(eight->travel, _mm256_max_ps(first, eight->travel), outside);
}

/* The lanes that the body is surely leaving, after a plane at a step `toward` that ends on the triangle. The shortest
 * step differs from that one by no more than the root of `doubt`. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_leaving(const tbvhi_eight_obstacles *eight, const __m256 toward[3],
                                                    float margin) {
    const __m256 doubt = _mm256_fmadd_ps(_mm256_sub_ps(tbvhi_avx2_dot(toward, toward), eight->nearest),
                                         _mm256_set1_ps(2.0f), _mm256_set1_ps(margin));
    return tbvhi_avx2_less(doubt, _mm256_mul_ps(tbvhi_avx2_negate(toward[2]), tbvhi_avx2_abs(toward[2])));
}

/* A sphere needs no steps from plane to plane, unless it may start in overlap. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_sweep_triangles(const tbvhi_sweep_view *view, tbvhi_triangles leaf,
                                                            float limit, float *bounds, unsigned *leaving) {
    const __m256 zero = _mm256_setzero_ps();
    unsigned lanes = (1u << leaf.count) - 1;
    tbvhi_eight_obstacles eight;
    __m256 toward[3];
    *leaving = 0;
    tbvhi_avx2_load_obstacles(view, leaf, &eight);
    tbvhi_avx2_toward_face(&eight, toward);
    (void)tbvhi_avx2_travel_to_plane(&eight, view->is_capsule, toward);
    if (!view->is_capsule && limit > 0) {
        tbvhi_avx2_travel_to_edges(&eight, toward, view->margin);
        _mm256_storeu_ps(bounds, eight.travel);
        lanes &= ~tbvhi_avx2_less(_mm256_set1_ps(limit), eight.travel);
        if (!(lanes & ~tbvhi_avx2_less(zero, eight.travel))) return lanes;
    }
    for (unsigned steps = 1;; steps++) {
        tbvhi_avx2_toward_edges(&eight, view->is_capsule, toward);
        const __m256 step = tbvhi_avx2_travel_to_plane(&eight, view->is_capsule, toward);
        const __m256 bound = _mm256_blendv_ps(eight.gap, eight.travel, _mm256_cmp_ps(zero, eight.travel, _CMP_LT_OQ));
        _mm256_storeu_ps(bounds, bound);
        lanes &= ~tbvhi_avx2_less(_mm256_set1_ps(limit), bound);
        *leaving |= tbvhi_avx2_leaving(&eight, toward, view->margin);
        if (!(lanes & tbvhi_avx2_less(_mm256_set1_ps(TBVHI_SHORT_STEP), step)) || steps == TBVHI_CULL_STEPS)
            return lanes;
    }
}

#endif

#endif
