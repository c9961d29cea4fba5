/* ---- Building the binary tree by locally ordered clustering (PLOC: Meister and Bittner 2018) ----
 *
 * Clusters lie in Morton order. In a step, each finds the neighbour with which it makes the smallest box, and those
 * that find each other merge. A group takes steps on one chunk in local memory until a few clusters survive, much as
 * H-PLOC does with a warp (Benthin et al. 2024). The next round's chunks are made of those, until one is left. */
#ifndef TBVHI_BUILD_CLUSTER_CL
#define TBVHI_BUILD_CLUSTER_CL

#include "../../format.h"
#include "../../jobs.h"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "task.cl"
#include "bounds.cl"
#include "binary.cl"

/* How far a cluster looks to each side. The later rounds have few clusters, whose boxes most rays meet. */
#define TBVHI_FIRST_RADIUS 8u
#define TBVHI_LATER_RADIUS 16u

/* Clustering can be as slow as one merge a step, and can make a chain. So a cluster that is too high for its round
 * merges no more. If nothing merges, or after the most steps, the rest pair up with their neighbours. That halves them,
 * so it adds at most these many levels to an earlier round, and to the last one. */
#define TBVHI_MOST_STEPS 64u
#define TBVHI_ROUND_LEVELS 4u
#define TBVHI_LAST_ROUND_LEVELS 9u

#if TBVHI_CHUNK_SIZE > TBVHI_CHUNK_SURVIVORS << TBVHI_ROUND_LEVELS || TBVHI_CHUNK_SIZE > 1u << TBVHI_LAST_ROUND_LEVELS
#error "Pairing up a chunk takes more levels than are kept for it"
#endif

/* A cluster is a box, with its subtree beside the low corner and its height beside the high one. The subtree is
 * TBVHI_NONE in a gap. */
typedef tbvhi_stored_bounds tbvhi_cluster;

#define TBVHI_CLUSTERS_PER_ITEM (TBVHI_CHUNK_SIZE / TBVH_GROUP_SIZE)

/* In the largest group, a work-item has two clusters, which stay in registers. */
#define TBVHI_EACH_OWN_CLUSTER(i) _Pragma("unroll 2") for (uint i = 0; i < TBVHI_CLUSTERS_PER_ITEM; i++)

TBVHI_INLINE uint tbvhi_own_place(uint i) { return i * TBVH_GROUP_SIZE + tbvhi_lane(); }

typedef struct tbvhi_chunk {
    uint4 lows[TBVHI_CHUNK_SIZE], highs[TBVHI_CHUNK_SIZE]; /* the halves of the clusters */
    uint offers[TBVHI_CHUNK_SIZE];                         /* the best that each has had */
    uint gaps[TBVHI_SET_WORDS(TBVHI_CHUNK_SIZE)];
} tbvhi_chunk;

TBVHI_INLINE tbvhi_cluster tbvhi_cluster_at(__local const tbvhi_chunk *chunk, uint place) {
    const tbvhi_cluster cluster = {chunk->lows[place], chunk->highs[place]};
    return cluster;
}

/* An offer of a partner is a key, and the lowest wins. Both partners rank it alike, so some pair always agrees. Among
 * equal areas, the next neighbours at even places come first, so that identical boxes pair up all at once.
 *
 *     [ the top bits of the area ][ the distance less 1 ][ the left place is odd ][ the partner is on the right ] */
#define TBVHI_DISTANCE_BITS 6
#define TBVHI_OFFER_BITS (TBVHI_DISTANCE_BITS + 2)
#define TBVHI_NO_OFFER UINT_MAX

TBVHI_INLINE uint tbvhi_offer(tbvhi_cluster own, tbvhi_cluster other, uint place, uint distance, uint max_height) {
    const float area = tbvhi_area(tbvhi_union(tbvhi_bounds_of(own), tbvhi_bounds_of(other)));
    const uint key = as_uint(area) << 1 >> TBVHI_OFFER_BITS << TBVHI_OFFER_BITS | (distance - 1) << 2 | place % 2 << 1;
    return other.hi.w < max_height ? key : TBVHI_NO_OFFER;
}

