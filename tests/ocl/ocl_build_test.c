/* Builds and refits of meshes on a real device: sizes, depth, many at once, and statistics. The backends that are built
 * on the device put such trees through the hard cases of tests/cpu/. */
#include "building.h"
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/device.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/opencl.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <math.h>
#include <stdlib.h>

/* One scene takes them all in turn, so that each build finds what earlier ones left in its memory. */
static void sizes_around_the_kernels_tiles(void) {
    const size_t middles[] = {1, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 1792, 2048, 3584, 4096, 768, 1};
    FOR_EACH_LAYOUT(layout) {
        tocl_scene *scene = device_create(layout, false);
        for (size_t i = 0; i < 3 * COUNT(middles); i++) {
            const size_t count = middles[i / 3] + i % 3 - 1;
            check_context("%zu triangles", count);
            mesh first = mesh_soup(count, i), second = mesh_soup(count, i + 1);
            device_build_mesh(scene, 0, mesh_view(&first));
            check_tree(scene, 0, &first);
            const tbvh_stats stats = device_stats(scene, TOCL_WHOLE_SCENE);
            CHECK(stats.prims == count && stats.references == count && stats.built_sah_cost == stats.sah_cost);
            CHECK(stats.slowdown == 1 && stats.bytes <= tocl_memory_needed(layout, TBVH_KIND_TRIANGLES, count).scene);
            refit_on_device(scene, 0, &second);
            check_tree(scene, 0, &second);
            mesh_free(&first);
            mesh_free(&second);
        }
        tocl_free_scene(scene);
    }
}

enum { IDENTICAL, NESTED, GROWING, SHRINKING, GROWING_PILES, WIDENING_GAPS, LEFT_OUT, HALF_LEFT_OUT, ADVERSE_MESHES };

/* The growing ones run from 1e-15 to 1e15. */
static mesh adverse_mesh(int which, size_t count) {
    enum { PILES = 100 };
    mesh m = mesh_empty();
    switch (which) {
    case IDENTICAL: return mesh_identical(count);
    case NESTED: return mesh_nested(count);
    case GROWING: return mesh_spiral(count, 1e-15, pow(1e30, 1 / (double)count));
    case SHRINKING: return mesh_reversed(adverse_mesh(GROWING, count));
    case GROWING_PILES:
        while (m.count < count) mesh_absorb(&m, adverse_mesh(GROWING, PILES));
        return m;
    case WIDENING_GAPS: /* each triangle's nearest neighbour is the one before, so only one pair is mutual */
        for (size_t i = 0; i < count; i++) mesh_absorb(&m, mesh_under(mesh_stack(1), moved(0, 0, (double)(i * i))));
        return m;
    default:
        m = mesh_soup(count, 1);
        for (size_t i = 0; i < count; i += which == LEFT_OUT ? 1 : 2) m.floats[9 * i + i % 9] = NAN;
        return m;
    }
}

/* check_tree measures the depth. Each mesh has its largest size in one layout. */
static void adverse_meshes_stay_within_the_depth_limit(void) {
    FOR_EACH_LAYOUT(layout) {
        for (int which = 0; which < ADVERSE_MESHES; which++) {
            const size_t counts[] = {200, 5000, 100000};
            for (size_t i = 0; i < COUNT(counts) - (which % 3 + 1 != (int)layout); i++) {
                check_context("mesh %d, %zu triangles", which, counts[i]);
                mesh m = adverse_mesh(which, counts[i]);
                tocl_scene *scene = built_on_device(&m, layout);
                check_tree(scene, 0, &m);
                if (which >= LEFT_OUT) {
                    mesh_free(&m);
                    m = mesh_soup(counts[i], 1);
                    refit_on_device(scene, 0, &m);
                    check_tree(scene, 0, &m);
                }
                tocl_free_scene(scene);
                mesh_free(&m);
            }
        }
    }
}

enum { MANY = 24 };

/* Runs of meshes share one buffer, with shapes, empty meshes and meshes in buffers of their own between them. The
 * trees' numbers are in no order. */
