/* Seeded random numbers that are the same on every machine. Any value is a good seed, consecutive ones too. */
#ifndef SUPPORT_RANDOM_H
#define SUPPORT_RANDOM_H

#include "vec3.h"
#include <math.h>
#include <stdint.h>

/* SplitMix64 (Steele, Lea and Flood, 2014). */
static inline uint64_t random_bits(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15u;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebu;
    return bits ^ (bits >> 31);
}

/* In [0, 1): the top 24 bits, which a float holds exactly, over 2^24. */
static inline float random_float(uint64_t *state) { return (float)(random_bits(state) >> 40) / 16777216.0f; }

static inline float random_between(uint64_t *state, float lo, float hi) { return lo + (hi - lo) * random_float(state); }

static inline vec3 random_in_box(uint64_t *state, vec3 lo, vec3 hi) {
    float x = random_between(state, lo.x, hi.x), y = random_between(state, lo.y, hi.y);
    return v3(x, y, random_between(state, lo.z, hi.z));
}

/* A unit vector whose component along the unit vector `axis` is `height`. */
static inline vec3 random_around(uint64_t *state, vec3 axis, float height) {
    float angle = random_between(state, 0, 2 * PI), radius = sqrtf(1 - height * height);
    vec3 tangent = v3_perpendicular(axis);
    vec3 sideways = v3_step(v3_scale(tangent, cosf(angle)), v3_cross(axis, tangent), sinf(angle));
    return v3_step(v3_scale(axis, height), sideways, radius);
}

static inline vec3 random_direction(uint64_t *state) {
    return random_around(state, v3(0, 1, 0), random_between(state, -1, 1));
}

/* Cosine-weighted about a unit normal, and never in its plane. */
static inline vec3 random_diffuse(uint64_t *state, vec3 normal) {
    return random_around(state, normal, sqrtf(1 - random_float(state)));
}

#endif
