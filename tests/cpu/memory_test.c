/* The caller's allocator sees every allocation, and any one of them may fail. Linked with --wrap=malloc. */
#define _DEFAULT_SOURCE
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

#include <stdlib.h>
#include <string.h>

#ifdef __linux__
#include <sys/mman.h>
#include <unistd.h>
#endif

/* The tests themselves use calloc and realloc only, and compilers_test.sh checks that the library does not. */
static size_t malloc_calls;
void *__real_malloc(size_t size);

/* While `watching`, new memory is resident, as it is when malloc hands it out again, and the latest is noted. */
static bool watching;
static bytes latest;

void *__wrap_malloc(size_t size) {
    __atomic_fetch_add(&malloc_calls, 1, __ATOMIC_RELAXED);
    void *memory = __real_malloc(size);
    if (watching && memory) {
        latest.data = (unsigned char *)memset(memory, 1, size);
        latest.size = size;
    }
    return memory;
}

typedef struct fixture {
    const geometry *first, *second;
    tbvh_options options;
    counted_heap heap;
    tree_set trees;
    bytes file;
} fixture;

/* A call of the library that may allocate. It frees whatever it makes. */
typedef tbvh_status (*operation)(fixture *fx);

/* Saving may allocate too, which must neither fail nor count here. */
static bool is_as_built(fixture *fx, const tbvh_bvh *bvh) {
    const size_t calls = fx->heap.calls, failing_call = fx->heap.failing_call;
    fx->heap.failing_call = 0;
    const bool same = saves_as(bvh, fx->file);
    fx->heap.calls = calls;
    fx->heap.failing_call = failing_call;
    return same;
}

static tbvh_status expect_file(fixture *fx, tree_set *set, tbvh_status status) {
    CHECK(status == TBVH_OK ? is_as_built(fx, set->root) : !set->root);
    tree_set_free(set);
    return status;
}

static tbvh_status build(fixture *fx) {
    tree_set set;
    return expect_file(fx, &set, tree_set_build(&set, fx->first, fx->options));
}

static tbvh_status load_file(fixture *fx) {
    tree_set set;
    return expect_file(fx, &set, tree_set_load(&set, fx->file, fx->first, fx->options));
}

/* Only the outermost scene is updated, as each inner one would be a call of its own. */
static tbvh_status change(fixture *fx) {
    geometry outermost = *fx->second;
    outermost.scene_count = 0;
    const tbvh_status status =
        fx->first->instanced ? tree_set_update(&fx->trees, &outermost) : tree_set_refit(&fx->trees, fx->second);
    CHECK(is_as_built(fx, fx->trees.root) == (status != TBVH_OK));
    return status;
}

static tbvh_status save(fixture *fx) {
    unsigned char *data = NEW(unsigned char, fx->file.size);
    const size_t size = tbvh_save(fx->trees.root, data, fx->file.size);
    CHECK(size ? size == fx->file.size && same_bytes(data, fx->file.data, size) : data[0] == 0);
    free(data);
    return size ? TBVH_OK : TBVH_ERROR_MEMORY;
}

static tbvh_status convert(fixture *fx) {
    tree_set set;
    tbvh_options options = fx->options;
    options.layout = (tbvh_layout)(((int)options.layout + (int)options.quality + 1) % LAYOUTS);
    const tbvh_status status = tree_set_convert(&set, fx->trees.root, fx->first, options);
    CHECK(!set.root == (status != TBVH_OK) && is_as_built(fx, fx->trees.root));
    tree_set_free(&set);
    return status;
}

/* The buffer is made with calloc. The CPU layout has none, and loads the file in its place. */
static tbvh_status load_buffer(fixture *fx) {
    if (fx->options.layout == TBVH_LAYOUT_CPU) return load_file(fx);
    tree_set set;
    const tbvh_options options = tree_set_begin(&set, fx->first, fx->options);
    const bytes buffer = device_image(fx->trees.root);
    const tbvh_status status = tbvh_load_device_buffer(buffer.data, buffer.size, &options, &set.root);
    CHECK(!set.root == (status != TBVH_OK));
    tree_set_free(&set);
    free(buffer.data);
    return status;
}

static tbvh_status list_hits(fixture *fx) {
    const tbvh_ray ray = stack_ray();
    tbvh_hit nearest;
    size_t count = 0;
    const tbvh_status status = tbvh_intersect_all(fx->trees.root, &ray, &nearest, 1, &count, NULL);
    CHECK(status != TBVH_OK || count == fx->first->objects[0].triangles.count);
    return status;
}

static tbvh_status list_overlaps(fixture *fx) {
    const tbvh_sphere sphere = {{0, 0, 0}, 1e6f};
    const tbvh_box box = box_around(xyz(0, 0, 0), xyz(1e6, 1e6, 1e6));
    tbvh_overlap first;
    size_t in_sphere = 0, in_box = 0;
    tbvh_status status = tbvh_overlap_sphere(fx->trees.root, &sphere, &first, 1, &in_sphere, NULL);
    if (status == TBVH_OK) status = tbvh_overlap_box(fx->trees.root, &box, &first, 1, &in_box, NULL);
    CHECK(status != TBVH_OK || (in_sphere == in_box && in_box == fx->first->objects[0].triangles.count));
    return status;
}

