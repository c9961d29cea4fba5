/* ---- Describing a hit. It is found in its own space, and then taken out through its instances one by one. ---- */
#ifndef TBVHI_CORE_SURFACE_CL
#define TBVHI_CORE_SURFACE_CL

#include "../../format.h"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "vectors.cl"
#include "wide.cl"
#include "header.cl"
#include "motion.cl"
#include "instances.cl"
#include "segments.cl"
#include "safe_origin.cl"
#include "locate.cl"

/* A curve's spot has no edges. Its `first` is the step along the normal that clears the rounding of the ray's test. */
typedef struct tbvhi_patch {
    tbvhi_spot spot;
    float3 normal, vertices[3];
    float4 rows[3];
} tbvhi_patch;

TBVHI_INLINE void tbvhi_clear_patch(tbvhi_patch *part) {
    const float3 zero = tbvhi_splat(0.0f);
    const tbvhi_spot nowhere = {zero, zero, zero, zero, 0.0f};
    part->spot = nowhere;
    part->normal = zero;
    for (int i = 0; i < 3; i++) {
        part->vertices[i] = zero;
        part->rows[i] = (float4)(0.0f, 0.0f, 0.0f, 0.0f);
    }
}

/* Fills in all but the rows, for a triangle or a segment of a tree that has an index. */
TBVHI_INLINE void tbvhi_read_patch(tbvhi_quads header, const tbvh_hit *hit, float time, tbvhi_patch *part) {
    const tbvhi_sections sections = tbvhi_sections_of(header);
    const tbvhi_moment moment = tbvhi_moment_at(time, sections.key_frames);
#if TBVH_CURVES
    if (tbvhi_load(header).y == TBVHI_KIND_CURVES) {
        const uint4 slot = tbvhi_load(header + tbvhi_find_slot(header, hit->prim, TBVHI_INDEXED_QUADS));
        const tbvhi_segment segment = tbvhi_load_segment(slot, header + sections.data, &moment);
        const float4 span = segment.end - segment.start, along = span * fmin(fmax(hit->u, 0.0f), 1.0f);
        const float size = tbvhi_length(span.xyz) + fmax(segment.start.w, segment.end.w);
        part->normal = tbvhi_normal_at(span, hit->u, hit->v);
        part->spot.position = segment.start.xyz + (along.xyz + (segment.start.w + along.w) * part->normal);
        part->spot.first = TBVHI_SAFE_CURVE * size * part->normal;
        part->vertices[0] = segment.start.xyz;
        part->vertices[1] = segment.end.xyz;
        part->vertices[2] = segment.start.xyz + along.xyz;
        return;
    }
#endif
    uint4 rows[3];
    tbvhi_load_triangle(header + tbvhi_find_slot(header, hit->prim, tbvhi_triangle_quads(&moment)),
                        header + sections.data, &moment, rows);
    part->vertices[0] = as_float3((uint3)(rows[0].x, rows[1].x, rows[2].x));
    part->vertices[1] = as_float3((uint3)(rows[0].y, rows[1].y, rows[2].y));
    part->vertices[2] = as_float3((uint3)(rows[0].z, rows[1].z, rows[2].z));
    part->spot = tbvhi_spot_on(part->vertices[0], part->vertices[1], part->vertices[2], hit);
    part->normal = tbvhi_unit(tbvhi_normal(part->spot.first, part->spot.second));
}

/* Takes a patch out of the instance in a slot of `scene`. The errors of the instances within go along. */
TBVHI_INLINE void tbvhi_lift_patch(tbvhi_quads scene, tbvhi_quads instance, float time, tbvhi_patch *part) {
    float4 rows[3];
    float4 inverse[3];
    const bool moves = tbvhi_load_matrices(scene, instance, time, rows, inverse);
    const float4 sizes[3] = {fabs(rows[0]), fabs(rows[1]), fabs(rows[2])};
    const float3 inner_error = tbvhi_transform(sizes, part->spot.error, 0.0f), normal = part->normal;
    tbvhi_transform_spot(rows, &part->spot);
    const float reach = tbvhi_largest(fabs(part->spot.position - (float3)(rows[0].w, rows[1].w, rows[2].w)));
    if (moves) part->spot.error = TBVHI_SAFE_MOVING * (part->spot.error + TBVHI_SAFE_OBJECT * reach);
    part->spot.error += inner_error;
    part->normal = tbvhi_unit(normal.x * inverse[0].xyz + normal.y * inverse[1].xyz + normal.z * inverse[2].xyz);
    for (int i = 0; i < 3; i++) part->vertices[i] = tbvhi_transform(rows, part->vertices[i], 1.0f);
    tbvhi_compose(rows, part->rows);
}

/* `side` is 1 for the front and -1 for the back. */
TBVHI_INLINE float3 tbvhi_leave_patch(const tbvhi_patch *part, uint kind, const tbvh_hit *hit, float side) {
    if (kind == TBVHI_KIND_TRIANGLES)
        return tbvhi_leave_spot(&part->spot, TBVH_INSTANCES, part->rows, hit, side * part->normal);
    const float3 error = part->spot.error + TBVHI_SAFE_POINT * fabs(part->spot.position);
    return part->spot.position + side * (part->spot.first + tbvhi_dot(fabs(part->normal), error) * part->normal);
}

TBVHI_INLINE void tbvhi_store_vector(float to[3], float3 v) {
    to[0] = v.x;
    to[1] = v.y;
    to[2] = v.z;
}

TBVHI_INLINE bool tbvhi_get_surface(tbvhi_quads bvh, const tbvh_hit *hit, tbvh_surface *surface, float time) {
    tbvhi_trail trail;
    tbvhi_patch part;
    tbvhi_clear_patch(&part);
    uint kind = TBVHI_KIND_SHAPES;
    bool found = tbvhi_locate(bvh, hit, &surface->location, &trail);
    const tbvhi_quads header = bvh + trail.trees[surface->location.levels];
    if (found) kind = tbvhi_load(header).y;
    if (kind != TBVHI_KIND_SHAPES && tbvhi_sections_of(header).index == 0) {
        tbvhi_clear_location(&surface->location);
        found = false;
    }
    if (found) tbvhi_set_identity(part.rows);
    const bool has_patch = found && kind != TBVHI_KIND_SHAPES;
    if (has_patch) tbvhi_read_patch(header, hit, time, &part);
    for (uint depth = TBVH_INSTANCES ? surface->location.levels : 0; depth > 0; depth--)
        tbvhi_lift_patch(bvh + trail.trees[depth - 1], bvh + trail.instances[depth - 1], time, &part);

    for (int i = 0; i < 3; i++) {
        surface->transform[4 * i] = part.rows[i].x;
        surface->transform[4 * i + 1] = part.rows[i].y;
        surface->transform[4 * i + 2] = part.rows[i].z;
        surface->transform[4 * i + 3] = part.rows[i].w;
    }
    if (!has_patch) tbvhi_clear_patch(&part);
    for (int i = 0; i < 3; i++) tbvhi_store_vector(surface->vertices[i], part.vertices[i]);
    tbvhi_store_vector(surface->position, part.spot.position);
    tbvhi_store_vector(surface->normal, part.normal);
    tbvhi_store_vector(surface->front_origin, tbvhi_leave_patch(&part, kind, hit, 1.0f));
    tbvhi_store_vector(surface->back_origin, tbvhi_leave_patch(&part, kind, hit, -1.0f));
    return found;
}

#endif
