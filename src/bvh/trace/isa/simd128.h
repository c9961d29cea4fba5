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

/* `anchor` is NULL for an ordinary ray. */
TBVHI_INLINE tbvhi_f4 tbvhi_simd128_plane_distances(const float *row, const float *anchor, float scale, float offset) {
    const tbvhi_f4 planes = tbvhi_f4_load(row);
    if (!anchor) return tbvhi_f4_add(tbvhi_f4_scale(planes, scale), tbvhi_f4_splat(offset));
    const tbvhi_f4 apart = tbvhi_f4_sub(tbvhi_f4_scale(planes, TBVHI_ANCHOR_SCALE), tbvhi_f4_splat(*anchor));
    return tbvhi_f4_scale(tbvhi_f4_add(tbvhi_f4_rounded(apart), tbvhi_f4_splat(offset)), scale);
}

TBVHI_INLINE unsigned tbvhi_simd128_test_half(const tbvhi_node *node, const tbvhi_slabs *slabs, const float *far_scale,
                                              bool anchored, unsigned first, uint32_t *keys) {
    tbvhi_f4 enter = tbvhi_f4_splat(slabs->from), leave = tbvhi_f4_splat(slabs->to);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const float *anchor = anchored ? &slabs->anchor[axis] : NULL;
        enter = tbvhi_f4_max(tbvhi_simd128_plane_distances(tbvhi_row(node, slabs->near_row[axis]) + first, anchor,
                                                           slabs->scale[axis], slabs->near_offset[axis]),
                             enter);
        leave = tbvhi_f4_min(tbvhi_simd128_plane_distances(tbvhi_row(node, slabs->far_row[axis]) + first, anchor,
                                                           far_scale[axis], slabs->far_offset[axis]),
                             leave);
    }
    tbvhi_f4_store(keys + first, enter);
    return (tbvhi_f4_less(tbvhi_f4_scale(leave, TBVHI_SLAB_SLACK), enter) ^ TBVHI_LANES_XYZW) << first;
}

TBVHI_STEP unsigned tbvhi_simd128_test_node(const tbvhi_node *node, const tbvhi_slabs *slabs, const float *far_scale,
                                            bool anchored, uint32_t *keys) {
    return tbvhi_simd128_test_half(node, slabs, far_scale, anchored, 0, keys) |
           tbvhi_simd128_test_half(node, slabs, far_scale, anchored, 4, keys);
}

TBVHI_INLINE tbvhi_f4 tbvhi_simd128_relative(tbvhi_triangles leaf, const tbvhi_shear *shear, unsigned axis,
                                             unsigned vertex, unsigned first) {
    const tbvhi_f4 row = tbvhi_f4_load(tbvhi_triangle_row(leaf, shear->axes[axis], vertex) + first);
    return tbvhi_f4_rounded(tbvhi_f4_sub(row, tbvhi_f4_splat(shear->origin[axis])));
}

/* As tbvhi_portable_test_leaf, for four triangles at a time. */
TBVHI_STEP unsigned tbvhi_simd128_test_leaf(tbvhi_triangles leaf, const tbvhi_shear *shear, tbvhi_lanes *lanes) {
    unsigned mask = 0;
    (void)lanes;
    for (unsigned first = 0; first < leaf.count; first += 4) {
        tbvhi_f4 x[3], y[3], across = tbvhi_f4_splat(0.0f), along = across;
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            const tbvhi_f4 z = tbvhi_simd128_relative(leaf, shear, 2, i, first);
            x[i] = tbvhi_f4_sub(tbvhi_simd128_relative(leaf, shear, 0, i, first), tbvhi_f4_scale(z, shear->slope[0]));
            y[i] = tbvhi_f4_sub(tbvhi_simd128_relative(leaf, shear, 1, i, first), tbvhi_f4_scale(z, shear->slope[1]));
            across = tbvhi_f4_add(across, tbvhi_f4_add(tbvhi_f4_mul(x[i], x[i]), tbvhi_f4_mul(y[i], y[i])));
            along = tbvhi_f4_add(along, tbvhi_f4_mul(z, z));
        }
        const tbvhi_f4 error = tbvhi_f4_add(
            tbvhi_f4_scale(across, TBVHI_EDGE_ERROR_ACROSS),
            tbvhi_f4_add(tbvhi_f4_scale(along, TBVHI_EDGE_ERROR_ALONG), tbvhi_f4_splat(TBVHI_LEAST_EDGE_ERROR)));
        tbvhi_f4 edges[3];
        TBVHI_UNROLL
        for (unsigned a = 0; a < 3; a++)
            edges[a] = tbvhi_f4_sub(tbvhi_f4_mul(x[a], y[(a + 1) % 3]), tbvhi_f4_mul(y[a], x[(a + 1) % 3]));
        const tbvhi_f4 least = tbvhi_f4_min(tbvhi_f4_min(edges[0], edges[1]), edges[2]),
                       most = tbvhi_f4_max(tbvhi_f4_max(edges[0], edges[1]), edges[2]);
        const unsigned missed = tbvhi_f4_less(least, tbvhi_f4_scale(error, -1.0f)) & tbvhi_f4_less(error, most);
        mask |= (missed ^ TBVHI_LANES_XYZW) << first;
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
