/* Where an instance is at one time: it is scaled, then turned about its origin, then moved. */
#ifndef SPEEDTEST_BENCH_POSE_H
#define SPEEDTEST_BENCH_POSE_H

#include "support/vec3.h"

typedef struct pose {
    double rotation[4]; /* a unit quaternion: x, y, z, w */
    double translation[3], scale;
} pose;

/* Without a rotation. */
pose pose_make(vec3 position, float scale);

/* Turns it further, about a unit axis of the world. */
pose pose_turn(pose p, vec3 axis, float angle);

void pose_transform(const pose *p, float transform[12]);

/* The key frame before a time from 0 to 1. `share` receives how far the time is towards the next. */
unsigned key_frame_at(unsigned key_frames, float time, double *share);

/* Between evenly spaced key frames, each less than half a turn from the next. It turns at an even rate. */
pose pose_at(const pose *keys, unsigned key_frames, float time);

#endif
