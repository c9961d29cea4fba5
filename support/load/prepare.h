/* Assimp hangs on some PLY files that end early, and reads others, and text STL, as if they were whole. It misreads
 * what follows a PLY element that it does not know. These steps only count and copy: the reading stays with Assimp. */
#ifndef SUPPORT_LOAD_PREPARE_H
#define SUPPORT_LOAD_PREPARE_H

#include "support/scene.h"
#include <stdbool.h>
#include <stddef.h>

/* After a lone line feed Assimp would drop the first byte of binary data, if that is a line feed too. */
#define PLY_HEADER_END "end_header\r\n"

/* Each takes a file's bytes, which a zero must follow, and changes `size` to that of what Assimp should read. After a
 * failure it sets the scene's error and returns false. The copy of a PLY file holds only the vertices and then the
 * faces, and the caller frees it. STL is changed in place. */
bool scene_prepare_ply(const char *bytes, size_t *size, char **copy, scene *s);
bool scene_prepare_stl(char *bytes, size_t *size, scene *s);

#endif
