/* Scenes with curves, key frames, masks and inner scenes, on the mock driver: the kernels that they get, their updates,
 * reading them back, and what the device's builder refuses. */
#define _POSIX_C_SOURCE 200809L
#include "faults.h"
#include "fixture.h"
#include "forest.h"
#include "mock.h"
#include "mock_builds.h"
#include "mock_devices.h"
#include "mock_objects.h"
#include "tests/kit/check.h"
#include "tests/kit/files.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <stdlib.h>
#include <string.h>

enum { CURVES = 1, MOTION = 2, MESH_MASKS = 4, EVERYTHING = 7 };

static forest *wood;

static bool is_compiled_for(const char *source, int levels, int features) {
    return mock_define(source, "TBVH_INSTANCES") == (levels > 0) &&
           mock_define(source, "TBVH_LEVELS") == (levels > 0 ? levels : 1) &&
           mock_define(source, "TBVH_CURVES") == ((features & CURVES) != 0) &&
           mock_define(source, "TBVH_MOTION") == ((features & MOTION) != 0) &&
           mock_define(source, "TBVH_MESH_MASKS") == ((features & MESH_MASKS) != 0);
}

static bool builds_for(tocl_context *context, tocl_source source, int levels, int features) {
    tocl_program *program = build_program(context, source);
    const bool is_right = is_compiled_for(mock_live(tocl_program_handle(program))->bytes, levels, features);
    tocl_free_program(program);
    return is_right;
}

/* Both a query's kernel and the caller's own. */
static bool traces_with(tocl_context *context, tocl_scene *scene, int levels, int features) {
    tbvh_hit hit;
    tocl_source source = source_of("");
    source.scene = scene;
    CHECK_OK(context, tocl_intersect(scene, fixture.rays, 1, &hit, NULL));
    return is_compiled_for(mock.last_launched, levels, features) && builds_for(context, source, levels, features);
}

static void kernels_get_just_what_the_scene_holds(void) {
    const tbvh_instance ball = placed(fixture.tree, scaled(1));
    tbvh_bvh *flat = scene_around(fixture.tree), *nested = scene_around(flat), *deep = scene_around(wood->whole);
    tbvh_bvh *sliding = scene_of(&ball, &wood->motions[1], 1, TBVH_LAYOUT_BVH2, false), *held = scene_around(sliding);
    const struct {
        const tbvh_bvh *bvh;
        int levels, features;
    } steps[] = {{fixture.tree, 0, 0},
                 {wood->shells, 0, MESH_MASKS},
                 {wood->ring, 0, CURVES},
                 {wood->balloon, 0, MOTION},
                 {wood->grove, 1, EVERYTHING},
                 {flat, 1, 0},
                 {wood->whole, 2, EVERYTHING},
                 {nested, 2, 0},
                 {held, 2, MOTION},
                 {deep, 3, EVERYTHING},
                 {sliding, 1, MOTION},
                 {fixture.tree, 0, 0}};
    for (int blocking = 0; blocking < 2; blocking++) {
        tocl_context *context = open_with(test_options());
        tocl_scene *scene = upload(context, wood->whole);
        for (size_t i = 0; i < COUNT(steps); i++) {
            check_context("blocking %d, step %zu", blocking, i);
            CHECK_OK(context,
                     blocking ? tocl_update(scene, steps[i].bvh) : tocl_enqueue_update(scene, steps[i].bvh, NULL));
            CHECK(traces_with(context, scene, steps[i].levels, steps[i].features));
            CHECK(holds_segments(scene, steps[i].bvh));
        }
        tocl_free_scene(scene);
        close_mock(context);
    }
    tbvh_bvh *const made[] = {flat, nested, deep, sliding, held};
    for (size_t i = 0; i < COUNT(made); i++) tbvh_free(made[i]);
}

static void features_come_and_go_with_single_trees(void) {
    tocl_context *context = open_with(test_options());
    tocl_scene *single = new_scene(context, TBVH_LAYOUT_BVH2, false),
               *many = new_scene(context, TBVH_LAYOUT_BVH2, true);
    cl_mem input = new_input(context);
    CHECK_OK(context, tocl_enqueue_upload_tree(single, 0, wood->balloon, NULL));
    CHECK(traces_with(context, single, 0, MOTION));
    CHECK_OK(context, build_triangles(single, input, 0, 10));
    CHECK(traces_with(context, single, 0, 0));

    CHECK_OK(context, tocl_enqueue_upload_tree(many, 3, wood->ring, NULL));
    CHECK_OK(context, tocl_enqueue_upload_tree(many, 5, wood->shells, NULL));
    CHECK_OK(context, build_top_level(many, input, 10));
    CHECK(traces_with(context, many, 1, CURVES | MESH_MASKS));
    CHECK_OK(context, tocl_remove_tree(many, 3));
    CHECK_OK(context, build_top_level(many, input, 10));
    CHECK(traces_with(context, many, 1, MESH_MASKS));
    clReleaseMemObject(input);
    tocl_free_scene(single);
    tocl_free_scene(many);
    close_mock(context);
}

