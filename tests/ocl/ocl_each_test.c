/* Times, masks and skips for each ray, surfaces and counts, on the mock driver. That traces on the CPU, so if every
 * element reaches its kernel the results agree to the bit. */
#define _POSIX_C_SOURCE 200809L
#include "faults.h"
#include "fixture.h"
#include "forest.h"
#include "mock.h"
#include "mock_devices.h"
#include "mock_objects.h"
#include "tests/kit/check.h"
#include "tests/kit/files.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MANY = 150 };

static forest *wood;
static tocl_query with_arrays;

static tocl_context *context;
static tocl_scene *scene;

static void open_on(const tbvh_bvh *bvh, size_t chunk_size) {
    tocl_options options = test_options();
    options.chunk_size = chunk_size;
    mock.tree = bvh;
    context = open_with(options);
    scene = upload(context, bvh);
}

static void close_all(void) {
    tocl_free_scene(scene);
    close_mock(context);
}

static void check_answers(size_t count, const tocl_query *query) {
    answers *expected = answers_of_cpu(mock.tree, count, query),
            *found = answers_of_device(context, scene, count, query);
    CHECKF(same_bytes(found, expected, sizeof *found), "%zu inputs", count);
    free(expected);
    free(found);
}

static void each_field_changes_the_answers_alone(void) {
    open_on(wood->whole, 100);
    ZEROED(tocl_query, nothing);
    answers *plain = answers_of_cpu(wood->whole, MANY, &nothing);
    for (int field = 0; field < 5; field++) {
        check_context("field %d", field);
        tocl_query query = nothing;
        if (field == 0) query.time = 0.5f;
        if (field == 1) query.times = beside.times;
        if (field == 2) query.masks = beside.masks;
        if (field == 3) query.skips = beside.skips;
        if (field == 4) query.mask = OUTER_MASK;
        answers *changed = answers_of_cpu(wood->whole, MANY, &query);
        CHECK(!same_bytes(changed->hits, plain->hits, sizeof plain->hits));
        check_answers(MANY, &query);
        free(changed);
    }
    free(plain);
    close_all();
}

/* A chunk holds 22 rays, or 4 surfaces. */
static void the_arrays_cross_with_their_inputs(void) {
    static const size_t counts[] = {0, 1, 3, 4, 5, 21, 22, 23, 88, 89, MANY};
    open_on(wood->whole, 22);
    mock.transfers_from_pageable = 0;
    for (size_t i = 0; i < COUNT(counts); i++) check_answers(counts[i], &with_arrays);
    CHECK(mock.transfers_from_pageable == 0);
    mock.buffers_made = mock.compiles = 0;
    check_answers(MANY, &with_arrays);
    CHECK(mock.buffers_made == 0 && mock.compiles == 0);
    close_all();
}

static void surfaces_are_split_at_the_allocation_limit(void) {
    mock.devices[0].max_allocation = tbvh_device_size(wood->whole);
    REQUIRE(mock.devices[0].max_allocation < MANY * sizeof(tbvh_surface));
    open_on(wood->whole, 0);
    check_answers(MANY, &with_arrays);
    close_all();
}

/* A batch of one chunk has all its uploads on that queue, where the kernel follows only those that it waits for. */
static void an_out_of_order_queue_waits_for_every_array(void) {
    tocl_context *owner = open_with(test_options());
    const tocl_info *info = tocl_get_info(owner);
    tocl_options options = test_options();
    cl_int code = CL_SUCCESS;
    options.chunk_size = 55;
    options.queue = clCreateCommandQueue(info->context, info->device.id, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, &code);
    context = open_with(options);
    scene = upload(context, mock.tree = wood->whole);
    check_answers(10, &with_arrays);
    check_answers(MANY, &with_arrays);
    clReleaseCommandQueue(options.queue);
    tocl_close(owner);
    close_all();
}

static void only_arrays_that_matter_are_copied(void) {
    static answers found;
    tbvh_bvh *const trees[] = {wood->shells, wood->balloon};
    for (size_t moves = 0; moves < COUNT(trees); moves++) {
        open_on(trees[moves], 0);
        const size_t time_size = moves * sizeof(float);
        mock.bytes_written = 0;
        CHECK_OK(context, tocl_intersect(scene, fixture.rays, 1, found.hits, &with_arrays));
        CHECK(mock.bytes_written == sizeof(tbvh_ray) + time_size + sizeof(uint32_t) + sizeof(tbvh_hit));
        mock.bytes_written = 0;
        CHECK_OK(context, tocl_get_surface(scene, found.hits, 1, found.surfaces, &with_arrays));
        CHECK(mock.bytes_written == sizeof(tbvh_hit) + time_size);
        close_all();
    }
}

