#include "meshes.h"

#include "check.h"
#include "vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

mesh mesh_empty(void) {
    mesh m = {NULL, 0, 0};
    return m;
}

void mesh_free(mesh *m) {
    free(m->floats);
    *m = mesh_empty();
}

static float *append(mesh *m) {
    if (m->count == m->capacity) {
        m->capacity = m->capacity * 2 + 1;
        float *grown = (float *)realloc(m->floats, m->capacity * 9 * sizeof(float));
        REQUIRE(grown);
        m->floats = grown;
    }
    return m->floats + 9 * m->count++;
}

void mesh_add(mesh *m, vec a, vec b, vec c) {
    float *floats = append(m);
    store(floats, a);
    store(floats + 3, b);
    store(floats + 6, c);
}

void mesh_absorb(mesh *m, mesh other) {
    for (size_t i = 0; i < other.count; i++) memcpy(append(m), other.floats + 9 * i, 9 * sizeof(float));
    mesh_free(&other);
}

void mesh_corners(const mesh *m, size_t triangle, vec corners[3]) {
    for (size_t i = 0; i < 3; i++) corners[i] = load(m->floats + 9 * triangle + 3 * i);
}

tbvh_mesh mesh_view(const mesh *m) {
    tbvh_mesh view = {m->floats, 3 * m->count, 0, NULL, 0, m->count, 0, NULL, 0};
    return view;
}

mesh mesh_under(mesh m, affine transform) {
    for (size_t i = 0; i < 3 * m.count; i++) store(m.floats + 3 * i, apply(&transform, load(m.floats + 3 * i)));
    return m;
}

mesh mesh_reversed(mesh m) {
    for (size_t i = 0; i < m.count / 2; i++) {
        float kept[9], *first = m.floats + 9 * i, *last = m.floats + 9 * (m.count - 1 - i);
        memcpy(kept, first, sizeof kept);
        memcpy(first, last, sizeof kept);
        memcpy(last, kept, sizeof kept);
    }
    return m;
}

mesh mesh_layers(size_t count, double spacing) {
    mesh m = mesh_empty();
    for (size_t i = 0; i < count; i++) {
        const double z = 1 + spacing * (double)i;
        mesh_add(&m, xyz(0, 0, z), xyz(1, 0, z), xyz(0, 1, z));
    }
    return m;
}

/* Whole-number corners, so that sheets that meet agree exactly on their seam. */
static void add_sheet(mesh *m, vec corner, vec across, vec up, unsigned side) {
    for (unsigned y = 0; y < side; y++) {
        for (unsigned x = 0; x < side; x++) {
            const vec p = along(along(corner, across, x), up, y), opposite = add(add(p, across), up);
            mesh_add(m, p, add(p, across), opposite);
            mesh_add(m, p, opposite, add(p, up));
        }
    }
}

mesh mesh_grid(unsigned side) {
    mesh m = mesh_empty();
    add_sheet(&m, xyz(0, 0, 1), xyz(1, 0, 0), xyz(0, 1, 0), side);
    return m;
}

mesh mesh_hills(unsigned side) {
    mesh m = mesh_grid(side);
    for (float *p = m.floats; p < m.floats + 9 * m.count; p += 3)
        p[2] = 5 + 4 * sinf(p[0] * 0.11f) * cosf(p[1] * 0.07f);
    return m;
}

mesh mesh_cube(unsigned side) {
    const vec axes[3] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}};
    mesh m = mesh_empty();
    for (int i = 0; i < 3; i++) {
        add_sheet(&m, mul(axes[i], side), axes[(i + 1) % 3], axes[(i + 2) % 3], side);
        add_sheet(&m, xyz(0, 0, 0), axes[(i + 2) % 3], axes[(i + 1) % 3], side);
    }
    return mesh_under(m, stretched(mul(xyz(8, 8, 8), 1.0 / side), xyz(-4, -4, -4)));
}

mesh mesh_ball(unsigned side, double bumps) {
    mesh m = mesh_cube(side);
    for (float *p = m.floats; p < m.floats + 9 * m.count; p += 3) {
        const vec d = unit(load(p));
        store(p, mul(d, 4 + 4 * bumps * sin(7 * d.x + 1) * sin(9 * d.y + 2) * cos(5 * d.z)));
    }
    return m;
}

mesh mesh_drawn_ball(unsigned side) {
    mesh m = mesh_ball(side, 0);
    for (float *p = m.floats; p < m.floats + 9 * m.count; p += 3)
        if (p[0] > 2) store(p, add(load(p), xyz(30, 20, 10)));
    return m;
}

