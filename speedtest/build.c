/* Builds, and the two quicker ways to a tree: refitting and loading. */
#include "bench.h"
#include <stdlib.h>

typedef struct tree_job {
    tbvh_mesh mesh;
    tbvh_options settings;
    tbvh_bvh *tree;
    void *saved;
    size_t saved_size;
} tree_job;

static tree_job make_job(const bench *b, unsigned layout, unsigned quality) {
    tree_job job = {scene_mesh(&b->mesh), bench_options(b, layout, quality), NULL, NULL, 0};
    return job;
}

static void drop_tree(void *argument) {
    tree_job *job = (tree_job *)argument;
    tbvh_free(job->tree);
    job->tree = NULL;
}

static void run_build(void *argument, size_t begin, size_t end) {
    tree_job *job = (tree_job *)argument;
    (void)begin, (void)end;
    must(tbvh_build(&job->mesh, &job->settings, &job->tree), "build");
}

static void run_refit(void *argument, size_t begin, size_t end) {
    tree_job *job = (tree_job *)argument;
    (void)begin, (void)end;
    must(tbvh_refit(job->tree, &job->mesh), "refit");
}

static void run_load(void *argument, size_t begin, size_t end) {
    tree_job *job = (tree_job *)argument;
    (void)begin, (void)end;
    must(tbvh_load(job->saved, job->saved_size, &job->settings, &job->tree), "load a saved tree");
}

typedef struct peer_job {
    const peer *rival;
    tbvh_quality quality;
    peer_tree *tree;
} peer_job;

static void drop_peer_tree(void *argument) {
    peer_job *job = (peer_job *)argument;
    job->rival->release(job->tree);
    job->tree = NULL;
}

static void run_peer_build(void *argument, size_t begin, size_t end) {
    peer_job *job = (peer_job *)argument;
    (void)begin, (void)end;
    job->tree = job->rival->build(job->quality);
}

typedef struct usage {
    size_t now, peak;
} usage;

static void *counted_allocate(void *user, size_t size) {
    usage *bytes = (usage *)user;
    bytes->now += size;
    if (bytes->now > bytes->peak) bytes->peak = bytes->now;
    return malloc(size);
}

static void counted_release(void *user, void *memory, size_t size) {
    ((usage *)user)->now -= size;
    free(memory);
}

/* Builds once through a counting allocator, which also warms up the timed builds. */
static void cells_of_memory(tree_job job) {
    usage bytes = {0, 0};
    tbvh_allocator counting = {counted_allocate, counted_release, &bytes};
    job.settings.allocator = counting;
    run_build(&job, 0, 1);
    tbvh_stats stats;
    tbvh_get_stats(job.tree, &stats);
    cell_count("nodes", "nodes", stats.nodes);
    cell_count("depth", "depth", stats.depth);
    cell_number("sah_cost", "SAH", 2, stats.sah_cost);
    if (stats.left_out) cell_count("left_out", "not finite", stats.left_out);
    cell_number("megabytes", "MB", 2, 1e-6 * (double)stats.bytes);
    cell_number("bytes_per_triangle", "B/tri", 1, (double)stats.bytes / (double)stats.prims);
    cell_number("peak_over_tree", "peak/tree", 2, (double)bytes.peak / (double)bytes.now);
    drop_tree(&job);
}

static void cells_of_race_with_peer(const bench *b, runner ours, tbvh_quality quality) {
    peer_job job = {b->rival, quality, NULL};
    runner rival = {run_peer_build, drop_peer_tree, &job};
    size_t before = b->rival->bytes();
    run_peer_build(&job, 0, 1); /* also starts its threads */
    size_t bytes = b->rival->bytes() - before;
    timing time = race(ours, rival, bench_course(b));
    drop_peer_tree(&job);
    cell_number("ms", "ms", 2, 1e3 * time.seconds);
    cell_number("embree_ms", "Embree ms", 2, 1e3 * time.rival_seconds);
    cell_number("speedup", "ours/Embree", 3, time.speedup);
    cell_number("embree_bytes_per_triangle", "Embree B/tri", 1, (double)bytes / (double)b->mesh.triangle_count);
}

