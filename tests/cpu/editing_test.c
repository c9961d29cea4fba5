/* Editable scenes: hidden instances, and trees that keep their offsets. */
#include "hidden.h"
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/counted_heap.h"
#include "tests/kit/device.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/untrusted.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static tbvh_options editable(tbvh_options options) {
    options.editable = true;
    return options;
}

static tbvh_instance instance_of(tbvh_bvh *tree, affine transform) { return instance_with(tree, transform, 0); }

/* The sample's instances, with each way to hide one. The result is for free(). */
static tbvh_instance *instances_with_hidden(const geometry *g, const tree_set *set) {
    const affine unusable[] = {scaled(0), stretched(xyz(1, 0, 1), xyz(1, 2, 3)), moved(NAN, 0, 0), scaled(INFINITY)};
    tbvh_instance *instances = NEW(tbvh_instance, g->instance_count);
    for (size_t i = 0; i < g->instance_count; i++) {
        const instance_desc *given = &g->instances[i];
        const bool by_transform = is_hidden(i) && !lacks_tree(i);
        instances[i] = instance_of(lacks_tree(i) ? NULL : set->objects[given->object],
                                   by_transform ? unusable[i / 4 % COUNT(unusable)] : given->transform);
        instances[i].mask = given->mask;
    }
    return instances;
}

static void check_as_given(const tbvh_bvh *scene, const tbvh_instance *instances, size_t count, bool same_trees) {
    tbvh_instance found;
    for (size_t i = 0; i < count && CHECK(tbvh_get_instance(scene, i, &found)); i++) {
        CHECK(same_trees ? found.bvh == instances[i].bvh : !found.bvh == !instances[i].bvh);
        CHECK(found.mask == instances[i].mask);
        CHECK(same_bytes(found.transform, instances[i].transform, sizeof found.transform));
    }
    CHECK(stats_of(scene).prims == count);
}

static void instances_hide_and_come_back(void) {
    geometry *g = geometry_sample(SAMPLE_MIXED, 100, 1), *expected = geometry_sample(SAMPLE_MIXED, 100, 1);
    query_set all = query_set_of_sample(g, EVERYTHING, 200, 20), some = query_set_of_even_instances(expected, 300, 40);
    const size_t count = g->instance_count;
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        b.options.editable = true;
        backend_reload(&b);
        tbvh_instance *instances = instances_with_hidden(g, &b.trees);
        CHECK(tbvh_update_instances(b.trees.root, instances, count) == TBVH_OK);
        CHECK(stats_of(b.trees.root).left_out == count / 2);
        check_as_given(b.trees.root, instances, count, true);
        if (b.scene) device_update(b.scene, b.trees.root);
        check_hidden(&b, &some);
        const bytes with_hidden = saved(b.trees.root);

        backend_update(&b, g);
        CHECK(stats_of(b.trees.root).left_out == 0);
        check_answers(&b, &all);

        backend_load(&b, with_hidden);
        CHECK(saves_as(b.trees.root, with_hidden));
        check_as_given(b.trees.root, instances, count, false);
        check_hidden(&b, &some);
        free(with_hidden.data);
        free(instances);
    }
    query_set_free(&all);
    query_set_free(&some);
    geometry_free(g);
    geometry_free(expected);
}

static tbvh_bvh *stack_tree(size_t triangles, const tbvh_options *options) {
    mesh m = mesh_stack(triangles);
    const tbvh_mesh view = mesh_view(&m);
    tbvh_bvh *tree;
    REQUIRE(tbvh_build(&view, options, &tree) == TBVH_OK);
    mesh_free(&m);
    return tree;
}

static void hidden_instances_have_the_documented_bytes(void) {
    const tbvh_options options = editable(options_for(TBVH_LAYOUT_BVH4, 0));
    const unsigned char zeros[INVERSE_BYTES] = {0};
    tbvh_bvh *tree = stack_tree(1, &options), *scene;
    const tbvh_instance instances[] = {instance_of(NULL, moved(1, 2, 3)), instance_of(tree, scaled(1e-39))};
    REQUIRE(tbvh_build_instances(instances, COUNT(instances), &options, &scene) == TBVH_OK);
    tbvh_free(tree);
    tbvh_segment segment;
    REQUIRE(tbvh_segment_count(scene) == 2 && tbvh_get_segment(scene, 1, &segment));
    const bytes buffer = device_image(scene);
    for (size_t i = 0; i < COUNT(instances); i++) {
        const unsigned char *slot = slot_of(buffer, i);
        CHECK(same_bytes(slot, zeros, sizeof zeros) && word_at(slot + MASK_AT) == 0);
        CHECK(word_at(slot + OFFSET_AT) == (i ? segment.offset / QUAD : 0));
    }
    CHECK(stats_of(scene).bounds.lo[0] > stats_of(scene).bounds.hi[0]);
    free(buffer.data);
    tbvh_free(scene);
}

