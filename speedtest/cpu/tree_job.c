#include "tree_job.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/timing.h"
#include "speedtest/output/report.h"
#include "support/scene.h"
#include "tiny_bvh.h"
#include <stddef.h>

tree_job make_tree_job(const bench *b, unsigned layout, unsigned quality) {
    tree_job job = {scene_mesh(&b->mesh), bench_options(b, layout, quality), NULL};
    return job;
}

void tree_job_build(tree_job *job) { must(tbvh_build(&job->mesh, &job->settings, &job->tree), "build"); }

void tree_job_free(tree_job *job) {
    tbvh_free(job->tree);
    job->tree = NULL;
}

static void run_build(void *job, size_t begin, size_t end) {
    (void)begin, (void)end;
    tree_job_build((tree_job *)job);
}

static void prepare_build(void *job) { tree_job_free((tree_job *)job); }

timed_work timed_build(tree_job *job) {
    timed_work work = {run_build, prepare_build, job};
    return work;
}

timing time_against_default_build(const bench *b, timed_work work, unsigned layout) {
    tree_job job = make_tree_job(b, layout, TBVH_QUALITY_DEFAULT);
    timing time = time_pair(work, timed_build(&job), bench_schedule(b));
    tree_job_free(&job);
    return time;
}
