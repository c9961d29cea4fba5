/* ---- The foot: a triangle's point that is nearest to the query's centre ----
 *
 * It is found by the signs of dot products, and never by comparing distances, which tie from afar. The edges are taken
 * from the corners themselves, since the vectors to a far centre have lost the bits for them. */
#ifndef TBVHI_CORE_FOOT_CL
#define TBVHI_CORE_FOOT_CL

#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "vectors.cl"
#include "gauge.cl"

/* The foot is `corner` + `offset`, in the tree's space. */
typedef struct tbvhi_foot {
    float3 corner, offset;
    float3 terms; /* the sum of the magnitudes that were added to find `offset` */
    float3 apart; /* from the foot to the centre, in the world and times `rescale` */
    float u, v, rescale;
} tbvhi_foot;

/* A corner in the tree's space, and the vector from it to the centre, in the world and rescaled. */
typedef struct tbvhi_corner {
    float3 at, to_center;
} tbvhi_corner;

/* The nearest point of an edge, which is `along` in the world. Here u is the weight of `start` and v that of `end`, and
 * their sum is exactly 1. It works from the nearer end, so that triangles that share the point get the same bits. */
TBVHI_INLINE tbvhi_foot tbvhi_foot_on_edge(tbvhi_corner start, tbvhi_corner end, float3 along, float rescale) {
    const float ahead = tbvhi_dot(start.to_center, along), behind = -tbvhi_dot(end.to_center, along);
    const bool backward = behind < ahead;
    const float nearer = backward ? behind : ahead;
    const float share = nearer > 0.0f ? fmin(nearer / tbvhi_dot(along, along), 1.0f) : 0.0f;
    const float step = backward ? -share : share, u = backward ? share : 1.0f - share, v = 1.0f - u;
    const float3 at = backward ? end.at : start.at, to_center = backward ? end.to_center : start.to_center;
    const float3 offset = step * (end.at - start.at);
    const tbvhi_foot foot = {at,       offset, fabs(offset), tbvhi_mad(tbvhi_splat(-step), along, to_center),
                             1.0f - v, v,      rescale};
    return foot;
}

TBVHI_INLINE tbvhi_foot tbvhi_find_foot(const tbvhi_gauge *gauge, float3 a, float3 b, float3 c) {
    float3 ab = tbvhi_world_step(gauge, b - a), ac = tbvhi_world_step(gauge, c - a), from_a = tbvhi_to_center(gauge, a);
    const float rescale = tbvhi_normalizer(tbvhi_largest(fmax(fmax(fabs(ab), fabs(ac)), fabs(from_a))));
    ab *= rescale;
    ac *= rescale;
    from_a *= rescale;
    const float3 from_b = tbvhi_to_center(gauge, b) * rescale, from_c = tbvhi_to_center(gauge, c) * rescale;
    const float3 area = tbvhi_cross(ab, ac), normal = area * tbvhi_normalizer(tbvhi_largest(fabs(area)));

    /* In a sliver, v has a large error. Taking u from it cancels that along the sliver's length. */
    const float3 inward = tbvhi_mad(normal.yzx, ab.zxy, -normal.zxy * ab.yzx);
    const float v = tbvhi_dot(from_a, inward) / (tbvhi_dot(area, normal) + FLT_MIN);
    const float u = tbvhi_dot(tbvhi_mad(tbvhi_splat(-v), ac, from_a), ab) / (tbvhi_dot(ab, ab) + FLT_MIN);

    /* A centre that is on a corner must be at a distance of exactly 0. */
    const bool on_b_or_c = tbvhi_either(tbvhi_same(from_b, tbvhi_splat(0.0f)), tbvhi_same(from_c, tbvhi_splat(0.0f)));
    if (u > 0.0f && v > 0.0f && u + v < 1.0f && !on_b_or_c) {
        const float3 to_b = u * (b - a), to_c = v * (c - a);
        const float height = tbvhi_dot(from_a, normal) / tbvhi_dot(normal, normal);
        const tbvhi_foot inside = {a, to_b + to_c, fabs(to_b) + fabs(to_c), height * normal, u, v, rescale};
        return inside;
    }

    /* The foot is on an edge that the centre lies beyond, unless the way along that edge ends at a corner from which
     * the next edge leads nearer still. */
    const float3 bc = tbvhi_world_step(gauge, c - b) * rescale;
    const bool turns_at_a = tbvhi_dot(from_a, ab) <= 0.0f && tbvhi_dot(from_a, ac) > 0.0f;
    const bool turns_at_b = tbvhi_dot(from_b, ab) >= 0.0f && tbvhi_dot(from_b, bc) > 0.0f;
    const bool turns_at_c = tbvhi_dot(from_c, ac) >= 0.0f && tbvhi_dot(from_c, bc) < 0.0f;
    const bool beyond_ab = !(v > 0.0f), on_ac = beyond_ab ? turns_at_a : !(u > 0.0f);
    const bool on_bc = tbvhi_either(on_b_or_c, on_ac ? turns_at_c : tbvhi_either(!beyond_ab, turns_at_b));
    const bool on_ab = !tbvhi_either(on_ac, on_bc);
    const tbvhi_corner start = {on_bc ? b : a, on_bc ? from_b : from_a}, end = {on_ab ? b : c, on_ab ? from_b : from_c};
    const float3 along = on_bc ? bc : on_ac ? ac : ab;
    tbvhi_foot foot = tbvhi_foot_on_edge(start, end, along, rescale);
    foot.u = on_bc ? foot.u : on_ac ? 0.0f : foot.v;
    foot.v = on_ab ? 0.0f : foot.v;
    return foot;
}

#endif
