/* ---- The bounds of sweep_cull.h on eight lanes, with AVX2 and FMA. That file explains them. ---- */
#ifndef TBVHI_GEOMETRY_SWEEP_AVX2_H
#define TBVHI_GEOMETRY_SWEEP_AVX2_H

#include "../base/platform.h"
#include "../base/scalar.h"
#include "../tree/node.h"
#include "../tree/triangle_slots.h"
#include "../trace/isa/simd8.h"
#include "sweep_view.h"
#include "sweep_cull.h"

#ifdef TBVHI_AVX

/* 1 over a square root, overstated by more than the error of the processor's estimate. */
#define TBVHI_ROOT_SLACK 1.0004f
TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_per_root(__m256 squared) {
    return _mm256_mul_ps(_mm256_rsqrt_ps(squared), _mm256_set1_ps(TBVHI_ROOT_SLACK));
}

/* A child that is missed gets a key of all ones, as tbvhi_avx2_order needs. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_sweep_children(const tbvhi_sweep_view *view, const tbvhi_node *node,
                                                           float limit, uint32_t *keys) {
    const __m256 one = _mm256_set1_ps(1.0f);
    __m256 to_near[3], to_far[3], toward[3], step[3];
    __m256 enter = _mm256_setzero_ps(), leave = _mm256_max_ps(_mm256_set1_ps(limit), enter);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const __m256 scale = _mm256_set1_ps(view->scale[axis]), per_step = _mm256_set1_ps(view->per_step[axis]);
        to_near[axis] = _mm256_fmsub_ps(_mm256_loadu_ps(node->planes[view->near_row[axis]]), scale,
                                        _mm256_set1_ps(view->front[axis]));
        to_far[axis] = _mm256_fmsub_ps(_mm256_loadu_ps(node->planes[view->near_row[axis] ^ 1u]), scale,
                                       _mm256_set1_ps(view->back[axis]));
        enter = _mm256_max_ps(_mm256_fmsub_ps(to_near[axis], per_step, per_step), enter);
        leave = _mm256_min_ps(_mm256_fmadd_ps(to_far[axis], per_step, per_step), leave);
    }
    __m256 missed = _mm256_cmp_ps(leave, enter, _CMP_LT_OQ);
    const unsigned lanes = (unsigned)_mm256_movemask_ps(missed) ^ TBVHI_ALL_CHILDREN;
    /* One inner node needs no key, and costs less to visit than to rule out. */
    if (!((lanes & (lanes - 1)) | (lanes & tbvhi_avx2_signs(tbvhi_avx2_load(node->links))))) return lanes;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        step[axis] = _mm256_set1_ps(view->step[axis]);
        const __m256 moved = _mm256_mul_ps(step[axis], enter);
        toward[axis] = _mm256_sub_ps(_mm256_min_ps(_mm256_max_ps(moved, to_near[axis]), to_far[axis]), moved);
    }
    const __m256 length = _mm256_sqrt_ps(tbvhi_avx2_dot(toward, toward)), gap = _mm256_sub_ps(length, one);
    const __m256 approach = _mm256_max_ps(tbvhi_avx2_dot(toward, step), _mm256_set1_ps(TBVHI_SWEEP_TINY));
    const __m256 further = _mm256_mul_ps(_mm256_mul_ps(gap, length), _mm256_div_ps(one, approach));
    const __m256 bound = _mm256_add_ps(enter, _mm256_blendv_ps(further, gap, gap));
    missed = _mm256_or_ps(missed, _mm256_cmp_ps(_mm256_set1_ps(limit), bound, _CMP_LT_OQ));
    tbvhi_avx2_store(keys, _mm256_castps_si256(_mm256_or_ps(tbvhi_avx2_abs(_mm256_add_ps(bound, one)), missed)));
    return (unsigned)_mm256_movemask_ps(missed) ^ TBVHI_ALL_CHILDREN;
}

typedef struct tbvhi_eight_obstacles {
    __m256 corners[3][3], edges[3][3], half_axis[3], travel, gap, doubt;
} tbvhi_eight_obstacles;

TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_load_obstacles(const tbvhi_sweep_view *view, tbvhi_triangles leaf,
                                                       tbvhi_eight_obstacles *eight) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            eight->corners[i][axis] = _mm256_set1_ps(view->transform[axis][3]);
            TBVHI_UNROLL
            for (unsigned k = 0; k < 3; k++)
                eight->corners[i][axis] =
                    _mm256_fmadd_ps(_mm256_loadu_ps(tbvhi_triangle_row(leaf, k, i)),
                                    _mm256_set1_ps(view->transform[axis][k]), eight->corners[i][axis]);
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
    const __m256 tiny = _mm256_set1_ps(TBVHI_SWEEP_TINY), one = _mm256_set1_ps(1.0f);
    __m256 nearest = tbvhi_avx2_least_along(eight, toward);
    if (is_capsule) nearest = _mm256_sub_ps(nearest, tbvhi_avx2_abs(tbvhi_avx2_dot(toward, eight->half_axis)));
    const __m256 squared = _mm256_add_ps(tbvhi_avx2_dot(toward, toward), tiny),
                 per_length = tbvhi_avx2_per_root(squared);
    nearest = _mm256_fnmadd_ps(toward[2], eight->travel, nearest);
    eight->doubt = _mm256_sub_ps(squared, nearest);
    const __m256 gap = _mm256_fnmadd_ps(squared, per_length, nearest);
    const __m256 step =
        _mm256_mul_ps(_mm256_max_ps(gap, _mm256_setzero_ps()), _mm256_div_ps(one, _mm256_max_ps(toward[2], tiny)));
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
    const __m256 one = _mm256_set1_ps(1.0f);
    const __m256 squared = _mm256_add_ps(tbvhi_avx2_dot(along, along), _mm256_set1_ps(TBVHI_SWEEP_TINY));
    const __m256 share =
        _mm256_min_ps(_mm256_max_ps(_mm256_div_ps(tbvhi_avx2_dot(step, along), squared), _mm256_set1_ps(least)), one);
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

TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_sweep_triangles(const tbvhi_sweep_view *view, tbvhi_triangles leaf,
                                                            float limit, float *bounds) {
    tbvhi_eight_obstacles eight;
    __m256 toward[3];
    tbvhi_avx2_load_obstacles(view, leaf, &eight);
    unsigned lanes = (1u << leaf.count) - 1;
    if (view->is_sunk) {
        const __m256 inward[3] = {_mm256_set1_ps(view->inward[0]), _mm256_set1_ps(view->inward[1]),
                                  _mm256_set1_ps(view->inward[2])};
        lanes &= ~tbvhi_avx2_less(_mm256_set1_ps(view->surface), tbvhi_avx2_least_along(&eight, inward));
    }
    tbvhi_avx2_toward_face(&eight, toward);
    for (unsigned steps = 0;; steps++) {
        const __m256 step = tbvhi_avx2_travel_to_plane(&eight, view->is_capsule, toward);
        const __m256 bound =
            _mm256_blendv_ps(eight.gap, eight.travel, _mm256_cmp_ps(_mm256_setzero_ps(), eight.travel, _CMP_LT_OQ));
        _mm256_storeu_ps(bounds, bound);
        lanes &= ~tbvhi_avx2_less(_mm256_set1_ps(limit), bound);
        if (view->is_sunk && steps) {
            const __m256 doubt = _mm256_fmadd_ps(eight.doubt, _mm256_set1_ps(2.0f), _mm256_set1_ps(view->margin));
            lanes &= ~tbvhi_avx2_less(doubt, _mm256_mul_ps(tbvhi_avx2_negate(toward[2]), tbvhi_avx2_abs(toward[2])));
        }
        const unsigned unsettled = steps ? lanes & tbvhi_avx2_less(_mm256_set1_ps(TBVHI_SHORT_STEP), step) : lanes;
        if (!unsettled || steps == TBVHI_CULL_STEPS) return lanes;
        tbvhi_avx2_toward_edges(&eight, view->is_capsule, toward);
    }
}

#endif

#endif
