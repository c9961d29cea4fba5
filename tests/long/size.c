/* A benchmark: time and memory for each triangle as meshes grow, up to MILLIONS million triangles (50 by default). Only
 * a failed build, a lost ray or a broken limit fails it. */
#define _POSIX_C_SOURCE 200809L

#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* Counts bytes as a counted_heap does, but does not fill the memory, which would add to the times. */
typedef struct usage {
    size_t bytes, peak;
} usage;

static void *allocate(void *user, size_t size) {
    usage *u = (usage *)user;
    u->bytes += size;
    if (u->bytes > u->peak) u->peak = u->bytes;
    return malloc(size);
}

static void release(void *user, void *memory, size_t size) {
    ((usage *)user)->bytes -= size;
    free(memory);
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* A closed mesh gets rays from inside at its seams. In the others every ray is slow, so they get a few. */
static void measure(const char *name, mesh m, bool closed) {
    geometry *g = geometry_of(m);
    const size_t count = closed ? 1000000 : 16;
    tbvh_ray *rays = NEW(tbvh_ray, count);
    tbvh_hit *hits = NEW(tbvh_hit, count);
    rng r = 1;
    for (size_t i = 0; i < count; i++) {
        const vec target = closed ? mesh_seam_point(&m, random_below(&r, m.count), &r) : geometry_random_point(g, &r);
        rays[i] = ray_at(random_point(&r, 1), target);
    }
    for (int quality = 0; quality < QUALITIES; quality++) {
        check_context("%s, quality %d", name, quality);
        usage memory = {0, 0};
        const tbvh_allocator allocator = {allocate, release, &memory};
        const tbvh_query query = query_on_threads(TBVH_ALL_THREADS);
        tbvh_options options = options_for((int)number_from_environment("LAYOUT", TBVH_LAYOUT_CPU), quality);
        options.allocator = allocator;
        tree_set set;
        const double start = seconds();
        if (!CHECK(tree_set_build(&set, g, options) == TBVH_OK)) continue;
        const double built = seconds();
        CHECK(tbvh_intersect_batch(set.root, rays, count, hits, &query) == TBVH_OK);
        const double traced = seconds(), triangles = (double)m.count;
        const tbvh_stats stats = stats_of(set.root);
        for (size_t i = 0; i < count && closed; i++) CHECK(hits[i].prim < m.count);
        CHECK(stats.depth <= TBVH_MAX_DEPTH && stats.references <= 2 * m.count);
        printf("| %s | %zu | %s | %.2f | %.0f | %.1f | %.1f | %.2f | %u | %.3g |\n", name, m.count,
               QUALITY_NAMES[quality], built - start, 1e9 * (built - start) / triangles,
               (double)stats.bytes / triangles, (double)memory.peak / triangles, (double)stats.references / triangles,
               stats.depth, 1e-6 * (double)count / (traced - built));
        fflush(stdout);
        tree_set_free(&set);
    }
    free(rays);
    free(hits);
    geometry_free(g);
}

static void large_meshes_build_and_trace(void) {
    const double millions[] = {1.5, 15, 50}, most = (double)number_from_environment("MILLIONS", 50);
    printf(
        "| Mesh | Triangles | Quality | Build, s | ns a triangle | Bytes a triangle | At the peak | References | Depth "
        "| MRay/s |\n|---|---|---|---|---|---|---|---|---|---|\n");
    for (size_t i = 0; i < COUNT(millions) && millions[i] <= most; i++)
        measure("ball", mesh_ball((unsigned)ceil(sqrt(millions[i] * 1e6 / 12)), 0.3), true);
    for (size_t count = 15000; count <= 1500000 && (double)count <= most * 1e5; count *= 10) {
        measure("identical", mesh_identical(count), false);
        measure("nested", mesh_nested(count), false);
        measure("slivers", mesh_slivers(count, 1), false);
    }
}

int main(void) {
    RUN(large_meshes_build_and_trace);
    return check_summary();
}
