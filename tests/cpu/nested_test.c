/* Scenes of scenes: their paths, their answers, and what they share. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/counted_heap.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/parts.h"
#include "tests/kit/queries.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

enum { WIDE = 1000, FOREST_RAYS = 100 };

static geometry *with_triangle(void) {
    geometry *g = geometry_instanced();
    geometry_add_part(g, part_of_mesh(mesh_stack(1), 0));
    return g;
}

/* Each level holds the one below twice, and the mesh once, so the paths have every length. */
static geometry *tower(unsigned levels) {
    geometry *g = geometry_instanced();
    unsigned inner = geometry_add_part(g, part_of_mesh(mesh_cube(1), 0));
    rng r = levels;
    for (unsigned level = 0; level < levels; level++) {
        if (level) inner = geometry_make_scene(g);
        for (unsigned i = 0; i < 3; i++) {
            const vec offset = random_point(&r, 4), scale = i == 1 ? xyz(0.1, 0.2, 0.1) : xyz(i ? -0.7 : 0.7, 0.6, 0.8);
            geometry_add_instance(g, i == 1 ? 0 : inner, random_rotation(&r, scale, offset),
                                  i == 2 ? 0x1ffu ^ 1u << level : 0);
        }
    }
    return g;
}

static void towers_of_each_height(void) {
    const unsigned heights[] = {2, 4, 5, TBVH_MAX_LEVELS};
    for (size_t i = 0; i < COUNT(heights); i++) {
        check_context("%u levels", heights[i]);
        geometry *g = tower(heights[i]);
        const visibility v = {2, heights[i] % 2 ? TBVH_CULL_BACK : TBVH_CULL_NONE, NULL};
        query_set q = query_set_of_sample(g, v, 100, 10);
        for (backend b = backends(g, heights[i] == TBVH_MAX_LEVELS ? EVERYWHERE : RARELY_ON_DEVICE);
             backend_next(&b);) {
            b.skip_packets = true;
            CHECK(stats_of(b.trees.root).levels == heights[i]);
            if (b.options.quality == TBVH_QUALITY_FAST) backend_reload(&b);
            check_answers(&b, &q);
            check_all_hits(&b, &q);
            if (!b.scene) check_surfaces(&b, &q);
        }
        query_set_free(&q);
        geometry_free(g);
    }
}

/* Trees stand along x, groves along y and forests along z, all 2 apart. */
static geometry *forests(void) {
    geometry *g = with_triangle();
    for (unsigned level = 0, inner = 0; level < 3; level++) {
        if (level) inner = geometry_make_scene(g);
        for (int i = 0; i < WIDE; i++)
            geometry_add_instance(g, inner, stretched(xyz(1, 1, 1), on_axis(level, 2 * i)), 0);
    }
    return g;
}

static void a_billion_trees_have_their_own_paths(void) {
    geometry *g = forests();
    tbvh_ray rays[FOREST_RAYS];
    tbvh_hit hits[FOREST_RAYS];
    tbvh_surface surfaces[FOREST_RAYS];
    uint32_t paths[FOREST_RAYS][3];
    rng r = 1;
    for (size_t i = 0; i < FOREST_RAYS; i++) {
        for (int level = 0; level < 3; level++)
            paths[i][level] = i < 2 ? (uint32_t)i * (WIDE - 1) : (uint32_t)random_below(&r, WIDE);
        rays[i] = ray_along(along(xyz(0.25, 0.25, 0), xyz(paths[i][2], paths[i][1], paths[i][0]), 2), xyz(0, 0, 1));
    }
    for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); backend_next(&b);) {
        b.skip_packets = true;
        trace(&b, rays, FOREST_RAYS, EVERYTHING, hits);
        get_surfaces(&b, hits, FOREST_RAYS, ALL_ALIKE, surfaces);
        for (size_t i = 0; i < FOREST_RAYS; i++) {
            const uint32_t *path = paths[i];
            const affine expected = moved(2 * path[2], 2 * path[1], 2 * path[0]);
            tbvh_cost cost;
            tbvh_trace_cost(b.trees.root, &rays[i], &cost);
            CHECK(hits[i].prim == 0 && hits[i].instance == (path[0] * WIDE + path[1]) * WIDE + path[2]);
            CHECK(surfaces[i].location.levels == 3 && same_bytes(surfaces[i].location.path, path, sizeof paths[i]));
            for (size_t k = 0; k < COUNT(expected.m); k++) CHECK(surfaces[i].transform[k] == expected.m[k]);
            CHECKF(cost.nodes < 100 && cost.prims < 20, "%u nodes and %u primitives", cost.nodes, cost.prims);
        }
    }
    geometry_free(g);
}

