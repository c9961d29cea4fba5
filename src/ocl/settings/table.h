/* ---- The settings: the macros of traverse.cl that suit it to a device ----
 * Overrides, the tuner and the tuning file all follow this table, so a new setting needs just a row. Elsewhere, a
 * variable named `setting` is the index of a row. */
#ifndef TOCLI_SETTINGS_TABLE_H
#define TOCLI_SETTINGS_TABLE_H

#include "../../defaults.h"
#include "../api.h"
#include "../base/basics.h"
#include "../device/vendor.h"
#include "../traverse/queries.h"

#define TOCLI_MAX_CHOICES 4

/* Stands where there is no value: nothing is overridden, nothing was tuned, or the setting does not apply. */
#define TOCLI_UNSET TOCL_NO_OVERRIDE

typedef struct tocli_setting_spec {
    const char *name;
    /* Where it applies, with a bit for each value of the enum. Elsewhere it is not defined. */
    unsigned layouts, queries;
    bool needs_ptx; /* whether a value other than 0 needs tocl_device.inline_ptx */
    bool is_tuned;  /* whether the tuner may choose it, which needs all its values to give the same results */
    int choice_count, choices[TOCLI_MAX_CHOICES];
    int defaults[TOCLI_VENDORS];
} tocli_setting_spec;

#define TOCLI_BVH2_AND_BVH4 (1u << TBVH_LAYOUT_BVH2 | 1u << TBVH_LAYOUT_BVH4)
#define TOCLI_CWBVH_ONLY (1u << TBVH_LAYOUT_CWBVH)
#define TOCLI_ALL_LAYOUTS (TOCLI_BVH2_AND_BVH4 | TOCLI_CWBVH_ONLY)
#define TOCLI_RAY_QUERIES (1u << TOCL_QUERY_INTERSECT | 1u << TOCL_QUERY_OCCLUDED)
#define TOCLI_ALL_QUERIES (TOCLI_RAY_QUERIES | 1u << TOCL_QUERY_CLOSEST_POINT)

/* clang-format off */

/* A row's defaults, in the order of tocl_vendor. */
#define TOCLI_ON_EVERY_VENDOR(value) {value, value, value, value, value}
#define TOCLI_BY_VENDOR(prefix) {prefix##_OTHER, prefix##_NVIDIA, prefix##_AMD, prefix##_INTEL, prefix##_APPLE}
#define TOCLI_ON_NVIDIA_ONLY {0, 1, 0, 0, 0}

static const tocli_setting_spec tocli_settings[] = {
    {"TBVH_GROUP_SIZE",  TOCLI_ALL_LAYOUTS,   TOCLI_ALL_QUERIES, false, true,  4, {32, 64, 128, 256},
     TOCLI_ON_EVERY_VENDOR(TBVHI_DEFAULT_GROUP_SIZE)},
    {"TBVH_NODE_STEPS",  TOCLI_BVH2_AND_BVH4, TOCLI_RAY_QUERIES, false, true,  3, {1, 2, 3},
     TOCLI_ON_EVERY_VENDOR(TBVHI_DEFAULT_NODE_STEPS(false))},
    {"TBVH_PRIM_STEPS",  TOCLI_CWBVH_ONLY,    TOCLI_RAY_QUERIES, false, true,  3, {1, 2, 3},
     TOCLI_ON_EVERY_VENDOR(TBVHI_DEFAULT_PRIM_STEPS(true))},
    {"SIMD_AABBTEST",    TOCLI_ALL_LAYOUTS,   TOCLI_ALL_QUERIES, false, true,  2, {0, 1},
     TOCLI_BY_VENDOR(TBVHI_VECTOR_BOXES_ON)},
    {"USE_VLOAD_VSTORE", TOCLI_ALL_LAYOUTS,   TOCLI_ALL_QUERIES, false, true,  2, {0, 1},
     TOCLI_BY_VENDOR(TBVHI_VLOAD_ON)},
    /* This default is not shared: traverse.cl leaves PTX off, because only the host knows which compiler it has. */
    {"TBVH_USE_PTX",     TOCLI_ALL_LAYOUTS,   TOCLI_ALL_QUERIES, true,  true,  2, {0, 1},
     TOCLI_ON_NVIDIA_ONLY},
    {"TBVH_USE_FMA",     TOCLI_ALL_LAYOUTS,   TOCLI_ALL_QUERIES, false, false, 2, {0, 1},
     TOCLI_ON_EVERY_VENDOR(1)},
};
/* clang-format on */

#define TOCLI_SETTINGS TOCLI_COUNT(tocli_settings)
#define TOCLI_NO_SETTING TOCLI_SETTINGS
#define TOCLI_GROUP_SIZE_SETTING 0             /* the one setting that the host needs too, to size a launch */
#define TOCLI_FMA_SETTING (TOCLI_SETTINGS - 1) /* the last row, so new ones go before it */

#define TOCLI_DEFAULT_LAYOUT TBVH_LAYOUT_BVH2

static bool tocli_applies(size_t setting, tbvh_layout layout, tocl_query_kind query_kind) {
    TOCLI_ASSERT(setting < TOCLI_SETTINGS && tocli_is_device_layout(layout) && tocli_is_query_kind(query_kind));
    return (tocli_settings[setting].layouts >> layout & 1) && (tocli_settings[setting].queries >> query_kind & 1);
}

/* Whether the value is one of the setting's choices, and the device can run it. */
static bool tocli_allows(const tocl_device *device, size_t setting, int value) {
    TOCLI_ASSERT(setting < TOCLI_SETTINGS);
    const tocli_setting_spec *spec = &tocli_settings[setting];
    if (spec->needs_ptx && value != 0 && !device->inline_ptx) return false;
    if (setting == TOCLI_GROUP_SIZE_SETTING && (size_t)value > device->max_group_size) return false;
    for (int i = 0; i < spec->choice_count; i++)
        if (spec->choices[i] == value) return true;
    return false;
}

/* The vendor's default, lowered to what the device can run, and to what it need not emulate. */
static int tocli_default_value(const tocl_device *device, bool has_fma, tocl_vendor vendor, size_t setting) {
    if (setting == TOCLI_FMA_SETTING && !has_fma) return 0;
    int value = tocli_settings[setting].defaults[vendor];
    if (tocli_settings[setting].needs_ptx && !device->inline_ptx) return 0;
    while (setting == TOCLI_GROUP_SIZE_SETTING && value > 1 && (size_t)value > device->max_group_size) value /= 2;
    return value;
}

#endif
