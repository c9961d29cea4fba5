#include "scene.h"
#include "tiny_bvh.h"
#include "vec3.h"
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

tbvh_mesh scene_mesh(const scene *s) {
    tbvh_mesh mesh = {s->vertices, s->vertex_count, sizeof(vec3), s->indices, sizeof(uint32_t), s->triangle_count};
    return mesh;
}

vec3 scene_normal(const scene *s, size_t triangle) {
    vec3 a = scene_vertex(s, triangle, 0), b = scene_vertex(s, triangle, 1), c = scene_vertex(s, triangle, 2);
    return v3_unit(v3_cross(v3_unit(v3_sub(b, a)), v3_unit(v3_sub(c, a))));
}
