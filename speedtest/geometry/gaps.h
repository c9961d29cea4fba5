/* The gaps between shapes, in double precision. A negative gap says that the shapes meet, and that they still do after
 * their vertices have moved by less than its size. So only a gap within rounding of 0 leaves an answer open. */
#ifndef SPEEDTEST_GEOMETRY_GAPS_H
#define SPEEDTEST_GEOMETRY_GAPS_H

#include "speedtest/bench/oracle_triangle.h"
#include "speedtest/bench/precise.h"
#include "support/scene.h"
#include "tiny_bvh.h"
#include <stdbool.h>
#include <stddef.h>

typedef struct extent {
    double lo[3], hi[3];
} extent;

/* False for a triangle that no query may find: it is out of range, is not finite or has no area. */
bool findable_triangle(const scene *mesh, size_t prim, const float *transform, triangle *out);

extent extent_of(const triangle *tri);

/* How far rounding may move a point of the extent. */
static inline double extent_slack(const extent *e) { return 2 * ROUNDING * larger(magnitude(e->lo), magnitude(e->hi)); }

/* Whether more than `distance` lies between them along an axis. */
static inline bool extents_are_apart(const extent *a, const extent *b, double distance) {
    for (int k = 0; k < 3; k++)
        if (a->lo[k] - b->hi[k] > distance || b->lo[k] - a->hi[k] > distance) return true;
    return false;
}

/* A positive gap is the distance. The segment may be a point, and either triangle a segment or a point. */
double segment_gap(const double from[3], const double to[3], const triangle *tri);
double triangle_gap(const triangle *a, const triangle *b);

/* A positive gap is at most the distance. */
double box_gap(const tbvh_box *box, const triangle *tri);

#endif
