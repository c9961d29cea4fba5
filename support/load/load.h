/* Makes a scene from a file, or makes the built-in hall. */
#ifndef SUPPORT_LOAD_LOAD_H
#define SUPPORT_LOAD_LOAD_H

#include "support/scene.h"
#include <stdbool.h>

/* Reads a .bin file itself and any other through a library; a NULL path makes the built-in hall. A scene that loads has
 * a finite triangle and no index out of range. One that does not needs no scene_free. */
bool scene_load(const char *path, scene *out);

#endif
