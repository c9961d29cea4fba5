/* ---- Memory and text ---- */

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TOCLI_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Formats use "%.0f" for sizes: every C library has it, and no locale changes it. */
#ifdef __GNUC__
#define TOCLI_FORMAT(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#else
#define TOCLI_FORMAT(format_index)
#endif

static size_t tocli_min(size_t a, size_t b) { return a < b ? a : b; }

/* Stored just before each allocation, because the caller's allocator need not align and wants the size back. */
typedef struct tocli_block {
    void *start;
    size_t size;
} tocli_block;

#define TOCLI_ALIGNMENT 16

/* Zeroed memory, or NULL. */
static void *tocli_allocate(const tbvh_allocator *allocator, size_t count, size_t size) {
    const size_t extra = sizeof(tocli_block) + TOCLI_ALIGNMENT - 1;
    if (count > (SIZE_MAX - extra) / size) return NULL;
    tocli_block block;
    block.size = count * size + extra;
    block.start = allocator->allocate ? allocator->allocate(allocator->user, block.size) : malloc(block.size);
    if (!block.start) return NULL;
    char *memory = (char *)block.start + extra - ((uintptr_t)block.start + extra) % TOCLI_ALIGNMENT;
    memset(block.start, 0, block.size);
    memcpy(memory - sizeof block, &block, sizeof block);
    return memory; /* NOLINT(clang-analyzer-unix.Malloc): tocli_release finds the start again */
}

#define TOCLI_NEW(allocator, type, count) ((type *)tocli_allocate(allocator, count, sizeof(type)))

static void tocli_release(const tbvh_allocator *allocator, void *memory) {
    if (!memory) return;
    tocli_block block;
    memcpy(&block, (char *)memory - sizeof block, sizeof block);
    if (allocator->release)
        allocator->release(allocator->user, block.start, block.size);
    else
        free(block.start);
}

/* Moves `used` elements into an array of `capacity`. If that fails it returns NULL, and the old array stays. */
static void *tocli_grow(const tbvh_allocator *allocator, void *array, size_t used, size_t capacity, size_t size) {
    void *grown = tocli_allocate(allocator, capacity, size);
    if (!grown) return NULL;
    if (array) memcpy(grown, array, used * size);
    tocli_release(allocator, array);
    return grown;
}

/* A growing string. After an allocation has failed it ignores appends, so that one check at the end is enough. */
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

/* Lengthens the text by `length` zero bytes, and returns them, or NULL. */
static char *tocli_extend(tocli_text *text, size_t length) {
    if (length > SIZE_MAX / 4 - text->length) text->failed = true;
    if (!text->failed && text->length + length >= text->capacity) {
        const size_t capacity = 2 * (text->length + length) + 64;
        char *grown = (char *)tocli_grow(text->allocator, text->data, text->length, capacity, 1);
        if (grown) {
            text->data = grown;
            text->capacity = capacity;
        }
        text->failed = !grown;
    }
    if (text->failed || !text->data) return NULL;
    text->length += length;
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

/* A right-aligned table cell for a number that is not negative, with a decimal point whatever the locale. */
static void tocli_append_cell(tocli_text *text, double value, int width, int decimals) {
    const double scale = pow(10, decimals), units = floor(value * scale + 0.5);
    tocli_appendf(text, " %*.0f.%0*.0f |", width - decimals - 1, floor(units / scale), decimals, fmod(units, scale));
}

/* Character classes of our own, since those of <ctype.h> follow the locale. */
static int tocli_lower(char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; }
static bool tocli_is_letter(char c) { return tocli_lower(c) >= 'a' && tocli_lower(c) <= 'z'; }
static bool tocli_is_digit(char c) { return c >= '0' && c <= '9'; }
static bool tocli_is_control(char c) { return (unsigned char)c < ' ' || c == 127; }

static bool tocli_starts_any_case(const char *string, const char *start) {
    for (; *start; string++, start++)
        if (tocli_lower(*string) != tocli_lower(*start)) return false;
    return true;
}

static bool tocli_contains_any_case(const char *string, const char *part) {
    for (; *string; string++)
        if (tocli_starts_any_case(string, part)) return true;
    return false;
}

/* Reads up to nine digits at *cursor and moves past them. -1 if there are none. */
static int tocli_read_number(const char **cursor) {
    if (!tocli_is_digit(**cursor)) return -1;
    int number = 0;
    for (int digits = 0; digits < 9 && tocli_is_digit(**cursor); digits++) number = number * 10 + (*(*cursor)++ - '0');
    return number;
}
