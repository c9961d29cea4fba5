/* The tables of results. A part fills one at a time. When it ends, it goes to the text and to the JSON, and is kept
 * for the summary. */
#ifndef SPEEDTEST_OUTPUT_RESULTS_H
#define SPEEDTEST_OUTPUT_RESULTS_H

#include "support/macros.h"
#include "table.h"
#include <stddef.h>

/* `key` is the name in JSON. A table without rows is not written. */
void results_begin(const char *key, const char *title);
void results_row(void);
void results_end(void);

/* A table has a column for each key and label that its rows use. table.h describes those, and the roles. */
void cell_id(const char *key, const char *label, const char *text);
void cell_id_number(const char *key, const char *label, size_t number);
void cell_text(const char *key, const char *label, const char *text);
void cell_number(const char *key, const char *label, int decimals, double value); /* empty unless it is finite */
void cell_count(const char *key, const char *label, size_t count);                /* a detail */

/* If the table is too wide for one piece, the next cell's column is where to split it. */
void cell_starts_group(void);

/* A line under the table's title. A line that the table already has is not repeated. */
void results_note(const char *format, ...) PRINTF_LIKE(1);

/* The same for a line that only the first of the run's tables to ask for it gets. */
void results_note_once(const char *line);

/* The note for a column of ratios: `meaning` starts with its label. */
void results_note_ratio(const char *meaning);

/* The table that was written under `key`, or an empty one. */
const table *results_table(const char *key);

void results_free(void);

#endif
