/* tbvh_stats.slowdown follows the work that rays do, even where a floor hides it from the SAH cost. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/files.h"
#include "tests/kit/meshes.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/untrusted.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { RAYS = 200 };
enum { LOCAL_COSTS_AT = FILE_HEADER_SIZE + 76 };

static tbvh_bvh *built_at_rest(int layout) {
    mesh m = mesh_hills_on_a_floor(AT_REST);
    const tbvh_mesh view = mesh_view(&m);
    const tbvh_options options = options_for(layout, TBVH_QUALITY_DEFAULT);
    tbvh_bvh *bvh;
    REQUIRE(tbvh_build(&view, &options, &bvh) == TBVH_OK);
    CHECK(stats_of(bvh).slowdown == 1);
    mesh_free(&m);
    return bvh;
}

/* Frees the mesh, and returns the nodes and triangles that rays at the hills then test. */
static double refit_and_trace(tbvh_bvh *bvh, mesh m) {
    const tbvh_mesh view = mesh_view(&m);
    REQUIRE(tbvh_refit(bvh, &view) == TBVH_OK);
    double work = 0;
    rng r = 2;
    for (int i = 0; i < RAYS; i++) {
        const vec target = load(m.floats + 9 * random_below(&r, HILL_TRIANGLES));
        const tbvh_ray ray = ray_at(add(target, add(xyz(0, 0, 100), random_point(&r, 80))), target);
        tbvh_cost cost;
        tbvh_trace_cost(bvh, &ray, &cost);
        work += cost.nodes + cost.prims;
    }
    mesh_free(&m);
    return work;
}

static void slowdown_follows_the_work_of_rays(void) {
    for (int layout = 0; layout < LAYOUTS; layout++) {
        tbvh_bvh *bvh = built_at_rest(layout);
        const double at_rest = refit_and_trace(bvh, mesh_hills_on_a_floor(AT_REST));
        for (int p = JITTERED; p < POSES; p++) {
            const double growth = refit_and_trace(bvh, mesh_hills_on_a_floor((pose)p)) / at_rest;
            const tbvh_stats stats = stats_of(bvh);
            CHECKF(stats.slowdown > 1.2 && stats.slowdown > growth / 3 && stats.slowdown < growth * 3,
                   "layout %d, pose %d: %g for %g times the work", layout, p, stats.slowdown, growth);
            CHECK(stats.sah_cost < 1.2f * stats.built_sah_cost);
        }
        tbvh_free(bvh);
    }
}

static void moving_and_scaling_are_no_slowdown(void) {
    const affine moves[] = {moved(300, -20, 7), scaled(1e-6), scaled(1e6),
                            affine_of(xyz(0, 1, 0), xyz(0, 0, 1), xyz(1, 0, 0), xyz(0, 0, 0))};
    for (int layout = 0; layout < LAYOUTS; layout++) {
        tbvh_bvh *bvh = built_at_rest(layout);
        for (size_t i = 0; i < COUNT(moves); i++) {
            refit_and_trace(bvh, mesh_under(mesh_hills_on_a_floor(AT_REST), moves[i]));
            const float slowdown = stats_of(bvh).slowdown;
            CHECKF(fabsf(slowdown - 1) < 0.05f, "layout %d, move %zu: %g", layout, i, slowdown);
        }
        tbvh_free(bvh);
    }
}

static tbvh_bvh *loaded(bytes file) {
    tbvh_bvh *bvh;
    REQUIRE(tbvh_load(file.data, file.size, NULL, &bvh) == TBVH_OK);
    return bvh;
}

/* Release 1.0.0 saves zeros for the local costs. */
static void slowdown_survives_saving(void) {
    tbvh_bvh *bvh = built_at_rest(TBVH_LAYOUT_CPU);
    refit_and_trace(bvh, mesh_hills_on_a_floor(JITTERED));
    const tbvh_stats stats = stats_of(bvh);
    const bytes file = saved(bvh);
    tbvh_bvh *copy = loaded(file);
    CHECK(stats_of(copy).slowdown == stats.slowdown);

    memset(file.data + LOCAL_COSTS_AT, 0, 2 * sizeof(float));
    seal(file);
    tbvh_bvh *old = loaded(file);
    CHECK(fabsf(stats_of(old).slowdown - stats.sah_cost / stats.built_sah_cost) < 1e-6f);
    refit_and_trace(old, mesh_hills_on_a_floor(SCATTERED));
    CHECK(stats_of(old).slowdown > 3);
    free(file.data);
    tbvh_free(bvh);
    tbvh_free(copy);
    tbvh_free(old);
}

int main(void) {
    RUN(slowdown_follows_the_work_of_rays);
    RUN(moving_and_scaling_are_no_slowdown);
    RUN(slowdown_survives_saving);
    return check_summary();
}
