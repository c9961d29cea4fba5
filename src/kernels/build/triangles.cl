/* ---- Triangles as a kind of primitive. prims.cl describes the passes. ---- */
#ifndef TBVHI_BUILD_TRIANGLES_CL
#define TBVHI_BUILD_TRIANGLES_CL

#include "../../format.h"
#include "../../jobs.h"
#include "../dialect/opencl.cl"
#include "../core/vectors.cl"
#include "task.cl"
#include "bounds.cl"
#include "prims.cl"
#include "area.cl"
#include "fragments.cl"

/* False if the triangle is left out. */
TBVHI_INLINE bool tbvhi_read_triangle(const tbvhi_task *task, uint prim, float3 *v) {
    uint3 indices = 3 * prim + (uint3)(0, 1, 2);
    if (task->inputs[TBVHI_INDICES]) {
        __global const void *element = tbvhi_element(task, TBVHI_INDICES, prim);
        indices = task->job->index_size == sizeof(uint) ? vload3(0, (__global const uint *)element)
                                                        : convert_uint3(vload3(0, (__global const ushort *)element));
    }
    if (any(indices >= task->job->limit)) return false;
    v[0] = vload3(0, (__global const float *)tbvhi_element(task, TBVHI_VERTICES, indices.x));
    v[1] = vload3(0, (__global const float *)tbvhi_element(task, TBVHI_VERTICES, indices.y));
    v[2] = vload3(0, (__global const float *)tbvhi_element(task, TBVHI_VERTICES, indices.z));
    return tbvhi_is_finite(v[0]) && tbvhi_is_finite(v[1]) && tbvhi_is_finite(v[2]);
}

/* The box of what the work-item's slot holds of a triangle. */
TBVHI_INLINE tbvhi_bounds tbvhi_triangle_bounds(const tbvhi_task *task, const float3 *v) {
    const tbvhi_bounds whole = tbvhi_make_bounds(fmin(fmin(v[0], v[1]), v[2]), fmax(fmax(v[0], v[1]), v[2]));
    return task->job->fragments ? tbvhi_fragment_bounds(task, v, whole) : tbvhi_padded(whole);
}

/* A triangle without area keeps its box, so that the rays through it meet its leaf. */
TBVHI_INLINE tbvhi_stored_bounds tbvhi_bound_triangle(const tbvhi_task *task, uint prim, float3 *v) {
    if (!tbvhi_read_triangle(task, prim, v)) return tbvhi_store_bounds(tbvhi_no_bounds(), 1, 0);
    return tbvhi_store_bounds(tbvhi_triangle_bounds(task, v), 0, !tbvhi_has_area(v[0], v[1], v[2]));
}

TBVHI_INLINE tbvhi_stored_bounds tbvhi_measure_triangle_slot(const tbvhi_task *task, __global const uint4 *slot) {
    const uint3 x = slot[0].xyz, y = slot[1].xyz, z = slot[2].xyz;
    const float3 v[3] = {as_float3((uint3)(x.x, y.x, z.x)), as_float3((uint3)(x.y, y.y, z.y)),
                         as_float3((uint3)(x.z, y.z, z.z))};
    return tbvhi_store_bounds(any((x | y | z) != 0) ? tbvhi_triangle_bounds(task, v) : tbvhi_no_bounds(), 0, 0);
}

TBVHI_INLINE tbvhi_stored_bounds tbvhi_fill_triangle_slot(const tbvhi_task *task, __global uint4 *slot, uint prim) {
    float3 v[3];
    tbvhi_stored_bounds box = tbvhi_bound_triangle(task, prim, v);
    if (box.lo.w | box.hi.w) v[0] = v[1] = v[2] = 0.0f;
    slot[0] = (uint4)(as_uint3((float3)(v[0].x, v[1].x, v[2].x)), prim);
    slot[1] = (uint4)(as_uint3((float3)(v[0].y, v[1].y, v[2].y)), prim);
    slot[2] = (uint4)(as_uint3((float3)(v[0].z, v[1].z, v[2].z)), prim);
    if (task->job->references == task->job->prims) return box;
    /* A triangle that was split has several slots, so each slot counts the triangle of its own number instead. */
    const bool counts = tbvhi_item(task) < task->job->prims,
               is_read = counts && tbvhi_read_triangle(task, tbvhi_item(task), v);
    return tbvhi_store_bounds(tbvhi_bounds_of(box), counts && !is_read, is_read && !tbvhi_has_area(v[0], v[1], v[2]));
}

TBVHI_BUILD_KERNEL(tbvhi_triangles) {
    TBVHI_FIND_TASK();
    const uint item = tbvhi_item(&task);
    if (item >= job->references) return;
    if (pass == TBVHI_PASS_CLIP) {
        if (job->lacks_fragments) tbvhi_find_fragments(&task);
        return;
    }
    if (pass == TBVHI_PASS_BOUND) {
        float3 v[3];
        const tbvhi_bounds bounds =
            tbvhi_read_triangle(&task, item, v) ? tbvhi_triangle_bounds(&task, v) : tbvhi_no_bounds();
        tbvhi_boxes(&task)[item] = tbvhi_store_bounds(bounds, 0, 0);
        return;
    }
    __global uint4 *slot = tbvhi_own_slot(&task, TBVHI_TRIANGLE_QUADS);
    const uint prim = pass == TBVHI_PASS_FILL ? tbvhi_own_prim(&task, pass) : slot[0].w;
    tbvhi_boxes(&task)[item] = pass == TBVHI_PASS_MEASURE ? tbvhi_measure_triangle_slot(&task, slot)
                                                          : tbvhi_fill_triangle_slot(&task, slot, prim);
}

#endif
