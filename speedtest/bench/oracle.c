#include "oracle.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "geometry.h"
#include "oracle_curves.h"
#include "oracle_triangle.h"
#include "pose.h"
#include "precise.h"
#include "tiny_bvh.h"
#include <float.h>
#include <stdint.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

/* Nested and moving instances round a ray about this many times as much as one that stands still. */
#define COMPOUND_ROUNDING 2.0

/* The radius of a sphere that holds a box, in diagonals of the box: a half, and a little more against rounding. */
#define BOUNDING_RADIUS 0.51

enum { MAX_GRAZED_EDGES = 64 };

/* The same at a time, for a mesh that may deform. */
static inline bool place_triangle(const geometry *world, size_t prim, const float *transform, float time,
                                  triangle *out) {
    if (!world->frames[0]) return transform_triangle(world->mesh, prim, transform, out);
    double share, sum = 0;
    const vec3 *const *frames = world->frames + key_frame_at(world->key_frames, time, &share);
    for (size_t i = 0; i < 3; i++) {
        const uint32_t vertex = world->mesh->indices[3 * prim + i];
        double from[3], to[3];
        transform_point(frames[0][vertex], transform, from);
        transform_point(frames[1][vertex], transform, to);
        for (size_t k = 0; k < 3; k++) sum += out->v[i][k] = (1 - share) * from[k] + share * to[k];
    }
    return fabs(sum) <= DBL_MAX;
}

/* An instance's transform at a time, which may be written into `room`. NULL if there are no instances. */
static const float *place_instance(const geometry *world, size_t instance, float time, float room[12]) {
    if (!world->poses) return world->instance_count ? world->instances[instance].transform : NULL;
    const pose now = pose_at(world->poses + instance * world->key_frames, world->key_frames, time);
    pose_transform(&now, room);
    return room;
}

/* ---- Rays ---- */

/* The shear that takes the ray to the z axis and its t to z, as in Woop, Benthin and Wald (2013). */
typedef struct ray_frame {
    double origin[3], tmin, tmax, shear_x, shear_y, scale_z;
    double offset; /* the size of the coordinates that are rounded to enter an instance or to move a vertex, or 0 */
    double rounding;
    float time;
    int x, y, z;
} ray_frame;

static ray_frame make_frame(const geometry *world, const tbvh_ray *ray, float time) {
    ray_frame f;
    widen(ray->origin, f.origin);
    f.z = 0;
    for (int k = 1; k < 3; k++)
        if (fabsf(ray->dir[k]) > fabsf(ray->dir[f.z])) f.z = k;
    f.x = (f.z + 1) % 3;
    f.y = (f.z + 2) % 3;
    f.scale_z = 1.0 / ray->dir[f.z];
    f.shear_x = ray->dir[f.x] * f.scale_z;
    f.shear_y = ray->dir[f.y] * f.scale_z;
    f.tmin = ray->tmin;
    f.tmax = ray->tmax;
    f.offset = 0;
    f.rounding = ROUNDING * (world->poses || world->levels ? COMPOUND_ROUNDING : 1);
    f.time = time;
    if (world->instance_count || world->key_frames) {
        double lo[3], hi[3];
        transform_point(world->mesh->lo, NULL, lo);
        transform_point(world->mesh->hi, NULL, hi);
        f.offset = magnitude(f.origin) + larger(magnitude(lo), magnitude(hi));
    }
    return f;
}

/* Where single precision may find that a ray crosses a triangle. */
typedef struct crossing {
    double earliest, latest; /* the range of t */
    double u, v, uv_error;
    int facing;      /* the sign of the triangle's area as the ray sees it; 0 if it is edge-on */
    unsigned grazed; /* bit i: the ray is within rounding of the edge opposite vertex i */
} crossing;

