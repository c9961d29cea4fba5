#include "loader.h"
#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

bool scene_fail(scene *s, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(s->error, sizeof s->error, format, arguments);
    va_end(arguments);
    return false;
}

bool scene_reserve(scene *s, size_t vertices, size_t triangles) {
    if (vertices == 0 || triangles == 0) return scene_fail(s, "it holds no triangles");
    if (triangles > TBVH_MAX_PRIMS || vertices > UINT32_MAX || vertices > SIZE_MAX / sizeof(vec3))
        return scene_fail(s, "it is too large: the limit is %u triangles", TBVH_MAX_PRIMS);
    vec3 *positions = (vec3 *)realloc(s->vertices, vertices * sizeof(vec3));
    if (positions) s->vertices = positions;
    uint32_t *indices = (uint32_t *)realloc(s->indices, triangles * 3 * sizeof(uint32_t));
    if (indices) s->indices = indices;
    uint8_t *materials = (uint8_t *)realloc(s->triangle_materials, triangles);
    if (materials) s->triangle_materials = materials;
    return (positions && indices && materials) || scene_fail(s, "out of memory");
}

void scene_add_triangle(scene *s, size_t a, size_t b, size_t c, uint8_t material_index) {
    uint32_t *corners = s->indices + 3 * s->triangle_count;
    corners[0] = (uint32_t)a;
    corners[1] = (uint32_t)b;
    corners[2] = (uint32_t)c;
    s->triangle_materials[s->triangle_count++] = material_index;
}

void scene_free(scene *s) {
    free(s->vertices);
    free(s->indices);
    free(s->triangle_materials);
    s->vertices = NULL;
    s->indices = NULL;
    s->triangle_materials = NULL;
    s->vertex_count = s->triangle_count = 0;
}

static bool measure_bounds(scene *s) {
    s->lo = v3(INFINITY, INFINITY, INFINITY);
    s->hi = v3_scale(s->lo, -1);
    for (size_t i = 0; i < s->triangle_count; i++) {
        vec3 a = scene_vertex(s, i, 0), b = scene_vertex(s, i, 1), c = scene_vertex(s, i, 2);
        if (!v3_finite(a) || !v3_finite(b) || !v3_finite(c)) continue;
        s->lo = v3_min(v3_min(s->lo, a), v3_min(b, c));
        s->hi = v3_max(v3_max(s->hi, a), v3_max(b, c));
    }
    return s->lo.x <= s->hi.x || scene_fail(s, "none of its triangles has finite coordinates");
}

static bool finish(scene *s, bool filled) {
    static const material grey = {{0.7f, 0.7f, 0.7f}, MATERIAL_DIFFUSE};
    if (!filled || !measure_bounds(s)) {
        scene_free(s);
        return false;
    }
    if (!s->materials) {
        s->materials = &grey;
        s->material_count = 1;
    }
    return true;
}

static bool decode_bin(const uint8_t *bytes, size_t size, scene *s) {
    if (size < 4) return scene_fail(s, "it is truncated: a .bin scene starts with a 4-byte count");
    size_t count = little_endian_word(bytes);
    uint64_t needed = 4 + (uint64_t)count * 48;
    if (size != needed)
        return scene_fail(s,
                          "it is %s, or not a .bin scene: a count of %lu triangles needs %.0f bytes, and it has %.0f",
                          size < needed ? "truncated" : "too long", (unsigned long)count, (double)needed, (double)size);
    if (!scene_reserve(s, 3 * count, count)) return false;
    for (size_t i = 0; i < 3 * count; i++) {
        const uint8_t *vertex = bytes + 4 + 16 * i;
        uint32_t words[3] = {little_endian_word(vertex), little_endian_word(vertex + 4),
                             little_endian_word(vertex + 8)};
        memcpy(&s->vertices[s->vertex_count++], words, sizeof words);
    }
    for (size_t i = 0; i < count; i++) scene_add_triangle(s, 3 * i, 3 * i + 1, 3 * i + 2, 0);
    return true;
}

bool scene_parse_bin(const uint8_t *bytes, size_t size, scene *out) {
    memset(out, 0, sizeof *out);
    return finish(out, decode_bin(bytes, size, out));
}

static bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path, '.');
    if (!dot || strlen(dot) != strlen(extension)) return false;
    for (size_t i = 0; extension[i]; i++)
        if (tolower((unsigned char)dot[i]) != extension[i]) return false;
    return true;
}

/* Assimp drops an indented OBJ line, which shifts every later index, and knows text STL only in lower case and from its
 * first byte. A line that continues another keeps its blanks. Returns the new size. */
static size_t tidy_text(char *text, size_t size, bool lower_case) {
    size_t kept = 0;
    bool at_start = true;
    for (size_t i = strspn(text, " \t\r\n"); i < size; i++) {
        char c = text[i];
        if (at_start && (c == ' ' || c == '\t')) continue;
        bool ends_line = c == '\r' || c == '\n';
        if (!ends_line || text[kept - 1] != '\r') at_start = ends_line && text[kept - 1] != '\\';
        text[kept++] = (char)(lower_case ? tolower((unsigned char)c) : c);
    }
    text[kept] = 0;
    return kept;
}

static bool decode_file(const char *path, char *bytes, size_t size, scene *s) {
    if (has_extension(path, ".bin")) return decode_bin((const uint8_t *)bytes, size, s);
    bool ply = has_extension(path, ".ply"), stl = has_extension(path, ".stl");
    if (!ply && !stl && !has_extension(path, ".obj")) return scene_import(path, NULL, 0, s);
    /* Assimp takes a byte-order mark for a part of the first line, and so can lose an OBJ file's first vertex. */
    size_t mark = strncmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    if (strncmp(bytes, "\xff\xfe", 2) == 0 || strncmp(bytes, "\xfe\xff", 2) == 0)
        return scene_fail(s, "it is UTF-16 text: save it as UTF-8");
    bytes += mark;
    size -= mark;
    if (!ply && (!stl || strlen(bytes) == size)) size = tidy_text(bytes, size, stl); /* binary STL holds zero bytes */
    if (size == 0) return scene_fail(s, "it is empty");
    if ((ply && !scene_check_ply(bytes, size, s)) || (stl && !scene_check_stl(bytes, size, s))) return false;
    return scene_import(path, bytes, size, s);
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
    return finish(out, path ? read_file(path, out) : scene_make_hall(out));
}

tbvh_mesh scene_mesh(const scene *s) {
    tbvh_mesh mesh = {s->vertices, s->vertex_count, sizeof(vec3), s->indices, sizeof(uint32_t), s->triangle_count};
    return mesh;
}

vec3 scene_normal(const scene *s, size_t triangle) {
    vec3 a = scene_vertex(s, triangle, 0), b = scene_vertex(s, triangle, 1), c = scene_vertex(s, triangle, 2);
    return v3_unit(v3_cross(v3_unit(v3_sub(b, a)), v3_unit(v3_sub(c, a))));
}
