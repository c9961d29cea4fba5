/* Batches of counts and lists. They must equal the single calls, which other tests compare with brute force. */
#define _GNU_SOURCE 1
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/counted_heap.h"
#include "tests/kit/device.h"
#include "tests/kit/expect.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/oracle.h"
#include "tests/kit/queries.h"
#include "tests/kit/trapping.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum { RAYS, BOXES, SPHERES, INPUT_KINDS } input_kind;
static const size_t RESULT_SIZES[INPUT_KINDS] = {sizeof(tbvh_hit), sizeof(tbvh_overlap), sizeof(tbvh_overlap)};

/* The rays are borrowed. Each has a box and a sphere around its point at t = 1. */
typedef struct inputs {
    const tbvh_ray *rays;
    tbvh_box *boxes;
    tbvh_sphere *spheres;
    size_t count;
} inputs;

/* One region in 64 is `large`, so that a list now and then outgrows all before it. */
static inputs inputs_of(const tbvh_ray *rays, size_t count, double large) {
    const inputs in = {rays, NEW(tbvh_box, count), NEW(tbvh_sphere, count), count};
    rng r = 1;
    for (size_t i = 0; i < count; i++) {
        const vec center = add(load(rays[i].origin), load(rays[i].dir));
        in.spheres[i] = sphere_at(center, i % 64 == 63 ? large : log_uniform(&r, 0.05, 1));
        in.boxes[i] = box_of_sphere(&in.spheres[i]);
    }
    return in;
}

static void inputs_free(inputs *in) {
    free(in->boxes);
    free(in->spheres);
}

static tbvh_status list_one(const tbvh_bvh *bvh, input_kind kind, inputs in, size_t i, void *results, size_t capacity,
                            size_t *count, const tbvh_query *query) {
    if (kind == RAYS) return tbvh_intersect_all(bvh, &in.rays[i], (tbvh_hit *)results, capacity, count, query);
    if (kind == BOXES) return tbvh_overlap_box(bvh, &in.boxes[i], (tbvh_overlap *)results, capacity, count, query);
    return tbvh_overlap_sphere(bvh, &in.spheres[i], (tbvh_overlap *)results, capacity, count, query);
}

static tbvh_status list_all(const tbvh_bvh *bvh, input_kind kind, inputs in, void *results, size_t capacity,
                            size_t *offsets, const tbvh_query *query) {
    tbvh_overlap *found = (tbvh_overlap *)results;
    if (kind == RAYS)
        return tbvh_intersect_all_batch(bvh, in.rays, in.count, (tbvh_hit *)results, capacity, offsets, query);
    if (kind == BOXES) return tbvh_overlap_box_batch(bvh, in.boxes, in.count, found, capacity, offsets, query);
    return tbvh_overlap_sphere_batch(bvh, in.spheres, in.count, found, capacity, offsets, query);
}

/* The single calls' lists, one after another. */
typedef struct lists {
    char *results;
    size_t *offsets, total;
} lists;

static lists single_lists(const tbvh_bvh *bvh, input_kind kind, inputs in, per_input each) {
    enum { MOST_RESULTS = 1 << 18 };
    static tbvh_hit results[MOST_RESULTS];
    lists all = {(char *)results, NEW(size_t, in.count + 1), 0};
    for (size_t i = 0, count = 0; i < in.count; i++) {
        query_data data = {NULL, EVERYTHING, NULL, from_input(each, i)};
        const tbvh_query query = query_for(&data);
        CHECK(list_one(bvh, kind, in, i, all.results + all.total * RESULT_SIZES[kind], MOST_RESULTS - all.total, &count,
                       &query) == TBVH_OK);
        all.offsets[i + 1] = all.total += count;
        REQUIRE(all.total < MOST_RESULTS);
    }
    return all;
}

