/* ---- The first contact of a swept sphere or capsule: the order of the walks, and the public calls ----
 *
 * A walk rules most triangles out in floats (sweep_view.h, sweep_cull.h), and offers the rest to the search, which
 * judges each in doubles (sweep_gap.h, sweep_contact.h). One walk is enough unless the body starts in overlap. */
#ifndef TBVHI_GEOMETRY_SWEEP_H
#define TBVHI_GEOMETRY_SWEEP_H

#include "../api.h"
#include "../api/sweeps.h"
#include "../../format.h"
#include "../../traps.h"
#include "../base/platform.h"
#include "../base/atomic.h"
#include "../base/scalar.h"
#include "../base/vector3.h"
#include "../tree/tree.h"
#include "../trace/rules.h"
#include "../query/batch.h"
#include "sweep_gap.h"
#include "sweep_contact.h"
#include "sweep_search.h"
#include "sweep_view.h"
#include "sweep_walk.h"

/* A body that does not move into the stopper's plane may have met an inner edge, if it starts sunk in that plane. It
 * cannot be much deeper in a surface than in its deepest overlap. */
static bool tbvhi_may_be_snagged(const tbvhi_sweep_search *search) {
    tbvhi_gap plane;
    plane.travel = 0;
    (void)tbvhi_gap_to_plane(search->stopper, &plane);
    const double radius = tbvhi_radius_at_start(&search->body, search->stopper);
    return plane.approach < TBVHI_SUPPORT_SLOPE && plane.distance < radius &&
           plane.distance > search->supports[0].gap.distance - TBVHI_SUPPORT_SLOPE * radius;
}

/* Looks for a further support that explains the contact away, as a wall does that the body is sunk in besides a floor.
 * It is left in `deepest`. */
static bool tbvhi_find_support(tbvhi_sweep_search *search, const tbvh_bvh *bvh) {
    const tbvhi_touch *first = &search->first, *found = &search->deepest;
    if (search->support_count == TBVHI_MOST_SUPPORTS || !tbvhi_may_be_snagged(search)) return false;
    search->deepest.prim = TBVH_NONE;
    search->goal = TBVHI_SEEK_SUPPORT;
    search->limit = tbvhi_mind(search->limit, 0);
    tbvhi_sweep_tree(search, bvh, NULL);
    return found->prim != TBVH_NONE && (found->prim != first->prim || found->instance != first->instance);
}

/* Goes on from the deepest overlap. Unless that stops the body, it is the first support. */
TBVHI_NOINLINE void tbvhi_sweep_while_sunk(tbvhi_sweep_search *search, const tbvh_bvh *bvh, double length) {
    tbvhi_touch deepest = search->deepest;
    search->first.prim = search->guarded.prim = TBVH_NONE;
    tbvhi_swap_obstacles(search);
    tbvhi_note_contact(search, &deepest);
    if (search->first.prim != TBVH_NONE || search->speed == 0) return;
    const tbvhi_touch *support = NULL;
    do {
        search->supports[search->support_count++] = search->deepest;
        search->first.prim = search->guarded.prim = TBVH_NONE;
        search->goal = TBVHI_SEEK_CONTACT_WHILE_SUNK;
        search->limit = length;
        tbvhi_sweep_tree(search, bvh, NULL);
        if (search->first.prim == TBVH_NONE) break;
        support = tbvhi_support_of(search, search->stopper);
    } while (!support && tbvhi_find_support(search, bvh));
    /* If the body sinks into a support's surface, the support has the better normal. */
    if (support && support->gap.approach >= TBVHI_LEAST_APPROACH) search->first = *support;
    search->deepest = search->supports[0];
}

TBVHI_INLINE void tbvhi_search_sweep(tbvhi_sweep_search *search, const tbvh_bvh *bvh, double length) {
    search->first.prim = search->deepest.prim = search->guarded.prim = TBVH_NONE;
    search->stopper = &search->obstacles[0];
    search->offered = &search->obstacles[1];
    search->support_count = 0;
    search->goal = TBVHI_SEEK_CONTACT;
    search->limit = length;
    tbvhi_sweep_tree(search, bvh, NULL);
    if (search->goal == TBVHI_SEEK_DEEPEST) tbvhi_sweep_while_sunk(search, bvh, length);
    if (TBVHI_RARELY(search->guarded.prim != TBVH_NONE)) {
        const double travel = search->first.prim == TBVH_NONE ? length : search->first.gap.travel;
        if (travel > 0 && travel < -search->guarded.gap.travel) search->first = search->guarded;
    }
}

TBVHI_INLINE bool tbvhi_sweep_is_usable(const tbvh_sweep *sweep) {
    uint32_t largest = tbvhi_magnitude_bits(sweep->radius);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++)
        largest =
            tbvhi_maxu(tbvhi_maxu(largest, tbvhi_magnitude_bits(sweep->origin[axis])),
                       tbvhi_maxu(tbvhi_magnitude_bits(sweep->dir[axis]), tbvhi_magnitude_bits(sweep->axis[axis])));
    return largest < TBVHI_INFINITY_BITS && !tbvhi_is_nan(sweep->tmax) && sweep->radius >= 0.0f && sweep->tmax >= 0.0f;
}

