/* ---- Counting hits, in a program's own kernels and in a batch ---- */
#ifndef TBVHI_ENTRY_COUNT_CL
#define TBVHI_ENTRY_COUNT_CL

#include "../api.cl"
#include "../dialect/opencl.cl"
#include "../geometry/count.cl"
#include "arguments.cl"
#include "queries.cl"

TBVHI_PUBLIC uint tbvh_count_hits(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *given) {
    const tbvh_query query = tbvhi_or_defaults(given);
    return tbvhi_count_hits(bvh, ray, &query);
}

#if defined(TBVH_COUNT_HITS_KERNEL) && TBVH_COUNT_HITS_KERNEL

TBVHI_KERNEL tbvh_count_hits_each(TBVHI_EACH_ARGUMENTS(uint4, uint)) {
    const uint index = (uint)get_global_id(0);
    if (index >= count) return;
    tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_read_each(&query, count, time, times, masks, skips);
    query.index += index;
    const tbvh_ray ray = tbvhi_load_ray(inputs, index);
    results[index] = tbvhi_count_hits(bvh, &ray, &query);
}

#endif

#endif
