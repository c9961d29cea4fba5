/* Curves, key frames, masks and inner scenes through tiny_ocl.h on a real driver, with few compiles. The tests in
 * tests/cpu/ hold the kernels against the oracle, so here the CPU's answers will do. */
#define _GNU_SOURCE 1
#include "fixture.h"
#include "forest.h"
#include "tests/kit/check.h"
#include "tests/kit/files.h"
#include "tests/kit/meshes.h"
#include "tests/kit/trapping.h"
#include "tests/kit/untrusted.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_SIZE = 200 };

static tocl_context *context;
static forest *wood;
static tocl_scene *scene;

static bool is_near(float a, float b) { return fabsf(a - b) < 1e-3f; }

/* Joined segments share a sphere, so a hit there may name either. */
static bool same_hit(const tbvh_hit *a, const tbvh_hit *b) { return a->instance == b->instance && is_near(a->t, b->t); }

static bool same_surface(const tbvh_surface *a, const tbvh_surface *b) {
    bool same = same_bytes(&a->location, &b->location, sizeof a->location);
    for (int i = 0; i < 3; i++)
        same &= is_near(a->position[i], b->position[i]) && is_near(a->normal[i], b->normal[i]) &&
                is_near(a->front_origin[i], b->front_origin[i]) && is_near(a->back_origin[i], b->back_origin[i]);
    for (int i = 0; i < 9; i++) same &= is_near(a->vertices[i / 3][i % 3], b->vertices[i / 3][i % 3]);
    for (int i = 0; i < 12; i++) same &= is_near(a->transform[i], b->transform[i]);
    return same;
}

/* Near the seam of a joint, floats cannot tell whether the sphere there lies in the next segment. Both then report it,
 * which shows if that segment is skipped. */
static bool is_at_skipped_joint(const tbvh_hit *found, const tbvh_hit *skip) {
    return found->instance == skip->instance && found->prim + 1 == skip->prim && found->u > 1;
}

static void check_hits(const tbvh_hit *found, const tbvh_hit *expected) {
    size_t wrong = 0, hits = 0;
    for (size_t i = 0; i < RAY_COUNT; i++) {
        wrong += !same_hit(&found[i], &expected[i]) && !same_bytes(&found[i], &expected[i], sizeof *found) &&
                 !is_at_skipped_joint(&found[i], &beside.skips[i]);
        hits += expected[i].prim != TBVH_NONE;
    }
    CHECKF(wrong == 0 && hits > RAY_COUNT / 4, "%zu of %zu hits are wrong", wrong, hits);
}

/* Past the count, both must still hold their rubbish. Frees what was found. */
static void check_answers(answers *found, size_t count, const tocl_query *query) {
    answers *expected = answers_of_cpu(wood->whole, count, query);
    size_t wrong_points = 0, wrong_surfaces = 0;
    for (size_t i = 0; i < RAY_COUNT; i++) {
        wrong_points += !is_near(found->points[i].distance, expected->points[i].distance);
        wrong_surfaces += !same_surface(&found->surfaces[i], &expected->surfaces[i]);
    }
    check_hits(found->hits, expected->hits);
    CHECK(same_bytes(found->occluded, expected->occluded, sizeof found->occluded));
    CHECKF(wrong_points + wrong_surfaces == 0, "%zu points and %zu surfaces are wrong", wrong_points, wrong_surfaces);
    free(expected);
    free(found);
}

