#include "device_parts.h"
#include "bench/bench.h"
#include "bench/options.h"
#include "output/report.h"
#include <stddef.h>

#ifdef SPEEDTEST_NO_OPENCL

static const char reason[] = "this program was built without OpenCL";

void list_devices(void) { fail("%s", reason); }

struct device *open_device(bench *b) {
    if (b->opts.need == DEVICE_REQUIRED) fail("%s", reason);
    report_fact("no_device", "Device", "none: %s", reason);
    return NULL;
}

void run_device_parts(struct device *d) { (void)d; }

#else

#include "opencl/device.h"
#include "opencl/settings.h"
#include "opencl/tune.h"
#include "output/markdown.h"
#include "parts.h"
#include "tiny_ocl.h"
#include <stdbool.h>

void list_devices(void) { device_list(); }

device *open_device(bench *b) { return device_open(b); }

static void run_parts(const device *d, bool profiled) {
    FOR_EACH(i, d->b->opts.parts) {
        if (parts[i].on_device && profiled == !(parts[i].traits & PART_UNPROFILED)) parts[i].on_device(d);
    }
}

static void report_profile(const device *d) {
    tocl_profile profile;
    must_tocl(d, tocl_stop_profile(d->context, &profile), "stop the profile");
    report_markdown("profile", "Profile", "The idle time includes the host's builds and checks.", profile.table);
}

void run_device_parts(device *d) {
    const options *o = &d->b->opts;
    if (o->tune) tune_device(d);
    report_settings(d);
    run_parts(d, false);
    if (o->stats) must_tocl(d, tocl_start_profile(d->context), "start the profile");
    run_parts(d, true);
    if (o->stats) report_profile(d);
    device_close(d);
}

#endif
