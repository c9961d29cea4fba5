#include "refit.h"
#include "speedtest/bench/batch.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/options.h"
#include "speedtest/bench/timing.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "support/vec3.h"
#include "support/macros.h"
#include "tiny_bvh.h"
#include "tree_job.h"
#include <stdbool.h>
#include <stdlib.h>

static void run_refit(void *argument, size_t begin, size_t end) {
    tree_job *job = (tree_job *)argument;
    (void)begin, (void)end;
    must(tbvh_refit(job->tree, &job->mesh), "refit");
}

typedef struct load_job {
    tree_job *target;
    void *saved;
    size_t size;
} load_job;

static void run_load(void *argument, size_t begin, size_t end) {
    const load_job *job = (const load_job *)argument;
    (void)begin, (void)end;
    must(tbvh_load(job->saved, job->size, &job->target->settings, &job->target->tree), "load a saved tree");
}

static void prepare_load(void *job) { tree_job_free(((load_job *)job)->target); }

typedef struct convert_job {
    tree_job *target;
    const tbvh_bvh *original;
} convert_job;

static void run_convert(void *argument, size_t begin, size_t end) {
    const convert_job *job = (const convert_job *)argument;
    (void)begin, (void)end;
    must(tbvh_convert(job->original, &job->target->settings, &job->target->tree), "convert a tree");
}

static void prepare_convert(void *job) { tree_job_free(((convert_job *)job)->target); }

/* Times work that leaves the scene's tree in `job`, and then traces that tree. */
static void measure_operation(bench *b, const char *name, timed_work work, const tree_job *job) {
    progress("Timing the %s of %s", name, layout_names[job->settings.layout]);
    timing time = time_against_default_build(b, work, job->settings.layout);
    tbvh_stats stats;
    tbvh_get_stats(job->tree, &stats);
    bench_tree_row(job->settings.layout, job->settings.quality);
    cell_id("operation", "operation", name);
    cell_number("ms", "ms", 2, 1e3 * time.seconds);
    cell_number("build_ms", "default build ms", 2, 1e3 * time.other_seconds);
    cell_number("speedup", "speedup", 2, time.speedup);
    cell_number("sah_cost", "SAH", 2, stats.sah_cost);

    const batch *sets = bench_rays(b, &b->plain, SIZE_SMALL);
    const batch *set = &sets[sets[SET_DIFFUSE].count ? SET_DIFFUSE : SET_PRIMARY];
    tbvh_hit *hits = (tbvh_hit *)batch_new_results(set);
    tbvh_query query = ZERO;
    query.threads = b->opts.threads;
    must(tbvh_intersect_batch(job->tree, set->rays, set->count, hits, &query), "run a batch");
    bench_validate(b, set, hits, name);
    free(hits);
}

/* The tree is built on bent vertices and refitted to the true ones, so the scene's rays show whether that worked. */
static void measure_refit_and_load(bench *b, unsigned layout, unsigned quality, const vec3 *bent) {
    tree_job job = make_tree_job(b, layout, quality);
    job.mesh.vertices = bent;
    tree_job_build(&job);
    job.mesh.vertices = b->mesh.vertices;
    timed_work refit = {run_refit, NULL, &job};
    measure_operation(b, "refit", refit, &job);

    const tbvh_bvh *original = bench_tree(b, &b->plain, layout, quality);
    size_t size = tbvh_save(original, NULL, 0);
    load_job loading = {&job, allocate(size, 1), size};
    tbvh_save(original, loading.saved, size);
    timed_work load = {run_load, prepare_load, &loading};
    measure_operation(b, "load", load, &job);
    tree_job_free(&job);
    free(loading.saved);
}

void measure_refit(bench *b) {
    vec3 *bent = bench_bend_vertices(&b->mesh);
    results_begin("refit", "Refitting and loading");
    results_note_ratio("speedup: a default build's time over the operation's");
    FOR_EACH(quality, b->opts.qualities)
    FOR_EACH(layout, b->opts.layouts) measure_refit_and_load(b, layout, quality, bent);
    results_end();
    free(bent);
}

void measure_conversions(bench *b) {
    results_begin("convert", "Converting the scene's tree to another layout");
    results_note_ratio("speedup: a default build's time over the operation's");
    FOR_EACH(quality, b->opts.qualities) FOR_EACH(layout, b->opts.layouts) {
        const bool to_cpu = layout == TBVH_LAYOUT_CPU;
        tree_job job = make_tree_job(b, layout, quality);
        convert_job converting = {&job, bench_tree(b, &b->plain, to_cpu ? TBVH_LAYOUT_BVH2 : TBVH_LAYOUT_CPU, quality)};
        const timed_work convert = {run_convert, prepare_convert, &converting};
        measure_operation(b, to_cpu ? "convert from bvh2" : "convert from cpu", convert, &job);
        tree_job_free(&job);
    }
    results_end();
}
