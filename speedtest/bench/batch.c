#include "batch.h"
#include "oracle.h"
#include "speedtest/output/report.h"
#include "support/camera.h"
#include "support/random.h"
#include "support/scene.h"
#include "support/system.h"
#include "support/vec3.h"
#include "geometry.h"
#include "precise.h"
#include "support/macros.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK = 4096 };

/* As shares of the diagonal of the geometry's bounds. */
#define SURFACE_OFFSET 1e-5f
#define OCCLUSION_RANGE 0.1f
#define NEAR_RANGE 0.01f

static void start_batch(batch *set, const geometry *world, const char *name, query_kind kind, size_t count) {
    memset(set, 0, sizeof *set);
    set->name = name;
    set->kind = kind;
    set->world = *world;
    set->count = count;
    if (kind == QUERY_POINT) {
        set->spheres = (tbvh_sphere *)allocate(count, sizeof(tbvh_sphere));
        set->points = (tbvh_point *)allocate(count, sizeof(tbvh_point));
    } else {
        set->rays = (tbvh_ray *)allocate(count, sizeof(tbvh_ray));
        set->hits = (tbvh_hit *)allocate(count, sizeof(tbvh_hit));
        if (world->key_frames) set->times = (float *)allocate(count, sizeof(float));
    }
}

void batch_free(batch *sets, size_t count) {
    for (batch *set = sets; set < sets + count; set++) {
        free(set->rays);
        free(set->hits);
        free(set->times);
        free(set->spheres);
        free(set->points);
        memset(set, 0, sizeof *set);
    }
}

static void pixel_of(size_t ray, unsigned width, unsigned *x, unsigned *y) {
    size_t tile = ray / TILE_RAYS, tiles_across = width / TILE;
    *x = (unsigned)(tile % tiles_across * TILE + ray % TILE);
    *y = (unsigned)(tile / tiles_across * TILE + ray / TILE % TILE);
}

typedef struct ray_job {
    const batch_source *source;
    batch *sets;
    float diagonal;
    lens optics;
    unsigned width;
    const uint32_t *parents; /* for each diffuse ray, its primary ray */
} ray_job;

static void make_primary(void *argument, size_t begin, size_t end, unsigned worker) {
    const ray_job *job = (const ray_job *)argument;
    batch *set = &job->sets[SET_PRIMARY];
    (void)worker;
    for (size_t i = begin; i < end; i++) {
        unsigned x, y;
        pixel_of(i, job->width, &x, &y);
        set->rays[i] = lens_ray(&job->optics, (float)x + 0.5f, (float)y + 0.5f);
        uint64_t seed = ~(uint64_t)i; /* not that of any diffuse ray */
        if (set->times) set->times[i] = random_float(&seed);
        batch_intersect(set, i, job->source->tree, &set->hits[i]);
    }
}

vec3 batch_facing_normal(const batch *set, size_t i) {
    const surface_truth truth = oracle_surface(&set->world, &set->rays[i], batch_time(set, i), &set->hits[i]);
    const vec3 dir = v3_load(set->rays[i].dir);
    vec3 normal = v3((float)truth.normal[0], (float)truth.normal[1], (float)truth.normal[2]);
    if (!(v3_length(normal) > 0)) normal = dir; /* a sliver too thin for its normal to survive rounding */
    return v3_dot(normal, dir) > 0 ? v3_scale(normal, -1) : normal;
}

static void make_secondary(void *argument, size_t begin, size_t end, unsigned worker) {
    const ray_job *job = (const ray_job *)argument;
    batch *diffuse = &job->sets[SET_DIFFUSE], *occlusion = &job->sets[SET_OCCLUSION];
    (void)worker;
    for (size_t i = begin; i < end; i++) {
        const tbvh_ray *parent = &job->sets[SET_PRIMARY].rays[job->parents[i]];
        const tbvh_hit *hit = &job->sets[SET_PRIMARY].hits[job->parents[i]];
        vec3 normal = batch_facing_normal(&job->sets[SET_PRIMARY], job->parents[i]);
        vec3 point = v3_step(v3_load(parent->origin), v3_load(parent->dir), hit->t);
        uint64_t seed = i;
        diffuse->rays[i] = occlusion->rays[i] =
            make_ray(v3_step(point, normal, SURFACE_OFFSET * job->diagonal), random_diffuse(&seed, normal), INFINITY);
        if (diffuse->times) diffuse->times[i] = occlusion->times[i] = job->sets[SET_PRIMARY].times[job->parents[i]];
        batch_intersect(diffuse, i, job->source->tree, &diffuse->hits[i]);
        tbvh_hit miss = {OCCLUSION_RANGE * job->diagonal, 0, 0, TBVH_NONE, TBVH_NONE};
        occlusion->rays[i].tmax = miss.t;
        occlusion->hits[i] = diffuse->hits[i].t < miss.t ? diffuse->hits[i] : miss;
    }
}

