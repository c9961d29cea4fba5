/* The built-in scene: a two-storeyed, arcaded hall that is open to the sky. As in scenes that artists make, walls of
 * two triangles stand beside ornaments of thousands. Units are metres; the hall runs along x. */
#include "hall.h"
#include "shapes.h"
#include "support/camera.h"
#include "support/macros.h"
#include "support/random.h"
#include "support/scene.h"
#include "support/vec3.h"
#include <math.h>
#include <stdbool.h>

#define POINTS(outline) outline, (unsigned)COUNT(outline)

enum {
    STONE,
    PLASTER,
    MARBLE,
    SLATE,
    CLAY,
    RED,
    BLUE,
    SAFFRON,
    LEAF,
    WOOD,
    IRON,
    GOLD,
    SILVER,
    WATER,
    LAMP,
    MATERIALS
};

static const material materials[MATERIALS] = {
    {{0.76f, 0.68f, 0.55f}, MATERIAL_DIFFUSE}, {{0.72f, 0.50f, 0.34f}, MATERIAL_DIFFUSE},
    {{0.82f, 0.80f, 0.75f}, MATERIAL_DIFFUSE}, {{0.20f, 0.22f, 0.25f}, MATERIAL_DIFFUSE},
    {{0.56f, 0.22f, 0.11f}, MATERIAL_DIFFUSE}, {{0.58f, 0.05f, 0.05f}, MATERIAL_DIFFUSE},
    {{0.06f, 0.18f, 0.50f}, MATERIAL_DIFFUSE}, {{0.85f, 0.45f, 0.05f}, MATERIAL_DIFFUSE},
    {{0.13f, 0.36f, 0.07f}, MATERIAL_DIFFUSE}, {{0.27f, 0.14f, 0.07f}, MATERIAL_DIFFUSE},
    {{0.04f, 0.04f, 0.04f}, MATERIAL_DIFFUSE}, {{0.95f, 0.72f, 0.32f}, MATERIAL_MIRROR},
    {{0.90f, 0.90f, 0.92f}, MATERIAL_MIRROR},  {{0.40f, 0.62f, 0.66f}, MATERIAL_MIRROR},
    {{7.00f, 4.60f, 2.20f}, MATERIAL_EMISSIVE}};

enum { BAYS = 8, ARCH_STEPS = 24 };
static const float bay = 3, half_length = 12, arcade_z = 4.5f, wall_z = 7.5f, storey = 5, eaves = 9.2f;

static void add_column(mesh_builder *m, vec3 base, float height) {
    static const float foot[][2] = {
        {0.100f, 0.03f}, {0.108f, 0.045f}, {0.088f, 0.062f}, {0.092f, 0.075f}, {0.07f, 0.09f}};
    static const float shaft[][2] = {{0.076f, 0.08f}, {0.075f, 0.35f}, {0.070f, 0.65f}, {0.062f, 0.89f}};
    static const float bell[][2] = {
        {0.058f, 0.87f}, {0.072f, 0.882f}, {0.064f, 0.9f}, {0.074f, 0.94f}, {0.104f, 0.97f}};
    const lathe parts[] = {
        {POINTS(foot), 24, 2, 0, 0, 0}, {POINTS(shaft), 64, 1, 16, 0.1f, 0}, {POINTS(bell), 24, 2, 0, 0, 0}};
    m->material_index = MARBLE;
    for (int i = 0; i < 3; i++) add_lathe(m, &parts[i], base, height);
    add_standing_box(m, base, 0.23f * height, 0.03f * height, 0.23f * height);
    add_standing_box(m, v3(base.x, base.y + 0.97f * height, base.z), 0.23f * height, 0.03f * height, 0.23f * height);
    for (unsigned i = 0; i < 10; i++) {
        vec3 out = v3(cosf(0.2f * PI * (float)i), 0, sinf(0.2f * PI * (float)i));
        vec3 root = v3_step(base, v3_step(v3(0, 0.89f, 0), out, 0.064f), height);
        add_leaf(m, root, v3_scale(v3_step(v3(0, 0.16f, 0), out, 0.06f), height), 0.035f * height, 0.62f, 4);
    }
}

