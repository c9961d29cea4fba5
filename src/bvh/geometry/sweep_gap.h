/* ---- The gap between a swept body's core, which is a point or a segment, and one triangle ----
 *
 * All of this is in doubles, in the world, and measured from the sweep's origin. */
#ifndef TBVHI_GEOMETRY_SWEEP_GAP_H
#define TBVHI_GEOMETRY_SWEEP_GAP_H

#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/vector3.h"
#include "../base/orientation.h"

typedef struct tbvhi_body {
    double origin[3], axis[3], radius;
    double dir[3]; /* of length 1, or 0 */
    double axis_length;
    double grain; /* the most that rounding to floats moves the body at its start */
} tbvhi_body;

typedef struct tbvhi_obstacle {
    double corners[3][3], edges[3][3];
    double normal[3]; /* of length 1, or 0 if the triangle has no area */
    double area;      /* twice over */
    double noise;     /* a distance below this may be the rounding of doubles alone */
    double bump;      /* how far the rounding of its vertices may have put it out of its neighbours' plane */
} tbvhi_obstacle;

typedef struct tbvhi_gap {
    double travel;    /* of the body, when the gap was measured */
    double distance;  /* negative if the core pierces the triangle */
    double normal[3]; /* from the triangle to the core */
    double u, v;
} tbvhi_gap;

/* These are 2^-44 of the coordinates, and a squared sine of 2^-20, below which a plain cross product is too rough. */
#define TBVHI_GAP_NOISE (256 * DBL_EPSILON)
#define TBVHI_SLIVER (1.0 / 1048576)

/* `shift` is the size of the translation that brought the vertices into the world. */
static void tbvhi_set_obstacle(tbvhi_obstacle *to, const tbvhi_body *body, double vertices[3][3], double shift) {
    double largest = 0;
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_subtract(vertices[i], body->origin, to->corners[i]);
        tbvhi_subtract(vertices[(i + 1) % 3], vertices[i], to->edges[i]);
        largest = tbvhi_maxd(largest, tbvhi_dot(vertices[i], vertices[i]));
    }
    largest = sqrt(largest) + shift;
    to->noise = TBVHI_GAP_NOISE * largest;
    to->bump = 2 * TBVHI_ROUNDING * largest;
    tbvhi_cross(to->edges[0], to->edges[1], to->normal);
    const double sides = tbvhi_dot(to->edges[0], to->edges[0]) * tbvhi_dot(to->edges[1], to->edges[1]);
    if (TBVHI_RARELY(tbvhi_dot(to->normal, to->normal) < TBVHI_SLIVER * sides))
        for (unsigned axis = 0; axis < 3; axis++)
            to->normal[axis] = tbvhi_area(vertices[0], vertices[1], vertices[2], axis, TBVHI_GAP_NOISE);
    to->area = sqrt(tbvhi_dot(to->normal, to->normal));
    if (to->area > 0) tbvhi_scale(to->normal, 1 / to->area, to->normal);
}

/* Sets the gap's normal and distance to those of the triangle's plane, on the side that has more of the core. Returns
 * the share of the axis at which the core is nearest to the plane. */
TBVHI_INLINE double tbvhi_gap_to_plane(const tbvhi_body *body, const tbvhi_obstacle *obstacle, tbvhi_gap *gap) {
    const double *normal = obstacle->normal;
    const double height = gap->travel * tbvhi_dot(body->dir, normal) - tbvhi_dot(obstacle->corners[0], normal);
    const double rise = tbvhi_dot(body->axis, normal), side = copysign(1, 2 * height + rise + DBL_MIN);
    tbvhi_scale(normal, side, gap->normal);
    gap->distance = side * height + tbvhi_mind(side * rise, 0);
    return rise == 0 ? 0 : tbvhi_clamp(-height / rise, 0, 1);
}

/* The shortest step from an edge to the core, which starts at `from` as seen from the edge's start. Returns the share
 * of the edge at which it begins. */
TBVHI_INLINE double tbvhi_step_from_edge(const tbvhi_body *body, const double edge[3], const double from[3],
                                         double step[3]) {
    const double squared = tbvhi_dot(edge, edge) + DBL_MIN;
    double along = tbvhi_dot(from, edge), skew[3], moment[3];
    if (body->axis_length > 0) {
        tbvhi_cross(body->axis, edge, skew);
        tbvhi_cross(edge, from, moment);
        along += tbvhi_dot(body->axis, edge) *
                 tbvhi_clamp(tbvhi_dot(moment, skew) / (tbvhi_dot(skew, skew) + DBL_MIN), 0, 1);
    }
    const double share = tbvhi_mind(tbvhi_maxd(along, 0), squared) / squared;
    tbvhi_add_scaled(from, edge, -share, step);
    if (body->axis_length > 0) {
        const double height = -tbvhi_dot(step, body->axis) / (body->axis_length * body->axis_length);
        tbvhi_add_scaled(step, body->axis, tbvhi_clamp(height, 0, 1), step);
    }
    return share;
}

/* Measures the gap once the body has come `travel` far. A core that touches or pierces the triangle gets the way out
 * along the triangle's normal. */
TBVHI_NOINLINE void tbvhi_measure_gap(const tbvhi_body *body, const tbvhi_obstacle *obstacle, double travel,
                                      tbvhi_gap *gap) {
    gap->travel = travel;
    const double lowest = tbvhi_gap_to_plane(body, obstacle, gap);
    double from[3][3], weights[3], probe[3], across[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_scale(body->dir, travel, from[i]);
        tbvhi_subtract(from[i], obstacle->corners[i], from[i]);
        tbvhi_add_scaled(from[i], body->axis, lowest, probe);
        tbvhi_cross(obstacle->edges[i], probe, across);
        weights[i] = tbvhi_dot(across, obstacle->normal); /* of the vertex opposite edge i */
    }
    if (tbvhi_mind(tbvhi_mind(weights[0], weights[1]), weights[2]) > 0) {
        const double per_sum = 1 / (weights[0] + weights[1] + weights[2]);
        gap->u = weights[2] * per_sum;
        gap->v = weights[0] * per_sum;
        return;
    }

    double steps[3][3], shares[3], least = DBL_MAX;
    unsigned edge = 0;
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        shares[i] = tbvhi_step_from_edge(body, obstacle->edges[i], from[i], steps[i]);
        const double squared = tbvhi_dot(steps[i], steps[i]);
        edge = squared < least ? i : edge;
        least = tbvhi_mind(squared, least);
    }
    weights[edge] = 0;
    weights[(edge + 1) % 3] = 1 - shares[edge];
    weights[(edge + 2) % 3] = shares[edge];
    gap->u = weights[2];
    gap->v = weights[0];
    const double distance = sqrt(least);
    if (TBVHI_RARELY(!(distance > obstacle->noise))) {
        gap->distance = tbvhi_mind(gap->distance, 0);
        if (obstacle->area == 0) gap->normal[2] = 1; /* any way leads out */
        return;
    }
    gap->distance = distance;
    tbvhi_scale(steps[edge], 1 / distance, gap->normal);
}

/* The triangle's end of the gap. */
TBVHI_INLINE void tbvhi_foot_of_gap(const tbvhi_obstacle *obstacle, const tbvhi_gap *gap, double foot[3]) {
    tbvhi_add_scaled(obstacle->corners[0], obstacle->edges[0], gap->u, foot);
    tbvhi_add_scaled(foot, obstacle->edges[2], -gap->v, foot);
}

#endif
