/* ---- The three operations on eight lanes: AVX2 with FMA ---- */
#ifndef TBVHI_TRACE_ISA_AVX2_STEPS_H
#define TBVHI_TRACE_ISA_AVX2_STEPS_H

#include "../../../format.h"
#include "../../base/platform.h"
#include "../../tree/node.h"
#include "../../tree/triangle_slots.h"
#include "../walk.h"
#include "../ray.h"
#include "../triangle.h"
#include "simd8.h"

#ifdef TBVHI_AVX

TBVHI_AVX2 TBVHI_INLINE __m256i tbvhi_avx2_plane_distances(const float *planes, float scale, float offset) {
    return _mm256_castps_si256(_mm256_fmadd_ps(_mm256_loadu_ps(planes), _mm256_set1_ps(scale), _mm256_set1_ps(offset)));
}

/* Gives where the ray enters and leaves each child. Minima and maxima are quicker on the floats' bits as integers. That
 * order is wrong only among negative distances, and it does no harm: `from` outweighs any negative entry, and any
 * negative exit is a miss. */
TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_clip(const tbvhi_node *node, const tbvhi_slabs *slabs, const float *far_scale,
                                             __m256i *enter, __m256i *leave) {
    __m256i enters[3], exits[3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        enters[axis] = tbvhi_avx2_plane_distances(tbvhi_row(node, slabs->near_row[axis]), slabs->scale[axis],
                                                  slabs->near_offset[axis]);
        exits[axis] =
            tbvhi_avx2_plane_distances(tbvhi_row(node, slabs->far_row[axis]), far_scale[axis], slabs->far_offset[axis]);
    }
    const __m256i from = _mm256_castps_si256(_mm256_set1_ps(slabs->from)),
                  to = _mm256_castps_si256(_mm256_set1_ps(slabs->to));
    *enter = _mm256_max_epi32(_mm256_max_epi32(enters[0], from), _mm256_max_epi32(enters[1], enters[2]));
    *leave = _mm256_min_epi32(_mm256_min_epi32(exits[0], to), _mm256_min_epi32(exits[1], exits[2]));
}

/* A child that is missed gets a key of all ones, which sorts as -1 below the others. */
TBVHI_AVX2 TBVHI_STEP unsigned tbvhi_avx2_test_node(const tbvhi_node *node, const tbvhi_slabs *slabs,
                                                    const float *far_scale, uint32_t *keys) {
    __m256i enter, leave;
    tbvhi_avx2_clip(node, slabs, far_scale, &enter, &leave);
    const __m256i missed = _mm256_cmpgt_epi32(enter, leave);
    tbvhi_avx2_store(keys, _mm256_or_si256(enter, missed));
    return tbvhi_avx2_signs(missed) ^ TBVHI_ALL_CHILDREN;
}

/* Puts each child's index in its key, as tbvhi_key does. A sorted key then tells a permutation which link to take. */
TBVHI_AVX2 TBVHI_INLINE __m256i tbvhi_avx2_number_keys(const uint32_t *keys) {
    return _mm256_or_si256(_mm256_and_si256(tbvhi_avx2_load(keys), _mm256_set1_epi32(~(int)TBVHI_CHILD_MASK)),
                           tbvhi_avx2_lane_indices());
}

/* Shuffles of each four lanes, abcd. */
#define TBVHI_BADC 0xb1
#define TBVHI_CDAB 0x4e
#define TBVHI_DCBA 0x1b

/* A bitonic network that sorts `keys` downward. Each exchange pairs the lanes off by a shuffle, and of each pair the
 * lane in the mask takes the smaller key. */
#define TBVHI_SORT_EIGHT(keys, exchange)                                                                               \
    exchange(keys, _mm256_shuffle_epi32(keys, TBVHI_BADC), 0xaa);                                                      \
    exchange(keys, _mm256_shuffle_epi32(keys, TBVHI_DCBA), 0x3c);                                                      \
    exchange(keys, _mm256_shuffle_epi32(keys, TBVHI_BADC), 0x5a);                                                      \
    exchange(keys, _mm256_permute2x128_si256(keys, keys, 1), 0xf0);                                                    \
    exchange(keys, _mm256_shuffle_epi32(keys, TBVHI_CDAB), 0xcc);                                                      \
    exchange(keys, _mm256_shuffle_epi32(keys, TBVHI_BADC), 0xaa)