static void a_source_names_what_its_kernels_trace(void) {
    tocl_context *context = open_with(test_options());
    tocl_source source = source_of("");
    source.layout = TBVH_LAYOUT_BVH4;
    for (int features = 0; features <= EVERYTHING; features++) {
        source.curves = features & CURVES;
        source.motion = features & MOTION;
        source.mesh_masks = features & MESH_MASKS;
        CHECK(builds_for(context, source, 0, features));
    }
    for (source.levels = 0; source.levels <= TBVH_MAX_LEVELS; source.levels++) {
        source.instances = source.levels % 2 == 0;
        CHECK(builds_for(context, source, source.levels > 0 ? (int)source.levels : 1, EVERYTHING));
    }
    tocl_program *program = NULL;
    CHECK_REFUSED(context, tocl_build(context, &source, &program), "TBVH_MAX_LEVELS");

    tocl_scene *scene = upload(context, wood->ring);
    source = source_of("");
    source.scene = scene;
    source.motion = true;
    source.levels = 3;
    CHECK(builds_for(context, source, 3, CURVES | MOTION));
    tocl_free_scene(scene);
    close_mock(context);
}

static void surfaces_need_the_index_of_every_tree(void) {
    const tbvh_options options = options_for(TBVH_LAYOUT_BVH2);
    const tbvh_instance rings = placed(wood->ring, scaled(1));
    tbvh_bvh *old_scene = NULL, *old_tree = scene_around(fixture.tree);
    REQUIRE(tbvh_build_instances(&rings, 1, &options, &old_scene) == TBVH_OK);
    tbvh_bvh *old_inner = scene_around(old_scene);
    const struct {
        const tbvh_bvh *bvh;
        const char *message;
    } cases[] = {{fixture.tree, "tree 0 has none: build it with tbvh_build_meshes"},
                 {old_tree, "tree 0 has none: build it with tbvh_build_meshes"},
                 {old_scene, "top level with tbvh_build_scene"},
                 {old_inner, "has none: build it with tbvh_build_scene"}};
    tocl_context *context = open_with(test_options());
    tocl_scene *scene = upload(context, wood->ring);
    cl_mem input = new_input(context);
    tbvh_surface surface;
    for (size_t i = 0; i < COUNT(cases); i++) {
        CHECK_OK(context, tocl_update(scene, cases[i].bvh));
        CHECK_REFUSED(context, tocl_get_surface(scene, fixture.hits, 1, &surface, NULL), cases[i].message);
        CHECK_REFUSED(context, tocl_enqueue_get_surface(scene, NULL, 0, NULL, NULL, NULL), cases[i].message);
        CHECK_OK(context, tocl_update(scene, wood->whole));
        CHECK_OK(context, tocl_get_surface(scene, fixture.hits, 1, &surface, NULL));
    }

    tbvh_bvh *indexed = scene_around(wood->shells);
    CHECK_OK(context, tocl_update(scene, indexed));
    CHECK_OK(context, build_top_level(scene, input, 1));
    CHECK_REFUSED(context, tocl_get_surface(scene, fixture.hits, 1, &surface, NULL), "top level with");
    CHECK_OK(context, tocl_update(scene, wood->shells));
    CHECK_OK(context, build_triangles(scene, input, 0, 1));
    CHECK_REFUSED(context, tocl_get_surface(scene, fixture.hits, 1, &surface, NULL), "tree 0 has none");
    const tocl_geometry boxes = boxes_in(input, 0, 1);
    CHECK_OK(context, tocl_enqueue_build_trees(scene, &boxes, 1, NULL));
    CHECK_OK(context, tocl_get_surface(scene, fixture.hits, 1, &surface, NULL));
    clReleaseMemObject(input);
    tocl_free_scene(scene);
    close_mock(context);
    tbvh_bvh *const made[] = {old_scene, old_tree, old_inner, indexed};
    for (size_t i = 0; i < COUNT(made); i++) tbvh_free(made[i]);
}

