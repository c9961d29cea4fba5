/* ---- The search for a sweep's first contact, among the triangles that a walk offers ----
 *
 * A body that starts sunk in a floor would be stopped by each of the floor's triangles that it has yet to reach. So a
 * triangle that it starts in can be a support: those that lie behind its tangent plane count as the same surface, and
 * stop the body only if it would sink deeper into them. Supports are looked for only when a contact calls for one. */
#ifndef TBVHI_GEOMETRY_SWEEP_SEARCH_H
#define TBVHI_GEOMETRY_SWEEP_SEARCH_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/vector3.h"
#include "../trace/rules.h"
#include "sweep_gap.h"
#include "sweep_contact.h"

/* A triangle that the body touches. It is none if `prim` is TBVH_NONE. */
typedef struct tbvhi_touch {
    tbvhi_gap gap;
    double foot[3], depth;
    uint32_t prim, instance;
} tbvhi_touch;

#define TBVHI_MOST_SUPPORTS 4u

/* A surface may rise from a support's plane at this slope, since a small triangle's normal is rough. */
#define TBVHI_SUPPORT_SLOPE (1.0 / 64)

typedef struct tbvhi_sweep_search {
    tbvhi_body body;
    double speed; /* the length of the caller's `dir` */
    double limit; /* the travel beyond which nothing can win */
    tbvhi_rules rules;
    tbvhi_touch first;      /* the contact so far */
    tbvhi_obstacle stopper; /* its triangle */
    tbvhi_touch deepest;    /* of the overlaps at the start */
    bool seeks_support;     /* whether only the overlaps count that have the stopper behind them */
    unsigned support_count;
    tbvhi_touch supports[TBVHI_MOST_SUPPORTS];
} tbvhi_sweep_search;

/* A t that is never beyond the travel. */
static float tbvhi_t_of(const tbvhi_sweep_search *search, double travel) {
    if (travel == 0) return 0.0f;
    const double t = travel / search->speed;
    const float rounded = tbvhi_rounded(tbvhi_saturate(t));
    return tbvhi_float(tbvhi_bits(rounded) - (rounded > t));
}

static bool tbvhi_is_behind(const tbvhi_sweep_search *search, const tbvhi_obstacle *obstacle,
                            const tbvhi_touch *support) {
    const double slope = support->gap.distance > 0 ? TBVHI_SUPPORT_SLOPE : 0;
    const double slack = TBVHI_GRAZE * search->body.grain + obstacle->bump;
    for (unsigned i = 0; i < 3; i++) {
        double apart[3];
        tbvhi_subtract(obstacle->corners[i], support->foot, apart);
        if (tbvhi_dot(apart, support->gap.normal) > slack + slope * sqrt(tbvhi_dot(apart, apart))) return false;
    }
    return true;
}

/* The earlier touch wins, then the deeper, and then the one with the lower numbers. */
static bool tbvhi_touch_beats(const tbvhi_touch *touch, const tbvhi_touch *best) {
    if (best->prim == TBVH_NONE) return true;
    if (touch->gap.travel != best->gap.travel) return touch->gap.travel < best->gap.travel;
    if (touch->depth != best->depth) return touch->depth > best->depth;
    return tbvhi_tie_rank(touch->instance, touch->prim) < tbvhi_tie_rank(best->instance, best->prim);
}

/* Completes a touch that has its gap and its numbers, and returns whether it beats `best` and passes the filter. */
static bool tbvhi_touch_wins(const tbvhi_sweep_search *search, const tbvhi_obstacle *obstacle, tbvhi_touch *touch,
                             const tbvhi_touch *best) {
    const tbvhi_gap *gap = &touch->gap;
    touch->depth = gap->travel > 0 ? 0 : tbvhi_maxd(tbvhi_radius_at_start(&search->body, obstacle) - gap->distance, 0);
    if (!tbvhi_touch_beats(touch, best)) return false;
    tbvhi_foot_of_gap(obstacle, gap, touch->foot);
    if (!search->rules.query) return true;
    const tbvh_hit shown = {tbvhi_t_of(search, gap->travel), (float)gap->u, (float)gap->v, touch->prim,
                            touch->instance};
    return tbvhi_passes_filter(&search->rules, &shown);
}

static void tbvhi_offer_obstacle(tbvhi_sweep_search *search, const tbvhi_obstacle *obstacle, uint32_t prim) {
    const tbvhi_body *body = &search->body;
    tbvhi_touch touch;
    touch.prim = prim;
    touch.instance = search->rules.instance;
    if (!tbvhi_find_touch(body, obstacle, search->limit, &touch.gap)) return;
    double allowed = tbvhi_radius_at_start(body, obstacle);
    if (touch.gap.travel == 0 && touch.gap.distance < allowed &&
        tbvhi_touch_wins(search, obstacle, &touch, &search->deepest) &&
        (!search->seeks_support || tbvhi_is_behind(search, &search->stopper, &touch)))
        search->deepest = touch;
    if (search->seeks_support || search->speed == 0) return;

    for (const tbvhi_touch *support = search->supports; support < search->supports + search->support_count; support++) {
        if (!tbvhi_is_behind(search, obstacle, support)) continue;
        if (support->gap.distance > 0)
            allowed = tbvhi_mind(allowed, support->gap.distance);
        else if (tbvhi_is_leaving(body, &support->gap))
            return; /* The core pierces this surface, and is on its way out. */
    }
    if (!tbvhi_is_stopped(body, obstacle, allowed, search->limit, &touch.gap) ||
        !tbvhi_touch_wins(search, obstacle, &touch, &search->first))
        return;
    search->first = touch;
    search->stopper = *obstacle;
    /* Rounding must not hide a tie, or the order of the visits would show. */
    search->limit = tbvhi_mind(search->limit, touch.gap.travel * (1 + TBVHI_GAP_NOISE));
}

#endif
