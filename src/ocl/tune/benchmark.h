/* ---- The tuner's rays on the device: tracing them for their results, and for their time ---- */
#ifndef TOCLI_TUNE_BENCHMARK_H
#define TOCLI_TUNE_BENCHMARK_H

#include "../api.h"
#include "../base/basics.h"
#include "../base/memory.h"
#include "../base/system.h"
#include "../context/buffers.h"
#include "../context/context.h"
#include "../context/errors.h"
#include "../context/queues.h"
#include "../device/clock.h"
#include "../query/dispatch.h"
#include "../traverse/queries.h"
#include "sample.h"

/* A ray set that has been uploaded. */
typedef struct tocli_device_set {
    const tocl_ray_set *given;
    size_t count; /* the given rays, or as many of them as one launch can take */
    tocli_buffer rays;
    tocli_sample sample;
} tocli_device_set;

typedef struct tocli_benchmark {
    tocl_context *context;
    cl_command_queue queue; /* its own, because the context's queue may not have profiling enabled */
    tocli_device_set *sets;
    size_t set_count;
    tocli_buffer results; /* large enough for any set */
    bool uses_host_clock; /* from the first time that the events were not credible */

    tocl_scene *scene; /* the layout being tuned */
    tocl_query_kind query_kind;
    bool has_accepted; /* whether a variant has passed the check for this layout and query */
} tocli_benchmark;

static tocl_status tocli_upload_set(tocli_benchmark *benchmark, tocli_device_set *set) {
    tocl_context *context = benchmark->context;
    set->count = tocli_min(set->given->count, tocli_max_launch(context));
    if (!tocli_new_sample(&context->allocator, set->count, &set->sample)) return TOCLI_OUT_OF_MEMORY(context);
    const size_t size = set->count * sizeof(tbvh_ray);
    TOCLI_TRY(tocli_reserve_buffer(context, &benchmark->results, set->count * sizeof(tbvh_hit), CL_MEM_READ_WRITE));
    TOCLI_TRY(tocli_reserve_buffer(context, &set->rays, size, CL_MEM_READ_ONLY));
    return TOCLI_CALL(context, clEnqueueWriteBuffer, benchmark->queue, set->rays.handle, CL_TRUE, 0, size,
                      set->given->rays, 0, NULL, NULL);
}

static tocl_status tocli_open_benchmark(tocli_benchmark *benchmark, const tocl_workload *workload) {
    tocl_context *context = benchmark->context;
    TOCLI_TRY(tocli_new_queue(context, CL_QUEUE_PROFILING_ENABLE, &benchmark->queue));
    benchmark->sets = TOCLI_NEW(&context->allocator, tocli_device_set, workload->set_count);
    if (!benchmark->sets) return TOCLI_OUT_OF_MEMORY(context);
    benchmark->set_count = workload->set_count;
    for (size_t i = 0; i < benchmark->set_count; i++) {
        benchmark->sets[i].given = &workload->sets[i];
        TOCLI_TRY(tocli_upload_set(benchmark, &benchmark->sets[i]));
    }
    return TOCL_OK;
}

/* The benchmark may be one that failed to open. */
static void tocli_close_benchmark(tocli_benchmark *benchmark) {
    const tbvh_allocator *allocator = &benchmark->context->allocator;
    tocli_close_queue(benchmark->queue);
    for (size_t i = 0; i < benchmark->set_count; i++) {
        tocli_free_buffer(&benchmark->sets[i].rays);
        tocli_free_sample(allocator, &benchmark->sets[i].sample);
    }
    tocli_release(allocator, benchmark->sets);
    tocli_free_buffer(&benchmark->results);
}

static tocl_status tocli_launch_set(const tocli_benchmark *benchmark, const tocli_dispatch *dispatch,
                                    const tocli_device_set *set, const tocl_events *events) {
    const cl_mem arrays[TOCLI_ARRAYS] = {set->rays.handle};
    return tocli_launch_batch(dispatch, arrays, benchmark->results.handle, 0, set->count, events);
}

/* Traces the set, and reads the sample's results into `latest`. The buffer is first filled with rubbish, or a kernel
 * that writes nothing would pass with the results of the one before it. */
