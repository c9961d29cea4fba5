#include "arguments.h"
#include "options.h"
#include "speedtest/output/report.h"
#include "speedtest/output/text.h"
#include "support/camera.h"
#include "support/flags.h"
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

unsigned find_name(const char *flag_name, const char *word, size_t length, const char *const *names, unsigned count) {
    char choices[TEXT_SIZE] = "";
    for (unsigned i = 0; i < count; i++) {
        if (strlen(names[i]) == length && strncmp(names[i], word, length) == 0) return i;
        text_append(choices, ", ", "%s", names[i]);
    }
    fail("%s: '%.*s' is not one of %s", flag_name, (int)length, word, choices);
}

unsigned parse_list(const char *flag_name, const char *list, const char *const *names, unsigned count, unsigned all) {
    unsigned set = 0;
    for (;; list++) {
        size_t length = strcspn(list, ",");
        bool is_all = length == strlen("all") && strncmp(list, "all", length) == 0;
        set |= is_all ? all : 1u << find_name(flag_name, list, length, names, count);
        list += length;
        if (!*list) return set;
    }
}

unsigned full_set(unsigned count) { return (1u << count) - 1; }

void fail_on_number(const char *flag_name, const char *text, unsigned least, unsigned most) {
    fail("%s: '%s' is not a whole number from %u to %u", flag_name, text, least, most);
}

void read_layouts(void *set, const char *list) {
    *(unsigned *)set = parse_list("--layout", list, layout_names, LAYOUTS, full_set(LAYOUTS));
}

void read_qualities(void *set, const char *list) {
    *(unsigned *)set = parse_list("--quality", list, quality_names, QUALITIES, full_set(QUALITIES));
}

void read_camera(void *view, const char *text) {
    const char *mistake = camera_parse(text, (camera *)view);
    if (mistake) fail("--camera: %s", mistake);
}

void parse_or_exit(const flag_set *set, int argc, char **argv, void (*print_help)(const flag_set *)) {
    const flags_result result = flags_parse(set, argc, argv);
    const flag *f = result.failed;
    switch (result.status) {
    case FLAGS_OK: return;
    case FLAGS_HELP: print_help(set); exit(EXIT_SUCCESS);
    case FLAGS_UNKNOWN: fail("unknown option '%s'; see --help", result.argument);
    case FLAGS_EXTRA_FILE: fail("one scene at a time, but got '%s' and '%s'", *set->file, result.argument);
    case FLAGS_NO_VALUE: fail("%s needs a value; see --help", f->name);
    case FLAGS_BAD_NUMBER: fail_on_number(f->name, result.argument, f->least, f->most);
    }
}