/* The arrays end where their allocations do, so the sanitizer sees any write past them. */
static void check_batch(const tbvh_bvh *bvh, input_kind kind, inputs in, lists expected, size_t capacity,
                        const tbvh_query *query) {
    const size_t size = RESULT_SIZES[kind], written = capacity < expected.total ? capacity : expected.total;
    char *results = (char *)check_allocate(capacity, size);
    size_t *offsets = NEW(size_t, in.count + 1);
    memset(offsets, 0xff, (in.count + 1) * sizeof *offsets);
    CHECK(list_all(bvh, kind, in, capacity ? results : NULL, capacity, offsets, query) == TBVH_OK);
    CHECKF(!memcmp(offsets, expected.offsets, (in.count + 1) * sizeof *offsets) &&
               !memcmp(results, expected.results, written * size),
           "kind %d, capacity %zu of %zu, %u threads", kind, capacity, expected.total, query->threads);
    for (size_t i = written * size; i < capacity * size; i++) CHECK(results[i] == 0);
    free(results);
    free(offsets);
}

static void check_counts(const tbvh_bvh *bvh, inputs in, lists expected, const tbvh_query *query) {
    uint32_t *counts = NEW(uint32_t, in.count);
    memset(counts, 0xff, in.count * sizeof *counts);
    CHECK(tbvh_count_hits_batch(bvh, in.rays, in.count, counts, query) == TBVH_OK);
    for (size_t i = 0; i < in.count; i++)
        CHECKF(counts[i] == expected.offsets[i + 1] - expected.offsets[i], "ray %zu has %u hits", i, counts[i]);
    free(counts);
}

/* Tries the capacities and the numbers of threads, in a mixture that `turn` picks. */
static void check_batches(const tbvh_bvh *bvh, inputs in, per_input each, unsigned turn) {
    const unsigned threads[] = {0, 2, 5};
    query_data data = {NULL, EVERYTHING, NULL, each};
    tbvh_query query = query_for(&data);
    for (int kind = 0; kind < INPUT_KINDS; kind++) {
        const lists expected = single_lists(bvh, (input_kind)kind, in, each);
        const size_t capacities[] = {expected.total + turn % 2, expected.total * 2 / 3, 0};
        CHECK(expected.total > in.count / 8);
        for (unsigned i = 0; i < COUNT(capacities); i++) {
            query.threads = threads[(i + turn) % COUNT(threads)];
            check_batch(bvh, (input_kind)kind, in, expected, capacities[i], &query);
        }
        if (kind == RAYS) check_counts(bvh, in, expected, &query);
        free(expected.offsets);
    }
}

static void check_hits_by_brute_force(const tbvh_bvh *bvh, const query_set *q) {
    const size_t count = q->list.count, most = q->oracle.first[count];
    tbvh_hit *hits = NEW(tbvh_hit, most);
    size_t *offsets = NEW(size_t, count + 1);
    float *origins = NEW(float, 3 * count);
    for (size_t i = 0; i < count; i++) store(origins + 3 * i, load(q->list.rays[i].origin));
    query_data data = {q->geom, q->visible, origins, q->oracle.each};
    tbvh_query query = query_for(&data);
    query.threads = 3;
    REQUIRE(tbvh_intersect_all_batch(bvh, q->list.rays, count, hits, most, offsets, &query) == TBVH_OK);
    REQUIRE(offsets[count] <= most);
    for (size_t i = 0; i < count; i++)
        ray_oracle_check_all(&q->oracle, i, hits + offsets[i], offsets[i + 1] - offsets[i]);
    free(hits);
    free(offsets);
    free(origins);
}

static void batches_in_each_sample(void) {
    const visibility cut_out = {0, TBVH_CULL_NONE, PARTIAL_CUT_OUT};
    unsigned turn = 0;
    for (int kind = 0; kind < ALL_SAMPLE_KINDS; kind++) {
        check_context("sample %d", kind);
        geometry *g = geometry_sample(kind, 100, 1);
        query_set q = query_set_varied(g, kind % 2 ? cut_out : EVERYTHING, VARY_ALL, 160, 0);
        inputs in = inputs_of(q.list.rays, q.list.count, 20);
        for (int layout = 0; layout < LAYOUTS; layout++) {
            tree_set trees;
            REQUIRE(tree_set_build(&trees, g, options_for(layout, (kind + layout) % QUALITIES)) == TBVH_OK);
            check_hits_by_brute_force(trees.root, &q);
            check_batches(trees.root, in, q.oracle.each, turn++);
            tree_set_free(&trees);
        }
        inputs_free(&in);
        query_set_free(&q);
        geometry_free(g);
    }
}

