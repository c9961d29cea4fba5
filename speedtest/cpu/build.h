/* The time and the memory of builds, beside the peer's. */
#ifndef SPEEDTEST_CPU_BUILD_H
#define SPEEDTEST_CPU_BUILD_H

#include "speedtest/bench/bench.h"

void measure_builds(bench *b);

#endif
