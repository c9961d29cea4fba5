/* ---- Tracing a run of a batch as a packet, through a mesh or a scene ----
 *
 * The rays that enter an instance's box are taken into its space, where they make a packet of their own if they can. */
#ifndef TBVHI_TRACE_ISA_AVX2_PACKET_H
#define TBVHI_TRACE_ISA_AVX2_PACKET_H

#include "../../api.h"
#include "../../base/platform.h"
#include "../../base/scalar.h"
#include "../../tree/node.h"
#include "../../tree/kind_instances.h"
#include "../../tree/tree.h"
#include "../walk.h"
#include "../rules.h"
#include "../dispatch.h"
#include "../ray.h"
#include "simd8.h"
#include "avx2_packet_boxes.h"
#include "avx2_packet_mesh.h"
#include "avx2_packet_walk.h"

#ifdef TBVHI_AVX

/* Fewer rays than this go through an instance one by one. */
#define TBVHI_LEAST_BUNDLE 16u

TBVHI_AVX2 TBVHI_NOINLINE bool tbvhi_trace_bundle_in_scene(const tbvhi_bundle *bundle, tbvh_hit *hits);

TBVHI_AVX2 TBVHI_INLINE bool tbvhi_trace_bundle(const tbvhi_bundle *bundle, tbvh_hit *hits) {
    if (tbvhi_is_plain(bundle->bvh)) return tbvhi_trace_bundle_in_mesh(bundle, hits);
    return tbvhi_is_plain_scene(bundle->bvh) && tbvhi_trace_bundle_in_scene(bundle, hits);
}

/* The rays of a scene's packet that enter an instance, in its space. */
typedef struct tbvhi_entrants {
    tbvh_ray rays[TBVHI_PACKET_SIZE];
    uint8_t lanes[TBVHI_PACKET_SIZE], offsets[TBVHI_PACKET_SIZE]; /* in the scene's packet, and in the batch */
} tbvhi_entrants;

/* Makes a bundle of those of `lanes` whose masks see the instance. Each ray ends one step of a float past its hit,
 * which lets a tie through. */
TBVHI_AVX2 TBVHI_INLINE tbvhi_bundle tbvhi_bundle_to_object(const tbvhi_packet *packet,
                                                            const tbvhi_instance_slot *instance, uint64_t lanes,
                                                            tbvhi_entrants *entrants) {
    const tbvhi_bundle *outer = &packet->bundle;
    float inverse[3][4];
    memcpy(inverse, instance->inverse, sizeof inverse);
    unsigned count = 0;
    for (; lanes; lanes &= lanes - 1) {
        const size_t lane = _tzcnt_u64(lanes);
        if (outer->batch->query && !(tbvhi_rules_in_bundle(outer, lane).mask & instance->mask)) continue;
        tbvhi_to_object(inverse, &outer->rays[lane], &entrants->rays[count]);
        entrants->rays[count].tmax =
            tbvhi_float(tbvhi_bits(packet->hits[lane].t) + (packet->hits[lane].prim != TBVH_NONE));
        entrants->lanes[count] = (uint8_t)lane;
        entrants->offsets[count++] = tbvhi_offset_in_batch(outer, lane);
    }
    for (unsigned i = count; i % (2 * TBVHI_GROUP_RAYS) != 0; i++) entrants->rays[i] = entrants->rays[count - 1];
    const tbvhi_bundle inner = {
        outer->batch, tbvhi_blas_of(outer->bvh, instance),         entrants->rays, outer->first, entrants->offsets,
        count,        tbvhi_extend_path(outer->instance, instance)};
    return inner;
}

/* Makes what a ray found in a bundle its hit, if that beats it. */
TBVHI_INLINE bool tbvhi_take_found(const tbvhi_bundle *inner, tbvh_hit found, tbvh_hit *hit) {
    if (found.instance == TBVH_NONE) found.instance = inner->instance;
    if (found.prim == TBVH_NONE || !tbvhi_beats(&found, hit)) return false;
    *hit = found;
    return true;
}

TBVHI_INLINE bool tbvhi_trace_alone(const tbvhi_bundle *inner, size_t ray, tbvh_hit *hit) {
    const tbvhi_rules rules = tbvhi_rules_in_bundle(inner, ray);
    return inner->bvh->trace[inner->batch->occluded != NULL](inner->bvh, &inner->rays[ray], hit, &rules);
}

TBVHI_AVX2 TBVHI_STEP uint32_t tbvhi_packet_scene_child(void *state, uint32_t link) {
    tbvhi_packet *packet = (tbvhi_packet *)state;
    const uint64_t lanes = tbvhi_packet_reach_child(packet, &link, sizeof(tbvhi_instance_slot));
    if (!lanes) return tbvhi_pop(&packet->top);
    if (!tbvhi_is_leaf(link)) return link;
    const tbvhi_instance_slot *instance = tbvhi_instance_at(packet->bundle.bvh, tbvhi_leaf_first(link));
    if (!instance->mask) return tbvhi_pop(&packet->top);

    tbvhi_entrants entrants;
    tbvh_hit found[TBVHI_PACKET_SIZE];
    const tbvhi_bundle inner = tbvhi_bundle_to_object(packet, instance, lanes, &entrants);
    const bool together = inner.count >= TBVHI_LEAST_BUNDLE && tbvhi_trace_bundle(&inner, found);
    bool closer = false;
    for (size_t i = 0; i < inner.count; i++) {
        tbvh_hit *hit = &packet->hits[entrants.lanes[i]];
        if (!(together ? tbvhi_take_found(&inner, found[i], hit) : tbvhi_trace_alone(&inner, i, hit))) continue;
        tbvhi_shorten_ray(packet, entrants.lanes[i], hit->t);
        closer = true;
    }
    return tbvhi_packet_leave_leaf(packet, closer);
}

/* Gives each ray's hit. False if the rays are better off alone. */
TBVHI_AVX2 TBVHI_NOINLINE bool tbvhi_trace_bundle_in_scene(const tbvhi_bundle *bundle, tbvh_hit *hits) {
    tbvhi_packet packet;
    if (!tbvhi_start_packet(&packet, bundle)) return false;
    packet.hits = hits;
    for (size_t i = 0; i < bundle->count; i++) tbvhi_set_miss(&hits[i], &bundle->rays[i]);
    tbvhi_walk(&packet, tbvhi_packet_node, tbvhi_packet_scene_child);
    return packet.visits <= TBVHI_PACKET_VISITS;
}

TBVHI_AVX2 static bool tbvhi_trace_packet(const tbvhi_batch *batch, size_t first) {
    const tbvhi_bundle bundle = {batch, batch->bvh, batch->rays + first, first, NULL, TBVHI_PACKET_SIZE, TBVH_NONE};
    if (!tbvhi_directions_agree(&bundle.rays[0], &bundle.rays[TBVHI_PACKET_SIZE - 1])) return false;
    if (batch->hits) return tbvhi_trace_bundle(&bundle, batch->hits + first);
    tbvh_hit hits[TBVHI_PACKET_SIZE];
    if (!tbvhi_trace_bundle(&bundle, hits)) return false;
    for (size_t i = 0; i < TBVHI_PACKET_SIZE; i++) tbvhi_store_result(batch, first + i, &hits[i], true);
    return true;
}

#endif

#endif
