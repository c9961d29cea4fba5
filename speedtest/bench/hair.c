#include "hair.h"
#include "bench.h"
#include "blobs.h"
#include "generated.h"
#include "support/camera.h"
#include "support/random.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* --quick has this many times fewer primitives, which are thicker by its square root. */
enum { QUICK_DIVISOR = 50 };

enum { SPHERES = 1000000, PUFFS = 200 };

/* Lengths are in radii of the blob, which is also the size of the cloud of spheres. */
#define PUFF_RADIUS 0.15f
#define MIN_SPHERE_RADIUS 0.0007f
#define MAX_SPHERE_RADIUS 0.003f
#define LENGTH_SPREAD 0.3f /* as a share of a strand's length */
#define FIELD_OF_VIEW 45.0f

/* A strand starts along the normal. Before each segment, `pull` and its own curl are added to its direction. */
typedef struct hair_style {
    size_t strands, segments;
    float length, root_radius, tip_radius;
    vec3 pull;
    float scatter, curl; /* the sizes of the random parts of the first direction, and of each turn */
    vec3 eye, target;
} hair_style;

static const hair_style fur = {125000,   8, 0.3f, 0.001f, 0.0003f, {0.04f, -0.12f, 0}, 0.35f, 0.15f, {0.6f, 0.6f, 2.9f},
                               {0, 0, 0}};
static const hair_style diagonal = {
    25000, 2, 1.6f, 0.0006f, 0.0003f, {3, -3, 3}, 0.35f, 0.15f, {-0.9f, 0.2f, 3.6f}, {0.4f, -0.4f, 0.4f}};

static size_t divisor_of(const bench *b) { return b->opts.quick ? QUICK_DIVISOR : 1; }

/* Room for strands of equal length, or for spheres if they have no segments. Returns the vertices. */
static tbvh_sphere *start_curves(generated *out, size_t strands, size_t segments) {
    tbvh_curves *curves = (tbvh_curves *)generated_allocate(out, 1, sizeof(tbvh_curves));
    curves->spheres = segments == 0;
    curves->vertex_count = strands * (segments + 1);
    curves->segment_count = curves->spheres ? strands : strands * segments;
    tbvh_sphere *vertices = (tbvh_sphere *)generated_allocate(out, curves->vertex_count, sizeof(tbvh_sphere));
    uint32_t *indices = (uint32_t *)generated_allocate(out, curves->segment_count, sizeof(uint32_t));
    for (size_t i = 0; i < curves->segment_count; i++) indices[i] = (uint32_t)(segments ? i + i / segments : i);
    curves->vertices = vertices;
    curves->indices = indices;
    out->work.world.curves = curves;
    return vertices;
}

static void finish_curves(workload *work, vec3 eye, vec3 target) {
    const tbvh_sphere *vertices = (const tbvh_sphere *)work->world.curves->vertices;
    vec3 lo = v3_load(vertices[0].center), hi = lo;
    for (size_t i = 0; i < work->world.curves->vertex_count; i++) {
        lo = v3_min(lo, v3_load(vertices[i].center));
        hi = v3_max(hi, v3_load(vertices[i].center));
    }
    const camera view = {eye, target, {0, 1, 0}, FIELD_OF_VIEW};
    work->view = view;
    work->diagonal = v3_length(v3_sub(hi, lo));
}

static float twice_area(const scene *skin, size_t triangle) {
    const vec3 a = scene_vertex(skin, triangle, 0);
    return v3_length(v3_cross(v3_sub(scene_vertex(skin, triangle, 1), a), v3_sub(scene_vertex(skin, triangle, 2), a)));
}

/* A point of the skin, with the same chance for all, and its outward normal. */
static vec3 pick_root(const scene *skin, float largest, uint64_t *seed, vec3 *normal) {
    size_t triangle;
    do triangle = (size_t)(random_bits(seed) % BLOB_TRIANGLES);
    while (random_float(seed) * largest > twice_area(skin, triangle));
    const vec3 on_edge = v3_mix(scene_vertex(skin, triangle, 1), scene_vertex(skin, triangle, 2), random_float(seed));
    *normal = scene_normal(skin, triangle);
    if (v3_dot(*normal, on_edge) < 0) *normal = v3_scale(*normal, -1);
    return v3_mix(scene_vertex(skin, triangle, 0), on_edge, sqrtf(random_float(seed)));
}

static void grow_strand(const hair_style *style, vec3 p, vec3 normal, float thickness, uint64_t *seed,
                        tbvh_sphere *vertices) {
    const float length = style->length * random_between(seed, 1 - LENGTH_SPREAD, 1 + LENGTH_SPREAD);
    vec3 dir = v3_unit(v3_step(normal, random_direction(seed), style->scatter));
    const vec3 curl_axis = random_direction(seed);
    for (size_t i = 0; i <= style->segments; i++) {
        const float share = (float)i / (float)style->segments;
        v3_store(vertices[i].center, p);
        vertices[i].radius = thickness * ((1 - share) * style->root_radius + share * style->tip_radius);
        dir = v3_unit(v3_step(v3_add(dir, style->pull), v3_cross(curl_axis, dir), style->curl));
        p = v3_step(p, dir, length / (float)style->segments);
    }
}

static void grow_hair(generated *out, const bench *b, const hair_style *style) {
    blobs blob;
    blobs_open_mesh(&blob, 1);
    const scene *skin = generated_centred_mesh(out, &blob.mesh);
    float largest = 0;
    for (size_t i = 0; i < BLOB_TRIANGLES; i++) largest = fmaxf(largest, twice_area(skin, i));
    const size_t strands = style->strands / divisor_of(b);
    tbvh_sphere *vertices = start_curves(out, strands, style->segments);
    uint64_t seed = 1;
    for (size_t i = 0; i < strands; i++) {
        vec3 normal;
        const vec3 root = pick_root(skin, largest, &seed, &normal);
        grow_strand(style, root, normal, sqrtf((float)divisor_of(b)), &seed, vertices + i * (style->segments + 1));
    }
    finish_curves(&out->work, style->eye, style->target);
    blobs_close(&blob, b);
}

void make_fur(generated *out, bench *b) { grow_hair(out, b, &fur); }

void make_diagonal_hair(generated *out, bench *b) { grow_hair(out, b, &diagonal); }

void make_spheres(generated *out, bench *b) {
    const size_t count = SPHERES / divisor_of(b);
    const vec3 lo = v3(-1, -1, -1), hi = v3(1, 1, 1);
    tbvh_sphere *spheres = start_curves(out, count, 0);
    uint64_t seed = 1;
    for (size_t i = 0; i < count; i++) {
        uint64_t puff_seed = i * PUFFS / count;
        /* A sum of three even spreads is close to a normal one. */
        vec3 p = random_in_box(&puff_seed, lo, hi);
        for (int term = 0; term < 3; term++) p = v3_step(p, random_in_box(&seed, lo, hi), PUFF_RADIUS);
        v3_store(spheres[i].center, p);
        spheres[i].radius = sqrtf((float)divisor_of(b)) * random_between(&seed, MIN_SPHERE_RADIUS, MAX_SPHERE_RADIUS);
    }
    finish_curves(&out->work, fur.eye, fur.target);
}