/* An instance has a slot of 128 bytes, and room for a node of up to 224. */
static void a_billion_trees_cost_three_thousand_instances(void) {
    const size_t most = (size_t)3 * WIDE * 450;
    geometry *g = forests();
    for (int layout = 0; layout < LAYOUTS; layout++) {
        counted_heap heap;
        tree_set set;
        tbvh_options options = options_for(layout, 0);
        options.allocator = counted_heap_open(&heap);
        REQUIRE(tree_set_build(&set, g, options) == TBVH_OK);
        CHECKF(heap.bytes < most && heap.peak < 2 * most, "layout %d: %zu bytes, at the peak %zu", layout, heap.bytes,
               heap.peak);
        CHECK(tbvh_device_size(set.root) < most && tbvh_save(set.root, NULL, 0) < most);
        tree_set_free(&set);
        CHECK(counted_heap_is_clean(&heap));
    }
    geometry_free(g);
}

static void shared_trees_are_one_segment_each(void) {
    geometry *g = geometry_sample(SAMPLE_COMBINED, 40, 1);
    for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
        if (b.options.layout == TBVH_LAYOUT_CPU) continue;
        if (b.options.quality == TBVH_QUALITY_FAST) backend_reload(&b);
        if (b.options.quality == TBVH_QUALITY_HIGH) backend_convert(&b, TBVH_LAYOUT_CPU);
        CHECK(tbvh_segment_count(b.trees.root) == 1 + g->object_count + g->scene_count);
        tbvh_segment segment, other;
        for (size_t i = 0; tbvh_get_segment(b.trees.root, i, &segment); i++) {
            CHECK(segment.offset + segment.size <= tbvh_device_size(b.trees.root));
            for (size_t k = 0; k < i && tbvh_get_segment(b.trees.root, k, &other); k++)
                CHECK(other.offset + other.size <= segment.offset || segment.offset + segment.size <= other.offset);
        }
    }
    geometry_free(g);
}

static void each_level_must_be_seen(void) {
    geometry *g = with_triangle();
    for (unsigned level = 0, inner = 0; level < 3; level++) {
        if (level) inner = geometry_make_scene(g);
        geometry_add_instance(g, inner, scaled(1), 1u << level);
    }
    for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); backend_next(&b);) {
        for (visibility v = EVERYTHING; v.mask < 8; v.mask++) {
            if (v.mask % 7)
                expect_miss(&b, stack_ray(), v);
            else
                expect_hit(&b, stack_ray(), v, 1, 0, 0);
        }
    }
    geometry_free(g);
}

static void a_tie_goes_to_the_first_path(void) {
    geometry *g = with_triangle();
    for (unsigned level = 0, inner = 0; level < 3; level++) {
        if (level) inner = geometry_make_scene(g);
        for (int i = 0; i < 5; i++) geometry_add_instance(g, inner, moved(0, 0, i < 2), 0);
    }
    const tbvh_ray ray = stack_ray();
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        size_t count = 0;
        b.skip_packets = true;
        expect_hit(&b, ray, EVERYTHING, 1, 0, 2 * 25 + 2 * 5 + 2);
        CHECK(tbvh_intersect_all(b.trees.root, &ray, NULL, 0, &count, NULL) == TBVH_OK && count == 125);
    }
    geometry_free(g);
}

/* Each instance has a twin in the same place, so every hit is a tie. The balls are smaller than a tile, so that some of
 * a packet's rays enter them, and each ray has a mask of its own. */
