/* Hidden instances, scenes that are edited, and trees that come back from a device's buffer. */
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

/* From docs/formats.md. */
enum { QUAD = 16, SLOTS_AT = 8, TAIL_BYTES = 256 };
enum { SLOT_BYTES = 128, INVERSE_BYTES = 48, NUMBER_AT = 48, MASK_AT = 52, OFFSET_AT = 56, TREE_AT = 60 };

static uint32_t word_at(const unsigned char *at) {
    uint32_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

static void set_word(unsigned char *at, size_t value) {
    const uint32_t word = (uint32_t)value;
    memcpy(at, &word, sizeof word);
}

static unsigned char *slot_of(bytes buffer, size_t instance) {
    unsigned char *slot = buffer.data + (size_t)QUAD * word_at(buffer.data + SLOTS_AT) + SLOT_BYTES;
    while (word_at(slot + NUMBER_AT) != instance) slot += SLOT_BYTES;
    return slot;
}

/* ---- What is expected of hidden instances ---- */

/* Of a sample's instances, 1, 5, 9 and 13 are hidden but keep their trees, and 3, 7 and 11 have none. */
static bool is_hidden(size_t instance) { return instance % 2 == 1; }
static bool lacks_tree(size_t instance) { return instance % 4 == 3; }

static void check_hidden(const backend *b, const query_set *q) {
    check_answers(b, q);
    check_all_hits(b, q);
    const geometry *g = q->geom;
    size_t shown = 0, in_box, in_sphere;
    for (size_t i = 0; i < g->instance_count; i++) {
        tbvh_instance instance;
        CHECK(tbvh_get_instance(b->trees.root, i, &instance) && !instance.bvh == lacks_tree(i));
        if (!is_hidden(i)) shown += object_prims(object_of_instance(g, i));
    }
    const tbvh_sphere sphere = sphere_at(xyz(0, 0, 0), INFINITY);
    const tbvh_box box = box_around(xyz(0, 0, 0), xyz(1e6, 1e6, 1e6));
    CHECK(tbvh_overlap_box(b->trees.root, &box, NULL, 0, &in_box, NULL) == TBVH_OK && in_box == shown);
    CHECK(tbvh_overlap_sphere(b->trees.root, &sphere, NULL, 0, &in_sphere, NULL) == TBVH_OK && in_sphere == shown);
}

/* ---- A device's buffer ---- */

/* As a device might hold the tree: with a scene's trees backwards, with any numbers, and with garbage all round. */
static bytes scattered(const tbvh_bvh *bvh) {
    const size_t count = tbvh_segment_count(bvh), hole = (size_t)3 * QUAD;
    bytes buffer = {NULL, tbvh_device_size(bvh) + count * hole};
    buffer.data = (unsigned char *)memset(NEW(unsigned char, buffer.size), 0xa5, buffer.size);
    size_t *offsets = NEW(size_t, count), end = buffer.size;
    tbvh_segment segment;
    for (size_t i = 0; tbvh_get_segment(bvh, i, &segment); i++) {
        if (i > 0) offsets[i] = end -= segment.size + hole;
        memcpy(buffer.data + offsets[i], segment.bytes, segment.size - TAIL_BYTES);
    }
    for (size_t i = 0; count > 1 && i < stats_of(bvh).prims; i++) {
        unsigned char *slot = slot_of(buffer, i);
        set_word(slot + OFFSET_AT, offsets[word_at(slot + TREE_AT) + 1] / QUAD);
        set_word(slot + TREE_AT, i % 3 ? 1000 * i : TBVH_NONE);
    }
    free(offsets);
    return buffer;
}

static void for_each_buffer(size_t prims, void (*check)(const tbvh_bvh *bvh, bytes buffer)) {
    for (int kind = 0; kind < SAMPLE_KINDS; kind++) {
        for (int layout = TBVH_LAYOUT_BVH2; layout < LAYOUTS; layout++) {
            check_context("sample %d, layout %d", kind, layout);
            geometry *g = geometry_sample(kind, prims, 1);
            if (g->instanced) g->instance_count = 7;
            tree_set set;
            REQUIRE(tree_set_build(&set, g, options_for(layout, kind % QUALITIES)) == TBVH_OK);
            const bytes buffer = scattered(set.root);
            check(set.root, buffer);
            free(buffer.data);
            tree_set_free(&set);
            geometry_free(g);
        }
    }
}

static void load_with_each_failure(const tbvh_bvh *original, bytes buffer) {
    const bytes file = saved(original);
    counted_heap heap;
    tbvh_options options = untrusting_options(0);
    tbvh_status status = TBVH_ERROR_MEMORY;
    for (size_t failing = 1; status == TBVH_ERROR_MEMORY; failing++) {
        options.allocator = counted_heap_open(&heap);
        heap.failing_call = failing;
        tbvh_bvh *bvh;
        status = tbvh_load_device(buffer.data, buffer.size, &options, &bvh);
        CHECK(status == TBVH_OK ? failing > heap.calls && saves_as(bvh, file) : status == TBVH_ERROR_MEMORY && !bvh);
        tbvh_free(bvh);
        CHECK(counted_heap_is_clean(&heap));
    }
    free(file.data);
}

/* The copy is misaligned, and ends where its allocation does, so that AddressSanitizer sees any read past it. */
static void cut_short(const tbvh_bvh *original, bytes buffer) {
    (void)original;
    const size_t needed = buffer.size - (size_t)3 * QUAD;
    for (size_t size = needed % 61; size <= needed; size += 61) {
        unsigned char *memory = NEW(unsigned char, size + 1);
        const bytes copy = {(unsigned char *)memcpy(memory + 1, buffer.data, size), size};
        CHECKF(load_buffer_and_use(copy) == (size < needed ? TBVH_ERROR_TRUNCATED : TBVH_OK), "size %zu", size);
        free(memory);
    }
}

/* The three layouts each take every third word, and so share the words of the headers and the slots. */
static void forge_words(const tbvh_bvh *original, bytes buffer) {
    size_t loaded = 0, refused = 0;
    rng r = 1;
    for (size_t word = (size_t)stats_of(original).layout - TBVH_LAYOUT_BVH2; word < buffer.size / 4; word += 3) {
        unsigned char *at = buffer.data + 4 * word;
        const uint32_t kept = word_at(at);
        const uint32_t forgeries[] = {0, ~0u, kept + 1, kept - 1, kept ^ 1u << random_below(&r, 32), 0x7f800000u};
        set_word(at, forgeries[random_below(&r, COUNT(forgeries))]);
        const tbvh_status status = load_buffer_and_use(buffer);
        CHECKF(status == TBVH_OK || status == TBVH_ERROR_DAMAGED || status == TBVH_ERROR_TRUNCATED, "%d", status);
        ++*(status == TBVH_OK ? &loaded : &refused);
        set_word(at, kept);
    }
    CHECK(loaded > 0 && refused > 0);
}

static void buffers_load_as_they_were_built(void) { for_each_buffer(100, load_with_each_failure); }
static void short_buffers_say_so(void) { for_each_buffer(8, cut_short); }
static void forged_buffers_are_refused_or_safe(void) { for_each_buffer(4, forge_words); }

static void buffers_that_no_device_holds_are_refused(void) {
    geometry *g = geometry_instanced();
    geometry_add_mesh(g, mesh_stack(1));
    for (int i = 0; i < 2; i++) geometry_add_instance(g, 0, moved(i, 0, 0), 0);
    tree_set set;
    REQUIRE(tree_set_build(&set, g, options_for(TBVH_LAYOUT_BVH2, 0)) == TBVH_OK);
    tbvh_segment tree;
    REQUIRE(tbvh_get_segment(set.root, 1, &tree));
    bytes buffer = device_image(set.root);
    const bytes block = {(unsigned char *)memcpy(NEW(unsigned char, tree.size), tree.bytes, tree.size), tree.size};
    bytes_append(&buffer, block);
    unsigned char *offset = slot_of(buffer, 1) + OFFSET_AT;
    const size_t end = tree.offset + tree.size;
    set_word(offset, end / QUAD);
    CHECK(load_buffer_and_use(buffer) == TBVH_OK);
    /* The second tree is sound, but starts in the last gap of the first. */
    memcpy(buffer.data + end - QUAD, block.data, block.size);
    set_word(offset, end / QUAD - 1);
    CHECK(load_buffer_and_use(buffer) == TBVH_ERROR_DAMAGED);
    set_word(offset, 0); /* only a hidden instance may lack a tree */
    CHECK(load_buffer_and_use(buffer) == TBVH_ERROR_DAMAGED);
    set_word(offset, UINT32_MAX);
    CHECK(load_buffer_and_use(buffer) == TBVH_ERROR_TRUNCATED);
    free(block.data);
    free(buffer.data);
    tree_set_free(&set);

    REQUIRE(tree_set_build(&set, g, options_for(TBVH_LAYOUT_CPU, 0)) == TBVH_OK);
    const bytes file = saved(set.objects[0]), cpu_block = {file.data + FILE_HEADER_SIZE, file.size - FILE_HEADER_SIZE};
    CHECK(load_buffer_and_use(cpu_block) == TBVH_ERROR_DAMAGED && load_buffer_and_use(file) == TBVH_ERROR_DAMAGED);
    tbvh_bvh *bvh;
    CHECK(tbvh_load_device(NULL, 1, NULL, &bvh) == TBVH_ERROR_ARGUMENT && !bvh);
    CHECK(tbvh_load_device(NULL, 0, NULL, &bvh) == TBVH_ERROR_TRUNCATED && !bvh);
    CHECK(tbvh_load_device(file.data, file.size, NULL, NULL) == TBVH_ERROR_ARGUMENT);
    free(file.data);
    tree_set_free(&set);
    geometry_free(g);
}

/* The hidden instances keep their boxes here, so that queries reach their slots and only the mask word stops them. */
static void a_mask_word_of_0_hides_an_instance(void) {
    geometry *g = geometry_sample(SAMPLE_MIXED, 100, 1), *expected = geometry_sample(SAMPLE_MIXED, 100, 1);
    query_set q = query_set_of_even_instances(expected, 300, 40);
    for (backend b = backends_of_quality(g, TBVH_QUALITY_FAST); backend_next(&b);) {
        if (b.options.layout == TBVH_LAYOUT_CPU) continue;
        const bytes buffer = scattered(b.trees.root);
        for (size_t i = 0; i < g->instance_count; i++) {
            unsigned char *slot = slot_of(buffer, i);
            if (is_hidden(i)) set_word(slot + MASK_AT, 0);
            if (lacks_tree(i)) set_word((unsigned char *)memset(slot, 0, INVERSE_BYTES) + OFFSET_AT, 0);
        }
        const tbvh_options options = untrusting_options(0);
        tbvh_bvh *scene;
        REQUIRE(tbvh_load_device(buffer.data, buffer.size, &options, &scene) == TBVH_OK);
        const bytes file = saved(scene);
        backend_load(&b, file);
        CHECK(saves_as(b.trees.root, file) && tbvh_segment_count(b.trees.root) == tbvh_segment_count(scene));
        check_hidden(&b, &q);
        CHECK(load_buffer_and_use(buffer) == TBVH_OK);
        tbvh_free(scene);
        free(file.data);
        free(buffer.data);
    }
    query_set_free(&q);
    geometry_free(g);
    geometry_free(expected);
}

/* ---- Editable scenes ---- */

static tbvh_options editable(tbvh_options options) {
    options.editable = true;
    return options;
}

static tbvh_instance instance_of(tbvh_bvh *tree, affine transform) {
    tbvh_instance instance = {tree, {0}, 0};
    memcpy(instance.transform, transform.m, sizeof instance.transform);
    return instance;
}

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
    REQUIRE(tbvh_load_device(buffer.data, buffer.size, NULL, &scene) == TBVH_OK);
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
            status = from_buffer ? tbvh_load_device(m.buffer.data, m.buffer.size, &options, &loaded)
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
    RUN(buffers_load_as_they_were_built);
    RUN(short_buffers_say_so);
    RUN(forged_buffers_are_refused_or_safe);
    RUN(buffers_that_no_device_holds_are_refused);
    RUN(a_mask_word_of_0_hides_an_instance);
    RUN(instances_hide_and_come_back);
    RUN(hidden_instances_have_the_documented_bytes);
    RUN(only_editable_scenes_hide_and_none_takes_a_wrong_tree);
    RUN(thousands_of_edits_copy_only_what_is_new);
    RUN(a_growing_top_level_seldom_moves_a_tree);
    RUN(thousands_of_trees_among_hidden_instances);
    RUN(failed_edits_and_loads_change_nothing);
    return check_summary();
}
