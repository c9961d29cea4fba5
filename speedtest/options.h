/* The command line. */
#ifndef SPEEDTEST_OPTIONS_H
#define SPEEDTEST_OPTIONS_H

#include "support/camera.h"

enum { PART_BUILD, PART_CPU, PART_DEVICE, PART_INSTANCES, PART_REFIT, PART_POINTS, PARTS };
enum { LAYOUTS = 4, QUALITIES = 3, ISAS = 5, MAX_DEFINES = 32 };

/* In the order of their enums. */
extern const char *const layout_names[LAYOUTS], *const quality_names[QUALITIES], *const isa_names[ISAS];

typedef struct define {
    char name[64];
    int value;
} define;

typedef struct options {
    const char *scene, *device, *png;   /* NULL if not given */
    unsigned parts, layouts, qualities; /* sets, with one bit for each value of the enum */
    bool parts_given, layouts_given;
    unsigned threads, rounds;
    tbvh_isa isa;
    camera view; /* fov is 0 if not given */
    define defines[MAX_DEFINES];
    size_t define_count;
    bool list_devices, quick, json, heat_map, tune, stats, loads, overhead;
} options;

static inline bool has(unsigned set, unsigned member) { return (set >> member & 1) != 0; }
static inline unsigned first_of(unsigned set) { return (unsigned)__builtin_ctz(set); }

/* Whether the run would be pointless without an OpenCL device. */
bool options_insist_on_device(const options *o);

/* Exits after --help or a mistake. */
void options_parse(int argc, char **argv, options *out);

#endif