static void tiles_through_twins_hit_as_single_rays_do(void) {
    enum { SIDE = 48, RAYS = SIDE * SIDE, TILE_SIDE = 8 };
    geometry *g = geometry_instanced();
    unsigned inner = geometry_add_part(g, part_of_mesh(mesh_ball(3, 0.2), 0));
    rng r = 1;
    for (int level = 0; level < 2; level++) {
        if (level) inner = geometry_make_scene(g);
        for (uint32_t i = 0; i < 12; i++) {
            const double scale = level ? 1 : uniform(&r, 0.05, 0.4);
            const affine place = random_rotation(&r, xyz(scale, scale, scale), random_point(&r, 3));
            for (int twin = 0; twin < 2; twin++) geometry_add_instance(g, inner, place, i % 4);
        }
    }
    static tbvh_ray rays[RAYS];
    static tbvh_hit hits[RAYS];
    static uint32_t masks[RAYS];
    for (int i = 0; i < RAYS; i++) {
        const int tile = i / (TILE_SIDE * TILE_SIDE), across = SIDE / TILE_SIDE;
        const int x = tile % across * TILE_SIDE + i % TILE_SIDE,
                  y = tile / across * TILE_SIDE + i / TILE_SIDE % TILE_SIDE;
        rays[i] = ray_at(xyz(20, 30, 100), xyz(x / 4.0 - 6, y / 4.0 - 6, 0));
        masks[i] = (uint32_t)random_below(&r, 4);
    }
    for (backend b = backends(g, ON_THE_CPU); backend_next(&b);) {
        if (b.options.layout != TBVH_LAYOUT_CPU || b.options.quality != TBVH_QUALITY_DEFAULT) continue;
        b.skip_packets = true;
        for (int masked = 0; masked < 2; masked++) {
            const per_input each = {0, NULL, masked ? masks : NULL, NULL};
            trace_each(&b, rays, RAYS, EVERYTHING, each, hits);
            size_t found = 0;
            for (int i = 0; i < RAYS; i++) found += hits[i].prim != TBVH_NONE;
            CHECK(found > RAYS / 4 && found < RAYS);
        }
    }
    geometry_free(g);
}

static bool note_deepest(void *user, const tbvh_ray *ray, size_t index, const tbvh_hit *hit) {
    uintptr_t *deepest = (uintptr_t *)user;
    const uintptr_t here = (uintptr_t)__builtin_frame_address(0);
    (void)ray, (void)index, (void)hit;
    if (here < *deepest) *deepest = here;
    return true;
}

/* A filter is called at the end of the longest chain of calls. The first run of rays is a packet, and the rest a
 * stream. */
static void no_tower_takes_a_batch_past_its_stack(void) {
    enum { RAYS = 96, SMALL_THREAD = 128 << 10, FOR_LEVELS = 24 << 10 };
    size_t limit = SMALL_THREAD;
    for (unsigned levels = 1; levels <= TBVH_MAX_LEVELS; levels++) {
        geometry *g = geometry_instanced();
        unsigned inner = geometry_add_mesh(g, mesh_stack(1));
        for (unsigned level = 0; level < levels; level++) {
            if (level) inner = geometry_make_scene(g);
            geometry_add_instance(g, inner, scaled(1), 0);
        }
        tree_set set;
        REQUIRE(tree_set_build(&set, g, options_for(TBVH_LAYOUT_CPU, TBVH_QUALITY_DEFAULT)) == TBVH_OK);
        tbvh_ray rays[RAYS];
        tbvh_hit hits[RAYS];
        for (int i = 0; i < RAYS; i++) rays[i] = stack_ray();
        const uintptr_t start = (uintptr_t)__builtin_frame_address(0);
        uintptr_t deepest = start;
        tbvh_query query = query_on_threads(1);
        query.filter = note_deepest;
        query.user = &deepest;
        CHECK(tbvh_intersect_batch(set.root, rays, RAYS, hits, &query) == TBVH_OK && hits[RAYS - 1].prim == 0);
        const size_t used = start - deepest;
        /* A sanitizer, or a build without optimisation, may start from more. */
        if (levels == 1 && used + FOR_LEVELS > limit) limit = used + FOR_LEVELS;
        CHECKF(used < limit, "%u levels take %zu bytes", levels, used);
        tree_set_free(&set);
        geometry_free(g);
    }
}

int main(void) {
    RUN(towers_of_each_height);
    RUN(a_billion_trees_have_their_own_paths);
    RUN(a_billion_trees_cost_three_thousand_instances);
    RUN(shared_trees_are_one_segment_each);
    RUN(each_level_must_be_seen);
    RUN(a_tie_goes_to_the_first_path);
    RUN(tiles_through_twins_hit_as_single_rays_do);
    RUN(no_tower_takes_a_batch_past_its_stack);
    return check_summary();
}
