#include "untrusted.h"

#include "backends.h"
#include "callbacks.h"
#include "check.h"
#include "files.h"
#include "meshes.h"
#include "tree_set.h"
#include "vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A fuzzer keeps the input only if the program aborts. */
#define INSIST(condition)                                                                                              \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

static uint64_t stir(uint64_t state, uint64_t word) {
    state = (state ^ word) * 0x9e3779b97f4a7c15u;
    return state << 31 | state >> 33;
}

/* A second implementation of the checksum, written from docs/formats.md. */
void seal(bytes file) {
    if (file.size < FILE_HEADER_SIZE) return;
    const size_t words = file.size / 32 * 4, piece_words = 32768;
    uint64_t word = file.size, sum = 0;
    memcpy(file.data + FILE_SIZE_AT, &word, sizeof word);
    memset(file.data + FILE_CHECKSUM_AT, 0, sizeof word);
    for (size_t piece = 0; 8 * piece * piece_words < file.size; piece++) {
        uint64_t lanes[4] = {1, 2, 3, 4};
        for (size_t i = piece * piece_words; i < words && i < (piece + 1) * piece_words; i++) {
            memcpy(&word, file.data + 8 * i, sizeof word);
            lanes[i % 4] = stir(lanes[i % 4], word);
        }
        sum += (2 * piece + 1) * stir(stir(stir(lanes[0], lanes[1]), lanes[2]), lanes[3]);
    }
    memcpy(file.data + FILE_CHECKSUM_AT, &sum, sizeof sum);
}

static bool intersect_any_shape(void *user, uint32_t tag, uint32_t prim, const tbvh_ray *ray, tbvh_hit *hit) {
    (void)user;
    return sphere_intersect(sphere_at(xyz(prim % 4, tag % 4, 0), 2), ray, hit);
}

static bool closest_on_any_shape(void *user, uint32_t tag, uint32_t prim, const float from[3], tbvh_point *point) {
    (void)user;
    return sphere_closest_point(sphere_at(xyz(prim % 4, tag % 4, 0), 2), from, point);
}

tbvh_options untrusting_options(unsigned choice) {
    tbvh_options options = options_for(0, 0);
    options.isa = (tbvh_isa)(choice % (TBVH_ISA_AVX512 + 1));
    if (!tbvh_isa_available(options.isa)) options.isa = TBVH_ISA_AUTO;
    options.editable = choice % 2 == 1;
    options.shapes.intersect = intersect_any_shape;
    options.shapes.closest_point = closest_on_any_shape;
    return options;
}

/* Callers index their own arrays with these numbers. */
static bool is_in_range(const tbvh_bvh *bvh, uint32_t prim, uint32_t instance) {
    const tbvh_hit hit = {0, 0, 0, prim, instance};
    tbvh_location at;
    if (!tbvh_locate(bvh, &hit, &at)) return prim == TBVH_NONE && instance == TBVH_NONE;
    if (stats_of(bvh).levels < 2 && at.path[0] != instance) return false;
    for (uint32_t level = 0; level < at.levels; level++) {
        tbvh_instance given;
        if (!tbvh_get_instance(bvh, at.path[level], &given) || !given.bvh) return false;
        bvh = given.bvh;
    }
    const tbvh_stats stats = stats_of(bvh);
    return stats.kind != TBVH_KIND_INSTANCES && prim < stats.prims && at.prim <= prim &&
           (at.mesh == 0 || at.mesh < stats.meshes);
}

static float pass_any_box(void *user, const tbvh_box *box) {
    (void)user;
    return fabsf(box->lo[0]);
}

typedef struct item_check {
    const tbvh_bvh *bvh;
    unsigned visits_left;
} item_check;

static tbvh_visit check_item(void *user, const tbvh_item *item, float *limit) {
    item_check *check = (item_check *)user;
    (void)limit;
    INSIST(item->kind == TBVH_KIND_INSTANCES || is_in_range(check->bvh, item->prim, item->instance));
    return --check->visits_left ? TBVH_VISIT_CONTINUE : TBVH_VISIT_STOP;
}

