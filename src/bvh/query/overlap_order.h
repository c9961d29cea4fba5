/* ---- Sorting overlaps by instance and prim ----
 *
 * A list may have millions, and a worker has no second array to sort them into. So this is a radix sort in place, from
 * the highest digit down: the American flag sort of McIlroy, Bostic and McIlroy (1993). */
#ifndef TBVHI_QUERY_OVERLAP_ORDER_H
#define TBVHI_QUERY_OVERLAP_ORDER_H

#include "../api.h"
#include "../base/platform.h"
#include "../trace/rules.h"

#define TBVHI_MOST_BUCKETS 256u
/* Up to this many are sorted by insertion. */
#define TBVHI_FEW_OVERLAPS 24u

TBVHI_INLINE uint64_t tbvhi_overlap_rank(tbvh_overlap overlap) {
    return tbvhi_tie_rank(overlap.instance, overlap.prim);
}

static void tbvhi_sort_few_overlaps(tbvh_overlap *overlaps, size_t count) {
    for (size_t i = 1; i < count; i++) {
        const tbvh_overlap moved = overlaps[i];
        size_t at = i;
        for (; at > 0 && tbvhi_overlap_rank(overlaps[at - 1]) > tbvhi_overlap_rank(moved); at--)
            overlaps[at] = overlaps[at - 1];
        overlaps[at] = moved;
    }
}

/* The buckets are equal ranges of rank, from the least that there is. */
typedef struct tbvhi_buckets {
    uint64_t least;
    unsigned shift;
    size_t count, ends[TBVHI_MOST_BUCKETS];
} tbvhi_buckets;

/* Puts each overlap in its bucket. Each swap settles one, and a sweep's swaps do not wait for each other's loads. */
TBVHI_NOINLINE void tbvhi_fill_buckets(tbvh_overlap *overlaps, size_t count, tbvhi_buckets *buckets) {
    const uint64_t least = buckets->least;
    const unsigned shift = buckets->shift;
    size_t next[TBVHI_MOST_BUCKETS], *ends = buckets->ends;
    memset(ends, 0, buckets->count * sizeof *ends);
    for (size_t i = 0; i < count; i++) ends[(tbvhi_overlap_rank(overlaps[i]) - least) >> shift]++;
    for (size_t bucket = 0; bucket < buckets->count; bucket++) {
        next[bucket] = bucket > 0 ? ends[bucket - 1] : 0;
        ends[bucket] += next[bucket];
    }
    for (size_t unsettled = count; unsettled > 0;) {
        for (size_t bucket = 0; bucket < buckets->count; bucket++) {
            for (size_t i = next[bucket], end = ends[bucket]; i < end; i++, unsettled--) {
                const tbvh_overlap moved = overlaps[i];
                tbvh_overlap *home = &overlaps[next[(tbvhi_overlap_rank(moved) - least) >> shift]++];
                overlaps[i] = *home;
                *home = moved;
            }
        }
    }
}

/* Each level of the recursion takes at least four bits off the range of the ranks. */
TBVHI_NOINLINE void tbvhi_sort_by_rank(tbvh_overlap *overlaps, size_t count) {
    if (count <= TBVHI_FEW_OVERLAPS) {
        tbvhi_sort_few_overlaps(overlaps, count);
        return;
    }
    uint64_t least = UINT64_MAX, most = 0;
    for (size_t i = 0; i < count; i++) {
        const uint64_t rank = tbvhi_overlap_rank(overlaps[i]);
        least = rank < least ? rank : least;
        most = rank > most ? rank : most;
    }
    tbvhi_buckets buckets;
    const size_t useful = count < TBVHI_MOST_BUCKETS ? count : TBVHI_MOST_BUCKETS;
    buckets.least = least;
    for (buckets.shift = 0; (most - least) >> buckets.shift >= useful;) buckets.shift++;
    buckets.count = (size_t)((most - least) >> buckets.shift) + 1;
    tbvhi_fill_buckets(overlaps, count, &buckets);
    for (size_t bucket = 0, start = 0; bucket < buckets.count && buckets.shift > 0; start = buckets.ends[bucket++])
        if (buckets.ends[bucket] - start > 1) tbvhi_sort_by_rank(overlaps + start, buckets.ends[bucket] - start);
}

/* The `sort` of a tbvhi_list_kind. */
static size_t tbvhi_sort_overlaps(void *results, size_t count) {
    tbvh_overlap *overlaps = (tbvh_overlap *)results;
    size_t kept = 0;
    tbvhi_sort_by_rank(overlaps, count);
    for (size_t i = 0; i < count; i++)
        if (kept == 0 || tbvhi_overlap_rank(overlaps[kept - 1]) != tbvhi_overlap_rank(overlaps[i]))
            overlaps[kept++] = overlaps[i];
    return kept;
}

#endif
