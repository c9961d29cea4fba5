/* ---- A search for the closest point: how it sees each tree, and what it keeps ---- */
#ifndef TBVHI_CORE_SEARCH_CL
#define TBVHI_CORE_SEARCH_CL

#include "../../format.h"
#include "../constants.cl"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "vectors.cl"
#include "wide.cl"
#include "rules.cl"
#include "instances.cl"
#include "gauge.cl"
#include "boxes.cl"
#include "candidates.cl"

/* What one query keeps from tree to tree. */
typedef struct tbvhi_search {
    tbvhi_quads bvh;
    float radius;
    float excess; /* beyond which nothing can win */
    tbvhi_candidate best;
    float3 center, local_center; /* in the world, and in the space of the instance that the walk is in */
    uint instance;               /* that instance's slot, or 0 */
    float4 rows[3];              /* from that space to the world */
    tbvhi_quads header;          /* of the tree that the walk is in */
} tbvhi_search;

TBVHI_INLINE tbvhi_search tbvhi_begin_search(tbvhi_quads bvh, float3 center, float radius) {
    const float3 away = tbvhi_clamp_to_box(bvh + TBVHI_HEADER_BOUNDS_QUAD, center) - center;
    const float reach = radius * (1.0f + 2.0f * TBVHI_LENGTH_ERROR);
    const tbvh_hit miss = {radius, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE};
    tbvhi_search search;
    search.bvh = bvh;
    search.radius = radius;
    search.excess = reach * reach - tbvhi_dot(away, away);
    search.best = tbvhi_make_candidate(miss, 0.0f, center, 0, 0);
    search.center = center;
    return search;
}

TBVHI_INLINE void tbvhi_view_root(tbvhi_search *search) {
    search->instance = 0;
    search->local_center = search->center;
    tbvhi_set_identity(search->rows);
}

/* Goes on from the space of a scene into that of the instance in one of its slots. */
TBVHI_INLINE void tbvhi_view_instance(tbvhi_search *search, tbvhi_quads scene, tbvhi_quads instance, float time) {
    float4 rows[3];
    float4 inverse[3];
    (void)tbvhi_load_matrices(scene, instance, time, rows, inverse);
    if (TBVHI_LEVELS > 1) tbvhi_compose(search->rows, rows);
    search->local_center = tbvhi_to_object(inverse, search->local_center, true);
    search->rows[0] = rows[0];
    search->rows[1] = rows[1];
    search->rows[2] = rows[2];
}

/* Prepares for a tree. That of an instance is in the search's space, or else one step further in, through the slot
 * `instance` of `scene`. Without that step, `instance` is null. False if nothing in the tree can win. */
TBVHI_INLINE bool tbvhi_prepare_point(tbvhi_search *search, bool in_instance, tbvhi_quads scene, tbvhi_quads instance,
                                      float time, tbvhi_quads header, tbvhi_box_test *box_test) {
    float key = search->excess;
    search->header = header;
    if (instance != 0) search->instance = (uint)(instance - search->bvh);
    tbvhi_gauge_root(&box_test->gauge, search->bvh, search->center);
    if (in_instance) {
        if (instance != 0) tbvhi_view_instance(search, scene, instance, time);
        key += tbvhi_gauge_instance(&box_test->gauge, search->rows, header, search->local_center);
    }
    box_test->limit = tbvhi_limit_of(key);
    return !(key < -TBVHI_LEAST_LIMIT) && tbvhi_is_finite(search->center) && search->radius >= 0.0f;
}

/* Gives a candidate its place in the world, if it must hold that. `place` and `blur` are in its tree's space. */
TBVHI_INLINE void tbvhi_hold_place(const tbvhi_search *search, const tbvhi_gauge *gauge, tbvhi_wide place, float3 blur,
                                   tbvhi_candidate *candidate) {
#if TBVHI_HOLDS_PLACE
    candidate->place = place;
    candidate->blur = tbvhi_world_size(gauge, blur);
    if (!TBVH_INSTANCES || search->instance == 0) return;
    candidate->place = tbvhi_wide_transform(search->rows, place);
    candidate->in_world = tbvhi_transform(search->rows, candidate->position, 1.0f);
#else
    (void)search, (void)gauge, (void)place, (void)blur, (void)candidate;
#endif
}

TBVHI_INLINE float3 tbvhi_world_position(const tbvhi_search *search, const tbvhi_candidate *candidate) {
#if TBVHI_HOLDS_PLACE
    (void)search;
    return candidate->in_world;
#else
    if (!TBVH_INSTANCES || candidate->instance == 0) return candidate->position;
    float4 rows[3];
    tbvhi_load_rows(search->bvh + candidate->instance + TBVHI_INSTANCE_TRANSFORM_QUAD, rows);
    return tbvhi_transform(rows, candidate->position, 1.0f);
#endif
}

/* Takes the candidate and narrows the search, if it is the nearest so far and the filter agrees. `rise` is what
 * tbvhi_rise_to gives for it. */
TBVHI_INLINE bool tbvhi_offer_point(tbvhi_search *search, tbvhi_box_test *box_test, const tbvhi_candidate *candidate,
                                    float rise, const tbvh_query *query) {
    const bool is_skipped = tbvhi_is_skipped(query, candidate->hit.prim, candidate->hit.instance);
    if (!tbvhi_both(candidate->hit.t <= search->radius, !is_skipped)) return false;
    if (!tbvhi_is_nearer(search->bvh, search->center, candidate, &search->best)) return false;
    const tbvh_ray ray =
        tbvh_make_ray(search->center, tbvhi_world_position(search, candidate) - search->center, 0.0f, FLT_MAX);
    tbvh_hit shown = candidate->hit;
    shown.t = 1.0f;
    if (!tbvhi_accepts(search->header, query, &ray, &shown)) return false;
    search->best = *candidate;
    search->excess = rise + box_test->gauge.excess;
    box_test->limit = tbvhi_limit_of(rise + box_test->gauge.lift);
    return true;
}

#endif
