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
#include "../dispatch.h"
#include "../ray.h"
#include "../triangle.h"
#include "../ray_walk.h"

TBVHI_STEP unsigned tbvhi_portable_test_node(const tbvhi_node *node, const tbvhi_slabs *slabs, const float *far_scale,
                                             uint32_t *keys) {
    unsigned mask = 0;
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
        float enter = slabs->from, leave = slabs->to;
        for (unsigned axis = 0; axis < 3; axis++) {
            enter = tbvhi_maxf(
                tbvhi_row(node, slabs->near_row[axis])[child] * slabs->scale[axis] + slabs->near_offset[axis], enter);
            leave = tbvhi_minf(tbvhi_row(node, slabs->far_row[axis])[child] * far_scale[axis] + slabs->far_offset[axis],
                               leave);
        }
        keys[child] = tbvhi_bits(enter);
        mask |= (enter <= leave ? 1u : 0u) << child;
    }
    return mask;
}

/* Rounding can make an edge's two products equal, but cannot swap their order. So a triangle with edges of both signs
 * is certainly missed. Every other is left undecided. */
TBVHI_STEP unsigned tbvhi_portable_test_leaf(tbvhi_triangles leaf, const tbvhi_shear *shear, tbvhi_lanes *lanes) {
    unsigned mask = 0;
    for (unsigned lane = 0; lane < leaf.count; lane++) {
        float x[3], y[3];
        for (unsigned vertex = 0; vertex < 3; vertex++) {
            float relative[3];
            for (unsigned axis = 0; axis < 3; axis++)
                relative[axis] =
                    tbvhi_rounded(tbvhi_triangle_row(leaf, shear->axes[axis], vertex)[lane] - shear->origin[axis]);
            lanes->x[vertex][lane] = x[vertex] =
                tbvhi_rounded(relative[0] - tbvhi_rounded(shear->slope[0] * relative[2]));
            lanes->y[vertex][lane] = y[vertex] =
                tbvhi_rounded(relative[1] - tbvhi_rounded(shear->slope[1] * relative[2]));
            lanes->z[vertex][lane] = relative[2];
        }
        bool below = false, above = false;
        for (unsigned a = 0; a < 3; a++) {
            const unsigned b = (a + 1) % 3;
            const float plus = tbvhi_rounded(x[a] * y[b]), minus = tbvhi_rounded(y[a] * x[b]);
            below |= plus < minus;
            above |= plus > minus;
        }
        mask |= (below && above ? 0u : 1u) << (TBVHI_UNDECIDED_SHIFT + lane);
    }
    return mask;
}

TBVHI_DEFINE_TRACE(tbvhi_portable_closest, TBVHI_ANY_TARGET, true, false, tbvhi_portable_test_node,
                   tbvhi_order_by_insertion, tbvhi_portable_test_leaf)
TBVHI_DEFINE_TRACE(tbvhi_portable_any, TBVHI_ANY_TARGET, true, true, tbvhi_portable_test_node, tbvhi_order_by_insertion,
                   tbvhi_portable_test_leaf)

static const tbvhi_isa tbvhi_isa_portable = {TBVH_ISA_PORTABLE,
                                             {tbvhi_portable_closest, tbvhi_portable_any},
                                             {tbvhi_portable_closest, tbvhi_portable_any},
                                             {NULL, NULL},
                                             NULL};

#endif
