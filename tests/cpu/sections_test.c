/* Version 2 of the saved file, and the device's buffer of such trees. files_test.c cuts and damages these files. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/fixtures.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/untrusted.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <stdlib.h>
#include <string.h>

/* From docs/formats.md. */
enum { TREE_COUNT_AT = 12, TAG_SIZE = 32, CONTENTS_SIZE_AT = 8, NAME_SIZE = 4 };

static size_t next_section(bytes file, size_t at) {
    uint64_t size;
    memcpy(&size, file.data + at + CONTENTS_SIZE_AT, sizeof size);
    REQUIRE(size % TAG_SIZE == 0 && size <= file.size - at - TAG_SIZE);
    return at + TAG_SIZE + (size_t)size;
}

static size_t count_sections(bytes file, const char *name) {
    size_t count = 0;
    for (size_t at = FILE_HEADER_SIZE; at < file.size; at = next_section(file, at))
        count += same_bytes(file.data + at, name, NAME_SIZE);
    return count;
}

static bytes saved_sample(int kind, int layout) {
    geometry *g = geometry_sample(kind, 20, 1);
    tree_set set;
    REQUIRE(tree_set_build(&set, g, options_for(layout, 0)) == TBVH_OK);
    const bytes file = saved(set.root);
    tree_set_free(&set);
    geometry_free(g);
    return file;
}

static void the_sections_are_as_documented(void) {
    const size_t expected[][3] = {{1, 0, 1}, {1, 1, 1}, {1, 1, 1}, {5, 0, 2}, {3, 2, 2}, {8, 6, 4}};
    for (int i = 0; i < ALL_SAMPLE_KINDS * LAYOUTS; i++) {
        const int kind = i / LAYOUTS;
        check_context("sample %d, layout %d", kind, i % LAYOUTS);
        const bytes file = saved_sample(kind, i % LAYOUTS);
        char name[5];
        CHECK(file.data[FILE_VERSION_AT] == (kind < SAMPLE_KINDS ? 1 : 2) &&
              !tbvh_unknown_section(file.data, file.size, name));
        if (kind >= SAMPLE_KINDS) {
            const size_t *counts = expected[kind - SAMPLE_KINDS];
            CHECK(count_sections(file, "TREE") == counts[0] && file.data[TREE_COUNT_AT] == counts[0] - 1);
            CHECK(count_sections(file, "DATA") == counts[1] && count_sections(file, "MESH") == counts[2]);
        }
        free(file.data);
    }
}

static void version_1_is_written_whenever_it_suffices(void) {
    geometry *g = geometry_sample(SAMPLE_MIXED, 20, 1), *general = geometry_sample(SAMPLE_MESH_LIST, 20, 1);
    for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
        tree_set list;
        REQUIRE(tree_set_build(&list, general, b.options) == TBVH_OK);
        const tbvh_instance of_list = instance_with(list.root, scaled(1), 0);
        const bytes before = saved(b.trees.root);
        CHECK(tbvh_update_instances(b.trees.root, &of_list, 1) == TBVH_OK);
        const bytes with_list = saved(b.trees.root);
        backend_update(&b, g);
        CHECK(with_list.data[FILE_VERSION_AT] == 2 && load_and_use(with_list) == TBVH_OK &&
              saves_as(b.trees.root, before));
        backend_convert(&b, TBVH_LAYOUT_BVH4);
        const bytes converted = saved(b.trees.root);
        CHECK(converted.data[FILE_VERSION_AT] == 1);
        free(before.data);
        free(with_list.data);
        free(converted.data);
        tree_set_free(&list);
    }
    geometry_free(g);
    geometry_free(general);
}

static bytes with_section_at(bytes file, size_t at, const char *name) {
    unsigned char section[2 * TAG_SIZE] = {0};
    memcpy(section, name, NAME_SIZE);
    section[CONTENTS_SIZE_AT] = TAG_SIZE;
    const bytes pieces[] = {{file.data, at}, {section, sizeof section}, {file.data + at, file.size - at}};
    bytes longer = {NULL, 0};
    for (size_t i = 0; i < COUNT(pieces); i++) bytes_append(&longer, pieces[i]);
    seal(longer);
    return longer;
}

static void an_unknown_section_is_refused_by_name(void) {
    const bytes file = saved_sample(SAMPLE_MOVING_INSTANCES, TBVH_LAYOUT_BVH2);
    char name[5];
    for (size_t at = FILE_HEADER_SIZE;; at = next_section(file, at)) {
        check_context("before byte %zu", at);
        const bytes unknown = with_section_at(file, at, "FURS"), unprintable = with_section_at(file, at, "A\n\xff");
        const bytes repeated = with_section_at(file, at, "MESH");
        CHECK(load_and_use(unknown) == TBVH_ERROR_NEWER && load_and_use(unprintable) == TBVH_ERROR_NEWER);
        CHECK(tbvh_unknown_section(unknown.data, unknown.size, name) && strcmp(name, "FURS") == 0);
        CHECK(tbvh_unknown_section(unprintable.data, unprintable.size, name) && name[0] == 'A' && name[NAME_SIZE] == 0);
        for (size_t i = 0; i < NAME_SIZE; i++) CHECK(name[i] >= ' ' && name[i] <= '~');
        CHECK(load_and_use(repeated) == TBVH_ERROR_DAMAGED);
        free(unknown.data);
        free(unprintable.data);
        free(repeated.data);
        if (at == file.size) break;
    }
    CHECK(!tbvh_unknown_section(NULL, 0, name) && !tbvh_unknown_section(NULL, file.size, name));
    free(file.data);
}