static void pinned_arrays_are_not_staged(void) {
    static tbvh_hit hits[RAY_COUNT];
    open_on(wood->whole, 0);
    void *times = NULL;
    REQUIRE(tocl_allocate_pinned(context, sizeof beside.times, &times) == TOCL_OK);
    CHECK_OK(context, tocl_intersect(scene, fixture.rays, RAY_COUNT, hits, NULL));
    ZEROED(tocl_query, query);
    query.times = (const float *)memcpy(times, beside.times, sizeof beside.times);
    mock.buffers_made = 0;
    CHECK_OK(context, tocl_intersect(scene, fixture.rays, RAY_COUNT, hits, &query));
    CHECK(mock.buffers_made == 1);
    check_answers(MANY, &query);
    close_all();
}

/* Also checks that the query then needs no other. */
static bool prepares_each_kernel(const tocl_query *query) {
    cl_kernel kernel = NULL;
    tbvh_hit hit;
    REQUIRE(tocl_prepare(scene, TOCL_QUERY_INTERSECT, query, &kernel) == TOCL_OK);
    const size_t compiles = mock.compiles;
    CHECK_OK(context, tocl_intersect(scene, fixture.rays, 1, &hit, query));
    CHECK(mock.compiles == compiles && mock.last_launched == mock_live(kernel)->parent->bytes);
    const bool is_each = mock_is_each(mock_live(kernel));
    CHECK(strcmp(mock_live(kernel)->bytes, is_each ? "tbvh_intersect_each" : "tbvh_intersect_batch") == 0);
    return is_each;
}

static void a_query_gets_an_each_kernel_only_if_it_needs_one(void) {
    for (int moves = 0; moves < 2; moves++) {
        check_context("moves %d", moves);
        open_on(moves ? wood->balloon : fixture.tree, 0);
        ZEROED(tocl_query, query);
        CHECK(!prepares_each_kernel(NULL));
        const float times_of_0[] = {0, -1, NAN};
        for (size_t i = 0; i < COUNT(times_of_0); i++) {
            query.time = times_of_0[i];
            CHECK(!prepares_each_kernel(&query));
        }
        query.time = 0.5f;
        CHECK(prepares_each_kernel(&query) == moves);
        query.program = build_program(context, source_of(""));
        CHECK(prepares_each_kernel(&query));
        tocl_free_program(query.program);

        for (int array = 0; array < 3; array++) {
            memset(&query, 0, sizeof query);
            query.times = array == 0 ? beside.times : NULL;
            query.masks = array == 1 ? beside.masks : NULL;
            query.skips = array == 2 ? beside.skips : NULL;
            CHECK(prepares_each_kernel(&query) == (moves || array > 0));
        }
        close_all();
    }
}

static void queries_on_buffers_only_launch(void) {
    open_on(wood->whole, 0);
    answers *expected = answers_of_cpu(wood->whole, RAY_COUNT, &with_arrays);
    const tocl_query query = query_with_buffers(context);
    cl_mem rays = new_buffer(context, fixture.rays, sizeof fixture.rays);
    cl_mem hits = new_buffer(context, NULL, sizeof expected->hits);
    cl_mem surfaces = new_buffer(context, NULL, sizeof expected->surfaces);
    CHECK_OK(context, tocl_prepare(scene, TOCL_QUERY_INTERSECT, &query, NULL));
    mock.waits = mock.compiles = mock.buffers_made = mock.bytes_written = 0;
    cl_event traced = NULL, described = NULL, after_nothing = NULL;
    const tocl_events first = {0, NULL, &traced}, second = {1, &traced, &described};
    const tocl_events third = {1, &described, &after_nothing};
    CHECK_OK(context, tocl_enqueue_intersect(scene, rays, RAY_COUNT, hits, &query, &first));
    CHECK_OK(context, tocl_enqueue_get_surface(scene, query.skip_buffer, RAY_COUNT, surfaces, &query, &second));
    CHECK_OK(context, tocl_enqueue_get_surface(scene, NULL, 0, NULL, NULL, &third));
    CHECK(mock.waits + mock.compiles + mock.buffers_made + mock.bytes_written + mock.launches == 0);
    CHECK(clWaitForEvents(1, &after_nothing) == CL_SUCCESS);
    CHECK(same_bytes(mock_live(hits)->bytes, expected->hits, sizeof expected->hits));
    CHECK(same_bytes(mock_live(surfaces)->bytes, expected->surfaces, sizeof expected->surfaces));
    clReleaseEvent(traced);
    clReleaseEvent(described);
    clReleaseEvent(after_nothing);
    clReleaseMemObject(rays);
    clReleaseMemObject(hits);
    clReleaseMemObject(surfaces);
    release_buffers(&query);
    free(expected);
    close_all();
}

