/* The queries beyond rays, on the CPU. */
#ifndef SPEEDTEST_CPU_GEOMETRY_H
#define SPEEDTEST_CPU_GEOMETRY_H

#include "speedtest/bench/bench.h"

void measure_cpu_geometry(bench *b);

#endif
