/* What the examples share as command-line programs: flags, progress, and stopping at the first error. */
#ifndef EXAMPLES_CLI_H
#define EXAMPLES_CLI_H

#include "support/flags.h"
#include "support/macros.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <stddef.h>

#define NEW(type, count) ((type *)allocate(count, sizeof(type)))

enum { MAX_SIDE = 8192, MAX_SAMPLES = 1 << 16 }; /* the pixels on a side of a picture, and the samples in each */
enum { PATH_SIZE = 4096 };

/* Exits after --help or a mistake. `file` receives the argument that is no flag; if it is NULL, none is allowed. */
void parse_flags(int argc, char **argv, const char *about, const flag *flags, size_t count, const char **file);

/* Prints an error as printf would, and exits with status 1. */
NORETURN void die(const char *format, ...) PRINTF_LIKE(1);

/* These exit on failure. */
void check_bvh(tbvh_status status);
void *allocate(size_t count, size_t size); /* zeroed */
void load_scene(const char *path, scene *out);
void save_png(const char *path, const vec3 *pixels, unsigned width, unsigned height);

/* Only on a terminal. The line is cleared once all is done. */
void show_progress(size_t done, size_t total);

#endif
