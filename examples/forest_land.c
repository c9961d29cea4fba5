/* Nested instances: a tree of two meshes stands on a hill many times, that hill on a larger one, and so on. */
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

#define MEADOW_RADIUS 7.0f

enum { TRUNK, CROWN, TREE_MESHES };
enum { GRASS, FLOWERS, MEADOW_CURVES };
enum { WOODS, MEADOW, LAND_PARTS };
enum { BOUGHS = 400, BLADES = 60000, BLADE_SEGMENTS = 2, FLOWER_COUNT = 900, HILL_RINGS = 32, HILL_SIDES = 24 };

/* A cone with a rounded summit at the origin, and what stands on it. */
typedef struct hill {
    float slope, summit_radius;
    float room;      /* the radius of the ground that each instance gets */
    float clearing;  /* the radius within which none stands */
    float roughness; /* an instance stands up to this far above or below the cone, and the ground is lower still */
} hill;

static const hill GROVE = {0.45f, 6, 2.3f, 21, 0}, FOREST = {0.25f, 30, 56, 0, 16}, LAND = {0.001f, 1, 1500, 0, 330};

static float ground_height(const hill *h, float radius) {
    return h->slope * (h->summit_radius - hypotf(radius, h->summit_radius));
}

static tbvh_bvh *build_tree(void) {
    static const float trunk_outline[][2] = {{0.25f, -1}, {0.14f, 1}, {0.01f, 7.5f}};
    const lathe trunk = {trunk_outline, COUNT(trunk_outline), 8, 1, 0, 0, 0};
    scene parts[TREE_MESHES] = ZERO;
    mesh_builder wood = {&parts[TRUNK], 0, 0, false, 0}, needles = {&parts[CROWN], 0, 0, false, 0};
    add_lathe(&wood, &trunk, v3(0, 0, 0), 1);
    for (unsigned i = 0; i < BOUGHS; i++) {
        const float down = sqrtf(((float)i + 0.5f) / (float)BOUGHS), angle = GOLDEN_ANGLE * (float)i;
        const float length = (0.1f + 2.1f * down) * random_between(&needles.seed, 0.6f, 1);
        const vec3 dir = v3_scale(v3(cosf(angle), -0.1f, sinf(angle)), length);
        add_leaf(&needles, v3(0, 7.7f - 6 * down, 0), dir, 0.2f * length, 0.35f, 3);
    }
    if (wood.failed || needles.failed) die("out of memory");

    const tbvh_mesh meshes[TREE_MESHES] = {scene_mesh(&parts[TRUNK]), scene_mesh(&parts[CROWN])};
    tbvh_bvh *tree = NULL;
    check_bvh(tbvh_build_meshes(meshes, TREE_MESHES, NULL, &tree));
    for (unsigned i = 0; i < TREE_MESHES; i++) scene_free(&parts[i]);
    return tree;
}

static tbvh_bvh *build_ground(const hill *h, float radius) {
    float outline[HILL_RINGS][2];
    for (unsigned i = 0; i < HILL_RINGS; i++) {
        const float share = (float)i / (float)(HILL_RINGS - 1);
        outline[i][0] = radius * share * share;
        outline[i][1] = ground_height(h, outline[i][0]);
    }
    const lathe cone = {(const float(*)[2])outline, HILL_RINGS, HILL_SIDES, 1, 0, 0, 0};
    scene surface = ZERO;
    mesh_builder builder = {&surface, 0, 0, false, 0};
    add_lathe(&builder, &cone, v3(0, 0, 0), 1);
    if (builder.failed) die("out of memory");

    const tbvh_mesh mesh = scene_mesh(&surface);
    tbvh_bvh *ground = NULL;
    check_bvh(tbvh_build_meshes(&mesh, 1, NULL, &ground));
    scene_free(&surface);
    return ground;
}

/* Instance 0 is the ground, and the others are `plant` in a sunflower's spiral. The result takes `plant` over. */
static tbvh_bvh *build_hill(const hill *h, tbvh_bvh *plant, unsigned count) {
    tbvh_instance *instances = NEW(tbvh_instance, count + 1);
    uint64_t seed = count;
    float radius = 0;
    for (unsigned i = 0; i < count; i++) {
        const float angle = GOLDEN_ANGLE * (float)i, raise = i ? h->roughness * random_between(&seed, -1, 1) : 0;
        const float scale = i ? random_between(&seed, 0.75f, 1.25f) : 1;
        radius = hypotf(h->clearing, h->room * sqrtf((float)i));
        const vec3 at = v3(radius * cosf(angle), ground_height(h, radius) + raise, radius * sinf(angle));
        instances[i + 1] = place(plant, scale, angle, at);
    }
    tbvh_bvh *ground = build_ground(h, radius + h->room), *planted = NULL;
    instances[0] = place(ground, 1, 0, v3(0, -2 * h->roughness, 0));
    check_bvh(tbvh_build_scene(instances, NULL, count + 1, NULL, &planted));
    tbvh_free(ground);
    tbvh_free(plant);
    free(instances);
    return planted;
}

