#include "workloads.h"
#include "lookups.h"
#include "queries.h"
#include "refit.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/generated.h"
#include "speedtest/bench/geometry.h"
#include "speedtest/bench/options.h"
#include "speedtest/bench/peer.h"
#include "speedtest/bench/recipes.h"
#include "speedtest/bench/timing.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "tiny_bvh.h"
#include "usage.h"
#include <stdbool.h>
#include <stdlib.h>

/* A part's name is also the key of its table of rays. */
typedef struct part_tables {
    const char *name, *title, *trees_key, *hits_key;
} part_tables;

/* What is known of one tree. It waits here until the table of rays is complete. */
typedef struct tree_row {
    const char *name, *peer_form;
    unsigned layout, quality;
    size_t prims, bytes, peer_bytes;
    timing build;
    lookup_figures lookups;
} tree_row;

enum { MAX_TREE_ROWS = RECIPES * LAYOUTS * QUALITIES * NESTINGS };

/* The trees that are timed last stay in the workload, to be traced. */
typedef struct build_job {
    const bench *b;
    workload *work;
    peer_nesting nesting;
    tree_row *row;
} build_job;

static void drop_tree(void *argument) {
    const build_job *job = (const build_job *)argument;
    tbvh_free(job->work->trees[job->row->layout][job->row->quality]);
}

static void run_build(void *argument, size_t begin, size_t end) {
    const build_job *job = (const build_job *)argument;
    const tbvh_options settings = bench_options(job->b, job->row->layout, job->row->quality);
    (void)begin, (void)end;
    job->work->trees[job->row->layout][job->row->quality] = geometry_build(&job->work->world, &settings);
}

static void drop_peer_tree(void *argument) {
    const build_job *job = (const build_job *)argument;
    job->b->peer->release(job->work->peer_trees[job->row->quality]);
}

static void run_peer_build(void *argument, size_t begin, size_t end) {
    const build_job *job = (const build_job *)argument;
    const peer_library *peer = job->b->peer;
    const size_t before = peer->bytes();
    (void)begin, (void)end;
    job->work->peer_trees[job->row->quality] =
        peer->build_geometry(&job->work->world, (tbvh_quality)job->row->quality, job->nesting);
    job->row->peer_bytes = peer->bytes() - before;
}

static size_t count_bytes(const bench *b, const geometry *world, unsigned layout, unsigned quality) {
    usage bytes = {0, 0};
    tbvh_options settings = bench_options(b, layout, quality);
    settings.allocator = counting_allocator(&bytes);
    tbvh_bvh *tree = geometry_build(world, &settings);
    const size_t held = bytes.now;
    tbvh_free(tree);
    return held;
}

/* Fills a row, or with nested instances one for each way in which the peer can hold them. Returns the next row. */
static tree_row *measure_tree(bench *b, workload *work, unsigned layout, unsigned quality, tree_row *row) {
    const char *const forms[NESTINGS] = {"flattened", b->peer && b->peer->nests ? "nested" : "forwarded"};
    const bool has_peer = b->peer && layout == TBVH_LAYOUT_CPU, has_forms = has_peer && work->world.levels;
    progress("Building %s, %s, %s", work->name, layout_names[layout], quality_names[quality]);
    const size_t bytes = count_bytes(b, &work->world, layout, quality);
    for (unsigned nesting = 0; nesting < (has_forms ? (unsigned)NESTINGS : 1u); nesting++, row++) {
        row->name = work->name;
        row->peer_form = work->peer_form = has_forms ? forms[nesting] : NULL;
        row->layout = layout;
        row->quality = quality;
        row->prims = geometry_prim_count(&work->world);
        row->bytes = bytes;
        build_job job = {b, work, (peer_nesting)nesting, row};
        const timed_work ours = {run_build, drop_tree, &job}, theirs = {run_peer_build, drop_peer_tree, &job};
        row->build = time_pair(ours, has_peer ? theirs : no_work, bench_schedule(b));
        measure_single_rays(b, work, layout, quality);
        if (nesting == 0) row->lookups = measure_lookups(b, work, layout, quality);
    }
    if (has_forms) results_note("Embree's: 'flattened' is one level, with an instance for each path.");
    if (has_forms && !b->peer->nests)
        results_note("It was built for fewer levels, so in 'forwarded' the outer two are user geometry.");
    return row;
}

static void write_trees(const char *key, const tree_row *row, const tree_row *end) {
    results_begin(key, "Their trees");
    results_note("MB is all that a tree holds, its copy of the geometry included.");
    for (; row < end; row++) {
        bench_workload_row(row->name, row->peer_form, row->layout, row->quality);
        cell_count("primitives", "primitives", row->prims);
        cell_number("megabytes", "MB", 2, 1e-6 * (double)row->bytes);
        if (row->peer_bytes) {
            cell_number("embree_megabytes", "Embree MB", 2, 1e-6 * (double)row->peer_bytes);
            cell_number("memory_over_embree", NULL, 3, (double)row->bytes / (double)row->peer_bytes);
        }
        cell_starts_group();
        cell_number("ms", "build ms", 2, 1e3 * row->build.seconds);
        if (!row->peer_bytes) continue;
        cell_number("embree_ms", "Embree ms", 2, 1e3 * row->build.other_seconds);
        cell_number("speedup", "speedup", 3, row->build.speedup);
        results_note_ratio("speedup: Embree's time over ours");
    }
    results_end();
}

static void write_lookups(const char *key, const tree_row *row, const tree_row *end) {
    results_begin(key, "What was hit: tbvh_locate and tbvh_get_surface_batch, for each hit of a diffuse ray");
    for (; row < end; row++) {
        if (!row->lookups.hits) continue;
        bench_workload_row(row->name, NULL, row->layout, row->quality);
        cell_count("count", NULL, row->lookups.hits);
        cell_number("locate_ns", "locate ns", 1, 1e9 * row->lookups.locate_seconds);
        cell_number("surface_ns", "surface ns", 1, 1e9 * row->lookups.surface_seconds);
        cell_count("wrong", "wrong", row->lookups.found.wrong);
    }
    results_end();
}

static void measure_part(bench *b, const part_tables *part) {
    tree_row *rows = (tree_row *)allocate(MAX_TREE_ROWS, sizeof(tree_row)), *end = rows;
    results_begin(part->name, part->title);
    FOR_EACH(i, recipes_of(b, part->name)) {
        generated made;
        recipe_make(&recipes[i], b, &made);
        FOR_EACH(quality, b->opts.qualities)
        FOR_EACH(layout, bench_cpu_layouts(b)) end = measure_tree(b, &made.work, layout, quality, end);
        generated_close(&made, b);
    }
    results_end();
    write_trees(part->trees_key, rows, end);
    write_lookups(part->hits_key, rows, end);
    free(rows);
}

void measure_cpu_curves(bench *b) {
    const part_tables part = {"curves", "Single rays on the CPU, through curves", "curves_trees", "curves_hits"};
    measure_part(b, &part);
}

void measure_cpu_motion(bench *b) {
    const part_tables part = {"motion", "Single rays on the CPU, each at a time of its own", "motion_trees",
                              "motion_hits"};
    measure_part(b, &part);
}

void measure_cpu_scenes(bench *b) {
    const part_tables part = {"scenes", "Single rays on the CPU, through many meshes and nested instances",
                              "scenes_trees", "scenes_hits"};
    measure_part(b, &part);
    measure_conversions(b);
}