/* This many offers are worked out before any is made, so that their loads overlap. To repeat the last does no harm. */
#define TBVHI_OFFERS_AT_ONCE 8u

TBVHI_INLINE void tbvhi_make_offers(__local tbvhi_chunk *chunk, uint place, uint count, uint radius, uint max_height) {
    const tbvhi_cluster own = tbvhi_cluster_at(chunk, place);
    if (own.hi.w >= max_height) return;
    const uint farthest = min(radius, count - 1 - place);
    uint best = TBVHI_NO_OFFER;
    for (uint nearest = 1; nearest <= farthest; nearest += TBVHI_OFFERS_AT_ONCE) {
        uint distances[TBVHI_OFFERS_AT_ONCE], offers[TBVHI_OFFERS_AT_ONCE];
#pragma unroll
        for (uint i = 0; i < TBVHI_OFFERS_AT_ONCE; i++) {
            distances[i] = min(nearest + i, farthest);
            offers[i] =
                tbvhi_offer(own, tbvhi_cluster_at(chunk, place + distances[i]), place, distances[i], max_height);
        }
#pragma unroll
        for (uint i = 0; i < TBVHI_OFFERS_AT_ONCE; i++) {
            atomic_min(&chunk->offers[place + distances[i]], offers[i]);
            best = min(best, offers[i] | 1);
        }
    }
    atomic_min(&chunk->offers[place], best);
}

/* The place of the cluster that this one merges with, or else its own. */
TBVHI_INLINE uint tbvhi_partner(__local const tbvhi_chunk *chunk, uint place) {
    const uint offer = chunk->offers[place], distance = (offer >> 2) % (1u << TBVHI_DISTANCE_BITS) + 1;
    if (offer == TBVHI_NO_OFFER) return place;
    const uint other = offer % 2 ? place + distance : place - distance;
    return chunk->offers[other] == (offer ^ 1) ? other : place;
}

/* The left one of two partners becomes their parent, and the right one a gap. */
TBVHI_INLINE tbvhi_cluster tbvhi_merge(const tbvhi_task *task, __local const tbvhi_chunk *chunk, uint place,
                                       uint partner) {
    tbvhi_cluster own = tbvhi_cluster_at(chunk, place);
    if (partner < place) own.lo.w = TBVHI_NONE;
    if (partner <= place) return own;
    const tbvhi_cluster other = tbvhi_cluster_at(chunk, partner);
    const uint index = tbvhi_first_place(task, other.lo.w);
    const tbvhi_binary_node node = tbvhi_join(task, own.lo.w, tbvhi_bounds_of(own), other.lo.w, tbvhi_bounds_of(other));
    tbvhi_binary_tree(task)[index] = node;
    return tbvhi_store_bounds(tbvhi_bounds_of(node.box), index, node.box.hi.w);
}

/* The whole group calls this. It stores the first `count` clusters without their gaps, and returns how many are left.
 */
TBVHI_INLINE uint tbvhi_close_gaps(__local tbvhi_chunk *chunk, const tbvhi_cluster *clusters, uint count) {
    TBVHI_EACH_OWN_CLUSTER(i)
        if (tbvhi_own_place(i) < count && clusters[i].lo.w == TBVHI_NONE)
            tbvhi_add_member(chunk->gaps, tbvhi_own_place(i));
    tbvhi_sync_all();
    TBVHI_EACH_OWN_CLUSTER(i) {
        if (tbvhi_own_place(i) >= count || clusters[i].lo.w == TBVHI_NONE) continue;
        const uint place = tbvhi_own_place(i) - tbvhi_members_below(chunk->gaps, tbvhi_own_place(i));
        chunk->lows[place] = clusters[i].lo;
        chunk->highs[place] = clusters[i].hi;
        chunk->offers[place] = TBVHI_NO_OFFER;
    }
    count -= tbvhi_members_below(chunk->gaps, count);
    tbvhi_sync_local();
    return count;
}

