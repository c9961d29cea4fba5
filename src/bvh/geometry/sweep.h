/* ---- The first contact of a swept sphere or capsule: the terms, and the public calls ----
 *
 * A walk rules most triangles out in floats (sweep_view.h, sweep_cull.h), and offers the rest to the search, which
 * judges each in doubles (sweep_gap.h, sweep_contact.h).
 *
 *     core      the point or the segment that the radius is measured from
 *     travel    how far the body has moved
 *     leg       a stretch of the travel that is walked at once
 *     gap       the shortest step from a triangle to the core; its foot is the end on the triangle
 *     touch     where a gap first closes to the radius: an overlap if it starts closer, a contact if it stops the body
 *     grain     the most that rounding to floats moves the body
 *     bump      the same for a triangle
 *     noise     the most that the doubles round
 *     graze     how far the body may dip into a triangle and pass, which is a few grains and a bump
 *     guard     how near the core may come to a triangle in any case, which is over a grain
 *     sunk      in an overlap that is deeper than a grain
 *     support   an overlap of a sunk body that stands for a whole surface, such as a floor
 *
 * A sweep takes one walk, unless the body is sunk and its contact may be an inner edge. Each has a goal
 * (sweep_goals.h):
 *
 *     CONTACT   the first contact, given the supports; and on the way, the deepest overlap
 *     DEEPEST   only the deepest overlap, for a body that does not move
 *     SUPPORT   the deepest overlap whose surface holds the contact's triangle, and is no support's surface */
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
#include "sweep_support.h"
#include "sweep_search.h"
#include "sweep_goals.h"

/* No point of the box is farther from 0 than this. */
TBVHI_INLINE double tbvhi_reach_of_box(const tbvh_box *box) {
    double reach = 0;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) reach += tbvhi_maxf(fabsf(box->lo[axis]), fabsf(box->hi[axis]));
    return box->lo[0] > box->hi[0] ? 0 : reach;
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
    body->length = sqrt(tbvhi_dot(body->axis, body->axis));
    body->is_capsule = body->length > 0;
    body->size = sqrt(tbvhi_dot(body->origin, body->origin)) + body->length + body->radius;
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
    const tbvhi_touch *touch = is_stopped ? &search.first : &search.supports[0];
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
    const tbvhi_batch_job job = {tbvhi_sweep_chunk, &batch, count, TBVHI_SLOW_INPUTS_PER_THREAD};
    const tbvh_status status = tbvhi_run_batch(bvh, sweeps, contacts, query, job);
    if (tbvhi_atomic_get(&refused)) return TBVH_ERROR_UNSUPPORTED;
    return tbvhi_atomic_get(&unusable) ? TBVH_ERROR_VALUE : status;
}

#endif
