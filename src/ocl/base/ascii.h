/* ---- Reading and comparing ASCII, without <ctype.h>, whose answers depend on the locale ---- */
#ifndef TOCLI_BASE_ASCII_H
#define TOCLI_BASE_ASCII_H

#include "basics.h"

static int tocli_lower(char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; }
static bool tocli_is_letter(char c) { return tocli_lower(c) >= 'a' && tocli_lower(c) <= 'z'; }
static bool tocli_is_digit(char c) { return c >= '0' && c <= '9'; }
static bool tocli_is_control(char c) { return (unsigned char)c < ' ' || c == '\x7f'; }

static bool tocli_starts_any_case(const char *string, const char *start) {
    for (; *start; string++, start++)
        if (tocli_lower(*string) != tocli_lower(*start)) return false;
    return true;
}

static bool tocli_equals_any_case(const char *a, const char *b) {
    return strlen(a) == strlen(b) && tocli_starts_any_case(a, b);
}

static bool tocli_contains_any_case(const char *string, const char *part) {
    for (; *string; string++)
        if (tocli_starts_any_case(string, part)) return true;
    return false;
}

#define TOCLI_MAX_DIGITS 9 /* so that the number fits an int */

/* Reads the digits at *cursor and moves past them. Returns -1 if there are none. */
static int tocli_read_number(const char **cursor) {
    if (!tocli_is_digit(**cursor)) return -1;
    int number = 0;
    for (int digits = 0; digits < TOCLI_MAX_DIGITS && tocli_is_digit(**cursor); digits++)
        number = number * 10 + (*(*cursor)++ - '0');
    return number;
}

/* Copies a name so that it can stand in a table or in the tuning file: it is trimmed and cut to fit, and its tabs and
 * line ends become spaces. */
static void tocli_copy_line(char *line, size_t capacity, const char *text) {
    size_t length = 0;
    while (*text == ' ') text++;
    for (; text[length] && length + 1 < capacity; length++) {
        line[length] = text[length];
        if (tocli_is_control(line[length])) line[length] = ' ';
    }
    while (length > 0 && line[length - 1] == ' ') length--;
    line[length] = 0;
}

#endif
