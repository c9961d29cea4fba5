#include "gaps.h"
#include "speedtest/bench/oracle_triangle.h"
#include "speedtest/bench/precise.h"
#include "support/scene.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stdbool.h>
#include <stddef.h>

static void normal_of(const triangle *tri, double normal[3]) {
    double edges[2][3];
    for (int i = 0; i < 2; i++) subtract(tri->v[i + 1], tri->v[0], edges[i]);
    cross(edges[0], edges[1], normal);
}

bool findable_triangle(const scene *mesh, size_t prim, const float *transform, triangle *out) {
    if (prim >= mesh->triangle_count || !transform_triangle(mesh, prim, NULL, out)) return false;
    double normal[3];
    normal_of(out, normal);
    return magnitude(normal) > 0 && (!transform || transform_triangle(mesh, prim, transform, out));
}

extent extent_of(const triangle *tri) {
    extent e;
    for (int k = 0; k < 3; k++) {
        const double spread[3] = {tri->v[0][k], tri->v[1][k], tri->v[2][k]};
        e.lo[k] = smallest(spread);
        e.hi[k] = largest(spread);
    }
    return e;
}

/* The share of a segment that is nearest to `along` over `whole`, which is 0 for a segment that is a point. */
static double clamped_share(double along, double whole) { return whole > 0 ? smaller(larger(along / whole, 0), 1) : 0; }

/* Takes the first segment's point that is nearest to the other's line, and then each one's nearest to the last. */
static double distance_between_segments(const double a[3], const double a_end[3], const double b[3],
                                        const double b_end[3]) {
    double a_dir[3], b_dir[3], offset[3], normal[3], moment[3], on_a[3], on_b[3];
    subtract(a_end, a, a_dir);
    subtract(b_end, b, b_dir);
    subtract(b, a, offset);
    cross(a_dir, b_dir, normal);
    cross(offset, b_dir, moment);
    step(a, a_dir, clamped_share(dot(moment, normal), dot(normal, normal)), on_a);
    subtract(on_a, b, offset);
    step(b, b_dir, clamped_share(dot(offset, b_dir), dot(b_dir, b_dir)), on_b);
    subtract(on_b, a, offset);
    step(a, a_dir, clamped_share(dot(offset, a_dir), dot(a_dir, a_dir)), on_a);
    return distance_between(on_a, on_b);
}

/* A segment starts or stops crossing a triangle only where an end meets the triangle or the segment meets an edge. */
double segment_gap(const double from[3], const double to[3], const triangle *tri) {
    double clearance = smaller(distance_to_triangle(tri, from), distance_to_triangle(tri, to));
    for (int i = 0; i < 3; i++)
        clearance = smaller(clearance, distance_between_segments(from, to, tri->v[i], tri->v[(i + 1) % 3]));
    double normal[3], dir[3], offset[3], at_plane[3];
    normal_of(tri, normal);
    subtract(to, from, dir);
    subtract(tri->v[0], from, offset);
    const double share = dot(offset, normal) / dot(dir, normal);
    if (!(share > 0 && share < 1)) return clearance;
    step(from, dir, share, at_plane);
    return distance_to_triangle(tri, at_plane) < clearance / 2 ? -clearance : clearance;
}

double triangle_gap(const triangle *a, const triangle *b) {
    double gap = INFINITY;
    for (int i = 0; i < 3; i++) {
        gap = smaller(gap, segment_gap(a->v[i], a->v[(i + 1) % 3], b));
        gap = smaller(gap, segment_gap(b->v[i], b->v[(i + 1) % 3], a));
    }
    return gap;
}

static double gap_along(double axis[3], const tbvh_box *box, const triangle *tri) {
    if (make_unit(axis) == 0) return -INFINITY;
    const double heights[3] = {dot(tri->v[0], axis), dot(tri->v[1], axis), dot(tri->v[2], axis)};
    double lowest = 0, highest = 0;
    for (int k = 0; k < 3; k++) {
        lowest += smaller(box->lo[k] * axis[k], box->hi[k] * axis[k]);
        highest += larger(box->lo[k] * axis[k], box->hi[k] * axis[k]);
    }
    return larger(smallest(heights) - highest, lowest - largest(heights));
}

/* The widest gap along the thirteen axes that can separate the two. */
double box_gap(const tbvh_box *box, const triangle *tri) {
    double axis[3], edge[3];
    normal_of(tri, axis);
    double gap = gap_along(axis, box, tri);
    for (int k = 0; k < 3; k++) {
        double side[3] = {0, 0, 0};
        side[k] = 1;
        gap = larger(gap, gap_along(side, box, tri));
        for (int i = 0; i < 3; i++) {
            subtract(tri->v[(i + 1) % 3], tri->v[i], edge);
            cross(side, edge, axis);
            gap = larger(gap, gap_along(axis, box, tri));
        }
    }
    return gap;
}
