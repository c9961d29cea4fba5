#include "loads.h"
#include "device.h"
#include "kernel_time.h"
#include "speedtest/bench/bench.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "support/macros.h"
#include "tiny_ocl.h"
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* The addresses depend on the arguments and every element reaches the output, so no load can be dropped or merged. A
 * vector may not be read through a pointer that is not aligned to it, so the unaligned typed load is of a struct. */
static const char source[] =
    "#define KERNEL(name, element, vector, load, total) \\\n"
    "__kernel void name(__global const element *data, __global uint *sums, uint offset, uint spread, uint factor, \\\n"
    "                   uint step, uint shift, uint mask, uint loads) { \\\n"
    "    __global const element *base = data + offset; \\\n"
    "    uint state = (uint)get_global_id(0) * spread; \\\n"
    "    vector sum = (vector)0; \\\n"
    "    for (uint i = 0; i < loads; i++, state = state * factor + step) { \\\n"
    "        uint index = (state >> shift) & mask; \\\n"
    "        load; \\\n"
    "    } \\\n"
    "    sums[get_global_id(0)] = total; \\\n"
    "}\n"
    "#define KERNELS(bytes, element, n, unpack, total) \\\n"
    "typedef struct { element e[n]; } loose##bytes; \\\n"
    "KERNEL(by_vload##bytes, element, element##n, sum ^= vload##n(index, base), total) \\\n"
    "KERNEL(by_vector##bytes, element, element##n, sum ^= ((__global const element##n *)base)[index], total) \\\n"
    "KERNEL(by_struct##bytes, element, element##n, \\\n"
    "       loose##bytes s = ((__global const loose##bytes *)base)[index]; sum ^= unpack, total)\n"
    "KERNELS(4, ushort, 2, (ushort2)(s.e[0], s.e[1]), sum.x ^ sum.y)\n"
    "KERNELS(8, uint, 2, (uint2)(s.e[0], s.e[1]), sum.x ^ sum.y)\n"
    "KERNELS(16, uint, 4, (uint4)(s.e[0], s.e[1], s.e[2], s.e[3]), sum.x ^ sum.y ^ sum.z ^ sum.w)\n";

enum { DATA_BYTES = 1 << 23, PADDING = 16, LOADS = 64, CHECKED_ITEMS = 256 };
enum { GPU_ITEMS = 1 << 22, FEW_ITEMS = 1 << 13 };
enum { LINEAR_STEP = 1 << 15 }; /* between a work-item's loads; neighbouring work-items read neighbouring vectors */

/* Knuth's multiplicative hash, and the linear congruential generator of Numerical Recipes, whose low bits are poor. */
#define HASH_FACTOR 2654435761u
enum { LCG_FACTOR = 1664525, LCG_STEP = 1013904223, LCG_DROPPED_BITS = 11 };

/* A work-item's state starts at its number times `spread`, and goes on to state * factor + step. It loads the vector
 * at state >> shift. */
typedef struct pattern {
    const char *name;
    cl_uint spread, factor, step, shift;
} pattern;

typedef struct load_job {
    const device *d;
    tocl_program *program;
    const uint32_t *words;
    cl_mem data, sums;
    size_t items;
    char kernel[32];
    unsigned width; /* of a vector, in bytes */
    cl_uint offset; /* in elements */
    pattern addresses;
} load_job;

static cl_uint index_mask(const load_job *job) { return DATA_BYTES / job->width - 1; }

static void enqueue_loads(void *argument, const tocl_events *events) {
    const load_job *job = (const load_job *)argument;
    const pattern *p = &job->addresses;
    cl_uint mask = index_mask(job), loads = LOADS;
    tocl_arg args[] = {{sizeof(cl_mem), &job->data},
                       {sizeof(cl_mem), &job->sums},
                       TOCL_ARG(job->offset),
                       TOCL_ARG(p->spread),
                       TOCL_ARG(p->factor),
                       TOCL_ARG(p->step),
                       TOCL_ARG(p->shift),
                       TOCL_ARG(mask),
                       TOCL_ARG(loads)};
    must_tocl(job->d, tocl_launch(job->program, job->kernel, job->items, 0, args, COUNT(args), events), "time loads");
}

