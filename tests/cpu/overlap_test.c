/* Box and sphere queries against brute force. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/oracle.h"
#include "tests/kit/placement.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>

enum { MOST_FOUND = 4096 };

static tbvh_status overlap(const tbvh_bvh *bvh, region r, viewpoint v, tbvh_overlap *found, size_t capacity,
                           size_t *count) {
    tbvh_query query = query_on_threads(0);
    query.mask = v.visible.mask;
    query.time = v.time;
    query.skips = v.skip;
    return r.box ? tbvh_overlap_box(bvh, r.box, found, capacity, count, &query)
                 : tbvh_overlap_sphere(bvh, r.sphere, found, capacity, count, &query);
}

/* The oracle's lists are sorted and have no repeats, so being a subsequence of one proves the same of `part`. */
static bool is_subsequence(const tbvh_overlap *part, size_t part_count, const tbvh_overlap *whole, size_t whole_count) {
    size_t matched = 0;
    for (size_t i = 0; i < whole_count && matched < part_count; i++)
        matched += whole[i].prim == part[matched].prim && whole[i].instance == part[matched].instance;
    return matched == part_count;
}

static void check_regions(const geometry *g, size_t region_count, const geometry *built_from) {
    tree_set trees[LAYOUTS * QUALITIES];
    for (int i = 0; i < LAYOUTS * QUALITIES; i++) {
        REQUIRE(tree_set_build(&trees[i], built_from, options_for(i % LAYOUTS, i / LAYOUTS)) == TBVH_OK);
        if (built_from != g) REQUIRE(tree_set_refit(&trees[i], g) == TBVH_OK);
    }
    static tbvh_overlap must[MOST_FOUND], may[MOST_FOUND], found[MOST_FOUND];
    size_t certain = 0;
    rng r = 1;
    for (size_t i = 0; i < region_count; i++) {
        const double size = log_uniform(&r, 0.01, i % 50 ? 1.5 : 20);
        viewpoint v = {{i % 3 ? 0u : 2u, TBVH_CULL_NONE, NULL}, (float)(i % 11) / 10, NULL};
        const vec target = geometry_random_point_at(g, v.time, &r), center = add(target, random_point(&r, size));
        const tbvh_box box = box_around(center, add(xyz(size, size, size), random_point(&r, size)));
        const tbvh_sphere sphere = sphere_at(center, size);
        const region shape = {i % 2 ? &box : NULL, i % 2 ? NULL : &sphere};
        tbvh_hit skip = {0, 0, 0, TBVH_NONE, TBVH_NONE};
        if (i % 5 == 4 && oracle_overlap(g, shape, v, -1, must)) {
            skip.prim = must[0].prim;
            skip.instance = must[0].instance;
            v.skip = &skip;
        }
        const size_t least = oracle_overlap(g, shape, v, -1, must), most = oracle_overlap(g, shape, v, 1, may);
        certain += least > 0;
        for (int k = 0; k < LAYOUTS * QUALITIES; k++) {
            size_t count = 0;
            CHECK(overlap(trees[k].root, shape, v, found, MOST_FOUND, &count) == TBVH_OK);
            CHECKF(count <= most && is_subsequence(must, least, found, count) &&
                       is_subsequence(found, count, may, most),
                   "region %zu, tree %d: found %zu, expected %zu to %zu", i, k, count, least, most);
        }
    }
    CHECK(certain > region_count / 4);
    for (int i = 0; i < LAYOUTS * QUALITIES; i++) tree_set_free(&trees[i]);
}

static void regions_on_a_grid(void) {
    geometry *g = geometry_of(mesh_grid(8));
    check_regions(g, 10000, g);
    geometry_free(g);
}

static void regions_on_split_slivers(void) {
    geometry *g = geometry_of(mesh_to_split());
    check_regions(g, 300, g);
    geometry_free(g);
}

static void regions_in_each_sample(void) {
    for (int kind = 0; kind < ALL_SAMPLE_KINDS; kind++) {
        check_context("sample %d", kind);
        geometry *g = geometry_sample(kind, 300, 1), *other = geometry_sample(kind, 300, 2);
        check_regions(g, g->general ? 150 : 300, g);
        check_regions(g, 100, other);
        geometry_free(g);
        geometry_free(other);
    }
}

/* The filter sees the index of each region of a batch, and `user` holds the modulus. */
static bool passes_one_in_some(void *user, size_t index, const tbvh_overlap *candidate) {
    return (candidate->prim + candidate->instance + (uint32_t)index) % *(const uint32_t *)user == 0;
}

static bool rejects_all_hits(void *user, const tbvh_ray *ray, size_t index, const tbvh_hit *candidate) {
    (void)user, (void)ray, (void)index, (void)candidate;
    return false;
}