static void make_many(tocl_geometry inputs[MANY], rng seed) {
    const size_t counts[] = {300, 1, 0, 17, 2000, 256, 2, 513, 5, 64, 1793};
    geometry *spheres = geometry_of_spheres(100, seed);
    mesh all = mesh_soup(3 * 2000 + MANY, seed);
    const tocl_geometry shared = device_mesh(0, mesh_view(&all));
    for (uint32_t i = 0; i < MANY; i++) {
        mesh own = mesh_soup(counts[i % COUNT(counts)], seed + i);
        if (i % 7 == 6) {
            inputs[i] = device_object(0, spheres, spheres->objects);
            inputs[i].count -= i;
            inputs[i].tag = i;
        } else if (i % 5 == 3) {
            inputs[i] = device_mesh(0, mesh_view(&own));
        } else {
            inputs[i] = shared;
            inputs[i].count = own.count;
            inputs[i].vertex_count = 3 * own.count;
            inputs[i].vertices.offset = 9 * sizeof(float) * (i % 3 * 2000 + i);
            clRetainMemObject(shared.vertices.buffer);
        }
        inputs[i].tree = i * 11 % 37;
        mesh_free(&own);
    }
    device_release(&shared);
    mesh_free(&all);
    geometry_free(spheres);
}

static void many_in_one_call_equal_each_alone(void) {
    tocl_geometry inputs[2][MANY];
    make_many(inputs[0], 1);
    make_many(inputs[1], 2);
    FOR_EACH_LAYOUT(layout) {
        tocl_scene *together = device_create(layout, true), *alone = device_create(layout, true);
        for (int step = 0; step < 3; step++) {
            const bool refits = step == 1;
            CHECK_TOCL(
                (refits ? tocl_enqueue_refit_trees : tocl_enqueue_build_trees)(together, inputs[refits], MANY, NULL));
            for (size_t i = 0; i < MANY; i++) {
                check_context("step %d, geometry %zu", step, i);
                const tocl_geometry *input = &inputs[refits][i];
                CHECK_TOCL((refits ? tocl_enqueue_refit_trees : tocl_enqueue_build_trees)(alone, input, 1, NULL));
                const bytes expected = saved_from(alone, input->tree);
                CHECK(device_saves_as(together, input->tree, expected));
                CHECK(device_stats(together, input->tree).prims == input->count);
                free(expected.data);
            }
        }
        tocl_free_scene(together);
        tocl_free_scene(alone);
    }
    for (size_t i = 0; i < COUNT(inputs) * MANY; i++) device_release(&inputs[i / MANY][i % MANY]);
}

/* More trees than a work-group has items, from overlapping windows on one mesh. */
static void hundreds_of_small_meshes_in_one_call(void) {
    enum { TREES = 600, LARGEST = 40 };
    mesh all[2] = {mesh_soup(TREES + LARGEST, 1), mesh_soup(TREES + LARGEST, 2)};
    tocl_geometry *inputs = NEW(tocl_geometry, TREES);
    FOR_EACH_LAYOUT(layout) {
        tocl_scene *scene = device_create(layout, true);
        for (int refits = 0; refits < 2; refits++) {
            const tocl_geometry shared = device_mesh(0, mesh_view(&all[refits]));
            for (uint32_t i = 0; i < TREES; i++) inputs[i] = window_on(shared, i, i * 7 % LARGEST);
            CHECK_TOCL((refits ? tocl_enqueue_refit_trees : tocl_enqueue_build_trees)(scene, inputs, TREES, NULL));
            device_release(&shared);
            for (uint32_t i = 0; i < TREES; i++) check_window(scene, &all[refits], &inputs[i]);
        }
        tocl_free_scene(scene);
    }
    free(inputs);
    mesh_free(&all[0]);
    mesh_free(&all[1]);
}

/* A grid has many equal distances, which a race between work-items would break differently. */
static void a_rebuild_gives_the_same_bytes(void) {
    mesh m = mesh_hills(70), other = mesh_soup(12000, 1);
    mesh_absorb(&m, mesh_grid(40));
    FOR_EACH_LAYOUT(layout) {
        tocl_scene *scene = built_on_device(&m, layout);
        const bytes first = saved_from(scene, 0);
        device_build_mesh(scene, 0, mesh_view(&other));
        for (int i = 0; i < 2; i++) {
            device_build_mesh(scene, 0, mesh_view(&m));
            CHECK(device_saves_as(scene, 0, first));
            tocl_free_scratch(device_context());
        }
        free(first.data);
        tocl_free_scene(scene);
    }
    mesh_free(&m);
    mesh_free(&other);
}

