/* Writes the members of JSON objects. */
#ifndef SPEEDTEST_OUTPUT_JSON_H
#define SPEEDTEST_OUTPUT_JSON_H

#include <stdbool.h>
#include <stdio.h>

/* Writes `separator`, then the key and the value. A value is a string, unless it is `verbatim`, as a number is. */
void json_member(FILE *stream, const char *separator, const char *key, const char *value, bool verbatim);

#endif
