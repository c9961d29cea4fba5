/* A threaded path tracer. One tree serves every thread, and each traces a path at a time. */
#include "cli.h"
#include "render_setup.h"
#include "support/camera.h"
#include "support/flags.h"
#include "support/macros.h"
#include "support/random.h"
#include "support/scene.h"
#include "support/system.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

enum { BOUNCES_BEFORE_ROULETTE = 2, PIXELS_PER_CHUNK = 256 };

typedef struct renderer {
    const render_setup *setup;
    const tbvh_bvh *bvh;
    lens optics;
    vec3 *sums;
} renderer;

/* Where rays leave a hit on the side of `normal`. They need no tmin, however large or small the scene is. */
static vec3 secondary_origin(const scene *world, const tbvh_hit *hit, vec3 normal) {
    float corners[3][3], side[3], origin[3];
    for (size_t i = 0; i < 3; i++) v3_store(corners[i], scene_vertex(world, hit->prim, i));
    v3_store(side, normal);
    tbvh_safe_origin(corners[0], corners[1], corners[2], NULL, hit, side, origin);
    return v3_load(origin);
}

/* What a white diffuse surface reflects of one point on the sun. */
static vec3 sunlight(const renderer *r, vec3 origin, vec3 normal, uint64_t *seed) {
    const daylight *light = &r->setup->light;
    const vec3 dir = random_around(seed, light->sun_dir, random_between(seed, light->sun_cos, 1));
    const float cosine = v3_dot(normal, dir);
    const tbvh_ray shadow = make_ray(origin, dir, INFINITY);
    return cosine > 0 && !tbvh_occluded(r->bvh, &shadow) ? v3_scale(light->sun, cosine) : v3(0, 0, 0);
}

static vec3 trace_path(const renderer *r, tbvh_ray ray, uint64_t *seed) {
    const render_setup *setup = r->setup;
    vec3 radiance = v3(0, 0, 0), throughput = v3(1, 1, 1);
    for (unsigned bounce = 0;; bounce++) {
        vec3 dir = v3_load(ray.dir);
        tbvh_hit hit;
        if (!tbvh_intersect(r->bvh, &ray, &hit)) {
            const vec3 sky = v3_mix(setup->light.horizon, setup->light.zenith, fabsf(dir.y));
            return v3_add(radiance, v3_mul(throughput, sky));
        }
        const material *surface = &setup->materials[setup->world.triangle_materials[hit.prim]];
        throughput = v3_mul(throughput, v3_load(surface->color));
        if (surface->kind == MATERIAL_EMISSIVE) return v3_add(radiance, throughput);
        if (bounce == setup->bounces) return radiance;

        vec3 normal = scene_normal(&setup->world, hit.prim);
        if (v3_dot(normal, dir) > 0) normal = v3_scale(normal, -1);
        const vec3 origin = secondary_origin(&setup->world, &hit, normal);
        if (surface->kind == MATERIAL_MIRROR) {
            dir = v3_step(dir, normal, -2 * v3_dot(normal, dir));
        } else {
            radiance = v3_add(radiance, v3_mul(throughput, sunlight(r, origin, normal, seed)));
            dir = random_diffuse(seed, normal);
        }
        ray = make_ray(origin, dir, INFINITY);

        /* Russian roulette: dim paths end early, and those that go on count for them too. */
        const float brightest = fmaxf(throughput.x, fmaxf(throughput.y, throughput.z));
        const float survival = bounce < BOUNCES_BEFORE_ROULETTE ? 1 : fminf(brightest, 1);
        if (random_float(seed) >= survival) return radiance;
        throughput = v3_scale(throughput, 1 / survival);
    }
}

static void render_pixels(void *job, size_t begin, size_t end, unsigned worker) {
    const renderer *r = (const renderer *)job;
    const render_setup *setup = r->setup;
    if (worker == 0) show_progress(begin, (size_t)setup->width * setup->height);
    for (size_t pixel = begin; pixel < end; pixel++) {
        const size_t column = pixel % setup->width, row = pixel / setup->width;
        uint64_t seed = pixel; /* so that the picture does not depend on the threads */
        for (unsigned sample = 0; sample < setup->samples; sample++) {
            const float x = (float)column + random_float(&seed), y = (float)row + random_float(&seed);
            r->sums[pixel] = v3_add(r->sums[pixel], trace_path(r, lens_ray(&r->optics, x, y), &seed));
        }
    }
}

int main(int argc, char **argv) {
    unsigned threads = processor_count();
    const flag flags[] = {flag_number("--threads", "for building and rendering", &threads, 1, MAX_THREADS)};
    render_setup setup;
    setup_open(argc, argv, "Path traces a scene file, or the built-in hall, on the CPU.", flags, COUNT(flags), &setup);

    const tbvh_mesh mesh = scene_mesh(&setup.world);
    tbvh_options options = ZERO;
    options.quality = TBVH_QUALITY_HIGH;
    options.threads = threads;
    tbvh_bvh *bvh = NULL;
    check_bvh(tbvh_build(&mesh, &options, &bvh));

    const size_t pixels = (size_t)setup.width * setup.height;
    renderer r = {&setup, bvh, setup_lens(&setup, bvh), NEW(vec3, pixels)};
    const double start = seconds_now();
    parallel_for(threads, pixels, PIXELS_PER_CHUNK, render_pixels, &r);
    show_progress(pixels, pixels);
    setup_save(&setup, r.sums, seconds_now() - start);

    free(r.sums);
    tbvh_free(bvh);
    scene_free(&setup.world);
    return 0;
}