/* What the kernel computes. A vector of 4 bytes is two 16-bit halves of words, and a wider one is whole words. */
static uint32_t expected_sum(const load_job *job, uint32_t item) {
    const pattern *p = &job->addresses;
    uint32_t sum = 0, state = item * p->spread, elements = job->width == 16 ? 4 : 2;
    for (unsigned i = 0; i < LOADS; i++, state = state * p->factor + p->step) {
        for (uint32_t k = 0; k < elements; k++) {
            uint32_t at = job->offset + (state >> p->shift & index_mask(job)) * elements + k;
            sum ^= job->width == 4 ? job->words[at / 2] >> at % 2 * 16 & 0xffff : job->words[at];
        }
    }
    return sum;
}

static double gigabytes_per_second(load_job *job, const char *method) {
    snprintf(job->kernel, sizeof job->kernel, "by_%s%u", method, job->width);
    progress("Timing %s on %s addresses", job->kernel, job->addresses.name);
    double seconds = kernel_time(job->d, enqueue_loads, job);
    uint32_t sums[CHECKED_ITEMS];
    device_read(job->d, job->sums, sums, sizeof sums);
    size_t wrong = 0;
    for (uint32_t i = 0; i < CHECKED_ITEMS; i++) wrong += sums[i] != expected_sum(job, i);
    if (wrong) warn("WRONG RESULT from the kernel %s", job->kernel);
    job->d->b->checks.total.checked += CHECKED_ITEMS;
    job->d->b->checks.total.wrong += wrong;
    return 1e-9 * (double)job->items * (double)LOADS * job->width / seconds;
}

static void measure_row(load_job *job) {
    double by_vload = gigabytes_per_second(job, "vload");
    double typed = gigabytes_per_second(job, job->offset ? "struct" : "vector");
    results_row();
    cell_id("addresses", "addresses", job->addresses.name);
    cell_id_number("bytes", "bytes", job->width);
    cell_id("aligned", "aligned", job->offset ? "no" : "yes");
    cell_number("vload", "vload GB/s", 1, by_vload);
    cell_number("typed", "typed GB/s", 1, typed);
    cell_number("ratio", "vload/typed", 2, by_vload / typed);
}

void measure_loads(const device *d) {
    static const pattern patterns[] = {{"uniform", 0, 1, 1, 0},
                                       {"linear", 1, 1, LINEAR_STEP, 0},
                                       {"random", HASH_FACTOR, LCG_FACTOR, LCG_STEP, LCG_DROPPED_BITS}};
    static tocl_source defaults;
    tocl_source text = defaults;
    text.text = source;
    text.name = "loads.cl";
    size_t items = d->size == SIZE_GPU && !d->b->opts.quick ? GPU_ITEMS : FEW_ITEMS;
    uint32_t *words = (uint32_t *)allocate(DATA_BYTES + PADDING, 1);
    for (uint32_t i = 0; i < (DATA_BYTES + PADDING) / 4; i++) words[i] = i * HASH_FACTOR;
    load_job job = {d, NULL, words,      device_buffer(d, DATA_BYTES + PADDING), device_buffer(d, 4 * items), items, "",
                    0, 0,    patterns[0]};
    must_tocl(d, tocl_build(d->context, &text, &job.program), "build the load kernels");
    device_write(d, job.data, words, DATA_BYTES + PADDING);

    results_begin("loads", "Loads from 8 MiB");
    results_note("vload/typed: the speed of vload over that of a typed load; higher is better for vload.");
    for (size_t i = 0; i < COUNT(patterns); i++) {
        job.addresses = patterns[i];
        for (job.width = 4; job.width <= 16; job.width *= 2)
            for (job.offset = 0; job.offset < 2; job.offset++) measure_row(&job);
    }
    results_end();
    tocl_free_program(job.program);
    clReleaseMemObject(job.data);
    clReleaseMemObject(job.sums);
    free(words);
}
