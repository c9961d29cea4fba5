/* ---- Closed meshes, whose winding numbers are counted exactly along a ray that rises along z ---- */
#ifndef TBVHI_GEOMETRY_CLOSED_CL
#define TBVHI_GEOMETRY_CLOSED_CL

#include "../../format.h"
#include "../../winding_format.h"
#include "../dialect/opencl.cl"
#include "../core/vectors.cl"
#include "../core/wide.cl"
#include "sides.cl"
#include "viewpoint.cl"

/* The sign that the three edges give a ray that passes through the triangle, and otherwise 0. */
static inline int tbvhi_facing_exactly(tbvhi_wide point, tbvhi_quads triangle) {
    int sides = 0;
#pragma unroll 1
    for (int i = 0; i < 3; i++)
        sides += tbvhi_side_along_z(point, as_float4(tbvhi_load(triangle + i)).xyz,
                                    as_float4(tbvhi_load(triangle + (i + 1) % 3)).xyz);
    return sides / 3;
}

/* 1 if the ray leaves by the triangle, -1 if it enters by it, and 0 if it misses. */
TBVHI_INLINE int tbvhi_rises_through(const tbvhi_viewpoint *view, tbvhi_quads triangle) {
    float3 to[3];
    tbvhi_load_corners(triangle, to);
    for (int i = 0; i < 3; i++) to[i] = tbvhi_way_to(view, to[i]);
    const float3 x = (float3)(to[0].x, to[1].x, to[2].x), y = (float3)(to[0].y, to[1].y, to[2].y);
    const float3 z = (float3)(to[0].z, to[1].z, to[2].z), plus = x.yzx * y.zxy, minus = y.yzx * x.zxy;
    /* The second term is for what underflows. */
    const float least = FLT_MIN * (1.0f + tbvhi_sum_of_sizes(x) + tbvhi_sum_of_sizes(y)) * 4;
    const float3 areas = plus - minus, errors = (fabs(plus) + fabs(minus)) * TBVHI_PAD + least;
    if (any(areas > errors) && any(areas < -errors)) return 0;
    const int facing =
        all(fabs(areas) > errors) ? tbvhi_compare(areas.x, 0.0f) : tbvhi_facing_exactly(view->at, triangle);
    if (facing == 0) return 0;
    float height = tbvhi_dot(areas, z);
    if (!(fabs(height) > tbvhi_dot(errors, fabs(z) + 4 * FLT_MIN / TBVHI_PAD) + least))
        height = -tbvhi_exact_side(view->at, triangle);
    return (float)facing * height > 0.0f ? facing : 0;
}

/* `at` and `end` enclose the records of a closed tree. */
TBVHI_INLINE int tbvhi_count_turns(tbvhi_quads data, uint at, uint end, const tbvhi_viewpoint *view) {
    const float3 point = view->at.high;
    int count = 0;
    while (at < end) {
        uint triangles = 0;
        while (at < end && triangles == 0) {
            const uint4 lo = tbvhi_load(data + at), hi = tbvhi_load(data + at + 1);
            const bool is_met = all(as_float4(lo).xy <= point.xy) & all(point <= as_float4(hi).xyz);
            at = is_met ? at + TBVHI_RECORD_QUADS : lo.w;
            triangles = is_met ? hi.w : 0;
        }
        for (; triangles > 0; triangles--, at += TBVHI_TRIANGLE_QUADS) count += tbvhi_rises_through(view, data + at);
    }
    return count;
}

#endif
