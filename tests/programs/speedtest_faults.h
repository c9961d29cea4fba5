/* Which fault the environment asks the faulty speedtest for. */
#ifndef TESTS_PROGRAMS_SPEEDTEST_FAULTS_H
#define TESTS_PROGRAMS_SPEEDTEST_FAULTS_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static inline bool fault_is(const char *name) {
    const char *fault = getenv("FAULT");
    return fault && strcmp(fault, name) == 0;
}

#endif
