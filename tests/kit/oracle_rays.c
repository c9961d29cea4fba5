#include "oracle.h"

#include "callbacks.h"
#include "check.h"
#include "geometry.h"
#include "placement.h"
#include "vectors.h"
#include "tiny_bvh.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

/* A ray in an object's space, as an orthonormal frame whose z runs along it. */
typedef struct frame {
    vec origin, x, y, z;
    double speed;        /* distance for each unit of t */
    double origin_error; /* what bringing the ray into this space in floats can do to it */
    double angle_error;
} frame;

static vec magnitudes(vec a) { return xyz(fabs(a.x), fabs(a.y), fabs(a.z)); }
static vec times(const vec rows[3], vec a) { return xyz(dot(rows[0], a), dot(rows[1], a), dot(rows[2], a)); }

/* Each level adds errors of its own, and stretches those of the levels above. */
static frame frame_of(const tbvh_ray *ray, const placement *where) {
    vec origin = load(ray->origin), dir = load(ray->dir);
    double origin_error = 0, dir_error = 0;
    for (unsigned level = 0; level < where->levels && where->number != TBVH_NONE; level++) {
        const instance_desc *instance = where->instances[level];
        const vec offset = where->transforms[level].columns[3], ones = xyz(1, 1, 1);
        vec inverse[3], bound[3];
        double stretch = 0;
        for (int i = 0; i < 3; i++) {
            inverse[i] = inverse_row(&where->transforms[level], i);
            stretch = fmax(stretch, length(inverse[i]));
            bound[i] = instance->key_frames ? mul(ones, length(inverse[i])) : magnitudes(inverse[i]);
            bound[i] = mul(bound[i], instance_rounding(instance));
        }
        const vec travel = instance->key_frames ? xyz(instance_travel(instance), 0, 0) : magnitudes(offset);
        origin_error = stretch * origin_error + length(times(bound, add(magnitudes(origin), travel)));
        dir_error = stretch * dir_error + length(times(bound, magnitudes(dir)));
        origin = times(inverse, sub(origin, offset));
        dir = times(inverse, dir);
    }
    frame f;
    f.origin = origin;
    f.speed = length(dir);
    f.z = unit(dir);
    f.x = perpendicular(f.z);
    f.y = cross(f.z, f.x);
    f.origin_error = origin_error;
    f.angle_error = dir_error / f.speed;
    return f;
}

static vec into(const frame *f, vec p) {
    const vec d = sub(p, f->origin);
    return xyz(dot(d, f->x), dot(d, f->y), dot(d, f->z));
}

/* How far rounding can move a point at this distance along the ray. */
static double margin_at(const frame *f, double distance) {
    return f->origin_error + (ROUNDING + f->angle_error) * distance;
}

static bool all_beyond(double a, double b, double c, double limit) {
    return (a > limit && b > limit && c > limit) || (a < -limit && b < -limit && c < -limit);
}

/* Projects the triangle along the ray. Rounding can move each vertex by a margin, so the ray may hit if it passes
 * within that margin of the triangle, and must hit if it is further than that inside each edge. The thinner the
 * projection, the larger the error that the margin causes in u, v and t. */
static bool cross_triangle(const frame *f, const primitive *triangle, tbvh_cull cull, crossing *c) {
    const vec *corners = triangle->corners;
    const vec p[3] = {into(f, corners[0]), into(f, corners[1]), into(f, corners[2])};
    const double margin =
        triangle->blend_error + margin_at(f, sqrt(fmax(dot(p[0], p[0]), fmax(dot(p[1], p[1]), dot(p[2], p[2])))));
    if (!isfinite(p[0].z + p[1].z + p[2].z)) return false;
    if (all_beyond(p[0].x, p[1].x, p[2].x, margin) || all_beyond(p[0].y, p[1].y, p[2].y, margin)) return false;
    if (length(cross(sub(corners[1], corners[0]), sub(corners[2], corners[0]))) == 0) return false;

    double weight[3], inside[3], outline = 0, nearest_edge = INFINITY;
    for (int i = 0; i < 3; i++) {
        const vec a = xyz(p[(i + 1) % 3].x, p[(i + 1) % 3].y, 0), b = xyz(p[(i + 2) % 3].x, p[(i + 2) % 3].y, 0);
        const vec edge = sub(b, a);
        const double size = fmax(length(edge), 1e-150);
        weight[i] = cross(a, edge).z;
        inside[i] = weight[i] / size;
        outline += size;
        nearest_edge = fmin(nearest_edge, length(along(a, edge, fmax(0, fmin(1, -dot(a, edge) / size / size)))));
    }
    if (nearest_edge > margin && !all_beyond(inside[0], inside[1], inside[2], 0)) return false;

    const double area = weight[0] + weight[1] + weight[2];
    const bool edge_on = fabs(area) <= margin * outline;
    const bool culled = cull == (area < 0 ? TBVH_CULL_FRONT : TBVH_CULL_BACK);
    if (culled && !edge_on) return false;
    const double depth = fmax(p[0].z, fmax(p[1].z, p[2].z)) - fmin(p[0].z, fmin(p[1].z, p[2].z));
    c->certain = !culled && all_beyond(inside[0], inside[1], inside[2], margin);
    c->u = edge_on ? 0 : weight[1] / area;
    c->v = edge_on ? 0 : weight[2] / area;
    c->uv_slack = ROUNDING + (edge_on ? 1 : margin * outline / fabs(area));
    c->t = barycentric(p, c->u, c->v).z / f->speed;
    c->t_slack = (margin + c->uv_slack * depth) / f->speed;
    return true;
}

