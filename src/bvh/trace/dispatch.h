/* ---- What an instruction set offers the queries: functions for one ray, for a stream and for a packet ---- */
#ifndef TBVHI_TRACE_DISPATCH_H
#define TBVHI_TRACE_DISPATCH_H

#include "../api.h"
#include "../base/platform.h"
#include "../tree/tree.h"

/* A batch of rays. One of `hits` and `occluded` is NULL. */
typedef struct tbvhi_batch {
    const tbvh_bvh *bvh;
    const tbvh_ray *rays;
    tbvh_hit *hits;
    uint8_t *occluded;
    const tbvh_query *query; /* NULL if it has no rules */
} tbvhi_batch;

TBVHI_INLINE void tbvhi_store_result(const tbvhi_batch *batch, size_t index, const tbvh_hit *hit, bool any_hit) {
    if (any_hit)
        batch->occluded[index] = hit->prim != TBVH_NONE;
    else
        batch->hits[index] = *hit;
}

#define TBVHI_PACKET_SIZE 64u

/* Traces any rays of a batch. */
typedef void tbvhi_stream_function(const tbvhi_batch *batch, size_t begin, size_t end);
/* Traces TBVHI_PACKET_SIZE rays, or returns false if they do not belong together. */
typedef bool tbvhi_packet_function(const tbvhi_batch *batch, size_t begin);

/* Each array has the function for the closest hit, and then that for any hit. */
struct tbvhi_isa {
    tbvh_isa name;
    tbvhi_trace_function *plain[2], *general[2];
    /* These are all NULL, or take plain trees, scenes in TBVH_LAYOUT_CPU that stand still, and both. */
    tbvhi_stream_function *stream[2], *scene_stream[2];
    tbvhi_packet_function *packet;
    tbvhi_trace_function *const (
        *kinds)[2]; /* for other trees in TBVH_LAYOUT_CPU, by their kind; it or a row may be NULL */
};

/* The quickest functions for a tree. */
static tbvhi_trace_function *const *tbvhi_traces_for(const tbvh_bvh *bvh) {
    const tbvhi_isa *isa = bvh->isa;
    if (tbvhi_is_plain(bvh)) return isa->plain;
    return bvh->options.layout == TBVH_LAYOUT_CPU && isa->kinds && isa->kinds[bvh->kind][0] ? isa->kinds[bvh->kind]
                                                                                            : isa->general;
}

TBVHI_INLINE bool tbvhi_has_avx2(const tbvh_bvh *bvh) { return bvh->isa->name >= TBVH_ISA_AVX2; }

/* Only the general functions count their tests in tbvhi_rules.cost. */
static tbvhi_trace_function *tbvhi_counting_trace(const tbvh_bvh *bvh) { return bvh->isa->general[0]; }

#endif