static void sizes_that_wrap_around_are_refused(void) {
    const uint64_t sizes[] = {UINT64_MAX, UINT64_MAX - TAG_SIZE + 1, (uint64_t)1 << 63, (uint64_t)1 << 32, 1, 0};
    const bytes file = saved_sample(SAMPLE_CURVES, TBVH_LAYOUT_CPU);
    for (size_t at = FILE_HEADER_SIZE; at < file.size; at = next_section(file, at)) {
        for (size_t i = 0; i < COUNT(sizes); i++) {
            bytes forged = {NULL, 0};
            bytes_append(&forged, file);
            memcpy(forged.data + at + CONTENTS_SIZE_AT, &sizes[i], sizeof sizes[i]);
            seal(forged);
            CHECKF(load_and_use(forged) != TBVH_OK, "size %zu at %zu", i, at);
            free(forged.data);
        }
    }
    free(file.data);
}

/* load_and_use cannot know what list to refit a tree to, and here the list is at hand. */
static void forged_lists_are_safe_to_refit(void) {
    const tbvh_ray rays[] = {ray_along(xyz(-9, -8, -7), xyz(1, 1, 1)), stack_ray()};
    for (int kind = SAMPLE_MESH_LIST; kind <= SAMPLE_CURVES; kind++) {
        geometry *g = geometry_sample(kind, 20, 1);
        const bytes file = saved_sample(kind, kind % LAYOUTS);
        size_t refitted = 0;
        for (size_t at = FILE_HEADER_SIZE; at < file.size; at += 4) {
            file.data[at] ^= (unsigned char)(at / 4 % 3 + 1);
            seal(file);
            tree_set set;
            if (tree_set_load(&set, file, g, options_for(0, 0)) == TBVH_OK && tree_set_refit(&set, g) == TBVH_OK) {
                query_in_every_way(set.root, rays, COUNT(rays));
                refitted++;
            }
            tree_set_free(&set);
            file.data[at] ^= (unsigned char)(at / 4 % 3 + 1);
        }
        CHECK(refitted > 0);
        free(file.data);
        geometry_free(g);
    }
}

static void forge_buffer(bytes buffer) {
    size_t loaded = 0, refused = 0;
    rng r = 1;
    for (size_t at = 0; at < buffer.size; at += 4 * (1 + random_below(&r, buffer.size / 2000 + 1))) {
        const size_t byte = at + (random_below(&r, 2) ? 0 : random_below(&r, 4));
        const unsigned char change = (unsigned char)(1u << random_below(&r, 8));
        buffer.data[byte] ^= change;
        ++*(load_buffer_and_use(buffer) == TBVH_OK ? &loaded : &refused);
        buffer.data[byte] ^= change;
    }
    CHECK(loaded > 0 && refused > 0);
}

static void buffers_load_and_are_checked(void) {
    for (int kind = SAMPLE_KINDS; kind < ALL_SAMPLE_KINDS; kind++) {
        check_context("sample %d", kind);
        geometry *g = geometry_sample(kind, 20, 1);
        query_set q = query_set_varied(g, EVERYTHING, VARY_ALL, 60, 10);
        for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
            if ((int)b.options.layout != (int)b.options.quality + 1) continue;
            const bytes buffer = device_image(b.trees.root), half = {buffer.data, buffer.size / 2};
            tree_set_free(&b.trees);
            const tbvh_options options = tree_set_begin(&b.trees, g, b.options);
            tbvh_bvh *loaded;
            REQUIRE(tbvh_load_device_buffer(buffer.data, buffer.size, &options, &loaded) == TBVH_OK);
            tree_set_adopt(&b.trees, g, loaded);
            check_answers(&b, &q);
            check_surfaces(&b, &q);
            backend_reload(&b);
            CHECK(load_buffer_and_use(half) != TBVH_OK);
            if ((int)b.options.quality == kind % QUALITIES) forge_buffer(buffer);
            free(buffer.data);
        }
        query_set_free(&q);
        geometry_free(g);
    }
}

/* The sample has every section and every feature. */
static void version_2_files_still_load(void) {
    geometry *g = geometry_sample(SAMPLE_COMBINED, 16, 1);
    query_set q = query_set_varied(g, EVERYTHING, VARY_ALL, 300, 30);
    check_fixtures(&q, 2, "scene");
    query_set_free(&q);
    geometry_free(g);
}

int main(void) {
    RUN(the_sections_are_as_documented);
    RUN(version_1_is_written_whenever_it_suffices);
    RUN(an_unknown_section_is_refused_by_name);
    RUN(sizes_that_wrap_around_are_refused);
    RUN(forged_lists_are_safe_to_refit);
    RUN(buffers_load_and_are_checked);
    RUN(version_2_files_still_load);
    return check_summary();
}
