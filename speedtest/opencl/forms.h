/* What it costs rays on the device that the scene's tree is an instance, or has been refitted. */
#ifndef SPEEDTEST_OPENCL_FORMS_H
#define SPEEDTEST_OPENCL_FORMS_H

#include "device.h"

void measure_device_forms(const device *d);

#endif