static bool cross_sphere(const frame *f, const primitive *sphere, bool entry, crossing *c) {
    const vec p = into(f, sphere->corners[0]);
    const double r = sphere->radii[0], margin = 2 * margin_at(f, length(p) + r), beside = hypot(p.x, p.y);
    if (beside > r + margin) return false;
    const double most = sqrt((r + margin) * (r + margin) - beside * beside);
    const double least = sqrt(fmax(0, (r - margin) * (r - margin) - beside * beside));
    c->certain = beside < r - margin;
    c->u = entry ? 1 : 0;
    c->v = 0.5;
    c->uv_slack = 0;
    c->t = (p.z + (entry ? -0.5 : 0.5) * (most + least)) / f->speed;
    c->t_slack = (margin + most - least) / f->speed;
    return true;
}

static void record(ray_oracle *oracle, const float *alphas, crossing c) {
    const tbvh_ray *ray = &oracle->rays[oracle->count];
    const double alpha = alphas ? alphas[alpha_index(c.prim, c.instance)] : INFINITY;
    if (c.t + c.t_slack < ray->tmin || c.t - c.t_slack > ray->tmax || c.u - c.uv_slack > alpha) return;
    c.certain = c.certain && c.t - c.t_slack > ray->tmin && c.t + c.t_slack < fminf(ray->tmax, FLT_MAX) &&
                c.u + c.uv_slack < alpha;
    size_t *end = &oracle->first[oracle->count + 1];
    if (*end == oracle->capacity) {
        oracle->capacity *= 2;
        crossing *grown = (crossing *)realloc(oracle->crossings, oracle->capacity * sizeof c);
        REQUIRE(grown);
        oracle->crossings = grown;
    }
    oracle->crossings[(*end)++] = c;
}

static size_t cross_curve(const frame *f, const geometry *g, const object *o, uint32_t prim, primitive segment,
                          const viewpoint *v, crossing found[2]) {
    primitive neighbours[2];
    find_primitive(g, o, prim - segment.joins_previous, v->time, &neighbours[0]);
    find_primitive(g, o, prim + segment.joins_next, v->time, &neighbours[1]);
    const double own_error = segment.blend_error + primitive_reach(&segment) * ROUNDING / 8;
    for (int i = 0; i < 2; i++) {
        segment.corners[i] = into(f, segment.corners[i]);
        for (int k = 0; k < 2; k++) neighbours[k].corners[i] = into(f, neighbours[k].corners[i]);
    }
    const double reach =
        fmax(length(segment.corners[0]) + segment.radii[0], length(segment.corners[1]) + segment.radii[1]);
    const size_t count =
        cross_segment(&segment, neighbours, own_error + 2 * margin_at(f, reach), v->visible.cull, found);
    for (size_t i = 0; i < count; i++) {
        found[i].t /= f->speed;
        found[i].t_slack /= f->speed;
    }
    return count;
}