/* The split mesh lies two levels down, where only the scene's note of it tells a count to look for repeats. */
static void split_triangles_count_once(void) {
    geometry *g = geometry_instanced();
    geometry_add_instance(g, geometry_add_mesh(g, mesh_to_split()), moved(0, 1, 0), 0);
    geometry_add_instance(g, geometry_make_scene(g), moved(1, 0, 0), 0);
    const ray_list list = mixed_rays(g, 130, 8, 1);
    inputs in = inputs_of(list.rays, list.count, 20);
    for (int layout = 0; layout < LAYOUTS; layout++) {
        tree_set trees;
        REQUIRE(tree_set_build(&trees, g, options_for(layout, TBVH_QUALITY_HIGH)) == TBVH_OK);
        CHECK(stats_of(trees.objects[0]).references > stats_of(trees.objects[0]).prims);
        check_batches(trees.root, in, ALL_ALIKE, (unsigned)layout);
        tree_set_free(&trees);
    }
    inputs_free(&in);
    free(list.rays);
    geometry_free(g);
}

/* Such a line is walked backward and then forward from its origin, and both walks meet the triangles around that. */
static void whole_lines_count_each_hit_once(void) {
    mesh m = mesh_stack(5);
    mesh_absorb(&m, mesh_square(1e7, -1e7));
    geometry *g = geometry_of(m);
    const tbvh_ray line = {{0.25f, 0.5f, 4}, -INFINITY, {0, 0, 1}, INFINITY};
    for (backend b = backends(g, ON_THE_CPU); backend_next(&b);) {
        uint32_t count = 0;
        CHECK(tbvh_count_hits_batch(b.trees.root, &line, 1, &count, NULL) == TBVH_OK && count == 6);
    }
    geometry_free(g);
}

/* One ray in `period` passes through the whole stack, and the others through up to three of its layers. */
static tbvh_ray *stack_rays(size_t count, size_t period) {
    tbvh_ray *rays = NEW(tbvh_ray, count);
    for (size_t i = 0; i < count; i++) {
        rays[i] = stack_ray();
        if (i % period != period - 1) rays[i].tmax = (float)(i % 9);
    }
    return rays;
}

static void batches_of_several_rounds(void) {
    enum { RAY_COUNT = 9000 };
    geometry *g = geometry_of(mesh_stack(400));
    tbvh_ray *rays = stack_rays(RAY_COUNT, 1500);
    inputs in = inputs_of(rays, RAY_COUNT, 100);
    tree_set trees;
    REQUIRE(tree_set_build(&trees, g, options_for(0, 0)) == TBVH_OK);
    for (unsigned turn = 0; turn < 2; turn++) check_batches(trees.root, in, ALL_ALIKE, turn);
    tree_set_free(&trees);
    inputs_free(&in);
    free(rays);
    geometry_free(g);
}

/* The heap also counts each call from a worker as a misuse. */
static void check_failures(const tbvh_bvh *bvh, counted_heap *heap, input_kind kind, inputs in, unsigned threads) {
    const tbvh_query query = query_on_threads(threads);
    const lists expected = single_lists(bvh, kind, in, ALL_ALIKE);
    char *results = (char *)check_allocate(expected.total, RESULT_SIZES[kind]);
    size_t *offsets = NEW(size_t, in.count + 1), failing = 0;
    const size_t held = heap->bytes;
    do {
        heap->calls = 0;
        heap->failing_call = ++failing;
        const tbvh_status status = list_all(bvh, kind, in, results, expected.total, offsets, &query);
        CHECK(status == (heap->calls < failing ? TBVH_OK : TBVH_ERROR_MEMORY) && heap->bytes == held);
    } while (heap->calls >= failing);
    heap->failing_call = 0;
    CHECK(failing > 2 && !memcmp(results, expected.results, expected.total * RESULT_SIZES[kind]));
    free(results);
    free(offsets);
    free(expected.offsets);
}