static void trees_cost_little_more_than_those_of_the_cpu(void) {
    mesh meshes[] = {mesh_soup(5000, 1),
                     mesh_ball(20, 0.2),
                     mesh_hills_on_a_floor(AT_REST),
                     mesh_under(mesh_hills(40), moved(5e5, 0, 5e6)),
                     mesh_under(mesh_ball(12, 0.2), scaled(1e-12)),
                     mesh_under(mesh_ball(12, 0.2), scaled(1e12))};
    for (size_t i = 0; i < COUNT(meshes); i++) {
        check_context("mesh %zu", i);
        FOR_EACH_LAYOUT(layout) {
            tocl_scene *scene = built_on_device(&meshes[i], layout);
            tbvh_bvh *bvh = built_on_cpu(&meshes[i], layout, TBVH_QUALITY_DEFAULT);
            check_tree(scene, 0, &meshes[i]);
            const float ratio = device_stats(scene, 0).sah_cost / stats_of(bvh).sah_cost;
            CHECKF(ratio < 1.5f, "%g times the cost", ratio);
            tbvh_free(bvh);
            tocl_free_scene(scene);
        }
        mesh_free(&meshes[i]);
    }
}

/* The CPU refits a copy of the tree alongside. slowdown_test.c shows that its figure follows the work of rays. */
static void check_slowdowns(tocl_scene *scene) {
    tbvh_bvh *copy = downloaded(scene, 0);
    const float built_cost = device_stats(scene, 0).built_sah_cost;
    for (int i = JITTERED; i <= POSES; i++) {
        mesh m = mesh_hills_on_a_floor((pose)(i % POSES));
        const tbvh_mesh view = mesh_view(&m);
        REQUIRE(tbvh_refit(copy, &view) == TBVH_OK);
        refit_on_device(scene, 0, &m);
        check_tree(scene, 0, &m);
        const tbvh_stats stats = device_stats(scene, 0);
        const float expected = stats_of(copy).slowdown;
        CHECKF(is_near(stats.slowdown, expected, 0.03), "pose %d: %g, not %g", i, stats.slowdown, expected);
        CHECK((i == POSES || stats.slowdown > 1.2f) && stats.built_sah_cost == built_cost);
        mesh_free(&m);
    }
    tbvh_free(copy);
}

static void slowdown_is_that_of_the_cpu(void) {
    mesh m = mesh_hills_on_a_floor(AT_REST), rippled = mesh_hills_on_a_floor(RIPPLED);
    const tbvh_mesh view = mesh_view(&rippled);
    FOR_EACH_LAYOUT(layout) {
        check_context("built");
        tocl_scene *scene = built_on_device(&m, layout);
        check_slowdowns(scene);
        for (int quality = 0; quality < QUALITIES; quality++) {
            check_context("uploaded at %s", QUALITY_NAMES[quality]);
            tbvh_bvh *bvh = built_on_cpu(&m, layout, (tbvh_quality)quality);
            if (quality == TBVH_QUALITY_FAST) REQUIRE(tbvh_refit(bvh, &view) == TBVH_OK);
            CHECK_TOCL(tocl_update(scene, bvh));
            tbvh_free(bvh);
            tbvh_bvh *copy = downloaded(scene, 0);
            CHECK((int)checked_stats(scene, 0, copy).quality == quality);
            tbvh_free(copy);
            check_slowdowns(scene);
        }
        check_context("built again");
        device_build_mesh(scene, 0, view);
        CHECK(device_stats(scene, 0).slowdown == 1);
        tocl_free_scene(scene);
    }
    mesh_free(&m);
    mesh_free(&rippled);
}

static void a_downloaded_tree_answers_on_the_cpu(void) {
    for (int kind = 0; kind < SAMPLE_KINDS; kind++) {
        check_context("sample %d", kind);
        geometry *g = geometry_sample(kind, 400, 1);
        query_set q = query_set_of_sample(g, EVERYTHING, 200, 40);
        for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); backend_next(&b);) {
            if (!b.scene) continue;
            backend on_cpu = b;
            on_cpu.scene = NULL;
            check_answers(&on_cpu, &q);
            check_all_hits(&on_cpu, &q);
        }
        query_set_free(&q);
        geometry_free(g);
    }
}

int main(void) {
    RUN(sizes_around_the_kernels_tiles);
    RUN(adverse_meshes_stay_within_the_depth_limit);
    RUN(many_in_one_call_equal_each_alone);
    RUN(hundreds_of_small_meshes_in_one_call);
    RUN(a_rebuild_gives_the_same_bytes);
    RUN(trees_cost_little_more_than_those_of_the_cpu);
    RUN(slowdown_is_that_of_the_cpu);
    RUN(a_downloaded_tree_answers_on_the_cpu);
    return check_summary();
}
