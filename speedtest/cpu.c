/* Queries on the CPU, beside the peer's. */
#include "bench.h"
#include <stdlib.h>

typedef enum { CALLS_SINGLE, CALLS_BATCH, CALLS_THREADS, CALL_STYLES } call_style;

/* Long enough that refilling the caches after the other's turn is a small part of it. Whole tiles, for packets. */
enum { SLICE = 1536 * TILE_RAYS };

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
        for (size_t i = begin; i < end; i++) tbvh_intersect(job->tree, &set->rays[i], (tbvh_hit *)job->results + i);
    else if (set->kind == QUERY_OCCLUDED)
        for (size_t i = begin; i < end; i++) ((uint8_t *)job->results)[i] = tbvh_occluded(job->tree, &set->rays[i]);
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

typedef struct trial {
    stage *on;
    unsigned layout, quality;
    const batch *set;
    bool coherent;
    call_style style;
} trial;

static void measure_trial(bench *b, const trial *t) {
    static const char *const style_names[CALL_STYLES] = {"single", "batch", "threads"};
    const batch *set = t->set;
    bool threaded = t->style == CALLS_THREADS, packets = t->coherent && t->style == CALLS_BATCH;
    our_job job = {bench_tree(b, t->on, t->layout, t->quality),
                   set,
                   batch_new_results(set),
                   {threaded ? b->opts.threads : 0, 0, TBVH_CULL_NONE, NULL, NULL}};
    runner ours = {t->style == CALLS_SINGLE ? run_singly : run_batch, NULL, &job}, rival = no_rival;
    peer_job theirs = {NULL, NULL, set, NULL};
    if (b->rival && t->layout == TBVH_LAYOUT_CPU && !threaded) {
        theirs.query = packets ? b->rival->trace_packets : b->rival->query;
        theirs.tree = bench_peer_tree(b, t->on, t->quality);
        theirs.results = batch_new_results(set);
        rival.run = run_peer;
        rival.job = &theirs;
    }
    progress("Timing %s, %s, %s, %s", layout_names[t->layout], quality_names[t->quality], set->name,
             style_names[t->style]);
    size_t slice = set->kind == QUERY_POINT ? SLICE / 8 : SLICE;
    course plan = {set->count, threaded ? set->count : slice, b->opts.rounds, 0};
    timing time = race(ours, rival, plan);

    double millions = 1e-6 * (double)set->count;
    tree_row(t->layout, t->quality);
    cell_text("set", "set", set->name);
    cell_text("calls", "calls", style_names[t->style]);
    cell_count("count", "count", set->count);
    if (set->rays) cell_number("hit_percent", "hit %", 1, 100 * batch_hit_share(set));
    cell_number("speed", set->rays ? "MRay/s" : "MPoint/s", 3, millions / time.seconds);
    if (rival.run) {
        cell_number("embree_speed", "Embree", 3, millions / time.rival_seconds);
        cell_number("speedup", "ours/Embree", 3, time.speedup);
        cell_count("embree_differing", "Embree differs",
                   validate_with_peer(&b->checks, set, theirs.results, "Embree").differing);
    }
    cells_of_validation(b, set, job.results, layout_names[t->layout]);
    free(job.results);
    free(theirs.results);
}

/* The device layouts are slow here, so they get fewer queries, and single calls only. */
static void measure_queries(bench *b, stage *on, bool points, unsigned layouts) {
    FOR_EACH(quality, b->opts.qualities) FOR_EACH(layout, layouts) {
        bool native = layout == TBVH_LAYOUT_CPU;
        batch_size size = native ? SIZE_CPU : SIZE_SMALL;
        const batch *sets = points ? bench_points(b, size) : bench_rays(b, on, size);
        unsigned styles = 1u << CALLS_SINGLE;
        if (native && !points) styles |= 1u << CALLS_BATCH;
        if (native && b->opts.threads > 1) styles |= 1u << CALLS_THREADS;
        FOR_EACH(style, styles) for (int i = 0; i < (points ? (int)POINT_SETS : (int)RAY_SETS); i++) {
            trial t = {on, layout, quality, &sets[i], !points && i == SET_PRIMARY, (call_style)style};
            if (sets[i].count) measure_trial(b, &t);
        }
    }
    table_end();
}

static unsigned native_unless_given(const bench *b) {
    return b->opts.layouts_given ? b->opts.layouts : 1u << TBVH_LAYOUT_CPU;
}

void measure_cpu(bench *b) {
    table_begin("cpu", "Rays on the CPU: one thread, except for batches on all 'threads'");
    measure_queries(b, &b->single, false, b->opts.layouts);
}

void measure_instances(bench *b) {
    table_begin("instances", "Rays on the CPU, through 10,000 instances of the scene");
    measure_queries(b, &b->crowd, false, native_unless_given(b));
}

void measure_points(bench *b) {
    table_begin("points", "Closest points on the CPU");
    measure_queries(b, &b->single, true, native_unless_given(b));
}
