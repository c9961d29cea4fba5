/* ---- The search for a sweep's first contact, among the triangles that a walk offers ----
 *
 * A body that starts sunk in a floor would be stopped by each of the floor's triangles that it has yet to reach. So a
 * triangle that it starts in can be a support: those that lie behind its tangent plane count as the same surface, and
 * stop the body only if it would sink deeper into them. */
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

/* A triangle that the body touches. It is none if `prim` is TBVH_NONE. */
typedef struct tbvhi_touch {
    tbvhi_gap gap;
    double foot[3], depth;
    uint32_t prim, instance;
} tbvhi_touch;

#define TBVHI_MOST_SUPPORTS 4u

/* A surface may rise from a support's plane at this slope, since a small triangle's normal is rough. */
#define TBVHI_SUPPORT_SLOPE (1.0 / 64)

/* What a walk looks for. The first walk changes its goal to the second if it meets an overlap that is deeper than
 * rounding makes them. */
typedef enum {
    TBVHI_SEEK_CONTACT,
    TBVHI_SEEK_DEEPEST,
    TBVHI_SEEK_CONTACT_WHILE_SUNK,
    TBVHI_SEEK_SUPPORT /* the deepest overlap that has the stopper behind it, and is behind no support itself */
} tbvhi_sweep_goal;

typedef struct tbvhi_sweep_search {
    tbvhi_body body;
    double speed; /* the length of the caller's `dir` */
    double limit; /* the travel beyond which nothing can win; below 0, the negative of the depth to beat */
    tbvhi_rules rules;
    tbvhi_sweep_goal goal;
    tbvhi_touch first;   /* the contact so far */
    tbvhi_touch deepest; /* of the overlaps at the start */
    tbvhi_touch guarded; /* see tbvhi_note_guard */
    /* The triangle of the best touch so far, and the one on offer. They swap between two places, to spare a copy. */
    tbvhi_obstacle *stopper, *offered, obstacles[2];
    unsigned support_count;
    tbvhi_touch supports[TBVHI_MOST_SUPPORTS]; /* the deepest overlap, and then any others */
} tbvhi_sweep_search;

/* Rounds down, so that the body does not move beyond its contact. */
TBVHI_INLINE float tbvhi_t_of(const tbvhi_sweep_search *search, double travel) {
    if (travel <= 0) return 0.0f;
    const double t = travel / search->speed;
    const float rounded = tbvhi_rounded(tbvhi_saturate(t));
    return tbvhi_float(tbvhi_bits(rounded) - (rounded > t * (1 + TBVHI_GAP_NOISE)));
}

static bool tbvhi_is_behind(const tbvhi_body *body, const tbvhi_obstacle *obstacle, const tbvhi_touch *support) {
    const double slope = support->gap.distance > 0 ? TBVHI_SUPPORT_SLOPE : 0;
    for (unsigned i = 0; i < 3; i++) {
        double apart[3];
        tbvhi_subtract(obstacle->corners[i], support->foot, apart);
        const double height = tbvhi_dot(apart, support->gap.normal) - TBVHI_GRAZE * body->grain - obstacle->bump;
        if (height > 0 && height * height > slope * slope * tbvhi_dot(apart, apart)) return false;
    }
    return true;
}

