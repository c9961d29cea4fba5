/* Stands in for the folder opencl/ in a build without OpenCL. */
#include "bench.h"

static const char reason[] = "this program was built without OpenCL";

void device_list(void) { fail("%s", reason); }

void device_measure(device *d) { (void)d; }

void device_close(device *d) { (void)d; }

device *device_open(bench *b) {
    if (options_insist_on_device(&b->opts)) fail("%s", reason);
    report_fact("no_device", "Device", "none: %s", reason);
    return NULL;
}
