/* The time of tbvh_locate and tbvh_get_surface_batch. */
#ifndef SPEEDTEST_CPU_LOOKUPS_H
#define SPEEDTEST_CPU_LOOKUPS_H

#include "speedtest/bench/bench.h"
#include "speedtest/bench/validate.h"
#include <stddef.h>

typedef struct lookup_figures {
    size_t hits;
    double locate_seconds, surface_seconds; /* for each hit */
    tally found;
} lookup_figures;

/* Looks up the hits of the workload's diffuse rays, which come in no useful order, and checks the answers. */
lookup_figures measure_lookups(bench *b, workload *work, unsigned layout, unsigned quality);

#endif
