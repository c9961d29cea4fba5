/* What the sources of scenes share. Each fills a zeroed scene, and returns false once it has set the error. */
#ifndef SUPPORT_LOADER_H
#define SUPPORT_LOADER_H

#include "scene.h"

/* Sets the error as printf would, and returns false. */
bool scene_fail(scene *s, const char *format, ...);

/* Makes room for this many in all, keeping the contents and the counts. */
bool scene_reserve(scene *s, size_t vertices, size_t triangles);

/* Needs the room to have been reserved. */
void scene_add_triangle(scene *s, size_t a, size_t b, size_t c, uint8_t material_index);

static inline uint32_t little_endian_word(const uint8_t *bytes) {
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

/* Whether a file's bytes are all there. */
bool scene_check_ply(const char *bytes, size_t size, scene *s);
bool scene_check_stl(const char *bytes, size_t size, scene *s);

/* `bytes` stands in for the file, or is NULL for a format that may need the files beside it. */
bool scene_import(const char *path, const char *bytes, size_t size, scene *s);

bool scene_make_hall(scene *s);

#endif
