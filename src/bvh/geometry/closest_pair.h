/* ---- The nearest points of two trees ---- */
#ifndef TBVHI_GEOMETRY_CLOSEST_PAIR_H
#define TBVHI_GEOMETRY_CLOSEST_PAIR_H

#include "../api.h"
#include "../api/collisions.h"
#include "../../format.h"
#include "../../traps.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/vector3.h"
#include "../query/distance.h"
#include "triangles_meet.h"
#include "pairing.h"
#include "leaf_pairs.h"
#include "pair_walk.h"

/* A point of each of two triangles. */
typedef struct tbvhi_point_pair {
    double squared_distance, u[2], v[2];
} tbvhi_point_pair;

/* Tries the point that is `share` of the way along an edge of the triangle `own`, with its nearest on the other. So
 * whatever rounding did to the share, the distance is that between two points of the triangles. */
TBVHI_NOINLINE void tbvhi_try_edge_point(double triangles[2][3][3], unsigned own, unsigned edge, double share,
                                         tbvhi_point_pair *best) {
    const double *from = triangles[own][edge], *to = triangles[own][(edge + 1) % 3];
    double point[3], u, v;
    for (unsigned axis = 0; axis < 3; axis++) point[axis] = from[axis] + share * (to[axis] - from[axis]);
    const double squared = tbvhi_nearest_on_triangle(triangles[!own], point, &u, &v);
    if (!(squared < best->squared_distance)) return;
    best->squared_distance = squared;
    best->u[own] = edge == 0 ? share : edge == 1 ? 1 - share : 0;
    best->v[own] = edge == 0 ? 0 : edge == 1 ? share : 1 - share;
    best->u[!own] = u;
    best->v[!own] = v;
}

/* Tries the points where the edges of each triangle pass through the plane of the other. */
static void tbvhi_try_crossings(double triangles[2][3][3], double edges[2][3][3], tbvhi_point_pair *best) {
    for (unsigned own = 0; own < 2; own++) {
        double normal[3], offset[3];
        tbvhi_cross(edges[!own][0], edges[!own][1], normal);
        for (unsigned edge = 0; edge < 3; edge++) {
            tbvhi_subtract(triangles[!own][0], triangles[own][edge], offset);
            const double height = tbvhi_dot(offset, normal), rise = tbvhi_dot(edges[own][edge], normal);
            if (fabs(height) < fabs(rise) && (height > 0) == (rise > 0))
                tbvhi_try_edge_point(triangles, own, edge, height / rise, best);
        }
    }
}

/* Triangles that are apart are nearest at a vertex of one of them, or between the ends of an edge of each. */
TBVHI_NOINLINE tbvhi_point_pair tbvhi_nearest_points(double triangles[2][3][3]) {
    tbvhi_point_pair best = {DBL_MAX, {0, 0}, {0, 0}};
    double edges[2][3][3];
    for (unsigned i = 0; i < 6; i++) {
        const unsigned own = i / 3, edge = i % 3;
        tbvhi_subtract(triangles[own][(edge + 1) % 3], triangles[own][edge], edges[own][edge]);
        tbvhi_try_edge_point(triangles, own, edge, 0, &best);
    }
    for (unsigned i = 0; i < 9; i++) {
        const double *first = edges[0][i / 3], *second = edges[1][i % 3];
        double normal[3], offset[3], across[3];
        tbvhi_cross(first, second, normal);
        tbvhi_subtract(triangles[1][i % 3], triangles[0][i / 3], offset);
        tbvhi_cross(normal, offset, across);
        const double whole = tbvhi_dot(normal, normal), along_first = tbvhi_dot(across, second),
                     along_second = tbvhi_dot(across, first);
        if (along_first > 0 && along_first < whole && along_second > 0 && along_second < whole)
            tbvhi_try_edge_point(triangles, 0, i / 3, along_first / whole, &best);
    }
    if (tbvhi_triangles_meet(triangles)) {
        tbvhi_try_crossings(triangles, edges, &best);
        best.squared_distance = 0;
    }
    return best;
}

/* More steps than this seldom rule out what these have not. */
#define TBVHI_PROJECTION_STEPS 4u

/* Rules most triangles out cheaply. Going from a point of one to its nearest on the other, and back, gives a direction
 * in which their gap is close to their distance. */