static void memory_is_taken_only_when_needed(void) {
    enum { RAY_COUNT = 64 };
    geometry *g = geometry_of(mesh_stack(1200));
    tbvh_ray *rays = stack_rays(RAY_COUNT, 40);
    inputs in = inputs_of(rays, RAY_COUNT, 1e4);
    counted_heap heap;
    tbvh_options options = options_for(0, 0);
    options.allocator = counted_heap_open(&heap);
    tree_set trees;
    REQUIRE(tree_set_build(&trees, g, options) == TBVH_OK);
    for (unsigned threads = 1; threads <= 2; threads++) {
        const tbvh_query query = query_on_threads(threads);
        uint32_t counts[RAY_COUNT];
        size_t offsets[RAY_COUNT + 1];
        heap.calls = 0;
        CHECK(tbvh_count_hits_batch(trees.root, rays, RAY_COUNT, counts, &query) == TBVH_OK && counts[39] == 1200);
        CHECK(list_all(trees.root, BOXES, in, NULL, 0, offsets, &query) == TBVH_OK && offsets[RAY_COUNT] > 1200);
        CHECK(list_one(trees.root, SPHERES, in, 63, NULL, 0, offsets, NULL) == TBVH_OK && offsets[0] == 1200);
        CHECK(heap.calls == 0);
        for (int kind = 0; kind < INPUT_KINDS; kind++) check_failures(trees.root, &heap, (input_kind)kind, in, threads);
    }
    tree_set_free(&trees);
    CHECK(counted_heap_is_clean(&heap));
    inputs_free(&in);
    free(rays);
    geometry_free(g);
}

static void bad_arguments_and_inputs(void) {
    geometry *g = geometry_of(mesh_stack(3));
    tree_set trees;
    REQUIRE(tree_set_build(&trees, g, options_for(0, 0)) == TBVH_OK);
    const tbvh_ray rays[] = {ray_along(xyz(0, NAN, 0), xyz(0, 0, 1)), stack_ray()};
    inputs in = inputs_of(rays, COUNT(rays), 1), missing = {NULL, NULL, NULL, 2}, none = {NULL, NULL, NULL, 0};
    tbvh_query unknown_cull = query_on_threads(0);
    unknown_cull.cull = (tbvh_cull)3;
    tbvh_hit results[3];
    size_t offsets[3];
    uint32_t counts[2];
    for (int i = 0; i < INPUT_KINDS; i++) {
        const input_kind kind = (input_kind)i;
        CHECK(list_all(NULL, kind, in, results, 3, offsets, NULL) == TBVH_ERROR_ARGUMENT);
        CHECK(list_all(trees.root, kind, missing, results, 3, offsets, NULL) == TBVH_ERROR_ARGUMENT);
        CHECK(list_all(trees.root, kind, in, NULL, 3, offsets, NULL) == TBVH_ERROR_ARGUMENT);
        CHECK(list_all(trees.root, kind, in, results, 3, NULL, NULL) == TBVH_ERROR_ARGUMENT);
        CHECK(list_all(trees.root, kind, in, results, 3, offsets, &unknown_cull) == TBVH_ERROR_ARGUMENT);
        offsets[0] = 1;
        CHECK(list_all(trees.root, kind, none, NULL, 0, offsets, NULL) == TBVH_OK && offsets[0] == 0);
        CHECK_TRAPPING(list_all(trees.root, kind, in, results, 3, offsets, NULL) == TBVH_OK);
        CHECK(offsets[1] == 0 && offsets[2] == (kind == RAYS ? 3 : 1));
    }
    CHECK(tbvh_count_hits_batch(trees.root, rays, 2, NULL, NULL) == TBVH_ERROR_ARGUMENT);
    CHECK(tbvh_count_hits_batch(trees.root, NULL, 0, NULL, NULL) == TBVH_OK);
    CHECK_TRAPPING(tbvh_count_hits_batch(trees.root, rays, 2, counts, NULL) == TBVH_OK);
    CHECK(counts[0] == 0 && counts[1] == 3);
    inputs_free(&in);
    tree_set_free(&trees);
    geometry_free(g);
}

int main(void) {
    RUN(batches_in_each_sample);
    RUN(split_triangles_count_once);
    RUN(whole_lines_count_each_hit_once);
    RUN(batches_of_several_rounds);
    RUN(memory_is_taken_only_when_needed);
    RUN(bad_arguments_and_inputs);
    return check_summary();
}