static tocl_status tocli_trace_on_device(tocli_benchmark *benchmark, const tocli_dispatch *dispatch,
                                         tocli_device_set *set) {
    tocl_context *context = benchmark->context;
    tocli_sample *sample = &set->sample;
    cl_mem results = benchmark->results.handle;
    const size_t size = tocli_queries[benchmark->query_kind].result_size;
    const bool occlusion = benchmark->query_kind == TOCL_QUERY_OCCLUDED;
    const cl_uchar rubbish = 0x55;
    TOCLI_ASSERT(set->given->kind == dispatch->spec->kind && set->count * size <= benchmark->results.size);
    TOCLI_TRY(TOCLI_CALL(context, clEnqueueFillBuffer, benchmark->queue, results, &rubbish, sizeof rubbish, 0,
                         set->count * size, 0, NULL, NULL));
    TOCLI_TRY(tocli_launch_set(benchmark, dispatch, set, NULL));
    for (size_t span = 0; span < TOCLI_SPANS; span++) {
        tbvh_hit *hits = sample->latest + span * sample->span_size;
        uint8_t occluded[TOCLI_MAX_SPAN_SIZE];
        void *to = occlusion ? (void *)occluded : (void *)hits;
        TOCLI_TRY(TOCLI_CALL(context, clEnqueueReadBuffer, benchmark->queue, results, CL_TRUE,
                             tocli_span_start(sample, span) * size, sample->span_size * size, to, 0, NULL, NULL));
        for (size_t i = 0; occlusion && i < sample->span_size; i++) hits[i] = tocli_occlusion_as_hit(occluded[i]);
    }
    return TOCL_OK;
}

static tocl_status tocli_time_run(tocli_benchmark *benchmark, const tocli_dispatch *dispatch,
                                  const tocli_device_set *set, tocli_timing *timing) {
    cl_event done = NULL;
    const tocl_events events = {0, NULL, &done};
    timing->enqueued = tocli_host_time();
    TOCLI_TRY(tocli_launch_set(benchmark, dispatch, set, &events));
    return tocli_check(benchmark->context, "timing a kernel", tocli_finish_timing(done, timing));
}

#define TOCLI_RUNS 5
#define TOCLI_LEAST_KERNEL_SHARE 0.01 /* of the host's wait */

/* The device's clock must keep pace with the host's, and in one run at least it must account for some of the wait. */
static bool tocli_events_are_credible(const tocli_timing runs[TOCLI_RUNS]) {
    bool has_share = false;
    for (const tocli_timing *run = runs; run < runs + TOCLI_RUNS; run++)
        has_share |=
            (double)(run->end - run->start) > TOCLI_LEAST_KERNEL_SHARE * (double)(run->finished - run->enqueued);
    return has_share && tocli_clocks_agree(&runs[0], &runs[TOCLI_RUNS - 1]);
}

/* Gives at least 1 ns, since the time will be divided by. */
static double tocli_run_time(const tocli_benchmark *benchmark, const tocli_timing *run) {
    return fmax(1,
                benchmark->uses_host_clock ? (double)(run->finished - run->enqueued) : (double)(run->end - run->start));
}

/* The speed is that of the median run, in MRay/s. The noise is the spread of the runs without the fastest and the
 * slowest, as a share of the median: runs of 95, 99, 100, 102 and 140 have a noise of (102 - 99) / 100. */
static tocl_status tocli_time_set(tocli_benchmark *benchmark, const tocli_dispatch *dispatch,
                                  const tocli_device_set *set, double *speed, double *noise) {
    tocli_timing runs[TOCLI_RUNS];
    for (size_t run = 0; run < TOCLI_RUNS; run++) TOCLI_TRY(tocli_time_run(benchmark, dispatch, set, &runs[run]));
    benchmark->uses_host_clock |= !tocli_events_are_credible(runs);
    double sorted[TOCLI_RUNS];
    for (size_t run = 0; run < TOCLI_RUNS; run++) {
        const double ns = tocli_run_time(benchmark, &runs[run]);
        size_t index = run;
        for (; index > 0 && sorted[index - 1] > ns; index--) sorted[index] = sorted[index - 1];
        sorted[index] = ns;
    }
    const double median = sorted[TOCLI_RUNS / 2];
    *speed = TOCLI_NS_PER_US * (double)set->count / median; /* a ray a microsecond is one MRay/s */
    *noise = (sorted[TOCLI_RUNS - 2] - sorted[1]) / median;
    return TOCL_OK;
}

#endif
