/* ---- All hits: a search for the closest, under a filter that notes each candidate and rejects it ---- */
#ifndef TBVHI_QUERY_ALL_HITS_H
#define TBVHI_QUERY_ALL_HITS_H

#include "../api.h"
#include "../../traps.h"
#include "../tree/tree.h"
#include "../trace/rules.h"
#include "results.h"

typedef struct tbvhi_hit_collector {
    tbvhi_rules given;
    tbvhi_results results;
} tbvhi_hit_collector;

static bool tbvhi_collect_hit(void *user, const tbvh_ray *ray, size_t index, const tbvh_hit *candidate) {
    tbvhi_hit_collector *collector = (tbvhi_hit_collector *)user;
    (void)ray;
    (void)index;
    if (tbvhi_passes_filter(&collector->given, candidate)) tbvhi_results_add(&collector->results, candidate);
    return false;
}

TBVH_API tbvh_status tbvh_intersect_all(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hits, size_t capacity,
                                        size_t *count, const tbvh_query *query) {
    if (!bvh || !ray || !count || (capacity > 0 && !hits) || !tbvhi_query_is_valid(query)) return TBVH_ERROR_ARGUMENT;
    tbvhi_traps traps;
    tbvhi_mask_traps(&traps);
    tbvhi_hit_collector collector;
    tbvh_query collecting;
    memset(&collecting, 0, sizeof collecting);
    if (query) collecting = *query;
    collecting.filter = tbvhi_collect_hit;
    collecting.user = &collector;
    collector.given = tbvhi_rules_for(query, ray, 0);
    tbvhi_rules rules = tbvhi_rules_for(&collecting, ray, 0);
    rules.edges_once = true;
    tbvh_hit none;
    tbvhi_set_miss(&none, ray);
    tbvhi_results_open(&collector.results, bvh);
    (void)bvh->trace[0](bvh, ray, &none, &rules);
    const tbvh_status status = tbvhi_results_finish(&collector.results, count);
    for (size_t i = 0; i < *count && i < capacity; i++) hits[i] = collector.results.hits[i];
    tbvhi_results_close(&collector.results);
    tbvhi_restore_traps(&traps);
    return status;
}

#endif
