#include "wall_time.h"
#include "device.h"
#include "speedtest/bench/options.h"
#include "speedtest/bench/timing.h"
#include "speedtest/output/results.h"
#include "support/system.h"
#include "tiny_ocl.h"
#include <stddef.h>

/* Runs are added to those of --rounds until there are ENOUGH_RUNS, or until they have taken ENOUGH_SECONDS. */
enum { WARM_UPS = 2, QUICK_WARM_UPS = 1, ENOUGH_RUNS = 15 };
#define ENOUGH_SECONDS 1.0

static wall_time time_once(const device *d, void (*call)(void *job), void (*prepare)(void *job), void *job) {
    if (prepare) prepare(job);
    must_cl(clFinish(d->info->queue), "finish the device's work");
    wall_time time;
    const double start = seconds_now();
    call(job);
    time.returned = seconds_now() - start;
    must_cl(clFinish(d->info->queue), "finish the device's work");
    time.finished = seconds_now() - start;
    return time;
}

wall_time time_to_finish(const device *d, void (*call)(void *job), void (*prepare)(void *job), void *job) {
    const options *o = &d->b->opts;
    for (int i = o->quick ? QUICK_WARM_UPS : WARM_UPS; i > 0; i--) time_once(d, call, prepare, job);
    double finished[MAX_ROUNDS], returned[MAX_ROUNDS], total = 0;
    size_t runs = 0;
    do {
        const wall_time time = time_once(d, call, prepare, job);
        finished[runs] = time.finished;
        returned[runs++] = time.returned;
        total += time.finished;
    } while (runs < o->rounds || (!o->quick && runs < ENOUGH_RUNS && total < ENOUGH_SECONDS));
    const wall_time medians = {median(finished, runs), median(returned, runs)};
    return medians;
}

void cells_of_wall_time(wall_time time) {
    cell_number("ms", "ms", 3, 1e3 * time.finished);
    cell_number("call_ms", "call ms", 3, 1e3 * time.returned);
    results_note_once("ms: from the call until the device has finished; call ms: until the call returns.");
}
