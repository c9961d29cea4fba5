/* ---- Ray queries, single and in batches ---- */
#ifndef TBVHI_QUERY_RAYS_H
#define TBVHI_QUERY_RAYS_H

#include "../api.h"
#include "../../traps.h"
#include "../base/platform.h"
#include "../tree/tree.h"
#include "../trace/rules.h"
#include "../trace/dispatch.h"
#include "batch.h"

TBVHI_INLINE bool tbvhi_trace_one(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_query *query,
                                  size_t index, bool any_hit) {
    tbvhi_set_miss(hit, ray);
    if (!tbvhi_has_rules(bvh, query)) return bvh->trace[any_hit](bvh, ray, hit, NULL);
    const tbvhi_rules rules = tbvhi_rules_for(query, ray, index);
    return bvh->trace[any_hit](bvh, ray, hit, &rules);
}

TBVHI_NOINLINE bool tbvhi_trace_without_traps(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit,
                                              const tbvh_query *query, bool any_hit) {
    bool found;
    TBVHI_WITHOUT_TRAPS(found = tbvhi_trace_one(bvh, ray, hit, query, 0, any_hit));
    return found;
}

/* The usual case has nothing to restore, so it stays a tail call. */
TBVHI_INLINE bool tbvhi_trace_single(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_query *query,
                                     bool any_hit) {
    if (TBVHI_RARELY(tbvhi_traps_are_on())) return tbvhi_trace_without_traps(bvh, ray, hit, query, any_hit);
    return tbvhi_trace_one(bvh, ray, hit, query, 0, any_hit);
}

TBVH_API bool tbvh_intersect(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit) {
    return tbvhi_trace_single(bvh, ray, hit, NULL, false);
}

TBVH_API bool tbvh_intersect_with(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_query *query) {
    return tbvhi_trace_single(bvh, ray, hit, query, false);
}

TBVH_API bool tbvh_occluded(const tbvh_bvh *bvh, const tbvh_ray *ray) {
    tbvh_hit hit;
    return tbvhi_trace_single(bvh, ray, &hit, NULL, true);
}

TBVH_API bool tbvh_occluded_with(const tbvh_bvh *bvh, const tbvh_ray *ray, const tbvh_query *query) {
    tbvh_hit hit;
    return tbvhi_trace_single(bvh, ray, &hit, query, true);
}

TBVH_API void tbvh_trace_cost(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_cost *cost) {
    tbvhi_rules rules = tbvhi_rules_for(NULL, ray, 0);
    tbvh_hit hit;
    cost->nodes = cost->prims = 0;
    rules.cost = cost;
    tbvhi_set_miss(&hit, ray);
    TBVHI_WITHOUT_TRAPS((void)tbvhi_counting_trace(bvh)(bvh, ray, &hit, &rules));
}

static void tbvhi_trace_singly(const tbvhi_batch *batch, size_t begin, size_t end) {
    for (size_t i = begin; i < end; i++) {
        tbvh_hit hit;
        (void)tbvhi_trace_one(batch->bvh, &batch->rays[i], &hit, batch->query, i, batch->occluded != NULL);
        tbvhi_store_result(batch, i, &hit, batch->occluded != NULL);
    }
}

/* Streams and packets take much stack, and each level adds to it. Deeper scenes would pass what tbvh_tasks states. */
#define TBVHI_MOST_BATCH_LEVELS 2u

/* Each run of rays is tried as a packet. Consecutive runs that make none are traced together, as one stream. */
static void tbvhi_trace_chunk(const void *context, size_t begin, size_t end) {
    const tbvhi_batch *batch = (const tbvhi_batch *)context;
    const tbvhi_isa *isa = batch->bvh->isa;
    const bool is_scene = tbvhi_is_plain_scene(batch->bvh) && tbvhi_levels(batch->bvh) <= TBVHI_MOST_BATCH_LEVELS;
    tbvhi_stream_function *stream = (is_scene ? isa->scene_stream : isa->stream)[batch->occluded != NULL];
    if (!stream || !(is_scene || tbvhi_is_plain(batch->bvh))) {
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
    const tbvhi_batch batch = {bvh, rays, hits, NULL, bvh && tbvhi_has_rules(bvh, query) ? query : NULL};
    const tbvhi_batch_job job = {tbvhi_trace_chunk, &batch, count, TBVHI_QUICK_INPUTS_PER_THREAD};
    return tbvhi_run_batch(bvh, rays, hits, query, job);
}

TBVH_API tbvh_status tbvh_occluded_batch(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count, uint8_t *occluded,
                                         const tbvh_query *query) {
    const tbvhi_batch batch = {bvh, rays, NULL, occluded, bvh && tbvhi_has_rules(bvh, query) ? query : NULL};
    const tbvhi_batch_job job = {tbvhi_trace_chunk, &batch, count, TBVHI_QUICK_INPUTS_PER_THREAD};
    return tbvhi_run_batch(bvh, rays, occluded, query, job);
}

#endif
