#include "pose.h"
#include "support/vec3.h"
#include <math.h>
#include <stddef.h>

pose pose_make(vec3 position, float scale) {
    const pose p = {{0, 0, 0, 1}, {position.x, position.y, position.z}, scale};
    return p;
}

static double quaternion_dot(const double a[4], const double b[4]) {
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
}

static void normalise(double q[4]) {
    const double length = sqrt(quaternion_dot(q, q));
    for (int k = 0; k < 4; k++) q[k] /= length;
}

pose pose_turn(pose p, vec3 axis, float angle) {
    const double sine = sin(0.5 * angle), turn[4] = {sine * axis.x, sine * axis.y, sine * axis.z, cos(0.5 * angle)};
    const double *q = p.rotation;
    pose turned = p;
    for (int i = 0; i < 3; i++) {
        const int j = (i + 1) % 3, k = (i + 2) % 3;
        turned.rotation[i] = turn[3] * q[i] + q[3] * turn[i] + turn[j] * q[k] - turn[k] * q[j];
    }
    turned.rotation[3] = 2 * turn[3] * q[3] - quaternion_dot(turn, q);
    normalise(turned.rotation);
    return turned;
}

void pose_transform(const pose *p, float transform[12]) {
    const double *q = p->rotation;
    for (size_t i = 0; i < 3; i++) {
        const size_t j = (i + 1) % 3, k = (i + 2) % 3;
        float *row = transform + 4 * i;
        row[i] = (float)(p->scale * (1 - 2 * (q[j] * q[j] + q[k] * q[k])));
        row[j] = (float)(p->scale * 2 * (q[i] * q[j] - q[k] * q[3]));
        row[k] = (float)(p->scale * 2 * (q[i] * q[k] + q[j] * q[3]));
        row[3] = (float)p->translation[i];
    }
}

unsigned key_frame_at(unsigned key_frames, float time, double *share) {
    const double position = (double)time * (key_frames - 1);
    const unsigned key = time < 1 ? (unsigned)position : key_frames - 2;
    *share = position - key;
    return key;
}

pose pose_at(const pose *keys, unsigned key_frames, float time) {
    double share;
    const pose *from = keys + key_frame_at(key_frames, time, &share), *to = from + 1;
    const double angle = acos(fmin(quaternion_dot(from->rotation, to->rotation), 1));
    const double from_weight = angle > 0 ? sin((1 - share) * angle) : 1, to_weight = sin(share * angle);
    pose p;
    for (int k = 0; k < 4; k++) p.rotation[k] = from_weight * from->rotation[k] + to_weight * to->rotation[k];
    normalise(p.rotation);
    for (int k = 0; k < 3; k++) p.translation[k] = (1 - share) * from->translation[k] + share * to->translation[k];
    p.scale = (1 - share) * from->scale + share * to->scale;
    return p;
}