/* A wrong hit may name nothing, and is reported only after the rays have been made. */
static bool names_a_primitive(const batch *set, size_t i) {
    return set->hits[i].prim < geometry_prim_count(&set->world) &&
           (!set->world.instance_count || set->hits[i].instance < set->world.instance_count);
}

void batch_make_rays(const batch_source *source, const camera *view, float diagonal, unsigned width, unsigned height,
                     batch sets[RAY_SETS]) {
    size_t pixels = (size_t)width * height, hits = 0;
    uint32_t *parents = (uint32_t *)allocate(pixels, sizeof(uint32_t));
    ray_job job = {source, sets, diagonal, camera_lens(view, width, height), width, parents};
    progress("Making rays for %ux%u pixels", width, height);
    start_batch(&sets[SET_PRIMARY], &source->world, "primary", QUERY_INTERSECT, pixels);
    parallel_for(source->threads, pixels, CHUNK, make_primary, &job);
    for (size_t i = 0; i < pixels; i++)
        if (names_a_primitive(&sets[SET_PRIMARY], i)) parents[hits++] = (uint32_t)i;
    start_batch(&sets[SET_DIFFUSE], &source->world, "diffuse", QUERY_INTERSECT, hits);
    start_batch(&sets[SET_OCCLUSION], &source->world, "occlusion", QUERY_OCCLUDED, hits);
    parallel_for(source->threads, hits, CHUNK, make_secondary, &job);
    free(parents);
}

batch batch_of_hits(const batch *set) {
    batch kept;
    start_batch(&kept, &set->world, set->name, QUERY_INTERSECT, set->count);
    kept.count = 0;
    for (size_t i = 0; i < set->count; i++) {
        if (!names_a_primitive(set, i)) continue;
        if (kept.times) kept.times[kept.count] = batch_time(set, i);
        kept.rays[kept.count] = set->rays[i];
        kept.hits[kept.count++] = set->hits[i];
    }
    return kept;
}

void batch_make_points(const batch_source *source, size_t count, batch sets[POINT_SETS]) {
    const scene *mesh = source->world.mesh;
    float range = NEAR_RANGE * v3_length(v3_sub(mesh->hi, mesh->lo));
    uint64_t seed = 1;
    progress("Making points");
    start_batch(&sets[SET_NEAR], &source->world, "near", QUERY_POINT, count);
    start_batch(&sets[SET_VOLUME], &source->world, "volume", QUERY_POINT, count);
    for (size_t i = 0; i < count; i++) {
        vec3 anywhere = random_in_box(&seed, mesh->lo, mesh->hi), away = random_direction(&seed);
        vec3 vertex = scene_vertex(mesh, (size_t)(random_bits(&seed) % mesh->triangle_count), i % 3);
        vec3 close_by = v3_step(vertex, away, range * random_float(&seed));
        v3_store(sets[SET_NEAR].spheres[i].center, v3_finite(close_by) ? close_by : anywhere);
        v3_store(sets[SET_VOLUME].spheres[i].center, anywhere);
        sets[SET_NEAR].spheres[i].radius = sets[SET_VOLUME].spheres[i].radius = INFINITY;
    }
    tbvh_query query = ZERO;
    query.threads = source->threads;
    for (batch *set = sets; set < sets + POINT_SETS; set++)
        must(tbvh_closest_point_batch(source->tree, set->spheres, count, set->points, &query), "find points");
}

const void *batch_inputs(const batch *set) { return set->rays ? (const void *)set->rays : (const void *)set->spheres; }

size_t batch_input_size(const batch *set) { return set->rays ? sizeof(tbvh_ray) : sizeof(tbvh_sphere); }

size_t batch_result_size(const batch *set) {
    static const size_t sizes[QUERY_KINDS] = {sizeof(tbvh_hit), sizeof(uint8_t), sizeof(tbvh_point)};
    return sizes[set->kind];
}

void *batch_new_results(const batch *set) {
    return memset(allocate(set->count, batch_result_size(set)), UNWRITTEN_BYTE, set->count * batch_result_size(set));
}

double batch_hit_share(const batch *set) {
    size_t hits = 0;
    for (size_t i = 0; i < set->count; i++) hits += set->hits[i].prim != TBVH_NONE;
    return (double)hits / (double)set->count;
}
