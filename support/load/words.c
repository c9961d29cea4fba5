#include "words.h"
#include "fill.h"
#include <ctype.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { QUOTED_LENGTH = 40, NUMBER_SIZE = 64 };

static bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\f' || c == '\v'; }

static bool line_goes_on(const word_reader *r) { return r->at < r->end && *r->at != '\n' && *r->at != '\r'; }

size_t byte_order_mark_size(const char *text) {
    static const char mark[] = "\xef\xbb\xbf";
    return strncmp(text, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
}

bool at_line_end(word_reader *r) {
    while (is_blank(*r->at)) r->at++;
    return !line_goes_on(r);
}

void skip_line(word_reader *r) {
    while (line_goes_on(r)) r->at++;
    if (*r->at == '\r') r->at++;
    if (*r->at == '\n') r->at++;
    r->line++;
}

word read_word(word_reader *r) {
    while (is_blank(*r->at)) r->at++;
    word w = {r->at, 0};
    while (line_goes_on(r) && !is_blank(*r->at)) r->at++;
    w.length = (size_t)(r->at - w.start);
    return w;
}

bool word_is(word w, const char *name) {
    if (w.length != strlen(name)) return false;
    for (size_t i = 0; i < w.length; i++)
        if (tolower((unsigned char)w.start[i]) != name[i]) return false;
    return true;
}

bool refuse_word(const word_reader *r, word w, const char *complaint) {
    int length = w.length < QUOTED_LENGTH ? (int)w.length : QUOTED_LENGTH;
    return scene_fail(r->out, "line %lu: '%.*s' %s", r->line, length, w.start, complaint);
}

/* Exporters that print in their user's locale write 0,5 for 0.5. */
static bool parse_with_comma(word w, size_t comma, double *number) {
    char copy[NUMBER_SIZE], *stop;
    if (w.length >= sizeof copy) return false;
    memcpy(copy, w.start, w.length);
    copy[comma] = '.';
    copy[w.length] = 0;
    *number = strtod(copy, &stop);
    return stop == copy + w.length;
}

bool parse_number(const word_reader *r, word w, double *number) {
    if (w.length == 0) return scene_fail(r->out, "line %lu: it has too few numbers", r->line);
    char *stop;
    *number = strtod(w.start, &stop);
    if (stop == w.start + w.length) return true;
    const char *comma = (const char *)memchr(w.start, ',', w.length);
    return (comma && parse_with_comma(w, (size_t)(comma - w.start), number)) || refuse_word(r, w, "is not a number");
}
