/* Every call of tiny_bvh.h runs in a program that traps all floating-point exceptions, and leaves its mode alone. */
#define _GNU_SOURCE 1
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/parts.h"
#include "tests/kit/trapping.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { RAYS = 4096, SINGLE_RAYS = 20, BOXES = 50 };

/* Stands for a task system whose threads trap. */
static void run_trapping(void *user, void (*work)(void *job, unsigned index), void *job, unsigned count) {
    ++*(unsigned *)user;
    for (unsigned i = 0; i < count; i++) CHECK_TRAPPING((work(job, i), true));
}

/* It traps unless callbacks run masked. */
static bool dividing_filter(void *user, const tbvh_ray *ray, size_t index, const tbvh_hit *candidate) {
    (void)user;
    (void)index;
    return candidate->t / ray->tmin != 1;
}

static void query_singly(const tbvh_bvh *bvh, tbvh_ray ray, const tbvh_query *query) {
    const tbvh_sphere sphere = sphere_at(load(ray.origin), 3);
    const tbvh_box box = box_of_sphere(&sphere);
    tbvh_hit hit;
    tbvh_point point;
    tbvh_cost cost;
    size_t count;
    const bool hits = tbvh_intersect(bvh, &ray, &hit), passes = tbvh_intersect_with(bvh, &ray, &hit, query);
    const bool is_near = tbvh_closest_point(bvh, &sphere, &point, query);
    CHECK_TRAPPING(tbvh_intersect(bvh, &ray, &hit) == hits && tbvh_occluded(bvh, &ray) == hits);
    CHECK_TRAPPING(tbvh_intersect_with(bvh, &ray, &hit, query) == passes);
    tbvh_surface surface;
    CHECK_TRAPPING(tbvh_get_surface(bvh, &hit, &surface, query) == TBVH_OK);
    CHECK_TRAPPING(tbvh_locate(bvh, &hit, &surface.location) == passes);
    CHECK_TRAPPING(tbvh_occluded_with(bvh, &ray, query) == passes);
    CHECK_TRAPPING(tbvh_intersect_all(bvh, &ray, &hit, 1, &count, query) == TBVH_OK);
    CHECK_TRAPPING(tbvh_closest_point(bvh, &sphere, &point, query) == is_near);
    CHECK_TRAPPING(tbvh_overlap_box(bvh, &box, NULL, 0, &count, query) == TBVH_OK);
    CHECK_TRAPPING(tbvh_overlap_sphere(bvh, &sphere, NULL, 0, &count, query) == TBVH_OK);
    CHECK_TRAPPING((tbvh_trace_cost(bvh, &ray, &cost), !hits || cost.prims > 0));
}

/* Most of the rays are short, to save time. */
static void query_and_reload(const tbvh_bvh *bvh, const tbvh_options *options) {
    static tbvh_ray rays[RAYS];
    static tbvh_sphere spheres[RAYS];
    static tbvh_hit hits[RAYS];
    static tbvh_point points[RAYS];
    static tbvh_surface surfaces[RAYS];
    static float times[RAYS];
    static uint8_t occluded[RAYS];
    rng r = 1;
    for (size_t i = 0; i < RAYS; i++) {
        const vec origin = random_point(&r, 8);
        rays[i] = ray_along(origin, i % 2 ? random_direction(&r) : xyz(0, 0, 1));
        if (i >= SINGLE_RAYS) rays[i].tmax = 0.01f;
        spheres[i] = sphere_at(origin, 0.01);
        times[i] = i % 5 == 1 ? NAN : 0.3f;
    }
    rays[0].origin[1] = rays[1].dir[1] = rays[2].tmax = NAN;
    tbvh_query query = query_on_threads(2);
    query.filter = dividing_filter;
    query.times = times;
    for (size_t i = 0; i < SINGLE_RAYS; i++) query_singly(bvh, rays[i], &query);
    CHECK_TRAPPING(tbvh_intersect_batch(bvh, rays, RAYS, hits, NULL) == TBVH_OK);
    CHECK_TRAPPING(tbvh_get_surface_batch(bvh, hits, RAYS, surfaces, &query) == TBVH_OK);
    CHECK_TRAPPING(tbvh_occluded_batch(bvh, rays, RAYS, occluded, &query) == TBVH_OK);
    CHECK_TRAPPING(tbvh_closest_point_batch(bvh, spheres, RAYS, points, &query) == TBVH_OK);

    const bytes file = saved(bvh);
    tbvh_stats stats;
    tbvh_bvh *loaded = NULL;
    CHECK_TRAPPING(tbvh_save(bvh, file.data, file.size) == file.size);
    CHECK_TRAPPING(tbvh_load(file.data, file.size, options, &loaded) == TBVH_OK);
    CHECK_TRAPPING((tbvh_get_stats(loaded, &stats), stats.prims > 0));
    tbvh_free(loaded);
    tbvh_options other = *options;
    other.layout = (tbvh_layout)(((int)other.layout + 1) % LAYOUTS);
    CHECK_TRAPPING(tbvh_convert(bvh, &other, &loaded) == TBVH_OK);
    tbvh_free(loaded);
    free(file.data);
}

