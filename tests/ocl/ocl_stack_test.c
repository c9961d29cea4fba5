/* The size of the batch kernels' stack, on the mock driver: it must cover the scene after every kind of change. */
#define _POSIX_C_SOURCE 200809L
#include "fixture.h"
#include "mock.h"
#include "mock_builds.h"
#include "mock_devices.h"
#include "mock_objects.h"
#include "tests/kit/check.h"
#include "tests/kit/meshes.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <math.h>
#include <string.h>

enum { FULL = -1, MOST_IN_SPIRAL = 400, MOST_INSTANCES = 100 };

static unsigned depth_of(const tbvh_bvh *bvh) {
    tbvh_stats stats;
    tbvh_get_stats(bvh, &stats);
    return stats.depth;
}

/* A spiral gains a level with every few triangles. */
static tbvh_bvh *tree_of_depth(unsigned depth) {
    tbvh_bvh *bvh = NULL;
    for (size_t count = 1; count < MOST_IN_SPIRAL && (!bvh || depth_of(bvh) != depth); count++) {
        mesh spiral = mesh_spiral(count, 1e-17, 1.5);
        tbvh_free(bvh);
        bvh = build_tree(&spiral, TBVH_LAYOUT_BVH2);
        mesh_free(&spiral);
    }
    REQUIRE(depth_of(bvh) == depth);
    return bvh;
}

/* Instances of the fixture's tree and then one of `last`, each twice as large and as far as the one before. */
static const tbvh_instance *spiral_of_instances(size_t count, tbvh_bvh *last) {
    static tbvh_instance instances[MOST_INSTANCES];
    memset(instances, 0, sizeof instances);
    for (size_t i = 0; i < count; i++) {
        float *transform = instances[i].transform;
        instances[i].bvh = i + 1 == count ? last : fixture.tree;
        transform[0] = transform[5] = transform[10] = ldexpf(1, (int)i - MOST_INSTANCES / 2);
        transform[3] = 10 * transform[0];
    }
    return instances;
}

static tbvh_bvh *new_editable_scene(void) {
    tbvh_options options = options_for(TBVH_LAYOUT_BVH2);
    tbvh_bvh *bvh = NULL;
    options.editable = true;
    REQUIRE(tbvh_build_instances(spiral_of_instances(1, fixture.tree), 1, &options, &bvh) == TBVH_OK);
    return bvh;
}

static int stack_in(const char *source) { return mock_define(source, "TBVHI_STACK_DEPTH"); }

/* The stack of the kernel that a query launches. */
static int stack_of(tocl_scene *scene, tocl_program *program) {
    tbvh_hit hit;
    ZEROED(tocl_query, query);
    query.program = program;
    REQUIRE(tocl_intersect(scene, fixture.rays, 1, &hit, &query) == TOCL_OK);
    return stack_in(mock.last_launched);
}

static void the_stack_grows_with_a_tree_and_never_shrinks(void) {
    static const struct {
        unsigned depth;
        int stack;
    } steps[] = {{1, 16}, {16, 16}, {17, 32}, {3, 32}, {32, 32}, {33, FULL}, {1, FULL}};
    for (int way = 0; way < 3; way++) {
        tocl_context *context = open_with(test_options());
        tocl_scene *scene = upload(context, fixture.tree);
        for (size_t i = 0; i < COUNT(steps); i++) {
            check_context("way %d, depth %u", way, steps[i].depth);
            tbvh_bvh *bvh = tree_of_depth(steps[i].depth);
            if (way == 0) CHECK_OK(context, tocl_update(scene, bvh));
            if (way == 1) CHECK_OK(context, tocl_enqueue_update(scene, bvh, NULL));
            if (way == 2) CHECK_OK(context, tocl_enqueue_upload_tree(scene, 0, bvh, NULL));
            CHECK(stack_of(scene, NULL) == steps[i].stack);
            tbvh_free(bvh);
        }
        CHECK(mock.compiles == 3);
        tocl_free_scene(scene);
        close_mock(context);
    }
}

static void the_top_level_and_the_deepest_tree_add_up(void) {
    static const unsigned depths[] = {10, 30, 50};
    for (size_t i = 0; i < COUNT(depths); i++) {
        tbvh_bvh *tree = tree_of_depth(depths[i]), *world = new_editable_scene();
        tocl_context *context = open_with(test_options());
        tocl_scene *scene = upload(context, world);
        const int first_stack = stack_of(scene, NULL);
        unsigned needed = 0;
        for (size_t count = 1; count <= MOST_INSTANCES; count++) {
            check_context("depth %u, %u instances", depths[i], (unsigned)count);
            REQUIRE(tbvh_update_instances(world, spiral_of_instances(count, tree), count) == TBVH_OK);
            CHECK_OK(context, tocl_update(scene, world));
            if (depth_of(world) + depths[i] > needed) needed = depth_of(world) + depths[i];
            CHECK(stack_of(scene, NULL) == (needed <= 16 ? 16 : needed <= 32 ? 32 : needed <= 64 ? 64 : FULL));
        }
        CHECK(first_stack == 16 && needed > depths[i] + 16);
        tocl_free_scene(scene);
        close_mock(context);
        tbvh_free(world);
        tbvh_free(tree);
    }
}

static tbvh_bvh *scene_over(tbvh_bvh *last, size_t count) {
    const tbvh_options options = options_for(TBVH_LAYOUT_BVH2);
    tbvh_bvh *bvh = NULL;
    REQUIRE(tbvh_build_scene(spiral_of_instances(count, last), NULL, count, &options, &bvh) == TBVH_OK);
    return bvh;
}

