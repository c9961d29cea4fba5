/* ---- Vectors of about twice a float's precision, each the sum of two (Dekker 1971) ---- */
#ifndef TBVHI_CORE_WIDE_CL
#define TBVHI_CORE_WIDE_CL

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

TBVHI_INLINE tbvhi_wide tbvhi_wide_transform(const float4 rows[3], tbvhi_wide v) {
    const tbvhi_wide x =
        tbvhi_wide_scale(tbvhi_make_wide(v.high.xxx, v.low.xxx), (float3)(rows[0].x, rows[1].x, rows[2].x));
    const tbvhi_wide y =
        tbvhi_wide_scale(tbvhi_make_wide(v.high.yyy, v.low.yyy), (float3)(rows[0].y, rows[1].y, rows[2].y));
    const tbvhi_wide z =
        tbvhi_wide_scale(tbvhi_make_wide(v.high.zzz, v.low.zzz), (float3)(rows[0].z, rows[1].z, rows[2].z));
    const tbvhi_wide sum = tbvhi_wide_add(tbvhi_wide_add(x, y), z);
    return tbvhi_wide_add(sum, tbvhi_widen((float3)(rows[0].w, rows[1].w, rows[2].w)));
}

TBVHI_INLINE float3 tbvhi_narrow(tbvhi_wide a) { return a.high + a.low; }

/* Makes `inner` the transform that applies `outer` after it. The translations may all but cancel. */
TBVHI_INLINE void tbvhi_compose(const float4 outer[3], float4 inner[3]) {
    const float3 shift =
        tbvhi_narrow(tbvhi_wide_transform(outer, tbvhi_widen((float3)(inner[0].w, inner[1].w, inner[2].w))));
    const float3 x = tbvhi_transform(outer, (float3)(inner[0].x, inner[1].x, inner[2].x), 0.0f);
    const float3 y = tbvhi_transform(outer, (float3)(inner[0].y, inner[1].y, inner[2].y), 0.0f);
    const float3 z = tbvhi_transform(outer, (float3)(inner[0].z, inner[1].z, inner[2].z), 0.0f);
    inner[0] = (float4)(x.x, y.x, z.x, shift.x);
    inner[1] = (float4)(x.y, y.y, z.y, shift.y);
    inner[2] = (float4)(x.z, y.z, z.z, shift.z);
}

#endif
