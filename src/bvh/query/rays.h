/* ---- Ray queries, single and in batches ---- */

TBVHI_INLINE bool tbvhi_trace_one(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_query *query,
                                  size_t index, bool any_hit) {
    tbvhi_set_miss(hit, ray);
    if (!tbvhi_has_rules(query)) return bvh->trace[any_hit](bvh, ray, hit, NULL);
    const tbvhi_rules rules = tbvhi_rules_for(query, ray, index);
    return bvh->trace[any_hit](bvh, ray, hit, &rules);
}

TBVH_API bool tbvh_intersect(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit) {
    return tbvhi_trace_one(bvh, ray, hit, NULL, 0, false);
}

TBVH_API bool tbvh_intersect_with(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_query *query) {
    return tbvhi_trace_one(bvh, ray, hit, query, 0, false);
}

TBVH_API bool tbvh_occluded(const tbvh_bvh *bvh, const tbvh_ray *ray) {
    tbvh_hit hit;
    return tbvhi_trace_one(bvh, ray, &hit, NULL, 0, true);
}

TBVH_API bool tbvh_occluded_with(const tbvh_bvh *bvh, const tbvh_ray *ray, const tbvh_query *query) {
    tbvh_hit hit;
    return tbvhi_trace_one(bvh, ray, &hit, query, 0, true);
}

/* Threads take a batch in chunks of this many; a whole number of packets. */
#define TBVHI_BATCH_CHUNK 2048u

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

static tbvh_status tbvhi_run_batch(const tbvh_bvh *bvh, const void *inputs, const void *results,
                                   const tbvh_query *query, tbvhi_batch_job job) {
    if (!bvh || (job.count > 0 && (!inputs || !results)) || (query && (unsigned)query->cull > TBVH_CULL_FRONT))
        return TBVH_ERROR_ARGUMENT;
    const size_t whole_chunks = job.count / TBVHI_BATCH_CHUNK;
    if (whole_chunks >= INT32_MAX) return TBVH_ERROR_TOO_LARGE;
    const unsigned threads = query && query->threads ? query->threads : 1;
    tbvhi_pool pool;
    tbvhi_pool_open(&pool, &bvh->options.tasks, threads == TBVH_ALL_THREADS ? 0 : threads, whole_chunks);
    tbvhi_parallel_for(&pool, (uint32_t)whole_chunks + 1, 1, tbvhi_batch_loop, &job);
    tbvhi_pool_close(&pool);
    return TBVH_OK;
}

static void tbvhi_trace_singly(const tbvhi_batch *batch, size_t begin, size_t end) {
    for (size_t i = begin; i < end; i++) {
        tbvh_hit hit;
        (void)tbvhi_trace_one(batch->bvh, &batch->rays[i], &hit, batch->query, i, batch->occluded != NULL);
        tbvhi_store_result(batch, i, &hit, batch->occluded != NULL);
    }
}

/* Runs that make no packet are gathered, to be traced as one stream. */
static void tbvhi_trace_chunk(const void *context, size_t begin, size_t end) {
    const tbvhi_batch *batch = (const tbvhi_batch *)context;
    const tbvhi_isa *isa = batch->bvh->isa;
    tbvhi_stream_function *stream = isa->stream[batch->occluded != NULL];
    if (!stream || batch->bvh->trace[0] != isa->triangles[0]) {
        tbvhi_trace_singly(batch, begin, end);
        return;
    }
    size_t waiting = begin;
    for (size_t at = begin; at + TBVHI_PACKET_SIZE <= end; at += TBVHI_PACKET_SIZE) {
        if (!isa->packet(batch, at)) continue;
        if (waiting < at) stream(batch, waiting, at);
        waiting = at + TBVHI_PACKET_SIZE;
    }
    if (waiting < end) stream(batch, waiting, end);
}

TBVH_API tbvh_status tbvh_intersect_batch(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count, tbvh_hit *hits,
                                          const tbvh_query *query) {
    const tbvhi_batch batch = {bvh, rays, hits, NULL, tbvhi_has_rules(query) ? query : NULL};
    const tbvhi_batch_job job = {tbvhi_trace_chunk, &batch, count};
    return tbvhi_run_batch(bvh, rays, hits, query, job);
}

TBVH_API tbvh_status tbvh_occluded_batch(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count, uint8_t *occluded,
                                         const tbvh_query *query) {
    const tbvhi_batch batch = {bvh, rays, NULL, occluded, tbvhi_has_rules(query) ? query : NULL};
    const tbvhi_batch_job job = {tbvhi_trace_chunk, &batch, count};
    return tbvhi_run_batch(bvh, rays, occluded, query, job);
}
