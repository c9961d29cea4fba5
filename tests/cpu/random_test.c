/* Seeded random meshes and rays against brute force. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/expect.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/oracle.h"
#include "tests/kit/queries.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>

static void soups_of_many_sizes(void) {
    const size_t counts[] = {1, 2, 5, 17, 33, 200, 3000};
    for (size_t i = 0; i < COUNT(counts); i++) {
        check_context("%zu triangles", counts[i]);
        geometry *g = geometry_of(mesh_soup(counts[i], i));
        check_each_backend(query_set_of_sample(g, EVERYTHING, counts[i] < 100 ? 300 : 1500, 100));
        geometry_free(g);
    }
}

static void soups_at_many_scales_and_offsets(void) {
    const struct { double scale, offset; } cases[] = {{1e-9, 0}, {1e-4, 0.01}, {1, 1e4}, {1e3, -1e5}, {1e9, 0}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        const double scale = cases[i].scale, offset = cases[i].offset;
        check_context("scale %g, offset %g", scale, offset);
        const affine to_world = stretched(xyz(scale, scale, scale), xyz(offset, -offset / 3, 0));
        geometry *g = geometry_of(mesh_under(mesh_soup(300, i), to_world));
        query_set q = query_set_of_rays(g, mixed_rays(g, 600, 8 * scale, i), EVERYTHING);
        query_set_add_points(&q, 100, 8 * scale, i);
        check_each_backend(q);
        geometry_free(g);
    }
}

static void directions_of_extreme_length(void) {
    for (int kind = SAMPLE_MESH; kind <= SAMPLE_INSTANCES; kind++) {
        check_context("sample %d", kind);
        geometry *g = geometry_sample(kind, 200, 5);
        const ray_list list = mixed_rays(g, 1024, 8, 6);
        rng r = 7;
        float stretch = 1;
        for (size_t i = 0; i < list.count; i++) {
            tbvh_ray *ray = &list.rays[i];
            if (i >= 256 || i % 64 == 0) stretch = (float)log_uniform(&r, 1e-30, 1e30);
            store(ray->dir, mul(load(ray->dir), stretch));
            ray->tmin /= stretch;
            ray->tmax /= stretch;
        }
        check_each_backend(query_set_of_rays(g, list, EVERYTHING));
        geometry_free(g);
    }
}

/* Tiles whose rays share less than a camera's do: intervals differ, a ray is spoilt, or directions change sign. */
static void ragged_tiles(void) {
    geometry *g = geometry_of(mesh_soup(1000, 8));
    ray_list list = NO_RAYS;
    rng r = 9;
    for (int tile = 0; tile < 24; tile++) {
        const vec target = geometry_random_point(g, &r);
        const vec eye = add(target, tile % 3 ? random_point(&r, 8) : xyz(0, 0, -6));
        for (int i = 0; i < 64; i++) {
            tbvh_ray ray = ray_at(eye, add(target, random_point(&r, 0.05)));
            if (tile % 2) ray.tmax = (float)uniform(&r, 0.5, 1.5);
            if (tile % 4 == 1) ray.tmin = (float)uniform(&r, -2, 1);
            if (tile % 4 == 2) store(ray.origin, add(eye, random_point(&r, 0.01)));
            if (tile % 8 == 4 && i == 37) store(ray.dir, mul(load(ray.dir), -1));
            add_ray(&list, ray);
        }
    }
    check_each_backend(query_set_of_rays(g, list, EVERYTHING));
    geometry_free(g);
}

/* trace() fills the results with a sentinel, and checks the bytes on both sides of them. */
static void batches_write_exactly_their_entries(void) {
    const size_t counts[] = {0, 1, 63, 64, 65, 100001}, most = 100001;
    geometry *g = geometry_of(mesh_stack(1));
    tbvh_ray *rays = NEW(tbvh_ray, most);
    tbvh_hit *hits = NEW(tbvh_hit, most);
    tbvh_sphere *spheres = NEW(tbvh_sphere, most);
    tbvh_point *points = NEW(tbvh_point, most);
    for (size_t i = 0; i < most; i++) {
        rays[i] = ray_along(xyz(0.25, 0.25, -(double)i), xyz(0, 0, i % 193 == 100 ? -1 : 1));
        spheres[i] = sphere_at(load(rays[i].origin), INFINITY);
    }
    for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); backend_next(&b);) {
        for (size_t k = 0; k < COUNT(counts); k++) {
            const size_t count = counts[k], first = most - count; /* so that the inputs end with their allocation */
            trace(&b, rays + first, count, EVERYTHING, hits);
            find_points(&b, spheres + first, count, EVERYTHING, points);
            for (size_t i = 0; i < count; i++) {
                const double distance = (double)(first + i + 1);
                CHECK(rays[first + i].dir[2] < 0 ? is_miss(&rays[first + i], &hits[i])
                                                 : fabs(hits[i].t - distance) < 0.1);
                CHECK(fabs(points[i].distance - distance) < 0.1);
            }
        }
    }
    free(rays);
    free(hits);
    free(spheres);
    free(points);
    geometry_free(g);
}

int main(void) {
    RUN(soups_of_many_sizes);
    RUN(soups_at_many_scales_and_offsets);
    RUN(directions_of_extreme_length);
    RUN(ragged_tiles);
    RUN(batches_write_exactly_their_entries);
    return check_summary();
}
