/* The settings that the kernels are compiled with. */
#ifndef SPEEDTEST_OPENCL_SETTINGS_H
#define SPEEDTEST_OPENCL_SETTINGS_H

#include "device.h"

/* The kinds of query that have settings of their own, by their tocl_query_kind. */
enum { TUNED_KINDS = 2 };
extern const char *const tuned_kind_names[TUNED_KINDS];

void report_settings(const device *d);

#endif
