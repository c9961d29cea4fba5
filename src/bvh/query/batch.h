/* ---- Sharing a batch of any queries among threads ---- */
#ifndef TBVHI_QUERY_BATCH_H
#define TBVHI_QUERY_BATCH_H

#include "../api.h"
#include "../base/assertions.h"
#include "../base/pool.h"
#include "../tree/tree.h"
#include "../trace/rules.h"
#include "../trace/dispatch.h"

/* Threads take a batch in chunks of this many. */
#define TBVHI_BATCH_CHUNK 2048u
TBVHI_STATIC_ASSERT(chunks_hold_whole_packets, TBVHI_BATCH_CHUNK % TBVHI_PACKET_SIZE == 0);

typedef struct tbvhi_batch_job {
    void (*run)(const void *batch, size_t begin, size_t end);
    const void *batch;
    size_t count;
} tbvhi_batch_job;

static void tbvhi_batch_loop(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_batch_job *job = (const tbvhi_batch_job *)context;
    const size_t stop = (size_t)end * TBVHI_BATCH_CHUNK;
    job->run(job->batch, (size_t)begin * TBVHI_BATCH_CHUNK, stop < job->count ? stop : job->count);
}

/* Opens a pool with the query's threads, but no more than `useful`. */
static void tbvhi_open_batch_pool(tbvhi_pool *pool, const tbvh_bvh *bvh, const tbvh_query *query, size_t useful) {
    const unsigned threads = query && query->threads ? query->threads : 1;
    tbvhi_pool_open(pool, &bvh->options.tasks, threads == TBVH_ALL_THREADS ? 0 : threads, useful);
}

/* Checks the caller's arguments, and calls job.run for each chunk. */
static tbvh_status tbvhi_run_batch(const tbvh_bvh *bvh, const void *inputs, const void *results,
                                   const tbvh_query *query, tbvhi_batch_job job) {
    if (!bvh || (job.count > 0 && (!inputs || !results)) || !tbvhi_query_is_valid(query)) return TBVH_ERROR_ARGUMENT;
    const size_t whole_chunks = job.count / TBVHI_BATCH_CHUNK;
    if (whole_chunks >= INT32_MAX) return TBVH_ERROR_TOO_LARGE;
    tbvhi_pool pool;
    tbvhi_open_batch_pool(&pool, bvh, query, whole_chunks);
    tbvhi_parallel_for(&pool, (uint32_t)whole_chunks + 1, 1, tbvhi_batch_loop, &job);
    tbvhi_pool_close(&pool);
    return TBVH_OK;
}

#endif
