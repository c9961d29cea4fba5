/* Threads change nothing but the time taken, and none is left behind. Linked with --wrap for the two calls below. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/counted_heap.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

static unsigned attempts, started, refused, joined, failing_attempt;
static const unsigned EVERY_ATTEMPT = ~0u;

int __real_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument);
int __real_pthread_join(pthread_t thread, void **result);

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument) {
    if (__atomic_add_fetch(&attempts, 1, __ATOMIC_RELAXED) == failing_attempt || failing_attempt == EVERY_ATTEMPT)
        return EAGAIN;
    const int error = __real_pthread_create(thread, attributes, run, argument);
    __atomic_fetch_add(error ? &refused : &started, 1, __ATOMIC_RELAXED);
    return error;
}

int __wrap_pthread_join(pthread_t thread, void **result) {
    __atomic_fetch_add(&joined, 1, __ATOMIC_RELAXED);
    return __real_pthread_join(thread, result);
}

static void reset_counts(unsigned failing) {
    attempts = started = refused = joined = 0;
    failing_attempt = failing;
}

/* A task system as unlike threads as the contract allows: one call at a time, the last first. */
static void run_backwards(void *user, void (*work)(void *job, unsigned index), void *job, unsigned count) {
    ++*(unsigned *)user;
    while (count--) work(job, count);
}

static void append_conversion(bytes *all, const tree_set *set, const geometry *g, tbvh_options options) {
    tree_set copy;
    options.layout = (tbvh_layout)(((int)options.layout + 1) % LAYOUTS);
    REQUIRE(tree_set_convert(&copy, set->root, g, options) == TBVH_OK);
    const bytes file = saved(copy.root);
    bytes_append(all, file);
    free(file.data);
    tree_set_free(&copy);
}

/* The bytes of a tree as built, refitted and converted, and the hits of a batch. New memory holds another byte each
 * time, so that anything left uninitialised shows as a difference. */
static bytes outcome(const geometry *g, tbvh_options options) {
    static unsigned char fill_byte;
    counted_heap heap;
    tree_set set;
    options.allocator = counted_heap_open(&heap);
    heap.fill_byte = fill_byte += 37;
    REQUIRE(tree_set_build(&set, g, options) == TBVH_OK);
    bytes all = saved(set.root);
    CHECK(tree_set_refit(&set, g) == TBVH_OK);
    const ray_list list = mixed_rays(g, 3000, 1, 1);
    const bytes refitted = saved(set.root),
                hits = {NEW(unsigned char, list.count * sizeof(tbvh_hit)), list.count * sizeof(tbvh_hit)};
    const tbvh_query query = query_on_threads(options.threads);
    CHECK(tbvh_intersect_batch(set.root, list.rays, list.count, (tbvh_hit *)(void *)hits.data, &query) == TBVH_OK);
    if (g->general || g->instanced) append_conversion(&all, &set, g, options);
    bytes_append(&all, refitted);
    bytes_append(&all, hits);
    free(refitted.data);
    free(hits.data);
    free(list.rays);
    tree_set_free(&set);
    CHECK(counted_heap_is_clean(&heap) && started == joined);
    return all;
}

static bool has_outcome(const geometry *g, tbvh_options options, bytes expected) {
    const bytes found = outcome(g, options);
    const bool same = found.size == expected.size && same_bytes(found.data, expected.data, found.size);
    free(found.data);
    return same;
}

static void expect_determinism(const geometry *g, int layout, int quality) {
    check_context("layout %d, quality %d", layout, quality);
    tbvh_options options = options_for(layout, quality);
    options.threads = 1;
    reset_counts(0);
    const bytes alone = outcome(g, options);
    CHECK(attempts == 0);

    options.threads = layout % 2 ? 2 : 7;
    CHECK(has_outcome(g, options, alone) && started > 0);

    unsigned runs = 0;
    options.threads = 16;
    options.tasks.run = run_backwards;
    options.tasks.user = &runs;
    reset_counts(0);
    CHECK(has_outcome(g, options, alone) && runs > 0 && attempts == 0);
    free(alone.data);
}

/* A builder does not depend on the layout, nor an encoder on the quality, so the large mesh is tried once with each. */
static void same_bytes_from_any_threads(void) {
    mesh m = mesh_soup(100000, 1);
    mesh_absorb(&m, mesh_slivers(200, 2));
    mesh_absorb(&m, mesh_under(mesh_identical(500), scaled(0.01)));
    m.floats[9 * (size_t)50000] = NAN;
    geometry *large = geometry_of(m), *regular = geometry_of(mesh_grid(100));
    for (int layout = 0; layout < LAYOUTS; layout++) {
        expect_determinism(large, layout, layout % QUALITIES);
        for (int quality = 0; quality < QUALITIES; quality++) expect_determinism(regular, layout, quality);
    }
    geometry_free(large);
    geometry_free(regular);
}

