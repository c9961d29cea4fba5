/* The oracle's triangles, and their distance from a point. */
#ifndef SPEEDTEST_BENCH_ORACLE_TRIANGLE_H
#define SPEEDTEST_BENCH_ORACLE_TRIANGLE_H

#include "precise.h"
#include "support/scene.h"
#include "support/vec3.h"
#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct triangle {
    double v[3][3];
} triangle;

/* `transform` may be NULL. */
static inline void transform_point(vec3 p, const float *transform, double out[3]) {
    double given[3] = {p.x, p.y, p.z};
    for (size_t k = 0; k < 3; k++) {
        const float *row = transform ? transform + 4 * k : NULL;
        out[k] = row ? row[0] * given[0] + row[1] * given[1] + row[2] * given[2] + row[3] : given[k];
    }
}

/* False for a triangle that is not finite, which no query may find. */
static inline bool transform_triangle(const scene *mesh, size_t prim, const float *transform, triangle *out) {
    double sum = 0;
    for (size_t i = 0; i < 3; i++) {
        transform_point(scene_vertex(mesh, prim, i), transform, out->v[i]);
        sum += out->v[i][0] + out->v[i][1] + out->v[i][2];
    }
    return fabs(sum) <= DBL_MAX;
}

static inline double point_slack(const triangle *tri, const double p[3]) {
    double sizes[3] = {magnitude(tri->v[0]), magnitude(tri->v[1]), magnitude(tri->v[2])};
    return 2 * ROUNDING * larger(largest(sizes), magnitude(p));
}

/* The distance to the plane if the point lies over the triangle, or else to the nearest edge. It is INFINITY for a
 * triangle without area. */
static inline double distance_to_triangle(const triangle *tri, const double p[3]) {
    double edges[3][3], normal[3], offset[3], inward[3], nearest = INFINITY;
    for (int i = 0; i < 3; i++) subtract(tri->v[(i + 1) % 3], tri->v[i], edges[i]);
    cross(edges[0], edges[1], normal);
    if (dot(normal, normal) == 0) return INFINITY;
    bool over = true;
    for (int i = 0; i < 3; i++) {
        subtract(p, tri->v[i], offset);
        cross(normal, edges[i], inward);
        over = over && dot(inward, offset) > 0;
        double along = smaller(larger(dot(offset, edges[i]) / dot(edges[i], edges[i]), 0), 1);
        double foot[3] = {along * edges[i][0], along * edges[i][1], along * edges[i][2]};
        nearest = smaller(nearest, distance_between(offset, foot));
    }
    return over ? fabs(dot(offset, normal)) / sqrt(dot(normal, normal)) : nearest;
}

/* Whether u and v name a point of the triangle that is within `slack` of `position`. */
static inline bool lies_on(const triangle *tri, double u, double v, const double position[3], double slack) {
    double blended[3];
    for (int k = 0; k < 3; k++) blended[k] = (1 - u - v) * tri->v[0][k] + u * tri->v[1][k] + v * tri->v[2][k];
    return u >= -ROUNDING && v >= -ROUNDING && u + v <= 1 + ROUNDING && distance_between(position, blended) <= slack;
}

static inline bool box_is_beyond(const triangle *tri, const double p[3], double distance) {
    double squared = 0;
    for (int k = 0; k < 3; k++) {
        double spread[3] = {tri->v[0][k], tri->v[1][k], tri->v[2][k]};
        double gap = larger(larger(smallest(spread) - p[k], p[k] - largest(spread)), 0);
        squared += gap * gap;
    }
    return squared > distance * distance;
}

#endif
