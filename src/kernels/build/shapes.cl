/* ---- Custom shapes as a kind of primitive. prims.cl describes the passes. ---- */
#ifndef TBVHI_BUILD_SHAPES_CL
#define TBVHI_BUILD_SHAPES_CL

#include "../../format.h"
#include "../../jobs.h"
#include "../dialect/opencl.cl"
#include "../core/vectors.cl"
#include "task.cl"
#include "bounds.cl"
#include "prims.cl"

/* A slot is the box, the shape's number, and whether it is live. */
TBVHI_BUILD_KERNEL(tbvhi_shapes) {
    TBVHI_FIND_TASK();
    if (tbvhi_item(&task) >= job->references) return;
    __global uint4 *slot = pass == TBVHI_PASS_BOUND ? 0 : tbvhi_own_slot(&task, TBVHI_SHAPE_QUADS);
    const bool is_build = pass == TBVHI_PASS_BOUND || pass == TBVHI_PASS_FILL;
    const uint prim = is_build ? tbvhi_own_prim(&task, pass) : slot[TBVHI_SHAPE_IDS_QUAD].z;
    __global const float *corners = pass == TBVHI_PASS_MEASURE
                                        ? (__global const float *)slot
                                        : (__global const float *)tbvhi_element(&task, TBVHI_BOXES, prim);
    const tbvhi_bounds box = tbvhi_make_bounds(vload3(0, corners), vload3(1, corners));
    const bool live = pass == TBVHI_PASS_MEASURE
                          ? slot[TBVHI_SHAPE_IDS_QUAD].w != 0
                          : tbvhi_is_finite(box.lo) && tbvhi_is_finite(box.hi) && !tbvhi_is_empty(box);
    tbvhi_boxes(&task)[tbvhi_item(&task)] = tbvhi_store_bounds(live ? tbvhi_padded(box) : tbvhi_no_bounds(), !live, 0);
    if (pass != TBVHI_PASS_FILL && pass != TBVHI_PASS_REFILL) return;
    slot[0] = live ? as_uint4((float4)(box.lo, box.hi.x)) : (uint4)(0);
    slot[TBVHI_SHAPE_IDS_QUAD] = (uint4)(live ? as_uint2(box.hi.yz) : (uint2)(0), prim, (uint)live);
}

#endif
