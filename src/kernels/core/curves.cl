/* ---- Testing a ray against a curve's segment ----
 *
 * The test works in a basis whose z runs along the ray. There the sphere with the centre c and the radius r is met at
 * the depths c.z - sqrt(h) and c.z + sqrt(h), where h = r^2 - c.x^2 - c.y^2. The ray enters the segment at the least of
 * these over all its spheres, and leaves at the greatest. */
#ifndef TBVHI_CORE_CURVES_CL
#define TBVHI_CORE_CURVES_CL

#include "../../format.h"
#include "../constants.cl"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "../dialect/instructions.cl"
#include "vectors.cl"
#include "wide.cl"
#include "rules.cl"
#include "motion.cl"
#include "segments.cl"

#if TBVH_CURVES

/* A segment as a ray sees it. The pivot is the sphere whose centre is nearest to the ray. It is measured from the
 * ray's point beside it, so the numbers that matter are no larger than the radius, however long and far the segment. */
typedef struct tbvhi_passage {
    float4 pivot, span; /* times `rescale`, each with its radius last */
    float2 radii;       /* of the two ends, likewise */
    float share;        /* of the way from the start to the pivot */
    float rescale;
    float t_at_pivot, t_per_z;
} tbvhi_passage;

TBVHI_INLINE float tbvhi_flat_dot(float2 a, float2 b) { return tbvhi_mad(a.x, b.x, a.y * b.y); }
TBVHI_INLINE float4 tbvhi_with_radius(float3 center, float radius) {
    return (float4)(center.x, center.y, center.z, radius);
}

/* A plain cross product. It keeps the part of `v` across `dir`, turned by a right angle. */
TBVHI_INLINE float3 tbvhi_across(float3 v, float3 dir) { return tbvhi_mad(v.yzx, dir.zxy, -v.zxy * dir.yzx); }

/* False if the ray clearly passes the segment by, which plain floats can tell. Otherwise *share places the pivot. */
TBVHI_INLINE bool tbvhi_comes_near(const tbvhi_segment *segment, float3 origin, float3 dir, float *share) {
    const float3 from = segment->start.xyz - origin, span = segment->end.xyz - segment->start.xyz;
    const float radius = fmax(segment->start.w, segment->end.w), size = tbvhi_sum_of_sizes(span) + radius;
    const float reach = tbvhi_mad(TBVHI_PAD, size + tbvhi_sum_of_sizes(from), radius);
    const float3 scaled = dir * tbvhi_normalizer(fmax(size + reach, 0x1p-120f));
    const float3 flat_from = tbvhi_across(from, scaled), flat_span = tbvhi_across(span, scaled), limit = reach * scaled;
    const float nearest =
        -tbvhi_dot(flat_from, flat_span) * tbvhi_reciprocal(tbvhi_dot(flat_span, flat_span) + FLT_MIN);
    *share = fmin(fmax(nearest, 0.0f), 1.0f);
    const float3 gap = tbvhi_mad(tbvhi_splat(*share), flat_span, flat_from);
    return radius > 0.0f && tbvhi_dot(gap, gap) <= tbvhi_dot(limit, limit);
}

/* `dir` is the ray's direction times `per_dir`. */
TBVHI_INLINE tbvhi_passage tbvhi_find_passage(const tbvhi_segment *segment, float3 origin, float3 dir, float per_dir,
                                              float share) {
    /* The way from the origin to the pivot, less the way along the ray, cancels all but its last bits. */
    const tbvhi_wide span = tbvhi_wide_difference(segment->end.xyz, segment->start.xyz);
    const tbvhi_wide to_pivot =
        tbvhi_wide_add(tbvhi_wide_difference(segment->start.xyz, origin), tbvhi_wide_scale(span, tbvhi_splat(share)));
    const float per_speed = 1.0f / sqrt(tbvhi_dot(dir, dir)),
                ahead = tbvhi_dot(to_pivot.high, dir * per_speed) * per_speed;
    const float3 pivot =
        tbvhi_narrow(tbvhi_wide_subtract(to_pivot, tbvhi_wide_scale(tbvhi_widen(dir), tbvhi_splat(ahead))));

    const tbvhi_basis basis = tbvhi_basis_along(dir);
    tbvhi_passage passage;
    passage.share = share;
    passage.rescale = tbvhi_normalizer(tbvhi_sum_of_sizes(span.high) + fmax(segment->start.w, segment->end.w));
    passage.radii = (float2)(segment->start.w, segment->end.w) * passage.rescale;
    passage.pivot = tbvhi_with_radius(tbvhi_into_basis(&basis, pivot * passage.rescale),
                                      (1.0f - share) * passage.radii.x + share * passage.radii.y);
    passage.span =
        tbvhi_with_radius(tbvhi_into_basis(&basis, span.high * passage.rescale), passage.radii.y - passage.radii.x);
    passage.t_at_pivot = ahead * per_dir;
    passage.t_per_z = per_speed * per_dir;
    return passage;
}

