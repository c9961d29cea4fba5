/* The generated workloads on the CPU: single rays, the trees' time and memory, and lookups of what was hit. */
#ifndef SPEEDTEST_CPU_WORKLOADS_H
#define SPEEDTEST_CPU_WORKLOADS_H

#include "speedtest/bench/bench.h"

void measure_cpu_curves(bench *b);
void measure_cpu_motion(bench *b);

/* Also times tbvh_convert. */
void measure_cpu_scenes(bench *b);

#endif
