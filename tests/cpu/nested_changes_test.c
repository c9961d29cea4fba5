/* Building and updating scenes of scenes: what is refused, what is copied, and what stays in its place. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/counted_heap.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/queries.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/untrusted.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>

enum { WIDE = 1000, FAN = 16 };

static tbvh_bvh *stack_tree(size_t layers, const tbvh_options *options) {
    mesh m = mesh_stack(layers);
    const tbvh_mesh view = mesh_view(&m);
    tbvh_bvh *bvh;
    REQUIRE(tbvh_build(&view, options, &bvh) == TBVH_OK);
    mesh_free(&m);
    return bvh;
}

/* Holds `count` instances of the tree, each a step from the last. */
static tbvh_bvh *row_of(tbvh_bvh *bvh, size_t count, vec step, const tbvh_options *options) {
    tbvh_instance instances[FAN];
    for (size_t i = 0; i < count; i++)
        instances[i] = instance_with(bvh, stretched(xyz(1, 1, 1), mul(step, (double)i)), 0);
    tbvh_bvh *scene;
    REQUIRE(tbvh_build_scene(instances, NULL, count, options, &scene) == TBVH_OK);
    return scene;
}

static tbvh_bvh *holding(tbvh_bvh *bvh, const tbvh_options *options) { return row_of(bvh, 1, xyz(0, 0, 0), options); }

static void expect_refusal(tbvh_bvh *scene, tbvh_bvh *held, tbvh_status expected) {
    const tbvh_instance instance = instance_with(held, scaled(1), 0);
    const bytes before = saved(scene);
    const tbvh_status status = tbvh_update_scene(scene, &instance, NULL, 1);
    CHECKF(status == expected && saves_as(scene, before), "status %d", status);
    free(before.data);
}

static void a_ninth_level_is_refused(void) {
    tbvh_bvh *trees[TBVH_MAX_LEVELS + 1] = {stack_tree(1, NULL)}, *scene = trees[0], *spare = holding(trees[0], NULL);
    for (int i = 1; i <= TBVH_MAX_LEVELS; i++) trees[i] = holding(trees[i - 1], NULL);
    const tbvh_instance pair[2] = {instance_with(trees[0], scaled(1), 0),
                                   instance_with(trees[TBVH_MAX_LEVELS], scaled(1), 0)};
    size_t which = 0;
    CHECK(tbvh_build_scene(pair, NULL, 2, NULL, &scene) == TBVH_ERROR_NESTING && !scene);
    CHECK(tbvh_check_scene(pair, NULL, 2, TBVH_LAYOUT_CPU, &which) == TBVH_ERROR_NESTING && which == 1);
    expect_refusal(spare, trees[TBVH_MAX_LEVELS], TBVH_ERROR_NESTING);
    for (int i = 0; i <= TBVH_MAX_LEVELS; i++) tbvh_free(trees[i]);
    tbvh_free(spare);
}

