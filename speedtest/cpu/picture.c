#include "picture.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/options.h"
#include "speedtest/output/report.h"
#include "support/camera.h"
#include "support/image.h"
#include "support/macros.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 1024, HEIGHT = 768, PIXELS = WIDTH * HEIGHT };

/* The cost that the heat map shows as white, over the mean cost of a ray. */
#define WHITE_OVER_MEAN 3.0

static tbvh_ray pixel_ray(const lens *optics, size_t pixel) {
    size_t x = pixel % WIDTH, y = pixel / WIDTH;
    return lens_ray(optics, (float)x + 0.5f, (float)y + 0.5f);
}

/* One light at the eye and one above, without shadows. */
static void color_by_surface(const scene *mesh, const tbvh_bvh *tree, const lens *optics, vec3 *colors) {
    const vec3 sky = v3(0.35f, 0.55f, 0.9f), to_light = v3(0.36f, 0.8f, 0.48f);
    for (size_t i = 0; i < PIXELS; i++) {
        tbvh_ray ray = pixel_ray(optics, i);
        tbvh_hit hit;
        colors[i] = sky;
        if (!tbvh_intersect(tree, &ray, &hit)) continue;
        vec3 normal = scene_normal(mesh, hit.prim);
        float facing = v3_dot(normal, v3_load(ray.dir)), above = v3_dot(normal, to_light);
        float light = 0.3f + 0.5f * fabsf(facing) + 0.25f * (facing < 0 ? above : -above);
        colors[i] = v3_scale(v3_load(mesh->materials[mesh->triangle_materials[hit.prim]].color), light);
    }
}

/* From dark blue at 0, through red and yellow, to white at 1. */
static vec3 heat_color(float heat) {
    static const vec3 ramp[] = {
        {0, 0, 0.02f}, {0.08f, 0.01f, 0.25f}, {0.7f, 0.03f, 0.08f}, {1, 0.5f, 0.01f}, {1, 1, 1}};
    const size_t last = COUNT(ramp) - 1;
    float position = heat * (float)last;
    size_t below = (size_t)position;
    return below < last ? v3_mix(ramp[below], ramp[below + 1], position - (float)below) : ramp[last];
}

static void color_by_cost(const tbvh_bvh *tree, const lens *optics, vec3 *colors) {
    double nodes = 0, prims = 0, count = PIXELS;
    for (size_t i = 0; i < PIXELS; i++) {
        tbvh_ray ray = pixel_ray(optics, i);
        tbvh_cost cost;
        tbvh_trace_cost(tree, &ray, &cost);
        nodes += cost.nodes;
        prims += cost.prims;
        colors[i].x = (float)(cost.nodes + cost.prims);
    }
    double white = ceil(fmax(WHITE_OVER_MEAN * (nodes + prims) / count, 1));
    for (size_t i = 0; i < PIXELS; i++) colors[i] = heat_color(colors[i].x / (float)white);
    report_fact("heat_map", "Heat map", "%.1f nodes and %.1f triangles a ray; white is %.0f tests or more",
                nodes / count, prims / count, white);
}

void write_picture(bench *b) {
    unsigned layout = first_of(b->opts.layouts), quality = first_of(b->opts.qualities);
    const tbvh_bvh *tree = bench_tree(b, &b->plain, layout, quality);
    lens optics = camera_lens(&b->plain.view, WIDTH, HEIGHT);
    vec3 *colors = (vec3 *)allocate(PIXELS, sizeof(vec3));
    progress("Drawing %s", b->opts.png);
    if (b->opts.heat_map)
        color_by_cost(tree, &optics, colors);
    else
        color_by_surface(&b->mesh, tree, &optics, colors);
    if (!image_write_png(b->opts.png, colors, WIDTH, HEIGHT)) fail("cannot write %s: %s", b->opts.png, strerror(errno));
    report_fact("picture", "Picture", "%s", b->opts.png);
    free(colors);
}
