/* Prepares an STL file for Assimp, which recognises text only in lower case and from the first byte, and reads text
 * that ends early as if it were whole. */
#ifndef SUPPORT_LOAD_STL_H
#define SUPPORT_LOAD_STL_H

#include "support/scene.h"
#include <stdbool.h>
#include <stddef.h>

/* Rewrites text in place, and updates the size. It sets the scene's error and returns false if the file is truncated. A
 * zero must follow the bytes. */
bool scene_prepare_stl(char *bytes, size_t *size, scene *s);

#endif
