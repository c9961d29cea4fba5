/* ---- The batch kernels ---- */
#ifndef TBVHI_ENTRY_BATCH_CL
#define TBVHI_ENTRY_BATCH_CL

#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../core/rules.cl"
#include "../core/queries.cl"
#include "arguments.cl"

#if !defined(TBVH_NO_BATCH_KERNELS) || !TBVH_NO_BATCH_KERNELS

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

TBVHI_INLINE void tbvhi_measure_entry(tbvhi_quads bvh, tbvhi_quads spheres, uint count, tbvh_query query,
                                      __global tbvh_point *points) {
    const uint index = (uint)get_global_id(0);
    if (index >= count) return;
    query.index += index;
    const float4 given = as_float4(tbvhi_load(spheres + index));
    const tbvh_sphere sphere = {{given.x, given.y, given.z}, given.w};
    tbvh_point point;
    (void)tbvh_closest_point(bvh, &sphere, &point, &query);
    points[index] = point;
}

#if defined(TBVH_EACH_KERNELS) && TBVH_EACH_KERNELS

TBVHI_KERNEL tbvh_intersect_each(TBVHI_EACH_ARGUMENTS(uint4, tbvh_hit)) {
    tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_read_each(&query, count, time, times, masks, skips);
    tbvhi_trace_entry(bvh, inputs, count, query, TBVHI_CLOSEST_HIT, results, 0);
}

TBVHI_KERNEL tbvh_occluded_each(TBVHI_EACH_ARGUMENTS(uint4, uchar)) {
    tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_read_each(&query, count, time, times, masks, skips);
    tbvhi_trace_entry(bvh, inputs, count, query, TBVHI_ANY_HIT, 0, results);
}

TBVHI_KERNEL tbvh_closest_point_each(TBVHI_EACH_ARGUMENTS(uint4, tbvh_point)) {
    tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_read_each(&query, count, time, times, masks, skips);
    tbvhi_measure_entry(bvh, inputs, count, query, results);
}

TBVHI_KERNEL tbvh_get_surface_each(TBVHI_EACH_ARGUMENTS(tbvh_hit, tbvh_surface)) {
    const uint index = (uint)get_global_id(0);
    if (index >= count) return;
    tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_read_each(&query, count, time, times, masks, skips);
    const tbvh_hit hit = inputs[index];
    tbvh_surface surface;
    (void)tbvh_get_surface(bvh, &hit, &surface, &query);
    results[index] = surface;
}

#else

TBVHI_KERNEL tbvh_intersect_batch(TBVHI_BATCH_ARGUMENTS(uint4, tbvh_hit)) {
    const tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_trace_entry(bvh, inputs, count, query, TBVHI_CLOSEST_HIT, results, 0);
}

TBVHI_KERNEL tbvh_occluded_batch(TBVHI_BATCH_ARGUMENTS(uint4, uchar)) {
    const tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_trace_entry(bvh, inputs, count, query, TBVHI_ANY_HIT, 0, results);
}

TBVHI_KERNEL tbvh_closest_point_batch(TBVHI_BATCH_ARGUMENTS(uint4, tbvh_point)) {
    const tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_measure_entry(bvh, inputs, count, query, results);
}

#endif
#endif

#endif
