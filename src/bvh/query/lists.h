/* ---- Batches of counts and lists ----
 *
 * A list's place is known only when all before it are done. So a batch goes in rounds of a few chunks for each thread.
 * Each chunk gathers its lists in an array of its own, and the round ends by copying those to their places.
 *
 * A worker cannot allocate. When a list does not fit, its chunk stops until the calling thread has enlarged the array.
 * The arrays last from round to round, so few inputs are searched twice. */
#ifndef TBVHI_QUERY_LISTS_H
#define TBVHI_QUERY_LISTS_H

#include "../api.h"
#include "../api/lists.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/pool.h"
#include "../tree/tree.h"
#include "../trace/rules.h"
#include "batch.h"
#include "results.h"
#include "all_hits.h"
#include "overlap.h"

#define TBVHI_LIST_CHUNKS_PER_THREAD 16u
#define TBVHI_LONGEST_LIST_CHUNK 256u
/* A thread is worth starting for this many inputs. */
#define TBVHI_LISTS_PER_THREAD 32u
/* A chunk's array starts with room for this many results for each input. */
#define TBVHI_EXPECTED_LIST 8u

typedef struct tbvhi_list_chunk {
    size_t begin, next, end; /* its inputs, of which those before `next` are done */
    uint64_t offset, total;  /* where its lists go, and the sum of their lengths */
    tbvhi_results kept;      /* as much of them as the caller may have room for */
    size_t needed;           /* the room for want of which it has stopped, or 0 */
} tbvhi_list_chunk;

/* What the caller receives. There are either offsets or counts. */
typedef struct tbvhi_list_output {
    void *results;
    size_t capacity, *offsets;
    uint32_t *counts;
} tbvhi_list_output;

typedef struct tbvhi_list_batch {
    const tbvhi_list_kind *kind;
    tbvhi_list_input input;
    tbvhi_list_output out;
    uint64_t total; /* of the rounds so far */
    tbvhi_pool pool;
    uint32_t chunk_count;
    tbvhi_list_chunk chunks[TBVHI_MAX_THREADS];
} tbvhi_list_batch;

/* How many of `count` results fit in the caller's array, from `offset` on. */
static size_t tbvhi_results_that_fit(const tbvhi_list_output *out, uint64_t offset, uint64_t count) {
    const uint64_t room = offset < out->capacity ? out->capacity - offset : 0;
    return (size_t)(count < room ? count : room);
}

/* Goes on with a chunk, on a copy because its neighbours share its cache lines. Its offsets start from 0. */
static void tbvhi_gather_lists(void *context, uint32_t index, uint32_t unused) {
    tbvhi_list_batch *batch = (tbvhi_list_batch *)context;
    tbvhi_list_chunk chunk = batch->chunks[index];
    tbvhi_list_input input = batch->input;
    (void)unused;
    for (; chunk.next < chunk.end; chunk.next++) {
        const bool only_length = batch->total + chunk.total >= batch->out.capacity;
        size_t length = 0;
        input.index = chunk.next;
        if (!tbvhi_append_list(batch->kind, &input, only_length, &chunk.kept, &length)) chunk.needed = chunk.kept.count;
        chunk.total += length;
        chunk.kept.count = tbvhi_results_that_fit(&batch->out, batch->total, chunk.total);
        if (chunk.needed) break;
        if (batch->out.counts) batch->out.counts[chunk.next] = (uint32_t)length;
        if (batch->out.offsets) batch->out.offsets[chunk.next + 1] = (size_t)chunk.total;
    }
    batch->chunks[index] = chunk;
}

static void tbvhi_deliver_lists(void *context, uint32_t index, uint32_t unused) {
    const tbvhi_list_batch *batch = (const tbvhi_list_batch *)context;
    const tbvhi_list_chunk *chunk = &batch->chunks[index];
    const size_t size = batch->kind->result_size, offset = (size_t)chunk->offset;
    const size_t fitting = tbvhi_results_that_fit(&batch->out, chunk->offset, chunk->total);
    (void)unused;
    if (fitting > 0) memcpy((char *)batch->out.results + offset * size, chunk->kept.items, fitting * size);
    for (size_t i = chunk->begin; i < chunk->end; i++) batch->out.offsets[i + 1] += offset;
}

/* Gives a chunk room for twice what it needed. Without workers, the array may then grow in the middle of a search. */
TBVHI_NOINLINE bool tbvhi_enlarge_chunk(const tbvhi_list_batch *batch, tbvhi_list_chunk *chunk) {
    const tbvh_allocator *allocator = &batch->input.bvh->options.allocator;
    const size_t room = 2 * chunk->needed + TBVHI_EXPECTED_LIST * (chunk->end - chunk->begin);
    if (chunk->kept.grows_from || chunk->needed > SIZE_MAX / 4) return false; /* the first has failed to grow */
    chunk->needed = 0;
    chunk->kept.grows_from = batch->pool.threads == 1 ? allocator : NULL;
    return tbvhi_grow_results(allocator, &chunk->kept, room, batch->kind->result_size);
}