static void every_query_runs_with_traps(void) {
    tocl_query query = query_with_arrays(wood->whole);
    answers *found = new_answers();
    query.time = beside.times[0] = beside.times[1] = NAN;
    beside.skips[0] = beside.skips[1]; /* a miss, as that ray is short */
    CHECK_TRAPPING(tocl_update(scene, wood->whole) == TOCL_OK);
    CHECK_TRAPPING(tocl_prepare(scene, TOCL_QUERY_INTERSECT, &query, NULL) == TOCL_OK);
    CHECK_TRAPPING(tocl_intersect(scene, fixture.rays, RAY_COUNT, found->hits, &query) == TOCL_OK);
    CHECK_TRAPPING(tocl_occluded(scene, fixture.rays, RAY_COUNT, found->occluded, &query) == TOCL_OK);
    CHECK_TRAPPING(tocl_closest_point(scene, beside.spheres, RAY_COUNT, found->points, &query) == TOCL_OK);
    CHECK_TRAPPING(tocl_get_surface(scene, beside.skips, RAY_COUNT, found->surfaces, &query) == TOCL_OK);
    check_answers(found, RAY_COUNT, &query);
    query.times = NULL;
    CHECK_TRAPPING(tocl_enqueue_get_surface(scene, NULL, 1, NULL, &query, NULL) == TOCL_ERROR_ARGUMENT);
}

static void exactly_count_results_are_written(void) {
    const tocl_query query = query_with_arrays(wood->whole);
    for (size_t count = CHUNK_SIZE - 1; count <= CHUNK_SIZE + 1; count++)
        check_answers(answers_of_device(context, scene, count, &query), count, &query);
}

static void one_time_serves_all_rays(void) {
    ZEROED(tocl_query, query);
    query.time = 0.7f;
    check_answers(answers_of_device(context, scene, RAY_COUNT, &query), RAY_COUNT, &query);
}

static void collect(cl_mem buffer, void *data, size_t size) {
    cl_command_queue queue = tocl_get_info(context)->queue;
    CHECK(clFinish(queue) == CL_SUCCESS);
    CHECK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, size, data, 0, NULL, NULL) == CL_SUCCESS);
    clReleaseMemObject(buffer);
}

/* The last work-group is not full, and must leave the end of each buffer alone. */
static void buffers_give_the_same_answers(void) {
    const size_t count = RAY_COUNT - 10;
    const tocl_query with_arrays = query_with_arrays(wood->whole), query = query_with_buffers(context);
    answers *found = new_answers();
    cl_mem rays = new_buffer(context, fixture.rays, sizeof fixture.rays);
    cl_mem spheres = new_buffer(context, beside.spheres, sizeof beside.spheres);
    cl_mem hits = new_buffer(context, found->hits, sizeof found->hits);
    cl_mem occluded = new_buffer(context, found->occluded, sizeof found->occluded);
    cl_mem points = new_buffer(context, found->points, sizeof found->points);
    cl_mem surfaces = new_buffer(context, found->surfaces, sizeof found->surfaces);
    CHECK_TRAPPING(tocl_enqueue_intersect(scene, rays, count, hits, &query, NULL) == TOCL_OK);
    CHECK_TRAPPING(tocl_enqueue_occluded(scene, rays, count, occluded, &query, NULL) == TOCL_OK);
    CHECK_TRAPPING(tocl_enqueue_closest_point(scene, spheres, count, points, &query, NULL) == TOCL_OK);
    CHECK_TRAPPING(tocl_enqueue_get_surface(scene, query.skip_buffer, count, surfaces, &query, NULL) == TOCL_OK);
    collect(hits, found->hits, sizeof found->hits);
    collect(occluded, found->occluded, sizeof found->occluded);
    collect(points, found->points, sizeof found->points);
    collect(surfaces, found->surfaces, sizeof found->surfaces);
    check_answers(found, count, &with_arrays);
    clReleaseMemObject(rays);
    clReleaseMemObject(spheres);
    release_buffers(&query);
}

static void queries_follow_updates(void) {
    tbvh_bvh *thin_ring = NULL;
    make_ring(&thin_ring, TBVH_LAYOUT_BVH2, 0.2f);
    for (int step = 0; step < 4; step++) {
        check_context("step %d", step);
        if (step == 0) wood->poses[1] = moved(0.3, 0, 0.4);
        if (step == 1) make_balloon(&wood->balloon, TBVH_LAYOUT_BVH2, 1.1);
        if (step == 2) wood->trees[2].bvh = thin_ring;
        if (step == 3) wood->groves[0].bvh = NULL;
        update_forest(wood);
        CHECK_OK(context, step % 2 ? tocl_update(scene, wood->whole) : tocl_enqueue_update(scene, wood->whole, NULL));
        const tocl_query query = query_with_arrays(wood->whole);
        check_answers(answers_of_device(context, scene, RAY_COUNT, &query), RAY_COUNT, &query);
    }
    tbvh_free(thin_ring);
}

