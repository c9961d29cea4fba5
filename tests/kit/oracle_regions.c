#include "oracle.h"

#include "callbacks.h"
#include "check.h"
#include "geometry.h"
#include "placement.h"
#include "vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <string.h>

enum { TERNARY_STEPS = 60 };

static vec normal_of(const vec c[3]) { return cross(sub(c[1], c[0]), sub(c[2], c[0])); }

static bool can_be_found(const primitive *p) {
    if (p->is_round) return !p->is_left_out;
    const double area = length(normal_of(p->corners));
    return !p->is_left_out && area > 0 && isfinite(area);
}

double triangle_distance(const vec c[3], vec p) {
    const vec normal = unit(normal_of(c));
    double nearest_edge = INFINITY;
    bool above = true;
    for (int i = 0; i < 3; i++) {
        const vec edge = sub(c[(i + 1) % 3], c[i]), to = sub(p, c[i]);
        const double share = dot(to, edge) / dot(edge, edge);
        const double gap = length(along(to, edge, share < 0 ? 0 : share > 1 ? -1 : -share));
        nearest_edge = gap < nearest_edge ? gap : nearest_edge;
        above = above && dot(cross(edge, to), normal) >= 0;
    }
    return above ? fabs(dot(sub(p, c[0]), normal)) : nearest_edge;
}

/* The tests scale spheres and curves evenly, so that they stay round. Curves are solid, and custom spheres hollow. */
static double prim_distance(const primitive *world, vec p) {
    if (!world->is_round) return triangle_distance(world->corners, p);
    const double distance = sphere_nearest_to(world, p).distance;
    return world->is_custom ? fabs(distance) : fmax(distance, 0);
}

bool find_seen(const geometry *g, const placement *where, uint32_t prim, const viewpoint *v, primitive *p) {
    const float *alphas = v->visible.alphas;
    find_primitive(g, where->placed, prim, v->time, p);
    return placement_is_seen(where, v->visible.mask) && viewpoint_sees(v, p, prim, where->number) &&
           (!alphas || alphas[alpha_index(prim, where->number)] > 0) && can_be_found(p);
}

double prim_margin(const placement *where, const primitive *p, vec from) {
    return ROUNDING * length(from) * where->levels +
           placement_error(where, primitive_reach(p) + p->blend_error / ROUNDING);
}

double oracle_distance(const geometry *g, vec from, viewpoint v) {
    double nearest = INFINITY;
    for (size_t i = 0, paths = geometry_paths(g); i < paths; i++) {
        placement where;
        find_placement(g, i, v.time, &where);
        for (uint32_t prim = 0; prim < object_prims(where.placed); prim++) {
            primitive p;
            if (!find_seen(g, &where, prim, &v, &p)) continue;
            p = primitive_in_world(p, &where);
            nearest = fmin(nearest, prim_distance(&p, from));
        }
    }
    return nearest;
}

/* Half a triangle's solid angle (Van Oosterom and Strackee 1983). Beside a sliver, doubles would be too short. */
static double half_solid_angle(const vec corners[3], vec from) {
    long double to[3][3], lengths[3], sine = 0;
    for (int i = 0; i < 3; i++) {
        for (int axis = 0; axis < 3; axis++)
            to[i][axis] = (long double)component(corners[i], axis) - component(from, axis);
        lengths[i] = sqrtl(to[i][0] * to[i][0] + to[i][1] * to[i][1] + to[i][2] * to[i][2]);
    }
    const long double size = lengths[0] * lengths[1] * lengths[2];
    long double cosine = size;
    for (int i = 0; i < 3; i++) {
        const int j = (i + 1) % 3, k = (i + 2) % 3;
        sine += to[0][i] * (to[1][j] * to[2][k] - to[1][k] * to[2][j]);
        cosine += lengths[i] * (to[j][0] * to[k][0] + to[j][1] * to[k][1] + to[j][2] * to[k][2]);
    }
    return fmaxl(fabsl(sine), cosine) <= size * 1e5L * LDBL_EPSILON ? NAN : atan2((double)sine, (double)cosine);
}

double oracle_winding(const geometry *g, vec from, viewpoint v) {
    double sum = 0;
    for (size_t i = 0, paths = geometry_paths(g); i < paths; i++) {
        placement where;
        find_placement(g, i, v.time, &where);
        for (uint32_t prim = 0; prim < object_prims(where.placed); prim++) {
            primitive p;
            if (!find_seen(g, &where, prim, &v, &p)) continue;
            if (length(cross(sub(p.corners[1], p.corners[0]), sub(p.corners[2], p.corners[0]))) == 0) continue;
            p = primitive_in_world(p, &where);
            sum += copysign(1, determinant(&where.to_world)) * half_solid_angle(p.corners, from);
        }
    }
    return sum / (2 * acos(-1));
}

static void check_point_on(const primitive *world, const tbvh_point *point, double margin) {
    const vec position = load(point->position);
    if (world->is_custom) {
        CHECK(prim_distance(world, position) <= margin && point->u == 0 && point->v == 0.5f);
    } else if (world->is_round) {
        const double radius = world->radii[0] + point->u * (world->radii[1] - world->radii[0]);
        CHECK(point->u >= 0 && point->u <= 1 && point->v == 0);
        CHECK(length(sub(mix(world->corners[0], world->corners[1], point->u), position)) <= radius + margin);
    } else {
        CHECK(point->u >= 0 && point->v >= 0 && point->u + point->v <= 1 + ROUNDING);
        CHECK(length(sub(barycentric(world->corners, point->u, point->v), position)) <= margin);
    }
}

