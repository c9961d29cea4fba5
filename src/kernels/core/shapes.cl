/* ---- Testing a ray against a custom shape ---- */
#ifndef TBVHI_CORE_SHAPES_CL
#define TBVHI_CORE_SHAPES_CL

#include "../../format.h"
#include "../constants.cl"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "rules.cl"

/* The float after a finite one. After zero comes the least that no device flushes. */
TBVHI_INLINE float tbvhi_next_float(float value) {
    if (value == 0.0f) return FLT_MIN;
    return as_float(value > 0.0f ? as_uint(value) + 1 : as_uint(value) - 1);
}

/* Asks the program's function for the shape's hits, nearest first, until the filter accepts one. `local_ray` is `ray`
 * in the shape's space. */
TBVHI_INLINE bool tbvhi_trace_shape(tbvhi_quads shape, uint tag, tbvh_ray local_ray, const tbvh_ray *ray, uint instance,
                                    const tbvh_query *query, const int goal, tbvh_hit *hit, tbvhi_top notes) {
#if TBVH_SHAPES
    const uint4 ids = tbvhi_load(shape + TBVHI_SHAPE_IDS_QUAD);
    const uint prim = ids.z, live = tbvhi_is_skipped(query, prim, instance) ? 0u : ids.w;
    local_ray.tmax = hit->prim == TBVH_NONE ? hit->t : tbvhi_next_float(hit->t); /* lets a tie through */
    tbvh_hit candidate = {0.0f, 0.0f, 0.0f, 0, 0};
    for (; live != 0; local_ray.tmin = candidate.t) {
        if (!tbvh_shape_intersect(query, tag, prim, &local_ray, &candidate)) break;
        candidate.prim = prim;
        candidate.instance = instance;
        if (!(candidate.t > local_ray.tmin) || !tbvhi_beats(&candidate, hit, goal)) break;
        if (!tbvhi_passes_filter(query, ray, &candidate)) continue;
        tbvhi_keep(&candidate, goal, hit, notes);
        return true;
    }
#else
    (void)shape, (void)tag, (void)local_ray, (void)ray, (void)instance, (void)query, (void)goal, (void)hit, (void)notes;
#endif
    return false;
}

#endif
