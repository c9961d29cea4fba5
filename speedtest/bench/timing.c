#include "timing.h"
#include "support/system.h"
#include <math.h>
#include <stdlib.h>

/* Work that is too quick for the clock counts as this, so that every speed is finite. */
#define MIN_SECONDS 1e-9

const timed_work no_work = {NULL, NULL, NULL};

static int compare_doubles(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static double time_slice(timed_work work, size_t begin, size_t end) {
    if (!work.run) return 0;
    if (work.prepare) work.prepare(work.job);
    double start = seconds_now();
    work.run(work.job, begin, end);
    return fmax(seconds_now() - start, MIN_SECONDS);
}

timing time_pair(timed_work first, timed_work other, schedule plan) {
    double times[MAX_ROUNDS], other_times[MAX_ROUNDS], speedups[MAX_ROUNDS], start = seconds_now();
    size_t rounds = 0;
    do {
        times[rounds] = other_times[rounds] = 0;
        /* They alternate strictly, so that each always finds the caches as the other left them. */
        for (size_t begin = 0; begin < plan.count; begin += plan.slice) {
            size_t end = plan.count - begin > plan.slice ? begin + plan.slice : plan.count;
            times[rounds] += time_slice(first, begin, end);
            other_times[rounds] += time_slice(other, begin, end);
        }
        speedups[rounds] = other_times[rounds] / times[rounds];
    } while (++rounds < MAX_ROUNDS && (rounds < plan.min_rounds || seconds_now() - start < plan.min_seconds));
    timing result = {median(times, rounds), NAN, NAN};
    if (other.run) {
        result.other_seconds = median(other_times, rounds);
        result.speedup = median(speedups, rounds);
    }
    return result;
}

double time_alone(timed_work work, schedule plan) { return time_pair(work, no_work, plan).seconds; }
