/* No ray passes between the triangles of a closed mesh, and none hits a triangle that it passes beside. */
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

static const vec INSIDE = {0.1, 0.2, 0.3};

static void expect_no_cracks(mesh m, affine to_world) {
    const affine identity = scaled(1);
    geometry *g = geometry_of(mesh_under(m, to_world));
    const ray_list list = seam_rays(&m, &identity, apply(&to_world, INSIDE));
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) expect_all_to_hit(&b, list);
    free(list.rays);
    geometry_free(g);
}

static void cube_has_no_cracks(void) { expect_no_cracks(mesh_cube(8), scaled(1)); }

static void curved_mesh_has_no_cracks(void) {
    rng r = 1;
    expect_no_cracks(mesh_ball(6, 0.3), random_rotation(&r, xyz(1, 0.01, 30), xyz(3, -7, 11)));
}

static void no_cracks_at_any_scale_or_offset(void) {
    const affine transforms[] = {scaled(1e-9), scaled(1e9), moved(1e5, 1e5, 1e5), moved(0, -1e5, 0)};
    for (size_t i = 0; i < COUNT(transforms); i++) {
        check_context("transform %zu", i);
        expect_no_cracks(mesh_cube(i < 3 ? 8 : 3), transforms[i]);
    }
}

/* From the centre and from lattice points, the edge functions are exactly zero and rays run inside box planes. */
static void no_cracks_for_exact_rays(void) {
    const affine identity = scaled(1);
    const vec origins[] = {{0, 0, 0}, {2, -2, 0}};
    geometry *g = geometry_of(mesh_cube(4));
    for (size_t i = 0; i < COUNT(origins); i++) {
        const ray_list list = seam_rays(&g->objects[0].triangles, &identity, origins[i]);
        for (backend b = backends(g, EVERYWHERE); backend_next(&b);) expect_all_to_hit(&b, list);
        free(list.rays);
    }
    geometry_free(g);
}

/* When the ray starts far away, its rounding error is much larger than that of the boxes. */
static void no_cracks_from_far_away(void) {
    geometry *g = geometry_of(mesh_grid(16));
    ray_list list = NO_RAYS;
    rng r = 1;
    for (int i = 0; i < 2000; i++) {
        const double x = 4 + (double)random_below(&r, 9), y = i % 2 ? uniform(&r, 4, 12) : 8;
        const vec dir = add(xyz(0, 0, i % 3 ? 1 : -1), random_point(&r, 0.7));
        add_ray(&list, ray_at(along(xyz(x, y, 1), dir, log_uniform(&r, 1, 1e5)), xyz(x, y, 1)));
    }
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) expect_all_to_hit(&b, list);
    free(list.rays);
    geometry_free(g);
}

/* Just above a power of two, a rounding is at its largest. Small boxes there have next to no padding, a short ray has
 * next to no slack, and a tmin costs the box test one more rounding. */
static void no_cracks_for_short_rays_far_from_0(void) {
    const double far_off = 131080;
    const mesh cube = mesh_cube(32);
    geometry *g = geometry_of(mesh_under(mesh_cube(32), moved(far_off, far_off, far_off)));
    ray_list list = NO_RAYS;
    rng r = 4;
    for (int i = 0; i < 40000; i++) {
        const vec seam = mesh_seam_point(&cube, random_below(&r, cube.count), &r);
        const vec inside = add(mul(seam, 0.8), random_point(&r, 0.4)), shift = xyz(far_off, far_off, far_off);
        tbvh_ray ray = ray_at(add(inside, shift), add(add(seam, random_point(&r, 0.002)), shift));
        ray.tmin = (float)uniform(&r, 0, 0.5);
        add_ray(&list, ray);
    }
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) expect_all_to_hit(&b, list);
    free(list.rays);
    free(cube.floats);
    geometry_free(g);
}

