#include "geometry.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/options.h"
#include "speedtest/bench/timing.h"
#include "speedtest/geometry/questions.h"
#include "speedtest/geometry/trial.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "support/macros.h"
#include "support/system.h"
#include "tiny_bvh.h"
#include "tree_job.h"
#include "usage.h"
#include <stddef.h>

static const question *const questions[] = {&winding_in_volume, &winding_near,   &distance_in_volume, &distance_near,
                                            &sphere_sweeps,     &capsule_sweeps, &hit_counts,         &all_hits,
                                            &sphere_overlaps,   &box_overlaps,   &collision_pairs,    &any_collision,
                                            &self_collision,    &least_distance, &frustum_culling};

/* A query's cost differs a thousandfold between scenes. So a trial starts with a few of its inputs, and takes GROWTH
 * times as many until it has them all or a round takes this long. */
#define ENOUGH_SECONDS 0.2
#define QUICK_ENOUGH_SECONDS 0.005
enum { FEWEST_INPUTS = 16, GROWTH = 4 };

static void run_queries(void *job, size_t begin, size_t end) {
    (void)begin, (void)end;
    trial_ask((trial *)job);
}

static void run_rays(void *job, size_t begin, size_t end) {
    (void)begin, (void)end;
    ((trial *)job)->q->ask_rays((trial *)job);
}

/* Returns the stride of the inputs. */
static size_t choose_stride(const bench *b, trial *t) {
    size_t stride = 1;
    while (t->available / stride >= (size_t)GROWTH * FEWEST_INPUTS) stride *= GROWTH;
    for (; stride > 1; stride /= GROWTH) {
        trial_fill(t, stride);
        trial_ask(t); /* this one may have to make room, or the winding data */
        const double start = seconds_now();
        trial_ask(t);
        if (seconds_now() - start > (b->opts.quick ? QUICK_ENOUGH_SECONDS : ENOUGH_SECONDS)) break;
    }
    return stride;
}

static void measure_row(bench *b, trial *t, size_t stride, unsigned layout, unsigned quality, const char *calls) {
    const timed_work queries = {run_queries, NULL, t}, rays = {t->q->ask_rays ? run_rays : NULL, NULL, t};
    progress("Timing %s, %s, %s", t->q->query, t->q->set, calls);
    trial_fill(t, stride);
    trial_ask(t);
    const timing time = time_pair(queries, rays, bench_schedule(b));
    trial_begin_row(t, layout, quality);
    cell_id("calls", "calls", calls);
    trial_speed_cells(t, time.seconds);
    if (rays.run) {
        cell_number("speed_over_ray", "vs ray", 3, time.speedup);
        results_note_ratio("vs ray: a sweep's speed over that of a ray of its length");
    }
    trial_validate(b, t, layout_names[layout]);
}

static void measure_question(bench *b, const question *q, unsigned layout, unsigned quality) {
    trial t = trial_open(b, q, layout, quality, bench_cpu_size(layout));
    if (t.available) {
        const size_t stride = choose_stride(b, &t);
        measure_row(b, &t, stride, layout, quality, q->traits & ASKS_BATCHES ? "batch" : "single");
        t.query.threads = b->opts.threads;
        if (q->traits & ASKS_BATCHES && b->opts.threads > 1) measure_row(b, &t, stride, layout, quality, "threads");
    }
    trial_close(&t);
}

/* ---- The winding data ---- */

static void prepare_tree(void *job) {
    tree_job_free((tree_job *)job);
    tree_job_build((tree_job *)job);
}

/* A tree's first query makes the data. */
static void run_first_winding(void *argument, size_t begin, size_t end) {
    const tree_job *job = (const tree_job *)argument;
    const float point[3] = {0, 0, 0};
    float winding;
    (void)begin, (void)end;
    must(tbvh_winding_number(job->tree, point, &winding, NULL), "make the winding data");
}

static void measure_winding_data(const bench *b, unsigned layout, unsigned quality) {
    usage bytes = {0, 0};
    tree_job job = make_tree_job(b, layout, quality);
    job.settings.allocator = counting_allocator(&bytes);
    const timed_work work = {run_first_winding, prepare_tree, &job};
    progress("Timing the winding data of %s", layout_names[layout]);
    const timing time = time_against_default_build(b, work, layout);
    const size_t with_data = bytes.now;
    prepare_tree(&job);
    bench_tree_row(layout, quality);
    cell_number("ms", "ms", 2, 1e3 * time.seconds);
    cell_number("build_ms", "default build ms", 2, 1e3 * time.other_seconds);
    cell_number("megabytes", "MB", 2, 1e-6 * (double)(with_data - bytes.now));
    cell_number("tree_megabytes", "tree MB", 2, 1e-6 * (double)bytes.now);
    tree_job_free(&job);
}

void measure_cpu_geometry(bench *b) {
    const unsigned layouts = bench_cpu_layouts(b);
    results_begin("geometry", "Queries beyond rays on the CPU: single calls or a batch on one thread, and all threads");
    FOR_EACH(quality, b->opts.qualities) FOR_EACH(layout, layouts) {
        for (size_t i = 0; i < COUNT(questions); i++) measure_question(b, questions[i], layout, quality);
    }
    results_end();
    results_begin("winding_data", "The winding data, which a tree's first winding number or signed distance makes");
    FOR_EACH(quality, b->opts.qualities) FOR_EACH(layout, layouts) measure_winding_data(b, layout, quality);
    results_end();
}
