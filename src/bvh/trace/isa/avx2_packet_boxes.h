/* ---- Testing a box against each ray of a packet, eight at a time or sixteen ---- */
#ifndef TBVHI_TRACE_ISA_AVX2_PACKET_BOXES_H
#define TBVHI_TRACE_ISA_AVX2_PACKET_BOXES_H

#include "../../base/platform.h"
#include "../dispatch.h"
#include "../ray.h"
#include "simd8.h"

#ifdef TBVHI_AVX

#define TBVHI_GROUP_RAYS 8u
#define TBVHI_PACKET_GROUPS (TBVHI_PACKET_SIZE / TBVHI_GROUP_RAYS)

/* The members of tbvhi_slabs, by axis in the order of the shear, and by group. A ray that needs no more visits ends at
 * -1. */
typedef struct tbvhi_packet_slabs {
    TBVHI_ON_A_CACHE_LINE __m256 scale[3][TBVHI_PACKET_GROUPS];
    __m256 near_offset[3][TBVHI_PACKET_GROUPS], far_offset[3][TBVHI_PACKET_GROUPS];
    __m256 from[TBVHI_PACKET_GROUPS], to[TBVHI_PACKET_GROUPS];
} tbvhi_packet_slabs;

/* These two return a bit for each ray that enters the box. The number of groups is even. */
TBVHI_AVX2 TBVHI_INLINE uint64_t tbvhi_avx2_test_box(const tbvhi_packet_slabs *rays, unsigned groups,
                                                     const float near_planes[3], const float far_planes[3]) {
    __m256 near_at[3], far_at[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        near_at[i] = _mm256_set1_ps(near_planes[i]);
        far_at[i] = _mm256_set1_ps(far_planes[i]);
    }
    uint64_t entering = 0;
    for (size_t group = groups; group-- > 0;) {
        __m256 enter = rays->from[group], leave = rays->to[group];
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            enter =
                _mm256_max_ps(enter, _mm256_fmadd_ps(near_at[i], rays->scale[i][group], rays->near_offset[i][group]));
            leave = _mm256_min_ps(leave, _mm256_fmadd_ps(far_at[i], rays->scale[i][group], rays->far_offset[i][group]));
        }
        leave = _mm256_mul_ps(leave, _mm256_set1_ps(TBVHI_SLAB_SLACK));
        entering = entering << TBVHI_GROUP_RAYS | (unsigned)_mm256_movemask_ps(_mm256_cmp_ps(enter, leave, _CMP_LE_OQ));
    }
    return entering;
}

TBVHI_AVX512 TBVHI_NOINLINE uint64_t tbvhi_avx512_test_box(const tbvhi_packet_slabs *rays, unsigned groups,
                                                           const float near_planes[3], const float far_planes[3]) {
    /* g++ 12 warns of its own header in the forms of min and max that take no mask. */
    const __mmask16 every_lane = 0xffff;
    __m512 near_at[3], far_at[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        near_at[i] = _mm512_set1_ps(near_planes[i]);
        far_at[i] = _mm512_set1_ps(far_planes[i]);
    }
    uint64_t entering = 0;
    for (size_t group = groups; group > 0;) {
        group -= 2;
        __m512 enter = _mm512_loadu_ps(&rays->from[group]), leave = _mm512_loadu_ps(&rays->to[group]);
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            const __m512 scale = _mm512_loadu_ps(&rays->scale[i][group]);
            enter = _mm512_maskz_max_ps(
                every_lane, enter, _mm512_fmadd_ps(near_at[i], scale, _mm512_loadu_ps(&rays->near_offset[i][group])));
            leave = _mm512_maskz_min_ps(
                every_lane, leave, _mm512_fmadd_ps(far_at[i], scale, _mm512_loadu_ps(&rays->far_offset[i][group])));
        }
        leave = _mm512_mul_ps(leave, _mm512_set1_ps(TBVHI_SLAB_SLACK));
        entering = entering << 2 * TBVHI_GROUP_RAYS | _mm512_cmp_ps_mask(enter, leave, _CMP_LE_OQ);
    }
    return entering;
}

#endif

#endif
