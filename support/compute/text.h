/* Errors, memory and growing text, for the files of this folder. */
#ifndef SUPPORT_COMPUTE_TEXT_H
#define SUPPORT_COMPUTE_TEXT_H

#include "support/macros.h"
#include <stdbool.h>
#include <stddef.h>

NORETURN void compute_fail(const char *format, ...) PRINTF_LIKE(1);

/* Zeroed memory for free(); never NULL. */
void *compute_allocate(size_t size);

/* Text or compiled code. It starts as all zeros, has a zero after its last byte, and its owner frees `data`. */
typedef struct blob {
    char *data;
    size_t size;
} blob;

void blob_add(blob *to, const void *bytes, size_t size);
void blob_print(blob *to, const char *format, ...) PRINTF_LIKE(2);
bool blob_add_file(blob *to, const char *path); /* false if it cannot be read */

enum { MAX_WORDS = 64 };

/* The words of a text, which point into `storage`. A NULL follows the last. The owner frees `storage.data`. */
typedef struct word_list {
    blob storage;
    char *words[MAX_WORDS + 1];
    int count;
} word_list;

word_list split_words(const char *text);

#endif
