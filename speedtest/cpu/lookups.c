#include "lookups.h"
#include "speedtest/bench/batch.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/timing.h"
#include "speedtest/bench/validate.h"
#include "speedtest/output/report.h"
#include "support/macros.h"
#include "tiny_bvh.h"
#include <stdlib.h>

typedef struct lookup_job {
    const tbvh_bvh *tree;
    const batch *set;
    tbvh_location *locations;
    tbvh_surface *surfaces;
} lookup_job;

static void run_locate(void *argument, size_t begin, size_t end) {
    const lookup_job *job = (const lookup_job *)argument;
    for (size_t i = begin; i < end; i++) tbvh_locate(job->tree, &job->set->hits[i], &job->locations[i]);
}

static void run_surfaces(void *argument, size_t begin, size_t end) {
    const lookup_job *job = (const lookup_job *)argument;
    tbvh_query query = ZERO;
    if (job->set->times) query.times = job->set->times + begin;
    must(tbvh_get_surface_batch(job->tree, job->set->hits + begin, end - begin, job->surfaces + begin, &query),
         "describe the hits");
}

/* The first run is not timed, as it is the first to touch the pages of the results. */
static double seconds_each(const bench *b, void (*run)(void *, size_t, size_t), lookup_job *job) {
    const timed_work work = {run, NULL, job};
    const schedule plan = {job->set->count, job->set->count, b->opts.rounds, 0};
    run(job, 0, plan.count);
    return time_alone(work, plan) / (double)plan.count;
}

lookup_figures measure_lookups(bench *b, workload *work, unsigned layout, unsigned quality) {
    lookup_figures figures = ZERO;
    batch set = batch_of_hits(&bench_rays(b, work, bench_cpu_size(layout))[SET_DIFFUSE]);
    figures.hits = set.count;
    if (set.count) {
        progress("Timing the lookups in %s", work->name);
        lookup_job job = {bench_tree(b, work, layout, quality), &set,
                          (tbvh_location *)allocate(set.count, sizeof(tbvh_location)),
                          (tbvh_surface *)allocate(set.count, sizeof(tbvh_surface))};
        figures.locate_seconds = seconds_each(b, run_locate, &job);
        figures.surface_seconds = seconds_each(b, run_surfaces, &job);
        figures.found = validate_locations(&b->checks, &set, job.locations);
        add_tally(&figures.found, validate_surfaces(&b->checks, &set, job.surfaces));
        free(job.locations);
        free(job.surfaces);
    }
    batch_free(&set, 1);
    return figures;
}
