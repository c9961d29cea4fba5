#include "overhead.h"
#include "device.h"
#include "resident.h"
#include "speedtest/bench/batch.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/options.h"
#include "speedtest/bench/timing.h"
#include "speedtest/bench/validate.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "support/macros.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"
#include <math.h>
#include <stdint.h>
#include <string.h>

enum { SMALL_BATCH = 64, SMALL_LAUNCHES = 200, CALLBACK_BUFFERS = 4 };

typedef struct launch_job {
    resident_batch on_device;
    cl_kernel kernel;
    size_t group_size, work_items;
} launch_job;

static void launch_by_helper(void *argument, size_t begin, size_t end) {
    launch_job *job = (launch_job *)argument;
    for (size_t i = begin; i < end; i++) resident_enqueue(&job->on_device, NULL);
    must_cl(clFinish(job->on_device.d->info->queue), "run a kernel");
}

/* The same work as the helper's: each launch sets its arguments, as it must when batches differ. */
static void launch_raw(void *argument, size_t begin, size_t end) {
    const launch_job *job = (const launch_job *)argument;
    const resident_batch *r = &job->on_device;
    cl_command_queue queue = r->d->info->queue;
    /* The batch kernels take the tree, the inputs and the results, then four numbers, then the callbacks' buffers. */
    cl_mem buffers[] = {tocl_scene_buffer(r->tree), r->inputs, r->outputs};
    cl_uint numbers[] = {(cl_uint)r->set->count, 0, 0, 0};
    for (size_t i = begin; i < end; i++) {
        cl_int error = CL_SUCCESS;
        cl_uint arg = 0;
        for (size_t k = 0; k < COUNT(buffers); k++)
            error |= clSetKernelArg(job->kernel, arg++, sizeof(cl_mem), &buffers[k]);
        for (size_t k = 0; k < COUNT(numbers); k++)
            error |= clSetKernelArg(job->kernel, arg++, sizeof(cl_uint), &numbers[k]);
        for (size_t k = 0; k < CALLBACK_BUFFERS; k++) error |= clSetKernelArg(job->kernel, arg++, sizeof(cl_mem), NULL);
        must_cl(error, "set a kernel's arguments");
        must_cl(clEnqueueNDRangeKernel(queue, job->kernel, 1, NULL, &job->work_items, &job->group_size, 0, NULL, NULL),
                "launch a kernel");
    }
    must_cl(clFinish(queue), "run a kernel");
}

/* The differences are small, so they get about twice the rounds of other work. */
static schedule longer_schedule(const device *d, size_t count) {
    schedule plan = bench_schedule(d->b);
    plan.count = plan.slice = count;
    plan.min_rounds = 2 * plan.min_rounds + 1;
    return plan;
}

static void measure_launches(const device *d, tocl_scene *tree, const batch *set, size_t launches) {
    launch_job job = {resident_open(d, tree, set), NULL, 0, 0};
    must_tocl(d, tocl_prepare(tree, TOCL_QUERY_INTERSECT, NULL, &job.kernel), "compile a kernel");
    size_t group[3] = {1, 1, 1};
    must_cl(clGetKernelWorkGroupInfo(job.kernel, d->info->device.id, CL_KERNEL_COMPILE_WORK_GROUP_SIZE, sizeof group,
                                     group, NULL),
            "read a kernel's group size");
    job.group_size = group[0];
    job.work_items = (set->count + job.group_size - 1) / job.group_size * job.group_size;

    /* The warm-up shows that the raw launch does all the work. */
    launch_raw(&job, 0, 1);
    resident_download(&job.on_device);
    validate_results(&d->b->checks, set, job.on_device.results, "a raw launch");
    timed_work helper = {launch_by_helper, NULL, &job}, raw = {launch_raw, NULL, &job};
    timing time = time_pair(helper, raw, longer_schedule(d, launches));
    double scale = 1e6 / (double)launches, extra = 1 / time.speedup - 1;
    resident_download(&job.on_device);
    results_row();
    cell_id_number("count", "rays", set->count);
    cell_number("helper_us", "tiny_ocl us", 2, scale * time.seconds);
    cell_number("raw_us", "raw us", 2, scale * time.other_seconds);
    cell_number("extra_us", "extra us", 2, scale * time.other_seconds * extra);
    cell_number("extra_percent", NULL, 2, 100 * extra);
    cell_number("speedup", "speedup", 4, time.speedup);
    bench_validate(d->b, set, job.on_device.results, "the device");
    resident_close(&job.on_device);
}

typedef struct host_job {
    const resident_batch *on_device;
    tbvh_ray *rays;
    void *results;
} host_job;

