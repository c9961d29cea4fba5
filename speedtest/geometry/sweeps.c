/* Short sweeps of spheres and capsules, which start just above what the camera sees. */
#include "gaps.h"
#include "questions.h"
#include "speedtest/bench/batch.h"
#include "speedtest/bench/oracle_triangle.h"
#include "speedtest/bench/precise.h"
#include "speedtest/output/report.h"
#include "support/camera.h"
#include "support/random.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include "trial.h"
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define SWEEP_LENGTH 0.01f /* as a share of the diagonal of the scene's bounds */

/* In radii. */
#define MIN_LIFT 1.0f
#define MAX_LIFT 3.0f
#define CAPSULE_AXIS 4.0f

static void make_sweep(const trial *t, size_t index, float axis_length, tbvh_sweep *sweep) {
    const tbvh_ray *ray = &t->source.rays[index];
    const vec3 hit = v3_step(v3_load(ray->origin), v3_load(ray->dir), t->source.hits[index].t);
    const vec3 normal = v3_unit(batch_facing_normal(&t->source, index));
    uint64_t seed = index;
    sweep->radius = SPHERE_RADIUS * t->work->diagonal;
    sweep->tmax = SWEEP_LENGTH * t->work->diagonal;
    v3_store(sweep->origin, v3_step(hit, normal, random_between(&seed, MIN_LIFT, MAX_LIFT) * sweep->radius));
    v3_store(sweep->dir, random_direction(&seed));
    v3_store(sweep->axis, v3_scale(normal, axis_length * sweep->radius));
}

static void make_sphere(const trial *t, size_t index, void *input) { make_sweep(t, index, 0, (tbvh_sweep *)input); }

static void make_capsule(const trial *t, size_t index, void *input) {
    make_sweep(t, index, CAPSULE_AXIS, (tbvh_sweep *)input);
}

static void ask_contacts(trial *t) {
    const tbvh_sweep *sweeps = (const tbvh_sweep *)t->inputs;
    for (size_t i = 0; i < t->count; i++)
        must(tbvh_first_contact(t->tree, &sweeps[i], (tbvh_contact *)t->results + i, NULL), "sweep");
}

static void ask_rays(trial *t) {
    const tbvh_sweep *sweeps = (const tbvh_sweep *)t->inputs;
    for (const tbvh_sweep *sweep = sweeps; sweep < sweeps + t->count; sweep++) {
        const tbvh_ray ray = make_ray(v3_load(sweep->origin), v3_load(sweep->dir), sweep->tmax);
        tbvh_hit hit;
        tbvh_intersect(t->tree, &ray, &hit);
    }
}

static size_t count_contact(const trial *t, size_t i) {
    return ((const tbvh_contact *)t->results)[i].prim != TBVH_NONE;
}

/* The parallelogram that the axis covers up to some t. Its halves begin with the axis at the start and at t. */
typedef struct swept_axis {
    triangle first, last;
    extent bounds;
} swept_axis;

static swept_axis sweep_axis(const tbvh_sweep *sweep, double t) {
    double dir[3], axis[3];
    swept_axis s;
    widen(sweep->dir, dir);
    widen(sweep->axis, axis);
    widen(sweep->origin, s.first.v[0]);
    step(s.first.v[0], axis, 1, s.first.v[1]);
    for (int end = 0; end < 2; end++) step(s.first.v[end], dir, t, s.last.v[end]);
    memcpy(s.first.v[2], s.last.v[0], sizeof s.first.v[2]);
    memcpy(s.last.v[2], s.first.v[1], sizeof s.last.v[2]);
    const extent other = extent_of(&s.last);
    s.bounds = extent_of(&s.first);
    for (int k = 0; k < 3; k++) {
        s.bounds.lo[k] = smaller(s.bounds.lo[k], other.lo[k]);
        s.bounds.hi[k] = larger(s.bounds.hi[k], other.hi[k]);
    }
    return s;
}

static double distance_from_axis(const triangle *half, const triangle *tri) {
    return larger(segment_gap(half->v[0], half->v[1], tri), 0);
}

/* Whether the capsule touches that triangle at that point. A face's normal may stand in for that of an edge which is
 * only grazed, so the normal is judged by the height of the axis along it. */
static bool touches(const scene *mesh, const tbvh_sweep *sweep, const swept_axis *s, const tbvh_contact *contact) {
    triangle tri;
    if (!findable_triangle(mesh, contact->prim, NULL, &tri)) return false;
    const extent bounds = extent_of(&tri);
    const double slack = extent_slack(&bounds) + extent_slack(&s->bounds);
    const double distance = larger(sweep->radius - contact->depth, 0);
    double position[3], normal[3], to_ends[2][3];
    widen(contact->position, position);
    widen(contact->normal, normal);
    if (!lies_on(&tri, contact->u, contact->v, position, slack) || !(fabs(dot(normal, normal) - 1) <= ROUNDING) ||
        !(fabs(distance_from_axis(&s->last, &tri) - distance) <= slack) || (contact->t > 0 && contact->depth != 0))
        return false;
    if (distance <= slack) return true; /* the axis passes through the triangle */
    for (int end = 0; end < 2; end++) subtract(s->last.v[end], position, to_ends[end]);
    const double height = smaller(dot(to_ends[0], normal), dot(to_ends[1], normal));
    return fabs(height - distance) <= slack * (1 + distance_between(to_ends[0], to_ends[1]) / distance);
}

/* On its way, the capsule may not sink into a triangle, or no deeper than it is in one at the start. */
static bool way_is_clear(const scene *mesh, const tbvh_sweep *sweep, const swept_axis *s) {
    double at_start = sweep->radius, on_the_way = INFINITY;
    for (size_t prim = 0; prim < mesh->triangle_count; prim++) {
        triangle tri;
        if (!findable_triangle(mesh, prim, NULL, &tri)) continue;
        const extent bounds = extent_of(&tri);
        if (extents_are_apart(&bounds, &s->bounds, sweep->radius)) continue;
        const double nearest = larger(smaller(triangle_gap(&s->first, &tri), triangle_gap(&s->last, &tri)), 0);
        at_start = smaller(at_start, distance_from_axis(&s->first, &tri));
        on_the_way = smaller(on_the_way, nearest + extent_slack(&bounds) + extent_slack(&s->bounds));
    }
    return on_the_way >= at_start;
}

static bool contact_is_right(const trial *t, size_t i, bool search) {
    const tbvh_sweep *sweep = (const tbvh_sweep *)t->inputs + i;
    const tbvh_contact *contact = (const tbvh_contact *)t->results + i;
    if (contact->instance != TBVH_NONE || !(contact->t >= 0 && contact->t <= sweep->tmax)) return false;
    const swept_axis s = sweep_axis(sweep, contact->t);
    if (contact->prim == TBVH_NONE ? contact->t != sweep->tmax : !touches(t->mesh, sweep, &s, contact)) return false;
    return !search || way_is_clear(t->mesh, sweep, &s);
}

#define SWEEPS(make_input)                                                                                             \
    FROM_PRIMARY_HITS, 0, sizeof(tbvh_sweep), sizeof(tbvh_contact), false, make_input, ask_contacts, contact_is_right, \
        count_contact, ask_rays

const question sphere_sweeps = {"sweep", "sphere", SWEEPS(make_sphere)};
const question capsule_sweeps = {"sweep", "capsule", SWEEPS(make_capsule)};
