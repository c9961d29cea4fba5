/* ---- Sharing a batch of any queries among threads ---- */
#ifndef TBVHI_QUERY_BATCH_H
#define TBVHI_QUERY_BATCH_H

#include "../api.h"
#include "../base/assertions.h"
#include "../base/pool.h"
#include "../tree/tree.h"
#include "../trace/rules.h"
#include "../trace/dispatch.h"

/* Threads take a batch in chunks, about four each. None is short, as a stream runs half empty at the end of one. */
#define TBVHI_BATCH_CHUNK 2048u
#define TBVHI_LEAST_BATCH_CHUNK 256u
#define TBVHI_CHUNKS_PER_THREAD 4u
TBVHI_STATIC_ASSERT(chunks_hold_whole_packets, TBVHI_LEAST_BATCH_CHUNK % TBVHI_PACKET_SIZE == 0);

/* The inputs that are worth a task, and those that are worth starting a thread for. That takes as long as a few
 * thousand rays in packets. */
#define TBVHI_INPUTS_PER_TASK 512u
#define TBVHI_QUICK_INPUTS_PER_THREAD 4096u
#define TBVHI_SLOW_INPUTS_PER_THREAD 1024u
/* Just one more thread can save only half of the time, so fewer quick inputs than this start none. */
#define TBVHI_LEAST_QUICK_INPUTS 16384u

typedef struct tbvhi_batch_job {
    void (*run)(const void *batch, size_t begin, size_t end);
    const void *batch;
    size_t count;
    size_t per_thread; /* one of those two numbers */
} tbvhi_batch_job;

typedef struct tbvhi_chunked_job {
    tbvhi_batch_job job;
    size_t chunk_length;
} tbvhi_chunked_job;

static void tbvhi_batch_loop(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_chunked_job *chunked = (const tbvhi_chunked_job *)context;
    const tbvhi_batch_job *job = &chunked->job;
    const size_t stop = end * chunked->chunk_length;
    job->run(job->batch, begin * chunked->chunk_length, stop < job->count ? stop : job->count);
}

/* Opens a pool with the query's threads, but no more than `useful`. */
static void tbvhi_open_batch_pool(tbvhi_pool *pool, const tbvh_bvh *bvh, const tbvh_query *query, size_t useful) {
    const unsigned threads = query && query->threads ? query->threads : 1;
    tbvhi_pool_open(pool, &bvh->options.tasks, threads == TBVH_ALL_THREADS ? 0 : threads, useful);
}

static size_t tbvhi_useful_threads(const tbvh_bvh *bvh, const tbvhi_batch_job *job) {
    if (bvh->options.tasks.run) return job->count / TBVHI_INPUTS_PER_TASK;
    const bool is_brief = job->per_thread == TBVHI_QUICK_INPUTS_PER_THREAD && job->count < TBVHI_LEAST_QUICK_INPUTS;
    return is_brief ? 1 : job->count / job->per_thread;
}

/* Checks the caller's arguments, and calls job.run for each chunk. */
static tbvh_status tbvhi_run_batch(const tbvh_bvh *bvh, const void *inputs, const void *results,
                                   const tbvh_query *query, tbvhi_batch_job job) {
    if (!bvh || (job.count > 0 && (!inputs || !results)) || !tbvhi_query_is_valid(query)) return TBVH_ERROR_ARGUMENT;
    if (job.count / TBVHI_BATCH_CHUNK >= INT32_MAX) return TBVH_ERROR_TOO_LARGE;
    tbvhi_pool pool;
    tbvhi_open_batch_pool(&pool, bvh, query, tbvhi_useful_threads(bvh, &job));
    tbvhi_chunked_job chunked = {job, TBVHI_BATCH_CHUNK};
    while (pool.threads > 1 && chunked.chunk_length > TBVHI_LEAST_BATCH_CHUNK &&
           chunked.chunk_length * TBVHI_CHUNKS_PER_THREAD * pool.threads > job.count)
        chunked.chunk_length /= 2;
    const size_t chunks = (job.count + chunked.chunk_length - 1) / chunked.chunk_length;
    tbvhi_parallel_for(&pool, (uint32_t)chunks, 1, tbvhi_batch_loop, &chunked);
    tbvhi_pool_close(&pool);
    return TBVH_OK;
}

#endif
