/* ---- An instance's matrices, which for a moving one come from two of its poses ---- */
#ifndef TBVHI_CORE_INSTANCES_CL
#define TBVHI_CORE_INSTANCES_CL

#include "../../format.h"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "vectors.cl"
#include "header.cl"
#include "motion.cl"

#if TBVH_MOTION

/* sin(x) / x up to a right angle, by its series. A shader's own sine may have only 11 good bits. */
TBVHI_INLINE float tbvhi_sinc(float x) {
    float sum = 1.0f;
#pragma unroll
    for (int n = 12; n > 0; n -= 2) sum = 1.0f - x * x * (1.0f / (float)(n * (n + 1))) * sum;
    return sum;
}

/* The rows of the rotation by a quaternion of any length. */
TBVHI_INLINE void tbvhi_rotation_rows(float4 q, float3 rows[3]) {
    const float3 axis = q.xyz, scaled = axis * (2.0f / tbvhi_mad(q.w, q.w, tbvhi_dot(axis, axis)));
    const float3 squares = axis * scaled, mixed = axis.yzx * scaled.zxy, turned = scaled * q.w;
    const float3 diagonal = 1.0f - (squares.yzx + squares.zxy), more = mixed + turned, less = mixed - turned;
    rows[0] = (float3)(diagonal.x, less.z, more.y);
    rows[1] = (float3)(more.z, diagonal.y, less.x);
    rows[2] = (float3)(less.y, more.x, diagonal.z);
}

/* The transform T R S, `share` of the way from a pose to the next. A pose's quads hold R, then T and the angle to the
 * next R, then the diagonal of S, and then the rest of it. */
TBVHI_INLINE void tbvhi_blend_poses(tbvhi_quads pose, float share, float4 rows[3]) {
    const tbvhi_quads next = pose + TBVHI_POSE_QUADS;
    const uint4 start = tbvhi_load(pose + 1);
    const float angle = as_float(start.w), rest = 1.0f - share;
    float3 rotation[3];
    tbvhi_rotation_rows(as_float4(tbvhi_load(pose)) * (rest * tbvhi_sinc(rest * angle)) +
                            as_float4(tbvhi_load(next)) * (share * tbvhi_sinc(share * angle)),
                        rotation);
    const float4 shift = tbvhi_blend(start, tbvhi_load(next + 1), share);
    const float4 scale = tbvhi_blend(tbvhi_load(pose + 2), tbvhi_load(next + 2), share);
    const float4 skew = tbvhi_blend(tbvhi_load(pose + 3), tbvhi_load(next + 3), share);
#pragma unroll
    for (int i = 0; i < 3; i++)
        rows[i] = (float4)(tbvhi_dot(rotation[i], (float3)(scale.x, skew.z, skew.y)),
                           tbvhi_dot(rotation[i], (float3)(skew.z, scale.y, skew.x)),
                           tbvhi_dot(rotation[i], (float3)(skew.y, skew.x, scale.z)),
                           i == 0   ? shift.x
                           : i == 1 ? shift.y
                                    : shift.z);
}

/* The inverse in the form that a slot has. It is that of the rows as they were rounded, and not the product of the
 * inverses of S and R, so that a safe origin comes back to the side that it was put on. */
TBVHI_INLINE void tbvhi_invert_rows(const float4 rows[3], float4 inverse[3]) {
    const float3 sizes = fmax(fmax(fabs(rows[0].xyz), fabs(rows[1].xyz)), fabs(rows[2].xyz));
    const float3 rescale = (float3)(tbvhi_normalizer(sizes.x), tbvhi_normalizer(sizes.y), tbvhi_normalizer(sizes.z));
    const float3 a = rows[0].xyz * rescale, b = rows[1].xyz * rescale, c = rows[2].xyz * rescale;
    const float3 cofactors = tbvhi_cross(b, c), factors = rescale / tbvhi_dot(a, cofactors);
    const float3 x = cofactors * factors, y = tbvhi_cross(c, a) * factors, z = tbvhi_cross(a, b) * factors;
    inverse[0] = (float4)(x.x, y.x, z.x, rows[0].w);
    inverse[1] = (float4)(x.y, y.y, z.y, rows[1].w);
    inverse[2] = (float4)(x.z, y.z, z.z, rows[2].w);
}

#endif

/* Gives the transform and the inverse of the instance in a slot of `scene`, and returns whether it moves. */
TBVHI_INLINE bool tbvhi_load_matrices(tbvhi_quads scene, tbvhi_quads instance, float time, float4 rows[3],
                                      float4 inverse[3]) {
#if TBVH_MOTION
    const uint poses = tbvhi_load(instance + TBVHI_INSTANCE_SCALE_QUAD).z;
    const tbvhi_moment moment = tbvhi_moment_at(time, (poses & ((1u << TBVHI_POSE_COUNT_BITS) - 1)) + 1);
    if (tbvhi_has_motion(&moment)) {
        const uint pose = (poses >> TBVHI_POSE_COUNT_BITS) + moment.first;
        tbvhi_blend_poses(scene + (tbvhi_sections_of(scene).data + pose * TBVHI_POSE_QUADS), moment.share, rows);
        tbvhi_invert_rows(rows, inverse);
        return true;
    }
#else
    (void)scene, (void)time;
#endif
    tbvhi_load_rows(instance, inverse);
    tbvhi_load_rows(instance + TBVHI_INSTANCE_TRANSFORM_QUAD, rows);
    return false;
}

#endif
