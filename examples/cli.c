#include "cli.h"
#include "support/flags.h"
#include "support/image.h"
#include "support/load/load.h"
#include "support/scene.h"
#include "support/system.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void die(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("error: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(1);
}

void parse_flags(int argc, char **argv, const char *about, const flag *flags, size_t count, const char **file) {
    const flag_set set = {flags, count, file, false};
    const flags_result result = flags_parse(&set, argc, argv);
    const flag *f = result.failed;
    switch (result.status) {
    case FLAGS_OK: return;
    case FLAGS_HELP:
        printf("Usage: %s%s [FLAGS]\n%s\n\n", argv[0], file ? " [SCENE]" : "", about);
        flags_print_help(&set);
        exit(0);
    case FLAGS_UNKNOWN:
    case FLAGS_EXTRA_FILE: die("unexpected argument '%s': see --help", result.argument);
    case FLAGS_NO_VALUE: die("%s needs a value", f->name);
    case FLAGS_BAD_NUMBER:
        die("%s takes a whole number from %u to %u, not '%s'", f->name, f->least, f->most, result.argument);
    }
}

void check_bvh(tbvh_status status) {
    if (status != TBVH_OK) die("%s", tbvh_status_text(status));
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory) die("out of memory");
    return memory;
}

void load_scene(const char *path, scene *out) {
    if (!scene_load(path, out)) die("cannot load %s: %s", path ? path : "the built-in scene", out->error);
}

void save_png(const char *path, const vec3 *pixels, unsigned width, unsigned height) {
    if (!image_write_png(path, pixels, width, height)) die("cannot write %s: %s", path, strerror(errno));
}

void show_progress(size_t done, size_t total) {
    if (!stderr_is_terminal()) return;
    if (done < total)
        fprintf(stderr, "\r%3.0f%%", floor(100.0 * (double)done / (double)total));
    else
        fputs("\r    \r", stderr);
}
