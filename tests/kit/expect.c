#include "expect.h"

#include "backends.h"
#include "callbacks.h"
#include "check.h"
#include "device.h"
#include "geometry.h"
#include "meshes.h"
#include "oracle.h"
#include "placement.h"
#include "queries.h"
#include "vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>

const float PARTIAL_CUT_OUT[ALPHA_COUNT] = {2, -1, 0.3f, 0.5f, 2, 0.1f, -1, 0.7f, 0.3f, 2, -1, 0.5f, 0.2f, 2, 0.4f, -1};
const float WHOLE_CUT_OUT[ALPHA_COUNT] = {4, -3, -3, 4, 4, -3, 4, -3, -3, 4, -3, 4, 4, -3, -3, -3};

void add_ray(ray_list *list, tbvh_ray ray) {
    /* The capacities are 0, 1, 3, 7, ..., so the list is full when its count is one less than a power of two. */
    if ((list->count & (list->count + 1)) == 0) {
        tbvh_ray *grown = (tbvh_ray *)realloc(list->rays, (2 * list->count + 1) * sizeof ray);
        REQUIRE(grown);
        list->rays = grown;
    }
    list->rays[list->count++] = ray;
}

static tbvh_ray mixed_ray(const geometry *g, float time, double reach, rng *r) {
    const vec target = geometry_random_point_at(g, time, r);
    vec offset = random_point(r, reach);
    switch (random_below(r, 10)) {
    case 0: offset.x = offset.y = 0; break;
    case 1: offset.y = offset.z = 0; break;
    case 2: offset.z = 0; break;
    case 3: offset.x = offset.z = -offset.y; break;
    case 4: offset = mul(offset, 1000); break;
    case 5: offset = mul(offset, 0.001); break;
    default: break;
    }
    tbvh_ray ray = ray_along(add(target, offset), mul(offset, -1));
    switch (random_below(r, 8)) {
    case 0: ray.tmax = (float)uniform(r, 0, 2); break;
    case 1: ray.tmin = (float)uniform(r, 0, 1.2); break;
    case 2: ray.tmin = -INFINITY; break;
    case 3: /* all behind the origin */
        store(ray.dir, offset);
        ray.tmin = (float)uniform(r, -3, -0.5);
        ray.tmax = (float)uniform(r, -0.5, 0.5);
        break;
    case 4: store(ray.dir, random_point(r, reach)); break;
    default: break;
    }
    return ray;
}

static void add_tile(ray_list *list, const geometry *g, float time, double reach, rng *r) {
    const vec target = geometry_random_point_at(g, time, r), offset = random_point(r, reach);
    const vec across = mul(perpendicular(offset), reach * log_uniform(r, 1e-4, 2e-2)), up = cross(unit(offset), across);
    for (int y = -4; y < 4; y++)
        for (int x = -4; x < 4; x++) add_ray(list, ray_at(add(target, offset), along(along(target, across, x), up, y)));
}

static ray_list mixed_rays_at(const geometry *g, per_input each, size_t count, double reach, rng seed) {
    ray_list list = NO_RAYS;
    for (size_t i = 0; i < count / 256; i++) add_tile(&list, g, time_of(each, list.count), reach, &seed);
    while (list.count < count) add_ray(&list, mixed_ray(g, time_of(each, list.count), reach, &seed));
    return list;
}

ray_list mixed_rays(const geometry *g, size_t count, double reach, rng seed) {
    return mixed_rays_at(g, ALL_ALIKE, count, reach, seed);
}

ray_list seam_rays(const mesh *m, const affine *transform, vec origin) {
    ray_list list = NO_RAYS;
    rng r = 1;
    for (size_t i = 0; i < m->count; i++) {
        vec corners[3];
        mesh_corners(m, i, corners);
        for (size_t k = 0; k < 3; k++) {
            add_ray(&list, ray_at(origin, apply(transform, corners[k])));
            const double share = i % 2 ? 0.5 : uniform(&r, 0, 1);
            add_ray(&list, ray_at(origin, apply(transform, mix(corners[k], corners[(k + 1) % 3], share))));
        }
    }
    return list;
}

void expect_hit(const backend *b, tbvh_ray ray, visibility v, double distance, uint32_t prim, uint32_t instance) {
    tbvh_hit hit;
    trace(b, &ray, 1, v, &hit);
    CHECKF(hit.prim == prim && hit.instance == instance && fabs(hit.t - distance) <= ROUNDING * fabs(distance),
           "prim %d, instance %d at t = %.9g; expected %d, %d at %.9g", (int)hit.prim, (int)hit.instance, hit.t,
           (int)prim, (int)instance, distance);
}

