/* The scenes of the speedtest and the examples: a mesh file, or a built-in hall. */
#ifndef SUPPORT_SCENE_H
#define SUPPORT_SCENE_H

#include "camera.h"

enum { MATERIAL_DIFFUSE, MATERIAL_MIRROR, MATERIAL_EMISSIVE };

/* 16 bytes with no padding, so that a table can go to a device as it is. */
typedef struct material {
    float color[3]; /* linear reflectance, or radiance if emissive */
    uint32_t kind;
} material;

/* +Y is up. Surfaces are meant to be shaded from both sides. */
typedef struct scene {
    vec3 *vertices;
    uint32_t *indices;           /* three a triangle */
    uint8_t *triangle_materials; /* one a triangle: a place in `materials` */
    const material *materials;   /* a file has one, which is grey */
    size_t vertex_count, triangle_count, material_count;
    vec3 lo, hi;     /* the bounds of the finite triangles */
    camera view;     /* the scene's own camera; fov is 0 if it has none */
    char error[512]; /* after a failed load: the cause, without the file's name */
} scene;

/* Reads a .bin file itself and any other through Assimp; a NULL path makes the built-in hall. A scene that loads has a
 * finite triangle and no index out of range. One that does not needs no scene_free. */
bool scene_load(const char *path, scene *out);

/* The same for the bytes of a .bin file: a 32-bit count N, then 3N vertices of 16 bytes, xyz first, little-endian. */
bool scene_parse_bin(const uint8_t *bytes, size_t size, scene *out);

void scene_free(scene *s);

/* Points into the scene. */
tbvh_mesh scene_mesh(const scene *s);

static inline vec3 scene_vertex(const scene *s, size_t triangle, size_t corner) {
    return s->vertices[s->indices[3 * triangle + corner]];
}

/* The unit geometric normal, on the triangle's front. */
vec3 scene_normal(const scene *s, size_t triangle);

/* The scene's own camera, or else a view from inside if it is a room and from outside if not. `bvh` is its tree. */
camera scene_camera(const scene *s, const tbvh_bvh *bvh);

#endif
