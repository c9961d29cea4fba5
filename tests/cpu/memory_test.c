/* The caller's allocator sees every allocation, and any one of them may fail. Linked with --wrap=malloc. */
#include "tests/kit/expect.h"
#include "tests/kit/counted_heap.h"

/* The tests themselves use calloc and realloc only, and compilers_test.sh checks that the library does not. */
static size_t malloc_calls;
void *__real_malloc(size_t size);

void *__wrap_malloc(size_t size) {
    __atomic_fetch_add(&malloc_calls, 1, __ATOMIC_RELAXED);
    return __real_malloc(size);
}

typedef struct bench {
    const world *first, *second;
    tbvh_options options;
    ledger books;
    forest trees;
    bytes file;
} bench;

/* Leaves nothing behind when it succeeds. */
typedef tbvh_status (*operation)(bench *b);

static tbvh_status expect_file(const bench *b, forest *f, tbvh_status status) {
    CHECK(status == TBVH_OK ? saves_as(f->root, b->file) : !f->root);
    forest_free(f);
    return status;
}

static tbvh_status build(bench *b) {
    forest f;
    return expect_file(b, &f, forest_build(&f, b->first, b->options));
}

static tbvh_status load_file(bench *b) {
    forest f;
    return expect_file(b, &f, forest_load(&f, b->file, b->first, b->options));
}

static tbvh_status change(bench *b) {
    const tbvh_status status = (b->first->instanced ? forest_update : forest_refit)(&b->trees, b->second);
    CHECK(saves_as(b->trees.root, b->file) == (status != TBVH_OK));
    return status;
}

static tbvh_status list_hits(bench *b) {
    const tbvh_ray ray = stack_ray();
    size_t count = 0;
    const tbvh_status status = tbvh_intersect_all(b->trees.root, &ray, NULL, 0, &count, NULL);
    CHECK(status != TBVH_OK || count == b->first->objects[0].triangles.count);
    return status;
}

static tbvh_status list_overlaps(bench *b) {
    const tbvh_sphere sphere = {{0, 0, 0}, 1e6f};
    const tbvh_box box = box_around(xyz(0, 0, 0), xyz(1e6, 1e6, 1e6));
    size_t in_sphere = 0, in_box = 0;
    tbvh_status status = tbvh_overlap_sphere(b->trees.root, &sphere, NULL, 0, &in_sphere, NULL);
    if (status == TBVH_OK) status = tbvh_overlap_box(b->trees.root, &box, NULL, 0, &in_box, NULL);
    CHECK(status != TBVH_OK || (in_sphere == in_box && in_box == b->first->objects[0].triangles.count));
    return status;
}

/* Returns how many allocations there were to fail. Each attempt uses the arguments that the last one left. */
static size_t fail_each_allocation(bench *b, operation attempt) {
    for (size_t failing = 1;; failing++) {
        const size_t held = b->books.bytes;
        b->books.calls = 0;
        b->books.failing_call = failing;
        const tbvh_status status = attempt(b);
        b->books.failing_call = 0;
        if (status == TBVH_OK && (b->books.calls < failing || attempt == change)) return failing - 1;
        CHECKF(status == TBVH_OK || (status == TBVH_ERROR_MEMORY && b->books.calls >= failing), "status %d", status);
        CHECKF(b->books.bytes == held, "allocation %zu failed, and memory leaked", failing);
        REQUIRE(b->books.calls >= failing);
    }
}

static void fail_in_each_tree(const world *first, const world *second, operation attempt, unsigned step) {
    for (unsigned i = 0; i < LAYOUTS * QUALITIES; i += step) {
        check_context("layout %u, quality %u", i % LAYOUTS, i / LAYOUTS);
        bench b;
        b.first = first;
        b.second = second;
        b.options = options_for((int)(i % LAYOUTS), (int)(i / LAYOUTS));
        b.options.threads = 3;
        b.options.allocator = ledger_open(&b.books);
        malloc_calls = 0;
        REQUIRE(forest_build(&b.trees, first, b.options) == TBVH_OK);
        b.file = saved(b.trees.root);
        CHECK(fail_each_allocation(&b, attempt) > 0 || attempt == change);
        free(b.file.data);
        forest_free(&b.trees);
        CHECK(ledger_is_settled(&b.books) && malloc_calls == 0);
    }
}

