/* Hard cases on a few triangles, where the right answer is plain. They are small enough for Oclgrind. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/expect.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/oracle.h"
#include "tests/kit/queries.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static void expect_stack_hit(const backend *b, tbvh_ray ray, double distance, uint32_t prim) {
    expect_hit(b, ray, EVERYTHING, distance, prim, TBVH_NONE);
}

static tbvh_ray stack_ray_between(float tmin, float tmax) {
    tbvh_ray ray = stack_ray();
    ray.tmin = tmin;
    ray.tmax = tmax;
    return ray;
}

static void tiny_scenes_build_refit_and_load(void) {
    for (size_t count = 0; count <= 9; count++) {
        check_context("%zu triangles", count);
        geometry *g = geometry_of(mesh_stack(count)),
                 *further = geometry_of(mesh_under(mesh_stack(count), moved(0, 0, 1)));
        for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
            for (int step = 0; step < 3; step++) {
                if (step == 1) backend_refit(&b, further);
                if (step == 2) backend_reload(&b);
                if (count)
                    expect_stack_hit(&b, stack_ray(), step ? 2 : 1, 0);
                else
                    expect_miss(&b, stack_ray(), EVERYTHING);
            }
        }
        geometry_free(g);
        geometry_free(further);
    }
}

static void hit_has_the_right_barycentrics(void) {
    geometry *g = geometry_of(mesh_stack(1));
    const tbvh_ray rays[2] = {ray_along(xyz(0.125, 0.5, 0), xyz(0, 0, 1)),
                              ray_along(xyz(0.125, 0.5, 2), xyz(0, 0, -1))};
    tbvh_hit hits[2];
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        trace(&b, rays, 2, EVERYTHING, hits);
        for (int i = 0; i < 2; i++) CHECK(fabs(hits[i].u - 0.125) <= ROUNDING && fabs(hits[i].v - 0.5) <= ROUNDING);
    }
    geometry_free(g);
}

static void interval_is_open(void) {
    geometry *g = geometry_of(mesh_stack(16));
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        expect_miss(&b, stack_ray_between(0, 1), EVERYTHING);
        expect_miss(&b, stack_ray_between(1, 4), EVERYTHING);
        expect_miss(&b, stack_ray_between(4, 4), EVERYTHING);
        expect_miss(&b, stack_ray_between(5, 0), EVERYTHING);
        expect_miss(&b, stack_ray_between(INFINITY, INFINITY), EVERYTHING);
        expect_miss(&b, stack_ray_between(-INFINITY, -INFINITY), EVERYTHING);
        expect_stack_hit(&b, stack_ray_between(1, FLT_MAX), 4, 1);
        expect_stack_hit(&b, stack_ray_between(nextafterf(4, 0), nextafterf(4, 5)), 4, 1);
        tbvh_ray ray = stack_ray_between(-5, INFINITY);
        ray.origin[2] = 10;
        expect_stack_hit(&b, ray, -3, 2);
        ray.tmin = -INFINITY;
        expect_stack_hit(&b, ray, -9, 0);
        ray.tmin = -0.0f;
        expect_stack_hit(&b, ray, 3, 4);
    }
    geometry_free(g);
}

static void zeros_of_either_sign_in_the_direction(void) {
    const float zeros[] = {0, -0.0f, 1e-16f, -1e-16f, 1e-42f, -FLT_MIN};
    for (int axis = 0; axis < 3; axis++) {
        const vec axes[3] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}};
        const affine to_world = affine_of(axes[(axis + 1) % 3], axes[(axis + 2) % 3], axes[axis], xyz(0, 0, 0));
        geometry *g = geometry_of(mesh_under(mesh_stack(16), to_world));
        tbvh_ray rays[COUNT(zeros) * COUNT(zeros)];
        tbvh_hit hits[COUNT(rays)];
        for (size_t i = 0; i < COUNT(rays); i++) {
            rays[i] = ray_along(apply(&to_world, xyz(0.25, 0.25, 0)), axes[axis]);
            rays[i].dir[(axis + 1) % 3] = zeros[i % COUNT(zeros)];
            rays[i].dir[(axis + 2) % 3] = zeros[i / COUNT(zeros)];
        }
        for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
            trace(&b, rays, COUNT(rays), EVERYTHING, hits);
            for (size_t i = 0; i < COUNT(rays); i++) CHECK(hits[i].prim == 0 && fabs(hits[i].t - 1.0) <= ROUNDING);
        }
        geometry_free(g);
    }
}

static void small_triangle_is_hit(void) {
    for (int digits = 4; digits <= 12; digits += 4) {
        const double leg = pow(10, -digits);
        geometry *g = geometry_of(mesh_under(mesh_stack(1), stretched(xyz(leg, leg, 1), xyz(0, 0, 0))));
        for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
            expect_stack_hit(&b, ray_along(xyz(leg / 4, leg / 4, 0), xyz(0, 0, 1)), 1, 0);
            expect_miss(&b, ray_along(xyz(leg * 0.6, leg * 0.6, 0), xyz(0, 0, 1)), EVERYTHING);
        }
        geometry_free(g);
    }
}

static void flat_scenes(void) {
    mesh fan = mesh_empty();
    for (int i = 1; i <= 40; i++) mesh_add(&fan, xyz(-i, -i, 1), xyz(i, -i, 1), xyz(0, i, 1));
    const mesh meshes[] = {mesh_grid(8), fan, mesh_nested(40)};
    for (size_t i = 0; i < COUNT(meshes); i++) {
        check_context("mesh %zu", i);
        geometry *g = geometry_of(meshes[i]);
        check_each_backend(query_set_of_sample(g, EVERYTHING, 64, 16));
        geometry_free(g);
    }
}

static void ties_go_to_the_lowest_prim(void) {
    mesh m = mesh_under(mesh_stack(7), moved(0, 0, 1));
    mesh_absorb(&m, mesh_identical(100));
    geometry *g = geometry_of(m);
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) expect_stack_hit(&b, stack_ray(), 1, 7);
    geometry_free(g);
}

/* The vertices end where their allocation does, and the floats between them are NaN, so that a stray read shows. */
static void expect_quad_from(size_t stride, size_t index_size, size_t misalignment) {
    check_context("stride %zu, index size %zu", stride, index_size);
    const float corners[4][3] = {{0, 0, 1}, {1, 0, 1}, {1, 1, 1}, {0, 1, 1}};
    const uint32_t wide[6] = {0, 1, 2, 0, 2, 3};
    const uint16_t narrow[6] = {0, 1, 2, 0, 2, 3};
    const size_t count = index_size ? 4 : 6, step = stride ? stride : 12, size = misalignment + step * (count - 1) + 12;
    char *memory = NEW(char, size);
    memset(memory, 0xff, size);
    for (size_t i = 0; i < count; i++) memcpy(memory + misalignment + i * step, corners[index_size ? i : wide[i]], 12);
    const void *indices = index_size == 2 ? (const void *)narrow : index_size ? wide : NULL;
    const tbvh_mesh input = {
        memory + misalignment, count, stride, indices, index_size == 4 && !stride ? 0 : index_size, 2, 0, NULL, 0};
    geometry *g = geometry_of(mesh_grid(1));
    for (backend b = backends_of_input(g, &input); backend_next(&b);) {
        CHECK(tbvh_refit(b.trees.root, &input) == TBVH_OK);
        expect_stack_hit(&b, ray_along(xyz(0.75, 0.25, 0), xyz(0, 0, 1)), 1, 0);
        expect_stack_hit(&b, ray_along(xyz(0.25, 0.75, 0), xyz(0, 0, 1)), 1, 1);
    }
    geometry_free(g);
    free(memory);
}