/* Each level is a new scene over the one before, so that a path passes through all of them. */
static void the_stack_covers_every_level_of_a_nested_scene(void) {
    static const size_t counts[] = {1, 12, 60};
    for (size_t i = 0; i < COUNT(counts); i++) {
        tocl_context *context = open_with(test_options());
        tbvh_bvh *bvh = tree_of_depth(13);
        tocl_scene *scene = upload(context, bvh);
        unsigned needed = depth_of(bvh);
        for (int levels = 1; levels <= TBVH_MAX_LEVELS; levels++) {
            check_context("%zu instances, %d levels", counts[i], levels);
            tbvh_bvh *outer = scene_over(bvh, counts[i]);
            tbvh_free(bvh);
            bvh = outer;
            needed += depth_of(bvh);
            CHECK_OK(context, tocl_update(scene, bvh));
            const int given = stack_of(scene, NULL), stack = given == FULL ? (1 + levels) * TBVH_MAX_DEPTH : given;
            CHECKF(stack >= (int)needed && stack < 4 * (int)needed, "a stack of %d for %u nodes", stack, needed);
            CHECK(mock_define(mock.last_launched, "TBVH_LEVELS") == levels);
        }
        cl_kernel lent = NULL;
        CHECK_OK(context, tocl_prepare(scene, TOCL_QUERY_INTERSECT, NULL, &lent));
        CHECK(stack_in(mock_live(lent)->parent->bytes) == FULL && stack_of(scene, NULL) == FULL);
        tocl_free_scene(scene);
        close_mock(context);
        tbvh_free(bvh);
    }
}

static void a_refit_keeps_the_stack_and_a_build_needs_all_of_it(void) {
    tbvh_bvh *world = new_editable_scene();
    tocl_context *context = open_with(test_options());
    tocl_scene *single = upload(context, fixture.tree), *instanced = upload(context, world);
    cl_mem input = new_input(context);
    const tocl_geometry triangles = triangles_in(input, 0, fixture.ball.count);
    CHECK_OK(context, tocl_enqueue_refit_trees(single, &triangles, 1, NULL));
    CHECK(stack_of(single, NULL) == 16 && stack_of(instanced, NULL) == 16);
    CHECK_OK(context, tocl_enqueue_build_trees(single, &triangles, 1, NULL));
    CHECK_OK(context, build_top_level(instanced, input, 1000));
    CHECK(stack_of(single, NULL) == FULL && stack_of(instanced, NULL) == FULL);
    clReleaseMemObject(input);
    tocl_free_scene(single);
    tocl_free_scene(instanced);
    close_mock(context);
    tbvh_free(world);
}

static void kernels_that_the_user_launches_have_the_full_stack(void) {
    tocl_context *context = open_with(test_options());
    tocl_scene *scene = upload(context, fixture.tree);
    tocl_source source = source_of("");
    source.scene = scene;
    tocl_program *program = build_program(context, source);
    CHECK(stack_in(mock_live(tocl_program_handle(program))->bytes) == FULL && stack_of(scene, program) == 16);

    CHECK_OK(context, tocl_prepare(scene, TOCL_QUERY_INTERSECT, NULL, NULL));
    CHECK(stack_of(scene, NULL) == 16 && mock.compiles == 3);
    cl_kernel lent = NULL;
    CHECK_OK(context, tocl_prepare(scene, TOCL_QUERY_INTERSECT, NULL, &lent));
    CHECK(stack_in(mock_live(lent)->parent->bytes) == FULL && stack_of(scene, NULL) == FULL && mock.compiles == 4);
    tocl_free_program(program);
    tocl_free_scene(scene);
    close_mock(context);
}

static void a_shape_has_the_full_stack_for_queries_of_its_own(void) {
    tocl_context *context = open_with(test_options());
    tocl_scene *scene = upload(context, fixture.tree);
    for (int for_points = 0; for_points < 2; for_points++) {
        tocl_source source = source_of("");
        source.shapes = !for_points;
        source.shape_points = for_points;
        tocl_program *program = build_program(context, source);
        CHECK(stack_of(scene, program) == FULL);
        tocl_free_program(program);
    }
    tocl_free_scene(scene);
    close_mock(context);
}

static void expect_32_levels(mock_variant *variant) { CHECK(stack_in(variant->source) == 32); }

static void the_tuner_measures_the_stack_that_queries_get(void) {
    tbvh_bvh *tree = tree_of_depth(20);
    mock.tree = tree;
    mock.adjust_variant = expect_32_levels;
    tocl_context *context = open_with(test_options());
    tocl_workload workload = fixture_workload();
    workload.trees[0] = tree;
    CHECK_OK(context, tocl_tune(context, &workload, NULL));
    CHECK(mock.compiles > 1);
    close_mock(context);
    tbvh_free(tree);
}

static void a_cpu_has_the_full_stack(void) {
    mock.devices[0].type = CL_DEVICE_TYPE_CPU;
    tocl_context *context = open_with(test_options());
    tocl_scene *scene = upload(context, fixture.tree);
    CHECK(stack_of(scene, NULL) == FULL);
    tocl_free_scene(scene);
    close_mock(context);
}

int main(void) {
    start_mock();
    RUN(the_stack_grows_with_a_tree_and_never_shrinks);
    RUN(the_top_level_and_the_deepest_tree_add_up);
    RUN(the_stack_covers_every_level_of_a_nested_scene);
    RUN(a_refit_keeps_the_stack_and_a_build_needs_all_of_it);
    RUN(kernels_that_the_user_launches_have_the_full_stack);
    RUN(a_shape_has_the_full_stack_for_queries_of_its_own);
    RUN(the_tuner_measures_the_stack_that_queries_get);
    RUN(a_cpu_has_the_full_stack);
    return finish_fixture();
}