void expect_miss(const backend *b, tbvh_ray ray, visibility v) {
    tbvh_hit hit;
    trace(b, &ray, 1, v, &hit);
    CHECKF(is_miss(&ray, &hit), "prim %d at t = %.9g; expected a miss from (%g %g %g) along (%g %g %g) in (%g, %g)",
           (int)hit.prim, hit.t, ray.origin[0], ray.origin[1], ray.origin[2], ray.dir[0], ray.dir[1], ray.dir[2],
           ray.tmin, ray.tmax);
}

void expect_all_to_hit(const backend *b, ray_list list) {
    tbvh_hit *hits = NEW(tbvh_hit, list.count);
    trace(b, list.rays, list.count, EVERYTHING, hits);
    size_t lost = 0;
    for (size_t i = 0; i < list.count; i++) lost += hits[i].prim == TBVH_NONE;
    CHECKF(lost == 0, "%zu of %zu rays were lost", lost, list.count);
    free(hits);
}

/* Takes ownership of the rays, and of any times, masks or skips. Points that are added share those. */
static query_set query_set_of_each(const geometry *g, ray_list list, visibility v, per_input each) {
    const query_set q = {g, v, list, ray_oracle_solve_each(g, list.rays, list.count, v, each), NULL, NULL, 0};
    CHECKF(10 * q.oracle.certain_hits >= list.count, "only %zu of %zu rays must hit", q.oracle.certain_hits,
           list.count);
    return q;
}

query_set query_set_of_rays(const geometry *g, ray_list list, visibility v) {
    return query_set_of_each(g, list, v, ALL_ALIKE);
}

/* A point on what input i skips, so that the skip matters, or else on anything. */
static vec target_of_point(const query_set *q, size_t i, rng *r) {
    const per_input each = q->oracle.each;
    if (!each.skips || each.skips[i].prim == TBVH_NONE) return geometry_random_point_at(q->geom, time_of(each, i), r);
    return along(load(q->list.rays[i].origin), load(q->list.rays[i].dir), each.skips[i].t);
}

void query_set_add_points(query_set *q, size_t count, double reach, rng seed) {
    REQUIRE(count <= q->list.count || is_all_alike(q->oracle.each));
    q->spheres = NEW(tbvh_sphere, count);
    q->distances = NEW(double, count);
    q->sphere_count = count;
    for (size_t i = 0; i < count; i++) {
        const double gaps[] = {0, 1e-3, 0.03, 0.3, 100}, gap = reach * gaps[i % COUNT(gaps)];
        const vec target = target_of_point(q, i, &seed), center = add(target, random_point(&seed, gap));
        q->spheres[i] = sphere_at(center, i % 2 ? INFINITY : uniform(&seed, 0, gap));
        q->distances[i] =
            oracle_distance(q->geom, load(q->spheres[i].center), viewpoint_of(q->visible, q->oracle.each, i));
    }
}

query_set query_set_of_sample(const geometry *g, visibility v, size_t ray_count, size_t point_count) {
    query_set q = query_set_of_rays(g, mixed_rays(g, ray_count, 8, 1), v);
    query_set_add_points(&q, point_count, 8, 2);
    return q;
}

static float *random_times(size_t count, rng seed) {
    const float special[] = {0, 1, 0.5f, 0.25f, -3, 7, NAN, INFINITY, 0.99999994f, 1e-30f};
    float *times = NEW(float, count);
    for (size_t i = 0; i < count; i++)
        times[i] = i % 4 == 3 ? special[i / 4 % COUNT(special)] : (float)uniform(&seed, 0, 1);
    return times;
}

static uint32_t *random_masks(size_t count, rng seed) {
    const uint32_t choices[] = {0, 1, 2, 3, 0x100, 0x80000001u, 0x80000102u, 0x10};
    uint32_t *masks = NEW(uint32_t, count);
    for (size_t i = 0; i < count; i++) masks[i] = choices[random_below(&seed, COUNT(choices))];
    return masks;
}

/* Every other skip has the right prim in the wrong instance, and so must change nothing there. */
static tbvh_hit *first_crossings(const geometry *g, ray_list list, visibility v, per_input each) {
    ray_oracle oracle = ray_oracle_solve_each(g, list.rays, list.count, v, each);
    tbvh_hit *skips = NEW(tbvh_hit, list.count);
    for (size_t i = 0; i < list.count; i++) {
        tbvh_hit first = {INFINITY, 0, 0, TBVH_NONE, TBVH_NONE};
        for (const crossing *c = oracle.crossings + oracle.first[i]; c < oracle.crossings + oracle.first[i + 1]; c++) {
            const tbvh_hit hit = {(float)c->t, 0, 0, c->prim, c->instance + (i % 2 == 1)};
            if (hit.t < first.t) first = hit;
        }
        skips[i] = first;
    }
    ray_oracle_free(&oracle);
    return skips;
}

