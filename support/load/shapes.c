#include "shapes.h"
#include "fill.h"
#include "support/vec3.h"
#include <math.h>
#include <stdbool.h>
#include <stddef.h>

static bool make_room(mesh_builder *m, size_t vertices, size_t triangles) {
    vertices += m->out->vertex_count;
    triangles += m->out->triangle_count;
    if (!m->failed && (vertices > m->capacity || triangles > m->capacity)) {
        m->capacity = 2 * (vertices > triangles ? vertices : triangles);
        m->failed = !scene_reserve(m->out, m->capacity, m->capacity);
    }
    return !m->failed;
}

vec3 *add_grid(mesh_builder *m, unsigned columns, unsigned rows) {
    size_t across = (size_t)columns + 1, first = m->out->vertex_count;
    if (!make_room(m, across * (rows + 1), (size_t)2 * columns * rows)) return NULL;
    m->out->vertex_count += across * (rows + 1);
    for (size_t row = 0; row < rows; row++) {
        for (size_t at = first + row * across, end = at + columns; at < end; at++) {
            scene_add_triangle(m->out, at, at + across, at + across + 1, m->material_index);
            scene_add_triangle(m->out, at, at + across + 1, at + 1, m->material_index);
        }
    }
    return m->out->vertices + first;
}

void add_quad(mesh_builder *m, vec3 a, vec3 b, vec3 c, vec3 d) {
    vec3 *v = add_grid(m, 1, 1);
    if (!v) return;
    v[0] = a;
    v[1] = d;
    v[2] = b;
    v[3] = c;
}

void add_box(mesh_builder *m, vec3 lo, vec3 hi) {
    static const int faces[6][4] = {{0, 4, 6, 2}, {1, 3, 7, 5}, {0, 1, 5, 4}, {2, 6, 7, 3}, {0, 2, 3, 1}, {4, 5, 7, 6}};
    vec3 c[8];
    for (int i = 0; i < 8; i++) c[i] = v3(i & 1 ? hi.x : lo.x, i & 2 ? hi.y : lo.y, i & 4 ? hi.z : lo.z);
    for (int f = 0; f < 6; f++) add_quad(m, c[faces[f][0]], c[faces[f][1]], c[faces[f][2]], c[faces[f][3]]);
}

void add_standing_box(mesh_builder *m, vec3 base, float width, float height, float depth) {
    add_box(m, v3_sub(base, v3(width / 2, 0, depth / 2)), v3_add(base, v3(width / 2, height, depth / 2)));
}

/* The last of a ring's vertices gets exactly the angle of the first, so that the seam is closed. */
static float ring_angle(unsigned side, unsigned sides) {
    return 2 * PI * (side < sides ? (float)side / (float)sides : 0);
}

/* The radius (0) or the height (1) at a row, on a Catmull-Rom spline. */
static float outline_at(const lathe *shape, unsigned row, int which) {
    unsigned span = row / shape->smoothing, last = shape->points - 1;
    float t = (float)(row % shape->smoothing) / (float)shape->smoothing, p[4];
    for (unsigned i = 0; i < 4; i++) {
        unsigned point = span + i == 0 ? 0 : span + i - 1;
        p[i] = shape->outline[point < last ? point : last][which];
    }
    float cubic = 3 * (p[1] - p[2]) + p[3] - p[0], square = 2 * p[0] - 5 * p[1] + 4 * p[2] - p[3];
    return p[1] + 0.5f * t * (p[2] - p[0] + t * (square + t * cubic));
}

void add_lathe(mesh_builder *m, const lathe *shape, vec3 base, float scale) {
    unsigned rows = (shape->points - 1) * shape->smoothing;
    vec3 *v = add_grid(m, shape->sides, rows);
    for (unsigned row = 0; v && row <= rows; row++) {
        float radius = outline_at(shape, row, 0), height = outline_at(shape, row, 1);
        for (unsigned side = 0; side <= shape->sides; side++) {
            float angle = ring_angle(side, shape->sides);
            float r = radius * (1 - shape->flute_depth * fabsf(sinf(0.5f * angle * (float)shape->flutes)));
            angle += 2 * PI * shape->twist * (float)row / (float)rows;
            *v++ = v3_step(base, v3(r * cosf(angle), height, r * sinf(angle)), scale);
        }
    }
}

void add_sphere(mesh_builder *m, vec3 center, float radius, unsigned sides) {
    unsigned rows = sides / 2;
    vec3 *v = add_grid(m, sides, rows);
    for (unsigned row = 0; v && row <= rows; row++) {
        float latitude = PI * (float)row / (float)rows, r = row == rows ? 0 : sinf(latitude);
        for (unsigned side = 0; side <= sides; side++) {
            float angle = ring_angle(side, sides);
            *v++ = v3_step(center, v3(r * cosf(angle), -cosf(latitude), r * sinf(angle)), radius);
        }
    }
}

void add_tube(mesh_builder *m, const vec3 *path, unsigned points, float radius, unsigned sides) {
    vec3 *v = add_grid(m, sides, points - 1);
    vec3 normal = v3_perpendicular(v3_unit(v3_sub(path[1], path[0])));
    for (unsigned i = 0; v && i < points; i++) {
        vec3 along = v3_unit(v3_sub(path[i + 1 < points ? i + 1 : i], path[i ? i - 1 : 0]));
        /* Projecting the previous ring's normal keeps the tube from twisting. */
        normal = v3_unit(v3_step(normal, along, -v3_dot(normal, along)));
        for (unsigned side = 0; side <= sides; side++) {
            float angle = ring_angle(side, sides);
            vec3 out = v3_step(v3_scale(normal, cosf(angle)), v3_cross(normal, along), sinf(angle));
            *v++ = v3_step(path[i], out, radius);
        }
    }
}

void add_leaf(mesh_builder *m, vec3 root, vec3 dir, float width, float droop, unsigned segments) {
    vec3 *v = add_grid(m, 2, segments), sideways = v3_unit(v3_cross(dir, v3(0.01f, 1, 0)));
    for (unsigned i = 0; v && i <= segments; i++) {
        float t = (float)i / (float)segments, half = 0.5f * width * (0.05f + sinf(PI * t));
        vec3 rib = v3_step(v3_step(root, dir, t), v3(0, -1, 0), droop * v3_length(dir) * t * t);
        vec3 raised = v3_add(rib, v3(0, 0.4f * half, 0));
        *v++ = v3_step(raised, sideways, -half);
        *v++ = rib;
        *v++ = v3_step(raised, sideways, half);
    }
}
