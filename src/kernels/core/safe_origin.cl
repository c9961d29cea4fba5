/* ---- A safe origin for secondary rays ----
 *
 * The offset is that of tiny_bvh.h, which works in doubles, with room for the rounding of these floats. */
#ifndef TBVHI_CORE_SAFE_ORIGIN_CL
#define TBVHI_CORE_SAFE_ORIGIN_CL

#include "../../format.h"
#include "../api.cl"
#include "vectors.cl"

static inline float3 tbvh_safe_origin(float3 v0, float3 v1, float3 v2, const float *transform, const tbvh_hit *hit,
                                      float3 dir) {
    float3 first = v1 - v0, second = v2 - v0;
    float3 point = v0 + fma((float3)(hit->u), first, hit->v * second);
    const float size = tbvhi_largest(fmax(fabs(first), fabs(second)));
    float3 error = 0.5f * fabs(point) + size;
    if (transform) {
        const float4 rows[3] = {vload4(0, transform), vload4(1, transform), vload4(2, transform)};
        const float4 sizes[3] = {fabs(rows[0]), fabs(rows[1]), fabs(rows[2])};
        const float reach = tbvhi_largest(fabs(v0)) + size;
        error = fabs(tbvhi_transform(rows, point, 0.0f)) + tbvhi_transform(sizes, (float3)(size + 0.5f * reach), 0.0f);
        point = tbvhi_transform(rows, point, 1.0f);
        error += 0.5f * fabs(point);
        first = tbvhi_transform(rows, first, 0.0f);
        second = tbvhi_transform(rows, second, 0.0f);
    }
    const float rescale = tbvhi_normalizer(tbvhi_largest(fmax(fabs(first), fabs(second))));
    float3 normal = tbvhi_cross(first * rescale, second * rescale);
    normal *= tbvhi_normalizer(tbvhi_largest(fabs(normal)));
    const float along = TBVHI_PAD * tbvhi_dot(fabs(normal), error) / fmax(tbvhi_dot(normal, normal), FLT_MIN);
    return fma((float3)(tbvhi_dot(normal, dir) < 0.0f ? -along : along), normal, point);
}

#endif
