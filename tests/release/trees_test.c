/* trees_test VERSION TRAVERSE_CL passes trees between a release and today's library, and checks the answers against the
 * oracle. It never compares the two builders' bytes, which are free to differ. */
#include "old_library.h"
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/device.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/opencl.h"
#include "tests/kit/oracle.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PRIMS = 300, RAYS = 300, POINTS = 60, GROUP_SIZE = 32 };

/* The kit's four samples, a mesh that the HIGH quality splits, and one so far from 0 that its boxes have the least
 * padding. */
enum { SPLIT_MESH = SAMPLE_MIXED + 1, FAR_MESH, SAMPLES };

static const visibility MASKED = {0x101, TBVH_CULL_BACK, NULL};

static const char *version, *kernels_path;

/* Any two seeds give the same number of primitives. */
static geometry *sample(int which, rng seed) {
    if (which == FAR_MESH) return geometry_of(mesh_under(mesh_ball(5, 0.1 * (double)seed), moved(1e5, 0, -1e4)));
    if (which != SPLIT_MESH) return geometry_sample(which, PRIMS, seed);
    return geometry_of(mesh_under(mesh_to_split(), moved((double)seed, 0, 0)));
}

/* ---- Saved trees ---- */

static bytes saved_by_the_release(const geometry *g, tbvh_options options) {
    tbvh_box boxes[MAX_SPHERES];
    for (unsigned i = 0; i < g->sphere_count; i++) boxes[i] = box_of_sphere(&g->spheres[i]);
    old_object objects[MAX_OBJECTS];
    for (unsigned i = 0; i < g->object_count; i++) {
        const object *o = &g->objects[i];
        const bool is_shapes = o->sphere_count > 0;
        const float *floats = is_shapes ? boxes[o->first_sphere].lo : o->triangles.floats;
        const old_object converted = {floats, object_prims(o), is_shapes, o->first_sphere};
        objects[i] = converted;
    }
    old_instance *instances = NEW(old_instance, g->instance_count);
    for (size_t i = 0; i < g->instance_count; i++) {
        const old_instance converted = {g->instances[i].object, g->instances[i].transform.m, g->instances[i].mask};
        instances[i] = converted;
    }
    const old_scene scene = {objects, instances, g->object_count, g->instanced ? g->instance_count : 0};
    bytes file;
    file.data = old_build_and_save(&scene, (int)options.layout, (int)options.quality, &file.size);
    free(instances);
    return file;
}

/* A wrong commit in the list of releases would otherwise go unnoticed. */
static void the_release_has_its_version(void) {
    char found[32];
    old_version(found, sizeof found);
    CHECKF(strcmp(found, version) == 0, "the header of release %s says %s", version, found);
}

static void trees_that_the_release_saved_load_and_refit(void) {
    for (int i = 0; i < SAMPLES; i++) {
        check_context("sample %d", i);
        geometry *built = sample(i, 1), *deformed = sample(i, 2);
        query_set before = query_set_of_sample(built, EVERYTHING, RAYS, POINTS);
        query_set before_masked = query_set_of_sample(built, MASKED, RAYS, POINTS);
        query_set after = query_set_of_sample(deformed, EVERYTHING, RAYS, POINTS);
        for (backend b = backends(built, EVERYWHERE); backend_next(&b);) {
            const bytes file = saved_by_the_release(built, b.options);
            b.skip_packets = true;
            backend_load(&b, file);
            const tbvh_stats stats = stats_of(b.trees.root);
            CHECK(stats.layout == b.options.layout && stats.quality == b.options.quality);
            if (i == SPLIT_MESH && stats.quality == TBVH_QUALITY_HIGH) CHECK(stats.references > stats.prims);
            check_answers(&b, &before);
            check_answers(&b, &before_masked);
            check_all_hits(&b, &before);
            backend_refit(&b, deformed);
            check_answers(&b, &after);
            free(file.data);
        }
        query_set_free(&before);
        query_set_free(&before_masked);
        query_set_free(&after);
        geometry_free(built);
        geometry_free(deformed);
    }
}

/* These trees use nothing that the release lacks, so they must be saved in a version of the file that it knows. */
static void the_release_loads_todays_trees(void) {
    for (int i = 0; i < SAMPLES; i++) {
        check_context("sample %d", i);
        geometry *g = sample(i, 1);
        for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
            const bytes file = saved(b.trees.root);
            CHECK(old_loads(file.data, file.size));
            free(file.data);
        }
        geometry_free(g);
    }
}

/* ---- Hidden instances, which the release knows nothing of ---- */

