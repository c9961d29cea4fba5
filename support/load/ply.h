/* PLY, as text or binary: its vertices, faces and triangle strips. Assimp misreads whatever follows an element that it
 * does not know. */
#ifndef SUPPORT_LOAD_PLY_H
#define SUPPORT_LOAD_PLY_H

#include "support/scene.h"
#include <stdbool.h>
#include <stddef.h>

/* A loader, as fill.h describes them. A zero must follow the bytes. */
bool scene_decode_ply(const char *bytes, size_t size, scene *s);

#endif
