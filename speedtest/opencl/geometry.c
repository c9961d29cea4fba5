#include "geometry.h"
#include "device.h"
#include "kernel_time.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/options.h"
#include "speedtest/geometry/questions.h"
#include "speedtest/geometry/trial.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "support/macros.h"
#include "tiny_ocl.h"
#include <stddef.h>

typedef struct device_question {
    const question *q;
    tocl_status (*enqueue)(tocl_scene *, cl_mem, size_t, cl_mem, const tocl_query *, const tocl_events *);
} device_question;

static const device_question questions[] = {{&winding_in_volume, tocl_enqueue_winding_number},
                                            {&winding_near, tocl_enqueue_winding_number},
                                            {&distance_in_volume, tocl_enqueue_signed_distance},
                                            {&distance_near, tocl_enqueue_signed_distance},
                                            {&hit_counts, tocl_enqueue_count_hits}};

typedef struct launch {
    const device *d;
    const device_question *asked;
    tocl_scene *tree;
    size_t count;
    cl_mem inputs, results;
} launch;

static void enqueue_launch(void *argument, const tocl_events *events) {
    const launch *job = (const launch *)argument;
    must_tocl(job->d, job->asked->enqueue(job->tree, job->inputs, job->count, job->results, NULL, events),
              "launch a batch");
}

static void measure_question(const device *d, const device_question *asked, tocl_scene *tree, unsigned layout,
                             unsigned quality) {
    const question *q = asked->q;
    trial t = trial_open(d->b, q, layout, quality, d->size);
    if (t.available) {
        progress("Timing %s, %s on the device", q->query, q->set);
        trial_fill(&t, 1);
        launch job = {d,
                      asked,
                      tree,
                      t.count,
                      device_buffer_of(d, t.inputs, t.count * q->input_size),
                      device_buffer_of(d, t.results, t.count * q->result_size)};
        trial_begin_row(&t, layout, quality);
        const double seconds = kernel_time(d, enqueue_launch, &job);
        device_read(d, job.results, t.results, t.count * q->result_size);
        trial_speed_cells(&t, seconds);
        trial_validate(d->b, &t, "the device");
        clReleaseMemObject(job.inputs);
        clReleaseMemObject(job.results);
    }
    trial_close(&t);
}

void measure_device_geometry(const device *d) {
    bench *b = d->b;
    const unsigned layouts = device_layouts_for(d, TOCL_QUERY_CLOSEST_POINT);
    results_begin("device_geometry", "Queries beyond rays on the OpenCL device: the kernels alone");
    FOR_EACH(quality, b->opts.qualities) FOR_EACH(layout, layouts) {
        tocl_scene *tree = device_upload(d, bench_tree(b, &b->plain, layout, quality));
        for (size_t i = 0; i < COUNT(questions); i++) measure_question(d, &questions[i], tree, layout, quality);
        tocl_free_scene(tree);
    }
    results_end();
}