/* A piece of wall `span` wide that runs along `along`, from the springing of a round arch up to `top`. */
static void add_arch(mesh_builder *m, vec3 center, vec3 along, float span, float top) {
    vec3 half_depth = v3(0.25f * along.z, 0, -0.25f * along.x), curve[ARCH_STEPS + 3], mould[ARCH_STEPS + 1];
    curve[0] = v3_step(center, along, span / 2);
    curve[ARCH_STEPS + 2] = v3_step(center, along, -span / 2);
    for (unsigned i = 0; i <= ARCH_STEPS; i++) {
        float angle = PI * (float)i / (float)ARCH_STEPS;
        curve[i + 1] = v3_step(center, v3_step(v3(0, sinf(angle), 0), along, cosf(angle)), span / 2 - 0.25f);
    }
    m->material_index = STONE;
    for (unsigned i = 0; i < ARCH_STEPS + 2; i++) {
        vec3 a = curve[i], b = curve[i + 1], above_a = v3(a.x, top, a.z), above_b = v3(b.x, top, b.z);
        add_quad(m, v3_add(a, half_depth), v3_add(b, half_depth), v3_sub(b, half_depth), v3_sub(a, half_depth));
        for (int side = -1; side <= 1; side += 2) {
            vec3 out = v3_scale(half_depth, (float)side);
            add_quad(m, v3_add(a, out), v3_add(above_a, out), v3_add(above_b, out), v3_add(b, out));
        }
    }
    m->material_index = MARBLE;
    for (int side = -1; side <= 1; side += 2) {
        for (unsigned i = 0; i <= ARCH_STEPS; i++)
            mould[i] = v3_step(v3_mix(center, curve[i + 1], 1.05f), half_depth, (float)side);
        add_tube(m, mould, ARCH_STEPS + 1, 0.075f, 5);
    }
}

static void add_balustrade(mesh_builder *m, vec3 center, vec3 along) {
    static const float outline[][2] = {{0.07f, 0},     {0.04f, 0.08f}, {0.085f, 0.25f},
                                       {0.04f, 0.52f}, {0.04f, 0.68f}, {0.07f, 0.8f}};
    const lathe baluster = {POINTS(outline), 8, 2, 0, 0, 0};
    m->material_index = MARBLE;
    for (int i = -3; i <= 3; i++) add_lathe(m, &baluster, v3_step(center, along, 0.34f * (float)i), 1);
    add_standing_box(m, v3(center.x, center.y + 0.8f, center.z), 0.22f + 2.5f * fabsf(along.x), 0.1f,
                     0.22f + 2.5f * fabsf(along.z));
}

/* Hangs from `top` in folds, and ends in a point. */
static void add_drape(mesh_builder *m, vec3 top, vec3 along, vec3 out, float width, float length) {
    enum { COLUMNS = 48, ROWS = 24 };
    float phase = random_between(&m->seed, 0, 2 * PI);
    vec3 *v = add_grid(m, COLUMNS, ROWS);
    for (unsigned row = 0; v && row <= ROWS; row++) {
        for (unsigned column = 0; column <= COLUMNS; column++) {
            float across = (float)column / (float)COLUMNS - 0.5f, down = (float)row / (float)ROWS;
            float fold = (0.015f + 0.07f * down) * sinf(27 * across + 1.5f * sinf(3 * down + 5 * across + phase));
            vec3 p = v3_step(top, along, width * across * (1 - 0.15f * down));
            p.y -= length * down * (1 - 0.3f * fabsf(across));
            *v++ = v3_step(p, out, fold);
        }
    }
    vec3 rod[2] = {v3_step(top, along, -0.6f * width), v3_step(top, along, 0.6f * width)};
    m->material_index = GOLD;
    add_tube(m, rod, 2, 0.025f, 8);
    for (int i = 0; i < 2; i++) add_sphere(m, rod[i], 0.055f, 10);
}

static void add_ivy(mesh_builder *m, vec3 top, vec3 along, vec3 out) {
    m->material_index = LEAF;
    for (unsigned strand = 0; strand < 13; strand++) {
        vec3 p = v3_step(top, along, random_between(&m->seed, -1, 1));
        for (unsigned leaves = 8 + (unsigned)(random_bits(&m->seed) % 22); leaves > 0; leaves--) {
            p = v3_step(v3(p.x, p.y - 0.07f, p.z), along, random_between(&m->seed, -0.04f, 0.04f));
            add_leaf(m, p, v3_scale(v3_step(random_direction(&m->seed), out, 0.7f), 0.15f), 0.13f, 0.6f, 2);
        }
    }
}

static void add_lantern(mesh_builder *m, vec3 hook) {
    static const float outline[][2] = {{0.2f, 0.08f}, {0.12f, 0.17f}, {0.04f, 0.22f}, {0.015f, 0.32f}};
    const lathe cap = {POINTS(outline), 16, 2, 8, 0.2f, 0};
    vec3 chain[2] = {hook, v3(hook.x, hook.y - 1.1f, hook.z)};
    m->material_index = IRON;
    add_tube(m, chain, 2, 0.012f, 4);
    add_lathe(m, &cap, chain[1], 1);
    m->material_index = LAMP;
    add_sphere(m, chain[1], 0.14f, 12);
}

