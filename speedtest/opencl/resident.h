/* A batch in the device's memory, with room for its results. */
#ifndef SPEEDTEST_OPENCL_RESIDENT_H
#define SPEEDTEST_OPENCL_RESIDENT_H

#include "device.h"
#include "speedtest/bench/batch.h"
#include "tiny_ocl.h"

typedef struct resident_batch {
    const device *d;
    tocl_scene *tree;
    const batch *set;
    cl_mem inputs, outputs;
    cl_mem times;  /* NULL if the batch has none */
    void *results; /* on the host */
    double upload_seconds;
} resident_batch;

resident_batch resident_open(const device *d, tocl_scene *tree, const batch *set);

/* `job` is a resident_batch. */
void resident_enqueue(void *job, const tocl_events *events);

/* Reads the results back, and returns the seconds that took. */
double resident_download(const resident_batch *r);

void resident_close(const resident_batch *r);

#endif
