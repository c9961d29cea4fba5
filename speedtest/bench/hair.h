/* The workloads of curves. They do not depend on the scene. */
#ifndef SPEEDTEST_BENCH_HAIR_H
#define SPEEDTEST_BENCH_HAIR_H

#include "bench.h"
#include "generated.h"

/* Short, tapered and curled strands that cover a blob. */
void make_fur(generated *out, bench *b);

/* Long, straight segments that a wind blows from a blob along the diagonal of the axes. */
void make_diagonal_hair(generated *out, bench *b);

/* Particles of several sizes, in puffs. */
void make_spheres(generated *out, bench *b);

#endif