/* Of the supports that the triangle lies behind, the deepest. NULL if there is none. */
TBVHI_INLINE const tbvhi_touch *tbvhi_support_of(const tbvhi_sweep_search *search, const tbvhi_obstacle *obstacle) {
    const tbvhi_touch *deepest = NULL;
    for (const tbvhi_touch *support = search->supports; support < search->supports + search->support_count; support++)
        if ((!deepest || support->depth > deepest->depth) && tbvhi_is_behind(&search->body, obstacle, support))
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

/* Puts a touch of the triangle on offer in place of `best`, if it wins and the filter agrees. */
static bool tbvhi_take_touch(const tbvhi_sweep_search *search, const tbvhi_touch *touch, tbvhi_touch *best) {
    const tbvhi_gap *gap = &touch->gap;
    if (!tbvhi_touch_beats(touch, best)) return false;
    if (search->rules.query) {
        const tbvh_hit shown = {tbvhi_t_of(search, gap->travel), (float)gap->u, (float)gap->v, touch->prim,
                                touch->instance};
        if (!tbvhi_passes_filter(&search->rules, &shown)) return false;
    }
    *best = *touch;
    tbvhi_foot_of_gap(search->offered, gap, best->foot);
    return true;
}

/* Rounding must not hide a tie, or the order of the visits would show. */
TBVHI_INLINE void tbvhi_narrow_search(tbvhi_sweep_search *search, const tbvhi_gap *best) {
    const double depth = tbvhi_maxd(search->body.radius - tbvhi_maxd(best->distance, 0), 0);
    search->limit = tbvhi_mind(search->limit, best->travel > 0 ? best->travel * (1 + TBVHI_GAP_NOISE) : -depth);
}

TBVHI_INLINE void tbvhi_swap_obstacles(tbvhi_sweep_search *search) {
    tbvhi_obstacle *offered = search->offered;
    search->offered = search->stopper;
    search->stopper = offered;
}

/* A core that starts within the guard must get clear of it or stay put, or rounding could carry it through by many
 * short steps. The travel that it needs is kept as a negative one, so that the longest wins. */
static void tbvhi_note_guard(tbvhi_sweep_search *search, tbvhi_touch *touch) {
    const double within = TBVHI_GUARD * tbvhi_grain(&search->body, search->offered, 0) - touch->gap.distance;
    if (within <= 0 || touch->gap.distance <= 0) return;
    touch->gap.travel = within / (touch->gap.approach + TBVHI_GUARD * TBVHI_GRAIN_GROWTH);
    (void)tbvhi_take_touch(search, touch, &search->guarded);
}

static void tbvhi_note_contact(tbvhi_sweep_search *search, tbvhi_touch *touch) {
    const tbvhi_touch *support = tbvhi_support_of(search, search->offered);
    /* A core that pierces a surface may leave it by way of any of its triangles. */
    if (search->speed == 0 || (support && support->gap.distance <= 0 && tbvhi_is_leaving(&support->gap))) return;
    if (tbvhi_is_leaving(&touch->gap)) {
        tbvhi_note_guard(search, touch);
        return;
    }
    const double allowed = support ? support->gap.distance : tbvhi_radius_at_start(&search->body, search->offered);
    if (!tbvhi_is_stopped(&search->body, search->offered, allowed, tbvhi_maxd(search->limit, 0), &touch->gap)) return;
    if (touch->gap.travel > 0) touch->depth = 0;
    if (!tbvhi_take_touch(search, touch, &search->first)) return;
    tbvhi_narrow_search(search, &touch->gap);
    tbvhi_swap_obstacles(search);
}

static void tbvhi_note_depth(tbvhi_sweep_search *search, const tbvhi_touch *touch) {
    if (!tbvhi_take_touch(search, touch, &search->deepest) || touch->depth < search->body.grain) return;
    search->goal = TBVHI_SEEK_DEEPEST;
    tbvhi_narrow_search(search, &touch->gap);
    tbvhi_swap_obstacles(search);
}

static void tbvhi_note_support(tbvhi_sweep_search *search, tbvhi_touch *touch) {
    tbvhi_foot_of_gap(search->offered, &touch->gap, touch->foot);
    if (tbvhi_is_behind(&search->body, search->stopper, touch) && !tbvhi_support_of(search, search->offered) &&
        tbvhi_take_touch(search, touch, &search->deepest))
        tbvhi_narrow_search(search, &touch->gap);
}

/* `shift` is as for tbvhi_set_obstacle. */
TBVHI_INLINE void tbvhi_offer_obstacle(tbvhi_sweep_search *search, double vertices[3][3], double shift, uint32_t prim) {
    tbvhi_touch touch;
    tbvhi_set_obstacle(search->offered, &search->body, vertices, shift);
    if (!tbvhi_find_touch(&search->body, search->offered, tbvhi_maxd(search->limit, 0), &touch.gap)) return;
    const double depth = tbvhi_radius_at_start(&search->body, search->offered) - touch.gap.distance;
    touch.depth = touch.gap.travel == 0 && depth > 0 ? depth : 0;
    touch.prim = prim;
    touch.instance = search->rules.instance;
    if (touch.depth > 0 && search->goal == TBVHI_SEEK_SUPPORT) tbvhi_note_support(search, &touch);
    if (touch.depth > 0 && search->support_count == 0) tbvhi_note_depth(search, &touch);
    if (search->goal == TBVHI_SEEK_CONTACT || search->goal == TBVHI_SEEK_CONTACT_WHILE_SUNK)
        tbvhi_note_contact(search, &touch);
}

#endif
