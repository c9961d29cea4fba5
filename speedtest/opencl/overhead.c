/* What tiny_ocl.h costs: its launches against raw OpenCL calls, and its host arrays against the link. */
#include "device.h"
#include <stdlib.h>
#include <string.h>

enum { SMALL_BATCH = 64, SMALL_LAUNCHES = 200 };

typedef struct launch_job {
    resident on_device;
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
    const resident *r = &job->on_device;
    cl_command_queue queue = r->d->info->queue;
    cl_mem buffers[3] = {tocl_scene_buffer(r->tree), r->inputs, r->outputs};
    cl_uint numbers[4] = {(cl_uint)r->set->count, 0, 0, 0};
    for (size_t i = begin; i < end; i++) {
        cl_int error = CL_SUCCESS;
        for (cl_uint k = 0; k < 3; k++) error |= clSetKernelArg(job->kernel, k, sizeof(cl_mem), &buffers[k]);
        for (cl_uint k = 0; k < 4; k++) error |= clSetKernelArg(job->kernel, 3 + k, sizeof(cl_uint), &numbers[k]);
        for (cl_uint k = 0; k < 4; k++) error |= clSetKernelArg(job->kernel, 7 + k, sizeof(cl_mem), NULL);
        must_cl(error, "set a kernel's arguments");
        must_cl(clEnqueueNDRangeKernel(queue, job->kernel, 1, NULL, &job->work_items, &job->group_size, 0, NULL, NULL),
                "launch a kernel");
    }
    must_cl(clFinish(queue), "run a kernel");
}

static course repeated(const device *d, size_t count) {
    course plan = bench_course(d->b);
    plan.count = plan.slice = count;
    plan.rounds = 2 * plan.rounds + 1;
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
    runner helper = {launch_by_helper, NULL, &job}, raw = {launch_raw, NULL, &job};
    timing time = race(helper, raw, repeated(d, launches));
    double scale = 1e6 / (double)launches, extra = 1 / time.speedup - 1;
    resident_download(&job.on_device);
    table_row();
    cell_count("count", "rays", set->count);
    cell_number("helper_us", "tiny_ocl us", 2, scale * time.seconds);
    cell_number("raw_us", "raw us", 2, scale * time.rival_seconds);
    cell_number("extra_us", "extra us", 2, scale * time.rival_seconds * extra);
    cell_number("extra_percent", "extra %", 2, 100 * extra);
    cells_of_validation(d->b, set, job.on_device.results, "the device");
    resident_close(&job.on_device);
}

typedef struct host_job {
    const resident *on_device;
    tbvh_ray *rays;
    void *results;
} host_job;

static void trace_host_arrays(void *argument, size_t begin, size_t end) {
    const host_job *job = (const host_job *)argument;
    const resident *r = job->on_device;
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
    const resident *r = job->on_device;
    (void)begin, (void)end;
    device_read(r->d, r->outputs, job->results, r->set->count * batch_result_size(r->set));
}

/* `link` has the times of the bare copies, up and down, from pinned memory. At best they overlap. */
static void measure_host_arrays(host_job *job, const char *memory, timing link) {
    const device *d = job->on_device->d;
    const batch *set = job->on_device->set;
    runner ours = {trace_host_arrays, NULL, job};
    trace_host_arrays(job, 0, 1);
    double seconds = race(ours, no_rival, repeated(d, 1)).seconds, count = (double)set->count;
    table_row();
    cell_text("set", "set", set->name);
    cell_text("memory", "memory", memory);
    cell_number("speed", "MRay/s", 2, 1e-6 * count / seconds);
    cell_number("up_gbs", "link up GB/s", 1, 1e-9 * count * sizeof(tbvh_ray) / link.seconds);
    cell_number("down_gbs", "link down GB/s", 1, 1e-9 * count * (double)batch_result_size(set) / link.rival_seconds);
    cell_number("link_percent", "% of the link", 1, 100 * fmax(link.seconds, link.rival_seconds) / seconds);
    cells_of_validation(d->b, set, job->results, "host arrays");
}

static void *allocate_pinned(const device *d, size_t size) {
    void *memory;
    must_tocl(d, tocl_allocate_pinned(d->context, size, &memory), "allocate pinned memory");
    return memory;
}

static void measure_transfers(const device *d, tocl_scene *tree, const batch *set) {
    resident r = resident_open(d, tree, set);
    host_job plain = {&r, set->rays, r.results};
    host_job pinned = {&r, (tbvh_ray *)allocate_pinned(d, set->count * sizeof(tbvh_ray)),
                       allocate_pinned(d, set->count * batch_result_size(set))};
    memcpy(pinned.rays, set->rays, set->count * sizeof(tbvh_ray));
    runner up = {copy_up, NULL, &pinned}, down = {copy_down, NULL, &pinned};
    timing link = race(up, down, repeated(d, 1));
    measure_host_arrays(&plain, "ordinary", link);
    measure_host_arrays(&pinned, "pinned", link);
    tocl_free_pinned(d->context, pinned.rays);
    tocl_free_pinned(d->context, pinned.results);
    resident_close(&r);
}

void measure_overhead(const device *d) {
    bench *b = d->b;
    tbvh_layout layout = tocl_best_layout(d->context, TOCL_QUERY_INTERSECT, NULL);
    if (!has(d->layouts, layout)) layout = (tbvh_layout)first_of(d->layouts);
    const batch *sets = bench_rays(b, &b->single, d->size);
    tocl_scene *tree = device_upload(d, bench_tree(b, &b->single, layout, first_of(b->opts.qualities)));
    batch few = sets[SET_PRIMARY];
    few.count = SMALL_BATCH;
    progress("Timing launches and transfers");
    table_begin("launches", "A launch through tiny_ocl.h and through raw OpenCL calls, by the host's clock");
    measure_launches(d, tree, &sets[SET_PRIMARY], 1);
    measure_launches(d, tree, &few, SMALL_LAUNCHES);
    table_end();
    table_begin("host_arrays", "Tracing host arrays, transfers included");
    measure_transfers(d, tree, &sets[SET_PRIMARY]);
    if (sets[SET_OCCLUSION].count) measure_transfers(d, tree, &sets[SET_OCCLUSION]);
    table_end();
    tocl_free_scene(tree);
}
