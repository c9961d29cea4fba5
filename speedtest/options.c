#include "options.h"
#include "report.h"
#include "support/system.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *const layout_names[LAYOUTS] = {"cpu", "bvh2", "bvh4", "cwbvh"};
const char *const quality_names[QUALITIES] = {"default", "fast", "high"};
const char *const isa_names[ISAS] = {"auto", "portable", "simd128", "avx2", "avx512"};
static const char *const part_names[PARTS] = {"build", "cpu", "device", "instances", "refit", "points"};

static const char usage[] =
    "Usage: speedtest [SCENE] [OPTION]...\n"
    "Measures tiny_bvh on the CPU and on an OpenCL device, and checks every result that it times.\n"
    "SCENE is a mesh file (OBJ, PLY, STL, glTF, FBX, ...) or a raw .bin scene; the default is a built-in hall.\n"
    "\n"
    "What to measure (a LIST has commas between its names, or is 'all'):\n"
    "  --only LIST          build, cpu, device, instances, refit, points; default: all\n"
    "  --layout LIST        cpu, bvh2, bvh4, cwbvh; default: all\n"
    "  --quality LIST       fast, default, high; default: default\n"
    "  --camera NUMBERS     eye x,y,z, target x,y,z, up x,y,z and vertical field of view in degrees\n"
    "  --quick              few rays and rounds: a check rather than a measurement\n"
    "The CPU:\n"
    "  --threads N          for builds, threaded batches and the checks; default: one for each processor\n"
    "  --isa NAME           auto, portable, simd128, avx2 or avx512\n"
    "  --rounds N           the least number of rounds behind each figure; default: 3\n"
    "The OpenCL device:\n"
    "  --list-devices       list them and exit\n"
    "  --device NAME        a number from that list, gpu, cpu, or a part of a name; default: the best\n"
    "  --define NAME=VALUE  fix a kernel setting, such as SIMD_AABBTEST=0; may be repeated\n"
    "  --tune               find and store the best settings and layout, then measure the device with them\n"
    "  --loads              time vload against typed loads\n"
    "  --overhead           time tiny_ocl.h against raw OpenCL calls, and host arrays against the link\n"
    "  --stats              print the profile of the kernels that ran\n"
    "Output:\n"
    "  --json               JSON on the standard output; the tables move to the standard error\n"
    "  --png FILE           write the camera's view\n"
    "  --heat-map           with --png: show the cost of traversal instead\n"
    "  --help               print this and exit\n"
    "\n"
    "--tune, --loads and --overhead run alone unless --only is given too.\n"
    "Exit status: 0 if all is well, 1 after a wrong result, 2 after any other error.\n";

/* The place of the first `length` characters of `word` among the names. */
static unsigned find_name(const char *flag, const char *word, size_t length, const char *const *names, unsigned count) {
    char choices[128] = "";
    for (unsigned i = 0; i < count; i++) {
        if (strlen(names[i]) == length && strncmp(names[i], word, length) == 0) return i;
        size_t used = strlen(choices);
        snprintf(choices + used, sizeof choices - used, "%s%s", i ? ", " : "", names[i]);
    }
    fail("%s: '%.*s' is not one of %s", flag, (int)length, word, choices);
}

static unsigned parse_list(const char *flag, const char *list, const char *const *names, unsigned count) {
    if (strcmp(list, "all") == 0) return (1u << count) - 1;
    unsigned set = 0;
    for (;; list++) {
        size_t length = strcspn(list, ",");
        set |= 1u << find_name(flag, list, length, names, count);
        list += length;
        if (!*list) return set;
    }
}

static unsigned parse_number(const char *flag, const char *text, long least, long most) {
    char *end = NULL;
    long number = strtol(text, &end, 10);
    if (end == text || *end || number < least || number > most)
        fail("%s: '%s' is not a whole number from %ld to %ld", flag, text, least, most);
    return (unsigned)number;
}

static void parse_define(const char *text, options *o) {
    if (o->define_count == MAX_DEFINES) fail("--define: more than %d were given", MAX_DEFINES);
    define *d = &o->defines[o->define_count++];
    size_t length = strcspn(text, "=");
    if (length == 0 || length >= sizeof d->name || !text[length]) fail("--define: '%s' is not NAME=VALUE", text);
    memcpy(d->name, text, length);
    d->value = (int)parse_number("--define", text + length + 1, 0, 1000000);
}

