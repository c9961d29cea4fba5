/* Saved trees that are short, damaged, newer or old. features_test.c traces those that are sound. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/device.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/fixtures.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/untrusted.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The copy is misaligned, and ends where its allocation does, so that AddressSanitizer sees any read past it. */
static tbvh_status load_copy(bytes file, size_t size) {
    unsigned char *memory = NEW(unsigned char, size + 1);
    const bytes copy = {memory + 1, size};
    memcpy(copy.data, file.data, size < file.size ? size : file.size);
    const tbvh_status status = load_and_use(copy);
    free(memory);
    return status;
}

/* The files of version 2 are larger, so each sample comes in one layout, and a test tries only some of its places. */
static size_t step_in(bytes file) { return file.data[FILE_VERSION_AT] == 1 ? 1 : file.size / 6000 * 2 + 3; }

static void for_each_file(void (*check)(bytes file)) {
    for (int i = 0; i < ALL_SAMPLE_KINDS * LAYOUTS; i++) {
        if (i / LAYOUTS >= SAMPLE_KINDS && i % LAYOUTS != i / LAYOUTS % LAYOUTS) continue;
        check_context("sample %d, layout %d", i / LAYOUTS, i % LAYOUTS);
        geometry *g = geometry_sample(i / LAYOUTS, 20, 1);
        if (g->instanced && !g->general) g->instance_count = 5;
        tree_set set;
        REQUIRE(tree_set_build(&set, g, options_for(i % LAYOUTS, i % QUALITIES)) == TBVH_OK);
        const bytes file = saved(set.root);
        CHECK(load_copy(file, file.size) == TBVH_OK);
        check(file);
        free(file.data);
        tree_set_free(&set);
        geometry_free(g);
    }
}

static void cut_short(bytes file) {
    for (size_t size = 0; size < file.size; size += step_in(file))
        CHECKF(load_copy(file, size) == TBVH_ERROR_TRUNCATED, "size %zu", size);
    for (bytes part = {file.data, file.size - 16}; part.size >= FILE_HEADER_SIZE; part.size -= 16) {
        seal(part);
        CHECKF(load_copy(part, part.size) == TBVH_ERROR_DAMAGED, "sealed at size %zu", part.size);
    }
}

static void flip_bits(bytes file) {
    for (size_t at = 0; at < file.size; at += step_in(file)) {
        const unsigned char kept = file.data[at];
        file.data[at] = (unsigned char)(kept ^ 1u << at % 8);
        const tbvh_status status = load_and_use(file);
        if (at < FILE_VERSION_AT)
            CHECK(status == TBVH_ERROR_NOT_A_TREE);
        else
            CHECKF(at < FILE_CHECKSUM_AT ? status != TBVH_OK : status == TBVH_ERROR_DAMAGED, "byte %zu: %d", at,
                   status);
        file.data[at] = kept;
    }
}

static tbvh_status load_on_threads(bytes file, unsigned threads) {
    tbvh_options options = options_for(0, 0);
    tbvh_bvh *bvh;
    options.threads = threads;
    const tbvh_status status = tbvh_load(file.data, file.size, &options, &bvh);
    if (status == TBVH_OK) {
        const bytes again = saved(bvh);
        CHECK(again.size == file.size && same_bytes(again.data, file.data, file.size));
        free(again.data);
    }
    tbvh_free(bvh);
    return status;
}

/* Large files are summed in pieces. seal() follows the documentation, so this checks that the library does too. */
static void large_files_are_checked_in_pieces(void) {
    geometry *g = geometry_of(mesh_grid(160));
    for (int layout = 0; layout < LAYOUTS; layout++) {
        check_context("layout %d", layout);
        tree_set set;
        REQUIRE(tree_set_build(&set, g, options_for(layout, TBVH_QUALITY_FAST)) == TBVH_OK);
        const bytes file = saved(set.root);
        CHECK(load_on_threads(file, 1) == TBVH_OK);
        seal(file);
        CHECK(file.size > 2000000 && load_on_threads(file, 4) == TBVH_OK);
        for (size_t at = file.size - 1; at > 200000; at -= 200000) {
            file.data[at] ^= 1;
            CHECKF(load_on_threads(file, 4) == TBVH_ERROR_DAMAGED, "byte %zu", at);
            file.data[at] ^= 1;
        }
        memset(file.data + file.size - 8192, 0x7f, 4096); /* ids that are out of range */
        seal(file);
        CHECK(load_on_threads(file, 4) == TBVH_ERROR_DAMAGED);
        free(file.data);
        tree_set_free(&set);
    }
    geometry_free(g);
}

static void raise_version(bytes file) {
    file.data[FILE_VERSION_AT] = file.data[FILE_VERSION_AT] == 1 ? 2 : 1;
    seal(file);
    CHECK(load_and_use(file) != TBVH_OK);
    file.data[FILE_VERSION_AT] = 3;
    CHECK(load_and_use(file) == TBVH_ERROR_NEWER);
}

