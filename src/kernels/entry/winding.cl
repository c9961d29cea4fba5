/* ---- Winding numbers and signed distances, for a program's own kernels and in batches ---- */
#ifndef TBVHI_ENTRY_WINDING_CL
#define TBVHI_ENTRY_WINDING_CL

#include "../../winding_format.h"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "../geometry/winding.cl"
#include "arguments.cl"
#include "queries.cl"

TBVHI_PUBLIC float tbvh_winding_number(tbvhi_quads winding, float3 point, float accuracy, const tbvh_query *given) {
    const tbvh_query query = tbvhi_or_defaults(given);
    if (TBVH_FILTER || query.skip != 0 || !(accuracy == 0.0f || accuracy >= 1.0f)) return NAN;
    return tbvhi_winding_number(winding, point, accuracy != 0.0f ? accuracy : TBVHI_WINDING_ACCURACY,
                                query.mask != 0 ? query.mask : ~0u);
}

TBVHI_PUBLIC bool tbvh_signed_distance(tbvhi_quads bvh, tbvhi_quads winding, const tbvh_sphere *sphere,
                                       tbvh_point *point, float accuracy, const tbvh_query *query) {
    const float turns = tbvh_winding_number(winding, tbvhi_vector(sphere->center), accuracy, query);
    const bool found = tbvh_closest_point(bvh, sphere, point, query);
    if (fabs(turns) > TBVHI_INSIDE) point->distance = -point->distance;
    if (isnan(turns) || !(sphere->radius >= 0.0f)) point->distance = NAN;
    return found;
}

#if defined(TBVH_WINDING_NUMBER_KERNEL) && TBVH_WINDING_NUMBER_KERNEL

TBVHI_KERNEL tbvh_winding_number_each(TBVHI_EACH_ARGUMENTS(float, float), tbvhi_quads winding, float accuracy) {
    const uint index = (uint)get_global_id(0);
    if (index >= count) return;
    tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_read_each(&query, count, time, times, masks, skips);
    (void)bvh;
    results[index] = tbvh_winding_number(winding, vload3(index, inputs), accuracy, &query);
}

#endif

#if defined(TBVH_SIGNED_DISTANCE_KERNEL) && TBVH_SIGNED_DISTANCE_KERNEL

TBVHI_KERNEL tbvh_signed_distance_each(TBVHI_EACH_ARGUMENTS(tbvh_sphere, tbvh_point), tbvhi_quads winding,
                                       float accuracy) {
    const uint index = (uint)get_global_id(0);
    if (index >= count) return;
    tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_read_each(&query, count, time, times, masks, skips);
    const tbvh_sphere sphere = inputs[index];
    tbvh_point point;
    (void)tbvh_signed_distance(bvh, winding, &sphere, &point, accuracy, &query);
    results[index] = point;
}

#endif

#endif
