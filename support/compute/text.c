#include "text.h"
#include "support/macros.h"
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_COMPUTE_ERROR = 2, READ_SIZE = 4096 };

void compute_fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    fputs("error: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _Exit(EXIT_COMPUTE_ERROR);
}

void *compute_allocate(size_t size) {
    void *memory = calloc(1, size ? size : 1);
    if (!memory) compute_fail("out of memory");
    return memory;
}

/* Returns the start of the new bytes. */
static char *grow(blob *b, size_t size) {
    char *grown = (char *)realloc(b->data, b->size + size + 1);
    if (!grown) compute_fail("out of memory");
    b->data = grown;
    b->size += size;
    grown[b->size] = '\0';
    return grown + b->size - size;
}

void blob_add(blob *to, const void *bytes, size_t size) { memcpy(grow(to, size), bytes, size); }

void blob_print(blob *to, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    va_start(arguments, format);
    vsnprintf(grow(to, length), length + 1, format, arguments);
    va_end(arguments);
}

bool blob_add_file(blob *to, const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) return false;
    char piece[READ_SIZE];
    for (size_t size = sizeof piece; size == sizeof piece;) {
        size = fread(piece, 1, sizeof piece, file);
        blob_add(to, piece, size);
    }
    const bool is_whole = !ferror(file);
    fclose(file);
    return is_whole;
}

word_list split_words(const char *text) {
    word_list list = {{NULL, 0}, {NULL}, 0};
    blob_add(&list.storage, text, strlen(text));
    for (char *word = strtok(list.storage.data, " "); word; word = strtok(NULL, " ")) {
        if (list.count == MAX_WORDS) compute_fail("more than %d words in '%s'", MAX_WORDS, text);
        list.words[list.count++] = word;
    }
    return list;
}