static void only_editable_scenes_hide_and_none_takes_a_wrong_tree(void) {
    for (int layout = 0; layout < LAYOUTS; layout++) {
        const tbvh_options fixed = options_for(layout, 0), options = editable(fixed);
        const tbvh_options other = options_for((layout + 1) % LAYOUTS, 0);
        tbvh_bvh *tree = stack_tree(1, &fixed), *wrong = stack_tree(1, &other), *scene, *loaded;
        tbvh_instance pair[] = {instance_of(NULL, scaled(1)), instance_of(tree, scaled(0))};
        CHECK(tbvh_build_instances(pair, 1, &fixed, &scene) == TBVH_ERROR_INSTANCE);
        CHECK(tbvh_build_instances(pair + 1, 1, &fixed, &scene) == TBVH_ERROR_TRANSFORM);

        /* A scene with no trees at all. */
        REQUIRE(tbvh_build_instances(pair, 1, &options, &scene) == TBVH_OK);
        const bytes file = saved(scene);
        CHECK(file.data[FILE_VERSION_AT] == 1 && load_and_use(file) == TBVH_OK);
        REQUIRE(tbvh_load(file.data, file.size, NULL, &loaded) == TBVH_OK);
        check_as_given(loaded, pair, 1, true);
        CHECK(tbvh_segment_count(loaded) <= 1 && tbvh_update_instances(loaded, pair, 1) == TBVH_ERROR_INSTANCE);

        pair[1].bvh = wrong;
        CHECK(tbvh_update_instances(scene, pair, 2) == TBVH_ERROR_INSTANCE);
        pair[1].bvh = loaded;
        CHECK(tbvh_update_instances(scene, pair, 2) == TBVH_ERROR_INSTANCE && saves_as(scene, file));
        free(file.data);
        tbvh_bvh *const all[] = {tree, wrong, scene, loaded};
        for (size_t i = 0; i < COUNT(all); i++) tbvh_free(all[i]);
    }
}

/* A program's own copy of a scene, kept as tbvh_device_size says. */
enum { MOST_TREES = 24 };
typedef struct mirror {
    bytes buffer;
    tbvh_segment segments[MOST_TREES + 1];
    size_t count, growths;
} mirror;

/* Returns how many segments it had to copy, and checks that the buffer then holds them all. */
static size_t update_mirror(mirror *m, const tbvh_bvh *scene) {
    const size_t size = tbvh_device_size(scene);
    if (size != m->buffer.size) {
        REQUIRE(size >= m->buffer.size + m->buffer.size / 2);
        const bytes more = {NEW(unsigned char, size - m->buffer.size), size - m->buffer.size};
        bytes_append(&m->buffer, more);
        free(more.data);
        m->growths++;
    }
    const mirror before = *m;
    size_t copied = 0;
    m->count = tbvh_segment_count(scene);
    for (size_t i = 0; i < m->count; i++) {
        tbvh_segment *segment = &m->segments[i];
        REQUIRE(i <= MOST_TREES && tbvh_get_segment(scene, i, segment) && segment->offset + segment->size <= size);
        bool is_held = false;
        for (size_t k = 0; k < before.count; k++) is_held |= before.segments[k].revision == segment->revision;
        if (!is_held) memcpy(m->buffer.data + segment->offset, segment->bytes, segment->size);
        copied += !is_held;
    }
    for (size_t i = 0; i < m->count; i++)
        CHECK(same_bytes(m->buffer.data + m->segments[i].offset, m->segments[i].bytes, m->segments[i].size));
    return copied;
}

/* Instance i is a stack of triangles at x = 2i. The scene that comes back from the buffer must have each where it was.
 */
static void check_stacks(bytes buffer, const tbvh_instance *instances, size_t count) {
    tbvh_bvh *scene;
    REQUIRE(tbvh_load_device_buffer(buffer.data, buffer.size, NULL, &scene) == TBVH_OK);
    for (size_t i = 0; i < count; i++) {
        const tbvh_ray ray = ray_along(xyz(2 * (double)i + 0.25, 0.25, 0), xyz(0, 0, 1));
        size_t hits;
        CHECK(tbvh_intersect_all(scene, &ray, NULL, 0, &hits, NULL) == TBVH_OK);
        CHECK(hits == (instances[i].bvh ? stats_of(instances[i].bvh).prims : 0));
    }
    tbvh_free(scene);
}

