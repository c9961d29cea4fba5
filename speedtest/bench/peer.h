/* Another library, measured beside this one. */
#ifndef SPEEDTEST_BENCH_PEER_H
#define SPEEDTEST_BENCH_PEER_H

#include "batch.h"
#include "oracle.h"
#include "tiny_bvh.h"
#include <stddef.h>

typedef struct peer_tree peer_tree;

typedef struct peer_library {
    char description[128];
    peer_tree *(*build)(tbvh_quality quality);
    peer_tree *(*build_instances)(peer_tree *mesh, const geometry *world, tbvh_quality quality);
    void (*release)(peer_tree *tree); /* NULL is allowed */
    size_t (*bytes)(void);            /* the memory that it holds at present */
    /* Both write results as this library would. The first makes a call for each query, and the second traces whole
     * tiles of primary rays in packets. */
    void (*query)(peer_tree *tree, const batch *set, size_t begin, size_t end, void *results);
    void (*trace_packets)(peer_tree *tree, const batch *set, size_t begin, size_t end, void *results);
    void (*close)(void);
} peer_library;

#endif
