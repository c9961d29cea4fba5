#include "resident.h"
#include "device.h"
#include "speedtest/bench/batch.h"
#include "support/macros.h"
#include "tiny_ocl.h"
#include <stdlib.h>

resident_batch resident_open(const device *d, tocl_scene *tree, const batch *set) {
    size_t in = set->count * batch_input_size(set), out = set->count * batch_result_size(set);
    resident_batch r = {d, tree, set, device_buffer(d, in), device_buffer(d, out), NULL, batch_new_results(set), 0};
    /* A new buffer may still hold an earlier kernel's answers, which would hide a kernel that writes nothing. */
    device_write(d, r.outputs, r.results, out);
    r.upload_seconds = device_write(d, r.inputs, batch_inputs(set), in);
    if (set->times) {
        r.times = device_buffer(d, set->count * sizeof(float));
        r.upload_seconds += device_write(d, r.times, set->times, set->count * sizeof(float));
    }
    return r;
}

void resident_enqueue(void *job, const tocl_events *events) {
    static tocl_status (*const calls[QUERY_KINDS])(tocl_scene *, cl_mem, size_t, cl_mem, const tocl_query *,
                                                   const tocl_events *) = {
        tocl_enqueue_intersect, tocl_enqueue_occluded, tocl_enqueue_closest_point};
    const resident_batch *r = (const resident_batch *)job;
    tocl_query query = ZERO;
    query.time_buffer = r->times;
    must_tocl(r->d, calls[r->set->kind](r->tree, r->inputs, r->set->count, r->outputs, &query, events),
              "launch a batch");
}

double resident_download(const resident_batch *r) {
    return device_read(r->d, r->outputs, r->results, r->set->count * batch_result_size(r->set));
}

void resident_close(const resident_batch *r) {
    clReleaseMemObject(r->inputs);
    clReleaseMemObject(r->outputs);
    if (r->times) clReleaseMemObject(r->times);
    free(r->results);
}
