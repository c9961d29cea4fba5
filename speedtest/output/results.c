#include "results.h"
#include "json.h"
#include "report.h"
#include "table.h"
#include "table_text.h"
#include "text.h"
#include <math.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NOTES = 8 };
enum { NUMBER_SIZE = 400 }; /* holds the largest double, written out in full */

typedef struct result_table {
    struct result_table *previous;
    const char *key, *title;
    char *notes[MAX_NOTES];
    size_t note_count;
    table contents;
} result_table;

static result_table *current;
static bool next_starts_group;

void results_begin(const char *key, const char *title) {
    result_table *r = (result_table *)allocate(1, sizeof(result_table));
    r->previous = current;
    r->key = key;
    r->title = title;
    current = r;
}

void results_row(void) { table_add_row(&current->contents); }

static void set_cell(const char *key, const char *label, column_role role, bool numeric, const char *text) {
    const column c = {key, label, role, numeric, next_starts_group};
    next_starts_group = false;
    table_set(&current->contents, &c, text);
}

static void set_number(const char *key, const char *label, column_role role, int decimals, double value) {
    char digits[NUMBER_SIZE] = "";
    if (fabs(value) < HUGE_VAL) snprintf(digits, sizeof digits, "%.*f", decimals, value);
    set_cell(key, label, role, true, digits);
}

void cell_id(const char *key, const char *label, const char *text) { set_cell(key, label, COLUMN_ID, false, text); }

void cell_id_number(const char *key, const char *label, size_t number) {
    set_number(key, label, COLUMN_ID, 0, (double)number);
}

void cell_text(const char *key, const char *label, const char *text) {
    set_cell(key, label, COLUMN_VALUE, false, text);
}

void cell_number(const char *key, const char *label, int decimals, double value) {
    set_number(key, label, COLUMN_VALUE, decimals, value);
}

void cell_count(const char *key, const char *label, size_t count) {
    set_number(key, label, COLUMN_DETAIL, 0, (double)count);
}

void cell_starts_group(void) { next_starts_group = true; }

static bool has_note(const result_table *r, const char *line) {
    for (size_t i = 0; i < r->note_count; i++)
        if (strcmp(r->notes[i], line) == 0) return true;
    return false;
}

void results_note(const char *format, ...) {
    char line[TEXT_SIZE];
    FORMAT_ARGUMENTS(line, format);
    if (has_note(current, line)) return;
    if (current->note_count == MAX_NOTES) fail("the table '%s' has more than %d notes", current->key, MAX_NOTES);
    current->notes[current->note_count++] = copy_text(line);
}

void results_note_once(const char *line) {
    for (const result_table *r = current; r; r = r->previous)
        if (r->contents.row_count && has_note(r, line)) return;
    results_note("%s", line);
}

void results_note_ratio(const char *meaning) {
    results_note("%s; higher is better.", meaning);
    results_note_once("A ratio is the median of the rounds' ratios, so it may differ from that of the columns.");
}

static void write_json(const char *key, const table *t) {
    FILE *stream = report_json_member(key, "[", true);
    if (!stream) return;
    for (size_t row = 0; row < t->row_count; row++) {
        const char *separator = "";
        fputs(row ? ",\n    {" : "\n    {", stream);
        for (size_t i = 0; i < t->column_count; i++) {
            const char *value = table_cell(t, row, i);
            if (!t->columns[i].key || !*value) continue;
            json_member(stream, separator, t->columns[i].key, value, t->columns[i].numeric);
            separator = ", ";
        }
        fputc('}', stream);
    }
    fputs("\n  ]", stream);
}

void results_end(void) {
    if (current->contents.row_count == 0) return;
    FILE *stream = report_section(current->title);
    for (size_t i = 0; i < current->note_count; i++) text_write_paragraph(stream, current->notes[i]);
    table_print(stream, &current->contents, false);
    write_json(current->key, &current->contents);
}

const table *results_table(const char *key) {
    static table empty;
    for (const result_table *r = current; r; r = r->previous)
        if (strcmp(r->key, key) == 0) return &r->contents;
    return &empty;
}

void results_free(void) {
    while (current) {
        result_table *r = current;
        current = r->previous;
        for (size_t i = 0; i < r->note_count; i++) free(r->notes[i]);
        table_clear(&r->contents);
        free(r);
    }
}
