/* The parser of command lines, for the speedtest and the examples. It prints no error: each program words its own. */
#ifndef SUPPORT_FLAGS_H
#define SUPPORT_FLAGS_H

#include <stdbool.h>
#include <stddef.h>

typedef void flag_reader(void *target, const char *value);

typedef enum { FLAG_HEADING, FLAG_SWITCH, FLAG_NUMBER, FLAG_TEXT, FLAG_CUSTOM } flag_type;

typedef struct flag {
    flag_type type;
    const char *name, *value_name, *help;
    void *target;         /* what it holds beforehand is the default */
    unsigned least, most; /* for FLAG_NUMBER */
    flag_reader *read;    /* for FLAG_CUSTOM */
} flag;

/* A switch takes no value. The others take theirs from the next argument, or from after an '='. */
flag flag_switch(const char *name, const char *help, bool *target);
flag flag_number(const char *name, const char *help, unsigned *target, unsigned least, unsigned most);
flag flag_text(const char *name, const char *value_name, const char *help, const char **target);

/* `read` is called each time that the flag is given, and reports its own errors. */
flag flag_custom(const char *name, const char *value_name, const char *help, flag_reader *read, void *target);

/* Not a flag, but a line of its own in the help. */
flag flag_heading(const char *text);

typedef struct flag_set {
    const flag *flags;
    size_t count;
    const char **file;     /* receives the one argument that is no flag; NULL if none is allowed */
    bool empty_is_missing; /* whether "" counts as no value at all */
} flag_set;

typedef enum {
    FLAGS_OK,
    FLAGS_HELP, /* --help or -h is among the arguments, and nothing has been set */
    FLAGS_UNKNOWN,
    FLAGS_EXTRA_FILE,
    FLAGS_NO_VALUE,
    FLAGS_BAD_NUMBER
} flags_status;

typedef struct flags_result {
    flags_status status;
    const flag *failed;   /* with FLAGS_NO_VALUE and FLAGS_BAD_NUMBER */
    const char *argument; /* the argument or value at fault */
} flags_result;

/* Sets the flags' targets from left to right, and stops at the first mistake. */
flags_result flags_parse(const flag_set *set, int argc, char **argv);

/* Prints a line for each flag to the standard output, with its default if it has one. */
void flags_print_help(const flag_set *set);

/* Whether all of `text` is a whole number from `least` to `most`. If so, `number` receives it. */
bool flags_read_number(const char *text, unsigned least, unsigned most, unsigned *number);

#endif
