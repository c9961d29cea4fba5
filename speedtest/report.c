#include "report.h"
#include "support/system.h"
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ROWS = 96, MAX_COLUMNS = 24, CELL_SIZE = 256, LINE_SIZE = 8192, PROGRESS_WIDTH = 72 };

typedef struct column {
    const char *key, *label;
    bool numeric;
    char cells[MAX_ROWS][CELL_SIZE]; /* "" where a row has no value */
} column;

static struct {
    const char *key, *title;
    size_t rows, column_count;
    column columns[MAX_COLUMNS];
} table;

static FILE *text_stream, *json_stream;
static bool showing_progress, after_table;

#define FORMAT_LINE(line, format)                                                                                      \
    do {                                                                                                               \
        va_list arguments;                                                                                             \
        va_start(arguments, format);                                                                                   \
        vsnprintf(line, sizeof(line), format, arguments);                                                              \
        va_end(arguments);                                                                                             \
    } while (0)

void progress(const char *format, ...) {
    if (!stderr_is_terminal()) return;
    char line[PROGRESS_WIDTH + 1];
    FORMAT_LINE(line, format);
    fprintf(stderr, "\r%-*s\r", PROGRESS_WIDTH, line);
    showing_progress = line[0] != '\0';
}

static void clear_progress(void) {
    if (showing_progress) progress("%s", "");
}

/* The length of the well-formed UTF-8 sequence of two to four bytes at `s`, or 0. */
static size_t utf8_length(const unsigned char *s) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (s[0] < 0xc0 || s[0] >= 0xf8) return 0;
    size_t length = 2u + (s[0] >= 0xe0) + (s[0] >= 0xf0);
    uint32_t code = s[0] & (0x7fu >> length);
    for (size_t i = 1; i < length; i++) {
        if ((s[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (s[i] & 0x3fu);
    }
    return code >= smallest[length] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) ? length : 0;
}

/* Paths and drivers' names are any bytes, and JSON is UTF-8: what is not becomes U+FFFD. */
static void json_string(const char *text) {
    fputc('"', json_stream);
    for (const unsigned char *s = (const unsigned char *)text; *s;) {
        size_t length = *s < 0x80 ? 1 : utf8_length(s);
        if (length == 0 || *s < 0x20 || *s == '"' || *s == '\\')
            fprintf(json_stream, "\\u%04x", length ? (unsigned)*s : 0xfffdu);
        else
            fwrite(s, 1, length, json_stream);
        s += length ? length : 1;
    }
    fputc('"', json_stream);
}

static void json_member(const char *separator, const char *key, const char *value, bool numeric) {
    if (!json_stream) return;
    fprintf(json_stream, "%s\"%s\": ", separator, key);
    if (numeric)
        fputs(value, json_stream);
    else
        json_string(value);
}

void report_begin(bool json) {
    text_stream = json ? stderr : stdout;
    json_stream = json ? stdout : NULL;
    json_member("{\n  ", "format", "1", true);
}

void report_end(void) {
    clear_progress();
    if (json_stream) fputs("\n}\n", json_stream);
    json_stream = NULL;
}

static void write_fact(const char *key, const char *label, const char *value, bool numeric) {
    clear_progress();
    json_member(",\n  ", key, value, numeric);
    if (!label) return;
    fprintf(text_stream, "%s%-14s%s\n", after_table ? "\n" : "", label, value);
    fflush(text_stream);
    after_table = false;
}

void report_fact(const char *key, const char *label, const char *format, ...) {
    char line[LINE_SIZE];
    FORMAT_LINE(line, format);
    write_fact(key, label, line, false);
}

void report_count(const char *key, const char *label, size_t count) {
    char digits[32];
    snprintf(digits, sizeof digits, "%.0f", (double)count);
    write_fact(key, label, digits, true);
}

static void write_title(const char *title) {
    clear_progress();
    fprintf(text_stream, "\n%s\n\n", title);
    after_table = true;
}

void report_block(const char *key, const char *title, const char *text) {
    write_title(title);
    fputs(text, text_stream);
    fflush(text_stream);
    json_member(",\n  ", key, text, false);
}

void table_begin(const char *key, const char *title) {
    table.key = key;
    table.title = title;
    table.rows = table.column_count = 0;
}

void table_row(void) {
    if (table.rows++ == MAX_ROWS) fail("the table '%s' has too many rows", table.key);
}

static char *find_cell(const char *key, const char *label, bool numeric) {
    size_t place = 0;
    while (place < table.column_count && strcmp(table.columns[place].key, key) != 0) place++;
    if (place == MAX_COLUMNS) fail("the table '%s' has too many columns", table.key);
    column *c = &table.columns[place];
    if (place == table.column_count) {
        table.column_count++;
        memset(c, 0, sizeof *c);
        c->key = key;
        c->label = label;
        c->numeric = numeric;
    }
    return c->cells[table.rows - 1];
}

void cell_text(const char *key, const char *label, const char *text) {
    snprintf(find_cell(key, label, false), CELL_SIZE, "%s", text);
}

void cell_number(const char *key, const char *label, int decimals, double value) {
    char *cell = find_cell(key, label, true);
    if (fabs(value) < HUGE_VAL) snprintf(cell, CELL_SIZE, "%.*f", decimals, value);
}

void cell_count(const char *key, const char *label, size_t count) { cell_number(key, label, 0, (double)count); }

static int column_width(const column *c) {
    size_t width = strlen(c->label);
    for (size_t row = 0; row < table.rows; row++)
        if (strlen(c->cells[row]) > width) width = strlen(c->cells[row]);
    return (int)width;
}

/* Aligned for a terminal, and Markdown for pasting. Line 0 holds the labels and line 1 the rule. */
static void write_text_table(void) {
    write_title(table.title);
    for (size_t line = 0; line < table.rows + 2; line++) {
        for (const column *c = table.columns; c < table.columns + table.column_count; c++) {
            int width = column_width(c);
            fputc('|', text_stream);
            if (line == 1)
                for (int i = -1; i <= width; i++) fputc(i == width && c->numeric ? ':' : '-', text_stream);
            else
                fprintf(text_stream, " %*s ", c->numeric ? width : -width, line ? c->cells[line - 2] : c->label);
        }
        fputs("|\n", text_stream);
    }
    fflush(text_stream);
}

static void write_json_table(void) {
    json_member(",\n  ", table.key, "[", true);
    for (size_t row = 0; row < table.rows; row++) {
        const char *separator = "";
        fputs(row ? ",\n    {" : "\n    {", json_stream);
        for (const column *c = table.columns; c < table.columns + table.column_count; c++) {
            if (!c->cells[row][0]) continue;
            json_member(separator, c->key, c->cells[row], c->numeric);
            separator = ", ";
        }
        fputc('}', json_stream);
    }
    fputs("\n  ]", json_stream);
}

void table_end(void) {
    if (table.rows == 0) return;
    write_text_table();
    if (json_stream) write_json_table();
}

void warn(const char *format, ...) {
    char line[LINE_SIZE];
    FORMAT_LINE(line, format);
    clear_progress();
    fprintf(stderr, "speedtest: %s\n", line);
}

void fail(const char *format, ...) {
    char line[LINE_SIZE];
    FORMAT_LINE(line, format);
    json_member(",\n  ", "error", line, false);
    report_end();
    warn("%s", line);
    exit(EXIT_TROUBLE);
}

void must(tbvh_status status, const char *action) {
    if (status != TBVH_OK) fail("cannot %s: %s", action, tbvh_status_text(status));
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) fail("out of memory; --quick needs less");
    return memory;
}
