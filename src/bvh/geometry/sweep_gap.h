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
    double length; /* of the axis */
    double dir[3]; /* of length 1, or 0 */
    double size;   /* no point of it is farther from 0 at its start */
    double grain;  /* the most that rounding to floats moves the body at its start */
    bool is_capsule;
} tbvhi_body;

typedef struct tbvhi_obstacle {
    double corners[3][3], edges[3][3];
    double inward[2][3]; /* from the first two edges, in the triangle's plane, as long as they are */
    double area;         /* twice over */
    double normal[3];    /* of length 1, or 0 if the triangle has no area */
    /* The core's height over the triangle's plane at its start, and what a unit of travel and the axis add to that. */
    double height, climb, rise;
    double noise; /* a distance below this may be the rounding of doubles alone */
    double bump;  /* how far the rounding of its vertices may have put it out of its neighbours' plane */
} tbvhi_obstacle;

typedef struct tbvhi_gap {
    double travel;    /* of the body, when the gap was measured */
    double distance;  /* negative if the core pierces the triangle */
    double normal[3]; /* from the triangle to the core */
    double approach;  /* how fast the distance falls with the travel */
    double bend; /* 0 over the face, 1 at a vertex, and at an edge the squared sine of its angle to the direction */
    double u, v;
} tbvhi_gap;

/* The most by which doubles round here, as a share of the coordinates. */
#define TBVHI_GAP_NOISE (256 * DBL_EPSILON)

/* Below this squared ratio of a triangle's width to its length, a plain cross product is too rough for its normal. */
#define TBVHI_SLIVER (1.0 / 16777216)

/* A memcpy of numbers that were just stored one by one would stall. */
TBVHI_INLINE void tbvhi_copy3(const double from[3], double to[3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) to[axis] = from[axis];
}

/* `shift` is the size of the translation that brought the vertices into the world. */
TBVHI_INLINE void tbvhi_set_obstacle(tbvhi_obstacle *to, const tbvhi_body *body, double vertices[3][3], double shift) {
    double normal[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_subtract(vertices[i], body->origin, to->corners[i]);
        tbvhi_subtract(vertices[(i + 1) % 3], vertices[i], to->edges[i]);
    }
    const double squared_sides = tbvhi_dot(to->edges[0], to->edges[0]) + tbvhi_dot(to->edges[1], to->edges[1]);
    const double size = sqrt(tbvhi_dot(vertices[0], vertices[0]) + squared_sides) + shift;
    to->noise = TBVHI_GAP_NOISE * size;
    to->bump = 2 * TBVHI_ROUNDING * size;
    tbvhi_cross(to->edges[0], to->edges[1], normal);
    if (TBVHI_RARELY(tbvhi_dot(normal, normal) < TBVHI_SLIVER * squared_sides * squared_sides))
        for (unsigned axis = 0; axis < 3; axis++)
            normal[axis] = tbvhi_area(vertices[0], vertices[1], vertices[2], axis, TBVHI_GAP_NOISE);
    to->area = sqrt(tbvhi_dot(normal, normal));
    tbvhi_scale(normal, 1 / (to->area + DBL_MIN), normal);
    tbvhi_copy3(normal, to->normal);
    to->height = -tbvhi_dot(to->corners[0], normal);
    to->climb = tbvhi_dot(body->dir, normal);
    to->rise = tbvhi_dot(body->axis, normal);
    tbvhi_cross(normal, to->edges[0], to->inward[0]);
    tbvhi_cross(normal, to->edges[1], to->inward[1]);
}

/* Sets the gap's normal and distance to those of the triangle's plane, on the side that has more of the core. A tie
 * goes to the front. Returns the height of the core's start. */
TBVHI_INLINE double tbvhi_gap_to_plane(const tbvhi_obstacle *obstacle, tbvhi_gap *gap) {
    const double height = obstacle->height + gap->travel * obstacle->climb;
    const double side = copysign(1, 2 * height + obstacle->rise + DBL_MIN);
    tbvhi_scale(obstacle->normal, side, gap->normal);
    gap->approach = -side * obstacle->climb;
    gap->bend = 0;
    gap->distance = side * height + tbvhi_mind(side * obstacle->rise, 0);
    return height;
}

/* The shortest step from an edge to the core, which starts at `from` as seen from the edge's start. Returns the share
 * of the edge at which it begins. `axis` is NULL for a sphere. */
