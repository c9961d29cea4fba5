/* ---- The search for a sweep's first contact, among the triangles that a walk offers ----
 *
 * sweep.h explains the terms and the goals. A body that starts sunk in a floor would be stopped by each of the floor's
 * triangles that it has yet to reach. So the triangles of a support's surface stop it only if it would sink deeper. */
#ifndef TBVHI_GEOMETRY_SWEEP_SEARCH_H
#define TBVHI_GEOMETRY_SWEEP_SEARCH_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/vector3.h"
#include "../tree/tree.h"
#include "../trace/rules.h"
#include "sweep_gap.h"
#include "sweep_contact.h"
#include "sweep_support.h"

#define TBVHI_MOST_SUPPORTS 4u

typedef enum { TBVHI_SEEK_CONTACT, TBVHI_SEEK_DEEPEST, TBVHI_SEEK_SUPPORT } tbvhi_sweep_goal;

typedef struct tbvhi_sweep_search {
    tbvhi_body body;
    double speed; /* the length of the caller's `dir` */
    tbvhi_rules rules;
    tbvhi_sweep_goal goal;
    double most_travel, least_depth; /* of a touch that can still win; one of them is 0 */
    double normal[3], height;        /* a plane behind which no triangle can win */
    double leaving_depth;            /* a triangle that the body is leaving matters only if it starts this deep */
    double from, to;                 /* the leg of the travel that is being walked */
    tbvhi_touch first;               /* the contact so far */
    tbvhi_touch guarded;             /* of the guards that the core starts in, the one that it leaves last */
    double past_guard;               /* the travel at which it does */
    /* The contact's triangle is obstacles[kept]. The other place is for the next on offer, which spares a copy. */
    tbvhi_obstacle obstacles[2];
    unsigned kept;
    /* The first place holds the deepest overlap so far, which counts as a support if the body is sunk. A walk is stale
     * if that changes after it has let a triangle pass. */
    unsigned support_count;
    bool has_let_pass, is_stale;
    tbvhi_touch supports[TBVHI_MOST_SUPPORTS];
} tbvhi_sweep_search;

/* Rounds down, so that the body does not move beyond its contact. */
TBVHI_INLINE float tbvhi_t_of(const tbvhi_sweep_search *search, double travel) {
    if (travel <= 0) return 0.0f;
    const double t = travel / search->speed;
    const float rounded = tbvhi_rounded(tbvhi_saturate(t));
    return tbvhi_float(tbvhi_bits(rounded) - (rounded > t * (1 + TBVHI_GAP_NOISE)));
}

/* Of the supports whose surface the triangle is part of, the deepest. NULL if there is none. */
static const tbvhi_touch *tbvhi_support_of(const tbvhi_sweep_search *search, const tbvhi_obstacle *obstacle,
                                           const tbvhi_touch *touch) {
    const tbvhi_touch *deepest = NULL;
    for (const tbvhi_touch *support = search->supports; support < search->supports + search->support_count; support++)
        if ((!deepest || support->depth > deepest->depth) &&
            tbvhi_shares_surface(&search->body, obstacle, touch->is_overlap, support))
            deepest = support;
    return deepest;
}

/* The earlier touch wins, then the deeper, and then the one with the lower numbers. */
TBVHI_INLINE bool tbvhi_touch_beats(const tbvhi_touch *touch, const tbvhi_touch *best) {
    if (best->prim == TBVH_NONE) return true;
    if (touch->gap.travel != best->gap.travel) return touch->gap.travel < best->gap.travel;
    if (touch->depth != best->depth) return touch->depth > best->depth;
    return tbvhi_tie_rank(touch->instance, touch->prim) < tbvhi_tie_rank(best->instance, best->prim);
}

/* Puts the touch in place of `best`, if the filter agrees. */
static bool tbvhi_take_touch(const tbvhi_sweep_search *search, const tbvhi_obstacle *obstacle, const tbvhi_touch *touch,
                             tbvhi_touch *best) {
    const tbvhi_gap *gap = &touch->gap;
    if (search->rules.query) {
        const tbvh_hit shown = {tbvhi_t_of(search, gap->travel), (float)gap->u, (float)gap->v, touch->prim,
                                touch->instance};
        if (!tbvhi_passes_filter(&search->rules, &shown)) return false;
    }
    *best = *touch;
    tbvhi_foot_of_gap(obstacle, gap, best->foot);
    return true;
}

/* A triangle behind the best touch's tangent plane can at most tie with it, as those around its edge or vertex do. */
static void tbvhi_narrow_search(tbvhi_sweep_search *search, const tbvhi_gap *best) {
    const tbvhi_body *body = &search->body;
    const double radius = tbvhi_radius_after(body, best->travel);
    search->most_travel = best->travel;
    if (best->travel == 0)
        search->least_depth = tbvhi_maxd(search->least_depth, radius - tbvhi_maxd(best->distance, 0));
    if (best->distance <= 0) return;
    const double core = tbvhi_dot(body->origin, best->normal) + tbvhi_mind(tbvhi_dot(body->axis, best->normal), 0) -
                        best->travel * tbvhi_maxd(best->approach, 0);
    tbvhi_copy3(best->normal, search->normal);
    /* Only a contact at the guard is much nearer than the radius after some travel. */
    const double least = best->travel > 0 ? radius - TBVHI_NEAR_ENOUGH * tbvhi_grain_after(body, best->travel) : 0;
    search->height = core - tbvhi_maxd(best->distance, least) + TBVHI_GAP_NOISE * (body->size + best->travel);
}

