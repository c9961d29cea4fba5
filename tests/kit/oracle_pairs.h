/* Brute force for pairs of triangles. It looks for a plane between them, which the library does only for boxes. On a
 * lattice of up to about 100 steps nothing rounds, so whether they touch is exact. */
#ifndef ORACLE_PAIRS_H
#define ORACLE_PAIRS_H

#include "geometry.h"
#include "vectors.h"
#include "tiny_bvh.h"

typedef struct world_triangle {
    vec corners[3], center;
    double radius, error; /* the error is how far rounding can have moved it */
    tbvh_overlap id;
} world_triangle;

typedef struct triangle_list {
    world_triangle *triangles; /* for free(), in the order of their numbers */
    size_t count;
} triangle_list;

/* The triangles with area that a query's mask sees at its time, under `transform`. */
triangle_list oracle_triangles(const geometry *g, affine transform, const tbvh_query *query);

/* Above 0 if the triangles are apart, and then at most their distance. Otherwise it is minus the least move that would
 * part them. For `neighbours`, a shared edge or vertex is first shaved off. */
double oracle_separation(const world_triangle *a, const world_triangle *b, bool neighbours);

double oracle_triangle_distance(const world_triangle *a, const world_triangle *b);

/* A lower bound on that distance, from spheres around the two. */
static inline double sphere_gap(const world_triangle *a, const world_triangle *b) {
    return length(sub(a->center, b->center)) - a->radius - b->radius;
}

#endif
