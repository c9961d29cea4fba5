/* ---- Whether one triangle stops a swept body, and where ----
 *
 * The distance from the core to a triangle is convex in the travel. So Newton's method comes to any given distance from
 * above, and never steps past it (van den Bergen 2004). Three such distances matter.
 *
 *     the radius    ---------   where the body touches, and is stopped if it would go on to sink in
 *     a graze less  - - - - -   how deep it may pass, since the body and a flat floor are both rounded
 *
 *     the guard     ---------   where it is stopped in any case, before rounding can carry its core through
 *     the triangle  /////////
 *
 * Whether it would sink in is judged on its whole line, however short the sweep. Otherwise a slow body could creep
 * through a wall, by a graze at a time. */
#ifndef TBVHI_GEOMETRY_SWEEP_CONTACT_H
#define TBVHI_GEOMETRY_SWEEP_CONTACT_H

#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/vector3.h"
#include "sweep_gap.h"

/* The grain grows by this share of the travel, as the caller rounds both t dir and its sum with the origin. */
#define TBVHI_GRAIN_GROWTH (2.0 * TBVHI_ROUNDING)

/* In grains: the least radius, a graze, the guard, and how near Newton's method must come. */
#define TBVHI_LEAST_RADIUS 8.0
#define TBVHI_GRAZE 4.0
#define TBVHI_GUARD 1.5
#define TBVHI_NEAR_ENOUGH 0.0625

/* A body that closes a gap by less than this share of its travel moves along the triangle. That allows for the rounding
 * of a direction that the caller has projected on an earlier contact's plane. */
#define TBVHI_LEAST_APPROACH (16.0 * TBVHI_ROUNDING)

/* Even at a graze, each step halves the way that is left. A body that takes more steps than this is stopped. */
#define TBVHI_MOST_ADVANCES 64u

TBVHI_INLINE double tbvhi_grain_after(const tbvhi_body *body, double travel) {
    return body->grain + TBVHI_GRAIN_GROWTH * travel;
}

TBVHI_INLINE double tbvhi_radius_after(const tbvhi_body *body, double travel) {
    return tbvhi_maxd(body->radius, TBVHI_LEAST_RADIUS * tbvhi_grain_after(body, travel));
}

/* Against a triangle, the grain includes the noise. */
TBVHI_INLINE double tbvhi_grain(const tbvhi_body *body, const tbvhi_obstacle *obstacle, double travel) {
    return tbvhi_grain_after(body, travel) + obstacle->noise;
}

TBVHI_INLINE double tbvhi_radius_at_start(const tbvhi_body *body, const tbvhi_obstacle *obstacle) {
    return tbvhi_maxd(body->radius, TBVHI_LEAST_RADIUS * tbvhi_grain(body, obstacle, 0));
}

/* A graze less than `distance`, but no less than half of it. */
TBVHI_INLINE double tbvhi_less_a_graze(const tbvhi_body *body, const tbvhi_obstacle *obstacle, double travel,
                                       double distance) {
    return tbvhi_maxd(distance - TBVHI_GRAZE * tbvhi_grain(body, obstacle, travel) - obstacle->bump, distance / 2);
}

/* A distance to come to: the greater of a length and a number of grains. */
typedef struct tbvhi_level {
    double length, grains;
} tbvhi_level;

/* How much further the body can go before the gap's tangent meets the level, or DBL_MAX if it never does. */
TBVHI_INLINE double tbvhi_safe_step(const tbvhi_body *body, const tbvhi_obstacle *obstacle, const tbvhi_gap *gap,
                                    tbvhi_level level) {
    const double grain = tbvhi_grain(body, obstacle, gap->travel), approach = gap->approach;
    const double over_length = gap->distance - level.length, over_grains = gap->distance - level.grains * grain;
    const double approach_to_grains = approach + level.grains * TBVHI_GRAIN_GROWTH;
    if (tbvhi_mind(over_length, over_grains) <= TBVHI_NEAR_ENOUGH * grain) return 0;
    if (!(approach_to_grains > 0)) return DBL_MAX;
    return over_length * approach_to_grains < over_grains * approach ? over_length / approach
                                                                     : over_grains / approach_to_grains;
}

/* Moves the gap on until it has closed to the level. False if it does not within a travel of `limit`, or if the body's
 * approach falls below `least_approach` first. */
TBVHI_NOINLINE bool tbvhi_advance(const tbvhi_body *body, const tbvhi_obstacle *obstacle, tbvhi_gap *gap,
                                  tbvhi_level level, double least_approach, double limit) {
    for (unsigned i = 0; i < TBVHI_MOST_ADVANCES; i++) {
        const double step = tbvhi_safe_step(body, obstacle, gap, level);
        if (step == 0) break;
        if (step > limit - gap->travel || gap->approach < least_approach) return false;
        tbvhi_measure_gap(body, obstacle, gap->travel + step, gap);
    }
    return true;
}

