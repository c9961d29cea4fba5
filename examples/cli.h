/* What the examples share as command-line programs: flags, progress, and stopping at the first error. */
#ifndef EXAMPLES_CLI_H
#define EXAMPLES_CLI_H

#include "support/scene.h"

#ifdef __GNUC__
#define NORETURN __attribute__((noreturn))
#else
#define NORETURN
#endif

/* Initialises a descriptor to its defaults, in either language. */
#ifdef __cplusplus
#define ZERO                                                                                                           \
    {}
#else
#define ZERO                                                                                                           \
    { 0 }
#endif

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define NEW(type, count) ((type *)allocate(count, sizeof(type)))

enum { MAX_SIDE = 8192 }; /* of a picture */

/* A flag sets either a number from `least` to `most`, or a text. What they hold beforehand is the default. If
 * `least` and `most` are equal, it is a switch and takes no value. */
typedef struct flag {
    const char *name, *help;
    unsigned *number;
    unsigned least, most;
    const char **text;
} flag;

/* Exits after --help or a mistake. `file` receives the argument that is no flag; if it is NULL, none is allowed. */
void parse_flags(int argc, char **argv, const char *about, const flag *flags, size_t count, const char **file);

/* Prints an error as printf would, and exits with status 1. */
NORETURN void die(const char *format, ...);

/* These exit on failure. */
void check_bvh(tbvh_status status);
void *allocate(size_t count, size_t size); /* zeroed */
void load_scene(const char *path, scene *out);
void save_png(const char *path, const vec3 *pixels, unsigned width, unsigned height);

/* Only on a terminal. The line is cleared once all is done. */
void show_progress(size_t done, size_t total);

#endif
