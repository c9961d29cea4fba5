/* ---- The switches of traverse.cl. Defaults, overrides, the tuner and its file all follow this one table. ---- */

#define TOCLI_VENDORS 5
#define TOCLI_LAYOUTS 4     /* arrays are indexed by tbvh_layout, and leave the CPU's entry unused */
#define TOCLI_TUNED_KINDS 2 /* closest point takes the settings of closest hit */
#define TOCLI_MAX_VALUES 4
#define TOCLI_UNSET TOCL_NO_OVERRIDE

#define TOCLI_LINK_LAYOUTS (1u << TBVH_LAYOUT_BVH2 | 1u << TBVH_LAYOUT_BVH4)
#define TOCLI_CWBVH_LAYOUT (1u << TBVH_LAYOUT_CWBVH)
#define TOCLI_ALL_LAYOUTS (TOCLI_LINK_LAYOUTS | TOCLI_CWBVH_LAYOUT)
#define TOCLI_RAY_KINDS (1u << TOCL_QUERY_INTERSECT | 1u << TOCL_QUERY_OCCLUDED)
#define TOCLI_ALL_KINDS (TOCLI_RAY_KINDS | 1u << TOCL_QUERY_CLOSEST_POINT)

typedef struct tocli_switch {
    const char *name;
    unsigned layouts, kinds; /* where it applies, a bit for each; elsewhere its macro is not defined */
    bool needs_ptx;          /* for any value but 0 */
    int value_count, values[TOCLI_MAX_VALUES];
    int defaults[TOCLI_VENDORS]; /* other, NVIDIA, AMD, Intel, Apple */
} tocli_switch;

/* The host needs this one to size a launch, so it comes first. */
#define TOCLI_GROUP_SIZE 0

/* clang-format off */
static const tocli_switch tocli_switches[] = {
    {"TBVH_GROUP_SIZE",  TOCLI_ALL_LAYOUTS, TOCLI_ALL_KINDS, false, 4, {32, 64, 128, 256}, {64, 64, 64, 64, 64}},
    {"TBVH_NODE_STEPS",  TOCLI_LINK_LAYOUTS, TOCLI_RAY_KINDS, false, 3, {1, 2, 3}, {2, 2, 2, 2, 2}},
    {"TBVH_PRIM_STEPS",  TOCLI_CWBVH_LAYOUT, TOCLI_RAY_KINDS, false, 3, {1, 2, 3}, {2, 2, 2, 2, 2}},
    {"SIMD_AABBTEST",    TOCLI_ALL_LAYOUTS, TOCLI_ALL_KINDS, false, 2, {0, 1},    {1, 0, 0, 1, 1}},
    {"USE_VLOAD_VSTORE", TOCLI_ALL_LAYOUTS, TOCLI_ALL_KINDS, false, 2, {0, 1},    {0, 1, 1, 0, 0}},
    {"TBVH_USE_PTX",     TOCLI_ALL_LAYOUTS, TOCLI_ALL_KINDS, true,  2, {0, 1},    {0, 1, 0, 0, 0}},
};
/* clang-format on */

#define TOCLI_SWITCHES TOCLI_COUNT(tocli_switches)

#define TOCLI_DEFAULT_LAYOUT TBVH_LAYOUT_BVH2

static const char *const tocli_vendor_macros[TOCLI_VENDORS] = {"ISOTHER", "ISNVIDIA", "ISAMD", "ISINTEL", "ISAPPLE"};
static const char *const tocli_layout_names[TOCLI_LAYOUTS] = {"CPU", "BVH2", "BVH4", "CWBVH"};
static const char *const tocli_kind_names[TOCLI_TUNED_KINDS] = {"intersect", "occluded"};

/* What a tuning has decided: TOCLI_UNSET where it has not. */
typedef struct tocli_tuned {
    int values[TOCLI_TUNED_KINDS][TOCLI_LAYOUTS][TOCLI_SWITCHES];
    int best_layout[TOCLI_TUNED_KINDS];
} tocli_tuned;

static void tocli_forget(tocli_tuned *tuned) { memset(tuned, 0xff, sizeof *tuned); }

static bool tocli_is_device_layout(tbvh_layout layout) {
    return layout != TBVH_LAYOUT_CPU && (unsigned)layout < TOCLI_LAYOUTS;
}

static bool tocli_is_kind(tocl_query_kind kind) { return (unsigned)kind <= TOCL_QUERY_CLOSEST_POINT; }
static size_t tocli_tuned_kind(tocl_query_kind kind) { return kind == TOCL_QUERY_OCCLUDED ? 1 : 0; }

static bool tocli_applies(size_t which, tbvh_layout layout, tocl_query_kind kind) {
    return (tocli_switches[which].layouts >> layout & 1) && (tocli_switches[which].kinds >> kind & 1);
}

static bool tocli_allows(const tocl_device *device, size_t which, int value) {
    const tocli_switch *option = &tocli_switches[which];
    if (option->needs_ptx && value != 0 && !device->inline_ptx) return false;
    if (which == TOCLI_GROUP_SIZE && (size_t)value > device->max_group_size) return false;
    for (int i = 0; i < option->value_count; i++)
        if (option->values[i] == value) return true;
    return false;
}

static int tocli_default_value(const tocl_device *device, tocl_vendor vendor, size_t which) {
    int value = tocli_switches[which].defaults[vendor];
    if (tocli_switches[which].needs_ptx && !device->inline_ptx) return 0;
    while (which == TOCLI_GROUP_SIZE && value > 1 && (size_t)value > device->max_group_size) value /= 2;
    return value;
}
