/* Adding, replacing and removing the trees of a scene on a real device, and doing so behind work that has not run. */
#define _POSIX_C_SOURCE 200809L
#include "building.h"
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/device.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/opencl.h"
#include "tests/kit/queries.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const uint32_t TREES[MAX_OBJECTS] = {0, 1, 2, 3, 4, 5};

/* Instance i shows tree i at x = 2 i. */
static geometry *row_of_instances(void) {
    geometry *g = geometry_instanced();
    for (unsigned i = 0; i < MAX_OBJECTS; i++) geometry_add_instance(g, i, moved(2 * i, 0, 0), 0);
    return g;
}

static tbvh_ray ray_at_instance(uint32_t i) { return ray_along(xyz(2 * i + 0.25, 0.25, 0), xyz(0, 0, 1)); }

/* A ray meets its first triangle at t = `distance`. */
static mesh stack_at(size_t count, double distance) { return mesh_under(mesh_stack(count), moved(0, 0, distance - 1)); }

static bool refuses_queries(tocl_scene *scene) {
    const tbvh_ray ray = stack_ray();
    tbvh_hit hit;
    return tocl_intersect(scene, &ray, 1, &hit, NULL) == TOCL_ERROR_ARGUMENT;
}

typedef enum { BUILD, UPLOAD, REFIT, REMOVE, EDITS } edit_kind;

/* What a tree's number holds. A distance of 0 means no tree. */
typedef struct held_tree {
    size_t count, offset;
    double distance;
} held_tree;

static void edit(tocl_scene *scene, tbvh_layout layout, uint32_t tree, edit_kind kind, held_tree *held, rng *r) {
    if (kind != REFIT) held->count = (size_t)log_uniform(r, 1, 3000);
    held->distance = kind == REMOVE ? 0 : 1 + (double)random_below(r, 100);
    mesh m = stack_at(held->count, held->distance);
    if (kind == BUILD) device_build_mesh(scene, tree, mesh_view(&m));
    if (kind == UPLOAD) upload_tree(scene, tree, &m, layout, TBVH_QUALITY_FAST);
    if (kind == REFIT) refit_on_device(scene, tree, &m);
    if (kind == REMOVE) CHECK_TOCL(tocl_remove_tree(scene, tree));
    if (kind != REFIT) held->offset = tocl_tree_offset(scene, tree);
    mesh_free(&m);
}

/* The scene's buffer grows several times, and its room is reused. */
static void random_edits_leave_the_other_trees_alone(void) {
    geometry *g = row_of_instances();
    FOR_EACH_LAYOUT(layout) {
        held_tree held[MAX_OBJECTS];
        memset(held, 0, sizeof held);
        tocl_scene *scene = device_create(layout, true);
        const backend b = backend_of(scene, g);
        CHECK(refuses_queries(scene) && !tocl_scene_buffer(scene));
        device_build_top_level(scene, g, TREES);
        rng r = (rng)layout;
        for (int step = 0; step < 40; step++) {
            check_context("step %d", step);
            const uint32_t tree = (uint32_t)random_below(&r, MAX_OBJECTS);
            const bool exists = held[tree].distance > 0;
            edit(scene, layout, tree, (edit_kind)random_below(&r, exists ? EDITS : REFIT), &held[tree], &r);
            CHECK(refuses_queries(scene) == exists);
            device_build_top_level(scene, g, TREES);
            for (uint32_t i = 0; i < MAX_OBJECTS; i++) {
                CHECK(tocl_tree_offset(scene, i) == (held[i].distance > 0 ? held[i].offset : SIZE_MAX));
                if (held[i].distance > 0)
                    expect_hit(&b, ray_at_instance(i), EVERYTHING, held[i].distance, 0, i);
                else
                    expect_miss(&b, ray_at_instance(i), EVERYTHING);
            }
            tbvh_free(downloaded(scene, TOCL_WHOLE_SCENE));
        }
        tocl_free_scene(scene);
    }
    geometry_free(g);
}

