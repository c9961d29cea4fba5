/* ---- The three operations on four lanes: SSE2 and NEON ---- */
#ifndef TBVHI_TRACE_ISA_SIMD128_H
#define TBVHI_TRACE_ISA_SIMD128_H

#include "../../api.h"
#include "../../base/platform.h"
#include "../../base/simd4.h"
#include "../../tree/node.h"
#include "../../tree/tree.h"
#include "../../tree/triangle_slots.h"
#include "../walk.h"
#include "../dispatch.h"
#include "../ray.h"
#include "../triangle.h"
#include "../ray_walk.h"

#if defined(TBVHI_SSE2) || defined(TBVHI_NEON)
#define TBVHI_SIMD128

TBVHI_INLINE tbvhi_f4 tbvhi_simd128_plane_distances(const float *planes, float scale, float offset) {
    return tbvhi_f4_add(tbvhi_f4_scale(tbvhi_f4_load(planes), scale), tbvhi_f4_splat(offset));
}

TBVHI_INLINE unsigned tbvhi_simd128_test_half(const tbvhi_node *node, const tbvhi_slabs *slabs, const float *far_scale,
                                              unsigned first, uint32_t *keys) {
    tbvhi_f4 enter = tbvhi_f4_splat(slabs->from), leave = tbvhi_f4_splat(slabs->to);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        enter = tbvhi_f4_max(tbvhi_simd128_plane_distances(tbvhi_row(node, slabs->near_row[axis]) + first,
                                                           slabs->scale[axis], slabs->near_offset[axis]),
                             enter);
        leave = tbvhi_f4_min(tbvhi_simd128_plane_distances(tbvhi_row(node, slabs->far_row[axis]) + first,
                                                           far_scale[axis], slabs->far_offset[axis]),
                             leave);
    }
    tbvhi_f4_store(keys + first, enter);
    return (tbvhi_f4_less(leave, enter) ^ TBVHI_LANES_XYZW) << first;
}

TBVHI_STEP unsigned tbvhi_simd128_test_node(const tbvhi_node *node, const tbvhi_slabs *slabs, const float *far_scale,
                                            uint32_t *keys) {
    return tbvhi_simd128_test_half(node, slabs, far_scale, 0, keys) |
           tbvhi_simd128_test_half(node, slabs, far_scale, 4, keys);
}

TBVHI_INLINE tbvhi_f4 tbvhi_simd128_relative(tbvhi_triangles leaf, const tbvhi_shear *shear, unsigned axis,
                                             unsigned vertex, unsigned first) {
    const tbvhi_f4 row = tbvhi_f4_load(tbvhi_triangle_row(leaf, shear->axes[axis], vertex) + first);
    return tbvhi_f4_rounded(tbvhi_f4_sub(row, tbvhi_f4_splat(shear->origin[axis])));
}

TBVHI_INLINE tbvhi_f4 tbvhi_simd128_shear(tbvhi_f4 across, tbvhi_f4 along, float slope) {
    return tbvhi_f4_rounded(tbvhi_f4_sub(across, tbvhi_f4_rounded(tbvhi_f4_scale(along, slope))));
}

/* As tbvhi_portable_test_leaf, for four triangles at a time. */
TBVHI_STEP unsigned tbvhi_simd128_test_leaf(tbvhi_triangles leaf, const tbvhi_shear *shear, tbvhi_lanes *lanes) {
    unsigned mask = 0;
    for (unsigned first = 0; first < leaf.count; first += 4) {
        tbvhi_f4 x[3], y[3];
        TBVHI_UNROLL
        for (unsigned vertex = 0; vertex < 3; vertex++) {
            const tbvhi_f4 z = tbvhi_simd128_relative(leaf, shear, 2, vertex, first);
            x[vertex] = tbvhi_simd128_shear(tbvhi_simd128_relative(leaf, shear, 0, vertex, first), z, shear->slope[0]);
            y[vertex] = tbvhi_simd128_shear(tbvhi_simd128_relative(leaf, shear, 1, vertex, first), z, shear->slope[1]);
            tbvhi_f4_store(&lanes->x[vertex][first], x[vertex]);
            tbvhi_f4_store(&lanes->y[vertex][first], y[vertex]);
            tbvhi_f4_store(&lanes->z[vertex][first], z);
        }
        unsigned below = 0, above = 0;
        TBVHI_UNROLL
        for (unsigned a = 0; a < 3; a++) {
            const tbvhi_f4 plus = tbvhi_f4_rounded(tbvhi_f4_mul(x[a], y[(a + 1) % 3]));
            const tbvhi_f4 minus = tbvhi_f4_rounded(tbvhi_f4_mul(y[a], x[(a + 1) % 3]));
            below |= tbvhi_f4_less(plus, minus);
            above |= tbvhi_f4_less(minus, plus);
        }
        mask |= ((below & above) ^ TBVHI_LANES_XYZW) << first;
    }
    return (mask & ((1u << leaf.count) - 1)) << TBVHI_UNDECIDED_SHIFT;
}

TBVHI_DEFINE_TRACES(tbvhi_simd128, TBVHI_ANY_TARGET, tbvhi_simd128_test_node, tbvhi_order_by_insertion,
                    tbvhi_simd128_test_leaf)

static const tbvhi_isa tbvhi_isa_simd128 = {TBVH_ISA_SIMD128,
                                            {tbvhi_simd128_closest, tbvhi_simd128_any},
                                            {tbvhi_simd128_general_closest, tbvhi_simd128_general_any},
                                            {NULL, NULL},
                                            NULL};

#endif

#endif
