/* An allocator that counts. */
#ifndef SPEEDTEST_CPU_USAGE_H
#define SPEEDTEST_CPU_USAGE_H

#include "tiny_bvh.h"
#include <stddef.h>

typedef struct usage {
    size_t now, peak;
} usage;

/* `bytes` must outlast the trees that use it. */
tbvh_allocator counting_allocator(usage *bytes);

#endif
