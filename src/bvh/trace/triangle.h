/* ---- Deciding a hit ----
 *
 * A ray hits the triangles that it hits in exact arithmetic. So it slips through no edge, even where triangles without
 * area are all that joins the two sides, and it hits none that doubles can tell it passes beside.
 *
 * An instruction set tests a leaf in floats, in the sheared space of Woop, Benthin and Wald (2013). It decides only
 * what its rounding cannot have changed, and leaves the few other triangles to settle.h. */
#ifndef TBVHI_TRACE_TRIANGLE_H
#define TBVHI_TRACE_TRIANGLE_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "rules.h"
#include "settle.h"

/* The outcome of testing eight triangles against a ray, or a triangle against eight rays. The test returns two bytes,
 * each with a bit for each lane:
 *
 *     bits 0 to 7    The lane is hit between the ray's ends. Its t, u, v and `facing` are filled in.
 *     bits 8 to 15   The lane is undecided. */
typedef struct tbvhi_lanes {
    float t[8], u[8], v[8];
    float facing[8]; /* negative if the ray meets the front */
} tbvhi_lanes;

#define TBVHI_UNDECIDED_SHIFT 8u

/* How far rounding can move an edge function. Let R be the root of the sum of the squares of the sheared x and y of the
 * three vertices, and Z that of their z. Each x and y is off by at most two roundings of itself and four of its z. That
 * moves an edge function by less than six roundings of R Z, and three of R^2. The bound needs no root, because
 * 2 R Z <= k R^2 + Z^2 / k for any k. It is tightest for a triangle that is k times as far away as it is wide. */
#define TBVHI_TYPICAL_DISTANCE 256.0f
#define TBVHI_EDGE_ERROR_ACROSS (3.0f * TBVHI_ROUNDING * (TBVHI_TYPICAL_DISTANCE + 2.0f))
#define TBVHI_EDGE_ERROR_ALONG (3.0f * TBVHI_ROUNDING / TBVHI_TYPICAL_DISTANCE)
/* This is added, for products that underflow. Those that overflow make the bound infinite. */
#define TBVHI_LEAST_EDGE_ERROR 1e-30f

/* A ray meets a triangle's plane at the depth height / area, where the height is normal . (vertex - origin) and the
 * area is normal . (slopes, 1). The rounding of the normal moves the height by a few roundings of the volume of the box
 * that the first two edges reach, which is 0 for a triangle that lies along two axes. So t is precise if the height is
 * above the first share of that volume. Above the second, its sign is right, which rules out the surface that a ray
 * leaves. */
#define TBVHI_LEAST_HEIGHT 0.25f
#define TBVHI_LEAST_SIGNED_HEIGHT (256.0f * TBVHI_ROUNDING)

/* What a test knows of the lanes that were not missed, with a bit for each. */
typedef struct tbvhi_findings {
    unsigned inside;   /* the ray's line is certainly inside the triangle */
    unsigned precise;  /* if so, t can be trusted */
    unsigned in_range; /* t lies between the ray's ends */
} tbvhi_findings;

/* The test's two bytes, for the lanes of `mask`. */
TBVHI_INLINE unsigned tbvhi_verdict(tbvhi_findings findings, unsigned mask) {
    const unsigned sure = findings.inside & findings.precise;
    return (mask & sure & findings.in_range) | (mask & ~sure) << TBVHI_UNDECIDED_SHIFT;
}

/* A triangle that a ray has been tested against. `axes` are those of the ray's shear. */
typedef struct tbvhi_tested {
    tbvhi_triangles leaf;
    size_t triangle;
    const tbvh_ray *ray;
    const uint32_t *axes;
} tbvhi_tested;

/* Decides an undecided lane, and fills in its outcome if the ray hits beyond tmin. */
TBVHI_NOINLINE bool tbvhi_settle_lane(const tbvhi_tested *tested, bool edges_once, tbvhi_lanes *lanes, unsigned lane) {
    tbvhi_encounter encounter;
    tbvhi_crossing crossing;
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const uint32_t axis = tested->axes[i];
        encounter.origin[i] = tested->ray->origin[axis];
        encounter.dir[i] = tested->ray->dir[axis];
        TBVHI_UNROLL
        for (unsigned vertex = 0; vertex < 3; vertex++)
            encounter.vertices[vertex][i] = tbvhi_triangle_row(tested->leaf, axis, vertex)[tested->triangle];
    }
    if (!tbvhi_settle(&encounter, tested->ray->tmin, edges_once, &crossing)) return false;
    lanes->t[lane] = (float)crossing.t;
    lanes->u[lane] = (float)crossing.u;
    lanes->v[lane] = (float)crossing.v;
    lanes->facing[lane] = crossing.front ? -1.0f : 1.0f;
    return lanes->t[lane] > tested->ray->tmin;
}

/* Makes a triangle the hit, if it beats *hit and meets the rules. `bit` is one of those that the test returned. */
TBVHI_INLINE bool tbvhi_offer_triangle(tbvhi_lanes *lanes, unsigned bit, tbvhi_tested tested, const tbvh_bvh *bvh,
                                       const tbvhi_rules *rules, tbvh_hit *hit) {
    const unsigned lane = bit % TBVHI_UNDECIDED_SHIFT;
    if (TBVHI_RARELY(bit >= TBVHI_UNDECIDED_SHIFT)) {
        const tbvhi_tested copy = tested; /* so that `tested` can stay in registers */
        if (!tbvhi_settle_lane(&copy, rules && rules->edges_once, lanes, lane)) return false;
    }
    const tbvh_hit candidate = {lanes->t[lane], lanes->u[lane], lanes->v[lane],
                                tbvhi_triangle_prim(tested.leaf, tested.triangle), rules ? rules->instance : TBVH_NONE};
    if (!tbvhi_beats(&candidate, hit)) return false;
    if (rules && rules->query && !tbvhi_meets_rules(rules, bvh, candidate, tbvhi_sign_bit(lanes->facing[lane])))
        return false;
    *hit = candidate;
    return true;
}

#endif
