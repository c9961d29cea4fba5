#include "report.h"
#include "json.h"
#include "support/system.h"
#include "text.h"
#include "tiny_bvh.h"
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PROGRESS_WIDTH = 72 };

typedef struct fact {
    struct fact *previous;
    const char *key;
    char *value;
} fact;

static const char message_prefix[] = "speedtest: ";
static FILE *text_stream, *json_stream;
static bool showing_progress, in_section;
static fact *last_fact;

void progress(const char *format, ...) {
    if (!stderr_is_terminal()) return;
    char line[PROGRESS_WIDTH + 1];
    FORMAT_ARGUMENTS(line, format);
    fprintf(stderr, "\r%-*s\r", PROGRESS_WIDTH, line);
    showing_progress = line[0] != '\0';
}

static void clear_progress(void) {
    if (showing_progress) progress("%s", "");
}

void report_begin(bool json) {
    text_stream = json ? stderr : stdout;
    json_stream = json ? stdout : NULL;
    if (json) json_member(json_stream, "{\n  ", "format", "1", true);
}

void report_end(void) {
    clear_progress();
    if (json_stream) fputs("\n}\n", json_stream);
    json_stream = NULL;
    while (last_fact) {
        fact *f = last_fact;
        last_fact = f->previous;
        free(f->value);
        free(f);
    }
}

FILE *report_json_member(const char *key, const char *value, bool verbatim) {
    if (json_stream) json_member(json_stream, ",\n  ", key, value, verbatim);
    return json_stream;
}

static void add_fact(const char *key, const char *label, const char *value, bool numeric) {
    fact *f = (fact *)allocate(1, sizeof(fact));
    f->previous = last_fact;
    f->key = key;
    f->value = copy_text(value);
    last_fact = f;

    clear_progress();
    report_json_member(key, value, numeric);
    if (!label) return;
    if (in_section) fputc('\n', text_stream);
    in_section = false;
    text_write_labelled(text_stream, label, LABEL_WIDTH, value, SIZE_MAX);
    fflush(text_stream);
}

void report_fact(const char *key, const char *label, const char *format, ...) {
    char value[TEXT_SIZE];
    FORMAT_ARGUMENTS(value, format);
    add_fact(key, label, value, false);
}

void report_count(const char *key, const char *label, size_t count) {
    char digits[32];
    snprintf(digits, sizeof digits, "%.0f", (double)count);
    add_fact(key, label, digits, true);
}

const char *reported_fact(const char *key) {
    for (const fact *f = last_fact; f; f = f->previous)
        if (strcmp(f->key, key) == 0) return f->value;
    return NULL;
}

FILE *report_section(const char *title) {
    clear_progress();
    fputc('\n', text_stream);
    text_write_paragraph(text_stream, title);
    in_section = true;
    return text_stream;
}

void warn(const char *format, ...) {
    char message[TEXT_SIZE];
    FORMAT_ARGUMENTS(message, format);
    clear_progress();
    text_write_labelled(stderr, message_prefix, strlen(message_prefix), message, SIZE_MAX);
}

void fail(const char *format, ...) {
    char message[TEXT_SIZE];
    FORMAT_ARGUMENTS(message, format);
    report_json_member("error", message, false);
    report_end();
    fprintf(stderr, "%s%s\n", message_prefix, message);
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

char *copy_text(const char *text) {
    const size_t size = strlen(text) + 1;
    return (char *)memcpy(allocate(size, 1), text, size);
}