static void trace_host_arrays(void *argument, size_t begin, size_t end) {
    const host_job *job = (const host_job *)argument;
    const resident_batch *r = job->on_device;
    size_t count = r->set->count;
    (void)begin, (void)end;
    must_tocl(r->d,
              r->set->kind == QUERY_INTERSECT
                  ? tocl_intersect(r->tree, job->rays, count, (tbvh_hit *)job->results, NULL)
                  : tocl_occluded(r->tree, job->rays, count, (uint8_t *)job->results, NULL),
              "trace host arrays");
}

static void copy_up(void *argument, size_t begin, size_t end) {
    const host_job *job = (const host_job *)argument;
    (void)begin, (void)end;
    device_write(job->on_device->d, job->on_device->inputs, job->rays, job->on_device->set->count * sizeof(tbvh_ray));
}

static void copy_down(void *argument, size_t begin, size_t end) {
    const host_job *job = (const host_job *)argument;
    const resident_batch *r = job->on_device;
    (void)begin, (void)end;
    device_read(r->d, r->outputs, job->results, r->set->count * batch_result_size(r->set));
}

/* `copies` has the times of bare copies of pinned memory, up and down. At best those overlap each other and the kernel,
 * so the longer of the two is the limit. */
static void measure_host_arrays(host_job *job, const char *memory, timing copies) {
    const device *d = job->on_device->d;
    const batch *set = job->on_device->set;
    timed_work ours = {trace_host_arrays, NULL, job};
    trace_host_arrays(job, 0, 1);
    double seconds = time_alone(ours, longer_schedule(d, 1)), count = (double)set->count;
    results_row();
    cell_id("set", "set", set->name);
    cell_id("memory", "memory", memory);
    cell_number("speed", "MRay/s", 2, 1e-6 * count / seconds);
    cell_number("up_gbs", "up GB/s", 1, 1e-9 * count * sizeof(tbvh_ray) / copies.seconds);
    cell_number("down_gbs", "down GB/s", 1, 1e-9 * count * (double)batch_result_size(set) / copies.other_seconds);
    cell_number("link_percent", "% of limit", 1, 100 * fmax(copies.seconds, copies.other_seconds) / seconds);
    bench_validate(d->b, set, job->results, "host arrays");
}

static void *allocate_pinned(const device *d, size_t size) {
    void *memory;
    must_tocl(d, tocl_allocate_pinned(d->context, size, &memory), "allocate pinned memory");
    return memory;
}

static void measure_transfers(const device *d, tocl_scene *tree, const batch *set) {
    resident_batch r = resident_open(d, tree, set);
    host_job plain = {&r, set->rays, r.results};
    host_job pinned = {&r, (tbvh_ray *)allocate_pinned(d, set->count * sizeof(tbvh_ray)),
                       allocate_pinned(d, set->count * batch_result_size(set))};
    memcpy(pinned.rays, set->rays, set->count * sizeof(tbvh_ray));
    timed_work up = {copy_up, NULL, &pinned}, down = {copy_down, NULL, &pinned};
    timing copies = time_pair(up, down, longer_schedule(d, 1));
    measure_host_arrays(&plain, "ordinary", copies);
    measure_host_arrays(&pinned, "pinned", copies);
    tocl_free_pinned(d->context, pinned.rays);
    tocl_free_pinned(d->context, pinned.results);
    resident_close(&r);
}

void measure_overhead(const device *d) {
    bench *b = d->b;
    tbvh_layout layout = tocl_best_layout(d->context, TOCL_QUERY_INTERSECT, NULL);
    if (!has(d->layouts, layout)) layout = (tbvh_layout)first_of(d->layouts);
    const batch *sets = bench_rays(b, &b->plain, d->size);
    tocl_scene *tree = device_upload(d, bench_tree(b, &b->plain, layout, first_of(b->opts.qualities)));
    batch few = sets[SET_PRIMARY];
    few.count = SMALL_BATCH;
    progress("Timing launches and transfers");
    results_begin("launches", "A launch through tiny_ocl.h and through raw OpenCL calls, by the host's clock");
    results_note_ratio("speedup: the raw calls' time over that of tiny_ocl.h");
    measure_launches(d, tree, &sets[SET_PRIMARY], 1);
    measure_launches(d, tree, &few, SMALL_LAUNCHES);
    results_end();
    results_begin("host_arrays", "Tracing host arrays, transfers included");
    results_note("%% of limit: the speed over what bare copies at those GB/s would allow; higher is better.");
    measure_transfers(d, tree, &sets[SET_PRIMARY]);
    if (sets[SET_OCCLUSION].count) measure_transfers(d, tree, &sets[SET_OCCLUSION]);
    results_end();
    tocl_free_scene(tree);
}
