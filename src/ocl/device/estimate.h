/* ---- A guess at a device's speed, by which devices of different vendors can be compared ----
 * A "compute unit" is 8 lanes to Intel's driver and 128 to AMD's, so this counts lanes, and multiplies by the clock. */
#ifndef TOCLI_DEVICE_ESTIMATE_H
#define TOCLI_DEVICE_ESTIMATE_H

#include "../api.h"
#include "../base/ascii.h"
#include "../base/basics.h"
#include "describe.h"

/* The lanes of each vendor's units. */
#define TOCLI_NVIDIA_NARROW_SM 64u
#define TOCLI_NVIDIA_WIDE_SM 128u
#define TOCLI_AMD_CU 64u
#define TOCLI_AMD_WGP 128u
#define TOCLI_INTEL_EU 8u
#define TOCLI_INTEL_SUBSLICE 128u
#define TOCLI_APPLE_CORE 128u
#define TOCLI_UNKNOWN_UNIT 32u

#define TOCLI_LEAST_MEGAHERTZ 100u /* some drivers answer 0 or 1 */
#define TOCLI_USUAL_MEGAHERTZ 1000u

static bool tocli_is_on_mesa(const tocl_device *device) {
    return tocli_equals_any_case(device->platform, "rusticl") || tocli_equals_any_case(device->platform, "Clover");
}

/* Fermi, the P100, Volta, Turing and the A100 have narrow ones. So has a card whose driver does not tell, or it would
 * outrank itself on NVIDIA's own driver. Kepler has 192 lanes, but seldom keeps more than 128 busy. */
static unsigned tocli_nvidia_lanes(const tocl_device *device) {
    const unsigned capability = tocli_compute_capability(device->id);
    const bool is_narrow = capability < 30 || capability == 60 || (capability >= 70 && capability <= 80);
    return is_narrow ? TOCLI_NVIDIA_NARROW_SM : TOCLI_NVIDIA_WIDE_SM;
}

/* From RDNA on, AMD's own driver counts work-group processors, which are pairs of compute units. It calls those GPUs
 * "gfx1010" and up, and older ones "gfx906" or "Ellesmere". Mesa and Apple count compute units, and give other names.
 */
static unsigned tocli_amd_lanes(const tocl_device *device) {
    const int first_rdna = 1010;
    if (!tocli_starts_any_case(device->name, "gfx")) return TOCLI_AMD_CU;
    const char *digits = device->name + strlen("gfx");
    return tocli_read_number(&digits) >= first_rdna ? TOCLI_AMD_WGP : TOCLI_AMD_CU;
}

/* From the extension cl_intel_required_subgroup_size. */
#define TOCLI_SUB_GROUP_SIZES_INTEL 0x4108
#define TOCLI_MAX_SUB_GROUP_SIZES 8

/* Mesa counts subslices. Others count execution units, which are as wide as the smallest sub-group: 16 from Xe2 on. */
static unsigned tocli_intel_lanes(const tocl_device *device) {
    if (tocli_is_on_mesa(device)) return TOCLI_INTEL_SUBSLICE;
    size_t sizes[TOCLI_MAX_SUB_GROUP_SIZES] = {0};
    if (!tocli_device_value(device->id, TOCLI_SUB_GROUP_SIZES_INTEL, sizes, sizeof sizes)) return TOCLI_INTEL_EU;
    size_t least = sizes[0];
    for (size_t i = 1; i < TOCLI_COUNT(sizes) && sizes[i] > 0; i++) least = tocli_min(least, sizes[i]);
    return (unsigned)tocli_max(least, TOCLI_INTEL_EU);
}

static unsigned tocli_lanes_per_unit(const tocl_device *device) {
    if (!tocli_is_gpu(device)) return 1;
    switch (device->vendor) {
    case TOCL_VENDOR_NVIDIA: return tocli_nvidia_lanes(device);
    case TOCL_VENDOR_AMD: return tocli_amd_lanes(device);
    case TOCL_VENDOR_INTEL: return tocli_intel_lanes(device);
    case TOCL_VENDOR_APPLE: return TOCLI_APPLE_CORE;
    case TOCL_VENDOR_OTHER: break;
    }
    return TOCLI_UNKNOWN_UNIT;
}

/* Lanes times megahertz. Mesa gets half, so that a card which its vendor's driver lists too is used through that, even
 * if the two give different clocks. */
static uint64_t tocli_estimate_speed(const tocl_device *device) {
    cl_uint megahertz = 0;
    if (!tocli_device_value(device->id, CL_DEVICE_MAX_CLOCK_FREQUENCY, &megahertz, sizeof megahertz) ||
        megahertz < TOCLI_LEAST_MEGAHERTZ)
        megahertz = TOCLI_USUAL_MEGAHERTZ;
    const uint64_t speed = (uint64_t)device->compute_units * tocli_lanes_per_unit(device) * megahertz;
    return tocli_is_on_mesa(device) ? speed / 2 : speed;
}

#endif
