/* Threads change nothing but the time taken, and none is left behind. Linked with --wrap for the two calls below. */
#include "tests/kit/expect.h"
#include "tests/kit/counted_heap.h"

#include <errno.h>
#include <pthread.h>

static unsigned attempts, started, joined, failing_attempt;
static const unsigned EVERY_ATTEMPT = ~0u;

int __real_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument);
int __real_pthread_join(pthread_t thread, void **result);

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument) {
    if (__atomic_add_fetch(&attempts, 1, __ATOMIC_RELAXED) == failing_attempt || failing_attempt == EVERY_ATTEMPT)
        return EAGAIN;
    __atomic_fetch_add(&started, 1, __ATOMIC_RELAXED);
    return __real_pthread_create(thread, attributes, run, argument);
}

int __wrap_pthread_join(pthread_t thread, void **result) {
    __atomic_fetch_add(&joined, 1, __ATOMIC_RELAXED);
    return __real_pthread_join(thread, result);
}

static void reset_counts(unsigned failing) {
    attempts = started = joined = 0;
    failing_attempt = failing;
}

/* A task system as unlike threads as the contract allows: one call at a time, the last first. */
static void run_backwards(void *user, void (*work)(void *job, unsigned index), void *job, unsigned count) {
    ++*(unsigned *)user;
    while (count--) work(job, count);
}

/* The bytes of a tree as built and as refitted, and the hits of a batch. Memory starts with other dirt each time. */
static bytes outcome(const world *w, tbvh_options options) {
    static unsigned char dirt;
    ledger books;
    forest f;
    options.allocator = ledger_open(&books);
    books.dirt = dirt += 37;
    REQUIRE(forest_build(&f, w, options) == TBVH_OK);
    bytes all = saved(f.root);
    CHECK(forest_refit(&f, w) == TBVH_OK);
    const ray_list list = mixed_rays(w, 3000, 1, 1);
    const bytes refitted = saved(f.root),
                hits = {NEW(unsigned char, list.count * sizeof(tbvh_hit)), list.count * sizeof(tbvh_hit)};
    const tbvh_query query = {options.threads, 0, TBVH_CULL_NONE, NULL, NULL};
    CHECK(tbvh_intersect_batch(f.root, list.rays, list.count, (tbvh_hit *)(void *)hits.data, &query) == TBVH_OK);
    bytes_append(&all, refitted);
    bytes_append(&all, hits);
    free(refitted.data);
    free(hits.data);
    free(list.rays);
    forest_free(&f);
    CHECK(ledger_is_settled(&books) && started == joined);
    return all;
}

static bool has_outcome(const world *w, tbvh_options options, bytes expected) {
    const bytes found = outcome(w, options);
    const bool same = found.size == expected.size && same_bytes(found.data, expected.data, found.size);
    free(found.data);
    return same;
}

static void expect_determinism(const world *w, int layout, int quality) {
    check_context("layout %d, quality %d", layout, quality);
    tbvh_options options = options_for(layout, quality);
    options.threads = 1;
    reset_counts(0);
    const bytes alone = outcome(w, options);
    CHECK(attempts == 0);

    options.threads = layout % 2 ? 2 : 7;
    CHECK(has_outcome(w, options, alone) && started > 0);

    unsigned runs = 0;
    options.threads = 16;
    options.tasks.run = run_backwards;
    options.tasks.user = &runs;
    reset_counts(0);
    CHECK(has_outcome(w, options, alone) && runs > 0 && attempts == 0);
    free(alone.data);
}

/* A builder does not depend on the layout, nor an encoder on the quality, so the largest mesh meets each just once. */
static void same_bytes_from_any_threads(void) {
    mesh m = mesh_soup(100000, 1);
    mesh_absorb(&m, mesh_slivers(200, 2));
    mesh_absorb(&m, mesh_under(mesh_identical(500), scaled(0.01)));
    m.floats[9 * (size_t)50000] = NAN;
    world *large = world_of(m), *regular = world_of(mesh_grid(100));
    for (int layout = 0; layout < LAYOUTS; layout++) {
        expect_determinism(large, layout, layout % QUALITIES);
        for (int quality = 0; quality < QUALITIES; quality++) expect_determinism(regular, layout, quality);
    }
    world_free(large);
    world_free(regular);
}

static void same_scene_from_any_threads(void) {
    world *w = world_sample(SAMPLE_MIXED, 40, 1);
    rng r = 1;
    for (unsigned i = 0; i < THREADED_SIZE; i++) {
        const vec offset = random_point(&r, 200);
        world_place(w, i % w->object_count, random_turn(&r, xyz(1, 1, 1), offset), 0);
    }
    for (int layout = 0; layout < LAYOUTS; layout++) expect_determinism(w, layout, layout % QUALITIES);
    world_free(w);
}

static void threads_that_cannot_start_are_not_missed(void) {
    world *w = world_of(mesh_soup(THREADED_SIZE, 1));
    for (int quality = 0; quality < QUALITIES; quality++) {
        tbvh_options options = options_for(quality, quality);
        options.threads = 3;
        reset_counts(0);
        const bytes expected = outcome(w, options);
        const unsigned count = attempts;
        CHECK(count > 0);
        for (unsigned failing = 0; failing <= count; failing++) {
            check_context("quality %d, thread %u", quality, failing);
            reset_counts(failing ? failing : EVERY_ATTEMPT);
            CHECK(has_outcome(w, options, expected));
        }
        free(expected.data);
    }
    world_free(w);
}

static void small_builds_start_no_thread(void) {
    world *w = world_of(mesh_soup(100, 1));
    reset_counts(0);
    for (int i = 0; i < LAYOUTS * QUALITIES; i++) {
        forest f;
        tbvh_options options = options_for(i % LAYOUTS, i / LAYOUTS);
        options.threads = 16;
        CHECK(forest_build(&f, w, options) == TBVH_OK && forest_refit(&f, w) == TBVH_OK);
        forest_free(&f);
    }
    CHECK(attempts == 0);
    world_free(w);
}

/* Meshes large enough for threads are slow under the sanitizers, so BUILDS=5000 is for `make test-long`. */
static void many_threaded_builds_leave_nothing(void) {
    const size_t builds = check_setting("BUILDS", 40);
    world *w = world_of(mesh_soup(THREADED_SIZE, 1));
    ledger books;
    tbvh_options options = options_for(0, TBVH_QUALITY_FAST);
    options.threads = 4;
    options.allocator = ledger_open(&books);
    for (size_t i = 0; i < builds; i++) {
        forest f;
        options.layout = (tbvh_layout)(i % LAYOUTS);
        reset_counts(0);
        CHECK(forest_build(&f, w, options) == TBVH_OK && started > 0 && joined == started);
        forest_free(&f);
    }
    CHECK(ledger_is_settled(&books));
    world_free(w);
}

int main(void) {
    RUN(same_bytes_from_any_threads);
    RUN(same_scene_from_any_threads);
    RUN(threads_that_cannot_start_are_not_missed);
    RUN(small_builds_start_no_thread);
    RUN(many_threaded_builds_leave_nothing);
    return check_summary();
}
