#include "markdown.h"
#include "report.h"
#include "table.h"
#include "table_text.h"
#include "text.h"
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Ends the text at the first `separator`, and returns it. *text moves past the separator. */
static char *split_off(char **text, char separator) {
    char *start = *text, *end = strchr(start, separator);
    *text = end ? end + 1 : start + strlen(start);
    if (end) *end = '\0';
    return start;
}

static char *trim(char *text) {
    text += strspn(text, " ");
    for (size_t end = strlen(text); end > 0 && text[end - 1] == ' '; end--) text[end - 1] = '\0';
    return text;
}

/* Splits a line such as "| a | b |" into its cells, and returns their number. */
static size_t split_cells(char *line, char *cells[MAX_COLUMNS]) {
    size_t count = 0;
    split_off(&line, '|');
    while (*line && count < MAX_COLUMNS) cells[count++] = trim(split_off(&line, '|'));
    return count;
}

/* A table starts with a line of labels and then a rule, in which a ':' marks each column of numbers. */
static bool starts_table(const char *text) {
    const char *second_line = strchr(text, '\n');
    return text[0] == '|' && second_line && strncmp(second_line + 1, "|-", 2) == 0;
}

/* Prints the table at *text, and moves past it. */
static void print_table(FILE *stream, char **text, bool follows_table) {
    table t;
    memset(&t, 0, sizeof t);
    char *labels[MAX_COLUMNS], *rules[MAX_COLUMNS], *cells[MAX_COLUMNS];
    const size_t label_count = split_cells(split_off(text, '\n'), labels);
    const size_t rule_count = split_cells(split_off(text, '\n'), rules);
    while (**text == '|') {
        const size_t cell_count = split_cells(split_off(text, '\n'), cells);
        table_add_row(&t);
        for (size_t i = 0; i < cell_count && i < label_count && i < rule_count; i++) {
            const column c = {NULL, labels[i], COLUMN_VALUE, strchr(rules[i], ':') != NULL, false};
            table_set(&t, &c, cells[i]);
        }
    }
    table_print(stream, &t, follows_table);
    table_clear(&t);
}

void report_markdown(const char *key, const char *title, const char *note, const char *markdown) {
    FILE *stream = report_section(title);
    text_write_paragraph(stream, note);
    char *copy = copy_text(markdown);
    bool follows_table = false;
    for (char *text = copy; *text; text += strspn(text, "\n")) {
        const bool is_table = starts_table(text);
        if (is_table) {
            print_table(stream, &text, follows_table);
        } else {
            if (follows_table) fputc('\n', stream);
            text_write_paragraph(stream, split_off(&text, '\n'));
        }
        follows_table = is_table;
    }
    free(copy);
    report_json_member(key, markdown, false);
}