/* Level k has 16^k paths. Seven of the highest and fifteen of each other make 2^31 - 1. */
static void the_last_of_all_paths_is_found_and_one_more_is_refused(void) {
    tbvh_bvh *trees[TBVH_MAX_LEVELS] = {stack_tree(1, NULL)}, *scene, *loaded;
    tbvh_instance instances[TBVH_MAX_LEVELS * FAN];
    for (unsigned i = 0; i + 1 < TBVH_MAX_LEVELS; i++)
        trees[i + 1] = row_of(trees[i], FAN, on_axis(i % 3, 2 << (i / 3 * 4)), NULL);
    size_t count = 0, which = 0;
    for (int level = TBVH_MAX_LEVELS - 1; level >= 0; level--)
        for (int i = level == TBVH_MAX_LEVELS - 1 ? FAN / 2 : 0; i < FAN - 1; i++)
            instances[count++] = instance_with(trees[level], moved(5, 0, 0), 0);
    instances[count - 1] = instances[count] = instance_with(trees[0], scaled(1), 0);
    CHECK(tbvh_build_scene(instances, NULL, count + 1, NULL, &scene) == TBVH_ERROR_NESTING && !scene);
    CHECK(tbvh_check_scene(instances, NULL, count + 1, TBVH_LAYOUT_CPU, &which) == TBVH_ERROR_NESTING &&
          which == count);
    REQUIRE(tbvh_build_scene(instances, NULL, count, NULL, &scene) == TBVH_OK);
    const bytes file = saved(scene);
    REQUIRE(tbvh_load(file.data, file.size, NULL, &loaded) == TBVH_OK);
    const tbvh_ray ray = stack_ray();
    tbvh_hit hit;
    tbvh_location at;
    CHECK(tbvh_intersect(loaded, &ray, &hit) && hit.instance == 0x7ffffffeu);
    CHECK(tbvh_locate(loaded, &hit, &at) && at.levels == 1 && at.path[0] == count - 1);
    hit.instance = 0x6fedcba9u;
    CHECK(tbvh_locate(loaded, &hit, &at) && at.levels == TBVH_MAX_LEVELS);
    for (unsigned i = 0; i < TBVH_MAX_LEVELS; i++) CHECK(at.path[i] == (hit.instance >> (28 - 4 * i)) % FAN);
    for (int i = 0; i < TBVH_MAX_LEVELS; i++) tbvh_free(trees[i]);
    free(file.data);
    tbvh_free(scene);
    tbvh_free(loaded);
}

static void a_scene_cannot_hold_itself_or_outgrow_its_holder(void) {
    for (int editable = 0; editable < 2; editable++) {
        tbvh_options options = options_for(0, 0);
        options.editable = editable;
        tbvh_bvh *tree = stack_tree(1, &options), *inner = holding(tree, &options), *other = holding(tree, &options);
        expect_refusal(inner, inner, TBVH_ERROR_NESTING);
        tbvh_bvh *outer = holding(inner, &options), *outermost = holding(outer, &options);
        expect_refusal(inner, outer, TBVH_ERROR_NESTING);
        expect_refusal(inner, outermost, TBVH_ERROR_NESTING);
        expect_refusal(inner, other, TBVH_ERROR_NESTING);

        /* Once the middle one lets go, the inner one is free to grow, and the outermost still remembers three levels.
         */
        const tbvh_instance of_tree = instance_with(tree, scaled(1), 0), of_other = instance_with(other, scaled(1), 0);
        CHECK(tbvh_update_scene(outer, &of_tree, NULL, 1) == TBVH_OK);
        expect_refusal(outer, outermost, TBVH_ERROR_NESTING);
        tbvh_free(outermost);
        CHECK(tbvh_update_scene(inner, &of_other, NULL, 1) == TBVH_OK && stats_of(inner).levels == 2);
        tbvh_free(tree);
        tbvh_free(inner);
        tbvh_free(other);
        tbvh_free(outer);
    }
}

static void the_calls_for_one_level_still_refuse_scenes(void) {
    tbvh_bvh *tree = stack_tree(1, NULL), *inner, *outer = holding(tree, NULL), *refused;
    const tbvh_instance of_tree = instance_with(tree, scaled(1), 0);
    REQUIRE(tbvh_build_instances(&of_tree, 1, NULL, &inner) == TBVH_OK);
    const tbvh_instance of_scene = instance_with(inner, moved(0, 0, 1), 0);
    CHECK(tbvh_build_instances(&of_scene, 1, NULL, &refused) == TBVH_ERROR_INSTANCE);
    CHECK(tbvh_check_instances(&of_scene, 1, TBVH_LAYOUT_CPU, NULL) == TBVH_ERROR_INSTANCE);
    CHECK(tbvh_update_instances(outer, &of_scene, 1) == TBVH_ERROR_INSTANCE);
    CHECK(tbvh_update_scene(outer, &of_scene, NULL, 1) == TBVH_OK);
    const tbvh_ray ray = stack_ray();
    tbvh_hit hit;
    tbvh_surface surface;
    CHECK(tbvh_intersect(outer, &ray, &hit) && tbvh_get_surface(outer, &hit, &surface, NULL) == TBVH_OK &&
          surface.location.levels == 2 && surface.position[2] == 2);
    CHECK(tbvh_update_instances(outer, &of_tree, 1) == TBVH_OK && stats_of(outer).levels == 1);
    tbvh_free(tree);
    tbvh_free(inner);
    tbvh_free(outer);
}