static void no_cracks_under_instances(void) {
    rng r = 2;
    const affine transforms[] = {moved(1e4, 0, -1e4), random_rotation(&r, xyz(-1e-3, 2e-3, 1e-4), xyz(0.1, 0, 0)),
                                 random_rotation(&r, xyz(1e6, 1e5, 1e6), xyz(0, 1e9, 0))};
    geometry *g = geometry_instanced();
    geometry_add_mesh(g, mesh_cube(4));
    ray_list lists[COUNT(transforms)];
    for (size_t i = 0; i < COUNT(transforms); i++) {
        geometry_add_instance(g, 0, transforms[i], 0);
        lists[i] = seam_rays(&g->objects[0].triangles, &transforms[i], apply(&transforms[i], INSIDE));
        for (size_t k = 0; k < lists[i].count; k++) lists[i].rays[k].tmax = 1.01f;
    }
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);)
        for (size_t i = 0; i < COUNT(transforms); i++) expect_all_to_hit(&b, lists[i]);
    for (size_t i = 0; i < COUNT(transforms); i++) free(lists[i].rays);
    geometry_free(g);
}

static void no_cracks_after_a_refit(void) {
    const affine identity = scaled(1), to_world = stretched(xyz(100, 1, 7), xyz(1e4, 0, 50));
    geometry *ball = geometry_of(mesh_ball(5, 0.3)), *cube = geometry_of(mesh_under(mesh_cube(5), to_world));
    const ray_list list = seam_rays(&cube->objects[0].triangles, &identity, apply(&to_world, INSIDE));
    for (backend b = backends(ball, EVERYWHERE); backend_next(&b);) {
        backend_refit(&b, cube);
        expect_all_to_hit(&b, list);
    }
    free(list.rays);
    geometry_free(ball);
    geometry_free(cube);
}

static void innermost_layer_is_hit(void) {
    for (int distant = 0; distant < 2; distant++) {
        mesh m = mesh_empty();
        for (int scale = 3; scale >= 1; scale--) mesh_absorb(&m, mesh_under(mesh_cube(8), scaled(scale)));
        if (distant) mesh_absorb(&m, mesh_under(mesh_stack(3), moved(1e7, -1e6, 0)));
        geometry *g = geometry_of(m);
        tbvh_ray rays[27];
        tbvh_hit hits[27];
        for (int i = 0; i < 27; i++) {
            const int x = i % 3 - 1, y = i / 3 % 3 - 1, z = i == 13 ? 1 : i / 9 - 1;
            rays[i] = ray_at(xyz(0, 0, 0), mul(xyz(x, y, z), 4));
        }
        for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
            trace(&b, rays, 27, EVERYTHING, hits);
            for (int i = 0; i < 27; i++) CHECK(fabs(hits[i].t - 1.0) <= ROUNDING && hits[i].prim / 768 == 2);
        }
        geometry_free(g);
    }
}

/* The rays cross the plane at half a degree, or lie in it, beside the triangle but inside its box. */
static void grazing_rays_beside_a_triangle_miss(void) {
    rng r = 3;
    for (int turn = 0; turn < 4; turn++) {
        const affine to_world = turn ? random_rotation(&r, xyz(1, 1, 1), xyz(0, 0, 0)) : scaled(1);
        mesh m = mesh_empty();
        mesh_add(&m, xyz(0, 500, 0), xyz(11, 500, 0), xyz(0, 501, 0));
        geometry *g = geometry_of(mesh_under(m, to_world));
        tbvh_ray rays[256];
        tbvh_hit hits[256];
        for (size_t i = 0; i < COUNT(rays); i++) {
            const double x = uniform(&r, 2, 11);
            const vec target = xyz(x, 501 - x / 11 + uniform(&r, 0.05, 0.15), 0);
            const vec back = i % 4 ? xyz(uniform(&r, -50, 50), -500, 4.36) : xyz(-495, 45, 0);
            rays[i] = ray_at(apply(&to_world, add(target, back)), apply(&to_world, target));
        }
        for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
            trace(&b, rays, COUNT(rays), EVERYTHING, hits);
            for (size_t i = 0; i < COUNT(rays); i++) CHECKF(is_miss(&rays[i], &hits[i]), "ray %zu, turn %d", i, turn);
        }
        geometry_free(g);
    }
}

int main(void) {
    RUN(cube_has_no_cracks);
    RUN(curved_mesh_has_no_cracks);
    RUN(no_cracks_at_any_scale_or_offset);
    RUN(no_cracks_for_exact_rays);
    RUN(no_cracks_from_far_away);
    RUN(no_cracks_for_short_rays_far_from_0);
    RUN(no_cracks_under_instances);
    RUN(no_cracks_after_a_refit);
    RUN(innermost_layer_is_hit);
    RUN(grazing_rays_beside_a_triangle_miss);
    return check_summary();
}
