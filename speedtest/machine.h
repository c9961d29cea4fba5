/* Reports what ran the test, and how it was compiled: a wrong flag can cost most of the speed. */
#ifndef SPEEDTEST_MACHINE_H
#define SPEEDTEST_MACHINE_H

#include "bench/bench.h"

void report_machine(const bench *b);

#endif
