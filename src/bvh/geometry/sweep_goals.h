/* ---- The walks that one sweep takes, each with its goal ---- */
#ifndef TBVHI_GEOMETRY_SWEEP_GOALS_H
#define TBVHI_GEOMETRY_SWEEP_GOALS_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "sweep_gap.h"
#include "sweep_contact.h"
#include "sweep_support.h"
#include "sweep_search.h"
#include "sweep_view.h"
#include "sweep_walk.h"

/* The first leg is a sum of the body's radius and size, with these factors. The later ones grow fast. */
#define TBVHI_LEG_GROWTH 64.0
#define TBVHI_LEG_IN_RADII 2048.0
#define TBVHI_LEG_IN_SIZES 0.125

/* The margin of the tests in floats grows with the length of a walk. So a long way is walked in legs, lest a far wall
 * blur what is near. */
static void tbvhi_seek(tbvhi_sweep_search *search, const tbvh_bvh *bvh, tbvhi_sweep_goal goal, double most_travel) {
    const double first_leg =
        TBVHI_LEG_IN_RADII * search->body.radius + TBVHI_LEG_IN_SIZES * search->body.size + TBVHI_SMALLEST_LENGTH;
    search->goal = goal;
    search->most_travel = most_travel;
    search->to = search->normal[0] = search->normal[1] = search->normal[2] = 0;
    search->height = -1;
    do {
        search->from = search->to;
        search->to += TBVHI_LEG_GROWTH * search->from + first_leg;
        tbvhi_sweep_tree(search, bvh, NULL);
    } while (search->to < search->most_travel);
}

TBVHI_INLINE void tbvhi_forget_contact(tbvhi_sweep_search *search) {
    search->first.prim = search->guarded.prim = TBVH_NONE;
    search->least_depth = search->past_guard = 0;
}

TBVHI_INLINE bool tbvhi_is_same_touch(const tbvhi_touch *a, const tbvhi_touch *b) {
    return a->prim == b->prim && a->instance == b->instance;
}

/* Adds a support that may explain the contact away, as a wall does that the body is sunk in besides a floor. An inner
 * edge is met by a body that is sunk in its triangle's plane, but not much deeper than in the deepest overlap, and
 * that does not move into that plane. */
static bool tbvhi_add_support(tbvhi_sweep_search *search, const tbvh_bvh *bvh) {
    tbvhi_gap plane;
    plane.travel = 0;
    (void)tbvhi_gap_to_plane(&search->obstacles[search->kept], &plane);
    const double radius = tbvhi_radius_after(&search->body, 0), stray = TBVHI_SUPPORT_SLOPE * radius;
    if (search->support_count == TBVHI_MOST_SUPPORTS || plane.approach >= TBVHI_SUPPORT_SLOPE ||
        plane.distance >= radius || plane.distance <= search->supports[0].gap.distance - stray)
        return false;

    /* A triangle that the body has yet to reach lies in its support's plane. */
    if (!search->first.is_overlap)
        search->least_depth =
            tbvhi_maxd(radius - tbvhi_maxd(plane.distance, 0) - stray - TBVHI_GRAZE * search->body.grain, 0);
    tbvhi_touch *found = &search->supports[search->support_count];
    found->prim = TBVH_NONE;
    search->leaving_depth = 0;
    tbvhi_seek(search, bvh, TBVHI_SEEK_SUPPORT, 0);
    if (found->prim == TBVH_NONE || tbvhi_is_same_touch(found, &search->first)) return false;
    search->support_count++;
    return true;
}

/* Walks again while a support may explain the contact away. */
TBVHI_NOINLINE void tbvhi_pass_inner_edges(tbvhi_sweep_search *search, const tbvh_bvh *bvh, double length) {
    const double leaving_depth = search->leaving_depth;
    const tbvhi_touch *support = NULL;
    if (!search->is_stale && !tbvhi_support_of(search, &search->obstacles[search->kept], &search->first) &&
        !tbvhi_add_support(search, bvh))
        return;
    do {
        tbvhi_forget_contact(search);
        search->leaving_depth = leaving_depth;
        tbvhi_seek(search, bvh, TBVHI_SEEK_CONTACT, length);
        if (search->first.prim == TBVH_NONE) return;
        support = tbvhi_support_of(search, &search->obstacles[search->kept], &search->first);
    } while (!support && tbvhi_add_support(search, bvh));
    /* If the body sinks into a support's surface, the support has the better normal. */
    if (support && support->gap.approach >= TBVHI_LEAST_APPROACH && !tbvhi_is_same_touch(support, &search->first))
        search->first = *support;
}

TBVHI_INLINE void tbvhi_search_sweep(tbvhi_sweep_search *search, const tbvh_bvh *bvh, double length) {
    search->supports[0].prim = TBVH_NONE;
    search->support_count = search->kept = 0;
    search->leaving_depth = 0;
    search->has_let_pass = search->is_stale = false;
    tbvhi_forget_contact(search);
    tbvhi_seek(search, bvh, search->speed > 0 ? TBVHI_SEEK_CONTACT : TBVHI_SEEK_DEEPEST, length);
    const bool may_be_snagged = search->support_count && search->first.prim != TBVH_NONE &&
                                !tbvhi_is_same_touch(&search->first, &search->supports[0]);
    if (may_be_snagged || search->is_stale) tbvhi_pass_inner_edges(search, bvh, length);
    if (TBVHI_RARELY(search->guarded.prim != TBVH_NONE)) {
        const double travel = search->first.prim == TBVH_NONE ? length : search->first.gap.travel;
        if (travel > 0 && travel < search->past_guard) search->first = search->guarded;
    }
}

#endif