static void expect_path(const tbvh_bvh *scene, double x, double y, uint32_t outer, uint32_t inner) {
    const tbvh_ray ray = ray_along(xyz(x + 0.25, y + 0.25, 0), xyz(0, 0, 1));
    tbvh_hit hit;
    tbvh_location at;
    CHECK(tbvh_intersect(scene, &ray, &hit) == (outer != TBVH_NONE));
    tbvh_locate(scene, &hit, &at);
    CHECKF(at.path[0] == outer && at.path[1] == inner, "at (%g, %g) the path is %d, %d", x, y, (int)at.path[0],
           (int)at.path[1]);
}

/* The same of the scene, of its file, and of its device's buffer. */
static void expect_path_in_copies(const tbvh_bvh *scene, double x, double y, uint32_t outer, uint32_t inner) {
    expect_path(scene, x, y, outer, inner);
    tbvh_options options = options_for(0, 0);
    options.editable = true;
    for (int of_device = 0; of_device <= (tbvh_device_size(scene) > 0); of_device++) {
        const bytes data = of_device ? device_image(scene) : saved(scene);
        tbvh_bvh *copy;
        const tbvh_status status =
            (of_device ? tbvh_load_device_buffer : tbvh_load)(data.data, data.size, &options, &copy);
        if (CHECKF(status == TBVH_OK, "copy %d: %s", of_device, tbvh_status_text(status)))
            expect_path(copy, x, y, outer, inner);
        tbvh_free(copy);
        free(data.data);
    }
}

static void hidden_and_empty_scenes_leave_the_others_their_places(void) {
    for (int layout = 0; layout < LAYOUTS; layout++) {
        check_context("layout %d", layout);
        tbvh_options options = options_for(layout, 0);
        options.editable = true;
        tbvh_bvh *tree = stack_tree(1, &options), *row = row_of(tree, 3, xyz(2, 0, 0), &options), *scene;
        tbvh_bvh *empty = row_of(tree, 0, xyz(0, 0, 0), &options);
        tbvh_instance instances[] = {instance_with(empty, scaled(1), 0),    instance_with(NULL, scaled(1), 0),
                                     instance_with(row, scaled(NAN), 0),    instance_with(empty, scaled(1), 0),
                                     instance_with(row, moved(0, 2, 0), 0), instance_with(tree, moved(0, 4, 0), 0)};
        REQUIRE(tbvh_build_scene(instances, NULL, COUNT(instances), &options, &scene) == TBVH_OK);
        CHECK(stats_of(scene).left_out == 4);
        expect_path_in_copies(scene, 2, 0, TBVH_NONE, TBVH_NONE);
        expect_path_in_copies(scene, 0, 2, 4, 0);
        expect_path_in_copies(scene, 0, 4, 5, TBVH_NONE);

        const tbvh_instance with_gap[] = {instance_with(NULL, scaled(1), 0), instance_with(tree, moved(8, 0, 0), 0)};
        instances[2] = instance_with(row, moved(0, 6, 0), 0);
        CHECK(tbvh_update_scene(empty, with_gap, NULL, 2) == TBVH_OK);
        CHECK(tbvh_update_scene(scene, instances, NULL, COUNT(instances)) == TBVH_OK);
        expect_path_in_copies(scene, 8, 0, 0, 1);
        expect_path_in_copies(scene, 4, 6, 2, 2);
        expect_path_in_copies(scene, 4, 2, 4, 2);
        tbvh_free(tree);
        tbvh_free(row);
        tbvh_free(empty);
        tbvh_free(scene);
    }
}

