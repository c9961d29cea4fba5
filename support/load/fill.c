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

bool scene_finish(scene *s, bool filled) {
    static const material grey = {{0.7f, 0.7f, 0.7f}, MATERIAL_DIFFUSE};
    if (filled && !scene_measure(s)) filled = scene_fail(s, "none of its triangles has finite coordinates");
    if (!filled) {
        scene_free(s);
        return false;
    }
    if (!s->materials) {
        s->materials = &grey;
        s->material_count = 1;
    }
    return true;
}