/* Where a ray meets one of a segment's spheres, in the units of the passage. */
typedef struct tbvhi_contact {
    bool exists;
    float share, depth;
    float3 outward; /* from the sphere's centre */
} tbvhi_contact;

/* `side` is -1 for the entry and 1 for the exit. */
TBVHI_INLINE tbvhi_contact tbvhi_meet_end(const tbvhi_passage *passage, float share, float radius, float side) {
    const float3 center = passage->pivot.xyz + (share - passage->share) * passage->span.xyz;
    const float height = radius * radius - tbvhi_flat_dot(center.xy, center.xy), rise = side * sqrt(fmax(height, 0.0f));
    const tbvhi_contact contact = {height > 0.0f, share, center.z + rise, (float3)(-center.x, -center.y, rise)};
    return contact;
}

/* At a step s from the pivot, h = gamma + 2 beta s - alpha s^2. The cone is met where the depth has a turning point. */
TBVHI_INLINE tbvhi_contact tbvhi_meet_cone(const tbvhi_passage *passage, float side) {
    const float4 pivot = passage->pivot, span = passage->span;
    const float alpha = tbvhi_flat_dot(span.xy, span.xy) - span.w * span.w, slant = alpha + span.z * span.z;
    const float beta = pivot.w * span.w - tbvhi_flat_dot(pivot.xy, span.xy);
    const float gamma = pivot.w * pivot.w - tbvhi_flat_dot(pivot.xy, pivot.xy);
    /* This form of beta^2 + alpha gamma has no terms that cancel in a thin cone. */
    const float2 width = pivot.w * span.xy - span.w * pivot.xy;
    const float miss = tbvhi_edge(pivot.xy, span.xy), discriminant = tbvhi_flat_dot(width, width) - miss * miss;
    const float rise = side * sqrt(fmax(discriminant, 0.0f) / fmax(slant, FLT_MIN)), lean = rise * span.z;
    /* Of the two forms of the root, this takes the one that does not cancel. */
    const bool opposed = beta * lean < 0.0f;
    const float above = opposed ? beta * beta - span.z * span.z * gamma : beta + lean;
    const float below = opposed ? slant * (beta - lean) : alpha;
    const bool is_near = slant > 0.0f && discriminant > 0.0f && fabs(above) < fabs(below);
    const float way = is_near ? above / below : 0.0f;
    const float3 center = pivot.xyz + way * span.xyz;
    const tbvhi_contact contact = {is_near && way > -passage->share && way < 1.0f - passage->share,
                                   passage->share + way, center.z + rise, (float3)(-center.x, -center.y, rise)};
    return contact;
}

/* Whether the ray is within rounding of an end's sphere. The passage's size is about 1. */
TBVHI_INLINE bool tbvhi_grazes(const tbvhi_contact *contact, float radius) {
    return tbvhi_flat_dot(contact->outward.xy, contact->outward.xy) <= (radius + TBVHI_PAD) * (radius + TBVHI_PAD);
}

TBVHI_INLINE tbvhi_contact tbvhi_meet_segment(const tbvhi_passage *passage, float side) {
    const tbvhi_contact cone = tbvhi_meet_cone(passage, side);
    if (cone.exists) return cone;
    const tbvhi_contact start = tbvhi_meet_end(passage, 0.0f, passage->radii.x, side);
    const tbvhi_contact end = tbvhi_meet_end(passage, 1.0f, passage->radii.y, side);
    /* In a short segment the two depths may tie, so this asks on which side of the rims the points lie. */
    const float past_rims = tbvhi_dot(start.outward + end.outward, passage->span.xyz) +
                            (passage->radii.x + passage->radii.y) * passage->span.w;
    /* A ray through a pointed tip only touches that end's sphere, and the cone has no turning point for it. */
    const bool may_start = start.exists || (end.exists && tbvhi_grazes(&start, passage->radii.x));
    const bool may_end = end.exists || (start.exists && tbvhi_grazes(&end, passage->radii.y));
    tbvhi_contact contact = start;
    if (may_end && (!may_start || past_rims > 0.0f)) contact = end;
    contact.exists = may_start || may_end;
    return contact;
}

/* Whether a position, given from the sphere at a joint, lies clearly inside the segment from there to `other`. The
 * position has the errors of a segment of this `size`. */