/* Handles the inputs from `first` up to `end`. */
static tbvh_status tbvhi_run_round(tbvhi_list_batch *batch, size_t first, size_t end) {
    const bool stores = batch->total < batch->out.capacity || tbvhi_has_splits(batch->input.bvh);
    for (uint32_t i = 0; i < batch->chunk_count; i++) {
        tbvhi_list_chunk *chunk = &batch->chunks[i];
        chunk->begin = chunk->next = first + (end - first) * i / batch->chunk_count;
        chunk->end = first + (end - first) * (i + 1) / batch->chunk_count;
        chunk->total = chunk->kept.count = 0;
        if (stores && !chunk->kept.items && !tbvhi_enlarge_chunk(batch, chunk)) return TBVH_ERROR_MEMORY;
    }
    for (bool done = false; !done;) {
        tbvhi_parallel_for(&batch->pool, batch->chunk_count, 1, tbvhi_gather_lists, batch);
        done = true;
        for (tbvhi_list_chunk *chunk = batch->chunks; chunk < batch->chunks + batch->chunk_count; chunk++) {
            done &= !chunk->needed;
            if (chunk->needed && !tbvhi_enlarge_chunk(batch, chunk)) return TBVH_ERROR_MEMORY;
        }
    }
    if (!batch->out.offsets) return TBVH_OK;
    for (uint32_t i = 0; i < batch->chunk_count; i++) {
        batch->chunks[i].offset = batch->total;
        batch->total += batch->chunks[i].total;
    }
    if (batch->total != (size_t)batch->total) return TBVH_ERROR_TOO_LARGE;
    tbvhi_parallel_for(&batch->pool, batch->chunk_count, 1, tbvhi_deliver_lists, batch);
    return TBVH_OK;
}

TBVHI_NOINLINE tbvh_status tbvhi_make_lists(const tbvhi_list_kind *kind, const tbvh_bvh *bvh, const void *inputs,
                                            size_t count, const tbvhi_list_output *out, const tbvh_query *query) {
    const bool has_output = out->offsets || out->counts;
    if (!bvh || (count > 0 && (!inputs || !has_output)) || (out->capacity > 0 && !out->results) ||
        !tbvhi_query_is_valid(query))
        return TBVH_ERROR_ARGUMENT;
    if (count / TBVHI_BATCH_CHUNK >= INT32_MAX) return TBVH_ERROR_TOO_LARGE;
    const tbvhi_list_input input = {bvh, inputs, 0, query};
    tbvhi_list_batch batch;
    batch.kind = kind;
    batch.input = input;
    batch.out = *out;
    batch.total = 0;
    tbvhi_open_batch_pool(&batch.pool, bvh, query, count / TBVHI_LISTS_PER_THREAD);
    const uint32_t threads = batch.pool.threads;
    batch.chunk_count =
        threads == 1 ? 1 : tbvhi_minu(threads * TBVHI_LIST_CHUNKS_PER_THREAD, TBVHI_COUNT(batch.chunks));
    memset(batch.chunks, 0, batch.chunk_count * sizeof *batch.chunks);
    if (out->offsets) out->offsets[0] = 0;
    const size_t round = (size_t)batch.chunk_count * TBVHI_LONGEST_LIST_CHUNK;
    tbvh_status status = TBVH_OK;
    for (size_t first = 0; first < count && status == TBVH_OK; first += round)
        status = tbvhi_run_round(&batch, first, count - first < round ? count : first + round);
    tbvhi_pool_close(&batch.pool);
    for (uint32_t i = 0; i < batch.chunk_count; i++)
        tbvhi_release_results(&bvh->options.allocator, &batch.chunks[i].kept);
    return status;
}

TBVH_API tbvh_status tbvh_count_hits_batch(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count, uint32_t *counts,
                                           const tbvh_query *query) {
    const tbvhi_list_output out = {NULL, 0, NULL, counts};
    return tbvhi_make_lists(&tbvhi_hit_lists, bvh, rays, count, &out, query);
}

TBVH_API tbvh_status tbvh_intersect_all_batch(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count, tbvh_hit *hits,
                                              size_t capacity, size_t *offsets, const tbvh_query *query) {
    const tbvhi_list_output out = {hits, capacity, offsets, NULL};
    return tbvhi_make_lists(&tbvhi_hit_lists, bvh, rays, count, &out, query);
}

TBVH_API tbvh_status tbvh_overlap_box_batch(const tbvh_bvh *bvh, const tbvh_box *boxes, size_t count,
                                            tbvh_overlap *found, size_t capacity, size_t *offsets,
                                            const tbvh_query *query) {
    const tbvhi_list_output out = {found, capacity, offsets, NULL};
    return tbvhi_make_lists(&tbvhi_box_lists, bvh, boxes, count, &out, query);
}

TBVH_API tbvh_status tbvh_overlap_sphere_batch(const tbvh_bvh *bvh, const tbvh_sphere *spheres, size_t count,
                                               tbvh_overlap *found, size_t capacity, size_t *offsets,
                                               const tbvh_query *query) {
    const tbvhi_list_output out = {found, capacity, offsets, NULL};
    return tbvhi_make_lists(&tbvhi_sphere_lists, bvh, spheres, count, &out, query);
}

#endif
