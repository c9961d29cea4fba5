#include "stl.h"
#include "fill.h"
#include "support/scene.h"
#include <ctype.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Binary STL is 80 bytes of comment, a 32-bit count, and 50 bytes for each triangle. */
enum { STL_COUNT_OFFSET = 80, STL_HEADER_BYTES = 84, STL_TRIANGLE_BYTES = 50 };

/* Removes the blanks at the start, turns the rest to lower case, and returns the new size. */
static size_t tidy_text(char *text) {
    size_t size = 0;
    for (const char *at = text + strspn(text, " \t\r\n"); *at; at++) text[size++] = (char)tolower((unsigned char)*at);
    text[size] = 0;
    return size;
}

bool scene_prepare_stl(char *bytes, size_t *size, scene *s) {
    /* A binary file may start with "solid" too, but its counts and attributes hold zero bytes. */
    bool is_text = strlen(bytes) == *size;
    if (is_text) *size = tidy_text(bytes);
    if (*size == 0) return scene_fail(s, "it is empty");
    if (is_text && strstr(bytes, "solid")) {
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
