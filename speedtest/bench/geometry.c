#include "geometry.h"
#include "pose.h"
#include "speedtest/output/report.h"
#include "support/scene.h"
#include "tiny_bvh.h"
#include <stdint.h>
#include <stdlib.h>

size_t geometry_prim_count(const geometry *world) {
    return world->curves ? world->curves->segment_count : world->mesh->triangle_count;
}

/* The scene takes over the handle of the inner tree. */
static tbvh_bvh *build_level(tbvh_bvh *inner, instance_level level, const tbvh_motion *motions,
                             const tbvh_options *settings) {
    tbvh_instance *instances = (tbvh_instance *)allocate(level.count, sizeof(tbvh_instance));
    for (size_t i = 0; i < level.count; i++) {
        instances[i] = level.instances[i];
        instances[i].bvh = inner;
    }
    tbvh_bvh *tree;
    must(tbvh_build_scene(instances, motions, level.count, settings, &tree), "build the instances");
    tbvh_free(inner);
    free(instances);
    return tree;
}

static tbvh_bvh *build_moving_instances(tbvh_bvh *inner, const geometry *world, const tbvh_options *settings) {
    const instance_level level = {world->instances, world->instance_count};
    const size_t pose_count = level.count * world->key_frames;
    float(*transforms)[12] = (float(*)[12])allocate(pose_count, sizeof *transforms);
    tbvh_motion *motions = (tbvh_motion *)allocate(level.count, sizeof(tbvh_motion));
    for (size_t i = 0; i < pose_count; i++) pose_transform(&world->poses[i], transforms[i]);
    for (size_t i = 0; i < level.count; i++) {
        motions[i].transforms = transforms[i * world->key_frames];
        motions[i].key_frame_count = world->key_frames;
    }
    tbvh_bvh *tree = build_level(inner, level, motions, settings);
    free(motions);
    free(transforms);
    return tree;
}

static tbvh_bvh *build_primitives(const geometry *world, const tbvh_options *settings) {
    tbvh_bvh *tree;
    if (world->curves) {
        must(tbvh_build_curves(world->curves, 1, settings, &tree), "build the curves");
    } else if (world->pieces) {
        must(tbvh_build_meshes(world->pieces, world->piece_count, settings, &tree), "build the meshes");
    } else {
        tbvh_mesh mesh = scene_mesh(world->mesh);
        const void *frames[MAX_KEY_FRAMES];
        if (world->frames[0]) {
            for (unsigned k = 0; k < world->key_frames; k++) frames[k] = world->frames[k];
            mesh.key_frames = frames;
            mesh.key_frame_count = world->key_frames;
        }
        /* Unlike tbvh_build, this makes the index for tbvh_get_surface at once, so its time and memory count. */
        must(tbvh_build_meshes(&mesh, 1, settings, &tree), "build");
    }
    return tree;
}

tbvh_bvh *geometry_build(const geometry *world, const tbvh_options *settings) {
    tbvh_bvh *tree = build_primitives(world, settings);
    if (world->poses) return build_moving_instances(tree, world, settings);
    for (size_t i = 0; world->levels && i < NESTED_LEVELS; i++)
        tree = build_level(tree, world->levels[i], NULL, settings);
    return tree;
}

tbvh_location geometry_location(const geometry *world, const tbvh_hit *hit) {
    tbvh_location where = {TBVH_NONE, hit->prim, 0, {0}};
    for (size_t i = 0; i < TBVH_MAX_LEVELS; i++) where.path[i] = TBVH_NONE;
    if (hit->prim == TBVH_NONE) return where;
    for (where.mesh = 0; where.mesh + 1 < world->piece_count; where.mesh++) {
        if (where.prim < world->pieces[where.mesh].triangle_count) break;
        where.prim -= (uint32_t)world->pieces[where.mesh].triangle_count;
    }
    if (world->levels) {
        size_t rest = hit->instance;
        for (; where.levels < NESTED_LEVELS; rest /= world->levels[where.levels++].count)
            where.path[NESTED_LEVELS - 1 - where.levels] = (uint32_t)(rest % world->levels[where.levels].count);
    } else if (world->instance_count) {
        where.path[where.levels++] = hit->instance;
    }
    return where;
}
