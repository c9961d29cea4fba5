/* ---- Splitting an instance's key frames into poses ---- */
#ifndef TBVHI_SCENE_DECOMPOSE_H
#define TBVHI_SCENE_DECOMPOSE_H

#include "../api.h"
#include "../base/scalar.h"
#include "../base/vector3.h"
#include "../tree/invert.h"
#include "../tree/kind_instances.h"
#include "../tree/pose.h"

/* The iteration doubles its correct digits at each step, once it has evened out the scales. */
#define TBVHI_POLAR_STEPS 32u
#define TBVHI_POLAR_TOLERANCE 1e-16

/* Turns a matrix into the orthogonal one that is nearest to it, by averaging it with its inverse transpose again and
 * again (Higham 1986). Returns the sign of its determinant. */
static double tbvhi_orthogonalize(double rows[3][3]) {
    double determinant = 0, change = 1;
    for (unsigned step = 0; step < TBVHI_POLAR_STEPS && change > TBVHI_POLAR_TOLERANCE; step++) {
        double cofactors[3][3], size = 0, cofactor_size = 0;
        for (unsigned i = 0; i < 3; i++) {
            tbvhi_cross(rows[(i + 1) % 3], rows[(i + 2) % 3], cofactors[i]);
            size += tbvhi_dot(rows[i], rows[i]);
            cofactor_size += tbvhi_dot(cofactors[i], cofactors[i]);
        }
        determinant = tbvhi_dot(rows[0], cofactors[0]);
        const double balance = sqrt(sqrt(cofactor_size / size) / fabs(determinant));
        change = 0;
        for (unsigned i = 0; i < 9; i++) {
            double *entry = &rows[i / 3][i % 3];
            const double own = balance * *entry, inverse = cofactors[i / 3][i % 3] / (balance * determinant);
            *entry = (own + inverse) / 2;
            change += (own - inverse) * (own - inverse);
        }
    }
    return determinant < 0 ? -1 : 1;
}

/* Each row below is the quaternion times four of its own components. The largest of those loses no digits. */
static void tbvhi_quaternion_of(double r[3][3], double quaternion[4]) {
    const double rows[4][4] = {
        {1 + r[0][0] - r[1][1] - r[2][2], r[0][1] + r[1][0], r[0][2] + r[2][0], r[2][1] - r[1][2]},
        {r[0][1] + r[1][0], 1 - r[0][0] + r[1][1] - r[2][2], r[1][2] + r[2][1], r[0][2] - r[2][0]},
        {r[0][2] + r[2][0], r[1][2] + r[2][1], 1 - r[0][0] - r[1][1] + r[2][2], r[1][0] - r[0][1]},
        {r[2][1] - r[1][2], r[0][2] - r[2][0], r[1][0] - r[0][1], 1 + r[0][0] + r[1][1] + r[2][2]}};
    unsigned best = 0;
    for (unsigned i = 1; i < 4; i++) best = rows[i][i] > rows[best][best] ? i : best;
    for (unsigned i = 0; i < 4; i++) quaternion[i] = rows[best][i] / (2 * sqrt(rows[best][best]));
}

/* The transform must be invertible. Returns -1 if it mirrors, which the scale then does, and otherwise 1. */
static double tbvhi_decompose(const float transform[12], tbvhi_pose *pose) {
    double rotation[3][3], scale[3][3] = {{0, 0, 0}, {0, 0, 0}, {0, 0, 0}}, quaternion[4];
    for (unsigned i = 0; i < 9; i++) rotation[i / 3][i % 3] = transform[i / 3 * 4 + i % 3];
    const double sign = tbvhi_orthogonalize(rotation);
    for (unsigned row = 0; row < 3; row++) {
        tbvhi_scale(rotation[row], sign, rotation[row]);
        for (unsigned i = 0; i < 9; i++) scale[i / 3][i % 3] += rotation[row][i / 3] * transform[4 * row + i % 3];
    }
    tbvhi_quaternion_of(rotation, quaternion);
    memset(pose, 0, sizeof *pose);
    for (unsigned i = 0; i < 4; i++) pose->rotation[i] = (float)quaternion[i];
    for (unsigned i = 0; i < 3; i++) {
        pose->translation[i] = transform[4 * i + 3];
        pose->diagonal[i] = tbvhi_saturate(scale[i][i]);
        pose->shear[i] = tbvhi_saturate(scale[(i + 1) % 3][(i + 2) % 3]);
    }
    return sign;
}

/* Of the two quaternions of the next rotation, takes the nearer, and gives the angle to it. */
static void tbvhi_turn_short_way(tbvhi_pose *pose, tbvhi_pose *next) {
    double dot = 0, apart = 0;
    for (unsigned i = 0; i < 4; i++) dot += (double)pose->rotation[i] * next->rotation[i];
    for (unsigned i = 0; i < 4; i++) {
        if (dot < 0) next->rotation[i] = -next->rotation[i];
        apart += ((double)next->rotation[i] - pose->rotation[i]) * ((double)next->rotation[i] - pose->rotation[i]);
    }
    pose->angle = (float)(2 * asin(sqrt(apart) / 2));
}

/* Makes the poses of a motion. False if a key frame is singular or not finite, or if only some mirror. */
static bool tbvhi_make_poses(const tbvh_motion *motion, tbvhi_pose *poses) {
    double first_sign = 0;
    for (size_t i = 0; i < motion->key_frame_count; i++) {
        tbvhi_instance_slot slot;
        double condition;
        if (!tbvhi_invert(motion->transforms + 12 * i, &slot, &condition)) return false;
        const double sign = tbvhi_decompose(slot.transform, &poses[i]);
        if (i == 0) first_sign = sign;
        if (sign != first_sign) return false;
        if (i > 0) tbvhi_turn_short_way(&poses[i - 1], &poses[i]);
    }
    return true;
}

#endif