TBVHI_INLINE bool tbvhi_may_win(const tbvhi_sweep_search *search, double vertices[3][3]) {
    return tbvhi_maxd(tbvhi_maxd(tbvhi_dot(vertices[0], search->normal), tbvhi_dot(vertices[1], search->normal)),
                      tbvhi_dot(vertices[2], search->normal)) > search->height;
}

/* A core that starts within the guard must get clear of it or stay put, or rounding could carry it through by many
 * short steps. */
static void tbvhi_note_guard(tbvhi_sweep_search *search, const tbvhi_obstacle *obstacle, const tbvhi_touch *touch) {
    const double within = TBVHI_GUARD * tbvhi_grain(&search->body, obstacle, 0) - touch->gap.distance;
    if (within <= 0 || touch->gap.distance <= 0) return;
    const double past = within / -(touch->gap.approach + TBVHI_GUARD * TBVHI_GRAIN_GROWTH);
    const bool wins =
        past == search->past_guard ? tbvhi_touch_beats(touch, &search->guarded) : past > search->past_guard;
    if (wins && tbvhi_take_touch(search, obstacle, touch, &search->guarded)) search->past_guard = past;
}

TBVHI_NOINLINE void tbvhi_note_contact(tbvhi_sweep_search *search, const tbvhi_obstacle *obstacle, tbvhi_touch *touch) {
    if (tbvhi_is_leaving(&touch->gap)) {
        tbvhi_note_guard(search, obstacle, touch);
        return;
    }
    const tbvhi_touch *support = tbvhi_support_of(search, obstacle, touch);
    const double allowed = support ? support->gap.distance : tbvhi_radius_at_start(&search->body, obstacle);
    if (support && allowed < touch->gap.distance) search->has_let_pass = true;
    if (support && tbvhi_is_pulling_out(obstacle, support)) return;
    if (!tbvhi_is_stopped(&search->body, obstacle, allowed, search->most_travel, &touch->gap)) return;
    if (touch->gap.travel > 0) touch->depth = 0;
    if (!tbvhi_touch_beats(touch, &search->first) || !tbvhi_take_touch(search, obstacle, touch, &search->first)) return;
    search->kept ^= 1;
    tbvhi_narrow_search(search, &touch->gap);
}

/* Shallower triangles that the body is leaving then matter no more, unless the core may be within their guards. */
static void tbvhi_note_depth(tbvhi_sweep_search *search, const tbvhi_obstacle *obstacle, const tbvhi_touch *touch) {
    tbvhi_touch *deepest = &search->supports[0];
    if (!tbvhi_touch_beats(touch, deepest) || !tbvhi_take_touch(search, obstacle, touch, deepest)) return;
    if (search->support_count == 0 && touch->depth >= search->body.grain) search->support_count = 1;
    search->is_stale = search->has_let_pass;
    search->leaving_depth =
        tbvhi_mind(touch->depth, tbvhi_radius_after(&search->body, 0) - 2 * TBVHI_GUARD * search->body.grain);
    if (search->goal == TBVHI_SEEK_DEEPEST) tbvhi_narrow_search(search, &touch->gap);
}

/* The best candidate is kept in the first free place among the supports. */
TBVHI_NOINLINE void tbvhi_note_support(tbvhi_sweep_search *search, const tbvhi_obstacle *obstacle, tbvhi_touch *touch) {
    tbvhi_touch *best = &search->supports[search->support_count];
    tbvhi_foot_of_gap(obstacle, &touch->gap, touch->foot);
    if (tbvhi_touch_beats(touch, best) &&
        tbvhi_shares_surface(&search->body, &search->obstacles[search->kept], search->first.is_overlap, touch) &&
        !tbvhi_support_of(search, obstacle, touch) && tbvhi_take_touch(search, obstacle, touch, best))
        tbvhi_narrow_search(search, &touch->gap);
}

/* `shift` is as for tbvhi_set_obstacle. */
TBVHI_INLINE void tbvhi_offer_obstacle(tbvhi_sweep_search *search, double vertices[3][3], double shift, uint32_t prim) {
    if (search->support_count && tbvhi_is_left_behind(&search->body, vertices, &search->supports[0])) {
        search->has_let_pass = true;
        return;
    }
    tbvhi_obstacle *obstacle = &search->obstacles[search->kept ^ 1];
    tbvhi_set_obstacle(obstacle, &search->body, vertices, shift);
    const bool seeks_support = search->goal == TBVHI_SEEK_SUPPORT; /* which must lie along the contact's triangle */
    if (seeks_support &&
        fabs(tbvhi_dot(obstacle->normal, search->obstacles[search->kept].normal)) < TBVHI_LEAST_ALIGNMENT)
        return;
    tbvhi_touch touch;
    if (!tbvhi_find_touch(&search->body, obstacle, search->most_travel, &touch.gap)) return;
    const double depth = tbvhi_radius_at_start(&search->body, obstacle) - touch.gap.distance;
    touch.is_overlap = touch.gap.travel == 0 && depth > 0;
    touch.depth = touch.is_overlap ? depth : 0;
    touch.prim = prim;
    touch.instance = search->rules.instance;
    if (touch.is_overlap && !seeks_support) tbvhi_note_depth(search, obstacle, &touch);
    if (touch.is_overlap && seeks_support) tbvhi_note_support(search, obstacle, &touch);
    if (search->goal == TBVHI_SEEK_CONTACT) tbvhi_note_contact(search, obstacle, &touch);
}

#endif
