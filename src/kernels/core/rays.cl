/* ---- Rays: preparing one, and testing it against a shape ---- */
#ifndef TBVHI_CORE_RAYS_CL
#define TBVHI_CORE_RAYS_CL

#include "../../format.h"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/instructions.cl"
#include "vectors.cl"
#include "rules.cl"
#include "boxes.cl"
#include "triangles.cl"

/* How t becomes the parameter of the box test, which is t * unit - start. */
typedef struct tbvhi_range {
    float unit, start;
    bool backward; /* whether the box test still runs backward from the origin, which t does not shorten */
} tbvhi_range;

static inline tbvh_ray tbvh_make_ray(float3 origin, float3 dir, float tmin, float tmax) {
    const tbvh_ray ray = {{origin.x, origin.y, origin.z}, tmin, {dir.x, dir.y, dir.z}, tmax};
    return ray;
}

TBVHI_INLINE void tbvhi_shorten(tbvhi_box_test *box_test, const tbvhi_range *range, float t) {
    if (!range->backward) box_test->limit = as_int(fmax(fma(t, range->unit, -range->start), FLT_MIN));
}

/* Turns the box test round, from the part of the ray behind its origin to the part ahead, or back. */
TBVHI_INLINE void tbvhi_turn_round(tbvhi_box_test *box_test, tbvhi_range *range, float t) {
    box_test->scale = -box_test->scale;
    box_test->offset = -box_test->offset;
    range->backward = !range->backward;
    tbvhi_shorten(box_test, range, t);
}

/* From far away, one rounding of a distance is as large as a tree's boxes. So an origin that is far from the tree is
 * moved along the ray until it is near. Both distances are shares of the tree's largest coordinate, which also bounds
 * what rounding does to the moved origin. */
#define TBVHI_FAR_AWAY 0x1p-3f
#define TBVHI_NEAR_BY 0x1p-8f

TBVHI_INLINE void tbvhi_approach(tbvhi_shear *shear, tbvhi_quads header, float magnitude) {
    const __global float *bounds = (const __global float *)(header + TBVHI_HEADER_BOUNDS_QUAD) + shear->rows.z;
    const float level = fmin(fmax(shear->origin.z, fma(magnitude, -TBVHI_NEAR_BY, bounds[0])),
                             fma(magnitude, TBVHI_NEAR_BY, bounds[3]));
    shear->moved = level - shear->origin.z;
    if (fabs(shear->moved) > magnitude * TBVHI_FAR_AWAY)
        shear->origin = (float3)(fma(shear->slope, (float2)(shear->moved), shear->origin.xy), level);
    else
        shear->moved = 0.0f;
}

/* No component of a direction counts as less than this share of the largest in the box test. */
#define TBVHI_LEAST_SLOPE 0x1p-80f

/* A coordinate beyond this could overflow when divided by that slope, so the box test is scaled down to it. */
#define TBVHI_FAR_COORDINATE 0x1p35f

/* The box test starts at tmin, unless that lies behind the origin by more than this share of its largest coordinate.
 * The slack for the way from there would blur the boxes, so the test runs from the origin, backward and then forward.
 */
#define TBVHI_FARTHEST_BEHIND 0x1p-4f