/* The list that a round reads. There is room for it where the keys were. */
TBVHI_INLINE __global tbvhi_cluster *tbvhi_cluster_list(const tbvhi_task *task, uint round) {
    return (__global tbvhi_cluster *)(__global void *)TBVHI_SCRATCH(task, ulong, TBVHI_SCRATCH_KEYS, round);
}

TBVHI_INLINE tbvhi_cluster tbvhi_read_cluster(const tbvhi_task *task, uint round, uint index) {
    if (round > 0) return tbvhi_cluster_list(task, round)[index];
    return tbvhi_store_bounds(tbvhi_subtree_bounds(task, TBVHI_LEAF | index), TBVHI_LEAF | index, 0);
}

TBVHI_BUILD_KERNEL(tbvhi_cluster_chunks) {
    __local tbvhi_chunk chunk;
    TBVHI_FIND_TASK();
    const uint last_round = tbvhi_last_round(job->prims), listed = tbvhi_clusters_in_round(job->prims, pass);
    if (pass > last_round || task.group >= tbvhi_chunks_of(listed)) return;
    const uint stagger = pass == last_round ? 0 : TBVHI_CHUNK_STAGGER;
    const uint first = sub_sat(task.group * TBVHI_CHUNK_SIZE, stagger);
    const uint survivors = pass == last_round ? 1 : TBVHI_CHUNK_SURVIVORS;
    const uint radius = pass == 0 ? TBVHI_FIRST_RADIUS : TBVHI_LATER_RADIUS;
    const uint max_height = TBVHI_MAX_DEPTH - TBVHI_LAST_ROUND_LEVELS - (last_round - pass) * TBVHI_ROUND_LEVELS;
    uint count = min((task.group + 1) * TBVHI_CHUNK_SIZE - stagger, listed) - first;
    const tbvhi_cluster gap = tbvhi_store_bounds(tbvhi_no_bounds(), TBVHI_NONE, 0);

    tbvhi_cluster clusters[TBVHI_CLUSTERS_PER_ITEM];
    TBVHI_EACH_OWN_CLUSTER(i)
        clusters[i] = tbvhi_own_place(i) < count ? tbvhi_read_cluster(&task, pass, first + tbvhi_own_place(i)) : gap;
    tbvhi_clear_set(chunk.gaps, TBVHI_CHUNK_SIZE);
    tbvhi_sync_local();

    bool pair_up = false;
    for (uint step = 0;; step++) {
        const uint before = count;
        count = tbvhi_close_gaps(&chunk, clusters, count);
        if (count <= survivors) break;
        pair_up |= (step > 0 && count == before) || step == TBVHI_MOST_STEPS;
        tbvhi_clear_set(chunk.gaps, TBVHI_CHUNK_SIZE);
        for (uint place = tbvhi_lane(); place < count && !pair_up; place += TBVH_GROUP_SIZE)
            tbvhi_make_offers(&chunk, place, count, radius, max_height);
        tbvhi_sync_local();
        TBVHI_EACH_OWN_CLUSTER(i) {
            const uint place = tbvhi_own_place(i);
            if (place >= count) continue;
            const uint partner = pair_up ? min(place ^ 1, count - 1) : tbvhi_partner(&chunk, place);
            clusters[i] = tbvhi_merge(&task, &chunk, place, partner);
        }
    }

    for (uint place = tbvhi_lane(); place < survivors; place += TBVH_GROUP_SIZE) {
        const tbvhi_cluster cluster = place < count ? tbvhi_cluster_at(&chunk, place) : gap;
        if (pass == last_round)
            tbvhi_binary_tree(&task)->left = cluster.lo.w;
        else
            tbvhi_cluster_list(&task, pass + 1)[task.group * survivors + place] = cluster;
    }
}

#endif
