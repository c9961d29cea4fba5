/* Reading a command line's values, for the speedtest and for that of the shaders. A mistake ends the program. */
#ifndef SPEEDTEST_BENCH_ARGUMENTS_H
#define SPEEDTEST_BENCH_ARGUMENTS_H

#include "support/flags.h"
#include "support/macros.h"
#include <stddef.h>

/* The index among `names` of the first `length` characters of `word`. */
unsigned find_name(const char *flag_name, const char *word, size_t length, const char *const *names, unsigned count);

/* The set of the names in a list with commas, in which "all" stands for the set `all`. */
unsigned parse_list(const char *flag_name, const char *list, const char *const *names, unsigned count, unsigned all);
unsigned full_set(unsigned count);

NORETURN void fail_on_number(const char *flag_name, const char *text, unsigned least, unsigned most);

/* The readers of --layout, --quality and --camera. */
void read_layouts(void *set, const char *list);
void read_qualities(void *set, const char *list);
void read_camera(void *view, const char *text);

void parse_or_exit(const flag_set *set, int argc, char **argv, void (*print_help)(const flag_set *));

#endif
