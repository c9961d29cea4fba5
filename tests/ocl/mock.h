/* A mock OpenCL driver that traces the fixture. It can be any device, and fail any call. */
#ifndef OCL_MOCK_H
#define OCL_MOCK_H

#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L /* for unsetenv */
#endif

#include "fixture.h"
#include "mock_devices.h"
#include "mock_objects.h"
#include "mock_queues.h"
#include "tiny_ocl.h"

#include <stdlib.h>

/* Checks for leaks, and starts again with one NVIDIA GPU. */
static inline void mock_restart(void) {
    mock_reset();
    mock.tree = fixture.tree;
}

static inline void start_mock(void) {
    unsetenv("TINY_OCL_DEVICE");
    make_fixture();
    mock_restart();
}

/* The mock outlives the handles, so that it can tell whether they gave everything back. */
static inline void close_mock(tocl_context *context) {
    tocl_close(context);
    mock_restart();
}

#endif
