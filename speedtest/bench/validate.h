/* Checks results against a batch's own answers, and settles each disagreement in double precision. */
#ifndef SPEEDTEST_BENCH_VALIDATE_H
#define SPEEDTEST_BENCH_VALIDATE_H

#include "batch.h"
#include "tiny_bvh.h"
#include <stddef.h>

typedef struct tally {
    size_t checked;
    size_t differing; /* another primitive or flag than the batch's answer: right in a tie or on an edge */
    size_t searched;  /* compared with every triangle */
    size_t wrong;     /* at least: checking stops early when there are many */
} tally;

void add_tally(tally *sum, tally more);

typedef struct validator {
    unsigned threads;
    double tests_per_sample; /* what the brute force on a batch's sample may cost, in triangles for each thread */
    tally total;
} validator;

/* How many of `count` queries of a mesh are worth comparing with brute force. */
size_t validate_sample_size(const validator *v, size_t triangles, size_t count);

/* Each adds to the total, and warns of the first wrong result. */

/* Checks the batch's own answers: each must lie on its triangle, and a sample must agree with brute force. */
tally validate_batch(validator *v, const batch *set);

/* Checks results that this library gave in some other way, which `source` names. */
tally validate_results(validator *v, const batch *set, const void *results, const char *source);

/* These check what was looked up from the batch's own answers, which must all be hits. */
tally validate_locations(validator *v, const batch *set, const tbvh_location *locations);
tally validate_surfaces(validator *v, const batch *set, const tbvh_surface *surfaces);

/* Compares a peer's results. A peer may err, so only the batch's own answers can be found wrong. */
tally validate_with_peer(validator *v, const batch *set, const void *results, const char *source);

#endif
