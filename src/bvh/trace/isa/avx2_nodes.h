/* ---- Testing and ordering the children of a node, on AVX2 with FMA ---- */
#ifndef TBVHI_TRACE_ISA_AVX2_NODES_H
#define TBVHI_TRACE_ISA_AVX2_NODES_H

#include "../../../format.h"
#include "../../base/platform.h"
#include "../../tree/node.h"
#include "../walk.h"
#include "../ray.h"
#include "simd8.h"

#ifdef TBVHI_AVX

/* `anchor` is NULL for an ordinary ray. */
TBVHI_AVX2 TBVHI_INLINE __m256i tbvhi_avx2_plane_distances(const float *row, const float *anchor, float scale,
                                                           float offset) {
    const __m256 planes = _mm256_loadu_ps(row), scales = _mm256_set1_ps(scale), offsets = _mm256_set1_ps(offset);
    if (!anchor) return _mm256_castps_si256(_mm256_fmadd_ps(planes, scales, offsets));
    const __m256 apart = _mm256_fmsub_ps(planes, _mm256_set1_ps(TBVHI_ANCHOR_SCALE), _mm256_set1_ps(*anchor));
    return _mm256_castps_si256(_mm256_mul_ps(_mm256_add_ps(tbvhi_avx2_rounded(apart), offsets), scales));
}

/* Gives where the ray enters and leaves each child. Minima and maxima are quicker on the floats' bits as integers. That
 * order is wrong only among negative distances, and it does no harm: `from` outweighs any negative entry, and any
 * negative exit is a miss. */
TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_clip(const tbvhi_node *node, const tbvhi_slabs *slabs, const float *far_scale,
                                             bool anchored, __m256i *enter, __m256i *leave) {
    __m256i enters[3], exits[3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const float *anchor = anchored ? &slabs->anchor[axis] : NULL;
        enters[axis] = tbvhi_avx2_plane_distances(tbvhi_row(node, slabs->near_row[axis]), anchor, slabs->scale[axis],
                                                  slabs->near_offset[axis]);
        exits[axis] = tbvhi_avx2_plane_distances(tbvhi_row(node, slabs->far_row[axis]), anchor, far_scale[axis],
                                                 slabs->far_offset[axis]);
    }
    const __m256i from = _mm256_castps_si256(_mm256_set1_ps(slabs->from)),
                  to = _mm256_castps_si256(_mm256_set1_ps(slabs->to));
    *enter = _mm256_max_epi32(_mm256_max_epi32(enters[0], from), _mm256_max_epi32(enters[1], enters[2]));
    *leave = _mm256_min_epi32(_mm256_min_epi32(exits[0], to), _mm256_min_epi32(exits[1], exits[2]));
}

/* The result of a tbvhi_node_test. A child that is missed gets a key of all ones, which sorts as -1 below the others.
 */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_judge(__m256i enter, __m256i leave, uint32_t *keys) {
    const __m256i missed =
        _mm256_cmpgt_epi32(enter, _mm256_add_epi32(leave, _mm256_set1_epi32(TBVHI_SLAB_SLACK_STEPS)));
    tbvhi_avx2_store(keys, _mm256_or_si256(enter, missed));
    return tbvhi_avx2_signs(missed) ^ TBVHI_ALL_CHILDREN;
}

TBVHI_AVX2 TBVHI_STEP unsigned tbvhi_avx2_test_node(const tbvhi_node *node, const tbvhi_slabs *slabs,
                                                    const float *far_scale, bool anchored, uint32_t *keys) {
    __m256i enter, leave;
    tbvhi_avx2_clip(node, slabs, far_scale, anchored, &enter, &leave);
    return tbvhi_avx2_judge(enter, leave, keys);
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

#endif

#endif
