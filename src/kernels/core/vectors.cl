/* ---- Vectors and transforms ---- */
#ifndef TBVHI_CORE_VECTORS_CL
#define TBVHI_CORE_VECTORS_CL

#include "../../format.h"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"

TBVHI_INLINE float3 tbvhi_splat(float value) { return (float3)(value, value, value); }
TBVHI_INLINE float tbvhi_largest(float3 v) { return fmax(fmax(v.x, v.y), v.z); }
TBVHI_INLINE float tbvhi_sum_of_sizes(float3 v) { return fabs(v.x) + fabs(v.y) + fabs(v.z); }
TBVHI_INLINE float tbvhi_dot(float3 a, float3 b) { return tbvhi_mad(a.x, b.x, tbvhi_mad(a.y, b.y, a.z * b.z)); }
TBVHI_INLINE bool tbvhi_same(float3 a, float3 b) { return tbvhi_both(tbvhi_both(a.x == b.x, a.y == b.y), a.z == b.z); }

/* It looks at the bits, as a shader's compiler may assume that all numbers are finite. */
TBVHI_INLINE bool tbvhi_is_finite(float3 v) {
    const uint3 exponents = as_uint3(v) & TBVHI_EXPONENT_MASK;
    return max(max(exponents.x, exponents.y), exponents.z) != TBVHI_EXPONENT_MASK;
}

/* Gives `size`, which is not negative, the sign of `model`. Shaders have this for copysign. */
TBVHI_INLINE float tbvhi_with_sign(float size, float model) {
    return as_float(as_uint(size) | (as_uint(model) & ~TBVHI_MAGNITUDE_MASK));
}

TBVHI_PUBLIC tbvh_ray tbvh_make_ray(float3 origin, float3 dir, float tmin, float tmax) {
    const tbvh_ray ray = {{origin.x, origin.y, origin.z}, tmin, {dir.x, dir.y, dir.z}, tmax};
    return ray;
}

/* Three rows of a matrix times v, plus their last column times w. */
TBVHI_INLINE float3 tbvhi_transform(const float4 rows[3], float3 v, float w) {
    return (float3)(tbvhi_mad(rows[0].w, w, tbvhi_dot(rows[0].xyz, v)),
                    tbvhi_mad(rows[1].w, w, tbvhi_dot(rows[1].xyz, v)),
                    tbvhi_mad(rows[2].w, w, tbvhi_dot(rows[2].xyz, v)));
}

TBVHI_INLINE void tbvhi_load_rows(tbvhi_quads quads, float4 rows[3]) {
    rows[0] = as_float4(tbvhi_load(quads));
    rows[1] = as_float4(tbvhi_load(quads + 1));
    rows[2] = as_float4(tbvhi_load(quads + 2));
}

TBVHI_INLINE void tbvhi_set_identity(float4 rows[3]) {
    rows[0] = (float4)(1.0f, 0.0f, 0.0f, 0.0f);
    rows[1] = (float4)(0.0f, 1.0f, 0.0f, 0.0f);
    rows[2] = (float4)(0.0f, 0.0f, 1.0f, 0.0f);
}

/* A world vector or point in the space of the instance with these inverse rows. */
TBVHI_INLINE float3 tbvhi_to_object(const float4 inverse[3], float3 v, const bool is_point) {
    if (is_point) v -= (float3)(inverse[0].w, inverse[1].w, inverse[2].w);
    return (float3)(tbvhi_dot(inverse[0].xyz, v), tbvhi_dot(inverse[1].xyz, v), tbvhi_dot(inverse[2].xyz, v));
}

#if TBVH_USE_FMA

/* Exactly what rounding takes from a * b. */
TBVHI_INLINE float tbvhi_product_error(float a, float b) { return fma(a, b, -(a * b)); }

/* a.x * b.y - a.y * b.x with the right sign, by Kahan's method. */
TBVHI_INLINE float tbvhi_edge(float2 a, float2 b) {
    const float product = a.y * b.x;
    return fma(a.x, b.y, -product) + fma(-a.y, b.x, product);
}

#else

/* This keeps 12 of a float's 24 bits. The products of such halves are exact, fused or not (Dekker 1971). */
#define TBVHI_HIGH_HALF 0xfffff000u

/* The order of the sums matters, so none is a tbvhi_mad, which a shader's compiler may rearrange. */
TBVHI_INLINE float tbvhi_product_error(float a, float b) {
    const float a_high = as_float(as_uint(a) & TBVHI_HIGH_HALF), a_low = a - a_high;
    const float b_high = as_float(as_uint(b) & TBVHI_HIGH_HALF), b_low = b - b_high;
    return (((a_high * b_high - a * b) + a_high * b_low) + a_low * b_high) + a_low * b_low;
}

/* Swapping a and b negates this to the bit. */
TBVHI_INLINE float tbvhi_edge(float2 a, float2 b) {
    return (a.x * b.y - b.x * a.y) + (tbvhi_product_error(a.x, b.y) - tbvhi_product_error(b.x, a.y));
}

#endif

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

/* Its squares neither overflow nor underflow. */
TBVHI_INLINE float tbvhi_length(float3 v) {
    const float rescale = tbvhi_normalizer(fmax(tbvhi_largest(fabs(v)), 0x1p-120f));
    return sqrt(tbvhi_dot(v * rescale, v * rescale)) / rescale;
}

/* `v` with a length of 1, or else 0. */
TBVHI_INLINE float3 tbvhi_unit(float3 v) {
    v *= tbvhi_normalizer(tbvhi_largest(fabs(v)));
    return v / sqrt(fmax(tbvhi_dot(v, v), FLT_MIN));
}

/* The normal of a triangle with these edges, with a largest component between 1 and 4. */
TBVHI_INLINE float3 tbvhi_normal(float3 first, float3 second) {
    const float rescale = tbvhi_normalizer(tbvhi_largest(fmax(fabs(first), fabs(second))));
    const float3 normal = tbvhi_cross(first * rescale, second * rescale);
    return normal * tbvhi_normalizer(tbvhi_largest(fabs(normal)));
}

#endif
