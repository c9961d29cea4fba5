/* The quicker ways to a tree than a build: refitting, loading and converting. */
#ifndef SPEEDTEST_CPU_REFIT_H
#define SPEEDTEST_CPU_REFIT_H

#include "speedtest/bench/bench.h"

void measure_refit(bench *b);
void measure_conversions(bench *b);

#endif
