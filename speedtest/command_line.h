/* The speedtest's flags. */
#ifndef SPEEDTEST_COMMAND_LINE_H
#define SPEEDTEST_COMMAND_LINE_H

#include "bench/options.h"

/* Exits after --help or a mistake. */
void read_command_line(int argc, char **argv, options *out);

#endif
