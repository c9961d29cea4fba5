/* The tuning file, on the mock driver, in a temporary folder. */
#define _POSIX_C_SOURCE 200809L
#include "fixture.h"
#include "mock.h"
#include "mock_devices.h"
#include "mock_objects.h"
#include "tests/kit/check.h"
#include "tests/kit/files.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define FILE_NAME "tuning %s \xc3\xa9.txt"
#define HASH_DIGITS 8
#define RELEASE_HASH "3a62586f" /* of traverse.cl in release 1.0.0 */

static char folder[] = "/tmp/tiny_ocl_XXXXXX";
static bytes version_1, todays_kernels;
static bytes release; /* the file that tocl_tune of release 1.0.0 wrote on this mock */

static void large_groups_win(mock_variant *variant) {
    variant->ns_per_input = mock_define(variant->source, "TBVH_GROUP_SIZE") == 256 ? 50 : 100;
}

static tocl_context *open_at(const char *path) {
    tocl_options options = test_options();
    options.tuning_file = path;
    return open_with(options);
}

/* Returns whether the result was stored. */
static bool tune_into(const char *path, tocl_query_kind query_kind) {
    const tocl_ray_set set = {query_kind, fixture.rays, 20};
    tocl_workload workload = fixture_workload();
    tocl_tuning tuning;
    workload.sets = &set;
    workload.set_count = 1;
    mock.adjust_variant = large_groups_win;
    tocl_context *context = open_at(path);
    CHECK(tocl_tune(context, &workload, &tuning) == TOCL_OK);
    CHECK(setting_of(context, TBVH_LAYOUT_BVH2, query_kind, "TBVH_GROUP_SIZE").value == 256);
    close_mock(context);
    return tuning.stored;
}

static bool is_tuned(const char *path) {
    tocl_context *context = open_at(path);
    const bool tuned = setting_is(context, "TBVH_GROUP_SIZE", 256, TOCL_ORIGIN_TUNING);
    close_mock(context);
    return tuned;
}

static void write_text(const char *text) {
    const bytes content = {(unsigned char *)text, strlen(text)};
    write_file(FILE_NAME, content);
}

static bool file_has(const char *text) {
    const bytes content = read_file(FILE_NAME);
    const bool found = strstr((const char *)content.data, text);
    free(content.data);
    return found;
}

static void a_tuning_holds_for_its_own_device_and_driver(void) {
    CHECK(!is_tuned(FILE_NAME) && tune_into(FILE_NAME, TOCL_QUERY_INTERSECT) && is_tuned(FILE_NAME));
    mock.devices[0].driver = "581.0";
    CHECK(!is_tuned(FILE_NAME));
    mock.devices[0].name = "Mock\t9000\ntiny_bvh tuning 2";
    CHECK(tune_into(FILE_NAME, TOCL_QUERY_INTERSECT));
    CHECK(tune_into(FILE_NAME, TOCL_QUERY_OCCLUDED) && is_tuned(FILE_NAME));
    CHECK(file_has("\tMock 9000 tiny_bvh tuning 2\t"));

    tocl_context *context = open_at(FILE_NAME);
    CHECK(tocl_override(context, "ISAMD", 1) == TOCL_OK &&
          setting_is(context, "TBVH_GROUP_SIZE", 64, TOCL_ORIGIN_DEFAULT));
    CHECK(tocl_override(context, "ISNVIDIA", 1) == TOCL_OK &&
          setting_is(context, "TBVH_GROUP_SIZE", 256, TOCL_ORIGIN_TUNING));
    close_mock(context);
}

static void find_todays_hash(char hash[HASH_DIGITS + 1]) {
    remove(FILE_NAME);
    REQUIRE(tune_into(FILE_NAME, TOCL_QUERY_INTERSECT));
    const bytes today = read_file(FILE_NAME);
    REQUIRE(sscanf((const char *)today.data, "tiny_bvh tuning %*d\nNVIDIA CUDA\tMock 9000\t580.1\t%8s", hash) == 1);
    free(today.data);
}

