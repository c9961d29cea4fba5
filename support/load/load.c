#include "load.h"
#include "bin.h"
#include "fill.h"
#include "hall.h"
#include "import.h"
#include "prepare.h"
#include "support/scene.h"
#include <ctype.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path, '.');
    if (!dot || strlen(dot) != strlen(extension)) return false;
    for (size_t i = 0; extension[i]; i++)
        if (tolower((unsigned char)dot[i]) != extension[i]) return false;
    return true;
}

static bool decode_file(const char *path, char *bytes, size_t size, scene *s) {
    if (has_extension(path, ".bin")) return scene_decode_bin((const uint8_t *)bytes, size, s);
    bool ply = has_extension(path, ".ply"), stl = has_extension(path, ".stl");
    if (!ply && !stl && !has_extension(path, ".obj")) return scene_import(path, NULL, 0, s);
    /* The libraries take a byte-order mark for a part of the first line, and so can lose an OBJ file's first vertex. */
    size_t mark = strncmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    if (strncmp(bytes, "\xff\xfe", 2) == 0 || strncmp(bytes, "\xfe\xff", 2) == 0)
        return scene_fail(s, "it is UTF-16 text: save it as UTF-8");
    bytes += mark;
    size -= mark;
    if (stl) return scene_prepare_stl(bytes, &size, s) && scene_import(path, bytes, size, s);
    if (!ply) return scene_import_obj(bytes, s);
    char *copy = NULL;
    bool ok = scene_prepare_ply(bytes, &size, &copy, s) && scene_import(path, copy, size, s);
    free(copy);
    return ok;
}

static bool read_file(const char *path, scene *s) {
    struct stat info;
    if (stat(path, &info) != 0) return scene_fail(s, "%s", strerror(errno));
    if (!S_ISREG(info.st_mode)) return scene_fail(s, "it is %s", S_ISDIR(info.st_mode) ? "a folder" : "not a file");
    if (info.st_size == 0) return scene_fail(s, "it is empty");
    FILE *file = fopen(path, "rb");
    if (!file) return scene_fail(s, "%s", strerror(errno));
    size_t size = (size_t)info.st_size;
    char *bytes = (char *)calloc(size + 1, 1);
    bool ok = bytes && fread(bytes, 1, size, file) == size;
    fclose(file);
    ok = ok ? decode_file(path, bytes, size, s) : scene_fail(s, bytes ? "it cannot be read" : "out of memory");
    free(bytes);
    return ok;
}

bool scene_load(const char *path, scene *out) {
    memset(out, 0, sizeof *out);
    return scene_finish(out, path ? read_file(path, out) : scene_make_hall(out));
}
