/* The output's streams, its single facts, and errors. A fact is given once, and goes to the text and to the JSON. */
#ifndef SPEEDTEST_OUTPUT_REPORT_H
#define SPEEDTEST_OUTPUT_REPORT_H

#include "support/macros.h"
#include "tiny_bvh.h"
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

enum { EXIT_WRONG_RESULTS = 1, EXIT_TROUBLE = 2 };

/* With `json`, the standard output gets one JSON object and the text moves to the standard error. */
void report_begin(bool json);
void report_end(void);

/* `key` is the name in JSON, and `label` the one in the text. A NULL label leaves a fact out of the text. */
void report_fact(const char *key, const char *label, const char *format, ...) PRINTF_LIKE(3);
void report_count(const char *key, const char *label, size_t count);

/* The value that was reported under `key`, or NULL. */
const char *reported_fact(const char *key);

/* Starts a section of the text with a blank line and the title. Returns the text's stream. */
FILE *report_section(const char *title);

/* Adds a member to the JSON object, as json_member does. Returns the JSON's stream, or NULL if there is no JSON. */
FILE *report_json_member(const char *key, const char *value, bool verbatim);

/* A line on a terminal, which the next output replaces. */
void progress(const char *format, ...) PRINTF_LIKE(1);

void warn(const char *format, ...) PRINTF_LIKE(1);

/* Ends the report with the message, and exits with EXIT_TROUBLE. The message stays on one line, for scripts. */
NORETURN void fail(const char *format, ...) PRINTF_LIKE(1);

/* These fail if need be. The caller frees the memory, which `allocate` zeroes. */
void must(tbvh_status status, const char *action);
void *allocate(size_t count, size_t size);
char *copy_text(const char *text);

#endif