static void bad_arrays_are_refused(void) {
    open_on(wood->whole, 0);
    answers *found = new_answers(), *untouched = new_answers();
    cl_mem buffer = new_buffer(context, NULL, sizeof *found);
    for (int i = 0; i < 3; i++) {
        ZEROED(tocl_query, query);
        *(i == 0 ? &query.time_buffer : i == 1 ? &query.mask_buffer : &query.skip_buffer) = buffer;
        CHECK_REFUSED(context, tocl_occluded(scene, fixture.rays, 1, found->occluded, &query), "on host arrays");
        CHECK_REFUSED(context, tocl_get_surface(scene, beside.skips, 0, found->surfaces, &query), "on host arrays");
    }
    ZEROED(tocl_query, query);
    query.skips = found->hits;
    CHECK_REFUSED(context, tocl_intersect(scene, fixture.rays, 1, found->hits, &query), "skips and the results");
    CHECK_REFUSED(context, tocl_get_surface(scene, NULL, 1, found->surfaces, NULL), "NULL");
    CHECK_REFUSED(context, tocl_get_surface(scene, beside.skips, 1, NULL, NULL), "NULL");
    CHECK_REFUSED(context, tocl_get_surface(scene, beside.skips, SIZE_MAX / 100, found->surfaces, NULL), "no array");
    CHECK(tocl_get_surface(NULL, beside.skips, 1, found->surfaces, NULL) == TOCL_ERROR_ARGUMENT);
    CHECK(same_bytes(found, untouched, sizeof *found) && mock.compiles == 0);
    clReleaseMemObject(buffer);
    free(found);
    free(untouched);
    close_all();
}

static void bad_buffers_are_refused(void) {
    enum { INPUTS = 10 };
    static const struct {
        size_t size;
        const char *too_short, *same;
    } arrays[] = {{sizeof(float), "times has room for 9", "times and the results"},
                  {sizeof(uint32_t), "masks has room for 9", "masks and the results"},
                  {sizeof(tbvh_hit), "skips has room for 9", "skips and the results"}};
    open_on(wood->whole, 0);
    cl_mem in = new_buffer(context, NULL, INPUTS * sizeof(tbvh_ray));
    cl_mem out = new_buffer(context, NULL, INPUTS * sizeof(tbvh_surface) - 1);
    cl_event done = NULL;
    const tocl_events events = {0, NULL, &done};
    for (size_t i = 0; i < COUNT(arrays); i++) {
        ZEROED(tocl_query, query);
        cl_mem *field = i == 0 ? &query.time_buffer : i == 1 ? &query.mask_buffer : &query.skip_buffer;
        *field = new_buffer(context, NULL, INPUTS * arrays[i].size - 1);
        CHECK_REFUSED(context, tocl_enqueue_intersect(scene, in, INPUTS, out, &query, &events), arrays[i].too_short);
        clReleaseMemObject(*field);
        *field = out;
        CHECK_REFUSED(context, tocl_enqueue_closest_point(scene, in, INPUTS, out, &query, &events), arrays[i].same);
        *field = NULL;
        query.times = i == 0 ? beside.times : NULL;
        query.masks = i == 1 ? beside.masks : NULL;
        query.skips = i == 2 ? beside.skips : NULL;
        CHECK_REFUSED(context, tocl_enqueue_occluded(scene, in, INPUTS, out, &query, &events), "on buffers");
    }
    CHECK_REFUSED(context, tocl_enqueue_get_surface(scene, in, INPUTS, out, NULL, &events), "results has room for 9");
    CHECK_REFUSED(context, tocl_enqueue_get_surface(scene, in, 17, out, NULL, &events), "inputs has room for 16");
    CHECK_REFUSED(context, tocl_enqueue_get_surface(scene, NULL, 1, out, NULL, &events), "NULL");
    CHECK_REFUSED(context, tocl_enqueue_get_surface(scene, in, 1, NULL, NULL, &events), "NULL");
    CHECK_REFUSED(context, tocl_enqueue_get_surface(scene, out, 1, out, NULL, &events), "same buffer");
    CHECK(tocl_enqueue_get_surface(NULL, in, 1, out, NULL, &events) == TOCL_ERROR_ARGUMENT);
    CHECK(!done && mock.compiles == 0);
    clReleaseMemObject(in);
    clReleaseMemObject(out);
    close_all();
}