/* One bay on both storeys, without its columns. `out` points into the court. */
static void add_bay(mesh_builder *m, vec3 center, vec3 along, vec3 out, unsigned number) {
    vec3 rail = v3_step(v3(center.x, storey, center.z), out, 0.47f);
    add_arch(m, v3(center.x, 3.2f, center.z), along, bay, storey - 0.2f);
    add_arch(m, v3(center.x, storey + 2.4f, center.z), along, bay, eaves);
    add_balustrade(m, v3(center.x, storey, center.z), along);
    add_lantern(m, v3(center.x, 4.45f, center.z));
    if (number % 2) {
        m->material_index = number % 4 == 1 ? RED : BLUE;
        add_drape(m, v3_step(v3(rail.x, storey + 0.85f, rail.z), out, 0.06f), along, out, 1.4f, 2.3f);
    } else {
        add_ivy(m, v3(rail.x, storey + 0.1f, rail.z), along, out);
    }
}

static void add_arcade(mesh_builder *m, vec3 start, vec3 along, vec3 out, unsigned bays, bool corners) {
    for (unsigned i = 0; i <= bays; i++) {
        vec3 foot = v3_step(start, along, bay * (float)i);
        if (i < bays) add_bay(m, v3_step(foot, along, bay / 2), along, out, i);
        if (!corners && (i == 0 || i == bays)) continue;
        add_column(m, foot, 3.2f);
        add_column(m, v3(foot.x, storey, foot.z), 2.4f);
    }
    m->material_index = MARBLE;
    for (unsigned i = 0; i < bays * 8; i++) {
        vec3 p = v3_step(v3_step(start, along, bay * ((float)i + 0.5f) / 8), out, 0.34f);
        add_standing_box(m, v3(p.x, eaves - 0.17f, p.z), 0.17f, 0.18f, 0.17f);
    }
}

/* A floor or a roof over the aisles: all but the court. */
static void add_ring(mesh_builder *m, float bottom, float top, float overhang) {
    float inner = arcade_z - overhang, end = half_length + bay;
    add_box(m, v3(-half_length, bottom, inner), v3(end, top, wall_z));
    add_box(m, v3(-half_length, bottom, -wall_z), v3(end, top, -inner));
    add_box(m, v3(half_length - overhang, bottom, -inner), v3(end, top, inner));
}

static void add_building(mesh_builder *m) {
    float end = half_length + bay;
    m->material_index = PLASTER;
    add_box(m, v3(-half_length, 0, wall_z), v3(end, eaves, wall_z + 0.5f));
    add_box(m, v3(-half_length, 0, -wall_z - 0.5f), v3(end, eaves, -wall_z));
    add_box(m, v3(end, 0, -wall_z - 0.5f), v3(end + 0.5f, eaves, wall_z + 0.5f));
    add_box(m, v3(-half_length - 0.5f, 0, -wall_z - 0.5f), v3(-half_length, eaves, wall_z + 0.5f));
    m->material_index = STONE;
    add_ring(m, storey - 0.2f, storey, 0.42f);
    add_ring(m, eaves, eaves + 0.25f, 0.6f);
    m->material_index = SLATE;
    add_box(m, v3(-half_length - 0.5f, -0.3f, -wall_z - 0.5f), v3(end + 0.5f, -0.01f, wall_z + 0.5f));
    for (int x = -12; x < 15; x++) {
        for (int z = -7; z <= 7; z++) {
            m->material_index = (x + z) & 1 ? MARBLE : CLAY;
            add_standing_box(m, v3((float)x + 0.5f, -0.02f, (float)z), 0.98f, 0.02f, 0.98f);
        }
    }
    add_arcade(m, v3(-half_length, 0, arcade_z), v3(1, 0, 0), v3(0, 0, -1), BAYS, true);
    add_arcade(m, v3(-half_length, 0, -arcade_z), v3(1, 0, 0), v3(0, 0, 1), BAYS, true);
    add_arcade(m, v3(half_length, 0, -arcade_z), v3(0, 0, 1), v3(-1, 0, 0), 3, false);
}

static void add_urn(mesh_builder *m, vec3 base, float height, unsigned sides) {
    static const float outline[][2] = {{0.30f, 0},     {0.27f, 0.06f}, {0.14f, 0.16f}, {0.36f, 0.38f},
                                       {0.43f, 0.62f}, {0.33f, 0.84f}, {0.44f, 1},     {0.02f, 0.9f}};
    const lathe urn = {POINTS(outline), sides, sides / 16, sides / 4, 0.06f, 0.15f};
    add_lathe(m, &urn, base, height);
}

