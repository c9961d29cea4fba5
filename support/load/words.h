/* Splits the text of an OBJ or PLY file into lines and words. A line ends with LF, CRLF or CR. */
#ifndef SUPPORT_LOAD_WORDS_H
#define SUPPORT_LOAD_WORDS_H

#include "support/scene.h"
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct word_reader {
    const char *at, *end; /* a zero byte must lie at `end` */
    unsigned long line;   /* counted from 1 */
    scene *out;           /* receives the errors */
} word_reader;

/* A part of the text, with no zero after it. */
typedef struct word {
    const char *start;
    size_t length;
} word;

static inline word_reader start_reading(const char *bytes, size_t size, scene *out) {
    word_reader r = {bytes, bytes + size, 1, out};
    return r;
}

/* The bytes of the UTF-8 byte-order mark with which the text starts, or 0 if it has none. */
size_t byte_order_mark_size(const char *text);

/* Skips blanks, and tells whether the line has no more words. */
bool at_line_end(word_reader *r);

/* Skips what is left of the line, and its end. */
void skip_line(word_reader *r);

/* The word is empty if the line has no more. */
word read_word(word_reader *r);

/* Ignores the word's case. `name` is in lower case. */
bool word_is(word w, const char *name);

/* Sets the error to the line's number, the word and the complaint, and returns false. */
bool refuse_word(const word_reader *r, word w, const char *complaint);

/* Takes what strtod does, and a decimal comma too. Any other word, or an empty one, is an error. */
bool parse_number(const word_reader *r, word w, double *number);

/* Whether the number is whole, and fits a uint32_t. */
static inline bool is_index(double number) { return number >= 0 && number <= UINT32_MAX && number == (uint32_t)number; }

#endif
