/* ---- AVX2 with FMA: the functions for rays, streams and packets ---- */
#ifndef TBVHI_TRACE_ISA_AVX2_H
#define TBVHI_TRACE_ISA_AVX2_H

#include "../../api.h"
#include "../../base/platform.h"
#include "../../tree/tree.h"
#include "avx2_kinds.h"
#include "../ray_walk.h"
#include "simd8.h"
#include "avx2_nodes.h"
#include "avx2_leaves.h"
#include "avx2_packet.h"
#include "avx2_ray.h"
#include "avx2_stream.h"

#ifdef TBVHI_AVX

TBVHI_DEFINE_TRACES(tbvhi_avx2, TBVHI_AVX2, tbvhi_avx2_prepare, tbvhi_avx2_test_node, tbvhi_avx2_order,
                    tbvhi_avx2_test_leaf)
TBVHI_DEFINE_STREAMS(tbvhi_avx2_stream, TBVHI_AVX2, false, tbvhi_avx2_order_all)
TBVHI_DEFINE_STREAMS(tbvhi_scene_stream, TBVHI_AVX2, true, tbvhi_avx2_order_all)

static const tbvhi_isa tbvhi_isa_avx2 = {TBVH_ISA_AVX2,
                                         {tbvhi_avx2_closest, tbvhi_avx2_any},
                                         {tbvhi_avx2_general_closest, tbvhi_avx2_general_any},
                                         {tbvhi_avx2_stream_closest, tbvhi_avx2_stream_any},
                                         {tbvhi_scene_stream_closest, tbvhi_scene_stream_any},
                                         tbvhi_trace_packet,
                                         tbvhi_avx2_kinds};

#endif

#endif
