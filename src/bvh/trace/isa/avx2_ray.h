/* ---- Preparing an ordinary ray, on AVX2 ----
 *
 * This gives the values of ray.h in a third of the instructions, which shows in short rays and at each instance. */
#ifndef TBVHI_TRACE_ISA_AVX2_RAY_H
#define TBVHI_TRACE_ISA_AVX2_RAY_H

#include "../../api.h"
#include "../../../format.h"
#include "../../base/platform.h"
#include "../../base/assertions.h"
#include "../../base/scalar.h"
#include "../../base/simd4.h"
#include "../ray.h"
#include "simd8.h"

#ifdef TBVHI_AVX

/* By main axis: the axes of the shear, and then the fourth lane. */
static const uint32_t tbvhi_shear_axes[3][4] = {{1, 2, 0, 3}, {2, 0, 1, 3}, {0, 1, 2, 3}};

TBVHI_AVX2 TBVHI_INLINE __m128i tbvhi_avx2_magnitudes(__m128 values) {
    return _mm_and_si128(_mm_castps_si128(values), _mm_set1_epi32((int)TBVHI_MAGNITUDE_MASK));
}

/* Does what tbvhi_set_rows does. */
TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_set_rows(tbvhi_slabs *slabs, __m128 dir) {
    const __m128i row = _mm_set1_epi32(TBVHI_ROW_BYTES);
    const __m128i backward = _mm_and_si128(_mm_srai_epi32(_mm_castps_si128(dir), TBVHI_SIGN_SHIFT), row);
    const __m128i near_rows = _mm_or_si128(backward, _mm_setr_epi32(0, 2 * TBVHI_ROW_BYTES, 4 * TBVHI_ROW_BYTES, 0));
    _mm_storeu_si128((__m128i *)(void *)slabs->near_row, near_rows);
    _mm_storeu_si128((__m128i *)(void *)slabs->far_row, _mm_xor_si128(near_rows, row));
}

/* A tbvhi_preparation. */
TBVHI_AVX2 TBVHI_STEP bool tbvhi_avx2_prepare(const tbvh_ray *ray, float t, float near_limit, tbvhi_slabs *slabs,
                                              tbvhi_shear *shear) {
    const __m128 origin = tbvhi_f4_load(ray), given_dir = tbvhi_f4_load((const char *)ray + offsetof(tbvh_ray, dir));
    const __m128 dir = _mm_insert_ps(given_dir, _mm_set_ss(t), 3 << 4);
    const __m128i sizes = tbvhi_avx2_magnitudes(dir);
    const __m128i length = _mm_max_epi32(_mm_max_epi32(_mm_shuffle_epi32(sizes, 0x00), _mm_shuffle_epi32(sizes, 0x55)),
                                         _mm_shuffle_epi32(sizes, 0xaa));

    /* As tbvhi_ray_is_ordinary. Floats that are not negative compare as their bits do, which leaves out the NaNs. */
    const __m128i far_out = _mm_insert_epi32(_mm_set1_epi32((int)tbvhi_bits(near_limit)), (int)tbvhi_bits(t), 3);
    const __m128i too_long =
        _mm_setr_epi32(TBVHI_INFINITY_BITS, TBVHI_INFINITY_BITS, TBVHI_INFINITY_BITS, TBVHI_INFINITY_BITS + 1);
    const __m128i fits = _mm_and_si128(
        _mm_and_si128(_mm_cmpgt_epi32(far_out, tbvhi_avx2_magnitudes(origin)), _mm_cmpgt_epi32(too_long, sizes)),
        _mm_cmpgt_epi32(length, _mm_setzero_si128()));
    if (TBVHI_RARELY(!((_mm_movemask_ps(_mm_castsi128_ps(fits)) == TBVHI_LANES_XYZW) & (ray->tmin >= 0.0f))))
        return false;

    tbvhi_prepare_planes(ray, _mm_castsi128_ps(length), t, slabs);
    tbvhi_avx2_set_rows(slabs, dir);
    if (!shear) return true;
    const unsigned main_axis =
        tbvhi_lowest_bit((unsigned)_mm_movemask_ps(_mm_castsi128_ps(_mm_cmpeq_epi32(sizes, length))));
    const __m128i axes = _mm_loadu_si128((const __m128i *)(const void *)tbvhi_shear_axes[main_axis]);
    const __m128 turned = _mm_permutevar_ps(dir, axes);
    const __m128 slopes = tbvhi_f4_div(_mm_movelh_ps(turned, turned), _mm_permute_ps(turned, 0xaa));
    tbvhi_f4_store(shear, _mm_permutevar_ps(origin, axes));
    tbvhi_f4_store((char *)shear + offsetof(tbvhi_shear, slope), _mm_blend_ps(slopes, turned, 0xc));
    _mm_storeu_si128((__m128i *)(void *)shear->axes, axes);
    return true;
}

#endif

#endif
