/* Counting hits on the device, against the CPU and the oracle. Each mixture of layout and features costs a compilation,
 * so the tests share a few. ocl_each_test.c has the refusals and the driver's faults. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/device.h"
#include "tests/kit/expect.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/opencl.h"
#include "tests/kit/oracle.h"
#include "tests/kit/parts.h"
#include "tests/kit/queries.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

/* The kit gives each nested scene one layout. This does the same for one level, so that the three have one each. */
static bool next_on_device(backend *b) {
    const bool in_any_layout =
        !b->original->instanced || b->original->general || number_from_environment("ALL_LAYOUTS", 0);
    while (backend_next(b))
        if (b->scene && (in_any_layout || b->options.layout == TBVH_LAYOUT_BVH2)) return true;
    return false;
}

static uint32_t *counts_of(const backend *b, ray_list list, visibility v, per_input each) {
    float *origins = NEW(float, 3 * list.count);
    for (size_t i = 0; i < list.count; i++) store(origins + 3 * i, load(list.rays[i].origin));
    const query_data data = {b->geom, v, origins, each};
    uint32_t *counts = NEW(uint32_t, list.count);
    device_count_hits(b->scene, data, list.rays, list.count, counts);
    free(origins);
    return counts;
}

enum { EVEN, ODD, ANY_PARITY };

/* Gives the sum of the counts. */
static size_t check_against_cpu(const backend *b, ray_list list, tbvh_cull cull, unsigned parity) {
    const visibility v = {0, cull, NULL};
    tbvh_query query = query_on_threads(1);
    query.cull = cull;
    uint32_t *counts = counts_of(b, list, v, ALL_ALIKE);
    size_t sum = 0;
    for (size_t i = 0; i < list.count; i++) {
        size_t expected = 0;
        REQUIRE(tbvh_intersect_all(b->trees.root, &list.rays[i], NULL, 0, &expected, &query) == TBVH_OK);
        CHECKF(counts[i] == expected, "ray %zu has %u hits, not %zu", i, counts[i], expected);
        CHECKF(parity == ANY_PARITY || counts[i] % 2 == parity, "ray %zu has %u hits", i, counts[i]);
        sum += counts[i];
    }
    free(counts);
    return sum;
}

static void check_and_free(geometry *g, tbvh_quality quality, ray_list list, unsigned parity) {
    for (backend b = backends_of_quality(g, quality); next_on_device(&b);)
        CHECK(check_against_cpu(&b, list, TBVH_CULL_NONE, parity) >= list.count / 4);
    free(list.rays);
    geometry_free(g);
}

static void seams_are_crossed_once_at_any_scale_and_place(void) {
    const affine places[] = {
        scaled(1), scaled(1e-9), scaled(1e9), scaled(ldexp(1, -80)), scaled(ldexp(1, 80)), moved(1e5, -3e4, 7e4)};
    const vec origins[] = {xyz(0, 0, 0), xyz(0.3, -1.1, 0.7), xyz(16, 0, 0), xyz(3e3, -1e3, 2e3), xyz(3e6, 1e6, -2e6)};
    for (size_t i = 0; i < COUNT(places); i++) {
        mesh ball = mesh_sealed_ball(2);
        geometry *g = geometry_of(mesh_under(mesh_sealed_ball(2), places[i]));
        for (backend b = backends_of_quality(g, i % 2 ? TBVH_QUALITY_HIGH : TBVH_QUALITY_DEFAULT); next_on_device(&b);)
            for (size_t k = i % 2; k < COUNT(origins); k += 2) {
                check_context("place %zu, origin %zu", i, k);
                const ray_list list = seam_rays(&ball, &places[i], apply(&places[i], origins[k]));
                CHECK(check_against_cpu(&b, list, TBVH_CULL_NONE, k < 2 ? ODD : EVEN) >= list.count / 2);
                for (size_t r = 0; r < list.count; r++) { /* the same lines, from behind their origins */
                    store(list.rays[r].dir, mul(load(list.rays[r].dir), -1));
                    list.rays[r].tmin = -INFINITY;
                }
                CHECK(check_against_cpu(&b, list, TBVH_CULL_NONE, EVEN) >= list.count / 2);
                free(list.rays);
            }
        mesh_free(&ball);
        geometry_free(g);
    }
}