static void solve_path(ray_oracle *oracle, const geometry *g, const placement *where, const viewpoint *v) {
    const frame f = frame_of(&oracle->rays[oracle->count], where);
    const crossing blank = {0, 0, 0, 0, 0, 0, where->number, false, false};
    for (uint32_t prim = 0; prim < object_prims(where->placed); prim++) {
        primitive p;
        find_primitive(g, where->placed, prim, v->time, &p);
        if (!viewpoint_sees(v, &p, prim, where->number)) continue;
        crossing found[2] = {blank, blank};
        size_t count;
        if (p.is_custom)
            count = cross_sphere(&f, &p, true, &found[0]) && cross_sphere(&f, &p, false, &found[1]) ? 2 : 0;
        else if (p.is_round)
            count = cross_curve(&f, g, where->placed, prim, p, v, found);
        else
            count = cross_triangle(&f, &p, v->visible.cull, found);
        for (size_t i = 0; i < count; i++) {
            found[i].prim = prim;
            record(oracle, v->visible.alphas, found[i]);
        }
    }
}

ray_oracle ray_oracle_solve_each(const geometry *g, const tbvh_ray *rays, size_t count, visibility v, per_input each) {
    ray_oracle oracle = {rays, each, NEW(crossing, 64), NEW(size_t, count + 1), 0, 64, 0};
    for (const size_t paths = geometry_paths(g); oracle.count < count; oracle.count++) {
        const viewpoint seen = viewpoint_of(v, each, oracle.count);
        size_t *range = &oracle.first[oracle.count];
        range[1] = range[0];
        for (size_t i = 0; i < paths; i++) {
            placement where;
            find_placement(g, i, seen.time, &where);
            if (placement_is_seen(&where, seen.visible.mask)) solve_path(&oracle, g, &where, &seen);
        }
        bool certain = false;
        for (size_t k = range[0]; k < range[1]; k++) certain |= oracle.crossings[k].certain;
        oracle.certain_hits += certain;
    }
    return oracle;
}

ray_oracle ray_oracle_solve(const geometry *g, const tbvh_ray *rays, size_t count, visibility v) {
    return ray_oracle_solve_each(g, rays, count, v, ALL_ALIKE);
}

void ray_oracle_free(ray_oracle *oracle) {
    free(oracle->crossings);
    free(oracle->first);
}

bool is_miss(const tbvh_ray *ray, const tbvh_hit *hit) {
    const bool same_t = hit->t == ray->tmax || (isnan(hit->t) && isnan(ray->tmax));
    return same_t && hit->u == 0 && hit->v == 0 && hit->prim == TBVH_NONE && hit->instance == TBVH_NONE;
}

static bool matches(const crossing *c, const tbvh_hit *hit) {
    return c->prim == hit->prim && c->instance == hit->instance && fabs(c->t - hit->t) <= c->t_slack &&
           fabs(c->u - hit->u) <= c->uv_slack && fabs(c->v - hit->v) <= c->uv_slack;
}

static void check_possible(const ray_oracle *oracle, size_t ray, const tbvh_hit *hit) {
    bool possible = false;
    for (size_t k = oracle->first[ray]; k < oracle->first[ray + 1]; k++)
        possible |= matches(&oracle->crossings[k], hit);
    CHECKF(possible && hit->t > oracle->rays[ray].tmin && hit->t < oracle->rays[ray].tmax,
           "ray %zu cannot hit prim %d, instance %d at t = %.9g, u = %g, v = %g", ray, (int)hit->prim,
           (int)hit->instance, hit->t, hit->u, hit->v);
}

void ray_oracle_check_closest(const ray_oracle *oracle, size_t ray, const tbvh_hit *hit) {
    if (!is_miss(&oracle->rays[ray], hit)) check_possible(oracle, ray, hit);
    for (size_t k = oracle->first[ray]; k < oracle->first[ray + 1]; k++) {
        const crossing *c = &oracle->crossings[k];
        CHECKF(!c->certain || c->t + c->t_slack >= hit->t,
               "ray %zu passed prim %u, instance %d at t = %.9g for t = %.9g", ray, c->prim, (int)c->instance, c->t,
               hit->t);
    }
}

void ray_oracle_check_all(const ray_oracle *oracle, size_t ray, const tbvh_hit *hits, size_t count) {
    for (size_t i = 0; i < count; i++) {
        check_possible(oracle, ray, &hits[i]);
        CHECKF(i == 0 || hits[i - 1].t <= hits[i].t, "ray %zu: hit %zu is out of order", ray, i);
    }
    for (size_t k = oracle->first[ray]; k < oracle->first[ray + 1]; k++) {
        const crossing *c = &oracle->crossings[k];
        size_t times_found = 0;
        for (size_t i = 0; i < count; i++) times_found += matches(c, &hits[i]);
        CHECKF(times_found <= 1u + c->grazes && times_found >= c->certain,
               "ray %zu found prim %u, instance %d %zu times", ray, c->prim, (int)c->instance, times_found);
    }
}
