/* ---- Which triangles belong to the surface that a swept body is sunk in ---- */
#ifndef TBVHI_GEOMETRY_SWEEP_SUPPORT_H
#define TBVHI_GEOMETRY_SWEEP_SUPPORT_H

#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/vector3.h"
#include "sweep_gap.h"
#include "sweep_contact.h"

/* A triangle that the body touches. It is none if `prim` is TBVH_NONE. */
typedef struct tbvhi_touch {
    tbvhi_gap gap;
    double foot[3], depth;
    uint32_t prim, instance;
    bool is_overlap;
} tbvhi_touch;

/* A surface may stray from a support's plane at this slope, since a small triangle's normal is rough. */
#define TBVHI_SUPPORT_SLOPE (1.0 / 64)

/* The least cosine of the angle between a support's plane and a triangle that lies along it. */
#define TBVHI_LEAST_ALIGNMENT 0.9

/* A triangle is part of a support's surface if its corners are near the support's plane. One that the body starts in
 * may also fall away behind that plane. A wall gets no slope, or its top would be near the plane from far enough away.
 * The rules are strictest for a support that the core pierces, since the core may then pass through the surface. */
static bool tbvhi_shares_surface(const tbvhi_body *body, const tbvhi_obstacle *obstacle, bool is_overlap,
                                 const tbvhi_touch *support) {
    const double graze = tbvhi_mind(TBVHI_GRAZE * body->grain + obstacle->bump, tbvhi_radius_at_start(body, obstacle));
    const double squared_sides =
        tbvhi_dot(obstacle->edges[0], obstacle->edges[0]) + tbvhi_dot(obstacle->edges[1], obstacle->edges[1]);
    /* A sliver's normal means little, so the angle is weighed by the triangle's width. */
    const double skew =
        obstacle->area * (TBVHI_LEAST_ALIGNMENT - fabs(tbvhi_dot(obstacle->normal, support->gap.normal)));
    const bool is_pierced = support->gap.distance <= 0;
    const bool is_akin = skew <= 0 || skew * skew <= graze * graze * squared_sides || (is_overlap && !is_pierced);
    const double slope = is_akin && !is_pierced ? TBVHI_SUPPORT_SLOPE : 0;
    for (unsigned i = 0; i < 3; i++) {
        double apart[3];
        tbvhi_subtract(obstacle->corners[i], support->foot, apart);
        const double height = tbvhi_dot(apart, support->gap.normal);
        const double excess = (is_akin && is_overlap ? height : fabs(height)) - graze;
        if (excess > 0 && excess * excess > slope * slope * tbvhi_dot(apart, apart)) return false;
    }
    return true;
}

/* A core that pierces a support may leave by way of any triangle of its surface, if it comes out on the same side. */
TBVHI_INLINE bool tbvhi_is_pulling_out(const tbvhi_obstacle *obstacle, const tbvhi_touch *support) {
    return support->gap.distance <= 0 && tbvhi_is_leaving(&support->gap) &&
           obstacle->climb * tbvhi_dot(obstacle->normal, support->gap.normal) >= 0;
}

#endif