mesh mesh_sealed_ball(unsigned side) {
    mesh ball = mesh_ball(side, 0.15), m = mesh_empty();
    for (size_t i = 0; i < 9 * ball.count; i++) ball.floats[i] = roundf(ball.floats[i] * 64) / 64;
    for (size_t i = 0; i < ball.count; i++) {
        vec p[3];
        mesh_corners(&ball, i, p);
        const vec middle = i % 2 ? mix(p[0], p[1], 0.5) : p[0];
        mesh_add(&m, middle, p[1], p[2]);
        if (i % 2) mesh_add(&m, p[0], middle, p[2]);
        if (i % 2) mesh_add(&m, p[0], p[1], middle);
    }
    mesh_free(&ball);
    return m;
}

mesh mesh_square(double half, double height) {
    mesh m = mesh_empty();
    mesh_add(&m, xyz(-half, -half, height), xyz(half, -half, height), xyz(half, half, height));
    mesh_add(&m, xyz(-half, -half, height), xyz(half, half, height), xyz(-half, half, height));
    return m;
}

static vec posed(pose p, size_t triangle, vec corner, vec random) {
    if (p == JITTERED) return along(corner, random, 1);
    if (p == SCATTERED || (p == PARTLY_SCATTERED && triangle < HILL_TRIANGLES / 8)) return along(corner, random, 8);
    return p == RIPPLED ? add(corner, xyz(0, 0, 2 * sin(corner.x + corner.y))) : corner;
}

mesh mesh_hills_on_a_floor(pose p) {
    mesh m = mesh_hills(HILL_SIDE);
    rng r = 1;
    for (size_t i = 0; i < m.count; i++) {
        const vec random = random_point(&r, 1);
        for (float *at = m.floats + 9 * i; at < m.floats + 9 * (i + 1); at += 3)
            store(at, posed(p, i, load(at), random));
    }
    mesh_absorb(&m,
                mesh_under(mesh_grid(1), stretched(xyz(100 * HILL_SIDE, 100 * HILL_SIDE, 1), xyz(-2000, -2000, -20))));
    return m;
}

mesh mesh_soup(size_t count, rng seed) {
    mesh m = mesh_empty();
    for (size_t i = 0; i < count; i++) {
        const vec center = random_point(&seed, 4);
        const double size = log_uniform(&seed, 0.05, i % 16 ? 4 : 16) / cbrt((double)count);
        float *floats = append(&m);
        for (size_t k = 0; k < 3; k++) store(floats + 3 * k, add(center, random_point(&seed, size)));
        if (i % 4 == 3) floats[i % 3] = floats[3 + i % 3] = floats[6 + i % 3] = roundf(floats[i % 3]);
    }
    return m;
}

mesh mesh_spiral(size_t count, double first_size, double growth) {
    mesh m = mesh_empty();
    for (size_t i = 0; i < count; i++) {
        const double s = first_size * pow(growth, (double)i);
        mesh_add(&m, xyz(6 * s, 0, s), xyz(7 * s, 0, s), xyz(6 * s, s, s));
    }
    return m;
}

mesh mesh_nested(size_t count) {
    mesh m = mesh_empty();
    for (size_t i = 0; i < count; i++) {
        const double s = 4 * (double)(i + 1) / (double)count;
        mesh_add(&m, xyz(-s, -s, -s), xyz(s, -s, s), xyz(0, s, 0));
    }
    return m;
}

mesh mesh_slivers(size_t count, rng seed) {
    mesh m = mesh_empty();
    for (size_t i = 0; i < count; i++) {
        const vec middle = random_point(&seed, 1), half = mul(random_direction(&seed), 4), tip = add(middle, half);
        mesh_add(&m, sub(middle, half), tip, along(tip, random_direction(&seed), 0.02));
    }
    return m;
}

mesh mesh_to_split(void) {
    mesh m = mesh_slivers(60, 1);
    mesh_absorb(&m, mesh_soup(1200, 1));
    return m;
}

vec mesh_seam_point(const mesh *m, size_t triangle, rng *r) {
    vec corners[3];
    mesh_corners(m, triangle, corners);
    const size_t edge = random_below(r, 3), kind = random_below(r, 4);
    return mix(corners[edge], corners[(edge + 1) % 3], kind < 2 ? 0 : kind == 2 ? 0.5 : uniform(r, 0, 1));
}
