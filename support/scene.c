#include "scene.h"
#include "macros.h"
#include "tiny_bvh.h"
#include "vec3.h"
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

void scene_free(scene *s) {
    free(s->vertices);
    free(s->indices);
    free(s->triangle_materials);
    s->vertices = NULL;
    s->indices = NULL;
    s->triangle_materials = NULL;
    s->vertex_count = s->triangle_count = 0;
}

bool scene_measure(scene *s) {
    s->lo = v3(INFINITY, INFINITY, INFINITY);
    s->hi = v3_scale(s->lo, -1);
    for (size_t i = 0; i < s->triangle_count; i++) {
        vec3 a = scene_vertex(s, i, 0), b = scene_vertex(s, i, 1), c = scene_vertex(s, i, 2);
        if (!v3_finite(a) || !v3_finite(b) || !v3_finite(c)) continue;
        s->lo = v3_min(v3_min(s->lo, a), v3_min(b, c));
        s->hi = v3_max(v3_max(s->hi, a), v3_max(b, c));
    }
    return s->lo.x <= s->hi.x;
}

tbvh_mesh scene_mesh(const scene *s) {
    tbvh_mesh mesh = ZERO;
    mesh.vertices = s->vertices;
    mesh.vertex_count = s->vertex_count;
    mesh.vertex_stride = sizeof(vec3);
    mesh.indices = s->indices;
    mesh.index_size = sizeof(uint32_t);
    mesh.triangle_count = s->triangle_count;
    return mesh;
}

vec3 scene_normal(const scene *s, size_t triangle) {
    vec3 a = scene_vertex(s, triangle, 0), b = scene_vertex(s, triangle, 1), c = scene_vertex(s, triangle, 2);
    return v3_unit(v3_cross(v3_unit(v3_sub(b, a)), v3_unit(v3_sub(c, a))));
}
