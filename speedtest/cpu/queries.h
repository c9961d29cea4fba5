/* Queries on the CPU, beside the peer's. */
#ifndef SPEEDTEST_CPU_QUERIES_H
#define SPEEDTEST_CPU_QUERIES_H

#include "speedtest/bench/bench.h"

void measure_cpu_rays(bench *b);
void measure_cpu_instances(bench *b);
void measure_cpu_points(bench *b);
void measure_small_batches(bench *b);

/* Adds a row to the open table for each set of a named workload's rays. With a peer, the caller has built its tree. */
void measure_single_rays(bench *b, workload *work, unsigned layout, unsigned quality);

#endif
