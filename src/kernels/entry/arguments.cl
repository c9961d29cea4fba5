/* ---- The arguments that the kernels of all queries take ---- */
#ifndef TBVHI_ENTRY_ARGUMENTS_CL
#define TBVHI_ENTRY_ARGUMENTS_CL

#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../core/vectors.cl"

#define TBVHI_KERNEL __kernel __attribute__((reqd_work_group_size(TBVH_GROUP_SIZE, 1, 1))) void

#define TBVHI_BATCH_ARGUMENTS(input_type, result_type)                                                                 \
    __global const tbvh_bvh *restrict bvh, __global const input_type *restrict inputs,                                 \
        __global result_type *restrict results, uint count, uint first_index, uint mask, uint cull,                    \
        __global const void *buffer0, __global const void *buffer1, __global const void *buffer2,                      \
        __global const void *buffer3

#define TBVHI_BATCH_QUERY                                                                                              \
    { mask, cull, first_index, {buffer0, buffer1, buffer2, buffer3}, 0.0f, 0, 0, 0 }

TBVHI_INLINE tbvh_ray tbvhi_load_ray(tbvhi_quads rays, uint index) {
    const float4 origin = as_float4(tbvhi_load_once(rays + (size_t)index * 2)),
                 dir = as_float4(tbvhi_load_once(rays + (size_t)index * 2 + 1));
    return tbvh_make_ray(origin.xyz, dir.xyz, origin.w, dir.w);
}

#define TBVHI_EACH_ARGUMENTS(input_type, result_type)                                                                  \
    TBVHI_BATCH_ARGUMENTS(input_type, result_type), float time, __global const float *times,                           \
        __global const uint *masks, __global const tbvh_hit *skips

/* Adds to a batch's query what is given for this work-item's input. */
TBVHI_INLINE void tbvhi_read_each(tbvh_query *query, uint count, float time, __global const float *times,
                                  __global const uint *masks, __global const tbvh_hit *skips) {
    const uint index = (uint)get_global_id(0);
    if (index >= count) return;
    query->time = times ? times[index] : time;
    if (masks) query->mask = masks[index];
    if (!skips) return;
    query->skip = 1;
    query->skip_prim = skips[index].prim;
    query->skip_instance = skips[index].instance;
}

#endif
