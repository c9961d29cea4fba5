/* Furry cubs at play above a billion trees: nested instances, curves and motion blur. The renderer keeps no mesh, and
 * asks the scene for all that it needs to know about a hit. */
#include "forest.h"
#include "cli.h"
#include "support/camera.h"
#include "support/flags.h"
#include "support/macros.h"
#include "support/random.h"
#include "support/system.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HAZE_DISTANCE 7000.0f /* over which the air lets 1 / e of the light through */
#define SUN_COS 0.9995f       /* the cosine of the sun's angular radius */

enum { LAND, SITTING_CUB, LEAPING_CUB, WORLD_PARTS };
enum { LEAP_KEY_FRAMES = 5, BOUNCES = 3, MAX_COUNT = 1200, MAX_HAIRS = 10000000 };

static const vec3 SUN_DIR = {-0.8f, 0.36f, 0.48f}, SUNLIGHT = {3.6f, 2.7f, 1.7f};

typedef struct renderer {
    const tbvh_bvh *world;
    lens optics;
    unsigned width, height, samples;
    float shutter; /* the part of the time from 0 to 1 for which it is open */
    vec3 *pixels;
} renderer;

/* Both cubs are the same scene. One of them also has key frames of its own, in which it leaps and turns. */
static tbvh_bvh *build_world(unsigned count, unsigned hairs) {
    tbvh_bvh *land = build_land(count), *cub = build_cub(hairs), *world = NULL;
    float leap[LEAP_KEY_FRAMES][12];
    for (unsigned k = 0; k < LEAP_KEY_FRAMES; k++) {
        const float time = (float)k / (float)(LEAP_KEY_FRAMES - 1);
        const vec3 at = v3(1.05f - 0.09f * time, 0.3f + 0.08f * time - 0.05f * time * time, -0.5f);
        const tbvh_instance pose = place(cub, 0.85f, -0.8f + 0.1f * time, at);
        memcpy(leap[k], pose.transform, sizeof leap[k]);
    }
    const tbvh_instance parts[WORLD_PARTS] = {place_as_is(land), place(cub, 1, 0.6f, v3(-0.55f, 0, 0.3f)),
                                              place_as_is(cub)};
    tbvh_motion motions[WORLD_PARTS] = ZERO;
    motions[LEAPING_CUB].transforms = leap[0];
    motions[LEAPING_CUB].key_frame_count = LEAP_KEY_FRAMES;
    check_bvh(tbvh_build_scene(parts, motions, WORLD_PARTS, NULL, &world));
    tbvh_free(land);
    tbvh_free(cub);
    return world;
}

/* The first instance on the hit's path says which part it belongs to, and that part knows the rest. */
static vec3 color_at(const tbvh_location *where, float u) {
    return where->path[0] == LAND ? land_color(where, where->path + 1) : cub_color(where, where->path + 1, u);
}

static vec3 sky(vec3 dir) {
    const vec3 haze = v3(0.55f, 0.8f, 1.2f), glow = v3(2.1f, 1.55f, 1.1f), zenith = v3(0.25f, 0.5f, 1.2f);
    if (dir.y < 0) return v3_mix(haze, glow, expf(40 * dir.y));
    return v3_mix(zenith, glow, expf(-9 * dir.y));
}