static void same_scene_from_any_threads(void) {
    geometry *g = geometry_sample(SAMPLE_MIXED, 40, 1);
    rng r = 1;
    for (unsigned i = 0; i < THREADED_SIZE; i++) {
        const vec offset = random_point(&r, 200);
        geometry_add_instance(g, i % g->object_count, random_rotation(&r, xyz(1, 1, 1), offset), 0);
    }
    for (int layout = 0; layout < LAYOUTS; layout++) expect_determinism(g, layout, layout % QUALITIES);
    geometry_free(g);
}

static void same_lists_from_any_threads(void) {
    for (int kind = SAMPLE_MESH_LIST; kind <= SAMPLE_CURVES; kind++) {
        geometry *g = geometry_sample(kind, THREADED_SIZE * 5 / 4, 1);
        expect_determinism(g, kind % LAYOUTS, kind % QUALITIES);
        geometry_free(g);
    }
}

static void same_moving_scene_from_any_threads(void) {
    geometry *g = geometry_sample(SAMPLE_COMBINED, 16, 1);
    rng r = 1;
    for (unsigned i = 0; i < THREADED_SIZE; i++) {
        const vec offset = random_point(&r, 500);
        affine frames[3];
        for (size_t k = 0; k < COUNT(frames); k++) frames[k] = random_rotation(&r, xyz(1, 1, 1), offset);
        geometry_add_moving_instance(g, i % 2 ? (unsigned)MAX_OBJECTS : i % g->object_count, frames, 1 + i % 3, 0);
    }
    expect_determinism(g, TBVH_LAYOUT_CWBVH, TBVH_QUALITY_DEFAULT);
    geometry_free(g);
}

static void threads_that_cannot_start_are_not_missed(void) {
    geometry *g = geometry_of(mesh_soup(THREADED_SIZE, 1));
    for (int quality = 0; quality < QUALITIES; quality++) {
        tbvh_options options = options_for(quality, quality);
        options.threads = 3;
        reset_counts(0);
        const bytes expected = outcome(g, options);
        const unsigned count = attempts;
        CHECK(count > 0);
        for (unsigned failing = 0; failing <= count; failing++) {
            check_context("quality %d, thread %u", quality, failing);
            reset_counts(failing ? failing : EVERY_ATTEMPT);
            CHECK(has_outcome(g, options, expected));
        }
        free(expected.data);
    }
    geometry_free(g);
}

static void a_pool_starts_its_threads_once(void) {
    geometry *g = geometry_of(mesh_soup(THREADED_SIZE, 1));
    tbvh_options options = options_for(0, 0);
    options.threads = 1;
    tree_set set;
    REQUIRE(tree_set_build(&set, g, options) == TBVH_OK);
    const bytes alone = saved(set.root);
    tree_set_free(&set);
    for (unsigned failing = 0; failing < 2; failing++) {
        counted_heap heap;
        const tbvh_allocator allocator = counted_heap_open(&heap);
        tbvh_pool *pool;
        reset_counts(failing);
        REQUIRE(tbvh_create_pool(2, &allocator, &pool) == TBVH_OK);
        options.threads = 4;
        options.tasks = tbvh_pool_tasks(pool);
        REQUIRE(tree_set_build(&set, g, options) == TBVH_OK);
        const bytes shared = saved(set.root);
        CHECK(shared.size == alone.size && same_bytes(shared.data, alone.data, alone.size));
        free(shared.data);
        tree_set_free(&set);
        tbvh_free_pool(pool);
        CHECK(attempts <= 1 && started == joined && counted_heap_is_clean(&heap));
    }
    free(alone.data);
    geometry_free(g);
}

static void a_pool_reports_its_errors(void) {
    counted_heap heap;
    tbvh_allocator allocator = counted_heap_open(&heap);
    tbvh_pool *pool;
    heap.failing_call = 1;
    CHECK(tbvh_create_pool(0, &allocator, &pool) == TBVH_ERROR_MEMORY && !pool && !tbvh_pool_tasks(pool).run);
    allocator.release = NULL;
    CHECK(tbvh_create_pool(0, &allocator, &pool) == TBVH_ERROR_ARGUMENT);
    CHECK(tbvh_create_pool(0, NULL, NULL) == TBVH_ERROR_ARGUMENT);
    tbvh_free_pool(NULL);
}

static void small_builds_start_no_thread(void) {
    geometry *g = geometry_of(mesh_soup(100, 1));
    reset_counts(0);
    for (int i = 0; i < LAYOUTS * QUALITIES; i++) {
        tree_set set;
        tbvh_options options = options_for(i % LAYOUTS, i / LAYOUTS);
        options.threads = 16;
        CHECK(tree_set_build(&set, g, options) == TBVH_OK && tree_set_refit(&set, g) == TBVH_OK);
        tree_set_free(&set);
    }
    CHECK(attempts == 0);
    geometry_free(g);
}

