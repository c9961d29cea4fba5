/* ---- Preparing a ray for the tests of boxes and triangles ---- */
#ifndef TBVHI_CORE_RAYS_CL
#define TBVHI_CORE_RAYS_CL

#include "../../format.h"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "../dialect/instructions.cl"
#include "vectors.cl"
#include "rules.cl"
#include "boxes.cl"
#include "shear.cl"

/* How t becomes the parameter of the box test, which is t * unit - start. The unit is negated while the test runs
 * backward from the origin, where t does not shorten it. */
typedef struct tbvhi_range {
    float unit, start;
} tbvhi_range;

TBVHI_INLINE bool tbvhi_runs_backward(const tbvhi_range *range) { return range->unit < 0.0f; }

TBVHI_INLINE void tbvhi_shorten(tbvhi_box_test *box_test, const tbvhi_range *range, float t) {
    box_test->limit = as_int(fmax(tbvhi_mad(t, range->unit, -range->start), FLT_MIN));
}

/* The slack of a box test, in floats. It is at least as many roundings of the parameter. */
#define TBVHI_SLACK_STEPS 64u
#define TBVHI_SLACK (TBVHI_SLACK_STEPS * TBVHI_ROUNDING)

/* A test that does not start at its origin has rounding errors from the outset. So it starts early by this share of the
 * way, and takes more slack. */
#define TBVHI_RUN_UP 0.125f
#define TBVHI_RUN_UP_SLACK_STEPS 256u

/* Any test starts early by this. Its slack then exceeds what underflow does to a plane, even to one of a CWBVH grid. */
#define TBVHI_LEAST_RUN_UP 0x1p-96f

/* Sets up a box test that runs from `first` to t. `first` counts from `origin`, which lies `ahead` of the ray's. */
TBVHI_INLINE void tbvhi_aim(tbvhi_box_test *box_test, tbvhi_range *range, float3 origin, float3 scale, float first,
                            float ahead, float length, float t) {
    const float run_up = tbvhi_mad(TBVHI_RUN_UP, fabs(first), TBVHI_LEAST_RUN_UP), start = first - run_up;
    box_test->scale = scale;
    box_test->origin = origin;
    box_test->offset = TBVH_USE_FMA ? tbvhi_mad(-origin, scale, tbvhi_splat(-start)) : tbvhi_splat(-start);
    box_test->slack = first == 0.0f ? TBVHI_SLACK_STEPS : TBVHI_RUN_UP_SLACK_STEPS;
    range->unit = length * (1.0f + TBVHI_SLACK);
    range->start = tbvhi_mad(run_up, -2.0f * TBVHI_SLACK / TBVHI_RUN_UP, ahead + start);
    tbvhi_shorten(box_test, range, t);
}

/* Turns a test that starts at its origin to the other part of the ray. */
TBVHI_INLINE void tbvhi_turn_round(tbvhi_box_test *box_test, tbvhi_range *range, float t) {
    box_test->scale = -box_test->scale;
    box_test->offset = 2.0f * TBVHI_LEAST_RUN_UP - box_test->offset;
    range->unit = -range->unit;
    tbvhi_shorten(box_test, range, t);
}

/* From far away, the slack is as large as a tree's boxes. So an origin that is more than FAR_WIDTHS of the tree's
 * widths from it on any axis is moved along the ray, by all but STOP_SHORT of the way. That rounds the origin, so it is
 * only done if the way is longer than LEAST_WAY times the new coordinates. */
#define TBVHI_FAR_WIDTHS 128.0f
#define TBVHI_STOP_SHORT 0x1p-16f
#define TBVHI_LEAST_WAY 0.125f

/* Returns how far ahead the origin went, in multiples of `unit_dir`. `scale` is the reciprocal of that. */
TBVHI_INLINE float tbvhi_approach(float3 *origin, float3 unit_dir, float3 scale, tbvhi_quads header) {
    const float4 first = as_float4(tbvhi_load(header + TBVHI_HEADER_BOUNDS_QUAD)),
                 second = as_float4(tbvhi_load(header + TBVHI_HEADER_BOUNDS_QUAD + 1));
    const float3 low = first.xyz - *origin, high = (float3)(first.w, second.x, second.y) - *origin;
    if (!(tbvhi_largest(tbvhi_mad(tbvhi_splat(TBVHI_FAR_WIDTHS), low - high, fabs(low))) > 0.0f)) return 0.0f;
    const float enter = tbvhi_largest(fmin(low * scale, high * scale)),
                leave = -tbvhi_largest(-fmax(low * scale, high * scale));
    const float ahead = fmin(fmax(enter, 0.0f), leave) * (1.0f - TBVHI_STOP_SHORT);
    const float3 moved = tbvhi_mad(unit_dir, tbvhi_splat(ahead), *origin);
    if (!(fabs(ahead) > TBVHI_LEAST_WAY * tbvhi_largest(fabs(moved)))) return 0.0f;
    *origin = moved;
    return ahead;
}

