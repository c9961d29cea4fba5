/* The workloads that are assembled from the scene. */
#ifndef SPEEDTEST_BENCH_ASSEMBLIES_H
#define SPEEDTEST_BENCH_ASSEMBLIES_H

#include "bench.h"
#include "generated.h"

/* The scene cut into 400 runs of triangles of uneven length, or into single ones if it has no more than that. */
void make_many_meshes(generated *out, bench *b);

/* Copies of the scene stand in a grove, copies of that in a forest, and copies of that on a plain. */
void make_nested_instances(generated *out, bench *b);

#endif
