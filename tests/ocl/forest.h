/* Trees with each feature, a nested scene of them all, and queries with a time, a mask and a skip for each ray. All of
 * it lies around the origins of the fixture's rays. */
#ifndef OCL_FOREST_H
#define OCL_FOREST_H

#include "fixture.h"
#include "tests/kit/check.h"
#include "tests/kit/files.h"
#include "tests/kit/meshes.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { INNER_MASK = 1, OUTER_MASK = 2, RING_SEGMENTS = 12 };

static inline mesh ball_of_size(double scale) { return mesh_under(mesh_ball(2, 0.1), scaled(scale)); }

/* Builds *bvh if it is NULL, and otherwise refits it. The next three do the same. */
static inline void make_meshes(tbvh_bvh **bvh, tbvh_layout layout, const tbvh_mesh *meshes, size_t count) {
    const tbvh_options options = options_for(layout);
    REQUIRE((*bvh ? tbvh_refit_meshes(*bvh, meshes, count) : tbvh_build_meshes(meshes, count, &options, bvh)) ==
            TBVH_OK);
}

/* Two balls with masks, of which the outer is `scale` times the fixture's. */
static inline void make_shells(tbvh_bvh **bvh, tbvh_layout layout, double scale) {
    mesh inner = ball_of_size(0.8 * scale), outer = ball_of_size(scale);
    tbvh_mesh views[] = {mesh_view(&inner), mesh_view(&outer)};
    views[0].mask = INNER_MASK;
    views[1].mask = OUTER_MASK;
    make_meshes(bvh, layout, views, COUNT(views));
    mesh_free(&inner);
    mesh_free(&outer);
}

/* A ball that swells from 0.6 times the fixture's to `scale` times. */
static inline void make_balloon(tbvh_bvh **bvh, tbvh_layout layout, double scale) {
    mesh first = ball_of_size(0.6), last = ball_of_size(scale);
    const void *const key_frames[] = {first.floats, last.floats};
    tbvh_mesh view = mesh_view(&first);
    view.key_frames = key_frames;
    view.key_frame_count = COUNT(key_frames);
    make_meshes(bvh, layout, &view, 1);
    mesh_free(&first);
    mesh_free(&last);
}

/* One strand, most of the way around the z axis. */
static inline void make_ring(tbvh_bvh **bvh, tbvh_layout layout, float thickness) {
    const tbvh_options options = options_for(layout);
    float vertices[RING_SEGMENTS + 1][4];
    for (int i = 0; i <= RING_SEGMENTS; i++) {
        store(vertices[i], xyz(2.5 * cos(0.45 * i), 2.5 * sin(0.45 * i), 0));
        vertices[i][3] = thickness;
    }
    ZEROED(tbvh_curves, ring);
    ring.vertices = vertices;
    ring.vertex_count = COUNT(vertices);
    ring.segment_count = RING_SEGMENTS;
    REQUIRE((*bvh ? tbvh_refit_curves(*bvh, &ring, 1) : tbvh_build_curves(&ring, 1, &options, bvh)) == TBVH_OK);
}

static inline tbvh_instance placed(tbvh_bvh *bvh, affine transform) { return instance_with(bvh, transform, 0); }

static inline tbvh_bvh *scene_of(const tbvh_instance *instances, const tbvh_motion *motions, size_t count,
                                 tbvh_layout layout, bool editable) {
    tbvh_options options = options_for(layout);
    tbvh_bvh *bvh = NULL;
    options.editable = editable;
    REQUIRE(tbvh_build_scene(instances, motions, count, &options, &bvh) == TBVH_OK);
    return bvh;
}

static inline tbvh_stats stats_of_tree(const tbvh_bvh *bvh) {
    tbvh_stats stats;
    tbvh_get_stats(bvh, &stats);
    return stats;
}

/* One static instance, of the tree as it is. */
static inline tbvh_bvh *scene_around(tbvh_bvh *bvh) {
    const tbvh_instance instance = placed(bvh, scaled(1));
    return scene_of(&instance, NULL, 1, stats_of_tree(bvh).layout, false);
}

/* The grove has one instance of each tree. The whole has two of the grove, of which the second moves. */
typedef struct forest {
    tbvh_bvh *shells, *balloon, *ring, *grove, *whole;
    tbvh_instance trees[3], groves[2];
    affine poses[2];
    tbvh_motion motions[2];
} forest;

static inline forest *new_forest(tbvh_layout layout, bool editable) {
    forest *f = NEW(forest, 1);
    make_shells(&f->shells, layout, 1);
    make_balloon(&f->balloon, layout, 0.9);
    make_ring(&f->ring, layout, 0.4f);
    f->trees[0] = placed(f->shells, scaled(1));
    f->trees[1] = placed(f->balloon, moved(0.1, 0, 0));
    f->trees[1].mask = INNER_MASK;
    f->trees[2] = placed(f->ring, moved(0, 0, 0.2));
    f->grove = scene_of(f->trees, NULL, COUNT(f->trees), layout, editable);
    f->poses[0] = moved(0, 0.5, 0);
    f->poses[1] = affine_of(xyz(0, 1, 0), xyz(-1, 0, 0), xyz(0, 0, 1), xyz(0, 0, -0.5));
    f->motions[1].transforms = f->poses[0].m;
    f->motions[1].key_frame_count = COUNT(f->poses);
    f->groves[0] = placed(f->grove, scaled(1));
    f->groves[1] = placed(f->grove, f->poses[0]);
    f->whole = scene_of(f->groves, f->motions, COUNT(f->groves), layout, editable);
    return f;
}

