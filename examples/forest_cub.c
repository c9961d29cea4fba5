/* Fur as round curves on a skin of triangles. The vertices of both have key frames. */
#include "cli.h"
#include "forest.h"
#include "support/load/shapes.h"
#include "support/macros.h"
#include "support/random.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

#define HAIR_RADIUS 0.0016f

enum { SKIN, FUR, CUB_TREES };
enum { KEY_FRAMES = 3, HAIR_SEGMENTS = 3, BALL_SIDES = 24 };
enum { RED, WHITE, BROWN, BLACK };

static const vec3 COATS[] = {{0.85f, 0.27f, 0.04f}, {0.92f, 0.88f, 0.8f}, {0.14f, 0.06f, 0.03f}, {0.01f, 0.01f, 0.01f}};

/* The cub is made of balls. Each is one mesh in the skin's tree, and one set of curves in the fur's. */
typedef struct ball {
    vec3 center;
    float radius, hair_length;
    unsigned coat;
} ball;

static const ball BALLS[] = {{{0, 0.26f, -0.05f}, 0.24f, 0.1f, RED},          /* the body */
                             {{0, 0.33f, 0.09f}, 0.14f, 0.1f, WHITE},         /* the chest */
                             {{0, 0.62f, 0.05f}, 0.18f, 0.05f, RED},          /* the head */
                             {{-0.08f, 0.56f, 0.12f}, 0.1f, 0.06f, WHITE},    /* a cheek */
                             {{0.08f, 0.56f, 0.12f}, 0.1f, 0.06f, WHITE},     /* a cheek */
                             {{0, 0.575f, 0.24f}, 0.055f, 0.015f, WHITE},     /* the muzzle */
                             {{0, 0.595f, 0.3f}, 0.022f, 0, BLACK},           /* the nose */
                             {{-0.078f, 0.67f, 0.215f}, 0.03f, 0, BLACK},     /* an eye */
                             {{0.078f, 0.67f, 0.215f}, 0.03f, 0, BLACK},      /* an eye */
                             {{-0.13f, 0.8f, 0.03f}, 0.06f, 0.035f, RED},     /* an ear */
                             {{0.13f, 0.8f, 0.03f}, 0.06f, 0.035f, RED},      /* an ear */
                             {{-0.165f, 0.875f, 0.03f}, 0.03f, 0.03f, BROWN}, /* an ear's tip */
                             {{0.165f, 0.875f, 0.03f}, 0.03f, 0.03f, BROWN},  /* an ear's tip */
                             {{-0.11f, 0.07f, 0.2f}, 0.065f, 0.02f, BROWN},   /* a paw */
                             {{0.11f, 0.07f, 0.2f}, 0.065f, 0.02f, BROWN},    /* a paw */
                             {{0, 0.2f, -0.37f}, 0.08f, 0.11f, RED},          /* the tail's root */
                             {{0, 0.31f, -0.5f}, 0.1f, 0.13f, RED},           /* its middle */
                             {{0, 0.48f, -0.58f}, 0.07f, 0.14f, WHITE}};      /* its tip */

/* Where a point is in a key frame. The further it lies behind the body, the more it swings. */
static vec3 wag(vec3 point, unsigned key_frame) {
    const float behind = fmaxf(-0.3f - point.z, 0), swing = (float)key_frame / (float)(KEY_FRAMES - 1) - 0.5f;
    return v3_step(point, v3(0.5f * swing, -0.6f * swing * swing, 0.2f * swing), behind);
}

static tbvh_bvh *build_skin(void) {
    scene balls[COUNT(BALLS)] = ZERO;
    tbvh_mesh meshes[COUNT(BALLS)];
    const void *key_frames[COUNT(BALLS)][KEY_FRAMES];
    for (size_t i = 0; i < COUNT(BALLS); i++) {
        mesh_builder builder = {&balls[i], 0, 0, false, 0};
        add_sphere(&builder, BALLS[i].center, BALLS[i].radius, BALL_SIDES);
        if (builder.failed) die("out of memory");
        meshes[i] = scene_mesh(&balls[i]);
        meshes[i].key_frames = key_frames[i];
        meshes[i].key_frame_count = KEY_FRAMES;
        for (unsigned k = 0; k < KEY_FRAMES; k++) {
            vec3 *vertices = NEW(vec3, balls[i].vertex_count);
            for (size_t v = 0; v < balls[i].vertex_count; v++) vertices[v] = wag(balls[i].vertices[v], k);
            key_frames[i][k] = vertices;
        }
    }
    tbvh_bvh *skin = NULL;
    check_bvh(tbvh_build_meshes(meshes, COUNT(BALLS), NULL, &skin));
    for (size_t i = 0; i < COUNT(BALLS); i++) {
        for (unsigned k = 0; k < KEY_FRAMES; k++) free((void *)key_frames[i][k]);
        scene_free(&balls[i]);
    }
    return skin;
}

