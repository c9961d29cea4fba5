/* All output. Each fact and cell is given once, and goes out as text and, if asked for, as JSON too. */
#ifndef SPEEDTEST_REPORT_H
#define SPEEDTEST_REPORT_H

#include "support/macros.h"
#include "tiny_bvh.h"

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

enum { EXIT_WRONG_RESULTS = 1, EXIT_TROUBLE = 2 };

/* With `json`, the standard output gets one JSON object and the text moves to the standard error. */
void report_begin(bool json);
void report_end(void);

/* `key` is the name in JSON, and `label` the one in the text. A NULL label leaves a fact out of the text. */
void report_fact(const char *key, const char *label, const char *format, ...) PRINTF_LIKE(3);
void report_count(const char *key, const char *label, size_t count);

/* Lines that are already laid out. */
void report_block(const char *key, const char *title, const char *text);

/* A table has a column for each key that its rows use. It is written when it ends, unless it has no rows. The keys and
 * labels must last until then. */
void table_begin(const char *key, const char *title);
void table_row(void);
void cell_text(const char *key, const char *label, const char *text);
void cell_number(const char *key, const char *label, int decimals, double value);
void cell_count(const char *key, const char *label, size_t count);
void table_end(void);

/* A line on a terminal, which the next output replaces. */
void progress(const char *format, ...) PRINTF_LIKE(1);

void warn(const char *format, ...) PRINTF_LIKE(1);

/* Ends the report with the message, and exits with EXIT_TROUBLE. */
void fail(const char *format, ...) PRINTF_LIKE(1) __attribute__((noreturn));

/* These fail if need be. The memory is zeroed. */
void must(tbvh_status status, const char *action);
void *allocate(size_t count, size_t size);

#endif
