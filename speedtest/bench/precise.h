/* What the oracle's files share: arithmetic in double precision, and the forms of their answers. */
#ifndef SPEEDTEST_BENCH_PRECISE_H
#define SPEEDTEST_BENCH_PRECISE_H

#include <float.h>
#include <math.h>
#include <stdbool.h>

/* How far single precision may move a vertex, as a share of the largest coordinate in the calculation: a handful of
 * roundings of half an epsilon each, with room to spare. */
#define ROUNDING (8.0 * FLT_EPSILON)

typedef struct ray_truth {
    bool may_hit;
    double must_hit_by; /* INFINITY if the ray may miss */
} ray_truth;

/* A point of the geometry with the unit normal of its front, and how far rounding may move each. */
typedef struct surface_truth {
    double position[3], normal[3], position_error, normal_error;
} surface_truth;

/* Unlike fmax and fmin, these are inlined. */
static inline double larger(double a, double b) { return a > b ? a : b; }
static inline double smaller(double a, double b) { return a < b ? a : b; }
static inline double largest(const double p[3]) { return larger(p[0], larger(p[1], p[2])); }
static inline double smallest(const double p[3]) { return smaller(p[0], smaller(p[1], p[2])); }
static inline double magnitude(const double p[3]) { return larger(largest(p), -smallest(p)); }
static inline double dot(const double a[3], const double b[3]) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

static inline void widen(const float p[3], double out[3]) {
    for (int k = 0; k < 3; k++) out[k] = p[k];
}

static inline void subtract(const double a[3], const double b[3], double out[3]) {
    for (int k = 0; k < 3; k++) out[k] = a[k] - b[k];
}

static inline void step(const double from[3], const double dir[3], double t, double out[3]) {
    for (int k = 0; k < 3; k++) out[k] = from[k] + t * dir[k];
}

static inline void cross(const double a[3], const double b[3], double out[3]) {
    for (int k = 0; k < 3; k++) out[k] = a[(k + 1) % 3] * b[(k + 2) % 3] - a[(k + 2) % 3] * b[(k + 1) % 3];
}

static inline double distance_between(const double a[3], const double b[3]) {
    double gap[3];
    subtract(a, b, gap);
    return sqrt(dot(gap, gap));
}

/* Returns the length that the vector had. The zero vector stays zero. */
static inline double make_unit(double p[3]) {
    const double length = sqrt(dot(p, p));
    for (int k = 0; length > 0 && k < 3; k++) p[k] /= length;
    return length;
}

#endif
