#include "truncation.h"
#include "fill.h"
#include "support/scene.h"
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PROPERTIES = 256, PLY_LINE_SIZE = 128 };

/* Binary STL is 80 bytes of comment, a 32-bit count, and 50 bytes for each triangle. */
enum { STL_COUNT_OFFSET = 80, STL_HEADER_BYTES = 84, STL_TRIANGLE_BYTES = 50 };

typedef struct ply_reader {
    const char *at, *end;
    bool text, big_endian;
} ply_reader;

typedef struct ply_property {
    size_t size, count_size; /* count_size is 0 unless it is a list */
} ply_property;

/* Copies the start of the next line, or returns false if there is no whole line. */
static bool next_line(const char **at, char line[PLY_LINE_SIZE]) {
    size_t length = strcspn(*at, "\r\n");
    if (!(*at)[length]) return false;
    snprintf(line, PLY_LINE_SIZE, "%.*s", length < PLY_LINE_SIZE ? (int)length : PLY_LINE_SIZE - 1, *at);
    *at += length + 1;
    return true;
}

static size_t type_size(const char *type) {
    if (strstr(type, "char") || strstr(type, "8")) return 1;
    if (strstr(type, "short") || strstr(type, "16")) return 2;
    return strstr(type, "double") || strstr(type, "64") ? 8 : 4;
}

/* Skips one value. If `number` is not NULL, it receives the value as a whole number. */
static bool skip_value(ply_reader *r, size_t size, uint64_t *number) {
    if (r->text) {
        r->at += strspn(r->at, " \t\r\n");
        size = strcspn(r->at, " \t\r\n");
        if (number) *number = strtoul(r->at, NULL, 10);
    }
    if (size == 0 || size > (size_t)(r->end - r->at)) return false;
    for (size_t i = 0; number && !r->text && i < size; i++)
        *number = (i ? *number << 8 : 0) | (uint8_t)r->at[r->big_endian ? i : size - 1 - i];
    r->at += size;
    return true;
}

static bool skip_record(ply_reader *r, const ply_property *properties, size_t count) {
    for (const ply_property *p = properties; p < properties + count; p++) {
        uint64_t values = 1;
        if (p->count_size && !skip_value(r, p->count_size, &values)) return false;
        for (; values > 0; values--)
            if (!skip_value(r, p->size, NULL)) return false;
    }
    return true;
}

/* `header` is just past the element's line. */
static bool skip_element(ply_reader *r, const char *header, const char *name, unsigned long records, scene *s) {
    ply_property properties[MAX_PROPERTIES];
    size_t count = 0;
    char line[PLY_LINE_SIZE], word[16], first[16], second[16];
    while (next_line(&header, line) && count < MAX_PROPERTIES) {
        if (sscanf(line, "%15s", word) == 1 && (!strcmp(word, "element") || !strcmp(word, "end_header"))) break;
        bool list = sscanf(line, " property list %15s %15s", first, second) == 2;
        if (!list && sscanf(line, " property %15s", second) != 1) continue;
        properties[count].count_size = list ? type_size(first) : 0;
        properties[count++].size = type_size(second);
    }
    for (unsigned long i = 0; count > 0 && i < records; i++)
        if (!skip_record(r, properties, count))
            return scene_fail(s, "it is truncated: it ends after %lu of its %lu '%s' elements", i, records, name);
    return true;
}

bool scene_check_ply(const char *bytes, size_t size, scene *s) {
    const char *header_end = strstr(bytes, "end_header");
    if (!header_end) return scene_fail(s, "it is truncated, or not PLY: it has no end_header");
    ply_reader r = {header_end, bytes + size, false, false};
    char line[PLY_LINE_SIZE], name[32], number[32];
    if (!next_line(&r.at, line)) return scene_fail(s, "it is truncated: it ends with its header");
    if (r.at[-1] == '\r' && r.at[0] == '\n') r.at++;
    for (const char *header = bytes; header < header_end && next_line(&header, line);) {
        if (sscanf(line, " format %31s", name) == 1) {
            r.text = strcmp(name, "ascii") == 0;
            r.big_endian = strcmp(name, "binary_big_endian") == 0;
        }
        if (sscanf(line, " element %31s %31s", name, number) == 2 &&
            !skip_element(&r, header, name, strtoul(number, NULL, 10), s))
            return false;
    }
    return true;
}

bool scene_check_stl(const char *bytes, size_t size, scene *s) {
    /* A binary file may start with "solid" too, but its counts and attributes hold zero bytes. */
    if (strlen(bytes) == size && strstr(bytes, "solid")) {
        const char *last = NULL;
        for (const char *at = bytes; (at = strstr(at, "endsolid")) != NULL; at++) last = at;
        return (last && !strstr(last, "endloop")) || scene_fail(s, "it is truncated: it does not end with endsolid");
    }
    uint64_t triangles = size < STL_HEADER_BYTES ? 0 : little_endian_word((const uint8_t *)bytes + STL_COUNT_OFFSET);
    uint64_t needed = STL_HEADER_BYTES + STL_TRIANGLE_BYTES * triangles;
    return size >= needed ||
           scene_fail(s, "it is truncated, or not STL: as binary STL it needs %.0f bytes, and it has %.0f",
                      (double)needed, (double)size);
}