static void new_entries_have_the_fnv_hash_of_todays_kernels(void) {
    char written[HASH_DIGITS + 1] = "", expected[HASH_DIGITS + 1];
    uint32_t hash = 2166136261u;
    for (size_t i = 0; i < todays_kernels.size; i++) hash = (hash ^ todays_kernels.data[i]) * 16777619u;
    snprintf(expected, sizeof expected, "%08lx", (unsigned long)hash);
    find_todays_hash(written);
    CHECKF(strcmp(written, expected) == 0, "%s, not %s", written, expected);
    CHECK(strcmp(written, RELEASE_HASH) != 0); /* or the tests below could not tell the two apart */
}

/* What a file says for every layout and query. */
typedef struct stored_values {
    int group_size, steps, vector_boxes, vload, ptx;
} stored_values;

static const stored_values version_1_values = {128, 3, 1, 0, 0}, release_values = {32, 1, 1, 0, 1};

static void check_values(const tocl_context *context, tbvh_layout layout, tocl_query_kind query_kind,
                         stored_values stored) {
    const char *const names[] = {"TBVH_GROUP_SIZE", layout == TBVH_LAYOUT_CWBVH ? "TBVH_PRIM_STEPS" : "TBVH_NODE_STEPS",
                                 "SIMD_AABBTEST", "USE_VLOAD_VSTORE", "TBVH_USE_PTX"};
    const int values[] = {stored.group_size, stored.steps, stored.vector_boxes, stored.vload, stored.ptx};
    for (size_t i = 0; i < COUNT(names); i++) {
        const tocl_setting setting = setting_of(context, layout, query_kind, names[i]);
        CHECKF(setting.value == values[i] && setting.origin == TOCL_ORIGIN_TUNING, "%s, layout %d, query %d", names[i],
               (int)layout, (int)query_kind);
    }
}

/* Both stored files have BVH4 as the best layout for closest hit, and CWBVH for occlusion. */
static void check_best_layouts(const tocl_context *context) {
    CHECK(tocl_best_layout(context, TOCL_QUERY_INTERSECT, NULL) == TBVH_LAYOUT_BVH4);
    CHECK(tocl_best_layout(context, TOCL_QUERY_OCCLUDED, NULL) == TBVH_LAYOUT_CWBVH);
}

static void check_whole_file(stored_values stored) {
    tocl_context *context = open_at(FILE_NAME);
    for (int layout = TBVH_LAYOUT_BVH2; layout <= TBVH_LAYOUT_CWBVH; layout++) {
        check_values(context, (tbvh_layout)layout, TOCL_QUERY_INTERSECT, stored);
        check_values(context, (tbvh_layout)layout, TOCL_QUERY_OCCLUDED, stored);
    }
    check_best_layouts(context);
    close_mock(context);
}

/* Appends the entries of v1_tuning.txt, whose hash is that of no release, with `hash` instead. */
static void append_version_1(bytes *file, const char *hash) {
    const size_t start = file->size;
    size_t entries = 0;
    bytes_append(file, version_1);
    for (char *at = (char *)file->data + start; (at = strstr(at, "\t5d1c03a7\t")) != NULL; at++, entries++)
        memcpy(at + 1, hash, HASH_DIGITS);
    CHECK(entries == 32);
}

/* Every release must read this file, which is never rewritten. */
static void the_stored_file_of_version_1_sets_everything(void) {
    char today[HASH_DIGITS + 1] = "";
    find_todays_hash(today);
    const char *const hashes[] = {today, RELEASE_HASH};
    for (size_t i = 0; i < COUNT(hashes); i++) {
        bytes file = {NULL, 0};
        check_context("hash %s", hashes[i]);
        append_version_1(&file, hashes[i]);
        write_file(FILE_NAME, file);
        check_whole_file(version_1_values);
        free(file.data);
    }
}

static void a_releases_tuning_applies_to_its_own_device_and_driver(void) {
    write_file(FILE_NAME, release);
    CHECK(file_has("\t" RELEASE_HASH "\t"));
    check_whole_file(release_values);
    mock.devices[0].driver = "581.0";
    tocl_context *context = open_at(FILE_NAME);
    CHECK(setting_is(context, "TBVH_GROUP_SIZE", 64, TOCL_ORIGIN_DEFAULT));
    close_mock(context);
}