/* Hides the odd instances, by turns without a tree, scaled to zero and not finite. */
static void build_with_hidden(tree_set *trees, const geometry *g, int layout) {
    tbvh_options options = options_for(layout, TBVH_QUALITY_DEFAULT);
    options.editable = true;
    REQUIRE(tree_set_build(trees, g, options) == TBVH_OK);
    tbvh_instance *instances = NEW(tbvh_instance, g->instance_count);
    for (size_t i = 0; i < g->instance_count; i++) {
        REQUIRE(tbvh_get_instance(trees->root, i, &instances[i]));
        if (i % 6 == 1) instances[i].bvh = NULL;
        if (i % 6 == 3) memset(instances[i].transform, 0, sizeof instances[i].transform);
        if (i % 6 == 5) instances[i].transform[0] = NAN;
    }
    REQUIRE(tbvh_update_instances(trees->root, instances, g->instance_count) == TBVH_OK);
    free(instances);
}

static void the_release_loads_hidden_instances_and_never_finds_them(void) {
    geometry *g = sample(SAMPLE_INSTANCES, 1);
    query_set q = query_set_of_even_instances(g, RAYS, POINTS);
    tbvh_hit hits[RAYS];
    tbvh_point points[POINTS];
    for (int layout = 0; layout < LAYOUTS; layout++) {
        check_context("layout %d", layout);
        tree_set trees;
        build_with_hidden(&trees, g, layout);
        const bytes file = saved(trees.root);
        old_answer(file.data, file.size, q.list.rays, hits, RAYS, q.spheres, points, POINTS);
        for (size_t i = 0; i < RAYS; i++) ray_oracle_check_closest(&q.oracle, i, &hits[i]);
        for (size_t i = 0; i < POINTS; i++) oracle_check_point(g, &q.spheres[i], q.visible, q.distances[i], &points[i]);
        free(file.data);
        tree_set_free(&trees);
    }
    query_set_free(&q);
    geometry_free(g);
}

/* ---- The release's kernels, run with plain OpenCL calls as a program without tiny_ocl.h would ---- */

/* The program traces single trees as well as instances, and has the tests' shapes. */
static cl_program build_old_kernels(tbvh_layout layout) {
    const char *const paths[] = {kernels_path, "tests/kit/callbacks.h", "tests/kit/callbacks.cl"};
    bytes text = {NULL, 0};
    for (size_t i = 0; i < COUNT(paths); i++) {
        const bytes part = read_file(paths[i]);
        bytes_append(&text, part);
        free(part.data);
    }
    const tocl_info *info = tocl_get_info(device_context());
    const char *source = (const char *)text.data;
    cl_program program = clCreateProgramWithSource(info->context, 1, &source, NULL, NULL);
    REQUIRE(program);
    free(text.data);

    char options[256], log[4096] = "";
    snprintf(options, sizeof options,
             "-DTBVH_LAYOUT=%d -DTBVH_GROUP_SIZE=%d -DTBVH_INSTANCES=1 -DTBVH_FILTER=1 -DTBVH_SHAPES=1 "
             "-DTBVH_SHAPE_POINTS=1",
             (int)layout, GROUP_SIZE);
    const cl_int status = clBuildProgram(program, 1, &info->device.id, options, NULL, NULL);
    clGetProgramBuildInfo(program, info->device.id, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL);
    REQUIRE(CHECKF(status == CL_SUCCESS, "%s does not build:\n%s", kernels_path, log));
    return program;
}

static cl_mem upload_segments(const tbvh_bvh *bvh) {
    const bytes image = device_image(bvh);
    cl_mem buffer = device_buffer(image.data, image.size);
    free(image.data);
    return buffer;
}

/* What the three batch kernels are launched with, apart from their inputs and results. */
typedef struct launch {
    cl_program program;
    cl_mem tree, spheres;
    visibility visible;
} launch;

static void run_batch(const launch *l, const char *name, const void *inputs, size_t input_size, void *results,
                      size_t result_size, size_t count) {
    cl_kernel kernel = clCreateKernel(l->program, name, NULL);
    REQUIRE(kernel);
    cl_mem in = device_buffer(inputs, count * input_size), out = device_buffer(results, count * result_size);
    cl_mem none = NULL;
    const cl_uint limit = (cl_uint)count, first_index = 0, mask = l->visible.mask, cull = (cl_uint)l->visible.cull;
    const tocl_arg args[] = {TOCL_ARG(l->tree),     TOCL_ARG(in),         TOCL_ARG(out),  TOCL_ARG(limit),
                             TOCL_ARG(first_index), TOCL_ARG(mask),       TOCL_ARG(cull), TOCL_ARG(none),
                             TOCL_ARG(none),        TOCL_ARG(l->spheres), TOCL_ARG(none)};
    for (cl_uint i = 0; i < COUNT(args); i++)
        REQUIRE(clSetKernelArg(kernel, i, args[i].size, args[i].value) == CL_SUCCESS);
    const size_t group = GROUP_SIZE, items = (count + group - 1) / group * group;
    cl_command_queue queue = tocl_get_info(device_context())->queue;
    REQUIRE(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, &group, 0, NULL, NULL) == CL_SUCCESS);
    device_collect(out, results, count * result_size);
    clReleaseMemObject(in);
    clReleaseKernel(kernel);
}

