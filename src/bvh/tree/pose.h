/* ---- A key frame of a moving instance, and its transform at any time ----
 *
 * Blending two matrices would shrink whatever turns. So a key frame is kept as translation * rotation * scale, where
 * the scale is a symmetric matrix (Shoemake and Duff, "Matrix animation and polar decomposition", 1992). */
#ifndef TBVHI_TREE_POSE_H
#define TBVHI_TREE_POSE_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/time.h"
#include "../base/vector3.h"

typedef struct tbvhi_pose {
    float rotation[4]; /* a quaternion: x, y, z, w */
    float translation[3];
    float angle;                 /* to the next quaternion, which is half the angle that the object turns */
    float diagonal[4], shear[4]; /* of the scale: xx, yy, zz, 0 and yz, zx, xy, 0 */
} tbvhi_pose;
TBVHI_STATIC_ASSERT(pose_size, sizeof(tbvhi_pose) == (size_t)TBVHI_POSE_QUADS * TBVHI_QUAD_BYTES);

#define TBVHI_MAX_POSES (1u << (32 - TBVHI_POSE_COUNT_BITS))
TBVHI_STATIC_ASSERT(key_frames_fit, TBVH_MAX_KEY_FRAMES <= 1 << TBVHI_POSE_COUNT_BITS);

/* sin(x) / x up to a right angle, by its Taylor series. */
TBVHI_INLINE tbvhi_f4 tbvhi_sinc(tbvhi_f4 x) {
    static const float terms[] = {-1 / 39916800.0f, 1 / 362880.0f, -1 / 5040.0f, 1 / 120.0f, -1 / 6.0f, 1.0f};
    const tbvhi_f4 square = tbvhi_f4_mul(x, x);
    tbvhi_f4 sum = tbvhi_f4_splat(terms[0]);
    TBVHI_UNROLL
    for (unsigned i = 1; i < TBVHI_COUNT(terms); i++)
        sum = tbvhi_f4_add(tbvhi_f4_mul(sum, square), tbvhi_f4_splat(terms[i]));
    return sum;
}

/* The pose that lies `share` of the way from poses[0] to poses[1]. Its quaternion is not quite of length 1. */
TBVHI_INLINE tbvhi_pose tbvhi_blend_poses(const tbvhi_pose *poses, float share) {
    const tbvhi_f4 shares = tbvhi_f4_set(1.0f - share, share, 0.0f, 0.0f);
    const tbvhi_f4 weights = tbvhi_f4_mul(shares, tbvhi_sinc(tbvhi_f4_scale(shares, poses[0].angle)));
    tbvhi_f4 quads[TBVHI_POSE_QUADS];
    quads[0] = tbvhi_f4_add(tbvhi_f4_scale(tbvhi_f4_load(&poses[0]), tbvhi_f4_lane(weights, 0)),
                            tbvhi_f4_scale(tbvhi_f4_load(&poses[1]), tbvhi_f4_lane(weights, 1)));
    TBVHI_UNROLL
    for (size_t i = 1; i < TBVHI_POSE_QUADS; i++)
        quads[i] = tbvhi_blend(tbvhi_f4_load((const char *)&poses[0] + i * TBVHI_QUAD_BYTES),
                               tbvhi_f4_load((const char *)&poses[1] + i * TBVHI_QUAD_BYTES), share);
    tbvhi_pose pose;
    memcpy(&pose, quads, sizeof pose);
    return pose;
}

/* Gives both matrices by their rows. */
TBVHI_INLINE void tbvhi_pose_matrices(const tbvhi_pose *pose, double rotation[3][3], double scale[3][3]) {
    const double q[4] = {pose->rotation[0], pose->rotation[1], pose->rotation[2], pose->rotation[3]};
    const double twice = 2 / (tbvhi_dot(q, q) + q[3] * q[3]);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const unsigned j = (i + 1) % 3, k = (i + 2) % 3;
        rotation[i][i] = 1 - twice * (q[j] * q[j] + q[k] * q[k]);
        rotation[j][k] = twice * (q[j] * q[k] - q[i] * q[3]);
        rotation[k][j] = twice * (q[j] * q[k] + q[i] * q[3]);
        scale[i][i] = pose->diagonal[i];
        scale[j][k] = scale[k][j] = pose->shear[i];
    }
}

TBVHI_INLINE void tbvhi_pose_transform(const tbvhi_pose *pose, float transform[12]) {
    double rotation[3][3], scale[3][3];
    tbvhi_pose_matrices(pose, rotation, scale);
    for (size_t row = 0; row < 3; row++) {
        for (size_t column = 0; column < 3; column++)
            transform[4 * row + column] = tbvhi_saturate(tbvhi_dot(rotation[row], scale[column]));
        transform[4 * row + 3] = pose->translation[row];
    }
}

/* The rows are as in an instance's slot. */
TBVHI_INLINE void tbvhi_pose_inverse(const tbvhi_pose *pose, float inverse[3][4]) {
    double rotation[3][3], scale[3][3], adjugate[3][3];
    tbvhi_pose_matrices(pose, rotation, scale);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) tbvhi_cross(scale[(i + 1) % 3], scale[(i + 2) % 3], adjugate[i]);
    const double per_determinant = 1 / tbvhi_dot(adjugate[0], scale[0]);
    TBVHI_UNROLL
    for (unsigned row = 0; row < 3; row++) {
        const double *of = adjugate[row];
        tbvhi_f4_store(inverse[row],
                       tbvhi_f4_set((float)(tbvhi_dot(of, rotation[0]) * per_determinant),
                                    (float)(tbvhi_dot(of, rotation[1]) * per_determinant),
                                    (float)(tbvhi_dot(of, rotation[2]) * per_determinant), pose->translation[row]));
    }
}

#endif