static void tuning_again_outranks_only_what_it_measured(void) {
    const stored_values measured = {256, 2, 0, 1, 1};
    write_file(FILE_NAME, release);
    CHECK(tune_into(FILE_NAME, TOCL_QUERY_INTERSECT));
    tocl_context *context = open_at(FILE_NAME);
    check_values(context, TBVH_LAYOUT_BVH2, TOCL_QUERY_INTERSECT, measured);
    check_values(context, TBVH_LAYOUT_BVH2, TOCL_QUERY_OCCLUDED, release_values);
    check_values(context, TBVH_LAYOUT_BVH4, TOCL_QUERY_INTERSECT, release_values);
    check_best_layouts(context);
    close_mock(context);
    CHECK(file_has((const char *)release.data)); /* a program built with the release still finds all of its own */
}

/* A program built with the release may tune later, and so put its lines last. */
static void todays_entries_outrank_a_releases_later_lines(void) {
    char today[HASH_DIGITS + 1] = "";
    bytes file = {NULL, 0};
    find_todays_hash(today);
    append_version_1(&file, today);
    bytes_append(&file, release);
    write_file(FILE_NAME, file);
    check_whole_file(version_1_values);
    free(file.data);
}

static void version_1_is_read_and_unknown_lines_survive(void) {
    static const char *const entries[] = {
        "intersect\tBVH2\tTBVH_GROUP_SIZE=128\r\n", "intersect\tBVH2\tSIMD_AABBTEST=1\n",
        "intersect\tBVH2\tLATER_SETTING=3\n",       "occluded\tCWBVH\tbest\n",
        "intersect\tBVH2\tUSE_VLOAD_VSTORE=7\n",    "intersect\tBVH2\tTBVH_USE_PTX=0"};
    char hash[HASH_DIGITS + 1] = "", text[2000] =
                                         "tiny_bvh tuning 1\n"
                                         "NVIDIA CUDA\tMock 9000\t580.1\t00000000\tISNVIDIA\tintersect\tBVH4\tbest\n";
    find_todays_hash(hash);
    for (size_t i = 0; i < COUNT(entries); i++)
        snprintf(text + strlen(text), 200, "NVIDIA CUDA\tMock 9000\t580.1\t%s\tISNVIDIA\t%s", hash, entries[i]);
    write_text(text);

    tocl_context *context = open_at(FILE_NAME);
    CHECK(setting_is(context, "TBVH_GROUP_SIZE", 128, TOCL_ORIGIN_TUNING));
    CHECK(setting_is(context, "SIMD_AABBTEST", 1, TOCL_ORIGIN_TUNING));
    CHECK(setting_is(context, "USE_VLOAD_VSTORE", 1, TOCL_ORIGIN_DEFAULT)); /* no such value */
    CHECK(setting_is(context, "TBVH_USE_PTX", 1, TOCL_ORIGIN_DEFAULT));     /* cut short */
    CHECK(tocl_best_layout(context, TOCL_QUERY_OCCLUDED, NULL) == TBVH_LAYOUT_CWBVH);
    CHECK(tocl_best_layout(context, TOCL_QUERY_INTERSECT, NULL) == TBVH_LAYOUT_BVH2); /* an unknown hash */
    close_mock(context);

    CHECK(tune_into(FILE_NAME, TOCL_QUERY_INTERSECT) && is_tuned(FILE_NAME) && !file_has("TBVH_GROUP_SIZE=128"));
    CHECK(file_has("LATER_SETTING=3\n") && file_has("\t00000000\t") && file_has("occluded\tCWBVH\tbest\n"));
}

static void damaged_files_are_replaced_and_newer_ones_kept(void) {
    static const char *const damaged[] = {"", "\xff\xfe\x01", "tiny_bvh tuning", "tiny_bvh tuning x\n\n\n"};
    for (size_t i = 0; i < COUNT(damaged); i++) {
        write_text(damaged[i]);
        CHECK(!is_tuned(FILE_NAME) && tune_into(FILE_NAME, TOCL_QUERY_INTERSECT) && is_tuned(FILE_NAME));
    }
    write_text("tiny_bvh tuning 2\nlater\n");
    CHECK(!tune_into(FILE_NAME, TOCL_QUERY_INTERSECT) && file_has("tiny_bvh tuning 2\nlater\n"));
}

