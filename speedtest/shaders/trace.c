#include "trace.h"
#include "speedtest/bench/batch.h"
#include "speedtest/bench/timing.h"
#include "speedtest/opencl/device.h"
#include "speedtest/opencl/kernel_time.h"
#include "speedtest/opencl/resident.h"
#include "speedtest/output/report.h"
#include "support/compute/compute.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { WARM_UPS = 2, TIMED_RUNS = 7 }; /* as in kernel_time */

traced trace_in_opencl(const device *d, tocl_scene *tree, const batch *set) {
    resident_batch r = resident_open(d, tree, set);
    const traced found = {kernel_time(d, resident_enqueue, &r), r.results};
    resident_download(&r);
    r.results = NULL;
    resident_close(&r);
    return found;
}

/* A shader writes a word for each occlusion ray, and the checks take a byte. */
static void narrow_to_bytes(void *results, size_t count) {
    for (size_t i = 0; i < count; i++) ((uint8_t *)results)[i] = (uint8_t)((const uint32_t *)results)[i];
}

traced trace_in_shader(compute_program *program, compute_buffer *tree, const batch *set, bool quick) {
    const size_t size = set->count * (set->kind == QUERY_OCCLUDED ? sizeof(uint32_t) : sizeof(tbvh_hit));
    void *results = memset(allocate(size, 1), UNWRITTEN_BYTE, size);
    compute_buffer *inputs = compute_new_buffer(set->rays, set->count * sizeof(tbvh_ray));
    compute_buffer *outputs = compute_new_buffer(results, size);
    const compute_launch launch = {program, {tree, inputs, outputs, NULL}, (uint32_t)set->count, 0, TBVH_CULL_NONE};
    const unsigned timed_runs = quick ? 1 : TIMED_RUNS;
    double seconds[WARM_UPS + TIMED_RUNS];
    compute_run(&launch, WARM_UPS + timed_runs, seconds);
    compute_read(outputs, results, size);
    compute_free_buffer(inputs);
    compute_free_buffer(outputs);
    if (set->kind == QUERY_OCCLUDED) narrow_to_bytes(results, set->count);
    const traced found = {median(seconds + WARM_UPS, timed_runs), results};
    return found;
}
