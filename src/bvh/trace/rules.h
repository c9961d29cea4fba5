/* ---- Which candidates a query accepts, and which of them wins ---- */
#ifndef TBVHI_TRACE_RULES_H
#define TBVHI_TRACE_RULES_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/keys.h"
#include "../base/time.h"
#include "../tree/tree.h"
#include "../tree/meshes.h"

/* What a query asks for beyond the nearest primitive. Code that traces rays takes a NULL pointer for no rules at all,
 * which is faster. */
struct tbvhi_rules {
    const tbvh_query *query;   /* for its filter and its cull; NULL if no candidate can fail, by any rule */
    const tbvh_ray *world_ray; /* for the filter */
    size_t index;              /* in the batch */
    tbvh_cost *cost;           /* counts the tests, unless NULL */
    uint32_t mask;             /* never 0 */
    uint32_t instance;         /* the path that the walk is on, or TBVH_NONE */
    float time;                /* from 0 to 1 */
    bool edges_once;           /* a ray on a shared edge hits only one of its triangles */
};

TBVHI_INLINE bool tbvhi_can_reject(const tbvh_query *query) {
    return query->mask || query->masks || query->skips || query->cull != TBVH_CULL_NONE || query->filter;
}

TBVHI_INLINE float tbvhi_time_of(const tbvh_query *query, size_t index) {
    return query ? tbvhi_clamp_time(query->times ? query->times[index] : query->time) : 0.0f;
}

TBVHI_INLINE tbvhi_rules tbvhi_rules_for(const tbvh_query *query, const tbvh_ray *ray, size_t index) {
    tbvhi_rules rules = {NULL, ray, index, NULL, ~0u, TBVH_NONE, 0.0f, false};
    if (!query) return rules;
    const uint32_t mask = query->masks ? query->masks[index] : query->mask;
    if (mask) rules.mask = mask;
    if (tbvhi_can_reject(query)) rules.query = query;
    rules.time = tbvhi_time_of(query, index);
    return rules;
}

TBVHI_INLINE bool tbvhi_has_rules(const tbvh_bvh *bvh, const tbvh_query *query) {
    return query && (tbvhi_can_reject(query) || bvh->block.header->key_frames);
}

TBVHI_INLINE bool tbvhi_query_is_valid(const tbvh_query *query) {
    return !query || (unsigned)query->cull <= TBVH_CULL_FRONT;
}

TBVHI_INLINE void tbvhi_set_miss(tbvh_hit *hit, const tbvh_ray *ray) {
    hit->t = ray->tmax;
    hit->u = hit->v = 0.0f;
    hit->prim = hit->instance = TBVH_NONE;
}

TBVHI_INLINE uint64_t tbvhi_tie_rank(uint32_t instance, uint32_t prim) { return tbvhi_long_key(instance, prim); }

/* Ties go to the lower numbers, so that the order of the visits does not show. A miss wins a tie, which is at tmax. */
TBVHI_INLINE bool tbvhi_beats(const tbvh_hit *candidate, const tbvh_hit *best) {
    if (TBVHI_RARELY(candidate->t == best->t))
        return best->prim != TBVH_NONE &&
               tbvhi_tie_rank(candidate->instance, candidate->prim) < tbvhi_tie_rank(best->instance, best->prim);
    return candidate->t < best->t;
}

/* Whether a primitive of the tree that the walk is in has the right mask, and is not the one to skip. */
TBVHI_INLINE bool tbvhi_is_seen(const tbvhi_rules *rules, const tbvh_bvh *bvh, uint32_t prim) {
    if (!rules->query) return true;
    const tbvh_hit *skips = rules->query->skips;
    if (skips && skips[rules->index].prim == prim && skips[rules->index].instance == rules->instance) return false;
    return rules->mask == ~0u || tbvhi_mask_sees(bvh->block.header, prim, rules->mask);
}

TBVHI_INLINE bool tbvhi_passes_filter(const tbvhi_rules *rules, const tbvh_hit *candidate) {
    const tbvh_query *query = rules->query;
    return !query || !query->filter || query->filter(query->user, rules->world_ray, rules->index, candidate);
}

/* All the rules for a ray's hit. `rules->query` is not NULL. */
TBVHI_NOINLINE bool tbvhi_meets_rules(const tbvhi_rules *rules, const tbvh_bvh *bvh, tbvh_hit candidate, bool front) {
    return rules->query->cull != (front ? TBVH_CULL_FRONT : TBVH_CULL_BACK) &&
           tbvhi_is_seen(rules, bvh, candidate.prim) && tbvhi_passes_filter(rules, &candidate);
}

#endif