static void a_new_tree_does_not_disturb_the_top_level(void) {
    geometry *g = row_of_instances();
    mesh small = stack_at(3, 7), large = mesh_soup(5000, 1);
    FOR_EACH_LAYOUT(layout) {
        tocl_scene *scene = device_create(layout, true);
        const backend b = backend_of(scene, g);
        device_build_mesh(scene, 1, mesh_view(&small));
        device_build_top_level(scene, g, TREES);
        const uint64_t before = tocl_memory_held(scene).scene;
        device_build_mesh(scene, 0, mesh_view(&large));
        CHECK(tocl_memory_held(scene).scene > before);
        expect_hit(&b, ray_at_instance(1), EVERYTHING, 7, 0, 1);
        expect_miss(&b, ray_at_instance(0), EVERYTHING);

        uint32_t header[8]; /* the last word is the number of primitives */
        cl_mem buffer = tocl_scene_buffer(scene);
        REQUIRE(clEnqueueReadBuffer(tocl_get_info(device_context())->queue, buffer, CL_TRUE, tocl_tree_offset(scene, 0),
                                    sizeof header, header, 0, NULL, NULL) == CL_SUCCESS);
        CHECK(header[0] == (uint32_t)layout && header[COUNT(header) - 1] == large.count);
        tocl_free_scene(scene);
    }
    mesh_free(&small);
    mesh_free(&large);
    geometry_free(g);
}

/* The CPU's copy has not changed, but the device's has, so an update may not skip it. */
static void an_update_undoes_what_the_device_changed(void) {
    geometry *first = geometry_sample(SAMPLE_INSTANCES, 100, 1), *second = geometry_sample(SAMPLE_INSTANCES, 100, 2);
    query_set before = query_set_of_sample(first, EVERYTHING, 100, 10);
    query_set after = query_set_of_sample(second, EVERYTHING, 100, 10);
    FOR_EACH_LAYOUT(layout) {
        tree_set set;
        REQUIRE(tree_set_build(&set, first, options_for((int)layout, TBVH_QUALITY_DEFAULT)) == TBVH_OK);
        tocl_scene *scene = device_upload(set.root);
        for (int round = 0; round < 2; round++) {
            uint32_t trees[MAX_OBJECTS] = {0, 1, 2};
            device_refit(scene, second, trees);
            check_scene(scene, &after);
            CHECK_TOCL(round ? tocl_enqueue_update(scene, set.root, NULL) : tocl_update(scene, set.root));
            if (round) tree_set_free(&set);
            check_scene(scene, &before);
        }
        tocl_free_scene(scene);
    }
    query_set_free(&before);
    query_set_free(&after);
    geometry_free(first);
    geometry_free(second);
}

/* Every other tree leaves an editable scene before it is uploaded, and then the rest, so that gaps alternate with
 * holes. Larger trees then leave gaps of their own. */
static void trees_stay_apart_among_many_gaps(void) {
    enum { KEPT = 7, LARGER = 8 };
    tbvh_options options = options_for(TBVH_LAYOUT_BVH2, TBVH_QUALITY_FAST);
    mesh small = stack_at(3, 1), large = stack_at(50, 1);
    tbvh_instance instances[2 * KEPT];
    for (size_t i = 0; i < COUNT(instances); i++) {
        const tbvh_instance instance = {
            built_on_cpu(&small, options.layout, options.quality), {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0}, 0};
        instances[i] = instance;
    }
    options.editable = true;
    tbvh_bvh *host = NULL;
    REQUIRE(tbvh_build_instances(instances, COUNT(instances), &options, &host) == TBVH_OK);
    for (size_t i = 0; i < COUNT(instances); i++) {
        tbvh_free(instances[i].bvh);
        if (i % 2) instances[i].bvh = NULL;
    }
    REQUIRE(tbvh_update_instances(host, instances, COUNT(instances)) == TBVH_OK);
    tocl_scene *scene = device_upload(host);
    for (uint32_t i = 0; i < KEPT; i++) CHECK_TOCL(tocl_remove_tree(scene, i));
    for (uint32_t i = 0; i < LARGER; i++) upload_tree(scene, i, &large, options.layout, options.quality);
    for (uint32_t i = 0; i < LARGER; i += 2) CHECK_TOCL(tocl_remove_tree(scene, i));
    for (uint32_t i = 0; i < LARGER; i += 2) upload_tree(scene, i, &small, options.layout, options.quality);
    for (uint32_t i = 0; i < LARGER; i++) check_tree(scene, i, i % 2 ? &large : &small);
    tocl_free_scene(scene);
    tbvh_free(host);
    mesh_free(&small);
    mesh_free(&large);
}

