/* Exact spheres as custom shapes, with ambient occlusion. The tree knows only their boxes, and calls back for the rest.
 */
#include "cli.h"
#include "support/camera.h"
#include "support/flags.h"
#include "support/macros.h"
#include "support/random.h"
#include "support/system.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define GOLDEN_ANGLE_IN_TURNS 0.381966011250105

enum { MAX_BALLS = 10000000 };

typedef struct ball {
    vec3 center, color;
    float radius;
} ball;

typedef struct renderer {
    const ball *balls;
    const tbvh_bvh *bvh;
    lens optics;
    unsigned width, samples;
    vec3 *pixels;
} renderer;

/* Ball 0 is a globe of radius 1. The others lie on it in a Fibonacci spiral, which spreads them evenly. */
static ball make_ball(unsigned i, unsigned count) {
    ball b = {{0, 0, 0}, {0.8f, 0.8f, 0.8f}, 1};
    if (i == 0) return b;
    const float y = 1 - (float)(2 * i - 1) / (float)count, ring = sqrtf(1 - y * y);
    const float angle = 2 * PI * (float)fmod(GOLDEN_ANGLE_IN_TURNS * i, 1);
    const float swirl = 0.5f + 0.5f * sinf(3 * angle + 5 * y);
    b.radius = (0.7f + 1.1f * swirl) / sqrtf((float)count + 8);
    b.center = v3_scale(v3(ring * cosf(angle), y, ring * sinf(angle)), 1 + b.radius);
    b.color = v3_mix(v3(0.05f, 0.3f, 0.8f), v3(0.95f, 0.45f, 0.05f), swirl);
    return b;
}

/* Measures from the ray's nearest approach, which stays accurate for small and distant spheres. */
static bool intersect_ball(void *user, uint32_t tag, uint32_t prim, const tbvh_ray *ray, tbvh_hit *hit) {
    (void)tag;
    const ball *b = (const ball *)user + prim;
    const vec3 dir = v3_load(ray->dir), from = v3_sub(v3_load(ray->origin), b->center);
    const float nearest = -v3_dot(from, dir) / v3_dot(dir, dir);
    const vec3 gap = v3_step(from, dir, nearest);
    const float squared = (b->radius * b->radius - v3_dot(gap, gap)) / v3_dot(dir, dir);
    if (squared < 0) return false;
    const float half = sqrtf(squared);
    hit->t = nearest - half > ray->tmin ? nearest - half : nearest + half;
    hit->u = hit->v = 0;
    return hit->t > ray->tmin && hit->t < ray->tmax;
}

/* `balls` must outlive the tree; the boxes need not. */
static tbvh_bvh *build_tree(ball *balls, size_t count) {
    tbvh_box *boxes = NEW(tbvh_box, count);
    for (size_t i = 0; i < count; i++) {
        v3_store(boxes[i].lo, v3_step(balls[i].center, v3(1, 1, 1), -balls[i].radius));
        v3_store(boxes[i].hi, v3_step(balls[i].center, v3(1, 1, 1), balls[i].radius));
    }
    const tbvh_shapes shapes = {boxes, count, 0};
    tbvh_options options = ZERO;
    options.shapes.intersect = intersect_ball;
    options.shapes.user = balls;
    tbvh_bvh *bvh = NULL;
    check_bvh(tbvh_build_shapes(&shapes, &options, &bvh));
    free(boxes);
    return bvh;
}

/* A ray that leaves a convex shape cannot meet it again, so skipping that shape does the work of a safe origin. */
static bool is_another_ball(void *start, const tbvh_ray *ray, size_t index, const tbvh_hit *candidate) {
    (void)ray;
    (void)index;
    return candidate->prim != *(const uint32_t *)start;
}

static vec3 shade(const renderer *r, tbvh_ray ray, uint64_t *seed) {
    tbvh_hit hit;
    if (!tbvh_intersect(r->bvh, &ray, &hit)) return v3(1, 1, 1);
    const ball *b = &r->balls[hit.prim];
    const vec3 point = v3_step(v3_load(ray.origin), v3_load(ray.dir), hit.t);
    const vec3 dir = random_diffuse(seed, v3_unit(v3_sub(point, b->center)));
    const tbvh_ray to_sky = make_ray(point, dir, INFINITY);
    tbvh_query query = ZERO;
    query.filter = is_another_ball;
    query.user = &hit.prim;
    return v3_scale(b->color, tbvh_occluded_with(r->bvh, &to_sky, &query) ? 0 : 0.8f + 0.4f * dir.y);
}

static void render_rows(void *job, size_t begin, size_t end, unsigned worker) {
    (void)worker;
    const renderer *r = (const renderer *)job;
    for (size_t row = begin; row < end; row++) {
        uint64_t seed = row;
        for (size_t column = 0; column < r->width; column++) {
            vec3 sum = v3(0, 0, 0);
            for (unsigned i = 0; i < r->samples; i++) {
                const float x = (float)column + random_float(&seed), y = (float)row + random_float(&seed);
                sum = v3_add(sum, shade(r, lens_ray(&r->optics, x, y), &seed));
            }
            r->pixels[row * r->width + column] = v3_scale(sum, 1 / (float)r->samples);
        }
    }
}

int main(int argc, char **argv) {
    const char *output = "spheres.png";
    unsigned size = 512, samples = 32, count = 1500;
    const flag flags[] = {flag_text("--output", "FILE", "the PNG file to write", &output),
                          flag_number("--size", "width and height in pixels", &size, 1, MAX_SIDE),
                          flag_number("--samples", "for each pixel", &samples, 1, MAX_SAMPLES),
                          flag_number("--count", "small spheres on the large one", &count, 0, MAX_BALLS)};
    parse_flags(argc, argv, "Renders spheres as custom shapes.", flags, COUNT(flags), NULL);

    ball *balls = NEW(ball, count + 1);
    for (unsigned i = 0; i <= count; i++) balls[i] = make_ball(i, count);
    tbvh_bvh *bvh = build_tree(balls, count + 1);

    const camera view = {{0, 3, 4}, {0, 0, 0}, {0, 1, 0}, 28};
    renderer r = {balls, bvh, camera_lens(&view, size, size), size, samples, NEW(vec3, (size_t)size * size)};
    parallel_for(processor_count(), size, 1, render_rows, &r);
    save_png(output, r.pixels, size, size);
    printf("%s: %u x %u, %u samples a pixel\n", output, size, size, samples);

    free(r.pixels);
    tbvh_free(bvh);
    free(balls);
    return 0;
}