/* Races against a build of TBVH_LAYOUT_CPU or of `layout`, at the default quality. */
static timing race_with_default_build(const bench *b, runner ours, unsigned layout) {
    tree_job job = make_job(b, layout, TBVH_QUALITY_DEFAULT);
    runner rival = {run_build, drop_tree, &job};
    timing time = race(ours, rival, bench_course(b));
    drop_tree(&job);
    return time;
}

static void measure_build(bench *b, unsigned layout, unsigned quality) {
    tree_job job = make_job(b, layout, quality);
    runner ours = {run_build, drop_tree, &job};
    progress("Timing the build of %s, %s", layout_names[layout], quality_names[quality]);
    tree_row(layout, quality);
    cells_of_memory(job);
    if (layout == TBVH_LAYOUT_CPU && b->rival) {
        cells_of_race_with_peer(b, ours, (tbvh_quality)quality);
    } else if (layout != TBVH_LAYOUT_CPU && quality == TBVH_QUALITY_DEFAULT) {
        timing time = race_with_default_build(b, ours, TBVH_LAYOUT_CPU);
        cell_number("ms", "ms", 2, 1e3 * time.seconds);
        cell_number("time_over_cpu_layout", "time/cpu's", 2, 1 / time.speedup);
    } else {
        cell_number("ms", "ms", 2, 1e3 * race(ours, no_rival, bench_course(b)).seconds);
    }
    /* The tree that was timed is the one that later parts trace and check. */
    tbvh_free(b->single.trees[layout][quality]);
    b->single.trees[layout][quality] = job.tree;
}

void measure_builds(bench *b) {
    table_begin("build", "Builds");
    FOR_EACH(quality, b->opts.qualities) FOR_EACH(layout, b->opts.layouts) measure_build(b, layout, quality);
    table_end();
}

/* Times one way to a tree for the scene, and traces the tree that it leaves. */
static void measure_shortcut(bench *b, const char *name, runner ours) {
    const tree_job *job = (const tree_job *)ours.job;
    progress("Timing the %s of %s", name, layout_names[job->settings.layout]);
    timing time = race_with_default_build(b, ours, job->settings.layout);
    tbvh_stats stats;
    tbvh_get_stats(job->tree, &stats);
    tree_row(job->settings.layout, job->settings.quality);
    cell_text("operation", "operation", name);
    cell_number("ms", "ms", 2, 1e3 * time.seconds);
    cell_number("build_ms", "default build ms", 2, 1e3 * time.rival_seconds);
    cell_number("speedup", "times faster", 2, time.speedup);
    cell_number("sah_cost", "SAH", 2, stats.sah_cost);

    const batch *sets = bench_rays(b, &b->single, SIZE_SMALL);
    const batch *set = &sets[sets[SET_DIFFUSE].count ? SET_DIFFUSE : SET_PRIMARY];
    tbvh_hit *hits = (tbvh_hit *)batch_new_results(set);
    tbvh_query query = {b->opts.threads, 0, TBVH_CULL_NONE, NULL, NULL};
    must(tbvh_intersect_batch(job->tree, set->rays, set->count, hits, &query), "run a batch");
    cells_of_validation(b, set, hits, name);
    free(hits);
}

void measure_refit(bench *b) {
    vec3 *bent = bench_bend_vertices(b);
    table_begin("refit", "Refitting and loading, against a build");
    FOR_EACH(quality, b->opts.qualities) FOR_EACH(layout, b->opts.layouts) {
        /* Built bent and refitted straight, so that the scene's own rays show whether the refit did its work. */
        tree_job job = make_job(b, layout, quality);
        job.mesh.vertices = bent;
        run_build(&job, 0, 1);
        job.mesh.vertices = b->mesh.vertices;
        runner refit = {run_refit, NULL, &job}, load = {run_load, drop_tree, &job};
        measure_shortcut(b, "refit", refit);

        const tbvh_bvh *original = bench_tree(b, &b->single, layout, quality);
        job.saved_size = tbvh_save(original, NULL, 0);
        job.saved = allocate(job.saved_size, 1);
        tbvh_save(original, job.saved, job.saved_size);
        measure_shortcut(b, "load", load);
        drop_tree(&job);
        free(job.saved);
    }
    table_end();
    free(bent);
}
