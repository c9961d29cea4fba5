/* The workloads with motion blur. Both are made of the scene. */
#ifndef SPEEDTEST_BENCH_MOTION_H
#define SPEEDTEST_BENCH_MOTION_H

#include "bench.h"
#include "generated.h"
#include <stdbool.h>

/* A wave runs through the scene. */
void make_deforming_mesh(generated *out, bench *b, bool large, unsigned key_frames);

/* Each instance of the grid flies along an arc of its own, and spins. */
void make_moving_instances(generated *out, bench *b, bool large, unsigned key_frames);

#endif
