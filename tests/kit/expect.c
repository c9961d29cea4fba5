#include "expect.h"

const float PARTIAL_CUT_OUT[ALPHA_COUNT] = {2, -1, 0.3f, 0.5f, 2, 0.1f, -1, 0.7f, 0.3f, 2, -1, 0.5f, 0.2f, 2, 0.4f, -1};
const float WHOLE_CUT_OUT[ALPHA_COUNT] = {2, -1, -1, 2, 2, -1, 2, -1, -1, 2, -1, 2, 2, -1, -1, -1};

void add_ray(ray_list *list, tbvh_ray ray) {
    if ((list->count & (list->count + 1)) == 0) {
        tbvh_ray *grown = (tbvh_ray *)realloc(list->rays, (2 * list->count + 1) * sizeof ray);
        REQUIRE(grown);
        list->rays = grown;
    }
    list->rays[list->count++] = ray;
}

static tbvh_ray mixed_ray(const world *w, double reach, rng *r) {
    const vec target = world_random_point(w, r);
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

static void add_tile(ray_list *list, const world *w, double reach, rng *r) {
    const vec target = world_random_point(w, r), offset = random_point(r, reach);
    const vec across = mul(perpendicular(offset), reach * log_uniform(r, 1e-4, 2e-2)), up = cross(unit(offset), across);
    for (int y = -4; y < 4; y++)
        for (int x = -4; x < 4; x++) add_ray(list, ray_at(add(target, offset), along(along(target, across, x), up, y)));
}

ray_list mixed_rays(const world *w, size_t count, double reach, rng seed) {
    ray_list list = NO_RAYS;
    for (size_t i = 0; i < count / 256; i++) add_tile(&list, w, reach, &seed);
    while (list.count < count) add_ray(&list, mixed_ray(w, reach, &seed));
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

void expect_hit(const tracer *t, tbvh_ray ray, view v, double distance, uint32_t prim, uint32_t instance) {
    tbvh_hit hit;
    trace(t, &ray, 1, v, &hit);
    CHECKF(hit.prim == prim && hit.instance == instance && fabs(hit.t - distance) <= ROUNDING * fabs(distance),
           "prim %d, instance %d at t = %.9g; expected %d, %d at %.9g", (int)hit.prim, (int)hit.instance, hit.t,
           (int)prim, (int)instance, distance);
}

void expect_miss(const tracer *t, tbvh_ray ray, view v) {
    tbvh_hit hit;
    trace(t, &ray, 1, v, &hit);
    CHECKF(is_miss(&ray, &hit), "prim %d at t = %.9g; expected a miss from (%g %g %g) along (%g %g %g) in (%g, %g)",
           (int)hit.prim, hit.t, ray.origin[0], ray.origin[1], ray.origin[2], ray.dir[0], ray.dir[1], ray.dir[2],
           ray.tmin, ray.tmax);
}

void expect_all_to_hit(const tracer *t, ray_list list) {
    tbvh_hit *hits = NEW(tbvh_hit, list.count);
    trace(t, list.rays, list.count, EVERYTHING, hits);
    size_t lost = 0;
    for (size_t i = 0; i < list.count; i++) lost += hits[i].prim == TBVH_NONE;
    CHECKF(lost == 0, "%zu of %zu rays were lost", lost, list.count);
    free(hits);
}

exam exam_of_rays(const world *w, ray_list list, view v) {
    const exam e = {w, v, list, ray_oracle_solve(w, list.rays, list.count, v), NULL, NULL, 0};
    CHECKF(10 * e.oracle.certain_hits >= list.count, "only %zu of %zu rays must hit", e.oracle.certain_hits,
           list.count);
    return e;
}

void exam_add_points(exam *e, size_t count, double reach, rng seed) {
    e->spheres = NEW(tbvh_sphere, count);
    e->distances = NEW(double, count);
    e->sphere_count = count;
    for (size_t i = 0; i < count; i++) {
        const double gaps[] = {0, 1e-3, 0.03, 0.3, 100}, gap = reach * gaps[i % COUNT(gaps)];
        const vec target = world_random_point(e->geometry, &seed), center = add(target, random_point(&seed, gap));
        e->spheres[i] = sphere_at(center, i % 2 ? INFINITY : uniform(&seed, 0, gap));
        e->distances[i] = oracle_distance(e->geometry, load(e->spheres[i].center), e->visible);
    }
}

exam exam_of_sample(const world *w, view v, size_t ray_count, size_t point_count) {
    exam e = exam_of_rays(w, mixed_rays(w, ray_count, 8, 1), v);
    exam_add_points(&e, point_count, 8, 2);
    return e;
}

void sit_exam(const tracer *t, const exam *e) {
    tbvh_hit *hits = NEW(tbvh_hit, e->list.count);
    if (e->list.count) trace(t, e->list.rays, e->list.count, e->visible, hits);
    for (size_t i = 0; i < e->list.count; i++) ray_oracle_check_closest(&e->oracle, i, &hits[i]);
    free(hits);

    tbvh_point *points = NEW(tbvh_point, e->sphere_count);
    if (e->sphere_count) find_points(t, e->spheres, e->sphere_count, e->visible, points);
    for (size_t i = 0; i < e->sphere_count; i++)
        oracle_check_point(e->geometry, &e->spheres[i], e->visible, e->distances[i], &points[i]);
    free(points);
}

void sit_exam_of_all_hits(const tracer *t, const exam *e) {
    for (size_t i = 0; i < e->list.count && !t->scene; i++) {
        const tbvh_ray *ray = &e->list.rays[i];
        query_data data = {e->geometry, e->visible, ray->origin};
        const tbvh_query query = query_for(&data);
        const size_t most = e->oracle.first[i + 1] - e->oracle.first[i];
        tbvh_hit *hits = NEW(tbvh_hit, most);
        size_t count = 0;
        CHECK(tbvh_intersect_all(t->trees.root, ray, hits, most, &count, &query) == TBVH_OK);
        if (CHECKF(count <= most, "ray %zu has %zu hits, not at most %zu", i, count, most))
            ray_oracle_check_all(&e->oracle, i, hits, count);
        free(hits);
    }
}

void exam_free(exam *e) {
    ray_oracle_free(&e->oracle);
    free(e->list.rays);
    free(e->spheres);
    free(e->distances);
}

void examine_all(exam e) {
    for (tracer t = tracers(e.geometry, EVERYWHERE); tracer_next(&t);) sit_exam(&t, &e);
    exam_free(&e);
}