/* The grove beside it gives the scene the forest's kernel. */
static void a_shapes_surface_needs_no_program(void) {
    const tbvh_box boxes[] = {box_around(xyz(0, 0, 0), xyz(1, 1, 1)), box_around(xyz(3, 0, 0), xyz(1, 1, 1))};
    const tbvh_shapes shapes = {boxes, COUNT(boxes), 0};
    tbvh_options options = untrusting_options(TBVH_ISA_AUTO);
    tbvh_bvh *tree = NULL;
    options.layout = TBVH_LAYOUT_BVH2;
    REQUIRE(tbvh_build_shapes(&shapes, &options, &tree) == TBVH_OK);
    const tbvh_instance instances[] = {placed(tree, moved(1, 2, 3)), placed(wood->grove, scaled(1))};
    tbvh_bvh *both = scene_of(instances, NULL, COUNT(instances), TBVH_LAYOUT_BVH2, false);
    tocl_scene *copy = upload(context, both);
    const tbvh_hit hit = {1, 0, 0, 1, 0};
    tbvh_surface found, expected;
    REQUIRE(tbvh_get_surface(both, &hit, &expected, NULL) == TBVH_OK && expected.transform[7] == 2);
    if (CHECK_OK(context, tocl_get_surface(copy, &hit, 1, &found, NULL))) CHECK(same_surface(&found, &expected));
    tocl_free_scene(copy);
    tbvh_free(both);
    tbvh_free(tree);
}

static void own_kernels_locate_hits(void) {
    static tbvh_location found[RAY_COUNT];
    tocl_source source = source_of("__kernel void locate(__global const tbvh_bvh *bvh, __global const tbvh_hit *hits,\n"
                                   "                     __global tbvh_location *locations, uint count) {\n"
                                   "    if (get_global_id(0) >= count) return;\n"
                                   "    const tbvh_hit hit = hits[get_global_id(0)];\n"
                                   "    tbvh_location location;\n"
                                   "    tbvh_locate(bvh, &hit, &location);\n"
                                   "    locations[get_global_id(0)] = location;\n"
                                   "}\n");
    tocl_program *program = NULL;
    CHECK_ERROR(context, tocl_build(context, &source, &program), TOCL_ERROR_BUILD, "tocl_source_scene_or_layout");
    source.scene = scene;
    program = build_program(context, source);
    (void)query_with_arrays(wood->whole);
    cl_mem bvh = tocl_scene_buffer(scene), hits = new_buffer(context, beside.skips, sizeof beside.skips);
    cl_mem locations = new_buffer(context, NULL, sizeof found);
    const cl_uint count = RAY_COUNT;
    const tocl_arg args[] = {TOCL_ARG(bvh), TOCL_ARG(hits), TOCL_ARG(locations), TOCL_ARG(count)};
    CHECK_OK(context, tocl_launch(program, "locate", count, 0, args, COUNT(args), NULL));
    collect(locations, found, sizeof found);
    for (size_t i = 0; i < RAY_COUNT; i++) {
        tbvh_location expected;
        (void)tbvh_locate(wood->whole, &beside.skips[i], &expected);
        if (!CHECKF(same_bytes(&found[i], &expected, sizeof expected), "hit %zu", i)) break;
    }
    clReleaseMemObject(hits);
    tocl_free_program(program);
}

static void check_traces_as(tocl_scene *copy, const tbvh_bvh *bvh) {
    tocl_query query = query_with_arrays(bvh);
    query.skips = NULL;
    answers *expected = answers_of_cpu(bvh, RAY_COUNT, &query), *found = new_answers();
    CHECK_OK(context, tocl_intersect(copy, fixture.rays, RAY_COUNT, found->hits, &query));
    check_hits(found->hits, expected->hits);
    free(expected);
    free(found);
}