static inline void update_forest(forest *f) {
    REQUIRE(tbvh_update_scene(f->grove, f->trees, NULL, COUNT(f->trees)) == TBVH_OK);
    REQUIRE(tbvh_update_scene(f->whole, f->groves, f->motions, COUNT(f->groves)) == TBVH_OK);
}

static inline void free_forest(forest *f) {
    tbvh_bvh *const all[] = {f->whole, f->grove, f->shells, f->balloon, f->ring};
    for (size_t i = 0; i < COUNT(all); i++) tbvh_free(all[i]);
    free(f);
}

/* What goes with the fixture's rays, and spheres at their origins. */
static struct beside_rays {
    float times[RAY_COUNT];
    uint32_t masks[RAY_COUNT];
    tbvh_hit skips[RAY_COUNT];
    tbvh_sphere spheres[RAY_COUNT];
} beside;

/* Each ray skips what it would hit in `bvh`, so that a skip that reaches the wrong ray shows. */
static inline tocl_query query_with_arrays(const tbvh_bvh *bvh) {
    rng seed = 11;
    for (size_t i = 0; i < RAY_COUNT; i++) {
        beside.times[i] = (float)uniform(&seed, 0, 1);
        beside.masks[i] = random_below(&seed, 2) ? INNER_MASK : OUTER_MASK;
        beside.spheres[i] = sphere_at(load(fixture.rays[i].origin), INFINITY);
    }
    ZEROED(tbvh_query, unskipped);
    ZEROED(tocl_query, query);
    query.times = unskipped.times = beside.times;
    query.masks = unskipped.masks = beside.masks;
    query.skips = beside.skips;
    REQUIRE(tbvh_intersect_batch(bvh, fixture.rays, RAY_COUNT, beside.skips, &unskipped) == TBVH_OK);
    return query;
}

/* The same query for the tocl_enqueue_ calls. */
static inline tocl_query query_with_buffers(tocl_context *context) {
    ZEROED(tocl_query, query);
    query.time_buffer = new_buffer(context, beside.times, sizeof beside.times);
    query.mask_buffer = new_buffer(context, beside.masks, sizeof beside.masks);
    query.skip_buffer = new_buffer(context, beside.skips, sizeof beside.skips);
    return query;
}

static inline void release_buffers(const tocl_query *query) {
    clReleaseMemObject(query->time_buffer);
    clReleaseMemObject(query->mask_buffer);
    clReleaseMemObject(query->skip_buffer);
}

/* The results of every query on the fixture's rays. The surfaces are those of the skips. */
typedef struct answers {
    tbvh_hit hits[RAY_COUNT];
    uint8_t occluded[RAY_COUNT];
    tbvh_point points[RAY_COUNT];
    tbvh_surface surfaces[RAY_COUNT];
} answers;

/* Every byte is rubbish, so that a result that is not written shows, and so does one that is written past the count. */
static inline answers *new_answers(void) { return (answers *)memset(NEW(answers, 1), 0x55, sizeof(answers)); }

static inline answers *answers_of_cpu(const tbvh_bvh *bvh, size_t count, const tocl_query *given) {
    answers *a = new_answers();
    ZEROED(tbvh_query, query);
    query.mask = given->mask;
    query.time = given->time;
    query.times = given->times;
    query.masks = given->masks;
    query.skips = given->skips;
    REQUIRE(tbvh_intersect_batch(bvh, fixture.rays, count, a->hits, &query) == TBVH_OK);
    REQUIRE(tbvh_occluded_batch(bvh, fixture.rays, count, a->occluded, &query) == TBVH_OK);
    REQUIRE(tbvh_closest_point_batch(bvh, beside.spheres, count, a->points, &query) == TBVH_OK);
    REQUIRE(tbvh_get_surface_batch(bvh, beside.skips, count, a->surfaces, &query) == TBVH_OK);
    return a;
}

static inline answers *answers_of_device(tocl_context *context, tocl_scene *scene, size_t count,
                                         const tocl_query *query) {
    answers *a = new_answers();
    CHECK_OK(context, tocl_intersect(scene, fixture.rays, count, a->hits, query));
    CHECK_OK(context, tocl_occluded(scene, fixture.rays, count, a->occluded, query));
    CHECK_OK(context, tocl_closest_point(scene, beside.spheres, count, a->points, query));
    CHECK_OK(context, tocl_get_surface(scene, beside.skips, count, a->surfaces, query));
    return a;
}

#endif
