#include "table_text.h"
#include "table.h"
#include "text.h"
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { CELL_MARGINS = 3 };       /* "| " before a cell and " " after it; one more "|" ends the line */
enum { MIN_WRAPPED_WIDTH = 12 }; /* a column of text is never made narrower than this */

/* Some of a table's columns, with their widths. */
typedef struct column_list {
    size_t count, indices[MAX_COLUMNS], widths[MAX_COLUMNS];
} column_list;

static void add_column(column_list *list, size_t index, size_t width) {
    list->indices[list->count] = index;
    list->widths[list->count++] = width;
}

static size_t line_width(const column_list *list) {
    size_t width = 1;
    for (size_t i = 0; i < list->count; i++) width += list->widths[i] + CELL_MARGINS;
    return width;
}

/* ---- Choosing the columns ---- */

/* The value that the column has throughout: "" if it is empty, and NULL if it has to be printed. */
static const char *constant_of(const table *t, size_t index) {
    const column_role role = t->columns[index].role;
    const char *value = NULL;
    for (size_t row = 0; row < t->row_count; row++) {
        const char *cell = table_cell(t, row, index);
        if (!*cell && role == COLUMN_DETAIL) continue;
        if (value && strcmp(cell, value) != 0) return NULL;
        value = cell;
    }
    if (!value || !*value) return "";
    return t->row_count == 1 && role == COLUMN_VALUE ? NULL : value;
}

static size_t natural_width(const table *t, size_t index) {
    size_t width = strlen(t->columns[index].label);
    for (size_t row = 0; row < t->row_count; row++)
        if (strlen(table_cell(t, row, index)) > width) width = strlen(table_cell(t, row, index));
    return width;
}

/* Takes from the widest column of text, a character at a time, until the line fits or none can be narrower. */
static void narrow_texts(const table *t, column_list *list) {
    while (line_width(list) > TEXT_WIDTH) {
        size_t *widest = NULL;
        for (size_t i = 0; i < list->count; i++) {
            const column *c = &t->columns[list->indices[i]];
            size_t *width = &list->widths[i];
            if (c->numeric || *width <= MIN_WRAPPED_WIDTH || *width <= strlen(c->label)) continue;
            if (!widest || *width > *widest) widest = width;
        }
        if (!widest) return;
        --*widest;
    }
}

/* The ID columns of `all`, and its other columns from `begin` up to `end`. */
static column_list make_piece(const table *t, const column_list *all, size_t begin, size_t end) {
    column_list piece = {0, {0}, {0}};
    for (size_t i = 0; i < all->count; i++)
        if (t->columns[all->indices[i]].role == COLUMN_ID || (i >= begin && i < end))
            add_column(&piece, all->indices[i], all->widths[i]);
    return piece;
}

/* Where the piece that starts at `begin` ends: at the last start of a group that fits, or else as late as fits. */
static size_t end_of_piece(const table *t, const column_list *all, size_t begin) {
    size_t group_start = 0;
    for (size_t i = begin + 1; i < all->count; i++) {
        if (t->columns[all->indices[i]].starts_group) group_start = i;
        const column_list longer = make_piece(t, all, begin, i + 1);
        if (line_width(&longer) > TEXT_WIDTH) return group_start ? group_start : i;
    }
    return all->count;
}

/* ---- Printing ---- */

static void print_repeated(FILE *stream, char c, size_t count) {
    while (count-- > 0) fputc(c, stream);
}

/* Takes as many lines as the longest of the texts needs, and leaves each of them at its end. */
static void print_row(FILE *stream, const table *t, const column_list *list, const char **texts) {
    for (bool more = true; more;) {
        more = false;
        for (size_t i = 0; i < list->count; i++) {
            const char *start = texts[i];
            const size_t length = text_next_line(&texts[i], list->widths[i]), padding = list->widths[i] - length;
            const size_t before = t->columns[list->indices[i]].numeric ? padding : 0;
            fputc('|', stream);
            print_repeated(stream, ' ', before + 1);
            text_write(stream, start, length);
            print_repeated(stream, ' ', padding - before + 1);
            more = more || *texts[i];
        }
        fputs("|\n", stream);
    }
}

static void print_piece(FILE *stream, const table *t, const column_list *list) {
    const char *texts[MAX_COLUMNS];
    for (size_t i = 0; i < list->count; i++) texts[i] = t->columns[list->indices[i]].label;
    fputc('\n', stream);
    print_row(stream, t, list, texts);
    for (size_t i = 0; i < list->count; i++) {
        fputc('|', stream);
        print_repeated(stream, '-', list->widths[i] + 1);
        fputc(t->columns[list->indices[i]].numeric ? ':' : '-', stream);
    }
    fputs("|\n", stream);
    for (size_t row = 0; row < t->row_count; row++) {
        for (size_t i = 0; i < list->count; i++) texts[i] = table_cell(t, row, list->indices[i]);
        print_row(stream, t, list, texts);
    }
}

void table_print(FILE *stream, const table *t, bool follows_table) {
    char constants[TEXT_SIZE] = "";
    column_list varying = {0, {0}, {0}};
    for (size_t i = 0; i < t->column_count; i++) {
        if (!t->columns[i].label) continue;
        const char *constant = constant_of(t, i);
        if (!constant)
            add_column(&varying, i, natural_width(t, i));
        else if (*constant)
            text_append(constants, ", ", "%s%s=%s", *constants ? "" : "Throughout: ", t->columns[i].label, constant);
    }
    if (*constants && follows_table) fputc('\n', stream);
    if (*constants) text_write_paragraph(stream, constants);

    narrow_texts(t, &varying);
    size_t begin = 0;
    while (begin < varying.count && t->columns[varying.indices[begin]].role == COLUMN_ID) begin++;
    while (begin < varying.count) {
        const size_t end = end_of_piece(t, &varying, begin);
        const column_list piece = make_piece(t, &varying, begin, end);
        print_piece(stream, t, &piece);
        begin = end;
    }
    fflush(stream);
}
