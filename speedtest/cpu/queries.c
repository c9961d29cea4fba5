#include "queries.h"
#include "speedtest/bench/batch.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/options.h"
#include "speedtest/bench/peer.h"
#include "speedtest/bench/timing.h"
#include "speedtest/bench/validate.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "support/macros.h"
#include "tiny_bvh.h"
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

typedef enum { CALLS_SINGLE, CALLS_BATCH, CALLS_THREADS, CALL_STYLES } call_style;

/* The queries in one turn of a library. They are enough that refilling the caches after the other library's turn takes
 * a small share of the time, and they are whole tiles, for packets. */
enum { RAY_SLICE = 1536 * TILE_RAYS, POINT_SLICE = RAY_SLICE / 8 };

typedef struct our_job {
    const tbvh_bvh *tree;
    const batch *set;
    void *results;
    tbvh_query query;
} our_job;

static void run_singly(void *argument, size_t begin, size_t end) {
    const our_job *job = (const our_job *)argument;
    const batch *set = job->set;
    if (set->kind == QUERY_INTERSECT)
        for (size_t i = begin; i < end; i++) batch_intersect(set, i, job->tree, (tbvh_hit *)job->results + i);
    else if (set->kind == QUERY_OCCLUDED)
        for (size_t i = begin; i < end; i++) ((uint8_t *)job->results)[i] = batch_occluded(set, i, job->tree);
    else
        for (size_t i = begin; i < end; i++)
            tbvh_closest_point(job->tree, &set->spheres[i], (tbvh_point *)job->results + i, NULL);
}

static void run_batch(void *argument, size_t begin, size_t end) {
    const our_job *job = (const our_job *)argument;
    const batch *set = job->set;
    void *out = (char *)job->results + begin * batch_result_size(set);
    size_t count = end - begin;
    tbvh_status status;
    if (set->kind == QUERY_INTERSECT)
        status = tbvh_intersect_batch(job->tree, set->rays + begin, count, (tbvh_hit *)out, &job->query);
    else if (set->kind == QUERY_OCCLUDED)
        status = tbvh_occluded_batch(job->tree, set->rays + begin, count, (uint8_t *)out, &job->query);
    else
        status = tbvh_closest_point_batch(job->tree, set->spheres + begin, count, (tbvh_point *)out, &job->query);
    must(status, "run a batch");
}

typedef struct peer_job {
    void (*query)(peer_tree *tree, const batch *set, size_t begin, size_t end, void *results);
    peer_tree *tree;
    const batch *set;
    void *results;
} peer_job;

static void run_peer(void *argument, size_t begin, size_t end) {
    const peer_job *job = (const peer_job *)argument;
    job->query(job->tree, job->set, begin, end, job->results);
}

/* One row of a table. */
typedef struct query_case {
    workload *work;
    unsigned layout, quality;
    const batch *set;
    bool coherent;
    call_style style;
} query_case;

static void measure_case(bench *b, const query_case *c) {
    static const char *const style_names[CALL_STYLES] = {"single", "batch", "threads"};
    const batch *set = c->set;
    bool threaded = c->style == CALLS_THREADS, packets = c->coherent && c->style == CALLS_BATCH;
    our_job job = {bench_tree(b, c->work, c->layout, c->quality), set, batch_new_results(set), ZERO};
    if (threaded) job.query.threads = b->opts.threads;
    timed_work ours = {c->style == CALLS_SINGLE ? run_singly : run_batch, NULL, &job}, peer_work = no_work;
    peer_job theirs = {NULL, NULL, set, NULL};
    if (b->peer && c->layout == TBVH_LAYOUT_CPU && !threaded) {
        theirs.query = packets ? b->peer->trace_packets : b->peer->query;
        if (c->work->name) theirs.query = b->peer->trace_geometry;
        theirs.tree = bench_peer_tree(b, c->work, c->quality);
        theirs.results = batch_new_results(set);
        peer_work.run = run_peer;
        peer_work.job = &theirs;
    }
    progress("Timing %s, %s, %s, %s", layout_names[c->layout], quality_names[c->quality], set->name,
             style_names[c->style]);
    size_t slice = set->kind == QUERY_POINT ? POINT_SLICE : RAY_SLICE;
    schedule plan = {set->count, threaded ? set->count : slice, b->opts.rounds, 0};
    timing time = time_pair(ours, peer_work, plan);

    double millions = 1e-6 * (double)set->count;
    bench_workload_row(c->work->name, c->work->peer_form, c->layout, c->quality);
    cell_id("set", "set", set->name);
    cell_id("calls", c->work->name ? NULL : "calls", style_names[c->style]);
    cell_count("count", NULL, set->count);
    if (set->rays) cell_number("hit_percent", c->work->name ? "hit %" : NULL, 1, 100 * batch_hit_share(set));
    cell_number("speed", set->rays ? "MRay/s" : "MPoint/s", 3, millions / time.seconds);
    if (peer_work.run) {
        cell_number("embree_speed", "Embree", 3, millions / time.other_seconds);
        cell_number("speedup", "speedup", 3, time.speedup);
        cell_count("embree_differing", "Embree differs",
                   validate_with_peer(&b->checks, set, theirs.results, "Embree").differing);
        results_note_ratio("speedup: our speed over Embree's");
        results_note_once("Embree differs: results on which Embree, which is not watertight, disagrees, ties aside.");
    }
    bench_validate(b, set, job.results, layout_names[c->layout]);
    free(job.results);
    free(theirs.results);
}