/* Returns how many allocations there were to fail. Each attempt uses the arguments that the last one left. */
static size_t fail_each_allocation(fixture *fx, operation attempt) {
    for (size_t failing = 1;; failing++) {
        const size_t held = fx->heap.bytes;
        fx->heap.calls = 0;
        fx->heap.failing_call = failing;
        const tbvh_status status = attempt(fx);
        fx->heap.failing_call = 0;
        if (status == TBVH_OK && (fx->heap.calls < failing || attempt == change)) return failing - 1;
        CHECKF(status == TBVH_OK || (status == TBVH_ERROR_MEMORY && fx->heap.calls >= failing), "status %d", status);
        CHECKF(fx->heap.bytes == held, "allocation %zu failed, and memory leaked", failing);
        REQUIRE(fx->heap.calls >= failing);
    }
}

static void fail_in_each_tree(const geometry *first, const geometry *second, operation attempt, unsigned step) {
    for (unsigned i = 0; i < LAYOUTS * QUALITIES; i += step) {
        check_context("layout %u, quality %u", i % LAYOUTS, i / LAYOUTS);
        fixture fx;
        fx.first = first;
        fx.second = second;
        fx.options = options_for((int)(i % LAYOUTS), (int)(i / LAYOUTS));
        fx.options.threads = 3;
        fx.options.allocator = counted_heap_open(&fx.heap);
        malloc_calls = 0;
        REQUIRE(tree_set_build(&fx.trees, first, fx.options) == TBVH_OK);
        fx.file = saved(fx.trees.root);
        tbvh_segment first_segment; /* Asking for it may allocate, once. */
        (void)tbvh_get_segment(fx.trees.root, 0, &first_segment);
        CHECK(fail_each_allocation(&fx, attempt) > 0 || attempt == change);
        free(fx.file.data);
        tree_set_free(&fx.trees);
        CHECK(counted_heap_is_clean(&fx.heap) && malloc_calls == 0);
    }
}

static void fail_in_each_sample(operation attempt) {
    for (int kind = 0; kind < ALL_SAMPLE_KINDS; kind++) {
        geometry *first = geometry_sample(kind, 90, 1), *second = geometry_sample(kind, 90, 2);
        for (int i = 0; i < 20 && second->instanced; i++) geometry_add_instance(second, 0, moved(i, 0, 0), 0);
        fail_in_each_tree(first, second, attempt, first->general ? 5 : 1);
        geometry_free(first);
        geometry_free(second);
    }
}

static void builds_survive_each_failure(void) { fail_in_each_sample(build); }
static void loads_survive_each_failure(void) { fail_in_each_sample(load_file); }
static void refits_and_updates_survive_each_failure(void) { fail_in_each_sample(change); }
static void conversions_survive_each_failure(void) { fail_in_each_sample(convert); }
static void buffer_loads_survive_each_failure(void) { fail_in_each_sample(load_buffer); }

static void saves_survive_each_failure(void) {
    geometry *g = geometry_sample(SAMPLE_COMBINED, 20, 1);
    fail_in_each_tree(g, NULL, save, 5);
    geometry_free(g);
}

/* Trees from tbvh_build make their index now, and keep it. The general ones have it already. */
static void surfaces_survive_each_failure(void) {
    for (int kind = 0; kind < ALL_SAMPLE_KINDS; kind++) {
        check_context("sample %d", kind);
        geometry *g = geometry_sample(kind, 90, 1);
        tbvh_hit hits[8];
        tbvh_surface surfaces[COUNT(hits)];
        for (size_t i = 0; i < COUNT(hits); i++) {
            const tbvh_hit hit = {1, 0.25f, 0.25f, 0, instance_number(g, i % geometry_paths(g))};
            hits[i] = hit;
        }
        for (size_t failing = 1, calls = 1; calls >= failing - 1; failing++) {
            counted_heap heap;
            tree_set set;
            tbvh_options options = options_for(kind % LAYOUTS, 0);
            options.allocator = counted_heap_open(&heap);
            REQUIRE(tree_set_build(&set, g, options) == TBVH_OK);
            malloc_calls = heap.calls = 0;
            heap.failing_call = failing;
            const tbvh_status status = tbvh_get_surface_batch(set.root, hits, COUNT(hits), surfaces, NULL);
            calls = heap.calls;
            CHECK(status == (calls >= failing ? TBVH_ERROR_MEMORY : TBVH_OK));
            CHECK(g->general ? calls == 0 : calls > 0 || kind == SAMPLE_SHAPES);
            heap.failing_call = 0;
            CHECK(tbvh_get_surface_batch(set.root, hits, COUNT(hits), surfaces, NULL) == TBVH_OK);
            heap.calls = 0;
            CHECK(tbvh_get_surface(set.root, hits, surfaces, NULL) == TBVH_OK && heap.calls == 0);
            tree_set_free(&set);
            CHECK(counted_heap_is_clean(&heap) && malloc_calls == 0);
        }
        geometry_free(g);
    }
}

