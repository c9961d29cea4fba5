/* What the tests of tiny_ocl.h share: a small scene with rays and their answers, and short ways to make calls. */
#ifndef OCL_FIXTURE_H
#define OCL_FIXTURE_H

#include "tests/kit/check.h"
#include "tests/kit/meshes.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <math.h>
#include <string.h>

#define ZEROED(type, name)                                                                                             \
    type name;                                                                                                         \
    memset(&(name), 0, sizeof(name))

#define RAY_COUNT 1001

/* The rays start inside a closed ball, and two in three are long enough to reach it. */
static struct fixture_data {
    mesh ball;
    tbvh_mesh view;
    tbvh_bvh *tree;
    tbvh_ray rays[RAY_COUNT];
    tbvh_hit hits[RAY_COUNT];
    tocl_ray_set sets[2];
} fixture;

static inline tbvh_options options_for(tbvh_layout layout) {
    ZEROED(tbvh_options, options);
    options.layout = layout;
    return options;
}

static inline tbvh_bvh *build_tree(const mesh *m, tbvh_layout layout) {
    const tbvh_options options = options_for(layout);
    const tbvh_mesh view = mesh_view(m);
    tbvh_bvh *bvh = NULL;
    REQUIRE(tbvh_build(&view, &options, &bvh) == TBVH_OK);
    return bvh;
}

static inline void make_fixture(void) {
    rng seed = 7;
    fixture.ball = mesh_ball(2, 0.1);
    fixture.view = mesh_view(&fixture.ball);
    fixture.tree = build_tree(&fixture.ball, TBVH_LAYOUT_BVH2);
    for (size_t i = 0; i < RAY_COUNT; i++) {
        const vec origin = random_point(&seed, 1);
        fixture.rays[i] = ray_along(origin, random_direction(&seed));
        if (i % 3 == 1) fixture.rays[i].tmax = 0.5f;
        REQUIRE(tbvh_intersect(fixture.tree, &fixture.rays[i], &fixture.hits[i]) == (i % 3 != 1));
    }
    for (int query = 0; query < 2; query++) {
        const tocl_ray_set set = {(tocl_query_kind)query, fixture.rays, RAY_COUNT};
        fixture.sets[query] = set;
    }
}

static inline int finish_fixture(void) {
    tbvh_free(fixture.tree);
    mesh_free(&fixture.ball);
    return check_summary();
}

/* Closest hit and occlusion, on the fixture's tree alone. */
static inline tocl_workload fixture_workload(void) {
    ZEROED(tocl_workload, workload);
    workload.trees[0] = fixture.tree;
    workload.sets = fixture.sets;
    workload.set_count = 2;
    return workload;
}

static inline bool hits_are_right(const tbvh_hit *hits, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (hits[i].prim != fixture.hits[i].prim || !(fabsf(hits[i].t - fixture.hits[i].t) < 1e-4f)) return false;
    return true;
}

static inline bool occlusions_are_right(const uint8_t *occluded, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (occluded[i] != (fixture.hits[i].prim != TBVH_NONE)) return false;
    return true;
}

/* No test reads or writes the user's own tuning file. */
static inline tocl_options test_options(void) {
    ZEROED(tocl_options, options);
    options.tuning_file = "";
    return options;
}

static inline tocl_context *open_with(tocl_options options) {
    tocl_context *context = NULL;
    REQUIRE(tocl_open(&options, &context) == TOCL_OK);
    return context;
}

static inline tocl_scene *upload(tocl_context *context, const tbvh_bvh *bvh) {
    tocl_scene *scene = NULL;
    REQUIRE(tocl_upload(context, bvh, &scene) == TOCL_OK);
    return scene;
}

static inline tocl_source source_of(const char *text) {
    ZEROED(tocl_source, source);
    source.text = text;
    return source;
}

static inline tocl_program *build_program(tocl_context *context, tocl_source source) {
    tocl_program *program = NULL;
    CHECKF(tocl_build(context, &source, &program) == TOCL_OK, "%s", tocl_last_error(context));
    REQUIRE(program);
    return program;
}

static inline cl_mem new_buffer(tocl_context *context, const void *data, size_t size) {
    const tocl_info *info = tocl_get_info(context);
    cl_int code = CL_SUCCESS;
    cl_mem buffer = clCreateBuffer(info->context, CL_MEM_READ_WRITE, size, NULL, &code);
    REQUIRE(code == CL_SUCCESS);
    if (data) REQUIRE(clEnqueueWriteBuffer(info->queue, buffer, CL_TRUE, 0, size, data, 0, NULL, NULL) == CL_SUCCESS);
    return buffer;
}

/* Has the value -1 if there is no such setting. */
static inline tocl_setting setting_of(const tocl_context *context, tbvh_layout layout, tocl_query_kind query_kind,
                                      const char *name) {
    tocl_setting setting;
    for (size_t i = 0; tocl_get_setting(context, layout, query_kind, i, &setting); i++)
        if (strcmp(setting.name, name) == 0) return setting;
    const tocl_setting none = {name, -1, TOCL_ORIGIN_DEFAULT};
    return none;
}

/* Looks at the setting for closest hit in BVH2. */
static inline bool setting_is(const tocl_context *context, const char *name, int value, tocl_origin origin) {
    const tocl_setting setting = setting_of(context, TBVH_LAYOUT_BVH2, TOCL_QUERY_INTERSECT, name);
    return setting.value == value && setting.origin == origin;
}

#define CHECK_OK(context, call) CHECKF((call) == TOCL_OK, "%s: %s", #call, tocl_last_error(context))

/* Checks the status of a call, and that the context's message contains the text. */
#define CHECK_ERROR(context, call, status, text)                                                                       \
    CHECKF((call) == (status) && strstr(tocl_last_error(context), text), "%s: %s", #call, tocl_last_error(context))
#define CHECK_REFUSED(context, call, text) CHECK_ERROR(context, call, TOCL_ERROR_ARGUMENT, text)

/* Opens a context on the owner's OpenCL context, with an out-of-order queue. */
static inline tocl_context *adopt_out_of_order(tocl_context *owner, size_t chunk_size) {
    const tocl_info *info = tocl_get_info(owner);
    tocl_options options = test_options();
    cl_int code = CL_SUCCESS;
    options.chunk_size = chunk_size;
    options.context = info->context; /* this alone is adopted where the device has no such queues */
    options.queue = clCreateCommandQueue(info->context, info->device.id, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, &code);
    tocl_context *adopter = open_with(options);
    if (options.queue) clReleaseCommandQueue(options.queue);
    return adopter;
}

#endif
