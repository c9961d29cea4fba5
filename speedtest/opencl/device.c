#include "device.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/options.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "speedtest/output/text.h"
#include "support/macros.h"
#include "support/system.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"
#include <stdlib.h>
#include <string.h>

enum { MAX_LISTED_DEVICES = 64 };

void must_tocl(const device *d, tocl_status status, const char *action) {
    if (status == TOCL_OK) return;
    const char *details = tocl_last_error(d ? d->context : NULL);
    fail("cannot %s: %s", action, *details ? details : tocl_status_text(status));
}

void must_cl(cl_int error, const char *action) {
    if (error != CL_SUCCESS) fail("cannot %s: OpenCL error %d", action, (int)error);
}

cl_mem device_buffer(const device *d, size_t size) {
    cl_int error;
    cl_mem buffer = clCreateBuffer(d->info->context, CL_MEM_READ_WRITE, size, NULL, &error);
    must_cl(error, "make a buffer on the device (--quick needs smaller ones)");
    return buffer;
}

cl_mem device_buffer_of(const device *d, const void *contents, size_t size) {
    cl_mem buffer = device_buffer(d, size);
    device_write(d, buffer, contents, size);
    return buffer;
}

tocl_scene *device_upload(const device *d, const tbvh_bvh *tree) {
    tocl_scene *copy;
    must_tocl(d, tocl_upload(d->context, tree, &copy), "upload a tree");
    return copy;
}

double device_write(const device *d, cl_mem to, const void *from, size_t size) {
    double start = seconds_now();
    must_cl(clEnqueueWriteBuffer(d->info->queue, to, CL_TRUE, 0, size, from, 0, NULL, NULL), "write to the device");
    must_cl(clFinish(d->info->queue), "write to the device");
    return seconds_now() - start;
}

double device_read(const device *d, cl_mem from, void *to, size_t size) {
    double start = seconds_now();
    must_cl(clEnqueueReadBuffer(d->info->queue, from, CL_TRUE, 0, size, to, 0, NULL, NULL), "read from the device");
    return seconds_now() - start;
}

static const char *type_name(const tocl_device *about) {
    if (about->type & CL_DEVICE_TYPE_GPU) return "GPU";
    return about->type & CL_DEVICE_TYPE_CPU ? "CPU" : "other";
}

void device_list(void) {
    tocl_device found[MAX_LISTED_DEVICES];
    size_t count = 0;
    must_tocl(NULL, tocl_list_devices(found, COUNT(found), &count), "list the OpenCL devices");
    results_begin("devices", "OpenCL devices, best first");
    for (size_t i = 0; i < count && i < COUNT(found); i++) {
        results_row();
        cell_number("number", "--device", 0, (double)i);
        cell_text("name", "name", found[i].name);
        cell_text("type", "type", type_name(&found[i]));
        cell_text("vendor", "vendor", tocl_vendor_text(found[i].vendor));
        cell_text("platform", "platform", found[i].platform);
        cell_text("driver", "driver", found[i].driver);
        cell_number("compute_units", "units", 0, found[i].compute_units);
        cell_number("gigabytes", "GB", 1, 1e-9 * (double)found[i].memory);
    }
    results_end();
}

static void report_device(const tocl_device *about) {
    report_fact("device_name", "Device", "%s", about->name);
    report_fact("device_type", NULL, "%s", type_name(about));
    if (about->type & CL_DEVICE_TYPE_CPU)
        report_fact("device_note", "", "This OpenCL device is a CPU: its figures say nothing about any GPU.");
    report_fact("platform", "Platform", "%s, driver %s", about->platform, about->driver);
    report_fact("vendor", "Vendor", "%s", tocl_vendor_text(about->vendor));
}

device *device_open(bench *b) {
    const options *o = &b->opts;
    if (o->need == DEVICE_UNUSED) return NULL;
    if (!(o->layouts & DEVICE_LAYOUTS)) fail("--layout: a device needs bvh2, bvh4 or cwbvh");
    tocl_options settings;
    memset(&settings, 0, sizeof settings);
    settings.device = o->device;
    settings.profiling = true;
    settings.tasks = tbvh_pool_tasks(b->pool);
    tocl_context *context;
    progress("Opening the OpenCL device");
    char message[TEXT_SIZE];
    tocl_status status = tocl_open_with_message(&settings, &context, message, sizeof message);
    if (status == TOCL_ERROR_NO_MATCH)
        fail("no OpenCL device matches '%s'; see --list-devices", o->device ? o->device : "TINY_OCL_DEVICE");
    if (status != TOCL_OK && o->need == DEVICE_OPTIONAL) {
        report_fact("no_device", "Device", "none: %s", message);
        return NULL;
    }
    if (status != TOCL_OK) fail("cannot open an OpenCL device: %s", message);

    device *d = (device *)allocate(1, sizeof(device));
    d->b = b;
    d->context = context;
    d->info = tocl_get_info(context);
    d->size = d->info->device.type & CL_DEVICE_TYPE_GPU ? SIZE_GPU : SIZE_SMALL;
    d->layouts = o->layouts & DEVICE_LAYOUTS;
    for (size_t i = 0; i < o->define_count; i++)
        must_tocl(d, tocl_override(context, o->defines[i].name, o->defines[i].value), "apply --define");
    report_device(&d->info->device);
    return d;
}

void device_close(device *d) {
    tocl_close(d->context);
    free(d);
}

unsigned device_layouts_for(const device *d, tocl_query_kind kind) {
    return d->b->opts.layouts_given ? d->layouts : 1u << tocl_best_layout(d->context, kind, NULL);
}

const char *device_chooser(const device *d, unsigned layout, tocl_query_kind kind) {
    tocl_origin origin;
    if (tocl_best_layout(d->context, kind, &origin) != (tbvh_layout)layout) return "";
    return origin == TOCL_ORIGIN_TUNING ? "tuner" : "default";
}