static bool tbvhi_are_beyond(double triangles[2][3][3], double limit) {
    tbvhi_spot spots[2];
    spots[1] = tbvhi_spot_on_triangle(triangles[1], 1.0 / 3, 1.0 / 3);
    for (unsigned step = 0; step < TBVHI_PROJECTION_STEPS; step++) {
        const unsigned own = step % 2;
        double u, v, way[3], first[3], second[3], end = -DBL_MAX, start = DBL_MAX, reach = 0;
        const double squared = tbvhi_nearest_on_triangle(triangles[own], spots[!own].at, &u, &v);
        if (squared <= limit * limit) return false;
        spots[own] = tbvhi_spot_on_triangle(triangles[own], u, v);
        tbvhi_subtract(spots[1].at, spots[0].at, way);
        for (unsigned i = 0; i < 3; i++) {
            tbvhi_subtract(triangles[0][i], spots[0].at, first);
            tbvhi_subtract(triangles[1][i], spots[0].at, second);
            end = tbvhi_maxd(end, tbvhi_dot(first, way));
            start = tbvhi_mind(start, tbvhi_dot(second, way));
            reach += tbvhi_dot(first, first) + tbvhi_dot(second, second);
        }
        if (start - end > (limit + TBVHI_PLACING_ERROR * sqrt(reach)) * tbvhi_length_of(way)) return true;
    }
    return false;
}

typedef struct tbvhi_pair_distance {
    tbvhi_pair_search search; /* first, so that the judge can cast it */
    double distance_to_beat;
    float max_distance;
    tbvh_point *points;
} tbvhi_pair_distance;

/* The search passes over what can be nearer by only this share. It exceeds the slack of the gaps, so that trees whose
 * sizes floats cannot tell beside their distance are not compared triangle by triangle. */
#define TBVHI_PAIR_TOLERANCE (1.5 * TBVHI_GAP_ERROR)

static void tbvhi_judge_distance(tbvhi_pair_search *search, tbvh_pair pair, double triangles[2][3][3]) {
    tbvhi_pair_distance *nearest = (tbvhi_pair_distance *)search;
    if (tbvhi_are_beyond(triangles, nearest->distance_to_beat)) return;
    const tbvhi_point_pair candidate = tbvhi_nearest_points(triangles);
    const double distance = sqrt(candidate.squared_distance);
    if (!(distance <= nearest->distance_to_beat)) return;
    if (tbvhi_saturate(distance) > nearest->max_distance || !tbvhi_passes_pair_filter(search, &pair)) return;
    tbvhi_spot spots[2];
    for (unsigned own = 0; own < 2; own++) {
        tbvh_point *point = &nearest->points[own];
        spots[own] = tbvhi_spot_on_triangle(triangles[own], candidate.u[own], candidate.v[own]);
        for (unsigned axis = 0; axis < 3; axis++) point->position[axis] = tbvhi_saturate(spots[own].at[axis]);
        point->distance = tbvhi_saturate(distance);
        point->u = (float)candidate.u[own];
        point->v = (float)candidate.v[own];
        point->prim = own ? pair.second.prim : pair.first.prim;
        point->instance = own ? pair.second.instance : pair.first.instance;
    }
    tbvhi_subtract(spots[1].at, spots[0].at, search->way);
    tbvhi_normalize(search->way);
    /* All the triangles around a nearest vertex tie, and a gain that no float shows is not worth measuring them. */
    nearest->distance_to_beat = distance * (1.0 - TBVHI_ROUNDING / 4.0);
    search->limit = distance * (1 - TBVHI_PAIR_TOLERANCE);
    search->is_done = distance == 0 || (search->query && search->query->stop_at_first);
}

static tbvh_status tbvhi_measure_trees(const tbvh_bvh *first, const tbvh_bvh *second, const float *transform,
                                       float max_distance, tbvh_point points[2], const tbvh_query *query) {
    if (tbvhi_is_nan(max_distance) || max_distance < 0.0f) return TBVH_ERROR_VALUE;
    tbvhi_pair_distance nearest;
    nearest.max_distance = tbvhi_is_finite(max_distance) ? max_distance : FLT_MAX;
    nearest.points = points;
    nearest.search.judge = tbvhi_judge_distance;
    /* A distance counts if it rounds to the maximum. Without one, it may exceed any float. */
    nearest.search.limit =
        tbvhi_is_finite(max_distance) ? max_distance * (1.0 + FLT_EPSILON) : (double)FLT_MAX * FLT_MAX;
    nearest.distance_to_beat = nearest.search.limit;
    nearest.search.measures = true;
    nearest.search.is_one_tree = false;
    const tbvh_status status = tbvhi_begin_search(&nearest.search, first, second, transform, query);
    if (status == TBVH_OK) tbvhi_search_two_trees(&nearest.search, first, second, transform);
    return status;
}

TBVH_API tbvh_status tbvh_closest_pair(const tbvh_bvh *first, const tbvh_bvh *second, const float *transform,
                                       float max_distance, tbvh_point points[2], const tbvh_query *query) {
    const tbvh_point none = {{0.0f, 0.0f, 0.0f}, max_distance, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE};
    if (points) points[0] = points[1] = none;
    if (!first || !second || !points) return TBVH_ERROR_ARGUMENT;
    tbvh_status status;
    TBVHI_WITHOUT_TRAPS(status = tbvhi_measure_trees(first, second, transform, max_distance, points, query));
    return status;
}

#endif
