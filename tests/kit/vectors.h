/* Double-precision vectors, seeded random numbers, and the library's small types made from them. */
#ifndef VECTORS_H
#define VECTORS_H

#include "tiny_bvh.h"

#include <math.h>
#include <string.h>

typedef struct vec {
    double x, y, z;
} vec;

static inline vec xyz(double x, double y, double z) {
    vec v = {x, y, z};
    return v;
}

static inline vec load(const float *p) { return xyz(p[0], p[1], p[2]); }
static inline vec add(vec a, vec b) { return xyz(a.x + b.x, a.y + b.y, a.z + b.z); }
static inline vec sub(vec a, vec b) { return xyz(a.x - b.x, a.y - b.y, a.z - b.z); }
static inline vec mul(vec a, double s) { return xyz(a.x * s, a.y * s, a.z * s); }
static inline vec along(vec a, vec b, double t) { return add(a, mul(b, t)); }
static inline vec mix(vec a, vec b, double t) { return along(a, sub(b, a), t); }
static inline double dot(vec a, vec b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
static inline vec cross(vec a, vec b) {
    return xyz(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x);
}
static inline double length(vec a) { return sqrt(dot(a, a)); }
static inline vec unit(vec a) { return mul(a, 1 / length(a)); }
static inline double component(vec a, int axis) { return axis == 0 ? a.x : axis == 1 ? a.y : a.z; }
static inline vec perpendicular(vec a) { return unit(fabs(a.x) > fabs(a.z) ? xyz(-a.y, a.x, 0) : xyz(0, -a.z, a.y)); }

static inline vec barycentric(const vec corners[3], double u, double v) {
    return along(along(mul(corners[0], 1 - u - v), corners[1], u), corners[2], v);
}

static inline void store(float *p, vec a) {
    p[0] = (float)a.x;
    p[1] = (float)a.y;
    p[2] = (float)a.z;
}

/* Three rows of four, as in tbvh_instance.transform. */
typedef struct affine {
    float m[12];
} affine;

static inline affine affine_of(vec x_axis, vec y_axis, vec z_axis, vec offset) {
    const vec columns[4] = {x_axis, y_axis, z_axis, offset};
    affine a;
    for (int i = 0; i < 12; i++) a.m[i] = (float)component(columns[i % 4], i / 4);
    return a;
}

static inline affine stretched(vec scale, vec offset) {
    return affine_of(xyz(scale.x, 0, 0), xyz(0, scale.y, 0), xyz(0, 0, scale.z), offset);
}

static inline affine scaled(double scale) { return stretched(xyz(scale, scale, scale), xyz(0, 0, 0)); }
static inline affine moved(double x, double y, double z) { return stretched(xyz(1, 1, 1), xyz(x, y, z)); }
static inline vec column(const affine *a, int i) { return xyz(a->m[i], a->m[4 + i], a->m[8 + i]); }

static inline vec apply(const affine *a, vec p) {
    return along(along(along(column(a, 3), column(a, 0), p.x), column(a, 1), p.y), column(a, 2), p.z);
}

static inline tbvh_ray ray_along(vec origin, vec dir) {
    tbvh_ray ray = {{0, 0, 0}, 0, {0, 0, 0}, INFINITY};
    store(ray.origin, origin);
    store(ray.dir, dir);
    return ray;
}

/* Reaches the target at t = 1, as nearly as it can from the rounded origin. */
static inline tbvh_ray ray_at(vec origin, vec target) {
    tbvh_ray ray = ray_along(origin, target);
    store(ray.dir, sub(target, load(ray.origin)));
    return ray;
}

static inline tbvh_query query_on_threads(unsigned threads) {
    const tbvh_query query = {threads, 0, TBVH_CULL_NONE, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, false, 0};
    return query;
}

static inline tbvh_sphere sphere_at(vec center, double radius) {
    tbvh_sphere sphere = {{0, 0, 0}, (float)radius};
    store(sphere.center, center);
    return sphere;
}

static inline tbvh_sweep sweep_of(vec origin, vec axis, double radius, vec dir, double tmax) {
    tbvh_sweep sweep = {{0, 0, 0}, (float)radius, {0, 0, 0}, (float)tmax, {0, 0, 0}};
    store(sweep.origin, origin);
    store(sweep.axis, axis);
    store(sweep.dir, dir);
    return sweep;
}

static inline tbvh_box box_around(vec center, vec reach) {
    tbvh_box box;
    store(box.lo, sub(center, reach));
    store(box.hi, add(center, reach));
    return box;
}

static inline tbvh_box box_of_sphere(const tbvh_sphere *sphere) {
    return box_around(load(sphere->center), mul(xyz(1, 1, 1), sphere->radius));
}

/* The high half of a 64-bit linear congruential generator, with Knuth's constants. The state is the seed. */
typedef uint64_t rng;

static inline uint32_t random_bits(rng *r) {
    *r = *r * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(*r >> 32);
}

static inline size_t random_below(rng *r, size_t limit) { return (size_t)(random_bits(r) * (uint64_t)limit >> 32); }
static inline double uniform(rng *r, double lo, double hi) { return lo + (hi - lo) * random_bits(r) / 4294967296.0; }
static inline double log_uniform(rng *r, double lo, double hi) { return lo * pow(hi / lo, uniform(r, 0, 1)); }

static inline vec random_point(rng *r, double reach) {
    vec p;
    p.x = uniform(r, -reach, reach);
    p.y = uniform(r, -reach, reach);
    p.z = uniform(r, -reach, reach);
    return p;
}

static inline vec random_direction(rng *r) { return unit(random_point(r, 1)); }

/* A rotation after a scaling along the axes, then a move. */
static inline affine random_rotation(rng *r, vec scale, vec offset) {
    const vec x = random_direction(r), y = unit(cross(x, random_direction(r)));
    return affine_of(mul(x, scale.x), mul(y, scale.y), mul(cross(x, y), scale.z), offset);
}

static inline tbvh_instance instance_with(tbvh_bvh *bvh, affine transform, uint32_t mask) {
    tbvh_instance instance = {bvh, {0}, mask};
    memcpy(instance.transform, transform.m, sizeof transform.m);
    return instance;
}

static inline vec on_axis(unsigned axis, double distance) {
    return mul(xyz(axis == 0, axis == 1, axis == 2), distance);
}

#endif
