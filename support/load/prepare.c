#include "prepare.h"
#include "fill.h"
#include "support/scene.h"
#include <ctype.h>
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

/* Where an element's lines of the header and its records lie in the file. */
typedef struct ply_element {
    const char *header, *header_end, *records, *records_end;
} ply_element;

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
        r->at += strspn(r->at, " \t");
        size = strcspn(r->at, " \t\r\n");
        if (number) *number = strtoul(r->at, NULL, 10);
    }
    if (size == 0 || size > (size_t)(r->end - r->at)) return false;
    for (size_t i = 0; number && !r->text && i < size; i++)
        *number = (i ? *number << 8 : 0) | (uint8_t)r->at[r->big_endian ? i : size - 1 - i];
    r->at += size;
    return true;
}

/* In text a record is one line, as it is for Assimp. */
static bool skip_record(ply_reader *r, const ply_property *properties, size_t count) {
    if (r->text) r->at += strspn(r->at, " \t\r\n");
    for (const ply_property *p = properties; p < properties + count; p++) {
        uint64_t values = 1;
        if (p->count_size && !skip_value(r, p->count_size, &values)) return false;
        for (; values > 0; values--)
            if (!skip_value(r, p->size, NULL)) return false;
    }
    if (r->text) r->at += strcspn(r->at, "\r\n");
    return true;
}

static bool skip_element(ply_reader *r, ply_element *e, const char *name, unsigned long records, scene *s) {
    ply_property properties[MAX_PROPERTIES];
    size_t count = 0;
    char line[PLY_LINE_SIZE], word[16], first[16], second[16];
    for (const char *at = e->header_end; next_line(&at, line) && count < MAX_PROPERTIES; e->header_end = at) {
        if (sscanf(line, "%15s", word) == 1 && (!strcmp(word, "element") || !strcmp(word, "end_header"))) break;
        bool list = sscanf(line, " property list %15s %15s", first, second) == 2;
        if (!list && sscanf(line, " property %15s", second) != 1) continue;
        properties[count].count_size = list ? type_size(first) : 0;
        properties[count++].size = type_size(second);
    }
    for (unsigned long i = 0; count > 0 && i < records; i++)
        if (!skip_record(r, properties, count))
            return scene_fail(s, "it is truncated, or lacks values, after %lu of its %lu '%s' elements", i, records,
                              name);
    e->records_end = r->at;
    return true;
}

/* Copies the lines that start with the prefix, with plain line ends. Assimp stumbles over blank lines and comments. */
static char *copy_lines(char *out, const char *at, const char *end, const char *prefix) {
    for (size_t length; (at += strspn(at, " \t\r\n")) < end; at += length) {
        length = strcspn(at, "\r\n");
        if (length == 0) break;
        if (strncmp(at, prefix, strlen(prefix)) == 0) out += sprintf(out, "%.*s\n", (int)length, at);
    }
    return out;
}

static char *join_elements(const ply_element kept[2], const ply_reader *r, size_t *size) {
    char *copy = (char *)malloc(*size + PLY_LINE_SIZE), *out = copy;
    if (!copy) return NULL;
    const char *format = r->text ? "ascii" : r->big_endian ? "binary_big_endian" : "binary_little_endian";
    out += sprintf(out, "ply\nformat %s 1.0\n", format);
    for (const ply_element *e = kept; e < kept + 2; e++)
        out = copy_lines(copy_lines(out, e->header, e->header_end, "element"), e->header, e->header_end, "property");
    out += sprintf(out, PLY_HEADER_END);
    for (const ply_element *e = kept; e < kept + 2; e++) {
        size_t length = (size_t)(e->records_end - e->records);
        out = r->text ? copy_lines(out, e->records, e->records_end, "")
                      : (char *)memcpy(out, e->records, length) + length;
    }
    *size = (size_t)(out - copy);
    return copy;
}

bool scene_prepare_ply(const char *bytes, size_t *size, char **copy, scene *s) {
    ply_reader r = {bytes, bytes + *size, false, false};
    char line[PLY_LINE_SIZE], name[32], number[32];
    do {
        if (!next_line(&r.at, line)) return scene_fail(s, "it is truncated, or not PLY: its header has no end");
    } while (sscanf(line, "%31s", name) != 1 || strcmp(name, "end_header") != 0);
    if (r.at[-1] == '\r' && r.at[0] == '\n') r.at++;
    ply_element kept[2] = {{NULL, NULL, NULL, NULL}, {NULL, NULL, NULL, NULL}};
    for (const char *at = bytes, *start = at, *end = r.at; at < end && next_line(&at, line); start = at) {
        if (sscanf(line, " format %31s", name) == 1) {
            r.text = strcmp(name, "ascii") == 0;
            r.big_endian = strcmp(name, "binary_big_endian") == 0;
        }
        if (sscanf(line, " element %31s %31s", name, number) != 2) continue;
        ply_element e = {start, at, r.at, r.at};
        if (!skip_element(&r, &e, name, strtoul(number, NULL, 10), s)) return false;
        if (!strcmp(name, "tristrips"))
            return scene_fail(s, "it has triangle strips, which Assimp misreads: save it with faces");
        if (!strcmp(name, "vertex") || !strcmp(name, "face")) kept[name[0] == 'f'] = e;
    }
    if (kept[0].records == kept[0].records_end || kept[1].records == kept[1].records_end)
        return scene_fail(s, "it holds no triangles");
    *copy = join_elements(kept, &r, size);
    return *copy || scene_fail(s, "out of memory");
}

bool scene_prepare_stl(char *bytes, size_t *size, scene *s) {
    /* A binary file may start with "solid" too, but its counts and attributes hold zero bytes. */
    if (strlen(bytes) == *size) {
        /* Assimp recognises text only in lower case and from the first byte. */
        size_t blanks = strspn(bytes, " \t\r\n");
        *size -= blanks;
        for (size_t i = 0; i <= *size; i++) bytes[i] = (char)tolower((unsigned char)bytes[blanks + i]);
    }
    if (strlen(bytes) == *size && strstr(bytes, "solid")) {
        const char *last = NULL;
        for (const char *at = bytes; (at = strstr(at, "endsolid")) != NULL; at++) last = at;
        return (last && !strstr(last, "endloop")) || scene_fail(s, "it is truncated: it does not end with endsolid");
    }
    uint64_t triangles = *size < STL_HEADER_BYTES ? 0 : little_endian_word((const uint8_t *)bytes + STL_COUNT_OFFSET);
    uint64_t needed = STL_HEADER_BYTES + STL_TRIANGLE_BYTES * triangles;
    return *size >= needed ||
           scene_fail(s, "it is truncated, or not STL: as binary STL it needs %.0f bytes, and it has %.0f",
                      (double)needed, (double)*size);
}