/* No approach is less than this. */
#define TBVHI_ANY_APPROACH (-2.0)

/* Moves a sphere's gap straight to where it touches the nearest vertex or edge's line, which spares several steps.
 * It stays if some other part of the triangle comes first. */
TBVHI_INLINE void tbvhi_leap(const tbvhi_body *body, const tbvhi_obstacle *obstacle, tbvhi_gap *gap) {
    const double excess = gap->distance * gap->distance - body->radius * body->radius;
    const double rate = gap->distance * gap->approach, discriminant = rate * rate - gap->bend * excess;
    if (!(tbvhi_mind(tbvhi_mind(excess, rate), discriminant) > 0)) return;
    tbvhi_gap there;
    tbvhi_measure_gap(body, obstacle, gap->travel + excess / (rate + sqrt(discriminant)), &there);
    const double grain = tbvhi_grain(body, obstacle, there.travel);
    const double least = tbvhi_maxd(body->radius, TBVHI_LEAST_RADIUS * grain) - TBVHI_NEAR_ENOUGH * grain;
    if (there.approach > 0 && there.distance >= least) *gap = there;
}

/* Finds where the body first touches the triangle, within a travel of `limit`. */
static bool tbvhi_find_touch(const tbvhi_body *body, const tbvhi_obstacle *obstacle, double limit, tbvhi_gap *gap) {
    const tbvhi_level radius = {body->radius, TBVHI_LEAST_RADIUS};
    gap->travel = 0;
    (void)tbvhi_gap_to_plane(obstacle, gap);
    const double to_plane = tbvhi_safe_step(body, obstacle, gap, radius);
    if (to_plane > limit) return false;
    tbvhi_measure_gap(body, obstacle, to_plane, gap);
    if (gap->bend > 0 && !body->is_capsule) tbvhi_leap(body, obstacle, gap);
    if (gap->travel > limit) return false;
    return tbvhi_advance(body, obstacle, gap, radius, TBVHI_ANY_APPROACH, limit);
}

/* Whether the body's line goes on from a touch to more than a graze below `distance`. */
static bool tbvhi_sinks_in(const tbvhi_body *body, const tbvhi_obstacle *obstacle, const tbvhi_gap *touch,
                           double distance) {
    const tbvhi_level deep = {tbvhi_less_a_graze(body, obstacle, touch->travel, distance), 0};
    const double approach = touch->approach;
    if (approach < TBVHI_LEAST_APPROACH) return false;
    /* Most bodies pass that near to the very point that they touch. */
    if (touch->distance * touch->distance * (1 - approach * approach) < deep.length * deep.length) return true;
    tbvhi_gap ahead = *touch;
    return tbvhi_advance(body, obstacle, &ahead, deep, TBVHI_LEAST_APPROACH, FLT_MAX);
}

/* Whether the gap widens faster than the guard does. */
TBVHI_INLINE bool tbvhi_is_leaving(const tbvhi_gap *gap) { return gap->approach < -TBVHI_GUARD * TBVHI_GRAIN_GROWTH; }

/* Whether a triangle that the body touches, and is not leaving, stops it, within a travel of `limit`. The gap is then
 * the contact's. The body is already as near as `allowed` to the surface that the triangle is part of. */
static bool tbvhi_is_stopped(const tbvhi_body *body, const tbvhi_obstacle *obstacle, double allowed, double limit,
                             tbvhi_gap *gap) {
    const tbvhi_level guard = {0, TBVHI_GUARD};
    const bool sinks = tbvhi_sinks_in(body, obstacle, gap, tbvhi_mind(allowed, gap->distance));
    if (!sinks && !tbvhi_advance(body, obstacle, gap, guard, TBVHI_ANY_APPROACH, limit)) return false;

    /* An edge that is met within a graze of the face may be an inner edge, whose own normal would be a bump. */
    tbvhi_gap plane;
    plane.travel = gap->travel;
    (void)tbvhi_gap_to_plane(obstacle, &plane);
    const bool is_level = plane.distance >= tbvhi_less_a_graze(body, obstacle, gap->travel, gap->distance);
    const bool moves_in = sinks ? plane.approach >= TBVHI_LEAST_APPROACH : !tbvhi_is_leaving(&plane);
    if (is_level && moves_in && obstacle->area > 0) {
        tbvhi_copy3(plane.normal, gap->normal);
        gap->approach = plane.approach;
    }
    return true;
}

#endif
