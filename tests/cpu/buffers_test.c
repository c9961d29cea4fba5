/* Trees that come back from a device's buffer. */
#include "hidden.h"
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/counted_heap.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/untrusted.h"
#include "tiny_bvh.h"

#include <stdlib.h>
#include <string.h>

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
        status = tbvh_load_device_buffer(buffer.data, buffer.size, &options, &bvh);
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
    CHECK(tbvh_load_device_buffer(NULL, 1, NULL, &bvh) == TBVH_ERROR_ARGUMENT && !bvh);
    CHECK(tbvh_load_device_buffer(NULL, 0, NULL, &bvh) == TBVH_ERROR_TRUNCATED && !bvh);
    CHECK(tbvh_load_device_buffer(file.data, file.size, NULL, NULL) == TBVH_ERROR_ARGUMENT);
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
        REQUIRE(tbvh_load_device_buffer(buffer.data, buffer.size, &options, &scene) == TBVH_OK);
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

int main(void) {
    RUN(buffers_load_as_they_were_built);
    RUN(short_buffers_say_so);
    RUN(forged_buffers_are_refused_or_safe);
    RUN(buffers_that_no_device_holds_are_refused);
    RUN(a_mask_word_of_0_hides_an_instance);
    return check_summary();
}
