/* ---- Streams: several rays in flight, on AVX2 ----
 *
 * A single ray waits for each node to arrive from memory, and for each mispredicted branch. Here two teams of rays take
 * turns. In its turn each ray of a team makes one visit, and fetches what its partner in the other team needs next. A
 * mask of the team's lanes says which are at a node, which at a leaf and which done, and each mask has its own loop. So
 * no branch depends on what a ray needs next. */
#ifndef TBVHI_TRACE_ISA_AVX2_STREAM_H
#define TBVHI_TRACE_ISA_AVX2_STREAM_H

#include "../../api.h"
#include "../../../format.h"
#include "../../base/platform.h"
#include "../../base/assertions.h"
#include "../../tree/node.h"
#include "../../tree/block.h"
#include "../../tree/kind_instances.h"
#include "../../tree/tree.h"
#include "../../tree/triangle_slots.h"
#include "../walk.h"
#include "../rules.h"
#include "../dispatch.h"
#include "../ray.h"
#include "../ray_walk.h"
#include "simd8.h"
#include "avx2_nodes.h"
#include "avx2_leaves.h"
#include "avx2_ray.h"

#ifdef TBVHI_AVX

#define TBVHI_TEAM_SIZE 12u
TBVHI_STATIC_ASSERT(team_size, TBVHI_TEAM_SIZE % 4 == 0 && TBVHI_TEAM_SIZE < 32);

/* A ray is fetched this many before its start. */
#define TBVHI_RAYS_AHEAD 8u

/* Addresses that are this far apart compete for one set of a first-level cache. */
#define TBVHI_CACHE_WAY 4096u

/* What a ray in a scene keeps while its walk is in the tree of an instance. That walk has the rest of its stack. */
typedef struct tbvhi_detour {
    tbvhi_slabs scene_slabs;
    tbvh_ray local;
} tbvhi_detour;

/* A ray's stack is mostly unused. It is padded to a whole way, so that the rays' other members lie side by side in the
 * cache. */
typedef struct tbvhi_stream_ray {
    TBVHI_ON_A_CACHE_LINE tbvhi_prepared_ray prepared;
    tbvhi_ray_walk walk;
    size_t index;
    tbvh_hit hit;
    tbvhi_rules rules;
    tbvhi_stack stack;
    tbvhi_detour detour;
    char padding[TBVHI_CACHE_WAY - sizeof(tbvhi_stack) - sizeof(tbvhi_detour)];
} tbvhi_stream_ray;

/* The arrays are by lane, and the masks have a bit for each. */
typedef struct tbvhi_team {
    uint32_t links[TBVHI_TEAM_SIZE];
    const char *targets[TBVHI_TEAM_SIZE]; /* the node or the leaf that each link leads to */
    const char *nodes[TBVHI_TEAM_SIZE], *slots[TBVHI_TEAM_SIZE];
    uint64_t slot_sizes[TBVHI_TEAM_SIZE];
    unsigned busy, at_leaf, done, in_instance;
    tbvhi_stream_ray rays[TBVHI_TEAM_SIZE];
} tbvhi_team;

/* The rays of a batch that have not started. */
typedef struct tbvhi_supply {
    const tbvhi_batch *batch;
    size_t next, end;
} tbvhi_supply;

TBVHI_INLINE void tbvhi_open_in_lane(tbvhi_team *team, unsigned lane, const tbvh_bvh *bvh, bool is_scene) {
    team->rays[lane].walk.bvh = bvh;
    team->nodes[lane] = bvh->block.nodes;
    team->slots[lane] = bvh->block.slots;
    team->slot_sizes[lane] = is_scene ? sizeof(tbvhi_instance_slot) : TBVHI_CPU_TRIANGLE_WORDS * sizeof(float);
}

/* Finds the targets and the masks from the links. A ray that is done gets the root as its target. */
TBVHI_AVX2 TBVHI_INLINE void tbvhi_follow_links(tbvhi_team *team) {
    team->at_leaf = team->done = 0;
    TBVHI_UNROLL
    for (unsigned lane = 0; lane < TBVHI_TEAM_SIZE; lane += 4) {
        const __m256i links = _mm256_cvtepi32_epi64(_mm_loadu_si128((const __m128i *)(const void *)&team->links[lane]));
        const __m256i done = _mm256_cmpeq_epi64(links, _mm256_set1_epi64x(-1));
        const __m256i first = _mm256_srli_epi32(_mm256_slli_epi32(links, 1), 1 + TBVHI_LEAF_COUNT_BITS);
        const __m256i leaf = _mm256_add_epi64(
            tbvhi_avx2_load_wide(&team->slots[lane]),
            _mm256_andnot_si256(done, _mm256_mul_epu32(first, tbvhi_avx2_load_wide(&team->slot_sizes[lane]))));
        const __m256i node = _mm256_add_epi64(tbvhi_avx2_load_wide(&team->nodes[lane]),
                                              _mm256_mul_epu32(links, _mm256_set1_epi64x(sizeof(tbvhi_node))));
        const __m256d is_leaf = _mm256_castsi256_pd(links);
        _mm256_storeu_si256(
            (__m256i *)(void *)&team->targets[lane],
            _mm256_castpd_si256(_mm256_blendv_pd(_mm256_castsi256_pd(node), _mm256_castsi256_pd(leaf), is_leaf)));
        team->at_leaf |= (unsigned)_mm256_movemask_pd(is_leaf) << lane;
        team->done |= (unsigned)_mm256_movemask_pd(_mm256_castsi256_pd(done)) << lane;
    }
    team->done &= team->busy;
    team->at_leaf &= team->busy & ~team->done;
}

