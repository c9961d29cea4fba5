/* ---- Vectors and transforms ---- */
#ifndef TBVHI_CORE_VECTORS_CL
#define TBVHI_CORE_VECTORS_CL

#include "../../format.h"
#include "../dialect/opencl.cl"

TBVHI_INLINE float tbvhi_largest(float3 v) { return fmax(fmax(v.x, v.y), v.z); }
TBVHI_INLINE float tbvhi_sum_of_sizes(float3 v) { return fabs(v.x) + fabs(v.y) + fabs(v.z); }
TBVHI_INLINE float tbvhi_dot(float3 a, float3 b) { return fma(a.x, b.x, fma(a.y, b.y, a.z * b.z)); }
TBVHI_INLINE float3 tbvhi_vector(const float *xyz) { return (float3)(xyz[0], xyz[1], xyz[2]); }

/* Three rows of a matrix times v, plus their last column times w. */
TBVHI_INLINE float3 tbvhi_transform(const float4 *rows, float3 v, float w) {
    return (float3)(fma(rows[0].w, w, tbvhi_dot(rows[0].xyz, v)), fma(rows[1].w, w, tbvhi_dot(rows[1].xyz, v)),
                    fma(rows[2].w, w, tbvhi_dot(rows[2].xyz, v)));
}

TBVHI_INLINE void tbvhi_load_rows(tbvhi_quads quads, float4 *rows) {
    rows[0] = as_float4(tbvhi_load(quads));
    rows[1] = as_float4(tbvhi_load(quads + 1));
    rows[2] = as_float4(tbvhi_load(quads + 2));
}

/* A world vector or point in the space of the instance with these inverse rows. */
TBVHI_INLINE float3 tbvhi_to_object(const float4 *inverse, float3 v, const bool is_point) {
    if (is_point) v -= (float3)(inverse[0].w, inverse[1].w, inverse[2].w);
    return (float3)(tbvhi_dot(inverse[0].xyz, v), tbvhi_dot(inverse[1].xyz, v), tbvhi_dot(inverse[2].xyz, v));
}

/* a.x * b.y - a.y * b.x with the right sign, by Kahan's method: the second fma recovers exactly what rounding took from
 * a.y * b.x. */
TBVHI_INLINE float tbvhi_edge(float2 a, float2 b) {
    const float product = a.y * b.x;
    return fma(a.x, b.y, -product) + fma(-a.y, b.x, product);
}

/* Each component is accurate to its last bits, which the normal of a sliver needs. */
TBVHI_INLINE float3 tbvhi_cross(float3 a, float3 b) {
    return (float3)(tbvhi_edge(a.yz, b.yz), tbvhi_edge(a.zx, b.zx), tbvhi_edge(a.xy, b.xy));
}

/* The power of two that brings `size` to between 1 and 4, so that fourth powers stay in range. Taking a float's
 * exponent from that of 2^127 negates it. The largest exponent is passed over, since its inverse would be a denormal,
 * which a device may flush to zero. */
TBVHI_INLINE float tbvhi_normalizer(float size) {
    return as_float(as_uint(0x1p127f) - min(as_uint(size) & TBVHI_EXPONENT_MASK, as_uint(0x1p126f)));
}

/* The normal of a triangle with these edges, with a largest component between 1 and 4. */
TBVHI_INLINE float3 tbvhi_normal(float3 first, float3 second) {
    const float rescale = tbvhi_normalizer(tbvhi_largest(fmax(fabs(first), fabs(second))));
    const float3 normal = tbvhi_cross(first * rescale, second * rescale);
    return normal * tbvhi_normalizer(tbvhi_largest(fabs(normal)));
}

#endif
