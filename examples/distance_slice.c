/* A slice through a mesh's signed distance field. The sign comes from the winding number, so the mesh may have holes.
 */
#include "cli.h"
#include "grid.h"
#include "support/camera.h"
#include "support/flags.h"
#include "support/macros.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* These are for a distance in widths of the picture. */
#define CONTOURS_PER_WIDTH 50.0f
#define FADE_PER_WIDTH 4.0f
#define OUTLINE_WIDTH 0.004f

static vec3 lobed_ring(float s, float t, float time) {
    (void)time;
    const float around = grid_angle(s), across = grid_angle(t), thickness = 0.26f + 0.12f * cosf(5 * around);
    const float radius = 1 + 0.15f * cosf(5 * around) + thickness * cosf(across);
    return v3(radius * sinf(around), radius * cosf(around), thickness * sinf(across));
}

/* The tree keeps its own copy of the triangles, so the mesh can go at once. */
static tbvh_bvh *build_tree(const char *path) {
    scene world = ZERO;
    grid *ring = NEW(grid, 1);
    if (path) load_scene(path, &world);
    const tbvh_mesh mesh = path ? scene_mesh(&world) : grid_sample(ring, lobed_ring, 0);
    tbvh_bvh *bvh = NULL;
    check_bvh(tbvh_build(&mesh, NULL, &bvh));
    scene_free(&world);
    free(ring);
    return bvh;
}

/* Winding numbers need triangles that agree on which side is out. Where they do not, but the mesh is closed, a point is
 * inside if a ray from it crosses an odd number of them. Any direction will do. */
static void sign_by_parity(const tbvh_bvh *bvh, const tbvh_sphere *spheres, size_t count, tbvh_point *points,
                           const tbvh_query *query) {
    tbvh_ray *rays = NEW(tbvh_ray, count);
    uint32_t *crossings = NEW(uint32_t, count);
    for (size_t i = 0; i < count; i++) rays[i] = make_ray(v3_load(spheres[i].center), v3(1, 0, 0), INFINITY);
    check_bvh(tbvh_count_hits_batch(bvh, rays, count, crossings, query));
    for (size_t i = 0; i < count; i++)
        points[i].distance = copysignf(points[i].distance, crossings[i] % 2 ? -1.0f : 1.0f);
    free(crossings);
    free(rays);
}

/* Blue inside and orange outside, with contours, and white at the surface. `distance` is in widths of the picture. */
static vec3 distance_color(float distance) {
    const vec3 hue = distance < 0 ? v3(0.1f, 0.35f, 0.9f) : v3(0.9f, 0.4f, 0.1f);
    const float contours = 0.75f + 0.25f * cosf(2 * PI * CONTOURS_PER_WIDTH * distance);
    return v3_mix(v3(1, 1, 1), v3_scale(hue, contours * expf(-FADE_PER_WIDTH * fabsf(distance))),
                  fminf(fabsf(distance) / OUTLINE_WIDTH, 1));
}

int main(int argc, char **argv) {
    const char *path = NULL, *output = "slice.png";
    unsigned size = 512, depth = 50;
    bool parity = false;
    const flag flags[] = {flag_text("--output", "FILE", "the PNG file to write", &output),
                          flag_number("--size", "width and height in pixels", &size, 1, MAX_SIDE),
                          flag_number("--depth", "where to cut, in percent of the mesh's extent in z", &depth, 0, 100),
                          flag_switch("--parity", "for a closed mesh whose triangles face either way", &parity)};
    parse_flags(argc, argv, "Draws the signed distance to a mesh, or to a built-in ring.", flags, COUNT(flags), &path);

    tbvh_bvh *bvh = build_tree(path);
    tbvh_stats stats;
    tbvh_get_stats(bvh, &stats);
    const vec3 lo = v3_load(stats.bounds.lo), hi = v3_load(stats.bounds.hi), middle = v3_mix(lo, hi, 0.5f);
    const float extent = 1.5f * fmaxf(hi.x - lo.x, hi.y - lo.y), step = extent / (float)size;
    const float left = middle.x - (extent - step) / 2, top = middle.y + (extent - step) / 2;
    const float z = lo.z + (hi.z - lo.z) * (float)depth / 100;

    const size_t count = (size_t)size * size;
    tbvh_sphere *spheres = NEW(tbvh_sphere, count);
    for (size_t i = 0; i < count; i++) {
        const size_t column = i % size, row = i / size;
        v3_store(spheres[i].center, v3(left + step * (float)column, top - step * (float)row, z));
        spheres[i].radius = INFINITY;
    }
    tbvh_point *points = NEW(tbvh_point, count);
    tbvh_query query = ZERO;
    query.threads = TBVH_ALL_THREADS;
    check_bvh(tbvh_signed_distance_batch(bvh, spheres, count, points, &query));
    if (parity) sign_by_parity(bvh, spheres, count, points, &query);

    vec3 *pixels = NEW(vec3, count);
    size_t inside = 0;
    float least = INFINITY, most = -INFINITY;
    for (size_t i = 0; i < count; i++) {
        if (points[i].prim == TBVH_NONE) die("the mesh has no triangle with an area");
        const float distance = points[i].distance;
        pixels[i] = distance_color(distance / extent);
        inside += distance < 0;
        least = fminf(least, distance);
        most = fmaxf(most, distance);
    }
    save_png(output, pixels, size, size);
    printf("%s: distances from %.4g to %.4g, and an area of %.4g inside\n", output, least, most,
           (double)inside * step * step);

    free(pixels);
    free(points);
    free(spheres);
    tbvh_free(bvh);
    return 0;
}
