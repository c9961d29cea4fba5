#include "load.h"
#include "bin.h"
#include "fill.h"
#include "hall.h"
#include "import.h"
#include "obj.h"
#include "ply.h"
#include "stl.h"
#include "support/scene.h"
#include "words.h"
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path, '.');
    word ending = {dot, dot ? strlen(dot) : 0};
    return word_is(ending, extension);
}

static bool decode_file(const char *path, char *bytes, size_t size, scene *s) {
    if (has_extension(path, ".bin")) return scene_decode_bin((const uint8_t *)bytes, size, s);
    bool obj = has_extension(path, ".obj"), ply = has_extension(path, ".ply");
    if (!obj && !ply && !has_extension(path, ".stl")) return scene_import(path, NULL, 0, s);
    if (strncmp(bytes, "\xff\xfe", 2) == 0 || strncmp(bytes, "\xfe\xff", 2) == 0)
        return scene_fail(s, "it is UTF-16 text: save it as UTF-8");
    size_t mark = byte_order_mark_size(bytes);
    bytes += mark;
    size -= mark;
    if (obj) return scene_decode_obj(bytes, size, s);
    if (ply) return scene_decode_ply(bytes, size, s);
    return scene_prepare_stl(bytes, &size, s) && scene_import(path, bytes, size, s);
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