/* The answers may be wrong here, so this only asks. The sanitizers judge. */
static void use_while_stale(const tbvh_bvh *scene) {
    const tbvh_sphere everywhere = sphere_at(xyz(0, 0, 0), INFINITY);
    tbvh_hit hit;
    tbvh_surface surface;
    tbvh_point point;
    size_t count;
    for (uint32_t i = 0; i < 4 * FAN; i++) {
        const tbvh_ray ray = ray_along(xyz(2 * (i % FAN) + 0.25, 2 * (i % 3) + 0.25, 0), xyz(0, 0, 1));
        const tbvh_hit guess = {1, 0, 0, i % 2, i};
        tbvh_intersect(scene, &ray, &hit);
        CHECK(tbvh_get_surface(scene, &hit, &surface, NULL) == TBVH_OK &&
              tbvh_get_surface(scene, &guess, &surface, NULL) == TBVH_OK);
    }
    tbvh_closest_point(scene, &everywhere, &point, NULL);
    CHECK(tbvh_overlap_sphere(scene, &everywhere, NULL, 0, &count, NULL) == TBVH_OK);
    const bytes file = saved(scene), buffer = device_image(scene);
    load_and_use(file);
    load_buffer_and_use(buffer);
    free(file.data);
    free(buffer.data);
    tbvh_bvh *copy;
    tbvh_convert(scene, NULL, &copy);
    tbvh_free(copy);
}

/* The inner scene grows, shrinks and drops the last owner of its tree. */
static void an_outer_scene_is_safe_until_it_is_updated(void) {
    const size_t counts[] = {FAN, 0, 1, 5};
    for (int i = 0; i < 2 * LAYOUTS; i++) {
        check_context("layout %d, editable %d", i / 2, i % 2);
        tbvh_options options = options_for(i / 2, 0);
        options.editable = i % 2;
        tbvh_bvh *tree = stack_tree(1, &options), *inner = row_of(tree, 2, xyz(2, 0, 0), &options);
        tbvh_bvh *outer = row_of(inner, 3, xyz(0, 2, 0), &options);
        tbvh_instance instances[FAN];
        for (size_t round = 0; round < COUNT(counts); round++) {
            tbvh_free(tree);
            tree = stack_tree(100 >> round, &options);
            for (size_t k = 0; k < FAN; k++) instances[k] = instance_with(tree, moved(2 * (double)k, 0, 0), 0);
            CHECK(tbvh_update_scene(inner, instances, NULL, counts[round]) == TBVH_OK);
            use_while_stale(outer);
            for (size_t k = 0; k < 3; k++)
                CHECK(tbvh_get_instance(outer, k, &instances[k]) && instances[k].bvh == inner);
            CHECK(tbvh_update_scene(outer, instances, NULL, 3) == TBVH_OK);
            const uint32_t last = (uint32_t)counts[round] - 1;
            expect_path_in_copies(outer, 2.0 * last, 4, counts[round] ? 2 : TBVH_NONE, last);
        }
        tbvh_free(tree);
        tbvh_free(inner);
        tbvh_free(outer);
    }
}

static void only_a_scene_that_goes_to_a_device_copies_its_inner_ones(void) {
    counted_heap heap;
    tbvh_options options = options_for(TBVH_LAYOUT_CWBVH, 0);
    options.allocator = counted_heap_open(&heap);
    tbvh_bvh *tree = stack_tree(1, &options), *grove, *forests[FAN];
    tbvh_instance *trees = (tbvh_instance *)malloc(WIDE * sizeof *trees);
    for (int i = 0; i < WIDE; i++) trees[i] = instance_with(tree, stretched(xyz(1, 1, 1), on_axis(0, 2 * i)), 0);
    REQUIRE(tbvh_build_scene(trees, NULL, WIDE, &options, &grove) == TBVH_OK);
    const size_t before = heap.bytes, grove_size = stats_of(grove).bytes;
    for (int i = 0; i < FAN; i++) forests[i] = holding(grove, &options);
    CHECKF(heap.bytes - before < grove_size, "%zu bytes for the forests", heap.bytes - before);

    tbvh_segment segment;
    heap.failing_call = heap.calls + 1;
    CHECK(!tbvh_get_segment(forests[0], 0, &segment));
    const size_t without_copy = heap.bytes;
    CHECK(tbvh_get_segment(forests[0], 0, &segment) && heap.bytes >= without_copy + grove_size);
    for (int i = 0; i < FAN; i++) tbvh_free(forests[i]);
    tbvh_free(grove);
    tbvh_free(tree);
    free(trees);
    CHECK(counted_heap_is_clean(&heap));
}