static void check_filtered(const tbvh_bvh *bvh, const tbvh_sphere spheres[2], uint32_t modulus) {
    static tbvh_overlap all[2 * MOST_FOUND], filtered[2 * MOST_FOUND];
    tbvh_overlap first[2];
    size_t offsets[3], filtered_offsets[3], first_offsets[3], kept = 0, count = 0;
    tbvh_query query = query_on_threads(0);
    REQUIRE(tbvh_overlap_sphere_batch(bvh, spheres, 2, all, COUNT(all), offsets, &query) == TBVH_OK);
    query.filter = rejects_all_hits;
    query.overlap_filter = passes_one_in_some;
    query.user = &modulus;
    REQUIRE(tbvh_overlap_sphere_batch(bvh, spheres, 2, filtered, COUNT(all), filtered_offsets, &query) == TBVH_OK);
    query.stop_at_first = true;
    REQUIRE(tbvh_overlap_sphere_batch(bvh, spheres, 2, first, 2, first_offsets, &query) == TBVH_OK);
    for (size_t region = 0; region < 2; region++) {
        const size_t start = kept, firsts = first_offsets[region + 1] - first_offsets[region];
        for (size_t i = offsets[region]; i < offsets[region + 1]; i++)
            if (passes_one_in_some(&modulus, region, &all[i])) all[kept++] = all[i];
        CHECK(filtered_offsets[region + 1] == kept && firsts == (kept > start));
        CHECK(is_subsequence(first + first_offsets[region], firsts, all + start, kept - start));
    }
    CHECK(is_subsequence(all, kept, filtered, kept));
    CHECK(tbvh_overlap_sphere(bvh, spheres, NULL, 0, &count, &query) == TBVH_OK && count == first_offsets[1]);
}

static void filters_and_first_finds(void) {
    for (int kind = 0; kind < ALL_SAMPLE_KINDS; kind++) {
        check_context("sample %d", kind);
        geometry *g = geometry_sample(kind, 100, 1);
        rng r = 1;
        for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
            const tbvh_sphere spheres[] = {sphere_at(geometry_random_point(g, &r), 1), sphere_at(xyz(0, 0, 0), 4)};
            check_filtered(b.trees.root, spheres, 1 + (uint32_t)random_below(&r, 20));
        }
        geometry_free(g);
    }
}

static bool counts_calls(void *user, size_t index, const tbvh_overlap *candidate) {
    (void)index, (void)candidate;
    ++*(size_t *)user;
    return true;
}

/* Numbers of several digits in both halves take the sort through all its levels. */
static void a_long_list_is_in_order_and_can_stop(void) {
    enum { COPIES = 70, SIDE = 20, TRIANGLES = 2 * SIDE * SIDE };
    geometry *g = geometry_instanced();
    const unsigned hills = geometry_add_mesh(g, mesh_hills(SIDE));
    rng r = 1;
    for (int i = 0; i < COPIES; i++) geometry_add_instance(g, hills, stretched(xyz(1, 1, 1), random_point(&r, 50)), 0);
    tree_set trees;
    REQUIRE(tree_set_build(&trees, g, options_for(0, TBVH_QUALITY_HIGH)) == TBVH_OK);
    const tbvh_box box = box_around(xyz(0, 0, 0), xyz(100, 100, 100));
    static tbvh_overlap found[COPIES * TRIANGLES];
    size_t count = 0, calls = 0, misplaced = 0;
    CHECK(tbvh_overlap_box(trees.root, &box, found, COUNT(found), &count, NULL) == TBVH_OK && count == COUNT(found));
    for (size_t i = 0; i < COUNT(found); i++)
        misplaced += found[i].instance != i / TRIANGLES || found[i].prim != i % TRIANGLES;
    CHECK(misplaced == 0);
    tbvh_query query = query_on_threads(0);
    query.overlap_filter = counts_calls;
    query.user = &calls;
    query.stop_at_first = true;
    CHECK(tbvh_overlap_box(trees.root, &box, found, 1, &count, &query) == TBVH_OK && count == 1 && calls == 1);
    tree_set_free(&trees);
    geometry_free(g);
}

static void touching_endless_and_bad_regions(void) {
    const float inf = INFINITY;
    const struct {
        tbvh_box box;
        size_t count;
    } boxes[] = {{{{4, 4, 1}, {4, 4, 1}}, 6},
                 {{{-1, -1, 0}, {0, 0, 1}}, 2},
                 {{{-inf, -inf, -inf}, {inf, inf, inf}}, 128},
                 {{{5, 5, 2}, {3, 3, 0}}, 0},
                 {{{0, NAN, 0}, {8, 8, 8}}, 0}};
    const struct {
        tbvh_sphere sphere;
        size_t count;
    } spheres[] = {{{{4, 4, 1}, 0}, 6}, {{{0, 0, 0}, inf}, 128}, {{{4, 4, 1}, -1}, 0}, {{{4, 4, 1}, NAN}, 0}};
    geometry *g = geometry_of(mesh_grid(8));
    for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
        tbvh_overlap found[3];
        size_t count = 0;
        for (size_t i = 0; i < COUNT(boxes); i++) {
            CHECK(tbvh_overlap_box(b.trees.root, &boxes[i].box, found, 3, &count, NULL) == TBVH_OK);
            CHECKF(count == boxes[i].count, "box %zu: %zu", i, count);
            if (count == 128) CHECK(found[0].prim == 0 && found[1].prim == 1 && found[2].prim == 2);
        }
        for (size_t i = 0; i < COUNT(spheres); i++) {
            CHECK(tbvh_overlap_sphere(b.trees.root, &spheres[i].sphere, NULL, 0, &count, NULL) == TBVH_OK);
            CHECKF(count == spheres[i].count, "sphere %zu: %zu", i, count);
        }
    }
    geometry_free(g);
}

int main(void) {
    RUN(regions_on_a_grid);
    RUN(regions_on_split_slivers);
    RUN(regions_in_each_sample);
    RUN(filters_and_first_finds);
    RUN(a_long_list_is_in_order_and_can_stop);
    RUN(touching_endless_and_bad_regions);
    return check_summary();
}
