/* ---- Vectors of about twice a float's precision, each the sum of two (Dekker 1971) ---- */
#ifndef TBVHI_CORE_WIDE_CL
#define TBVHI_CORE_WIDE_CL

#include "../../format.h"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "vectors.cl"

/* The error of a few operations on them, as a share of the largest operand. */
#define TBVHI_WIDE_ERROR 0x1p-45f

typedef struct tbvhi_wide {
    float3 high, low;
} tbvhi_wide;

TBVHI_INLINE tbvhi_wide tbvhi_make_wide(float3 high, float3 low) {
    const tbvhi_wide wide = {high, low};
    return wide;
}

TBVHI_INLINE tbvhi_wide tbvhi_widen(float3 a) { return tbvhi_make_wide(a, tbvhi_splat(0.0f)); }

TBVHI_INLINE tbvhi_wide tbvhi_wide_add(tbvhi_wide a, tbvhi_wide b) {
    const float3 sum = a.high + b.high, from_b = sum - a.high;
    return tbvhi_make_wide(sum, ((a.high - (sum - from_b)) + (b.high - from_b)) + (a.low + b.low));
}

TBVHI_INLINE tbvhi_wide tbvhi_wide_subtract(tbvhi_wide a, tbvhi_wide b) {
    return tbvhi_wide_add(a, tbvhi_make_wide(-b.high, -b.low));
}

TBVHI_INLINE tbvhi_wide tbvhi_wide_difference(float3 a, float3 b) {
    return tbvhi_wide_subtract(tbvhi_widen(a), tbvhi_widen(b));
}

TBVHI_INLINE tbvhi_wide tbvhi_wide_scale(tbvhi_wide a, float3 factor) {
    const float3 error = (float3)(tbvhi_product_error(a.high.x, factor.x), tbvhi_product_error(a.high.y, factor.y),
                                  tbvhi_product_error(a.high.z, factor.z));
    return tbvhi_make_wide(a.high * factor, tbvhi_mad(a.low, factor, error));
}

/* A vector or a point of an instance, in the world. `instance` is its slot, or null for none. */
TBVHI_INLINE tbvhi_wide tbvhi_wide_to_world(tbvhi_quads instance, tbvhi_wide v, const bool is_point) {
    if (!TBVH_INSTANCES || instance == 0) return v;
    float4 rows[3];
    tbvhi_load_rows(instance + TBVHI_INSTANCE_TRANSFORM_QUAD, rows);
    const tbvhi_wide x =
        tbvhi_wide_scale(tbvhi_make_wide(v.high.xxx, v.low.xxx), (float3)(rows[0].x, rows[1].x, rows[2].x));
    const tbvhi_wide y =
        tbvhi_wide_scale(tbvhi_make_wide(v.high.yyy, v.low.yyy), (float3)(rows[0].y, rows[1].y, rows[2].y));
    const tbvhi_wide z =
        tbvhi_wide_scale(tbvhi_make_wide(v.high.zzz, v.low.zzz), (float3)(rows[0].z, rows[1].z, rows[2].z));
    const tbvhi_wide sum = tbvhi_wide_add(tbvhi_wide_add(x, y), z);
    if (!is_point) return sum;
    return tbvhi_wide_add(sum, tbvhi_widen((float3)(rows[0].w, rows[1].w, rows[2].w)));
}

#endif
