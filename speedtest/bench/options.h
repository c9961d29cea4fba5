/* What a run was asked to do. ../command_line.h fills it in. */
#ifndef SPEEDTEST_BENCH_OPTIONS_H
#define SPEEDTEST_BENCH_OPTIONS_H

#include "support/camera.h"
#include "tiny_bvh.h"
#include <stdbool.h>
#include <stddef.h>

enum { LAYOUTS = 4, QUALITIES = 3, ISAS = 5, MAX_DEFINES = 32 };

/* In the order of their enums. */
extern const char *const layout_names[LAYOUTS], *const quality_names[QUALITIES], *const isa_names[ISAS];

/* A set of parts, layouts or qualities is an unsigned with one bit for each member. */
#define DEVICE_LAYOUTS (1u << TBVH_LAYOUT_BVH2 | 1u << TBVH_LAYOUT_BVH4 | 1u << TBVH_LAYOUT_CWBVH)

static inline bool has(unsigned set, unsigned member) { return (set >> member & 1) != 0; }
static inline unsigned first_of(unsigned set) { return (unsigned)__builtin_ctz(set); }

/* FOR_EACH declares `member`, and runs a statement for each member of the set. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declared name cannot have them */
#define FOR_BITS(bit, set) for (unsigned bit = 0; (set) >> (bit); (bit)++)
#define FOR_EACH(member, set) FOR_BITS(member, set) if (has(set, member))

typedef struct define {
    char name[64];
    int value;
} define;

typedef enum {
    DEVICE_UNUSED,
    DEVICE_OPTIONAL, /* without one, the run measures the CPU alone */
    DEVICE_REQUIRED
} device_need;

typedef struct options {
    const char *scene, *device, *png;   /* NULL if not given */
    unsigned parts, layouts, qualities; /* sets */
    unsigned workloads;                 /* the set of recipes that were named */
    bool layouts_given;
    device_need need;
    unsigned threads, rounds;
    tbvh_isa isa;
    camera view; /* fov is 0 if not given */
    define defines[MAX_DEFINES];
    size_t define_count;
    bool list_devices, quick, json, heat_map, tune, stats, turn;
} options;

#endif
