/* ---- What the kinds of primitive have in common ----
 *
 * Each kind has one kernel, which gives the other steps their boxes. Beside a box stand two counts: 1 if the primitive
 * is left out, and 1 if it has no area. The kernel's pass says what it does:
 *
 *     BOUND     bounds each primitive, for a build
 *     FILL      writes each slot of a tree that was just linked, and bounds it
 *     REFILL    does the same with the primitives that the slots already name
 *     MEASURE   bounds what each slot holds, without reading the caller's arrays
 *     CLIP      finds the fragments of split triangles */
#ifndef TBVHI_BUILD_PRIMS_CL
#define TBVHI_BUILD_PRIMS_CL

#include "../../jobs.h"
#include "../dialect/opencl.cl"
#include "task.cl"
#include "bounds.cl"

TBVHI_INLINE __global tbvhi_stored_bounds *tbvhi_boxes(const tbvhi_task *task) {
    return TBVHI_SCRATCH(task, tbvhi_stored_bounds, TBVHI_SCRATCH_BOXES, 0);
}

/* Slot 0 holds nothing, so work-item i has slot i + 1. */
TBVHI_INLINE __global uint4 *tbvhi_own_slot(const tbvhi_task *task, const uint quads) {
    return task->block + (tbvhi_header_of(task)->slot_offset + (tbvhi_item(task) + 1) * quads);
}

/* The work-item's primitive in the passes of a build. */
TBVHI_INLINE uint tbvhi_own_prim(const tbvhi_task *task, uint pass) {
    return pass == TBVHI_PASS_BOUND ? tbvhi_item(task)
                                    : TBVHI_SCRATCH(task, uint, TBVHI_SCRATCH_ORDER, 0)[tbvhi_item(task)];
}

#endif
