/* ---- AVX-512, still on eight lanes: masks shorten the sort, and twice the registers hold the whole ray ---- */
#ifndef TBVHI_TRACE_ISA_AVX512_H
#define TBVHI_TRACE_ISA_AVX512_H

#include "../../api.h"
#include "../../base/platform.h"
#include "../../tree/tree.h"
#include "avx2_kinds.h"
#include "../ray_walk.h"
#include "simd8.h"
#include "avx2_nodes.h"
#include "avx2.h"
#include "avx2_leaves.h"
#include "avx2_packet.h"
#include "avx2_ray.h"
#include "avx2_stream.h"

#ifdef TBVHI_AVX

#define TBVHI_AVX512_EXCHANGE(keys, other, mask)                                                                       \
    ((keys) = _mm256_mask_min_epi32(_mm256_max_epi32(keys, other), mask, keys, other))

TBVHI_AVX512 TBVHI_STEP uint32_t tbvhi_avx512_order_all(const uint32_t *links, const uint32_t *keys, unsigned mask,
                                                        uint32_t **top) {
    __m256i sorted = tbvhi_avx2_number_keys(keys);
    TBVHI_SORT_EIGHT(sorted, TBVHI_AVX512_EXCHANGE);
    return tbvhi_avx2_push_sorted(links, sorted, mask, top);
}

TBVHI_AVX512 TBVHI_STEP uint32_t tbvhi_avx512_order(const uint32_t *links, const uint32_t *keys, unsigned mask,
                                                    uint32_t **top) {
    return tbvhi_order_few(links, keys, mask, top, tbvhi_avx512_order_all);
}

TBVHI_DEFINE_TRACE(tbvhi_avx512_closest, TBVHI_AVX512, false, false, tbvhi_avx2_prepare, tbvhi_avx2_test_node,
                   tbvhi_avx512_order, tbvhi_avx2_test_leaf)
TBVHI_DEFINE_TRACE(tbvhi_avx512_any, TBVHI_AVX512, false, true, tbvhi_avx2_prepare, tbvhi_avx2_test_node,
                   tbvhi_avx512_order, tbvhi_avx2_test_leaf)
TBVHI_DEFINE_STREAMS(tbvhi_avx512_stream, TBVHI_AVX512, false, tbvhi_avx512_order_all)

static const tbvhi_isa tbvhi_isa_avx512 = {TBVH_ISA_AVX512,
                                           {tbvhi_avx512_closest, tbvhi_avx512_any},
                                           {tbvhi_avx2_general_closest, tbvhi_avx2_general_any},
                                           {tbvhi_avx512_stream_closest, tbvhi_avx512_stream_any},
                                           {tbvhi_scene_stream_closest, tbvhi_scene_stream_any},
                                           tbvhi_trace_packet,
                                           tbvhi_avx2_kinds};

#endif

#endif
