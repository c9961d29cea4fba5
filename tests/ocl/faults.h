/* Running a scenario on the mock driver again and again, with each allocation and each OpenCL call failing in turn. */
#ifndef OCL_FAULTS_H
#define OCL_FAULTS_H

#include "mock.h"
#include "mock_devices.h"
#include "mock_queues.h"
#include "tests/kit/check.h"
#include "tiny_ocl.h"

#include <stdlib.h>

static size_t allocations, failing_allocation, bytes_held;

/* Misaligned, as an allocator may be. */
static inline void *allocate(void *user, size_t size) {
    (void)user;
    if (++allocations == failing_allocation) return NULL;
    bytes_held += size;
    return NEW(char, size + 1) + 1;
}

static inline void release(void *user, void *memory, size_t size) {
    (void)user;
    bytes_held -= size;
    free((char *)memory - 1);
}

static inline void check_reported(const tocl_context *context, tocl_status status) {
    CHECK(failing_allocation ? status == TOCL_ERROR_MEMORY : mock.failing_call != 0);
    CHECK(!context || *tocl_last_error(context));
}

static inline void note_failure(const tocl_context *context, tocl_status status) {
    check_reported(context, status);
    CHECKF(mock_transfers_under_way() == 0, "a transfer outlives the call that failed");
}

#define RETRY(context, call)                                                                                           \
    do {                                                                                                               \
        const tocl_status status = (call);                                                                             \
        if (status == TOCL_OK) break;                                                                                  \
        note_failure(context, status);                                                                                 \
        REQUIRE((call) == TOCL_OK);                                                                                    \
    } while (0)

/* For the test's own calls of OpenCL. */
#define WITHOUT_FAULTS(statement)                                                                                      \
    do {                                                                                                               \
        const size_t calls = mock.calls, failing_call = mock.failing_call;                                             \
        mock.failing_call = 0;                                                                                         \
        statement;                                                                                                     \
        mock.calls = calls;                                                                                            \
        mock.failing_call = failing_call;                                                                              \
    } while (0)

static inline tocl_context *open_retrying(tocl_options options) {
    tocl_context *context = NULL;
    options.allocator.allocate = allocate;
    options.allocator.release = release;
    options.chunk_size = 2;
    options.profiling = true;
    RETRY(NULL, tocl_open(&options, &context));
    return context;
}

static inline void fail_each_in_turn(void (*scenario)(void)) {
    for (int in_driver = 0; in_driver < 2; in_driver++)
        for (size_t turn = 1, made = 1; turn <= made + 1; turn++) {
            check_context("failing %s %u", in_driver ? "OpenCL call" : "allocation", (unsigned)turn);
            allocations = 0;
            failing_allocation = in_driver ? 0 : turn;
            mock.failing_call = in_driver ? turn : 0;
            scenario();
            made = in_driver ? mock.calls : allocations;
            CHECK(bytes_held == 0 && made > 0);
            mock_restart();
        }
}

#endif
