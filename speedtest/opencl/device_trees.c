#include "device_trees.h"
#include "device.h"
#include "resident.h"
#include "speedtest/bench/batch.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/validate.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "support/macros.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"
#include "wall_time.h"
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#define TRIANGLE_BYTES (3 * sizeof(uint32_t))

device_mesh device_mesh_open(const device *d, workload *work) {
    const scene *source = work->world.mesh;
    const size_t vertex_bytes = source->vertex_count * sizeof(vec3);
    vec3 *bent = bench_bend_vertices(source);
    const device_mesh mesh = {d, work, device_buffer_of(d, source->vertices, vertex_bytes),
                              device_buffer_of(d, bent, vertex_bytes),
                              device_buffer_of(d, source->indices, source->triangle_count * TRIANGLE_BYTES)};
    free(bent);
    return mesh;
}

void device_mesh_close(const device_mesh *mesh) {
    clReleaseMemObject(mesh->vertices);
    clReleaseMemObject(mesh->bent_vertices);
    clReleaseMemObject(mesh->indices);
}

tocl_scene *device_new_scene(const device *d, unsigned layout, bool instances) {
    tocl_scene_options settings = ZERO;
    settings.layout = (tbvh_layout)layout;
    settings.instances = instances;
    tocl_scene *made;
    must_tocl(d, tocl_create_scene(d->context, &settings, &made), "make a scene");
    return made;
}

device_trees device_trees_open(const device_mesh *mesh, tocl_scene *scene, size_t count) {
    const device_trees trees = {mesh, scene, (tocl_geometry *)allocate(count, sizeof(tocl_geometry)), count};
    for (size_t i = 0; i < count; i++) {
        tocl_geometry *piece = &trees.geometries[i];
        piece->tree = (uint32_t)i;
        piece->count = mesh->work->world.mesh->triangle_count / count;
        piece->vertex_count = mesh->work->world.mesh->vertex_count;
        piece->indices.buffer = mesh->indices;
        piece->indices.offset = i * piece->count * TRIANGLE_BYTES;
    }
    return trees;
}

void device_trees_close(const device_trees *trees) {
    tocl_free_scene(trees->scene);
    free(trees->geometries);
}

/* ---- Building and refitting ---- */

static void use_vertices(const device_trees *trees, cl_mem vertices) {
    for (size_t i = 0; i < trees->count; i++) trees->geometries[i].vertices.buffer = vertices;
}

static void enqueue_build(void *job) {
    const device_trees *trees = (const device_trees *)job;
    must_tocl(trees->mesh->d, tocl_enqueue_build_trees(trees->scene, trees->geometries, trees->count, NULL),
              "build on the device");
}

static void enqueue_refit(void *job) {
    const device_trees *trees = (const device_trees *)job;
    must_tocl(trees->mesh->d, tocl_enqueue_refit_trees(trees->scene, trees->geometries, trees->count, NULL),
              "refit on the device");
}

wall_time device_trees_time_build(device_trees *trees) {
    use_vertices(trees, trees->mesh->vertices);
    return time_to_finish(trees->mesh->d, enqueue_build, NULL, trees);
}

wall_time device_trees_time_refit(device_trees *trees) {
    use_vertices(trees, trees->mesh->vertices);
    return time_to_finish(trees->mesh->d, enqueue_refit, NULL, trees);
}

void device_trees_build_bent(device_trees *trees) {
    use_vertices(trees, trees->mesh->bent_vertices);
    enqueue_build(trees);
}

void cell_of_scratch(const tocl_scene *scene, size_t prims) {
    cell_number("scratch_bytes", "scratch B", 1, (double)tocl_memory_held(scene).scratch / (double)prims);
    results_note_once("scratch B: the scratch memory that a build takes, in bytes for each triangle or instance.");
}

void cell_of_sah_cost(const device *d, tocl_scene *scene) {
    tbvh_stats stats;
    must_tocl(d, tocl_read_stats(scene, TOCL_WHOLE_SCENE, &stats), "read a tree's statistics");
    cell_number("sah_cost", "SAH", 2, stats.sah_cost);
}

/* ---- Checking ---- */

void device_join_hits(tbvh_hit *hits, size_t count, size_t piece_triangles) {
    for (tbvh_hit *hit = hits; hit < hits + count; hit++) {
        const uint64_t prim = (uint64_t)hit->instance * piece_triangles + hit->prim;
        if (hit->prim >= piece_triangles || prim >= TBVH_NONE) continue;
        hit->prim = (uint32_t)prim;
        hit->instance = TBVH_NONE;
    }
}

/* `piece_triangles` is 0 unless the scene's instances are the pieces of the workload's one mesh. */
static tally check(const device *d, tocl_scene *scene, workload *work, size_t piece_triangles, const char *source) {
    const tbvh_options settings = bench_options(d->b, TBVH_LAYOUT_CPU, TBVH_QUALITY_DEFAULT);
    tbvh_bvh *copy;
    progress("Loading what came of %s", source);
    must_tocl(d, tocl_download(scene, TOCL_WHOLE_SCENE, &settings, &copy), "load a tree from the device");
    tbvh_free(copy);

    const batch *sets = bench_rays(d->b, work, SIZE_SMALL);
    tally sum = {0, 0, 0, 0};
    for (const batch *set = sets; set <= &sets[SET_DIFFUSE] && set->count; set++) {
        resident_batch r = resident_open(d, scene, set);
        resident_enqueue(&r, NULL);
        resident_download(&r);
        if (piece_triangles) device_join_hits((tbvh_hit *)r.results, set->count, piece_triangles);
        add_tally(&sum, validate_results(&d->b->checks, set, r.results, source));
        resident_close(&r);
    }
    return sum;
}

tally device_check_scene(const device *d, tocl_scene *scene, workload *work, const char *source) {
    return check(d, scene, work, 0, source);
}

/* Gives each tree one instance, of the same number, that leaves it where it is. */
static void build_top_level(const device_trees *trees) {
    typedef struct placement {
        float transform[12];
        uint32_t tree;
    } placement;
    const device *d = trees->mesh->d;
    placement *places = (placement *)allocate(trees->count, sizeof(placement));
    for (size_t i = 0; i < trees->count; i++) {
        const placement unmoved = {{1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0}, (uint32_t)i};
        places[i] = unmoved;
    }
    cl_mem buffer = device_buffer_of(d, places, trees->count * sizeof(placement));
    const tocl_instances instances = {trees->count,
                                      {buffer, offsetof(placement, transform), sizeof(placement)},
                                      {buffer, offsetof(placement, tree), sizeof(placement)},
                                      {NULL, 0, 0}};
    must_tocl(d, tocl_enqueue_build_instances(trees->scene, &instances, NULL), "build a top level on the device");
    clReleaseMemObject(buffer);
    free(places);
}

tally device_trees_check(const device_trees *trees, const char *source) {
    if (trees->count > 1) build_top_level(trees);
    return check(trees->mesh->d, trees->scene, trees->mesh->work, trees->count > 1 ? trees->geometries[0].count : 0,
                 source);
}