static void instance_and_query(tbvh_bvh *bvh, const tbvh_options *options) {
    rng r = 2;
    tbvh_instance instances[3];
    for (size_t i = 0; i < COUNT(instances); i++) {
        instances[i].bvh = bvh;
        instances[i].mask = 0;
        memcpy(instances[i].transform, random_rotation(&r, xyz(1, 2, 0.3), xyz(1, 0, 0)).m, sizeof(affine));
    }
    tbvh_bvh *scene = NULL;
    CHECK_TRAPPING(tbvh_build_instances(instances, 2, options, &scene) == TBVH_OK);
    CHECK_TRAPPING(tbvh_update_instances(scene, instances, 3) == TBVH_OK);
    query_and_reload(scene, options);
    instances[2].transform[0] = NAN;
    CHECK_TRAPPING(tbvh_check_instances(instances, 3, options->layout, NULL) == TBVH_ERROR_TRANSFORM);
    CHECK_TRAPPING(tbvh_update_instances(scene, instances, 3) == TBVH_ERROR_TRANSFORM);
    tbvh_free(scene);
}

/* Two layouts use the library's threads, and two the caller's tasks. */
static void meshes_run_with_traps(void) {
    mesh m = mesh_under(mesh_hills(80), stretched(xyz(0.2, 0.2, 1), xyz(-8, -8, -4))),
         bent = mesh_under(mesh_hills(80), scaled(0.1));
    m.floats[0] = NAN;
    const tbvh_mesh view = mesh_view(&m), bent_view = mesh_view(&bent);
    for (int layout = 0; layout < LAYOUTS; layout++) {
        check_context("layout %d", layout);
        unsigned runs = 0;
        const tbvh_tasks tasks = {layout % 2 ? run_trapping : NULL, &runs};
        tbvh_options options = options_for(layout, layout % QUALITIES);
        options.threads = 2;
        options.tasks = tasks;
        tbvh_bvh *bvh = NULL;
        CHECK_TRAPPING(tbvh_build(&view, &options, &bvh) == TBVH_OK);
        CHECK_TRAPPING(tbvh_refit(bvh, &bent_view) == TBVH_OK && tbvh_refit(bvh, &view) == TBVH_OK);
        query_and_reload(bvh, &options);
        instance_and_query(bvh, &options);
        CHECK((runs > 0) == (tasks.run != NULL));
        tbvh_free(bvh);
    }
    mesh_free(&m);
    mesh_free(&bent);
}

