/* ---- Distances from a point, for closest points and for spheres ---- */
#ifndef TBVHI_QUERY_DISTANCE_H
#define TBVHI_QUERY_DISTANCE_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/vector3.h"
#include "../base/transform.h"

static bool tbvhi_sphere_is_usable(const tbvh_sphere *sphere) {
    return tbvhi_all_finite(sphere->center, 3) && !tbvhi_is_nan(sphere->radius) && sphere->radius >= 0.0f;
}

/* The point of a triangle nearest to `from`, as u and v; returns the squared distance. It is found by the signs of
 * dot products, and never by comparing distances, which tie from afar. */
static double tbvhi_nearest_on_triangle(double vertices[3][3], const double from[3], double *u, double *v) {
    double edges[3][3], to_point[3][3], normal[3], weights[3], across[3];
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_subtract(vertices[(i + 1) % 3], vertices[i], edges[i]);
        tbvhi_subtract(from, vertices[i], to_point[i]);
    }
    tbvhi_cross(edges[0], edges[1], normal);
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_cross(edges[i], to_point[i], across);
        weights[i] = tbvhi_dot(across, normal); /* of the vertex opposite edge i */
    }
    if (weights[0] > 0 && weights[1] > 0 && weights[2] > 0) {
        const double height = tbvhi_dot(to_point[0], normal), sum = weights[0] + weights[1] + weights[2];
        *u = weights[2] / sum;
        *v = weights[0] / sum;
        return height * height / tbvhi_dot(normal, normal);
    }

    /* The point is on an edge that `from` lies beyond, unless the way along that edge ends at a corner from which the
     * next edge leads nearer still. */
    unsigned edge = weights[0] <= 0 ? 0 : weights[1] <= 0 ? 1 : 2;
    const unsigned next = (edge + 1) % 3, previous = (edge + 2) % 3;
    if (tbvhi_dot(to_point[next], edges[edge]) >= 0 && tbvhi_dot(to_point[next], edges[next]) > 0)
        edge = next;
    else if (tbvhi_dot(to_point[edge], edges[edge]) <= 0 && tbvhi_dot(to_point[edge], edges[previous]) < 0)
        edge = previous;
    const double along = tbvhi_dot(to_point[edge], edges[edge]), length = tbvhi_dot(edges[edge], edges[edge]);
    const double share = along <= 0 ? 0 : along >= length ? 1 : along / length;
    for (unsigned axis = 0; axis < 3; axis++) across[axis] = to_point[edge][axis] - share * edges[edge][axis];
    *u = edge == 0 ? share : edge == 1 ? 1 - share : 0;
    *v = edge == 0 ? 0 : edge == 1 ? share : 1 - share;
    return tbvhi_dot(across, across);
}

/* A point of the world, and how far rounding may have moved it on each axis. */
typedef struct tbvhi_spot {
    double at[3], error[3];
} tbvhi_spot;

/* A spot's error, as a share of the numbers that went into it. */
#define TBVHI_SPOT_ERROR (4 * DBL_EPSILON)

/* `transform` may be NULL, for the identity. */
static tbvhi_spot tbvhi_spot_in_world(const float *transform, const float point[3]) {
    tbvhi_spot spot = {{0, 0, 0}, {0, 0, 0}};
    tbvhi_to_world(transform, point, spot.at);
    for (size_t axis = 0; axis < 3 && transform; axis++) {
        const float *row = transform + 4 * axis;
        spot.error[axis] = TBVHI_SPOT_ERROR * (fabs((double)row[0] * point[0]) + fabs((double)row[1] * point[1]) +
                                               fabs((double)row[2] * point[2]) + fabsf(row[3]));
    }
    return spot;
}

static tbvhi_spot tbvhi_spot_on_triangle(double vertices[3][3], double u, double v) {
    tbvhi_spot spot;
    for (unsigned axis = 0; axis < 3; axis++) {
        const double start = vertices[0][axis], first = vertices[1][axis] - start, second = vertices[2][axis] - start;
        spot.at[axis] = start + u * first + v * second;
        spot.error[axis] = TBVHI_SPOT_ERROR * (fabs(start) + fabs(first) + fabs(second));
    }
    return spot;
}

/* The squared distance from c to p, less that to q, and the most by which rounding can have changed it. The form is
 * (p - q) . (p + q - 2c), whose error grows only with the distance, and not with its square. An axis on which the two
 * agree adds no error. */
TBVHI_INLINE double tbvhi_excess(const tbvhi_spot *p, const tbvhi_spot *q, const double c[3], double *doubt) {
    double excess = 0;
    *doubt = 0;
    for (unsigned axis = 0; axis < 3; axis++) {
        const double step = p->at[axis] - q->at[axis], to_p = p->at[axis] - c[axis], to_q = q->at[axis] - c[axis];
        const double error = step == 0 ? 0 : p->error[axis] + q->error[axis] + TBVHI_SPOT_ERROR * fabs(step);
        excess += step * (to_p + to_q);
        *doubt += error * (fabs(to_p) + fabs(to_q) + error);
    }
    return excess;
}

#endif