/* The forest's trees differ in their numbers of primitives. */
static uint32_t number_of(tocl_scene *scene, const tbvh_bvh *bvh) {
    tbvh_stats stats;
    for (uint32_t number = 0;; number++) {
        REQUIRE(tocl_read_stats(scene, number, &stats) == TOCL_OK);
        if (stats.prims == stats_of_tree(bvh).prims) return number;
    }
}

static tocl_status refit_like(tocl_scene *scene, cl_mem input, const tbvh_bvh *bvh) {
    const tocl_geometry triangles = triangles_in(input, number_of(scene, bvh), stats_of_tree(bvh).prims);
    return tocl_enqueue_refit_trees(scene, &triangles, 1, NULL);
}

static void the_builder_refuses_what_it_would_corrupt(void) {
    tocl_context *context = open_with(test_options());
    tocl_scene *scene = upload(context, wood->whole);
    cl_mem input = new_input(context);
    const uint32_t grove = number_of(scene, wood->grove), balloon = number_of(scene, wood->balloon);
    CHECK_REFUSED(context, refit_like(scene, input, wood->ring), "has curves");
    CHECK_REFUSED(context, refit_like(scene, input, wood->balloon), "has key frames");
    CHECK_REFUSED(context, refit_like(scene, input, wood->grove), "is an inner scene");
    CHECK_REFUSED(context, build_top_level(scene, input, 1), "is an inner scene");
    CHECK_REFUSED(context, tocl_enqueue_upload_tree(scene, 9, wood->balloon, NULL), "has key frames");
    CHECK_REFUSED(context, tocl_enqueue_upload_tree(scene, 9, wood->grove, NULL), "tbvh_build_scene");
    CHECK(mock.compiles == 0 && holds_segments(scene, wood->whole) && traces_with(context, scene, 2, EVERYTHING));
    const tocl_memory needed = tocl_memory_needed(TBVH_LAYOUT_BVH2, TBVH_KIND_CURVES, 100);
    CHECK(needed.scene == 0 && needed.scratch == 0);

    CHECK_OK(context, refit_like(scene, input, wood->shells));
    CHECK_OK(context, tocl_remove_tree(scene, grove));
    CHECK_REFUSED(context, build_top_level(scene, input, 1), "has key frames");
    CHECK_OK(context, build_triangles(scene, input, balloon, 1000));
    CHECK_OK(context, build_top_level(scene, input, 1));
    CHECK(traces_with(context, scene, 1, CURVES | MESH_MASKS));
    CHECK_OK(context, tocl_update(scene, wood->whole));
    CHECK(holds_segments(scene, wood->whole) && traces_with(context, scene, 2, EVERYTHING));
    clReleaseMemObject(input);
    tocl_free_scene(scene);
    close_mock(context);
}

static void check_stats(tocl_context *context, tocl_scene *scene, uint32_t number, const tbvh_bvh *bvh) {
    const tbvh_stats expected = stats_of_tree(bvh);
    tbvh_stats found;
    CHECK_OK(context, tocl_read_stats(scene, number, &found));
    CHECK(found.kind == expected.kind && found.layout == expected.layout && found.prims == expected.prims);
    CHECK(found.references == expected.references && found.nodes == expected.nodes && found.depth == expected.depth);
    CHECKF(found.bytes == expected.bytes, "%zu bytes, not %zu", found.bytes, expected.bytes);
    CHECK(found.meshes == expected.meshes && found.levels == expected.levels && found.moves == expected.moves);
}

static void check_download(tocl_context *context, tocl_scene *scene, uint32_t number, const tbvh_bvh *bvh) {
    tbvh_bvh *copy = NULL;
    const bytes file = saved(bvh);
    check_stats(context, scene, number, bvh);
    if (CHECK_OK(context, tocl_download(scene, number, NULL, &copy))) CHECK(saves_as(copy, file));
    tbvh_free(copy);
    free(file.data);
}

