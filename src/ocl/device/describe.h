/* ---- Asking the driver about one device ---- */
#ifndef TOCLI_DEVICE_DESCRIBE_H
#define TOCLI_DEVICE_DESCRIBE_H

#include "../api.h"
#include "../base/ascii.h"
#include "../base/basics.h"
#include "vendor.h"

#define TOCLI_MAX_INFO_TEXT 1024 /* bytes in a driver's answer */
#define TOCLI_MAX_DIMENSIONS 16  /* of a launch; devices have 3 */

static bool tocli_device_value(cl_device_id id, cl_device_info what, void *value, size_t size) {
    return clGetDeviceInfo(id, what, size, value, NULL) == CL_SUCCESS;
}

static bool tocli_device_line(cl_device_id id, cl_device_info what, char *line, size_t capacity) {
    char text[TOCLI_MAX_INFO_TEXT] = "";
    if (!tocli_device_value(id, what, text, sizeof text - 1)) return false;
    tocli_copy_line(line, capacity, text);
    return true;
}

static bool tocli_platform_of(cl_device_id id, cl_platform_id *platform) {
    return tocli_device_value(id, CL_DEVICE_PLATFORM, platform, sizeof(cl_platform_id));
}

static bool tocli_read_names(tocl_device *device) {
    cl_platform_id platform = NULL;
    char text[TOCLI_MAX_INFO_TEXT] = "";
    if (!tocli_platform_of(device->id, &platform) ||
        clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof text - 1, text, NULL) != CL_SUCCESS)
        return false;
    tocli_copy_line(device->platform, sizeof device->platform, text);
    return tocli_device_line(device->id, CL_DEVICE_NAME, device->name, sizeof device->name) &&
           tocli_device_line(device->id, CL_DEVICE_VENDOR, device->vendor_name, sizeof device->vendor_name) &&
           tocli_device_line(device->id, CL_DRIVER_VERSION, device->driver, sizeof device->driver);
}

static bool tocli_read_limits(tocl_device *device) {
    cl_device_id id = device->id;
    cl_uint units = 0;
    cl_bool shared = CL_FALSE;
    size_t item_sizes[TOCLI_MAX_DIMENSIONS] = {0};
    if (!tocli_device_value(id, CL_DEVICE_TYPE, &device->type, sizeof device->type) ||
        !tocli_device_value(id, CL_DEVICE_MAX_COMPUTE_UNITS, &units, sizeof units) ||
        !tocli_device_value(id, CL_DEVICE_MAX_WORK_GROUP_SIZE, &device->max_group_size, sizeof(size_t)) ||
        !tocli_device_value(id, CL_DEVICE_MAX_WORK_ITEM_SIZES, item_sizes, sizeof item_sizes) ||
        !tocli_device_value(id, CL_DEVICE_GLOBAL_MEM_SIZE, &device->memory, sizeof(cl_ulong)) ||
        !tocli_device_value(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, &device->max_allocation, sizeof(cl_ulong)))
        return false;
    /* This query is deprecated since OpenCL 2.0, so a driver may decline to answer. */
    device->shared_memory = tocli_device_value(id, CL_DEVICE_HOST_UNIFIED_MEMORY, &shared, sizeof shared) && shared;
    device->compute_units = units;
    device->max_group_size = tocli_min(device->max_group_size, item_sizes[0]);
    return true;
}

/* Trees and rays cross as bytes, so the device needs the host's byte order. The kernels also rely on infinities and on
 * rounding to nearest, which OpenCL's embedded profile does not promise. */
static bool tocli_shares_our_numbers(cl_device_id id) {
    const cl_device_fp_config needed = CL_FP_INF_NAN | CL_FP_ROUND_TO_NEAREST;
    const uint16_t one = 1;
    const bool host_is_little_endian = *(const unsigned char *)&one == 1;
    cl_device_fp_config floats = 0;
    cl_bool little_endian = CL_FALSE;
    return tocli_device_value(id, CL_DEVICE_SINGLE_FP_CONFIG, &floats, sizeof floats) && (floats & needed) == needed &&
           tocli_device_value(id, CL_DEVICE_ENDIAN_LITTLE, &little_endian, sizeof little_endian) &&
           (little_endian != CL_FALSE) == host_is_little_endian;
}

static bool tocli_is_usable(cl_device_id id) {
    cl_bool available = CL_FALSE, compiler = CL_FALSE;
    char version[sizeof "OpenCL 1.2"];
    return tocli_device_value(id, CL_DEVICE_AVAILABLE, &available, sizeof available) && available &&
           tocli_device_value(id, CL_DEVICE_COMPILER_AVAILABLE, &compiler, sizeof compiler) && compiler &&
           tocli_device_line(id, CL_DEVICE_VERSION, version, sizeof version) &&
           !tocli_starts_any_case(version, "OpenCL 1.0") && !tocli_starts_any_case(version, "OpenCL 1.1") &&
           tocli_shares_our_numbers(id);
}

/* A simulator such as Oclgrind claims every type at once, and does not count as a GPU. */
static bool tocli_is_gpu(const tocl_device *device) {
    return (device->type & CL_DEVICE_TYPE_GPU) && !(device->type & CL_DEVICE_TYPE_CPU);
}

/* From the extension cl_nv_device_attribute_query. */
#define TOCLI_COMPUTE_CAPABILITY_MAJOR_NV 0x4000
#define TOCLI_COMPUTE_CAPABILITY_MINOR_NV 0x4001

/* NVIDIA's number for a card's generation, such as 61 for 6.1, or 0 if the driver does not tell. */
static unsigned tocli_compute_capability(cl_device_id id) {
    cl_uint major = 0, minor = 0;
    const bool known = tocli_device_value(id, TOCLI_COMPUTE_CAPABILITY_MAJOR_NV, &major, sizeof major) &&
                       tocli_device_value(id, TOCLI_COMPUTE_CAPABILITY_MINOR_NV, &minor, sizeof minor);
    return known ? 10 * major + minor : 0;
}

/* Only NVIDIA's own compiler takes inline PTX, though PoCL, Mesa and OpenCLOn12 drive its cards too. The kernels' PTX
 * uses dp4a, which came with compute capability 6.1. A card whose driver does not tell is taken to be new enough. */
static bool tocli_takes_ptx(const tocl_device *device) {
    if (!tocli_is_gpu(device) || strcmp(device->platform, "NVIDIA CUDA") != 0) return false;
    const unsigned capability = tocli_compute_capability(device->id);
    return capability == 0 || capability >= 61;
}

/* Returns false for a device that cannot be used or does not answer. That is not an error, because one broken driver
 * must not hide the others. */
static bool tocli_describe(cl_device_id id, tocl_device *device) {
    memset(device, 0, sizeof *device);
    device->id = id;
    if (!tocli_is_usable(id) || !tocli_read_names(device) || !tocli_read_limits(device)) return false;
    device->vendor = tocl_detect_vendor(device->name, device->vendor_name);
    device->defines_for = tocli_is_gpu(device) ? device->vendor : TOCL_VENDOR_OTHER;
    device->inline_ptx = tocli_takes_ptx(device);
    return true;
}

#endif
