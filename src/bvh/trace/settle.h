/* ---- Settling a hit that floats leave in doubt ----
 *
 * Doubles settle nearly all of them. What doubles leave in doubt is settled in exact arithmetic. */
#ifndef TBVHI_TRACE_SETTLE_H
#define TBVHI_TRACE_SETTLE_H

#include "../../format.h"
#include "../base/platform.h"
#include "../base/exact.h"

/* A ray and a triangle. The axes are in the order of the shear, so the direction is largest in z. */
typedef struct tbvhi_encounter {
    float vertices[3][3], origin[3], dir[3];
} tbvhi_encounter;

typedef struct tbvhi_crossing {
    double t, u, v;
    bool front;
} tbvhi_crossing;

/* The edge function opposite a vertex is that vertex's weight in the hit point. The three have one sign if the ray's
 * line passes through the triangle. They are scaled by dir[2], and each is off by at most `error`. */
typedef struct tbvhi_weights {
    double of[3], error;
} tbvhi_weights;

TBVHI_INLINE double tbvhi_least_weight(const tbvhi_weights *weights, double sign) {
    const double a = sign * weights->of[0], b = sign * weights->of[1], c = sign * weights->of[2];
    const double least = a < b ? a : b;
    return least < c ? least : c;
}

#define TBVHI_DOUBLE_EDGE_ERROR (16 * TBVHI_DOUBLE_ROUNDING)

/* The test of the instruction sets once more. Its x and y are scaled by dir[2], which spares a division. */
TBVHI_INLINE tbvhi_weights tbvhi_weigh_in_doubles(const tbvhi_encounter *encounter, double z[3]) {
    const float *origin = encounter->origin, *dir = encounter->dir;
    double x[3], y[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const float *vertex = encounter->vertices[i];
        z[i] = (double)vertex[2] - origin[2];
        x[i] = ((double)vertex[0] - origin[0]) * dir[2] - z[i] * dir[0];
        y[i] = ((double)vertex[1] - origin[1]) * dir[2] - z[i] * dir[1];
    }
    const double across = (fabs(x[0]) + fabs(y[0])) + (fabs(x[1]) + fabs(y[1])) + (fabs(x[2]) + fabs(y[2]));
    const double along = (fabs(z[0]) + fabs(z[1]) + fabs(z[2])) * fabsf(dir[2]);
    const tbvhi_weights weights = {{x[1] * y[2] - y[1] * x[2], x[2] * y[0] - y[2] * x[0], x[0] * y[1] - y[0] * x[1]},
                                   TBVHI_DOUBLE_EDGE_ERROR * across * (across + along)};
    return weights;
}

/* Gives a ray that is exactly on the edge from a to b to just one of the triangles there. It imagines the ray moved by
 * (e, e * e) for a vanishingly small e, and returns the sign that the edge function then has. */
static double tbvhi_beside_edge(const float a[3], const float b[3], const float dir[3]) {
    const double moved_in_x = tbvhi_triple_product(tbvhi_zero, tbvhi_unit_vectors[0], dir, a, b);
    return moved_in_x != 0 ? moved_in_x : tbvhi_triple_product(tbvhi_zero, tbvhi_unit_vectors[1], dir, a, b);
}

/* False if the ray's line misses, or lies in the triangle's plane. */
TBVHI_NOINLINE bool tbvhi_weigh_exactly(const tbvhi_encounter *encounter, bool edges_once, tbvhi_weights *weights) {
    bool above = false, below = false;
    for (unsigned i = 0; i < 3; i++) {
        const float *a = encounter->vertices[(i + 1) % 3], *b = encounter->vertices[(i + 2) % 3];
        const double edge = tbvhi_triple_product(a, b, encounter->origin, tbvhi_zero, encounter->dir);
        const double side = edge == 0 && edges_once ? tbvhi_beside_edge(a, b, encounter->dir) : edge;
        above |= side > 0;
        below |= side < 0;
        weights->of[i] = edge * encounter->dir[2];
    }
    const double sum = weights->of[0] + weights->of[1] + weights->of[2];
    weights->error = fabs(sum) * TBVHI_ROUNDING;
    return !(above && below) && sum != 0;
}

/* Where the ray meets the triangle's plane. The error is two roundings of t, however wide the triangle is. */
TBVHI_NOINLINE double tbvhi_meet_plane(const tbvhi_encounter *encounter) {
    const float *a = encounter->vertices[0], *b = encounter->vertices[1], *c = encounter->vertices[2];
    const double height = tbvhi_triple_product(encounter->origin, a, b, encounter->origin, c);
    return height == 0 ? 0 : height / tbvhi_triple_product(a, b, c, tbvhi_zero, encounter->dir);
}

/* Doubles will do for a ray that is clear of the edges if they give u and v to within this. */
#define TBVHI_COARSEST_WEIGHT (1.0 / 4096)

/* False if the ray's line misses, and perhaps if it hits before tmin. A ray that doubles cannot tell from an edge hits
 * the triangles on both sides, unless each edge must count once. */
TBVHI_INLINE bool tbvhi_settle(const tbvhi_encounter *encounter, float tmin, bool edges_once,
                               tbvhi_crossing *crossing) {
    double z[3];
    tbvhi_weights weights = tbvhi_weigh_in_doubles(encounter, z);
    const double *of = weights.of;
    const double lowest = tbvhi_least_weight(&weights, 1), highest = -tbvhi_least_weight(&weights, -1);
    if (lowest < -weights.error && highest > weights.error) return false;
    const bool on_edge = lowest <= weights.error && highest >= -weights.error;
    const double tolerance = !on_edge ? TBVHI_COARSEST_WEIGHT : edges_once ? 0 : TBVHI_ROUNDING;
    if (!(weights.error < tolerance * fabs(of[0] + of[1] + of[2])) &&
        !tbvhi_weigh_exactly(encounter, edges_once, &weights))
        return false;

    const double facing = (of[0] + of[1] + of[2]) * encounter->dir[2], per_facing = 1 / facing;
    crossing->front = facing < 0;
    crossing->u = fabs(of[1] * per_facing * encounter->dir[2]);
    crossing->v = fabs(of[2] * per_facing * encounter->dir[2]);
    crossing->t = (of[0] * z[0] + of[1] * z[1] + of[2] * z[2]) * per_facing;

    /* The weights' error moves the hit along the ray in proportion to the triangle's depth. */
    const double t_error = 2 * weights.error * (fabs(z[1] - z[0]) + fabs(z[2] - z[0])) * fabs(per_facing);
    if (t_error <= fabs(crossing->t) * TBVHI_ROUNDING) return true;
    if (crossing->t + 2 * t_error <= tmin) return false;
    crossing->t = tbvhi_meet_plane(encounter);
    return true;
}

#endif
