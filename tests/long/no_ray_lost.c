/* Aims RAYS rays, 100 million by default, from inside closed meshes at their vertices and edges, and counts those that
 * get out. Every backend traces every ray, in batches on all threads, for the closest hit and for occlusion. Those that
 * the device only refits trace the third of the rays that follow a refit. A quarter as many again go at meshes that
 * move, each at a time of its own. */
#include "embree_losses.h"
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/device.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/parts.h"
#include "tests/kit/placement.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The rays are spread over all mixtures of these, and each mixture over the qualities. */
enum { MESHES = 5, TRANSFORMS = 5, PLAIN = 0, INSTANCED = 1, REFITTED = 2, FORMS = 3, MOST_BACKENDS = 24 };

typedef struct tally {
    char name[64];
    size_t traced, lost;
} tally;

static tally tallies[MOST_BACKENDS];

static void count_losses(const char *name, size_t traced, size_t lost) {
    tally *t = tallies;
    while (t->traced && strcmp(t->name, name) != 0) t++;
    REQUIRE(t < tallies + MOST_BACKENDS - 1);
    snprintf(t->name, sizeof t->name, "%s", name);
    t->traced += traced;
    t->lost += lost;
}

static void print_losses(void) {
    printf("| Backend | Rays | Lost |\n|---|---|---|\n");
    for (const tally *b = tallies; b->traced; b++) printf("| %s | %zu | %zu |\n", b->name, b->traced, b->lost);
    memset(tallies, 0, sizeof tallies);
}

static mesh closed_mesh(int which, unsigned side) {
    if (which == MESHES - 1) return mesh_sealed_ball(side);
    if (which == MESHES - 2) return mesh_drawn_ball(side + 2);
    return which ? mesh_ball(side * (unsigned)which, 0.15 * which) : mesh_cube(side);
}

static affine transform_of(int which, rng *r) {
    const affine transforms[TRANSFORMS] = {scaled(1), scaled(1e-9), scaled(1e9), moved(1e5, 1e5, 1e5),
                                           random_rotation(r, xyz(-30, 1, 0.1), xyz(300, -70, 11))};
    return transforms[which];
}

/* Runs of 64 share an origin, and every other run aims at one triangle, which makes it a packet. */
static void aim(const mesh *m, const affine *transform, const affine *to_world, tbvh_ray *rays, size_t count, rng *r) {
    vec origin = xyz(0, 0, 0);
    size_t triangle = 0;
    for (size_t i = 0; i < count; i++) {
        if (i % 64 == 0) origin = apply(to_world, random_point(r, i % 1024 < 128 ? 0 : 1.2));
        if (i % 128 <= 64) triangle = random_below(r, m->count);
        rays[i] = ray_at(origin, apply(transform, mesh_seam_point(m, triangle, r)));
    }
}

static size_t losses(const backend *b, const tbvh_ray *rays, const float *times, size_t count, tbvh_hit *hits,
                     uint8_t *occluded) {
    tbvh_query query = query_on_threads(TBVH_ALL_THREADS);
    query_data data = {b->geom, EVERYTHING, NULL, ALL_ALIKE};
    query.times = data.each.times = times;
    memset(occluded, 0, count);
    if (b->scene) {
        device_trace(b->scene, data, rays, count, hits, occluded);
    } else {
        CHECK(tbvh_intersect_batch(b->trees.root, rays, count, hits, &query) == TBVH_OK);
        CHECK(tbvh_occluded_batch(b->trees.root, rays, count, occluded, &query) == TBVH_OK);
    }
    size_t lost = 0;
    for (size_t i = 0; i < count; i++) lost += hits[i].prim == TBVH_NONE || !occluded[i];
    return lost;
}

