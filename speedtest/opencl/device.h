/* What the measurements on the OpenCL device share. */
#ifndef SPEEDTEST_DEVICE_H
#define SPEEDTEST_DEVICE_H

#include "speedtest/bench.h"
#include "tiny_ocl.h"

struct device {
    bench *b;
    tocl_context *context;
    const tocl_info *info;
    batch_size size;
    unsigned layouts; /* those of the options that a device can trace */
};

/* These fail if need be. */
void must_tocl(const device *d, tocl_status status, const char *action);
void must_cl(cl_int error, const char *action);
cl_mem device_buffer(const device *d, size_t size);
tocl_scene *device_upload(const device *d, const tbvh_bvh *tree);

/* Blocking copies, which return their seconds. */
double device_write(const device *d, cl_mem to, const void *from, size_t size);
double device_read(const device *d, cl_mem from, void *to, size_t size);

/* The device's own time for the one command that `enqueue` launches: the median of seven after two warm-ups. */
double device_time(const device *d, void (*enqueue)(void *job, const tocl_events *events), void *job);

/* A batch in the device's memory, with room for its results. */
typedef struct resident {
    const device *d;
    tocl_scene *tree;
    const batch *set;
    cl_mem inputs, outputs;
    void *results; /* on the host */
    double upload_seconds;
} resident;

resident resident_open(const device *d, tocl_scene *tree, const batch *set);
void resident_enqueue(void *job, const tocl_events *events);
double resident_download(const resident *r);
void resident_close(const resident *r);

void measure_device_queries(const device *d);
void measure_device_instances(const device *d);
void measure_device_points(const device *d);
void measure_device_refit(const device *d);
void measure_loads(const device *d);
void measure_overhead(const device *d);
void tune_device(const device *d);
void report_settings(const device *d);

#endif
