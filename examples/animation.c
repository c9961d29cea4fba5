/* Banners on a roundabout, traced in batches. One cloth is refitted for each frame and instanced many times, the top
 * level is rebuilt, and a filter cuts a pattern out of the cloth and out of its shadows. */
#include "cli.h"
#include "grid.h"
#include "support/camera.h"
#include "support/flags.h"
#include "support/macros.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { GROUND, POLE, CLOTH, MODELS };
enum { BANNERS = 12, INSTANCES = 1 + 2 * BANNERS }; /* the ground, then each banner's pole and cloth */
enum { TILE = 8, SAMPLES = 4 };
enum { MAX_FRAMES = 1000 }; /* the files' names have three digits */

typedef struct animated_scene {
    grid grids[MODELS];
    tbvh_bvh *trees[MODELS], *top;
    tbvh_instance instances[INSTANCES];
} animated_scene;

/* ---- The scene. Time runs from 0 to 1, and then the animation repeats. ---- */

static vec3 ground(float s, float t, float time) {
    (void)time;
    return v3(6.5f * t * cosf(grid_angle(s)), 0, 6.5f * t * sinf(grid_angle(s)));
}

static vec3 pole(float s, float t, float time) {
    (void)time;
    return v3(0.03f * cosf(grid_angle(s)), 2.5f * t, 0.03f * sinf(grid_angle(s)));
}

static vec3 cloth(float s, float t, float time) {
    const float wave = sinf(9 * s + 2 * t - grid_angle(4 * time));
    return v3(1.5f * s, 1.4f + t - 0.15f * s * s, 0.2f * s * wave);
}

static unsigned model_of(uint32_t instance) { return instance == 0 ? GROUND : instance % 2 ? POLE : CLOTH; }

static void set_instances(animated_scene *s, float time) {
    for (uint32_t i = 0; i < INSTANCES; i++) {
        const uint32_t number = (i + 1) / 2;
        const float angle = i == 0 ? 0 : grid_angle(((float)number + 3 * time) / (float)BANNERS),
                    radius = i == 0 ? 0 : 3.6f;
        const float x = cosf(angle), z = sinf(angle);
        const tbvh_instance instance = {
            s->trees[model_of(i)], {z, 0, x, radius * x, 0, 1, 0, 0, -x, 0, z, radius * z}, 0};
        s->instances[i] = instance;
    }
}

static void build_scene(animated_scene *s) {
    surface_function *const surfaces[MODELS] = {ground, pole, cloth};
    for (unsigned i = 0; i < MODELS; i++) {
        const tbvh_mesh mesh = grid_sample(&s->grids[i], surfaces[i], 0);
        check_bvh(tbvh_build(&mesh, NULL, &s->trees[i]));
    }
    set_instances(s, 0);
    check_bvh(tbvh_build_instances(s->instances, INSTANCES, NULL, &s->top));
    /* The top level is now an owner too. The trees stay usable for as long as it holds them, and go with it. */
    for (unsigned i = 0; i < MODELS; i++) tbvh_free(s->trees[i]);
}

static void move_scene(animated_scene *s, float time) {
    const tbvh_mesh mesh = grid_sample(&s->grids[CLOTH], cloth, time);
    check_bvh(tbvh_refit(s->trees[CLOTH], &mesh));
    set_instances(s, time);
    check_bvh(tbvh_update_instances(s->top, s->instances, INSTANCES));
}

/* ---- Surfaces ---- */

static const vertex *corner(const animated_scene *s, const tbvh_hit *hit, unsigned k) {
    const grid *g = &s->grids[model_of(hit->instance)];
    return &g->vertices[g->triangles[hit->prim][k]];
}

/* The filter, where a renderer would read an alpha texture: the cloth has a swallowtail and a star-shaped hole. */
static bool is_solid(void *user, const tbvh_ray *ray, size_t index, const tbvh_hit *hit) {
    (void)ray;
    (void)index;
    if (model_of(hit->instance) != CLOTH) return true;
    const animated_scene *s = (const animated_scene *)user;
    const vertex *a = corner(s, hit, 0), *b = corner(s, hit, 1), *c = corner(s, hit, 2);
    const float w = 1 - hit->u - hit->v;
    const float x = 1.5f * (w * a->s + hit->u * b->s + hit->v * c->s) - 0.55f;
    const float y = w * a->t + hit->u * b->t + hit->v * c->t - 0.5f;
    return x < 0.55f + 0.8f * fabsf(y) && hypotf(x, y) > 0.27f + 0.08f * cosf(5 * atan2f(x, y));
}

static vec3 color_of(uint32_t instance) {
    static const vec3 models[2] = {{0.55f, 0.52f, 0.42f}, {0.12f, 0.1f, 0.08f}};
    static const vec3 cloth_colors[3] = {{0.8f, 0.06f, 0.05f}, {0.9f, 0.55f, 0.04f}, {0.05f, 0.25f, 0.75f}};
    return model_of(instance) == CLOTH ? cloth_colors[instance / 2 % 3] : models[model_of(instance)];
}

static vec3 world_edge(const float transform[12], const float from[3], const float to[3]) {
    return v3_transform(transform, v3_sub(v3_load(to), v3_load(from)));
}

