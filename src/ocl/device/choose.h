/* ---- Listing the devices, and choosing one ---- */
#ifndef TOCLI_DEVICE_CHOOSE_H
#define TOCLI_DEVICE_CHOOSE_H

#include "../api.h"
#include "../base/ascii.h"
#include "../base/basics.h"
#include "describe.h"
#include "estimate.h"

#define TOCLI_MAX_PLATFORMS 32
#define TOCLI_MAX_DEVICES 128

typedef enum { TOCLI_OTHER_DEVICE, TOCLI_CPU, TOCLI_INTEGRATED_GPU, TOCLI_DISCRETE_GPU } tocli_device_class;

/* What devices are ranked by, the weightiest first. PTX decides between two platforms that drive the same card. */
typedef struct tocli_candidate {
    tocli_device_class device_class;
    uint64_t speed;
    bool inline_ptx;
    cl_device_id id;
} tocli_candidate;

/* The usable devices, best first. */
typedef struct tocli_ranking {
    tocli_candidate devices[TOCLI_MAX_DEVICES];
    size_t count;
} tocli_ranking;

static tocli_device_class tocli_class_of(const tocl_device *device) {
    if (tocli_is_gpu(device)) return device->shared_memory ? TOCLI_INTEGRATED_GPU : TOCLI_DISCRETE_GPU;
    return device->type & CL_DEVICE_TYPE_CPU ? TOCLI_CPU : TOCLI_OTHER_DEVICE;
}

static bool tocli_ranks_above(const tocli_candidate *a, const tocli_candidate *b) {
    if (a->device_class != b->device_class) return a->device_class > b->device_class;
    if (a->speed != b->speed) return a->speed > b->speed;
    return a->inline_ptx && !b->inline_ptx;
}

/* Inserts the usable ones among `ids`. Devices of equal rank keep the drivers' order. */
static void tocli_rank(tocli_ranking *ranking, const cl_device_id *ids, size_t count) {
    for (size_t i = 0; i < tocli_min(count, TOCLI_MAX_DEVICES) && ranking->count < TOCLI_MAX_DEVICES; i++) {
        tocl_device device;
        if (!tocli_describe(ids[i], &device)) continue;
        const tocli_candidate candidate = {tocli_class_of(&device), tocli_estimate_speed(&device), device.inline_ptx,
                                           ids[i]};
        size_t index = ranking->count++;
        for (; index > 0 && tocli_ranks_above(&candidate, &ranking->devices[index - 1]); index--)
            ranking->devices[index] = ranking->devices[index - 1];
        ranking->devices[index] = candidate;
    }
}

/* Ranks the devices of a context, or with NULL those of all platforms. */
static tocl_status tocli_rank_devices(cl_context context, tocli_ranking *ranking) {
    cl_device_id ids[TOCLI_MAX_DEVICES];
    ranking->count = 0;
    if (context) {
        size_t size = 0;
        if (clGetContextInfo(context, CL_CONTEXT_DEVICES, sizeof ids, ids, &size) != CL_SUCCESS)
            return TOCL_ERROR_OPENCL;
        tocli_rank(ranking, ids, size / sizeof(cl_device_id));
    } else {
        cl_platform_id platforms[TOCLI_MAX_PLATFORMS];
        cl_uint platform_count = 0, count = 0;
        const cl_int code = clGetPlatformIDs(TOCLI_MAX_PLATFORMS, platforms, &platform_count);
        if (code == CL_OUT_OF_HOST_MEMORY) return TOCL_ERROR_MEMORY;
        if (code != CL_SUCCESS || platform_count == 0) return TOCL_ERROR_NO_PLATFORM;
        for (size_t i = 0; i < tocli_min(platform_count, TOCLI_MAX_PLATFORMS); i++)
            if (clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, TOCLI_MAX_DEVICES, ids, &count) == CL_SUCCESS)
                tocli_rank(ranking, ids, count);
    }
    return ranking->count > 0 ? TOCL_OK : TOCL_ERROR_NO_DEVICE;
}

static tocl_status tocli_list_devices(tocl_device *devices, size_t capacity, size_t *count) {
    if (count) *count = 0;
    if (!count || (!devices && capacity > 0)) return TOCL_ERROR_ARGUMENT;
    tocli_ranking ranking;
    TOCLI_TRY(tocli_rank_devices(NULL, &ranking));
    for (size_t i = 0; i < tocli_min(ranking.count, capacity); i++)
        if (!tocli_describe(ranking.devices[i].id, &devices[i])) return TOCL_ERROR_OPENCL;
    *count = ranking.count;
    return TOCL_OK;
}

TOCL_API tocl_status tocl_list_devices(tocl_device *devices, size_t capacity, size_t *count) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_list_devices(devices, capacity, count));
}

#define TOCLI_MAX_INDEX_DIGITS 2 /* a longer number is part of a name, such as 4090 */

/* `wanted` is as tocl_options.device describes it, and `index` is the device's position in the ranking. */
static bool tocli_device_matches(const tocl_device *device, size_t index, const char *wanted) {
    if (!*wanted) return true;
    const char *end = wanted;
    const int number = tocli_read_number(&end);
    if (!*end && end - wanted <= TOCLI_MAX_INDEX_DIGITS) return (size_t)number == index;
    if (tocli_equals_any_case(wanted, "gpu")) return tocli_is_gpu(device);
    if (tocli_equals_any_case(wanted, "cpu")) return (device->type & CL_DEVICE_TYPE_CPU) != 0;
    return tocli_contains_any_case(device->name, wanted) || tocli_contains_any_case(device->vendor_name, wanted) ||
           tocli_contains_any_case(device->platform, wanted);
}

static tocl_status tocli_choose_device(cl_context context, const char *wanted, tocl_device *device) {
    tocli_ranking ranking;
    TOCLI_TRY(tocli_rank_devices(context, &ranking));
    for (size_t i = 0; i < ranking.count; i++) {
        if (!tocli_describe(ranking.devices[i].id, device)) return TOCL_ERROR_OPENCL;
        if (tocli_device_matches(device, i, wanted)) return TOCL_OK;
    }
    return TOCL_ERROR_NO_MATCH;
}

#endif