/* No component of a direction counts as less than this share of the largest in the box test. */
#define TBVHI_LEAST_SLOPE 0x1p-80f

TBVHI_INLINE float tbvhi_box_scale(float step) {
    return tbvhi_reciprocal(tbvhi_with_sign(fmax(fabs(step), TBVHI_LEAST_SLOPE), step));
}

/* A coordinate beyond this could overflow when divided by that slope, so the box test is scaled down. */
#define TBVHI_FAR_COORDINATE 0x1p35f

/* If tmin lies behind the origin by more than this share of its coordinates, the slack for the way from there would
 * blur the boxes. The test then runs from the origin, backward and afterwards forward. */
#define TBVHI_FARTHEST_BEHIND 0x1p-7f

/* False if the ray can hit nothing, or is left to a careful walk. `t` is where it ends, and `magnitude` the largest
 * coordinate of the tree. */
TBVHI_INLINE bool tbvhi_prepare_ray(const tbvh_ray *ray, float t, tbvhi_quads header, float magnitude,
                                    const bool careful, tbvhi_box_test *box_test, tbvhi_range *range,
                                    tbvhi_shear *shear) {
    float3 origin = tbvhi_vector(ray->origin);
    const float3 dir = tbvhi_vector(ray->dir);
    const float length = tbvhi_largest(fabs(dir)), per_length = tbvhi_reciprocal(length);
    const float3 unit_dir = dir * per_length;
    const float3 scale =
        (float3)(tbvhi_box_scale(unit_dir.x), tbvhi_box_scale(unit_dir.y), tbvhi_box_scale(unit_dir.z));
    float ahead = tbvhi_approach(&origin, unit_dir, scale, header), first = ray->tmin * length;
    shear->t_at_origin = ahead * per_length;
    if (ahead != 0.0f) {
        first -= tbvhi_mad(TBVHI_PAD, fabs(ahead), ahead);
        if (ahead > 0.0f)
            first = fmax(first, 0.0f); /* all of the tree is still ahead */
        else
            ahead *= 1.0f + 2.0f * TBVHI_SLACK; /* outweighs the slack in `unit`, which ends a negative t early */
    }

    const bool along_x = fabs(dir.x) == length, along_y = !along_x && fabs(dir.y) == length;
    shear->rows = along_x ? (uint3)(1, 2, 0) : along_y ? (uint3)(2, 0, 1) : (uint3)(0, 1, 2);
    shear->origin = along_x ? origin.yzx : along_y ? origin.zxy : origin;
    /* With tbvhi_with_sign here, NVIDIA's OpenCL compiler makes the walk 2% slower. */
    shear->t_per_z = copysign(per_length, along_x ? dir.x : along_y ? dir.y : dir.z);
    shear->slope = (along_x ? dir.yz : along_y ? dir.zx : dir.xy) * shear->t_per_z;

    const float origin_size = tbvhi_sum_of_sizes(origin);
    const bool both_ways = first < -TBVHI_FARTHEST_BEHIND * origin_size;
    /* This sum is not finite if the direction is zero, or if it or the origin is not finite. */
    if (tbvhi_both(!both_ways, origin_size + magnitude + tbvhi_sum_of_sizes(unit_dir) < TBVHI_FAR_COORDINATE)) {
        tbvhi_aim(box_test, range, origin, scale, first, ahead, length, t);
        return ray->tmin < t;
    }

    const bool usable = tbvhi_is_finite(origin) && tbvhi_is_finite(unit_dir) && ray->tmin < t;
    if (usable) tbvhi_write_note(shear->notes, TBVHI_NOTE_IN_DOUBT, 1);
    const float reach = fmax(tbvhi_largest(fabs(origin)), magnitude);
    const float rescale = fmin(TBVHI_FAR_COORDINATE * tbvhi_normalizer(reach), 1.0f);
    /* A length that is too large only makes the test end late. One that underflowed would end it at once. */
    tbvhi_aim(box_test, range, origin, scale * rescale, both_ways ? 0.0f : first * rescale, ahead * rescale,
              fmax(length * rescale, FLT_MIN), t);
    if (both_ways && usable) {
        tbvhi_turn_round(box_test, range, t);
        box_test->limit = as_int(tbvhi_mad(-first, rescale * (1.0f + TBVHI_SLACK), 2.0f * TBVHI_LEAST_RUN_UP));
    }
    return usable && careful;
}

#endif