static void shapes_run_with_traps(void) {
    geometry *g = geometry_of_spheres(BOXES, 1);
    tbvh_box boxes[BOXES];
    for (size_t i = 0; i < BOXES; i++) boxes[i] = box_of_sphere(&g->spheres[i]);
    const tbvh_shapes shapes = {boxes, BOXES, 0};
    tree_set set;
    const tbvh_options options = tree_set_begin(&set, g, options_for(0, 0));
    CHECK_TRAPPING(tbvh_build_shapes(&shapes, &options, &set.root) == TBVH_OK);
    CHECK_TRAPPING(tbvh_refit_shapes(set.root, &shapes) == TBVH_OK);
    query_and_reload(set.root, &options);
    tree_set_free(&set);
    geometry_free(g);
}

static void nest_and_query(tbvh_bvh *bvh, const tbvh_options *options) {
    rng r = 3;
    affine frames[3] = {scaled(1), scaled(1), random_rotation(&r, xyz(1, 2, 0.3), xyz(1, 0, 0))};
    const tbvh_motion motion = {frames[0].m, COUNT(frames)};
    tbvh_instance instance = instance_with(bvh, scaled(1), 0);
    tbvh_bvh *inner = NULL, *outer = NULL;
    CHECK_TRAPPING(tbvh_build_scene(&instance, &motion, 1, options, &inner) == TBVH_OK);
    instance.bvh = inner;
    CHECK_TRAPPING(tbvh_build_scene(&instance, NULL, 1, options, &outer) == TBVH_OK);
    CHECK_TRAPPING(tbvh_update_scene(outer, &instance, &motion, 1) == TBVH_OK);
    query_and_reload(outer, options);
    frames[1].m[0] = NAN;
    CHECK_TRAPPING(tbvh_check_scene(&instance, &motion, 1, options->layout, NULL) == TBVH_ERROR_TRANSFORM);
    CHECK_TRAPPING(tbvh_update_scene(outer, &instance, &motion, 1) == TBVH_ERROR_TRANSFORM);
    tbvh_free(inner);
    tbvh_free(outer);
}

static void lists_and_nested_scenes_run_with_traps(void) {
    for (int kind = SAMPLE_MESH_LIST; kind <= SAMPLE_CURVES; kind++) {
        check_context("sample %d", kind);
        geometry *g = geometry_sample(kind, 300, 1);
        g->objects[0].parts[0].vertices[1].center[0] = NAN;
        part_list list = part_list_of(g->objects[0].parts, g->objects[0].part_count);
        const tbvh_options options = options_for(kind % LAYOUTS, kind % QUALITIES);
        tbvh_bvh *bvh = NULL;
        if (list.curves) {
            CHECK_TRAPPING(tbvh_check_curves(list.curves, NULL) == TBVH_OK);
            CHECK_TRAPPING(tbvh_build_curves(list.curves, list.count, &options, &bvh) == TBVH_OK);
            CHECK_TRAPPING(tbvh_refit_curves(bvh, list.curves, list.count) == TBVH_OK);
        } else {
            CHECK_TRAPPING(tbvh_build_meshes(list.meshes, list.count, &options, &bvh) == TBVH_OK);
            CHECK_TRAPPING(tbvh_refit_meshes(bvh, list.meshes, list.count) == TBVH_OK);
        }
        query_and_reload(bvh, &options);
        nest_and_query(bvh, &options);
        tbvh_free(bvh);
        part_list_free(&list);
        geometry_free(g);
    }
}

static void safe_origin_runs_with_traps(void) {
    const float v[3][3] = {{0.1f, 0, 0}, {1, 0.3f, 0}, {0, 1, 0.7f}}, dir[3] = {0, 0, 1};
    const tbvh_hit hit = {1, 0.3f, 0.3f, 0, TBVH_NONE};
    float expected[3], origin[3];
    tbvh_safe_origin(v[0], v[1], v[2], NULL, &hit, dir, expected);
    CHECK_TRAPPING(
        (tbvh_safe_origin(v[0], v[1], v[2], NULL, &hit, dir, origin), same_bytes(origin, expected, sizeof origin)));
}

int main(void) {
    RUN(meshes_run_with_traps);
    RUN(shapes_run_with_traps);
    RUN(lists_and_nested_scenes_run_with_traps);
    RUN(safe_origin_runs_with_traps);
    return check_summary();
}
