/* Large triangles that lie across the axes are split at every quality, and refits keep the splits. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/counted_heap.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/structure.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>

enum { RAYS = 150 };

/* A closed room of large triangles, with beams from wall to wall and a finely divided ball in the middle. */
static mesh room(void) {
    mesh m = mesh_cube(1);
    for (int beam = 0; beam < 6; beam++)
        mesh_absorb(&m, mesh_under(mesh_cube(1), stretched(xyz(1, 0.01, 0.01), xyz(0, beam % 2 * 2 - 1, beam - 2.5))));
    mesh_absorb(&m, mesh_under(mesh_ball(10, 0.1), scaled(0.03)));
    return m;
}

static affine rotation(rng seed) { return random_rotation(&seed, xyz(1, 1, 1), xyz(0, 0, 0)); }

/* Rays in all directions from within the room. */
static ray_list rays_in_room(affine to_world) {
    const ray_list list = {NEW(tbvh_ray, RAYS), RAYS};
    rng r = 1;
    for (size_t i = 0; i < RAYS; i++)
        list.rays[i] = ray_at(apply(&to_world, random_point(&r, 3)), apply(&to_world, random_point(&r, 30)));
    return list;
}

/* The triangles that those rays test. */
static double work_in(const tbvh_bvh *bvh, affine to_world) {
    const ray_list list = rays_in_room(to_world);
    double work = 0;
    for (size_t i = 0; i < list.count; i++) {
        tbvh_cost cost;
        tbvh_trace_cost(bvh, &list.rays[i], &cost);
        work += cost.prims;
    }
    free(list.rays);
    return work / (double)RAYS;
}

static void only_a_turned_room_is_split_before_the_build(void) {
    geometry *upright = geometry_of(room()), *turned = geometry_of(mesh_under(room(), rotation(1)));
    for (backend b = backends(upright, EACH_LAYOUT); backend_next(&b);)
        CHECK(stats_of(b.trees.root).references == stats_of(b.trees.root).prims ||
              b.options.quality == TBVH_QUALITY_HIGH);
    for (backend b = backends(turned, EACH_LAYOUT); backend_next(&b);) {
        const double work = work_in(b.trees.root, rotation(1));
        CHECKF(work < 12, "a ray tests %g triangles", work);
        if (b.options.layout != TBVH_LAYOUT_CPU) check_mesh_structure(b.trees.root, &turned->objects[0].triangles);
    }
    geometry_free(upright);
    geometry_free(turned);
}

/* no_ray_lost relies on this mesh for its trees with splits. */
static void the_drawn_ball_is_always_split(void) {
    geometry *g = geometry_of(mesh_drawn_ball(6));
    for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);)
        CHECK(stats_of(b.trees.root).references > stats_of(b.trees.root).prims);
    geometry_free(g);
}

/* Each pose has other boxes, so fragments that were found anew at each refit would grow. */
static void refits_keep_the_splits(void) {
    const affine far_away = moved(1e5, -1e5, 1e5);
    geometry *poses[] = {geometry_of(mesh_under(room(), rotation(2))),
                         geometry_of(mesh_under(mesh_under(room(), rotation(3)), scaled(1e-9))),
                         geometry_of(mesh_under(mesh_under(room(), rotation(4)), far_away)),
                         geometry_of(mesh_under(room(), rotation(1)))};
    geometry *first = poses[COUNT(poses) - 1];
    query_set q = query_set_of_rays(first, rays_in_room(rotation(1)), EVERYTHING);
    for (backend b = backends(first, EVERYWHERE); backend_next(&b);) {
        const double built = work_in(b.trees.root, rotation(1));
        for (size_t i = 0; i < COUNT(poses); i++) {
            backend_refit(&b, poses[i]);
            if (b.options.layout != TBVH_LAYOUT_CPU)
                check_mesh_structure(b.trees.root, &poses[i]->objects[0].triangles);
        }
        check_answers(&b, &q);
        const double refitted = work_in(b.trees.root, rotation(1));
        CHECKF(refitted < 1.1 * built, "a ray tests %g triangles, and tested %g", refitted, built);
        CHECK(fabsf(stats_of(b.trees.root).slowdown - 1) < 0.1f);
    }
    query_set_free(&q);
    for (size_t i = 0; i < COUNT(poses); i++) geometry_free(poses[i]);
}

static void a_copy_keeps_the_fragments(void) {
    mesh first = mesh_under(room(), rotation(1)), second = mesh_under(room(), rotation(2));
    const tbvh_mesh views[2] = {mesh_view(&first), mesh_view(&second)};
    tbvh_bvh *tree, *built, *copy;
    REQUIRE(tbvh_build(&views[0], NULL, &tree) == TBVH_OK && tbvh_build(&views[0], NULL, &built) == TBVH_OK);
    REQUIRE(tbvh_refit(tree, &views[1]) == TBVH_OK && tbvh_convert(tree, NULL, &copy) == TBVH_OK);
    for (int layout = TBVH_LAYOUT_BVH2; layout < LAYOUTS; layout++) {
        const tbvh_options options = options_for(layout, TBVH_QUALITY_DEFAULT);
        tbvh_bvh *early, *late;
        REQUIRE(tbvh_convert(built, &options, &early) == TBVH_OK && tbvh_convert(tree, &options, &late) == TBVH_OK);
        REQUIRE(tbvh_refit(late, &views[0]) == TBVH_OK);
        check_mesh_structure(late, &first);
        const double work = work_in(late, rotation(1)), expected = work_in(early, rotation(1));
        CHECKF(work < 1.25 * expected, "a ray tests %g triangles, and not %g", work, expected);
        tbvh_free(early);
        tbvh_free(late);
    }
    tbvh_free(built);
    REQUIRE(tbvh_refit(tree, &views[0]) == TBVH_OK && tbvh_refit(copy, &views[0]) == TBVH_OK);
    const bytes file = saved(tree);
    CHECK(saves_as(copy, file));
    free(file.data);
    tbvh_free(tree);
    tbvh_free(copy);
    mesh_free(&first);
    mesh_free(&second);
}

