#include "json.h"
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum { REPLACEMENT_CHARACTER = 0xfffd, FIRST_SURROGATE = 0xd800, LAST_SURROGATE = 0xdfff, LAST_CODE_POINT = 0x10ffff };

/* The length of the well-formed UTF-8 sequence of two to four bytes at `s`, or 0. Its first byte is 110xxxxx,
 * 1110xxxx or 11110xxx, and the others are 10xxxxxx. A code that would fit in fewer bytes is not well formed. */
static size_t utf8_length(const unsigned char *s) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (s[0] < 0xc0 || s[0] >= 0xf8) return 0;
    size_t length = 2u + (s[0] >= 0xe0) + (s[0] >= 0xf0);
    uint32_t code = s[0] & (0x7fu >> length);
    for (size_t i = 1; i < length; i++) {
        if ((s[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (s[i] & 0x3fu);
    }
    return code >= smallest[length] && code <= LAST_CODE_POINT && (code < FIRST_SURROGATE || code > LAST_SURROGATE)
               ? length
               : 0;
}

/* JSON must be UTF-8, but a path or a driver's name may hold any bytes. Those that are not UTF-8 are replaced. */
static void json_string(FILE *stream, const char *text) {
    fputc('"', stream);
    for (const unsigned char *s = (const unsigned char *)text; *s;) {
        size_t length = *s < 0x80 ? 1 : utf8_length(s);
        if (length == 0 || *s < 0x20 || *s == '"' || *s == '\\')
            fprintf(stream, "\\u%04x", length ? (unsigned)*s : (unsigned)REPLACEMENT_CHARACTER);
        else
            fwrite(s, 1, length, stream);
        s += length ? length : 1;
    }
    fputc('"', stream);
}

void json_member(FILE *stream, const char *separator, const char *key, const char *value, bool verbatim) {
    fprintf(stream, "%s\"%s\": ", separator, key);
    if (verbatim)
        fputs(value, stream);
    else
        json_string(stream, value);
}