static void query_around(const tbvh_bvh *bvh, const tbvh_ray *ray, const tbvh_query *query) {
    const tbvh_sphere sphere = sphere_at(load(ray->origin), ray->tmax);
    const tbvh_box box = box_around(load(ray->origin), load(ray->dir));
    tbvh_hit hit;
    tbvh_surface surface;
    tbvh_point point;
    tbvh_overlap overlap;
    tbvh_cost cost;
    size_t count;
    if (tbvh_intersect_with(bvh, ray, &hit, query)) INSIST(hit.t > ray->tmin && hit.t < ray->tmax);
    INSIST(is_in_range(bvh, hit.prim, hit.instance) && tbvh_get_surface(bvh, &hit, &surface, query) == TBVH_OK);
    INSIST(tbvh_intersect_all(bvh, ray, &hit, 1, &count, query) == TBVH_OK);
    INSIST(!count || is_in_range(bvh, hit.prim, hit.instance));
    tbvh_closest_point(bvh, &sphere, &point, query);
    INSIST(is_in_range(bvh, point.prim, point.instance));
    const tbvh_hit near_hit = {ray->tmin, ray->dir[0], ray->dir[1], point.prim, point.instance};
    INSIST(tbvh_get_surface_batch(bvh, &near_hit, 1, &surface, query) == TBVH_OK);
    INSIST(tbvh_overlap_box(bvh, &box, &overlap, 1, &count, query) == TBVH_OK);
    INSIST(!count || is_in_range(bvh, overlap.prim, overlap.instance));
    INSIST(tbvh_overlap_sphere(bvh, &sphere, &overlap, 1, &count, query) == TBVH_OK);
    INSIST(!count || is_in_range(bvh, overlap.prim, overlap.instance));
    tbvh_trace_cost(bvh, ray, &cost);
    tbvh_contact contact;
    const tbvh_sweep sweep = sweep_of(load(ray->origin), xyz(query ? 1 : 0, 0, 0), 1, load(ray->dir), ray->tmax);
    (void)tbvh_first_contact(bvh, &sweep, &contact, query);
    INSIST(is_in_range(bvh, contact.prim, contact.instance));
}

static void query_pairs(const tbvh_bvh *bvh, const tbvh_ray *ray) {
    rng seed = 1;
    const affine move = random_rotation(&seed, xyz(1, 1, -1), load(ray->origin));
    tbvh_query query = query_on_threads(0);
    query.stop_at_first = true;
    tbvh_pair pair;
    tbvh_point points[2];
    size_t count;
    if (tbvh_collide(bvh, NULL, NULL, &pair, 1, &count, &query) != TBVH_OK) return;
    INSIST(!count || is_in_range(bvh, pair.second.prim, pair.second.instance));
    tbvh_closest_pair(bvh, bvh, move.m, INFINITY, points, NULL);
    INSIST(is_in_range(bvh, points[1].prim, points[1].instance));
}

void query_in_every_way(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count) {
    enum { PACKET = 64, MOST_VISITS = 64 };
    tbvh_ray batch[2 * PACKET]; /* a packet, unless scenes are nested, and then all the rays */
    tbvh_hit hits[2 * PACKET];
    uint8_t occluded[2 * PACKET];
    const tbvh_stats stats = stats_of(bvh);
    const size_t first = stats.levels < 2 ? PACKET : 1;
    INSIST(count > 0 && count <= PACKET && stats.depth <= TBVH_MAX_DEPTH);
    for (size_t i = 0; i < first + count; i++) batch[i] = rays[i < first ? 0 : i - first];
    INSIST(tbvh_intersect_batch(bvh, batch, first + count, hits, NULL) == TBVH_OK);
    INSIST(tbvh_occluded_batch(bvh, batch, first + count, occluded, NULL) == TBVH_OK);
    for (size_t i = first - 1; i < first + count; i++)
        INSIST(is_in_range(bvh, hits[i].prim, hits[i].instance) && occluded[i] <= 1);
    item_check items = {bvh, MOST_VISITS};
    const tbvh_visitor visitor = {pass_any_box, check_item, &items};
    INSIST(tbvh_traverse(bvh, &visitor, NULL) == TBVH_OK);
    const uint32_t mask = 3;
    tbvh_query query = query_on_threads(0);
    query.masks = &mask;
    for (size_t i = 0; i < count; i++) {
        query.times = &rays[i].origin[i % 3];
        query.skips = &hits[first + i];
        query_around(bvh, &rays[i], NULL);
        if (i > 0) query_around(bvh, &rays[i], &query);
    }
}

