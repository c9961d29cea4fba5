#include "flags.h"
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

flag flag_switch(const char *name, const char *help, bool *target) {
    const flag f = {FLAG_SWITCH, name, "", help, target, 0, 0, NULL};
    return f;
}

flag flag_number(const char *name, const char *help, unsigned *target, unsigned least, unsigned most) {
    const flag f = {FLAG_NUMBER, name, "N", help, target, least, most, NULL};
    return f;
}

flag flag_text(const char *name, const char *value_name, const char *help, const char **target) {
    const flag f = {FLAG_TEXT, name, value_name, help, target, 0, 0, NULL};
    return f;
}

flag flag_custom(const char *name, const char *value_name, const char *help, flag_reader *read, void *target) {
    const flag f = {FLAG_CUSTOM, name, value_name, help, target, 0, 0, read};
    return f;
}

flag flag_heading(const char *text) {
    const flag f = {FLAG_HEADING, "", "", text, NULL, 0, 0, NULL};
    return f;
}

bool flags_read_number(const char *text, unsigned least, unsigned most, unsigned *number) {
    char *end = NULL;
    const long long value = strtoll(text, &end, 10);
    if (end == text || *end || value < least || value > most) return false;
    *number = (unsigned)value;
    return true;
}

/* The flag that `argument` names, alone or before "=VALUE". NULL if there is none. */
static const flag *find_flag(const flag_set *set, const char *argument) {
    for (const flag *f = set->flags; f < set->flags + set->count; f++) {
        const size_t length = strlen(f->name);
        if (f->type == FLAG_HEADING || strncmp(argument, f->name, length) != 0) continue;
        if (argument[length] == '\0' || (argument[length] == '=' && f->type != FLAG_SWITCH)) return f;
    }
    return NULL;
}

static flags_status store_value(const flag_set *set, const flag *f, const char *value) {
    if (!value || (!*value && set->empty_is_missing)) return FLAGS_NO_VALUE;
    if (f->type == FLAG_NUMBER)
        return flags_read_number(value, f->least, f->most, (unsigned *)f->target) ? FLAGS_OK : FLAGS_BAD_NUMBER;
    if (f->type == FLAG_TEXT)
        *(const char **)f->target = value;
    else
        f->read(f->target, value);
    return FLAGS_OK;
}

static flags_result make_result(flags_status status, const flag *failed, const char *argument) {
    const flags_result result = {status, failed, argument};
    return result;
}

flags_result flags_parse(const flag_set *set, int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) return make_result(FLAGS_HELP, NULL, argv[i]);

    for (int i = 1; i < argc; i++) {
        const char *argument = argv[i];
        if (argument[0] != '-') {
            if (!set->file || *set->file) return make_result(FLAGS_EXTRA_FILE, NULL, argument);
            *set->file = argument;
            continue;
        }
        const flag *f = find_flag(set, argument);
        if (!f) return make_result(FLAGS_UNKNOWN, NULL, argument);
        if (f->type == FLAG_SWITCH) {
            *(bool *)f->target = true;
            continue;
        }
        const char *equals = strchr(argument, '=');
        const char *value = equals ? equals + 1 : argv[++i]; /* argv[argc] is NULL */
        const flags_status status = store_value(set, f, value);
        if (status != FLAGS_OK) return make_result(status, f, value);
    }
    return make_result(FLAGS_OK, NULL, NULL);
}

static int label_width(const flag *f) { return (int)(strlen(f->name) + 1 + strlen(f->value_name)); }

/* A number outside the flag's range, like a NULL text, stands for "not given" and is no default. */
static void print_default(const flag *f) {
    if (f->type == FLAG_NUMBER && *(const unsigned *)f->target >= f->least)
        printf(" (default %u)", *(const unsigned *)f->target);
    if (f->type == FLAG_TEXT && *(const char **)f->target) printf(" (default %s)", *(const char **)f->target);
}

void flags_print_help(const flag_set *set) {
    int width = 0;
    for (const flag *f = set->flags; f < set->flags + set->count; f++)
        if (label_width(f) > width) width = label_width(f);
    for (const flag *f = set->flags; f < set->flags + set->count; f++) {
        if (f->type != FLAG_HEADING) printf("  %s %s%*s  ", f->name, f->value_name, width - label_width(f), "");
        fputs(f->help, stdout);
        print_default(f);
        putchar('\n');
    }
}
