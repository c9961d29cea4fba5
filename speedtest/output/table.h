/* A table in memory. Its cells are text, so the printed table, the JSON and the summary show the same digits. */
#ifndef SPEEDTEST_OUTPUT_TABLE_H
#define SPEEDTEST_OUTPUT_TABLE_H

#include <stdbool.h>
#include <stddef.h>

enum { MAX_COLUMNS = 32 };

/* How a column is printed. One that is constant is left out, and its value is stated once above the table. */
typedef enum {
    COLUMN_ID,    /* says what its row is about, and is repeated in each piece of a table that has to be split */
    COLUMN_VALUE, /* what the table is there to show: it stays in a table of one row */
    COLUMN_DETAIL /* is constant even if it is empty in the rows to which it does not apply */
} column_role;

typedef struct column {
    const char *key;   /* the name in JSON; NULL for a column of the text alone */
    const char *label; /* the name in the text; NULL for a column of the JSON alone */
    column_role role;
    bool numeric;
    bool starts_group; /* a table that is too wide is best split before this column */
} column;

typedef struct table {
    column columns[MAX_COLUMNS];
    size_t column_count, row_count;
    char **cells; /* MAX_COLUMNS for each row; NULL where a row has no value */
} table;

/* A zeroed table is empty. */
void table_add_row(table *t);

/* Sets a cell of the last row to a copy of the text, and adds the column if it is new. The column's names must last
 * as long as the table. */
void table_set(table *t, const column *c, const char *text);

/* These give "" for a cell without a value, and for a key that no column has. */
const char *table_cell(const table *t, size_t row, size_t column_index);
const char *table_value(const table *t, size_t row, const char *key);

/* Frees the cells, and leaves the table empty. */
void table_clear(table *t);

#endif