static bool has_revision(const tbvh_bvh *bvh, uint64_t revision) {
    tbvh_segment segment;
    for (size_t i = 0; tbvh_get_segment(bvh, i, &segment); i++)
        if (segment.revision == revision) return true;
    return false;
}

/* Inner scenes stand between the meshes in the buffer, and their updates must not make those be copied again. */
static void updates_leave_the_meshes_in_place(void) {
    geometry *first = geometry_sample(SAMPLE_NESTED, 40, 1), *second = geometry_sample(SAMPLE_NESTED, 40, 2);
    for (int i = 2; i < 2 * LAYOUTS; i++) {
        check_context("layout %d, editable %d", i / 2, i % 2);
        tbvh_options options = options_for(i / 2, 0);
        options.editable = i % 2;
        tree_set set;
        REQUIRE(tree_set_build(&set, first, options) == TBVH_OK);
        tbvh_segment before[MAX_TREES];
        size_t count = 0, kept = 0;
        while (tbvh_get_segment(set.root, count, &before[count])) count++;
        CHECK(tree_set_update(&set, second) == TBVH_OK);
        while (count) kept += has_revision(set.root, before[--count].revision);
        CHECKF(kept >= first->object_count && !has_revision(set.root, before[0].revision), "%zu segments are kept",
               kept);
        tree_set_free(&set);
    }
    geometry_free(first);
    geometry_free(second);
}

static void moving_an_outer_instance_changes_only_the_top_level(void) {
    for (int editable = 0; editable < 2; editable++) {
        tbvh_options options = options_for(TBVH_LAYOUT_BVH4, 0);
        options.editable = editable;
        tbvh_bvh *tree = stack_tree(1, &options), *inner = holding(tree, &options), *outer = holding(inner, &options);
        tbvh_segment before[3];
        for (size_t i = 0; i < 3; i++) REQUIRE(tbvh_get_segment(outer, i, &before[i]));
        const tbvh_instance moved = instance_with(inner, scaled(2), 0);
        CHECK(tbvh_update_scene(outer, &moved, NULL, 1) == TBVH_OK);
        for (size_t i = 0; i < 3; i++) CHECK(has_revision(outer, before[i].revision) == (i > 0));
        tbvh_free(tree);
        tbvh_free(inner);
        tbvh_free(outer);
    }
}

static void a_held_scene_can_show_its_inner_one_again(void) {
    tbvh_options options = options_for(0, 0);
    options.editable = true;
    tbvh_bvh *tree = stack_tree(1, &options), *inner = holding(tree, &options), *middle = holding(inner, &options);
    tbvh_bvh *outer = holding(middle, &options);
    const tbvh_instance hidden = instance_with(NULL, scaled(1), 0), shown = instance_with(inner, scaled(1), 0);
    CHECK(tbvh_update_scene(middle, &hidden, NULL, 1) == TBVH_OK && stats_of(middle).levels == 1);
    CHECK(tbvh_update_scene(middle, &shown, NULL, 1) == TBVH_OK && stats_of(middle).levels == 2);
    tbvh_free(tree);
    tbvh_free(inner);
    tbvh_free(middle);
    tbvh_free(outer);
}

int main(void) {
    RUN(updates_leave_the_meshes_in_place);
    RUN(only_a_scene_that_goes_to_a_device_copies_its_inner_ones);
    RUN(moving_an_outer_instance_changes_only_the_top_level);
    RUN(a_held_scene_can_show_its_inner_one_again);
    RUN(a_ninth_level_is_refused);
    RUN(the_last_of_all_paths_is_found_and_one_more_is_refused);
    RUN(a_scene_cannot_hold_itself_or_outgrow_its_holder);
    RUN(the_calls_for_one_level_still_refuse_scenes);
    RUN(hidden_and_empty_scenes_leave_the_others_their_places);
    RUN(an_outer_scene_is_safe_until_it_is_updated);
    return check_summary();
}