static void unwritable_paths_do_not_stop_a_run(void) {
    struct stat status;
    write_text("a file, not a folder");
    CHECK(!tune_into(FILE_NAME "/below", TOCL_QUERY_INTERSECT));
    CHECK(!tune_into(folder, TOCL_QUERY_INTERSECT));
    REQUIRE(mkfifo("pipe", 0600) == 0);
    CHECK(!tune_into("pipe", TOCL_QUERY_INTERSECT) && stat("pipe", &status) == 0 && S_ISFIFO(status.st_mode));
    remove("pipe");
}

static bool default_file_is(const char *before, const char *after) {
    char path[200];
    snprintf(path, sizeof path, "%s%s", before, after);
    tocl_context *context = open_at(NULL);
    const bool same = strcmp(tocl_get_info(context)->tuning_file, path) == 0;
    close_mock(context);
    return same;
}

static void the_environment_chooses_the_file(void) {
    unsetenv("TINY_OCL_TUNING_FILE");
    unsetenv("HOME");
    setenv("XDG_CACHE_HOME", "relative", 1);
    CHECK(default_file_is("", ""));
    setenv("HOME", folder, 1);
#ifdef __APPLE__
    CHECK(default_file_is(folder, "/Library/Caches/tiny_bvh/tuning.txt"));
#else
    CHECK(default_file_is(folder, "/.cache/tiny_bvh/tuning.txt"));
#endif
    setenv("XDG_CACHE_HOME", folder, 1);
    CHECK(tune_into(NULL, TOCL_QUERY_INTERSECT) && is_tuned("tiny_bvh/tuning.txt"));
    CHECK(remove("tiny_bvh/tuning.txt") == 0 && remove("tiny_bvh/tuning.txt.lock") == 0 && remove("tiny_bvh") == 0);
    setenv("TINY_OCL_TUNING_FILE", "elsewhere", 1);
    CHECK(default_file_is("elsewhere", ""));
    setenv("TINY_OCL_TUNING_FILE", "", 1);
    CHECK(default_file_is("", ""));
}

#define PROCESSES 4
#define ROUNDS 10

static void become_device(int process, int round) {
    static char name[40];
    snprintf(name, sizeof name, "Mock %d.%d", process, round);
    mock.devices[0].name = name;
}

static void processes_that_tune_at_once_all_leave_their_entries(void) {
    remove(FILE_NAME);
    for (int process = 0; process < PROCESSES; process++) {
        const pid_t child = fork();
        REQUIRE(child >= 0);
        if (child > 0) continue;
        for (int round = 0; round < ROUNDS; round++) {
            become_device(process, round);
            if (!tune_into(FILE_NAME, TOCL_QUERY_INTERSECT)) _exit(1);
        }
        _exit(0);
    }
    for (int process = 0, status = 0; process < PROCESSES; process++) CHECK(wait(&status) > 0 && status == 0);
    for (int i = 0; i < PROCESSES * ROUNDS; i++) {
        become_device(i / ROUNDS, i % ROUNDS);
        CHECK(is_tuned(FILE_NAME));
    }
}

static void no_temporary_file_is_left(void) {
    remove(FILE_NAME);
    remove(FILE_NAME ".lock");
    CHECK(chdir("/") == 0 && rmdir(folder) == 0);
}

int main(void) {
    version_1 = read_file("tests/fixtures/v1_tuning.txt");
    release = read_file("tests/fixtures/release_1_0_0_tuning.txt");
    todays_kernels = read_file("traverse.cl");
    REQUIRE(mkdtemp(folder) && chdir(folder) == 0);
    start_mock();
    RUN(a_tuning_holds_for_its_own_device_and_driver);
    RUN(new_entries_have_the_fnv_hash_of_todays_kernels);
    RUN(the_stored_file_of_version_1_sets_everything);
    RUN(a_releases_tuning_applies_to_its_own_device_and_driver);
    RUN(tuning_again_outranks_only_what_it_measured);
    RUN(todays_entries_outrank_a_releases_later_lines);
    RUN(version_1_is_read_and_unknown_lines_survive);
    RUN(damaged_files_are_replaced_and_newer_ones_kept);
    RUN(unwritable_paths_do_not_stop_a_run);
    RUN(the_environment_chooses_the_file);
    RUN(processes_that_tune_at_once_all_leave_their_entries);
    RUN(no_temporary_file_is_left);
    free(version_1.data);
    free(release.data);
    free(todays_kernels.data);
    return finish_fixture();
}
