#include "fill.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

bool scene_fail(scene *s, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(s->error, sizeof s->error, format, arguments);
    va_end(arguments);
    return false;
}

bool scene_reserve(scene *s, size_t vertices, size_t triangles) {
    if (vertices == 0 || triangles == 0) return scene_fail(s, "it holds no triangles");
    if (triangles > TBVH_MAX_PRIMS || vertices > UINT32_MAX || vertices > SIZE_MAX / sizeof(vec3))
        return scene_fail(s, "it is too large: the limit is %u triangles", TBVH_MAX_PRIMS);
    vec3 *positions = (vec3 *)realloc(s->vertices, vertices * sizeof(vec3));
    if (positions) s->vertices = positions;
    uint32_t *indices = (uint32_t *)realloc(s->indices, triangles * 3 * sizeof(uint32_t));
    if (indices) s->indices = indices;
    uint8_t *materials = (uint8_t *)realloc(s->triangle_materials, triangles);
    if (materials) s->triangle_materials = materials;
    return (positions && indices && materials) || scene_fail(s, "out of memory");
}

void scene_add_triangle(scene *s, size_t a, size_t b, size_t c, uint8_t material_index) {
    uint32_t *corners = s->indices + 3 * s->triangle_count;
    corners[0] = (uint32_t)a;
    corners[1] = (uint32_t)b;
    corners[2] = (uint32_t)c;
    s->triangle_materials[s->triangle_count++] = material_index;
}

static bool measure_bounds(scene *s) {
    s->lo = v3(INFINITY, INFINITY, INFINITY);
    s->hi = v3_scale(s->lo, -1);
    for (size_t i = 0; i < s->triangle_count; i++) {
        vec3 a = scene_vertex(s, i, 0), b = scene_vertex(s, i, 1), c = scene_vertex(s, i, 2);
        if (!v3_finite(a) || !v3_finite(b) || !v3_finite(c)) continue;
        s->lo = v3_min(v3_min(s->lo, a), v3_min(b, c));
        s->hi = v3_max(v3_max(s->hi, a), v3_max(b, c));
    }
    return s->lo.x <= s->hi.x || scene_fail(s, "none of its triangles has finite coordinates");
}

bool scene_finish(scene *s, bool filled) {
    static const material grey = {{0.7f, 0.7f, 0.7f}, MATERIAL_DIFFUSE};
    if (!filled || !measure_bounds(s)) {
        scene_free(s);
        return false;
    }
    if (!s->materials) {
        s->materials = &grey;
        s->material_count = 1;
    }
    return true;
}
