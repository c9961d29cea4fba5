/* ---- All hits: a search for the closest, under a filter that notes each candidate and rejects it ---- */
#ifndef TBVHI_QUERY_ALL_HITS_H
#define TBVHI_QUERY_ALL_HITS_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/sort.h"
#include "../tree/tree.h"
#include "../trace/rules.h"
#include "results.h"

typedef struct tbvhi_hit_collector {
    tbvhi_rules given;
    tbvhi_results *results;
    tbvh_hit last;
} tbvhi_hit_collector;

static bool tbvhi_same_hit(const tbvh_hit *a, const tbvh_hit *b) {
    return a->prim == b->prim && a->instance == b->instance && a->t == b->t;
}

/* A ray that grazes a curve may enter and leave it at the same t, which is one hit. */
static bool tbvhi_collect_hit(void *user, const tbvh_ray *ray, size_t index, const tbvh_hit *candidate) {
    tbvhi_hit_collector *collector = (tbvhi_hit_collector *)user;
    (void)ray;
    (void)index;
    if (tbvhi_same_hit(candidate, &collector->last) || !tbvhi_passes_filter(&collector->given, candidate)) return false;
    collector->last = *candidate;
    tbvhi_add_result(collector->results, candidate, sizeof *candidate);
    return false;
}

static void tbvhi_find_hits(const tbvhi_list_input *input, tbvhi_results *results) {
    const tbvh_ray *ray = (const tbvh_ray *)input->array + input->index;
    tbvh_hit none;
    tbvhi_set_miss(&none, ray);
    tbvhi_hit_collector collector = {tbvhi_rules_for(input->query, ray, input->index), results, none};
    tbvh_query collecting;
    memset(&collecting, 0, sizeof collecting);
    if (input->query) collecting = *input->query;
    collecting.filter = tbvhi_collect_hit;
    collecting.user = &collector;
    tbvhi_rules rules = tbvhi_rules_for(&collecting, ray, input->index);
    rules.edges_once = true;
    (void)input->bvh->trace[0](input->bvh, ray, &none, &rules);
}

/* A ray that starts behind its origin may walk a tree twice: see trace/anchor.h. */
static bool tbvhi_hits_may_repeat(const tbvhi_list_input *input) {
    return tbvhi_has_splits(input->bvh) || ((const tbvh_ray *)input->array)[input->index].tmin < 0.0f;
}

static int tbvhi_nearer_first(const void *a, const void *b) {
    const tbvh_hit *first = (const tbvh_hit *)a, *second = (const tbvh_hit *)b;
    return tbvhi_beats(second, first) - tbvhi_beats(first, second);
}

/* Sorts by t, instance and prim. */
static size_t tbvhi_sort_hits(void *results, size_t count) {
    tbvh_hit *hits = (tbvh_hit *)results;
    size_t kept = 0;
    tbvhi_sort(hits, count, sizeof *hits, tbvhi_nearer_first);
    for (size_t i = 0; i < count; i++)
        if (kept == 0 || !tbvhi_same_hit(&hits[kept - 1], &hits[i])) hits[kept++] = hits[i];
    return kept;
}

static const tbvhi_list_kind tbvhi_hit_lists = {sizeof(tbvh_hit), tbvhi_find_hits, tbvhi_hits_may_repeat,
                                                tbvhi_sort_hits};

TBVH_API tbvh_status tbvh_intersect_all(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hits, size_t capacity,
                                        size_t *count, const tbvh_query *query) {
    if (!tbvhi_query_is_valid(query)) return TBVH_ERROR_ARGUMENT;
    return tbvhi_make_list(&tbvhi_hit_lists, bvh, ray, hits, capacity, count, query);
}

#endif
