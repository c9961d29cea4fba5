/* ---- A list of results that grows, and drops the repeats that spatial splits cause ---- */
#ifndef TBVHI_QUERY_RESULTS_H
#define TBVHI_QUERY_RESULTS_H

#include "../api.h"
#include "../base/memory.h"
#include "../base/sort.h"
#include "../tree/tree.h"
#include "../trace/rules.h"

/* This many fit without an allocation. */
#define TBVHI_FIRST_RESULTS 128u

typedef struct tbvhi_results {
    const tbvh_allocator *allocator;
    tbvh_hit *hits;
    size_t count, capacity;
    bool out_of_memory;
    tbvh_hit first[TBVHI_FIRST_RESULTS];
} tbvhi_results;

static void tbvhi_results_open(tbvhi_results *results, const tbvh_bvh *bvh) {
    results->allocator = &bvh->options.allocator;
    results->hits = results->first;
    results->count = 0;
    results->capacity = TBVHI_FIRST_RESULTS;
    results->out_of_memory = false;
}

static void tbvhi_results_close(tbvhi_results *results) {
    if (results->hits != results->first) tbvhi_release(results->allocator, results->hits);
}

static void tbvhi_results_add(tbvhi_results *results, const tbvh_hit *hit) {
    if (results->out_of_memory) return;
    if (results->count == results->capacity) {
        tbvh_hit *larger = TBVHI_NEW(results->allocator, tbvh_hit, 2 * results->capacity);
        results->out_of_memory = !larger;
        if (!larger) return;
        memcpy(larger, results->hits, results->count * sizeof *larger);
        tbvhi_results_close(results);
        results->hits = larger;
        results->capacity *= 2;
    }
    results->hits[results->count++] = *hit;
}

static int tbvhi_nearer_first(const void *a, const void *b) {
    const tbvh_hit *first = (const tbvh_hit *)a, *second = (const tbvh_hit *)b;
    return tbvhi_beats(second, first) - tbvhi_beats(first, second);
}

/* Sorts by t, instance and prim, and sets *count to the number of distinct results, or to 0 if memory ran out. */
static tbvh_status tbvhi_results_finish(tbvhi_results *results, size_t *count) {
    *count = 0;
    if (results->out_of_memory) return TBVH_ERROR_MEMORY;
    tbvh_hit *hits = results->hits;
    tbvhi_sort(hits, results->count, sizeof *hits, tbvhi_nearer_first);
    for (size_t i = 0; i < results->count; i++)
        if (*count == 0 || tbvhi_beats(&hits[*count - 1], &hits[i])) hits[(*count)++] = hits[i];
    return TBVH_OK;
}

#endif