/* False if the ray surely misses. */
static inline bool cross_triangle(const ray_frame *f, const triangle *tri, crossing *c) {
    double x[3], y[3], z[3], reach = 0;
    for (int i = 0; i < 3; i++) {
        double p[3];
        subtract(tri->v[i], f->origin, p);
        x[i] = p[f->x] - f->shear_x * p[f->z];
        y[i] = p[f->y] - f->shear_y * p[f->z];
        z[i] = f->scale_z * p[f->z];
        reach = larger(reach, magnitude(p));
    }
    double shift = f->rounding * (reach + f->offset);
    if (larger(larger(smallest(x), -largest(x)), larger(smallest(y), -largest(y))) > shift) return false;

    double weight[3], error[3], area = 0, area_error = 0, weighted_z = 0;
    bool above = false, below = false;
    c->grazed = 0;
    for (int i = 0; i < 3; i++) {
        int j = (i + 1) % 3, k = (i + 2) % 3;
        weight[i] = x[j] * y[k] - y[j] * x[k];
        error[i] = shift * (fabs(x[j]) + fabs(y[j]) + fabs(x[k]) + fabs(y[k]) + 2 * shift);
        above = above || weight[i] > error[i];
        below = below || weight[i] < -error[i];
        if (fabs(weight[i]) <= error[i]) c->grazed |= 1u << i;
        area += weight[i];
        area_error += error[i];
        weighted_z += weight[i] * z[i];
    }
    if (above && below) return false;

    c->earliest = smallest(z);
    c->latest = largest(z);
    c->u = c->v = c->facing = 0;
    c->uv_error = 1 + ROUNDING;
    double sure_area = fabs(area) - area_error;
    if (sure_area > 0) {
        double t = weighted_z / area, t_error = 0;
        for (int i = 0; i < 3; i++) t_error += error[i] * fabs(z[i] - t) / sure_area;
        c->earliest = larger(c->earliest, t - t_error);
        c->latest = smaller(c->latest, t + t_error);
        c->u = weight[1] / area;
        c->v = weight[2] / area;
        c->uv_error = 2 * area_error / sure_area + ROUNDING;
        c->facing = area > 0 ? 1 : -1;
    }
    c->earliest -= shift * fabs(f->scale_z);
    c->latest += shift * fabs(f->scale_z);
    return c->latest > f->tmin && c->earliest < f->tmax;
}

bool oracle_allows_hit(const geometry *world, const tbvh_ray *ray, float time, const tbvh_hit *hit, double *latest) {
    *latest = ray->tmax;
    if (hit->prim == TBVH_NONE) return hit->instance == TBVH_NONE && hit->t == ray->tmax && hit->u == 0 && hit->v == 0;
    if (hit->prim >= geometry_prim_count(world)) return false;
    if (world->instance_count ? hit->instance >= world->instance_count : hit->instance != TBVH_NONE) return false;
    if (world->curves) return curves_allow_hit(world->curves, ray, hit, latest);
    float room[12];
    const float *transform = place_instance(world, hit->instance, time, room);
    ray_frame frame = make_frame(world, ray, time);
    triangle tri;
    crossing c;
    if (!place_triangle(world, hit->prim, transform, time, &tri) || !cross_triangle(&frame, &tri, &c)) return false;
    *latest = c.latest;
    return hit->t > ray->tmin && hit->t < ray->tmax && hit->t >= c.earliest && hit->t <= c.latest &&
           fabs(hit->u - c.u) <= c.uv_error && fabs(hit->v - c.v) <= c.uv_error;
}

typedef struct grazed_edge {
    double from[3], to[3], latest; /* directed so that the ray sees its triangle on the left */
} grazed_edge;

static bool same_point(const double a[3], const double b[3]) { return a[0] == b[0] && a[1] == b[1] && a[2] == b[2]; }

/* Appends the edge opposite `corner`, and returns the t by which the ray must hit if a triangle is now known on either
 * side of it, or else INFINITY. */
static double graze_edge(grazed_edge *edges, size_t count, const triangle *tri, const crossing *c, int corner) {
    grazed_edge *edge = &edges[count];
    memcpy(edge->from, tri->v[(corner + 3 + c->facing) % 3], sizeof edge->from);
    memcpy(edge->to, tri->v[(corner + 3 - c->facing) % 3], sizeof edge->to);
    edge->latest = c->latest;
    for (size_t i = 0; i < count; i++)
        if (same_point(edges[i].from, edge->to) && same_point(edges[i].to, edge->from))
            return larger(edges[i].latest, edge->latest);
    return INFINITY;
}

static void trace_mesh(const geometry *world, const float *transform, const ray_frame *frame, ray_truth *truth) {
    grazed_edge edges[MAX_GRAZED_EDGES];
    size_t edge_count = 0;
    for (size_t prim = 0; prim < world->mesh->triangle_count; prim++) {
        triangle tri;
        crossing c;
        if (!place_triangle(world, prim, transform, frame->time, &tri) || !cross_triangle(frame, &tri, &c)) continue;
        truth->may_hit = true;
        if (!c.facing || c.earliest <= frame->tmin || c.latest >= frame->tmax) continue;
        if (!c.grazed) truth->must_hit_by = smaller(truth->must_hit_by, c.latest);
        for (int corner = 0; corner < 3; corner++)
            if (c.grazed == 1u << corner && edge_count < MAX_GRAZED_EDGES)
                truth->must_hit_by = smaller(truth->must_hit_by, graze_edge(edges, edge_count++, &tri, &c, corner));
    }
}