static void every_tree_reads_back(void) {
    for (int layout = TBVH_LAYOUT_BVH2; layout <= TBVH_LAYOUT_CWBVH; layout++) {
        forest *f = new_forest((tbvh_layout)layout, false);
        tbvh_bvh *plain = build_tree(&fixture.ball, (tbvh_layout)layout), *deep = scene_around(f->whole);
        const tbvh_bvh *const all[] = {f->shells, f->balloon, f->ring, plain, f->grove, deep, f->whole};
        tocl_context *context = open_with(test_options());
        tocl_scene *scene = upload(context, plain);
        for (size_t i = 0; i < COUNT(all); i++) {
            check_context("layout %d, tree %zu", layout, i);
            CHECK_OK(context, tocl_update(scene, all[i]));
            check_download(context, scene, TOCL_WHOLE_SCENE, all[i]);
        }
        for (size_t i = 0; i < COUNT(f->trees); i++) {
            const uint32_t number = number_of(scene, all[i]);
            check_download(context, scene, number, all[i]);
            CHECK(holds_tree(scene, tocl_tree_offset(scene, number), all[i]));
        }
        tbvh_segment segment;
        for (uint32_t number = 0; tbvh_get_segment(f->whole, number + 1, &segment); number++)
            CHECK(tocl_tree_offset(scene, number) == segment.offset);
        tbvh_bvh *copy = plain;
        check_stats(context, scene, number_of(scene, f->grove), f->grove);
        CHECK_REFUSED(context, tocl_download(scene, number_of(scene, f->grove), NULL, &copy), "inner scene");
        CHECK(!copy);
        tocl_free_scene(scene);
        close_mock(context);
        tbvh_free(plain);
        tbvh_free(deep);
        free_forest(f);
    }
}

static void an_inner_scene_moves_only_if_something_in_it_does(void) {
    const tbvh_instance rings[] = {placed(wood->ring, scaled(1)), placed(wood->ring, scaled(2))};
    tbvh_bvh *still = scene_of(rings, NULL, COUNT(rings), TBVH_LAYOUT_BVH2, false), *outer = scene_around(wood->grove);
    const tbvh_instance both[] = {placed(still, scaled(1)), placed(outer, scaled(1))};
    tbvh_bvh *whole = scene_of(both, NULL, COUNT(both), TBVH_LAYOUT_BVH2, false);
    tocl_context *context = open_with(test_options());
    tocl_scene *scene = upload(context, whole);
    const tbvh_bvh *const inner[] = {still, outer, wood->grove};
    for (size_t i = 0; i < COUNT(inner); i++) check_stats(context, scene, number_of(scene, inner[i]), inner[i]);
    tocl_free_scene(scene);
    close_mock(context);
    tbvh_free(whole);
    tbvh_free(outer);
    tbvh_free(still);
}

/* Returns the bytes that the update copied. */
static size_t check_update(tocl_context *context, tocl_scene *scene, const tbvh_bvh *bvh, bool blocking) {
    mock.bytes_written = 0;
    CHECK_OK(context, blocking ? tocl_update(scene, bvh) : tocl_enqueue_update(scene, bvh, NULL));
    run_queue(context);
    CHECK(holds_segments(scene, bvh));
    return mock.bytes_written;
}

static size_t own_size(const tbvh_bvh *bvh) {
    tbvh_segment segment;
    REQUIRE(tbvh_get_segment(bvh, 0, &segment));
    return segment.size;
}

static void updates_copy_only_what_changed(void) {
    for (int way = 0; way < 4; way++) {
        const bool editable = way & 1, blocking = way & 2;
        check_context("editable %d, blocking %d", editable, blocking);
        forest *f = new_forest(TBVH_LAYOUT_BVH2, editable);
        tocl_context *context = open_with(test_options());
        tocl_scene *scene = upload(context, f->whole);
        f->poses[1].m[3] = 0.1f;
        REQUIRE(tbvh_update_scene(f->whole, f->groves, f->motions, COUNT(f->groves)) == TBVH_OK);
        CHECK(check_update(context, scene, f->whole, blocking) <= own_size(f->whole) + own_size(f->grove));
        CHECK(check_update(context, scene, f->whole, blocking) == own_size(f->whole));

        f->trees[2] = placed(f->ring, moved(0, 0, -0.2));
        update_forest(f);
        CHECK(check_update(context, scene, f->whole, blocking) == own_size(f->whole) + own_size(f->grove));

        make_balloon(&f->balloon, TBVH_LAYOUT_BVH2, 0.7);
        make_ring(&f->ring, TBVH_LAYOUT_BVH2, 0.1f);
        update_forest(f);
        CHECK(check_update(context, scene, f->whole, blocking) ==
              own_size(f->whole) + own_size(f->grove) + own_size(f->balloon) + own_size(f->ring));
        tocl_free_scene(scene);
        close_mock(context);
        free_forest(f);
    }
}

/* Instances of the pool, of which some move, and some are hidden if the scene is editable. */
static void edit_at_random(tbvh_bvh *bvh, tbvh_bvh *const *pool, size_t pool_size, bool editable, rng *seed) {
    enum { MOST = 40 };
    tbvh_instance instances[MOST];
    tbvh_motion motions[MOST];
    const size_t count = 1 + random_below(seed, random_below(seed, 4) ? 3 : MOST);
    for (size_t i = 0; i < count; i++) {
        const size_t choice = random_below(seed, pool_size + editable);
        instances[i] = placed(choice < pool_size ? pool[choice] : NULL, moved((double)i, 0, 0));
        motions[i] = wood->motions[random_below(seed, 8) == 0];
    }
    REQUIRE(tbvh_update_scene(bvh, instances, motions, count) == TBVH_OK);
}

