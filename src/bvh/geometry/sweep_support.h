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

/* A corner is flush with the plane within this many grazes, and that slope times the radius. */
#define TBVHI_FLUSH_GRAZES 4.0

/* The least cosine of the angle between a support's plane and a triangle that lies along it. */
#define TBVHI_LEAST_ALIGNMENT 0.9

/* A triangle is part of a support's surface if it lies in the support's plane. It may also fall away behind that plane
 * if the body starts in it, or if its top is flush with the plane, as the hidden sides are in a floor made of boxes.
 * The rules are stricter for a support that the core pierces, since the core may then pass through the surface. */
TBVHI_NOINLINE bool tbvhi_shares_surface(const tbvhi_body *body, const tbvhi_obstacle *obstacle, bool is_overlap,
                                         const tbvhi_touch *support) {
    const bool is_pierced = support->gap.distance <= 0;
    const double radius = tbvhi_radius_at_start(body, obstacle), slope = is_pierced ? 0 : TBVHI_SUPPORT_SLOPE;
    const double graze = tbvhi_mind(TBVHI_GRAZE * body->grain + obstacle->bump, radius);
    bool is_near = true, is_flush = false;
    for (unsigned i = 0; i < 3; i++) {
        double apart[3];
        tbvhi_subtract(obstacle->corners[i], support->foot, apart);
        const double height = tbvhi_dot(apart, support->gap.normal), distance = sqrt(tbvhi_dot(apart, apart));
        if (height > graze + slope * distance) return false;
        if (-height > graze + slope * distance) is_near = false;
        if (-height <= TBVHI_FLUSH_GRAZES * graze + slope * radius) is_flush = true;
    }
    if (!is_pierced && (is_overlap || is_flush)) return true;

    /* From far enough away even a wall is near the plane, so the angle counts too, unless the triangle is a sliver. */
    const double skew = TBVHI_LEAST_ALIGNMENT - fabs(tbvhi_dot(obstacle->normal, support->gap.normal));
    const double sides =
        sqrt(tbvhi_dot(obstacle->edges[0], obstacle->edges[0]) + tbvhi_dot(obstacle->edges[1], obstacle->edges[1]));
    return (is_near || is_overlap) && skew * obstacle->area <= graze * sides;
}

/* Settles most triangles around a deeply sunk body at little cost. One that lies behind a support's plane, with a
 * corner in the body, is part of that surface. So it cannot stop a body that does not move into the plane. */
TBVHI_INLINE bool tbvhi_is_left_behind(const tbvhi_body *body, double vertices[3][3], const tbvhi_touch *support) {
    if (support->gap.approach > 0 || support->gap.distance <= TBVHI_GRAZE * body->grain) return false;
    double highest = -DBL_MAX, nearest = DBL_MAX;
    for (unsigned i = 0; i < 3; i++) {
        double corner[3];
        tbvhi_subtract(vertices[i], body->origin, corner);
        highest = tbvhi_maxd(highest, tbvhi_dot(corner, support->gap.normal));
        nearest = tbvhi_mind(nearest, tbvhi_dot(corner, corner));
    }
    return highest <= tbvhi_dot(support->foot, support->gap.normal) + TBVHI_GAP_NOISE * body->size &&
           nearest < body->radius * body->radius;
}

/* A core that pierces a support may leave by way of any triangle of its surface, if it comes out on the same side. */
TBVHI_INLINE bool tbvhi_is_pulling_out(const tbvhi_obstacle *obstacle, const tbvhi_touch *support) {
    return support->gap.distance <= 0 && tbvhi_is_leaving(&support->gap) &&
           obstacle->climb * tbvhi_dot(obstacle->normal, support->gap.normal) >= 0;
}

#endif
