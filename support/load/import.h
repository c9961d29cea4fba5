/* Mesh files, through Assimp and tinyobjloader. To build without them, define SUPPORT_NO_ASSIMP and leave out
 * import_obj.cpp. */
#ifndef SUPPORT_LOAD_IMPORT_H
#define SUPPORT_LOAD_IMPORT_H

#include "support/scene.h"
#include <stdbool.h>
#include <stddef.h>

/* A loader, as fill.h describes them. It reads `bytes` as the file's contents. If that is NULL it opens the file, which
 * suits formats that refer to other files. */
bool scene_import(const char *path, const char *bytes, size_t size, scene *s);

/* A loader for the text of an OBJ file, which ends at a zero. */
bool scene_import_obj(const char *bytes, scene *s);

#endif
