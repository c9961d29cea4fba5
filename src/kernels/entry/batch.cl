/* ---- The batch kernels ---- */
#ifndef TBVHI_ENTRY_BATCH_CL
#define TBVHI_ENTRY_BATCH_CL

#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../core/rules.cl"
#include "../core/queries.cl"

#if !defined(TBVH_NO_BATCH_KERNELS) || !TBVH_NO_BATCH_KERNELS

#define TBVHI_BATCH_KERNEL(name, result_type)                                                                          \
    __kernel __attribute__((reqd_work_group_size(TBVH_GROUP_SIZE, 1, 1))) void name(                                   \
        __global const tbvh_bvh *restrict bvh, __global const uint4 *restrict inputs,                                  \
        __global result_type *restrict results, uint count, uint first_index, uint mask, uint cull,                    \
        __global const void *buffer0, __global const void *buffer1, __global const void *buffer2,                      \
        __global const void *buffer3)

#define TBVHI_BATCH_QUERY                                                                                              \
    {                                                                                                                  \
        mask, cull, first_index, { buffer0, buffer1, buffer2, buffer3 }                                                \
    }

TBVHI_INLINE tbvh_ray tbvhi_load_ray(tbvhi_quads rays, uint index) {
    const float4 origin = as_float4(tbvhi_load(rays + (size_t)index * 2)),
                 dir = as_float4(tbvhi_load(rays + (size_t)index * 2 + 1));
    return tbvh_make_ray(origin.xyz, dir.xyz, origin.w, dir.w);
}

TBVHI_INLINE void tbvhi_store_hit(__global tbvh_hit *to, const tbvh_hit *hit) {
#if USE_VLOAD_VSTORE
    vstore3((float3)(hit->t, hit->u, hit->v), 0, &to->t);
    vstore2((uint2)(hit->prim, hit->instance), 0, &to->prim);
#else
    *to = *hit;
#endif
}

/* One of `hits` and `occluded` is used, by the goal. */
TBVHI_INLINE void tbvhi_trace_entry(tbvhi_quads bvh, tbvhi_quads rays, uint count, tbvh_query query, const int goal,
                                    __global tbvh_hit *hits, __global uchar *occluded) {
    const uint index = (uint)get_global_id(0);
    if (index >= count) return;
    const tbvh_ray ray = tbvhi_load_ray(rays, index);
    query.index += index;
    if (goal == TBVHI_ANY_HIT) {
        occluded[index] = tbvhi_occluded(bvh, &ray, &query);
        return;
    }
    tbvh_hit hit;
    (void)tbvhi_intersect(bvh, &ray, &hit, &query);
    /* Working out the index again spares the walk a register. */
    const uint in_launch = (uint)get_group_id(0) * TBVH_GROUP_SIZE + (uint)get_local_id(0);
    tbvhi_store_hit(&hits[in_launch + (uint)get_global_offset(0)], &hit);
}

TBVHI_BATCH_KERNEL(tbvh_intersect_batch, tbvh_hit) {
    const tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_trace_entry(bvh, inputs, count, query, TBVHI_CLOSEST_HIT, results, 0);
}

TBVHI_BATCH_KERNEL(tbvh_occluded_batch, uchar) {
    const tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_trace_entry(bvh, inputs, count, query, TBVHI_ANY_HIT, 0, results);
}

TBVHI_BATCH_KERNEL(tbvh_closest_point_batch, tbvh_point) {
    const uint index = (uint)get_global_id(0);
    if (index >= count) return;
    tbvh_query query = TBVHI_BATCH_QUERY;
    query.index += index;
    const float4 given = as_float4(tbvhi_load(inputs + index));
    const tbvh_sphere sphere = {{given.x, given.y, given.z}, given.w};
    tbvh_point point;
    (void)tbvh_closest_point(bvh, &sphere, &point, &query);
    results[index] = point;
}

#endif

#endif