/* The refit must keep the masks, the list of meshes and the index, or the download would trace otherwise. */
static void the_builder_works_with_uploaded_meshes_and_curves(void) {
    const tocl_scene_options options = {TBVH_LAYOUT_BVH2, true, 0};
    const uint32_t trees[] = {0, 1, 1};
    const affine transforms[] = {scaled(1), moved(0, 0, 0.5),
                                 affine_of(xyz(0, 0, 1), xyz(1, 0, 0), xyz(0, 1, 0), xyz(0, 0, 0))};
    tbvh_bvh *shells = NULL, *copy = NULL;
    tocl_scene *built = NULL;
    make_shells(&shells, TBVH_LAYOUT_BVH2, 1);
    REQUIRE(tocl_create_scene(context, &options, &built) == TOCL_OK);
    CHECK_OK(context, tocl_enqueue_upload_tree(built, 0, shells, NULL));
    CHECK_OK(context, tocl_enqueue_upload_tree(built, 1, wood->ring, NULL));

    mesh both = ball_of_size(0.8 * 1.5);
    mesh_absorb(&both, ball_of_size(1.5));
    make_shells(&shells, TBVH_LAYOUT_BVH2, 1.5);
    ZEROED(tocl_geometry, triangles);
    triangles.count = both.count;
    triangles.vertex_count = 3 * both.count;
    triangles.vertices.buffer = new_buffer(context, both.floats, 9 * sizeof(float) * both.count);
    ZEROED(tocl_instances, instances);
    instances.count = COUNT(trees);
    instances.transforms.buffer = new_buffer(context, transforms, sizeof transforms);
    instances.trees.buffer = new_buffer(context, trees, sizeof trees);
    CHECK_OK(context, tocl_enqueue_refit_trees(built, &triangles, 1, NULL));
    CHECK_OK(context, tocl_enqueue_build_instances(built, &instances, NULL));

    tbvh_instance on_cpu[COUNT(trees)];
    for (size_t i = 0; i < COUNT(trees); i++) on_cpu[i] = placed(trees[i] ? wood->ring : shells, transforms[i]);
    tbvh_bvh *expected = scene_of(on_cpu, NULL, COUNT(on_cpu), TBVH_LAYOUT_BVH2, false);
    check_traces_as(built, expected);
    if (CHECK_OK(context, tocl_download(built, TOCL_WHOLE_SCENE, NULL, &copy))) check_traces_as(built, copy);
    tbvh_stats stats;
    CHECK(tocl_read_stats(built, 0, &stats) == TOCL_OK && stats.meshes == 2);
    CHECK(tocl_read_stats(built, TOCL_WHOLE_SCENE, &stats) == TOCL_OK && stats.levels == 1 && !stats.moves);
    clReleaseMemObject(triangles.vertices.buffer);
    clReleaseMemObject(instances.transforms.buffer);
    clReleaseMemObject(instances.trees.buffer);
    mesh_free(&both);
    tbvh_free(expected);
    tbvh_free(copy);
    tbvh_free(shells);
    tocl_free_scene(built);
}

/* On an out-of-order queue, where the device has those. */
static tocl_context *open_out_of_order(void) {
    tocl_context *owner = open_with(test_options());
    tocl_context *adopter = adopt_out_of_order(owner, CHUNK_SIZE);
    tocl_close(owner);
    return adopter;
}

int main(void) {
    make_fixture();
    context = open_out_of_order();
    wood = new_forest(TBVH_LAYOUT_BVH2, true);
    scene = upload(context, wood->whole);
    RUN(every_query_runs_with_traps);
    RUN(exactly_count_results_are_written);
    RUN(one_time_serves_all_rays);
    RUN(buffers_give_the_same_answers);
    RUN(a_shapes_surface_needs_no_program);
    RUN(own_kernels_locate_hits);
    RUN(the_builder_works_with_uploaded_meshes_and_curves);
    RUN(queries_follow_updates);
    tocl_free_scene(scene);
    tocl_close(context);
    free_forest(wood);
    return finish_fixture();
}