static void parse_camera(const char *text, options *o) {
    const char *mistake = camera_parse(text, &o->view);
    if (mistake) fail("--camera: %s", mistake);
}

static void parse_isa(const char *name, options *o) {
    o->isa = (tbvh_isa)find_name("--isa", name, strlen(name), isa_names, ISAS);
    if (!tbvh_isa_available(o->isa)) fail("--isa: this processor or build has no %s", name);
}

typedef struct arguments {
    char **next;       /* ends with NULL */
    const char *value; /* of the flag that matched last */
} arguments;

/* Whether the next argument is `flag`, followed by its value as another argument or after '='. */
static bool take(arguments *args, const char *flag) {
    size_t length = strlen(flag);
    const char *word = *args->next;
    if (strncmp(word, flag, length) != 0 || (word[length] && word[length] != '=')) return false;
    args->value = word[length] ? word + length + 1 : *++args->next;
    if (!args->value || !*args->value) fail("%s needs a value; see --help", flag);
    return true;
}

static bool parse_valued_flag(arguments *args, options *o) {
    if (take(args, "--only"))
        o->parts = parse_list("--only", args->value, part_names, PARTS);
    else if (take(args, "--layout"))
        o->layouts = parse_list("--layout", args->value, layout_names, LAYOUTS);
    else if (take(args, "--quality"))
        o->qualities = parse_list("--quality", args->value, quality_names, QUALITIES);
    else if (take(args, "--camera"))
        parse_camera(args->value, o);
    else if (take(args, "--threads"))
        o->threads = parse_number("--threads", args->value, 0, MAX_THREADS);
    else if (take(args, "--isa"))
        parse_isa(args->value, o);
    else if (take(args, "--rounds"))
        o->rounds = parse_number("--rounds", args->value, 1, 99);
    else if (take(args, "--device"))
        o->device = args->value;
    else if (take(args, "--define"))
        parse_define(args->value, o);
    else if (take(args, "--png"))
        o->png = args->value;
    else
        return false;
    return true;
}

static bool parse_switch(const char *word, options *o) {
    const struct {
        const char *flag;
        bool *value;
    } switches[] = {{"--list-devices", &o->list_devices},
                    {"--quick", &o->quick},
                    {"--json", &o->json},
                    {"--heat-map", &o->heat_map},
                    {"--tune", &o->tune},
                    {"--stats", &o->stats},
                    {"--loads", &o->loads},
                    {"--overhead", &o->overhead}};
    for (size_t i = 0; i < LENGTH(switches); i++) {
        if (strcmp(word, switches[i].flag) != 0) continue;
        *switches[i].value = true;
        return true;
    }
    return false;
}

static void fill_defaults(options *o) {
    o->parts_given = o->parts != 0;
    o->layouts_given = o->layouts != 0;
    if (!o->parts_given && !o->tune && !o->loads && !o->overhead) o->parts = (1u << PARTS) - 1;
    if (!o->parts_given && o->tune) o->parts = 1u << PART_DEVICE;
    if (!o->layouts_given) o->layouts = (1u << LAYOUTS) - 1;
    if (!o->qualities) o->qualities = 1u << TBVH_QUALITY_DEFAULT;
    if (!o->threads) o->threads = processor_count();
    if (!o->rounds) o->rounds = o->quick ? 1 : 3;
}

void options_parse(int argc, char **argv, options *out) {
    memset(out, 0, sizeof *out);
    for (arguments args = {argv + (argc > 0), NULL}; *args.next; args.next++) {
        const char *word = *args.next;
        if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            fputs(usage, stdout);
            exit(EXIT_SUCCESS);
        }
        if (parse_switch(word, out) || parse_valued_flag(&args, out)) continue;
        if (word[0] == '-') fail("unknown option '%s'; see --help", word);
        if (out->scene) fail("one scene at a time, but got '%s' and '%s'", out->scene, word);
        out->scene = word;
    }
    if (out->heat_map && !out->png) fail("--heat-map needs --png FILE");
    fill_defaults(out);
}

bool options_insist_on_device(const options *o) {
    return o->device || o->tune || o->loads || o->overhead || o->stats || o->parts == 1u << PART_DEVICE;
}
