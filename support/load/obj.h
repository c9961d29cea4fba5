/* Wavefront OBJ: the positions of its `v` lines and the faces of its `f` lines. Assimp drops a vertex whose numbers it
 * does not expect, and tinyobjloader reads such numbers as 0, both without an error. */
#ifndef SUPPORT_LOAD_OBJ_H
#define SUPPORT_LOAD_OBJ_H

#include "support/scene.h"
#include <stdbool.h>
#include <stddef.h>

/* A loader, as fill.h describes them. A zero must follow the bytes. */
bool scene_decode_obj(const char *bytes, size_t size, scene *s);

#endif