static void input_in_any_arrangement(void) {
    const size_t strides[] = {0, 12, 16, 20, 32};
    for (size_t i = 0; i < COUNT(strides); i++)
        for (size_t index_size = 0; index_size <= 4; index_size += 2) expect_quad_from(strides[i], index_size, 4);
}

static void bad_rays_miss(void) {
    geometry *g = geometry_of(mesh_cube(2));
    const float bad[] = {NAN, -NAN, INFINITY, -INFINITY};
    const tbvh_ray good = ray_along(xyz(0.1, 0.2, 0.3), xyz(1, 2, 3));
    ray_list list = NO_RAYS;
    for (size_t i = 0; i < 8 * COUNT(bad); i++) {
        float floats[8];
        tbvh_ray ray;
        memcpy(floats, &good, sizeof floats);
        floats[i % 8] = i % 4 == 3 ? NAN : bad[i / 8]; /* tmin and tmax may be infinite */
        memcpy(&ray, floats, sizeof ray);
        add_ray(&list, ray);
        add_ray(&list, good);
    }
    add_ray(&list, ray_along(xyz(0, 0, 0), xyz(0, -0.0, 0)));
    tbvh_hit *hits = NEW(tbvh_hit, list.count);
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        trace(&b, list.rays, list.count, EVERYTHING, hits);
        for (size_t i = 0; i < list.count; i++) CHECKF(is_miss(&list.rays[i], &hits[i]) == (i % 2 == 0), "ray %zu", i);
    }
    free(hits);
    free(list.rays);
    geometry_free(g);
}

