/* A tree that is made again and again, to be timed. */
#ifndef SPEEDTEST_CPU_TREE_JOB_H
#define SPEEDTEST_CPU_TREE_JOB_H

#include "speedtest/bench/bench.h"
#include "speedtest/bench/timing.h"
#include "tiny_bvh.h"

typedef struct tree_job {
    tbvh_mesh mesh;
    tbvh_options settings;
    tbvh_bvh *tree;
} tree_job;

/* For the scene's mesh. It has no tree yet. */
tree_job make_tree_job(const bench *b, unsigned layout, unsigned quality);

void tree_job_build(tree_job *job);
void tree_job_free(tree_job *job);

/* Builds the job's tree. Freeing the last one is not timed. */
timed_work timed_build(tree_job *job);

/* Times the work against a build of `layout` at the default quality. */
timing time_against_default_build(const bench *b, timed_work work, unsigned layout);

#endif