/* Every ray of a path, and every question about its hits, has the same query and so the same time. */
static vec3 trace_path(const tbvh_bvh *world, tbvh_ray ray, const tbvh_query *query, uint64_t *seed) {
    vec3 radiance = v3(0, 0, 0), throughput = v3(1, 1, 1);
    for (unsigned bounce = 0; bounce <= BOUNCES; bounce++) {
        const vec3 dir = v3_load(ray.dir);
        tbvh_hit hit;
        const bool found = tbvh_intersect_with(world, &ray, &hit, query);
        const float clearness = expf(-hit.t / HAZE_DISTANCE); /* 0 after a miss, where t is infinite */
        radiance = v3_step(radiance, v3_mul(throughput, sky(dir)), 1 - clearness);
        if (!found) break;

        tbvh_surface surface;
        check_bvh(tbvh_get_surface(world, &hit, &surface, query));
        const bool front = v3_dot(v3_load(surface.normal), dir) < 0;
        const vec3 normal = v3_scale(v3_load(surface.normal), front ? 1 : -1);
        const vec3 origin = v3_load(front ? surface.front_origin : surface.back_origin);
        throughput = v3_scale(v3_mul(throughput, color_at(&surface.location, hit.u)), clearness);

        const vec3 to_sun = random_around(seed, SUN_DIR, random_between(seed, SUN_COS, 1));
        const tbvh_ray shadow = make_ray(origin, to_sun, INFINITY);
        const float cosine = v3_dot(normal, to_sun);
        if (cosine > 0 && !tbvh_occluded_with(world, &shadow, query))
            radiance = v3_step(radiance, v3_mul(throughput, SUNLIGHT), cosine);
        ray = make_ray(origin, random_diffuse(seed, normal), INFINITY);
    }
    return radiance;
}

static void render_rows(void *job, size_t begin, size_t end, unsigned worker) {
    const renderer *r = (const renderer *)job;
    if (worker == 0) show_progress(begin, r->height);
    for (size_t pixel = begin * r->width; pixel < end * r->width; pixel++) {
        const size_t column = pixel % r->width, row = pixel / r->width;
        uint64_t seed = pixel;
        vec3 sum = v3(0, 0, 0);
        for (unsigned i = 0; i < r->samples; i++) {
            const float x = (float)column + random_float(&seed), y = (float)row + random_float(&seed);
            tbvh_query query = ZERO;
            query.time = r->shutter * ((float)i + random_float(&seed)) / (float)r->samples;
            sum = v3_add(sum, trace_path(r->world, lens_ray(&r->optics, x, y), &query, &seed));
        }
        /* As on film, highlights approach white and never clip. */
        const vec3 mean = v3_scale(sum, 1 / (float)r->samples);
        r->pixels[pixel] = v3(1 - expf(-mean.x), 1 - expf(-mean.y), 1 - expf(-mean.z));
    }
}

int main(int argc, char **argv) {
    const char *output = "forest.png";
    unsigned width = 960, height = 540, samples = 16, count = 1000, hairs = 60000, shutter = 100;
    const flag flags[] = {
        flag_text("--output", "FILE", "the PNG file to write", &output),
        flag_number("--width", "in pixels", &width, 1, MAX_SIDE),
        flag_number("--height", "in pixels", &height, 1, MAX_SIDE),
        flag_number("--samples", "paths for each pixel", &samples, 1, MAX_SAMPLES),
        flag_number("--count", "trees in a grove, groves in a forest, and forests", &count, 1, MAX_COUNT),
        flag_number("--hairs", "on a cub", &hairs, 0, MAX_HAIRS),
        flag_number("--shutter", "the percentage of the motion that it is open for", &shutter, 0, 100)};
    parse_flags(argc, argv, "Path traces furry cubs that move, in nested forests.", flags, COUNT(flags), NULL);

    tbvh_bvh *world = build_world(count, hairs);
    const camera view = {{0, 0.85f, 2.6f}, {0.1f, 0.5f, 0}, {0, 1, 0}, 34};
    vec3 *pixels = NEW(vec3, (size_t)width * height);
    renderer r = {world, camera_lens(&view, width, height), width, height, samples, (float)shutter / 100, pixels};
    parallel_for(processor_count(), height, 1, render_rows, &r);
    show_progress(height, height);
    save_png(output, pixels, width, height);

    tbvh_stats stats;
    tbvh_get_stats(world, &stats);
    printf("%s: %u x %u, %u samples a pixel, %u trees, %u levels of instances, %.1f MB as a file\n", output, width,
           height, samples, count * count * count, stats.levels, 1e-6 * (double)tbvh_save(world, NULL, 0));
    free(pixels);
    tbvh_free(world);
    return 0;
}