static void fail_in_each_world(operation attempt) {
    for (int kind = 0; kind < SAMPLE_KINDS; kind++) {
        world *first = world_sample(kind, 90, 1), *second = world_sample(kind, 90, 2);
        for (int i = 0; i < 20 && second->instanced; i++) world_place(second, 0, moved(i, 0, 0), 0);
        fail_in_each_tree(first, second, attempt, 1);
        world_free(first);
        world_free(second);
    }
}

static void builds_survive_each_failure(void) { fail_in_each_world(build); }
static void loads_survive_each_failure(void) { fail_in_each_world(load_file); }
static void refits_and_updates_survive_each_failure(void) { fail_in_each_world(change); }

static void threaded_builds_survive_each_failure(void) {
    world *first = world_of(mesh_soup(THREADED_SIZE, 1)), *second = world_of(mesh_soup(THREADED_SIZE, 2));
    fail_in_each_tree(first, NULL, build, 5);
    fail_in_each_tree(first, second, change, 5);
    world_free(first);
    world_free(second);
}

static void long_lists_survive_each_failure(void) {
    world *w = world_of(mesh_stack(1000));
    fail_in_each_tree(w, NULL, list_hits, 1);
    fail_in_each_tree(w, NULL, list_overlaps, 1);
    world_free(w);
}

static void short_queries_and_batches_allocate_nothing(void) {
    world *w = world_of(mesh_stack(128));
    const ray_list list = mixed_rays(w, 5000, 8, 1);
    tbvh_hit *hits = NEW(tbvh_hit, list.count);
    const tbvh_query query = {3, 0, TBVH_CULL_NONE, NULL, NULL};
    for (int layout = 0; layout < LAYOUTS; layout++) {
        bench b;
        b.first = w;
        b.options = options_for(layout, 0);
        b.options.allocator = ledger_open(&b.books);
        REQUIRE(forest_build(&b.trees, w, b.options) == TBVH_OK);
        malloc_calls = b.books.calls = 0;
        CHECK(tbvh_intersect_batch(b.trees.root, list.rays, list.count, hits, &query) == TBVH_OK);
        CHECK(list_hits(&b) == TBVH_OK && list_overlaps(&b) == TBVH_OK);
        CHECK(b.books.calls == 0 && malloc_calls == 0);
        forest_free(&b.trees);
    }
    free(hits);
    free(list.rays);
    world_free(w);
}

static void building_takes_under_three_times_the_tree(void) {
    world *w = world_of(mesh_ball(100, 0.3));
    for (int layout = 0; layout < LAYOUTS; layout++) {
        ledger books;
        forest f;
        tbvh_options options = options_for(layout, TBVH_QUALITY_DEFAULT);
        options.threads = 16;
        options.allocator = ledger_open(&books);
        REQUIRE(forest_build(&f, w, options) == TBVH_OK);
        const size_t size = stats_of(f.root).bytes;
        CHECKF(books.peak < 3 * size, "layout %d: a peak of %zu bytes for a tree of %zu", layout, books.peak, size);
        CHECKF(books.bytes >= size && books.bytes < size + size / 8, "layout %d: %zu bytes are held, %zu reported",
               layout, books.bytes, size);
        forest_free(&f);
    }
    malloc_calls = 0;
    forest f;
    CHECK(forest_build(&f, w, options_for(0, TBVH_QUALITY_FAST)) == TBVH_OK &&
          malloc_calls > 0); /* the wrapper works */
    forest_free(&f);
    world_free(w);
}

int main(void) {
    RUN(builds_survive_each_failure);
    RUN(loads_survive_each_failure);
    RUN(refits_and_updates_survive_each_failure);
    RUN(threaded_builds_survive_each_failure);
    RUN(long_lists_survive_each_failure);
    RUN(short_queries_and_batches_allocate_nothing);
    RUN(building_takes_under_three_times_the_tree);
    return check_summary();
}
