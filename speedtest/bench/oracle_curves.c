/* Rounding is allowed for by making a segment a little thicker and a little thinner: a ray may hit between the two
 * surfaces, and must hit if it crosses both. */
#include "oracle_curves.h"
#include "precise.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stdbool.h>
#include <stddef.h>

/* In slacks: how deep in a joined neighbour a hit may lie, and how far it may be from the point of its u and v. */
#define JOINT_SLACKS 4.0
#define UV_SLACKS 4.0

/* Neither of its spheres holds the other, unless it is a single sphere. */
typedef struct segment {
    double start[3], axis[3], length, radii[2];
    double rim, across; /* the parts of the cone's normal along the axis and across it */
    double slack;       /* how far single precision may move its surface, for the ray that it was loaded for */
} segment;

typedef struct line {
    double origin[3], dir[3];
} line;

/* Empty if entry > exit. */
typedef struct span {
    double entry, exit;
} span;

static line line_of(const tbvh_ray *ray) {
    line l;
    widen(ray->origin, l.origin);
    widen(ray->dir, l.dir);
    return l;
}

static const tbvh_sphere *end_of(const tbvh_curves *curves, size_t prim, size_t end) {
    return (const tbvh_sphere *)curves->vertices + curves->indices[prim] + (curves->spheres ? 0 : end);
}

static segment load_segment(const tbvh_curves *curves, size_t prim, const line *l) {
    const tbvh_sphere *a = end_of(curves, prim, 0), *b = end_of(curves, prim, 1);
    segment s;
    double end[3];
    widen(a->center, s.start);
    widen(b->center, end);
    subtract(end, s.start, s.axis);
    s.length = make_unit(s.axis);
    if (s.length == 0) s.axis[2] = 1;
    s.radii[0] = a->radius;
    s.radii[1] = b->radius;
    s.rim = s.length > 0 ? (s.radii[0] - s.radii[1]) / s.length : 1;
    s.across = sqrt(1 - s.rim * s.rim);
    s.slack = ROUNDING * (magnitude(l->origin) + larger(magnitude(s.start), magnitude(end)) + s.radii[0]);
    return s;
}

/* Where the normal through a point meets the axis, as a share of the length. It is beyond 0 or 1 over the ends. */
static double share_along(const segment *s, const double p[3]) {
    if (s->length == 0) return 0;
    double offset[3], radial[3];
    subtract(p, s->start, offset);
    const double height = dot(offset, s->axis);
    step(offset, s->axis, -height, radial);
    return (height - sqrt(dot(radial, radial)) * s->rim / s->across) / s->length;
}

/* Returns the radius of the sphere at that share, or at the nearer end. */
static double sphere_at(const segment *s, double share, double center[3]) {
    share = smaller(larger(share, 0), 1);
    step(s->start, s->axis, share * s->length, center);
    return (1 - share) * s->radii[0] + share * s->radii[1];
}

/* Of the line's point at t. It is negative inside. */
static double signed_distance(const segment *s, const line *l, double t) {
    double p[3], center[3];
    step(l->origin, l->dir, t, p);
    const double radius = sphere_at(s, share_along(s, p), center);
    return distance_between(p, center) - radius;
}

/* The same for the nearer of the segments that are joined to this one, or INFINITY. */
static double distance_to_neighbours(const tbvh_curves *curves, size_t prim, const line *l, double t) {
    double nearest = INFINITY;
    for (size_t first = prim ? prim - 1 : 0; !curves->spheres && first <= prim; first++) {
        if (first + 1 == curves->segment_count || curves->indices[first] + 1 != curves->indices[first + 1]) continue;
        const segment neighbour = load_segment(curves, first == prim ? prim + 1 : first, l);
        nearest = smaller(nearest, signed_distance(&neighbour, l, t));
    }
    return nearest;
}

/* Of a t^2 + 2 b t + c. False if there are none. One is not finite if a is 0. */
static bool find_roots(double a, double b, double c, double roots[2]) {
    const double discriminant = b * b - a * c;
    if (discriminant <= 0) return false;
    const double q = -b - copysign(sqrt(discriminant), b);
    roots[0] = q / a;
    roots[1] = c / q;
    return true;
}

static void extend(span *inside, double t) {
    inside->entry = smaller(inside->entry, t);
    inside->exit = larger(inside->exit, t);
}

/* Where the line is in the segment once its radii have grown by `growth`. That is convex, so its first and last
 * crossings are among those of the two spheres and of the cone between them. */
static span cross_segment(const segment *s, const line *l, double growth) {
    span inside = {INFINITY, -INFINITY};
    if (smaller(s->radii[0], s->radii[1]) + growth <= 0) return inside;
    /* The roots are counted from the line's nearest point to the start, so that little cancels. */
    double offset[3], p[3], roots[2];
    subtract(l->origin, s->start, offset);
    const double speed_squared = dot(l->dir, l->dir), nearest = -dot(offset, l->dir) / speed_squared;
    step(offset, l->dir, nearest, offset);
    for (int end = 0; end < 2; end++) {
        const double radius = s->radii[end] + growth;
        step(offset, s->axis, -end * s->length, p);
        if (!find_roots(speed_squared, dot(p, l->dir), dot(p, p) - radius * radius, roots)) continue;
        for (int i = 0; i < 2; i++) extend(&inside, nearest + roots[i]);
    }
    /* On the cone, across^2 (|p|^2 - height^2) = (radius - height rim)^2. */
    const double height = dot(offset, s->axis), climb = dot(l->dir, s->axis), flat = s->across * s->across;
    const double reach = s->radii[0] + growth - height * s->rim;
    if (s->length == 0 || !find_roots(flat * speed_squared - climb * climb, climb * (reach * s->rim - flat * height),
                                      flat * (dot(offset, offset) - height * height) - reach * reach, roots))
        return inside;
    for (int i = 0; i < 2; i++) {
        step(l->origin, l->dir, nearest + roots[i], p);
        const double share = share_along(s, p);
        if (share >= 0 && share <= 1 && reach >= roots[i] * climb * s->rim) extend(&inside, nearest + roots[i]);
    }
    return inside;
}

