/* ---- Which candidates a query accepts, and which of them wins ---- */
#ifndef TBVHI_TRACE_RULES_H
#define TBVHI_TRACE_RULES_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/keys.h"
#include "../tree/tree.h"

/* What a query asks for beyond the nearest primitive. Code that traces rays takes a NULL pointer for no rules at all,
 * which is faster. */
struct tbvhi_rules {
    tbvh_query query;          /* the mask is never 0 */
    const tbvh_ray *world_ray; /* for the filter */
    size_t index;              /* in the batch, for the filter */
    uint32_t instance;         /* the one that the walk is in, or TBVH_NONE */
    bool edges_once;           /* a ray on a shared edge hits only one of its triangles */
    tbvh_cost *cost;           /* counts the tests, unless NULL */
};

TBVHI_INLINE tbvhi_rules tbvhi_rules_for(const tbvh_query *query, const tbvh_ray *ray, size_t index) {
    tbvhi_rules rules = {{0, 0, TBVH_CULL_NONE, NULL, NULL}, ray, index, TBVH_NONE, false, NULL};
    if (query) rules.query = *query;
    if (!rules.query.mask) rules.query.mask = ~0u;
    return rules;
}

TBVHI_INLINE bool tbvhi_has_rules(const tbvh_query *query) {
    return query && (query->mask || query->cull != TBVH_CULL_NONE || query->filter);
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

TBVHI_INLINE bool tbvhi_passes_filter(const tbvhi_rules *rules, const tbvh_hit *candidate) {
    return !rules->query.filter || rules->query.filter(rules->query.user, rules->world_ray, rules->index, candidate);
}

#endif