/* Starting a thread takes as long as a few thousand rays, while a task is worth a few hundred. */
static void small_batches_use_tasks_but_start_no_thread(void) {
    enum { FEW_RAYS = 4096, RAYS = 16383 };
    const size_t counts[] = {FEW_RAYS, RAYS};
    geometry *g = geometry_of(mesh_soup(100, 1));
    const ray_list list = mixed_rays(g, RAYS, 1, 1);
    const tbvh_query query = query_on_threads(16);
    static tbvh_hit hits[2][RAYS];
    unsigned runs = 0;
    tbvh_options options = options_for(0, 0);
    REQUIRE(list.count >= RAYS);
    reset_counts(0);
    for (size_t i = 0; i < COUNT(counts); i++) {
        for (int has_tasks = 0; has_tasks < 2; has_tasks++) {
            tree_set set;
            options.tasks.run = has_tasks ? run_backwards : NULL;
            options.tasks.user = &runs;
            REQUIRE(tree_set_build(&set, g, options) == TBVH_OK);
            runs = 0;
            CHECK(tbvh_intersect_batch(set.root, list.rays, counts[i], hits[has_tasks], &query) == TBVH_OK);
            tree_set_free(&set);
        }
        CHECK(attempts == 0 && runs == 1 && same_bytes(hits[0], hits[1], sizeof hits[0]));
    }
    free(list.rays);
    geometry_free(g);
}

/* Meshes large enough for threads are slow under the sanitizers, so BUILDS=5000 is for `make test-long`. */
static void many_threaded_builds_leave_nothing(void) {
    const size_t builds = number_from_environment("BUILDS", 40);
    geometry *g = geometry_of(mesh_soup(THREADED_SIZE, 1));
    counted_heap heap;
    tbvh_options options = options_for(0, TBVH_QUALITY_FAST);
    options.threads = 4;
    options.allocator = counted_heap_open(&heap);
    for (size_t i = 0; i < builds; i++) {
        tree_set set;
        options.layout = (tbvh_layout)(i % LAYOUTS);
        reset_counts(0);
        CHECK(tree_set_build(&set, g, options) == TBVH_OK && started > 0 && joined == started);
        tree_set_free(&set);
    }
    CHECK(counted_heap_is_clean(&heap));
    geometry_free(g);
}

enum { WORKERS = 4, RAYS_FOR_WORKERS = 20000, THREAD_LOCAL_BYTES = 2 << 20, DEEP_STACK_BYTES = 850 << 10, PAGE = 4096 };

/* glibc takes this from each thread's stack. Its first byte says whether the thread has been in the filter. */
static __thread volatile char thread_local_data[THREAD_LOCAL_BYTES];

static __attribute__((noinline)) char use_deep_stack(void) {
    volatile char stack[DEEP_STACK_BYTES];
    for (size_t at = DEEP_STACK_BYTES; at > 0; at -= PAGE / 2) stack[at - 1] = 1;
    return stack[DEEP_STACK_BYTES - 1];
}

/* Holds each thread until all have come, so that none can do the others' work. */
static bool meet_in_filter(void *user, const tbvh_ray *ray, size_t index, const tbvh_hit *candidate) {
    unsigned *arrived = (unsigned *)user;
    (void)ray;
    (void)index;
    (void)candidate;
    if (thread_local_data[0]) return true;
    thread_local_data[0] = use_deep_stack();
    __atomic_fetch_add(arrived, 1, __ATOMIC_RELAXED);
    while (__atomic_load_n(arrived, __ATOMIC_RELAXED) < WORKERS && !__atomic_load_n(&refused, __ATOMIC_RELAXED))
        sched_yield();
    return true;
}

static void thread_local_data_leaves_the_stack_whole(void) {
    geometry *g = geometry_of(mesh_stack(1));
    tree_set set;
    REQUIRE(tree_set_build(&set, g, options_for(0, 0)) == TBVH_OK);
    tbvh_ray *rays = NEW(tbvh_ray, RAYS_FOR_WORKERS);
    uint8_t *occluded = NEW(uint8_t, RAYS_FOR_WORKERS);
    for (size_t i = 0; i < RAYS_FOR_WORKERS; i++) rays[i] = stack_ray();
    unsigned arrived = 0;
    tbvh_query query = query_on_threads(WORKERS);
    query.filter = meet_in_filter;
    query.user = &arrived;
    reset_counts(0);
    CHECK(tbvh_occluded_batch(set.root, rays, RAYS_FOR_WORKERS, occluded, &query) == TBVH_OK);
    CHECK(arrived == WORKERS && refused == 0);
    free(rays);
    free(occluded);
    tree_set_free(&set);
    geometry_free(g);
}

int main(void) {
    RUN(same_bytes_from_any_threads);
    RUN(same_scene_from_any_threads);
    RUN(same_lists_from_any_threads);
    RUN(same_moving_scene_from_any_threads);
    RUN(threads_that_cannot_start_are_not_missed);
    RUN(a_pool_starts_its_threads_once);
    RUN(a_pool_reports_its_errors);
    RUN(small_builds_start_no_thread);
    RUN(small_batches_use_tasks_but_start_no_thread);
    RUN(many_threaded_builds_leave_nothing);
    RUN(thread_local_data_leaves_the_stack_whole);
    return check_summary();
}