/* Fills in the body and the speed, and returns how far the body travels while it can touch the tree. */
static double tbvhi_start_sweep(tbvhi_sweep_search *search, const tbvh_bvh *bvh, const tbvh_sweep *sweep) {
    tbvhi_body *body = &search->body;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        body->origin[axis] = sweep->origin[axis];
        body->axis[axis] = sweep->axis[axis];
        body->dir[axis] = sweep->dir[axis];
    }
    search->speed = sqrt(tbvhi_dot(body->dir, body->dir));
    if (search->speed > 0) tbvhi_scale(body->dir, 1 / search->speed, body->dir);
    body->radius = sweep->radius;
    const double height = sqrt(tbvhi_dot(body->axis, body->axis));
    body->is_capsule = height > 0;
    body->size = sqrt(tbvhi_dot(body->origin, body->origin)) + height + body->radius;
    body->grain = TBVHI_ROUNDING * body->size;
    const double tmax = tbvhi_is_finite(sweep->tmax) ? sweep->tmax : FLT_MAX;
    const double past_the_tree = 2 * (body->size + tbvhi_reach_of_box(&bvh->block.header->bounds));
    return tbvhi_mind(tbvhi_mind(tmax * search->speed, past_the_tree), FLT_MAX);
}

static tbvh_status tbvhi_first_contact(const tbvh_bvh *bvh, const tbvh_sweep *sweep, tbvh_contact *contact,
                                       const tbvh_query *query, size_t index) {
    const tbvh_contact miss = {sweep->tmax, {0, 0, 0}, {0, 0, 0}, 0, 0, 0, TBVH_NONE, TBVH_NONE};
    const tbvh_ray ray = {{sweep->origin[0], sweep->origin[1], sweep->origin[2]},
                          0.0f,
                          {sweep->dir[0], sweep->dir[1], sweep->dir[2]},
                          sweep->tmax};
    tbvhi_sweep_search search;
    search.rules = tbvhi_rules_for(query, &ray, index);
    *contact = miss;
    if (!tbvhi_sees_only_triangles(bvh, search.rules.mask)) return TBVH_ERROR_UNSUPPORTED;
    if (!tbvhi_sweep_is_usable(sweep)) return TBVH_ERROR_VALUE;
    tbvhi_search_sweep(&search, bvh, tbvhi_start_sweep(&search, bvh, sweep));

    const bool is_stopped = search.first.prim != TBVH_NONE;
    const tbvhi_touch *touch = is_stopped ? &search.first : &search.deepest;
    if (touch->prim == TBVH_NONE) return TBVH_OK;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        contact->position[axis] = tbvhi_saturate(search.body.origin[axis] + touch->foot[axis]);
        contact->normal[axis] = (float)touch->gap.normal[axis];
    }
    contact->depth = tbvhi_saturate(touch->depth);
    contact->u = (float)touch->gap.u;
    contact->v = (float)touch->gap.v;
    if (!is_stopped) return TBVH_OK;
    contact->t = tbvhi_t_of(&search, touch->gap.travel);
    contact->prim = touch->prim;
    contact->instance = touch->instance;
    return TBVH_OK;
}

TBVH_API tbvh_status tbvh_first_contact(const tbvh_bvh *bvh, const tbvh_sweep *sweep, tbvh_contact *contact,
                                        const tbvh_query *query) {
    if (!bvh || !sweep || !contact || !tbvhi_query_is_valid(query)) return TBVH_ERROR_ARGUMENT;
    tbvh_status status;
    TBVHI_WITHOUT_TRAPS(status = tbvhi_first_contact(bvh, sweep, contact, query, 0));
    return status;
}

typedef struct tbvhi_sweep_batch {
    const tbvh_bvh *bvh;
    const tbvh_sweep *sweeps;
    tbvh_contact *contacts;
    const tbvh_query *query;
    tbvhi_atomic *refused, *unusable; /* whether any sweep was */
} tbvhi_sweep_batch;

static void tbvhi_sweep_chunk(const void *context, size_t begin, size_t end) {
    const tbvhi_sweep_batch *batch = (const tbvhi_sweep_batch *)context;
    for (size_t i = begin; i < end; i++) {
        const tbvh_status status =
            tbvhi_first_contact(batch->bvh, &batch->sweeps[i], &batch->contacts[i], batch->query, i);
        if (status != TBVH_OK) tbvhi_atomic_set(status == TBVH_ERROR_VALUE ? batch->unusable : batch->refused, 1);
    }
}

TBVH_API tbvh_status tbvh_first_contact_batch(const tbvh_bvh *bvh, const tbvh_sweep *sweeps, size_t count,
                                              tbvh_contact *contacts, const tbvh_query *query) {
    tbvhi_atomic refused = {0}, unusable = {0};
    const tbvhi_sweep_batch batch = {bvh, sweeps, contacts, query, &refused, &unusable};
    const tbvhi_batch_job job = {tbvhi_sweep_chunk, &batch, count};
    const tbvh_status status = tbvhi_run_batch(bvh, sweeps, contacts, query, job);
    if (tbvhi_atomic_get(&refused)) return TBVH_ERROR_UNSUPPORTED;
    return tbvhi_atomic_get(&unusable) ? TBVH_ERROR_VALUE : status;
}

#endif
