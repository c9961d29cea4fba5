#include "build.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/options.h"
#include "speedtest/bench/peer.h"
#include "speedtest/bench/timing.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "usage.h"
#include "tiny_bvh.h"
#include "tree_job.h"
#include <stddef.h>

typedef struct peer_job {
    const peer_library *peer;
    tbvh_quality quality;
    peer_tree *tree;
} peer_job;

static void drop_peer_tree(void *argument) {
    peer_job *job = (peer_job *)argument;
    job->peer->release(job->tree);
    job->tree = NULL;
}

static void run_peer_build(void *argument, size_t begin, size_t end) {
    peer_job *job = (peer_job *)argument;
    (void)begin, (void)end;
    job->tree = job->peer->build(job->quality);
}

/* Builds once through a counting allocator, which also warms up the timed builds. */
static void cells_of_memory(tree_job job) {
    usage bytes = {0, 0};
    job.settings.allocator = counting_allocator(&bytes);
    tree_job_build(&job);
    tbvh_stats stats;
    tbvh_get_stats(job.tree, &stats);
    cell_count("nodes", "nodes", stats.nodes);
    cell_count("depth", "depth", stats.depth);
    cell_number("sah_cost", "SAH", 2, stats.sah_cost);
    if (stats.left_out) cell_count("left_out", "not finite", stats.left_out);
    if (stats.without_area) cell_count("without_area", "no area", stats.without_area);
    cell_number("megabytes", "MB", 2, 1e-6 * (double)stats.bytes);
    cell_number("bytes_per_triangle", "B/tri", 1, (double)stats.bytes / (double)stats.prims);
    cell_number("peak_megabytes", "peak MB", 2, 1e-6 * (double)bytes.peak);
    cell_number("peak_over_tree", NULL, 2, (double)bytes.peak / (double)bytes.now);
    tree_job_free(&job);
}

static void cell_of_time(double seconds) {
    cell_starts_group();
    cell_number("ms", "ms", 2, 1e3 * seconds);
}

static void cells_against_peer(const bench *b, timed_work ours, tbvh_quality quality) {
    peer_job job = {b->peer, quality, NULL};
    timed_work theirs = {run_peer_build, drop_peer_tree, &job};
    size_t before = b->peer->bytes();
    run_peer_build(&job, 0, 1); /* also starts its threads */
    size_t bytes = b->peer->bytes() - before;
    timing time = time_pair(ours, theirs, bench_schedule(b));
    drop_peer_tree(&job);
    cell_number("embree_bytes_per_triangle", "Embree B/tri", 1, (double)bytes / (double)b->mesh.triangle_count);
    cell_of_time(time.seconds);
    cell_number("embree_ms", "Embree ms", 2, 1e3 * time.other_seconds);
    cell_number("speedup", "speedup", 3, time.speedup);
    results_note_ratio("speedup: Embree's time over ours");
}

static void cells_against_cpu_layout(const bench *b, timed_work ours) {
    timing time = time_against_default_build(b, ours, TBVH_LAYOUT_CPU);
    cell_of_time(time.seconds);
    cell_number("cpu_layout_ms", "cpu ms", 2, 1e3 * time.other_seconds);
    cell_number("speed_over_cpu_layout", "vs cpu", 2, time.speedup);
    cell_number("time_over_cpu_layout", NULL, 2, 1 / time.speedup);
    results_note_ratio("vs cpu: 'cpu ms', a build of the cpu layout timed in turns, over 'ms'");
}

static void measure_build(bench *b, unsigned layout, unsigned quality) {
    tree_job job = make_tree_job(b, layout, quality);
    progress("Timing the build of %s, %s", layout_names[layout], quality_names[quality]);
    bench_tree_row(layout, quality);
    cells_of_memory(job);
    if (layout == TBVH_LAYOUT_CPU && b->peer)
        cells_against_peer(b, timed_build(&job), (tbvh_quality)quality);
    else if (layout != TBVH_LAYOUT_CPU && quality == TBVH_QUALITY_DEFAULT)
        cells_against_cpu_layout(b, timed_build(&job));
    else
        cell_of_time(time_alone(timed_build(&job), bench_schedule(b)));
    /* The tree that was timed is the one that later parts trace and check. */
    tbvh_free(b->plain.trees[layout][quality]);
    b->plain.trees[layout][quality] = job.tree;
}

void measure_builds(bench *b) {
    results_begin("build", "Builds");
    FOR_EACH(quality, b->opts.qualities) FOR_EACH(layout, b->opts.layouts) measure_build(b, layout, quality);
    results_end();
}