static void only_the_first_refit_allocates(void) {
    mesh first = mesh_under(room(), rotation(1)), second = mesh_under(room(), rotation(2));
    const tbvh_mesh views[2] = {mesh_view(&first), mesh_view(&second)};
    counted_heap heap;
    tbvh_options options = options_for(TBVH_LAYOUT_CPU, TBVH_QUALITY_DEFAULT);
    options.allocator = counted_heap_open(&heap);
    tbvh_bvh *tree, *copy;
    REQUIRE(tbvh_build(&views[0], &options, &tree) == TBVH_OK);
    const bytes file = saved(tree);
    heap.failing_call = heap.calls + 1;
    CHECK(tbvh_refit(tree, &views[1]) == TBVH_ERROR_MEMORY && saves_as(tree, file));
    CHECK(tbvh_refit(tree, &views[1]) == TBVH_OK);
    const size_t calls = heap.calls;
    CHECK(tbvh_refit(tree, &views[0]) == TBVH_OK && heap.calls == calls);
    for (size_t failing = 1; heap.failing_call = heap.calls + failing, tbvh_convert(tree, &options, &copy) != TBVH_OK;
         failing++)
        CHECK(copy == NULL);
    free(file.data);
    tbvh_free(tree);
    tbvh_free(copy);
    CHECK(counted_heap_is_clean(&heap));
    mesh_free(&first);
    mesh_free(&second);
}

/* Their slots have no coordinates, so a refit would have to take each fragment whole. */
static void triangles_without_area_stay_whole(void) {
    mesh m = mesh_under(room(), rotation(1));
    for (int i = 0; i < 8; i++) mesh_add(&m, xyz(-4, -4, i - 4), xyz(0, 0, i), xyz(4, 4, i + 4));
    geometry *g = geometry_of(m);
    for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
        const float built = stats_of(b.trees.root).sah_cost;
        backend_refit(&b, g);
        CHECKF(stats_of(b.trees.root).sah_cost < 1.03f * built, "%g after %g", stats_of(b.trees.root).sah_cost, built);
    }
    geometry_free(g);
}

/* The slots that splits add to a turned ball that stands on so many wide floors. */
static size_t cuts_with_floors(int floors) {
    mesh m = mesh_ball(10, 0.1);
    for (int i = 0; i < floors; i++) mesh_absorb(&m, mesh_square(4000, -5 - i));
    m = mesh_under(m, rotation(1));
    const tbvh_mesh view = mesh_view(&m);
    tbvh_bvh *tree;
    REQUIRE(tbvh_build(&view, NULL, &tree) == TBVH_OK);
    const size_t cuts = stats_of(tree).references - m.count;
    tbvh_free(tree);
    mesh_free(&m);
    return cuts;
}

static void a_ground_plane_stays_whole_but_many_do_not(void) {
    CHECK(cuts_with_floors(1) == 0);
    CHECK(cuts_with_floors(6) > 100);
}

/* A square with hundreds of slots lies far from a fine ball. It is also the second tree of a collision. */
static void repeats_make_no_short_list_allocate(void) {
    mesh m = mesh_under(mesh_ball(30, 0.1), moved(0, 0, 30000)), square = mesh_under(mesh_square(300, 0), rotation(1));
    mesh_absorb(&m, mesh_under(mesh_square(300, 0), rotation(1)));
    const tbvh_mesh views[2] = {mesh_view(&m), mesh_view(&square)};
    counted_heap heap;
    tbvh_options options = options_for(TBVH_LAYOUT_CPU, TBVH_QUALITY_DEFAULT);
    options.allocator = counted_heap_open(&heap);
    tbvh_bvh *tree, *second;
    REQUIRE(tbvh_build(&views[0], &options, &tree) == TBVH_OK && tbvh_build(&views[1], NULL, &second) == TBVH_OK);
    REQUIRE(stats_of(tree).references > m.count + 500);
    const size_t calls = heap.calls;
    const tbvh_box box = {{-500, -500, -500}, {500, 500, 500}};
    size_t count;
    CHECK(tbvh_overlap_box(tree, &box, NULL, 0, &count, NULL) == TBVH_OK && count == 2);
    CHECK(tbvh_collide(tree, second, NULL, NULL, 0, &count, NULL) == TBVH_OK && count == 4);
    CHECK(heap.calls == calls);
    tbvh_free(tree);
    tbvh_free(second);
    mesh_free(&m);
    mesh_free(&square);
}

int main(void) {
    RUN(only_a_turned_room_is_split_before_the_build);
    RUN(the_drawn_ball_is_always_split);
    RUN(refits_keep_the_splits);
    RUN(a_copy_keeps_the_fragments);
    RUN(only_the_first_refit_allocates);
    RUN(triangles_without_area_stay_whole);
    RUN(a_ground_plane_stays_whole_but_many_do_not);
    RUN(repeats_make_no_short_list_allocate);
    return check_summary();
}
