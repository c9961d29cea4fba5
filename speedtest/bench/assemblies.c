#include "assemblies.h"
#include "bench.h"
#include "generated.h"
#include "geometry.h"
#include "pose.h"
#include "speedtest/output/report.h"
#include "support/camera.h"
#include "support/random.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

enum { PIECES = 400 };

#define SCALE_SPREAD 0.15f
#define JITTER 0.3f /* in radii of the mesh, as is the eye's height */
#define EYE_HEIGHT 12.0f
#define EYE_SETBACK 0.6f /* in radii of the plain */
#define VIEW_SLOPE 0.35f /* which puts the horizon at the top of the picture */
#define FIELD_OF_VIEW 40.0f

/* ---- Many meshes ---- */

/* Anywhere from one triangle to twice an even share of those that are left. */
static size_t next_piece_size(size_t triangles, size_t pieces, uint64_t *seed) {
    return pieces == 1 ? triangles : 1 + (size_t)(random_bits(seed) % (2 * (triangles / pieces) - 1));
}

void make_many_meshes(generated *out, bench *b) {
    const scene *mesh = &b->mesh;
    const size_t count = mesh->triangle_count < PIECES ? mesh->triangle_count : (size_t)PIECES;
    tbvh_mesh *pieces = (tbvh_mesh *)generated_allocate(out, count, sizeof(tbvh_mesh));
    vec3 *vertices = (vec3 *)generated_allocate(out, mesh->triangle_count, 3 * sizeof(vec3));
    uint32_t *indices = (uint32_t *)generated_allocate(out, mesh->triangle_count, 3 * sizeof(uint32_t));
    /* For each of the scene's vertices, the number of vertices that there were just after its last copy. */
    size_t *copied = (size_t *)allocate(mesh->vertex_count, sizeof(size_t));
    size_t corner = 0, vertex_count = 0;
    uint64_t seed = 1;
    for (size_t i = 0; i < count; i++) {
        const size_t first_vertex = vertex_count;
        pieces[i].vertices = vertices + first_vertex;
        pieces[i].indices = indices + corner;
        pieces[i].triangle_count = next_piece_size(mesh->triangle_count - corner / 3, count - i, &seed);
        for (const size_t end = corner + 3 * pieces[i].triangle_count; corner < end; corner++) {
            const uint32_t original = mesh->indices[corner];
            if (copied[original] <= first_vertex) {
                vertices[vertex_count++] = mesh->vertices[original];
                copied[original] = vertex_count;
            }
            indices[corner] = (uint32_t)(copied[original] - 1 - first_vertex);
        }
        pieces[i].vertex_count = vertex_count - first_vertex;
    }
    free(copied);
    out->work.world.mesh = mesh;
    out->work.world.pieces = pieces;
    out->work.world.piece_count = count;
    out->work.view = b->plain.view;
    out->work.diagonal = b->plain.diagonal;
}

/* ---- Nested instances ---- */

/* Copies of something round fill a disc as a sunflower's seeds do, each turned about the vertical. The disc's area is
 * the sum of theirs, so neighbours overlap at their fringes as the crowns of trees do. */
static instance_level plant(generated *out, size_t count, float radius, float jitter, uint64_t *seed) {
    tbvh_instance *instances = (tbvh_instance *)generated_allocate(out, count, sizeof(tbvh_instance));
    for (size_t i = 0; i < count; i++) {
        const float angle = GOLDEN_ANGLE * (float)i, distance = radius * sqrtf((float)i + 0.5f);
        const vec3 place =
            v3_step(v3(distance * cosf(angle), 0, distance * sinf(angle)), random_direction(seed), jitter);
        const pose upright = pose_make(place, random_between(seed, 1 - SCALE_SPREAD, 1 + SCALE_SPREAD));
        const pose turned = pose_turn(upright, v3(0, 1, 0), random_between(seed, 0, 2 * PI));
        pose_transform(&turned, instances[i].transform);
    }
    const instance_level level = {instances, count};
    return level;
}

/* The product of the transforms along a path, rounded once. */
static void flatten_path(const instance_level *levels, size_t path, float transform[12]) {
    double columns[4][3] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}, {0, 0, 0}};
    for (const instance_level *level = levels; level < levels + NESTED_LEVELS; path /= level++->count) {
        for (size_t j = 0; j < 4; j++) {
            const double x = columns[j][0], y = columns[j][1], z = columns[j][2];
            for (size_t i = 0; i < 3; i++) {
                const float *row = level->instances[path % level->count].transform + 4 * i;
                columns[j][i] = row[0] * x + row[1] * y + row[2] * z + (j == 3 ? row[3] : 0);
            }
        }
    }
    for (size_t i = 0; i < 12; i++) transform[i] = (float)columns[i % 4][i / 4];
}

void make_nested_instances(generated *out, bench *b) {
    static const size_t full[NESTED_LEVELS] = {50, 50, 40}, quick[NESTED_LEVELS] = {20, 15, 10};
    const size_t *counts = b->opts.quick ? quick : full;
    instance_level *levels = (instance_level *)generated_allocate(out, NESTED_LEVELS, sizeof(instance_level));
    const float mesh_radius = b->plain.diagonal / 2;
    size_t paths = 1;
    uint64_t seed = 1;
    for (size_t i = 0; i < NESTED_LEVELS; paths *= counts[i++])
        levels[i] = plant(out, counts[i], mesh_radius * sqrtf((float)paths), JITTER * mesh_radius, &seed);
    tbvh_instance *flattened = (tbvh_instance *)generated_allocate(out, paths, sizeof(tbvh_instance));
    for (size_t i = 0; i < paths; i++) flatten_path(levels, i, flattened[i].transform);

    geometry *world = &out->work.world;
    world->mesh = generated_centred_mesh(out, &b->mesh);
    world->instances = flattened;
    world->instance_count = paths;
    world->levels = levels;
    const float radius = mesh_radius * sqrtf((float)paths);
    const vec3 eye = v3(0, EYE_HEIGHT * mesh_radius, EYE_SETBACK * radius);
    const camera view = {eye, v3_step(eye, v3(0, -VIEW_SLOPE, -1), radius), {0, 1, 0}, FIELD_OF_VIEW};
    out->work.view = view;
    out->work.diagonal = 2 * v3_length(v3(radius, mesh_radius, radius));
}
