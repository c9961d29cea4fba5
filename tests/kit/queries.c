#include "queries.h"

#include "backends.h"
#include "callbacks.h"
#include "check.h"
#include "device.h"
#include "files.h"
#include "geometry.h"
#include "vectors.h"
#include "tiny_bvh.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SENTINEL = 0xa5, GUARD = 64, TILE = 64, MOST_TILES = 24, THREADED_FROM = 1000 };

static bool cut_out(void *user, const tbvh_ray *ray, size_t index, const tbvh_hit *candidate) {
    const query_data *data = (const query_data *)user;
    const float alpha = data->visible.alphas[alpha_index(candidate->prim, candidate->instance)];
    return cut_out_accepts(alpha, data->origins + 3 * index, ray, candidate);
}

tbvh_query query_for(query_data *data) {
    const visibility v = data->visible;
    const per_input each = data->each;
    const tbvh_query query = {
        0,    v.mask, v.cull, v.alphas ? cut_out : NULL, data, each.time, each.times, each.masks, each.skips, NULL,
        NULL, false,  0};
    return query;
}

static const tbvh_query *unless_default(const tbvh_query *query) {
    const per_input each = ((const query_data *)query->user)->each;
    return query->threads || query->mask || query->cull || query->filter || !is_all_alike(each) ? query : NULL;
}

/* Copies the first three floats of each input, which are a ray's origin or a sphere's centre. */
static float *origins_of(const void *inputs, size_t count, size_t size) {
    float *origins = NEW(float, 3 * count);
    for (size_t i = 0; i < count; i++) memcpy(origins + 3 * i, (const char *)inputs + i * size, 3 * sizeof(float));
    return origins;
}

/* Allocates results with a known byte on both sides. That catches stray writes where AddressSanitizer is off, and those
 * of a driver, which it cannot see. */
static void *guarded(size_t size) {
    unsigned char *memory = NEW(unsigned char, GUARD + size + GUARD);
    memset(memory, SENTINEL, GUARD + size + GUARD);
    return memory + GUARD;
}

static void release_guarded(void *results, size_t size) {
    unsigned char *memory = (unsigned char *)results - GUARD;
    for (size_t i = 0; i < GUARD; i++) CHECK(memory[i] == SENTINEL && memory[GUARD + size + i] == SENTINEL);
    free(memory);
}

static void trace_batch(const backend *b, const tbvh_ray *rays, size_t count, visibility v, per_input each,
                        unsigned threads, tbvh_hit *hits) {
    float *origins = origins_of(rays, count, sizeof *rays);
    query_data data = {b->geom, v, origins, each};
    tbvh_hit *found = (tbvh_hit *)guarded(count * sizeof *hits);
    uint8_t *occluded = (uint8_t *)guarded(count);
    if (b->scene) {
        device_trace(b->scene, data, rays, count, found, occluded);
    } else {
        tbvh_query query = query_for(&data);
        query.threads = threads;
        CHECK(tbvh_intersect_batch(b->trees.root, rays, count, found, unless_default(&query)) == TBVH_OK);
        CHECK(tbvh_occluded_batch(b->trees.root, rays, count, occluded, unless_default(&query)) == TBVH_OK);
    }
    for (size_t i = 0; i < count; i++) {
        hits[i] = found[i];
        CHECKF(occluded[i] == (found[i].prim != TBVH_NONE), "ray %zu: occluded is %d, prim %d", i, occluded[i],
               (int)found[i].prim);
    }
    release_guarded(found, count * sizeof *hits);
    release_guarded(occluded, count);
    free(origins);
}

static void check_singly(const backend *b, const tbvh_ray *ray, visibility v, per_input each, const tbvh_hit *batched,
                         const char *batch) {
    query_data data = {b->geom, v, ray->origin, each};
    const tbvh_query query = query_for(&data);
    const tbvh_bvh *bvh = b->trees.root;
    const bool plain = !unless_default(&query);
    tbvh_hit hit;
    memset(&hit, SENTINEL, sizeof hit);
    const bool found = plain ? tbvh_intersect(bvh, ray, &hit) : tbvh_intersect_with(bvh, ray, &hit, &query);
    CHECK(found == (hit.prim != TBVH_NONE));
    CHECK(found == (plain ? tbvh_occluded(bvh, ray) : tbvh_occluded_with(bvh, ray, &query)));
    CHECKF(same_bytes(&hit, batched, sizeof hit), "alone, a ray hits prim %d at t = %.9g; in a %s, prim %d at t = %.9g",
           (int)hit.prim, hit.t, batch, (int)batched->prim, batched->t);
}

/* Makes the ray the corner of an 8x8 tile, so that hard cases take the packet path too. By turns the tile is 64 times
 * the same ray, narrow, wide, and made of parallel rays. A third of its rays keep what travels with the first,
 * and the others take that of the inputs after it, of which there are `count` with the first. */
static void check_as_packet(const backend *b, const tbvh_ray *ray, visibility v, per_input each, size_t count,
                            size_t turn) {
    const double spreads[4] = {0, 1e-7, 2e-3, 1e-3};
    const vec dir = load(ray->dir), across = perpendicular(dir), up = unit(cross(dir, across));
    tbvh_ray tile[TILE];
    tbvh_hit hits[TILE], skips[TILE];
    float times[TILE];
    uint32_t masks[TILE];
    const per_input of_tile = {each.time, each.times ? times : NULL, each.masks ? masks : NULL,
                               each.skips ? skips : NULL};
    for (int i = 0; i < TILE; i++) {
        const size_t from = i / 9 % 3 ? (size_t)i % count : 0;
        if (each.times) times[i] = each.times[from];
        if (each.masks) masks[i] = each.masks[from];
        if (each.skips) skips[i] = each.skips[from];
        tile[i] = *ray;
        const int x = i % 8, y = i / 8;
        const vec step = mul(along(mul(across, x), up, y), spreads[turn % 4]);
        if (i && turn % 4 == 3)
            store(tile[i].origin, add(load(ray->origin), step));
        else if (i && turn % 4)
            store(tile[i].dir, along(dir, step, length(dir)));
    }
    trace_batch(b, tile, TILE, v, of_tile, 0, hits);
    for (size_t i = 0; i < TILE; i += 9) check_singly(b, &tile[i], v, from_input(of_tile, i), &hits[i], "packet");
}

