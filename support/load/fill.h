/* What every loader needs to fill a scene. A loader starts from a zeroed scene, and after a failure it sets the
 * scene's error and returns false. */
#ifndef SUPPORT_LOAD_FILL_H
#define SUPPORT_LOAD_FILL_H

#include "support/macros.h"
#include "support/scene.h"
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Sets the error as printf would, and returns false. */
bool scene_fail(scene *s, const char *format, ...) PRINTF_LIKE(2);

/* Makes room for this many in all, keeping the contents and the counts. */
bool scene_reserve(scene *s, size_t vertices, size_t triangles);

/* Needs the room to have been reserved. */
void scene_add_triangle(scene *s, size_t a, size_t b, size_t c, uint8_t material_index);

/* Takes a loader's result. It gives a filled scene its bounds and a default material, and frees one that failed. */
bool scene_finish(scene *s, bool filled);

static inline uint32_t little_endian_word(const uint8_t *bytes) {
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

#endif