/* Fragments that were found again in the turned pose would be larger. */
static void a_growing_scene_keeps_its_fragments(void) {
    rng r = 1;
    mesh first = mesh_drawn_ball(6), large = mesh_ball(40, 0.1);
    mesh turned = mesh_under(mesh_drawn_ball(6), random_rotation(&r, xyz(1, 1, 1), xyz(0, 0, 0)));
    float costs[2];
    for (int grows = 0; grows < 2; grows++) {
        tocl_scene *scene = device_create(TBVH_LAYOUT_BVH2, true);
        upload_tree(scene, 0, &first, TBVH_LAYOUT_BVH2, TBVH_QUALITY_HIGH);
        refit_on_device(scene, 0, &turned);
        if (grows) upload_tree(scene, 1, &large, TBVH_LAYOUT_BVH2, TBVH_QUALITY_FAST);
        refit_on_device(scene, 0, &first);
        costs[grows] = device_stats(scene, 0).sah_cost;
        tocl_free_scene(scene);
    }
    CHECKF(costs[1] == costs[0], "%g and %g", costs[1], costs[0]);
    mesh_free(&first);
    mesh_free(&turned);
    mesh_free(&large);
}

static void a_removed_number_costs_a_top_level_nothing(void) {
    enum { HIGH_NUMBER = 30000 };
    geometry *g = row_of_instances();
    mesh m = stack_at(3, 1);
    tocl_scene *scene = device_create(TBVH_LAYOUT_BVH2, true);
    upload_tree(scene, HIGH_NUMBER, &m, TBVH_LAYOUT_BVH2, TBVH_QUALITY_FAST);
    CHECK_TOCL(tocl_remove_tree(scene, HIGH_NUMBER));
    tocl_free_scratch(device_context());
    device_build_top_level(scene, g, TREES);
    CHECK(tocl_memory_held(scene).scratch ==
          tocl_memory_needed(TBVH_LAYOUT_BVH2, TBVH_KIND_INSTANCES, g->instance_count).scratch);
    tocl_free_scene(scene);
    mesh_free(&m);
    geometry_free(g);
}

/* ---- Behind work that has not run ---- */

/* A call that waited would hang, so an alarm ends the program. It allows for compiling. */
enum { SECONDS_TO_HANG = 600, FRAME_TRIANGLES = 700 };

static bool is_complete(cl_event event) {
    cl_int status = CL_QUEUED;
    REQUIRE(clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL) == CL_SUCCESS);
    return status == CL_COMPLETE;
}

static void write_later(cl_command_queue queue, cl_mem buffer, const mesh *m, const cl_event *after, cl_event *done) {
    REQUIRE(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, 9 * sizeof(float) * m->count, m->floats, after ? 1 : 0,
                                 after, done) == CL_SUCCESS);
}

/* A frame that begins with a closed gate, in a scene and a context that have no memory yet. The vertices get their
 * values only once the gate opens: on another queue, with an event in the first wait list, and then on the context's
 * own queue, with no events at all. */
