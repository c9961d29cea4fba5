/* Aims RAYS rays, 100 million by default, from inside closed meshes at their vertices and edges, and counts those that
 * get out. Every tracer traces every ray, in batches on all threads, for the closest hit and for occlusion. */
#include "tests/kit/expect.h"

#include <stdio.h>

#ifdef WITH_EMBREE
#include "embree_losses.h"
#endif

/* The rays are spread over all mixtures of these, and each mixture over the qualities. */
enum { MESHES = 3, PLACES = 5, STANDING = 0, INSTANCED = 1, REFITTED = 2, FORMS = 3, MOST_TRACERS = 16 };

typedef struct tally {
    char name[64];
    size_t traced, lost;
} tally;

static tally tallies[MOST_TRACERS];

static void count_losses(const char *name, size_t traced, size_t lost) {
    tally *t = tallies;
    while (t->traced && strcmp(t->name, name) != 0) t++;
    REQUIRE(t < tallies + MOST_TRACERS - 1);
    snprintf(t->name, sizeof t->name, "%s", name);
    t->traced += traced;
    t->lost += lost;
}

static mesh closed_mesh(int which, unsigned side) {
    return which ? mesh_ball(side * (unsigned)which, 0.15 * which) : mesh_cube(side);
}

static affine place_of(int which, rng *r) {
    const affine places[PLACES] = {scaled(1), scaled(1e-9), scaled(1e9), moved(1e5, 1e5, 1e5),
                                   random_turn(r, xyz(-30, 1, 0.1), xyz(300, -70, 11))};
    return places[which];
}

/* Runs of 64 share an origin, and every other run aims at one triangle, which makes it a packet. */
static void aim(const mesh *m, const affine *transform, const affine *place, tbvh_ray *rays, size_t count, rng *r) {
    vec origin = xyz(0, 0, 0);
    size_t triangle = 0;
    for (size_t i = 0; i < count; i++) {
        if (i % 64 == 0) origin = apply(place, random_point(r, i % 1024 < 128 ? 0 : 1.2));
        if (i % 128 <= 64) triangle = random_below(r, m->count);
        rays[i] = ray_at(origin, apply(transform, mesh_seam_point(m, triangle, r)));
    }
}

static size_t losses(const tracer *t, const tbvh_ray *rays, size_t count, tbvh_hit *hits, uint8_t *occluded) {
    const tbvh_query query = {TBVH_ALL_THREADS, 0, TBVH_CULL_NONE, NULL, NULL};
    const query_data data = {t->geometry, EVERYTHING, NULL};
    memset(occluded, 0, count);
    if (t->scene) {
        device_trace(t->scene, data, rays, count, hits, occluded);
    } else {
        CHECK(tbvh_intersect_batch(t->trees.root, rays, count, hits, &query) == TBVH_OK);
        CHECK(tbvh_occluded_batch(t->trees.root, rays, count, occluded, &query) == TBVH_OK);
    }
    size_t lost = 0;
    for (size_t i = 0; i < count; i++) lost += hits[i].prim == TBVH_NONE || !occluded[i];
    return lost;
}

static void no_ray_is_lost(void) {
    const int cases = MESHES * PLACES * FORMS * QUALITIES;
    const size_t count = check_setting("RAYS", 100000000) / (size_t)cases + 1;
    const unsigned side = count < 10000 ? 4 : 16;
    tbvh_ray *rays = NEW(tbvh_ray, count);
    tbvh_hit *hits = NEW(tbvh_hit, count);
    uint8_t *occluded = NEW(uint8_t, count);
    rng r = 1;
    for (int i = 0; i < cases; i++) {
        const int which = i % MESHES, form = i / MESHES % FORMS, where = i / (MESHES * FORMS) % PLACES;
        check_context("mesh %d, form %d, place %d", which, form, where);
        const affine place = place_of(where, &r);
        world *before = world_of(mesh_under(closed_mesh(which, side), random_turn(&r, xyz(1, 2, 1), xyz(0, 0, 0))));
        world *w = form == INSTANCED ? world_instanced() : world_of(mesh_under(closed_mesh(which, side), place));
        if (form == INSTANCED) world_place(w, world_add_mesh(w, closed_mesh(which, side)), place, 0);
        aim(&w->objects[0].triangles, &w->placements[0].transform, &place, rays, count, &r);
        const tbvh_quality quality = (tbvh_quality)(i * QUALITIES / cases);
        for (tracer t = tracers_of_quality(form == REFITTED ? before : w, quality); tracer_next(&t);) {
            if (form == REFITTED) tracer_refit(&t, w);
            const size_t lost = losses(&t, rays, count, hits, occluded);
            CHECKF(lost == 0, "%zu rays were lost", lost);
            count_losses(t.way, count, lost);
        }
#ifdef WITH_EMBREE
        count_losses("Embree", count, embree_losses(w, false, rays, count));
        count_losses("Embree, robust", count, embree_losses(w, true, rays, count));
#endif
        world_free(before);
        world_free(w);
    }
    printf("| Tracer | Rays | Lost |\n|---|---|---|\n");
    for (const tally *t = tallies; t->traced; t++) printf("| %s | %zu | %zu |\n", t->name, t->traced, t->lost);
    free(rays);
    free(hits);
    free(occluded);
}

int main(void) {
    RUN(no_ray_is_lost);
    return check_summary();
}