static void forge_words(bytes file) {
    size_t loaded = 0, refused = 0;
    rng r = 1;
    for (size_t at = FILE_VERSION_AT + 4; at < file.size; at += 4 * step_in(file)) {
        uint32_t kept;
        memcpy(&kept, file.data + at, sizeof kept);
        const uint32_t forgeries[] = {0, ~0u, kept + 1, kept - 1, kept ^ 1u << random_below(&r, 32), 0x7f800000u};
        memcpy(file.data + at, &forgeries[random_below(&r, COUNT(forgeries))], sizeof kept);
        seal(file);
        const tbvh_status status = load_and_use(file);
        const bool is_renamed = status == TBVH_ERROR_NEWER && file.data[FILE_VERSION_AT] == 2;
        CHECKF(status == TBVH_OK || status == TBVH_ERROR_DAMAGED || is_renamed, "word at %zu: status %d", at, status);
        ++*(status == TBVH_OK ? &loaded : &refused);
        memcpy(file.data + at, &kept, sizeof kept);
    }
    CHECK(loaded > 0 && refused > 0);
}

static void truncated_files_say_so(void) { for_each_file(cut_short); }
static void any_flipped_bit_is_noticed(void) { for_each_file(flip_bits); }
static void newer_files_say_so(void) { for_each_file(raise_version); }
static void forged_files_are_refused_or_safe(void) { for_each_file(forge_words); }

/* The kernels compare floats as integers, which a NaN with its sign set could mislead. */
static void forged_floats_are_safe_on_the_device(void) {
    const uint32_t negative_nan = 0xffc00000u;
    const tbvh_ray ray = ray_along(xyz(-9, -8, -7), xyz(1, 1, 1));
    const tbvh_sphere sphere = sphere_at(xyz(0, 0, 0), INFINITY);
    geometry *g = geometry_instanced();
    geometry_add_instance(g, geometry_add_mesh(g, mesh_stack(3)), scaled(2), 0);
    const query_data data = {g, EVERYTHING, NULL, ALL_ALIKE};
    for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); backend_next(&b);) {
        if (!b.scene) continue;
        size_t loaded = 0;
        for (size_t at = FILE_HEADER_SIZE, size = tbvh_save(b.trees.root, NULL, 0); at < size; at += 4) {
            const bytes file = saved(b.trees.root);
            memcpy(file.data + at, &negative_nan, sizeof negative_nan);
            seal(file);
            tbvh_bvh *bvh;
            if (tbvh_load(file.data, file.size, NULL, &bvh) == TBVH_OK) {
                tbvh_hit hit;
                uint8_t occluded;
                tbvh_point point;
                device_free(b.scene);
                b.scene = device_upload(bvh);
                device_trace(b.scene, data, &ray, 1, &hit, &occluded);
                device_find_points(b.scene, data, &sphere, 1, &point);
                CHECKF(hit.prim + 1 <= 3 && point.prim + 1 <= 3, "word at %zu", at);
                loaded++;
            }
            tbvh_free(bvh);
            free(file.data);
        }
        CHECK(loaded > 0);
    }
    geometry_free(g);
}

static void saving_and_loading_need_room_and_callbacks(void) {
    geometry *g = geometry_sample(SAMPLE_MIXED, 20, 1);
    for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
        const bytes file = saved(b.trees.root);
        tbvh_bvh *bvh;
        CHECK(tbvh_load(file.data, file.size, NULL, &bvh) == TBVH_ERROR_CALLBACK && !bvh);
        memset(file.data, 7, file.size);
        CHECK(tbvh_save(b.trees.root, file.data, file.size - 1) == file.size);
        CHECK(file.data[0] == 7 && same_bytes(file.data, file.data + 1, file.size - 1));
        free(file.data);
    }
    geometry_free(g);
}

static void version_1_files_still_load(void) {
    for (int kind = SAMPLE_MESH; kind <= SAMPLE_MIXED; kind += SAMPLE_MIXED) {
        geometry *g = geometry_sample(kind, 24, 1);
        query_set q = query_set_of_sample(g, EVERYTHING, 200, 20);
        check_fixtures(&q, 1, kind ? "scene" : "mesh");
        query_set_free(&q);
        geometry_free(g);
    }
}

int main(void) {
    RUN(truncated_files_say_so);
    RUN(any_flipped_bit_is_noticed);
    RUN(large_files_are_checked_in_pieces);
    RUN(newer_files_say_so);
    RUN(forged_files_are_refused_or_safe);
    RUN(forged_floats_are_safe_on_the_device);
    RUN(saving_and_loading_need_room_and_callbacks);
    RUN(version_1_files_still_load);
    return check_summary();
}
