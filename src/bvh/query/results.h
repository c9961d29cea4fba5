/* ---- The results of a query that makes a list ----
 *
 * A search adds its finds in any order. They are then sorted, which also brings together the repeats that splits cause.
 * Finds that have no room are still counted, so a list without any room is a counter. */
#ifndef TBVHI_QUERY_RESULTS_H
#define TBVHI_QUERY_RESULTS_H

#include "../api.h"
#include "../../traps.h"
#include "../base/platform.h"
#include "../base/memory.h"
#include "../tree/tree.h"

/* Sorts results, drops the repeats, and returns how many are left. */
typedef size_t tbvhi_result_sort(void *results, size_t count);

/* This many different results fit without an allocation. The first array is longer, so that dropping its repeats makes
 * room for many more. */
#define TBVHI_FIRST_RESULTS 128u
#define TBVHI_FIRST_ROOM 160u

/* All zeros is a counter. */
typedef struct tbvhi_results {
    char *items;
    size_t count, room;
    const tbvh_allocator *grows_from; /* NULL if it must do with the room that it has, as on a worker */
    tbvhi_result_sort *sort;          /* if set, it is tried before the first allocation */
    bool is_allocated;
} tbvhi_results;

static void tbvhi_release_results(const tbvh_allocator *allocator, const tbvhi_results *results) {
    if (results->is_allocated) tbvhi_release(allocator, results->items);
}

/* Moves the results, which must all have room, to a larger array. False if memory ran out. */
TBVHI_NOINLINE bool tbvhi_grow_results(const tbvh_allocator *allocator, tbvhi_results *results, size_t room,
                                       size_t size) {
    char *larger = (char *)tbvhi_allocate(allocator, room, size);
    if (!larger) return false;
    if (results->count > 0) memcpy(larger, results->items, results->count * size);
    tbvhi_release_results(allocator, results);
    results->items = larger;
    results->room = room;
    results->is_allocated = true;
    return true;
}

/* The results are full, and may grow. If memory has run out, the first that finds no room shows it. */
TBVHI_NOINLINE void tbvhi_make_room(tbvhi_results *results, size_t size) {
    if (results->sort && !results->is_allocated) {
        results->count = results->sort(results->items, results->count);
        if (results->count <= TBVHI_FIRST_RESULTS) return;
    }
    (void)tbvhi_grow_results(results->grows_from, results, 2 * results->room, size);
}

TBVHI_INLINE void tbvhi_add_result(tbvhi_results *results, const void *result, size_t size) {
    if (TBVHI_RARELY(results->count == results->room) && results->grows_from) tbvhi_make_room(results, size);
    if (results->count < results->room) memcpy(results->items + results->count * size, result, size);
    results->count++;
}

/* One input of a query. `index` is its position in the batch, or 0. */
typedef struct tbvhi_list_input {
    const tbvh_bvh *bvh;
    const void *array;
    size_t index;
    const tbvh_query *query;
} tbvhi_list_input;

/* What the single calls and the batches need to know of a kind of list. */
typedef struct tbvhi_list_kind {
    size_t result_size;
    void (*find)(const tbvhi_list_input *input, tbvhi_results *results);
    bool (*may_repeat)(const tbvhi_list_input *input);
    tbvhi_result_sort *sort;
} tbvhi_list_kind;

/* Appends the input's sorted list to `results`, and gives its length. If that alone is wanted, it may append nothing.
 * False if the room ran out, and `results->count` is then the room that was needed. */
TBVHI_NOINLINE bool tbvhi_append_list(const tbvhi_list_kind *kind, const tbvhi_list_input *input, bool only_length,
                                      tbvhi_results *results, size_t *length) {
    if (only_length && !kind->may_repeat(input)) {
        tbvhi_results counter = {NULL, 0, 0, NULL, NULL, false};
        kind->find(input, &counter);
        *length = counter.count;
        return true;
    }
    const size_t start = results->count;
    kind->find(input, results);
    if (results->count > results->room) return false;
    *length =
        results->count > start ? kind->sort(results->items + start * kind->result_size, results->count - start) : 0;
    results->count = start + *length;
    return true;
}

/* The body of a single call. */
TBVHI_NOINLINE tbvh_status tbvhi_make_list(const tbvhi_list_kind *kind, const tbvh_bvh *bvh, const void *input,
                                           void *out, size_t capacity, size_t *count, const tbvh_query *query) {
    if (!bvh || !input || !count || (capacity > 0 && !out)) return TBVH_ERROR_ARGUMENT;
    const tbvhi_list_input only = {bvh, input, 0, query};
    tbvh_hit first[TBVHI_FIRST_ROOM]; /* no result is larger than a hit */
    tbvhi_results results = {(char *)first, 0, TBVHI_FIRST_ROOM, &bvh->options.allocator, kind->sort, false};
    size_t length = 0;
    bool had_room;
    TBVHI_WITHOUT_TRAPS(had_room = tbvhi_append_list(kind, &only, capacity == 0, &results, &length));
    if (capacity > 0) memcpy(out, results.items, (length < capacity ? length : capacity) * kind->result_size);
    *count = length;
    tbvhi_release_results(&bvh->options.allocator, &results);
    return had_room ? TBVH_OK : TBVH_ERROR_MEMORY;
}

#endif
