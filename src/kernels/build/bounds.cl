/* ---- Axis-aligned boxes, which are padded as src/bvh/base/bounds.h explains ---- */
#ifndef TBVHI_BUILD_BOUNDS_CL
#define TBVHI_BUILD_BOUNDS_CL

#include "../../format.h"
#include "../../building.h"
#include "../dialect/opencl.cl"
#include "../core/vectors.cl"
#include "task.cl"

typedef struct tbvhi_bounds {
    float3 lo, hi;
} tbvhi_bounds;

TBVHI_INLINE tbvhi_bounds tbvhi_make_bounds(float3 lo, float3 hi) {
    const tbvhi_bounds bounds = {lo, hi};
    return bounds;
}

TBVHI_INLINE tbvhi_bounds tbvhi_no_bounds(void) { return tbvhi_make_bounds((float3)(FLT_MAX), (float3)(-FLT_MAX)); }
TBVHI_INLINE bool tbvhi_is_empty(tbvhi_bounds a) { return any(a.hi < a.lo); }

TBVHI_INLINE tbvhi_bounds tbvhi_union(tbvhi_bounds a, tbvhi_bounds b) {
    return tbvhi_make_bounds(fmin(a.lo, b.lo), fmax(a.hi, b.hi));
}

/* Neither of these can overflow. An empty box has its centre at 0, and a negative size. */
TBVHI_INLINE float3 tbvhi_center(tbvhi_bounds a) { return 0.5f * a.lo + 0.5f * a.hi; }
TBVHI_INLINE float3 tbvhi_half_size(tbvhi_bounds a) { return 0.5f * a.hi - 0.5f * a.lo; }

/* The largest coordinate on each axis, without its sign. */
TBVHI_INLINE float3 tbvhi_reach(tbvhi_bounds a) { return fmax(fabs(a.lo), fabs(a.hi)); }

/* Half the surface area of a box of this size. */
TBVHI_INLINE float tbvhi_area_of_size(float3 size) {
    size = fmax(size, 0.0f);
    return fmin(fma(size.x + size.y, size.z, size.x * size.y), TBVHI_MAX_AREA);
}

TBVHI_INLINE float tbvhi_area(tbvhi_bounds a) { return tbvhi_area_of_size(a.hi - a.lo); }

TBVHI_INLINE float tbvhi_padding(tbvhi_bounds a) {
    const float by_place = tbvhi_largest(tbvhi_reach(a)) * TBVHI_PAD;
    return fmax(fmin(by_place, tbvhi_largest(a.hi - a.lo) * TBVHI_MOST_PADDING), FLT_MIN);
}

TBVHI_INLINE tbvhi_bounds tbvhi_widened(tbvhi_bounds a, float by) {
    return tbvhi_make_bounds(fmax(a.lo - by, -FLT_MAX), fmin(a.hi + by, FLT_MAX));
}

TBVHI_INLINE tbvhi_bounds tbvhi_padded(tbvhi_bounds a) { return tbvhi_widened(a, tbvhi_padding(a)); }

/* A box in memory, with a word of other data beside each corner. */
typedef struct tbvhi_stored_bounds {
    uint4 lo, hi;
} tbvhi_stored_bounds;

TBVHI_INLINE tbvhi_stored_bounds tbvhi_store_bounds(tbvhi_bounds a, uint beside_lo, uint beside_hi) {
    const tbvhi_stored_bounds stored = {(uint4)(as_uint3(a.lo), beside_lo), (uint4)(as_uint3(a.hi), beside_hi)};
    return stored;
}

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_of(tbvhi_stored_bounds stored) {
    return tbvhi_make_bounds(as_float3(stored.lo.xyz), as_float3(stored.hi.xyz));
}

#endif