static void bad_triangles_are_left_out_until_a_refit(void) {
    const float bad[] = {NAN, INFINITY, -INFINITY};
    for (size_t spoilt = 9; spoilt <= 16; spoilt += 7) {
        geometry *g = geometry_of(mesh_stack(16)), *whole = geometry_of(mesh_stack(16));
        for (size_t i = 0; i < spoilt; i++) g->objects[0].triangles.floats[9 * i + i % 9] = bad[i % 3];
        for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
            for (int round = 0; round < 2; round++) {
                CHECK(stats_of(b.trees.root).left_out == spoilt);
                if (spoilt < 16)
                    expect_stack_hit(&b, stack_ray(), 28, 9);
                else
                    expect_miss(&b, stack_ray(), EVERYTHING);
                backend_refit(&b, whole);
                CHECK(stats_of(b.trees.root).left_out == 0);
                expect_stack_hit(&b, stack_ray(), 1, 0);
                backend_refit(&b, g);
            }
        }
        geometry_free(g);
        geometry_free(whole);
    }
}

static void triangles_of_no_area_are_never_found(void) {
    const vec a = {1, 2, 3}, middle = {4, 7, 10}, c = {7, 12, 17};
    mesh m = mesh_empty();
    mesh_add(&m, a, a, a);
    mesh_add(&m, a, a, c);
    mesh_add(&m, a, c, c);
    mesh_add(&m, a, middle, c);
    geometry *g = geometry_of(m);
    tbvh_ray rays[128];
    tbvh_hit hits[128];
    rng r = 1;
    for (size_t i = 0; i < COUNT(rays); i++) rays[i] = ray_at(random_point(&r, 20), mix(a, c, (double)(i % 9) / 8));
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        trace(&b, rays, COUNT(rays), EVERYTHING, hits);
        for (size_t i = 0; i < COUNT(rays); i++) CHECK(is_miss(&rays[i], &hits[i]));
        const tbvh_sphere sphere = sphere_at(middle, INFINITY);
        tbvh_point point;
        find_points(&b, &sphere, 1, EVERYTHING, &point);
        CHECK(point.prim == TBVH_NONE);
    }
    geometry_free(g);
}

static void huge_coordinates_do_not_hide_the_rest(void) {
    const double big = FLT_MAX;
    mesh m = mesh_stack(16);
    mesh_add(&m, xyz(big, big, big), xyz(big, big * 0.9, big), xyz(big * 0.9, big, big));
    mesh_add(&m, xyz(-big, -big, -big), xyz(-big, -big * 0.9, -big), xyz(-big * 0.9, -big, -big));
    mesh_add(&m, xyz(-big, 5, 0), xyz(big, 5, 0), xyz(0, big, 0));
    geometry *g = geometry_of(m);
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        expect_stack_hit(&b, stack_ray(), 1, 0);
        expect_stack_hit(&b, stack_ray_between(44, 100), 46, 15);
        expect_miss(&b, ray_along(xyz(big, -big, big), xyz(big, -big, 0)), EVERYTHING);
        backend_refit(&b, g);
        backend_reload(&b);
        expect_stack_hit(&b, stack_ray(), 1, 0);
    }
    geometry_free(g);
}

static void each_sample_with_every_feature(void) {
    const visibility v = {0x80000001u, TBVH_CULL_BACK, WHOLE_CUT_OUT};
    for (int kind = 0; kind < SAMPLE_KINDS; kind++) {
        check_context("sample %d", kind);
        geometry *g = geometry_sample(kind, 60, 1);
        check_each_backend(query_set_of_sample(g, v, 65, 17));
        geometry_free(g);
    }
}

int main(void) {
    RUN(tiny_scenes_build_refit_and_load);
    RUN(hit_has_the_right_barycentrics);
    RUN(interval_is_open);
    RUN(zeros_of_either_sign_in_the_direction);
    RUN(small_triangle_is_hit);
    RUN(flat_scenes);
    RUN(ties_go_to_the_lowest_prim);
    RUN(input_in_any_arrangement);
    RUN(bad_rays_miss);
    RUN(bad_triangles_are_left_out_until_a_refit);
    RUN(triangles_of_no_area_are_never_found);
    RUN(huge_coordinates_do_not_hide_the_rest);
    RUN(each_sample_with_every_feature);
    return check_summary();
}
