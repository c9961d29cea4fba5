/* ---- A curve's segment: its shape, and the meaning of u and v on it ----
 *
 * It is the convex hull of two spheres, which is also the union of the spheres that are interpolated between them. A
 * cone touches the two along a rim on each, and beyond the rims lie the caps. A lone sphere is a segment of length 0.
 */
#ifndef TBVHI_CORE_SEGMENTS_CL
#define TBVHI_CORE_SEGMENTS_CL

#include "../../format.h"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "vectors.cl"
#include "motion.cl"

#if TBVH_CURVES

typedef struct tbvhi_segment {
    float4 start, end; /* each with its radius last */
} tbvhi_segment;

/* `slot` holds the first vertex, the segment's number and its flags. */
TBVHI_INLINE tbvhi_segment tbvhi_load_segment(uint4 slot, tbvhi_quads data, const tbvhi_moment *moment) {
    const uint last = slot.x + ((slot.z & TBVHI_IS_SEGMENT) != 0 ? 1u : 0u);
    const tbvhi_segment segment = {tbvhi_load_vertex(data, moment, slot.x), tbvhi_load_vertex(data, moment, last)};
    return segment;
}

/* Three unit vectors at right angles. */
typedef struct tbvhi_basis {
    float3 x, y, z;
} tbvhi_basis;

/* The basis whose z is along `dir`, or is the z axis if that is 0 (Duff and others 2017). */
TBVHI_INLINE tbvhi_basis tbvhi_basis_along(float3 dir) {
    const float3 z = tbvhi_same(dir, tbvhi_splat(0.0f)) ? (float3)(0.0f, 0.0f, 1.0f) : tbvhi_unit(dir);
    const float side = z.z < 0.0f ? -1.0f : 1.0f, factor = -1.0f / (side + z.z), mixed = z.x * z.y * factor;
    const tbvhi_basis basis = {(float3)(1.0f + side * z.x * z.x * factor, side * mixed, -side * z.x),
                               (float3)(mixed, side + z.y * z.y * factor, -z.y), z};
    return basis;
}

TBVHI_INLINE float3 tbvhi_into_basis(const tbvhi_basis *basis, float3 v) {
    return (float3)(tbvhi_dot(basis->x, v), tbvhi_dot(basis->y, v), tbvhi_dot(basis->z, v));
}

TBVHI_INLINE float3 tbvhi_out_of_basis(const tbvhi_basis *basis, float3 v) {
    return v.x * basis->x + v.y * basis->y + v.z * basis->z;
}

/* The cone's unit normal, as its parts along the axis and across it. `span` is the end less the start. If one sphere
 * holds the other, all of the surface is that one's cap. */
TBVHI_INLINE float2 tbvhi_rim_of(float4 span) {
    const float size = tbvhi_length(span.xyz);
    const float along = fabs(span.w) < size ? -span.w / size : span.w > 0.0f ? -1.0f : 1.0f;
    return (float2)(along, sqrt(fmax((1.0f - along) * (1.0f + along), 0.0f)));
}

/* The share of the way to the sphere whose surface is nearest to a position, which is given from the start. */
TBVHI_INLINE float tbvhi_nearest_share(float4 span, float3 position) {
    const float2 rim = tbvhi_rim_of(span);
    if (rim.y == 0.0f) return rim.x < 0.0f ? 1.0f : 0.0f;
    const float3 axis = tbvhi_unit(span.xyz);
    const float along = tbvhi_dot(position, axis), across = tbvhi_length(position - along * axis);
    return fmin(fmax((along - across * rim.x / rim.y) / tbvhi_length(span.xyz), 0.0f), 1.0f);
}

/* u and v measure angles on the square |x| + |y| = 1, so that they need no trigonometry. This goes from 1 along +x to
 * -1 along -x. */
TBVHI_INLINE float tbvhi_square_cosine(float2 v) {
    const float size = fabs(v.x) + fabs(v.y);
    return size > 0.0f ? v.x / size : 1.0f;
}

/* The u and v of the point with this normal on the sphere at `share` of the way. At 0 and 1, that is on a cap. */
TBVHI_INLINE float2 tbvhi_coordinates_on(float4 span, float share, float3 normal) {
    const tbvhi_basis basis = tbvhi_basis_along(span.xyz);
    const float3 local_normal = tbvhi_into_basis(&basis, normal);
    const float across = sqrt(local_normal.x * local_normal.x + local_normal.y * local_normal.y);
    const float past_rim =
        tbvhi_square_cosine((float2)(local_normal.z, across)) - tbvhi_square_cosine(tbvhi_rim_of(span));
    /* A device need not round a quotient exactly, so this may come out above 1. */
    const float turn = fmin(fmax(tbvhi_square_cosine(local_normal.xy), -1.0f), 1.0f);
    const float u = share <= 0.0f ? fmin(past_rim, 0.0f) : share >= 1.0f ? 1.0f + fmax(past_rim, 0.0f) : share;
    return (float2)(u, 0.25f * (local_normal.y >= 0.0f ? 1.0f - turn : 3.0f + turn));
}

/* The unit normal at u and v. */
TBVHI_INLINE float3 tbvhi_normal_at(float4 span, float u, float v) {
    const float past_rim = u - fmin(fmax(u, 0.0f), 1.0f);
    const float latitude = fmin(fmax(tbvhi_square_cosine(tbvhi_rim_of(span)) + past_rim, -1.0f), 1.0f);
    const float turn = v <= 0.5f ? 1.0f - 4.0f * v : 4.0f * v - 3.0f, rest = 1.0f - fabs(turn);
    const float3 around = tbvhi_unit((float3)(turn, v <= 0.5f ? rest : -rest, 0.0f)) * (1.0f - fabs(latitude));
    const tbvhi_basis basis = tbvhi_basis_along(span.xyz);
    return tbvhi_unit(tbvhi_out_of_basis(&basis, (float3)(around.x, around.y, latitude)));
}

#endif

#endif
