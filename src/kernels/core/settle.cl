/* ---- Settling a hit that is in doubt ----
 *
 * Each vertex is sheared with the precision of two floats, the same way in every triangle that shares it, and the edge
 * functions of those have exact signs. So no ray slips through an edge. But a vertex on an edge can be rounded off it,
 * which would open the seam that a triangle without area closes. So a ray within rounding of an edge hits too. */
#ifndef TBVHI_CORE_SETTLE_CL
#define TBVHI_CORE_SETTLE_CL

#include "../../format.h"
#include "../dialect/opencl.cl"
#include "vectors.cl"
#include "wide.cl"

/* `depth` is the distance in z, and `area` has the sign of the triangle's area in the sheared space. */
typedef struct tbvhi_crossing {
    float depth, u, v, area;
} tbvhi_crossing;

TBVHI_INLINE float2 tbvhi_sheared(float3 v, float2 slope) { return fma(-slope, v.zz, v.xy); }

/* A sheared vertex has two roundings of its own size, and this share of its distance. */
#define TBVHI_SHEAR_ERROR (4.0f * TBVHI_ROUNDING * TBVHI_ROUNDING)

/* So an edge function is off by at most this share of its two products. */
#define TBVHI_SETTLED_EDGE_ERROR (5.0f * TBVHI_ROUNDING)

/* Finds u, v and the area's sign. False if the ray's line misses, or lies in the triangle's plane. */
TBVHI_INLINE bool tbvhi_settle_edges(const float3 *vertices, float3 origin, float2 slope, tbvhi_crossing *crossing) {
    float2 at[3];
    float distance = 0.0f;
#pragma unroll
    for (int i = 0; i < 3; i++) {
        const tbvhi_wide apart = tbvhi_wide_difference(vertices[i], origin);
        at[i] = tbvhi_sheared(apart.high, slope) + tbvhi_sheared(apart.low, slope);
        distance = fmax(distance, fabs(apart.high.z));
    }
    const float2 low = fmin(fmin(at[0], at[1]), at[2]), high = fmax(fmax(at[0], at[1]), at[2]);
    const float blur = TBVHI_SHEAR_ERROR * distance;
    if (fmax(fmax(low.x, low.y), -fmin(high.x, high.y)) > blur) return false;

    /* A power of two keeps the products in range, and changes no sign. */
    const float rescale = tbvhi_normalizer(fmax(fmax(high.x, high.y), -fmin(low.x, low.y)));
    const float2 a = at[0] * rescale, b = at[1] * rescale, c = at[2] * rescale;
    float3 weights = (float3)(tbvhi_edge(b, c), tbvhi_edge(c, a), tbvhi_edge(a, b));
    crossing->area = weights.x + weights.y + weights.z;
    weights *= copysign(1.0f, crossing->area);
    if (tbvhi_largest(-weights) > 0.0f) {
        const float3 x = fabs((float3)(a.x, b.x, c.x)), y = fabs((float3)(a.y, b.y, c.y)), sizes = x + y;
        const float3 errors =
            TBVHI_SETTLED_EDGE_ERROR * fma(x.yzx, y.zxy, y.yzx * x.zxy) + blur * rescale * (sizes.yzx + sizes.zxy);
        /* A triangle that is seen edge on is thinner than those errors, and seals nothing. */
        if (!(tbvhi_largest(-weights - errors) <= 0.0f && fabs(crossing->area) > 4.0f * tbvhi_largest(errors)))
            return false;
        weights = fmax(weights, 0.0f);
    }
    const float sum = weights.x + weights.y + weights.z;
    crossing->u = weights.y / sum;
    crossing->v = weights.z / sum;
    return sum >= FLT_MIN;
}

/* The point of a triangle at u and v, less `origin`. The weights are first rounded so that they add up to exactly 1.
 * So the point lies in the triangle's plane to within one rounding of the result, however large the triangle is. */
TBVHI_INLINE float3 tbvhi_point_less_origin(const float3 *vertices, float u, float v, float3 origin) {
    u = (u + 1.0f) - 1.0f;
    v = (v + 1.0f) - 1.0f;
    tbvhi_wide sum = tbvhi_wide_scale(tbvhi_wide_difference(vertices[0], origin), (float3)(1.0f - u - v));
    sum = tbvhi_wide_add(sum, tbvhi_wide_scale(tbvhi_wide_difference(vertices[1], origin), (float3)(u)));
    sum = tbvhi_wide_add(sum, tbvhi_wide_scale(tbvhi_wide_difference(vertices[2], origin), (float3)(v)));
    return sum.high + sum.low;
}

/* A plane that the ray meets at a smaller angle than this tells no more than u and v do. */
#define TBVHI_LEAST_SURE_ANGLE 0x1p-18f

/* An origin counts as lying in a plane if it is nearer to it than this share of the vertices' distance on each axis. */
#define TBVHI_LEAST_SURE_HEIGHT 0x1p-43f

/* The point at u and v lies in the plane, and within rounding of the hit. Measured from there, the error of the plane's
 * normal no longer counts, however wide the triangle is. */
TBVHI_INLINE float tbvhi_settle_depth(const float3 *vertices, float3 origin, float2 slope, float u, float v) {
    const float3 point = tbvhi_point_less_origin(vertices, u, v, origin), dir = (float3)(slope, 1.0f);
    const float3 first = vertices[1] - vertices[0], second = vertices[2] - vertices[0];
    const float3 normal = tbvhi_normal(first, second);
    const float3 reach = fabs(point) + fmax(fabs(first), fabs(second));
    const float height = tbvhi_dot(normal, point), area = tbvhi_dot(normal, dir);
    if (!(fabs(area) > TBVHI_LEAST_SURE_ANGLE * tbvhi_dot(fabs(normal), fabs(dir)))) return point.z;
    return fabs(height) > TBVHI_LEAST_SURE_HEIGHT * tbvhi_dot(fabs(normal), reach) ? height / area : 0.0f;
}

TBVHI_INLINE bool tbvhi_settle(const float3 *vertices, float3 origin, float2 slope, tbvhi_crossing *crossing) {
    if (!tbvhi_settle_edges(vertices, origin, slope, crossing)) return false;
    crossing->depth = tbvhi_settle_depth(vertices, origin, slope, crossing->u, crossing->v);
    return true;
}

#endif
