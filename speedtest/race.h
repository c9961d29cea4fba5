/* Times one piece of work, or two against each other. They take turns on short slices, so that a change in the
 * machine's speed falls on both. */
#ifndef SPEEDTEST_RACE_H
#define SPEEDTEST_RACE_H

#include <stddef.h>

typedef struct runner {
    void (*run)(void *job, size_t begin, size_t end); /* NULL = there is no such runner */
    void (*prepare)(void *job);                       /* before each run, outside the time; may be NULL */
    void *job;
} runner;

typedef struct course {
    size_t count, slice; /* a round runs the range from 0 to `count`, a slice at a time */
    unsigned rounds;     /* the least */
    double seconds;      /* more rounds are run until the race has taken this long */
} course;

/* Medians over the rounds. The last two are NAN without a rival. */
typedef struct timing {
    double seconds, rival_seconds;
    double speedup; /* the rival's time over ours, in the same round */
} timing;

extern const runner no_rival;

timing race(runner ours, runner rival, course plan);

/* Sorts the values. */
double median(double *values, size_t count);

#endif
