/* Assimp hangs on some PLY files that end early, and reads others, and text STL, as if they were whole. These checks
 * only count the bytes: the reading stays with Assimp. */
#ifndef SUPPORT_LOAD_TRUNCATION_H
#define SUPPORT_LOAD_TRUNCATION_H

#include "support/scene.h"
#include <stdbool.h>
#include <stddef.h>

/* Each sets the scene's error and returns false if the file is truncated. A zero must follow the bytes. */
bool scene_check_ply(const char *bytes, size_t size, scene *s);
bool scene_check_stl(const char *bytes, size_t size, scene *s);

#endif