query_set query_set_varied(const geometry *g, visibility v, unsigned varied, size_t ray_count, size_t point_count) {
    per_input each = {0.7f, NULL, NULL, NULL};
    if (varied & VARY_TIMES) each.times = random_times(ray_count, 3);
    if (varied & VARY_MASKS) each.masks = random_masks(ray_count, 4);
    const ray_list list = mixed_rays_at(g, each, ray_count, 8, 1);
    if (varied & VARY_SKIPS) each.skips = first_crossings(g, list, v, each);
    query_set q = query_set_of_each(g, list, v, each);
    query_set_add_points(&q, point_count, 8, 2);
    return q;
}

query_set query_set_of_even_instances(geometry *g, size_t ray_count, size_t point_count) {
    const uint32_t unseen = 0x40000000u;
    const visibility rest = {~unseen, TBVH_CULL_NONE, NULL};
    for (size_t i = 1; i < g->instance_count; i += 2) g->instances[i].mask = unseen;
    query_set q = query_set_of_sample(g, rest, ray_count, point_count);
    q.visible = EVERYTHING;
    return q;
}

void check_answers(const backend *b, const query_set *q) {
    tbvh_hit *hits = NEW(tbvh_hit, q->list.count);
    if (q->list.count) trace_each(b, q->list.rays, q->list.count, q->visible, q->oracle.each, hits);
    for (size_t i = 0; i < q->list.count; i++) ray_oracle_check_closest(&q->oracle, i, &hits[i]);
    free(hits);

    tbvh_point *points = NEW(tbvh_point, q->sphere_count);
    if (q->sphere_count) find_points_each(b, q->spheres, q->sphere_count, q->visible, q->oracle.each, points);
    for (size_t i = 0; i < q->sphere_count; i++)
        oracle_check_point_from(q->geom, &q->spheres[i], viewpoint_of(q->visible, q->oracle.each, i), q->distances[i],
                                &points[i]);
    free(points);
}

void check_all_hits(const backend *b, const query_set *q) {
    for (size_t i = 0; i < q->list.count && !b->scene; i++) {
        const tbvh_ray *ray = &q->list.rays[i];
        query_data data = {q->geom, q->visible, ray->origin, from_input(q->oracle.each, i)};
        const tbvh_query query = query_for(&data);
        const size_t most = q->oracle.first[i + 1] - q->oracle.first[i];
        tbvh_hit *hits = NEW(tbvh_hit, most);
        size_t count = 0;
        CHECK(tbvh_intersect_all(b->trees.root, ray, hits, most, &count, &query) == TBVH_OK);
        if (CHECKF(count <= most, "ray %zu has %zu hits, not at most %zu", i, count, most))
            ray_oracle_check_all(&q->oracle, i, hits, count);
        free(hits);
    }
}

void check_surfaces(const backend *b, const query_set *q) {
    if (b->scene && !q->geom->general) return;
    const per_input each = q->oracle.each;
    tbvh_hit *hits = NEW(tbvh_hit, q->list.count);
    tbvh_surface *surfaces = NEW(tbvh_surface, q->list.count);
    backend asked = *b;
    asked.skip_packets = true;
    trace_each(&asked, q->list.rays, q->list.count, q->visible, each, hits);
    for (int pass = 0; pass < (b->scene ? 2 : 1); pass++) {
        get_surfaces(&asked, hits, q->list.count, each, surfaces);
        for (size_t i = 0; i < q->list.count; i++)
            oracle_check_surface(q->geom, &q->list.rays[i], time_of(each, i), &hits[i], &surfaces[i]);
        asked.scene = NULL; /* The CPU must understand the device's hits too. */
    }
    free(hits);
    free(surfaces);
}

void query_set_free(query_set *q) {
    free((void *)q->oracle.each.times);
    free((void *)q->oracle.each.masks);
    free((void *)q->oracle.each.skips);
    ray_oracle_free(&q->oracle);
    free(q->list.rays);
    free(q->spheres);
    free(q->distances);
}

void check_each_backend(query_set q) {
    for (backend b = backends(q.geom, EVERYWHERE); backend_next(&b);) check_answers(&b, &q);
    query_set_free(&q);
}
