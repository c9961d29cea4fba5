#include "table.h"
#include "report.h"
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

void table_add_row(table *t) {
    char **cells = (char **)allocate((t->row_count + 1) * MAX_COLUMNS, sizeof(char *));
    if (t->cells) memcpy(cells, t->cells, t->row_count * MAX_COLUMNS * sizeof(char *));
    free(t->cells);
    t->cells = cells;
    t->row_count++;
}

static bool same_name(const char *a, const char *b) { return a && b ? strcmp(a, b) == 0 : a == b; }

static bool same_column(const column *a, const column *b) {
    return same_name(a->key, b->key) && same_name(a->label, b->label);
}

void table_set(table *t, const column *c, const char *text) {
    size_t index = 0;
    while (index < t->column_count && !same_column(&t->columns[index], c)) index++;
    if (index == MAX_COLUMNS) fail("a table has more than %d columns", MAX_COLUMNS);
    if (index == t->column_count) t->columns[t->column_count++] = *c;
    char **cell = &t->cells[(t->row_count - 1) * MAX_COLUMNS + index];
    free(*cell);
    *cell = copy_text(text);
}

const char *table_cell(const table *t, size_t row, size_t column_index) {
    const char *text = t->cells[row * MAX_COLUMNS + column_index];
    return text ? text : "";
}

const char *table_value(const table *t, size_t row, const char *key) {
    for (size_t i = 0; i < t->column_count; i++)
        if (same_name(t->columns[i].key, key)) return table_cell(t, row, i);
    return "";
}

void table_clear(table *t) {
    for (size_t i = 0; i < t->row_count * MAX_COLUMNS; i++) free(t->cells[i]);
    free(t->cells);
    memset(t, 0, sizeof *t);
}
