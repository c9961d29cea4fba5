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
    RUN(touching_endless_and_bad_regions);
    return check_summary();
}