static void refit_to_anything(tbvh_bvh *bvh) {
    const tbvh_stats stats = stats_of(bvh);
    mesh m = mesh_stack(stats.prims);
    const tbvh_mesh triangles = mesh_view(&m);
    const tbvh_shapes shapes = {(const tbvh_box *)(const void *)m.floats, stats.prims, 0};
    tbvh_instance *instances = NEW(tbvh_instance, stats.prims);
    if (stats.kind == TBVH_KIND_TRIANGLES)
        INSIST((tbvh_refit(bvh, &triangles) == TBVH_OK) == (stats.meshes == 1 && !stats.moves));
    if (stats.kind == TBVH_KIND_SHAPES) INSIST(tbvh_refit_shapes(bvh, &shapes) == TBVH_OK);
    if (stats.kind == TBVH_KIND_INSTANCES) {
        for (size_t i = 0; i < stats.prims; i++) INSIST(tbvh_get_instance(bvh, i, &instances[i]));
        if (stats.prims && instances[0].bvh) refit_to_anything(instances[0].bvh);
        const tbvh_status status = stats.levels > 1 || stats.moves
                                       ? tbvh_update_scene(bvh, instances, NULL, stats.prims)
                                       : tbvh_update_instances(bvh, instances, stats.prims);
        INSIST(status == TBVH_OK || status == TBVH_ERROR_TRANSFORM || status == TBVH_ERROR_INSTANCE);
    }
    free(instances);
    mesh_free(&m);
}

void convert_and_query(const tbvh_bvh *bvh, unsigned choice, const tbvh_ray *rays, size_t count) {
    tbvh_options options = untrusting_options(choice);
    options.layout = (tbvh_layout)(choice % LAYOUTS);
    options.editable = true;
    tbvh_bvh *copy;
    const tbvh_status status = tbvh_convert(bvh, &options, &copy);
    INSIST(!copy == (status != TBVH_OK));
    if (copy) query_in_every_way(copy, rays, count);
    tbvh_free(copy);
}

typedef tbvh_status load_function(const void *data, size_t size, const tbvh_options *options, tbvh_bvh **out);

static tbvh_status use_if_it_loads(load_function *load_tree, bytes file) {
    const tbvh_options options = untrusting_options(file.size ? file.data[file.size / 2] : 0);
    tbvh_bvh *bvh, *again;
    char name[5];
    if (tbvh_unknown_section(file.data, file.size, name)) INSIST(strlen(name) == 4);
    const tbvh_status status = load_tree(file.data, file.size, &options, &bvh);
    INSIST(!bvh == (status != TBVH_OK));
    if (!bvh) return status;
    const tbvh_ray rays[] = {
        ray_along(xyz(-9, -8, -7), xyz(1, 1, 1)), stack_ray(), {{1, 2, 3}, -INFINITY, {3, -2, 1}, 9}};
    query_in_every_way(bvh, rays, COUNT(rays));
    if (file.data[FILE_CHECKSUM_AT + 1] % 4 == 0) query_pairs(bvh, &rays[1]); /* these are slow */
    convert_and_query(bvh, file.data[FILE_CHECKSUM_AT], rays, 1);
    refit_to_anything(bvh);
    query_in_every_way(bvh, rays, COUNT(rays));
    const bytes resaved = saved(bvh);
    INSIST(tbvh_load(resaved.data, resaved.size, &options, &again) == TBVH_OK);
    free(resaved.data);
    tbvh_free(again);
    tbvh_free(bvh);
    return status;
}

tbvh_status load_and_use(bytes file) { return use_if_it_loads(tbvh_load, file); }
tbvh_status load_buffer_and_use(bytes buffer) { return use_if_it_loads(tbvh_load_device_buffer, buffer); }