/* Starts the batch's next ordinary ray in a lane, and traces the others before it one by one. False if none is left. */
TBVHI_AVX2 TBVHI_INLINE bool tbvhi_refill_lane(tbvhi_team *team, unsigned lane, tbvhi_supply *supply, bool is_scene,
                                               bool any_hit) {
    const tbvhi_batch *batch = supply->batch;
    tbvhi_stream_ray *ray = &team->rays[lane];
    while (supply->next < supply->end) {
        const tbvh_ray *given = &batch->rays[ray->index = supply->next++];
        tbvhi_set_miss(&ray->hit, given);
        if (is_scene || batch->query) ray->rules = tbvhi_rules_for(batch->query, given, ray->index);
        const tbvhi_rules *rules = is_scene || batch->query ? &ray->rules : NULL;
        tbvhi_prefetch(
            &batch->rays[supply->next + TBVHI_RAYS_AHEAD < supply->end ? supply->next + TBVHI_RAYS_AHEAD : ray->index]);
        if (tbvhi_avx2_prepare(given, given->tmax, batch->bvh->near_limit, &ray->prepared.slabs,
                               is_scene ? NULL : &ray->prepared.shear)) {
            tbvhi_start_ray_walk(&ray->walk, batch->bvh, given, &ray->hit, rules, &ray->prepared, &ray->stack);
            team->targets[lane] = batch->bvh->block.nodes;
            return true;
        }
        (void)batch->bvh->isa->general[any_hit](batch->bvh, given, &ray->hit, rules);
        tbvhi_store_result(batch, ray->index, &ray->hit, any_hit);
    }
    return false;
}

/* Takes a ray from a leaf of the scene into the tree of its instance. It traces any tree but a plain one at once. */
TBVHI_AVX2 TBVHI_INLINE void tbvhi_begin_detour(tbvhi_team *team, unsigned lane, bool any_hit) {
    tbvhi_stream_ray *ray = &team->rays[lane];
    tbvhi_ray_walk *walk = &ray->walk;
    const tbvhi_instance_slot *instance = (const tbvhi_instance_slot *)(const void *)team->targets[lane];
    bool closer = false;
    if (instance->mask & ray->rules.mask) {
        const tbvh_bvh *blas = tbvhi_blas_of(walk->bvh, instance);
        tbvh_ray *local = &ray->detour.local;
        tbvhi_to_object(instance->inverse, walk->ray, local);
        ray->rules.instance = instance->first_path;
        ray->detour.scene_slabs = ray->prepared.slabs;
        if (tbvhi_is_plain(blas) && walk->bvh->block.header->depth + blas->block.header->depth < TBVH_MAX_DEPTH &&
            tbvhi_avx2_prepare(local, ray->hit.t, blas->near_limit, &ray->prepared.slabs, &ray->prepared.shear)) {
            tbvhi_push(&walk->top, TBVHI_DONE, 0);
            walk->bottom = walk->top;
            walk->ray = local;
            walk->found = false;
            tbvhi_open_in_lane(team, lane, blas, false);
            team->in_instance |= 1u << lane;
            team->links[lane] = 0;
            return;
        }
        closer = blas->trace[any_hit](blas, local, &ray->hit, &ray->rules);
    }
    team->links[lane] = tbvhi_leave_leaf(walk, closer, false, any_hit);
}

TBVHI_INLINE void tbvhi_end_detour(tbvhi_team *team, unsigned lane, const tbvh_bvh *scene, bool any_hit) {
    tbvhi_stream_ray *ray = &team->rays[lane];
    tbvhi_ray_walk *walk = &ray->walk;
    ray->prepared.slabs = ray->detour.scene_slabs;
    walk->ray = ray->rules.world_ray;
    walk->bottom = ray->stack.entries + 1;
    tbvhi_open_in_lane(team, lane, scene, true);
    team->links[lane] = tbvhi_leave_leaf(walk, walk->found, false, any_hit);
}

