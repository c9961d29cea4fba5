/* A mock OpenCL driver, part one: its state, platforms and devices. A test that includes mock.h defines the OpenCL
 * functions itself, so tiny_ocl.h calls those and not the loader's. */
#ifndef OCL_MOCK_DEVICES_H
#define OCL_MOCK_DEVICES_H

#include "tests/kit/check.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <string.h>

/* The functions have OpenCL's parameters, under shorter names, whether the mock needs them or not. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

/* Each is the only device of its platform. A NULL `name` makes a platform without a device. */
typedef struct mock_device {
    const char *platform;
    cl_device_type type;
    const char *name, *vendor, *version, *driver;
    cl_bool shared_memory;
    size_t max_group;
    cl_ulong max_allocation;
    cl_uint capability; /* NVIDIA's compute capability, such as 61 for 6.1; 0 = no answer */
    bool rounds_to_zero, big_endian, emulates_fma;
    cl_uint units, megahertz;
    size_t least_sub_group; /* Intel's; 0 = no answer */
} mock_device;

/* How the kernels of one program behave. */
typedef struct mock_variant {
    const char *source, *kernel; /* the kernel is "" for the program as a whole */
    const char *log;             /* if set, the program does not compile */
    double ns_per_input, jitter;
    size_t max_group;
    cl_ulong local_memory;
    bool wrong; /* one result in MOCK_WRONG_EVERY is wrong */
    bool idle;  /* no result is written */
} mock_variant;

#define MOCK_LOCAL_MEMORY 32768
#define MOCK_WRONG_EVERY 500

/* From the extensions cl_khr_icd, cl_nv_device_attribute_query and cl_intel_required_subgroup_size. */
#define MOCK_PLATFORM_NOT_FOUND (-1001)
#define MOCK_CAPABILITY_MAJOR 0x4000
#define MOCK_CAPABILITY_MINOR 0x4001
#define MOCK_SUB_GROUP_SIZES 0x4108

static struct mock_state {
    mock_device devices[8];
    cl_uint device_count;
    const tbvh_bvh *tree;                          /* what the batch kernels trace, on the CPU */
    void (*adjust_variant)(mock_variant *variant); /* lets a test decide how each new program and kernel behaves */

    size_t calls, failing_call; /* counting from 1; 0 = none fails */
    cl_int build_code;          /* if it is an error, every build gives it */
    size_t failing_buffer;      /* the device has no room for the buffer that brings buffers_made to this */
    bool allocates_lazily;      /* whether that shows only in the commands that use the buffer */
    size_t compiles, buffers_made, launches, waits, bytes_written, bytes_read, transfers_from_pageable;
    size_t last_group, most_under_way;
    const char *last_source, *last_launched; /* the latest program that was made, and the latest that was launched */
    cl_ulong clock;                          /* nanoseconds, for the host too; only commands take time */
    double event_scale;                      /* what events report for each of those */
    bool events_take_no_time;                /* whether a command's start is reported as its end */
    struct mock_object *objects;
} mock;

static inline bool mock_fails(void) { return ++mock.calls == mock.failing_call; }
#define MOCK_MAY_FAIL()                                                                                                \
    if (mock_fails()) return CL_OUT_OF_RESOURCES

static inline mock_device mock_gpu(void) {
    const mock_device device = {"NVIDIA CUDA",
                                CL_DEVICE_TYPE_GPU,
                                "Mock 9000",
                                "NVIDIA Corporation",
                                "OpenCL 3.0 CUDA",
                                "580.1",
                                CL_FALSE,
                                1024,
                                (cl_ulong)1 << 28,
                                0,
                                false,
                                false,
                                false,
                                8,
                                1500,
                                0};
    return device;
}

static inline cl_int mock_answer(const void *value, size_t size, size_t room, void *out, size_t *size_out) {
    MOCK_MAY_FAIL();
    if (out && room < size) return CL_INVALID_VALUE;
    if (out) memcpy(out, value, size);
    if (size_out) *size_out = size;
    return CL_SUCCESS;
}

/* For functions whose last parameters are room, out and size_out. */
#define MOCK_ANSWER(type, value)                                                                                       \
    do {                                                                                                               \
        type answer = (type)(value);                                                                                   \
        return mock_answer(&answer, sizeof(type), room, out, size_out);                                                \
    } while (0)
