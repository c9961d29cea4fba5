/* ---- Whether two triangles have a point in common ----
 *
 * Every decision is the exact sign of a volume or an area, and no point is ever constructed. Edges and vertices belong
 * to their triangle. One without area is the segment or the point that it has become. */
#ifndef TBVHI_GEOMETRY_TRIANGLES_MEET_H
#define TBVHI_GEOMETRY_TRIANGLES_MEET_H

#include "../base/platform.h"
#include "../base/simd4.h"
#include "../base/orientation.h"

/* A sign is one of these bits, or neither for 0. So `|` collects the signs that occur, and `&` the one that all have.
 */
#define TBVHI_POSITIVE 1u
#define TBVHI_NEGATIVE 2u
#define TBVHI_BOTH_SIGNS (TBVHI_POSITIVE | TBVHI_NEGATIVE)

TBVHI_INLINE unsigned tbvhi_sign_of(double value) {
    return (value > 0 ? TBVHI_POSITIVE : 0) | (value < 0 ? TBVHI_NEGATIVE : 0);
}

TBVHI_NOINLINE unsigned tbvhi_volume_sign(const double a[3], const double b[3], const double c[3], const double d[3]) {
    return tbvhi_sign_of(tbvhi_volume(a, b, c, d, 1));
}

TBVHI_NOINLINE unsigned tbvhi_area_sign(const double a[3], const double b[3], const double c[3], unsigned axis) {
    return tbvhi_sign_of(tbvhi_area(a, b, c, axis, 1));
}

/* The side of the triangle's plane on which a point lies. */
TBVHI_INLINE unsigned tbvhi_side_of(double triangle[3][3], const double point[3]) {
    return tbvhi_volume_sign(triangle[0], triangle[1], triangle[2], point);
}

/* Seen along an axis, the segment misses the triangle if the line of an edge or its own line separates them. If all lie
 * on one line then none does, but a coordinate shows the gap. */
static bool tbvhi_is_seen_apart(const double p[3], const double q[3], double triangle[3][3], unsigned axis) {
    const unsigned inside = tbvhi_area_sign(triangle[0], triangle[1], triangle[2], axis);
    unsigned beside_segment = TBVHI_BOTH_SIGNS, beyond_ends = TBVHI_BOTH_SIGNS;
    for (unsigned i = 0; i < 3; i++) {
        const double *from = triangle[i], *to = triangle[(i + 1) % 3];
        const unsigned outside = tbvhi_area_sign(from, to, p, axis) & ~inside;
        if (outside && outside == tbvhi_area_sign(from, to, q, axis)) return true;
        if (beside_segment) beside_segment &= tbvhi_area_sign(p, q, from, axis);
        beyond_ends &= tbvhi_sign_of(from[axis] - p[axis]) & tbvhi_sign_of(from[axis] - q[axis]);
    }
    return beside_segment || beyond_ends;
}

/* `p_side` and `q_side` are from tbvhi_side_of. */
TBVHI_NOINLINE bool tbvhi_segment_meets(const double p[3], const double q[3], unsigned p_side, unsigned q_side,
                                        double triangle[3][3]) {
    if (p_side & q_side) return false;
    /* What lies in one plane meets if it is seen to along every axis, since one of them is not in that plane. */
    for (unsigned axis = 0; axis < 3 && !(p_side | q_side); axis++)
        if (tbvhi_is_seen_apart(p, q, triangle, axis)) return false;
    /* A line passes through a triangle if it passes all the edges on the same hand. */
    unsigned hands = 0;
    for (unsigned i = 0; i < 3 && hands != TBVHI_BOTH_SIGNS; i++)
        hands |= tbvhi_volume_sign(p, q, triangle[i], triangle[(i + 1) % 3]);
    return hands != TBVHI_BOTH_SIGNS;
}

/* Two triangles meet if an edge of either meets the other. */
TBVHI_NOINLINE bool tbvhi_triangles_meet(double triangles[2][3][3]) {
    unsigned sides[2][3];
    for (unsigned own = 0; own < 2; own++) {
        for (unsigned i = 0; i < 3; i++) sides[own][i] = tbvhi_side_of(triangles[!own], triangles[own][i]);
        if (sides[own][0] & sides[own][1] & sides[own][2]) return false;
    }
    for (unsigned edge = 0; edge < 6; edge++) {
        const unsigned own = edge / 3, from = edge % 3, to = (edge + 1) % 3;
        if (tbvhi_segment_meets(triangles[own][from], triangles[own][to], sides[own][from], sides[own][to],
                                triangles[!own]))
            return true;
    }
    return false;
}

/* Triangles on the edge from a to b overlap if their third vertices are in one plane with it, on the same side. */
static bool tbvhi_is_folded(const double a[3], const double b[3], const double first[3], const double second[3]) {
    for (unsigned axis = 0; axis < 3; axis++) {
        const unsigned side = tbvhi_area_sign(a, b, first, axis);
        if (side) return side == tbvhi_area_sign(a, b, second, axis) && !tbvhi_volume_sign(a, b, first, second);
    }
    return false;
}

/* Whether two triangles have a point in common besides a vertex or an edge that both have. */
static bool tbvhi_neighbours_meet(double triangles[2][3][3]) {
    unsigned shared[2] = {0, 0}; /* a bit for each vertex */
    for (unsigned i = 0; i < 3; i++) {
        for (unsigned k = 0; k < 3; k++) {
            const double *a = triangles[0][i], *b = triangles[1][k];
            const unsigned same = a[0] == b[0] && a[1] == b[1] && a[2] == b[2];
            shared[0] |= same << i;
            shared[1] |= same << k;
        }
    }
    if (!shared[0]) return tbvhi_triangles_meet(triangles);
    if (shared[0] == TBVHI_LANES_XYZ || shared[1] == TBVHI_LANES_XYZ) return shared[0] == shared[1];
    if (shared[0] & (shared[0] - 1)) {
        const unsigned apex = tbvhi_lowest_bit(~shared[0]);
        return tbvhi_is_folded(triangles[0][(apex + 1) % 3], triangles[0][(apex + 2) % 3], triangles[0][apex],
                               triangles[1][tbvhi_lowest_bit(~shared[1])]);
    }
    /* Any more that they have in common stretches from the shared vertex to the opposite edge of one of them. */
    for (unsigned own = 0; own < 2; own++) {
        const unsigned vertex = tbvhi_lowest_bit(shared[own]);
        const double *p = triangles[own][(vertex + 1) % 3], *q = triangles[own][(vertex + 2) % 3];
        double(*other)[3] = triangles[!own];
        if (tbvhi_segment_meets(p, q, tbvhi_side_of(other, p), tbvhi_side_of(other, q), other)) return true;
    }
    return false;
}

#endif