static void check_gated_frame(tocl_context *context) {
    const tocl_info *info = tocl_get_info(context);
    const tocl_scene_options options = {TBVH_LAYOUT_BVH2, true, 0};
    geometry *g = row_of_instances();
    mesh meshes[4];
    for (size_t i = 0; i < COUNT(meshes); i++) meshes[i] = stack_at(FRAME_TRIANGLES, (double)i + 1);
    tbvh_bvh *bvh = built_on_cpu(&meshes[3], options.layout, TBVH_QUALITY_FAST);
    tocl_geometry input = device_mesh(0, mesh_view(&meshes[0]));
    const tocl_instances instances = device_instances(g, TREES);
    const tbvh_ray rays[] = {ray_at_instance(0), ray_at_instance(1), ray_at_instance(2)};
    tbvh_hit hits[COUNT(rays)] = {{0, 0, 0, 0, 0}}, other_hit = hits[0];
    cl_mem ray_buffer = device_buffer(rays, sizeof rays), hit_buffer = device_buffer(hits, sizeof hits);
    cl_mem other_buffer = device_buffer(&other_hit, sizeof other_hit);
    tocl_scene *scene = NULL, *other = NULL;
    REQUIRE(tocl_create_scene(context, &options, &scene) == TOCL_OK);
    REQUIRE(tocl_create_scene(context, NULL, &other) == TOCL_OK);
    cl_command_queue side = clCreateCommandQueue(info->context, info->device.id, 0, NULL);
    cl_event gate = clCreateUserEvent(info->context, NULL), written = NULL, built = NULL, traced[2] = {NULL, NULL};
    const tocl_events first = {1, &written, &built}, last[] = {{0, NULL, &traced[0]}, {0, NULL, &traced[1]}};

    write_later(side, input.vertices.buffer, &meshes[1], &gate, &written);
    REQUIRE(clFlush(side) == CL_SUCCESS);
    REQUIRE(tocl_enqueue_build_trees(scene, &input, 1, &first) == TOCL_OK);
    input.tree = 1;
    REQUIRE(tocl_enqueue_build_trees(scene, &input, 1, NULL) == TOCL_OK);
    write_later(info->queue, input.vertices.buffer, &meshes[2], NULL, NULL);
    REQUIRE(tocl_enqueue_refit_trees(scene, &input, 1, NULL) == TOCL_OK);
    REQUIRE(tocl_enqueue_upload_tree(scene, 2, bvh, NULL) == TOCL_OK);
    REQUIRE(tocl_enqueue_update(other, bvh, NULL) == TOCL_OK);
    tbvh_free(bvh);
    REQUIRE(tocl_enqueue_build_instances(scene, &instances, NULL) == TOCL_OK);
    REQUIRE(tocl_enqueue_intersect(scene, ray_buffer, COUNT(rays), hit_buffer, NULL, &last[0]) == TOCL_OK);
    REQUIRE(tocl_enqueue_intersect(other, ray_buffer, 1, other_buffer, NULL, &last[1]) == TOCL_OK);
    tocl_free_scene(scene);
    tocl_free_scene(other);
    CHECK(clFlush(info->queue) == CL_SUCCESS && !is_complete(built) && !is_complete(traced[0]));

    REQUIRE(clSetUserEventStatus(gate, CL_COMPLETE) == CL_SUCCESS && clWaitForEvents(2, traced) == CL_SUCCESS);
    CHECK(is_complete(built));
    device_collect(hit_buffer, hits, sizeof hits);
    device_collect(other_buffer, &other_hit, sizeof other_hit);
    for (uint32_t i = 0; i < COUNT(hits); i++)
        CHECKF(hits[i].instance == i && is_near(hits[i].t, i + 2, 1e-6), "ray %u ends at %g", i, hits[i].t);
    CHECK(other_hit.prim == 0 && is_near(other_hit.t, 4, 1e-6));

    const cl_event events[] = {gate, written, built, traced[0], traced[1]};
    for (size_t i = 0; i < COUNT(events); i++) clReleaseEvent(events[i]);
    for (size_t i = 0; i < COUNT(meshes); i++) mesh_free(&meshes[i]);
    clReleaseCommandQueue(side);
    clReleaseMemObject(ray_buffer);
    clReleaseMemObject(instances.transforms.buffer);
    device_release(&input);
    geometry_free(g);
}

static void calls_return_while_their_events_are_incomplete(void) {
    const tocl_info *info = tocl_get_info(device_context());
    alarm(SECONDS_TO_HANG);
    tocl_free_scratch(device_context());
    check_context("in order");
    check_gated_frame(device_context());

    tocl_options options;
    memset(&options, 0, sizeof options);
    options.tuning_file = "";
    options.context = info->context; /* this alone is adopted where the device has no such queues */
    options.queue = clCreateCommandQueue(info->context, info->device.id, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL);
    tocl_context *adopter = NULL;
    REQUIRE(tocl_open(&options, &adopter) == TOCL_OK);
    if (options.queue) clReleaseCommandQueue(options.queue);
    check_context("out of order");
    check_gated_frame(adopter);
    tocl_close(adopter);
    alarm(0);
}

int main(void) {
    RUN(random_edits_leave_the_other_trees_alone);
    RUN(a_new_tree_does_not_disturb_the_top_level);
    RUN(an_update_undoes_what_the_device_changed);
    RUN(trees_stay_apart_among_many_gaps);
    RUN(a_growing_scene_keeps_its_fragments);
    RUN(a_removed_number_costs_a_top_level_nothing);
    RUN(calls_return_while_their_events_are_incomplete);
    return check_summary();
}
