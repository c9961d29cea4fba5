/* Just enough vector arithmetic for the speedtest and the examples. */
#ifndef SUPPORT_VEC3_H
#define SUPPORT_VEC3_H

#include <math.h>
#include <stdbool.h>

#define PI 3.14159265358979f
#define GOLDEN_ANGLE 2.39996323f

typedef struct vec3 {
    float x, y, z;
} vec3;

static inline vec3 v3(float x, float y, float z) {
    vec3 v = {x, y, z};
    return v;
}

static inline vec3 v3_load(const float p[3]) { return v3(p[0], p[1], p[2]); }

static inline void v3_store(float p[3], vec3 v) {
    p[0] = v.x;
    p[1] = v.y;
    p[2] = v.z;
}

static inline vec3 v3_add(vec3 a, vec3 b) { return v3(a.x + b.x, a.y + b.y, a.z + b.z); }
static inline vec3 v3_sub(vec3 a, vec3 b) { return v3(a.x - b.x, a.y - b.y, a.z - b.z); }
static inline vec3 v3_mul(vec3 a, vec3 b) { return v3(a.x * b.x, a.y * b.y, a.z * b.z); }
static inline vec3 v3_scale(vec3 a, float s) { return v3(a.x * s, a.y * s, a.z * s); }
static inline vec3 v3_step(vec3 from, vec3 dir, float t) { return v3_add(from, v3_scale(dir, t)); }
static inline vec3 v3_mix(vec3 a, vec3 b, float t) { return v3_step(a, v3_sub(b, a), t); }
static inline vec3 v3_min(vec3 a, vec3 b) { return v3(fminf(a.x, b.x), fminf(a.y, b.y), fminf(a.z, b.z)); }
static inline vec3 v3_max(vec3 a, vec3 b) { return v3(fmaxf(a.x, b.x), fmaxf(a.y, b.y), fmaxf(a.z, b.z)); }
static inline float v3_dot(vec3 a, vec3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
static inline bool v3_finite(vec3 a) { return isfinite(a.x) && isfinite(a.y) && isfinite(a.z); }

static inline vec3 v3_cross(vec3 a, vec3 b) {
    return v3(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x);
}

/* Summed in double, so that the squares of very small and very large scenes stay in range. */
static inline float v3_length(vec3 a) { return (float)sqrt((double)a.x * a.x + (double)a.y * a.y + (double)a.z * a.z); }

/* The zero vector stays zero. */
static inline vec3 v3_unit(vec3 a) {
    float length = v3_length(a);
    return length > 0 ? v3(a.x / length, a.y / length, a.z / length) : a;
}

/* Some unit vector at right angles to the unit vector `a`. */
static inline vec3 v3_perpendicular(vec3 a) {
    return v3_unit(v3_cross(a, fabsf(a.x) < 0.5f ? v3(1, 0, 0) : v3(0, 1, 0)));
}

/* A direction under a transform of three rows of four. */
static inline vec3 v3_transform(const float rows[12], vec3 p) {
    return v3(v3_dot(v3_load(rows), p), v3_dot(v3_load(rows + 4), p), v3_dot(v3_load(rows + 8), p));
}

/* Rodrigues' formula. The axis has unit length. */
static inline vec3 v3_rotate(vec3 p, vec3 axis, float angle) {
    vec3 along = v3_scale(axis, v3_dot(axis, p));
    return v3_step(v3_step(along, v3_sub(p, along), cosf(angle)), v3_cross(axis, p), sinf(angle));
}

#endif