/* The vertices of a ball's hairs in one key frame. They stand out of the skin, and bend down and back. */
static bead *grow_hairs(const ball *b, size_t hairs, unsigned key_frame) {
    bead *beads = NEW(bead, hairs * (HAIR_SEGMENTS + 1) + 1), *next = beads;
    uint64_t seed = hairs;
    for (size_t i = 0; i < hairs; i++) {
        const vec3 out = random_direction(&seed), root = v3_step(b->center, out, b->radius);
        const vec3 bend = v3_step(v3(0, -0.4f, -0.4f), random_direction(&seed), 0.3f);
        const float length = b->hair_length * random_between(&seed, 0.5f, 1);
        for (unsigned k = 0; k <= HAIR_SEGMENTS; k++, next++) {
            const float along = (float)k / (float)HAIR_SEGMENTS;
            next->center = wag(v3_step(root, v3_step(out, bend, along), length * along), key_frame);
            next->radius = HAIR_RADIUS * (1 - 0.8f * along);
        }
    }
    return beads;
}

/* In proportion to the area on which hair grows. */
static float hair_weight(const ball *b) { return b->hair_length > 0 ? b->radius * b->radius : 0; }

static tbvh_bvh *build_fur(unsigned hairs) {
    /* Each segment starts at the vertex where the one before it ends, except at the root of a hair. */
    uint32_t *starts = NEW(uint32_t, (size_t)hairs * HAIR_SEGMENTS + 1);
    for (uint32_t i = 0; i < hairs * HAIR_SEGMENTS; i++) starts[i] = i + i / HAIR_SEGMENTS;
    float all_weights = 0;
    for (size_t i = 0; i < COUNT(BALLS); i++) all_weights += hair_weight(&BALLS[i]);

    tbvh_curves curves[COUNT(BALLS)] = ZERO;
    const void *key_frames[COUNT(BALLS)][KEY_FRAMES];
    for (size_t i = 0; i < COUNT(BALLS); i++) {
        const size_t count = (size_t)((float)hairs * hair_weight(&BALLS[i]) / all_weights);
        for (unsigned k = 0; k < KEY_FRAMES; k++) key_frames[i][k] = grow_hairs(&BALLS[i], count, k);
        curves[i].key_frames = key_frames[i];
        curves[i].key_frame_count = KEY_FRAMES;
        curves[i].vertex_count = count * (HAIR_SEGMENTS + 1);
        curves[i].indices = starts;
        curves[i].segment_count = count * HAIR_SEGMENTS;
    }
    tbvh_bvh *fur = NULL;
    check_bvh(tbvh_build_curves(curves, COUNT(BALLS), NULL, &fur));
    for (size_t i = 0; i < COUNT(BALLS); i++)
        for (unsigned k = 0; k < KEY_FRAMES; k++) free((void *)key_frames[i][k]);
    free(starts);
    return fur;
}

/* A tree holds one kind of primitive, so the skin and the fur are two instances. */
tbvh_bvh *build_cub(unsigned hairs) {
    const tbvh_instance parts[CUB_TREES] = {place_as_is(build_skin()), place_as_is(build_fur(hairs))};
    tbvh_bvh *cub = NULL;
    check_bvh(tbvh_build_scene(parts, NULL, CUB_TREES, NULL, &cub));
    for (unsigned i = 0; i < CUB_TREES; i++) tbvh_free(parts[i].bvh);
    return cub;
}

vec3 cub_color(const tbvh_location *where, const uint32_t *path, float u) {
    const vec3 coat = COATS[BALLS[where->mesh].coat];
    if (path[0] == SKIN) return coat;
    /* Hairs are paler towards their tips. On a rounded end, u goes beyond 0 or 1. */
    const float along = ((float)(where->prim % HAIR_SEGMENTS) + fminf(fmaxf(u, 0), 1)) / (float)HAIR_SEGMENTS;
    return v3_mix(coat, v3(sqrtf(coat.x), sqrtf(coat.y), sqrtf(coat.z)), 0.5f * along * along);
}