static void check_old_kernels(cl_program program, const tbvh_bvh *bvh, const query_set *q) {
    const geometry *g = q->geom;
    const launch l = {program, upload_segments(bvh), device_buffer(g->spheres, sizeof g->spheres), q->visible};
    tbvh_hit *hits = NEW(tbvh_hit, RAYS);
    uint8_t *occluded = NEW(uint8_t, RAYS);
    tbvh_point *points = NEW(tbvh_point, POINTS);
    run_batch(&l, "tbvh_intersect_batch", q->list.rays, sizeof(tbvh_ray), hits, sizeof *hits, RAYS);
    run_batch(&l, "tbvh_occluded_batch", q->list.rays, sizeof(tbvh_ray), occluded, sizeof *occluded, RAYS);
    run_batch(&l, "tbvh_closest_point_batch", q->spheres, sizeof(tbvh_sphere), points, sizeof *points, POINTS);
    for (size_t i = 0; i < RAYS; i++) {
        ray_oracle_check_closest(&q->oracle, i, &hits[i]);
        CHECKF(occluded[i] == (hits[i].prim != TBVH_NONE), "ray %zu: occluded is %d", i, occluded[i]);
    }
    for (size_t i = 0; i < POINTS; i++) oracle_check_point(g, &q->spheres[i], q->visible, q->distances[i], &points[i]);
    free(hits);
    free(occluded);
    free(points);
    clReleaseMemObject(l.tree);
    clReleaseMemObject(l.spheres);
}

static void the_release_traces_todays_trees(void) {
    cl_program programs[TBVH_LAYOUT_CWBVH + 1];
    for (int layout = TBVH_LAYOUT_BVH2; layout <= TBVH_LAYOUT_CWBVH; layout++)
        programs[layout] = build_old_kernels((tbvh_layout)layout);
    for (int i = 0; i < SAMPLES; i++) {
        geometry *built = sample(i, 1), *deformed = sample(i, 2);
        query_set before = query_set_of_sample(built, EVERYTHING, RAYS, POINTS);
        query_set after = query_set_of_sample(deformed, MASKED, RAYS, POINTS);
        for (int layout = TBVH_LAYOUT_BVH2; layout <= TBVH_LAYOUT_CWBVH; layout++) {
            for (int quality = TBVH_QUALITY_DEFAULT; quality <= TBVH_QUALITY_HIGH; quality++) {
                check_context("sample %d, layout %d, %s", i, layout, QUALITY_NAMES[quality]);
                tree_set trees;
                REQUIRE(tree_set_build(&trees, built, options_for(layout, quality)) == TBVH_OK);
                check_old_kernels(programs[layout], trees.root, &before);
                REQUIRE(tree_set_refit(&trees, deformed) == TBVH_OK);
                check_old_kernels(programs[layout], trees.root, &after);
                tree_set_free(&trees);
            }
        }
        query_set_free(&before);
        query_set_free(&after);
        geometry_free(built);
        geometry_free(deformed);
    }
    geometry *g = sample(SAMPLE_MIXED, 1);
    query_set q = query_set_of_even_instances(g, RAYS, POINTS);
    for (int layout = TBVH_LAYOUT_BVH2; layout <= TBVH_LAYOUT_CWBVH; layout++) {
        check_context("hidden instances, layout %d", layout);
        tree_set trees;
        build_with_hidden(&trees, g, layout);
        check_old_kernels(programs[layout], trees.root, &q);
        tree_set_free(&trees);
        clReleaseProgram(programs[layout]);
    }
    query_set_free(&q);
    geometry_free(g);
}

int main(int argc, char **argv) {
    REQUIRE(argc == 3);
    version = argv[1];
    kernels_path = argv[2];
    RUN(the_release_has_its_version);
    RUN(trees_that_the_release_saved_load_and_refit);
    RUN(the_release_loads_todays_trees);
    RUN(the_release_loads_hidden_instances_and_never_finds_them);
    RUN(the_release_traces_todays_trees);
    return check_summary();
}
