/* The parts of the speedtest, which --only chooses from. */
#ifndef SPEEDTEST_PARTS_H
#define SPEEDTEST_PARTS_H

#include "bench/bench.h"
#include <stdbool.h>

struct device;

/* A set of parts is the bits of an unsigned. */
enum { MAX_PARTS = 31 };

enum {
    PART_OPT_IN = 1,    /* runs only when it is named, which keeps a run without arguments near a minute */
    PART_UNPROFILED = 2 /* runs before the profile of --stats starts, as that would change what it measures */
};

typedef struct part {
    const char *name, *about;
    void (*on_cpu)(bench *b);                  /* may be NULL */
    void (*on_device)(const struct device *d); /* may be NULL, and always is in a build without OpenCL */
    unsigned traits;
} part;

/* They run in this order: first all that is on the CPU, then all that is on the device. */
extern const part parts[];
extern const unsigned part_count;

#endif