#define TBVHI_AVX2_EXCHANGE(keys, other, mask)                                                                         \
    ((keys) = _mm256_blend_epi32(_mm256_max_epi32(keys, other), _mm256_min_epi32(keys, other), mask))

TBVHI_AVX2 TBVHI_INLINE uint32_t tbvhi_avx2_push_sorted(const uint32_t *links, __m256i sorted, unsigned mask,
                                                        uint32_t **top) {
    uint32_t *at = *top;
    tbvhi_avx2_store(at, _mm256_permutevar8x32_epi32(tbvhi_avx2_load(links), sorted));
    tbvhi_avx2_store(at + TBVHI_STACK_SIZE, sorted);
    *top = at + _mm_popcnt_u32(mask);
    return tbvhi_pop(top);
}

/* Sorts and pushes all eight children, and keeps those that were hit. It has no branch, which suits a stream. */
TBVHI_AVX2 TBVHI_STEP uint32_t tbvhi_avx2_order_all(const uint32_t *links, const uint32_t *keys, unsigned mask,
                                                    uint32_t **top) {
    __m256i sorted = tbvhi_avx2_number_keys(keys);
    TBVHI_SORT_EIGHT(sorted, TBVHI_AVX2_EXCHANGE);
    return tbvhi_avx2_push_sorted(links, sorted, mask, top);
}

/* Most nodes have two children hit or fewer, and a single ray cannot wait for a whole sort. */
TBVHI_AVX2 TBVHI_INLINE uint32_t tbvhi_order_few(const uint32_t *links, const uint32_t *keys, unsigned mask,
                                                 uint32_t **top, tbvhi_order_step *order_all) {
    if (!mask) return tbvhi_pop(top);
    const unsigned first = tbvhi_lowest_bit(mask), others = mask & (mask - 1);
    if (!others) return links[first];
    if (others & (others - 1)) {
        /* The nearest is found apart, so that the next visit need not wait for the sort. */
        __m256i least = tbvhi_avx2_number_keys(keys);
        least = _mm256_min_epu32(least, _mm256_permute2x128_si256(least, least, 1));
        least = _mm256_min_epu32(least, _mm256_shuffle_epi32(least, TBVHI_CDAB));
        least = _mm256_min_epu32(least, _mm256_shuffle_epi32(least, TBVHI_BADC));
        (void)order_all(links, keys, mask, top);
        return links[_mm_cvtsi128_si32(_mm256_castsi256_si128(least)) & (int)TBVHI_CHILD_MASK];
    }
    const unsigned second = tbvhi_lowest_bit(others);
    const uint32_t first_key = keys[first], second_key = keys[second], first_link = links[first],
                   second_link = links[second];
    if (second_key < first_key) {
        tbvhi_push(top, first_link, first_key);
        TBVHI_KEEP_BRANCH();
        return second_link;
    }
    tbvhi_push(top, second_link, second_key);
    return first_link;
}

TBVHI_AVX2 TBVHI_STEP uint32_t tbvhi_avx2_order(const uint32_t *links, const uint32_t *keys, unsigned mask,
                                                uint32_t **top) {
    return tbvhi_order_few(links, keys, mask, top, tbvhi_avx2_order_all);
}

/* The members of tbvhi_shear, for eight rays or one ray eight times. */
typedef struct tbvhi_avx2_shear {
    __m256 origin[3], slope[2];
    __m256 dir_z, tmin, t;
} tbvhi_avx2_shear;

/* ax * by - ay * bx with the right sign, by Kahan's method: the second fused operation recovers exactly what rounding
 * took from ay * bx. */
TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_edge(__m256 ax, __m256 ay, __m256 bx, __m256 by) {
    const __m256 product = tbvhi_avx2_rounded(_mm256_mul_ps(ay, bx));
    return _mm256_add_ps(tbvhi_avx2_rounded(_mm256_fmsub_ps(ax, by, product)),
                         tbvhi_avx2_rounded(_mm256_fnmadd_ps(ay, bx, product)));
}

/* Edge functions are trusted between these. Outside, the ray is on an edge, or the products may have left the range of
 * floats, and the lane is left undecided. */
