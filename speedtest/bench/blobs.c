#include "blobs.h"
#include "bench.h"
#include "instance_grid.h"
#include "speedtest/output/report.h"
#include "support/camera.h"
#include "support/load/fill.h"
#include "support/random.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* A blob's vertices are its rings, from the bottom up, and then its two poles. */
enum { SIDES = 61, RINGS = BLOB_TRIANGLES / (2 * SIDES), BOTTOM = SIDES * RINGS, TOP, BLOB_VERTICES };

/* A blob's mean radius is 1. */
#define LUMP_HEIGHT 0.3f
#define LUMP_FREQUENCY 4.0f
#define SPACING 4.0f /* there is one blob for each cube of this width */

static vec3 on_blob(vec3 center, vec3 phase, vec3 dir) {
    vec3 wave = v3_step(phase, dir, LUMP_FREQUENCY);
    return v3_step(center, dir, 1 + LUMP_HEIGHT * sinf(wave.x) * sinf(wave.y) * sinf(wave.z));
}

static void add_blob(scene *mesh, vec3 center, uint64_t *seed) {
    const size_t first = mesh->vertex_count;
    vec3 *vertices = mesh->vertices + first, phase = random_in_box(seed, v3(0, 0, 0), v3(2 * PI, 2 * PI, 2 * PI));
    mesh->vertex_count += BLOB_VERTICES;
    vertices[BOTTOM] = on_blob(center, phase, v3(0, -1, 0));
    vertices[TOP] = on_blob(center, phase, v3(0, 1, 0));
    for (size_t ring = 0; ring < RINGS; ring++) {
        const float latitude = PI * (float)(ring + 1) / (RINGS + 1), radius = sinf(latitude);
        for (size_t side = 0; side < SIDES; side++) {
            const float angle = 2 * PI * (float)side / (float)SIDES;
            const vec3 dir = v3(radius * cosf(angle), -cosf(latitude), radius * sinf(angle));
            vertices[ring * SIDES + side] = on_blob(center, phase, dir);
            /* Each edge of a ring has one triangle below it and one above. */
            const size_t from = first + ring * SIDES + side, to = first + ring * SIDES + (side + 1) % SIDES;
            scene_add_triangle(mesh, from, to, ring > 0 ? from - SIDES : first + BOTTOM, 0);
            scene_add_triangle(mesh, to, from, ring + 1 < RINGS ? to + SIDES : first + TOP, 0);
        }
    }
}

/* The far corner of the cube that holds so many blobs. Its near corner is at 0. */
static vec3 far_corner(size_t count) { return v3_scale(v3(SPACING, SPACING, SPACING), cbrtf((float)count)); }

static void aim_at_cube(workload *work, vec3 corner) {
    const camera view = {v3_mul(corner, v3(0.9f, 0.8f, 1.5f)), v3_scale(corner, 0.5f), {0, 1, 0}, 50};
    work->view = view;
    work->diagonal = v3_length(corner);
}

void blobs_open_mesh(blobs *out, size_t count) {
    memset(out, 0, sizeof *out);
    progress("Making %.0f blobs", (double)count);
    const vec3 corner = far_corner(count);
    const bool has_room = scene_reserve(&out->mesh, count * BLOB_VERTICES, count * BLOB_TRIANGLES);
    uint64_t seed = 1;
    for (size_t i = 0; has_room && i < count; i++)
        add_blob(&out->mesh, random_in_box(&seed, v3(0, 0, 0), corner), &seed);
    if (!scene_finish(&out->mesh, has_room)) fail("cannot make the blobs: %s; --quick needs less", out->mesh.error);
    out->work.world.mesh = &out->mesh;
    aim_at_cube(&out->work, corner);
}

tbvh_bvh *blobs_build(const blobs *source, const bench *b, unsigned layout) {
    const tbvh_mesh mesh = scene_mesh(&source->mesh);
    const tbvh_options settings = bench_options(b, layout, TBVH_QUALITY_DEFAULT);
    tbvh_bvh *tree;
    must(tbvh_build(&mesh, &settings, &tree), "build");
    return tree;
}

void blobs_open_instances(blobs *out, const bench *b, size_t count) {
    blobs_open_mesh(out, 1);
    workload *work = &out->work;
    const vec3 corner = far_corner(count);
    aim_at_cube(work, corner);
    const vec3 in_view = v3_step(work->view.eye, v3_unit(v3_sub(work->view.target, work->view.eye)), 2 * SPACING);
    tbvh_bvh *tree = blobs_build(out, b, TBVH_LAYOUT_CPU);
    out->instances = (tbvh_instance *)allocate(count, sizeof(tbvh_instance));
    uint64_t seed = 1;
    for (size_t i = 0; i < count; i++) {
        const vec3 position = i + 1 < count ? random_in_box(&seed, v3(0, 0, 0), corner) : in_view;
        pose_at_random(&out->mesh, position, 0, &seed, out->instances[i].transform);
        out->instances[i].bvh = tree;
    }
    work->world.instances = out->instances;
    work->world.instance_count = count;
    const tbvh_options settings = bench_options(b, TBVH_LAYOUT_CPU, TBVH_QUALITY_DEFAULT);
    must(tbvh_build_instances(out->instances, count, &settings, &work->trees[TBVH_LAYOUT_CPU][TBVH_QUALITY_DEFAULT]),
         "build the instances");
    tbvh_free(tree);
}

void blobs_close(blobs *old, const bench *b) {
    bench_close_workload(b, &old->work);
    free(old->instances);
    scene_free(&old->mesh);
}