static void thousands_of_edits_copy_only_what_is_new(void) {
    for (int layout = TBVH_LAYOUT_BVH2; layout < LAYOUTS; layout++) {
        const tbvh_options options = editable(options_for(layout, TBVH_QUALITY_FAST));
        tbvh_instance instances[MOST_TREES];
        for (size_t i = 0; i < MOST_TREES; i++) instances[i] = instance_of(NULL, moved(2 * (double)i, 0, 0));
        tbvh_bvh *scene;
        REQUIRE(tbvh_build_instances(NULL, 0, &options, &scene) == TBVH_OK);
        const size_t empty_size = tbvh_device_size(scene);
        mirror m;
        memset(&m, 0, sizeof m);
        size_t most_bytes = 0;
        rng r = (rng)layout;
        for (int step = 0; step < 1500; step++) {
            check_context("layout %d, step %d", layout, step);
            /* One or two neighbours each lose their tree, and may get a new one. */
            const size_t first = random_below(&r, MOST_TREES - 1), end = first + 1 + random_below(&r, 2);
            size_t added = 0, held_bytes = 0;
            for (size_t i = first; i < end; i++) {
                instances[i].bvh = random_below(&r, 3) ? stack_tree((size_t)log_uniform(&r, 1, 200), &options) : NULL;
                added += instances[i].bvh != NULL;
            }
            REQUIRE(tbvh_update_instances(scene, instances, MOST_TREES) == TBVH_OK);
            for (size_t i = first; i < end; i++) tbvh_free(instances[i].bvh);
            CHECK(update_mirror(&m, scene) == 1 + added);
            for (size_t i = 1; i < m.count; i++) held_bytes += m.segments[i].size;
            most_bytes = held_bytes > most_bytes ? held_bytes : most_bytes;
            if (step % 100 == 0) check_stacks(m.buffer, instances, MOST_TREES);
        }
        CHECKF(m.buffer.size <= 2 * (empty_size + most_bytes), "%zu bytes for %zu", m.buffer.size, most_bytes);
        free(m.buffer.data);
        tbvh_free(scene);
    }
}

static void a_growing_top_level_seldom_moves_a_tree(void) {
    enum { MOST = 600, TREES = 8 };
    const tbvh_options fixed = options_for(TBVH_LAYOUT_CWBVH, TBVH_QUALITY_FAST), options = editable(fixed);
    tbvh_instance *instances = NEW(tbvh_instance, MOST);
    for (size_t i = 0; i < MOST; i++) {
        tbvh_bvh *tree = i < TREES ? stack_tree(300 + i, &options) : instances[i % TREES].bvh;
        instances[i] = instance_of(tree, moved(2 * (double)i, 0, 0));
    }
    tbvh_bvh *scene, *packed;
    REQUIRE(tbvh_build_instances(instances, TREES, &options, &scene) == TBVH_OK);
    mirror m;
    memset(&m, 0, sizeof m);
    update_mirror(&m, scene);
    size_t moves = 0;
    for (size_t count = TREES + 1; count <= MOST; count++) {
        REQUIRE(tbvh_update_instances(scene, instances, count) == TBVH_OK);
        const size_t moved_trees = update_mirror(&m, scene) - 1;
        CHECK(moved_trees < TREES);
        moves += moved_trees > 0;
    }
    CHECKF(moves >= 2 && moves <= 4 && m.growths <= 4, "%zu moves, %zu growths", moves, m.growths);
    check_stacks(m.buffer, instances, MOST);

    /* Whatever has moved, the file is that of a scene that was never edited. */
    REQUIRE(tbvh_build_instances(instances, MOST, &fixed, &packed) == TBVH_OK);
    const bytes file = saved(packed);
    CHECK(saves_as(scene, file));
    /* The room stays when the instances go, so they can return for nothing. */
    CHECK(tbvh_update_instances(scene, instances, TREES) == TBVH_OK && update_mirror(&m, scene) == 1);
    CHECK(tbvh_update_instances(scene, instances, MOST) == TBVH_OK && update_mirror(&m, scene) == 1);
    for (size_t i = 0; i < TREES; i++) tbvh_free(instances[i].bvh);
    tbvh_free(scene);
    tbvh_free(packed);
    free(file.data);
    free(m.buffer.data);
    free(instances);
}

