/* tbvh_convert, from each layout to each layout. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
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

static void check_boxes(const backend *b) {
    if (b->options.layout == TBVH_LAYOUT_CPU) return;
    check_lists(b);
    if (!b->geom->instanced && b->geom->objects[0].triangles.count)
        check_mesh_structure(b->trees.root, &b->geom->objects[0].triangles);
}

/* Converts from a layout, and compares the copy with the tree that the backend had built. */
static void convert_from(backend *b, int layout) {
    const tbvh_stats built = stats_of(b->trees.root);
    backend_convert(b, (tbvh_layout)layout);
    const tbvh_stats copy = stats_of(b->trees.root);
    CHECK(copy.layout == built.layout && copy.isa == built.isa && copy.quality == built.quality);
    CHECK(copy.kind == built.kind && copy.prims == built.prims && copy.meshes == built.meshes);
    CHECK(copy.left_out == built.left_out && copy.without_area == built.without_area);
    CHECK(copy.levels == built.levels && copy.moves == built.moves && copy.depth <= TBVH_MAX_DEPTH);
    CHECK(layout != (int)built.layout || built.kind == TBVH_KIND_INSTANCES || copy.nodes == built.nodes);
    b->skip_packets = true;
}

static void every_kind_between_all_layouts(void) {
    for (int kind = 0; kind < ALL_SAMPLE_KINDS; kind++) {
        geometry *first = geometry_sample(kind, 200, 1), *second = geometry_sample(kind, 200, 2);
        query_set before = query_set_varied(first, EVERYTHING, VARY_ALL, 80, 10),
                  after = query_set_varied(second, EVERYTHING, VARY_ALL, 40, 5);
        for (int from = 0; from < LAYOUTS; from++) {
            check_context("sample %d, from layout %d", kind, from);
            for (backend b = backends(first, EACH_LAYOUT); backend_next(&b);) {
                if ((int)b.options.quality != (kind + from + (int)b.options.layout) % QUALITIES) continue;
                convert_from(&b, from);
                check_answers(&b, &before);
                check_all_hits(&b, &before);
                check_surfaces(&b, &before);
                check_boxes(&b);
                if (from % 2) backend_reload(&b);
                backend_refit(&b, second);
                check_answers(&b, &after);
                check_boxes(&b);
            }
        }
        query_set_free(&before);
        query_set_free(&after);
        geometry_free(first);
        geometry_free(second);
    }
}

/* Takes the rays and the geometry. */
static void check_conversions(geometry *g, ray_list list, tbvh_quality quality, bool is_closed) {
    query_set q = query_set_of_rays(g, list, EVERYTHING);
    for (int from = 0; from < LAYOUTS; from++) {
        backend b = backends_of_quality(g, quality);
        b.skip_device_builds = true;
        while (backend_next(&b)) {
            convert_from(&b, from);
            check_answers(&b, &q);
            if (is_closed) expect_all_to_hit(&b, list);
            if (!is_closed && !b.scene) check_all_hits(&b, &q);
            check_boxes(&b);
        }
    }
    query_set_free(&q);
    geometry_free(g);
}

/* A triangle without area has no coordinates in its slot, and the CPU layout pads its boxes less than the others. */
static void copies_are_watertight(void) {
    const affine places[] = {scaled(1), moved(1e5, 1e5, 1e5), scaled(1.0 / (1 << 30))};
    const affine identity = scaled(1);
    for (size_t i = 0; i < COUNT(places); i++) {
        check_context("place %zu", i);
        geometry *g = geometry_of(mesh_under(mesh_sealed_ball(2), places[i]));
        const vec inside = apply(&places[i], xyz(0.125, 0.25, 0.375));
        ray_list list = seam_rays(&g->objects[0].triangles, &identity, inside);
        rng r = 1;
        for (int k = 0; k < 100; k++) add_ray(&list, ray_at(inside, geometry_random_point(g, &r)));
        check_conversions(g, list, (tbvh_quality)i, true);
    }
}

