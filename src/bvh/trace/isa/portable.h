/* ---- The three operations in plain C ---- */
#ifndef TBVHI_TRACE_ISA_PORTABLE_H
#define TBVHI_TRACE_ISA_PORTABLE_H

#include "../../api.h"
#include "../../base/platform.h"
#include "../../base/scalar.h"
#include "../../tree/node.h"
#include "../../tree/tree.h"
#include "../../tree/triangle_slots.h"
#include "../walk.h"
#include "../ray.h"
#include "../triangle.h"
#include "../ray_walk.h"

/* `anchor` is NULL for an ordinary ray. */
TBVHI_INLINE float tbvhi_plane_distance(float plane, const float *anchor, float scale, float offset) {
    return anchor ? (tbvhi_rounded(plane * TBVHI_ANCHOR_SCALE - *anchor) + offset) * scale : plane * scale + offset;
}

TBVHI_STEP unsigned tbvhi_portable_test_node(const tbvhi_node *node, const tbvhi_slabs *slabs, const float *far_scale,
                                             bool anchored, uint32_t *keys) {
    unsigned mask = 0;
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
        float enter = slabs->from, leave = slabs->to;
        for (unsigned axis = 0; axis < 3; axis++) {
            const float *anchor = anchored ? &slabs->anchor[axis] : NULL;
            enter = tbvhi_maxf(tbvhi_plane_distance(tbvhi_row(node, slabs->near_row[axis])[child], anchor,
                                                    slabs->scale[axis], slabs->near_offset[axis]),
                               enter);
            leave = tbvhi_minf(tbvhi_plane_distance(tbvhi_row(node, slabs->far_row[axis])[child], anchor,
                                                    far_scale[axis], slabs->far_offset[axis]),
                               leave);
        }
        keys[child] = tbvhi_bits(enter);
        mask |= (enter <= leave * TBVHI_SLAB_SLACK ? 1u : 0u) << child;
    }
    return mask;
}

/* A triangle with edge functions that certainly have both signs is missed. Every other is left undecided. */
TBVHI_STEP unsigned tbvhi_portable_test_leaf(tbvhi_triangles leaf, const tbvhi_shear *shear, tbvhi_lanes *lanes) {
    unsigned mask = 0;
    (void)lanes;
    for (unsigned lane = 0; lane < leaf.count; lane++) {
        float x[3], y[3], across = 0.0f, along = 0.0f;
        for (unsigned vertex = 0; vertex < 3; vertex++) {
            float relative[3];
            for (unsigned axis = 0; axis < 3; axis++)
                relative[axis] =
                    tbvhi_rounded(tbvhi_triangle_row(leaf, shear->axes[axis], vertex)[lane] - shear->origin[axis]);
            x[vertex] = relative[0] - shear->slope[0] * relative[2];
            y[vertex] = relative[1] - shear->slope[1] * relative[2];
            across += x[vertex] * x[vertex] + y[vertex] * y[vertex];
            along += relative[2] * relative[2];
        }
        const float error = across * TBVHI_EDGE_ERROR_ACROSS + along * TBVHI_EDGE_ERROR_ALONG + TBVHI_LEAST_EDGE_ERROR;
        bool below = false, above = false;
        for (unsigned a = 0; a < 3; a++) {
            const float edge = x[a] * y[(a + 1) % 3] - y[a] * x[(a + 1) % 3];
            below |= edge < -error;
            above |= edge > error;
        }
        mask |= (below && above ? 0u : 1u) << (TBVHI_UNDECIDED_SHIFT + lane);
    }
    return mask;
}

TBVHI_DEFINE_TRACE(tbvhi_portable_closest, TBVHI_ANY_TARGET, true, false, tbvhi_prepare_ray, tbvhi_portable_test_node,
                   tbvhi_order_by_insertion, tbvhi_portable_test_leaf)
TBVHI_DEFINE_TRACE(tbvhi_portable_any, TBVHI_ANY_TARGET, true, true, tbvhi_prepare_ray, tbvhi_portable_test_node,
                   tbvhi_order_by_insertion, tbvhi_portable_test_leaf)

static const tbvhi_isa tbvhi_isa_portable = {TBVH_ISA_PORTABLE,
                                             {tbvhi_portable_closest, tbvhi_portable_any},
                                             {tbvhi_portable_closest, tbvhi_portable_any},
                                             {NULL, NULL},
                                             {NULL, NULL},
                                             NULL,
                                             NULL};

#endif
