/* Mesh files other than OBJ and PLY, through Assimp. Define SUPPORT_NO_ASSIMP to build without it. */
#ifndef SUPPORT_LOAD_IMPORT_H
#define SUPPORT_LOAD_IMPORT_H

#include "support/scene.h"
#include <stdbool.h>
#include <stddef.h>

/* A loader, as fill.h describes them. It reads `bytes` as the file's contents. If that is NULL it opens the file, which
 * suits formats that refer to other files. */
bool scene_import(const char *path, const char *bytes, size_t size, scene *s);

#endif