static void split_triangles_stay_split(void) {
    geometry *g = geometry_of(mesh_to_split());
    for (int i = 0; i < LAYOUTS * LAYOUTS; i++) {
        check_context("from layout %d to %d", i / LAYOUTS, i % LAYOUTS);
        tree_set original, copy, built;
        REQUIRE(tree_set_build(&original, g, options_for(i / LAYOUTS, TBVH_QUALITY_HIGH)) == TBVH_OK);
        REQUIRE(tree_set_build(&built, g, options_for(i % LAYOUTS, TBVH_QUALITY_HIGH)) == TBVH_OK);
        const bytes before = saved(original.root);
        REQUIRE(tree_set_convert(&copy, original.root, g, options_for(i % LAYOUTS, TBVH_QUALITY_FAST)) == TBVH_OK);
        const tbvh_stats stats = stats_of(copy.root);
        const float built_cost = stats_of(built.root).sah_cost;
        CHECK(saves_as(original.root, before) && stats.quality == TBVH_QUALITY_HIGH);
        CHECK(stats.references > stats.prims && stats.slowdown == 1);
        CHECKF(stats.sah_cost < 1.5f * built_cost, "a cost of %g, and %g if built", stats.sah_cost, built_cost);
        free(before.data);
        tree_set_free(&original);
        tree_set_free(&copy);
        tree_set_free(&built);
    }
    check_conversions(g, mixed_rays(g, 100, 8, 1), TBVH_QUALITY_HIGH, false);
}

/* A path of wide nodes is several times as long in binary ones, and must still fit. */
static void deep_trees_stay_within_the_limit(void) {
    for (int quality = 0; quality < QUALITIES; quality++) {
        check_context("quality %d", quality);
        geometry *g = geometry_of(mesh_spiral(400, 1e-22, 1.2));
        ray_list list = NO_RAYS;
        for (size_t i = 0; i < 400; i += 3) {
            vec corners[3];
            mesh_corners(&g->objects[0].triangles, i, corners);
            const vec target = barycentric(corners, 0.25, 0.25);
            add_ray(&list, ray_at(xyz(target.x, target.y, 0), target));
        }
        check_conversions(g, list, (tbvh_quality)quality, false);
    }
}

/* Leaves hold up to eight triangles in some layouts, and three in another. */
static void tiny_trees_and_full_leaves(void) {
    const size_t counts[] = {0, 1, 2, 3, 4, 8, 9, 100};
    const tbvh_ray ray = stack_ray();
    for (size_t i = 0; i < LAYOUTS * COUNT(counts); i++) {
        const size_t count = counts[i / LAYOUTS];
        check_context("%zu triangles from layout %zu", count, i % LAYOUTS);
        geometry *g = geometry_of(mesh_identical(count));
        if (count > 2) g->objects[0].triangles.floats[9] = NAN;
        for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
            size_t found = 0;
            convert_from(&b, (int)(i % LAYOUTS));
            backend_reload(&b);
            CHECK(tbvh_intersect_all(b.trees.root, &ray, NULL, 0, &found, NULL) == TBVH_OK &&
                  found == count - (count > 2));
        }
        geometry_free(g);
    }
}

static void hidden_instances_stay_hidden(void) {
    geometry *g = geometry_of(mesh_stack(1));
    const tbvh_ray ray = stack_ray();
    for (int i = 0; i < LAYOUTS * LAYOUTS; i++) {
        check_context("from layout %d to %d", i / LAYOUTS, i % LAYOUTS);
        tbvh_options options = options_for(i / LAYOUTS, 0);
        options.editable = true;
        tree_set set;
        REQUIRE(tree_set_build(&set, g, options) == TBVH_OK);
        tbvh_instance instances[] = {instance_with(NULL, scaled(1), 0), instance_with(set.root, scaled(0), 0),
                                     instance_with(set.root, moved(0, 0, 1), 6)};
        tbvh_bvh *scene, *copy;
        REQUIRE(tbvh_build_instances(instances, COUNT(instances), &options, &scene) == TBVH_OK);
        options.layout = (tbvh_layout)(i % LAYOUTS);
        REQUIRE(tbvh_convert(scene, &options, &copy) == TBVH_OK);
        tbvh_free(scene);
        tree_set_free(&set);
        tbvh_hit hit;
        for (size_t k = 0; k < COUNT(instances); k++) CHECK(tbvh_get_instance(copy, k, &instances[k]));
        CHECK(!instances[0].bvh && instances[1].bvh == instances[2].bvh && instances[2].mask == 6);
        CHECK(tbvh_intersect(copy, &ray, &hit) && hit.instance == 2 && stats_of(copy).left_out == 2);
        instances[1] = instance_with(instances[1].bvh, scaled(1), 0);
        CHECK(tbvh_update_instances(copy, instances, COUNT(instances)) == TBVH_OK && tbvh_intersect(copy, &ray, &hit) &&
              hit.instance == 1);
        tbvh_free(copy);
    }
    geometry_free(g);
}

int main(void) {
    RUN(every_kind_between_all_layouts);
    RUN(copies_are_watertight);
    RUN(split_triangles_stay_split);
    RUN(deep_trees_stay_within_the_limit);
    RUN(tiny_trees_and_full_leaves);
    RUN(hidden_instances_stay_hidden);
    return check_summary();
}
