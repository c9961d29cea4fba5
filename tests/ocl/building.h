/* What the tests of building on a real device share. */
#ifndef OCL_BUILDING_H
#define OCL_BUILDING_H

#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/device.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/opencl.h"
#include "tests/kit/structure.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/untrusted.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Moves on to the next device layout that TRACERS keeps, and names it for failures. */
static inline bool next_layout(tbvh_layout *layout) {
    const char *const names[LAYOUTS] = {"", "BVH2 built on the device", "BVH4 built on the device",
                                        "CWBVH built on the device"};
    for (int next = (int)*layout + 1; next < LAYOUTS; next++) {
        if (!backend_is_selected(names[next])) continue;
        check_backend_name(names[next]);
        *layout = (tbvh_layout)next;
        return true;
    }
    return false;
}

#define FOR_EACH_LAYOUT(name)                                                                                          \
    for (tbvh_layout name = TBVH_LAYOUT_CPU; next_layout(&(name));) /* NOLINT(bugprone-macro-parentheses) */

static inline tbvh_bvh *built_on_cpu(const mesh *m, tbvh_layout layout, tbvh_quality quality) {
    const tbvh_options options = options_for((int)layout, (int)quality);
    const tbvh_mesh view = mesh_view(m);
    tbvh_bvh *bvh = NULL;
    REQUIRE(tbvh_build(&view, &options, &bvh) == TBVH_OK);
    return bvh;
}

static inline tocl_scene *built_on_device(const mesh *m, tbvh_layout layout) {
    tocl_scene *scene = device_create(layout, false);
    device_build_mesh(scene, 0, mesh_view(m));
    return scene;
}

static inline void upload_tree(tocl_scene *scene, uint32_t tree, const mesh *m, tbvh_layout layout,
                               tbvh_quality quality) {
    tbvh_bvh *bvh = built_on_cpu(m, layout, quality);
    REQUIRE(CHECK_TOCL(tocl_enqueue_upload_tree(scene, tree, bvh, NULL)));
    tbvh_free(bvh);
}

static inline void refit_on_device(tocl_scene *scene, uint32_t tree, const mesh *m) {
    const tocl_geometry input = device_mesh(tree, mesh_view(m));
    REQUIRE(CHECK_TOCL(tocl_enqueue_refit_trees(scene, &input, 1, NULL)));
    device_release(&input);
}

/* The trees that this gives find no shapes on the CPU. */
static inline tbvh_bvh *downloaded(tocl_scene *scene, uint32_t tree) {
    const tbvh_options options = untrusting_options(TBVH_ISA_AUTO);
    return device_download(scene, tree, &options);
}

static inline bytes saved_from(tocl_scene *scene, uint32_t tree) {
    tbvh_bvh *bvh = downloaded(scene, tree);
    const bytes file = saved(bvh);
    tbvh_free(bvh);
    return file;
}

static inline bool device_saves_as(tocl_scene *scene, uint32_t tree, bytes expected) {
    tbvh_bvh *bvh = downloaded(scene, tree);
    const bool same = saves_as(bvh, expected);
    tbvh_free(bvh);
    return same;
}

static inline tbvh_stats device_stats(tocl_scene *scene, uint32_t tree) {
    tbvh_stats stats;
    REQUIRE(CHECK_TOCL(tocl_read_stats(scene, tree, &stats)));
    return stats;
}

/* Whether they differ by at most a share of the second. */
static inline bool is_near(double value, double expected, double share) {
    return value == expected || fabs(value - expected) <= share * fabs(expected);
}

