#include "text.h"
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

void text_append(char *text, const char *separator, const char *format, ...) {
    char addition[TEXT_SIZE];
    FORMAT_ARGUMENTS(addition, format);
    const size_t used = strlen(text);
    if (snprintf(text + used, TEXT_SIZE - used, "%s%s", used ? separator : "", addition) < 0) text[used] = '\0';
}

/* In UTF-8, every byte of a character but its first is 10xxxxxx. */
static bool continues_character(char byte) { return ((unsigned char)byte & 0xc0) == 0x80; }

/* The largest length up to `width` that splits no character. Bytes that are not UTF-8 are cut at `width`. */
static size_t whole_characters(const char *text, size_t width) {
    size_t length = width;
    while (length > 0 && continues_character(text[length])) length--;
    return length ? length : width;
}

void text_shorten(char *text, size_t width) {
    static const char ellipsis[] = "...";
    if (strlen(text) > width)
        memcpy(text + whole_characters(text, width - strlen(ellipsis)), ellipsis, sizeof ellipsis);
}

static size_t line_length(const char *text, size_t width) {
    if (strlen(text) <= width) return strlen(text);
    for (size_t length = width; length > 0; length--)
        if (text[length] == ' ') return length;
    for (size_t length = width; length > 1; length--)
        if (strchr(",/\\", text[length - 1])) return length;
    return whole_characters(text, width);
}

size_t text_next_line(const char **text, size_t width) {
    const size_t length = line_length(*text, width);
    *text += length + strspn(*text + length, " ");
    return length;
}

size_t text_line_count(const char *text, size_t width) {
    size_t lines = 1;
    for (text_next_line(&text, width); *text; text_next_line(&text, width)) lines++;
    return lines;
}

void text_write(FILE *stream, const char *text, size_t length) {
    for (size_t i = 0; i < length; i++) fputc((unsigned char)text[i] < ' ' ? '?' : text[i], stream);
}

void text_write_labelled(FILE *stream, const char *label, size_t indent, const char *text, size_t max_lines) {
    const size_t width = TEXT_WIDTH - indent;
    for (size_t line = 0; line < max_lines && (line == 0 || *text); line++) {
        fprintf(stream, "%-*s", (int)indent, line ? "" : label);
        if (line + 1 == max_lines) {
            char rest[TEXT_SIZE];
            snprintf(rest, sizeof rest, "%s", text);
            text_shorten(rest, width);
            text_write(stream, rest, strlen(rest));
        } else {
            const char *start = text;
            text_write(stream, start, text_next_line(&text, width));
        }
        fputc('\n', stream);
    }
}

void text_write_paragraph(FILE *stream, const char *text) { text_write_labelled(stream, "", 0, text, SIZE_MAX); }