/* A download puts the trees in the order of their first use, which edits do not keep, so its file may differ. */
static void check_download_traces_as(tocl_context *context, tocl_scene *scene, const tbvh_bvh *bvh) {
    enum { RAYS = 10 };
    tbvh_hit found[RAYS], expected[RAYS];
    tbvh_bvh *copy = NULL;
    ZEROED(tbvh_query, query);
    query.time = 0.3f;
    check_stats(context, scene, TOCL_WHOLE_SCENE, bvh);
    if (!CHECK_OK(context, tocl_download(scene, TOCL_WHOLE_SCENE, NULL, &copy))) return;
    REQUIRE(tbvh_intersect_batch(copy, fixture.rays, RAYS, found, &query) == TBVH_OK);
    REQUIRE(tbvh_intersect_batch(bvh, fixture.rays, RAYS, expected, &query) == TBVH_OK);
    CHECK(same_bytes(found, expected, sizeof found));
    tbvh_free(copy);
}

static void the_copy_follows_random_edits(void) {
    for (int editable = 0; editable < 2; editable++) {
        forest *f = new_forest(TBVH_LAYOUT_BVH2, editable);
        tbvh_bvh *const pool[] = {fixture.tree, f->shells, f->balloon, f->ring, f->grove};
        tocl_context *context = open_with(test_options());
        tocl_scene *scene = upload(context, f->whole);
        rng seed = 5;
        for (int step = 0; step < 100; step++) {
            check_context("editable %d, step %d", editable, step);
            if (random_below(&seed, 4) == 0) make_ring(&f->ring, TBVH_LAYOUT_BVH2, 0.01f * (float)(step + 1));
            edit_at_random(f->grove, pool, COUNT(pool) - 1, editable, &seed);
            edit_at_random(f->whole, pool, COUNT(pool), editable, &seed);
            check_update(context, scene, f->whole, step % 2);
            check_download_traces_as(context, scene, f->whole);
        }
        tocl_free_scene(scene);
        close_mock(context);
        free_forest(f);
    }
}

static void update_and_download(void) {
    tocl_context *context = open_retrying(test_options());
    tocl_scene *scene = NULL;
    tbvh_bvh *copy = NULL;
    RETRY(context, tocl_upload(context, wood->ring, &scene));
    RETRY(context, tocl_update(scene, wood->whole));
    RETRY(context, tocl_download(scene, TOCL_WHOLE_SCENE, NULL, &copy));
    CHECK(holds_segments(scene, wood->whole) && stats_of_tree(copy).levels == 2);
    tbvh_free(copy);
    tocl_free_scene(scene);
    tocl_close(context);
}

static void updates_survive_faults(void) { fail_each_in_turn(update_and_download); }

static void expect_the_forest(mock_variant *variant) { CHECK(is_compiled_for(variant->source, 2, EVERYTHING)); }

static void the_tuner_measures_the_scenes_own_kernel(void) {
    mock.adjust_variant = expect_the_forest;
    tocl_context *context = open_with(test_options());
    tocl_ray_set set = fixture.sets[0];
    tocl_workload workload = fixture_workload();
    set.count = 30;
    workload.sets = &set;
    workload.set_count = 1;
    workload.trees[0] = mock.tree = wood->whole;
    CHECK_OK(context, tocl_tune(context, &workload, NULL));
    CHECK(mock.compiles > 1);
    close_mock(context);
}

int main(void) {
    start_mock();
    wood = new_forest(TBVH_LAYOUT_BVH2, false);
    RUN(kernels_get_just_what_the_scene_holds);
    RUN(features_come_and_go_with_single_trees);
    RUN(a_source_names_what_its_kernels_trace);
    RUN(surfaces_need_the_index_of_every_tree);
    RUN(the_builder_refuses_what_it_would_corrupt);
    RUN(every_tree_reads_back);
    RUN(an_inner_scene_moves_only_if_something_in_it_does);
    RUN(updates_copy_only_what_changed);
    RUN(the_copy_follows_random_edits);
    RUN(the_tuner_measures_the_scenes_own_kernel);
    RUN(updates_survive_faults);
    free_forest(wood);
    return finish_fixture();
}