static vec3 random_on_meadow(uint64_t *seed) {
    const float radius = MEADOW_RADIUS * random_float(seed), angle = random_between(seed, 0, 2 * PI);
    return v3(radius * cosf(angle), ground_height(&GROVE, radius), radius * sinf(angle));
}

/* Blades of grass and the spheres of flowers, in one tree. */
static tbvh_bvh *build_meadow(void) {
    bead *blades = NEW(bead, (size_t)BLADES * (BLADE_SEGMENTS + 1)), *flowers = NEW(bead, FLOWER_COUNT);
    uint32_t *starts = NEW(uint32_t, (size_t)BLADES * BLADE_SEGMENTS), beads = 0, segments = 0;
    uint64_t seed = 0;
    for (unsigned i = 0; i < BLADES; i++) {
        const vec3 root = random_on_meadow(&seed), lean = v3_scale(random_direction(&seed), 0.09f);
        const float height = random_between(&seed, 0.05f, 0.16f);
        for (unsigned k = 0; k <= BLADE_SEGMENTS; k++, beads++) {
            const float along = (float)k / (float)BLADE_SEGMENTS;
            blades[beads].center = v3_step(v3_step(root, v3(0, height, 0), along), lean, along * along);
            blades[beads].radius = 0.005f - 0.004f * along;
            if (k < BLADE_SEGMENTS) starts[segments++] = beads;
        }
        if (i >= FLOWER_COUNT) continue;
        flowers[i].center = blades[beads - 1].center;
        flowers[i].radius = 0.013f;
    }
    tbvh_curves curves[MEADOW_CURVES] = ZERO;
    curves[GRASS].vertices = blades;
    curves[GRASS].vertex_count = beads;
    curves[GRASS].indices = starts;
    curves[GRASS].segment_count = segments;
    curves[FLOWERS].vertices = flowers;
    curves[FLOWERS].vertex_count = curves[FLOWERS].segment_count = FLOWER_COUNT;
    curves[FLOWERS].spheres = true;
    tbvh_bvh *meadow = NULL;
    check_bvh(tbvh_build_curves(curves, MEADOW_CURVES, NULL, &meadow));
    free(blades);
    free(flowers);
    free(starts);
    return meadow;
}

tbvh_bvh *build_land(unsigned count) {
    tbvh_bvh *grove = build_hill(&GROVE, build_tree(), count);
    tbvh_bvh *forest = build_hill(&FOREST, grove, count);
    const tbvh_instance parts[LAND_PARTS] = {place_as_is(build_hill(&LAND, forest, count)),
                                             place_as_is(build_meadow())};
    tbvh_bvh *land = NULL;
    check_bvh(tbvh_build_scene(parts, NULL, LAND_PARTS, NULL, &land));
    for (unsigned i = 0; i < LAND_PARTS; i++) tbvh_free(parts[i].bvh);
    return land;
}

vec3 land_color(const tbvh_location *where, const uint32_t *path) {
    const vec3 grass = v3(0.22f, 0.34f, 0.05f), petals = v3(0.9f, 0.85f, 0.6f), bark = v3(0.16f, 0.09f, 0.05f);
    const vec3 spruce = v3(0.04f, 0.13f, 0.05f), larch = v3(0.5f, 0.33f, 0.04f);
    if (path[0] == MEADOW) return where->mesh == FLOWERS ? petals : grass;
    const uint32_t forest = path[1], grove = path[2], tree = path[3];
    if (forest == 0 || grove == 0 || tree == 0) return v3_scale(grass, 0.6f);
    if (where->mesh == TRUNK) return bark;

    /* All trees share their triangles, but the path gives each its own colour. A few are larches in autumn. */
    uint64_t seed = (uint64_t)forest << 40 | (uint64_t)grove << 20 | tree;
    return v3_mix(spruce, larch, powf(random_float(&seed), 6));
}