/* These run through vertices, along edges and within faces, and many start or end on the surface. */
static ray_list lattice_rays(size_t count, rng seed) {
    static const float starts[] = {0, 0, -INFINITY, -3, 1}, ends[] = {INFINITY, INFINITY, 0, 3, 7};
    ray_list list = NO_RAYS;
    while (list.count < count) {
        tbvh_ray ray = {{0, 0, 0}, starts[random_below(&seed, COUNT(starts))], {0, 0, 0}, 0};
        ray.tmax = ends[random_below(&seed, COUNT(ends))];
        for (int axis = 0; axis < 3; axis++) {
            ray.origin[axis] = (float)random_below(&seed, 13) - 6;
            ray.dir[axis] = (float)random_below(&seed, 5) - 2;
        }
        add_ray(&list, ray);
    }
    return list;
}

static void ties_are_broken_as_on_the_cpu(void) {
    mesh m = mesh_cube(4);
    mesh_absorb(&m, mesh_grid(3)); /* which has a rim */
    geometry *g = geometry_of(m);
    const ray_list list = lattice_rays(1500, 1);
    for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); next_on_device(&b);)
        for (int cull = TBVH_CULL_NONE; cull <= TBVH_CULL_FRONT; cull++)
            CHECK(check_against_cpu(&b, list, (tbvh_cull)cull, ANY_PARITY) > list.count / 8);
    free(list.rays);
    geometry_free(g);
}

static void split_triangles_count_once(void) {
    geometry *g = geometry_of(mesh_to_split());
    ray_list list = NO_RAYS;
    rng seed = 2;
    /* A ray that runs along a sliver passes through many of its boxes. */
    for (size_t i = 0; i < g->objects[0].triangles.count; i++) {
        vec corners[3];
        mesh_corners(&g->objects[0].triangles, i, corners);
        const vec target = barycentric(corners, 0.3, 0.3), edge = sub(corners[1 + i % 2], corners[0]);
        add_ray(&list, ray_at(along(add(target, edge), random_direction(&seed), 0.01 * length(edge)), target));
    }
    for (backend b = backends_of_quality(g, TBVH_QUALITY_HIGH); next_on_device(&b);) {
        CHECK(stats_of(b.trees.root).references > stats_of(b.trees.root).prims);
        CHECK(check_against_cpu(&b, list, TBVH_CULL_NONE, ANY_PARITY) >= list.count / 2);
        backend_refit(&b, g); /* which makes the boxes whole, so that a ray meets every repeat */
        (void)check_against_cpu(&b, list, TBVH_CULL_NONE, ANY_PARITY);
    }
    free(list.rays);
    geometry_free(g);
}

/* Up and down, from each of the layers, and as whole lines. */
static void any_number_of_hits_is_counted(void) {
    enum { LAYERS = 100 };
    const double spacings[] = {3, 1.0 / 65536, 0};
    for (size_t i = 0; i < COUNT(spacings); i++) {
        ray_list list = NO_RAYS;
        for (int k = -1; k < 2 * LAYERS; k++) {
            tbvh_ray ray = ray_along(xyz(0.25, 0.25, 0.5 + spacings[i] * k / 2), xyz(0, 0, k % 5 ? 1 : -1));
            if (k % 3 == 0) ray.tmin = -INFINITY;
            add_ray(&list, ray);
        }
        check_and_free(geometry_of(mesh_layers(LAYERS, spacings[i])), TBVH_QUALITY_DEFAULT, list, ANY_PARITY);
    }
}

static void rays_that_are_not_numbers_hit_nothing(void) {
    const float bad[] = {NAN, INFINITY, -INFINITY};
    ray_list list = NO_RAYS;
    for (size_t i = 0; i < 8 * COUNT(bad); i++) {
        tbvh_ray ray = ray_along(xyz(0, 1, 2), xyz(1, 2, 3));
        float *const fields[] = {ray.origin, ray.origin + 1, ray.origin + 2, &ray.tmin,
                                 ray.dir,    ray.dir + 1,    ray.dir + 2,    &ray.tmax};
        *fields[i % 8] = bad[i / 8];
        add_ray(&list, ray);
    }
    add_ray(&list, ray_along(xyz(0, 1, 2), xyz(0, 0, 0)));
    geometry *g = geometry_of(mesh_cube(2));
    for (backend b = backends_of_quality(g, TBVH_QUALITY_FAST); next_on_device(&b);)
        CHECK(check_against_cpu(&b, list, TBVH_CULL_NONE, ANY_PARITY) == 3); /* a line, and a ray */
    free(list.rays);
    geometry_free(g);
}

/* Cubes within cubes, under transforms that round nothing. Those of the inner scenes coincide in part. */
static geometry *nested_cubes(int levels) {
    geometry *g = geometry_instanced();
    unsigned placed = geometry_add_mesh(g, mesh_cube(2));
    for (int level = 0; level < levels; level++) {
        if (level) placed = geometry_make_scene(g);
        for (unsigned i = 0; i < (levels > 1 ? 4u : 40u); i++)
            geometry_add_instance(g, placed, stretched(xyz(i % 2 ? -1 : 1, i % 3 ? 1 : 0.5, 1), on_axis(i % 3, i % 4)),
                                  0);
    }
    return g;
}

