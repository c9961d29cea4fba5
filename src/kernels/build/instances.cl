/* ---- Instances as a kind of primitive. prims.cl describes the passes, of which a top level has the first two. ---- */
#ifndef TBVHI_BUILD_INSTANCES_CL
#define TBVHI_BUILD_INSTANCES_CL

#include "../../format.h"
#include "../../building.h"
#include "../../jobs.h"
#include "../dialect/opencl.cl"
#include "../core/vectors.cl"
#include "task.cl"
#include "bounds.cl"
#include "prims.cl"
#include "outline.cl"
#include "invert.cl"

TBVHI_INLINE uint tbvhi_read_word(const tbvhi_task *task, const uint array, uint index) {
    return task->inputs[array] ? *(__global const uint *)tbvhi_element(task, array, index) : 0;
}

/* The outline's box in the world. Its margin covers how far a ray moves when it is taken into the instance's space, and
 * the roundings here. It is unbounded on an axis where those could overflow. */
TBVHI_INLINE tbvhi_bounds tbvhi_instance_bounds(__global const tbvhi_outline_box *outline, const float4 *rows,
                                                float condition) {
    const float4 sizes[3] = {fabs(rows[0]), fabs(rows[1]), fabs(rows[2])};
    tbvhi_bounds box = tbvhi_no_bounds();
    bool has_box = false;
    for (uint i = 0; i < TBVHI_OUTLINE_SIZE; i++) {
        const tbvhi_outline_box part = outline[i];
        if (part.half_size_and_magnitude.x < 0.0f) continue;
        const float3 center = tbvhi_transform(rows, as_float3(part.center_and_offset.xyz), 0.0f);
        const float3 radius = tbvhi_transform(sizes, part.half_size_and_magnitude.xyz, 0.0f);
        box = tbvhi_union(box, tbvhi_make_bounds(center - radius, center + radius));
        has_box = true;
    }
    if (!has_box) return box;
    const float3 reach = tbvhi_transform(sizes, (float3)(outline->half_size_and_magnitude.w), 0.0f);
    const float3 translation = (float3)(rows[0].w, rows[1].w, rows[2].w);
    const float3 margin =
        (condition * TBVHI_TRANSFORM_ERROR + TBVHI_PAD) * reach + 2 * TBVHI_ROUNDING * fabs(translation) + 4 * FLT_MIN;
    const int3 overflows = reach > FLT_MAX / 8;
    box.lo = select(clamp(translation + (box.lo - margin), -FLT_MAX, FLT_MAX), (float3)(-FLT_MAX), overflows);
    box.hi = select(clamp(translation + (box.hi + margin), -FLT_MAX, FLT_MAX), (float3)(FLT_MAX), overflows);
    return tbvhi_padded(box);
}

/* An instance that is left out has an inverse and a mask of 0, so that no query enters it. */
TBVHI_BUILD_KERNEL(tbvhi_instances) {
    TBVHI_FIND_TASK();
    if (tbvhi_item(&task) >= job->references) return;
    const uint instance = tbvhi_own_prim(&task, pass), tree = tbvhi_read_word(&task, TBVHI_TREES, instance);
    __global const float *transform = tbvhi_element(&task, TBVHI_TRANSFORMS, instance);
    const float4 rows[3] = {vload4(0, transform), vload4(1, transform), vload4(2, transform)};
    float3 inverse[3];
    const float condition = tbvhi_invert(rows, inverse);
    const bool has_tree = tree < job->limit;
    const tbvhi_bounds box = has_tree && condition < TBVHI_WORST_CONDITION
                                 ? tbvhi_instance_bounds(tbvhi_outline_of(&task, tree), rows, condition)
                                 : tbvhi_no_bounds();
    const bool left_out = tbvhi_is_empty(box);
    tbvhi_boxes(&task)[tbvhi_item(&task)] = tbvhi_store_bounds(box, left_out, 0);
    if (pass == TBVHI_PASS_BOUND) return;

    __global uint4 *slot = tbvhi_own_slot(&task, TBVHI_INSTANCE_QUADS);
    const uint given_mask = tbvhi_read_word(&task, TBVHI_MASKS, instance), mask = given_mask ? given_mask : ~0u;
    const uint offset = has_tree ? tbvhi_outline_of(&task, tree)->center_and_offset.w : 0;
#pragma unroll
    for (uint row = 0; row < 3; row++) {
        slot[row] = left_out ? (uint4)(0) : as_uint4((float4)(inverse[row], rows[row].w));
        slot[TBVHI_INSTANCE_TRANSFORM_QUAD + row] = as_uint4(rows[row]);
    }
    slot[TBVHI_INSTANCE_IDS_QUAD] = (uint4)(instance, left_out ? 0 : mask, offset, tree);
    slot[TBVHI_INSTANCE_SCALE_QUAD] = (uint4)(left_out ? 0 : as_uint(tbvhi_min_scale(inverse)), given_mask, 0, 0);
}

#endif
