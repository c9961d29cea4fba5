/* Queries on the CPU, beside the peer's. */
#ifndef SPEEDTEST_CPU_QUERIES_H
#define SPEEDTEST_CPU_QUERIES_H

#include "speedtest/bench/bench.h"

void measure_cpu_rays(bench *b);
void measure_cpu_instances(bench *b);
void measure_cpu_points(bench *b);

#endif