static void instances_count_as_on_the_cpu(void) {
    check_and_free(nested_cubes(1), TBVH_QUALITY_DEFAULT, lattice_rays(400, 3), ANY_PARITY);
    check_and_free(nested_cubes(3), TBVH_QUALITY_DEFAULT, lattice_rays(400, 4), ANY_PARITY);
}

/* Two tumbling balls about the origin in a turning inner scene, and masked shapes and meshes around them. */
static geometry *everything_but_curves(void) {
    geometry *g = geometry_instanced();
    rng seed = 5;
    const part parts[] = {part_moving(part_of_mesh(mesh_soup(60, 1), 1), 3, 1, 2),
                          part_moving(part_of_mesh(mesh_slivers(20, 2), 2), 3, 1, 3)};
    const unsigned ball = geometry_add_part(g, part_tumbling(mesh_ball(2, 0.2), 3, 6));
    const unsigned list = geometry_add_parts(g, parts, COUNT(parts)), shapes = geometry_add_spheres(g, 12, 7);
    const affine turns[] = {random_rotation(&seed, xyz(1, -0.7, 1.3), xyz(0, 0, 0)),
                            random_rotation(&seed, xyz(0.8, -1, 1), xyz(0, 0, 0))};
    geometry_add_moving_instance(g, ball, turns, COUNT(turns), 4);
    geometry_add_instance(g, list, turns[0], 3);
    geometry_add_instance(g, shapes, moved(1, 0, 0), 2);
    const unsigned inner = geometry_make_scene(g);
    geometry_add_moving_instance(g, inner, turns, COUNT(turns), 0);
    geometry_add_instance(g, inner, scaled(-1.5), 0);
    geometry_add_instance(g, ball, turns[1], 4);
    return g;
}

static void check_against_oracle(const backend *b, const query_set *q) {
    uint32_t *counts = counts_of(b, q->list, q->visible, q->oracle.each);
    for (size_t i = 0; i < q->list.count; i++) {
        size_t least = 0;
        for (size_t k = q->oracle.first[i]; k < q->oracle.first[i + 1]; k++) least += q->oracle.crossings[k].certain;
        const size_t most = q->oracle.first[i + 1] - q->oracle.first[i];
        CHECKF(counts[i] >= least && counts[i] <= most, "ray %zu has %u hits, not %zu to %zu", i, counts[i], least,
               most);
    }
    free(counts);
}

static void times_masks_skips_filters_and_shapes_combine(void) {
    geometry *g = everything_but_curves();
    const visibility views[] = {EVERYTHING, {0, TBVH_CULL_BACK, NULL}, {0, TBVH_CULL_NONE, PARTIAL_CUT_OUT}};
    for (size_t i = 0; i < COUNT(views); i++) {
        query_set q = query_set_varied(g, views[i], VARY_ALL, 600, 0);
        for (backend b = backends_of_quality(g, TBVH_QUALITY_HIGH); next_on_device(&b);) check_against_oracle(&b, &q);
        query_set_free(&q);
    }
    geometry_free(g);
}

/* Each ray starts inside all three balls, and aims at a seam of the one that is not in an inner scene. */
static void parity_holds_under_transforms_that_round(void) {
    geometry *g = everything_but_curves();
    const visibility balls = {4, TBVH_CULL_NONE, NULL};
    const part *ball = g->objects[0].parts;
    ray_list list = NO_RAYS;
    for (size_t i = 0; i < ball->vertex_count; i++)
        add_ray(&list, ray_at(xyz(0, 0, 0), apply(&g->instances[2].transform, load(ball->vertices[i].center))));
    for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); next_on_device(&b);) {
        uint32_t *counts = counts_of(&b, list, balls, ALL_ALIKE);
        for (size_t i = 0; i < list.count; i++) CHECKF(counts[i] % 2 == 1, "ray %zu has %u hits", i, counts[i]);
        free(counts);
    }
    free(list.rays);
    geometry_free(g);
}

/* The program of the last two tests. It may flush denormals, which must not change an exact product. */
static tocl_program *own_kernels(void) {
    static tocl_program *program;
    tocl_source source = plain_source();
    source.layout = TBVH_LAYOUT_BVH2;
    source.curves = true;
    source.options = "-cl-denorms-are-zero";
    if (!program) program = device_program("tests/ocl/counts.cl", source);
    return program;
}