static void add_fern(mesh_builder *m, vec3 base) {
    m->material_index = CLAY;
    add_urn(m, base, 0.75f, 32);
    m->material_index = LEAF;
    for (unsigned i = 0; i < 56; i++) {
        vec3 dir = random_around(&m->seed, v3(0, 1, 0), random_between(&m->seed, 0.65f, 0.99f));
        add_leaf(m, v3(base.x, 0.68f, base.z), v3_scale(dir, 1.7f * dir.y), 0.1f, 1.25f - dir.y, 7);
    }
}

static void add_orange_tree(mesh_builder *m, vec3 base) {
    vec3 crown = v3(base.x, 2.3f, base.z), trunk[3] = {base, v3(base.x + 0.05f, 1.2f, base.z), crown};
    m->material_index = BLUE;
    add_urn(m, base, 0.9f, 48);
    m->material_index = WOOD;
    add_tube(m, trunk, 3, 0.05f, 8);
    for (unsigned i = 0; i < 1100; i++) {
        vec3 out = random_direction(&m->seed), p = v3_step(crown, out, random_between(&m->seed, 0.35f, 0.72f));
        m->material_index = LEAF;
        add_leaf(m, p, v3_scale(v3_add(out, random_direction(&m->seed)), 0.14f), 0.1f, 0.3f, 2);
        m->material_index = SAFFRON;
        if (i % 44 == 0) add_sphere(m, v3_step(crown, out, 0.8f), 0.055f, 8);
    }
}

static void add_bench(mesh_builder *m, vec3 base) {
    float back = base.z > 0 ? 0.26f : -0.26f;
    m->material_index = WOOD;
    for (int i = -1; i <= 1; i++) {
        add_standing_box(m, v3(base.x, 0.42f, base.z + 0.16f * (float)i), 1.8f, 0.04f, 0.14f);
        add_standing_box(m, v3(base.x, 0.7f + 0.14f * (float)i, base.z + back), 1.8f, 0.11f, 0.03f);
    }
    m->material_index = IRON;
    for (int i = -1; i <= 1; i += 2) {
        add_standing_box(m, v3(base.x + 0.75f * (float)i, 0, base.z - 0.7f * back), 0.05f, 0.42f, 0.05f);
        add_standing_box(m, v3(base.x + 0.75f * (float)i, 0, base.z + 1.1f * back), 0.05f, 0.9f, 0.05f);
    }
}

/* A pool, and in it a golden knot on a twisted pedestal. */
static void add_fountain(mesh_builder *m, vec3 base) {
    enum { KNOT_POINTS = 400 };
    static const float rim[][2] = {{2.1f, 0}, {2.02f, 0.12f}, {2.12f, 0.34f}, {2, 0.43f}, {1.86f, 0.36f}, {1.85f, 0}};
    static const float surface[][2] = {{1.9f, 0.3f}, {0.01f, 0.3f}};
    const lathe wall = {POINTS(rim), 96, 4, 0, 0, 0}, water = {POINTS(surface), 48, 1, 0, 0, 0};
    m->material_index = MARBLE;
    add_lathe(m, &wall, base, 1);
    add_urn(m, base, 1.35f, 96);
    m->material_index = WATER;
    add_lathe(m, &water, base, 1);
    vec3 knot[KNOT_POINTS + 2], center = v3(base.x, 2.25f, base.z);
    for (unsigned i = 0; i < KNOT_POINTS + 2; i++) {
        float angle = 2 * PI * (float)i / (float)KNOT_POINTS, radius = 0.72f + 0.22f * cosf(5 * angle);
        knot[i] = v3_add(center, v3(0.28f * sinf(5 * angle), radius * cosf(2 * angle), radius * sinf(2 * angle)));
    }
    m->material_index = GOLD;
    add_tube(m, knot, KNOT_POINTS + 2, 0.09f, 20);
    m->material_index = SILVER;
    add_sphere(m, center, 0.36f, 96);
}

bool scene_make_hall(scene *s) {
    mesh_builder m = {s, 0, STONE, false, 1};
    add_building(&m);
    add_fountain(&m, v3(1.5f, 0, 0));
    for (int side = -1; side <= 1; side += 2) {
        float z = 3.4f * (float)side;
        for (int i = 0; i < 2; i++) {
            add_fern(&m, v3(-3 + 12 * (float)i, 0, z));
            add_orange_tree(&m, v3(6 * (float)i, 0, z));
            add_bench(&m, v3(-1.5f + 6 * (float)i, 0, 1.2f * z));
        }
    }
    camera view = {{-8.5f, 1.9f, 1.6f}, {2, 3.2f, -0.5f}, {0, 1, 0}, 58};
    s->view = view;
    s->materials = materials;
    s->material_count = MATERIALS;
    return !m.failed;
}
