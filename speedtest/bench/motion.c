#include "motion.h"
#include "batch.h"
#include "bench.h"
#include "generated.h"
#include "geometry.h"
#include "instance_grid.h"
#include "pose.h"
#include "speedtest/output/report.h"
#include "support/random.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "timing.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

/* The wave's lengths are in viewing distances, so the blur is as wide in the picture whatever the scene's bounds. */
#define SMALL_WAVE_TRAVEL 0.01f /* the farthest that a vertex goes along each axis, from time 0 to time 1 */
#define LARGE_WAVE_TRAVEL 0.2f
#define WAVELENGTH 2.0f
#define WAVE_RADIANS 2.0f /* by which its phase moves on in that time */

/* An instance's travel is in diagonals of the mesh. */
#define SMALL_TRAVEL 0.05f
#define LARGE_TRAVEL 2.0f
#define SMALL_TURN (PI / 60)
#define LARGE_TURN (PI / 2)

/* From -0.5 to 0.5, so that the scene is where it was in the middle of the motion. */
static float centred_time(unsigned key, unsigned key_frames) { return (float)key / (float)(key_frames - 1) - 0.5f; }

/* The median distance of what the camera sees. */
static float viewing_distance(bench *b) {
    const batch *primary = &bench_rays(b, &b->plain, SIZE_SMALL)[SET_PRIMARY];
    double *distances = (double *)allocate(primary->count, sizeof(double));
    size_t count = 0;
    for (size_t i = 0; i < primary->count; i++)
        if (primary->hits[i].prim != TBVH_NONE) distances[count++] = primary->hits[i].t;
    const float distance = count ? (float)median(distances, count) : b->plain.diagonal;
    free(distances);
    return distance;
}

static vec3 wave_at(vec3 phase, float time) {
    const float shift = WAVE_RADIANS * time;
    return v3_scale(v3(sinf(phase.y + shift), sinf(phase.z + shift), sinf(phase.x + shift)), 1 / WAVE_RADIANS);
}

void make_deforming_mesh(generated *out, bench *b, bool large, unsigned key_frames) {
    const float distance = viewing_distance(b), travel = distance * (large ? LARGE_WAVE_TRAVEL : SMALL_WAVE_TRAVEL);
    scene *mesh = (scene *)generated_allocate(out, 1, sizeof(scene));
    *mesh = b->mesh;
    mesh->lo = v3_sub(mesh->lo, v3(travel, travel, travel));
    mesh->hi = v3_add(mesh->hi, v3(travel, travel, travel));
    for (unsigned key = 0; key < key_frames; key++) {
        vec3 *frame = (vec3 *)generated_allocate(out, mesh->vertex_count, sizeof(vec3));
        for (size_t i = 0; i < mesh->vertex_count; i++) {
            const vec3 p = mesh->vertices[i], phase = v3_scale(p, 2 * PI / (WAVELENGTH * distance));
            frame[i] = v3_step(p, v3_sub(wave_at(phase, centred_time(key, key_frames)), wave_at(phase, 0)), travel);
        }
        out->work.world.frames[key] = frame;
    }
    out->work.world.mesh = mesh;
    out->work.world.key_frames = key_frames;
    out->work.view = b->plain.view;
    out->work.diagonal = b->plain.diagonal;
}

/* Takes the place and the size of an instance that stands still. */
static void make_poses(const float still[12], float travel, float turn, unsigned key_frames, uint64_t *seed,
                       pose *poses) {
    const vec3 place = v3(still[3], still[7], still[11]), heading = random_direction(seed);
    const vec3 bend = random_around(seed, heading, 0), tilt_axis = random_direction(seed);
    const vec3 spin_axis = random_direction(seed);
    const float tilt = random_between(seed, 0, 2 * PI);
    for (unsigned key = 0; key < key_frames; key++) {
        const float time = centred_time(key, key_frames);
        const vec3 position = v3_step(place, v3_step(heading, bend, time), travel * time);
        const pose tilted = pose_turn(pose_make(position, v3_length(v3_load(still))), tilt_axis, tilt);
        poses[key] = pose_turn(tilted, spin_axis, turn * time);
    }
}

void make_moving_instances(generated *out, bench *b, bool large, unsigned key_frames) {
    const scene *mesh = generated_centred_mesh(out, &b->mesh);
    tbvh_instance *instances = (tbvh_instance *)generated_allocate(out, GRID_INSTANCES, sizeof(tbvh_instance));
    pose *poses = (pose *)generated_allocate(out, GRID_INSTANCES, key_frames * sizeof(pose));
    grid_instances(mesh, NULL, 0, instances);
    const float travel = b->plain.diagonal * (large ? LARGE_TRAVEL : SMALL_TRAVEL);
    uint64_t seed = 2;
    for (size_t i = 0; i < GRID_INSTANCES; i++)
        make_poses(instances[i].transform, travel, large ? LARGE_TURN : SMALL_TURN, key_frames, &seed,
                   poses + i * key_frames);
    geometry *world = &out->work.world;
    world->mesh = mesh;
    world->instances = instances;
    world->instance_count = GRID_INSTANCES;
    world->poses = poses;
    world->key_frames = key_frames;
    out->work.view = grid_camera(mesh);
    out->work.diagonal = grid_diagonal(mesh);
}
