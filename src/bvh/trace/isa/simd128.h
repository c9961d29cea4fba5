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

/* A coordinate of four triangles, from lane `first` on, less `from`. The axis is the shear's. */
TBVHI_INLINE tbvhi_f4 tbvhi_simd128_apart(tbvhi_triangles leaf, const tbvhi_shear *shear, unsigned axis,
                                          unsigned vertex, unsigned first, tbvhi_f4 from) {
    const tbvhi_f4 row = tbvhi_f4_load(tbvhi_triangle_row(leaf, shear->axes[axis], vertex) + first);
    return tbvhi_f4_rounded(tbvhi_f4_sub(row, from));
}

TBVHI_INLINE tbvhi_f4 tbvhi_simd128_dot(const tbvhi_f4 a[3], const tbvhi_f4 b[3]) {
    return tbvhi_f4_add(tbvhi_f4_add(tbvhi_f4_mul(a[0], b[0]), tbvhi_f4_mul(a[1], b[1])), tbvhi_f4_mul(a[2], b[2]));
}

/* Fills in four lanes as if all were hit. Their edge functions are `weights`, and `inside` has those that are. */
TBVHI_INLINE tbvhi_findings tbvhi_simd128_meet_planes(tbvhi_triangles leaf, const tbvhi_shear *shear, unsigned first,
                                                      const tbvhi_f4 weights[3], unsigned inside, tbvhi_lanes *lanes) {
    tbvhi_f4 corner[3], edges[2][3], normal[3], volume = tbvhi_f4_splat(1.0f);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const tbvhi_f4 vertex = tbvhi_f4_load(tbvhi_triangle_row(leaf, shear->axes[axis], 0) + first);
        corner[axis] = tbvhi_simd128_apart(leaf, shear, axis, 0, first, tbvhi_f4_splat(shear->origin[axis]));
        edges[0][axis] = tbvhi_simd128_apart(leaf, shear, axis, 1, first, vertex);
        edges[1][axis] = tbvhi_simd128_apart(leaf, shear, axis, 2, first, vertex);
        volume = tbvhi_f4_mul(volume, tbvhi_f4_max(tbvhi_f4_abs(edges[0][axis]), tbvhi_f4_abs(edges[1][axis])));
    }
    tbvhi_f4_cross(edges[0], edges[1], normal);
    const tbvhi_f4 dir[3] = {tbvhi_f4_splat(shear->slope[0]), tbvhi_f4_splat(shear->slope[1]), tbvhi_f4_splat(1.0f)};
    const tbvhi_f4 height = tbvhi_simd128_dot(normal, corner), area = tbvhi_simd128_dot(normal, dir);
    const tbvhi_f4 t = tbvhi_f4_div(tbvhi_f4_rounded(tbvhi_f4_div(height, area)), tbvhi_f4_splat(shear->dir_z));
    tbvhi_f4_store(lanes->t + first, t);
    tbvhi_f4_store(lanes->u + first, tbvhi_f4_div(weights[1], area));
    tbvhi_f4_store(lanes->v + first, tbvhi_f4_div(weights[2], area));
    tbvhi_f4_store(lanes->facing + first, tbvhi_f4_scale(area, copysignf(1.0f, shear->dir_z)));

    const tbvhi_f4 size = tbvhi_f4_sub(tbvhi_f4_abs(height), tbvhi_f4_splat(TBVHI_LEAST_EDGE_ERROR));
    const unsigned behind = shear->tmin < 0.0f ? 0 : tbvhi_f4_less(t, tbvhi_f4_splat(0.0f));
    const unsigned precise = tbvhi_f4_less(tbvhi_f4_scale(volume, TBVHI_LEAST_HEIGHT), size) |
                             (tbvhi_f4_less(tbvhi_f4_scale(volume, TBVHI_LEAST_SIGNED_HEIGHT), size) & behind);
    const tbvhi_findings findings = {inside, precise & tbvhi_f4_less(size, tbvhi_f4_splat(FLT_MAX)),
                                     tbvhi_f4_less(tbvhi_f4_splat(shear->tmin), t) &
                                         ~tbvhi_f4_less(tbvhi_f4_splat(shear->t), t)};
    return findings;
}

