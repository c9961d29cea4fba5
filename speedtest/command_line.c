#include "command_line.h"
#include "bench/arguments.h"
#include "bench/options.h"
#include "bench/timing.h"
#include "output/report.h"
#include "parts.h"
#include "support/flags.h"
#include "support/macros.h"
#include "support/system.h"
#include "bench/recipes.h"
#include "tiny_bvh.h"
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { DEFAULT_ROUNDS = 3, MAX_DEFINE_VALUE = 1000000 };

/* ---- Values ---- */

static unsigned default_parts(void) {
    unsigned set = 0;
    for (unsigned i = 0; i < part_count; i++)
        if (!(parts[i].traits & PART_OPT_IN)) set |= 1u << i;
    return set;
}

static unsigned parse_parts(const char *list) {
    const char *names[MAX_PARTS];
    for (unsigned i = 0; i < part_count; i++) names[i] = parts[i].name;
    return parse_list("--only", list, names, part_count, default_parts());
}

static void read_parts(void *set, const char *list) { *(unsigned *)set = parse_parts(list); }

static void read_workloads(void *set, const char *list) {
    const char *names[RECIPES];
    for (unsigned i = 0; i < RECIPES; i++) names[i] = recipes[i].name;
    *(unsigned *)set = parse_list("--workload", list, names, RECIPES, full_set(RECIPES));
}

static void read_isa(void *target, const char *name) {
    tbvh_isa isa = (tbvh_isa)find_name("--isa", name, strlen(name), isa_names, ISAS);
    if (!tbvh_isa_available(isa)) fail("--isa: this processor or build has no %s", name);
    *(tbvh_isa *)target = isa;
}

static void read_define(void *target, const char *text) {
    options *o = (options *)target;
    if (o->define_count == MAX_DEFINES) fail("--define: more than %d were given", MAX_DEFINES);
    define *d = &o->defines[o->define_count++];
    size_t length = strcspn(text, "=");
    if (length == 0 || length >= sizeof d->name || !text[length]) fail("--define: '%s' is not NAME=VALUE", text);
    memcpy(d->name, text, length);
    const char *digits = text + length + 1;
    unsigned value = 0;
    if (!flags_read_number(digits, 0, MAX_DEFINE_VALUE, &value))
        fail_on_number("--define", digits, 0, MAX_DEFINE_VALUE);
    d->value = (int)value;
}

/* ---- The whole line ---- */

static void print_help(const flag_set *set) {
    puts("Usage: speedtest [SCENE] [OPTION]...\n"
         "Measures tiny_bvh on the CPU and on an OpenCL device, and checks every result that it times.\n"
         "SCENE is a mesh file (OBJ, PLY, STL, glTF, FBX, ...) or a raw .bin; the default is a built-in hall.\n");
    flags_print_help(set);
    puts("\nThe parts:");
    for (const part *p = parts; p < parts + part_count; p++)
        printf("  %-19s  %s%s\n", p->name, p->about, p->traits & PART_OPT_IN ? " (opt-in)" : "");
    puts("\nThe workloads:");
    for (const recipe *r = recipes; r < recipes + RECIPES; r++) printf("  %-19s  in %s\n", r->name, r->part);
    puts("\n--tune, --loads, --overhead and --workload run alone unless --only is given too.\n"
         "Exit status: 0 if all is well, 1 after a wrong result, 2 after any other error.");
}

/* A device is required if a flag is about it, if an opt-in part runs only there, or if no part runs on the CPU. */
static device_need need_for_device(const options *o) {
    bool on_cpu = false, on_device = false, required = o->device || o->tune || o->stats;
    FOR_EACH(i, o->parts) {
        on_cpu = on_cpu || parts[i].on_cpu;
        on_device = on_device || parts[i].on_device;
        required = required || (!parts[i].on_cpu && parts[i].traits & PART_OPT_IN);
    }
    if (required || !on_cpu) return DEVICE_REQUIRED;
    return on_device && o->layouts & DEVICE_LAYOUTS ? DEVICE_OPTIONAL : DEVICE_UNUSED;
}

