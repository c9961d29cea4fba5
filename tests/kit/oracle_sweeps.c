#include "oracle_sweeps.h"

#include "check.h"
#include "geometry.h"
#include "oracle.h"
#include "placement.h"
#include "vectors.h"
#include "tiny_bvh.h"

#include <math.h>

static const double ENDLESS = 1000;

/* The distance between two segments if it is between their insides, or else infinity. */
static double skew_distance(vec a, vec a_step, vec b, vec b_step) {
    const vec normal = cross(a_step, b_step), apart = sub(b, a);
    const double s = dot(cross(apart, b_step), normal), t = dot(cross(apart, a_step), normal);
    const double whole = dot(normal, normal);
    return s > 0 && s < whole && t > 0 && t < whole ? fabs(dot(apart, normal)) / sqrt(whole) : INFINITY;
}

static double distance_to_segment(vec start, vec step, vec p) {
    return length(sub(along(start, step, fmin(fmax(dot(sub(p, start), step) / dot(step, step), 0), 1)), p));
}

static double segment_distance(const vec c[3], vec start, vec step) {
    double nearest = triangle_distance(c, start);
    if (dot(step, step) == 0) return nearest;
    const vec normal = cross(sub(c[1], c[0]), sub(c[2], c[0]));
    const double to_plane = dot(sub(c[0], start), normal) / dot(step, normal);
    if (to_plane > 0 && to_plane < 1) nearest = fmin(nearest, triangle_distance(c, along(start, step, to_plane)));
    for (int i = 0; i < 3; i++) {
        nearest = fmin(nearest, distance_to_segment(start, step, c[i]));
        nearest = fmin(nearest, skew_distance(start, step, c[i], sub(c[(i + 1) % 3], c[i])));
    }
    return fmin(nearest, triangle_distance(c, add(start, step)));
}

static double swept_distance(const vec c[3], vec start, vec axis, vec move) {
    if (dot(axis, axis) == 0) return segment_distance(c, start, move);
    const vec top = add(start, axis), end = add(start, move);
    const vec halves[2][3] = {{start, top, end}, {add(end, axis), top, end}};
    double nearest = fmin(segment_distance(c, start, axis), segment_distance(c, end, axis));
    nearest = fmin(nearest, fmin(segment_distance(c, start, move), segment_distance(c, top, move)));
    for (int i = 0; i < 6; i++)
        nearest = fmin(nearest, segment_distance(halves[i / 3], c[i % 3], sub(c[(i + 1) % 3], c[i % 3])));
    return nearest;
}

/* The least distance of the core from the geometry up to t, and the most that rounding can change one that matters. */
typedef struct clearance {
    double distance, margin;
} clearance;

static clearance clearance_until(const geometry *g, const tbvh_sweep *sweep, viewpoint v, double t) {
    const vec start = load(sweep->origin), axis = load(sweep->axis), move = mul(load(sweep->dir), t);
    clearance least = {INFINITY, 0};
    for (size_t i = 0, paths = geometry_paths(g); i < paths; i++) {
        placement where;
        find_placement(g, i, v.time, &where);
        for (uint32_t prim = 0; prim < object_prims(where.placed); prim++) {
            primitive p;
            if (!find_seen(g, &where, prim, &v, &p)) continue;
            const primitive world = primitive_in_world(p, &where);
            const vec *c = world.corners;
            const double reach = length(sub(c[1], c[0])) + length(sub(c[2], c[0])) + length(axis);
            if (distance_to_segment(start, move, c[0]) > least.distance + reach) continue;
            const double distance = swept_distance(c, start, axis, move);
            if (distance >= least.distance) continue;
            const double size = length(start) + length(sub(c[0], start)) + reach + sweep->radius;
            least.distance = distance;
            least.margin = prim_margin(&where, &p, start) + 2 * ROUNDING * size;
        }
    }
    return least;
}

double oracle_clearance(const geometry *g, const tbvh_sweep *sweep, viewpoint v) {
    return clearance_until(g, sweep, v, 0).distance;
}

static void check_touch(const geometry *g, const tbvh_sweep *sweep, viewpoint v, const tbvh_contact *contact) {
    const size_t i = g->instanced ? contact->instance : 0;
    if (!CHECK(i < geometry_paths(g) && contact->instance == instance_number(g, i))) return;
    placement where;
    primitive p;
    find_placement(g, i, v.time, &where);
    if (!CHECK(contact->prim < object_prims(where.placed) && find_seen(g, &where, contact->prim, &v, &p))) return;
    const vec start = load(sweep->origin), axis = load(sweep->axis), dir = load(sweep->dir);
    const vec core = along(start, dir, contact->t), normal = load(contact->normal), position = load(contact->position);
    const double size = length(start) + 2 * contact->t * length(dir) + length(axis) + sweep->radius;
    const double margin = prim_margin(&where, &p, start) + 2 * ROUNDING * size;
    p = primitive_in_world(p, &where);
    const double distance = segment_distance(p.corners, core, axis);
    CHECK(contact->t >= 0 && contact->t <= sweep->tmax && (contact->t == 0 || (contact->depth == 0 && distance > 0)));
    CHECK(contact->u >= 0 && contact->v >= 0 && contact->u + contact->v <= 1 + ROUNDING);
    CHECK(length(sub(barycentric(p.corners, contact->u, contact->v), position)) <= margin);
    CHECKF(fabs(distance_to_segment(core, axis, position) - distance) <= margin, "the position is not the nearest");
    CHECK(fabs(length(normal) - 1) <= ROUNDING && dot(normal, dir) < ROUNDING * length(dir));

    /* Moved out by the depth, the body just touches the plane through the position, which has the triangle behind it.
     */
    const double height = dot(sub(core, position), normal) + fmin(dot(axis, normal), 0) + contact->depth;
    const bool is_guarded = contact->t > 0 && distance <= margin; /* it was sunk, and its core came to the triangle */
    CHECKF(fabs(height - (is_guarded ? 0 : sweep->radius)) <= 2 * margin, "height %.9g, radius %.9g", height,
           sweep->radius);
    if (distance > margin) CHECK(fabs(distance + contact->depth - sweep->radius) <= margin);
    for (int k = 0; k < 3 && distance > margin; k++) {
        const vec to_corner = sub(p.corners[k], position);
        CHECK(dot(to_corner, normal) <= margin * (1 + length(to_corner) / distance));
    }
}

void oracle_check_contact(const geometry *g, const tbvh_sweep *sweep, viewpoint v, const tbvh_contact *contact) {
    const clearance first = clearance_until(g, sweep, v, 0);
    const clearance least = clearance_until(g, sweep, v, fmin(contact->t, ENDLESS));
    CHECKF(least.distance >= fmin(sweep->radius, first.distance) - least.margin - first.margin,
           "sinks to %.9g from %.9g, with radius %.9g", least.distance, first.distance, sweep->radius);
    const double size = length(load(sweep->origin)) + fmin(contact->t, ENDLESS) * length(load(sweep->dir));
    const double hair = fmin(least.margin, 2 * ROUNDING * size) / 1000;
    CHECKF(least.distance >= hair || first.distance < hair, "the core passes through a triangle");
    if (contact->prim != TBVH_NONE) {
        check_touch(g, sweep, v, contact);
        return;
    }
    CHECK(contact->t == sweep->tmax && contact->instance == TBVH_NONE);
    const double overlap = fmax(sweep->radius - first.distance, 0);
    CHECKF(contact->depth >= overlap - first.margin, "depth %.9g, not %.9g", contact->depth, overlap);
    if (first.distance > first.margin) CHECK(contact->depth <= overlap + first.margin);
}