/* The lanes whose vertices all lie to one side of the ray. That rules out most triangles that it sees edge on. */
TBVHI_INLINE unsigned tbvhi_simd128_beside(const tbvhi_f4 x[3], const tbvhi_f4 y[3], tbvhi_f4 error) {
    unsigned mask = TBVHI_LANES_XYZW;
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++)
        mask &= tbvhi_f4_less(error, tbvhi_f4_add(tbvhi_f4_mul(x[0], x[i]), tbvhi_f4_mul(y[0], y[i])));
    return mask;
}

/* The lanes whose triangles share a plane with a ray that has no slope on one axis. `across` are their sheared
 * coordinates on that axis. */
TBVHI_INLINE unsigned tbvhi_simd128_in_plane(const tbvhi_f4 across[3], float slope) {
    const tbvhi_f4 size =
        tbvhi_f4_add(tbvhi_f4_add(tbvhi_f4_abs(across[0]), tbvhi_f4_abs(across[1])), tbvhi_f4_abs(across[2]));
    return slope == 0.0f ? tbvhi_f4_less(tbvhi_f4_splat(0.0f), size) ^ TBVHI_LANES_XYZW : 0;
}

TBVHI_STEP unsigned tbvhi_simd128_test_leaf(tbvhi_triangles leaf, const tbvhi_shear *shear, tbvhi_lanes *lanes) {
    unsigned bits = 0;
    for (unsigned first = 0; first < leaf.count; first += 4) {
        tbvhi_f4 x[3], y[3], z[3], weights[3];
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            z[i] = tbvhi_simd128_apart(leaf, shear, 2, i, first, tbvhi_f4_splat(shear->origin[2]));
            x[i] = tbvhi_f4_sub(tbvhi_simd128_apart(leaf, shear, 0, i, first, tbvhi_f4_splat(shear->origin[0])),
                                tbvhi_f4_scale(z[i], shear->slope[0]));
            y[i] = tbvhi_f4_sub(tbvhi_simd128_apart(leaf, shear, 1, i, first, tbvhi_f4_splat(shear->origin[1])),
                                tbvhi_f4_scale(z[i], shear->slope[1]));
        }
        tbvhi_f4_cross(x, y, weights);
        const tbvhi_f4 error = tbvhi_f4_add(
            tbvhi_f4_scale(tbvhi_f4_add(tbvhi_simd128_dot(x, x), tbvhi_simd128_dot(y, y)), TBVHI_EDGE_ERROR_ACROSS),
            tbvhi_f4_add(tbvhi_f4_scale(tbvhi_simd128_dot(z, z), TBVHI_EDGE_ERROR_ALONG),
                         tbvhi_f4_splat(TBVHI_LEAST_EDGE_ERROR)));
        const tbvhi_f4 least = tbvhi_f4_min(tbvhi_f4_min(weights[0], weights[1]), weights[2]),
                       most = tbvhi_f4_max(tbvhi_f4_max(weights[0], weights[1]), weights[2]);
        const tbvhi_f4 outside = tbvhi_f4_min(tbvhi_f4_scale(least, -1.0f), most);
        const unsigned mask = ((1u << leaf.count) - 1) >> first & (tbvhi_f4_less(error, outside) ^ TBVHI_LANES_XYZW);
        if (!mask) continue;
        const unsigned inside = tbvhi_f4_less(error, tbvhi_f4_scale(outside, -1.0f));
        unsigned verdict = tbvhi_verdict(tbvhi_simd128_meet_planes(leaf, shear, first, weights, inside, lanes), mask);
        if (TBVHI_RARELY(verdict >> TBVHI_UNDECIDED_SHIFT)) {
            const unsigned missed = tbvhi_simd128_beside(x, y, error) | tbvhi_simd128_in_plane(x, shear->slope[0]) |
                                    tbvhi_simd128_in_plane(y, shear->slope[1]);
            verdict &= ~(missed << TBVHI_UNDECIDED_SHIFT);
        }
        bits |= verdict << first;
    }
    return bits;
}

TBVHI_DEFINE_TRACES(tbvhi_simd128, TBVHI_ANY_TARGET, tbvhi_prepare_ray, tbvhi_simd128_test_node,
                    tbvhi_order_by_insertion, tbvhi_simd128_test_leaf)

static const tbvhi_isa tbvhi_isa_simd128 = {TBVH_ISA_SIMD128,
                                            {tbvhi_simd128_closest, tbvhi_simd128_any},
                                            {tbvhi_simd128_general_closest, tbvhi_simd128_general_any},
                                            {NULL, NULL},
                                            {NULL, NULL},
                                            NULL,
                                            NULL};

#endif

#endif
