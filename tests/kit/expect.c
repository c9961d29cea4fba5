#include "expect.h"

#include "backends.h"
#include "callbacks.h"
#include "check.h"
#include "device.h"
#include "geometry.h"
#include "meshes.h"
#include "oracle.h"
#include "queries.h"
#include "vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>

const float PARTIAL_CUT_OUT[ALPHA_COUNT] = {2, -1, 0.3f, 0.5f, 2, 0.1f, -1, 0.7f, 0.3f, 2, -1, 0.5f, 0.2f, 2, 0.4f, -1};
const float WHOLE_CUT_OUT[ALPHA_COUNT] = {2, -1, -1, 2, 2, -1, 2, -1, -1, 2, -1, 2, 2, -1, -1, -1};

void add_ray(ray_list *list, tbvh_ray ray) {
    /* The capacities are 0, 1, 3, 7, ..., so the list is full when its count is one less than a power of two. */
    if ((list->count & (list->count + 1)) == 0) {
        tbvh_ray *grown = (tbvh_ray *)realloc(list->rays, (2 * list->count + 1) * sizeof ray);
        REQUIRE(grown);
        list->rays = grown;
    }
    list->rays[list->count++] = ray;
}

static tbvh_ray mixed_ray(const geometry *g, double reach, rng *r) {
    const vec target = geometry_random_point(g, r);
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

static void add_tile(ray_list *list, const geometry *g, double reach, rng *r) {
    const vec target = geometry_random_point(g, r), offset = random_point(r, reach);
    const vec across = mul(perpendicular(offset), reach * log_uniform(r, 1e-4, 2e-2)), up = cross(unit(offset), across);
    for (int y = -4; y < 4; y++)
        for (int x = -4; x < 4; x++) add_ray(list, ray_at(add(target, offset), along(along(target, across, x), up, y)));
}

ray_list mixed_rays(const geometry *g, size_t count, double reach, rng seed) {
    ray_list list = NO_RAYS;
    for (size_t i = 0; i < count / 256; i++) add_tile(&list, g, reach, &seed);
    while (list.count < count) add_ray(&list, mixed_ray(g, reach, &seed));
    return list;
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

query_set query_set_of_rays(const geometry *g, ray_list list, visibility v) {
    const query_set q = {g, v, list, ray_oracle_solve(g, list.rays, list.count, v), NULL, NULL, 0};
    CHECKF(10 * q.oracle.certain_hits >= list.count, "only %zu of %zu rays must hit", q.oracle.certain_hits,
           list.count);
    return q;
}

void query_set_add_points(query_set *q, size_t count, double reach, rng seed) {
    q->spheres = NEW(tbvh_sphere, count);
    q->distances = NEW(double, count);
    q->sphere_count = count;
    for (size_t i = 0; i < count; i++) {
        const double gaps[] = {0, 1e-3, 0.03, 0.3, 100}, gap = reach * gaps[i % COUNT(gaps)];
        const vec target = geometry_random_point(q->geom, &seed), center = add(target, random_point(&seed, gap));
        q->spheres[i] = sphere_at(center, i % 2 ? INFINITY : uniform(&seed, 0, gap));
        q->distances[i] = oracle_distance(q->geom, load(q->spheres[i].center), q->visible);
    }
}

query_set query_set_of_sample(const geometry *g, visibility v, size_t ray_count, size_t point_count) {
    query_set q = query_set_of_rays(g, mixed_rays(g, ray_count, 8, 1), v);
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
    if (q->list.count) trace(b, q->list.rays, q->list.count, q->visible, hits);
    for (size_t i = 0; i < q->list.count; i++) ray_oracle_check_closest(&q->oracle, i, &hits[i]);
    free(hits);

    tbvh_point *points = NEW(tbvh_point, q->sphere_count);
    if (q->sphere_count) find_points(b, q->spheres, q->sphere_count, q->visible, points);
    for (size_t i = 0; i < q->sphere_count; i++)
        oracle_check_point(q->geom, &q->spheres[i], q->visible, q->distances[i], &points[i]);
    free(points);
}

void check_all_hits(const backend *b, const query_set *q) {
    for (size_t i = 0; i < q->list.count && !b->scene; i++) {
        const tbvh_ray *ray = &q->list.rays[i];
        query_data data = {q->geom, q->visible, ray->origin, ALL_ALIKE};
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

void query_set_free(query_set *q) {
    ray_oracle_free(&q->oracle);
    free(q->list.rays);
    free(q->spheres);
    free(q->distances);
}

void check_each_backend(query_set q) {
    for (backend b = backends(q.geom, EVERYWHERE); backend_next(&b);) check_answers(&b, &q);
    query_set_free(&q);
}
