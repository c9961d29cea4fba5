/* Another library, measured beside this one. */
#ifndef SPEEDTEST_PEER_H
#define SPEEDTEST_PEER_H

#include "batch.h"

typedef struct peer_tree peer_tree;

typedef struct peer {
    char description[128];
    peer_tree *(*build)(tbvh_quality quality);
    peer_tree *(*build_instances)(peer_tree *mesh, const geometry *world, tbvh_quality quality);
    void (*release)(peer_tree *tree); /* NULL is allowed */
    size_t (*bytes)(void);            /* what it holds at present */
    /* Writes results as this library would, one call a query or, for whole tiles of primary rays, in packets. */
    void (*query)(peer_tree *tree, const batch *set, size_t begin, size_t end, void *results);
    void (*trace_packets)(peer_tree *tree, const batch *set, size_t begin, size_t end, void *results);
    void (*close)(void);
} peer;

/* Embree 4, for this mesh and no wider instructions than `isa`; NULL if the speedtest was built without it. */
const peer *peer_open(const scene *mesh, unsigned threads, tbvh_isa isa);

#endif
