#include "request.h"
#include "speedtest/bench/arguments.h"
#include "speedtest/bench/options.h"
#include "speedtest/output/report.h"
#include "support/compute/compute.h"
#include "support/compute/source.h"
#include "support/flags.h"
#include "support/macros.h"
#include "support/system.h"
#include "tiny_bvh.h"
#include <stdio.h>
#include <string.h>

enum { MAX_GROUP_SIZE = 1024 };

static unsigned built_languages(void) {
    unsigned set = 0;
    for (unsigned i = 0; i < COMPUTE_LANGUAGES; i++)
        if (compute_is_built((compute_language)i)) set |= 1u << i;
    return set;
}

static void read_languages(void *set, const char *list) {
    *(unsigned *)set = parse_list("--language", list, compute_language_names, COMPUTE_LANGUAGES, built_languages());
}

static void add_folder(void *target, const char *folder) {
    request *r = (request *)target;
    if (r->folder_count == MAX_FOLDERS) fail("--shaders: more than %d were given", MAX_FOLDERS);
    r->folders[r->folder_count++] = folder;
}

static void add_word(void *target, const char *word) {
    char *words = (char *)target;
    const size_t used = strlen(words), room = MAX_WORDS_SIZE - used;
    if ((size_t)snprintf(words + used, room, "%s%s", used ? " " : "", word) >= room) fail("no room for '%s'", word);
}

static void print_help(const flag_set *set) {
    puts("Usage: shader-speedtest [SCENE] [OPTION]...\n"
         "Traces the speedtest's rays with OpenCL and with the files of shaders/, and checks every result.\n"
         "Run it from the project's root. A LIST has commas between its names, or is 'all'.\n");
    flags_print_help(set);
    puts("\nExit status: 0 if all is well, 1 after a wrong result, 2 after any other error.");
}

void read_request(int argc, char **argv, options *opts, request *out) {
    const compute_source defaults = compute_default_source(COMPUTE_GLSL);
    memset(opts, 0, sizeof *opts);
    memset(out, 0, sizeof *out);
    opts->layouts = 1u << TBVH_LAYOUT_BVH2;
    opts->qualities = 1u << TBVH_QUALITY_DEFAULT;
    opts->threads = processor_count();
    opts->need = DEVICE_REQUIRED;
    out->languages = built_languages();
    out->group_size = defaults.group_size;
    const flag flags[] = {
        flag_custom("--language", "LIST", "glsl and hlsl (through Vulkan), opengl, cuda; default: all that are built",
                    read_languages, &out->languages),
        flag_custom("--layout", "LIST", "bvh2, bvh4, cwbvh; default: bvh2", read_layouts, &opts->layouts),
        flag_custom("--quality", "LIST", "fast, default, high; default: default", read_qualities, &opts->qualities),
        flag_custom("--camera", "NUMBERS", "eye x,y,z, target x,y,z, up x,y,z and vertical field of view in degrees",
                    read_camera, &opts->view),
        flag_switch("--instances", "trace 10,000 instances of the scene", &out->instances),
        flag_switch("--quick", "few rays and runs: a check rather than a measurement", &opts->quick),
        flag_text("--device", "NAME", "the OpenCL device, as for the speedtest; default: the best", &opts->device),
        flag_custom("--shaders", "FOLDER", "in place of shaders/; may be repeated, to compare them", add_folder, out),
        flag_custom("--define", "NAME=VALUE", "a macro for the shaders; may be repeated", add_word, out->defines),
        flag_custom("--option", "WORD", "an option of glslangValidator or NVRTC; may be repeated", add_word,
                    out->compiler_options),
        flag_number("--group-size", "that of the shaders", &out->group_size, 1, MAX_GROUP_SIZE),
        flag_switch("--unchecked", "turn off Vulkan's bounds checks, with VK_EXT_pipeline_robustness", &out->unchecked),
        flag_switch("--json", "JSON on the standard output; the text moves to the standard error", &opts->json),
        flag_heading("  --help               print this and exit")};
    const flag_set set = {flags, COUNT(flags), &opts->scene, true};
    parse_or_exit(&set, argc, argv, print_help);
    if (!out->folder_count) add_folder(out, defaults.folder);
}