void trace_each(const backend *b, const tbvh_ray *rays, size_t count, visibility v, per_input each, tbvh_hit *hits) {
    trace_batch(b, rays, count, v, each, count < THREADED_FROM ? 0 : 3, hits);
    if (b->scene) return;
    for (size_t i = 0; i < count; i++) check_singly(b, &rays[i], v, from_input(each, i), &hits[i], "batch");
    if (b->options.layout != TBVH_LAYOUT_CPU) return;
    const size_t tiles = count < MOST_TILES / 4 ? 4 * count : (size_t)MOST_TILES;
    for (size_t i = 0; i < tiles && !b->skip_packets; i++) {
        const size_t first = i * count / tiles;
        check_as_packet(b, &rays[first], v, from_input(each, first), count - first, i);
    }
}

void trace(const backend *b, const tbvh_ray *rays, size_t count, visibility v, tbvh_hit *hits) {
    trace_each(b, rays, count, v, ALL_ALIKE, hits);
}

void find_points_each(const backend *b, const tbvh_sphere *spheres, size_t count, visibility v, per_input each,
                      tbvh_point *points) {
    float *origins = origins_of(spheres, count, sizeof *spheres);
    query_data data = {b->geom, v, origins, each};
    tbvh_query query = query_for(&data);
    query.threads = count < THREADED_FROM ? 0 : 3;
    tbvh_point *found = (tbvh_point *)guarded(count * sizeof *points);
    if (b->scene)
        device_find_points(b->scene, data, spheres, count, found);
    else
        CHECK(tbvh_closest_point_batch(b->trees.root, spheres, count, found, unless_default(&query)) == TBVH_OK);
    for (size_t i = 0; i < count; i++) {
        points[i] = found[i];
        if (b->scene) continue;
        data.origins = spheres[i].center;
        data.each = from_input(each, i);
        query = query_for(&data);
        const bool any = tbvh_closest_point(b->trees.root, &spheres[i], &points[i], unless_default(&query));
        CHECK(any == (points[i].prim != TBVH_NONE) && same_bytes(&points[i], &found[i], sizeof *points));
    }
    release_guarded(found, count * sizeof *points);
    free(origins);
}

void find_points(const backend *b, const tbvh_sphere *spheres, size_t count, visibility v, tbvh_point *points) {
    find_points_each(b, spheres, count, v, ALL_ALIKE, points);
}

static void check_surface_singly(const tbvh_bvh *bvh, const tbvh_hit *hit, query_data data,
                                 const tbvh_surface *batched) {
    const tbvh_query query = query_for(&data);
    tbvh_surface surface;
    tbvh_location location;
    memset(&surface, ~SENTINEL, sizeof surface);
    memset(&location, SENTINEL, sizeof location);
    CHECK(tbvh_get_surface(bvh, hit, &surface, unless_default(&query)) == TBVH_OK);
    CHECK(same_bytes(&surface, batched, sizeof surface));
    CHECK(tbvh_locate(bvh, hit, &location) == (surface.location.prim != TBVH_NONE));
    CHECK(same_bytes(&location, &surface.location, sizeof location));
}

/* A compiler may fuse other products in the two calls, so a number may differ by a rounding. */
static void check_normals(const tbvh_bvh *bvh, const tbvh_hit *hits, size_t count, const tbvh_query *query,
                          const tbvh_surface *surfaces) {
    const size_t size = count * sizeof surfaces->normal;
    float *normals = (float *)guarded(size), *positions = (float *)guarded(size);
    CHECK(tbvh_get_normal_batch(bvh, hits, count, normals, count % 2 ? positions : NULL, query) == TBVH_OK);
    if (count % 2 == 0) CHECK(tbvh_get_normal_batch(bvh, hits, count, NULL, positions, query) == TBVH_OK);
    for (size_t i = 0; i < 3 * count; i++) {
        const float normal = surfaces[i / 3].normal[i % 3], position = surfaces[i / 3].position[i % 3];
        CHECK(fabsf(normals[i] - normal) <= FLT_EPSILON &&
              fabsf(positions[i] - position) <= FLT_EPSILON * (1 + fabsf(position)));
    }
    release_guarded(normals, size);
    release_guarded(positions, size);
}

void get_surfaces(const backend *b, const tbvh_hit *hits, size_t count, per_input each, tbvh_surface *surfaces) {
    query_data data = {b->geom, EVERYTHING, NULL, each};
    tbvh_query query = query_for(&data);
    query.threads = count < THREADED_FROM ? 0 : 3;
    tbvh_surface *found = (tbvh_surface *)guarded(count * sizeof *surfaces);
    if (b->scene)
        device_get_surfaces(b->scene, data, hits, count, found);
    else
        CHECK(tbvh_get_surface_batch(b->trees.root, hits, count, found, unless_default(&query)) == TBVH_OK);
    if (!b->scene) check_normals(b->trees.root, hits, count, unless_default(&query), found);
    for (size_t i = 0; i < count; i++) {
        surfaces[i] = found[i];
        data.each = from_input(each, i);
        if (!b->scene) check_surface_singly(b->trees.root, &hits[i], data, &found[i]);
    }
    release_guarded(found, count * sizeof *surfaces);
}