void oracle_check_point_from(const geometry *g, const tbvh_sphere *query, viewpoint v, double distance,
                             const tbvh_point *point) {
    const vec from = load(query->center), position = load(point->position);
    if (point->prim == TBVH_NONE) {
        CHECKF(isinf(distance) || distance > query->radius - 8 * ROUNDING * (length(from) + distance),
               "found nothing within %.9g, though the distance is %.9g", query->radius, distance);
        CHECK(point->instance == TBVH_NONE && point->distance == query->radius && length(sub(position, from)) == 0);
        return;
    }
    const size_t i = g->instanced ? point->instance : 0;
    if (!CHECK(i < geometry_paths(g) && point->instance == instance_number(g, i))) return;
    placement where;
    primitive p;
    find_placement(g, i, v.time, &where);
    if (!CHECK(point->prim < object_prims(where.placed) && find_seen(g, &where, point->prim, &v, &p))) return;
    const double margin = prim_margin(&where, &p, from);
    CHECKF(fabs(point->distance - distance) <= margin, "distance %.9g, not %.9g", point->distance, distance);
    CHECK(point->distance <= query->radius);
    CHECK(fabs(length(sub(position, from)) - point->distance) <= margin);
    p = primitive_in_world(p, &where);
    check_point_on(&p, point, margin);
}

void oracle_check_point(const geometry *g, const tbvh_sphere *query, visibility v, double distance,
                        const tbvh_point *point) {
    oracle_check_point_from(g, query, viewpoint_of(v, ALL_ALIKE, 0), distance, point);
}

/* Clips the triangle to each side of the box in turn: another method than the library's separating axes. */
static bool triangle_in_box(const vec corners[3], const tbvh_box *box, double grow) {
    vec polygon[16], clipped[16];
    size_t count = 3;
    memcpy(polygon, corners, 3 * sizeof(vec));
    for (int side = 0; side < 6 && count; side++) {
        const int axis = side / 2;
        const double sign = side % 2 ? -1 : 1, plane = side % 2 ? box->hi[axis] : box->lo[axis];
        size_t kept = 0;
        for (size_t i = 0; i < count; i++) {
            const vec a = polygon[i], b = polygon[(i + 1) % count];
            const double a_in = sign * (component(a, axis) - plane) + grow;
            const double b_in = sign * (component(b, axis) - plane) + grow;
            if (a_in >= 0) clipped[kept++] = a;
            if ((a_in >= 0) != (b_in >= 0)) clipped[kept++] = mix(a, b, a_in / (a_in - b_in));
        }
        count = kept;
        memcpy(polygon, clipped, count * sizeof(vec));
    }
    return count > 0;
}

double distance_from_box(const tbvh_box *box, vec p) {
    double gap2 = 0;
    for (int axis = 0; axis < 3; axis++) {
        const double c = component(p, axis), gap = fmax(0, fmax(box->lo[axis] - c, c - box->hi[axis]));
        gap2 += gap * gap;
    }
    return sqrt(gap2);
}

/* The library tests a shape's box, which it may pad, rotate and bound again. So it must find a sphere that touches the
 * region, and may find one within three radii: bounding the sphere and then its rotated box each add sqrt(3). */
static bool shape_touches(const primitive *sphere, region r, double grow) {
    const double reach = sphere->radii[0] * (grow > 0 ? 3 : 1) + grow;
    if (r.sphere) return length(sub(sphere->corners[0], load(r.sphere->center))) <= r.sphere->radius + reach;
    return distance_from_box(r.box, sphere->corners[0]) <= reach;
}

static double gap_at(const primitive *segment, const tbvh_box *box, double share) {
    const double radius = segment->radii[0] + share * (segment->radii[1] - segment->radii[0]);
    return distance_from_box(box, mix(segment->corners[0], segment->corners[1], share)) - radius;
}

/* The gap between the box and a sphere of the segment is convex along it. */
static bool segment_in_box(const primitive *segment, const tbvh_box *box, double grow) {
    const double size = length(sub(segment->corners[1], segment->corners[0]));
    if (gap_at(segment, box, 0) > size + segment->radii[1] + grow) return false;
    double lo = 0, hi = 1;
    for (int i = 0; i < TERNARY_STEPS; i++) {
        const double third = (hi - lo) / 3;
        if (gap_at(segment, box, lo + third) < gap_at(segment, box, hi - third))
            hi -= third;
        else
            lo += third;
    }
    return gap_at(segment, box, lo) <= grow;
}

static bool touches(const placement *where, primitive p, region r, double sign) {
    const vec far = r.sphere ? load(r.sphere->center) : xyz(length(load(r.box->lo)), length(load(r.box->hi)), 0);
    const double grow = sign * prim_margin(where, &p, far);
    p = primitive_in_world(p, where);
    if (p.is_custom) return shape_touches(&p, r, grow);
    if (r.sphere) return prim_distance(&p, load(r.sphere->center)) <= r.sphere->radius + grow;
    return p.is_round ? segment_in_box(&p, r.box, grow) : triangle_in_box(p.corners, r.box, grow);
}

size_t oracle_overlap(const geometry *g, region r, viewpoint v, double sign, tbvh_overlap *found) {
    size_t count = 0;
    for (size_t i = 0, paths = geometry_paths(g); i < paths; i++) {
        placement where;
        find_placement(g, i, v.time, &where);
        for (uint32_t prim = 0; prim < object_prims(where.placed); prim++) {
            const tbvh_overlap overlap = {prim, where.number};
            primitive p;
            if (find_seen(g, &where, prim, &v, &p) && touches(&where, p, r, sign)) found[count++] = overlap;
        }
    }
    return count;
}
