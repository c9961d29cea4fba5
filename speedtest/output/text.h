/* Fits text into the width of the output. Widths count bytes, which are never fewer than the columns they take. */
#ifndef SPEEDTEST_OUTPUT_TEXT_H
#define SPEEDTEST_OUTPUT_TEXT_H

#include "support/macros.h"
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

enum { TEXT_WIDTH = 100, LABEL_WIDTH = 14 };
enum { TEXT_SIZE = 8192 }; /* holds any one message, even with a path in it */

/* In a function whose parameters end with `format, ...`: prints them into the array `text`. */
#define FORMAT_ARGUMENTS(text, format)                                                                                 \
    do {                                                                                                               \
        va_list arguments;                                                                                             \
        va_start(arguments, format);                                                                                   \
        vsnprintf(text, sizeof(text), format, arguments);                                                              \
        va_end(arguments);                                                                                             \
    } while (0)

/* Adds to a string in a buffer of TEXT_SIZE, after `separator` unless the string is empty. */
void text_append(char *text, const char *separator, const char *format, ...) PRINTF_LIKE(3);

/* Cuts a longer string to `width`, the last three of which are then "...". */
void text_shorten(char *text, size_t width);

/* Returns the length of the next line of at most `width`, and moves *text to the line after it. A line ends at a space
 * if it can, or else after a comma or a slash, or else between two characters. */
size_t text_next_line(const char **text, size_t width);

/* At least 1. */
size_t text_line_count(const char *text, size_t width);

/* Writes '?' for each control character, which would upset the columns. */
void text_write(FILE *stream, const char *text, size_t length);

/* Writes the label in a margin of `indent`, and beside it the text, wrapped. What does not fit in `max_lines` is cut.
 */
void text_write_labelled(FILE *stream, const char *label, size_t indent, const char *text, size_t max_lines);

void text_write_paragraph(FILE *stream, const char *text);

#endif