static const batch *sets_of(bench *b, workload *work, bool points, batch_size size) {
    return points ? bench_points(b, size) : bench_rays(b, work, size);
}

/* The device layouts are slow here, so they get single calls only. */
static void measure_queries(bench *b, workload *work, bool points, unsigned layouts) {
    size_t set_count = points ? (size_t)POINT_SETS : (size_t)RAY_SETS;
    if (has(layouts, TBVH_LAYOUT_CPU)) bench_note_sets("Sets", sets_of(b, work, points, SIZE_CPU), set_count);
    if (layouts & DEVICE_LAYOUTS)
        bench_note_sets("Sets for the other layouts", sets_of(b, work, points, SIZE_SMALL), set_count);
    FOR_EACH(quality, b->opts.qualities) FOR_EACH(layout, layouts) {
        bool cpu_layout = layout == TBVH_LAYOUT_CPU;
        const batch *sets = sets_of(b, work, points, bench_cpu_size(layout));
        unsigned styles = 1u << CALLS_SINGLE;
        if (cpu_layout && !points) styles |= 1u << CALLS_BATCH;
        if (cpu_layout && b->opts.threads > 1) styles |= 1u << CALLS_THREADS;
        FOR_EACH(style, styles) for (size_t i = 0; i < set_count; i++) {
            query_case c = {work, layout, quality, &sets[i], !points && i == SET_PRIMARY, (call_style)style};
            if (sets[i].count) measure_case(b, &c);
        }
    }
    results_end();
}

void measure_single_rays(bench *b, workload *work, unsigned layout, unsigned quality) {
    const batch *sets = bench_rays(b, work, bench_cpu_size(layout));
    for (const batch *set = sets; set < sets + RAY_SETS && set->count; set++) {
        const query_case c = {work, layout, quality, set, false, CALLS_SINGLE};
        measure_case(b, &c);
    }
}

void measure_cpu_rays(bench *b) {
    results_begin("cpu", "Rays on the CPU: single calls and a batch on one thread, and a batch on all threads");
    measure_queries(b, &b->plain, false, b->opts.layouts);
}

void measure_cpu_instances(bench *b) {
    results_begin("instances", "Rays on the CPU, through 10,000 instances of the scene");
    measure_queries(b, &b->instanced, false, bench_cpu_layouts(b));
}

void measure_cpu_points(bench *b) {
    results_begin("points", "Closest points on the CPU");
    measure_queries(b, &b->plain, true, bench_cpu_layouts(b));
}

/* A job that sends its rays in batches of one size. */
typedef struct divided_job {
    our_job whole;
    size_t size;
} divided_job;

static void run_divided(void *argument, size_t begin, size_t end) {
    divided_job *job = (divided_job *)argument;
    for (; begin < end; begin += job->size)
        run_batch(&job->whole, begin, end - begin > job->size ? begin + job->size : end);
}

static void measure_small_batch(bench *b, const tbvh_bvh *tree, const char *tasks, const batch *set, size_t size) {
    divided_job threaded = {{tree, set, batch_new_results(set), ZERO}, size}, alone = threaded;
    alone.whole.results = batch_new_results(set);
    threaded.whole.query.threads = b->opts.threads;
    const timed_work first = {run_divided, NULL, &threaded}, second = {run_divided, NULL, &alone};
    const schedule plan = {set->count, RAY_SLICE, b->opts.rounds, 0};
    const timing time = time_pair(first, second, plan);
    results_row();
    cell_id("threads", "threads", tasks);
    cell_id("set", "set", set->name);
    cell_count("batch", "batch", size);
    cell_number("speed", "MRay/s", 3, 1e-6 * (double)set->count / time.seconds);
    cell_number("speedup", "speedup", 3, time.speedup);
    bench_validate(b, set, threaded.whole.results, "a small batch");
    free(threaded.whole.results);
    free(alone.whole.results);
}

void measure_small_batches(bench *b) {
    static const size_t sizes[] = {1024, 2048, 4096, 8192, 16384};
    const batch *sets = bench_rays(b, &b->plain, SIZE_CPU);
    const tbvh_bvh *pooled = bench_tree(b, &b->plain, TBVH_LAYOUT_CPU, TBVH_QUALITY_DEFAULT);
    tbvh_options settings = bench_options(b, TBVH_LAYOUT_CPU, TBVH_QUALITY_DEFAULT);
    settings.tasks = tbvh_pool_tasks(NULL);
    tbvh_bvh *unpooled;
    must(tbvh_convert(pooled, &settings, &unpooled), "copy a tree");
    results_begin("small_batches", "Small batches of rays on all threads");
    results_note_ratio("speedup: the speed over that of the same batches on one thread");
    for (unsigned has_pool = 2; has_pool-- > 0;)
        for (const batch *set = sets; set < sets + RAY_SETS && set->count; set++)
            for (size_t i = 0; i < COUNT(sizes); i++)
                measure_small_batch(b, has_pool ? pooled : unpooled, has_pool ? "pooled" : "started", set, sizes[i]);
    results_end();
    tbvh_free(unpooled);
}