static void no_ray_is_lost(void) {
    const int cases = MESHES * TRANSFORMS * FORMS * QUALITIES;
    const size_t count = number_from_environment("RAYS", 100000000) / (size_t)cases + 1;
    const unsigned side = count < 10000 ? 4 : 16;
    tbvh_ray *rays = NEW(tbvh_ray, count);
    tbvh_hit *hits = NEW(tbvh_hit, count);
    uint8_t *occluded = NEW(uint8_t, count);
    rng r = 1;
    for (int i = 0; i < cases; i++) {
        const int which = i % MESHES, form = i / MESHES % FORMS, where = i / (MESHES * FORMS) % TRANSFORMS;
        check_context("mesh %d, form %d, transform %d", which, form, where);
        const affine to_world = transform_of(where, &r);
        geometry *before =
            geometry_of(mesh_under(closed_mesh(which, side), random_rotation(&r, xyz(1, 2, 1), xyz(0, 0, 0))));
        geometry *g =
            form == INSTANCED ? geometry_instanced() : geometry_of(mesh_under(closed_mesh(which, side), to_world));
        if (form == INSTANCED) geometry_add_instance(g, geometry_add_mesh(g, closed_mesh(which, side)), to_world, 0);
        aim(&g->objects[0].triangles, &g->instances[0].transform, &to_world, rays, count, &r);
        const tbvh_quality quality = (tbvh_quality)(i * QUALITIES / cases);
        backend b = backends_of_quality(form == REFITTED ? before : g, quality);
        b.skip_device_builds = false;
        while (backend_next(&b)) {
            if (form == REFITTED) backend_refit(&b, g);
            const size_t lost = losses(&b, rays, NULL, count, hits, occluded);
            CHECKF(lost == 0, "%zu rays were lost", lost);
            count_losses(b.base_name, count, lost);
        }
#ifdef WITH_EMBREE
        count_losses("Embree", count, embree_losses(g, false, rays, count));
        count_losses("Embree, robust", count, embree_losses(g, true, rays, count));
#endif
        geometry_free(before);
        geometry_free(g);
    }
    print_losses();
    free(rays);
    free(hits);
    free(occluded);
}

static void no_ray_is_lost_in_motion(void) {
    const int cases = MESHES * TRANSFORMS;
    const size_t key_frames[QUALITIES] = {2, 3, 10};
    const size_t count = number_from_environment("RAYS", 100000000) / 4 / (size_t)cases + 1;
    tbvh_ray *rays = NEW(tbvh_ray, count);
    float *times = NEW(float, count);
    tbvh_hit *hits = NEW(tbvh_hit, count);
    uint8_t *occluded = NEW(uint8_t, count);
    rng r = 1;
    for (int i = 0; i < cases; i++) {
        check_context("moving mesh %d, transform %d", i % MESHES, i / MESHES);
        const affine to_world = transform_of(i / MESHES, &r);
        const part tumbling =
            part_tumbling(closed_mesh(i % MESHES, count < 10000 ? 4 : 16), key_frames[i / 2 % QUALITIES], r);
        geometry *g = geometry_of_part(part_under(tumbling, to_world));
        for (size_t k = 0; k < count; k++) {
            times[k] = k % 8 ? (float)uniform(&r, 0, 1) : (float)random_below(&r, 3) / 2;
            const vec origin = apply(&to_world, random_point(&r, 0.5));
            rays[k] = ray_at(origin, geometry_seam_point_at(g, times[k], &r));
        }
        for (backend b = backends_of_quality(g, (tbvh_quality)(i % QUALITIES)); backend_next(&b);) {
            const size_t lost = losses(&b, rays, times, count, hits, occluded);
            CHECKF(lost == 0, "%zu rays were lost", lost);
            count_losses(b.base_name, count, lost);
        }
        geometry_free(g);
    }
    printf("\nIn motion:\n\n");
    print_losses();
    free(rays);
    free(times);
    free(hits);
    free(occluded);
}

int main(void) {
    RUN(no_ray_is_lost);
    RUN(no_ray_is_lost_in_motion);
    return check_summary();
}
