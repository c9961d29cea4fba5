/* The instanced scene: copies of the mesh in a loose block, each with its own size and rotation. */
#include "bench.h"
#include "support/random.h"

enum { ACROSS = 25, HIGH = CROWD_SIZE / (ACROSS * ACROSS) };

/* Rodrigues' formula. */
static vec3 rotate(vec3 p, vec3 axis, float angle) {
    vec3 along = v3_scale(axis, v3_dot(axis, p));
    return v3_step(v3_step(along, v3_sub(p, along), cosf(angle)), v3_cross(axis, p), sinf(angle));
}

void crowd_place(const bench *b, tbvh_bvh *tree, unsigned frame, tbvh_instance *instances) {
    vec3 center = v3_mix(b->mesh.lo, b->mesh.hi, 0.5f);
    uint64_t seed = 1;
    for (size_t i = 0; i < CROWD_SIZE; i++) {
        size_t column = i % ACROSS, row = i / ACROSS % ACROSS, layer = i / ACROSS / ACROSS;
        vec3 cell = v3((float)column, (float)layer, (float)row);
        vec3 place = v3_scale(v3_step(cell, random_direction(&seed), 0.25f), b->single.diagonal);
        vec3 axis = random_direction(&seed);
        float angle = random_between(&seed, 0, 2 * PI) + 0.05f * (float)frame;
        float size = random_between(&seed, 0.6f, 1.2f), offset[3];
        v3_store(offset, place);
        for (size_t k = 0; k < 3; k++) {
            float unit[3] = {0, 0, 0}, *out = instances[i].transform + 4 * k;
            unit[k] = size;
            v3_store(out, rotate(v3_load(unit), axis, angle));
            out[3] = offset[k] - v3_dot(v3_load(out), center);
        }
        instances[i].bvh = tree;
        instances[i].mask = 0;
    }
}

void crowd_open(bench *b) {
    b->instances = (tbvh_instance *)allocate(CROWD_SIZE, sizeof(tbvh_instance));
    crowd_place(b, NULL, 0, b->instances);
    vec3 extent = v3_scale(v3(ACROSS, HIGH, ACROSS), b->single.diagonal);
    geometry world = {&b->mesh, b->instances, CROWD_SIZE};
    camera view = {v3_mul(extent, v3(0.8f, 0.8f, 1.25f)), v3_scale(extent, 0.5f), {0, 1, 0}, 50};
    b->crowd.world = world;
    b->crowd.view = view;
    b->crowd.diagonal = v3_length(extent);
}
