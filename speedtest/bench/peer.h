/* Another library, measured beside this one. */
#ifndef SPEEDTEST_BENCH_PEER_H
#define SPEEDTEST_BENCH_PEER_H

#include "batch.h"
#include "geometry.h"
#include "tiny_bvh.h"
#include <stddef.h>

typedef struct peer_tree peer_tree;

/* How a peer holds several levels of instances: as one level with an instance for each path, or as they are. */
typedef enum { NESTING_FLATTENED, NESTING_KEPT, NESTINGS } peer_nesting;

typedef struct peer_library {
    char description[128];
    bool nests; /* whether it has levels of its own; if not, custom primitives that pass a ray on stand in for them */
    peer_tree *(*build)(tbvh_quality quality);
    peer_tree *(*build_instances)(peer_tree *mesh, const geometry *world, tbvh_quality quality);
    void (*release)(peer_tree *tree); /* NULL is allowed */
    size_t (*bytes)(void);            /* the memory that it holds at present */
    /* Both write results as this library would. The first makes a call for each query, and the second traces whole
     * tiles of primary rays in packets. */
    void (*query)(peer_tree *tree, const batch *set, size_t begin, size_t end, void *results);
    void (*trace_packets)(peer_tree *tree, const batch *set, size_t begin, size_t end, void *results);
    /* For any geometry: a tree with its own copy of it, and as `query`, a call for each ray through such a tree. */
    peer_tree *(*build_geometry)(const geometry *world, tbvh_quality quality, peer_nesting nesting);
    void (*trace_geometry)(peer_tree *tree, const batch *set, size_t begin, size_t end, void *results);
    void (*close)(void);
} peer_library;

#endif
