/* Times one piece of work, or two against each other. The two take turns on short slices, so that a change in the
 * machine's speed affects both. */
#ifndef SPEEDTEST_BENCH_TIMING_H
#define SPEEDTEST_BENCH_TIMING_H

#include <stddef.h>

enum { MAX_ROUNDS = 99 };

typedef struct timed_work {
    void (*run)(void *job, size_t begin, size_t end); /* NULL if there is no work */
    void (*prepare)(void *job);                       /* before each run, and not timed; may be NULL */
    void *job;
} timed_work;

typedef struct schedule {
    size_t count, slice; /* a round runs the range from 0 to `count`, a slice at a time */
    unsigned min_rounds;
    double min_seconds; /* rounds are added, up to MAX_ROUNDS, until they have taken this long */
} schedule;

/* Medians over the rounds. The last two are NAN if the other work is no_work. */
typedef struct timing {
    double seconds, other_seconds;
    double speedup; /* the other's time over the first's, in the same round */
} timing;

extern const timed_work no_work;

timing time_pair(timed_work first, timed_work other, schedule plan);

/* The median seconds of a round. */
double time_alone(timed_work work, schedule plan);

/* Sorts the values. */
double median(double *values, size_t count);

#endif
