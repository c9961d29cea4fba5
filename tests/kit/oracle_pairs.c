#include "oracle_pairs.h"

#include "check.h"
#include "geometry.h"
#include "oracle.h"
#include "placement.h"
#include "vectors.h"
#include "tiny_bvh.h"

#include <math.h>

/* The share of a triangle that is shaved off. On a small lattice, no overlap fits in that. */
static const double SHAVING = 1.0 / 4096;

static vec edge_of(const world_triangle *t, int i) { return sub(t->corners[(i + 1) % 3], t->corners[i]); }
static vec normal_of(const world_triangle *t) { return cross(edge_of(t, 0), edge_of(t, 1)); }

triangle_list oracle_triangles(const geometry *g, affine transform, const tbvh_query *query) {
    const double stretch =
        length(column(&transform, 0)) + length(column(&transform, 1)) + length(column(&transform, 2));
    size_t most = 0;
    for (size_t i = 0; i < MAX_OBJECTS; i++) most += object_prims(&g->objects[i]);
    triangle_list list = {NEW(world_triangle, most * geometry_paths(g)), 0};
    for (size_t path = 0; path < geometry_paths(g); path++) {
        placement where;
        find_placement(g, path, query->time, &where);
        for (uint32_t prim = 0; prim < object_prims(where.placed) && placement_is_seen(&where, query->mask); prim++) {
            primitive p;
            find_primitive(g, where.placed, prim, query->time, &p);
            if (p.is_left_out || !mask_sees(p.mask, query->mask)) continue;
            REQUIRE(!p.is_round);
            world_triangle *t = &list.triangles[list.count];
            for (int i = 0; i < 3; i++) t->corners[i] = apply(&transform, place(&where.to_world, p.corners[i]));
            t->center = barycentric(t->corners, 1.0 / 3, 1.0 / 3);
            t->radius = 0;
            for (int i = 0; i < 3; i++) t->radius = fmax(t->radius, 1.001 * length(sub(t->corners[i], t->center)));
            t->error = stretch * (placement_error(&where, primitive_reach(&p)) + p.blend_error);
            t->id.prim = prim;
            t->id.instance = where.number;
            list.count += length(normal_of(t)) > 0;
        }
    }
    return list;
}

typedef struct polygon {
    vec points[6];
    int count;
} polygon;

static bool has_corner(const world_triangle *t, vec point) {
    for (int i = 0; i < 3; i++)
        if (length(sub(t->corners[i], point)) == 0) return true;
    return false;
}

/* Each corner that `neighbour` has too is moved a little towards each that it has not. */
static polygon polygon_of(const world_triangle *t, const world_triangle *neighbour) {
    polygon result = {{t->corners[0], t->corners[1], t->corners[2]}, 0};
    for (int i = 0; i < 3 && neighbour; i++)
        for (int k = 0; k < 3; k++)
            if (!has_corner(neighbour, t->corners[k]) && (i == k || has_corner(neighbour, t->corners[i])))
                result.points[result.count++] = mix(t->corners[i], t->corners[k], SHAVING);
    if (result.count == 0) result.count = 3;
    return result;
}

static double gap_along(vec axis, const polygon pair[2]) {
    double least = INFINITY, most = -INFINITY;
    if (dot(axis, axis) == 0) return -INFINITY;
    for (int i = 0; i < pair[0].count; i++) {
        for (int k = 0; k < pair[1].count; k++) {
            const double step = dot(axis, sub(pair[1].points[k], pair[0].points[i]));
            least = step < least ? step : least;
            most = step > most ? step : most;
        }
    }
    return fmax(least, -most) / length(axis);
}

double oracle_separation(const world_triangle *a, const world_triangle *b, bool neighbours) {
    const polygon pair[2] = {polygon_of(a, neighbours ? b : NULL), polygon_of(b, NULL)};
    double gap = fmax(gap_along(normal_of(a), pair), gap_along(normal_of(b), pair));
    for (int i = 0; i < 3; i++) {
        gap = fmax(gap, gap_along(cross(normal_of(a), edge_of(a, i)), pair));
        gap = fmax(gap, gap_along(cross(normal_of(b), edge_of(b, i)), pair));
        for (int k = 0; k < 3; k++) gap = fmax(gap, gap_along(cross(edge_of(a, i), edge_of(b, k)), pair));
    }
    return gap;
}

/* The distance is the widest gap in any direction. Those of a separation leave out only the ways from a corner to a
 * corner, and from a corner to an edge. */
double oracle_triangle_distance(const world_triangle *a, const world_triangle *b) {
    const polygon pair[2] = {polygon_of(a, NULL), polygon_of(b, NULL)};
    double gap = fmax(0, oracle_separation(a, b, false));
    for (int i = 0; i < 9; i++) {
        const vec way = sub(b->corners[i % 3], a->corners[i / 3]), edges[2] = {edge_of(a, i / 3), edge_of(b, i % 3)};
        gap = fmax(gap, gap_along(way, pair));
        for (int k = 0; k < 2; k++) gap = fmax(gap, gap_along(cross(edges[k], cross(edges[k], way)), pair));
    }
    return gap;
}