TBVHI_INLINE double tbvhi_step_from_edge(const double *axis, const double edge[3], const double from[3],
                                         double step[3]) {
    const double squared = tbvhi_dot(edge, edge) + DBL_MIN;
    double along = tbvhi_dot(from, edge), skew[3], moment[3];
    if (axis) {
        tbvhi_cross(axis, edge, skew);
        tbvhi_cross(edge, from, moment);
        along += tbvhi_dot(axis, edge) * tbvhi_clamp(tbvhi_dot(moment, skew) / (tbvhi_dot(skew, skew) + DBL_MIN), 0, 1);
    }
    const double share = tbvhi_mind(tbvhi_maxd(along * (1 / squared), 0), 1);
    tbvhi_add_scaled(from, edge, -share, step);
    if (axis) tbvhi_add_scaled(step, axis, tbvhi_clamp(-tbvhi_dot(step, axis) / tbvhi_dot(axis, axis), 0, 1), step);
    return share;
}

#define TBVHI_ALL_EDGES 7u

/* Measures the gap once the body has come `travel` far. A core that touches or pierces the triangle gets the way out
 * along the triangle's normal. */
TBVHI_NOINLINE void tbvhi_measure_gap(const tbvhi_body *body, const tbvhi_obstacle *obstacle, double travel,
                                      tbvhi_gap *gap) {
    const double *axis = body->is_capsule ? body->axis : NULL;
    gap->travel = travel;
    const double height = tbvhi_gap_to_plane(obstacle, gap);
    double start[3], probe[3];
    tbvhi_scale(body->dir, travel, start);
    tbvhi_subtract(start, obstacle->corners[1], probe);
    if (obstacle->rise != 0) tbvhi_add_scaled(probe, body->axis, tbvhi_clamp(-height / obstacle->rise, 0, 1), probe);
    /* The corners' weights at the core's point that is nearest to the plane, and a bit for each edge that it is beyond.
     */
    const double of_third = tbvhi_dot(probe, obstacle->inward[0]), of_first = tbvhi_dot(probe, obstacle->inward[1]);
    const double of_second = obstacle->area - of_first - of_third;
    unsigned beyond = (of_third > 0 ? 0 : 1u) | (of_first > 0 ? 0 : 2u) | (of_second > 0 ? 0 : 4u);
    if (!beyond) {
        gap->u = of_second / obstacle->area;
        gap->v = of_third / obstacle->area;
        return;
    }

    /* A point is nearest to one of those edges, and a segment to any. */
    double least = DBL_MAX, shortest[3] = {0, 0, 0};
    for (beyond = axis ? TBVHI_ALL_EDGES : beyond; beyond; beyond &= beyond - 1) {
        const unsigned i = tbvhi_lowest_bit(beyond);
        double from[3], step[3];
        tbvhi_subtract(start, obstacle->corners[i], from);
        const double share = tbvhi_step_from_edge(axis, obstacle->edges[i], from, step),
                     squared = tbvhi_dot(step, step);
        if (squared >= least) continue;
        least = squared;
        tbvhi_copy3(step, shortest);
        const double along = tbvhi_dot(obstacle->edges[i], body->dir);
        gap->bend = share * (1 - share) > 0 ? 1 - along * along / tbvhi_dot(obstacle->edges[i], obstacle->edges[i]) : 1;
        gap->u = i == 0 ? share : i == 1 ? 1 - share : 0;
        gap->v = i == 0 ? 0 : i == 1 ? share : 1 - share;
    }
    const double distance = sqrt(least);
    if (distance > obstacle->noise) {
        gap->distance = distance;
        tbvhi_scale(shortest, 1 / distance, gap->normal);
        gap->approach = -tbvhi_dot(shortest, body->dir) / distance;
    } else {
        gap->distance = tbvhi_mind(gap->distance, 0);
        if (obstacle->area == 0) gap->normal[2] = 1; /* any way leads out */
        gap->approach = -tbvhi_dot(gap->normal, body->dir);
    }
}

/* The triangle's end of the gap. */
TBVHI_INLINE void tbvhi_foot_of_gap(const tbvhi_obstacle *obstacle, const tbvhi_gap *gap, double foot[3]) {
    tbvhi_scale(obstacle->corners[0], 1 - gap->u - gap->v, foot);
    tbvhi_add_scaled(foot, obstacle->corners[1], gap->u, foot);
    tbvhi_add_scaled(foot, obstacle->corners[2], gap->v, foot);
}

#endif