/* Threads build this top level, and thousands of its trees lie in the holes that others left. */
static void thousands_of_trees_among_hidden_instances(void) {
    tbvh_options options = editable(options_for(TBVH_LAYOUT_BVH4, TBVH_QUALITY_DEFAULT));
    options.threads = 3;
    tbvh_instance *instances = NEW(tbvh_instance, THREADED_SIZE);
    for (size_t i = 0; i < THREADED_SIZE; i++) instances[i] = instance_of(NULL, moved(2 * (double)i, 0, 0));
    tbvh_bvh *scene;
    REQUIRE(tbvh_build_instances(instances, THREADED_SIZE, &options, &scene) == TBVH_OK);
    CHECK(stats_of(scene).left_out == THREADED_SIZE);
    size_t size = 0;
    for (size_t step = 3; step <= 6; step += 3) {
        size = tbvh_device_size(scene);
        for (size_t i = 0; i < THREADED_SIZE; i += step) instances[i].bvh = stack_tree(1 + i % 5, &options);
        REQUIRE(tbvh_update_instances(scene, instances, THREADED_SIZE) == TBVH_OK);
        for (size_t i = 0; i < THREADED_SIZE; i += step) tbvh_free(instances[i].bvh);
    }
    CHECK(tbvh_device_size(scene) == size);
    const bytes buffer = device_image(scene);
    check_stacks(buffer, instances, THREADED_SIZE);
    free(buffer.data);
    free(instances);
    tbvh_free(scene);
}

static void failed_edits_and_loads_change_nothing(void) {
    enum { MORE = 100 };
    counted_heap heap;
    tbvh_options options = editable(options_for(TBVH_LAYOUT_BVH2, 0));
    options.allocator = counted_heap_open(&heap);
    tbvh_bvh *trees[] = {stack_tree(5, &options), stack_tree(9, &options), NULL, stack_tree(7, &options)}, *scene;
    tbvh_instance instances[MORE];
    for (size_t i = 0; i < MORE; i++) instances[i] = instance_of(trees[i % COUNT(trees)], moved(2 * (double)i, 0, 0));
    REQUIRE(tbvh_build_instances(instances, 3, &options, &scene) == TBVH_OK);
    mirror m;
    memset(&m, 0, sizeof m);
    update_mirror(&m, scene);
    const size_t held = heap.bytes, size = tbvh_device_size(scene);
    tbvh_status status;
    for (heap.failing_call = 1;; heap.failing_call++) {
        heap.calls = 0;
        status = tbvh_update_instances(scene, instances, MORE);
        if (status != TBVH_ERROR_MEMORY) break;
        CHECK(heap.bytes == held && tbvh_device_size(scene) == size && update_mirror(&m, scene) == 0);
    }
    CHECK(status == TBVH_OK && heap.failing_call > 1 && update_mirror(&m, scene) == 4);
    check_stacks(m.buffer, instances, MORE);

    const bytes file = saved(scene);
    for (int from_buffer = 0; from_buffer < 2; from_buffer++) {
        tbvh_bvh *loaded = NULL;
        for (heap.failing_call = 1, status = TBVH_ERROR_MEMORY; status == TBVH_ERROR_MEMORY; heap.failing_call++) {
            heap.calls = 0;
            status = from_buffer ? tbvh_load_device_buffer(m.buffer.data, m.buffer.size, &options, &loaded)
                                 : tbvh_load(file.data, file.size, &options, &loaded);
        }
        heap.failing_call = 0;
        REQUIRE(status == TBVH_OK && saves_as(loaded, file));
        /* What loads is editable too. */
        tbvh_instance again[MORE + 1];
        for (size_t i = 0; i <= MORE; i++) CHECK(tbvh_get_instance(loaded, i % MORE, &again[i]));
        mirror copy;
        memset(&copy, 0, sizeof copy);
        update_mirror(&copy, loaded);
        check_stacks(copy.buffer, instances, MORE);
        CHECK(tbvh_update_instances(loaded, again, MORE + 1) == TBVH_OK && update_mirror(&copy, loaded) == 1);
        free(copy.buffer.data);
        tbvh_free(loaded);
    }
    for (size_t i = 0; i < COUNT(trees); i++) tbvh_free(trees[i]);
    tbvh_free(scene);
    CHECK(counted_heap_is_clean(&heap));
    free(file.data);
    free(m.buffer.data);
}

int main(void) {
    RUN(instances_hide_and_come_back);
    RUN(hidden_instances_have_the_documented_bytes);
    RUN(only_editable_scenes_hide_and_none_takes_a_wrong_tree);
    RUN(thousands_of_edits_copy_only_what_is_new);
    RUN(a_growing_top_level_seldom_moves_a_tree);
    RUN(thousands_of_trees_among_hidden_instances);
    RUN(failed_edits_and_loads_change_nothing);
    return check_summary();
}
