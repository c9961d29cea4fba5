/* ---- Strings that grow ---- */
#ifndef TOCLI_BASE_TEXT_H
#define TOCLI_BASE_TEXT_H

#include "../api.h"
#include "basics.h"
#include "memory.h"

/* Lets the compiler check a printf format. The formats in this header print a size as a double, with "%.0f", because
 * some C libraries lack "%zu". */
#ifdef __GNUC__
#define TOCLI_FORMAT(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#else
#define TOCLI_FORMAT(format_index)
#endif

#define TOCLI_MIN_TEXT_CAPACITY 64
#define TOCLI_MAX_TEXT_LENGTH (SIZE_MAX / 4) /* so that doubling a length cannot overflow */

/* After an allocation has failed, a text ignores what is appended, so that one check at the end is enough. */
typedef struct tocli_text {
    const tbvh_allocator *allocator;
    char *data;
    size_t length, capacity;
    bool failed;
} tocli_text;

static tocli_text tocli_new_text(const tbvh_allocator *allocator) {
    const tocli_text text = {allocator, NULL, 0, 0, false};
    return text;
}

/* Frees the memory. The text can be used again. */
static void tocli_clear(tocli_text *text) {
    tocli_release(text->allocator, text->data);
    *text = tocli_new_text(text->allocator);
}

static const char *tocli_string(const tocli_text *text) { return text->data && !text->failed ? text->data : ""; }

/* Lengthens the text by `length` zero bytes, and returns them, or NULL on failure. */
static char *tocli_extend(tocli_text *text, size_t length) {
    if (length > TOCLI_MAX_TEXT_LENGTH - text->length) text->failed = true;
    if (!text->failed && text->length + length >= text->capacity) {
        const size_t capacity = 2 * (text->length + length) + TOCLI_MIN_TEXT_CAPACITY;
        char *grown = (char *)tocli_grow(text->allocator, text->data, text->length, capacity, 1);
        if (grown) {
            text->data = grown;
            text->capacity = capacity;
        }
        text->failed = !grown;
    }
    if (text->failed || !text->data) return NULL;
    text->length += length;
    TOCLI_ASSERT(text->length < text->capacity && text->data[text->length] == 0);
    return text->data + text->length - length;
}

static void tocli_append_bytes(tocli_text *text, const char *bytes, size_t length) {
    char *end = tocli_extend(text, length);
    if (end) memcpy(end, bytes, length);
}

static void tocli_append(tocli_text *text, const char *string) { tocli_append_bytes(text, string, strlen(string)); }

/* NOLINTNEXTLINE(cert-dcl50-cpp) */
TOCLI_FORMAT(2) static void tocli_appendf(tocli_text *text, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *end = length > 0 ? tocli_extend(text, (size_t)length) : NULL;
    if (!end) return;
    va_start(args, format);
    vsnprintf(end, (size_t)length + 1, format, args);
    va_end(args);
}

/* Appends a Markdown table's cell with a number that is not negative: 3.14159 at width 6 with 2 decimals gives
 * "   3.14 |". The two parts are printed separately, because "%f" would use the locale's decimal mark. */
static void tocli_append_cell(tocli_text *text, double value, int width, int decimals) {
    const double scale = pow(10, decimals), units = floor(value * scale + 0.5);
    tocli_appendf(text, " %*.0f.%0*.0f |", width - decimals - 1, floor(units / scale), decimals, fmod(units, scale));
}

#endif
