/* A triangle mesh with materials and a camera. load/load.h makes one from a file, or makes the built-in hall. */
#ifndef SUPPORT_SCENE_H
#define SUPPORT_SCENE_H

#include "camera.h"
#include "tiny_bvh.h"
#include "vec3.h"
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MATERIAL_DIFFUSE, MATERIAL_MIRROR, MATERIAL_EMISSIVE };

/* 16 bytes with no padding, so that a table can go to a device as it is. */
typedef struct material {
    float color[3]; /* linear reflectance, or radiance if emissive */
    uint32_t kind;
} material;

/* +Y is up. Surfaces are meant to be shaded from both sides. */
typedef struct scene {
    vec3 *vertices;
    uint32_t *indices;           /* three for each triangle */
    uint8_t *triangle_materials; /* one for each triangle: an index into `materials` */
    const material *materials;   /* a scene from a file has only one, which is grey */
    size_t vertex_count, triangle_count, material_count;
    vec3 lo, hi;     /* the bounds of the finite triangles */
    camera view;     /* the scene's own camera; fov is 0 if it has none */
    char error[512]; /* after a failed load: the cause, without the file's name */
} scene;

void scene_free(scene *s);

/* Sets `lo` and `hi`. False if no triangle is finite. */
bool scene_measure(scene *s);

/* The result points into the scene's arrays. */
tbvh_mesh scene_mesh(const scene *s);

static inline vec3 scene_vertex(const scene *s, size_t triangle, size_t corner) {
    return s->vertices[s->indices[3 * triangle + corner]];
}

/* The unit geometric normal, on the triangle's front. */
vec3 scene_normal(const scene *s, size_t triangle);

#endif