TBVHI_INLINE bool tbvhi_is_buried(float3 position, float4 joint, float4 other, float size) {
    const float4 span = other - joint;
    const float share = tbvhi_nearest_share(span, position);
    const float depth = tbvhi_mad(share, span.w, joint.w) - tbvhi_length(position - share * span.xyz);
    return depth > TBVHI_PAD * (size + tbvhi_length(span.xyz) + other.w);
}

/* Whether a point of a segment is no part of the outside of its strand, or is left for the segment before to report.
 * Near a seam both segments keep their hits, so that no ray slips in between them. */
TBVHI_INLINE bool tbvhi_is_hidden(const tbvhi_segment *segment, uint4 slot, tbvhi_quads data,
                                  const tbvhi_moment *moment, float share, float3 outward) {
    const float4 span = segment->end - segment->start;
    const float size = tbvhi_length(span.xyz) + fmax(segment->start.w, segment->end.w);
    if ((slot.z & TBVHI_JOINS_PREVIOUS) != 0 && share <= 0.0f) {
        const float along = tbvhi_dot(outward, tbvhi_basis_along(span.xyz).z);
        if (tbvhi_rim_of(span).x * segment->start.w - along > TBVHI_PAD * size) return true;
    }
#pragma unroll 1
    for (int next = 0; next < 2; next++) {
        if ((slot.z & (next == 0 ? TBVHI_JOINS_PREVIOUS : TBVHI_JOINS_NEXT)) == 0) continue;
        const float4 other = tbvhi_load_vertex(data, moment, next == 0 ? slot.x - 1 : slot.x + 2);
        const float3 position = (share - (float)next) * span.xyz + outward;
        if (tbvhi_is_buried(position, next == 0 ? segment->start : segment->end, other, size)) return true;
    }
    return false;
}

/* A compiler must work out anew what follows from this, and cannot hold that in registers throughout the walk. */
TBVHI_INLINE float3 tbvhi_afresh(float3 v) { return (float3)(as_float(tbvhi_anew(as_uint(v.x))), v.y, v.z); }

/* Makes the segment's entry, or else its exit, the hit, if that beats *hit and meets the query. `local_ray` is `ray` in
 * the space of the tree. */
TBVHI_INLINE bool tbvhi_trace_segment(uint4 slot, tbvhi_quads header, tbvhi_quads data, const tbvhi_moment *moment,
                                      const tbvh_ray *local_ray, const tbvh_ray *ray, uint instance,
                                      const tbvh_query *query, const int goal, tbvh_hit *hit, tbvhi_top notes) {
    tbvhi_segment segment = tbvhi_load_segment(slot, data, moment);
    const float per_dir = tbvhi_normalizer(tbvhi_largest(fabs(tbvhi_vector(local_ray->dir))));
    const float3 origin = tbvhi_vector(local_ray->origin), dir = tbvhi_vector(local_ray->dir) * per_dir;
    float share;
    if (slot.x == 0 || tbvhi_is_skipped(query, slot.y, instance)) return false;
    if (!tbvhi_comes_near(&segment, origin, dir, &share)) return false;
    const tbvhi_passage passage = tbvhi_find_passage(&segment, origin, tbvhi_afresh(dir), per_dir, share);
#pragma unroll 1
    for (uint face = TBVH_CULL_FRONT; face >= TBVH_CULL_BACK; face--) {
        const tbvhi_contact contact = tbvhi_meet_segment(&passage, face == TBVH_CULL_FRONT ? -1.0f : 1.0f);
        const float t = tbvhi_mad(contact.depth / passage.rescale, passage.t_per_z, passage.t_at_pivot);
        tbvh_hit candidate = {t, 0.0f, 0.0f, slot.y, instance};
        if (!contact.exists || face == query->cull || !(t > ray->tmin) || !tbvhi_beats(&candidate, hit, goal)) continue;
        slot.x = tbvhi_anew(slot.x);
        segment = tbvhi_load_segment(slot, data, moment);
        const tbvhi_basis basis = tbvhi_basis_along(tbvhi_afresh(dir));
        const float3 outward = tbvhi_out_of_basis(&basis, contact.outward);
        if (tbvhi_is_hidden(&segment, slot, data, moment, contact.share, outward / passage.rescale)) continue;
        const float2 coordinates =
            tbvhi_coordinates_on(segment.end - segment.start, contact.share, tbvhi_unit(outward));
        candidate.u = coordinates.x;
        candidate.v = coordinates.y;
        if (!tbvhi_accepts(header, query, ray, &candidate)) continue;
        tbvhi_keep(&candidate, goal, hit, notes);
        return true;
    }
    return false;
}

#endif

#endif