/* Whether the ray's line comes near a generous sphere around the instance. */
static bool passes_near(const scene *mesh, const float *transform, const tbvh_ray *ray, const ray_frame *frame) {
    double lo[3], hi[3], dir[3], diagonal[3], center[3], moment[3];
    transform_point(mesh->lo, transform, lo);
    transform_point(mesh->hi, transform, hi);
    widen(ray->dir, dir);
    subtract(hi, lo, diagonal);
    for (int k = 0; k < 3; k++) center[k] = (lo[k] + hi[k]) / 2 - frame->origin[k];
    cross(center, dir, moment);
    double radius =
        BOUNDING_RADIUS * sqrt(dot(diagonal, diagonal)) + 4 * frame->rounding * (frame->offset + magnitude(center));
    return dot(moment, moment) <= radius * radius * dot(dir, dir);
}

ray_truth oracle_trace(const geometry *world, const tbvh_ray *ray, float time) {
    if (world->curves) return curves_trace(world->curves, ray);
    ray_truth truth = {false, INFINITY};
    ray_frame frame = make_frame(world, ray, time);
    if (!world->instance_count) trace_mesh(world, NULL, &frame, &truth);
    for (size_t i = 0; i < world->instance_count; i++) {
        float room[12];
        const float *transform = place_instance(world, i, time, room);
        if (passes_near(world->mesh, transform, ray, &frame)) trace_mesh(world, transform, &frame, &truth);
    }
    return truth;
}

count_truth oracle_count_hits(const geometry *world, const tbvh_ray *ray) {
    const ray_frame frame = make_frame(world, ray, 0);
    count_truth truth = {0, 0};
    for (size_t prim = 0; prim < world->mesh->triangle_count; prim++) {
        triangle tri;
        crossing c;
        if (!transform_triangle(world->mesh, prim, NULL, &tri) || !cross_triangle(&frame, &tri, &c)) continue;
        truth.most++;
        truth.least += c.facing && !c.grazed && c.earliest > frame.tmin && c.latest < frame.tmax;
    }
    return truth;
}

surface_truth oracle_surface(const geometry *world, const tbvh_ray *ray, float time, const tbvh_hit *hit) {
    if (world->curves) return curves_surface(world->curves, ray, hit);
    const ray_frame frame = make_frame(world, ray, time);
    float room[12];
    triangle tri;
    place_triangle(world, hit->prim, place_instance(world, hit->instance, time, room), time, &tri);
    surface_truth truth;
    double edges[2][3];
    for (int i = 0; i < 2; i++) subtract(tri.v[i + 1], tri.v[0], edges[i]);
    step(tri.v[0], edges[0], hit->u, truth.position);
    step(truth.position, edges[1], hit->v, truth.position);
    cross(edges[0], edges[1], truth.normal);
    const double size = magnitude(edges[0]) + magnitude(edges[1]), twice_area = make_unit(truth.normal);
    truth.position_error = frame.rounding * (magnitude(tri.v[0]) + size + frame.offset);
    truth.normal_error = ROUNDING + 2 * truth.position_error * size / twice_area;
    return truth;
}

/* ---- Points ---- */

bool oracle_allows_point(const scene *mesh, const tbvh_sphere *sphere, const tbvh_point *point, double *slack) {
    double center[3], position[3];
    widen(sphere->center, center);
    widen(point->position, position);
    *slack = 0;
    if (point->instance != TBVH_NONE) return false;
    if (point->prim == TBVH_NONE) return point->distance == sphere->radius && same_point(center, position);
    triangle tri;
    if (point->prim >= mesh->triangle_count || !transform_triangle(mesh, point->prim, NULL, &tri)) return false;
    *slack = point_slack(&tri, center);
    return lies_on(&tri, point->u, point->v, position, *slack) &&
           fabs(distance_between(position, center) - point->distance) <= *slack;
}

double oracle_distance(const scene *mesh, const tbvh_sphere *sphere) {
    double center[3], nearest = sphere->radius;
    widen(sphere->center, center);
    for (size_t prim = 0; prim < mesh->triangle_count; prim++) {
        triangle tri;
        if (transform_triangle(mesh, prim, NULL, &tri) && !box_is_beyond(&tri, center, nearest))
            nearest = smaller(nearest, distance_to_triangle(&tri, center) + point_slack(&tri, center));
    }
    return nearest;
}
