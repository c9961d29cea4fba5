#include "race.h"
#include "support/system.h"
#include <math.h>
#include <stdlib.h>

enum { MAX_ROUNDS = 99 };

const runner no_rival = {NULL, NULL, NULL};

static int compare_doubles(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static double time_slice(runner r, size_t begin, size_t end) {
    if (!r.run) return 0;
    if (r.prepare) r.prepare(r.job);
    double start = seconds_now();
    r.run(r.job, begin, end);
    return fmax(seconds_now() - start, 1e-9);
}

timing race(runner ours, runner rival, course plan) {
    double our_times[MAX_ROUNDS], rival_times[MAX_ROUNDS], speedups[MAX_ROUNDS], start = seconds_now();
    size_t rounds = 0;
    do {
        our_times[rounds] = rival_times[rounds] = 0;
        /* Strict turns: each always finds the caches as the other left them. */
        for (size_t begin = 0; begin < plan.count; begin += plan.slice) {
            size_t end = plan.count - begin > plan.slice ? begin + plan.slice : plan.count;
            our_times[rounds] += time_slice(ours, begin, end);
            rival_times[rounds] += time_slice(rival, begin, end);
        }
        speedups[rounds] = rival_times[rounds] / our_times[rounds];
    } while (++rounds < MAX_ROUNDS && (rounds < plan.rounds || seconds_now() - start < plan.seconds));
    timing result = {median(our_times, rounds), NAN, NAN};
    if (rival.run) {
        result.rival_seconds = median(rival_times, rounds);
        result.speedup = median(speedups, rounds);
    }
    return result;
}