static void threaded_builds_survive_each_failure(void) {
    geometry *first = geometry_of(mesh_soup(THREADED_SIZE, 1)), *second = geometry_of(mesh_soup(THREADED_SIZE, 2));
    fail_in_each_tree(first, NULL, build, 5);
    fail_in_each_tree(first, second, change, 5);
    geometry_free(first);
    geometry_free(second);
}

static void long_lists_survive_each_failure(void) {
    geometry *g = geometry_of(mesh_stack(1000));
    fail_in_each_tree(g, NULL, list_hits, 1);
    fail_in_each_tree(g, NULL, list_overlaps, 1);
    geometry_free(g);
}

static void short_queries_and_batches_allocate_nothing(void) {
    geometry *g = geometry_of(mesh_stack(128));
    const ray_list list = mixed_rays(g, 5000, 8, 1);
    tbvh_hit *hits = NEW(tbvh_hit, list.count);
    const tbvh_query query = query_on_threads(3);
    for (int layout = 0; layout < LAYOUTS; layout++) {
        fixture fx;
        fx.first = g;
        fx.options = options_for(layout, 0);
        fx.options.allocator = counted_heap_open(&fx.heap);
        REQUIRE(tree_set_build(&fx.trees, g, fx.options) == TBVH_OK);
        malloc_calls = fx.heap.calls = 0;
        CHECK(tbvh_intersect_batch(fx.trees.root, list.rays, list.count, hits, &query) == TBVH_OK);
        CHECK(list_hits(&fx) == TBVH_OK && list_overlaps(&fx) == TBVH_OK);
        CHECK(fx.heap.calls == 0 && malloc_calls == 0);
        tree_set_free(&fx.trees);
    }
    free(hits);
    free(list.rays);
    geometry_free(g);
}

static void building_takes_under_three_times_the_tree(void) {
    geometry *g = geometry_of(mesh_ball(100, 0.3));
    for (int layout = 0; layout < LAYOUTS; layout++) {
        counted_heap heap;
        tree_set set;
        tbvh_options options = options_for(layout, TBVH_QUALITY_DEFAULT);
        options.threads = 16;
        options.allocator = counted_heap_open(&heap);
        REQUIRE(tree_set_build(&set, g, options) == TBVH_OK);
        const size_t size = stats_of(set.root).bytes;
        CHECKF(heap.peak < 3 * size, "layout %d: a peak of %zu bytes for a tree of %zu", layout, heap.peak, size);
        CHECKF(heap.bytes >= size && heap.bytes < size + size / 8, "layout %d: %zu bytes are held, %zu reported",
               layout, heap.bytes, size);
        tree_set_free(&set);
    }
    malloc_calls = 0;
    tree_set set;
    CHECK(tree_set_build(&set, g, options_for(0, TBVH_QUALITY_FAST)) == TBVH_OK &&
          malloc_calls > 0); /* the wrapper works */
    tree_set_free(&set);
    geometry_free(g);
}

#ifdef __linux__
static size_t resident_bytes(bytes range) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), before = (uintptr_t)range.data % page;
    const size_t pages = (before + range.size + page - 1) / page;
    unsigned char *flags = NEW(unsigned char, pages);
    REQUIRE(mincore(range.data - before, pages * page, flags) == 0);
    size_t resident = 0;
    for (size_t i = 0; i < pages; i++) resident += (flags[i] & 1u) * page;
    free(flags);
    return resident;
}

/* The trees take about 1, 3 and 9 MB, and each is the last thing that its build allocates. */
static void huge_pages_add_little_to_a_tree(void) {
    const unsigned sides[] = {110, 180, 310};
    for (size_t i = 0; i < COUNT(sides); i++) {
        mesh m = mesh_hills(sides[i]);
        const tbvh_mesh view = mesh_view(&m);
        tbvh_options options = options_for(TBVH_LAYOUT_CPU, TBVH_QUALITY_FAST);
        options.threads = 1;
        tbvh_bvh *bvh;
        watching = true;
        REQUIRE(tbvh_build(&view, &options, &bvh) == TBVH_OK);
        watching = false;
        const size_t size = stats_of(bvh).bytes, resident = resident_bytes(latest);
        CHECKF(resident >= size && resident < size + size / 8, "%zu bytes are resident, %zu reported", resident, size);
        tbvh_free(bvh);
        mesh_free(&m);
    }
}
#endif

int main(void) {
    RUN(builds_survive_each_failure);
    RUN(loads_survive_each_failure);
    RUN(refits_and_updates_survive_each_failure);
    RUN(conversions_survive_each_failure);
    RUN(buffer_loads_survive_each_failure);
    RUN(saves_survive_each_failure);
    RUN(surfaces_survive_each_failure);
    RUN(threaded_builds_survive_each_failure);
    RUN(long_lists_survive_each_failure);
    RUN(short_queries_and_batches_allocate_nothing);
    RUN(building_takes_under_three_times_the_tree);
#ifdef __linux__
    RUN(huge_pages_add_little_to_a_tree);
#endif
    return check_summary();
}
