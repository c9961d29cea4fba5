/* What a run of the shaders' speedtest was asked to do, beyond the speedtest's own options. */
#ifndef SPEEDTEST_SHADERS_REQUEST_H
#define SPEEDTEST_SHADERS_REQUEST_H

#include "speedtest/bench/options.h"
#include <stdbool.h>

enum { MAX_FOLDERS = 16, MAX_WORDS_SIZE = 1024 };

typedef struct request {
    unsigned languages; /* a set */
    const char *folders[MAX_FOLDERS];
    unsigned folder_count, group_size;
    char defines[MAX_WORDS_SIZE], compiler_options[MAX_WORDS_SIZE]; /* with spaces between them */
    bool instances, unchecked;
} request;

void read_request(int argc, char **argv, options *opts, request *out);

#endif
