#include "oracle.h"

#include "check.h"
#include "files.h"
#include "geometry.h"
#include "placement.h"
#include "vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stddef.h>
#include <string.h>

/* A safe origin may be this many times as far from its hit as rounding can move that. */
static const double FURTHEST_ORIGIN = 400;

tbvh_location oracle_location(const geometry *g, const tbvh_hit *hit) {
    tbvh_location location;
    memset(&location, 0xff, sizeof location);
    location.levels = 0;
    if (hit->prim == TBVH_NONE) return location;
    placement where;
    primitive p;
    find_placement(g, g->instanced ? hit->instance : 0, 0, &where);
    find_primitive(g, where.placed, hit->prim, 0, &p);
    location.mesh = p.mesh_index;
    location.prim = p.index;
    while (g->instanced && location.levels < where.levels) {
        location.path[location.levels] = where.indices[location.levels];
        location.levels++;
    }
    return location;
}

static bool are_zeros(const float *floats, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (floats[i] != 0) return false;
    return true;
}

static bool has_no_points(const tbvh_surface *s) {
    return are_zeros(s->position, 3) && are_zeros(s->normal, 3) && are_zeros(s->front_origin, 3) &&
           are_zeros(s->back_origin, 3) && are_zeros(s->vertices[0], 3) && are_zeros(s->vertices[1], 3) &&
           are_zeros(s->vertices[2], 3);
}

static void check_near(const float *given, vec expected, double margin, const char *name) {
    const double error = length(sub(load(given), expected));
    CHECKF(error <= margin, "the %s is off by %g, where %g is allowed", name, error, margin);
}

static void check_transform(const placement *where, const tbvh_surface *s) {
    affine given;
    memcpy(given.m, s->transform, sizeof given.m);
    const double offset_error = placement_error(where, 0), axis_error = placement_error(where, 1) - offset_error;
    for (int i = 0; i < 4; i++) {
        const double error = length(sub(column(&given, i), where->to_world.columns[i]));
        CHECKF(error <= (i < 3 ? axis_error : offset_error), "column %d of the transform is off by %g", i, error);
    }
}

/* The inverse transpose keeps a normal on its side of the surface, in a mirror too. */
static vec normal_in_world(const matrix *m, vec n) {
    return unit(along(along(mul(inverse_row(m, 0), n.x), inverse_row(m, 1), n.y), inverse_row(m, 2), n.z));
}

static vec point_in_object(const matrix *m, vec p) {
    const vec d = sub(p, m->columns[3]);
    return xyz(dot(inverse_row(m, 0), d), dot(inverse_row(m, 1), d), dot(inverse_row(m, 2), d));
}

static double inverse_norm(const matrix *m) {
    return length(xyz(length(inverse_row(m, 0)), length(inverse_row(m, 1)), length(inverse_row(m, 2))));
}

/* How many times a transform can magnify an error in a direction. */
static double condition(const matrix *m) {
    return inverse_norm(m) * length(xyz(length(m->columns[0]), length(m->columns[1]), length(m->columns[2])));
}

static void check_triangle(const primitive *p, const placement *where, const tbvh_hit *hit, const tbvh_surface *s,
                           double margin) {
    const primitive world = primitive_in_world(*p, where);
    for (int i = 0; i < 3; i++) check_near(s->vertices[i], world.corners[i], margin, "vertex");
    check_near(s->position, barycentric(world.corners, hit->u, hit->v), margin, "position");

    /* A small triangle far from 0 must have as good a normal as any, unless its vertices are blended. */
    const vec a = sub(p->corners[1], p->corners[0]), b = sub(p->corners[2], p->corners[0]);
    const double tilt =
        (ROUNDING * length(a) * length(b) + 2 * p->blend_error * (length(a) + length(b))) / length(cross(a, b));
    const vec normal = normal_in_world(&where->to_world, cross(a, b));
    check_near(s->normal, normal, (tilt + 4 * ROUNDING * where->levels) * condition(&where->to_world), "normal");
    CHECK(dot(sub(load(s->front_origin), world.corners[0]), normal) > 0);
    CHECK(dot(sub(load(s->back_origin), world.corners[0]), normal) < 0);
}

static void check_segment(const primitive *p, const placement *where, const tbvh_ray *ray, const tbvh_hit *hit,
                          const tbvh_surface *s, double margin) {
    const matrix *m = &where->to_world;
    const double share = fmax(0, fmin(1, hit->u)), radius = p->radii[0] + share * (p->radii[1] - p->radii[0]);
    const vec center = mix(p->corners[0], p->corners[1], share);
    CHECKF(hit->u >= -2 && hit->u <= 3 && hit->v >= 0 && hit->v <= 1, "u = %g, v = %g", hit->u, hit->v);
    for (int i = 0; i < 3; i++) check_near(s->vertices[i], place(m, i < 2 ? p->corners[i] : center), margin, "vertex");

    /* The position is on that sphere, where it touches the surface, and it is where the ray ends. */
    const vec position = point_in_object(m, load(s->position));
    const double own_margin = margin * inverse_norm(m);
    CHECKF(fabs(length(sub(position, center)) - radius) <= own_margin, "the position is off its sphere");
    CHECKF(fabs(sphere_nearest_to(p, position).distance) <= own_margin, "the position is off the surface");
    const vec travel = mul(load(ray->dir), hit->t);
    const double ray_margin = 4 * (margin + ROUNDING * (length(travel) + length(load(ray->origin))) * where->levels);
    check_near(s->position, add(load(ray->origin), travel), ray_margin * condition(m), "position");
    if (radius > own_margin) /* A pointed tip has no one normal. */
        check_near(s->normal, normal_in_world(m, sub(position, center)), 2 * own_margin / radius * condition(m),
                   "normal");
    CHECK(sphere_nearest_to(p, point_in_object(m, load(s->front_origin))).distance > 0);
    CHECK(radius < FURTHEST_ORIGIN * own_margin ||
          sphere_nearest_to(p, point_in_object(m, load(s->back_origin))).distance < 0);
}

void oracle_check_surface(const geometry *g, const tbvh_ray *ray, float time, const tbvh_hit *hit,
                          const tbvh_surface *s) {
    const tbvh_location location = oracle_location(g, hit);
    CHECKF(same_bytes(&s->location, &location, sizeof location), "prim %d, instance %d is put in mesh %d as prim %d",
           (int)hit->prim, (int)hit->instance, (int)s->location.mesh, (int)s->location.prim);
    if (hit->prim == TBVH_NONE) {
        CHECK(has_no_points(s) && are_zeros(s->transform, COUNT(s->transform)));
        return;
    }
    placement where;
    primitive p;
    find_placement(g, g->instanced ? hit->instance : 0, time, &where);
    find_primitive(g, where.placed, hit->prim, time, &p);
    check_transform(&where, s);
    if (p.is_custom) {
        CHECK(has_no_points(s));
        return;
    }
    const double margin = placement_error(&where, primitive_reach(&p) + p.blend_error / ROUNDING);
    if (p.is_round)
        check_segment(&p, &where, ray, hit, s, margin);
    else
        check_triangle(&p, &where, hit, s, margin);
    CHECK(fabs(length(load(s->normal)) - 1) <= ROUNDING);
    check_near(s->front_origin, load(s->position), FURTHEST_ORIGIN * margin * condition(&where.to_world),
               "front origin");
    check_near(s->back_origin, load(s->position), FURTHEST_ORIGIN * margin * condition(&where.to_world), "back origin");
}
