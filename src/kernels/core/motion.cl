/* ---- Key frames, and the vertices between them ---- */
#ifndef TBVHI_CORE_MOTION_CL
#define TBVHI_CORE_MOTION_CL

#include "../../format.h"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "vectors.cl"
#include "wide.cl"
#include "header.cl"

/* A time among `count` key frames: `share` of the way from frame `first` to the next. What stands still has one. */
typedef struct tbvhi_moment {
    uint count, first;
    float share;
} tbvhi_moment;

TBVHI_INLINE tbvhi_moment tbvhi_moment_at(float time, uint count) {
    const tbvhi_moment still = {1, 0, 0.0f};
    if (!TBVH_MOTION || count < 2) return still;
    /* As bits, negative numbers and NaNs lie above infinity. */
    const uint bits = as_uint(time) > TBVHI_EXPONENT_MASK ? 0u : min(as_uint(time), as_uint(1.0f));
    /* This is a product of vectors so that CUDA rounds it. */
    const float3 frames = tbvhi_splat(as_float(bits)) * (float)(count - 1);
    const uint first = min((uint)frames.x, count - 2);
    const tbvhi_moment moment = {count, first, frames.x - (float)first};
    return moment;
}

TBVHI_INLINE bool tbvhi_has_motion(const tbvhi_moment *moment) { return TBVH_MOTION && moment->count > 1; }

/* Nodes and vertices are stored once for each key frame, in a row. This is the earlier of the two to blend. */
TBVHI_INLINE uint tbvhi_record_of(const tbvhi_moment *moment, uint index) {
    return TBVH_MOTION ? index * moment->count + moment->first : index;
}

/* Both products are rounded, so that a vertex has the same bits wherever this is compiled. */
TBVHI_INLINE float4 tbvhi_blend(uint4 earlier, uint4 later, float share) {
    return as_float4(earlier) * (1.0f - share) + as_float4(later) * share;
}

/* A position and a radius from a tree's data. */
TBVHI_INLINE float4 tbvhi_load_vertex(tbvhi_quads data, const tbvhi_moment *moment, uint vertex) {
    const tbvhi_quads record = data + tbvhi_record_of(moment, vertex);
    const uint4 earlier = tbvhi_load(record);
    if (!tbvhi_has_motion(moment)) return as_float4(earlier);
    return tbvhi_blend(earlier, tbvhi_load(record + 1), moment->share);
}

TBVHI_INLINE uint tbvhi_triangle_quads(const tbvhi_moment *moment) {
    return tbvhi_has_motion(moment) ? TBVHI_INDEXED_QUADS : TBVHI_TRIANGLE_QUADS;
}

/* Gives any triangle in the form of a static one's slot: a row for each axis, with the number last. */
TBVHI_INLINE void tbvhi_load_triangle(tbvhi_quads slot, tbvhi_quads data, const tbvhi_moment *moment, uint4 rows[3]) {
    rows[0] = tbvhi_load(slot);
    if (!tbvhi_has_motion(moment)) {
        rows[1] = tbvhi_load(slot + 1);
        rows[2] = tbvhi_load(slot + 2);
        return;
    }
    const uint4 ids = rows[0];
    const uint3 a = as_uint3(tbvhi_load_vertex(data, moment, ids.x).xyz),
                b = as_uint3(tbvhi_load_vertex(data, moment, ids.y).xyz),
                c = as_uint3(tbvhi_load_vertex(data, moment, ids.z).xyz);
    rows[0] = (uint4)(a.x, b.x, c.x, ids.w);
    rows[1] = (uint4)(a.y, b.y, c.y, ids.w);
    rows[2] = (uint4)(a.z, b.z, c.z, ids.w);
}

/* Whether a triangle's vertices surely lie on one line. The builder has left out the static ones that do, but a moving
 * one may collapse for an instant. */
TBVHI_INLINE bool tbvhi_is_collapsed(const uint4 rows[3]) {
    const float3 a = as_float3((uint3)(rows[0].x, rows[1].x, rows[2].x));
    const tbvhi_wide first = tbvhi_wide_difference(as_float3((uint3)(rows[0].y, rows[1].y, rows[2].y)), a);
    const tbvhi_wide second = tbvhi_wide_difference(as_float3((uint3)(rows[0].z, rows[1].z, rows[2].z)), a);
    const bool are_exact = tbvhi_same(fabs(first.low) + fabs(second.low), tbvhi_splat(0.0f));
    const bool are_one = tbvhi_same(first.high, second.high) && tbvhi_same(first.low, second.low);
    const bool lacks_edge = fmin(tbvhi_sum_of_sizes(first.high), tbvhi_sum_of_sizes(second.high)) == 0.0f;
    return are_one || lacks_edge || (are_exact && tbvhi_same(tbvhi_normal(first.high, second.high), tbvhi_splat(0.0f)));
}

#endif
