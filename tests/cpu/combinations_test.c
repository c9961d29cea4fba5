/* Lists of meshes, curves, motion and nesting, crossed with every query and with refits and loading. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/expect.h"
#include "tests/kit/geometry.h"
#include "tiny_bvh.h"

enum { PRIMS = 200, RAYS = 260, POINTS = 40 };
enum { PLAIN, VARIED, FILTERED, SETS };

/* Each kind of query is one more compilation on the device, so a sample takes only one kind there. The one with shapes
 * has the filter compiled in anyway. */
static bool runs_on_device(int kind, int set) {
    if (kind == SAMPLE_CURVES || kind == SAMPLE_NESTED) return set == PLAIN;
    return set == VARIED || (set == FILTERED && kind == SAMPLE_COMBINED);
}

static void check_sets(const backend *b, int kind, const query_set sets[SETS]) {
    for (int set = 0; set < SETS; set++) {
        if (b->scene && !runs_on_device(kind, set)) continue;
        check_answers(b, &sets[set]);
        check_all_hits(b, &sets[set]);
        if (set != FILTERED) check_surfaces(b, &sets[set]);
    }
}

static void make_sets(const geometry *g, tbvh_cull cull, query_set sets[SETS]) {
    const visibility plain = {0x103, cull, NULL},
                     filtered = {0, cull == TBVH_CULL_NONE ? TBVH_CULL_BACK : TBVH_CULL_NONE, WHOLE_CUT_OUT};
    sets[PLAIN] = query_set_of_sample(g, plain, RAYS, POINTS);
    sets[VARIED] = query_set_varied(g, EVERYTHING, VARY_ALL, RAYS, POINTS);
    sets[FILTERED] = query_set_varied(g, filtered, VARY_SKIPS, RAYS / 2, POINTS);
}

static void check_sample(int kind) {
    geometry *first = geometry_sample(kind, PRIMS, 1), *second = geometry_sample(kind, PRIMS, 2);
    query_set before[SETS], after[SETS];
    make_sets(first, TBVH_CULL_NONE, before);
    make_sets(second, TBVH_CULL_FRONT, after);
    for (backend b = backends(first, EVERYWHERE); backend_next(&b);) {
        const tbvh_quality quality = b.options.quality;
        b.skip_packets = quality != TBVH_QUALITY_DEFAULT;
        check_context("as built");
        if (quality == TBVH_QUALITY_FAST) backend_reload(&b);
        check_sets(&b, kind, before);
        check_lists(&b);

        check_context("refitted");
        const size_t size = tbvh_device_size(b.trees.root);
        backend_refit(&b, second);
        CHECK(tbvh_device_size(b.trees.root) == size || (first->instanced && stats_of(b.trees.root).moves));
        if (quality == TBVH_QUALITY_HIGH) backend_reload(&b);
        check_sets(&b, kind, after);
        check_lists(&b);
    }
    for (int set = 0; set < SETS; set++) {
        query_set_free(&before[set]);
        query_set_free(&after[set]);
    }
    geometry_free(first);
    geometry_free(second);
}

static void meshes_with_masks(void) { check_sample(SAMPLE_MESH_LIST); }
static void deforming_meshes(void) { check_sample(SAMPLE_DEFORMING); }
static void curves_and_spheres(void) { check_sample(SAMPLE_CURVES); }
static void nested_instances(void) { check_sample(SAMPLE_NESTED); }
static void moving_instances(void) { check_sample(SAMPLE_MOVING_INSTANCES); }
static void every_feature_at_once(void) { check_sample(SAMPLE_COMBINED); }

static void statistics_name_the_features(void) {
    const struct {
        tbvh_kind kind;
        unsigned meshes, levels;
        bool moves, has_shapes;
    } expected[ALL_SAMPLE_KINDS] = {
        {TBVH_KIND_TRIANGLES, 1, 0, false, false}, {TBVH_KIND_INSTANCES, 0, 1, false, false},
        {TBVH_KIND_SHAPES, 0, 0, false, true},     {TBVH_KIND_INSTANCES, 0, 1, false, true},
        {TBVH_KIND_TRIANGLES, 5, 0, false, false}, {TBVH_KIND_TRIANGLES, 5, 0, true, false},
        {TBVH_KIND_CURVES, 3, 0, false, false},    {TBVH_KIND_INSTANCES, 0, 3, false, false},
        {TBVH_KIND_INSTANCES, 0, 1, true, false},  {TBVH_KIND_INSTANCES, 0, 3, true, true}};
    for (int kind = 0; kind < ALL_SAMPLE_KINDS; kind++) {
        check_context("sample %d", kind);
        geometry *g = geometry_sample(kind, 40, 1);
        for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
            if (b.options.quality == TBVH_QUALITY_FAST) backend_reload(&b);
            const tbvh_stats stats = stats_of(b.trees.root);
            CHECK(stats.kind == expected[kind].kind && stats.meshes == expected[kind].meshes);
            CHECK(stats.levels == expected[kind].levels && stats.moves == expected[kind].moves);
            CHECK(tbvh_has_shapes(b.trees.root) == expected[kind].has_shapes);
            CHECK(stats.prims == (g->instanced ? g->instance_count : object_prims(g->objects)) && stats.left_out == 0);
            CHECK(stats.slowdown == 1 && stats.sah_cost >= 1 && stats.sah_cost == stats.built_sah_cost);
        }
        geometry_free(g);
    }
}

int main(void) {
    RUN(meshes_with_masks);
    RUN(deforming_meshes);
    RUN(curves_and_spheres);
    RUN(nested_instances);
    RUN(moving_instances);
    RUN(every_feature_at_once);
    RUN(statistics_name_the_features);
    return check_summary();
}