enum { RAYS_IN_THREE_CHUNKS = 5, SURFACES_IN_TWO = 2 };

static void trace_arrays(void) {
    tbvh_hit hits[RAYS_IN_THREE_CHUNKS];
    tbvh_surface surfaces[SURFACES_IN_TWO];
    mock.tree = wood->whole;
    context = open_retrying(test_options());
    RETRY(context, tocl_upload(context, wood->whole, &scene));
    RETRY(context, tocl_intersect(scene, fixture.rays, COUNT(hits), hits, &with_arrays));
    RETRY(context, tocl_get_surface(scene, beside.skips, COUNT(surfaces), surfaces, &with_arrays));
    answers *expected = answers_of_cpu(wood->whole, COUNT(hits), &with_arrays);
    CHECK(same_bytes(hits, expected->hits, sizeof hits) && same_bytes(surfaces, expected->surfaces, sizeof surfaces));
    free(expected);
    tocl_free_scene(scene);
    tocl_close(context);
}

static void trace_buffers(void) {
    enum { INPUTS = 3 };
    tocl_query query;
    cl_mem rays = NULL, hits = NULL, surfaces = NULL;
    mock.tree = wood->whole;
    context = open_retrying(test_options());
    WITHOUT_FAULTS(query = query_with_buffers(context));
    WITHOUT_FAULTS(rays = new_buffer(context, fixture.rays, INPUTS * sizeof(tbvh_ray)));
    WITHOUT_FAULTS(hits = new_buffer(context, NULL, INPUTS * sizeof(tbvh_hit)));
    WITHOUT_FAULTS(surfaces = new_buffer(context, NULL, INPUTS * sizeof(tbvh_surface)));
    RETRY(context, tocl_upload(context, wood->whole, &scene));
    RETRY(context, tocl_enqueue_get_surface(scene, query.skip_buffer, INPUTS, surfaces, &query, NULL));
    RETRY(context, tocl_enqueue_intersect(scene, rays, INPUTS, hits, &query, NULL));
    WITHOUT_FAULTS(clFinish(tocl_get_info(context)->queue));
    answers *expected = answers_of_cpu(wood->whole, INPUTS, &with_arrays);
    CHECK(same_bytes(mock_live(hits)->bytes, expected->hits, mock_live(hits)->size));
    CHECK(same_bytes(mock_live(surfaces)->bytes, expected->surfaces, mock_live(surfaces)->size));
    free(expected);
    clReleaseMemObject(rays);
    clReleaseMemObject(hits);
    clReleaseMemObject(surfaces);
    release_buffers(&query);
    tocl_free_scene(scene);
    tocl_close(context);
}

static void count_on_arrays_and_buffers(void) {
    enum { INPUTS = RAYS_IN_THREE_CHUNKS };
    uint32_t counts[INPUTS];
    tocl_query query;
    cl_mem rays = NULL, results = NULL;
    mock.tree = wood->shells;
    context = open_retrying(test_options());
    WITHOUT_FAULTS(query = query_with_buffers(context));
    WITHOUT_FAULTS(rays = new_buffer(context, fixture.rays, INPUTS * sizeof(tbvh_ray)));
    WITHOUT_FAULTS(results = new_buffer(context, NULL, sizeof counts));
    RETRY(context, tocl_upload(context, wood->shells, &scene));
    RETRY(context, tocl_count_hits(scene, fixture.rays, INPUTS, counts, &with_arrays));
    RETRY(context, tocl_enqueue_count_hits(scene, rays, INPUTS, results, &query, NULL));
    WITHOUT_FAULTS(clFinish(tocl_get_info(context)->queue));
    /* Each mask shows one shell, and the skips are of another scene. */
    for (size_t i = 0; i < INPUTS; i++) CHECK(counts[i] == (fixture.hits[i].prim != TBVH_NONE));
    CHECK(same_bytes(mock_live(results)->bytes, counts, sizeof counts));
    clReleaseMemObject(rays);
    clReleaseMemObject(results);
    release_buffers(&query);
    tocl_free_scene(scene);
    tocl_close(context);
}

