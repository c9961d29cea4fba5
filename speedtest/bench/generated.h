/* A workload that is made for one measurement, with the memory that its geometry points into. */
#ifndef SPEEDTEST_BENCH_GENERATED_H
#define SPEEDTEST_BENCH_GENERATED_H

#include "bench.h"
#include "support/scene.h"
#include <stddef.h>

enum { MAX_BLOCKS = 16 };

/* It starts zeroed. */
typedef struct generated {
    workload work;
    void *blocks[MAX_BLOCKS];
    size_t block_count;
} generated;

/* Zeroed memory that lasts until generated_close. */
void *generated_allocate(generated *g, size_t count, size_t size);

/* A copy of the mesh with its middle at 0, about which instances turn. It shares the mesh's indices. */
const scene *generated_centred_mesh(generated *g, const scene *mesh);

void generated_close(generated *g, const bench *b);

#endif
