#include "cli.h"
#include "support/image.h"
#include "support/system.h"
#include <errno.h>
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

static bool is_switch(const flag *f) { return f->number && f->least == f->most; }

static void print_help(const char *program, const char *about, const flag *flags, size_t count, bool takes_file) {
    printf("Usage: %s%s [FLAGS]\n%s\n\n", program, takes_file ? " [SCENE]" : "", about);
    for (const flag *f = flags; f < flags + count; f++) {
        printf("  %-9s %-4s  %s", f->name, f->text ? "TEXT" : is_switch(f) ? "" : "N", f->help);
        if (f->number && !is_switch(f)) printf(" (default %u)", *f->number);
        if (f->text && *f->text) printf(" (default %s)", *f->text);
        putchar('\n');
    }
}

static unsigned parse_number(const flag *f, const char *text) {
    char *end = NULL;
    const long long number = strtoll(text, &end, 10);
    if (end == text || *end || number < f->least || number > f->most)
        die("%s takes a whole number from %u to %u, not '%s'", f->name, f->least, f->most, text);
    return (unsigned)number;
}

void parse_flags(int argc, char **argv, const char *about, const flag *flags, size_t count, const char **file) {
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") != 0) continue;
        print_help(argv[0], about, flags, count, file != NULL);
        exit(0);
    }
    for (int i = 1; i < argc; i++) {
        if (argv[i][0] != '-' && file && !*file) {
            *file = argv[i];
            continue;
        }
        const flag *f = flags;
        while (f < flags + count && strcmp(argv[i], f->name) != 0) f++;
        if (f == flags + count) die("unexpected argument '%s': see --help", argv[i]);
        if (is_switch(f))
            *f->number = f->most;
        else if (++i == argc)
            die("%s needs a value", f->name);
        else if (f->number)
            *f->number = parse_number(f, argv[i]);
        else
            *f->text = argv[i];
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