#define MOCK_ANSWER_TEXT(text) return mock_answer(text, strlen(text) + 1, room, out, size_out)

cl_int clGetPlatformIDs(cl_uint room, cl_platform_id *platforms, cl_uint *count) {
    MOCK_MAY_FAIL();
    if (mock.device_count == 0) return MOCK_PLATFORM_NOT_FOUND;
    for (cl_uint i = 0; i < mock.device_count && i < room; i++) platforms[i] = (cl_platform_id)&mock.devices[i];
    *count = mock.device_count;
    return CL_SUCCESS;
}

cl_int clGetPlatformInfo(cl_platform_id platform, cl_platform_info what, size_t room, void *out, size_t *size_out) {
    REQUIRE(what == CL_PLATFORM_NAME);
    MOCK_ANSWER_TEXT(((const mock_device *)platform)->platform);
}

cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id *ids, cl_uint *count) {
    MOCK_MAY_FAIL();
    if (!((const mock_device *)platform)->name) return CL_DEVICE_NOT_FOUND;
    *ids = (cl_device_id)platform;
    *count = 1;
    return CL_SUCCESS;
}

cl_int clGetDeviceInfo(cl_device_id id, cl_device_info what, size_t room, void *out, size_t *size_out) {
    const mock_device *device = (const mock_device *)id;
    switch (what) {
    case CL_DEVICE_NAME: MOCK_ANSWER_TEXT(device->name);
    case CL_DEVICE_VENDOR: MOCK_ANSWER_TEXT(device->vendor);
    case CL_DEVICE_VERSION: MOCK_ANSWER_TEXT(device->version);
    case CL_DRIVER_VERSION: MOCK_ANSWER_TEXT(device->driver);
    case CL_DEVICE_PLATFORM: MOCK_ANSWER(cl_platform_id, id);
    case CL_DEVICE_TYPE: MOCK_ANSWER(cl_device_type, device->type);
    case CL_DEVICE_AVAILABLE:
    case CL_DEVICE_COMPILER_AVAILABLE: MOCK_ANSWER(cl_bool, CL_TRUE);
    case CL_DEVICE_HOST_UNIFIED_MEMORY: MOCK_ANSWER(cl_bool, device->shared_memory);
    case CL_DEVICE_MAX_COMPUTE_UNITS: MOCK_ANSWER(cl_uint, device->units);
    case CL_DEVICE_MAX_CLOCK_FREQUENCY: MOCK_ANSWER(cl_uint, device->megahertz);
    case CL_DEVICE_MAX_WORK_GROUP_SIZE:
    case CL_DEVICE_MAX_WORK_ITEM_SIZES: MOCK_ANSWER(size_t, device->max_group);
    case CL_DEVICE_GLOBAL_MEM_SIZE:
    case CL_DEVICE_MAX_MEM_ALLOC_SIZE: MOCK_ANSWER(cl_ulong, device->max_allocation);
    case CL_DEVICE_LOCAL_MEM_SIZE: MOCK_ANSWER(cl_ulong, MOCK_LOCAL_MEMORY);
    case CL_DEVICE_ENDIAN_LITTLE: MOCK_ANSWER(cl_bool, !device->big_endian);
    case CL_DEVICE_SINGLE_FP_CONFIG:
        MOCK_ANSWER(cl_device_fp_config, CL_FP_INF_NAN | (device->emulates_fma ? 0 : CL_FP_FMA) |
                                             (device->rounds_to_zero ? CL_FP_ROUND_TO_ZERO : CL_FP_ROUND_TO_NEAREST));
    case MOCK_CAPABILITY_MAJOR:
    case MOCK_CAPABILITY_MINOR:
        if (!device->capability) return CL_INVALID_VALUE;
        MOCK_ANSWER(cl_uint, what == MOCK_CAPABILITY_MAJOR ? device->capability / 10 : device->capability % 10);
    case MOCK_SUB_GROUP_SIZES: {
        const size_t sizes[] = {32, device->least_sub_group};
        return device->least_sub_group ? mock_answer(sizes, sizeof sizes, room, out, size_out) : CL_INVALID_VALUE;
    }
    default: return CL_INVALID_VALUE;
    }
}

/* NOLINTEND(misc-unused-parameters) */
#endif