/* Turns a camera ray that hit into a ray to the sun, and returns the cosine of the sunlight on the visible side. */
static float aim_at_sun(const animated_scene *s, const tbvh_hit *hit, tbvh_ray *ray) {
    const float *transform = s->instances[hit->instance].transform;
    const float *a = corner(s, hit, 0)->position, *b = corner(s, hit, 1)->position, *c = corner(s, hit, 2)->position;
    const vec3 sun = v3_unit(v3(-0.5f, 0.65f, 0.6f));
    vec3 normal = v3_unit(v3_cross(world_edge(transform, a, b), world_edge(transform, a, c)));
    if (v3_dot(normal, v3_load(ray->dir)) > 0) normal = v3_scale(normal, -1);
    v3_store(ray->dir, sun);
    tbvh_safe_origin(a, b, c, transform, hit, ray->dir, ray->origin);
    return fmaxf(v3_dot(normal, sun), 0);
}

/* ---- Rendering ---- */

typedef struct film {
    unsigned width, height;
    size_t count;    /* of pixels, and of each array */
    uint32_t *order; /* the pixel of each ray */
    tbvh_ray *rays;
    tbvh_hit *hits;
    uint8_t *occluded;
    float *sunlight;
    vec3 *pixels;
} film;

/* Rays go tile by tile, because a batch traces each coherent run of 64 as a packet. */
static film new_film(unsigned width, unsigned height) {
    const size_t count = (size_t)width * height;
    const film f = {width,
                    height,
                    count,
                    NEW(uint32_t, count),
                    NEW(tbvh_ray, count),
                    NEW(tbvh_hit, count),
                    NEW(uint8_t, count),
                    NEW(float, count),
                    NEW(vec3, count)};
    uint32_t *next = f.order;
    for (unsigned top = 0; top < height; top += TILE)
        for (unsigned left = 0; left < width; left += TILE)
            for (unsigned y = top; y < top + TILE && y < height; y++)
                for (unsigned x = left; x < left + TILE && x < width; x++) *next++ = y * width + x;
    return f;
}

static void free_film(film *f) {
    void *arrays[] = {f->order, f->rays, f->hits, f->occluded, f->sunlight, f->pixels};
    for (size_t i = 0; i < COUNT(arrays); i++) free(arrays[i]);
}

/* (dx, dy) is the sample's position within each pixel. */
static void add_sample(const animated_scene *s, const tbvh_query *query, float dx, float dy, film *f) {
    const camera view = {{0, 5.2f, 9.5f}, {0, 0.6f, 0.4f}, {0, 1, 0}, 36};
    const lens optics = camera_lens(&view, f->width, f->height);
    for (size_t i = 0; i < f->count; i++) {
        const uint32_t x = f->order[i] % f->width, y = f->order[i] / f->width;
        f->rays[i] = lens_ray(&optics, (float)x + dx, (float)y + dy);
    }
    check_bvh(tbvh_intersect_batch(s->top, f->rays, f->count, f->hits, query));

    for (size_t i = 0; i < f->count; i++) {
        f->sunlight[i] = f->hits[i].prim == TBVH_NONE ? 0 : aim_at_sun(s, &f->hits[i], &f->rays[i]);
        if (f->sunlight[i] == 0) f->rays[i].tmax = 0; /* an empty ray is skipped, so the batch needs no compacting */
    }
    check_bvh(tbvh_occluded_batch(s->top, f->rays, f->count, f->occluded, query));

    for (size_t i = 0; i < f->count; i++) {
        const float light = 0.3f + (f->occluded[i] ? 0 : f->sunlight[i]);
        const vec3 color =
            f->hits[i].prim == TBVH_NONE ? v3(0.4f, 0.6f, 0.85f) : v3_scale(color_of(f->hits[i].instance), light);
        f->pixels[f->order[i]] = v3_step(f->pixels[f->order[i]], color, 1 / (float)SAMPLES);
    }
}

int main(int argc, char **argv) {
    const char *prefix = "frame";
    unsigned width = 640, height = 360, frames = 48;
    bool uncut = false;
    const flag flags[] = {flag_text("--output", "PREFIX", "what the frames' names start with, before 000.png", &prefix),
                          flag_number("--width", "in pixels", &width, 1, MAX_SIDE),
                          flag_number("--height", "in pixels", &height, 1, MAX_SIDE),
                          flag_number("--frames", "in one loop of the animation", &frames, 1, MAX_FRAMES),
                          flag_switch("--uncut", "trace without the filter", &uncut)};
    parse_flags(argc, argv, "Renders the frames of an animated, instanced scene.", flags, COUNT(flags), NULL);

    animated_scene *s = NEW(animated_scene, 1);
    build_scene(s);
    tbvh_query query = ZERO;
    query.threads = TBVH_ALL_THREADS;
    query.filter = uncut ? NULL : is_solid;
    query.user = s;

    film f = new_film(width, height);
    for (unsigned frame = 0; frame < frames; frame++) {
        static const float offsets[SAMPLES][2] = {
            {0.375f, 0.125f}, {0.875f, 0.375f}, {0.625f, 0.875f}, {0.125f, 0.625f}};
        move_scene(s, (float)frame / (float)frames);
        for (size_t i = 0; i < f.count; i++) f.pixels[i] = v3(0, 0, 0);
        for (unsigned i = 0; i < SAMPLES; i++) add_sample(s, &query, offsets[i][0], offsets[i][1], &f);
        char path[PATH_SIZE];
        snprintf(path, sizeof path, "%s%03u.png", prefix, frame);
        save_png(path, f.pixels, width, height);

        /* A slowdown that kept rising would call for a new build. */
        tbvh_stats stats;
        tbvh_get_stats(s->trees[CLOTH], &stats);
        printf("%s: the refitted cloth costs %.2f times as much as when it was built\n", path, stats.slowdown);
    }

    free_film(&f);
    tbvh_free(s->top);
    free(s);
    return 0;
}