/* `added_parts` are those that flags other than --only asked for. */
static void fill_defaults(options *o, unsigned added_parts) {
    if (!o->parts && o->tune) o->parts = parse_parts("device");
    o->parts |= added_parts;
    FOR_EACH(i, o->workloads) o->parts |= parse_parts(recipes[i].part);
    if (!o->parts) o->parts = default_parts();
    o->layouts_given = o->layouts != 0;
    if (!o->layouts_given) o->layouts = full_set(LAYOUTS);
    if (!o->qualities) o->qualities = 1u << TBVH_QUALITY_DEFAULT;
    if (!o->threads) o->threads = processor_count();
    if (!o->rounds) o->rounds = o->quick ? 1 : DEFAULT_ROUNDS;
    o->need = need_for_device(o);
}

void read_command_line(int argc, char **argv, options *out) {
    memset(out, 0, sizeof *out);
    bool loads = false, overhead = false;
    const flag flags[] = {
        flag_heading("What to measure (a LIST has commas between its names, or is 'all'):"),
        flag_custom("--only", "LIST", "the parts below; default: all, which leaves out those that are opt-in",
                    read_parts, &out->parts),
        flag_custom("--workload", "LIST", "add the parts of these workloads, without their others", read_workloads,
                    &out->workloads),
        flag_custom("--layout", "LIST", "cpu, bvh2, bvh4, cwbvh; default: all", read_layouts, &out->layouts),
        flag_custom("--quality", "LIST", "fast, default, high; default: default", read_qualities, &out->qualities),
        flag_custom("--camera", "NUMBERS", "eye x,y,z, target x,y,z, up x,y,z and vertical field of view in degrees",
                    read_camera, &out->view),
        flag_switch("--turn", "turn the scene and its camera by 0.6 rad about y, then 0.35 about z", &out->turn),
        flag_switch("--quick", "few rays and rounds: a check rather than a measurement", &out->quick),
        flag_heading("The CPU:"),
        flag_number("--threads", "for builds, batches and the checks; 0 is one for each processor", &out->threads, 0,
                    MAX_THREADS),
        flag_custom("--isa", "NAME", "auto, portable, simd128, avx2 or avx512", read_isa, &out->isa),
        flag_number("--rounds", "the least number of rounds behind each figure; default: 3", &out->rounds, 1,
                    MAX_ROUNDS),
        flag_heading("The OpenCL device:"),
        flag_switch("--list-devices", "list them and exit", &out->list_devices),
        flag_text("--device", "NAME", "a number from that list, gpu, cpu, or a part of a name; default: the best",
                  &out->device),
        flag_custom("--define", "NAME=VALUE", "fix a kernel setting, such as SIMD_AABBTEST=0; may be repeated",
                    read_define, out),
        flag_switch("--tune", "find and store the best settings and layout, then measure the device", &out->tune),
        flag_switch("--loads", "add the part 'loads'", &loads),
        flag_switch("--overhead", "add the part 'overhead'", &overhead),
        flag_switch("--stats", "print the profile of the kernels that ran", &out->stats),
        flag_heading("Output:"),
        flag_switch("--json", "JSON on the standard output; the text moves to the standard error", &out->json),
        flag_text("--png", "FILE", "write the camera's view", &out->png),
        flag_switch("--heat-map", "with --png: show the cost of traversal instead", &out->heat_map),
        flag_heading("  --help               print this and exit")};
    const flag_set set = {flags, COUNT(flags), &out->scene, true};
    parse_or_exit(&set, argc, argv, print_help);
    if (out->heat_map && !out->png) fail("--heat-map needs --png FILE");
    fill_defaults(out, (loads ? parse_parts("loads") : 0) | (overhead ? parse_parts("overhead") : 0));
}