static uint32_t count_in_own_kernel(geometry *g, tbvh_ray ray) {
    tree_set trees;
    REQUIRE(tree_set_build(&trees, g, options_for(TBVH_LAYOUT_BVH2, TBVH_QUALITY_DEFAULT)) == TBVH_OK);
    tocl_scene *scene = device_upload(trees.root);
    uint32_t count = 0;
    cl_mem bvh = tocl_scene_buffer(scene), result = device_buffer(&count, sizeof count);
    const tocl_arg args[] = {TOCL_ARG(bvh), TOCL_ARG(ray), TOCL_ARG(result)};
    CHECK_TOCL(tocl_launch(own_kernels(), "count", 1, 1, args, COUNT(args), NULL));
    device_collect(result, &count, sizeof count);
    device_free(scene);
    tree_set_free(&trees);
    geometry_free(g);
    return count;
}

static void a_kernel_can_count_all_but_curves(void) {
    const tbvh_sphere bead = {{0, 0, 5}, 1};
    CHECK(count_in_own_kernel(geometry_of(mesh_stack(70)), stack_ray()) == 70);
    CHECK(count_in_own_kernel(geometry_of_part(part_of_spheres(&bead, 1)), stack_ray()) == TBVH_NONE);
}

typedef struct triple_product {
    float points[5][3], value;
    int exponent;
} triple_product;

/* Gives the points whole coordinates, times a power of two for each axis, so that integers give the answer. In half the
 * cases the last point is at most a step from the plane. */
static double random_triple_product(triple_product *call, rng *r) {
    int64_t p[5][3], sum = 0;
    int exponent = 0;
    const bool cancels = random_below(r, 2) != 0;
    for (int axis = 0; axis < 3; axis++) {
        const int shift = (int)random_below(r, 257) - 149;
        for (int i = 0; i < 5; i++) p[i][axis] = (int64_t)random_below(r, 1 << 19) - (1 << 18);
        if (cancels) p[4][axis] = p[3][axis] + p[1][axis] - p[2][axis] + (random_below(r, 4) == 0);
        for (int i = 0; i < 5; i++) call->points[i][axis] = (float)ldexp((double)p[i][axis], shift);
        exponent += shift;
    }
    for (int x = 0, y = 1, z = 2; x < 3; x++, y = z, z = x - 1)
        sum += ((p[1][x] - p[0][x]) * (p[2][y] - p[0][y]) - (p[1][y] - p[0][y]) * (p[2][x] - p[0][x])) *
               (p[4][z] - p[3][z]);
    return ldexp((double)sum, exponent);
}

static void triple_products_are_exact_for_all_floats(void) {
    enum { CALLS = 4096 };
    /* The products of the largest floats cancel, and leave that of the least. */
    const float most = FLT_MAX, least = FLT_MIN * FLT_EPSILON;
    static triple_product calls[CALLS];
    static double expected[CALLS];
    const triple_product extremes[] = {
        {{{0, 0, 0}, {least, 0, 0}, {most, least, 0}, {most, -most, 0}, {-most, most, least}}, 0, 0},
        {{{-most, -most, 0}, {most, -most, 0}, {most, most, 0}, {0, 0, most}, {0, 0, -most}}, 0, 0}};
    rng seed = 8;
    for (size_t i = 0; i < CALLS; i++) expected[i] = random_triple_product(&calls[i], &seed);
    for (size_t i = 0; i < COUNT(extremes); i++) calls[i] = extremes[i];
    expected[0] = pow(least, 3);
    expected[1] = -pow(2.0 * most, 3);
    cl_mem buffer = device_buffer(calls, sizeof calls);
    const tocl_arg args[] = {TOCL_ARG(buffer)};
    CHECK_TOCL(tocl_launch(own_kernels(), "multiply", CALLS, 1, args, COUNT(args), NULL));
    device_collect(buffer, calls, sizeof calls);
    for (size_t i = 0; i < CALLS; i++) {
        const double found = ldexp(calls[i].value, calls[i].exponent);
        CHECKF(fabs(found - expected[i]) <= 1.5 * FLT_EPSILON * fabs(expected[i]), "%zu: %a, not %a", i, found,
               expected[i]);
    }
}

int main(void) {
    RUN(seams_are_crossed_once_at_any_scale_and_place);
    RUN(ties_are_broken_as_on_the_cpu);
    RUN(split_triangles_count_once);
    RUN(any_number_of_hits_is_counted);
    RUN(rays_that_are_not_numbers_hit_nothing);
    RUN(instances_count_as_on_the_cpu);
    RUN(times_masks_skips_filters_and_shapes_combine);
    RUN(parity_holds_under_transforms_that_round);
    RUN(a_kernel_can_count_all_but_curves);
    RUN(triple_products_are_exact_for_all_floats);
    return check_summary();
}