/* False if the ray can hit nothing. `t` is where it ends, and `magnitude` the largest coordinate of the tree. */
TBVHI_INLINE bool tbvhi_prepare_ray(const tbvh_ray *ray, float t, tbvhi_quads header, float magnitude,
                                    tbvhi_box_test *box_test, tbvhi_range *range, tbvhi_shear *shear) {
    const float3 given = tbvhi_vector(ray->origin), dir = tbvhi_vector(ray->dir);
    const float length = tbvhi_largest(fabs(dir)), per_length = 1.0f / length;
    const float3 unit_dir = dir * per_length;
    const bool along_x = fabs(dir.x) == length, along_y = !along_x && fabs(dir.y) == length;
    const float sign = copysign(1.0f, along_x ? dir.x : along_y ? dir.y : dir.z);
    shear->rows = along_x ? (uint3)(1, 2, 0) : along_y ? (uint3)(2, 0, 1) : (uint3)(0, 1, 2);
    shear->origin = along_x ? given.yzx : along_y ? given.zxy : given;
    shear->t_per_z = sign * per_length;
    shear->slope = (along_x ? dir.yz : along_y ? dir.zx : dir.xy) * shear->t_per_z;
    tbvhi_approach(shear, header, magnitude);
    const float3 origin = along_x ? shear->origin.zxy : along_y ? shear->origin.yzx : shear->origin;
    const float ahead = shear->moved * sign, origin_size = tbvhi_largest(fabs(origin));

    /* Nothing lies behind an origin that was moved ahead. */
    const float first = fma(ray->tmin, length, -ahead) - TBVHI_PAD * fabs(ahead);
    const bool both_ways = first < -TBVHI_FARTHEST_BEHIND * origin_size && !(ahead > 0.0f);
    const float rescale = fmin(TBVHI_FAR_COORDINATE * tbvhi_normalizer(fmax(origin_size, magnitude)), 1.0f);
    const float start = both_ways ? 0.0f : (ahead > 0.0f ? fmax(first, 0.0f) : first) * rescale;
    const float3 steps = copysign(fmax(fabs(unit_dir), TBVHI_LEAST_SLOPE), dir);
    box_test->scale =
        rescale * (float3)(tbvhi_reciprocal(steps.x), tbvhi_reciprocal(steps.y), tbvhi_reciprocal(steps.z));
    box_test->offset = fma(-origin, box_test->scale, (float3)(-start));
    box_test->slack = fma(2.0f * TBVHI_SLACK, fabs(start), TBVHI_UNDERFLOW);
    /* A unit that is too large only makes the test end late. One that underflowed would end it at once. */
    range->unit = fmax(length * rescale * (1.0f + TBVHI_SLACK), FLT_MIN);
    range->start = fma(fma(fmin(ahead, 0.0f), 2.0f * TBVHI_SLACK, ahead), rescale, start - box_test->slack);
    range->backward = false;
    tbvhi_shorten(box_test, range, t);
    /* The sum is a NaN if the direction is zero, or if it or the origin is not finite. */
    const bool usable = tbvhi_dot(given * 0.0f, unit_dir) == 0.0f && ray->tmin < t;
    if (both_ways && usable) {
        tbvhi_turn_round(box_test, range, t);
        box_test->limit = as_int(fma(-first, rescale * (1.0f + TBVHI_SLACK), box_test->slack));
    }
    return usable;
}

/* Asks the program's function for the shape's hits, nearest first, until the filter accepts one. `local_ray` is `ray`
 * in the shape's space. */
TBVHI_INLINE bool tbvhi_trace_shape(tbvhi_quads shape, uint tag, tbvh_ray local_ray, const tbvh_ray *ray, uint instance,
                                    const tbvh_query *query, const int goal, tbvh_hit *hit) {
#if TBVH_SHAPES
    const uint4 ids = tbvhi_load(shape + TBVHI_SHAPE_IDS_QUAD);
    const uint prim = ids.z, live = ids.w;
    local_ray.tmax = hit->prim == TBVH_NONE ? hit->t : nextafter(hit->t, FLT_MAX); /* lets a tie through */
    for (tbvh_hit candidate = {0.0f, 0.0f, 0.0f, 0, 0}; live; local_ray.tmin = candidate.t) {
        if (!tbvh_shape_intersect(query, tag, prim, &local_ray, &candidate)) break;
        candidate.prim = prim;
        candidate.instance = instance;
        if (!(candidate.t > local_ray.tmin) || !tbvhi_beats(&candidate, hit, goal)) break;
        if (!tbvhi_passes_filter(query, ray, &candidate)) continue;
        *hit = candidate;
        return true;
    }
#else
    (void)shape, (void)tag, (void)local_ray, (void)ray, (void)instance, (void)query, (void)goal, (void)hit;
#endif
    return false;
}

#endif