static void only_a_count_compiles_its_kernel(void) {
    tbvh_hit hit;
    uint32_t count;
    open_on(wood->shells, 0);
    CHECK_OK(context, tocl_intersect(scene, fixture.rays, 1, &hit, &with_arrays));
    CHECK(mock.compiles == 1 && !strstr(mock.last_launched, "#define TBVH_COUNT_HITS_KERNEL"));
    CHECK_OK(context, tocl_count_hits(scene, fixture.rays, 1, &count, NULL));
    CHECK(count == 2 && mock_define(mock.last_launched, "TBVH_COUNT_HITS_KERNEL") == 1);
    CHECK_OK(context, tocl_count_hits(scene, fixture.rays, 1, &count, &with_arrays));
    CHECK(count == 1 && mock.compiles == 2);
    close_all();
}

static bool never_hit(void *user, uint32_t tag, uint32_t prim, const tbvh_ray *ray, tbvh_hit *hit) {
    (void)user, (void)tag, (void)prim, (void)ray, (void)hit;
    return false;
}

static void bad_counts_are_refused(void) {
    uint32_t counts[2];
    open_on(wood->whole, 0);
    cl_mem rays = new_buffer(context, fixture.rays, sizeof fixture.rays);
    cl_mem results = new_buffer(context, NULL, sizeof counts - 1);
    CHECK_REFUSED(context, tocl_count_hits(scene, fixture.rays, 1, counts, NULL), "curves");
    CHECK_REFUSED(context, tocl_enqueue_count_hits(scene, rays, 1, results, NULL, NULL), "curves");
    const tbvh_box box = box_around(xyz(0, 0, 0), xyz(1, 1, 1));
    ZEROED(tbvh_shapes, shapes);
    shapes.boxes = &box;
    shapes.count = 1;
    tbvh_options options = options_for(TBVH_LAYOUT_BVH2);
    options.shapes.intersect = never_hit;
    tbvh_bvh *custom = NULL;
    REQUIRE(tbvh_build_shapes(&shapes, &options, &custom) == TBVH_OK);
    CHECK_OK(context, tocl_update(scene, custom));
    CHECK_REFUSED(context, tocl_count_hits(scene, fixture.rays, 1, counts, NULL), "custom shapes");
    CHECK_OK(context, tocl_update(scene, wood->shells));
    CHECK_REFUSED(context, tocl_count_hits(scene, fixture.rays, 1, NULL, NULL), "NULL");
    CHECK_REFUSED(context, tocl_enqueue_count_hits(scene, rays, 2, results, NULL, NULL), "results has room for 1");
    CHECK(tocl_count_hits(NULL, fixture.rays, 1, counts, NULL) == TOCL_ERROR_ARGUMENT);
    CHECK(tocl_count_hits(scene, NULL, 0, NULL, NULL) == TOCL_OK && mock.compiles == 0);
    tbvh_free(custom);
    clReleaseMemObject(rays);
    clReleaseMemObject(results);
    close_all();
}

static void counts_survive_faults(void) { fail_each_in_turn(count_on_arrays_and_buffers); }
static void queries_on_arrays_survive_faults(void) { fail_each_in_turn(trace_arrays); }
static void queries_on_buffers_survive_faults(void) { fail_each_in_turn(trace_buffers); }

int main(void) {
    start_mock();
    wood = new_forest(TBVH_LAYOUT_BVH2, false);
    with_arrays = query_with_arrays(wood->whole);
    RUN(each_field_changes_the_answers_alone);
    RUN(the_arrays_cross_with_their_inputs);
    RUN(surfaces_are_split_at_the_allocation_limit);
    RUN(an_out_of_order_queue_waits_for_every_array);
    RUN(only_arrays_that_matter_are_copied);
    RUN(pinned_arrays_are_not_staged);
    RUN(a_query_gets_an_each_kernel_only_if_it_needs_one);
    RUN(queries_on_buffers_only_launch);
    RUN(bad_arrays_are_refused);
    RUN(bad_buffers_are_refused);
    RUN(queries_on_arrays_survive_faults);
    RUN(queries_on_buffers_survive_faults);
    RUN(only_a_count_compiles_its_kernel);
    RUN(bad_counts_are_refused);
    RUN(counts_survive_faults);
    free_forest(wood);
    return finish_fixture();
}