/* The point that u and v name. They measure angles on a diamond rather than on a circle. */
static void point_of_uv(const segment *s, double u, double v, double p[3]) {
    const double *axis = s->axis, sign = axis[2] < 0 ? -1 : 1, k = -1 / (sign + axis[2]), c = axis[0] * axis[1] * k;
    const double first[3] = {1 + sign * axis[0] * axis[0] * k, sign * c, -sign * axis[0]};
    const double second[3] = {c, sign + axis[1] * axis[1] * k, -axis[1]};
    const double x = v <= 0.5 ? 1 - 4 * v : 4 * v - 3, y = copysign(1 - fabs(x), 0.5 - v);
    const double latitude = s->rim / (fabs(s->rim) + s->across) + smaller(u, 0) + larger(u - 1, 0);
    double normal[3];
    for (int i = 0; i < 3; i++)
        normal[i] = latitude * axis[i] + (1 - fabs(latitude)) * (x * first[i] + y * second[i]) / sqrt(x * x + y * y);
    make_unit(normal);
    const double radius = sphere_at(s, u, p);
    step(p, normal, radius, p);
}

bool curves_allow_hit(const tbvh_curves *curves, const tbvh_ray *ray, const tbvh_hit *hit, double *latest) {
    const line l = line_of(ray);
    const segment s = load_segment(curves, hit->prim, &l);
    const span outer = cross_segment(&s, &l, s.slack), inner = cross_segment(&s, &l, -s.slack);
    *latest = hit->t <= inner.entry ? smaller(inner.entry, outer.exit) : outer.exit;
    double on_ray[3], named[3];
    step(l.origin, l.dir, hit->t, on_ray);
    point_of_uv(&s, hit->u, hit->v, named);
    return hit->t > ray->tmin && hit->t < ray->tmax && fabs(signed_distance(&s, &l, hit->t)) <= s.slack &&
           distance_to_neighbours(curves, hit->prim, &l, hit->t) >= -JOINT_SLACKS * s.slack &&
           distance_between(on_ray, named) <= UV_SLACKS * s.slack;
}

/* Whether the line comes near a generous sphere around the segment's start. */
static bool passes_near(const tbvh_sphere *a, const tbvh_sphere *b, const line *l) {
    double offset[3], moment[3], radius = (double)a->radius + b->radius + 4 * ROUNDING * magnitude(l->origin);
    for (int k = 0; k < 3; k++) {
        offset[k] = a->center[k] - l->origin[k];
        radius += fabs((double)b->center[k] - a->center[k]) + 4 * ROUNDING * fabs(offset[k]);
    }
    cross(offset, l->dir, moment);
    return dot(moment, moment) <= radius * radius * dot(l->dir, l->dir);
}

/* A ray from outside all segments must hit by the time that it has entered any, so a gap at a joint is wrong. One from
 * inside may run along its strand, and need only hit where it crosses a surface well clear of the joints. */
ray_truth curves_trace(const tbvh_curves *curves, const tbvh_ray *ray) {
    const line l = line_of(ray);
    ray_truth truth = {false, INFINITY};
    double first_entry = INFINITY;
    bool starts_inside = false;
    for (size_t prim = 0; prim < curves->segment_count; prim++) {
        if (!passes_near(end_of(curves, prim, 0), end_of(curves, prim, 1), &l)) continue;
        const segment s = load_segment(curves, prim, &l);
        const span outer = cross_segment(&s, &l, s.slack), inner = cross_segment(&s, &l, -s.slack);
        if (outer.exit <= ray->tmin || outer.entry >= ray->tmax) continue;
        truth.may_hit = true;
        const bool enters = outer.entry > ray->tmin;
        starts_inside = starts_inside || !enters;
        const double from = enters ? outer.entry : inner.exit, to = enters ? inner.entry : outer.exit;
        if (from <= ray->tmin || to >= ray->tmax) continue;
        if (enters) first_entry = smaller(first_entry, to);
        const double margin = s.slack + (to - from) * sqrt(dot(l.dir, l.dir));
        if (distance_to_neighbours(curves, prim, &l, to) > margin) truth.must_hit_by = smaller(truth.must_hit_by, to);
    }
    if (!starts_inside) truth.must_hit_by = first_entry;
    return truth;
}

surface_truth curves_surface(const tbvh_curves *curves, const tbvh_ray *ray, const tbvh_hit *hit) {
    const line l = line_of(ray);
    const segment s = load_segment(curves, hit->prim, &l);
    surface_truth truth;
    double center[3];
    point_of_uv(&s, hit->u, hit->v, truth.position);
    const double radius = sphere_at(&s, hit->u, center);
    subtract(truth.position, center, truth.normal);
    make_unit(truth.normal);
    truth.position_error = s.slack;
    truth.normal_error = s.slack / radius;
    return truth;
}