/* tocl_read_stats must say what the downloaded tree does. */
static inline tbvh_stats checked_stats(tocl_scene *scene, uint32_t tree, const tbvh_bvh *copy) {
    const tbvh_stats a = device_stats(scene, tree), b = stats_of(copy);
    CHECK(a.kind == b.kind && a.layout == b.layout && a.quality == b.quality && a.isa == TBVH_ISA_AUTO);
    CHECK(a.prims == b.prims && a.left_out == b.left_out && a.without_area == b.without_area);
    CHECK(a.references == b.references && a.nodes == b.nodes && a.depth == b.depth);
    CHECKF(a.bytes >= b.bytes, "%zu bytes on the device, and %zu on the host", a.bytes, b.bytes);
    CHECK(a.sah_cost == b.sah_cost && a.built_sah_cost == b.built_sah_cost && a.slowdown == b.slowdown);
    CHECK(same_bytes(&a.bounds, &b.bounds, sizeof a.bounds));
    return a;
}

static inline void check_same_bounds(tbvh_box found, tbvh_box expected) {
    const bool empty = expected.lo[0] > expected.hi[0];
    for (int axis = 0; axis < 3; axis++) {
        const double lo = expected.lo[axis], hi = expected.hi[axis], slack = 1e-6 * (fabs(lo) + fabs(hi)) + 1e-36;
        CHECKF(empty ? found.lo[axis] > found.hi[axis]
                     : fabs(found.lo[axis] - lo) <= slack && fabs(found.hi[axis] - hi) <= slack,
               "axis %d runs from %.9g to %.9g, not %.9g to %.9g", axis, found.lo[axis], found.hi[axis], lo, hi);
    }
}

/* Checks a tree that the device has built or refitted: its structure, and that the CPU measures the same when it refits
 * a copy to the same mesh. Equal slots mean that the two agree on each triangle that no query may find. */
static inline void check_tree(tocl_scene *scene, uint32_t tree, const mesh *m) {
    tbvh_bvh *bvh = downloaded(scene, tree), *refitted = downloaded(scene, tree);
    const tbvh_mesh view = mesh_view(m);
    check_mesh_structure(bvh, m);
    REQUIRE(tbvh_refit(refitted, &view) == TBVH_OK);
    const tbvh_stats stats = checked_stats(scene, tree, bvh), expected = stats_of(refitted);
    CHECKF(stats.left_out == expected.left_out, "%zu are left out, not %zu", stats.left_out, expected.left_out);
    CHECKF(stats.without_area == expected.without_area, "%zu have no area, not %zu", stats.without_area,
           expected.without_area);
    /* The copy finds its fragments again, from boxes that were rounded outward. */
    const double tolerance = stats.references > stats.prims ? 1e-2 : 1e-3;
    CHECKF(is_near(stats.sah_cost, expected.sah_cost, tolerance), "a cost of %g, not %g", stats.sah_cost,
           expected.sah_cost);
    check_same_bounds(stats.bounds, expected.bounds);
    CHECK(same_bytes(slots_of(bvh).data, slots_of(refitted).data, slots_of(bvh).size));
    tbvh_free(bvh);
    tbvh_free(refitted);
}

/* Tree n has `count` triangles of a mesh without indices, from triangle n on. */
static inline tocl_geometry window_on(tocl_geometry whole, uint32_t tree, size_t count) {
    whole.tree = tree;
    whole.count = count;
    whole.vertex_count = 3 * count;
    whole.vertices.offset = 9 * sizeof(float) * tree;
    return whole;
}

static inline void check_window(tocl_scene *scene, const mesh *whole, const tocl_geometry *window) {
    const mesh part = {whole->floats + (size_t)9 * window->tree, window->count, 0};
    check_context("tree %u", window->tree);
    check_tree(scene, window->tree, &part);
}

/* For the kit's queries on a scene that a test has made itself. */
static inline backend backend_of(tocl_scene *scene, const geometry *g) {
    backend b = backends(g, EVERYWHERE);
    b.geom = g;
    b.scene = scene;
    return b;
}

static inline void check_scene(tocl_scene *scene, const query_set *q) {
    const backend b = backend_of(scene, q->geom);
    check_answers(&b, q);
}

#endif