#define TBVHI_LEAST_SURE_EDGE 1e-30f
#define TBVHI_LARGEST_SURE_EDGE 1e30f

/* Tests eight triangles against a ray, or a triangle against eight rays, in the lanes of `mask`. `vertices` is by axis,
 * in the shear's order. tbvhi_lanes describes the result. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_test_triangles(__m256 vertices[3][3], const tbvhi_avx2_shear *ray,
                                                           unsigned mask, tbvhi_lanes *lanes) {
    const __m256 zero = _mm256_setzero_ps();
    __m256 x[3], y[3], z[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        z[i] = tbvhi_avx2_rounded(_mm256_sub_ps(vertices[2][i], ray->origin[2]));
        x[i] = _mm256_fnmadd_ps(ray->slope[0], z[i], tbvhi_avx2_rounded(_mm256_sub_ps(vertices[0][i], ray->origin[0])));
        y[i] = _mm256_fnmadd_ps(ray->slope[1], z[i], tbvhi_avx2_rounded(_mm256_sub_ps(vertices[1][i], ray->origin[1])));
    }

    const __m256 w0 = tbvhi_avx2_edge(x[1], y[1], x[2], y[2]), w1 = tbvhi_avx2_edge(x[2], y[2], x[0], y[0]),
                 w2 = tbvhi_avx2_edge(x[0], y[0], x[1], y[1]);
    const __m256 least = _mm256_min_ps(_mm256_min_ps(w0, w1), w2), most = _mm256_max_ps(_mm256_max_ps(w0, w1), w2);
    mask &= ~tbvhi_avx2_both(_mm256_cmp_ps(least, zero, _CMP_LT_OQ), _mm256_cmp_ps(most, zero, _CMP_GT_OQ));
    if (!mask) return 0;

    const __m256 sum = _mm256_add_ps(_mm256_add_ps(w0, w1), w2), per_sum = tbvhi_avx2_div(_mm256_set1_ps(1.0f), sum);
    const __m256 u = _mm256_mul_ps(w1, per_sum), v = _mm256_mul_ps(w2, per_sum);
    const __m256 t = tbvhi_avx2_div(
        _mm256_fmadd_ps(u, _mm256_sub_ps(z[1], z[0]), _mm256_fmadd_ps(v, _mm256_sub_ps(z[2], z[0]), z[0])), ray->dir_z);
    _mm256_storeu_ps(lanes->t, t);
    _mm256_storeu_ps(lanes->u, u);
    _mm256_storeu_ps(lanes->v, v);
    _mm256_storeu_ps(lanes->facing, _mm256_xor_ps(sum, ray->dir_z));
    const __m256 smallest = _mm256_max_ps(least, _mm256_sub_ps(zero, most));
    const unsigned undecided =
        mask &
        ~tbvhi_avx2_both(_mm256_cmp_ps(smallest, _mm256_set1_ps(TBVHI_LEAST_SURE_EDGE), _CMP_GT_OQ),
                         _mm256_cmp_ps(tbvhi_avx2_abs(sum), _mm256_set1_ps(TBVHI_LARGEST_SURE_EDGE), _CMP_LT_OQ));
    mask &= tbvhi_avx2_both(_mm256_cmp_ps(t, ray->tmin, _CMP_GT_OQ), _mm256_cmp_ps(t, ray->t, _CMP_LE_OQ));
    if (!TBVHI_RARELY(undecided)) return mask;
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        _mm256_storeu_ps(lanes->x[i], x[i]);
        _mm256_storeu_ps(lanes->y[i], y[i]);
        _mm256_storeu_ps(lanes->z[i], z[i]);
    }
    return (mask & ~undecided) | undecided << TBVHI_UNDECIDED_SHIFT;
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
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const float *row = tbvhi_triangle_row(leaf, shear->axes[axis], 0);
        TBVHI_FORGET(row);
        TBVHI_UNROLL
        for (size_t i = 0; i < 3; i++) vertices[axis][i] = _mm256_loadu_ps(row + i * leaf.count);
    }
    return tbvhi_avx2_test_triangles(vertices, &ray, (1u << leaf.count) - 1, lanes);
}

#endif

#endif