/* Takes the lowest lane from a mask, and fetches its partner's target. */
TBVHI_INLINE unsigned tbvhi_take_lane(unsigned *lanes, const tbvhi_team *partners) {
    const unsigned lane = tbvhi_lowest_bit(*lanes);
    *lanes &= *lanes - 1;
    tbvhi_prefetch_lines(partners->targets[lane]);
    return lane;
}

/* `order` should have no branches. */
TBVHI_AVX2 TBVHI_INLINE void tbvhi_take_turn(tbvhi_team *team, const tbvhi_team *partners, tbvhi_supply *supply,
                                             bool is_scene, bool any_hit, tbvhi_order_step *order) {
    const unsigned inside = is_scene ? team->in_instance : 0, leaving = team->done & inside;
    for (unsigned lanes = team->done & ~inside; lanes; lanes &= lanes - 1) {
        const unsigned lane = tbvhi_lowest_bit(lanes);
        tbvhi_store_result(supply->batch, team->rays[lane].index, &team->rays[lane].hit, any_hit);
        if (!tbvhi_refill_lane(team, lane, supply, is_scene, any_hit)) team->busy &= ~(1u << lane);
    }
    for (unsigned lanes = team->busy & ~team->at_leaf & ~leaving; lanes;) {
        const unsigned lane = tbvhi_take_lane(&lanes, partners);
        tbvhi_stream_ray *ray = &team->rays[lane];
        TBVHI_FORGET(ray);
        TBVHI_ASSERT(tbvhi_has_room(&ray->stack, ray->walk.top));
        const tbvhi_node *node = (const tbvhi_node *)(const void *)team->targets[lane];
        uint32_t keys[TBVHI_MAX_WIDTH];
        const unsigned mask =
            tbvhi_test_children(&ray->prepared.slabs, node, false, any_hit, tbvhi_avx2_test_node, keys);
        team->links[lane] = order(node->links, keys, mask, &ray->walk.top);
    }
    for (unsigned lanes = is_scene ? team->at_leaf & inside : team->at_leaf; lanes;) {
        const unsigned lane = tbvhi_take_lane(&lanes, partners);
        team->links[lane] =
            tbvhi_trace_leaf(&team->rays[lane].walk, team->links[lane], false, any_hit, tbvhi_avx2_test_leaf);
    }
    if (is_scene) {
        for (unsigned lanes = team->at_leaf & ~inside; lanes;)
            tbvhi_begin_detour(team, tbvhi_take_lane(&lanes, partners), any_hit);
        for (unsigned lanes = leaving; lanes;)
            tbvhi_end_detour(team, tbvhi_take_lane(&lanes, partners), supply->batch->bvh, any_hit);
        team->in_instance &= ~leaving;
    }
    tbvhi_follow_links(team);
}

TBVHI_AVX2 TBVHI_INLINE void tbvhi_stream(const tbvhi_batch *batch, size_t begin, size_t end, bool is_scene,
                                          bool any_hit, tbvhi_order_step *order) {
    tbvhi_supply supply = {batch, begin, end};
    tbvhi_team teams[2];
    for (tbvhi_team *team = teams; team < teams + 2; team++) {
        team->busy = team->at_leaf = team->done = team->in_instance = 0;
        for (unsigned lane = 0; lane < TBVHI_TEAM_SIZE; lane++) {
            tbvhi_open_in_lane(team, lane, batch->bvh, is_scene);
            team->links[lane] = 0;
            team->targets[lane] = batch->bvh->block.nodes;
            if (tbvhi_refill_lane(team, lane, &supply, is_scene, any_hit)) team->busy |= 1u << lane;
        }
    }
    for (unsigned turn = 0; teams[0].busy | teams[1].busy; turn ^= 1) {
        tbvhi_team *team = &teams[turn], *partners = &teams[turn ^ 1];
        TBVHI_FORGET(team);
        TBVHI_FORGET(partners);
        tbvhi_take_turn(team, partners, &supply, is_scene, any_hit, order);
    }
}

/* Defines the tbvhi_stream_functions `name`_closest and `name`_any. */
#define TBVHI_DEFINE_STREAMS(name, target, is_scene, order)                                                            \
    target TBVHI_FLATTEN static void name##_closest(const tbvhi_batch *batch, size_t begin, size_t end) {              \
        tbvhi_stream(batch, begin, end, is_scene, false, order);                                                       \
    }                                                                                                                  \
    target TBVHI_FLATTEN static void name##_any(const tbvhi_batch *batch, size_t begin, size_t end) {                  \
        tbvhi_stream(batch, begin, end, is_scene, true, order);                                                        \
    }

#endif

#endif
