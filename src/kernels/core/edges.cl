/* ---- Whether a ray's line passes between a triangle's edges ----
 *
 * x, y and z hold the three vertices in the sheared space. The edge function opposite a vertex is that vertex's weight
 * in the hit point, and the three have one sign if the line hits. Triangles that share an edge round it alike, so no
 * line slips between them. */
#ifndef TBVHI_CORE_EDGES_CL
#define TBVHI_CORE_EDGES_CL

#include "../../format.h"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "../dialect/instructions.cl"
#include "vectors.cl"

/* It compares the floats' bits as integers, whose maxima take three operands on recent GPUs. */
TBVHI_INLINE bool tbvhi_signs_differ(float3 v) {
    const uint3 bits = as_uint3(v);
    return tbvhi_both(max(max((int)bits.x, (int)bits.y), (int)bits.z) > 0,
                      max(max(bits.x, bits.y), bits.z) > ~TBVHI_MAGNITUDE_MASK);
}

/* False if the line misses. */
TBVHI_INLINE bool tbvhi_weigh(float3 x, float3 y, float3 *weights) {
    *weights = tbvhi_cross(x, y);
    return !tbvhi_signs_differ(*weights);
}

/* As tbvhi_weigh, without the exact products that are dear where nothing fuses. Each weight is off by up to two
 * roundings of its part of *terms. Rounding never reverses the order of an edge function's two products, and a tie
 * counts as a hit. They are compared and not subtracted, which leaves a compiler nothing to fuse. */
TBVHI_INLINE bool tbvhi_weigh_roughly(float3 x, float3 y, float3 *weights, float3 *terms) {
    const float3 first = x.yzx * y.zxy, second = x.zxy * y.yzx;
    *weights = first - second;
    *terms = fabs(first);
    return !tbvhi_both(tbvhi_either(tbvhi_either(first.x < second.x, first.y < second.y), first.z < second.z),
                       tbvhi_either(tbvhi_either(first.x > second.x, first.y > second.y), first.z > second.z));
}

/* A sheared coordinate is off by at most this share of its two terms. */
#if TBVH_USE_FMA
#define TBVHI_SHEAR_ERROR (2.125f * TBVHI_ROUNDING)
#else
#define TBVHI_SHEAR_ERROR (3.125f * TBVHI_ROUNDING)
#endif

/* Whether the line is within rounding of the edge from a to b. `depths` are the sizes of their z. */
TBVHI_INLINE bool tbvhi_touches(float2 a, float2 b, float2 depths, float2 slope) {
    const float steepness = fabs(slope.x) + fabs(slope.y);
    const float a_error = TBVHI_SHEAR_ERROR * (tbvhi_mad(steepness, depths.x, fabs(a.x)) + fabs(a.y));
    const float b_error = TBVHI_SHEAR_ERROR * (tbvhi_mad(steepness, depths.y, fabs(b.x)) + fabs(b.y));
    const float error =
        tbvhi_mad(a_error, fmax(fabs(b.x), fabs(b.y)), b_error * (fmax(fabs(a.x), fabs(a.y)) + a_error));
    /* The line must be in line with the two ends, and between them. */
    return fabs(tbvhi_edge(a, b)) <= error && tbvhi_mad(a.x, b.x, a.y * b.y) <= error;
}

/* As tbvhi_weigh for a triangle of any size. A line that passes within rounding of an edge hits that edge, and sets
 * *by_margin.
 *
 * A triangle without area may be all that joins two others. The shear's rounding can open it, and as its slot holds no
 * coordinates, it is then a crack. The margin of its neighbours closes that. */
TBVHI_INLINE bool tbvhi_weigh_with_margin(float3 x, float3 y, float3 z, float2 slope, float3 *weights,
                                          bool *by_margin) {
    /* A power of two keeps the products in range, and changes no sign. */
    const float rescale = tbvhi_normalizer(tbvhi_largest(fmax(fabs(x), fabs(y))));
    x *= rescale;
    y *= rescale;
    z = fabs(z) * rescale;
    *by_margin = !tbvhi_weigh(x, y, weights);
    const float area = weights->x + weights->y + weights->z;
    if (!(fabs(area) >= FLT_MIN)) return false;
    if (!*by_margin) return true;

    /* The vertices turn until the last two end an edge that the line touches. A kernel pays for the registers of its
     * rarest code, so the loop is not unrolled. */
    int turns = 0;
#pragma unroll 1
    for (; turns < 3; turns++) {
        if (tbvhi_touches((float2)(x.y, y.y), (float2)(x.z, y.z), z.yz, slope)) break;
        x = x.yzx;
        y = y.yzx;
        z = z.yzx;
    }
    const float2 ends = fabs(x.z - x.y) > fabs(y.z - y.y) ? x.yz : y.yz;
    const float share = fmin(fmax(ends.x * tbvhi_reciprocal(ends.x - ends.y), 0.0f), 1.0f);
    const float3 on_edge = (float3)(0.0f, 1.0f - share, share) * tbvhi_with_sign(1.0f, area);
    *weights = turns == 0 ? on_edge : turns == 1 ? on_edge.zxy : on_edge.yzx;
    return turns < 3;
}

#endif
