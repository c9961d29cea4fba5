#include "paths.h"
#include "cli.h"
#include "render_setup.h"
#include "support/camera.h"
#include "support/macros.h"
#include "support/random.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stddef.h>
#include <stdint.h>

enum { BOUNCES_BEFORE_ROULETTE = 2 };

tbvh_bvh *build_tree(const scene *world, unsigned threads) {
    const tbvh_mesh mesh = scene_mesh(world);
    tbvh_options options = ZERO;
    options.quality = TBVH_QUALITY_HIGH;
    options.threads = threads;
    tbvh_bvh *bvh = NULL;
    check_bvh(tbvh_build(&mesh, &options, &bvh));
    return bvh;
}

/* Where rays leave a hit on the side of `normal`. They need no tmin, however large or small the scene is. */
static vec3 secondary_origin(const scene *world, const tbvh_hit *hit, vec3 normal) {
    float corners[3][3], side[3], origin[3];
    for (size_t i = 0; i < 3; i++) v3_store(corners[i], scene_vertex(world, hit->prim, i));
    v3_store(side, normal);
    tbvh_safe_origin(corners[0], corners[1], corners[2], NULL, hit, side, origin);
    return v3_load(origin);
}

/* What a white diffuse surface reflects of one point on the sun. */
static vec3 sunlight(const path_tracer *tracer, vec3 origin, vec3 normal, uint64_t *seed) {
    const outdoor_light *light = &tracer->setup->light;
    const vec3 dir = random_around(seed, light->sun_dir, random_between(seed, light->sun_cos, 1));
    const float cosine = v3_dot(normal, dir);
    const tbvh_ray shadow = make_ray(origin, dir, INFINITY);
    return cosine > 0 && !tbvh_occluded(tracer->bvh, &shadow) ? v3_scale(light->sun, cosine) : v3(0, 0, 0);
}

static vec3 trace_path(const path_tracer *tracer, tbvh_ray ray, uint64_t *seed) {
    const render_setup *setup = tracer->setup;
    vec3 radiance = v3(0, 0, 0), throughput = v3(1, 1, 1);
    for (unsigned bounce = 0;; bounce++) {
        vec3 dir = v3_load(ray.dir);
        tbvh_hit hit;
        if (!tbvh_intersect(tracer->bvh, &ray, &hit)) {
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
            radiance = v3_add(radiance, v3_mul(throughput, sunlight(tracer, origin, normal, seed)));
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

vec3 trace_pixel(const path_tracer *tracer, size_t pixel) {
    const render_setup *setup = tracer->setup;
    const size_t column = pixel % setup->width, row = pixel / setup->width;
    uint64_t seed = pixel;
    vec3 sum = v3(0, 0, 0);
    for (unsigned sample = 0; sample < setup->samples; sample++) {
        const float x = (float)column + random_float(&seed), y = (float)row + random_float(&seed);
        sum = v3_add(sum, trace_path(tracer, lens_ray(&tracer->optics, x, y), &seed));
    }
    return sum;
}
