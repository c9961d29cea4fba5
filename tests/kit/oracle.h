/* Brute force in double precision. It knows how far single-precision rounding can move each answer, and so sorts the
 * primitives into those that must be found, those that may be, and those that must not. */
#ifndef ORACLE_H
#define ORACLE_H

#include "geometry.h"
#include "vectors.h"
#include "tiny_bvh.h"

#include <float.h>

/* The error allowed in a position, as a share of the magnitudes that went into it. */
#define ROUNDING (4.0 * FLT_EPSILON)

/* A hit that a ray may have. The slacks are the errors allowed in it, and a `certain` one must be found. */
typedef struct crossing {
    double t, u, v, t_slack, uv_slack;
    uint32_t prim, instance;
    bool certain;
} crossing;

/* The crossings of ray i are those from first[i] up to first[i + 1]. The rays are borrowed. */
typedef struct ray_oracle {
    const tbvh_ray *rays;
    crossing *crossings;
    size_t *first;
    size_t count, capacity;
    size_t certain_hits; /* rays that must hit: a test whose rays all graze would prove nothing */
} ray_oracle;

ray_oracle ray_oracle_solve(const geometry *g, const tbvh_ray *rays, size_t count, visibility v);
void ray_oracle_check_closest(const ray_oracle *oracle, size_t ray, const tbvh_hit *hit);
void ray_oracle_check_all(const ray_oracle *oracle, size_t ray, const tbvh_hit *hits, size_t count);
void ray_oracle_free(ray_oracle *oracle);

bool is_miss(const tbvh_ray *ray, const tbvh_hit *hit);
static inline bool mask_sees(uint32_t a, uint32_t b) { return !a || !b || (a & b); }

/* The distance from a point to the geometry. With a filter, its alphas must be below 0 or above 1. */
double oracle_distance(const geometry *g, vec from, visibility v);
void oracle_check_point(const geometry *g, const tbvh_sphere *query, visibility v, double distance,
                        const tbvh_point *point);

/* A solid box, or else a solid sphere. */
typedef struct region {
    const tbvh_box *box;
    const tbvh_sphere *sphere;
} region;

/* Lists, in the library's order, what touches the region once it has grown (sign 1) or shrunk (-1) by the rounding. */
size_t oracle_overlap(const geometry *g, region r, uint32_t mask, double sign, tbvh_overlap *found);

#endif
